//! One study under way: what it waits for, and when planning it again is worth the time.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Instant,
};

use serde_json::Value;
use tokio::sync::watch;
use twinset_common::{Outcome, StoreError, Study, TaskKey};
use twinset_proto::StudyUpdate;

use super::{ledger::Ledger, progress::Progress};
use crate::scheduler::Runnable;

/// After a pass, planning rests this many times as long, so that a huge plan cannot take over the processor.
const REST: u32 = 10;
const RETRIES_SHOWN: usize = 20;

pub struct Watched {
    pub study: &'static dyn Study,
    brief: Value,
    pub watchers: Vec<watch::Sender<StudyUpdate>>,
    pub queued: bool,
    counted: HashMap<TaskKey, u32>,
    pub failed: HashMap<TaskKey, String>,
    computed: HashSet<TaskKey>,
    pub retries: VecDeque<String>,
    pub progress: Progress,
    /// Once nothing can run any more: one failure does not stop the rest of a study.
    pub outcome: Option<Outcome>,
    outdated: bool,
    rests_until: Instant,
}

impl Watched {
    pub fn new(study: &'static dyn Study, brief: Value, counted: HashMap<TaskKey, u32>) -> Self {
        let (watchers, failed, computed, retries, progress) = Default::default();
        let (queued, outcome, outdated, rests_until) = (false, None, true, Instant::now());
        Self {
            study,
            brief,
            watchers,
            queued,
            counted,
            failed,
            computed,
            retries,
            progress,
            outcome,
            outdated,
            rests_until,
        }
    }

    /// When the next pass is due, if there is news for it.
    pub fn due(&self) -> Option<Instant> {
        // With nothing left for the workers, resting would only waste their time.
        self.outdated.then(|| if self.progress.waiting.is_empty() { Instant::now() } else { self.rests_until })
    }

    pub fn outdate(&mut self) {
        (self.outdated, self.outcome) = (true, None);
    }

    /// A task has committed or, with a cause, has been given up.
    pub fn settle(&mut self, key: TaskKey, failure: Option<&str>) {
        if self.computed.contains(&key) {
            self.progress.waiting.remove(&key);
            self.failed.extend(failure.map(|cause| (key, cause.into())));
            self.outdate();
        }
    }

    /// Notes a counted failure, and says whether it concerns this study.
    pub fn note_retry(&mut self, key: TaskKey, number: u32, cause: &str) -> bool {
        let Some((label, _)) = self.progress.waiting.get(&key) else { return false };
        self.retries.push_front(format!("{label}, attempt {number}: {cause}"));
        self.retries.truncate(RETRIES_SHOWN);
        true
    }

    /// Gives all that can run now.
    pub fn plan(&mut self, ledger: &mut Ledger) -> Result<Vec<Runnable>, StoreError> {
        let mut pass = ledger.plan(self.study, &self.brief, &self.failed)?;
        let runnable: Vec<_> = Vec::from_iter(pass.waiting().map(|planned| Runnable {
            job: ledger.live_job(planned.key),
            task: planned.task.clone(),
            failures: self.counted.get(&planned.key).copied().unwrap_or(0),
        }));
        self.computed.extend(runnable.iter().map(|runnable| runnable.job.key));
        self.progress = Progress::of(&mut pass, &self.computed);
        (self.outdated, self.rests_until) = (false, Instant::now() + pass.cost * REST);
        self.outcome = runnable.is_empty().then(|| pass.into_outcome(&self.computed));
        Ok(runnable)
    }
}
