//! The operations on Twinset's CPU kernels, for inference.

use candle_core::{Device, Result, Tensor};

use super::{Linear, Ops, View};
use crate::{
    kernels::{self, Activation, Epilogue, Isa, Operand, Panels},
    training::layers::Dropout,
};

pub struct Fused;

struct PackedLinear {
    weight: Panels,
    bias: Option<Vec<f32>>,
}

impl Ops for Fused {
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()
    }

    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        let weight = Panels::from_rows(Isa::current(), View::of(weight)?.rows());
        Ok(Box::new(PackedLinear { weight, bias: bias.map(Tensor::to_vec1).transpose()? }))
    }

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        let normal =
            kernels::norm::forward(Isa::current(), View::of(x)?.rows(), &View::of(gain)?, &View::of(bias)?, epsilon);
        Tensor::from_vec(normal, x.shape(), &Device::Cpu)
    }

    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
        let (tokens, width) = qkv.dims2()?;
        Tensor::from_vec(
            kernels::attend(Isa::current(), View::of(qkv)?.rows(), lengths, heads),
            (tokens, width / 3),
            &Device::Cpu,
        )
    }

    /// Inference drops nothing.
    fn dropout(&self, x: &Tensor, _: Dropout) -> Result<Tensor> {
        Ok(x.clone())
    }

    /// Enough to pay for streaming the weights, few enough for the activations to stay in cache.
    fn chunk_tokens(&self) -> usize {
        400
    }
}

impl Linear for PackedLinear {
    fn apply(&self, x: &Tensor, activation: Activation, residual: Option<&Tensor>) -> Result<Tensor> {
        let residual = residual.map(View::of).transpose()?;
        let epilogue = Epilogue { bias: self.bias.as_deref(), activation, residual: residual.as_deref() };
        let product = Operand::from_rows(Isa::current(), View::of(x)?.rows()).times_then(&self.weight, epilogue);
        Tensor::from_vec(product, (x.dim(0)?, self.weight.count()), &Device::Cpu)
    }
}
