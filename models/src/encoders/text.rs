//! Sentence-transformers models of the BERT and RoBERTa kinds.

use candle_core::{DType, Device, Tensor};

use super::{
    ModelFiles,
    bert::{Bert, WEIGHTS, WORDS},
    pretrained::Pretrained,
    sentence_config::{Pooling, SentenceConfig, Step},
    words::{Tokens, Words},
};
use crate::{
    Backend, Error, Result,
    kernels::{Activation, make_unit},
    ops::{Fold, Linear, first_tokens},
    training::layers::Dropout,
};

enum Finish {
    Dense { layer: Box<dyn Linear>, tanh: bool },
    Normalize,
}

pub struct TextEncoder {
    config: SentenceConfig,
    words: Words,
    bert: Bert,
    finish: Vec<Finish>,
}

impl TextEncoder {
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let (ops, config) = (backend.ops(), SentenceConfig::read(files)?);
        let weights = Pretrained::open(files, WEIGHTS, WORDS)?;
        let (words, bert) =
            rayon::join(|| Words::load(files, config.max_tokens), || Bert::load(ops.clone(), weights, &config));
        let finish = |step: &Step| match step {
            Step::Normalize => Ok(Finish::Normalize),
            Step::Dense { weights, tanh, .. } => {
                let (weight, bias) = Pretrained::open(files, weights, "linear.weight")?.linear("linear")?;
                Ok(Finish::Dense { layer: ops.linear(&weight, bias.as_ref())?, tanh: *tanh })
            }
        };
        let finish = config.steps.iter().map(finish).collect::<Result<_>>()?;
        Ok(Self { config, words: words?, bert: bert?, finish })
    }

    /// One vector for each text, row after row. Texts are cut at the model's limit.
    pub fn embed<E: From<Error> + Send>(
        &self,
        texts: &[&str],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<f32>, E> {
        let prepare = |text: &&str| {
            let text = format!("{}{text}", self.config.prompt);
            if self.config.lower_case { text.to_lowercase() } else { text }
        };
        let sequences = self.words.tokenize(texts.iter().map(prepare).collect())?;
        self.bert.map(&sequences, self.config.width(), progress, |sequences| self.encode(sequences))
    }

    fn encode(&self, sequences: &[&Tokens]) -> Result<Vec<f32>> {
        let lengths: Vec<usize> = sequences.iter().map(|tokens| tokens.ids.len()).collect();
        let first_only = self.config.poolings == [Pooling::First];
        let tokens = self.bert.forward(sequences, first_only, Dropout::default())?;
        let mut vectors = to_host(&if first_only { tokens } else { self.pool(&tokens, &lengths)? })?;
        for step in &self.finish {
            let width = vectors.len() / sequences.len();
            match step {
                Finish::Dense { layer, tanh } => {
                    let x = self.bert.ops.place(&Tensor::from_vec(vectors, (sequences.len(), width), &Device::Cpu)?)?;
                    let y = layer.apply(&x, Activation::None, None)?;
                    vectors = to_host(&if *tanh { y.tanh()? } else { y })?;
                }
                Finish::Normalize => vectors.chunks_exact_mut(width).for_each(make_unit),
            }
        }
        Ok(vectors)
    }

    fn pool(&self, tokens: &Tensor, lengths: &[usize]) -> Result<Tensor> {
        let pooled = |pooling: &Pooling| {
            let divided = |divisor: fn(f32) -> f32| {
                let divisors =
                    Tensor::from_iter(lengths.iter().map(|length| divisor(*length as f32)), tokens.device())?;
                self.bert.ops.fold(tokens, lengths, Fold::Sum)?.broadcast_div(&divisors.unsqueeze(1)?)
            };
            match pooling {
                Pooling::First => first_tokens(tokens, lengths)?.to_dtype(DType::F32),
                Pooling::Max => self.bert.ops.fold(tokens, lengths, Fold::Max),
                Pooling::Mean => divided(|length| length),
                Pooling::MeanSqrt => divided(f32::sqrt),
            }
        };
        Ok(Tensor::cat(&self.config.poolings.iter().map(pooled).collect::<Result<Vec<_>, _>>()?, 1)?)
    }
}

pub(super) fn to_host(tensor: &Tensor) -> Result<Vec<f32>> {
    let values: Vec<f32> = tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()?;
    if values.iter().all(|value| value.is_finite()) {
        Ok(values)
    } else {
        Err(Error::unusable("weights", "they gave values that are not numbers"))
    }
}
