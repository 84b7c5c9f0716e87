//! Layers, with their gradients where they are in f32.

use candle_core::{DType, Result, Tensor};

use super::launch::{BLOCK, attached, blank, launch};
use crate::{
    kernels::Activation,
    ops::{Fold, starts},
    training::{SparseRows, layers::Dropout},
};

const WARP: usize = 32;

fn column_sums(x: &Tensor) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let sums = blank(width, DType::F32, x)?;
    launch!("column_sums", width.div_ceil(8) * BLOCK, x, &sums, rows, width).map(|()| sums)
}

/// `activation(x · weightᵀ + bias) + residual`.
pub fn linear(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    activation: Activation,
    residual: Option<&Tensor>,
) -> Result<Tensor> {
    let product = x.detach().matmul(&weight.detach().t()?)?;
    let (values, width) = (product.elem_count(), weight.dim(0)?);
    let finish = |out: &Tensor, residual: Option<&Tensor>| {
        let run = if width.is_multiple_of(8) { 8 } else { 1 };
        let (kernel, runs) = (format!("finish_{}_{run}", x.dtype().as_str()), values / run);
        launch!(&kernel, runs, &product, bias, residual, out, runs, width, activation as usize)
    };
    if !x.track_op() && !weight.track_op() {
        return finish(&product, residual).map(|()| product.clone());
    }
    let (needs_x, has_bias) = (x.track_op(), bias.is_some());
    let before = (activation != Activation::None).then(|| product.clone());
    let y = attached([x, weight, bias.unwrap_or(weight)], product.shape(), move |[x, weight, bias], _, gradient| {
        let (bias, mut slopes) = (has_bias.then_some(bias), gradient.clone());
        if let Some(before) = &before {
            slopes = blank(gradient.shape(), DType::F32, x)?;
            launch!(
                "activation_backward",
                values,
                before,
                bias,
                gradient,
                &slopes,
                values,
                width,
                activation as usize
            )?;
        }
        Ok([
            needs_x.then(|| slopes.matmul(weight)).transpose()?,
            Some(slopes.t()?.matmul(x)?),
            has_bias.then(|| column_sums(&slopes)).transpose()?,
        ])
    })?;
    finish(&y, None)?;
    residual.map_or(Ok(y.clone()), |residual| y + residual)
}

pub fn norm(x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    let ((rows, width), epsilon, x) = (x.dims2()?, f64::from(epsilon), &x.contiguous()?);
    let y = attached([x, gain, bias], x.shape(), move |[x, gain, _], _, gradient| {
        let (of_x, of_gain) = (blank(x.shape(), DType::F32, x)?, blank(x.shape(), DType::F32, x)?);
        launch!("norm_backward", rows * WARP, x, gain, gradient, &of_x, &of_gain, rows, width, epsilon)?;
        Ok([Some(of_x), Some(column_sums(&of_gain)?), Some(column_sums(gradient)?)])
    })?;
    launch!(&format!("norm_{}", x.dtype().as_str()), rows * WARP, x, gain, bias, &y, rows, width, epsilon).map(|()| y)
}

/// With a `slope`, a leaky ReLU comes first.
pub fn dropout(x: &Tensor, dropout: Dropout, slope: Option<f32>) -> Result<Tensor> {
    let scale = move |values: &Tensor, x: &Tensor, out: Tensor| {
        let (count, gate, slope) = (x.elem_count(), slope.map(|_| x), f64::from(slope.unwrap_or(1.0)));
        launch!("dropout", count, values, gate, &out, count, dropout.start(), f64::from(dropout.rate), slope)
            .map(|()| out)
    };
    let x = &x.contiguous()?;
    let y = attached([x; 3], x.shape(), move |[x, ..], _, gradient| {
        Ok([Some(scale(gradient, x, blank(x.shape(), DType::F32, x)?)?), None, None])
    })?;
    scale(x, x, y)
}

/// Of bf16 tokens.
pub fn fold(x: &Tensor, lengths: &[usize], fold: Fold) -> Result<Tensor> {
    let (sequences, width, starts) = (lengths.len(), x.dim(1)?, Tensor::from_iter(starts(lengths), x.device())?);
    let out = blank((sequences, width), DType::F32, x)?;
    launch!("fold", sequences * width, x, &starts, &out, sequences, width, usize::from(fold == Fold::Max)).map(|()| out)
}

pub fn sparse_product(sparse: &SparseRows, x: &Tensor) -> Result<Tensor> {
    let multiply = |sparse: &SparseRows, x: &Tensor, out: Tensor| {
        let ((rows, width), entries) = (out.dims2()?, sparse.columns.len());
        // One copy to the device costs less than three.
        let weights = sparse.weights.iter().map(|weight| weight.to_bits());
        let all = Tensor::from_iter(sparse.starts.iter().chain(&sparse.columns).copied().chain(weights), x.device())?;
        let (columns, weights) = (all.narrow(0, rows + 1, entries)?, all.narrow(0, rows + 1 + entries, entries)?);
        launch!("sparse_product", rows * width, &all, &columns, &weights, x, &out, rows, width).map(|()| out)
    };
    let (x, kept) = (&x.contiguous()?, sparse.clone());
    let y = attached([x; 3], (sparse.count(), x.dim(1)?), move |[x, ..], _, gradient| {
        Ok([Some(multiply(&kept.transposed(x.dim(0)?), gradient, blank(x.shape(), DType::F32, x)?)?), None, None])
    })?;
    multiply(sparse, x, y)
}
