//! Training: differentiable layers, losses, the optimiser and the one loop.

mod adam;
mod attach;
mod fit;
pub mod layers;
pub mod losses;
mod parameters;

pub use fit::{Epoch, Objective, Schedule, Supervisor, fit};
pub use parameters::Parameters;
