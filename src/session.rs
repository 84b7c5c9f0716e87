//! One command's dealings with the engine: take the inputs in, find or become the coordinator,
//! watch the study to its end, and copy the result out.

use std::{
    net::Ipv4Addr,
    time::{Duration, SystemTime},
};

use anyhow::{Error, Result, anyhow, bail};
use twinset_common::{Digest, Endpoint, Failure, Merged, Outcome, Request, Store, StoreError, StudyId, Submission};
use twinset_coordinator::{Coordinator, Listen, Owner, Succession};
use twinset_proto::{Client, WatchRequest};
use twinset_studies::{STUDIES, gpu_name};

use crate::{
    cli::Device,
    local_workers::{Crew, LocalWorkers},
    progress::Progress,
    site::Site,
};

/// How often damaged result files are made again before the command gives up.
const REPAIRS: usize = 5;
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// What a command brings besides its study.
#[derive(Clone, Copy)]
pub enum Role {
    /// Nothing: it waits for a coordinator and its workers.
    Guest,
    /// Workers, as many as suit the study unless a number is given, and a coordinator if the store has none.
    Host { workers: Option<usize>, device: Device },
}

pub struct Session {
    site: Site,
    /// Its requests wait for a store that is away.
    pub store: Store,
    /// The same store, for what is better tried again later.
    hasty: Store,
    role: Role,
    succession: Succession,
    told_of_waiting: bool,
    serves_llm: bool,
    /// Declared before the coordinator, so that the workers hand their leases back before it stops.
    workers: Option<LocalWorkers>,
    coordinator: Option<Coordinator>,
}

impl Session {
    pub fn open(site: &Site, role: Role) -> Result<Self> {
        if let Role::Host { workers: None | Some(1..), device: Device::Cuda } = role {
            gpu_name()?;
        }
        Ok(Self::on(site.store()?, site, role))
    }

    pub fn on(hasty: Store, site: &Site, role: Role) -> Self {
        let (store, succession) = (site.patient(&hasty), Succession::default());
        Self {
            site: site.clone(),
            store,
            hasty,
            role,
            succession,
            told_of_waiting: false,
            serves_llm: false,
            workers: None,
            coordinator: None,
        }
    }

