//! Fine-tuning a text encoder, so that the cosine of two texts says whether they match.

use candle_core::Tensor;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{FineTuning, LabelledPairs, ModelFiles, trainable::Trainable, words::Tokens};
use crate::{
    Backend, Error, Result,
    training::{
        Epoch, Gradients, Objective, Parameters, Supervisor, fit,
        layers::{Dropout, unit_rows},
        rise_and_fall, shuffled_batches,
    },
};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CosineTargets {
    /// A match's cosine should be at least this.
    pub matching: f32,
    /// Any other pair's should be at most this.
    pub other: f32,
}

impl CosineTargets {
    /// The mean squared distance of each pair's cosine from its allowed range. Rows `2n` and `2n + 1` are pair `n`.
    pub fn loss(self, backend: &Backend, vectors: &Tensor, matches: &[bool]) -> Result<Tensor> {
        let pairs = unit_rows(backend, vectors)?.reshape((matches.len(), 2, ()))?;
        let cosines = (pairs.narrow(1, 0, 1)? * pairs.narrow(1, 1, 1)?)?.sum((1, 2))?;
        let each = |of_match: f32, of_other: f32| {
            Tensor::from_iter(
                matches.iter().map(|matches| if *matches { of_match } else { of_other }),
                vectors.device(),
            )
        };
        Ok(((cosines - each(self.matching, self.other)?)? * each(-1.0, 1.0)?)?.relu()?.sqr()?.mean_all()?)
    }
}

pub struct PairTuning {
    model: Trainable,
    targets: CosineTargets,
    /// To train on, and to validate on.
    pairs: [Vec<([Tokens; 2], bool)>; 2],
}

impl PairTuning {
    pub fn new(
        tuning: FineTuning,
        targets: CosineTargets,
        files: &ModelFiles,
        backend: &Backend,
        pairs: [&LabelledPairs; 2],
    ) -> Result<Self> {
        let (model, words) = Trainable::open(files, backend, tuning)?;
        let [train, val] = pairs.map(|pairs| {
            let tokens = words.tokenize(pairs.iter().flat_map(|(texts, _)| *texts).collect())?;
            let labelled = tokens.as_chunks().0.iter().cloned().zip(pairs.iter().map(|(_, matches)| *matches));
            Ok::<Vec<([Tokens; 2], bool)>, Error>(labelled.collect())
        });
        let pairs = [train?, val?];
        Ok(Self { model: model.train(&[], pairs.iter().flatten().flat_map(|(tokens, _)| tokens))?, targets, pairs })
    }

    /// Gives the tuned model's files, and the losses.
    pub fn run<S: Supervisor>(&self, files: &ModelFiles, supervisor: &S) -> Result<(ModelFiles, Vec<Epoch>), S::Error> {
        let curve = fit(&self.model.parameters, self, self.model.tuning.schedule, self.model.tuning.seed, supervisor)?;
        Ok((self.model.save(files)?, curve))
    }

    fn examples(&self, part: usize, batch: &[u32]) -> (Vec<Tokens>, Vec<bool>) {
        let (tokens, matches): (Vec<_>, _) = batch.iter().map(|pair| self.pairs[part][*pair as usize].clone()).unzip();
        (tokens.into_flattened(), matches)
    }

    fn loss_on(&self, part: usize, batch: &[u32], dropout: Dropout) -> Result<Tensor> {
        let (tokens, matches) = self.examples(part, batch);
        self.targets.loss(&self.model.parameters.backend, &self.model.vectors(&tokens, dropout)?, &matches)
    }
}

impl Objective for PairTuning {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        shuffled_batches(0..self.pairs[0].len() as u32, self.model.tuning.batch_size, rng)
    }

    fn loss(&self, batch: &[u32], noise: u32) -> Result<Tensor> {
        self.loss_on(0, batch, self.model.dropout(noise))
    }

    fn gradients(&self, parameters: &Parameters, batch: &[u32], noise: u32) -> Result<Gradients> {
        let (tokens, matches) = self.examples(0, batch);
        self.model.gradients(&tokens, noise, |vectors| self.targets.loss(&parameters.backend, vectors, &matches))
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        rise_and_fall(step, steps)
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        let all = Vec::from_iter(0..self.pairs[1].len() as u32);
        let summed =
            |batch: &[u32]| Ok(self.loss_on(1, batch, Dropout::default())?.to_scalar::<f32>()? * batch.len() as f32);
        let total: f32 = all.chunks(self.model.tuning.batch_size).map(summed).sum::<Result<_>>()?;
        Ok((!all.is_empty()).then(|| total / all.len() as f32))
    }
}
