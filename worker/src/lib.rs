//! The worker: it finds the coordinator through the store, and runs leased tasks in its slots.

mod attempt;
mod cache;
mod link;
mod llm;
mod slots;

use std::time::{Duration, Instant};

use twinset_common::{Store, Studies, retry};

use crate::{link::Link, slots::Slots};

/// With no coordinator for this long, a worker checkpoints and leaves, which frees its GPU.
pub const ORPHAN_LIMIT: Duration = Duration::from_secs(10 * 60);
/// How long stopping tasks get to save their checkpoints.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(20);

pub struct Config {
    pub name: String,
    /// How many tasks run at once.
    pub slots: usize,
    /// The processor's description, for manifests.
    pub cpu: String,
    /// The GPU's, if this worker has one.
    pub gpu: Option<String>,
    /// Hands back the GPU memory that Candle has kept.
    pub release_gpu: fn(),
    /// Whether it may start a language model's server.
    pub serves_llm: bool,
    /// The Slurm job that it runs in, if any.
    pub slurm_job: Option<String>,
    /// The longest that a task should go without a checkpoint.
    pub checkpoint_every: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no coordinator for {} minutes", ORPHAN_LIMIT.as_secs() / 60)]
    Orphaned,
    #[error("the coordinator refused this worker: {0}")]
    Refused(String),
    #[error("task `{0}` does not stop, and only ending this worker frees its slot")]
    Stuck(String),
    /// Another worker in its place would fare no better.
    #[error("{0}")]
    Unfit(String),
}

/// Works until `stop` resolves, then lets its tasks checkpoint and hands them back.
pub async fn work(store: Store, studies: Studies, config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let mut slots = Slots::new(store.clone(), studies, config);
    let mut link = None;
    let result = tokio::select! {
        error = serve(&store, &mut slots, &mut link) => Err(error),
        () = stop => Ok(()),
    };
    slots.stop_all();
    tokio::time::timeout(DRAIN_LIMIT, link::drain(link, &mut slots)).await.ok();
    slots.desk().close().await;
    result
}

/// Goes from one coordinator to the next. Tasks keep running in between.
async fn serve(store: &Store, slots: &mut Slots, link: &mut Option<Link>) -> Error {
    let mut epoch = 0;
    loop {
        let (since, mut pauses) = (Instant::now(), retry::pauses(ORPHAN_LIMIT));
        let joined = loop {
            match Link::join(store, &mut epoch, slots).await {
                Ok(joined) => break joined,
                Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                    return Error::Refused(status.message().into());
                }
                Err(status) => tracing::debug!("no coordinator after {:.0?}: {}", since.elapsed(), status.message()),
            }
            let Some(pause) = pauses.next() else { return Error::Orphaned };
            tokio::time::sleep(pause).await;
        };
        if let Err(error) = link.insert(joined).serve(slots).await {
            return error;
        }
        *link = None;
        tracing::info!("lost the coordinator; looking for the next");
    }
}
