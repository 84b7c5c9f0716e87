//! Fine-tuning a cross-encoder on labelled pairs.

use candle_core::Tensor;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{
    FineTuning, ModelFiles,
    bert::{self},
    cross::{Network, head_names},
    trainable::{LONGEST_GRADIENT, Trainable},
    words::Tokens,
};
use crate::{
    Backend, Error, Result,
    training::{
        Epoch, Gradients, Objective, Parameters, Supervisor, fit, layers::Dropout, losses::binary_cross_entropy,
        rise_and_fall,
    },
};

/// Pairs of texts, and whether each is a match.
pub type LabelledPairs<'a> = Vec<([&'a str; 2], bool)>;

/// A cross-encoder whose weights are being trained, with its pairs.
pub struct Tuned {
    model: Trainable,
    /// Example `2n` is pair `n`, and `2n + 1` the same pair the other way round.
    train: Examples,
    val: Examples,
}

struct Examples {
    tokens: Vec<Tokens>,
    targets: Vec<f32>,
}

impl FineTuning {
    /// Gives the cross-encoder's files, and the losses.
    pub fn run<S: Supervisor>(
        self,
        files: &ModelFiles,
        backend: &Backend,
        pairs: [&LabelledPairs; 2],
        supervisor: &S,
    ) -> Result<(ModelFiles, Vec<Epoch>), S::Error> {
        let tuned = self.prepare(files, backend, pairs)?;
        let curve = fit(tuned.parameters(), &tuned, self.schedule, self.seed, supervisor)?;
        Ok((tuned.model.save(files)?, curve))
    }

    /// `pairs` holds those to train on, and those to validate on.
    pub fn prepare(self, files: &ModelFiles, backend: &Backend, pairs: [&LabelledPairs; 2]) -> Result<Tuned> {
        let (model, words) = Trainable::open(files, backend, self)?;
        let [train, val] = pairs.map(|pairs| {
            let tokens = words.tokenize(pairs.iter().flat_map(|([a, b], _)| [(*a, *b), (*b, *a)]).collect())?;
            Ok::<_, Error>(Examples {
                tokens,
                targets: pairs.iter().flat_map(|(_, matches)| [f32::from(*matches); 2]).collect(),
            })
        });
        let (train, val, head) = (train?, val?, head_names(&model.weights)?.map(|layer| format!("{layer}.")));
        Ok(Tuned { model: model.train(&[&head[0], &head[1]], train.tokens.iter().chain(&val.tokens))?, train, val })
    }
}

impl Tuned {
    pub fn parameters(&self) -> &Parameters {
        &self.model.parameters
    }

    /// How many chunks a batch has, and what gives each one's share of the mean loss. The chunks follow from the
    /// data alone, not from the number of cores.
    fn shares<'a>(
        &self,
        examples: &'a Examples,
        batch: &'a [u32],
        dropout: Dropout,
    ) -> Result<(usize, impl Fn(usize) -> Result<Tensor> + Sync + 'a)> {
        let Trainable { parameters, weights, config, .. } = &self.model;
        let network = Network::load(parameters.backend.training_ops(), weights.clone(), config)?;
        let tokens: Vec<Tokens> = batch.iter().map(|example| examples.tokens[*example as usize].clone()).collect();
        let chunks = bert::even_chunks(&tokens, network.bert.ops.chunk_tokens());
        Ok((chunks.len(), move |at: usize| {
            let rows = &chunks[at];
            let logits =
                network.logits(&Vec::from_iter(rows.iter().map(|row| &tokens[*row])), dropout.at(at as u32))?;
            let targets =
                Tensor::from_iter(rows.iter().map(|row| examples.targets[batch[*row] as usize]), logits.device())?;
            Ok((binary_cross_entropy(&logits, &targets)? * (rows.len() as f64 / batch.len() as f64))?)
        }))
    }
}

impl Objective for Tuned {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        let mut examples: Vec<u32> = (0..self.train.tokens.len() as u32 / 2)
            .map(|pair| 2 * pair + rand::RngExt::random_range(rng, 0..2))
            .collect();
        examples.shuffle(rng);
        examples.chunks(self.model.tuning.batch_size).map(Vec::from).collect()
    }

    fn loss(&self, batch: &[u32], noise: u32) -> Result<Tensor> {
        let (count, share) = self.shares(&self.train, batch, self.model.dropout(noise))?;
        Ok(Tensor::stack(&(0..count).map(share).collect::<Result<Vec<_>>>()?, 0)?.sum_all()?)
    }

    fn gradients(&self, parameters: &Parameters, batch: &[u32], noise: u32) -> Result<Gradients> {
        let (count, share) = self.shares(&self.train, batch, self.model.dropout(noise))?;
        Gradients::of_shares(count, share, parameters)?.clipped(LONGEST_GRADIENT)
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        rise_and_fall(step, steps)
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        let all: Vec<u32> = (0..self.val.tokens.len() as u32).step_by(2).collect();
        let mut mean = 0.0;
        // A batch at a time, so that validation needs no more memory than a step.
        for batch in all.chunks(self.model.tuning.batch_size) {
            let (count, share) = self.shares(&self.val, batch, Dropout::default())?;
            let losses = (0..count).into_par_iter().with_max_len(1).map(|at| Ok(share(at)?.to_scalar::<f32>()?));
            mean += losses.collect::<Result<Vec<f32>>>()?.iter().sum::<f32>() * batch.len() as f32 / all.len() as f32;
        }
        Ok((!all.is_empty()).then_some(mean))
    }
}
