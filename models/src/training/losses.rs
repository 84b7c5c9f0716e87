//! Losses.

use std::collections::HashMap;

use candle_core::{DType, Tensor};

use super::attach::attach;
use crate::{
    Backend, Result, Rows,
    kernels::{Epilogue, Isa, Operand, Panels, softmax, sum},
    memory::in_halves,
    on_a_gpu,
    ops::View,
};

/// The contrastive kernel holds this many rows of the batch × batch matrix at a time.
const BLOCK: usize = 256;
/// Plain Candle holds this many, or fewer if memory is short.
const PLAIN_BLOCK: usize = 4096;

/// The mean binary cross-entropy, in a form that stays finite at any logit.
pub fn binary_cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    // Written with a constant sign, since the slopes that Candle gives `relu` and `abs` at zero do not add up.
    let positive = logits.ge(0.0)?.to_dtype(DType::F32)?;
    let negated_size = (logits * positive.affine(-2.0, 1.0)?)?;
    Ok(((logits * (positive - targets)?)? + (negated_size.exp()? + 1.0)?.log()?)?.mean_all()?)
}

/// The mean cross-entropy of `[batch, classes]` log-probabilities against targets of the same shape, row after row.
/// A row of targets may add up to its example's weight.
pub fn cross_entropy(logs: &Tensor, targets: Vec<f32>) -> Result<Tensor> {
    Ok(((logs * Tensor::from_vec(targets, logs.shape(), logs.device())?)?.sum_all()? / -(logs.dim(0)? as f64))?)
}

/// Targets for [`cross_entropy`]. The share `smoothing` of each is spread over all classes.
pub fn one_hot(labels: impl IntoIterator<Item = u32>, classes: usize, smoothing: f32) -> Vec<f32> {
    let row = |label| (0..classes as u32).map(move |class| f32::from(class == label) * (1.0 - smoothing));
    labels.into_iter().flat_map(row).map(|target| target + smoothing / classes as f32).collect()
}

/// The supervised contrastive loss of unit vectors `z`, `[batch, width]`: the mean, over rows that
/// share their label with another, of the negative log-probability of picking such a twin.
pub fn supervised_contrastive(backend: &Backend, z: &Tensor, labels: &[u32], temperature: f32) -> Result<Tensor> {
    let mut members: HashMap<u32, Vec<usize>> = HashMap::new();
    labels.iter().enumerate().for_each(|(row, label)| members.entry(*label).or_default().push(row));
    let classmates: Vec<&[usize]> = labels.iter().map(|label| &members[label][..]).collect();
    let anchors = classmates.iter().filter(|rows| rows.len() > 1).count().max(1) as f32;
    if let Backend::Plain(_) = backend {
        return Ok((plain_contrastive(z, labels, 1.0 / f64::from(temperature))? / f64::from(anchors))?);
    }
    let (loss, of_z) = blocked_contrastive(View::of(z)?.rows(), &classmates, 1.0 / temperature, z.track_op());
    Ok(attach([z; 3], vec![loss / anchors], (), move |_, _, gradient| {
        let factor = gradient[0] / (anchors * temperature);
        [Some(of_z.iter().map(|value| value * factor).collect()), None, None]
    })?)
}

/// The summed loss. Its gradient is worked out here, since Candle's graph would keep a dozen batch × batch matrices.
fn plain_contrastive(tracked: &Tensor, labels: &[u32], scale: f64) -> Result<Tensor> {
    let z = tracked.detach();
    let block = |rows: &[usize]| {
        let own = z.narrow(0, rows[0], rows.len())?;
        let slopes = own.matmul(&z.t()?)?;
        let loss = cosines_to_slopes(&slopes, labels, rows[0], scale)?;
        if !tracked.track_op() {
            return Ok(vec![loss]);
        }
        let gradient = slopes.t()?.matmul(&own)?;
        gradient.slice_set(&(slopes.matmul(&z)? + gradient.narrow(0, rows[0], rows.len())?)?, 0, rows[0])?;
        // This adds nothing to the loss, and gives it that gradient.
        Ok(vec![(loss + ((tracked - &z)? * (gradient * scale)?)?.sum(1)?.sum_all()?)?])
    };
    let all = Vec::from_iter(0..labels.len());
    let losses = all.chunks(PLAIN_BLOCK).map(|rows| in_halves(rows, &block)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::stack(&losses.concat(), 0)?.sum_all()?)
}

