//! The gRPC service: messages in, events and news out.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use tokio::sync::{
    mpsc::{self, UnboundedSender},
    watch,
};
use tokio_stream::{
    Stream, StreamExt,
    wrappers::{UnboundedReceiverStream, WatchStream},
};
use tonic::{Request, Response, Status, Streaming};
use twinset_common::{Failure, Job, StudyId, TaskKey};
use twinset_proto::{
    Failed, FromWorker, Hello, JobId, ListWorkersRequest, StudyUpdate, ToWorker, WatchRequest, WorkerList,
    coordinator_server::Coordinator, failed::Kind, from_worker::Message,
};

use crate::{
    dispatcher::Input,
    planning::{News, NewsSender},
    scheduler::{Event, Progress, WorkerId},
};

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub struct Service {
    pub inputs: UnboundedSender<Input>,
    pub news: NewsSender,
    pub connections: AtomicU64,
    pub roster: Roster,
}

/// The connected workers, for people to look at.
pub type Roster = Arc<Mutex<BTreeMap<WorkerId, Hello>>>;

#[tonic::async_trait]
impl Coordinator for Service {
    type WorkStream = Replies<ToWorker>;
    type WatchStream = Replies<StudyUpdate>;

    async fn work(&self, request: Request<Streaming<FromWorker>>) -> Result<Response<Self::WorkStream>, Status> {
        let mut messages = request.into_inner();
        let Some(FromWorker { message: Some(Message::Hello(hello)) }) = messages.message().await? else {
            return Err(invalid("a worker's first message must be `hello`"));
        };
        let version = env!("CARGO_PKG_VERSION");
        if hello.version != version {
            return Err(Status::failed_precondition(format!(
                "the coordinator is Twinset {version}, and this worker is {}",
                hello.version
            )));
        }
        let running = hello.running.iter().map(|id| job(Some(id.clone()))).collect::<Result<_, _>>()?;
        let worker = WorkerId(self.connections.fetch_add(1, Ordering::Relaxed));
        tracing::info!(worker = worker.0, name = hello.name, slots = hello.slots, "a worker joined");
        let (inputs, news, roster) = (self.inputs.clone(), self.news.clone(), self.roster.clone());
        let (outbox, leases) = mpsc::unbounded_channel();
        let joined = Event::Joined { worker, slots: hello.slots as usize, has_gpu: hello.has_gpu, running };
        inputs
            .send(Input::Connected(worker, outbox))
            .and_then(|()| inputs.send(Input::Event(joined)))
            .map_err(|_| stopping())?;
        tokio::spawn(async move {
            roster.lock().insert(worker, hello);
            if let Err(status) = listen(worker, messages, &inputs, &news, &roster).await {
                tracing::info!(worker = worker.0, "a worker's connection broke: {}", status.message());
            }
            roster.lock().remove(&worker);
            inputs.send(Input::Event(Event::Lost { worker })).ok();
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(leases).map(Ok))))
    }

    async fn list_workers(&self, _: Request<ListWorkersRequest>) -> Result<Response<WorkerList>, Status> {
        Ok(Response::new(WorkerList { workers: self.roster.lock().values().cloned().collect() }))
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let request = request.into_inner();
        let id = StudyId(request.study_id.parse().map_err(invalid)?);
        let damaged = request.damaged.iter().map(|digest| digest.parse()).collect::<Result<_, _>>().map_err(invalid)?;
        // A watch channel keeps only the latest update, so a slow client holds nothing up.
        let (watcher, updates) = watch::channel(StudyUpdate::default());
        self.news.send(News::Watch { id, damaged, watcher });
        Ok(Response::new(Box::pin(WatchStream::from_changes(updates).map(Ok))))
    }
}

async fn listen(
    worker: WorkerId,
    mut messages: Streaming<FromWorker>,
    inputs: &UnboundedSender<Input>,
    news: &NewsSender,
    roster: &Roster,
) -> Result<(), Status> {
    while let Some(FromWorker { message }) = messages.message().await? {
        if let (Some(Message::Heartbeat(heartbeat)), Some(listed)) = (&message, roster.lock().get_mut(&worker)) {
            listed.running = heartbeat.leases.iter().filter_map(|lease| lease.job.clone()).collect();
        }
        let (event, heard) = translate(worker, message)?;
        // The scheduler hears first: else the next plan could withdraw a job that it still thinks leased.
        inputs.send(Input::Event(event)).map_err(|_| stopping())?;
        heard.into_iter().for_each(|heard| news.send(heard));
    }
    Ok(())
}

fn translate(worker: WorkerId, message: Option<Message>) -> Result<(Event, Option<News>), Status> {
    Ok(match message {
        Some(Message::Heartbeat(heartbeat)) => {
            let (mut leases, mut fractions) = (Vec::new(), Vec::new());
            for lease in heartbeat.leases {
                let job = job(lease.job)?;
                leases.push((job, Progress { ticks: lease.ticks, checkpoints: lease.checkpoints }));
                fractions.push((job, lease.fraction));
            }
            (Event::Heartbeat { worker, leases }, Some(News::Fractions(fractions)))
        }
        Some(Message::Committed(committed)) => {
            let (job, manifest) = (job(committed.job)?, serde_json::from_slice(&committed.manifest).map_err(invalid)?);
            (Event::Committed { worker, job }, Some(News::Committed { job, manifest }))
        }
        Some(Message::Failed(failed)) => {
            (Event::Failed { worker, failure: failure(&failed)?, job: job(failed.job)? }, None)
        }
        Some(Message::Draining(_)) => (Event::Draining { worker }, None),
        Some(Message::Hello(_)) | None => return Err(invalid("an unexpected message")),
    })
}

fn job(id: Option<JobId>) -> Result<Job, Status> {
    let id = id.ok_or_else(|| invalid("a message names no job"))?;
    Ok(Job { key: TaskKey(id.key.parse().map_err(invalid)?), generation: id.generation })
}

fn failure(failed: &Failed) -> Result<Failure, Status> {
    let cause = failed.cause.clone();
    Ok(match failed.kind() {
        Kind::Transient => Failure::Transient(cause),
        Kind::Permanent => Failure::Permanent(cause),
        Kind::Released => Failure::Released,
        Kind::StoreAway => Failure::StoreAway(cause),
        Kind::Damaged => Failure::Damaged(cause.parse().map_err(invalid)?),
    })
}

fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}

fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}
