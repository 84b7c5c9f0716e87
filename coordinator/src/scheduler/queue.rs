//! A study's waiting jobs, in a line for each kind of place: the longest path first, then in the order of planning.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use twinset_common::{Digest, Job, Resource, Task};

use super::state::Entry;

type Rank = (Reverse<u32>, u64, Job);

/// Jobs that could take each other's place on a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub needs: Resource,
    pub service: Option<Digest>,
    /// Only for a worker's own server, which keeps to one mode.
    mode: Option<Digest>,
    pub pinned: bool,
}

impl Line {
    pub fn of(task: &Task) -> Self {
        let (llm, needs) = (task.hints.llm.as_deref(), task.needs);
        let own = llm.filter(|_| needs == Resource::Llm);
        let (service, mode) = (llm.map(|llm| llm.service.digest()), own.map(|llm| Digest::of(&llm.mode)));
        Self { needs, service, mode, pinned: own.is_some_and(|llm| llm.pinned) }
    }

    pub fn uses_gpu(self) -> bool {
        matches!(self.needs, Resource::Gpu | Resource::Llm)
    }
}

#[derive(Default)]
pub(super) struct Queue(BTreeMap<Line, BTreeSet<Rank>>);

fn rank(job: Job, entry: &Entry) -> Rank {
    (Reverse(entry.task.hints.path), entry.arrival, job)
}

impl Queue {
    pub fn insert(&mut self, job: Job, entry: &Entry) {
        self.0.entry(entry.line).or_default().insert(rank(job, entry));
    }

    pub fn remove(&mut self, job: Job, entry: &Entry) {
        self.0.entry(entry.line).or_default().remove(&rank(job, entry));
    }

    /// Each line that has jobs, and how many.
    pub fn lines(&self) -> impl Iterator<Item = (Line, usize)> {
        self.0.iter().map(|(line, jobs)| (*line, jobs.len())).filter(|(_, count)| *count > 0)
    }

    pub fn jobs(&self, line: Line) -> impl Iterator<Item = Job> {
        self.0.get(&line).into_iter().flatten().map(|(_, _, job)| *job)
    }
}