    /// Does long work with the store on another thread, so that Ctrl-C need not wait for it. `None` after `limit`.
    pub fn within<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(&Store) -> Result<T, Failure> + Send + 'static,
    ) -> Result<Option<T>> {
        let store = self.store.clone();
        let working = self.site.runtime.spawn_blocking(move || work(&store));
        let ended = self.site.wait_for(async { tokio::time::timeout(limit, working).await.ok() })?;
        ended.transpose()?.transpose().map_err(Error::msg)
    }

    pub fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T> {
        self.within(Duration::MAX, work)?.ok_or_else(|| anyhow!("it took for ever"))
    }

    pub fn submit(&mut self, study: &str, request: Request) -> Result<StudyId> {
        let (id, study) = (StudyId::random(), study.to_string());
        let Submission { study, brief, .. } =
            self.work(move |store| submit(store, id, &study, &request, SystemTime::now()))?;
        self.serves_llm = STUDIES.named(&study).is_ok_and(|study| study.needs_own_server(&brief));
        Ok(id)
    }

    /// Sees a submitted study to its end, and hands its result to `copy_out`. Also gives its failures.
    pub fn complete(
        mut self,
        id: StudyId,
        copy_out: impl Fn(&Store, &Merged) -> Result<()>,
    ) -> Result<(Merged, Vec<String>)> {
        if let Role::Host { workers: Some(0), .. } = self.role {
            tracing::info!(target: "twinset::notice", "The work is left to `twinset worker --store {}`.", self.site.location.display());
        }
        let (mut damaged, mut progress) = (Vec::new(), Progress::default());
        for _ in 0..=REPAIRS {
            let (merged, failures) = merged(self.watch(id, &damaged, &mut progress)?)?;
            let Err(error) = copy_out(&self.store, &merged) else { return Ok((merged, failures)) };
            let Some(StoreError::Damaged(_)) = error.downcast_ref() else { return Err(error) };
            let files = merged.files.values().map(|file| file.digest);
            damaged = files.filter(|digest| !self.store.is_sound(*digest).unwrap_or(false)).collect();
        }
        Err(anyhow!("a result in the store is damaged and could not be made again; run the same command once more"))
    }

    /// Makes a call to the store's coordinator. `None`, after a short pause, if there is none or it goes away.
    pub fn call<T>(&mut self, call: impl AsyncFnOnce(Client) -> Option<T>) -> Result<Option<T>> {
        if let Some(owner) = self.find_owner()? {
            if let (None, Role::Host { workers: count @ (None | Some(1..)), device }) = (&self.workers, self.role) {
                self.workers =
                    Some(LocalWorkers::start(&self.site, Crew::for_command(count, device, self.serves_llm))?);
            }
            let workers_gone = async {
                match &mut self.workers {
                    Some(workers) => workers.all_gone().await.err().unwrap_or(anyhow!("the workers have stopped")),
                    None => std::future::pending().await,
                }
            };
            let calling = async { call(connect(&owner).await?).await };
            let answer = self.site.wait_for(async {
                tokio::select! {
                    error = workers_gone => Err(error),
                    answer = calling => Ok(answer),
                }
            })??;
            if answer.is_some() {
                return Ok(answer);
            }
        }
        self.site.pause(LOOK_AGAIN)?;
        Ok(None)
    }

    pub fn tell_of_waiting(&mut self) {
        if !std::mem::replace(&mut self.told_of_waiting, true) {
            let plan =
                if let Role::Guest = self.role { "waiting for one" } else { "taking over once it is surely gone" };
            tracing::info!(target: "twinset::notice", "No coordinator of this store answers; {plan}.");
        }
    }

    /// Follows the study from one coordinator to the next until it has an outcome.
    fn watch(&mut self, id: StudyId, damaged: &[Digest], progress: &mut Progress) -> Result<Outcome> {
        let request =
            WatchRequest { study_id: id.to_string(), damaged: damaged.iter().map(Digest::to_string).collect() };
        loop {
            let ended = self.call(async |client| follow(client, request.clone(), progress).await)?.is_some();
            // The study may also have ended with the last coordinator, or been cancelled without one.
            if let Some(outcome) = self.store.outcome(id)?.filter(|_| ended || damaged.is_empty()) {
                return Ok(outcome);
            }
            if let Some(cause) = self.store.cancellation(id)? {
                bail!("the study did not finish: {cause}");
            }
            self.tell_of_waiting();
        }
    }

    /// The store's owner, which a host becomes if there is none.
    fn find_owner(&mut self) -> Result<Option<Endpoint>> {
        match (self.succession.look(&self.store)?, self.role) {
            (Owner::Present(endpoint), _) => Ok(endpoint),
            (Owner::Vacant { .. }, Role::Guest) => Ok(None),
            (Owner::Vacant { next_epoch }, Role::Host { .. }) => {
                let listen = Listen { interface: Ipv4Addr::LOCALHOST.into(), host: None };
                match Coordinator::start(&self.hasty, STUDIES, next_epoch, &listen, &self.site.runtime) {
                    Err(twinset_coordinator::Error::Store(error)) => tracing::warn!("{error}"),
                    started => self.coordinator = started?,
                }
                Ok(self.coordinator.as_ref().map(|coordinator| coordinator.endpoint.clone()))
            }
        }
    }
}

/// Takes a study's inputs in, and records its submission.
pub fn submit(
    store: &Store,
    id: StudyId,
    study: &str,
    request: &Request,
    time: SystemTime,
) -> Result<Submission, Failure> {
    let study = STUDIES.named(study)?;
    store.safe_from_collection(|| {
        let submission = Submission { study: study.name().into(), brief: study.take_in(request, store)?, time };
        store.submit(id, &submission)?;
        Ok(submission)
    })
}

pub async fn connect(owner: &Endpoint) -> Option<Client> {
    twinset_proto::connect(&owner.address, &owner.certificate, &owner.token).await.ok()
}

/// An outcome's result and failures, or an error if it has no result.
pub fn merged(Outcome { merged, failures }: Outcome) -> Result<(Merged, Vec<String>)> {
    let merged = merged.ok_or_else(|| anyhow!("the study failed:\n  {}", failures.join("\n  ")))?;
    Ok((merged, failures))
}

/// Shows progress until the study ends. `None` if the coordinator goes away first.
async fn follow(mut client: Client, request: WatchRequest, progress: &mut Progress) -> Option<()> {
    let mut updates = client.watch(request).await.ok()?.into_inner();
    loop {
        let update = updates.message().await.ok()??;
        progress.show(&update.stages);
        if update.ended {
            return Some(());
        }
    }
}
