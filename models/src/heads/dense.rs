//! A trainable linear layer, with or without a layer norm behind it.

use candle_core::Tensor;

use crate::{
    Backend, Result,
    training::{Parameters, layers},
};

const NORM_EPSILON: f32 = 1e-5;

pub struct Dense {
    backend: Backend,
    weight: Tensor,
    bias: Option<Tensor>,
    norm: Option<[Tensor; 2]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Parts {
    Weight,
    WeightAndBias,
    WeightBiasAndNorm,
}

impl Dense {
    /// Starts as PyTorch's `Linear` does.
    pub fn new(parameters: &mut Parameters, name: &str, inputs: usize, outputs: usize, parts: Parts) -> Result<Self> {
        let (backend, spread) = (parameters.backend.clone(), 1.0 / (inputs as f32).sqrt());
        let mut get = |part: &str, shape: &[usize], centre, spread| {
            parameters.get(format!("{name}.{part}"), shape, centre, spread)
        };
        let weight = get("weight", &[outputs, inputs], 0.0, spread)?;
        let bias = (parts != Parts::Weight).then(|| get("bias", &[outputs], 0.0, spread)).transpose()?;
        let norm = match parts {
            Parts::WeightBiasAndNorm => {
                Some([get("norm.weight", &[outputs], 1.0, 0.0)?, get("norm.bias", &[outputs], 0.0, 0.0)?])
            }
            _ => None,
        };
        Ok(Self { backend, weight, bias, norm })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = layers::linear(&self.backend, x, &self.weight, self.bias.as_ref())?;
        Ok(match &self.norm {
            Some([gain, bias]) => layers::layer_norm(&self.backend, &y, gain, bias, NORM_EPSILON)?,
            None => y,
        })
    }
}
