//! Differentiable layers: each in plain Candle, and on the kernels with its gradient worked out.

use std::sync::Arc;

use candle_core::{Result, Tensor};

use super::attach::attach;
pub use super::dropout::Dropout;
use crate::{
    Backend,
    kernels::{self, Epilogue, Isa, Operand, Panels, dot},
    on_a_gpu,
    ops::{self, View},
};

/// Keeps a zero vector's length from being zero.
const SQUARES_EPSILON: f32 = 1e-20;

/// `x · weightᵀ + bias`, with `x` as `[batch, inputs]`.
pub fn linear(backend: &Backend, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    on_a_gpu!(x, linear(x, weight, bias, kernels::Activation::None, None));
    if let Backend::Plain(_) = backend {
        let product = x.matmul(&weight.t()?)?;
        return bias.map_or(Ok(product.clone()), |bias| product.broadcast_add(bias));
    }
    PackedWeight::new(weight, x.track_op())?.apply(x, bias)
}

/// A linear layer's weight as the kernels take it, for the passes of one step.
pub(crate) struct PackedWeight {
    tensor: Tensor,
    by_output: Panels,
    /// Only if the layer's input needs a gradient too.
    by_input: Option<Arc<Panels>>,
}

impl PackedWeight {
    pub fn new(weight: &Tensor, input_is_trained: bool) -> Result<Self> {
        let (isa, values) = (Isa::current(), View::of(weight)?);
        let by_input = input_is_trained.then(|| Arc::new(Panels::from_columns(isa, values.rows())));
        Ok(Self { tensor: weight.clone(), by_output: Panels::from_rows(isa, values.rows()), by_input })
    }

    pub fn apply(&self, x: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let (isa, weight, by_input, has_bias) = (Isa::current(), &self.tensor, self.by_input.clone(), bias.is_some());
        let bias_values = bias.map(View::of).transpose()?;
        let epilogue = Epilogue { bias: bias_values.as_deref(), ..Epilogue::default() };
        let y = Operand::from_rows(isa, View::of(x)?.rows()).times_then(&self.by_output, epilogue);
        attach([x, weight, bias.unwrap_or(weight)], y, (x.dim(0)?, weight.dim(0)?), move |[x, ..], _, gradient| {
            let gradient = gradient.rows();
            let of_x = by_input.as_ref().map(|by_input| Operand::from_rows(isa, gradient).times(by_input));
            let of_weight = Panels::from_columns(isa, gradient)
                .times_then(&Panels::from_columns(isa, x.rows()), Epilogue::default());
            let of_bias = || {
                let mut sums = vec![0.0; gradient.width];
                gradient.iter().for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value));
                sums
            };
            [of_x, Some(of_weight), has_bias.then(of_bias)]
        })
    }
}

pub fn dropout(backend: &Backend, x: &Tensor, dropout: Dropout) -> Result<Tensor> {
    if dropout.rate == 0.0 {
        return Ok(x.clone());
    }
    on_a_gpu!(x, dropout(x, dropout, None));
    match backend {
        Backend::Plain(_) => x * dropout.mask(x)?,
        Backend::Fused => attach([x; 3], dropout.scale(&View::of(x)?), x.shape(), move |_, _, gradient| {
            [Some(dropout.scale(&gradient)), None, None]
        }),
    }
}

pub fn layer_norm(backend: &Backend, x: &Tensor, gain: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
    if let Backend::Plain(_) = backend {
        return ops::layer_norm(x, gain, bias, epsilon);
    }
    let y = kernels::norm::forward(Isa::current(), View::of(x)?.rows(), &View::of(gain)?, &View::of(bias)?, epsilon);
    attach([x, gain, bias], y, x.shape(), move |[x, gain, _], _, gradient| {
        kernels::norm::backward(Isa::current(), x.rows(), &gain, epsilon, gradient.rows()).map(Some)
    })
}

