//! One worker and its GPU. Candle's tasks share the GPU evenly, and a server answers its tasks in turn.

use std::collections::BTreeMap;

use twinset_common::{Job, Resource};
use twinset_coordinator::scheduler::Progress;

use crate::{
    assumed::SERVER_BATCH,
    workload::{Step, Warm},
};

/// Less than this many seconds is rounding.
const NOTHING: f64 = 1e-6;

/// What a GPU's time can go to.
#[derive(Clone, Copy)]
pub enum Use {
    Work,
    Lost,
    Loading,
    OnCpu,
    Idle,
    NotHeld,
}

pub struct Attempt<'a> {
    pub step: &'a Step,
    loaded_at: f64,
    cpu_left: f64,
    /// The GPU seconds that it had to do, and those that it has done.
    gpu_due: f64,
    pub gpu_done: f64,
    /// Those in its last checkpoint, and for how long it has been on the GPU.
    pub gpu_saved: f64,
    on_gpu_for: f64,
}

impl Attempt<'_> {
    fn wants_gpu(&self, now: f64) -> bool {
        self.loaded_at <= now && self.cpu_left <= 0.0
    }

    fn checkpoints(&self) -> u64 {
        (self.on_gpu_for / self.step.cost.saved_every) as u64
    }

    fn advance(&mut self, seconds: f64, share: f64) {
        let checkpoints = self.checkpoints();
        self.cpu_left = if self.cpu_left - seconds < NOTHING { 0.0 } else { self.cpu_left - seconds };
        self.gpu_done += seconds * share;
        self.on_gpu_for += if share > 0.0 { seconds } else { 0.0 };
        if self.checkpoints() > checkpoints {
            self.gpu_saved = self.gpu_done - self.on_gpu_for % self.step.cost.saved_every * share;
        }
    }
}

#[derive(Default)]
pub struct Worker<'a> {
    pub attempts: Vec<Attempt<'a>>,
    /// When each load ends.
    warm: BTreeMap<Warm, f64>,
    pub commits: u64,
    pub told_appetite: usize,
    pub told_leases: Vec<(Job, Progress)>,
}

impl<'a> Worker<'a> {
    /// `saved` is the GPU seconds that earlier attempts have checkpointed.
    pub fn start(&mut self, step: &'a Step, saved: f64, now: f64) {
        let (needs, cost) = (step.task.needs, step.cost);
        let agrees = |other: &Attempt| [needs, Resource::Cpu].contains(&other.step.task.needs);
        assert!(needs == Resource::Cpu || self.attempts.iter().all(agrees), "Candle and a server share a GPU");
        match needs {
            Resource::Llm if !self.warm.contains_key(&Warm::Server) => self.warm.clear(),
            Resource::Gpu => drop(self.warm.remove(&Warm::Server)),
            _ => {}
        }
        let loaded_at = cost.loads.map_or(now, |loads| *self.warm.entry(loads).or_insert(now + loads.seconds()));
        self.attempts.push(Attempt {
            step,
            loaded_at,
            cpu_left: cost.cpu,
            gpu_due: cost.gpu - saved,
            gpu_done: 0.0,
            gpu_saved: 0.0,
            on_gpu_for: 0.0,
        });
    }

    /// Each attempt's share of the GPU.
    fn shares(&self, now: f64) -> Vec<f64> {
        let on_gpu = |attempt: &Attempt| attempt.wants_gpu(now) && attempt.gpu_due > 0.0;
        let most = if self.warm.contains_key(&Warm::Server) { 1 } else { usize::MAX };
        let served: Vec<_> = (0..self.attempts.len()).filter(|at| on_gpu(&self.attempts[*at])).take(most).collect();
        (0..self.attempts.len()).map(|at| if served.contains(&at) { 1.0 / served.len() as f64 } else { 0.0 }).collect()
    }

    /// When some attempt next goes from one phase to another.
    pub fn next_change(&self, now: f64) -> f64 {
        let end = |(attempt, share): (&Attempt, f64)| match attempt {
            _ if attempt.loaded_at > now => attempt.loaded_at,
            _ if attempt.cpu_left > 0.0 => now + attempt.cpu_left,
            _ => now + (attempt.gpu_due - attempt.gpu_done) / share,
        };
        self.attempts.iter().zip(self.shares(now)).map(end).fold(f64::INFINITY, f64::min)
    }

    /// Lets `seconds` pass, in which nothing changes, and says what the GPU did.
    pub fn advance(&mut self, now: f64, seconds: f64) -> Use {
        let shares = self.shares(now);
        let held = || self.attempts.iter().filter(|attempt| attempt.step.task.needs != Resource::Cpu);
        let used = match held().next() {
            None => Use::Idle,
            _ if shares.iter().any(|share| *share > 0.0) => Use::Work,
            _ if held().any(|attempt| attempt.loaded_at > now) => Use::Loading,
            _ => Use::OnCpu,
        };
        for (attempt, share) in self.attempts.iter_mut().zip(shares).filter(|(attempt, _)| attempt.loaded_at <= now) {
            attempt.advance(seconds, share);
        }
        used
    }

    pub fn take_ended(&mut self, now: f64) -> Vec<&'a Step> {
        let has_ended = |attempt: &mut Attempt| attempt.wants_gpu(now) && attempt.gpu_due - attempt.gpu_done < NOTHING;
        self.attempts.extract_if(.., has_ended).map(|attempt| attempt.step).collect()
    }

    pub fn leases(&self) -> Vec<(Job, Progress)> {
        let progress = |attempt: &Attempt| Progress { ticks: 0, checkpoints: attempt.checkpoints() };
        self.attempts.iter().map(|attempt| (attempt.step.job, progress(attempt))).collect()
    }

    /// As `Slots::appetite` in `worker/src/slots.rs`, with the limit that `worker/src/llm/limit.rs` starts and ends at.
    pub fn appetite(&self, now: f64) -> Option<usize> {
        let (mut tasks, mut all, mut open) = (0.0, 0.0, 0.0);
        for Attempt { step, gpu_due, gpu_done, .. } in &self.attempts {
            let Some(calls) = step.task.hints.llm.as_ref().map(|llm| f64::from(llm.calls)) else { continue };
            (tasks, all, open) = (tasks + 1.0, all + calls, open + calls * (gpu_due - gpu_done) / step.cost.gpu);
        }
        let limit = if *self.warm.get(&Warm::Server)? > now { 32.0 } else { 4.0 * SERVER_BATCH };
        (tasks > 0.0).then(|| (tasks + ((1.25 * limit - open) / (all / tasks)).ceil() + 1.0).max(1.0) as usize)
    }
}
