//! The scheduler's promises, checked from its events and effects alone.

use std::collections::{BTreeMap, BTreeSet};

use twinset_common::{Failure, Job, Resource};
use twinset_coordinator::scheduler::{DEATH_LIMIT, Effect, Event, FAILURE_LIMIT, WorkerId};

use crate::world::{Nature, Spec};

#[derive(Default)]
struct Seen {
    slots: usize,
    has_gpu: bool,
    draining: bool,
    /// What fills its slots, and whether each is still a lease that this scheduler gave.
    jobs: BTreeMap<Job, bool>,
}

#[derive(Default)]
pub struct Audit {
    seed: u64,
    workers: BTreeMap<WorkerId, Seen>,
    /// Reported as committed while some study wanted them.
    committed: BTreeSet<Job>,
    wanted: BTreeMap<twinset_common::StudyId, BTreeSet<Job>>,
    /// These two outlive a coordinator, as counted failures do.
    failures: BTreeMap<Job, u32>,
    deaths: BTreeMap<Job, u32>,
}

impl Audit {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn restart(&mut self) {
        (self.workers, self.committed, self.wanted) = Default::default();
    }

    #[track_caller]
    pub fn require(&self, holds: bool, fault: &str) {
        assert!(holds, "in the world of seed {}, {fault}", self.seed);
    }

    fn is_wanted(&self, job: &Job) -> bool {
        self.wanted.values().any(|jobs| jobs.contains(job))
    }

    pub fn hear(&mut self, event: &Event) {
        match event {
            Event::Wanted { study, tasks } => {
                self.wanted.insert(*study, tasks.iter().map(|runnable| runnable.job).collect());
                self.committed = self.committed.iter().copied().filter(|job| self.is_wanted(job)).collect();
            }
            Event::Joined { worker, means, running } => {
                let jobs = running.iter().map(|job| (*job, false)).collect();
                self.workers
                    .insert(*worker, Seen { slots: means.slots, has_gpu: means.has_gpu, draining: false, jobs });
            }
            Event::Committed { worker, job } | Event::Failed { worker, job, .. } => {
                self.workers.get_mut(worker).map(|seen| seen.jobs.remove(job));
                match event {
                    Event::Failed { failure: Failure::Transient(_), .. } => {
                        *self.failures.entry(*job).or_default() += 1
                    }
                    Event::Committed { .. } if self.is_wanted(job) => self.committed.extend([*job]),
                    _ => {}
                }
            }
            Event::Draining { worker } => {
                self.workers.get_mut(worker).into_iter().for_each(|seen| seen.draining = true)
            }
            Event::Lost { worker } => self.lose(*worker),
            Event::Heartbeat { .. } | Event::Appetite { .. } | Event::Tick => {}
        }
    }

    fn lose(&mut self, worker: WorkerId) {
        for job in self
            .workers
            .remove(&worker)
            .filter(|seen| !seen.draining)
            .into_iter()
            .flat_map(|seen| seen.jobs.into_keys())
        {
            *self.deaths.entry(job).or_default() += 1;
        }
    }

    pub fn check(&mut self, effect: &Effect, specs: &BTreeMap<Job, Spec>) {
        match effect {
            Effect::Lease { worker, job, task } => {
                self.require(self.is_wanted(job), "a job that no study wants was leased");
                self.require(!self.committed.contains(job), "a committed job was leased again");
                self.require(
                    self.workers.values().all(|seen| seen.jobs.get(job) != Some(&true)),
                    "a job has two leases",
                );
                let fits = |seen: &Seen| {
                    seen.jobs.len() < seen.slots && !seen.draining && (seen.has_gpu || task.needs == Resource::Cpu)
                };
                self.require(self.workers.get(worker).is_some_and(fits), "a job went to a worker that cannot take it");
                self.workers.entry(*worker).or_default().jobs.insert(*job, true);
            }
            Effect::Revoke { worker, job } => {
                self.workers.entry(*worker).or_default().jobs.insert(*job, false);
                // It may be a stall, which counts.
                *self.failures.entry(*job).or_default() += 1;
            }
            Effect::Disconnect { worker } => self.lose(*worker),
            Effect::GiveUp { job, .. } => {
                let reached = |counts: &BTreeMap<Job, u32>, limit| counts.get(job).is_some_and(|count| *count >= limit);
                let earned = specs[job].nature == Nature::BadInput
                    || reached(&self.failures, FAILURE_LIMIT)
                    || reached(&self.deaths, DEATH_LIMIT);
                self.require(earned, "a job was given up before its tries were spent");
            }
            Effect::Count { .. } | Effect::Repair { .. } => {}
        }
    }
}
