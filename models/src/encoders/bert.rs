//! What text encoders and cross-encoders share: the tokens' embeddings, and the layers above them.

use std::sync::Arc;

use candle_core::{DType, Tensor};

use super::{
    map_chunks,
    pretrained::Pretrained,
    sentence_config::SentenceConfig,
    transformer::{Family, Norm, Transformer},
    words::Tokens,
};
use crate::{
    Backend, Error, Result,
    memory::in_halves,
    ops::{Ops, pick, starts},
    training::{SparseRows, layers::Dropout},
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
pub const WEIGHTS: &str = "model.safetensors";
pub const WORDS: &str = "embeddings.word_embeddings.weight";

pub struct Bert {
    pub ops: Arc<dyn Ops>,
    pub weights: Pretrained,
    /// `[segments × max_tokens, width]`: a position's embedding plus a segment's.
    places: Tensor,
    max_tokens: usize,
    norm: Norm,
    transformer: Transformer,
}

impl Bert {
    pub fn load(ops: Arc<dyn Ops>, weights: Pretrained, config: &SentenceConfig) -> Result<Self> {
        let max_tokens = config.max_tokens;
        let positions =
            weights.rows("embeddings.position_embeddings.weight", (config.first_position..).take(max_tokens))?;
        let segments = weights.tensor("embeddings.token_type_embeddings.weight")?;
        let places = ops.place(&positions.unsqueeze(0)?.broadcast_add(&segments.unsqueeze(1)?)?.flatten_to(1)?)?;
        let norm = Norm::load(&ops, &weights, "embeddings.LayerNorm", &config.shape)?;
        let transformer = Transformer::load(&ops, &weights, &BERT, &config.shape)?;
        Ok(Self { ops, weights, places, max_tokens, norm, transformer })
    }

    /// `[tokens, width]`, or with `first_only` `[sequences, width]`.
    pub fn forward(&self, sequences: &[&Tokens], first_only: bool, dropout: Dropout) -> Result<Tensor> {
        let lengths: Vec<usize> = sequences.iter().map(|tokens| tokens.ids.len()).collect();
        // Each word goes to the device once.
        let ids = || sequences.iter().flat_map(|tokens| tokens.ids.iter().copied());
        let mut distinct = Vec::from_iter(ids());
        distinct.sort_unstable();
        distinct.dedup();
        let words = self.ops.place(&self.weights.rows(WORDS, distinct.iter().copied())?)?;
        let at = ids().map(|id| distinct.partition_point(|other| *other < id) as u32);
        let words = pick(&words, at)?;
        // RoBERTa has only one segment.
        let offset = if self.places.dim(0)? > self.max_tokens { self.max_tokens } else { 0 };
        let places = sequences.iter().flat_map(|tokens| {
            (0..tokens.ids.len()).map(|at| (at + if at < tokens.second { 0 } else { offset }) as u32)
        });
        let places = pick(&self.places, places)?;
        let x = self.norm.apply(&(words + places)?)?;
        self.transformer.forward(self.ops.dropout(&x, dropout)?, &lengths, first_only, dropout)
    }

    /// `[spans, width]` in f32: the mean of each span's tokens.
    pub fn span_means(&self, backend: &Backend, sequences: &[&Tokens], dropout: Dropout) -> Result<Tensor> {
        let lengths = Vec::from_iter(sequences.iter().map(|tokens| tokens.ids.len()));
        let spans = sequences
            .iter()
            .zip(starts(&lengths))
            .flat_map(|(tokens, first)| tokens.spans.iter().map(move |span| first + span.start..first + span.end));
        Ok(SparseRows::averaging(spans)
            .times(backend, &self.forward(sequences, false, dropout)?.to_dtype(DType::F32)?)?)
    }

    /// Maps all sequences, a chunk at a time on all cores, to `width` values for each of their spans.
    pub fn map<E: From<Error> + Send>(
        &self,
        sequences: &[Tokens],
        width: usize,
        progress: impl Fn(f32) -> Result<(), E> + Sync,
        work: impl Fn(&[&Tokens]) -> Result<Vec<f32>> + Sync,
    ) -> Result<Vec<f32>, E> {
        let chunks = chunks(sequences, self.ops.chunk_tokens());
        let results = map_chunks(&chunks, &progress, |rows| {
            in_halves(&Vec::from_iter(rows.iter().map(|row| &sequences[*row])), &work)
        })?;
        let mut values = vec![&[][..]; sequences.len()];
        for (rows, mut rest) in chunks.iter().zip(results.iter().map(Vec::as_slice)) {
            for row in rows {
                (values[*row], rest) = rest.split_at(sequences[*row].spans.len() * width);
            }
        }
        Ok(values.concat())
    }
}

/// The sequences' numbers, longest first: like lengths batch well on a GPU, and no core is left alone with a long tail.
pub fn chunks(sequences: &[Tokens], most_tokens: usize) -> Vec<Vec<usize>> {
    let length = |row: &usize| sequences[*row].ids.len();
    let mut order: Vec<usize> = (0..sequences.len()).collect();
    order.sort_by_key(|row| std::cmp::Reverse(length(row)));
    let mut filled = order.first().map_or(0, length);
    let fits = |_: &usize, row: &usize| {
        let fits = filled + length(row) <= most_tokens;
        filled = length(row) + if fits { filled } else { 0 };
        fits
    };
    order.chunk_by(fits).map(Vec::from).collect()
}

/// Like [`chunks`], but an even number of about equal size, so that the cores that share one batch end together.
pub fn even_chunks(sequences: &[Tokens], most_tokens: usize) -> Vec<Vec<usize>> {
    let total: usize = sequences.iter().map(|tokens| tokens.ids.len()).sum();
    let count = if total <= most_tokens / 2 { 1 } else { total.div_ceil(most_tokens).next_multiple_of(2) };
    let mut filled = vec![(0, Vec::new()); count];
    for row in chunks(sequences, usize::MAX).into_iter().flatten() {
        if let Some((tokens, rows)) = filled.iter_mut().min_by_key(|(tokens, _)| *tokens) {
            *tokens += sequences[row].ids.len();
            rows.push(row);
        }
    }
    filled.into_iter().map(|(_, rows)| rows).filter(|rows| !rows.is_empty()).collect()
}
