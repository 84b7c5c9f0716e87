//! A cross-encoder: a BERT or RoBERTa that reads two texts at once, and gives one logit.

use std::sync::Arc;

use candle_core::Tensor;

use super::{
    ModelFiles,
    bert::{Bert, WEIGHTS, WORDS},
    pretrained::Pretrained,
    sentence_config::SentenceConfig,
    text::to_host,
    words::{Tokens, Words},
};
use crate::{
    Backend, Error, Result,
    kernels::Activation,
    ops::{Linear, Ops},
    training::layers::Dropout,
};

/// The two layers above the first token, as BERT and as RoBERTa name them.
const HEADS: [[&str; 2]; 2] = [["classifier.dense", "classifier.out_proj"], ["pooler.dense", "classifier"]];

pub(super) struct Network {
    pub bert: Bert,
    head: [Box<dyn Linear>; 2],
}

pub(super) fn head_names(weights: &Pretrained) -> Result<[&'static str; 2]> {
    let has_one_logit = |[_, output]: &[&str; 2]| weights.linear(output).is_ok_and(|(weight, _)| weight.dims()[0] == 1);
    HEADS
        .into_iter()
        .find(has_one_logit)
        .ok_or_else(|| Error::unusable(WEIGHTS, "it is no cross-encoder, as it has no head with one logit"))
}

impl Network {
    pub fn load(ops: Arc<dyn Ops>, weights: Pretrained, config: &SentenceConfig) -> Result<Self> {
        let layer = |name| weights.linear(name).and_then(|(weight, bias)| Ok(ops.linear(&weight, bias.as_ref())?));
        let [hidden, output] = head_names(&weights)?.map(layer);
        Ok(Self { head: [hidden?, output?], bert: Bert::load(ops, weights, config)? })
    }

    /// `[pairs]`.
    pub fn logits(&self, pairs: &[&Tokens], dropout: Dropout) -> Result<Tensor> {
        let pooled = self.head[0].apply(&self.bert.forward(pairs, true, dropout)?, Activation::None, None)?.tanh()?;
        let pooled = self.bert.ops.dropout(&pooled, dropout.at(u32::MAX))?;
        Ok(self.head[1].apply(&pooled, Activation::None, None)?.squeeze(1)?)
    }
}

pub struct CrossEncoder {
    words: Words,
    network: Network,
}

impl CrossEncoder {
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let config = SentenceConfig::read(files)?;
        let network = Network::load(backend.ops(), Pretrained::open(files, WEIGHTS, WORDS)?, &config)?;
        Ok(Self { words: Words::load(files, config.max_tokens)?, network })
    }

    /// A pair that is over the model's limit loses tokens from the end of its longer text.
    pub fn logits<E: From<Error> + Send>(
        &self,
        pairs: &[[&str; 2]],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<f32>, E> {
        let pairs = self.words.tokenize(pairs.iter().map(|[a, b]| (*a, *b)).collect())?;
        self.network.bert.map(&pairs, 1, progress, |pairs| to_host(&self.network.logits(pairs, Dropout::default())?))
    }
}
