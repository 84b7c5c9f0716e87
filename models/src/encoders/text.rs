//! Sentence-transformers models of the BERT and RoBERTa kinds.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use tokenizers::{Tokenizer, TruncationParams};

use super::{
    ModelFiles, map_chunks,
    pretrained::Pretrained,
    sentence_config::{Pooling, SentenceConfig, Step},
    transformer::{Family, Norm, Transformer},
};
use crate::{
    Backend, Error, Result, Rows,
    kernels::{Activation, dot},
    ops::{Linear, Ops},
};

const BERT: Family = Family {
    layers: "encoder.layer",
    qkv: ["attention.self.query", "attention.self.key", "attention.self.value"],
    expand: "intermediate.dense",
    outputs: ["attention.output.dense", "output.dense"],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    scales: None,
    norm_first: false,
};
const WORDS: &str = "embeddings.word_embeddings.weight";

enum Finish {
    Dense { layer: Box<dyn Linear>, tanh: bool },
    Normalize,
}

pub struct TextEncoder {
    ops: Arc<dyn Ops>,
    config: SentenceConfig,
    tokenizer: Tokenizer,
    weights: Pretrained,
    /// `[max_tokens, width]`, with the first segment's embedding added in.
    positions: Tensor,
    norm: Norm,
    transformer: Transformer,
    finish: Vec<Finish>,
}

impl TextEncoder {
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let (ops, config) = (backend.ops(), SentenceConfig::read(files)?);
        let weights = Pretrained::open(files, "model.safetensors", WORDS)?;
        let (tokenizer, transformer) = rayon::join(
            || load_tokenizer(files, config.max_tokens),
            || Transformer::load(&ops, &weights, &BERT, &config.shape),
        );
        let positions =
            weights.rows("embeddings.position_embeddings.weight", (config.first_position..).take(config.max_tokens))?;
        let positions =
            ops.place(&positions.broadcast_add(&weights.rows("embeddings.token_type_embeddings.weight", 0..1)?)?)?;
        let finish = |step: &Step| match step {
            Step::Normalize => Ok(Finish::Normalize),
            Step::Dense { weights, tanh, .. } => {
                let (weight, bias) = Pretrained::open(files, weights, "linear.weight")?.linear("linear")?;
                Ok(Finish::Dense { layer: ops.linear(&weight, bias.as_ref())?, tanh: *tanh })
            }
        };
        let finish = config.steps.iter().map(finish).collect::<Result<_>>()?;
        let norm = Norm::load(&ops, &weights, "embeddings.LayerNorm", &config.shape)?;
        Ok(Self { ops, config, tokenizer: tokenizer?, weights, positions, norm, transformer: transformer?, finish })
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
        let encodings = self.tokenizer.encode_batch_fast(texts.iter().map(prepare).collect(), true);
        let encodings = encodings.map_err(|error| Error::unusable("tokenizer.json", error))?;
        // Longest first: like lengths batch well on a GPU, and no core is left alone with a long tail.
        let mut order: Vec<usize> = (0..texts.len()).collect();
        order.sort_by_key(|row| std::cmp::Reverse(encodings[*row].len()));
        let mut filled = order.first().map_or(0, |row| encodings[*row].len());
        let fits = |_: &usize, row: &usize| {
            let length = encodings[*row].len();
            let fits = filled + length <= self.ops.chunk_tokens();
            filled = if fits { filled + length } else { length };
            fits
        };
        let chunks: Vec<&[usize]> = order.chunk_by(fits).collect();
        let encode =
            |rows: &&[usize]| self.encode(&rows.iter().map(|row| encodings[*row].get_ids()).collect::<Vec<_>>());
        let (sorted, width) = (map_chunks(&chunks, &progress, encode)?.concat(), self.config.width());
        let mut vectors = vec![0.0; sorted.len()];
        for (row, vector) in order.iter().zip(sorted.chunks_exact(width)) {
            vectors[row * width..][..width].copy_from_slice(vector);
        }
        Ok(vectors)
    }

    fn encode(&self, sequences: &[&[u32]]) -> Result<Vec<f32>> {
        let lengths: Vec<usize> = sequences.iter().map(|ids| ids.len()).collect();
        let words = self.ops.place(&self.weights.rows(WORDS, sequences.iter().flat_map(|ids| ids.iter().copied()))?)?;
        let positions = Tensor::from_iter(lengths.iter().flat_map(|length| 0..*length as u32), words.device())?;
        let x = self.norm.apply(&(words + self.positions.index_select(&positions, 0)?)?)?;
        let first_only = self.config.poolings == [Pooling::First];
        let mut vectors = to_host(&self.transformer.forward(x, &lengths, first_only)?)?;
        if !first_only {
            vectors =
                pool(Rows { values: &vectors, width: self.config.shape.hidden_size }, &lengths, &self.config.poolings);
        }
        for step in &self.finish {
            let width = vectors.len() / sequences.len();
            match step {
                Finish::Dense { layer, tanh } => {
                    let x = self.ops.place(&Tensor::from_vec(vectors, (sequences.len(), width), &Device::Cpu)?)?;
                    let y = layer.apply(&x, Activation::None, None)?;
                    vectors = to_host(&if *tanh { y.tanh()? } else { y })?;
                }
                Finish::Normalize => vectors.chunks_exact_mut(width).for_each(|vector| {
                    let length = dot(vector, vector).sqrt().max(1e-12);
                    vector.iter_mut().for_each(|value| *value /= length);
                }),
            }
        }
        Ok(vectors)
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

fn load_tokenizer(files: &ModelFiles, max_length: usize) -> Result<Tokenizer> {
    let unusable = |error| Error::unusable("tokenizer.json", error);
    let mut tokenizer = Tokenizer::from_bytes(files.bytes("tokenizer.json")?).map_err(unusable)?;
    // Some files pad every text, or cut it at a limit that is not the model's.
    tokenizer
        .with_padding(None)
        .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
        .map_err(unusable)?;
    Ok(tokenizer)
}

fn pool(tokens: Rows, lengths: &[usize], poolings: &[Pooling]) -> Vec<f32> {
    let (mut pooled, mut start) = (Vec::new(), 0);
    for length in lengths {
        for pooling in poolings {
            let mut vector = tokens.row(start).to_vec();
            for token in (start + 1..start + length).map(|row| tokens.row(row)) {
                match pooling {
                    Pooling::First => break,
                    Pooling::Max => vector.iter_mut().zip(token).for_each(|(value, other)| *value = value.max(*other)),
                    Pooling::Mean | Pooling::MeanSqrt => {
                        vector.iter_mut().zip(token).for_each(|(value, other)| *value += other)
                    }
                }
            }
            let divisor = match pooling {
                Pooling::First | Pooling::Max => 1.0,
                Pooling::Mean => *length as f32,
                Pooling::MeanSqrt => (*length as f32).sqrt(),
            };
            pooled.extend(vector.iter().map(|value| value / divisor));
        }
        start += length;
    }
    pooled
}
