//! The simulated cluster, one second at a time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;
use twinset_common::{Digest, Failure, Job, Resource, StudyId, Task, TaskKey};
use twinset_coordinator::scheduler::{Effect, Event, Means, Progress, Runnable, Scheduler, WorkerId};

use crate::audit::Audit;

/// Faults come for this long. Every study must end within [`DEADLINE`].
const STORM: u64 = 600;
const DEADLINE: u64 = 3 * 3600;
const TASKS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Sound,
    BadInput,
    KillsWorkers,
}

pub struct Spec {
    pub task: Arc<Task>,
    pub nature: Nature,
    seconds: u64,
    after: Vec<Job>,
}

#[derive(Default)]
pub struct Attempt {
    pub ticks: u64,
    pub hung: bool,
    pub revoked: bool,
}

/// One stream: in order and without loss, but with any delay, until it breaks.
pub struct Link {
    pub id: WorkerId,
    pub up: VecDeque<Event>,
    pub down: VecDeque<Effect>,
    pub cut_until: u64,
}

#[derive(Default)]
pub struct Worker {
    pub slots: usize,
    pub running: BTreeMap<Job, Attempt>,
    pub link: Option<Link>,
    pub draining: bool,
}

pub struct Study {
    jobs: Vec<Job>,
    pub failed: BTreeSet<Job>,
    starts: u64,
    ended: bool,
}

