//! Filling free slots.

use std::collections::BTreeSet;

use twinset_common::{Digest, Job, Resource};

use super::{
    DEATHS_BEFORE_ALONE, Effect, GPU_TURN, Scheduler, WorkerId,
    queue::Line,
    state::{Lease, State, Worker},
};

/// How far down a queue to look for a job whose model the worker already holds.
const LOOK_AHEAD: usize = 32;

impl Scheduler {
    /// The least busy worker gets the next job, so that no GPU idles while another runs several.
    pub(super) fn assign(&mut self) {
        if self.lines().next().is_none() {
            return;
        }
        let (mut awaited, mut shelves) = (BTreeSet::new(), self.shelves_in_use());
        let has_room = |worker: &Worker| self.lines().any(|line| worker.has_room_for(line));
        let open = self.workers.iter().filter(|(_, worker)| self.is_open(worker) && has_room(worker));
        let mut turns: BTreeSet<_> = open.map(|(id, worker)| (worker.running.len(), *id)).collect();
        while let Some((busy, id)) = turns.pop_first() {
            let is_free =
                |job| !awaited.contains(&job) && self.shelf(job).is_none_or(|shelf| !shelves.contains(&shelf));
            let Some(job) = self.choose(id, is_free) else { continue };
            let alone = self.jobs[&job].deaths >= DEATHS_BEFORE_ALONE;
            if alone && busy > 0 {
                // This worker empties itself for the suspect, and the others carry on.
                awaited.insert(job);
            } else {
                self.lease(id, job, alone);
                shelves.extend(self.shelf(job));
                turns.extend((!alone).then_some((busy + 1, id)));
            }
        }
    }

    fn shelf(&self, job: Job) -> Option<Digest> {
        Some(self.jobs.get(&job)?.task.hints.llm.as_ref()?.shelf)
    }

    /// A task reads its shelf as it starts, so two at once would both pay for the calls that they share.
    fn shelves_in_use(&self) -> BTreeSet<Digest> {
        let leases = self.workers.values().flat_map(|worker| &worker.running);
        leases.filter(|(_, lease)| lease.line.needs.makes_calls()).filter_map(|(job, _)| self.shelf(*job)).collect()
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = Line> {
        self.studies.values().flat_map(|share| share.queue.lines()).map(|(line, _)| line)
    }

    pub(super) fn is_open(&self, worker: &Worker) -> bool {
        !worker.draining && worker.aside_until <= self.now && !worker.running.values().any(|lease| lease.alone)
    }

    fn others(&self, id: WorkerId) -> impl Iterator<Item = &Worker> {
        self.workers.iter().filter(move |(other, worker)| **other != id && !worker.draining).map(|(_, worker)| worker)
    }

    fn may_take(&self, id: WorkerId, line: Line) -> bool {
        let worker = &self.workers[&id];
        let serves = |worker: &Worker| worker.running.values().any(|lease| lease.line.service == line.service);
        match line.needs {
            _ if !worker.has_room_for(line) => false,
            Resource::Cpu => true,
            // One worker can fill any endpoint, and the cap on calls in flight then holds for all.
            Resource::Endpoint => !self.others(id).any(serves),
            Resource::Gpu | Resource::Llm => {
                let keeps_to_its_mode = line.pinned
                    && worker.gpu_line.is_some_and(|own| own.service == line.service && own != line)
                    && self.others(id).any(|other| other.gpu_line == Some(line));
                let shares =
                    worker.running.values().all(|lease| !lease.line.uses_gpu() || lease.line.service == line.service);
                shares && !keeps_to_its_mode && !(worker.has_tenant(line) && self.must_yield(id))
            }
        }
    }

    /// Changing between Candle and a server takes minutes, so a GPU does it only after a long turn, and for work
    /// that no other is doing.
    fn must_yield(&self, id: WorkerId) -> bool {
        let worker = &self.workers[&id];
        let is_neglected = |line: Line| {
            line.uses_gpu()
                && worker.can_run(line)
                && !self.workers.values().any(|any| any.has_tenant(line) && !any.draining)
        };
        self.now > worker.gpu_since + GPU_TURN && self.lines().any(is_neglected)
    }

    /// Work for the GPU comes first, and of that what it is set up for, or else what the fewest others do.
    /// Then the study with the fewest leases.
    fn choose(&self, id: WorkerId, is_free: impl Fn(Job) -> bool) -> Option<Job> {
        let worker = &self.workers[&id];
        let lines = self.studies.values().flat_map(|share| share.queue.lines().map(move |(line, _)| (share, line)));
        let offers = lines.filter(|(_, line)| self.may_take(id, *line)).filter_map(|(share, line)| {
            let free = share.queue.jobs(line).filter(|job| is_free(*job) && !worker.running.contains_key(job));
            let job = match worker.affinity {
                Some(_) => {
                    free.take(LOOK_AHEAD).min_by_key(|job| self.jobs[job].task.hints.affinity != worker.affinity)
                }
                None => free.take(1).next(),
            }?;
            let rivals = || self.others(id).filter(|other| other.gpu_line == Some(line)).count();
            let fit = line.uses_gpu().then(|| (!worker.has_tenant(line), worker.gpu_line != Some(line), rivals()));
            Some(((fit.is_none(), fit, share.leased, self.jobs[&job].arrival), job))
        });
        offers.min().map(|(_, job)| job)
    }

    pub(super) fn lease(&mut self, id: WorkerId, job: Job, alone: bool) {
        let (task, line) = (self.jobs[&job].task.clone(), self.jobs[&job].line);
        self.set_state(job, State::Leased(id));
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.running.insert(job, Lease { alone, ..Lease::new(self.now) });
            worker.place(job, line, self.now);
            worker.affinity = task.hints.affinity.or(worker.affinity);
        }
        self.effects.push(Effect::Lease { worker: id, job, task });
    }
}
