//! The tasks that this worker is running, each on a thread of its own.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use twinset_common::{Failure, Job, Manifest, Store, Studies, Task};

use crate::{
    Config, Error,
    attempt::{Attempt, Signals, Workshop},
    cache::Cache,
};

/// How long a task may take to stop once told to.
const STOP_LIMIT: Duration = Duration::from_secs(5 * 60);

pub type Ended = (Job, Result<Manifest, Failure>);

struct Slot {
    label: String,
    signals: Arc<Signals>,
    told_to_stop: Option<Instant>,
}

pub struct Slots {
    workshop: Arc<Workshop>,
    running: BTreeMap<Job, Slot>,
    ended: (UnboundedSender<Ended>, UnboundedReceiver<Ended>),
}

impl Slots {
    pub fn new(store: Store, studies: Studies, config: Config) -> Self {
        let workshop = Arc::new(Workshop { store, studies, config, cache: Cache::default() });
        Self { workshop, running: BTreeMap::new(), ended: mpsc::unbounded_channel() }
    }

    pub fn config(&self) -> &Config {
        &self.workshop.config
    }

    pub fn running(&self) -> impl Iterator<Item = (Job, &str, &Signals)> {
        self.running.iter().map(|(job, slot)| (*job, &*slot.label, &*slot.signals))
    }

    pub fn start(&mut self, job: Job, task: Task) {
        let signals = Arc::new(Signals::default());
        let span =
            tracing::info_span!("task", worker = self.config().name, key = %job.key.short(), label = task.hints.label);
        self.running
            .insert(job, Slot { label: task.hints.label.clone(), signals: signals.clone(), told_to_stop: None });
        let (attempt, ended) = (Attempt::new(self.workshop.clone(), job, task, signals), self.ended.0.clone());
        let spawned =
            std::thread::Builder::new().spawn(move || ended.send((job, span.in_scope(|| attempt.run()))).ok());
        if let Err(error) = spawned {
            self.ended.0.send((job, Err(Failure::Transient(format!("cannot start a thread: {error}"))))).ok();
        }
    }

    pub fn stop(&mut self, job: Job) {
        if let Some(slot) = self.running.get_mut(&job) {
            slot.signals.stop();
            slot.told_to_stop.get_or_insert_with(Instant::now);
        }
    }

    pub fn stop_all(&self) {
        self.running.values().for_each(|slot| slot.signals.stop());
    }

    pub async fn next_ended(&mut self) -> Option<Ended> {
        let ended = self.ended.1.recv().await?;
        self.running.remove(&ended.0);
        Some(ended)
    }

    pub fn check_none_stuck(&self) -> Result<(), Error> {
        let stuck =
            self.running.values().find(|slot| slot.told_to_stop.is_some_and(|told| told.elapsed() > STOP_LIMIT));
        stuck.map_or(Ok(()), |slot| Err(Error::Stuck(slot.label.clone())))
    }
}
