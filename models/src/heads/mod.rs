//! The small networks that studies train on top of embeddings.

mod contrastive;
mod dense;
mod listing_encoder;
mod pair_classifier;

pub use contrastive::{Contrastive, Labelled};
pub use listing_encoder::{Encoded, EncoderConfig, Fusion, ListingEncoder};
pub use pair_classifier::{ClassifierConfig, Examples, PairClassifier, PairObjective};

/// How many rows pass through a network at once outside training.
const INFERENCE_ROWS: usize = 1024;
