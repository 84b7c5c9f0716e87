//! Running on Slurm: a chain of coordinator jobs, each of which asks for worker jobs as the queue needs them.
//!
//! `twinset slurm` leaves an [`Order`] in the store and starts the [`Chain`]. In the job, a [`Foreman`] compares
//! `squeue` with the backlog, and an allocator for each kind of worker job decides what to submit and cancel.

mod allocator;
mod chain;
mod commands;
mod foreman;
mod scripts;
mod settings;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_common::{Request, Store, StoreError, StudyId};

pub use allocator::{Activity, Allocator, Decision, Limits};
pub use chain::{Chain, START_LIMIT};
pub use commands::{Slurm, SlurmJob};
pub use foreman::Foreman;
pub use scripts::Launch;
pub use settings::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{program}` failed: {cause}")]
    Command { program: &'static str, cause: String },
    #[error("in [slurm]: {0}")]
    Setting(String),
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A study that the chain is to finish.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// Its `out` is the result folder.
    pub request: Request,
    pub chain: Chain,
    /// Orders with equal scripts share their worker jobs, and so their limits.
    pub pool: String,
    pub limits: Limits,
    /// Of the Twinset that its jobs run.
    pub version: String,
    /// The result folder is written, or the study has failed or was cancelled.
    pub closed: bool,
}

impl Order {
    pub fn open(store: &Store) -> Result<Vec<(StudyId, Self)>, StoreError> {
        Ok(store.slurm_orders::<Self>()?.into_iter().filter(|(_, order)| !order.closed).collect())
    }

    /// It stays until the chain ends, since its worker jobs may serve other studies.
    pub fn close(store: &Store, id: StudyId) -> Result<(), StoreError> {
        store.slurm_order(id)?.map_or(Ok(()), |order| store.put_slurm_order(id, &Self { closed: true, ..order }))
    }
}

/// What the latest coordinator job had to say. It stays in the store after the job has ended.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub chain: Chain,
    pub lines: Vec<String>,
}
