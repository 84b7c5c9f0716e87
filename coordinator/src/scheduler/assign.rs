//! Filling free slots.

use std::collections::BTreeSet;

use twinset_common::{Job, Resource};

use super::{
    DEATHS_BEFORE_ALONE, Effect, Scheduler, WorkerId,
    state::{Lease, State, Worker},
};

/// How far down a queue to look for a job whose model the worker already holds.
const LOOK_AHEAD: usize = 32;

impl Scheduler {
    /// The least busy worker gets the next job, so that no GPU idles while another runs several.
    pub(super) fn assign(&mut self) {
        let mut awaited = BTreeSet::new();
        let open = self.workers.iter().filter(|(_, worker)| self.has_room(worker));
        let mut turns: BTreeSet<_> = open.map(|(id, worker)| (worker.running.len(), *id)).collect();
        while let Some((busy, id)) = turns.pop_first() {
            let Some(job) = self.choose(&self.workers[&id], &awaited) else { continue };
            let alone = self.jobs[&job].deaths >= DEATHS_BEFORE_ALONE;
            if alone && busy > 0 {
                // This worker empties itself for the suspect, and the others carry on.
                awaited.insert(job);
            } else {
                self.lease(id, job, alone);
                turns.insert((busy + 1, id));
            }
        }
    }

    fn has_room(&self, worker: &Worker) -> bool {
        worker.running.len() < worker.slots
            && !worker.draining
            && worker.aside_until <= self.now
            && !worker.running.values().any(|lease| lease.alone)
    }

    /// GPU work comes first for a worker that has one; then the study with the fewest leases.
    fn choose(&self, worker: &Worker, awaited: &BTreeSet<Job>) -> Option<Job> {
        if !self.has_room(worker) {
            return None;
        }
        let resources: &[Resource] = if worker.has_gpu { &[Resource::Gpu, Resource::Cpu] } else { &[Resource::Cpu] };
        resources.iter().find_map(|needs| {
            let offers = self.studies.values().filter_map(|share| {
                let free =
                    share.queue.jobs(*needs).filter(|job| !awaited.contains(job) && !worker.running.contains_key(job));
                let cold =
                    |job: &Job| worker.affinity.is_none() || self.jobs[job].task.hints.affinity != worker.affinity;
                Some((share.leased, free.take(LOOK_AHEAD).min_by_key(cold)?))
            });
            offers.min_by_key(|(leased, job)| (*leased, self.jobs[job].arrival)).map(|(_, job)| job)
        })
    }

    fn lease(&mut self, id: WorkerId, job: Job, alone: bool) {
        let task = self.jobs[&job].task.clone();
        self.set_state(job, State::Leased(id));
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.running.insert(job, Lease { alone, ..Lease::new(self.now) });
            worker.affinity = task.hints.affinity.or(worker.affinity);
        }
        self.effects.push(Effect::Lease { worker: id, job, task });
    }
}
