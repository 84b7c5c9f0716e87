//! One command's dealings with the engine: take the inputs in, find or become the coordinator,
//! watch the study to its end, and copy the result out.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    pin::Pin,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, bail};
use tokio::runtime::Runtime;
use twinset_common::{Digest, Endpoint, Merged, Outcome, Request, Store, StoreError, StudyId, Submission};
use twinset_coordinator::{Coordinator, Listen, Owner, Succession};
use twinset_proto::WatchRequest;
use twinset_studies::{STUDIES, gpu_name};

use crate::{
    cli::Device,
    local_workers::LocalWorkers,
    progress::Progress,
    signals::{Interrupted, stop_signal},
};

/// How often damaged result files are made again before the command gives up.
const REPAIRS: usize = 5;
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What a command brings besides its study.
#[derive(Clone, Copy)]
pub enum Role {
    /// Nothing: it waits for a coordinator and its workers.
    Guest,
    /// This many workers, and a coordinator if the store has none.
    Host { workers: usize, device: Device },
}

pub struct Session<'a> {
    runtime: &'a Runtime,
    pub store: Store,
    folder: PathBuf,
    role: Role,
    stop: Pin<Box<dyn Future<Output = ()>>>,
    /// Declared before the coordinator, so that the workers hand their leases back before it stops.
    workers: Option<LocalWorkers>,
    coordinator: Option<Coordinator>,
}

impl<'a> Session<'a> {
    pub fn open(folder: &Path, role: Role, runtime: &'a Runtime) -> Result<Self> {
        if let Role::Host { workers: 1.., device: Device::Cuda } = role {
            gpu_name()?;
        }
        let (store, stop) = (Store::open(folder, runtime.handle().clone())?, Box::pin(stop_signal(runtime)?));
        Ok(Self { runtime, store, folder: folder.into(), role, stop, workers: None, coordinator: None })
    }

    pub fn take_in(&mut self, study: &str, request: Request) -> Result<Submission> {
        let (study, store, time) =
            (STUDIES.named(study).map_err(anyhow::Error::msg)?, self.store.clone(), SystemTime::now());
        let taking_in = self.runtime.spawn_blocking(move || study.take_in(&request, &store));
        let brief = self.wait_for(taking_in)??.map_err(anyhow::Error::msg)?;
        Ok(Submission { study: study.name().into(), brief, time })
    }

    /// Sees a submitted study to its end, and hands its result to `copy_out`. Also gives its failures.
    pub fn complete(
        mut self,
        id: StudyId,
        copy_out: impl Fn(&Store, &Merged) -> Result<()>,
    ) -> Result<(Merged, Vec<String>)> {
        if let Role::Host { workers: 0, .. } = self.role {
            tracing::info!(target: "twinset::notice", "The work is left to `twinset worker --store {}`.", self.folder.display());
        }
        let (mut damaged, mut progress) = (Vec::new(), Progress::default());
        for _ in 0..=REPAIRS {
            let (merged, failures) = merged(self.watch(id, &damaged, &mut progress)?)?;
            let Err(error) = copy_out(&self.store, &merged) else { return Ok((merged, failures)) };
            let Some(StoreError::Damaged(_)) = error.downcast_ref() else { return Err(error) };
            let files = merged.files.values().map(|file| file.digest);
            damaged = files.filter(|digest| self.store.blob(*digest).is_err()).collect();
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
                if let (None, Role::Host { workers: count @ 1.., device }) = (&self.workers, self.role) {
                    self.workers = Some(LocalWorkers::start(&self.folder, count, device, self.runtime.handle())?);
                }
                if let Some(outcome) = self.wait_for(follow(&owner, request.clone(), progress))? {
                    return Ok(serde_json::from_slice(&outcome)?);
                }
            }
            // The study may have ended with the last coordinator, or been cancelled without one.
            if let (true, Ok(Some(outcome))) = (damaged.is_empty(), self.store.outcome(id)) {
                return Ok(outcome);
            }
            if self.store.is_cancelled(id).unwrap_or(false) {
                bail!("the study was cancelled");
            }
            if !std::mem::replace(&mut told, true) {
                let plan =
                    if let Role::Guest = self.role { "waiting for one" } else { "taking over once it is surely gone" };
                tracing::info!(target: "twinset::notice", "No coordinator of this store answers; {plan}.");
            }
            self.wait_for(async { tokio::time::sleep(LOOK_AGAIN).await })?;
        }
    }

    /// The store's owner, which a host becomes if there is none.
    fn find_owner(&mut self, succession: &mut Succession) -> Result<Option<Endpoint>> {
        match (succession.look(&self.store), self.role) {
            (Ok(Owner::Present(endpoint)), _) => Ok(endpoint),
            (Ok(Owner::Vacant { .. }), Role::Guest) => Ok(None),
            (Ok(Owner::Vacant { next_epoch }), Role::Host { .. }) => {
                let listen = Listen { interface: Ipv4Addr::LOCALHOST.into(), host: None };
                self.coordinator =
                    Coordinator::start(&self.store, STUDIES, next_epoch, &listen, self.runtime.handle())?;
                Ok(self.coordinator.as_ref().map(|coordinator| coordinator.endpoint.clone()))
            }
            (Err(error), _) => {
                tracing::warn!("{error}");
                Ok(None)
            }
        }
    }
}

/// An outcome's result and failures, or an error if it has no result.
pub fn merged(Outcome { merged, failures }: Outcome) -> Result<(Merged, Vec<String>)> {
    let merged = merged.ok_or_else(|| anyhow!("the study failed:\n  {}", failures.join("\n  ")))?;
    Ok((merged, failures))
}

/// The outcome as JSON, or `None` if the coordinator cannot be reached or goes away.
async fn follow(owner: &Endpoint, request: WatchRequest, progress: &mut Progress) -> Option<Vec<u8>> {
    let mut client = twinset_proto::connect(&owner.address, &owner.certificate, &owner.token).await.ok()?;
    let mut updates = client.watch(request).await.ok()?.into_inner();
    loop {
        let update = updates.message().await.ok()??;
        progress.show(&update.stages);
        if !update.outcome.is_empty() {
            return Some(update.outcome);
        }
    }
}
