//! Small pieces of linear statistics: whitening, and turning scores into probabilities.

use serde::{Deserialize, Serialize};

use crate::{metrics::mean_and_deviation, npy::Matrix};

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The lower triangular `W` with `W (C + λI) Wᵀ = I`, where `λ` is `shrinkage` times the mean variance.
pub fn whitening(covariance: &Matrix, shrinkage: f32) -> Matrix {
    let width = covariance.width;
    let variance = covariance.iter().enumerate().map(|(at, row)| row[at]).sum::<f32>() / width as f32;
    let mut rows = Vec::from_iter(covariance.iter().map(<[f32]>::to_vec));
    rows.iter_mut().enumerate().for_each(|(at, row)| row[at] += shrinkage * variance + 1e-12);
    // Gaussian elimination in place. A row holds what is left of `C` from the diagonal on, and of `W` before it.
    for at in 0..width {
        let (done, rest) = rows.split_at_mut(at + 1);
        let pivot = &mut done[at];
        let diagonal = std::mem::replace(&mut pivot[at], 1.0);
        for (other, row) in (at + 1..).zip(rest) {
            let factor = pivot[other] / diagonal;
            row[at] = 0.0;
            for range in [0..at + 1, other..width] {
                row[range.clone()].iter_mut().zip(&pivot[range]).for_each(|(value, by)| *value -= factor * by);
            }
        }
        pivot[at + 1..].fill(0.0);
        pivot.iter_mut().for_each(|value| *value /= diagonal.sqrt());
    }
    Matrix { values: rows.concat(), width }
}

/// Logistic regression on standardised features.
pub struct Logistic {
    /// Each feature's mean and standard deviation.
    scales: Vec<(f64, f64)>,
    /// The last is the bias.
    weights: Vec<f32>,
}

impl Logistic {
    /// By Newton's method, with `penalty` times half the weights' squares added to the summed loss.
    pub fn fit(features: &Matrix, labels: &[bool], penalty: f32) -> Self {
        let scale = |at: usize| mean_and_deviation(&Vec::from_iter(features.iter().map(|row| f64::from(row[at]))));
        let width = features.width + 1;
        let mut model = Self { scales: (0..features.width).map(scale).collect(), weights: vec![0.0; width] };
        for _ in 0..20 {
            let mut pull = Vec::from_iter(model.weights.iter().map(|weight| -penalty * weight));
            let mut curvature = Vec::from_iter((0..width * width).map(|at| penalty * f32::from(at % (width + 1) == 0)));
            for (row, label) in features.iter().zip(labels) {
                let (x, chance) = (Vec::from_iter(model.standard(row)), sigmoid(model.logit(row)));
                pull.iter_mut().zip(&x).for_each(|(pull, x)| *pull += (f32::from(*label) - chance) * x);
                let products = itertools::iproduct!(&x, &x).map(|(a, b)| chance * (1.0 - chance) * a * b);
                curvature.iter_mut().zip(products).for_each(|(sum, product)| *sum += product);
            }
            // The curvature's inverse is WᵀW.
            for row in whitening(&Matrix { values: curvature, width }, 0.0).iter() {
                let along: f32 = row.iter().zip(&pull).map(|(a, b)| a * b).sum();
                model.weights.iter_mut().zip(row).for_each(|(weight, value)| *weight += along * value);
            }
        }
        model
    }

    fn standard(&self, row: &[f32]) -> impl Iterator<Item = f32> {
        let scaled =
            |(value, (mean, deviation)): (&f32, &(f64, f64))| ((f64::from(*value) - mean) / deviation.max(1e-3)) as f32;
        row.iter().zip(&self.scales).map(scaled).chain([1.0])
    }

    pub fn logit(&self, row: &[f32]) -> f32 {
        self.standard(row).zip(&self.weights).map(|(x, weight)| x * weight).sum()
    }
}

/// Platt's scaling of a logit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    pub slope: f32,
    pub shift: f32,
}

impl Scaling {
    pub const NONE: Self = Self { slope: 1.0, shift: 0.0 };

    /// Logistic regression, with a prior at [`Self::NONE`] that only a few examples do not overcome.
    pub fn fit(scores: &[f32], labels: &[bool]) -> Self {
        const PRIOR: [f64; 2] = [4.0, 0.5];
        let mut fitted = [0.0, 0.0];
        for _ in 0..40 {
            let mut pull = [PRIOR[0] * (1.0 - fitted[0]), -PRIOR[1] * fitted[1]];
            let [mut xx, mut ones] = PRIOR;
            let mut x1 = 0.0;
            for (score, label) in scores.iter().zip(labels) {
                let x = f64::from(*score);
                let chance = f64::from(sigmoid((fitted[0] * x + fitted[1]) as f32));
                let (miss, curvature) = (f64::from(*label) - chance, chance * (1.0 - chance));
                pull = [pull[0] + miss * x, pull[1] + miss];
                (xx, x1, ones) = (xx + curvature * x * x, x1 + curvature * x, ones + curvature);
            }
            let step =
                [ones * pull[0] - x1 * pull[1], xx * pull[1] - x1 * pull[0]].map(|top| top / (xx * ones - x1 * x1));
            let damping = step[0].abs().max(step[1].abs()).max(1.0);
            fitted = [0, 1].map(|at| fitted[at] + step[at] / damping);
        }
        // A higher score must never mean a lower probability.
        Self { slope: fitted[0].max(0.01) as f32, shift: fitted[1] as f32 }
    }

    pub fn probability(self, score: f32) -> f32 {
        sigmoid(self.slope * score + self.shift)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn whitening_makes_the_covariance_the_identity() {
        let covariance = Matrix { values: vec![4.0, 2.0, -1.0, 2.0, 3.0, 0.5, -1.0, 0.5, 2.0], width: 3 };
        let white = whitening(&covariance, 0.0);
        for (a, b) in itertools::iproduct!(0..3, 0..3) {
            let terms =
                itertools::iproduct!(0..3, 0..3).map(|(i, j)| white.row(a)[i] * covariance.row(i)[j] * white.row(b)[j]);
            assert!((terms.sum::<f32>() - f32::from(a == b)).abs() < 1e-5);
        }
    }

    #[test]
    fn scaling_recovers_the_true_odds_and_stays_put_without_examples() {
        let (mut rng, truth) = (ChaCha8Rng::seed_from_u64(5), Scaling { slope: 0.6, shift: 3.0 });
        let scores = Vec::from_iter((0..20_000).map(|_| rng.random_range(-20.0..8.0)));
        let labels = Vec::from_iter(scores.iter().map(|score| rng.random::<f32>() < truth.probability(*score)));
        let fitted = Scaling::fit(&scores, &labels);
        assert!((fitted.slope - 0.6).abs() < 0.03 && (fitted.shift - 3.0).abs() < 0.15, "{fitted:?}");
        assert_eq!(Scaling::fit(&[], &[]), Scaling::NONE);
    }
}
