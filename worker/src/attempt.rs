//! One attempt at one job, from its inputs to its commit.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use twinset_common::{
    Digest, Failure, Job, Manifest, OnReply, Resource, Shared, Store, Studies, Task, TaskContext, llm::Call,
};
use uuid::Uuid;

use crate::{
    Config,
    cache::Cache,
    llm::{Asker, Change, Desk},
};

/// How long an attempt holds on to its work while the store is away. The task is then retried free.
const STORE_PATIENCE: Duration = Duration::from_secs(60 * 60);

/// What all of a worker's attempts share.
pub struct Workshop {
    pub store: Store,
    pub studies: Studies,
    pub config: Config,
    pub cache: Cache,
    pub desk: Desk,
    pub runtime: Handle,
}

/// What passes between a task's thread and the link, with no lock that could delay a heartbeat.
#[derive(Default)]
pub struct Signals {
    stopping: AtomicBool,
    ticks: AtomicU64,
    fraction_bits: AtomicU32,
    checkpoints: AtomicU64,
}

impl Signals {
    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
    }

    /// Ticks, the fraction done, and checkpoints saved.
    pub fn progress(&self) -> (u64, f32, u64) {
        (self.ticks.load(Relaxed), f32::from_bits(self.fraction_bits.load(Relaxed)), self.checkpoints.load(Relaxed))
    }
}

pub struct Attempt {
    workshop: Arc<Workshop>,
    id: Uuid,
    job: Job,
    task: Task,
    signals: Arc<Signals>,
    /// The workshop's store, but patient.
    store: Store,
    outputs: Mutex<BTreeMap<String, Bytes>>,
    saved_at: Mutex<Instant>,
    uses_checkpoints: AtomicBool,
}

impl Attempt {
    pub fn new(workshop: Arc<Workshop>, job: Job, task: Task, signals: Arc<Signals>) -> Self {
        let (outputs, saved_at) = (Mutex::default(), Mutex::new(Instant::now()));
        let waiting = signals.clone();
        let store = workshop.store.patient(move |waited| {
            // Waiting for the store is no stall of the task's.
            waiting.ticks.fetch_add(1, Relaxed);
            waited < STORE_PATIENCE && !waiting.stopping.load(Relaxed)
        });
        Self {
            workshop,
            id: Uuid::new_v4(),
            job,
            task,
            signals,
            store,
            outputs,
            saved_at,
            uses_checkpoints: false.into(),
        }
    }

    pub fn run(self) -> Result<Manifest, Failure> {
        let result = catch_unwind(AssertUnwindSafe(|| self.compute_and_commit())).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Failure::permanent(format!("a bug in Twinset: {}", message.unwrap_or("a panic"))))
        });
        match &result {
            Ok(manifest) => tracing::info!(seconds = manifest.seconds, "committed"),
            Err(failure @ Failure::StoreAway(_)) => tracing::warn!("{failure}"),
            Err(failure) => tracing::info!("{failure}"),
        }
        result
    }

    fn compute_and_commit(&self) -> Result<Manifest, Failure> {
        let (Workshop { studies, config, .. }, store) = (&*self.workshop, &self.store);
        // An earlier attempt may have committed and died before it could say so.
        if let Some(manifest) = store.manifest(self.job)? {
            return Ok(manifest);
        }
        tracing::info!("started");
        let _gpu = (self.task.needs == Resource::Gpu)
            .then(|| self.with_change(|change| self.workshop.desk.occupy(None, change)))
            .transpose()?;
        let start = Instant::now();
        let summary = studies.named(&self.task.hints.study)?.run(self)?;
        let device = config
            .gpu
            .as_ref()
            .filter(|_| matches!(self.task.needs, Resource::Gpu | Resource::Llm))
            .unwrap_or(&config.cpu)
            .clone();
        let seconds = start.elapsed().as_millis() as f64 / 1e3;
        let (names, contents): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.outputs.lock()).into_iter().unzip();
        let mut manifest = Manifest { outputs: BTreeMap::new(), summary, device, seconds };
        let mut commit = || {
            manifest.outputs = names.iter().cloned().zip(store.put_blobs(&contents)?).collect();
            store.commit(self.job, &manifest)
        };
        let winner = if contents.is_empty() { commit()? } else { store.safe_from_collection(commit)? };
        if self.uses_checkpoints.load(Relaxed) {
            // Leftovers would only take space, so a failure here must not undo the commit.
            self.workshop.store.clear_checkpoints(self.job.key).ok();
        }
        Ok(winner)
    }

    fn with_change<T>(&self, act: impl FnOnce(Change) -> T) -> T {
        let unload_candle = || {
            self.workshop.cache.clear();
            (self.workshop.config.release_gpu)();
        };
        act(Change { runtime: &self.workshop.runtime, unload_candle: &unload_candle, progress: &|| self.progress(0.0) })
    }

    fn tick(&self) {
        self.signals.ticks.fetch_add(1, Relaxed);
    }
}

