//! Classifying graphs whose training labels are noisy.

mod autoencoder;
mod batch;
mod gcod;
mod messages;
mod network;
mod objective;
mod subtrees;

pub use autoencoder::autoencoder_losses;
pub use batch::{Batch, Graph};
pub use gcod::{GcodBatch, Refining};
pub use messages::pass_messages;
pub use network::{GraphNet, GraphShape};
pub use objective::{GraphObjective, GraphSet, GraphTraining};
