//! One command's dealings with the engine: take the inputs in, find or become the coordinator,
//! watch the study to its end, and copy the result out.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    pin::Pin,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use twinset_common::{Digest, Endpoint, Merged, Request, Store, StoreError, StudyId, Submission};
use twinset_coordinator::{Coordinator, Owner, Succession};
use twinset_proto::{Outcome, WatchRequest};
use twinset_studies::{STUDIES, gpu_name};

use crate::{
    cli::{Device, LocalArgs},
    local_workers::LocalWorkers,
    progress::Progress,
};

/// How often damaged result files are made again before the command gives up.
const REPAIRS: usize = 5;
const LOOK_AGAIN: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Stopped. The work so far is kept, and the same command goes on from here.")
    }
}

pub struct Finished {
    pub table: String,
    pub failures: Vec<String>,
}

/// Resolves on Ctrl-C or TERM, which from this call on no longer end the process by themselves.
pub fn stop_signal(runtime: &Runtime) -> Result<impl Future<Output = ()> + use<>> {
    let _inside = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub struct Session<'a> {
    runtime: &'a Runtime,
    store: Store,
    folder: PathBuf,
    local: LocalArgs,
    stop: Pin<Box<dyn Future<Output = ()>>>,
    /// Declared before the coordinator, so that the workers hand their leases back before it stops.
    workers: Option<LocalWorkers>,
    coordinator: Option<Coordinator>,
}

impl<'a> Session<'a> {
    pub fn open(folder: &Path, local: LocalArgs, runtime: &'a Runtime) -> Result<Self> {
        if local.device == Device::Cuda && local.local_workers > 0 {
            gpu_name()?;
        }
        let (store, stop) = (Store::open(folder, runtime.handle().clone())?, Box::pin(stop_signal(runtime)?));
        Ok(Self { runtime, store, folder: folder.into(), local, stop, workers: None, coordinator: None })
    }

    /// Runs a study, and hands its result to `copy_out`.
    pub fn complete(
        mut self,
        study: &str,
        request: Request,
        copy_out: impl Fn(&Store, &Merged) -> Result<()>,
    ) -> Result<Finished> {
        let (study, store) = (STUDIES.named(study).map_err(anyhow::Error::msg)?, self.store.clone());
        let taking_in = self.runtime.spawn_blocking(move || study.take_in(&request, &store));
        let brief = self.wait_for(taking_in)??.map_err(anyhow::Error::msg)?;
        let id = self.store.submit(&Submission { study: study.name().into(), brief })?;
        if self.local.local_workers == 0 {
            tracing::info!(target: "notice", "The work is left to `twinset worker --store {}`.", self.folder.display());
        }
        let (mut damaged, mut progress) = (Vec::new(), Progress::default());
        for _ in 0..=REPAIRS {
            let Outcome { merged, failures } = self.watch(id, &damaged, &mut progress)?;
            if merged.is_empty() {
                bail!("the study failed:\n  {}", failures.join("\n  "));
            }
            let merged: Merged = serde_json::from_slice(&merged)?;
            let Err(error) = copy_out(&self.store, &merged) else {
                return Ok(Finished { table: merged.table, failures });
            };
            let Some(StoreError::Damaged(_)) = error.downcast_ref() else { return Err(error) };
            damaged = merged
                .files
                .values()
                .map(|file| file.digest)
                .filter(|digest| self.store.blob(*digest).is_err())
                .collect();
        }
        Err(anyhow!("a result in the store is damaged and could not be made again; run the same command once more"))
    }

    /// Waits for a future, unless the user or the workers give up first.
    fn wait_for<T>(&mut self, future: impl Future<Output = T>) -> Result<T> {
        let workers_gone = async {
            match &mut self.workers {
                Some(workers) => workers.all_gone().await,
                None => std::future::pending().await,
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = &mut self.stop => Err(Interrupted.into()),
                error = workers_gone => Err(error),
                value = future => Ok(value),
            }
        })
    }

    /// Follows the study from one coordinator to the next until it has an outcome.
    fn watch(&mut self, id: StudyId, damaged: &[Digest], progress: &mut Progress) -> Result<Outcome> {
        let (mut succession, mut told) = (Succession::default(), false);
        let request =
            WatchRequest { study_id: id.to_string(), damaged: damaged.iter().map(Digest::to_string).collect() };
        loop {
            if let Some(owner) = self.find_owner(&mut succession)? {
                if self.workers.is_none() && self.local.local_workers > 0 {
                    self.workers = Some(LocalWorkers::start(&self.folder, self.local, self.runtime.handle())?);
                }
                if let Some(outcome) = self.wait_for(follow(&owner, request.clone(), progress))? {
                    return Ok(outcome);
                }
                if !std::mem::replace(&mut told, true) {
                    tracing::info!(target: "notice", "The store's coordinator does not answer; taking over once it is surely gone.");
                }
            }
            self.wait_for(async { tokio::time::sleep(LOOK_AGAIN).await })?;
        }
    }

    /// The store's owner, which this process becomes if there is none.
    fn find_owner(&mut self, succession: &mut Succession) -> Result<Option<Endpoint>> {
        match succession.look(&self.store) {
            Ok(Owner::Present(endpoint)) => Ok(endpoint),
            Ok(Owner::Vacant { next_epoch }) => {
                self.coordinator = Coordinator::start(
                    &self.store,
                    STUDIES,
                    next_epoch,
                    Ipv4Addr::LOCALHOST.into(),
                    self.runtime.handle(),
                )?;
                Ok(self.coordinator.as_ref().map(|coordinator| coordinator.endpoint.clone()))
            }
            Err(error) => {
                tracing::warn!("{error}");
                Ok(None)
            }
        }
    }
}

/// `None` if the coordinator cannot be reached, or goes away.
async fn follow(owner: &Endpoint, request: WatchRequest, progress: &mut Progress) -> Option<Outcome> {
    let mut client = twinset_proto::connect(&owner.address, &owner.certificate, &owner.token).await.ok()?;
    let mut updates = client.watch(request).await.ok()?.into_inner();
    loop {
        let update = updates.message().await.ok()??;
        progress.show(&update.stages);
        if update.outcome.is_some() {
            return update.outcome;
        }
    }
}
