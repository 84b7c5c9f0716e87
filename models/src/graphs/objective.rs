//! Training on several sets, each of whose labels are wrong in their own way.

use candle_core::Tensor;
use candle_nn::ops::softmax;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{
    Graph, GraphNet,
    network::{HASTE, Pass},
};
use crate::{
    Result,
    training::{
        Gradients, Objective, Parameters,
        layers::Dropout,
        losses::{cross_entropy, one_hot},
        rise_and_fall, shuffled_batches,
    },
};

pub(super) const LONGEST_GRADIENT: f32 = 1.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GraphTraining {
    pub batch_size: usize,
    pub dropout: f32,
    pub smoothing: f32,
    /// Whether each set learns how often each true class is given each label.
    pub learn_noise: bool,
    /// The weight of a belief that some labels are wrong. Without it, a network that learns them by heart finds none.
    pub noise_prior: f32,
    /// The weights of the adjacency, edge feature and divergence losses.
    pub side_tasks: [f32; 3],
    /// The L2 penalty on the subtrees' weights, for each graph.
    pub subtree_penalty: f64,
}

/// Graphs that all have labels.
pub struct GraphSet<'a> {
    pub train: Vec<&'a Graph>,
    pub val: Vec<&'a Graph>,
    /// Where its table of noise starts, if an earlier stage learned one.
    pub noise: Option<Vec<Vec<f32>>>,
}

pub struct GraphObjective<'a> {
    pub(super) network: &'a GraphNet,
    pub(super) training: GraphTraining,
    pub(super) sets: &'a [GraphSet<'a>],
    /// `[sets, classes, classes]`: the logits of a label given the true class, over [`HASTE`].
    noise: Option<Tensor>,
}

pub(super) fn labels<'a>(graphs: &'a [&Graph]) -> impl Iterator<Item = u32> + 'a {
    graphs.iter().map(|graph| graph.label.unwrap_or_default())
}

impl<'a> GraphObjective<'a> {
    pub fn new(
        network: &'a GraphNet,
        parameters: &mut Parameters,
        training: GraphTraining,
        sets: &'a [GraphSet<'a>],
    ) -> Result<Self> {
        let classes = network.shape.classes;
        // About one label in eight is taken to be wrong at first, however many classes there are.
        let trust = 2.0 + (classes.max(2) as f32 - 1.0).ln();
        let start = |set: &GraphSet| match &set.noise {
            Some(chances) => chances.iter().flatten().map(|chance| chance.max(1e-6).ln()).collect(),
            None => Vec::from_iter(one_hot(0..classes as u32, classes, 0.0).iter().map(|is_right| is_right * trust)),
        };
        let logits = Tensor::from_iter(sets.iter().flat_map(start), network.backend.device())?;
        let logits = (logits.reshape((sets.len(), classes, classes))? / HASTE)?;
        let noise = training.learn_noise.then(|| parameters.adopt("noise".into(), &logits)).transpose()?;
        Ok(Self { network, training, sets, noise })
    }

    fn noise_of(&self, set: usize) -> Result<Option<Tensor>> {
        Ok(self.noise.as_ref().map(|noise| softmax(&(noise.get(set)? * HASTE)?, 1)).transpose()?)
    }

    /// For each true class, the chance of each label in a set.
    pub fn learned_noise(&self, set: usize) -> Result<Option<Vec<Vec<f32>>>> {
        Ok(self.noise_of(set)?.map(|noise| noise.to_vec2()).transpose()?)
    }

    /// The chance of each label, as the set would give it.
    pub(super) fn as_labelled(&self, set: usize, logits: &Tensor) -> Result<Tensor> {
        let chances = softmax(logits, 1)?;
        Ok(self.noise_of(set)?.map_or(Ok(chances.clone()), |noise| chances.matmul(&noise))?)
    }

    fn cross_entropy(&self, set: usize, graphs: &[&Graph], logits: &Tensor) -> Result<Tensor> {
        let targets = one_hot(labels(graphs), self.network.shape.classes, self.training.smoothing);
        cross_entropy(&(self.as_labelled(set, logits)? + 1e-12)?.log()?, targets)
    }

    /// A chunk's mean loss, but for the network's own classification.
    pub(super) fn other_losses(&self, set: usize, graphs: &[&Graph], pass: &Pass, seed: u32) -> Result<Tensor> {
        let GraphNet { backend, shape, autoencoder, .. } = self.network;
        let mut loss = autoencoder.loss(backend, pass, shape.edge_features, self.training.side_tasks, seed)?;
        if let Some(noise) = self.noise_of(set)? {
            let weight = self.training.noise_prior * pass.logits.len() as f32 / (shape.classes - 1) as f32;
            let wrong =
                one_hot(0..shape.classes as u32, shape.classes, 0.0).into_iter().map(|right| weight * (1.0 - right));
            loss = (loss + cross_entropy(&(noise + 1e-12)?.log()?, wrong.collect())?)?;
        }
        pass.logits[1..].iter().try_fold(loss, |loss, logits| Ok((loss + self.cross_entropy(set, graphs, logits)?)?))
    }

    /// Adds the subtrees' penalty, whose gradient needs no graph, and clips.
    pub(super) fn finished(&self, mut gradients: Gradients, parameters: &Parameters) -> Result<Gradients> {
        for ((_, weight), gradient) in parameters.variables().zip(&mut gradients.of_weights) {
            if self.network.subtrees.as_ref().is_some_and(|table| table.id() == weight.id()) {
                *gradient = (&*gradient + (weight.detach() * (self.training.subtree_penalty * HASTE * HASTE))?)?;
            }
        }
        gradients.clipped(LONGEST_GRADIENT)
    }

    /// A batch is its set, and then its rows in that set.
    pub(super) fn graphs_of(&self, batch: &[u32]) -> (usize, Vec<&'a Graph>) {
        let set = batch[0] as usize;
        (set, batch[1..].iter().map(|row| self.sets[set].train[*row as usize]).collect())
    }

    fn loss_on(&self, set: usize, graphs: &[&Graph], dropout: Dropout) -> Result<Tensor> {
        let pass = self.network.forward(graphs, dropout)?;
        Ok((self.cross_entropy(set, graphs, &pass.logits[0])?
            + self.other_losses(set, graphs, &pass, dropout.seed)?)?)
    }
}

