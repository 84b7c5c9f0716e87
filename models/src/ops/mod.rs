//! The few operations that a transformer is written over.

mod fused;
mod learning;
mod plain;
mod view;

use std::sync::Arc;

use candle_core::{Result, Tensor};

pub(crate) use plain::layer_norm;
pub(crate) use view::View;

use crate::{Backend, kernels::Activation, training::layers::Dropout};

/// Activations are `[tokens, width]`, with the sequences end to end.
pub trait Ops: Send + Sync {
    /// Moves an f32 tensor from the CPU to this backend's device and precision.
    fn place(&self, tensor: &Tensor) -> Result<Tensor>;

    /// `weight` is `[outputs, inputs]`; both tensors are f32 on the CPU.
    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>>;

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor>;

    /// `qkv` is `[tokens, 3 × width]`.
    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor>;

    fn dropout(&self, x: &Tensor, dropout: Dropout) -> Result<Tensor>;

    /// How many tokens to pass through the layers together.
    fn chunk_tokens(&self) -> usize;
}

pub trait Linear: Send + Sync {
    /// `activation(x · weightᵀ + bias) + residual`.
    fn apply(&self, x: &Tensor, activation: Activation, residual: Option<&Tensor>) -> Result<Tensor>;
}

impl Backend {
    pub(crate) fn training_ops(&self) -> Arc<dyn Ops> {
        if let Self::Fused = self { Arc::new(learning::Learning) } else { self.ops() }
    }

    pub(crate) fn ops(&self) -> Arc<dyn Ops> {
        match self {
            Self::Fused => Arc::new(fused::Fused),
            Self::Plain(device) => Arc::new(plain::Plain(device.clone())),
        }
    }
}
