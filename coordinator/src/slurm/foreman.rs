//! A coordinator job's dealings with Slurm: it asks `squeue`, lets the allocators decide, and carries that out.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use twinset_common::{Store, StudyId};

use super::{
    Chain, Error, Order, Report, Slurm, SlurmJob,
    allocator::{Activity, Allocator},
};
use crate::{Coordinator, overview::Overview, scheduler::Backlog};

/// Slurm's controller serves everyone, so it is asked ever less often while nothing changes.
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(30);
/// A coordinator that has waited this long for Slurm to start its workers has not started in vain.
const HONEST_WAIT: Duration = Duration::from_secs(30);

pub struct Foreman {
    store: Store,
    slurm: Slurm,
    chain: Chain,
    start: Instant,
    allocators: BTreeMap<String, Allocator>,
    /// The workers, the studies with a backlog and the number of orders, when Slurm was last asked.
    situation: (BTreeSet<u64>, BTreeSet<StudyId>, usize),
    asked: Option<(Instant, Vec<SlurmJob>)>,
    rest: Duration,
    reported: Vec<String>,
    progressed: bool,
}

impl Foreman {
    pub fn new(store: Store, slurm: Slurm, chain: Chain) -> Self {
        let (allocators, situation, reported) = Default::default();
        let (start, rest) = (Instant::now(), SHORTEST_REST);
        Self { store, slurm, chain, start, allocators, situation, asked: None, rest, reported, progressed: false }
    }

    /// To be called every second or so. `coordinator` is `None` while another process owns the store.
    pub fn step(&mut self, coordinator: Option<&Coordinator>, orders: &[(StudyId, Order)]) -> Result<(), Error> {
        let overview = coordinator.map(|coordinator| coordinator.board.lock().clone()).unwrap_or_default();
        let waiting = overview.backlog.iter().filter(|(_, backlog)| **backlog != Backlog::default()).map(|(id, _)| *id);
        let situation = (overview.workers.keys().copied().collect(), waiting.collect(), orders.len());
        if std::mem::replace(&mut self.situation, situation) != self.situation {
            self.rest = SHORTEST_REST;
        }
        // An owner that has lasted this long is alive, and the progress is then its to make.
        let stands_by = coordinator.is_none() && self.start.elapsed() > HONEST_WAIT;
        if stands_by || overview.totals.commits + overview.totals.checkpoints + overview.totals.tasks_given_up > 0 {
            self.note_progress()?;
        }
        if self.asked.as_ref().is_some_and(|(time, _)| time.elapsed() < self.rest) {
            return Ok(());
        }
        let (jobs, before) =
            (self.slurm.jobs(&self.chain.name), self.asked.take().map(|(_, jobs)| jobs).unwrap_or_default());
        let is_calm = jobs.as_ref().is_err() || jobs.as_ref().is_ok_and(|jobs| *jobs == before);
        self.rest = if is_calm { LONGEST_REST.min(self.rest * 2) } else { SHORTEST_REST };
        self.asked = Some((Instant::now(), jobs.as_ref().map_or(before, Vec::clone)));
        let mut lines = Vec::new();
        match (jobs, coordinator) {
            (Err(error), _) => lines.push(format!("not submitting, since the state of the jobs is unknown: {error}")),
            (Ok(jobs), coordinator) => {
                if let Err(error) = self.chain.extend(&self.slurm, &jobs) {
                    lines.push(format!("the coordinator job has no successor: {error}"));
                }
                match coordinator {
                    Some(owner) if self.store.highest_epoch()? == owner.endpoint.epoch => {
                        lines.extend(self.allocate(&overview, orders, &jobs)?);
                    }
                    _ => lines.push("not submitting while another coordinator owns the store".into()),
                }
            }
        }
        coordinator.inspect(|coordinator| coordinator.board.lock().slurm = lines.clone());
        self.report(lines)
    }

    pub fn note_progress(&mut self) -> Result<(), Error> {
        if !self.progressed {
            self.chain.set_fruitless_starts(0)?;
            self.progressed = true;
        }
        Ok(())
    }

    fn report(&mut self, lines: Vec<String>) -> Result<(), Error> {
        if lines != self.reported {
            lines.iter().for_each(|line| tracing::info!("{line}"));
            self.store.put_slurm_report(&Report { chain: self.chain.clone(), lines: lines.clone() })?;
            self.reported = lines;
        }
        Ok(())
    }