pub struct World {
    pub rng: ChaCha8Rng,
    pub now: u64,
    pub specs: BTreeMap<Job, Spec>,
    pub workers: Vec<Worker>,
    pub studies: Vec<Study>,
    /// The manifests in the store.
    pub committed: BTreeSet<Job>,
    /// What the coordinator knows of them. It reads the store only when it starts.
    pub ledger: BTreeSet<Job>,
    /// What planning has yet to hear: commits, and tasks given up.
    pub news: VecDeque<(Job, bool)>,
    pub scheduler: Scheduler,
    pub audit: Audit,
    counted: BTreeMap<Job, u32>,
    connections: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let jobs: Vec<Job> =
            (0..TASKS).map(|at| Job { key: TaskKey(Digest::of(at.to_string())), generation: 0 }).collect();
        let mut specs = BTreeMap::new();
        for (at, job) in jobs.iter().enumerate() {
            let task = Task::new("simulated", 1, json!(at))
                .followed_by(rng.random_range(0..3))
                .near(Digest::of([rng.random_range(0..3)]));
            let task = Arc::new(task.on(if rng.random_bool(0.2) { Resource::Gpu } else { Resource::Cpu }));
            let nature =
                [Nature::BadInput, Nature::KillsWorkers].get(rng.random_range(0..50)).copied().unwrap_or(Nature::Sound);
            let after = jobs[..at].iter().copied().filter(|_| rng.random_bool(0.03)).collect();
            specs.insert(*job, Spec { task, nature, seconds: rng.random_range(1..60), after });
        }
        // Studies are prefixes of one list, so they share tasks and each holds all that its tasks wait for.
        let study = |_| Study {
            jobs: jobs[..rng.random_range(1..=TASKS)].to_vec(),
            failed: BTreeSet::new(),
            starts: rng.random_range(0..STORM),
            ended: false,
        };
        let studies = (0..3).map(study).collect();
        let workers = (0..rng.random_range(1..6))
            .map(|_| Worker { slots: rng.random_range(1..4), ..Worker::default() })
            .collect();
        let (committed, ledger, news, scheduler, counted) = Default::default();
        Self {
            rng,
            now: 0,
            specs,
            workers,
            studies,
            committed,
            ledger,
            news,
            scheduler,
            audit: Audit::new(seed),
            counted,
            connections: 0,
        }
    }

    /// Runs until every study has ended, and gives the number of faults on the way.
    pub fn run(mut self) -> u64 {
        let mut faults = 0;
        while self.studies.iter().any(|study| !study.ended) {
            self.now += 1;
            self.audit.require(self.now < DEADLINE, "a study never ends");
            if self.now < STORM && self.rng.random_bool(0.15) {
                faults += u64::from(self.inject_fault());
            }
            for at in 0..self.workers.len() {
                self.work(at);
                self.deliver(at);
            }
            self.handle(Event::Tick);
            if self.rng.random_bool(0.6) {
                self.plan();
            }
        }
        faults
    }

    pub fn handle(&mut self, event: Event) {
        if let Event::Committed { job, .. } = event {
            self.news.push_back((job, true));
        }
        self.audit.hear(&event);
        for effect in self.scheduler.handle(event, Duration::from_secs(self.now)) {
            self.audit.check(&effect, &self.specs);
            match effect {
                Effect::Lease { worker, .. } | Effect::Revoke { worker, .. } | Effect::Disconnect { worker } => {
                    let mut links = self.workers.iter_mut().filter_map(|worker| worker.link.as_mut());
                    links
                        .find(|link| link.id == worker)
                        .into_iter()
                        .for_each(|link| link.down.push_back(effect.clone()));
                }
                Effect::Count { job, number, .. } => drop(self.counted.insert(job, number)),
                Effect::GiveUp { job, .. } => self.news.push_back((job, false)),
                Effect::Repair { .. } => {}
            }
        }
    }

    /// Ends a worker's stream. The coordinator notices at once, unless the network is cut.
    pub fn hang_up(&mut self, at: usize) {
        if let Some(link) = self.workers[at].link.take().filter(|link| link.cut_until <= self.now) {
            link.up.into_iter().for_each(|event| self.handle(event));
            self.handle(Event::Lost { worker: link.id });
        }
    }

    /// Another worker takes its place.
    pub fn kill(&mut self, at: usize) {
        self.hang_up(at);
        self.workers[at] = Worker { slots: self.workers[at].slots, ..Worker::default() };
    }

    fn work(&mut self, at: usize) {
        let worker = &mut self.workers[at];
        if worker.link.is_none() && !worker.draining && self.rng.random_bool(0.3) {
            self.connections += 1;
            let (id, running) = (WorkerId(self.connections), worker.running.keys().copied().collect());
            let hello = Event::Joined {
                worker: id,
                means: Means { slots: worker.slots, has_gpu: at == 0, serves_llm: false },
                running,
            };
            worker.link = Some(Link { id, up: [hello].into(), down: VecDeque::new(), cut_until: 0 });
        }
        let (mut ended, mut dies) = (Vec::new(), false);
        for (job, attempt) in &mut worker.running {
            let spec = &self.specs[job];
            attempt.ticks += u64::from(!attempt.hung);
            match spec.nature {
                _ if attempt.revoked || worker.draining => ended.push((*job, Err(Failure::Released))),
                _ if self.committed.contains(job) && attempt.ticks == 1 => ended.push((*job, Ok(()))),
                _ if attempt.ticks < spec.seconds => {}
                Nature::Sound => ended.push((*job, Ok(()))),
                Nature::BadInput => ended.push((*job, Err(Failure::permanent("bad input")))),
                Nature::KillsWorkers => dies = true,
            }
        }
        let leaves = dies || (worker.draining && worker.running.is_empty());
        ended.into_iter().for_each(|(job, result)| self.end(at, job, result));
        let Worker { link, running, .. } = &mut self.workers[at];
        if let Some(link) = link {
            let leases = running.iter().map(|(job, attempt)| (*job, Progress { ticks: attempt.ticks, checkpoints: 0 }));
            link.up.push_back(Event::Heartbeat { worker: link.id, leases: leases.collect() });
        }
        if leaves {
            self.kill(at);
        }
    }

    /// A report without a stream is lost, as a real worker's can be.
    pub fn end(&mut self, at: usize, job: Job, result: Result<(), Failure>) {
        self.workers[at].running.remove(&job);
        if result.is_ok() {
            self.committed.insert(job);
        }
        if let Some(Link { id: worker, up, .. }) = &mut self.workers[at].link {
            up.push_back(result.map_or_else(
                |failure| Event::Failed { worker: *worker, job, failure },
                |()| Event::Committed { worker: *worker, job },
            ));
        }
    }

    fn deliver(&mut self, at: usize) {
        let now = self.now;
        while self.rng.random_bool(0.9) {
            let Some(link) = self.workers[at].link.as_mut().filter(|link| link.cut_until <= now) else { return };
            let (event, effect) = (link.up.pop_front(), link.down.pop_front());
            let running = &mut self.workers[at].running;
            match effect {
                None if event.is_none() => return,
                Some(Effect::Lease { job, .. }) => self.audit.require(
                    running.insert(job, Attempt::default()).is_none(),
                    "a worker got a job that it was running",
                ),
                Some(Effect::Revoke { job, .. }) => {
                    running.get_mut(&job).into_iter().for_each(|attempt| attempt.revoked = true)
                }
                Some(Effect::Disconnect { .. }) => self.hang_up(at),
                _ => {}
            }
            event.into_iter().for_each(|event| self.handle(event));
        }
    }

    /// Hears some of the news, so that a plan can be out of date, and plans every study.
    fn plan(&mut self) {
        let heard = self.rng.random_range(0..=self.news.len());
        for (job, committed) in self.news.drain(..heard) {
            if committed {
                self.ledger.insert(job);
            } else {
                self.studies
                    .iter_mut()
                    .filter(|study| study.starts <= self.now)
                    .for_each(|study| study.failed.extend([job]));
            }
        }
        for at in 0..self.studies.len() {
            let study = &mut self.studies[at];
            if study.ended || study.starts > self.now {
                continue;
            }
            let open = study.jobs.iter().filter(|job| !self.ledger.contains(job) && !study.failed.contains(job));
            let ready = open.filter(|job| self.specs[job].after.iter().all(|input| self.ledger.contains(input)));
            let runnable = |job: &Job| Runnable {
                job: *job,
                task: self.specs[job].task.clone(),
                failures: self.counted.get(job).copied().unwrap_or(0),
            };
            let tasks: Vec<Runnable> = ready.map(runnable).collect();
            study.ended = tasks.is_empty();
            self.handle(Event::Wanted { study: StudyId(uuid::Uuid::from_u128(at as u128)), tasks });
        }
    }
}
