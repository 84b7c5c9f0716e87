//! Texts as tokens.

use std::ops::Range;

use tokenizers::{
    DecoderWrapper, EncodeInput, Encoding, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer,
    TokenizerImpl, TruncationParams, models::wordpiece::WordPiece,
};

use super::ModelFiles;
use crate::{Error, Result};

/// A text, or a pair of them.
#[derive(Clone)]
pub struct Tokens {
    pub ids: Vec<u32>,
    /// Where the second text begins, for a model that tells the two apart.
    pub second: usize,
    /// The runs of tokens that get a vector each: the whole text, or its pieces.
    pub spans: Vec<Range<u32>>,
}

impl Tokens {
    fn of(encoding: &Encoding) -> Self {
        Self {
            ids: encoding.get_ids().into(),
            second: encoding.get_type_ids().iter().take_while(|segment| **segment == 0).count(),
            spans: std::iter::once(0..encoding.len() as u32).collect(),
        }
    }
}

type OfWordPieces =
    TokenizerImpl<WordPiece, NormalizerWrapper, PreTokenizerWrapper, PostProcessorWrapper, DecoderWrapper>;

pub struct Words(Tokenizer);

impl Words {
    pub fn load(files: &ModelFiles, max_length: usize) -> Result<Self> {
        let file = files.bytes("tokenizer.json")?;
        // Asked for any kind, the library first copies the whole vocabulary into a tree, which is slow for a large one.
        let mut tokenizer = OfWordPieces::from_bytes(file)
            .map(Tokenizer::from)
            .or_else(|_| Tokenizer::from_bytes(file))
            .map_err(unusable)?;
        // Some files pad every text, or cut it at a limit that is not the model's.
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
            .map_err(unusable)?;
        Ok(Self(tokenizer))
    }

    pub fn tokenize<'a>(&self, inputs: Vec<impl Into<EncodeInput<'a>> + Send>) -> Result<Vec<Tokens>> {
        Ok(self.0.encode_batch_fast(inputs, true).map_err(unusable)?.iter().map(Tokens::of).collect())
    }

    /// Texts that are cut into pieces, each with its pieces' tokens. A piece past the limit has none.
    pub fn tokenize_pieces(&self, texts: &[Vec<&str>]) -> Result<Vec<Tokens>> {
        let encodings = self.0.encode_batch(texts.to_vec(), true).map_err(unusable)?;
        let tokens = |(encoding, pieces): (&Encoding, &Vec<&str>)| {
            let span = |piece| encoding.word_to_tokens(piece, 0).map_or(0..0, |(start, end)| start as u32..end as u32);
            Tokens { spans: (0..pieces.len() as u32).map(span).collect(), ..Tokens::of(encoding) }
        };
        Ok(encodings.iter().zip(texts).map(tokens).collect())
    }

    /// A model that has no mask token hides a word as an unknown one.
    pub fn mask(&self) -> Result<u32> {
        let mask = ["[MASK]", "<mask>", "[UNK]", "<unk>"].into_iter().find_map(|name| self.0.token_to_id(name));
        mask.ok_or_else(|| Error::unusable("tokenizer.json", "it has no mask token"))
    }
}

fn unusable(error: tokenizers::Error) -> Error {
    Error::unusable("tokenizer.json", error)
}
