//! Attention without padding, and without a matrix of scores in memory.

use candle_core::{DType, Result, Tensor};

use super::launch::{attached, blank, launch};
use crate::ops::starts;

/// Whether there are kernels for heads of this size.
pub fn serves_heads(size: usize) -> bool {
    matches!(size, 32 | 64)
}

pub fn attention(qkv: &Tensor, lengths: &[usize], heads: usize) -> Result<Tensor> {
    let (tokens, width, starts) = (qkv.dim(0)?, qkv.dim(1)? / 3, Vec::from_iter(starts(lengths)));
    let (size, spans) = (width / heads, starts.array_windows::<2>());
    if qkv.dtype() == DType::BF16 {
        let tiles = spans.flat_map(|&[start, end]| (start..end).step_by(16).flat_map(move |first| [first, start, end]));
        let (tiles, out) = (Tensor::from_iter(tiles, qkv.device())?, blank((tokens, width), DType::BF16, qkv)?);
        let warps = tiles.elem_count() / 3 * heads;
        return launch!(&format!("attend_{size}"), warps * 32, qkv, &tiles, &out, warps, heads).map(|()| out);
    }
    let spans =
        Tensor::from_iter(spans.flat_map(|&[start, end]| (start..end).flat_map(move |_| [start, end])), qkv.device())?;
    let (log_sums, threads) = (blank((tokens, heads), DType::F32, qkv)?, tokens * width / 4);
    let kept = (spans.clone(), log_sums.clone());
    let out = attached([qkv; 3], (tokens, width), move |[qkv, ..], out, gradient| {
        let (kernel, of_qkv) = (format!("attend_backward_{size}"), blank(qkv.shape(), DType::F32, qkv)?);
        launch!(&kernel, threads, qkv, &kept.0, out, &kept.1, gradient, &of_qkv, threads, heads)?;
        Ok([Some(of_qkv), None, None])
    })?;
    launch!(&format!("attend_f32_{size}"), threads, qkv, &spans, &out, &log_sums, threads, heads).map(|()| out)
}
