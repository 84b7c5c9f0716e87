//! Fine-tuning a cross-encoder on labelled pairs.

use std::collections::BTreeSet;

use candle_core::{DType, Tensor};
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    ModelFiles,
    bert::{self, Tokens, WEIGHTS, WORDS, Words},
    cross::{Network, head_names},
    pretrained::Pretrained,
    sentence_config::SentenceConfig,
};
use crate::{
    Backend, Error, Result,
    training::{
        Epoch, Gradients, Objective, Parameters, Schedule, Supervisor, fit, layers::Dropout,
        losses::binary_cross_entropy,
    },
};

/// The share of the steps over which the rate rises. It then falls to zero.
const WARM_UP: f64 = 0.1;
const LONGEST_GRADIENT: f32 = 1.0;

/// Pairs of texts, and whether each is a match.
pub type LabelledPairs<'a> = Vec<([&'a str; 2], bool)>;

#[derive(Clone, Copy)]
pub struct FineTuning {
    pub schedule: Schedule,
    pub batch_size: usize,
    /// Of a pair. The saved model keeps this limit.
    pub max_tokens: usize,
    pub dropout: f32,
    pub seed: u64,
}

/// A cross-encoder whose weights are being trained, with its pairs.
pub struct Tuned {
    pub parameters: Parameters,
    tuning: FineTuning,
    config: SentenceConfig,
    weights: Pretrained,
    /// Example `2n` is pair `n`, and `2n + 1` the same pair the other way round.
    train: Examples,
    val: Examples,
}

struct Examples {
    tokens: Vec<Tokens>,
    targets: Vec<f32>,
}

impl FineTuning {
    /// Gives the files of a model that Twinset and sentence-transformers both load, and the losses.
    pub fn run<S: Supervisor>(
        self,
        files: &ModelFiles,
        backend: &Backend,
        pairs: [&LabelledPairs; 2],
        supervisor: &S,
    ) -> Result<(ModelFiles, Vec<Epoch>), S::Error> {
        let tuned = self.prepare(files, backend, pairs)?;
        let curve = fit(&tuned.parameters, &tuned, self.schedule, self.seed, supervisor)?;
        Ok((tuned.save(files)?, curve))
    }

    /// `pairs` holds those to train on, and those to validate on.
    pub fn prepare(self, files: &ModelFiles, backend: &Backend, pairs: [&LabelledPairs; 2]) -> Result<Tuned> {
        let mut config = SentenceConfig::read(files)?;
        config.max_tokens = config.max_tokens.min(self.max_tokens);
        let words = Words::load(files, config.max_tokens)?;
        let [train, val] = pairs.map(|pairs| {
            let tokens = words.tokenize(pairs.iter().flat_map(|([a, b], _)| [(*a, *b), (*b, *a)]).collect())?;
            Ok::<_, Error>(Examples {
                tokens,
                targets: pairs.iter().flat_map(|(_, matches)| [f32::from(*matches); 2]).collect(),
            })
        });
        let (train, val, weights) = (train?, val?, Pretrained::open(files, WEIGHTS, WORDS)?);
        // Words that never occur get no gradient, and are most of a multilingual model.
        let vocabulary: BTreeSet<u32> =
            train.tokens.iter().chain(&val.tokens).flat_map(|tokens| &tokens.ids).copied().collect();
        let head = head_names(&weights)?.map(|layer| format!("{layer}."));
        let mut parameters = Parameters::seeded(backend.clone(), self.seed);
        let weights =
            weights.trained(&mut parameters, &["embeddings.", "encoder.", &head[0], &head[1]], (WORDS, vocabulary))?;
        Ok(Tuned { parameters, tuning: self, config, weights, train, val })
    }
}

impl Tuned {
    /// The weights change with every step, and the kernels' packed copies with them.
    fn network(&self) -> Result<Network> {
        Network::load(self.parameters.backend.training_ops(), self.weights.clone(), &self.config)
    }

    /// Maps each chunk's share of a batch's mean loss. The chunks follow from the data alone, not from the number of cores.
    fn map_losses<T: Send>(
        &self,
        examples: &Examples,
        batch: &[u32],
        dropout: Dropout,
        map: impl Fn(Tensor) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let network = self.network()?;
        let tokens: Vec<Tokens> = batch.iter().map(|example| examples.tokens[*example as usize].clone()).collect();
        let share = |(at, rows): (usize, &Vec<usize>)| {
            let logits =
                network.logits(&Vec::from_iter(rows.iter().map(|row| &tokens[*row])), dropout.at(at as u32))?;
            let targets =
                Tensor::from_iter(rows.iter().map(|row| examples.targets[batch[*row] as usize]), logits.device())?;
            map((binary_cross_entropy(&logits.to_dtype(DType::F32)?, &targets)?
                * (rows.len() as f64 / batch.len() as f64))?)
        };
        bert::even_chunks(&tokens, network.bert.ops.chunk_tokens())
            .par_iter()
            .enumerate()
            .with_max_len(1)
            .map(share)
            .collect()
    }

    fn save(&self, files: &ModelFiles) -> Result<ModelFiles> {
        let mut tokenizer: Value = files.json_or_default("tokenizer_config.json")?;
        tokenizer["model_max_length"] = json!(self.config.max_tokens);
        let copied = ["config.json", "tokenizer.json"].map(|name| Ok((name.to_string(), files.bytes(name)?.clone())));
        let made = [("tokenizer_config.json", format!("{tokenizer:#}").into_bytes()), (WEIGHTS, self.weights.save()?)];
        copied
            .into_iter()
            .chain(made.map(|(name, bytes)| Ok((name.into(), bytes.into()))))
            .collect::<Result<_>>()
            .map(ModelFiles)
    }
}

impl Objective for Tuned {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        let mut examples: Vec<u32> =
            (0..self.train.tokens.len() as u32 / 2).map(|pair| 2 * pair + rand::Rng::random_range(rng, 0..2)).collect();
        examples.shuffle(rng);
        examples.chunks(self.tuning.batch_size).map(Vec::from).collect()
    }

    fn loss(&self, batch: &[u32], seed: u32) -> Result<Tensor> {
        let shares = self.map_losses(&self.train, batch, Dropout { rate: self.tuning.dropout, seed }, Ok)?;
        Ok(Tensor::stack(&shares, 0)?.sum_all()?)
    }

    /// Each core takes a chunk through both passes.
    fn gradients(&self, parameters: &Parameters, batch: &[u32], seed: u32) -> Result<Gradients> {
        let dropout = Dropout { rate: self.tuning.dropout, seed };
        let shares = self.map_losses(&self.train, batch, dropout, |loss| Gradients::of(&loss, parameters))?;
        Gradients::sum(shares, &parameters.backend)?.clipped(LONGEST_GRADIENT, &parameters.backend)
    }

    fn rate_share(&self, step: u64, steps: u64) -> f64 {
        let rising = (steps as f64 * WARM_UP).ceil();
        (step as f64 / rising).min((steps + 1 - step) as f64 / (steps as f64 + 1.0 - rising))
    }

    fn validation_loss(&self) -> Result<Option<f32>> {
        let all: Vec<u32> = (0..self.val.tokens.len() as u32).step_by(2).collect();
        let shares = self.map_losses(&self.val, &all, Dropout::default(), |loss| Ok(loss.to_scalar::<f32>()?))?;
        Ok((!all.is_empty()).then(|| shares.iter().sum()))
    }
}
