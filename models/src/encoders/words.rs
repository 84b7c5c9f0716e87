//! Texts as tokens.

use std::ops::Range;

use rayon::prelude::*;
use tokenizers::{EncodeOptions, Encoding, Inputs, Tokenizer, TruncationParams};

use super::ModelFiles;
use crate::{Error, Result};

const FILE: &str = "tokenizer.json";

/// A text, or a pair of them.
#[derive(Clone)]
pub struct Tokens {
    pub ids: Vec<u32>,
    /// Where the second text begins, for a model that tells the two apart.
    pub second: usize,
    /// The runs of tokens that get a vector each: the whole text, or its pieces.
    pub spans: Vec<Range<u32>>,
}

pub struct Words {
    tokenizer: Tokenizer,
    max_length: usize,
}

impl Words {
    pub fn load(files: &ModelFiles, max_length: usize) -> Result<Self> {
        let tokenizer = tokenizers::from_bytes(files.bytes(FILE)?).map_err(|error| Error::unusable(FILE, error))?;
        Ok(Self { tokenizer, max_length })
    }

    fn encode(&self, input: impl Into<Inputs>, options: EncodeOptions) -> Result<Encoding> {
        // Some files pad every text, or cut it at a limit that is not the model's.
        let mut limit = TruncationParams::default();
        limit.max_length = self.max_length;
        let encoded = self.tokenizer.encode(input, &options.without_padding().with_truncation(limit)).wait();
        Ok(encoded.map_err(|error| Error::unusable(FILE, error))?.swap_remove(0))
    }

    pub fn tokenize(&self, inputs: Vec<impl Into<Inputs> + Send>) -> Result<Vec<Tokens>> {
        let tokens = |input| {
            let encoding = self.encode(input, EncodeOptions::default())?;
            let second = encoding.type_ids().and_then(|segments| segments.iter().position(|segment| *segment > 0));
            let spans = std::iter::once(0..encoding.len() as u32).collect();
            Ok(Tokens { ids: encoding.ids().into(), second: second.unwrap_or(encoding.len()), spans })
        };
        inputs.into_par_iter().map(tokens).collect()
    }

    /// Texts that are cut into pieces, each with its pieces' tokens. A piece past the limit has none.
    pub fn tokenize_pieces(&self, texts: &[Vec<&str>]) -> Result<Vec<Tokens>> {
        // The first special token opens a text, and any others close it.
        let specials = self.encode("", EncodeOptions::default())?;
        let (opening, closing) = specials.ids().split_at(specials.len().min(1));
        let tokens = |pieces: &Vec<&str>| {
            let (mut ids, mut spans) = (opening.to_vec(), Vec::new());
            for piece in pieces {
                let (start, room) = (ids.len(), self.max_length.saturating_sub(ids.len() + closing.len()));
                ids.extend(self.encode(*piece, EncodeOptions::no_specials())?.ids().iter().take(room));
                spans.push(start as u32..ids.len() as u32);
            }
            ids.extend(closing);
            Ok(Tokens { second: ids.len(), ids, spans })
        };
        texts.par_iter().map(tokens).collect()
    }

    /// A model that has no mask token hides a word as an unknown one.
    pub fn mask(&self) -> Result<u32> {
        let names = ["[MASK]", "<mask>", "[UNK]", "<unk>"];
        let mask = names.into_iter().find_map(|name| self.tokenizer.token_to_id(name));
        mask.ok_or_else(|| Error::unusable(FILE, "it has no mask token"))
    }
}
