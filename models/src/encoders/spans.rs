//! Vectors of the pieces of a text, each as it reads within that text.

use super::{
    ModelFiles,
    bert::{Bert, WEIGHTS, WORDS},
    pretrained::Pretrained,
    sentence_config::SentenceConfig,
    text::to_host,
    words::{Tokens, Words},
};
use crate::{Backend, Error, Result, kernels::dot, training::layers::Dropout};

pub struct SpanEncoder {
    backend: Backend,
    words: Words,
    bert: Bert,
    pub width: usize,
}

impl SpanEncoder {
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let config = SentenceConfig::read(files)?;
        let bert = Bert::load(backend.ops(), Pretrained::open(files, WEIGHTS, WORDS)?, &config)?;
        let (words, width) = (Words::load(files, config.max_tokens)?, config.shape.hidden_size);
        Ok(Self { backend: backend.clone(), words, bert, width })
    }

    /// A row for each piece, text after text: the mean of its tokens, or zeros if it has none.
    pub fn embed<E: From<Error> + Send>(
        &self,
        texts: &[Vec<&str>],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<f32>, E> {
        self.means(&self.words.tokenize_pieces(texts)?, progress)
    }

    fn means<E: From<Error> + Send>(
        &self,
        sequences: &[Tokens],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<f32>, E> {
        let means =
            |sequences: &[&Tokens]| to_host(&self.bert.span_means(&self.backend, sequences, Dropout::default())?);
        self.bert.map(sequences, self.width, progress, means)
    }

    /// For each text and each gap between its words: how far masking either word moves the other's vector, as 1 − cosine.
    pub fn bonds<E: From<Error> + Send>(
        &self,
        texts: &[Vec<&str>],
        progress: impl Fn(f32) -> Result<(), E> + Sync,
    ) -> Result<Vec<Vec<f32>>, E> {
        let (whole, mask, mut masked) = (self.words.tokenize_pieces(texts)?, self.words.mask()?, Vec::new());
        for tokens in &whole {
            for (at, word) in tokens.spans.iter().enumerate() {
                let mut copy = tokens.clone();
                copy.ids[word.start as usize..word.end as usize].fill(mask);
                let neighbour = |at: usize| tokens.spans.get(at).cloned().unwrap_or_default();
                copy.spans = vec![neighbour(at.wrapping_sub(1)), neighbour(at + 1)];
                masked.push(copy);
            }
        }
        let (plain, beside_a_mask) = (self.means(&whole, |_| progress(0.0))?, self.means(&masked, &progress)?);
        let moved = |word: usize, variant: usize| {
            let (a, b) =
                (&plain[word * self.width..][..self.width], &beside_a_mask[variant * self.width..][..self.width]);
            1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
        };
        let mut end = 0;
        let of_text = |words: &Vec<&str>| {
            end += words.len();
            let seconds = (end - words.len()..end).skip(1);
            seconds.map(|second| (moved(second - 1, 2 * second) + moved(second, 2 * second - 1)) / 2.0).collect()
        };
        Ok(texts.iter().map(of_text).collect())
    }
}
