//! The training loop: epochs, early stopping, and checkpoints that resume to the bit.

use std::collections::HashMap;

use bytes::Bytes;
use candle_core::{Tensor, Var};
use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use safetensors::SafeTensors;
use serde::{Deserialize, Serialize};

use super::{Gradients, Parameters, adam};
use crate::{Backend, Error, Result};

/// With more weights than this, updating them is worth all cores.
const LARGE: usize = 1 << 19;

/// What to minimise.
pub trait Objective {
    /// One epoch's batches, each a list of examples. Every epoch has the same number.
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>>;

    /// Called before each epoch's first step. What it works out must go into buffers, or a checkpoint would lose it.
    fn begin_epoch(&self) -> Result<()> {
        Ok(())
    }

    /// `noise` seeds this step's dropout.
    fn loss(&self, batch: &[u32], noise: u32) -> Result<Tensor>;

    fn gradients(&self, parameters: &Parameters, batch: &[u32], noise: u32) -> Result<Gradients> {
        Gradients::of(&self.loss(batch, noise)?, parameters)
    }

    /// How much of the learning rate applies at a step, counted from 1.
    fn rate_share(&self, _step: u64, _steps: u64) -> f64 {
        1.0
    }

    /// `None` if there is nothing to validate on.
    fn validation_loss(&self) -> Result<Option<f32>>;
}

/// A [`Objective::rate_share`] that rises over the first tenth of the steps, and then falls to zero.
pub fn rise_and_fall(step: u64, steps: u64) -> f64 {
    let rising = (steps as f64 * 0.1).ceil();
    (step as f64 / rising).min((steps + 1 - step) as f64 / (steps as f64 + 1.0 - rising))
}

/// The examples in random order, in batches of equal size and at most `size`.
pub fn shuffled_batches(examples: impl IntoIterator<Item = u32>, size: usize, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
    let mut examples = Vec::from_iter(examples);
    examples.shuffle(rng);
    let (count, batches) = (examples.len(), examples.len().div_ceil(size));
    (0..batches).map(|at| examples[at * count / batches..(at + 1) * count / batches].into()).collect()
}

/// Whoever keeps a run's checkpoints and may stop it.
pub trait Supervisor {
    type Error: From<Error>;

    /// An error stops the run, after a checkpoint.
    fn progress(&self, fraction: f32) -> Result<(), Self::Error>;
    fn wants_checkpoint(&self) -> bool;
    fn save_checkpoint(&self, step: u64, state: Vec<u8>) -> Result<(), Self::Error>;
    fn last_checkpoint(&self) -> Result<Option<Bytes>, Self::Error>;
}

/// For a run that is never stopped and keeps no checkpoint.
pub struct Unsupervised;

impl Supervisor for Unsupervised {
    type Error = Error;

    fn progress(&self, _: f32) -> Result<()> {
        Ok(())
    }

    fn wants_checkpoint(&self) -> bool {
        false
    }

    fn save_checkpoint(&self, _: u64, _: Vec<u8>) -> Result<()> {
        Ok(())
    }

    fn last_checkpoint(&self) -> Result<Option<Bytes>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub epochs: usize,
    /// Stop after this many epochs without a better validation loss, and keep the best weights.
    /// `None` runs every epoch and keeps the last.
    pub patience: Option<usize>,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    pub train_loss: f32,
    pub val_loss: Option<f32>,
}

/// All of a run's state but its tensors. Randomness needs none: it follows from the seed and the epoch.
#[derive(Default, Serialize, Deserialize)]
struct Position {
    curve: Vec<Epoch>,
    steps: u64,
    /// The losses of the present epoch's batches so far.
    losses: Vec<f32>,
    /// The best epoch, and its validation loss.
    best: Option<(usize, f32)>,
}

struct Run<'a> {
    parameters: &'a Parameters,
    position: Position,
    /// For each of [`Parameters::variables`].
    moments: Vec<[Tensor; 2]>,
    /// For each of [`Parameters::state`], once there is a best epoch.
    best: Vec<Tensor>,
}

