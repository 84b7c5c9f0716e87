//! Manifests: the first to be created for a job wins, until it is voided.

use std::collections::HashSet;

use super::{Result, Store, StoreError, requests::fan_out, to_json};
use crate::{Job, Manifest, TaskKey};

/// For this many tasks, listing every commit costs less than asking about each.
const LIST_FROM: usize = 1000;

impl Store {
    /// Commits a job and returns the winning manifest, which may be another attempt's.
    pub fn commit(&self, job: Job, manifest: &Manifest) -> Result<Manifest> {
        self.create_json(&format!("commits/{job}"), manifest)
    }

    pub fn manifest(&self, job: Job) -> Result<Option<Manifest>> {
        self.get_json(&format!("commits/{job}"))
    }

    /// Withdraws a commit, so that its task runs again as the next generation.
    pub fn void(&self, job: Job, cause: &str) -> Result<()> {
        self.put(&format!("voids/{job}"), to_json(&cause)?)
    }

    /// A task's live generation, with its manifest if it has committed.
    pub fn current(&self, key: TaskKey) -> Result<(Job, Option<Manifest>)> {
        let mut job = Job { key, generation: 0 };
        loop {
            if self.get(&format!("voids/{job}"))?.is_none() {
                match self.manifest(job) {
                    Err(error @ StoreError::Unreadable { .. }) => self.void(job, &error.to_string())?,
                    found => return Ok((job, found?)),
                }
            }
            job.generation += 1;
        }
    }

    /// [`Self::current`] for many tasks at once.
    pub fn current_of_all(&self, keys: &[TaskKey]) -> Result<Vec<(Job, Option<Manifest>)>> {
        if keys.len() < LIST_FROM {
            return fan_out(keys, self.requests_at_once(), |key| self.current(*key));
        }
        let (committed, voided) = (self.keys_under("commits")?, self.keys_under("voids")?);
        fan_out(keys, self.requests_at_once(), |key| {
            let job = Job { key: *key, generation: 0 };
            match (voided.contains(key), committed.contains(key)) {
                (false, false) => Ok((job, None)),
                (false, true) => self.manifest(job).map(|manifest| (job, manifest)).or_else(|_| self.current(*key)),
                (true, _) => self.current(*key),
            }
        })
    }

    pub(super) fn keys_under(&self, prefix: &str) -> Result<HashSet<TaskKey>> {
        Ok(self.inventory(prefix)?.iter().filter_map(|object| object.subject().map(TaskKey)).collect())
    }
}
