//! The scheduler: an event and the time in, effects out. It has no I/O, clock or locks, so tests
//! can drive it through any order of faults.

mod assign;
mod queue;
mod reactor;
mod spread;
mod state;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use twinset_common::{Digest, Failure, Job, Resource, StudyId, Task};

pub use state::Scheduler;

/// A worker that sends nothing for this long has lost its leases.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// A lease whose task makes no progress for this long ends.
pub const STALL_LIMIT: Duration = Duration::from_secs(15 * 60);
/// How many counted failures end a task.
pub const FAILURE_LIMIT: u32 = 4;
/// After this many deaths of its workers with no checkpoint between, a task runs alone.
pub const DEATHS_BEFORE_ALONE: u32 = 2;
/// After this many, it fails.
pub const DEATH_LIMIT: u32 = 5;
/// A worker that fails this many different tasks in a row is set aside, for [`SET_ASIDE`].
pub const STREAK_LIMIT: usize = 3;
pub const SET_ASIDE: Duration = Duration::from_secs(60);

/// How long a GPU may keep to Candle, or to one server, while work of the other kind has no GPU.
pub const GPU_TURN: Duration = Duration::from_secs(30 * 60);
/// A task may move to an empty GPU if it saved its first checkpoint this soon, since it must repeat what came before.
pub const QUICK_START: Duration = Duration::from_secs(3 * 60);

/// One connection of a worker. A worker that reconnects gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

/// A task whose inputs exist.
#[derive(Clone, Debug)]
pub struct Runnable {
    pub job: Job,
    pub task: Arc<Task>,
    /// Counted by earlier coordinators.
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub ticks: u64,
    pub checkpoints: u64,
}

/// Tasks that wait for nothing but a worker, by what they need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub cpu: usize,
    pub gpu: usize,
    pub llm: usize,
}

impl std::ops::Add for Backlog {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu: self.cpu + other.cpu, gpu: self.gpu + other.gpu, llm: self.llm + other.llm }
    }
}

/// What a worker has to offer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Means {
    pub slots: usize,
    pub has_gpu: bool,
    pub serves_llm: bool,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// All that a study can run now, in place of what it wanted before. Empty when it ends.
    Wanted {
        study: StudyId,
        tasks: Vec<Runnable>,
    },
    Joined {
        worker: WorkerId,
        means: Means,
        running: Vec<Job>,
    },
    Heartbeat {
        worker: WorkerId,
        leases: Vec<(Job, Progress)>,
    },
    /// How many tasks that make calls it wants to hold.
    Appetite {
        worker: WorkerId,
        tasks: usize,
    },
    Committed {
        worker: WorkerId,
        job: Job,
    },
    Failed {
        worker: WorkerId,
        job: Job,
        failure: Failure,
    },
    Draining {
        worker: WorkerId,
    },
    Lost {
        worker: WorkerId,
    },
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Lease {
        worker: WorkerId,
        job: Job,
        task: Arc<Task>,
    },
    Revoke {
        worker: WorkerId,
        job: Job,
    },
    Disconnect {
        worker: WorkerId,
    },
    /// Record a counted failure, so that the next coordinator knows of it.
    Count {
        job: Job,
        number: u32,
        cause: String,
    },
    GiveUp {
        job: Job,
        cause: String,
    },
    /// Find out what made `input`, which `job` could not read.
    Repair {
        job: Job,
        task: Arc<Task>,
        input: Digest,
    },
}

impl Scheduler {
    /// `now` is the time since any fixed moment.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.now = now;
        match event {
            Event::Wanted { study, tasks } => self.on_wanted(study, tasks),
            Event::Joined { worker, means, running } => self.on_joined(worker, means, running),
            Event::Appetite { worker, tasks } => self.on_appetite(worker, tasks),
            Event::Heartbeat { worker, leases } => self.on_heartbeat(worker, leases),
            Event::Committed { worker, job } => self.on_committed(worker, job),
            Event::Failed { worker, job, failure } => self.on_failed(worker, job, failure),
            Event::Draining { worker } => self.on_draining(worker),
            Event::Lost { worker } => self.on_lost(worker),
            Event::Tick => self.on_tick(),
        }
        self.spread();
        self.assign();
        std::mem::take(&mut self.effects)
    }

    pub fn backlog(&self) -> BTreeMap<StudyId, Backlog> {
        let is_served = |line: queue::Line| {
            self.workers.values().flat_map(|worker| worker.running.values()).any(|lease| lease.line == line)
        };
        let backlog = |(line, count): (queue::Line, usize)| match line.needs {
            Resource::Cpu => Backlog { cpu: count, ..Backlog::default() },
            Resource::Gpu => Backlog { gpu: count, ..Backlog::default() },
            Resource::Llm => Backlog { llm: count, ..Backlog::default() },
            // An endpoint takes one worker, however many tasks wait for it.
            Resource::Endpoint => Backlog { cpu: usize::from(!is_served(line)), ..Backlog::default() },
        };
        let sum = |queue: &queue::Queue| queue.lines().map(backlog).fold(Backlog::default(), |a, b| a + b);
        self.studies.iter().map(|(id, share)| (*id, sum(&share.queue))).collect()
    }
}
