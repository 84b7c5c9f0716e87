//! Manifests: the first to be created for a job wins, until it is voided.

use super::{Result, Store, StoreError, to_json};
use crate::{Job, Manifest, TaskKey};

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
}
