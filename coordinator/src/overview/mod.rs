//! What the coordinator is doing right now, for `status`, the page, the metrics and the Slurm allocator.

mod metrics;
mod page;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twinset_common::StudyId;
use twinset_proto::Stage;

use crate::scheduler::Backlog;

/// Each part of the coordinator keeps its own fields of this up to date.
pub(crate) type Board = Arc<Mutex<Overview>>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    /// By the id that the coordinator's log gives them.
    pub workers: BTreeMap<u64, WorkerView>,
    /// The studies under way.
    pub studies: BTreeMap<StudyId, StudyView>,
    pub backlog: BTreeMap<StudyId, Backlog>,
    pub totals: Totals,
    /// Why Slurm jobs are or are not being submitted.
    pub slurm: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WorkerView {
    pub name: String,
    pub slots: u32,
    pub gpu: bool,
    pub slurm_job: Option<String>,
    /// As of its last heartbeat.
    pub tasks: Vec<RunningTask>,
    /// How many tasks it has committed and checkpoints it has saved.
    pub achieved: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunningTask {
    pub key: twinset_common::TaskKey,
    pub label: String,
    pub fraction: f32,
    pub checkpoints: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StudyView {
    pub study: String,
    pub stages: Vec<Stage>,
    /// Tasks that were given up, each with its cause.
    pub failures: Vec<String>,
    /// The latest attempts that failed and were tried again.
    pub retries: Vec<String>,
    /// `None` until a task has ended, and while there is no worker.
    pub seconds_left: Option<u64>,
    pub matrix: Matrix,
}

/// A row for each run, such as a method and seed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Matrix {
    pub caption: String,
    pub columns: Vec<String>,
    pub rows: Vec<(String, Run)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Run {
    Waiting,
    Running { task: String, fraction: f32 },
    Done(Vec<f64>),
    Failed(String),
}

/// Since this coordinator started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub commits: u64,
    pub checkpoints: u64,
    pub failed_attempts: u64,
    pub tasks_given_up: u64,
}

impl StudyView {
    pub fn time_left(&self) -> Option<String> {
        // Seconds would claim a precision that the estimate does not have.
        let seconds =
            self.seconds_left.map(|seconds| if seconds > 120 { seconds / 60 * 60 } else { seconds.max(1) })?;
        Some(format!("about {} left", humantime::format_duration(std::time::Duration::from_secs(seconds))))
    }
}
