//! GCOD: training that learns a doubt `u` about each graph's label, and listens less where that is high.

use candle_core::{Tensor, Var};
use candle_nn::ops::log_softmax;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::{GraphObjective, objective::labels};
use crate::{
    Result,
    kernels::{dot, softmax},
    likeliest,
    training::{
        Gradients, Objective, Parameters,
        layers::Dropout,
        losses::{cross_entropy, one_hot},
    },
};

const LEAST_DOUBT: f32 = 1e-8;

/// What the three losses know of a batch, besides the network's outputs.
pub struct GcodBatch {
    pub labels: Vec<u32>,
    pub doubts: Vec<f32>,
    /// The cosine of each graph's embedding with the centre of its label's class.
    pub likeness: Vec<f32>,
    /// On the training graphs, as the epoch began.
    pub accuracy: f32,
}

impl GcodBatch {
    /// L1 and L3, which train the network. Both tensors are `[graphs, classes]`.
    pub fn losses(&self, logits: &Tensor, chances: &Tensor) -> Result<[Tensor; 2]> {
        let (count, device) = (self.labels.len(), logits.device());
        let is_label =
            Tensor::new(one_hot(self.labels.iter().copied(), logits.dim(1)?, 0.0), device)?.reshape(logits.shape())?;
        let at_label = |values: &Tensor| (values * &is_label)?.sum_keepdim(1);
        let excuses = Tensor::from_iter(self.doubts.iter().map(|doubt| self.accuracy * doubt), device)?.unsqueeze(1)?;
        let logs = (at_label(chances)? + excuses)?.clamp(1e-4, 1.0)?.log()?;
        let first = cross_entropy(&logs, self.likeness.iter().map(|cosine| cosine.max(0.0)).collect())?;

        let mut trust = Vec::from_iter(self.doubts.iter().map(|doubt| -doubt.ln()));
        softmax(&mut trust, 1.0);
        let entropy = -trust.iter().map(|trust| trust * trust.ln()).sum::<f32>() / count as f32;
        let divergence = (cross_entropy(&log_softmax(&at_label(logits)?, 0)?, trust)? - f64::from(entropy))?;
        Ok([first, (divergence * f64::from(1.0 - self.accuracy))?])
    }

    /// L2, the mean of ‖prediction + u·label − label‖² over one-hot vectors, and its slope in each `u`.
    pub fn doubt_loss(&self, predictions: &[u32]) -> (f32, Vec<f32>) {
        let count = self.labels.len() as f32;
        let each = |((label, prediction), doubt): ((&u32, &u32), &f32)| {
            let is_wrong = f32::from(label != prediction);
            (((doubt - is_wrong).powi(2) + is_wrong) / count, 2.0 * (doubt - is_wrong) / count)
        };
        let (losses, slopes): (Vec<f32>, _) = self.labels.iter().zip(predictions).zip(&self.doubts).map(each).unzip();
        (losses.iter().sum(), slopes)
    }
}

/// GCOD on the one set of a [`GraphObjective`].
pub struct Refining<'a> {
    plain: &'a GraphObjective<'a>,
    /// For each training graph its doubt, and the doubt that it would have if it had always been contradicted.
    doubts: Var,
    centres: Var,
    accuracy: Var,
}

impl<'a> Refining<'a> {
    pub fn new(plain: &'a GraphObjective<'a>, parameters: &mut Parameters) -> Result<Self> {
        let shape = &plain.network.shape;
        parameters.go_on_from(0);
        Ok(Self {
            plain,
            doubts: parameters.buffer("gcod.doubts".into(), &[plain.sets[0].train.len() * 2], LEAST_DOUBT)?,
            centres: parameters.buffer("gcod.centres".into(), &[shape.classes, 2 * shape.hidden], 0.0)?,
            accuracy: parameters.buffer("gcod.accuracy".into(), &[], 0.0)?,
        })
    }

    /// Each training graph's doubt, as a share of the most that it could have come to.
    pub fn suspicions(&self) -> Result<Vec<f32>> {
        let doubts: Vec<f32> = self.doubts.to_vec1()?;
        Ok(doubts.as_chunks().0.iter().map(|[doubt, most]| (doubt - LEAST_DOUBT) / most).collect())
    }

