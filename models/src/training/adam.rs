//! AdamW with PyTorch's defaults. Candle's hides its moments, which a checkpoint needs.

use candle_core::{Device, Result, Tensor, Var};

use crate::{Backend, kernels::Isa, ops::View};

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
    /// Moves one weight, and its running means of the gradient and of its square.
    pub fn apply(&self, backend: &Backend, weight: &Var, gradient: &Tensor, moments: &mut [Tensor; 2]) -> Result<()> {
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powf(self.number as f64));
        let (keep, stride, unbias) =
            (1.0 - self.rate * self.weight_decay, self.rate / first_bias, 1.0 / second_bias.sqrt());
        if let Backend::Plain(_) = backend {
            let gradient = &if self.factor == 1.0 { gradient.clone() } else { (gradient * f64::from(self.factor))? };
            let blend = |old: &Tensor, new: Tensor, beta: f64| (old * beta)? + (new * (1.0 - beta))?;
            *moments = [
                blend(&moments[0], gradient.detach(), BETAS[0])?,
                blend(&moments[1], gradient.detach().sqr()?, BETAS[1])?,
            ];
            let change = ((&moments[0] * stride)? / moments[1].sqrt()?.affine(unbias, EPSILON)?)?;
            return weight.set(&((weight.detach() * keep)? - change)?);
        }
        let copy = |tensor: &Tensor| View::of(tensor).map(|values| values.to_vec());
        let (mut values, mut first, mut second, gradient) =
            (copy(weight)?, copy(&moments[0])?, copy(&moments[1])?, View::of(gradient)?);
        let [keep, stride, unbias, first_share, second_share] =
            [keep, stride, unbias, 1.0 - BETAS[0], 1.0 - BETAS[1]].map(|value| value as f32);
        Isa::current().run(
            #[inline(always)]
            || {
                for (((value, first), second), gradient) in
                    values.iter_mut().zip(&mut first).zip(&mut second).zip(&*gradient)
                {
                    let gradient = gradient * self.factor;
                    *first += (gradient - *first) * first_share;
                    *second += (gradient * gradient - *second) * second_share;
                    *value = *value * keep - stride * *first / (second.sqrt() * unbias + EPSILON as f32);
                }
            },
        );
        let tensor = |values| Tensor::from_vec(values, weight.shape(), &Device::Cpu);
        *moments = [tensor(first)?, tensor(second)?];
        weight.set(&tensor(values)?)
    }
}
