//! The few operations that a transformer is written over.

mod fused;
mod learning;
mod plain;
mod view;

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

pub(crate) use plain::layer_norm;
pub(crate) use view::{View, edit};

use crate::{Backend, kernels::Activation, on_a_gpu, training::layers::Dropout};

/// Activations are `[tokens, width]`, with the sequences end to end.
pub trait Ops: Send + Sync {
    /// Moves an f32 tensor from the CPU to this backend's device and precision.
    fn place(&self, tensor: &Tensor) -> Result<Tensor>;

    /// `weight` is `[outputs, inputs]`; both tensors are f32 on the CPU.
    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>>;

    /// A layer that may round to 8 bits.
    fn coarse_linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        self.linear(weight, bias)
    }

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor>;

    /// `qkv` is `[tokens, 3 × width]`.
    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor>;

    /// One row for each sequence, in f32.
    fn fold(&self, x: &Tensor, lengths: &[usize], fold: Fold) -> Result<Tensor> {
        on_a_gpu!(x, fold(x, lengths, fold) if x.dtype() == DType::BF16);
        let (x, mut folded, mut start) = (x.to_dtype(DType::F32)?, Vec::new(), 0);
        for run in lengths.chunk_by(|a, b| a == b) {
            let batch = x.narrow(0, start, run.len() * run[0])?.reshape((run.len(), run[0], ()))?;
            folded.push(if fold == Fold::Sum { batch.sum(1) } else { batch.max(1) }?);
            start += run.len() * run[0];
        }
        Tensor::cat(&folded, 0)
    }

    fn dropout(&self, x: &Tensor, dropout: Dropout) -> Result<Tensor>;

    /// How many tokens to pass through the layers together.
    fn chunk_tokens(&self) -> usize;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Sum,
    Max,
}

/// Where each sequence starts, and then where the last one ends.
pub fn starts(lengths: &[usize]) -> impl Iterator<Item = u32> {
    lengths.iter().chain(&[0]).scan(0, |next, length| Some(std::mem::replace(next, *next + *length as u32)))
}

pub fn first_tokens(x: &Tensor, lengths: &[usize]) -> Result<Tensor> {
    pick(x, starts(lengths).take(lengths.len()))
}

/// Some of a matrix's rows.
pub fn pick(x: &Tensor, rows: impl Iterator<Item = u32>) -> Result<Tensor> {
    // Candle works out this gradient on a GPU with one thread for each column.
    if x.device().is_cuda() && x.track_op() {
        return crate::training::SparseRows::picking(rows).times(&Backend::Plain(x.device().clone()), x);
    }
    x.index_select(&Tensor::from_iter(rows, x.device())?, 0)
}

pub trait Linear: Send + Sync {
    /// `activation(x · weightᵀ + bias) + residual`.
    fn apply(&self, x: &Tensor, activation: Activation, residual: Option<&Tensor>) -> Result<Tensor>;
}

impl Backend {
    pub(crate) fn training_ops(&self) -> Arc<dyn Ops> {
        match self {
            Self::Fused => Arc::new(learning::Learning),
            Self::Plain(device) => Arc::new(plain::Plain(device.clone(), DType::F32)),
        }
    }

    pub(crate) fn ops(&self) -> Arc<dyn Ops> {
        match self {
            Self::Fused => Arc::new(fused::Fused),
            Self::Plain(device) => {
                Arc::new(plain::Plain(device.clone(), if device.is_cuda() { DType::BF16 } else { DType::F32 }))
            }
        }
    }
}
