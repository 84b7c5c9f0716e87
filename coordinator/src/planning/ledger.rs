//! What has committed, read from the store once and kept.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use serde_json::Value;
use twinset_common::{Blocked, Digest, Job, Manifest, Planner, Store, StoreError, Study, TaskKey};
use twinset_proto::Stage;

use super::{merge::Pass, progress::Progress};

/// A disk that damages one output this often will go on doing so.
const REMAKE_LIMIT: u32 = 8;

pub struct Ledger {
    store: Store,
    tasks: HashMap<TaskKey, (Job, Option<Arc<Manifest>>)>,
    /// Damaged artifacts whose makers have been voided, and how often.
    remade: HashMap<Digest, u32>,
    /// Outputs of voided commits that have not been written again yet.
    awaited: HashSet<Digest>,
}

impl Ledger {
    pub fn new(store: Store) -> Self {
        Self { store, tasks: HashMap::new(), remade: HashMap::new(), awaited: HashSet::new() }
    }

    /// The generation in which a planned task would run.
    pub fn live_job(&self, key: TaskKey) -> Job {
        self.tasks.get(&key).map_or(Job { key, generation: 0 }, |(job, _)| *job)
    }

    /// Asks a study for its plan. `failed` holds the causes of the tasks that it has given up.
    pub fn plan(
        &mut self,
        study: &dyn Study,
        brief: &Value,
        failed: &HashMap<TaskKey, String>,
    ) -> Result<Pass, StoreError> {
        // Tasks met for the first time count as waiting, and are then looked up all at once. If any has
        // committed, the plan may reach further.
        loop {
            let (start, mut unknown) = (Instant::now(), HashSet::new());
            let mut look_up = |key| {
                let known = self.tasks.get(&key);
                unknown.extend(known.is_none().then_some(key));
                let manifest = known.and_then(|(_, manifest)| manifest.clone());
                manifest.ok_or_else(|| failed.get(&key).cloned().map_or(Blocked::Waiting, Blocked::Failed))
            };
            let mut planner = Planner::new(study.name(), &mut look_up);
            let merged = study.plan(brief, &mut planner);
            let Planner { tasks, stages, scoreboard, .. } = planner;
            let pass = Pass { tasks, stages, scoreboard, merged, cost: start.elapsed() };
            let found = self.store.current_of_all(&Vec::from_iter(unknown))?;
            let is_final = found.iter().all(|(_, manifest)| manifest.is_none());
            self.tasks.extend(found.into_iter().map(|(job, manifest)| (job.key, (job, manifest.map(Arc::new)))));
            if is_final {
                return Ok(pass);
            }
        }
    }

    /// A late commit of a voided generation changes nothing.
    pub fn record(&mut self, job: Job, manifest: Manifest) {
        if let Some((_, slot)) = self.tasks.get_mut(&job.key).filter(|(live, _)| *live == job) {
            for output in manifest.outputs.values() {
                self.awaited.remove(&output.digest);
            }
            *slot = Some(Arc::new(manifest));
        }
    }

    /// Voids the commits that made an artifact, if it really is damaged. Returns false if no task
    /// will make it again.
    pub fn repair(&mut self, artifact: Digest) -> Result<bool, StoreError> {
        if !self.store.discard_if_damaged(artifact)? {
            return Ok(true);
        }
        if self.remade.get(&artifact).is_some_and(|times| *times >= REMAKE_LIMIT) {
            return Ok(false);
        }
        for (job, manifest) in self.tasks.values_mut() {
            if manifest
                .as_ref()
                .is_some_and(|manifest| manifest.outputs.values().any(|output| output.digest == artifact))
            {
                tracing::warn!(task = %job.key.short(), "an output is damaged, so its task runs again");
                self.store.void(*job, &StoreError::Damaged(artifact).to_string())?;
                (job.generation, *manifest) = (job.generation + 1, None);
                if self.awaited.insert(artifact) {
                    *self.remade.entry(artifact).or_default() += 1;
                }
            }
        }
        Ok(self.awaited.contains(&artifact))
    }
}

/// How far a study is, from the store alone.
pub fn survey(store: &Store, study: &dyn Study, brief: &Value) -> Result<Vec<Stage>, StoreError> {
    let mut pass = Ledger::new(store.clone()).plan(study, brief, &HashMap::new())?;
    Ok(Progress::of(&mut pass, &HashSet::new()).stages)
}
