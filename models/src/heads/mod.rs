//! The small networks that studies train on top of embeddings.

mod batch_norm;
mod contrastive;
pub(crate) mod dense;
mod listing_encoder;
mod pair_classifier;
mod size_fit;
mod size_fit_objective;

pub use contrastive::{Contrastive, Labelled};
pub use listing_encoder::{Encoded, EncoderConfig, Fusion, ListingEncoder};
pub use pair_classifier::{ClassifierConfig, Examples, PairClassifier, PairObjective};
pub use size_fit::{FitInputs, FitNet, FitShape, OUTCOMES};
pub use size_fit_objective::{FitObjective, FitTraining};

/// How many rows pass through a network at once outside training.
const INFERENCE_ROWS: usize = 1024;