/// Gives the summed loss of the anchors from row `first` on, and replaces their `cosines` by its slopes in the logits.
fn cosines_to_slopes(cosines: &Tensor, labels: &[u32], first: usize, scale: f64) -> candle_core::Result<Tensor> {
    on_a_gpu!(cosines, contrastive(cosines, labels, first, scale));
    let equal = |values: Tensor| {
        values
            .narrow(0, first, cosines.dim(0)?)?
            .unsqueeze(1)?
            .broadcast_eq(&values.unsqueeze(0)?)?
            .to_dtype(DType::F32)
    };
    let itself = equal(Tensor::arange(0, labels.len() as u32, cosines.device())?)?;
    let twins = (equal(Tensor::new(labels, cosines.device())?)? - &itself)?;
    let pulls = twins.broadcast_div(&twins.sum_keepdim(1)?.maximum(1.0)?)?;
    let logs = candle_nn::ops::log_softmax(&((cosines * scale)? - (itself * 1e4)?)?, 1)?;
    cosines.slice_set(&(logs.exp()?.broadcast_mul(&pulls.sum_keepdim(1)?)? - &pulls)?, 0, 0)?;
    (logs * pulls)?.sum_all()?.neg()
}

/// The summed loss, and its gradient short of the factor `scale`.
fn blocked_contrastive(z: Rows, classmates: &[&[usize]], scale: f32, with_gradient: bool) -> (f32, Vec<f32>) {
    let (isa, batch, width) = (Isa::current(), z.count(), z.width);
    let (by_row, by_column) = (Panels::from_rows(isa, z), Panels::from_columns(isa, z));
    let (mut losses, mut gradient) = (vec![0.0; batch], vec![0.0; z.values.len()]);
    for (first, block) in (0..).step_by(BLOCK).zip(z.values.chunks(BLOCK * width)) {
        let block = Rows { values: block, width };
        // Cosines, which become the loss's slope in each logit.
        let mut slopes = Operand::from_rows(isa, block).times(&by_row);
        isa.run(
            #[inline(always)]
            || {
                for (anchor, row) in (first..).zip(slopes.chunks_exact_mut(batch)) {
                    if classmates[anchor].len() == 1 {
                        row.fill(0.0);
                        continue;
                    }
                    let twins = || classmates[anchor].iter().copied().filter(|twin| *twin != anchor);
                    let share = 1.0 / (classmates[anchor].len() - 1) as f32;
                    let attraction = twins().map(|twin| row[twin]).sum::<f32>() * share * scale;
                    row[anchor] = f32::NEG_INFINITY;
                    losses[anchor] = softmax(row, scale) - attraction;
                    row[anchor] = 0.0;
                    twins().for_each(|twin| row[twin] -= share);
                }
            },
        );
        if with_gradient {
            // Each cosine depends on its anchor and on the other row.
            let slopes = Rows { values: &slopes, width: batch };
            let so_far = Epilogue { residual: Some(&gradient), ..Epilogue::default() };
            gradient = Panels::from_columns(isa, slopes).times_then(&Panels::from_columns(isa, block), so_far);
            let as_anchor = Operand::from_rows(isa, slopes).times(&by_column);
            gradient[first * width..].iter_mut().zip(as_anchor).for_each(|(total, part)| *total += part);
        }
    }
    (sum(&losses), gradient)
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn both_backends_agree_on_a_batch_of_several_blocks() {
        let (mut rng, rows) = (rand_chacha::ChaCha8Rng::seed_from_u64(1), PLAIN_BLOCK + 77);
        let labels = Vec::from_iter((0..rows).map(|_| rng.random_range(0..2000)));
        let z = Var::from_vec(
            Vec::from_iter((0..rows * 8).map(|_| rng.random_range(-0.6..0.6f32))),
            (rows, 8),
            &Device::Cpu,
        )
        .unwrap();
        let [(fused_loss, fused), (plain_loss, plain)] = [Backend::Fused, Backend::reference()].map(|backend| {
            let loss = supervised_contrastive(&backend, &z, &labels, 0.1).unwrap();
            (loss.to_scalar::<f32>().unwrap(), loss.backward().unwrap().remove(&z).unwrap())
        });
        let length = |tensor: &Tensor| tensor.norm().unwrap().to_scalar::<f32>().unwrap();
        assert!((fused_loss / plain_loss - 1.0).abs() < 1e-4, "{fused_loss} is not {plain_loss}");
        assert!(length(&(fused - &plain).unwrap()) < 1e-3 * length(&plain));
    }
}
