//! Fine-tuning a text encoder, so that the phrases of a title get like vectors if they are values of one attribute.

use candle_core::Tensor;
use candle_nn::ops::log_softmax;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{FineTuning, ModelFiles, trainable::Trainable, words::Tokens};
use crate::{
    Backend, Result, Rows,
    training::{
        Epoch, Gradients, Objective, Parameters, Supervisor, fit,
        layers::{linear, unit_rows},
        losses::cross_entropy,
        rise_and_fall, shuffled_batches,
    },
};

const MARGIN: f64 = 0.4;
const TEMPERATURE: f64 = 0.1;

/// The weight of each loss.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Objectives {
    pub pair: f64,
    pub triplet: f64,
    pub classifier: f64,
}

pub struct Title<'a> {
    pub product_type: usize,
    pub phrases: Vec<&'a str>,
    /// Each phrase's attribute, where it is known.
    pub attributes: Vec<Option<u32>>,
}

pub struct Attributes<'a> {
    /// Where the classifier's vector for each attribute starts.
    pub centres: Rows<'a>,
    /// For each product type, whether it has each attribute.
    pub admitted: &'a [Vec<bool>],
}

/// The pair, triplet and classifier losses of a batch. `vectors` has a row for each phrase, title after title.
pub fn attribute_losses(
    backend: &Backend,
    [vectors, centres]: [&Tensor; 2],
    titles: &[&Title],
    admitted: &[Vec<bool>],
) -> Result<[Tensor; 3]> {
    let phrases = titles
        .iter()
        .enumerate()
        .flat_map(|(at, title)| title.attributes.iter().map(move |attribute| (at, title.product_type, *attribute)));
    let (phrases, device, z) = (Vec::from_iter(phrases), vectors.device(), unit_rows(backend, vectors)?);
    let (count, classes, mut alike, mut unlike) = (phrases.len(), centres.dim(0)?, Vec::new(), Vec::new());
    for (row, (title, product_type, attribute)) in phrases.iter().enumerate() {
        for (column, (other_title, other_type, other)) in phrases.iter().enumerate() {
            let same = attribute.zip(*other).map(|(a, b)| a == b);
            alike.push(f32::from(row != column && same == Some(true)));
            // A title seldom gives one attribute twice.
            let differ = same.map_or(title == other_title, |same| !same && product_type == other_type);
            unlike.push(f32::from(row != column && differ));
        }
    }
    let per_row = |mask: &[f32]| Vec::from_iter(mask.chunks(count).map(|row| row.iter().sum::<f32>()));
    let (friends, foes) = (per_row(&alike), per_row(&unlike));
    let share = |counts: &[f32]| 1.0 / f64::from(counts.iter().sum::<f32>().max(1.0));
    let (alike, unlike) =
        (Tensor::from_vec(alike, (count, count), device)?, Tensor::from_vec(unlike, (count, count), device)?);
    let cosines = linear(backend, &z, &z, None)?;

    let pull = ((cosines.affine(-1.0, 1.0)?.sqr()? * &alike)?.sum(1)?.sum_all()? * share(&friends))?;
    let pair = (pull + ((cosines.sqr()? * &unlike)?.sum(1)?.sum_all()? * share(&foes))?)?;

    let anchors = Vec::from_iter(friends.iter().zip(&foes).map(|(friends, foes)| f32::from(friends * foes > 0.0)));
    let friend = ((&cosines * &alike)?.sum(1)? / Tensor::new(friends, device)?.maximum(1.0)?)?;
    // One of equals is picked, since Candle would give each of them the whole gradient.
    let hardest = (&cosines + unlike.affine(4.0, -4.0)?)?.argmax_keepdim(1)?;
    let shortfall = ((cosines.gather(&hardest, 1)?.squeeze(1)? - friend)? + MARGIN)?.relu()?;
    let triplet = ((shortfall * Tensor::new(&*anchors, device)?)?.sum_all()? * share(&anchors))?;

    let barred = phrases.iter().flat_map(|(_, product_type, _)| &admitted[*product_type]);
    let barred = Tensor::from_iter(barred.map(|admitted| if *admitted { 0.0 } else { -1e4f32 }), device)?;
    let logits = (linear(backend, &z, &unit_rows(backend, centres)?, None)? / TEMPERATURE)?;
    let weight = count as f32 / phrases.iter().filter(|phrase| phrase.2.is_some()).count().max(1) as f32;
    let targets =
        phrases.iter().flat_map(|phrase| (0..classes as u32).map(|class| weight * f32::from(phrase.2 == Some(class))));
    let logs = log_softmax(&(logits + barred.reshape((count, classes))?)?, 1)?;
    Ok([pair, triplet, cross_entropy(&logs, targets.collect())?])
}

