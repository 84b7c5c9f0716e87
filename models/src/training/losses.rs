//! Losses.

use std::collections::HashMap;

use candle_core::{DType, Tensor};

use super::attach::attach;
use crate::{
    Backend, Result, Rows,
    kernels::{Epilogue, Isa, Operand, Panels, softmax, sum},
    memory::in_halves,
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

/// The supervised contrastive loss of unit vectors `z`, `[batch, width]`: the mean, over rows that
/// share their label with another, of the negative log-probability of picking such a twin.
pub fn supervised_contrastive(backend: &Backend, z: &Tensor, labels: &[u32], temperature: f32) -> Result<Tensor> {
    let mut members: HashMap<u32, Vec<usize>> = HashMap::new();
    labels.iter().enumerate().for_each(|(row, label)| members.entry(*label).or_default().push(row));
    let classmates: Vec<&[usize]> = labels.iter().map(|label| &members[label][..]).collect();
    let anchors = classmates.iter().filter(|rows| rows.len() > 1).count().max(1) as f32;
    if let Backend::Plain(_) = backend {
        return Ok((plain_contrastive(z, &classmates, 1.0 / f64::from(temperature))? / f64::from(anchors))?);
    }
    let (loss, of_z) = blocked_contrastive(View::of(z)?.rows(), &classmates, 1.0 / temperature, z.track_op());
    Ok(attach([z; 3], vec![loss / anchors], (), move |_, _, gradient| {
        let factor = gradient[0] / (anchors * temperature);
        [Some(of_z.iter().map(|value| value * factor).collect()), None, None]
    })?)
}

/// The summed loss. Its gradient is worked out here, since Candle's graph would keep a dozen batch × batch matrices.
fn plain_contrastive(tracked: &Tensor, classmates: &[&[usize]], scale: f64) -> Result<Tensor> {
    let (z, device) = (tracked.detach(), tracked.device());
    let most = classmates.iter().map(|rows| rows.len()).max().unwrap_or(1);
    let block = |rows: &[usize]| {
        let (count, own) = (rows.len(), z.narrow(0, rows[0], rows.len())?);
        // Each row's classmates, itself first, and the share of the pull that each has.
        let (mut mates, mut pulls, mut is_anchor) = (Vec::new(), Vec::new(), Vec::new());
        for (done, &row) in rows.iter().enumerate() {
            let twins = classmates[row].len() - 1;
            mates
                .extend([row].iter().chain(classmates[row].iter().filter(|twin| **twin != row)).map(|row| *row as u32));
            pulls.extend([0.0].into_iter().chain(std::iter::repeat_n(-1.0 / twins as f32, twins)));
            mates.resize((done + 1) * most, row as u32);
            pulls.resize((done + 1) * most, 0.0f32);
            is_anchor.push(f32::from(twins > 0));
        }
        let (mates, pulls) =
            (Tensor::from_vec(mates, (count, most), device)?, Tensor::from_vec(pulls, (count, most), device)?);
        let (is_anchor, logits) = (Tensor::from_vec(is_anchor, (count, 1), device)?, (&own * scale)?.matmul(&z.t()?)?);
        let attraction = (logits.gather(&mates, 1)? * &pulls)?.sum_all()?;
        logits.scatter_set(&mates.narrow(1, 0, 1)?.contiguous()?, &is_anchor.affine(0.0, -1e4)?, 1)?;
        let slopes = candle_nn::ops::softmax_last_dim(&logits)?;
        let log_sums = (logits.max_keepdim(1)? - slopes.max_keepdim(1)?.log()?)?;
        let loss = ((log_sums * &is_anchor)?.sum_all()? + attraction)?;
        if !tracked.track_op() {
            return Ok(vec![loss]);
        }
        slopes.scatter_add_set(&mates, &pulls, 1)?;
        let gradient = slopes.t()?.matmul(&own.broadcast_mul(&is_anchor)?)?;
        let as_anchor = (slopes.matmul(&z)?.broadcast_mul(&is_anchor)? + gradient.narrow(0, rows[0], count)?)?;
        gradient.slice_set(&as_anchor, 0, rows[0])?;
        // This adds nothing to the loss, and gives it that gradient.
        Ok(vec![(loss + ((tracked - &z)? * (gradient * scale)?)?.sum_all()?)?])
    };
    let all = Vec::from_iter(0..classmates.len());
    let losses = all.chunks(PLAIN_BLOCK).map(|rows| in_halves(rows, &block)).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::stack(&losses.concat(), 0)?.sum_all()?)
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
    use rand::{Rng, SeedableRng};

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
