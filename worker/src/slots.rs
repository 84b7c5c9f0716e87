//! The tasks that this worker is running, each on a thread of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use twinset_common::{Digest, Failure, Job, Manifest, Store, Studies, Task};

use crate::{
    Config, Error,
    attempt::{Attempt, Signals, Workshop},
    cache::Cache,
    llm::Desk,
};

/// How long a task may take to stop once told to.
const STOP_LIMIT: Duration = Duration::from_secs(5 * 60);

/// Each has a thread.
const MOST_CALLING_TASKS: u32 = 512;

pub type Ended = (Job, Result<Manifest, Failure>);

struct Slot {
    label: String,
    signals: Arc<Signals>,
    told_to_stop: Option<Instant>,
    /// The service that it asks, and how many calls it makes.
    calls: Option<(Digest, u32)>,
}

pub struct Slots {
    workshop: Arc<Workshop>,
    running: BTreeMap<Job, Slot>,
    ended: (UnboundedSender<Ended>, UnboundedReceiver<Ended>),
}

impl Slots {
    pub fn new(store: Store, studies: Studies, config: Config) -> Self {
        let (cache, desk, runtime) = (Cache::default(), Desk::default(), tokio::runtime::Handle::current());
        let workshop = Arc::new(Workshop { store, studies, config, cache, desk, runtime });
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
        self.running.insert(
            job,
            Slot {
                label: task.hints.label.clone(),
                signals: signals.clone(),
                told_to_stop: None,
                calls: task.hints.llm.as_ref().map(|llm| (llm.service.digest(), llm.calls)),
            },
        );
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

    pub fn desk(&self) -> &Desk {
        &self.workshop.desk
    }

    pub fn makes_calls(&self) -> bool {
        self.running.values().any(|slot| slot.calls.is_some())
    }

    /// Enough tasks that a quarter more calls wait than the servers take, and one to spare. Any more would be
    /// missed by other workers at the end.
    pub fn appetite(&self) -> u32 {
        let (mut services, mut tasks, mut all, mut open) = (BTreeSet::new(), 0, 0.0, 0.0);
        for (slot, (service, calls)) in self.running.values().filter_map(|slot| Some((slot, slot.calls?))) {
            services.insert(service);
            (tasks, all, open) =
                (tasks + 1, all + calls as f32, open + calls as f32 * (1.0 - slot.signals.progress().1));
        }
        let (lacking, each) =
            (1.25 * self.desk().limit(services.into_iter()) as f32 - open, (all / tasks as f32).max(1.0));
        ((tasks as f32 + (lacking / each).ceil() + 1.0) as u32).clamp(1, MOST_CALLING_TASKS)
    }

    pub fn check_fit(&self) -> Result<(), Error> {
        if let Some(cause) = self.desk().unfit() {
            return Err(Error::Unfit(cause));
        }
        let stuck =
            self.running.values().find(|slot| slot.told_to_stop.is_some_and(|told| told.elapsed() > STOP_LIMIT));
        stuck.map_or(Ok(()), |slot| Err(Error::Stuck(slot.label.clone())))
    }
}
