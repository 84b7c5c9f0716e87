//! One stream to one coordinator. It runs on the async runtime, which no computation shares,
//! so heartbeats cannot be starved.

use std::time::Duration;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};
use twinset_common::{Failure, Job, Store, StoreError, TaskKey};
use twinset_proto::{
    Appetite, Committed, Draining, Failed, FromWorker, Heartbeat, Hello, JobId, LeaseProgress, ToWorker, failed::Kind,
    from_worker::Message, to_worker,
};

use crate::{
    Error,
    slots::{Ended, Slots},
};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A server's limit can grow fourfold within one call's time, and the leases must keep up.
const APPETITE_EVERY: Duration = Duration::from_millis(20);

pub struct Link {
    outbox: UnboundedSender<FromWorker>,
    inbox: Streaming<ToWorker>,
}

impl Link {
    /// Joins the store's owner, unless its epoch is below one that this worker has served.
    pub async fn join(store: &Store, served: &mut u64, slots: &Slots) -> Result<Self, Status> {
        let store = store.clone();
        let owner =
            tokio::task::spawn_blocking(move || -> Result<_, StoreError> { store.endpoint(store.highest_epoch()?) })
                .await;
        let owner = owner.map_err(unavailable)?.map_err(unavailable)?.filter(|owner| owner.epoch >= *served);
        let owner = owner.ok_or_else(|| unavailable("the store has no owner"))?;
        let mut client = twinset_proto::connect(&owner.address, &owner.certificate, &owner.token).await?;
        let config = slots.config();
        let hello = Hello {
            name: config.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            slots: config.slots as u32,
            has_gpu: config.gpu.is_some(),
            running: slots.running().map(|(job, ..)| id(job)).collect(),
            slurm_job: config.slurm_job.clone(),
            serves_llm: config.serves_llm,
        };
        let (outbox, messages) = mpsc::unbounded_channel();
        outbox.send(FromWorker { message: Some(Message::Hello(hello)) }).map_err(unavailable)?;
        let inbox = client.work(UnboundedReceiverStream::new(messages)).await?.into_inner();
        *served = owner.epoch;
        Ok(Self { outbox, inbox })
    }

    /// Returns when the stream ends.
    pub async fn serve(&mut self, slots: &mut Slots) -> Result<(), Error> {
        let mut heartbeats = tokio::time::interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut appetite, mut next_look) = (1, tokio::time::Instant::now());
        loop {
            tokio::select! {
                message = self.inbox.message() => {
                    if message.ok().flatten().and_then(|message| obey(message, slots)).is_none() {
                        return Ok(());
                    }
                }
                Some(ended) = slots.next_ended() => {
                    self.report(ended);
                    slots.check_fit()?;
                }
                () = tokio::time::sleep_until(next_look), if slots.makes_calls() => {
                    if std::mem::replace(&mut appetite, slots.appetite()) != appetite {
                        self.send(Message::Appetite(Appetite { tasks: appetite }));
                    }
                    next_look = tokio::time::Instant::now() + APPETITE_EVERY;
                }
                _ = heartbeats.tick() => {
                    slots.check_fit()?;
                    let leases = slots.running().map(|(job, label, signals)| {
                        let (ticks, fraction, checkpoints) = signals.progress();
                        LeaseProgress { job: Some(id(job)), ticks, fraction, checkpoints, label: label.into() }
                    });
                    self.send(Message::Heartbeat(Heartbeat { leases: leases.collect() }));
                }
            }
        }
    }

    /// A lost report costs nothing: the job is leased again and its manifest is found.
    fn send(&self, message: Message) {
        self.outbox.send(FromWorker { message: Some(message) }).ok();
    }

    fn report(&self, (job, result): Ended) {
        let job = Some(id(job));
        self.send(match result {
            Ok(manifest) => {
                Message::Committed(Committed { job, manifest: serde_json::to_vec(&manifest).unwrap_or_default() })
            }
            Err(failure) => {
                let (kind, cause) = match failure {
                    Failure::Released => (Kind::Released, String::new()),
                    Failure::StoreAway(cause) => (Kind::StoreAway, cause),
                    Failure::Damaged(digest) => (Kind::Damaged, digest.to_string()),
                    Failure::Transient(cause) => (Kind::Transient, cause),
                    Failure::Permanent(cause) => (Kind::Permanent, cause),
                };
                Message::Failed(Failed { job, kind: kind.into(), cause })
            }
        });
    }
}

/// Waits for the stopping tasks, and hands each back if there is a coordinator to take it.
pub async fn drain(link: Option<Link>, slots: &mut Slots) {
    link.iter().for_each(|link| link.send(Message::Draining(Draining {})));
    while slots.running().next().is_some() {
        if let (Some(ended), Some(link)) = (slots.next_ended().await, &link) {
            link.report(ended);
        }
    }
    if let Some(Link { outbox, mut inbox }) = link {
        // The coordinator closes its side once it has read everything.
        drop(outbox);
        while let Ok(Some(_)) = inbox.message().await {}
    }
}

/// `None` for a message that makes no sense, which ends the stream.
fn obey(message: ToWorker, slots: &mut Slots) -> Option<()> {
    let job = |id: JobId| Some(Job { key: TaskKey(id.key.parse().ok()?), generation: id.generation });
    match message.message? {
        to_worker::Message::Lease(lease) => slots.start(job(lease.job?)?, serde_json::from_slice(&lease.task).ok()?),
        to_worker::Message::Revoke(id) => slots.stop(job(id)?),
    }
    Some(())
}

fn id(job: Job) -> JobId {
    JobId { key: job.key.to_string(), generation: job.generation }
}

fn unavailable(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}