impl TaskContext for Attempt {
    fn task(&self) -> &Task {
        &self.task
    }

    fn read(&self, input: &str) -> Result<Bytes, Failure> {
        let artifact = self.task.inputs.get(input).or(self.task.hints.spares.get(input));
        let artifact = artifact.ok_or_else(|| Failure::permanent(format!("the task has no input `{input}`")))?;
        self.tick();
        Ok(self.store.blob(*artifact)?)
    }

    fn write(&self, output: &str, bytes: Vec<u8>) -> Result<(), Failure> {
        self.outputs.lock().insert(output.into(), bytes.into());
        self.tick();
        Ok(())
    }

    fn progress(&self, fraction: f32) -> Result<(), Failure> {
        self.tick();
        self.signals.fraction_bits.store(fraction.to_bits(), Relaxed);
        if self.signals.stopping.load(Relaxed) { Err(Failure::Released) } else { Ok(()) }
    }

    fn wants_checkpoint(&self) -> bool {
        self.saved_at.lock().elapsed() >= self.workshop.config.checkpoint_every
    }

    fn save_checkpoint(&self, step: u64, state: Vec<u8>) -> Result<(), Failure> {
        self.uses_checkpoints.store(true, Relaxed);
        // Without a store the work so far is safest in memory, so the task goes on.
        match self.workshop.store.save_checkpoint(self.job.key, self.id, step, &state) {
            Ok(()) => drop(self.signals.checkpoints.fetch_add(1, Relaxed)),
            Err(error) => tracing::warn!("a checkpoint is skipped: {error}"),
        }
        *self.saved_at.lock() = Instant::now();
        Ok(())
    }

    fn last_checkpoint(&self) -> Result<Option<Bytes>, Failure> {
        let found = self.store.last_checkpoint(self.job.key)?;
        if found.is_some() {
            self.uses_checkpoints.store(true, Relaxed);
            tracing::info!("going on from a checkpoint");
        }
        Ok(found)
    }

    fn ask(&self, calls: Vec<Call>, on_reply: OnReply) -> Result<(), Failure> {
        let hints =
            self.task.hints.llm.as_deref().ok_or_else(|| Failure::permanent("the task names no language model"))?;
        let mut _gpu = None;
        let mut connect = || {
            let client;
            (client, _gpu) = self.with_change(|change| self.workshop.desk.client(&hints.service, change))?;
            Ok(client)
        };
        let asker = Asker {
            hints,
            store: &self.store,
            runtime: &self.workshop.runtime,
            connect: &mut connect,
            progress: &|fraction| self.progress(fraction),
            shelved: &|| _ = self.signals.checkpoints.fetch_add(1, Relaxed),
        };
        asker.ask(calls, on_reply)
    }

    fn shared(&self, key: Digest, load: &dyn Fn() -> Result<Shared, Failure>) -> Result<Shared, Failure> {
        self.workshop.cache.get_or_load(key, load)
    }
}
