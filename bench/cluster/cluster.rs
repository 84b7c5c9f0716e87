//! The event loop: the real scheduler and the real Slurm allocator, with simulated jobs, workers and planning.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use twinset_common::{Failure, Job, StudyId};
use twinset_coordinator::{
    scheduler::{Effect, Event, Means, Runnable, Scheduler, WorkerId},
    slurm::{Activity, Allocator, Limits, Settings, SlurmJob},
};

use crate::{
    assumed::{PLANNING, PREEMPTED_AN_HOUR, SLURM_WAIT},
    worker::{Use, Worker},
    workload::{Step, varied},
};

const STUDY: StudyId = StudyId(uuid::Uuid::nil());
const ASK_SLURM_EVERY: f64 = 5.0;
/// A run that takes longer has a task that will never end.
const LONGEST_RUN: f64 = 100.0 * 3600.0;

pub struct Outcome {
    pub seconds: f64,
    /// GPU seconds by [`Use`].
    pub uses: [f64; 6],
}

/// A Slurm job with one GPU.
struct Allocation<'a> {
    /// When it starts or, once it has its worker, when it is preempted.
    changes_at: f64,
    worker: Option<Worker<'a>>,
}

pub struct Cluster<'a> {
    steps: &'a [Step],
    by_job: HashMap<Job, &'a Step>,
    committed: HashSet<Job>,
    /// The GPU seconds in each task's last checkpoint.
    saved: HashMap<Job, f64>,
    scheduler: Scheduler,
    allocator: Allocator,
    limits: Limits,
    allocations: BTreeMap<WorkerId, Allocation<'a>>,
    submitted: u64,
    /// Jobs that `squeue` has yet to report as preempted.
    preempted: Vec<WorkerId>,
    rng: ChaCha8Rng,
    now: f64,
    uses: [f64; 6],
}

impl<'a> Cluster<'a> {
    pub fn new(steps: &'a [Step], gpus: usize, rng: ChaCha8Rng) -> Self {
        let Settings { cpus, idle_seconds, .. } = Settings::default();
        let limits = Limits { max_jobs: gpus, slots: cpus.get(), gpus: 1, cuda: true, idle_seconds };
        let by_job = steps.iter().map(|step| (step.job, step)).collect();
        Self {
            steps,
            by_job,
            limits,
            rng,
            committed: HashSet::new(),
            saved: HashMap::new(),
            scheduler: Scheduler::default(),
            allocator: Allocator::default(),
            allocations: BTreeMap::new(),
            submitted: 0,
            preempted: Vec::new(),
            now: 0.0,
            uses: [0.0; 6],
        }
    }

    pub fn run(mut self) -> Outcome {
        let (mut next_plan, mut next_squeue) = (0.0, 0.0);
        while self.committed.len() < self.steps.len() {
            assert!(self.now < LONGEST_RUN, "{} tasks never end", self.steps.len() - self.committed.len());
            let workers = self.allocations.values().filter_map(|job| job.worker.as_ref());
            let changes = workers.map(|worker| worker.next_change(self.now));
            let changes = changes.chain(self.allocations.values().map(|job| job.changes_at));
            self.advance(changes.fold(f64::min(next_plan, next_squeue), f64::min));
            let before = self.committed.len();
            Vec::from_iter(self.allocations.keys().copied()).into_iter().for_each(|id| self.attend(id));
            if self.committed.len() > before {
                next_plan = next_plan.min(self.now + PLANNING);
            }
            if next_plan <= self.now {
                self.plan();
                next_plan = f64::INFINITY;
            }
            if next_squeue <= self.now {
                self.allocate();
                next_squeue += ASK_SLURM_EVERY;
            }
        }
        let due: f64 = self.steps.iter().map(|step| step.cost.gpu).sum();
        assert!((self.uses[Use::Work as usize] - due).abs() < 1.0, "work was skipped, or done twice");
        Outcome { seconds: self.now, uses: self.uses }
    }

    fn advance(&mut self, until: f64) {
        let (seconds, mut absent) = (until - self.now, self.limits.max_jobs);
        for worker in self.allocations.values_mut().filter_map(|job| job.worker.as_mut()) {
            self.uses[worker.advance(self.now, seconds) as usize] += seconds;
            absent -= 1;
        }
        self.uses[Use::NotHeld as usize] += absent as f64 * seconds;
        self.now = until;
    }