impl Objective for GraphObjective<'_> {
    /// The sets take turns, spread evenly over the epoch, so that none has the last word.
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        let mut timed = Vec::new();
        for (set, number) in self.sets.iter().zip(0..) {
            let batches = shuffled_batches(0..set.train.len() as u32, self.training.batch_size, rng);
            let time = |at: usize| (at as f32 + 0.5) / batches.len() as f32;
            timed.extend(batches.iter().enumerate().map(|(at, rows)| (time(at), [&[number], &rows[..]].concat())));
        }
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.into_iter().map(|(_, batch)| batch).collect()
    }

    fn loss(&self, batch: &[u32], seed: u32) -> Result<Tensor> {
        let (set, graphs) = self.graphs_of(batch);
        self.loss_on(set, &graphs, Dropout { rate: self.training.dropout, seed })
    }

    fn gradients(&self, parameters: &Parameters, batch: &[u32], seed: u32) -> Result<Gradients> {
        let (set, graphs) = self.graphs_of(batch);
        let (chunks, dropout) = (self.network.chunks(&graphs), Dropout { rate: self.training.dropout, seed });
        let share = |at: usize| {
            Ok((self.loss_on(set, chunks[at], dropout.at(at as u32))?
                * (chunks[at].len() as f64 / graphs.len() as f64))?)
        };
        self.finished(Gradients::of_shares(chunks.len(), share, parameters)?, parameters)
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        rise_and_fall(step, steps)
    }

    /// The cross-entropies alone.
    fn validation_loss(&self) -> Result<Option<f32>> {
        let mut total = 0.0;
        for (at, set) in self.sets.iter().enumerate() {
            let losses = self.network.map(&set.val, |graphs, pass| {
                let summed =
                    |logits| Ok(self.cross_entropy(at, graphs, logits)?.to_scalar::<f32>()? * graphs.len() as f32);
                pass.logits.iter().map(summed).collect()
            })?;
            total += losses.iter().sum::<f32>();
        }
        let count: usize = self.sets.iter().map(|set| set.val.len()).sum();
        Ok((count > 0).then(|| total / count as f32))
    }
}
