//! One store's coordinator jobs, each of which queues the next, and the folder with their scripts and logs.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use twinset_common::{Digest, Store};

use super::{Error, Order, Report, Slurm, SlurmJob};

/// This many starts in a row without progress end the chain.
pub const START_LIMIT: u32 = 3;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    /// Every job's name begins with it.
    pub name: String,
    /// On a file system that the nodes share.
    pub folder: PathBuf,
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::File { path: path.into(), source }
}

impl Chain {
    /// The store's id follows from its place, so a copy of a store never touches the original's jobs.
    pub fn name_for(store: &Path) -> String {
        format!("twinset-{:.10}", Digest::of(store.as_os_str().as_encoded_bytes()))
    }

    pub fn coordinator_name(&self) -> String {
        format!("{}-coordinator", self.name)
    }

    pub fn worker_name(&self, pool: &str) -> String {
        format!("{}-worker-{pool}", self.name)
    }

    pub fn coordinator_script(&self) -> PathBuf {
        self.folder.join("coordinator.sbatch")
    }

    pub fn worker_script(&self, pool: &str) -> PathBuf {
        self.folder.join(format!("worker-{pool}.sbatch"))
    }

    /// `coordinator` or `worker`.
    pub fn role(&self, job: &SlurmJob) -> &'static str {
        if job.name == self.coordinator_name() { "coordinator" } else { "worker" }
    }

    pub fn log(&self, job: &SlurmJob) -> PathBuf {
        self.folder.join(format!("{}-{}.log", self.role(job), job.id))
    }

    /// Writes a file of the folder whole, since a job may read or run it at any moment.
    pub fn write(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let draft = self.folder.join(format!(".{}", uuid::Uuid::new_v4()));
            let mut file = fs::File::options().write(true).create_new(true).mode(0o700).open(&draft)?;
            let written = file.write_all(content).and_then(|()| file.sync_all());
            drop(file);
            written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
        };
        write().map_err(unusable(path))
    }

    /// Where a copy of a binary is kept, so that installing another changes no job. Only with `copy` is it made.
    pub fn pin(&self, binary: &Path, copy: bool) -> Result<PathBuf, Error> {
        let content = fs::read(binary).map_err(unusable(binary))?;
        let pinned = self.folder.join(format!("twinset-{:.10}", Digest::of(&content)));
        if copy && !pinned.exists() {
            self.write(&pinned, &content)?;
        }
        Ok(pinned)
    }

    /// Queues a coordinator job unless one is waiting, and gives the id of the one that is.
    pub fn extend(&self, slurm: &Slurm, jobs: &[SlurmJob]) -> Result<String, Error> {
        match jobs.iter().find(|job| job.name == self.coordinator_name() && job.is_pending()) {
            Some(waiting) => Ok(waiting.id.clone()),
            None => slurm.submit(&self.coordinator_script(), &self.coordinator_name()),
        }
    }

    /// Queues a coordinator job in place of any that waits, which has an older script and environment.
    pub fn renew(&self, slurm: &Slurm) -> Result<String, Error> {
        let (jobs, name) = (slurm.jobs(&self.name)?, self.coordinator_name());
        let id = slurm.submit(&self.coordinator_script(), &name)?;
        // Should this fail, the older job only runs first.
        slurm.cancel(jobs.iter().filter(|job| job.name == name && job.is_pending()).map(|job| &job.id)).ok();
        Ok(id)
    }

    /// Ends the chain and says so, unless an order came meanwhile. `twinset slurm` places its order before it queues
    /// a job, and this looks for orders after it has cancelled them, so no order is left without a job.
    pub fn wind_up(
        &self,
        store: &Store,
        slurm: &Slurm,
        own_job: Option<&str>,
        mut lines: Vec<String>,
    ) -> Result<bool, Error> {
        self.cancel_jobs(slurm, own_job)?;
        let orders = store.slurm_orders::<Order>()?;
        if orders.iter().any(|(_, order)| !order.closed) {
            return self.extend(slurm, &slurm.jobs(&self.name)?).map(|_| false);
        }
        lines.insert(0, "not submitting: no study is left".into());
        store.put_slurm_report(&Report { chain: self.clone(), lines })?;
        orders.iter().try_for_each(|(id, _)| store.remove_slurm_order(*id))?;
        Ok(true)
    }

    /// Those that wait go first, or the end of one would start the next.
    fn cancel_jobs(&self, slurm: &Slurm, spared: Option<&str>) -> Result<(), Error> {
        for only_pending in [true, false] {
            let jobs = slurm.jobs(&self.name)?;
            let live = jobs.iter().filter(|job| !job.has_ended() && (job.is_pending() || !only_pending));
            slurm.cancel(live.map(|job| &job.id).filter(|id| Some(id.as_str()) != spared))?;
        }
        Ok(())
    }

    /// The count is a file, so that starts which never reach the store are counted too.
    pub fn fruitless_starts(&self) -> u32 {
        self.count("starts")
    }

    pub fn set_fruitless_starts(&self, count: u32) -> Result<(), Error> {
        self.set_count("starts", count)
    }

    /// A pool's failed tries in a row. They outlast a coordinator job, or each would begin them anew.
    pub fn setbacks(&self, pool: &str) -> u32 {
        self.count(&format!("setbacks-{pool}"))
    }

    pub fn set_setbacks(&self, pool: &str, count: u32) -> Result<(), Error> {
        if count == self.setbacks(pool) { Ok(()) } else { self.set_count(&format!("setbacks-{pool}"), count) }
    }

    fn count(&self, name: &str) -> u32 {
        fs::read_to_string(self.folder.join(name)).ok().and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    fn set_count(&self, name: &str, count: u32) -> Result<(), Error> {
        self.write(&self.folder.join(name), count.to_string().as_bytes())
    }
}
