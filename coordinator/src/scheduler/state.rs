//! What the scheduler knows, and the one function that moves a job between states.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use twinset_common::{Digest, Job, Resource, StudyId, Task, TaskKey};

use super::{
    Effect, Means, Progress, WorkerId,
    queue::{Line, Queue},
};

#[derive(Default)]
pub struct Scheduler {
    pub(super) now: Duration,
    pub(super) jobs: BTreeMap<Job, Entry>,
    pub(super) workers: BTreeMap<WorkerId, Worker>,
    pub(super) studies: BTreeMap<StudyId, Share>,
    pub(super) arrivals: u64,
    pub(super) effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Queued,
    Paused {
        until: Duration,
    },
    Leased(WorkerId),
    /// An ended job stays until planning has heard, so that a stale plan cannot restart it.
    Committed,
    GivenUp,
}

pub(super) struct Entry {
    pub task: Arc<Task>,
    pub line: Line,
    pub state: State,
    pub arrival: u64,
    pub studies: BTreeSet<StudyId>,
    pub failures: u32,
    /// Workers that died under it since its last checkpoint.
    pub deaths: u32,
}

/// One study's part of the schedule.
#[derive(Default)]
pub(super) struct Share {
    pub wanted: BTreeSet<Job>,
    pub queue: Queue,
    pub leased: usize,
}

#[derive(Default)]
pub(super) struct Worker {
    pub means: Means,
    pub appetite: usize,
    /// Whatever fills a slot, revoked leases included until the worker hands them back.
    pub running: BTreeMap<Job, Lease>,
    pub heard: Duration,
    pub draining: bool,
    pub aside_until: Duration,
    /// The tasks that it has failed since it last committed one.
    pub streak: BTreeSet<TaskKey>,
    pub affinity: Option<Digest>,
    /// What its GPU did last, and since when it has had that tenant: Candle, or that line's server.
    pub gpu_line: Option<Line>,
    pub gpu_since: Duration,
}

#[derive(Default)]
pub(super) struct Lease {
    /// That of a plain task until the job is known.
    pub line: Line,
    pub progress: Progress,
    pub since: Duration,
    pub moved: Duration,
    pub resumes_quickly: bool,
    pub alone: bool,
    pub revoked: bool,
}

impl Lease {
    pub fn new(now: Duration) -> Self {
        Self { since: now, moved: now, ..Self::default() }
    }
}

impl Worker {
    pub fn can_run(&self, line: Line) -> bool {
        match line.needs {
            Resource::Cpu | Resource::Endpoint => true,
            Resource::Gpu => self.means.has_gpu,
            Resource::Llm => self.means.serves_llm,
        }
    }

    pub fn has_room_for(&self, line: Line) -> bool {
        let calls = line.needs.makes_calls();
        let alike = self.running.values().filter(|lease| lease.line.needs.makes_calls() == calls).count();
        self.can_run(line) && alike < if calls { self.appetite.max(1) } else { self.means.slots }
    }

    pub fn has_tenant(&self, line: Line) -> bool {
        self.gpu_line.is_some_and(|own| own.service == line.service)
    }

    /// Notes what kind of job one of its leases is.
    pub fn place(&mut self, job: Job, line: Line, now: Duration) {
        let Some(lease) = self.running.get_mut(&job) else { return };
        lease.line = line;
        if line.uses_gpu() {
            self.gpu_since = if self.has_tenant(line) { self.gpu_since } else { now };
            self.gpu_line = Some(line);
        }
    }
}

impl Share {
    /// Counts a job in its present state.
    pub fn enter(&mut self, job: Job, entry: &Entry) {
        match entry.state {
            State::Queued => self.queue.insert(job, entry),
            State::Leased(_) => self.leased += 1,
            State::Paused { .. } | State::Committed | State::GivenUp => {}
        }
    }

    pub fn leave(&mut self, job: Job, entry: &Entry) {
        match entry.state {
            State::Queued => self.queue.remove(job, entry),
            State::Leased(_) => self.leased -= 1,
            State::Paused { .. } | State::Committed | State::GivenUp => {}
        }
    }
}

impl Scheduler {
    pub(super) fn state(&self, job: Job) -> Option<State> {
        self.jobs.get(&job).map(|entry| entry.state)
    }

    pub(super) fn set_state(&mut self, job: Job, state: State) {
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        for study in &entry.studies {
            self.studies.entry(*study).or_default().leave(job, entry);
        }
        entry.state = state;
        for study in &entry.studies {
            self.studies.entry(*study).or_default().enter(job, entry);
        }
    }
}
