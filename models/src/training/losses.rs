//! Losses.

use std::collections::HashMap;

use candle_core::{DType, Result, Tensor};

use super::attach::attach;
use crate::{
    Backend, Rows,
    kernels::{Epilogue, Isa, Operand, Panels, softmax, sum},
    ops::View,
};

/// The contrastive kernel holds this many rows of the batch × batch matrix at a time.
const BLOCK: usize = 256;

/// The mean binary cross-entropy, in a form that stays finite at any logit.
pub fn binary_cross_entropy(logits: &Tensor, targets: &Tensor) -> Result<Tensor> {
    // Written with a constant sign, since the slopes that Candle gives `relu` and `abs` at zero do not add up.
    let positive = logits.ge(0.0)?.to_dtype(DType::F32)?;
    let negated_size = (logits * positive.affine(-2.0, 1.0)?)?;
    ((logits * (positive - targets)?)? + (negated_size.exp()? + 1.0)?.log()?)?.mean_all()
}

/// The supervised contrastive loss of unit vectors `z`, `[batch, width]`: the mean, over rows that
/// share their label with another, of the negative log-probability of picking such a twin.
pub fn supervised_contrastive(backend: &Backend, z: &Tensor, labels: &[u32], temperature: f32) -> Result<Tensor> {
    let mut members: HashMap<u32, Vec<usize>> = HashMap::new();
    labels.iter().enumerate().for_each(|(row, label)| members.entry(*label).or_default().push(row));
    let classmates: Vec<&[usize]> = labels.iter().map(|label| &members[label][..]).collect();
    let anchors = classmates.iter().filter(|rows| rows.len() > 1).count().max(1) as f32;
    if let Backend::Plain(device) = backend {
        let batch = labels.len();
        let same = |values: Tensor| values.unsqueeze(0)?.broadcast_eq(&values.unsqueeze(1)?)?.to_dtype(DType::F32);
        let own = same(Tensor::arange(0, batch as u32, device)?)?;
        let twins = (same(Tensor::new(labels, device)?)? - &own)?;
        let logits = ((z.matmul(&z.t()?)? / f64::from(temperature))? - (own * 1e4)?)?;
        let shares =
            Tensor::from_iter(classmates.iter().map(|rows| -1.0 / ((rows.len() - 1).max(1) as f32 * anchors)), device)?;
        return ((candle_nn::ops::log_softmax(&logits, 1)? * twins)?.sum(1)? * shares)?.sum_all();
    }
    let (loss, of_z) = blocked_contrastive(View::of(z)?.rows(), &classmates, 1.0 / temperature, z.track_op());
    attach([z; 3], vec![loss / anchors], (), move |_, _, gradient| {
        let factor = gradient[0] / (anchors * temperature);
        [Some(of_z.iter().map(|value| value * factor).collect()), None, None]
    })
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