    /// Runs the network, moves the doubts, and gives for each chunk `[graphs, classes + 1]`: its logits, and its other losses.
    fn outputs(&self, batch: &[u32], seed: u32) -> Result<(Vec<Tensor>, GcodBatch)> {
        let (plain, (_, graphs)) = (self.plain, self.plain.graphs_of(batch));
        let chunk = |(at, graphs): (usize, &[&super::Graph])| {
            let dropout = Dropout { rate: plain.training.dropout, seed }.at(at as u32);
            let pass = plain.network.forward(graphs, dropout)?;
            let others = plain.other_losses(0, graphs, &pass, dropout.seed)?.broadcast_as((graphs.len(), 1))?;
            let seen = (pass.chances()?, pass.embeddings.to_vec2::<f32>()?);
            Ok((Tensor::cat(&[&pass.logits[0], &others], 1)?, seen))
        };
        let (parts, seen): (Vec<_>, Vec<_>) =
            plain.network.chunks(&graphs).into_par_iter().enumerate().map(chunk).collect::<Result<_>>()?;
        let (centres, mut doubts) = (self.centres.to_vec2::<f32>()?, self.doubts.to_vec1::<f32>()?);
        let likeness = |(label, own): (u32, &Vec<f32>)| {
            let centre = &centres[label as usize];
            dot(own, centre) / (dot(own, own) * dot(centre, centre)).sqrt().max(1e-12)
        };
        let known = GcodBatch {
            labels: labels(&graphs).collect(),
            doubts: batch[1..].iter().map(|row| doubts[2 * *row as usize]).collect(),
            likeness: labels(&graphs).zip(seen.iter().flat_map(|(_, embeddings)| embeddings)).map(likeness).collect(),
            accuracy: self.accuracy.to_scalar()?,
        };
        let predictions =
            Vec::from_iter(seen.iter().flat_map(|(chances, _)| chances).map(|chances| likeliest(chances)));
        for (row, slope) in batch[1..].iter().zip(known.doubt_loss(&predictions).1) {
            let [doubt, most] = &mut doubts.as_chunks_mut().0[*row as usize];
            *doubt = (*doubt - slope).clamp(LEAST_DOUBT, 1.0);
            *most = (*most + 2.0 * (1.0 - *most) / graphs.len() as f32).min(1.0);
        }
        self.doubts.set(&Tensor::new(doubts, self.doubts.device())?)?;
        Ok((parts, known))
    }

    fn total(&self, outputs: &Tensor, known: &GcodBatch) -> Result<Tensor> {
        let classes = self.plain.network.shape.classes;
        let logits = outputs.narrow(1, 0, classes)?.contiguous()?;
        let [first, third] = known.losses(&logits, &self.plain.as_labelled(0, &logits)?)?;
        Ok(((first + third)? + outputs.narrow(1, classes, 1)?.mean_all()?)?)
    }
}

impl Objective for Refining<'_> {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        self.plain.batches(rng)
    }

    fn begin_epoch(&self) -> Result<()> {
        let (network, graphs) = (self.plain.network, &self.plain.sets[0].train);
        let seen = network
            .map(graphs, |_, pass| Ok(pass.chances()?.into_iter().zip(pass.embeddings.to_vec2::<f32>()?).collect()))?;
        let (mut centres, mut right) = (vec![vec![0.0f32; 2 * network.shape.hidden]; network.shape.classes], 0.0);
        for (label, (chances, embedding)) in labels(graphs).zip(seen) {
            right += f32::from(likeliest(&chances) == label);
            centres[label as usize].iter_mut().zip(embedding).for_each(|(sum, value)| *sum += value);
        }
        self.centres.set(&Tensor::new(centres, self.centres.device())?)?;
        Ok(self.accuracy.set(&Tensor::new(right / graphs.len() as f32, self.accuracy.device())?)?)
    }

    fn loss(&self, batch: &[u32], seed: u32) -> Result<Tensor> {
        let (parts, known) = self.outputs(batch, seed)?;
        self.total(&Tensor::cat(&parts, 0)?, &known)
    }

    fn gradients(&self, parameters: &Parameters, batch: &[u32], seed: u32) -> Result<Gradients> {
        let (parts, known) = self.outputs(batch, seed)?;
        self.plain.finished(Gradients::through(&parts, |outputs| self.total(outputs, &known), parameters)?, parameters)
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        self.plain.rate_share(step, steps)
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        self.plain.validation_loss()
    }
}
