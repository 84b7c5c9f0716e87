//! Batch normalisation, whose running statistics are buffers.

use candle_core::{Tensor, Var};

use crate::{Result, training::Parameters};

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
    gain: Tensor,
    bias: Tensor,
    running: [Var; 2],
}

impl BatchNorm {
    pub fn new(parameters: &mut Parameters, name: &str, width: usize) -> Result<Self> {
        Ok(Self {
            gain: parameters.get(format!("{name}.weight"), &[width], 1.0, 0.0)?,
            bias: parameters.get(format!("{name}.bias"), &[width], 0.0, 0.0)?,
            running: [
                parameters.buffer(format!("{name}.running_mean"), &[width], 0.0)?,
                parameters.buffer(format!("{name}.running_var"), &[width], 1.0)?,
            ],
        })
    }

    pub fn forward(&self, x: &Tensor, statistics: Statistics) -> Result<Tensor> {
        let mean = if statistics == Statistics::Running { self.running[0].detach() } else { x.mean(0)? };
        let centred = x.broadcast_sub(&mean)?;
        let variance =
            if statistics == Statistics::Running { self.running[1].detach() } else { centred.sqr()?.mean(0)? };
        for (running, seen) in
            self.running.iter().zip([&mean, &variance]).filter(|_| statistics == Statistics::Recorded)
        {
            running.set(&((running.detach() * (1.0 - MOMENTUM))? + (seen.detach() * MOMENTUM)?)?)?;
        }
        Ok(centred.broadcast_mul(&(&self.gain / (variance + EPSILON)?.sqrt()?)?)?.broadcast_add(&self.bias)?)
    }
}
