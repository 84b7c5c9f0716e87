//! What every kind of fine-tuning shares: a pretrained text model's weights, made trainable and saved again.

use candle_core::Tensor;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    ModelFiles,
    bert::{self, Bert, WEIGHTS, WORDS},
    pretrained::Pretrained,
    sentence_config::SentenceConfig,
    words::{Tokens, Words},
};
use crate::{
    Backend, Result,
    training::{Gradients, Parameters, Schedule, SparseRows, layers::Dropout},
};

pub(super) const LONGEST_GRADIENT: f32 = 1.0;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FineTuning {
    pub schedule: Schedule,
    pub batch_size: usize,
    /// Of a text, or of a pair that is read at once. The saved model keeps this limit.
    pub max_tokens: usize,
    pub dropout: f32,
    pub seed: u64,
}

pub(super) struct Trainable {
    pub parameters: Parameters,
    pub tuning: FineTuning,
    pub config: SentenceConfig,
    pub weights: Pretrained,
}

impl Trainable {
    /// No weight is trainable yet.
    pub fn open(files: &ModelFiles, backend: &Backend, tuning: FineTuning) -> Result<(Self, Words)> {
        let mut config = SentenceConfig::read(files)?;
        config.max_tokens = config.max_tokens.min(tuning.max_tokens);
        let (words, weights) = (Words::load(files, config.max_tokens)?, Pretrained::open(files, WEIGHTS, WORDS)?);
        Ok((Self { parameters: Parameters::seeded(backend.clone(), tuning.seed), tuning, config, weights }, words))
    }

    /// Trains the layers, the `head`, and the words of these sequences. Others would get no gradient, and are most
    /// of a multilingual model.
    pub fn train<'a>(mut self, head: &[&str], sequences: impl Iterator<Item = &'a Tokens>) -> Result<Self> {
        let vocabulary = sequences.flat_map(|tokens| &tokens.ids).copied().collect();
        let parts = [&["embeddings.", "encoder."], head].concat();
        self.weights = self.weights.trained(&mut self.parameters, &parts, (WORDS, vocabulary))?;
        Ok(self)
    }

    pub fn dropout(&self, seed: u32) -> Dropout {
        Dropout { rate: self.tuning.dropout, seed }
    }

    /// The vectors of the sequences' spans in parts, one for each chunk, and what puts their rows back in order.
    fn parts(&self, sequences: &[Tokens], dropout: Dropout) -> Result<(Vec<Tensor>, SparseRows)> {
        let backend = &self.parameters.backend;
        // The weights change with every step, and the kernels' packed copies with them.
        let bert = Bert::load(backend.training_ops(), self.weights.clone(), &self.config)?;
        let chunks = bert::even_chunks(sequences, bert.ops.chunk_tokens());
        let part = |(at, rows): (usize, &Vec<usize>)| {
            bert.span_means(backend, &Vec::from_iter(rows.iter().map(|row| &sequences[*row])), dropout.at(at as u32))
        };
        let owners = chunks.iter().flatten().flat_map(|row| std::iter::repeat_n(row, sequences[*row].spans.len()));
        let mut order = Vec::from_iter(owners.zip(0..));
        order.sort_unstable();
        let parts = chunks.par_iter().enumerate().with_max_len(1).map(part).collect::<Result<_>>()?;
        Ok((parts, SparseRows::picking(order.into_iter().map(|(_, place)| place))))
    }

    /// `[spans, width]`.
    pub fn vectors(&self, sequences: &[Tokens], dropout: Dropout) -> Result<Tensor> {
        let (parts, order) = self.parts(sequences, dropout)?;
        Ok(order.times(&self.parameters.backend, &Tensor::cat(&parts, 0)?)?)
    }

    /// Of a loss on [`Self::vectors`].
    pub fn gradients(
        &self,
        sequences: &[Tokens],
        noise: u32,
        loss: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Gradients> {
        let (parts, order) = self.parts(sequences, self.dropout(noise))?;
        let in_order = |joined: &Tensor| loss(&order.times(&self.parameters.backend, joined)?);
        Gradients::through(&parts, in_order, &self.parameters)?.clipped(LONGEST_GRADIENT)
    }

    /// A folder that Twinset and sentence-transformers both load. As a text encoder, it takes the mean of its tokens.
    pub fn save(&self, files: &ModelFiles) -> Result<ModelFiles> {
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
