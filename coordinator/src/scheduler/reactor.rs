//! One handler for each event.

use std::{collections::BTreeSet, time::Duration};

use twinset_common::{Failure, Job, StudyId};

use super::{
    DEATH_LIMIT, Effect, FAILURE_LIMIT, Means, Progress, QUICK_START, Runnable, SET_ASIDE, SILENCE_LIMIT, STALL_LIMIT,
    STREAK_LIMIT, Scheduler, WorkerId,
    queue::Line,
    state::{Entry, Lease, State, Worker},
};

/// The wait before a free retry, and the first wait of a counted one.
const PAUSE: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn on_wanted(&mut self, study: StudyId, tasks: Vec<Runnable>) {
        let wanted: BTreeSet<Job> = tasks.iter().map(|runnable| runnable.job).collect();
        let before = std::mem::replace(&mut self.studies.entry(study).or_default().wanted, wanted.clone());
        for job in before.difference(&wanted) {
            self.withdraw(study, *job);
        }
        for runnable in tasks {
            self.admit(study, runnable);
        }
        if wanted.is_empty() {
            self.studies.remove(&study);
        }
    }

    fn admit(&mut self, study: StudyId, Runnable { job, task, failures }: Runnable) {
        let entry = self.jobs.entry(job).or_insert_with(|| {
            // A worker may have brought this job along from the coordinator before.
            let (line, mut state) = (Line::of(&task), State::Queued);
            for (id, worker) in &mut self.workers {
                worker.place(job, line, self.now);
                if state == State::Queued && worker.running.get(&job).is_some_and(|lease| !lease.revoked) {
                    state = State::Leased(*id);
                }
            }
            self.arrivals += 1;
            Entry { task, line, state, arrival: self.arrivals, studies: BTreeSet::new(), failures, deaths: 0 }
        });
        if entry.studies.insert(study) {
            self.studies.entry(study).or_default().enter(job, entry);
            // Failures are not results: another study gets its own tries.
            if entry.state == State::GivenUp {
                (entry.failures, entry.deaths) = (failures, 0);
                self.set_state(job, State::Queued);
            }
        }
    }

    fn withdraw(&mut self, study: StudyId, job: Job) {
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        entry.studies.remove(&study);
        self.studies.entry(study).or_default().leave(job, entry);
        if entry.studies.is_empty() {
            if let State::Leased(worker) = entry.state {
                self.revoke(worker, job);
            }
            self.jobs.remove(&job);
        }
    }

    pub(super) fn revoke(&mut self, worker: WorkerId, job: Job) {
        if let Some(lease) = self.workers.get_mut(&worker).and_then(|worker| worker.running.get_mut(&job)) {
            lease.revoked = true;
            self.effects.push(Effect::Revoke { worker, job });
        }
    }

    pub(super) fn on_joined(&mut self, id: WorkerId, means: Means, running: Vec<Job>) {
        let leases = running.iter().map(|job| (*job, Lease::new(self.now))).collect();
        let mut worker = Worker { means, running: leases, heard: self.now, ..Worker::default() };
        for (job, entry) in running.iter().filter_map(|job| self.jobs.get_key_value(job)) {
            worker.place(*job, entry.line, self.now);
        }
        self.workers.insert(id, worker);
        for job in running {
            // If another worker has it by now, both go on and the first commit wins.
            if matches!(self.state(job), Some(State::Queued | State::Paused { .. })) {
                self.set_state(job, State::Leased(id));
            }
        }
    }

    pub(super) fn on_heartbeat(&mut self, id: WorkerId, leases: Vec<(Job, Progress)>) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.heard = self.now;
        for (job, progress) in leases {
            let Some(lease) = worker.running.get_mut(&job).filter(|lease| lease.progress != progress) else { continue };
            // A task that saves work between deaths will finish, so it is no killer.
            if progress.checkpoints > lease.progress.checkpoints
                && let Some(entry) = self.jobs.get_mut(&job)
            {
                entry.deaths = 0;
            }
            lease.resumes_quickly |= progress.checkpoints > 0 && self.now <= lease.since + QUICK_START;
            (lease.progress, lease.moved) = (progress, self.now);
        }
    }

    /// A commit counts whoever made it, since the manifest is in the store either way.
    pub(super) fn on_committed(&mut self, id: WorkerId, job: Job) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.running.remove(&job);
            worker.streak.clear();
        }
        if let Some(State::Leased(holder)) = self.state(job)
            && holder != id
        {
            self.revoke(holder, job);
        }
        self.set_state(job, State::Committed);
    }

    /// A failure counts only if it comes from the lease's holder.
    pub(super) fn on_failed(&mut self, id: WorkerId, job: Job, failure: Failure) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.running.remove(&job);
        }
        if self.state(job) != Some(State::Leased(id)) {
            return;
        }
        match failure {
            Failure::Released => self.set_state(job, State::Queued),
            Failure::StoreAway(_) => self.set_state(job, State::Paused { until: self.now + PAUSE }),
            Failure::Damaged(input) => {
                self.set_state(job, State::Paused { until: self.now + PAUSE });
                self.effects.push(Effect::Repair { job, task: self.jobs[&job].task.clone(), input });
            }
            Failure::Transient(cause) => self.count_failure(id, job, cause),
            Failure::Permanent(cause) => self.give_up(job, cause),
        }
    }

    fn count_failure(&mut self, id: WorkerId, job: Job, cause: String) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.streak.insert(job.key);
            if worker.streak.len() >= STREAK_LIMIT {
                worker.streak.clear();
                worker.aside_until = self.now + SET_ASIDE;
            }
        }
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        entry.failures += 1;
        let number = entry.failures;
        self.effects.push(Effect::Count { job, number, cause: cause.clone() });
        if number >= FAILURE_LIMIT {
            self.give_up(job, format!("{cause} (tried {number} times)"));
        } else {
            self.set_state(job, State::Paused { until: self.now + PAUSE * 2u32.pow(number - 1) });
        }
    }

    fn give_up(&mut self, job: Job, cause: String) {
        self.set_state(job, State::GivenUp);
        self.effects.push(Effect::GiveUp { job, cause });
    }

    pub(super) fn on_appetite(&mut self, id: WorkerId, tasks: usize) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.appetite = tasks;
        }
    }

    pub(super) fn on_draining(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.draining = true;
        }
    }

    pub(super) fn on_lost(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.remove(&id) else { return };
        for (job, lease) in worker.running {
            let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.state == State::Leased(id)) else {
                continue;
            };
            // A worker that said it was leaving was not killed by its tasks, and none is by one that only waits.
            entry.deaths += u32::from(!worker.draining && !entry.line.needs.makes_calls());
            if lease.alone && entry.deaths >= DEATH_LIMIT {
                self.give_up(
                    job,
                    format!("{DEATH_LIMIT} workers died running it, also when it ran alone; it may need more memory"),
                );
            } else {
                self.set_state(job, State::Queued);
            }
        }
    }

    pub(super) fn on_tick(&mut self) {
        let now = self.now;
        let silent = self.workers.iter().filter(|(_, worker)| now - worker.heard > SILENCE_LIMIT);
        for worker in silent.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.effects.push(Effect::Disconnect { worker });
            self.on_lost(worker);
        }
        let leases =
            self.workers.iter().flat_map(|(id, worker)| worker.running.iter().map(|(job, lease)| (*id, *job, lease)));
        let stalled = leases.filter(|(_, _, lease)| !lease.revoked && now - lease.moved > STALL_LIMIT);
        for (worker, job) in stalled.map(|(worker, job, _)| (worker, job)).collect::<Vec<_>>() {
            self.revoke(worker, job);
            if self.state(job) == Some(State::Leased(worker)) {
                self.count_failure(
                    worker,
                    job,
                    format!("it made no progress for {} minutes", STALL_LIMIT.as_secs() / 60),
                );
            }
        }
        let rested =
            self.jobs.iter().filter(|(_, entry)| matches!(entry.state, State::Paused { until } if until <= now));
        for job in rested.map(|(job, _)| *job).collect::<Vec<_>>() {
            self.set_state(job, State::Queued);
        }
    }
}
