//! The operations on Twinset's CPU kernels, with their gradients.

use candle_core::{Result, Tensor};

use super::{Linear, Ops, View};
use crate::{
    Backend,
    kernels::{self, Activation, Isa},
    training::{
        attach::attach,
        layers::{self, Dropout, PackedWeight},
    },
};

pub struct Learning;

/// Packed once, for all the chunks of a step.
struct LearningLinear {
    weight: PackedWeight,
    bias: Option<Tensor>,
}

impl Ops for Learning {
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()
    }

    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        Ok(Box::new(LearningLinear { weight: PackedWeight::new(weight, true)?, bias: bias.cloned() }))
    }

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        layers::layer_norm(&Backend::Fused, x, gain, bias, epsilon)
    }

    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
        let ((tokens, width), lengths) = (qkv.dims2()?, lengths.to_vec());
        let mixed = kernels::attend(Isa::current(), View::of(qkv)?.rows(), &lengths, heads);
        attach([qkv; 3], mixed, (tokens, width / 3), move |[qkv, ..], _, gradient| {
            [Some(kernels::attend_backward(Isa::current(), qkv.rows(), gradient.rows(), &lengths, heads)), None, None]
        })
    }

    fn dropout(&self, x: &Tensor, dropout: Dropout) -> Result<Tensor> {
        layers::dropout(&Backend::Fused, x, dropout)
    }

    /// Each chunk has its own gradient of every weight, which takes more tokens to pay for.
    fn chunk_tokens(&self) -> usize {
        1024
    }
}

impl Linear for LearningLinear {
    fn apply(&self, x: &Tensor, activation: Activation, residual: Option<&Tensor>) -> Result<Tensor> {
        let mut y = self.weight.apply(x, self.bias.as_ref())?;
        if activation != Activation::None {
            let values = activation.of(Isa::current(), &View::of(&y)?);
            y = attach([&y; 3], values, y.shape(), move |[x, ..], _, gradient| {
                [Some(activation.backward(Isa::current(), &x, &gradient)), None, None]
            })?;
        }
        residual.map_or(Ok(y.clone()), |residual| y + residual)
    }
}
