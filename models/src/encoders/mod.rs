//! Pretrained encoders of texts and images.

mod attribute_tuning;
mod bert;
mod cross;
mod files;
mod fine_tune;
mod locate;
mod pair_tuning;
mod photo;
mod pretrained;
mod sentence_config;
mod spans;
mod text;
mod trainable;
mod transformer;
mod vision;
mod words;

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use attribute_tuning::{AttributeTuning, Attributes, Objectives, Title, attribute_losses};
pub use cross::CrossEncoder;
pub use files::ModelFiles;
pub use fine_tune::{LabelledPairs, Tuned};
pub use locate::{Located, Origin, cached_snapshot, locate, open_from_hub};
pub use pair_tuning::{CosineTargets, PairTuning};
pub use photo::thumbnail;
pub use spans::SpanEncoder;
pub use text::TextEncoder;
pub use trainable::FineTuning;
pub use vision::ImageEncoder;

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Medium {
    Text,
    Image,
}

impl Medium {
    /// The width of a model's vectors. This checks that Twinset can run it, without loading its weights.
    pub fn width(self, files: &ModelFiles) -> Result<usize> {
        match self {
            Self::Text => sentence_config::SentenceConfig::read(files).map(|config| config.width()),
            Self::Image => vision::VisionConfig::read(files).map(|config| config.width()),
        }
    }
}

/// Maps chunks on all cores, in order, and reports the fraction done after each.
fn map_chunks<C: Sync, T: Send, E: From<crate::Error> + Send>(
    chunks: &[C],
    progress: &(impl Fn(f32) -> Result<(), E> + Sync),
    work: impl Fn(&C) -> Result<T> + Sync,
) -> Result<Vec<T>, E> {
    let done = AtomicUsize::new(0);
    let step = |chunk| {
        let result = work(chunk)?;
        progress((done.fetch_add(1, Ordering::Relaxed) + 1) as f32 / chunks.len() as f32).map(|()| result)
    };
    chunks.par_iter().with_max_len(1).map(step).collect()
}
