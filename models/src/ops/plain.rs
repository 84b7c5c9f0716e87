//! The operations in plain, differentiable Candle, which on a GPU give way to its kernels.
//!
//! Candle's one-kernel layer norm and softmax silently pass no gradient, so they serve only where
//! no gradient is being tracked.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::ops;

use super::{Linear, Ops};
use crate::{
    Backend,
    kernels::Activation,
    on_a_gpu,
    training::layers::{self, Dropout},
};

pub struct Plain(pub Device, pub DType);

pub fn layer_norm(x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    on_a_gpu!(x, norm(x, gain, bias, epsilon));
    let tracked = x.track_op() || gain.track_op();
    if tracked { ops::layer_norm_slow(x, gain, bias, epsilon) } else { ops::layer_norm(x, gain, bias, epsilon) }
}

fn softmax(x: &Tensor) -> Result<Tensor> {
    if x.track_op() { ops::softmax(x, D::Minus1) } else { ops::softmax_last_dim(x) }
}

/// One batch, padded to the length of its first sequence.
fn attend(qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
    let (batch, longest, size, device) = (lengths.len(), lengths[0], qkv.dim(1)? / 3 / heads, qkv.device());
    let is_even = qkv.dim(0)? == batch * longest;
    // For each padded place its token and its mask, and for each token its place.
    let (mut tokens, mut mask, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for length in lengths.iter().filter(|_| !is_even) {
        let (first_token, first_place) = (places.len(), tokens.len());
        tokens.extend((0..longest).map(|at| (first_token + at.min(length - 1)) as u32));
        mask.extend((0..longest).map(|at| if at < *length { 0.0 } else { -1e30f32 }));
        places.extend((0..*length).map(|at| (first_place + at) as u32));
    }
    let select = |x: &Tensor, rows: Vec<u32>| {
        if is_even { Ok(x.clone()) } else { x.index_select(&Tensor::new(rows, device)?, 0) }
    };
    let split = select(qkv, tokens)?.reshape((batch, longest, 3, heads, size))?;
    let split = split.permute((2, 0, 3, 1, 4))?.contiguous()?; // [3, batch, heads, length, size]
    let mut scores = (split.get(0)? / (size as f64).sqrt())?.matmul(&split.get(1)?.t()?)?;
    if !is_even {
        scores =
            scores.broadcast_add(&Tensor::from_vec(mask, (batch, 1, 1, longest), device)?.to_dtype(qkv.dtype())?)?;
    }
    select(
        &softmax(&scores)?.matmul(&split.get(2)?)?.transpose(1, 2)?.reshape((batch * longest, heads * size))?,
        places,
    )
}

impl Ops for Plain {
    fn place(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.contiguous()?.to_device(&self.0)?.to_dtype(self.1)
    }

    fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Box<dyn Linear>> {
        Ok(Box::new(candle_nn::Linear::new(self.place(weight)?, bias.map(|bias| self.place(bias)).transpose()?)))
    }

    fn norm(&self, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        layer_norm(x, gain, bias, epsilon)
    }

    /// Neighbouring sequences of like length form a batch, since a GPU pays for each kernel that it starts.
    fn attention(&self, qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
        on_a_gpu!(qkv, attention(qkv, lengths, heads) if crate::gpu::serves_heads(qkv.dim(1)? / 3 / heads));
        let (mut mixed, mut start, mut rest) = (Vec::new(), 0, lengths);
        while let Some(longest) = rest.first() {
            let alike = rest.iter().take_while(|length| (longest / 2..=*longest).contains(length)).count();
            let (batch, tokens) = (&rest[..alike], rest[..alike].iter().sum());
            mixed.push(attend(&qkv.narrow(0, start, tokens)?, batch, heads)?);
            (start, rest) = (start + tokens, &rest[alike..]);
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
        on_a_gpu!(x, linear(x, self.weight(), self.bias(), activation, residual));
        let y = self.forward(x)?;
        let y = match activation {
            Activation::None => y,
            Activation::Gelu => y.gelu_erf()?,
            Activation::QuickGelu => (ops::sigmoid(&(&y * 1.702)?)? * y)?,
        };
        residual.map_or(Ok(y.clone()), |residual| y + residual)
    }
}
