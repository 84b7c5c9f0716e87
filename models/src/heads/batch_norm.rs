//! Batch normalisation, whose running statistics are buffers.

use candle_core::{Tensor, Var};

use crate::{
    Backend, Result,
    ops::View,
    training::{Parameters, attach::attach},
};

const EPSILON: f64 = 1e-5;
const MOMENTUM: f64 = 0.1;

#[derive(Clone, Copy, PartialEq)]
pub enum Statistics {
    Running,
    OfTheBatch,
    /// Of the batch, and the running ones move towards them. Only one share of a step may ask for this.
    Recorded,
}

pub struct BatchNorm {
    backend: Backend,
    gain: Tensor,
    bias: Tensor,
    running: [Var; 2],
}

impl BatchNorm {
    pub fn new(parameters: &mut Parameters, name: &str, width: usize) -> Result<Self> {
        Ok(Self {
            backend: parameters.backend.clone(),
            gain: parameters.get(format!("{name}.weight"), &[width], 1.0, 0.0)?,
            bias: parameters.get(format!("{name}.bias"), &[width], 0.0, 0.0)?,
            running: [
                parameters.buffer(format!("{name}.running_mean"), &[width], 0.0)?,
                parameters.buffer(format!("{name}.running_var"), &[width], 1.0)?,
            ],
        })
    }

    pub fn forward(&self, x: &Tensor, statistics: Statistics) -> Result<Tensor> {
        let (y, seen) = match (statistics, &self.backend) {
            (Statistics::Running, _) => return self.plain(x, &self.running.each_ref().map(|running| running.detach())),
            (_, Backend::Fused) => self.fused(x)?,
            (_, Backend::Plain(_)) => {
                let mean = x.mean(0)?;
                let seen = [mean.clone(), x.broadcast_sub(&mean)?.sqr()?.mean(0)?];
                (self.plain(x, &seen)?, seen)
            }
        };
        for (running, seen) in self.running.iter().zip(seen).filter(|_| statistics == Statistics::Recorded) {
            running.set(&((running.detach() * (1.0 - MOMENTUM))? + (seen.detach() * MOMENTUM)?)?)?;
        }
        Ok(y)
    }

    fn plain(&self, x: &Tensor, [mean, variance]: &[Tensor; 2]) -> Result<Tensor> {
        let factors = (&self.gain / (variance + EPSILON)?.sqrt()?)?;
        Ok(x.broadcast_sub(mean)?.broadcast_mul(&factors)?.broadcast_add(&self.bias)?)
    }

    /// Also gives the batch's mean and variance. Candle's sums down a column are slow.
    fn fused(&self, x: &Tensor) -> Result<(Tensor, [Tensor; 2])> {
        let ((rows, width), mut normal) = (x.dims2()?, View::of(x)?.to_vec());
        let mean = column_sums(&normal, &normal, width, |value, _| value / rows as f32);
        by_column(&mut normal, &mean, |value, mean| value - mean);
        let variance = column_sums(&normal, &normal, width, |value, _| value * value / rows as f32);
        let scales = Vec::from_iter(variance.iter().map(|variance| (variance + EPSILON as f32).sqrt().recip()));
        by_column(&mut normal, &scales, |value, scale| value * scale);
        let mut y = normal.clone();
        by_column(&mut y, &View::of(&self.gain)?, |value, gain| value * gain);
        by_column(&mut y, &View::of(&self.bias)?, |value, bias| value + bias);
        let y = attach([x, &self.gain, &self.bias], y, x.shape(), move |[_, gain, _], _, gradient| {
            let of_bias = column_sums(&gradient, &normal, width, |slope, _| slope);
            let of_gain = column_sums(&gradient, &normal, width, |slope, normal| slope * normal);
            let (mut of_x, share) = (normal.clone(), 1.0 / rows as f32);
            by_column(&mut of_x, &of_gain, |normal, along| -normal * along * share);
            by_column(&mut of_x, &of_bias, |value, sum| value - sum * share);
            of_x.iter_mut().zip(&*gradient).for_each(|(value, slope)| *value += slope);
            let factors = Vec::from_iter(gain.iter().zip(&scales).map(|(gain, scale)| gain * scale));
            by_column(&mut of_x, &factors, |value, factor| value * factor);
            [of_x, of_gain, of_bias].map(Some)
        })?;
        Ok((y, [Tensor::new(mean, x.device())?, Tensor::new(variance, x.device())?]))
    }
}

/// For each column, the sum of `term` over the two matrices' values.
fn column_sums(a: &[f32], b: &[f32], width: usize, term: impl Fn(f32, f32) -> f32) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for (a, b) in a.chunks_exact(width).zip(b.chunks_exact(width)) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += term(*a, *b));
    }
    sums
}

/// Replaces each value by `join` of it and its column's number.
fn by_column(values: &mut [f32], numbers: &[f32], join: impl Fn(f32, f32) -> f32) {
    for row in values.chunks_exact_mut(numbers.len()) {
        row.iter_mut().zip(numbers).for_each(|(value, number)| *value = join(*value, *number));
    }
}
