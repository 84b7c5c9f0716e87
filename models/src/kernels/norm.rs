//! Layer normalisation, forwards and backwards.

use super::{
    Isa,
    math::{dot, sum},
};
use crate::Rows;

/// Writes the row with mean 0 and variance 1 into `out`, and returns the factor that scaled it.
#[inline(always)]
fn standardise(row: &[f32], epsilon: f32, out: &mut [f32]) -> f32 {
    let mean = sum(row) / row.len() as f32;
    for (out, value) in out.iter_mut().zip(row) {
        *out = value - mean;
    }
    let factor = 1.0 / (dot(out, out) / row.len() as f32 + epsilon).sqrt();
    for out in out {
        *out *= factor;
    }
    factor
}

pub fn forward(isa: Isa, x: Rows, gain: &[f32], bias: &[f32], epsilon: f32) -> Vec<f32> {
    let mut normal = vec![0.0; x.values.len()];
    isa.run(
        #[inline(always)]
        || {
            for (row, out) in x.iter().zip(normal.chunks_exact_mut(x.width)) {
                standardise(row, epsilon, out);
                for ((out, gain), bias) in out.iter_mut().zip(gain).zip(bias) {
                    *out = out.mul_add(*gain, *bias);
                }
            }
        },
    );
    normal
}

/// The gradients of the input, the gain and the bias.
pub fn backward(isa: Isa, x: Rows, gain: &[f32], epsilon: f32, gradient: Rows) -> [Vec<f32>; 3] {
    let width = x.width;
    let (mut of_x, mut of_gain, mut of_bias) = (vec![0.0; x.values.len()], vec![0.0f32; width], vec![0.0; width]);
    let mut standard = vec![0.0; width];
    isa.run(
        #[inline(always)]
        || {
            for ((row, gradient), out) in x.iter().zip(gradient.iter()).zip(of_x.chunks_exact_mut(width)) {
                let factor = standardise(row, epsilon, &mut standard);
                for (((of_gain, of_bias), gradient), standard) in
                    of_gain.iter_mut().zip(&mut of_bias).zip(gradient).zip(&standard)
                {
                    (*of_gain, *of_bias) = (gradient.mul_add(*standard, *of_gain), *of_bias + gradient);
                }
                for ((out, gradient), gain) in out.iter_mut().zip(gradient).zip(gain) {
                    *out = gradient * gain;
                }
                let (mean, along) = (sum(out) / width as f32, dot(out, &standard) / width as f32);
                for (out, standard) in out.iter_mut().zip(&standard) {
                    *out = (*out - mean - standard * along) * factor;
                }
            }
        },
    );
    [of_x, of_gain, of_bias]
}
