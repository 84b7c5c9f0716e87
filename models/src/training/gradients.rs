//! A loss's gradient for every weight.

use candle_core::{Device, Tensor, Var, backprop::GradStore};
use rayon::prelude::*;

use super::Parameters;
use crate::{Backend, Error, Result, kernels::dot, on_a_gpu, ops::View};

pub struct Gradients {
    pub loss: f32,
    /// In the order of [`Parameters::variables`].
    pub of_weights: Vec<Tensor>,
    /// What to multiply them by.
    pub factor: f32,
}

impl Gradients {
    pub fn of(loss: &Tensor, parameters: &Parameters) -> Result<Self> {
        let found = loss.backward()?;
        Self::gathered(loss.to_scalar()?, &[found], parameters)
    }

    /// Of the sum of `count` losses, each of which a core takes through both passes.
    pub fn of_shares(
        count: usize,
        share: impl Fn(usize) -> Result<Tensor> + Sync,
        parameters: &Parameters,
    ) -> Result<Self> {
        let both_passes = |at| share(at).and_then(|loss| Ok((loss.backward()?, loss.to_scalar::<f32>()?)));
        let (found, losses): (Vec<_>, Vec<f32>) =
            (0..count).into_par_iter().with_max_len(1).map(both_passes).collect::<Result<_>>()?;
        Self::gathered(losses.iter().sum(), &found, parameters)
    }

    /// Of a loss over all the rows of `parts`, whose own backward passes run side by side.
    pub fn through(
        parts: &[Tensor],
        loss: impl FnOnce(&Tensor) -> Result<Tensor>,
        parameters: &Parameters,
    ) -> Result<Self> {
        let joined = Var::from_tensor(&Tensor::cat(&Vec::from_iter(parts.iter().map(Tensor::detach)), 0)?)?;
        let loss = loss(&joined)?;
        let above = loss.backward()?;
        let slopes = above.get(&joined).ok_or_else(|| Error::unusable("encoder", "it gets no gradient"))?;
        let below = |at: usize| {
            let first = parts[..at].iter().map(|part| part.dims()[0]).sum();
            // The backward pass starts from ones, whatever the shape.
            (&parts[at] * slopes.narrow(0, first, parts[at].dim(0)?)?.detach())?.backward()
        };
        let mut found: Vec<_> =
            (0..parts.len()).into_par_iter().with_max_len(1).map(below).collect::<Result<_, _>>()?;
        found.push(above);
        Self::gathered(loss.to_scalar()?, &found, parameters)
    }

    /// Adds what each pass found, in their order.
    fn gathered(loss: f32, found: &[GradStore], parameters: &Parameters) -> Result<Self> {
        let sum = |(name, weight): (&str, &Var)| {
            let mut shares = found.iter().filter_map(|found| found.get(weight)).map(Tensor::detach).peekable();
            // Some of Candle's operations cut the graph without a word; that must never pass as training.
            let first = shares.next().ok_or_else(|| Error::unusable(name, "it gets no gradient"))?.contiguous()?;
            if matches!(parameters.backend, Backend::Plain(_)) || shares.peek().is_none() {
                return Ok(shares.try_fold(first, |sum, share| sum + share)?);
            }
            let mut sums = View::of(&first)?.to_vec();
            for share in shares {
                sums.iter_mut().zip(&*View::of(&share.contiguous()?)?).for_each(|(sum, value)| *sum += value);
            }
            Ok(Tensor::from_vec(sums, first.shape(), &Device::Cpu)?)
        };
        let of_weights = match found {
            [_] => parameters.variables().map(sum).collect::<Result<_>>(),
            _ => Vec::from_iter(parameters.variables()).into_par_iter().map(sum).collect(),
        };
        Ok(Self { loss, of_weights: of_weights?, factor: 1.0 })
    }

    /// Shortens them, taken as one vector, to `longest`.
    pub fn clipped(self, longest: f32) -> Result<Self> {
        let length = self.squares()?.sqrt();
        // The training loop stops at a loss that is no number, before such a gradient reaches the weights.
        let loss = if length.is_finite() { self.loss } else { f32::NAN };
        Ok(Self { loss, factor: (longest / (length + 1e-6)).min(1.0), ..self })
    }

    fn squares(&self) -> candle_core::Result<f32> {
        on_a_gpu!(self.of_weights[0], squares(&self.of_weights));
        let each = self.of_weights.par_iter().map(|gradient| View::of(gradient).map(|values| dot(&values, &values)));
        Ok(each.collect::<Result<Vec<_>, _>>()?.iter().sum())
    }
}
