//! Training: differentiable layers, losses, the optimiser and the one loop.

mod adam;
pub(crate) mod attach;
mod dropout;
mod fit;
mod gradients;
pub mod layers;
pub mod losses;
mod parameters;
mod sparse;

pub use fit::{Epoch, Objective, Schedule, Supervisor, Unsupervised, fit, rise_and_fall, shuffled_batches};
pub use gradients::Gradients;
pub use parameters::Parameters;
pub use sparse::SparseRows;
