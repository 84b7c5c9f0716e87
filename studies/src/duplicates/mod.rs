//! `twinset train`, `check` and `dedupe`: the main study's best methods, put to work. See `docs/duplicates.md`.

mod calibration;
mod check;
mod dedupe;
mod model_file;
mod options;
mod review;
mod scarcity;
mod subject;
mod tables;
mod train;

use serde_json::Value;
use twinset_common::{Artifact, Blocked, Failure, Manifest, Merged, Study, TaskContext};

use crate::group_validity::{GroupValidity, brief::Brief};
pub use check::Check;
pub use dedupe::Dedupe;
pub use train::Train;

fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    match context.task().kind.as_str() {
        train::KIND => train::run(context),
        check::KIND => check::run(context),
        dedupe::LINK => dedupe::link(context),
        dedupe::CLUSTER => dedupe::cluster(context),
        _ => GroupValidity.run(context),
    }
}

/// The last task's outputs are the result, and its summary has what to print.
fn merged(last: &Manifest, brief: &Brief, model: Option<Artifact>) -> Result<Merged, Blocked> {
    Ok(Merged {
        files: last.outputs.clone().into_iter().chain(brief.exports.clone()).collect(),
        table: last.summary["table"].as_str().unwrap_or_default().into(),
        record: serde_json::json!({ "settings": brief.settings, "inputs": brief.sources, "model": model, "notes": brief.notes }),
    })
}
