//! The optimiser's and the contrastive loss's kernels.

use candle_core::{DType, Result, Tensor};

use super::launch::{BLOCK, blank, launch};

/// Updates the weight and both moments in place. `numbers` are in the kernel's order.
pub fn adam(weight: &Tensor, [first, second]: &[Tensor; 2], gradient: &Tensor, numbers: [f64; 7]) -> Result<()> {
    let (count, [a, b, c, d, e, f, g]) = (weight.elem_count(), numbers);
    launch!("adam", count, weight, first, second, gradient, count, a, b, c, d, e, f, g)
}

/// The sum of the squares of all values.
pub fn squares(tensors: &[Tensor]) -> Result<f32> {
    const BLOCKS: usize = 128;
    let Some(first) = tensors.first() else { return Ok(0.0) };
    let sums = blank((tensors.len(), BLOCKS), DType::F32, first)?;
    for (at, tensor) in tensors.iter().enumerate() {
        launch!("squares", BLOCKS * BLOCK, tensor, &sums.get(at)?, tensor.elem_count())?;
    }
    Ok(sums.flatten_all()?.to_vec1::<f32>()?.iter().sum())
}

/// Gives the summed loss of the anchors from row `first` on, and replaces their `cosines` by its slopes in the logits.
pub fn contrastive(cosines: &Tensor, labels: &[u32], first: usize, scale: f64) -> Result<Tensor> {
    let ((anchors, batch), labels) = (cosines.dims2()?, Tensor::new(labels, cosines.device())?);
    let losses = blank(anchors, DType::F32, cosines)?;
    launch!("contrastive", anchors * BLOCK, cosines, &labels, &losses, first, batch, scale)?;
    losses.sum_all()
}