    /// Gives each allocator's reason.
    fn allocate(
        &mut self,
        overview: &Overview,
        orders: &[(StudyId, Order)],
        jobs: &[SlurmJob],
    ) -> Result<Vec<String>, Error> {
        let mut pools: BTreeMap<&str, (&Order, Vec<StudyId>)> = BTreeMap::new();
        for (_, order) in orders {
            pools.entry(&order.pool).or_insert((order, Vec::new()));
        }
        // A study that came by `submit` has no order, and borrows the best equipped.
        let borrowed = orders.iter().max_by_key(|(_, order)| (order.limits.cuda, order.limits.gpus, !order.closed));
        for study in overview.studies.keys() {
            if let Some((_, order)) = orders.iter().find(|(id, _)| id == study).or(borrowed) {
                let (latest, studies) = pools.entry(&order.pool).or_insert((order, Vec::new()));
                *latest = order;
                studies.push(*study);
            }
        }
        let is_stray = |job: &&SlurmJob| {
            let is_pooled = pools.keys().any(|pool| self.chain.worker_name(pool) == job.name);
            !job.has_ended() && !is_pooled && job.name != self.chain.coordinator_name()
        };
        self.slurm.cancel(jobs.iter().filter(is_stray).map(|job| &job.id))?;
        let (mut lines, several) = (Vec::new(), pools.len() > 1);
        for (pool, (order, studies)) in pools {
            let reason = self.allocate_pool(overview, order, &studies, jobs)?;
            lines.push(if several { format!("worker-{pool}: {reason}") } else { reason });
        }
        Ok(lines)
    }

    fn allocate_pool(
        &mut self,
        overview: &Overview,
        order: &Order,
        studies: &[StudyId],
        jobs: &[SlurmJob],
    ) -> Result<String, Error> {
        let (name, now) = (order.chain.worker_name(&order.pool), self.start.elapsed());
        let activity = |job: &SlurmJob| {
            let workers = overview.workers.values().filter(|worker| worker.slurm_job.as_ref() == Some(&job.id));
            let each = workers.map(|worker| Activity { busy: !worker.tasks.is_empty(), achieved: worker.achieved });
            each.reduce(|a, b| Activity { busy: a.busy || b.busy, achieved: a.achieved + b.achieved })
        };
        let jobs: Vec<_> = jobs.iter().filter(|job| job.name == name).map(|job| (job.clone(), activity(job))).collect();
        if now > HONEST_WAIT && jobs.iter().any(|(job, _)| job.is_pending()) {
            self.note_progress()?;
        }
        let backlogs = studies.iter().filter_map(|id| overview.backlog.get(id));
        let backlog = backlogs.fold(Backlog::default(), |a, b| a + *b);
        let log = |id: &str| order.chain.log(&SlurmJob { id: id.into(), ..SlurmJob::default() }).display().to_string();
        let allocator = self
            .allocators
            .entry(order.pool.clone())
            .or_insert_with(|| Allocator::after(order.chain.setbacks(&order.pool)));
        let mut decision = allocator.decide(now, order.limits, backlog, &jobs, log);
        for _ in 0..decision.submit {
            self.rest = SHORTEST_REST;
            match self.slurm.submit(&order.chain.worker_script(&order.pool), &name) {
                Ok(id) => {
                    tracing::info!(job = id, "submitted a worker job");
                    allocator.submitted(id, now);
                }
                Err(error) => {
                    decision.reason = error.to_string();
                    allocator.set_back(error.to_string(), now);
                    break;
                }
            }
        }
        order.chain.set_setbacks(&order.pool, allocator.setbacks)?;
        decision.cancel.iter().for_each(|id| tracing::info!(job = id, "giving an idle worker job back"));
        self.slurm.cancel(&decision.cancel)?;
        if decision.give_up {
            // The same command again is a fresh try.
            self.allocators.remove(&order.pool);
            studies.iter().try_for_each(|id| self.store.cancel(*id, Some(&decision.reason)))?;
        }
        Ok(decision.reason)
    }

    /// Whether a study without an order can still get on with the workers that this chain may ask for.
    pub fn has_lodgers(coordinator: &Coordinator, orders: &[(StudyId, Order)]) -> bool {
        let (overview, has_gpus) = (coordinator.board.lock(), orders.iter().any(|(_, order)| order.limits.cuda));
        let can_run = |id| has_gpus || overview.backlog.get(id).is_none_or(|backlog| backlog.gpu == 0);
        !orders.is_empty() && overview.studies.keys().any(can_run)
    }
}