/// ReLU, then dropout.
pub fn relu(backend: &Backend, x: &Tensor, dropout: Dropout) -> Result<Tensor> {
    leaky_relu(backend, x, 0.0, dropout)
}

/// What is negative is multiplied by `slope`, and dropout follows.
pub fn leaky_relu(backend: &Backend, x: &Tensor, slope: f32, dropout: Dropout) -> Result<Tensor> {
    on_a_gpu!(x, dropout(x, dropout, Some(slope)));
    match backend {
        Backend::Plain(_) => {
            let slopes = x.gt(0.0)?.to_dtype(x.dtype())?.affine(f64::from(1.0 - slope), slope.into())?;
            self::dropout(backend, &(x * slopes)?, dropout)
        }
        Backend::Fused => {
            let values = View::of(x)?;
            attach([x; 3], dropout.gated(&values, &values, slope), x.shape(), move |[x, ..], _, gradient| {
                [Some(dropout.gated(&gradient, &x, slope)), None, None]
            })
        }
    }
}

/// Scales each row to length 1.
pub fn unit_rows(backend: &Backend, x: &Tensor) -> Result<Tensor> {
    if let Backend::Plain(_) = backend {
        return x.broadcast_div(&(x.sqr()?.sum_keepdim(1)? + f64::from(SQUARES_EPSILON))?.sqrt()?);
    }
    let (values, mut y, mut factors) = (View::of(x)?, Vec::with_capacity(x.elem_count()), Vec::new());
    Isa::current().run(
        #[inline(always)]
        || {
            for row in values.rows().iter() {
                let factor = 1.0 / (dot(row, row) + SQUARES_EPSILON).sqrt();
                y.extend(row.iter().map(|value| value * factor));
                factors.push(factor);
            }
        },
    );
    attach([x; 3], y, x.shape(), move |_, y, gradient| {
        let mut of_x = Vec::with_capacity(y.len());
        Isa::current().run(
            #[inline(always)]
            || {
                for ((y, gradient), factor) in y.rows().iter().zip(gradient.rows().iter()).zip(&factors) {
                    let along = dot(y, gradient);
                    of_x.extend(y.iter().zip(gradient).map(|(y, gradient)| (gradient - y * along) * factor));
                }
            },
        );
        [Some(of_x), None, None]
    })
}

/// The weighted sum of several matrices. `stacked` is `[parts × batch, width]` and `weights` is `[batch, parts]`.
pub fn mix(backend: &Backend, stacked: &Tensor, weights: &Tensor) -> Result<Tensor> {
    let ((batch, parts), width) = (weights.dims2()?, stacked.dim(1)?);
    if let Backend::Plain(_) = backend {
        return stacked.reshape((parts, batch, width))?.broadcast_mul(&weights.t()?.unsqueeze(2)?)?.sum(0);
    }
    let weight_of = move |row: usize| row % batch * parts + row / batch;
    let (values, shares, mut y) = (View::of(stacked)?, View::of(weights)?, vec![0.0; batch * width]);
    for (at, row) in values.rows().iter().enumerate() {
        let share = shares[weight_of(at)];
        y[at % batch * width..].iter_mut().zip(row).for_each(|(y, value)| *y += share * value);
    }
    attach([stacked, weights, weights], y, (batch, width), move |[stacked, shares, _], _, gradient| {
        let (mut of_stacked, mut of_weights) = (Vec::with_capacity(stacked.len()), vec![0.0; shares.len()]);
        Isa::current().run(
            #[inline(always)]
            || {
                for (at, row) in stacked.rows().iter().enumerate() {
                    let (gradient, share) = (gradient.rows().row(at % batch), shares[weight_of(at)]);
                    of_stacked.extend(gradient.iter().map(|gradient| gradient * share));
                    of_weights[weight_of(at)] = dot(row, gradient);
                }
            },
        );
        [Some(of_stacked), Some(of_weights), None]
    })
}