pub struct AttributeTuning<'a> {
    model: Trainable,
    objectives: Objectives,
    titles: &'a [Title<'a>],
    tokens: Vec<Tokens>,
    centres: Tensor,
    admitted: &'a [Vec<bool>],
}

impl<'a> AttributeTuning<'a> {
    pub fn new(
        (tuning, objectives): (FineTuning, Objectives),
        files: &ModelFiles,
        backend: &Backend,
        titles: &'a [Title<'a>],
        Attributes { centres, admitted }: Attributes<'a>,
    ) -> Result<Self> {
        let (model, words) = Trainable::open(files, backend, tuning)?;
        let tokens = words.tokenize_pieces(&Vec::from_iter(titles.iter().map(|title| title.phrases.clone())))?;
        let mut model = model.train(&[], tokens.iter())?;
        let centres = Tensor::from_slice(centres.values, (centres.count(), centres.width), backend.device())?;
        let centres = model.parameters.adopt("centres".into(), &centres)?;
        Ok(Self { model, objectives, titles, tokens, centres, admitted })
    }

    /// Gives the tuned model's files, and the losses.
    pub fn run<S: Supervisor>(&self, files: &ModelFiles, supervisor: &S) -> Result<(ModelFiles, Vec<Epoch>), S::Error> {
        let curve = fit(&self.model.parameters, self, self.model.tuning.schedule, self.model.tuning.seed, supervisor)?;
        Ok((self.model.save(files)?, curve))
    }

    fn tokens_of(&self, batch: &[u32]) -> Vec<Tokens> {
        batch.iter().map(|title| self.tokens[*title as usize].clone()).collect()
    }

    fn weighted(&self, batch: &[u32], vectors: &Tensor) -> Result<Tensor> {
        let titles = Vec::from_iter(batch.iter().map(|title| &self.titles[*title as usize]));
        let [pair, triplet, classifier] =
            attribute_losses(&self.model.parameters.backend, [vectors, &self.centres], &titles, self.admitted)?;
        // Candle drops a term that is multiplied by the number 0 from its graph, but not by a tensor.
        let weights = [self.objectives.pair, self.objectives.triplet, self.objectives.classifier];
        let weights = Tensor::new(&weights.map(|weight| weight as f32), vectors.device())?;
        Ok((Tensor::stack(&[pair, triplet, classifier], 0)? * weights)?.sum_all()?)
    }
}

impl Objective for AttributeTuning<'_> {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        shuffled_batches(0..self.titles.len() as u32, self.model.tuning.batch_size, rng)
    }

    fn loss(&self, batch: &[u32], noise: u32) -> Result<Tensor> {
        self.weighted(batch, &self.model.vectors(&self.tokens_of(batch), self.model.dropout(noise))?)
    }

    fn gradients(&self, _: &Parameters, batch: &[u32], noise: u32) -> Result<Gradients> {
        self.model.gradients(&self.tokens_of(batch), noise, |vectors| self.weighted(batch, vectors))
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        rise_and_fall(step, steps)
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        Ok(None)
    }
}
