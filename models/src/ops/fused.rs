//! The operations on Twinset's CPU kernels, for inference.

use candle_core::{Device, Result, Tensor};

use super::{Fold, Linear, Ops, View};
use crate::{
    kernels::{self, Activation, CoarsePanels, Epilogue, Isa, Operand, Panels},
    training::layers::Dropout,
};

pub struct Fused;

enum Weight {
    Fine(Panels),
    Coarse(CoarsePanels),
}

struct PackedLinear {
    weight: Weight,
    outputs: usize,
    bias: Option<Vec<f32>>,
}

impl PackedLinear {
    fn pack(weight: &Tensor, bias: Option<&Tensor>, coarse: bool) -> Result<Box<dyn Linear>> {
        let (isa, values, outputs) = (Isa::current(), View::of(weight)?, weight.dim(0)?);
        let coarse = coarse.then(|| CoarsePanels::from_rows(isa, values.rows())).flatten();
        let weight = coarse.map_or_else(|| Weight::Fine(Panels::from_rows(isa, values.rows())), Weight::Coarse);
        Ok(Box::new(Self { weight, outputs, bias: bias.map(Tensor::to_vec1).transpose()? }))
    }
}

impl Ops for Fused {
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()
    }

    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        PackedLinear::pack(weight, bias, false)
    }

    fn coarse_linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        PackedLinear::pack(weight, bias, true)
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

    fn fold(&self, x: &Tensor, lengths: &[usize], fold: Fold) -> Result<Tensor> {
        let (values, width) = (View::of(x)?, x.dim(1)?);
        let (mut tokens, mut folded) =
            (values.rows().iter(), vec![if fold == Fold::Sum { 0.0 } else { f32::MIN }; lengths.len() * width]);
        for (totals, length) in folded.chunks_exact_mut(width).zip(lengths) {
            for token in tokens.by_ref().take(*length) {
                for (total, value) in totals.iter_mut().zip(token) {
                    *total = if fold == Fold::Sum { *total + value } else { total.max(*value) };
                }
            }
        }
        Tensor::from_vec(folded, (lengths.len(), width), &Device::Cpu)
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
        let product = match &self.weight {
            Weight::Fine(weight) => {
                Operand::from_rows(Isa::current(), View::of(x)?.rows()).times_then(weight, epilogue)
            }
            Weight::Coarse(weight) => weight.after(View::of(x)?.rows(), epilogue),
        };
        Tensor::from_vec(product, (x.dim(0)?, self.outputs), &Device::Cpu)
    }
}
