//! Training SizeFitNet.

use candle_core::Tensor;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{FitInputs, FitNet, OUTCOMES, batch_norm::Statistics};
use crate::{
    Backend, Result,
    training::{
        Gradients, Objective, Parameters,
        layers::{Dropout, unit_rows},
        losses::{cross_entropy, one_hot, supervised_contrastive},
        rise_and_fall, shuffled_batches,
    },
};

const TEMPERATURE: f32 = 0.5;
/// On a CPU, a batch is shared out in runs of about this many rows.
const SHARE: usize = 512;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FitTraining {
    pub batch_size: usize,
    pub dropout: f32,
    pub class_weights: [f32; OUTCOMES],
    pub embedding_l2: f64,
    pub contrastive: f64,
    pub rate_decay: bool,
}

pub struct FitObjective<'a> {
    pub network: &'a FitNet,
    pub training: FitTraining,
    /// Purchases, and their outcomes.
    pub train: (&'a FitInputs, &'a [u32]),
    pub val: (&'a FitInputs, &'a [u32]),
}

impl FitObjective<'_> {
    fn loss_on(&self, rows: &[u32], dropout: Dropout, statistics: Statistics) -> Result<Tensor> {
        let FitTraining { class_weights, embedding_l2, contrastive, .. } = self.training;
        let pass = self.network.forward(self.train.0, rows, dropout, statistics)?;
        let labels = Vec::from_iter(rows.iter().map(|row| self.train.1[*row as usize]));
        let targets = one_hot(labels.iter().copied(), OUTCOMES, 0.0).into_iter().zip(class_weights.iter().cycle());
        let mut loss = cross_entropy(&pass.logs, targets.map(|(target, weight)| target * weight).collect())?;
        if embedding_l2 > 0.0 {
            loss = (loss + (pass.squares * (embedding_l2 / rows.len() as f64))?)?;
        }
        if contrastive > 0.0 {
            // The shift keeps a row that the ReLU has emptied from having no direction.
            let (backend, hidden) = (&self.network.backend, (pass.hidden + 0.01)?);
            loss = (loss
                + (supervised_contrastive(backend, &unit_rows(backend, &hidden)?, &labels, TEMPERATURE)?
                    * contrastive)?)?;
        }
        Ok(loss)
    }
}

impl Objective for FitObjective<'_> {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        shuffled_batches(0..self.train.0.count as u32, self.training.batch_size, rng)
    }

    fn loss(&self, batch: &[u32], seed: u32) -> Result<Tensor> {
        self.loss_on(batch, Dropout { rate: self.training.dropout, seed }, Statistics::Recorded)
    }

    fn gradients(&self, parameters: &Parameters, batch: &[u32], seed: u32) -> Result<Gradients> {
        let count = if let Backend::Fused = parameters.backend { batch.len().div_ceil(SHARE) } else { 1 };
        let share = |at: usize| {
            let rows = &batch[at * batch.len() / count..(at + 1) * batch.len() / count];
            let statistics = if at == 0 { Statistics::Recorded } else { Statistics::OfTheBatch };
            let loss = self.loss_on(rows, Dropout { rate: self.training.dropout, seed }.at(at as u32), statistics)?;
            Ok((loss * (rows.len() as f64 / batch.len() as f64))?)
        };
        Gradients::of_shares(count, share, parameters)
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        if self.training.rate_decay { rise_and_fall(step, steps) } else { 1.0 }
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        let (chances, labels) = (self.network.predict(self.val.0)?, self.val.1.iter().map(|label| *label as usize));
        let losses = chances
            .iter()
            .zip(labels)
            .map(|(row, label)| -row[label].max(1e-30).ln() * self.training.class_weights[label]);
        Ok((!chances.is_empty()).then(|| losses.sum::<f32>() / chances.len() as f32))
    }
}
