//! How many worker jobs of one kind to have. Like the scheduler, it has no I/O and no clock.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::SlurmJob;
use crate::scheduler::Backlog;

/// After this many setbacks in a row, no more jobs are asked for.
const SETBACK_LIMIT: u32 = 6;
/// The pause after the first setback. Each is three times the last, ten minutes in all.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
/// A job that ends in one of these states was not at fault.
const BLAMELESS: [&str; 4] = ["PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "CANCELLED"];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub max_jobs: usize,
    /// Of one job.
    pub slots: usize,
    pub gpus: usize,
    /// Whether its workers can run Candle on them, and not only a language model's server.
    pub cuda: bool,
    pub idle_seconds: u64,
}

/// What a job's workers are doing, if any has joined.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Activity {
    pub busy: bool,
    pub achieved: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub submit: usize,
    pub cancel: Vec<String>,
    pub reason: String,
    /// Nothing runs and nothing more will be tried.
    pub give_up: bool,
}

struct Tracked {
    needed_at: Duration,
    achieved: u64,
    /// It has committed or checkpointed something.
    useful: bool,
    cancelled: bool,
}

#[derive(Default)]
pub struct Allocator {
    jobs: BTreeMap<String, Tracked>,
    /// Rejected submissions, and jobs that ended with nothing done, since a job last proved useful.
    pub setbacks: u32,
    last_setback: String,
    not_before: Duration,
}

impl Allocator {
    /// Goes on from an earlier coordinator's setbacks, with one try left at the least.
    pub fn after(setbacks: u32) -> Self {
        Self { setbacks: setbacks.min(SETBACK_LIMIT - 1), ..Self::default() }
    }

    pub fn submitted(&mut self, id: String, now: Duration) {
        self.jobs.entry(id).or_insert(Tracked { needed_at: now, achieved: 0, useful: false, cancelled: false });
    }

    pub fn set_back(&mut self, cause: String, now: Duration) {
        self.not_before = now + FIRST_PAUSE * 3u32.pow(self.setbacks.min(SETBACK_LIMIT));
        (self.setbacks, self.last_setback) = (self.setbacks + 1, cause);
    }

    /// `jobs` is what `squeue` says now, and `log` tells where a job's log is.
    pub fn decide(
        &mut self,
        now: Duration,
        limits: Limits,
        backlog: Backlog,
        jobs: &[(SlurmJob, Option<Activity>)],
        log: impl Fn(&str) -> String,
    ) -> Decision {
        let live: Vec<_> = jobs.iter().filter(|(job, _)| !job.has_ended()).collect();
        self.note_ends(now, jobs, log);
        let for_gpus = if limits.gpus > 0 { backlog.llm } else { 0 } + if limits.cuda { backlog.gpu } else { 0 };
        // Several trainings can share a GPU, but each is faster with one of its own.
        let wanted = (backlog.cpu + for_gpus).div_ceil(limits.slots).max(for_gpus.div_ceil(limits.gpus.max(1)));
        let (mut decision, mut coming) = (Decision::default(), 0);
        for (job, activity) in &live {
            self.submitted(job.id.clone(), now);
            let Some(tracked) = self.jobs.get_mut(&job.id) else { continue };
            let Activity { busy, achieved } = activity.unwrap_or_default();
            coming += usize::from(activity.is_none() && !tracked.cancelled && job.state != "COMPLETING");
            if busy || achieved > tracked.achieved || wanted > 0 {
                tracked.needed_at = now;
            }
            if achieved > 0 && !tracked.useful {
                (tracked.useful, self.setbacks, self.not_before) = (true, 0, now);
            }
            tracked.achieved = achieved;
            if now > tracked.needed_at + Duration::from_secs(limits.idle_seconds) {
                tracked.cancelled = true;
                decision.cancel.push(job.id.clone());
            }
        }
        let (short, room) = (wanted.saturating_sub(coming), limits.max_jobs.saturating_sub(live.len()));
        let (waiting, setback) = (backlog.cpu + for_gpus, &self.last_setback);
        decision.reason = if wanted == 0 {
            "not submitting: no task waits for a worker".into()
        } else if short == 0 {
            format!("not submitting: {waiting} tasks wait for the {coming} jobs that Slurm has yet to start")
        } else if room == 0 {
            format!("not submitting: {waiting} tasks wait, but `max_jobs` is {}", limits.max_jobs)
        } else if self.setbacks >= SETBACK_LIMIT {
            decision.give_up = live.is_empty();
            format!("no longer submitting, after {SETBACK_LIMIT} failed tries in a row; the last: {setback}")
        } else if now < self.not_before {
            format!("pausing after failed try {} of {SETBACK_LIMIT}: {setback}", self.setbacks)
        } else {
            decision.submit = if self.setbacks > 0 { 1 } else { short.min(room) };
            format!("submitting {} more for {waiting} waiting tasks", decision.submit)
        };
        decision
    }

    fn note_ends(&mut self, now: Duration, jobs: &[(SlurmJob, Option<Activity>)], log: impl Fn(&str) -> String) {
        let listed = |id: &String| jobs.iter().map(|(job, _)| job).find(|job| job.id == *id);
        let ended: Vec<_> = self.jobs.extract_if(.., |id, _| listed(id).is_none_or(SlurmJob::has_ended)).collect();
        let state = |id| listed(id).map_or("unknown", |job| &job.state);
        let is_at_fault = |(id, job): &&(String, Tracked)| {
            !job.cancelled && !BLAMELESS.iter().any(|blameless| listed(id).is_some_and(|job| job.state == *blameless))
        };
        if ended.iter().any(|(_, job)| job.useful) {
            // It also leaves room under any limit of the cluster's that had the others rejected.
            (self.setbacks, self.not_before) = (0, now);
        } else if let Some((id, _)) = ended.iter().find(is_at_fault) {
            // Jobs that fail together have one cause, and count once.
            self.set_back(format!("job {id} ended ({}) before it had done any work; see {}", state(id), log(id)), now);
        }
    }
}

#[cfg(test)]
mod tests;
