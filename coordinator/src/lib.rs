//! The coordinator: it plans studies, leases their tasks to workers, and merges the results.
//!
//! Three parts talk over channels. The [`scheduler`] decides and does no I/O; the dispatcher feeds
//! it events and carries out its effects; the planning thread reads the store and asks the studies.

mod dispatcher;
mod door;
pub mod overview;
mod ownership;
mod planning;
pub mod scheduler;
mod server;
mod service;
pub mod slurm;

pub use ownership::{Owner, Succession};
pub use planning::{Collection, Explanation, explain, survey};
pub use server::{Coordinator, Listen};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] twinset_common::StoreError),
    #[error("the coordinator cannot listen: {0}")]
    Listen(#[from] std::io::Error),
    #[error("the coordinator cannot make its certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("the coordinator cannot set up TLS: {0}")]
    Tls(#[from] tokio_rustls::rustls::Error),
    #[error("nothing was removed, since this build cannot tell what the study {0} needs: {1}")]
    UnknownNeeds(twinset_common::StudyId, String),
}
