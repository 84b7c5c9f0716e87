//! Embedding for any study, cached by row.
//!
//! Rows are known by the hash of their content. Those that no committed shard holds are packed into
//! new shards; a gathering task then lays the vectors out in the order that a study wants.

mod gather;
pub mod images;
mod model;
mod shards;

use serde_json::Value;
use twinset_common::{Failure, TaskContext};

pub use gather::{Column, Unreadable, gather_task};
pub use model::{MODEL_FILES, Model, Recipe, folder_or_hub_name};
pub use shards::{Embedding, Row, unpack};

pub const STAGE: &str = "embed";

/// Whether so many images have failed that something is wrong with all of them.
pub fn nearly_all(failed: usize, all: usize) -> bool {
    all >= 10 && failed * 10 > all * 9
}

/// Runs a task if it is one of this module's kinds.
pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    match context.task().kind.as_str() {
        shards::KIND => shards::run(context),
        gather::KIND => gather::run(context),
        other => Err(Failure::permanent(format!("this build has no task of the kind `{other}`"))),
    }
}
