//! A loss's gradient for every weight.

use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::Parameters;
use crate::{Backend, Error, Result, kernels::dot, ops::View};

pub struct Gradients {
    pub loss: f32,
    /// In the order of [`Parameters::variables`].
    pub of_weights: Vec<Tensor>,
    /// What to multiply them by.
    pub factor: f32,
}

impl Gradients {
    pub fn of(loss: &Tensor, parameters: &Parameters) -> Result<Self> {
        let mut found = loss.backward()?;
        // Some of Candle's operations cut the graph without a word; that must never pass as training.
        let of_weight = |(name, weight): (&str, &candle_core::Var)| {
            Ok(found.remove(weight).ok_or_else(|| Error::unusable(name, "it gets no gradient"))?.contiguous()?)
        };
        Ok(Self {
            loss: loss.to_scalar()?,
            of_weights: parameters.variables().map(of_weight).collect::<Result<_>>()?,
            factor: 1.0,
        })
    }

    /// Adds the shares of one batch, in their order.
    pub fn sum(shares: Vec<Self>, backend: &Backend) -> Result<Self> {
        let sum = |at: usize| {
            let (first, rest) = (&shares[0].of_weights[at], shares[1..].iter().map(|share| &share.of_weights[at]));
            if matches!(backend, Backend::Plain(_)) || shares.len() == 1 {
                return rest.into_iter().try_fold(first.clone(), |sum, share| sum + share);
            }
            let mut sums = View::of(first)?.to_vec();
            for share in rest {
                sums.iter_mut().zip(&*View::of(share)?).for_each(|(sum, value)| *sum += value);
            }
            Tensor::from_vec(sums, first.shape(), &Device::Cpu)
        };
        let of_weights = (0..shares.first().map_or(0, |share| share.of_weights.len())).into_par_iter().map(sum);
        Ok(Self {
            loss: shares.iter().map(|share| share.loss).sum(),
            of_weights: of_weights.collect::<Result<_, _>>()?,
            factor: 1.0,
        })
    }

    /// Shortens them, taken as one vector, to `longest`.
    pub fn clipped(self, longest: f32, backend: &Backend) -> Result<Self> {
        let squares: f32 = if let Backend::Plain(_) = backend {
            let each = self.of_weights.iter().map(|gradient| gradient.sqr()?.sum_all());
            Tensor::stack(&each.collect::<Result<Vec<_>, _>>()?, 0)?.sum_all()?.to_scalar()?
        } else {
            let each =
                self.of_weights.par_iter().map(|gradient| View::of(gradient).map(|values| dot(&values, &values)));
            each.collect::<Result<Vec<_>, _>>()?.iter().sum()
        };
        Ok(Self { factor: (longest / (squares.sqrt() + 1e-6)).min(1.0), ..self })
    }
}
