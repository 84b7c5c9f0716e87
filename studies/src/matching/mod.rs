//! The matcher: which listings of a table are of one product? See `docs/matcher.md`.
//!
//! It reads a whole table, without labels. Trees judge candidate pairs by their likeness and by how crowded their
//! neighbourhoods are, and judge them again by the graph of likely matches that this gives.

mod crowd;
mod dense;
mod graph;
mod learned;
mod listings;
mod pool;
mod prior;
mod reason;
mod rounds;
mod title;
mod training;
mod truth;

use serde::{Deserialize, Serialize};
use twinset_toolkit::trees::Forest;

pub use dense::Dense;
use learned::Learned;
pub use listings::{Listings, Side, Text};
pub use rounds::{FEWEST_ROWS, Matching, distinct};
pub use training::train;
pub use truth::{Decided, Truth};

/// What an ablation can leave out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ingredient {
    Crowding,
    Codes,
    LearnedVectors,
    LearnedWords,
    Graph,
    WholeGroup,
}

/// The default is untrained, and judges by fixed weights alone.
#[derive(Default, Serialize, Deserialize)]
pub struct Matcher {
    learned: Learned,
    /// Judges a pair by its two listings alone.
    alone: Forest,
    /// Each but the last gives the graph that the next one reads.
    rounds: Vec<Forest>,
}
