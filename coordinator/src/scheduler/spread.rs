//! Moving a task from a crowded GPU to an empty one. Slurm starts jobs one by one, and the first GPUs to come would
//! otherwise keep all the long trainings to the end.

use twinset_common::{Job, Resource};

use super::{
    Scheduler, WorkerId,
    state::{Lease, State, Worker},
};

impl Scheduler {
    pub(super) fn spread(&mut self) {
        while let Some(to) = self.empty_gpu()
            && let Some((from, job)) = self.most_crowded()
        {
            // The new attempt goes on from the last checkpoint, and need not wait for the old one to stop.
            self.revoke(from, job);
            self.lease(to, job, false);
        }
    }

    /// A waiting task is cheaper to start than a running one, and a server is stopped only if it has nothing to do.
    fn empty_gpu(&self) -> Option<WorkerId> {
        let waits = |needs| self.lines().any(|line| line.needs == needs);
        let is_empty = |worker: &Worker| {
            worker.means.has_gpu
                && !worker.running.values().any(|lease| lease.line.uses_gpu())
                && worker.running.len() < worker.means.slots
                && self.is_open(worker)
                && !(worker.gpu_line.is_some_and(|line| line.needs == Resource::Llm) && waits(Resource::Llm))
        };
        if waits(Resource::Gpu) {
            None
        } else {
            self.workers.iter().find(|(_, worker)| is_empty(worker)).map(|(id, _)| *id)
        }
    }

    /// Of the tasks that can move, one that shares its GPU with the most others, and then has the longest path.
    fn most_crowded(&self) -> Option<(WorkerId, Job)> {
        let on_gpu = |lease: &Lease| lease.line.needs == Resource::Gpu && !lease.revoked;
        let offers = self.workers.iter().flat_map(|(id, worker)| {
            let crowd = worker.running.values().filter(|lease| on_gpu(lease)).count();
            let movable = worker.running.iter().filter(move |(job, lease)| {
                crowd > 1 && on_gpu(lease) && lease.resumes_quickly && self.state(**job) == Some(State::Leased(*id))
            });
            movable.map(move |(job, _)| (crowd, self.jobs[job].task.hints.path, *id, *job))
        });
        offers.max().map(|(.., id, job)| (id, job))
    }
}