/// Trains `parameters` in place, and returns the loss curve.
pub fn fit<S: Supervisor>(
    parameters: &Parameters,
    objective: &impl Objective,
    schedule: Schedule,
    seed: u64,
    supervisor: &S,
) -> Result<Vec<Epoch>, S::Error> {
    let mut run = Run::new(parameters)?;
    if let Some(checkpoint) = supervisor.last_checkpoint()? {
        run.restore(&checkpoint)?;
    }
    while !run.is_over(schedule) {
        let epoch = run.position.curve.len();
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        // Stream 0 drew the initial weights.
        rng.set_stream(epoch as u64 + 1);
        let batches: Vec<(Vec<u32>, u32)> =
            objective.batches(&mut rng).into_iter().map(|batch| (batch, rng.random())).collect();
        if run.position.losses.is_empty() {
            objective.begin_epoch()?;
        }
        for (batch, noise) in &batches[run.position.losses.len()..] {
            let steps = (schedule.epochs * batches.len()) as u64;
            let rate = schedule.learning_rate * objective.rate_share(run.position.steps + 1, steps);
            run.step(objective.gradients(parameters, batch, *noise)?, rate, schedule.weight_decay)?;
            let going_on = supervisor.progress(run.position.steps as f32 / steps as f32);
            if going_on.is_err() || supervisor.wants_checkpoint() {
                supervisor.save_checkpoint(run.position.steps, run.checkpoint()?)?;
            }
            going_on?;
        }
        run.end_epoch(objective.validation_loss()?, schedule)?;
    }
    parameters.state().zip(&run.best).try_for_each(|((_, weight), best)| weight.set(best)).map_err(Error::from)?;
    Ok(run.position.curve)
}

impl<'a> Run<'a> {
    fn new(parameters: &'a Parameters) -> Result<Self> {
        let moments = parameters.variables().map(|(_, weight)| Ok([weight.zeros_like()?, weight.zeros_like()?]));
        Ok(Self {
            parameters,
            position: Position::default(),
            moments: moments.collect::<Result<_>>()?,
            best: Vec::new(),
        })
    }

    fn is_over(&self, schedule: Schedule) -> bool {
        let done = self.position.curve.len();
        done >= schedule.epochs
            || self.position.best.zip(schedule.patience).is_some_and(|((best, _), patience)| done > best + patience)
    }

    fn step(&mut self, Gradients { loss, of_weights, factor }: Gradients, rate: f64, weight_decay: f64) -> Result<()> {
        if !loss.is_finite() {
            return Err(Error::Diverged(self.position.curve.len() + 1));
        }
        self.position.steps += 1;
        self.position.losses.push(loss);
        let (step, backend) =
            (adam::Step { number: self.position.steps, rate, weight_decay, factor }, &self.parameters.backend);
        let updates = self.parameters.variables().zip(&self.moments).zip(&of_weights);
        let update = |(((_, weight), moments), gradient): (((_, &Var), _), _)| step.apply(weight, gradient, moments);
        let is_large =
            matches!(backend, Backend::Fused) && of_weights.iter().map(Tensor::elem_count).sum::<usize>() > LARGE;
        Ok(if is_large {
            Vec::from_iter(updates).into_par_iter().try_for_each(update)
        } else {
            { updates }.try_for_each(update)
        }?)
    }

    fn end_epoch(&mut self, val_loss: Option<f32>, schedule: Schedule) -> Result<()> {
        let (epoch, losses) = (self.position.curve.len(), std::mem::take(&mut self.position.losses));
        if val_loss.is_some_and(|loss| !loss.is_finite()) {
            return Err(Error::Diverged(epoch + 1));
        }
        self.position
            .curve
            .push(Epoch { train_loss: losses.iter().sum::<f32>() / losses.len().max(1) as f32, val_loss });
        if let Some(loss) = val_loss
            .filter(|loss| schedule.patience.is_some() && self.position.best.is_none_or(|(_, best)| *loss < best))
        {
            self.position.best = Some((epoch, loss));
            self.best = self.parameters.state().map(|(_, weight)| weight.detach().copy()).collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<Vec<u8>> {
        let state = self.parameters.state().map(|(_, weight)| weight.as_tensor());
        let tensors = state.chain(self.moments.iter().flatten()).chain(&self.best);
        let tensors = tensors.enumerate().map(|(at, tensor)| (at.to_string(), tensor));
        let position =
            HashMap::from([("position".to_string(), serde_json::to_string(&self.position).map_err(unusable)?)]);
        safetensors::serialize(tensors, Some(position)).map_err(unusable)
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<()> {
        let (_, header) = SafeTensors::read_metadata(checkpoint).map_err(unusable)?;
        let position = header
            .metadata()
            .as_ref()
            .and_then(|notes| notes.get("position"))
            .ok_or_else(|| unusable("it has no position"))?;
        self.position = serde_json::from_str(position).map_err(unusable)?;
        let mut tensors = candle_core::safetensors::load_buffer(checkpoint, self.parameters.backend.device())?;
        let mut in_order = (0usize..).map_while(|at| tensors.remove(&at.to_string()));
        let mut next = || in_order.next().ok_or_else(|| unusable("it lacks some weights"));
        for (_, weight) in self.parameters.state() {
            weight.set(&next()?)?;
        }
        for moment in self.moments.iter_mut().flatten() {
            *moment = next()?;
        }
        self.best = in_order.collect();
        Ok(())
    }
}

fn unusable(cause: impl ToString) -> Error {
    Error::unusable("checkpoint", cause)
}
