//! A one-hidden-layer network that says whether a pair matches.

use candle_core::Tensor;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{
    INFERENCE_ROWS,
    dense::{Dense, Parts},
};
use crate::{
    Backend, Error, Result,
    memory::Table,
    training::{
        Objective, Parameters,
        layers::{self, Dropout},
        losses::binary_cross_entropy,
    },
};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClassifierConfig {
    pub inputs: usize,
    pub hidden: usize,
    pub dropout: f32,
}

/// Numbered examples whose features are made when needed: there are too many pairs to hold.
pub trait Examples {
    fn count(&self) -> usize;
    fn append_features(&self, example: usize, out: &mut Vec<f32>);
}

pub struct PairClassifier {
    backend: Backend,
    config: ClassifierConfig,
    hidden: Dense,
    output: Dense,
}

impl PairClassifier {
    pub fn new(config: ClassifierConfig, parameters: &mut Parameters) -> Result<Self> {
        let hidden = Dense::new(parameters, "hidden", config.inputs, config.hidden, Parts::WeightAndBias)?;
        let output = Dense::new(parameters, "output", config.hidden, 1, Parts::WeightAndBias)?;
        Ok(Self { backend: parameters.backend.clone(), config, hidden, output })
    }

    fn table<'a>(&self, examples: &'a dyn Examples, resident: bool) -> Result<Table<'a>> {
        let rows = resident.then_some(examples.count());
        Table::new(&self.backend, self.config.inputs, rows, |example, out| examples.append_features(example, out))
    }

    fn forward(&self, examples: &Table, batch: &[u32], dropout: Dropout) -> Result<Tensor> {
        let x = examples.batch(batch)?;
        Ok(self.output.forward(&layers::relu(&self.backend, &self.hidden.forward(&x)?, dropout)?)?.squeeze(1)?)
    }

    /// Every example's logit. `progress` is called between chunks, and stops the work by failing.
    pub fn logits<E: From<Error>>(
        &self,
        examples: &dyn Examples,
        progress: impl Fn() -> Result<(), E>,
    ) -> Result<Vec<f32>, E> {
        let (all, mut logits): (Vec<u32>, _) = ((0..examples.count() as u32).collect(), Vec::new());
        let table = self.table(examples, false)?;
        for batch in all.chunks(INFERENCE_ROWS) {
            logits.extend(self.forward(&table, batch, Dropout::default())?.to_vec1::<f32>().map_err(Error::from)?);
            progress()?;
        }
        Ok(logits)
    }
}

pub struct PairObjective<'a> {
    classifier: &'a PairClassifier,
    train: (Table<'a>, &'a [bool]),
    val: (Table<'a>, &'a [bool]),
    batch_size: usize,
}

impl<'a> PairObjective<'a> {
    /// Takes the examples to train on and to validate on, and whether each is a match.
    pub fn new(
        classifier: &'a PairClassifier,
        [train, val]: [(&'a dyn Examples, &'a [bool]); 2],
        batch_size: usize,
    ) -> Result<Self> {
        let place = |(examples, matches)| classifier.table(examples, true).map(|table| (table, matches));
        Ok(Self { classifier, train: place(train)?, val: place(val)?, batch_size })
    }

    fn loss_on(&self, (examples, matches): &(Table, &[bool]), batch: &[u32], dropout: Dropout) -> Result<Tensor> {
        let logits = self.classifier.forward(examples, batch, dropout)?;
        let targets =
            Tensor::from_iter(batch.iter().map(|example| f32::from(matches[*example as usize])), logits.device())?;
        binary_cross_entropy(&logits, &targets)
    }
}

impl Objective for PairObjective<'_> {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        let mut examples: Vec<u32> = (0..self.train.1.len() as u32).collect();
        examples.shuffle(rng);
        examples.chunks(self.batch_size).map(<[u32]>::to_vec).collect()
    }

    fn loss(&self, batch: &[u32], seed: u32) -> Result<Tensor> {
        self.loss_on(&self.train, batch, Dropout { rate: self.classifier.config.dropout, seed })
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        let all: Vec<u32> = (0..self.val.1.len() as u32).collect();
        let summed = |batch: &[u32]| {
            Ok(self.loss_on(&self.val, batch, Dropout::default())?.to_scalar::<f32>()? * batch.len() as f32)
        };
        let total: f32 = all.chunks(INFERENCE_ROWS).map(summed).sum::<Result<_>>()?;
        Ok((!all.is_empty()).then(|| total / all.len() as f32))
    }
}
