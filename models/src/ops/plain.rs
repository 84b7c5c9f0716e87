//! The operations in plain, differentiable Candle.
//!
//! Candle's one-kernel layer norm and softmax silently pass no gradient, so they serve only where
//! no gradient is being tracked.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::ops;

use super::{Linear, Ops};
use crate::{
    Backend,
    kernels::Activation,
    training::layers::{self, Dropout},
};

pub struct Plain(pub Device);

pub fn layer_norm(x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    let tracked = x.track_op() || gain.track_op();
    if tracked { ops::layer_norm_slow(x, gain, bias, epsilon) } else { ops::layer_norm(x, gain, bias, epsilon) }
}

fn softmax(x: &Tensor) -> Result<Tensor> {
    if x.track_op() { ops::softmax(x, D::Minus1) } else { ops::softmax_last_dim(x) }
}

impl Ops for Plain {
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()?.to_device(&self.0)?.to_dtype(if self.0.is_cuda() { DType::BF16 } else { DType::F32 })
    }

    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        Ok(Box::new(candle_nn::Linear::new(self.place(weight)?, bias.map(|bias| self.place(bias)).transpose()?)))
    }

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        layer_norm(x, gain, bias, epsilon)
    }

    /// Neighbouring sequences of one length form a batch, so no mask is needed.
    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
        let size = qkv.dim(1)? / 3 / heads;
        let (mut mixed, mut start) = (Vec::new(), 0);
        for run in lengths.chunk_by(|a, b| a == b) {
            let (batch, length) = (run.len(), run[0]);
            let split = qkv.narrow(0, start, batch * length)?.reshape((batch, length, 3, heads, size))?;
            let split = split.permute((2, 0, 3, 1, 4))?.contiguous()?; // [3, batch, heads, length, size]
            let scores = (split.get(0)? / (size as f64).sqrt())?.matmul(&split.get(1)?.t()?)?;
            mixed.push(
                softmax(&scores)?.matmul(&split.get(2)?)?.transpose(1, 2)?.reshape((batch * length, heads * size))?,
            );
            start += batch * length;
        }
        Tensor::cat(&mixed, 0)
    }

    fn dropout(&self, x: &Tensor, dropout: Dropout) -> Result<Tensor> {
        layers::dropout(&Backend::Plain(self.0.clone()), x, dropout)
    }

    fn chunk_tokens(&self) -> usize {
        if self.0.is_cuda() { 16_384 } else { 1024 }
    }
}

impl Linear for candle_nn::Linear {
    fn apply(&self, x: &Tensor, activation: Activation, residual: Option<&Tensor>) -> Result<Tensor> {
        let y = self.forward(x)?;
        let y = match activation {
            Activation::None => y,
            Activation::Gelu => y.gelu_erf()?,
            Activation::QuickGelu => (ops::sigmoid(&(&y * 1.702)?)? * y)?,
        };
        residual.map_or(Ok(y.clone()), |residual| y + residual)
    }
}