    fn worker(&mut self, id: WorkerId) -> Option<&mut Worker<'a>> {
        self.allocations.get_mut(&id)?.worker.as_mut()
    }

    fn tell(&mut self, event: Event) {
        let mut released = Vec::new();
        for effect in self.scheduler.handle(event, Duration::from_secs_f64(self.now)) {
            match effect {
                Effect::Lease { worker, job, .. } => {
                    let (step, saved, now) = (self.by_job[&job], self.saved.get(&job).copied(), self.now);
                    self.worker(worker).expect("only a live worker gets leases").start(step, saved.unwrap_or(0.0), now);
                }
                Effect::Revoke { worker, job } => {
                    self.abandon(worker, |other| other == job);
                    released.push(Event::Failed { worker, job, failure: Failure::Released });
                }
                other => panic!("the scheduler said {other:?}"),
            }
        }
        released.into_iter().for_each(|event| self.tell(event));
    }

    /// Stops some attempts without warning, so that all since their last checkpoints is lost.
    fn abandon(&mut self, id: WorkerId, stops: impl Fn(Job) -> bool) {
        let Some(worker) = self.allocations.get_mut(&id).and_then(|job| job.worker.as_mut()) else { return };
        for attempt in worker.attempts.extract_if(.., |attempt| stops(attempt.step.job)) {
            *self.saved.entry(attempt.step.job).or_default() += attempt.gpu_saved;
            self.uses[Use::Work as usize] -= attempt.gpu_done - attempt.gpu_saved;
            self.uses[Use::Lost as usize] += attempt.gpu_done - attempt.gpu_saved;
        }
    }

    /// Tells the scheduler what has happened in one job.
    fn attend(&mut self, id: WorkerId) {
        let now = self.now;
        for step in self.worker(id).map(|worker| worker.take_ended(now)).unwrap_or_default() {
            assert!(self.committed.insert(step.job), "a task ran twice");
            self.worker(id).into_iter().for_each(|worker| worker.commits += 1);
            self.tell(Event::Committed { worker: id, job: step.job });
        }
        while let Some(worker) = self.worker(id)
            && let Some(tasks) = worker.appetite(now).filter(|tasks| *tasks != worker.told_appetite)
        {
            worker.told_appetite = tasks;
            self.tell(Event::Appetite { worker: id, tasks });
        }
        if let Some(worker) = self.worker(id)
            && let leases = worker.leases()
            && leases != worker.told_leases
        {
            worker.told_leases = leases.clone();
            self.tell(Event::Heartbeat { worker: id, leases });
        }
        match &self.allocations[&id] {
            job if job.changes_at > now => {}
            Allocation { worker: None, .. } => self.start(id),
            _ => {
                self.preempted.push(id);
                self.kill(id);
            }
        }
    }

    fn start(&mut self, id: WorkerId) {
        let hours = (1.0 - self.rng.random::<f64>()).ln() / (1.0 - PREEMPTED_AN_HOUR).ln();
        self.allocations
            .insert(id, Allocation { changes_at: self.now + 3600.0 * hours, worker: Some(Worker::default()) });
        let means = Means { slots: self.limits.slots, has_gpu: true, serves_llm: true };
        self.tell(Event::Joined { worker: id, means, running: Vec::new() });
    }

    fn kill(&mut self, id: WorkerId) {
        self.abandon(id, |_| true);
        self.allocations.remove(&id);
        self.tell(Event::Lost { worker: id });
    }

    fn plan(&mut self) {
        let has_ended = |step: &Step| self.committed.contains(&step.job);
        let can_run = |step: &&Step| !has_ended(step) && step.after.iter().rev().all(|at| has_ended(&self.steps[*at]));
        let runnable = |step: &Step| Runnable { job: step.job, task: step.task.clone(), failures: 0 };
        self.tell(Event::Wanted { study: STUDY, tasks: self.steps.iter().filter(can_run).map(runnable).collect() });
    }

    fn allocate(&mut self) {
        let listed =
            |id: WorkerId, state: &str| SlurmJob { id: id.0.to_string(), state: state.into(), ..SlurmJob::default() };
        let live = self.allocations.iter().map(|(id, job)| match &job.worker {
            Some(worker) => {
                (listed(*id, "RUNNING"), Some(Activity { busy: !worker.attempts.is_empty(), achieved: worker.commits }))
            }
            None => (listed(*id, "PENDING"), None),
        });
        let jobs: Vec<_> = live.chain(self.preempted.drain(..).map(|id| (listed(id, "PREEMPTED"), None))).collect();
        let (now, backlog) = (Duration::from_secs_f64(self.now), self.scheduler.backlog().remove(&STUDY));
        let decision = self.allocator.decide(now, self.limits, backlog.unwrap_or_default(), &jobs, str::to_string);
        decision.cancel.iter().filter_map(|id| id.parse().ok()).for_each(|id| self.kill(WorkerId(id)));
        for _ in 0..decision.submit {
            self.submitted += 1;
            self.allocator.submitted(self.submitted.to_string(), now);
            let changes_at = self.now + varied(SLURM_WAIT, &mut self.rng);
            self.allocations.insert(WorkerId(self.submitted), Allocation { changes_at, worker: None });
        }
    }
}
