//! AdamW with PyTorch's defaults. Candle's hides its moments, which a checkpoint needs.

use candle_core::{Result, Tensor};

use crate::{
    kernels::Isa,
    on_a_gpu,
    ops::{View, edit},
};

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

pub struct Step {
    /// Counted from 1.
    pub number: u64,
    pub rate: f64,
    pub weight_decay: f64,
    /// What to multiply the gradient by.
    pub factor: f32,
}

impl Step {
    /// Moves one weight, and its running means of the gradient and of its square, in place.
    pub fn apply(&self, weight: &Tensor, gradient: &Tensor, moments: &[Tensor; 2]) -> Result<()> {
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powf(self.number as f64));
        let (keep, stride, unbias) =
            (1.0 - self.rate * self.weight_decay, self.rate / first_bias, 1.0 / second_bias.sqrt());
        let numbers = [self.factor.into(), 1.0 - BETAS[0], 1.0 - BETAS[1], keep, stride, unbias, EPSILON];
        on_a_gpu!(weight, adam(weight, moments, gradient, numbers));
        let (gradient, numbers) = (View::of(gradient)?, numbers.map(|number| number as f32));
        edit(weight, |values| {
            edit(&moments[0], |first| {
                edit(&moments[1], |second| {
                    update([values, first, second], &gradient, numbers);
                    Ok(())
                })
            })
        })
    }
}

fn update([values, first, second]: [&mut [f32]; 3], gradient: &[f32], numbers: [f32; 7]) {
    // What has had no gradient for long would fade into the subnormal numbers, which are slow.
    const NEGLIGIBLE: f32 = 1e-30;
    let [factor, first_share, second_share, keep, stride, unbias, epsilon] = numbers;
    Isa::current().run(
        #[inline(always)]
        || {
            for (((value, first), second), gradient) in values.iter_mut().zip(first).zip(second).zip(gradient) {
                let gradient = gradient * factor;
                *first += (gradient - *first) * first_share;
                *second += (gradient * gradient - *second) * second_share;
                *value = *value * keep - stride * *first / (second.sqrt() * unbias + epsilon);
                for number in [value, first, second] {
                    *number = if number.abs() < NEGLIGIBLE { 0.0 } else { *number };
                }
            }
        },
    );
}
