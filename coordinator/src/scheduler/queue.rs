//! A study's waiting jobs: the longest path first, then in the order of planning.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use twinset_common::{Job, Resource};

use super::state::Entry;

type Rank = (Reverse<u32>, u64, Job);

#[derive(Default)]
pub(super) struct Queue(BTreeMap<Resource, BTreeSet<Rank>>);

fn rank(job: Job, entry: &Entry) -> Rank {
    (Reverse(entry.task.hints.path), entry.arrival, job)
}

impl Queue {
    pub fn insert(&mut self, job: Job, entry: &Entry) {
        self.0.entry(entry.task.needs).or_default().insert(rank(job, entry));
    }

    pub fn remove(&mut self, job: Job, entry: &Entry) {
        self.0.entry(entry.task.needs).or_default().remove(&rank(job, entry));
    }

    pub fn len(&self, needs: Resource) -> usize {
        self.0.get(&needs).map_or(0, BTreeSet::len)
    }

    pub fn jobs(&self, needs: Resource) -> impl Iterator<Item = Job> {
        self.0.get(&needs).into_iter().flatten().map(|(_, _, job)| *job)
    }
}
