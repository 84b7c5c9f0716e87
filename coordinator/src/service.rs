//! The gRPC service: messages in, events and news out.

use std::{
    pin::Pin,
    sync::atomic::{AtomicU64, Ordering},
};

use serde_json::json;
use tokio::sync::{
    mpsc::{self, UnboundedSender},
    oneshot, watch,
};
use tokio_stream::{
    Stream, StreamExt,
    wrappers::{UnboundedReceiverStream, WatchStream},
};
use tonic::{Request, Response, Status, Streaming};
use twinset_common::{Failure, Job, StudyId, TaskKey};
use twinset_proto::{
    CollectRequest, Failed, FromWorker, JobId, Json, LookRequest, StudyUpdate, ToWorker, WatchRequest,
    coordinator_server::Coordinator, failed::Kind, from_worker::Message,
};

use crate::{
    dispatcher::Input,
    overview::{Board, RunningTask, WorkerView},
    planning::{News, NewsSender},
    scheduler::{Event, Means, Progress, WorkerId},
};

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub struct Service {
    pub inputs: UnboundedSender<Input>,
    pub news: NewsSender,
    pub connections: AtomicU64,
    pub board: Board,
}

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
        let (inputs, news, board) = (self.inputs.clone(), self.news.clone(), self.board.clone());
        let (outbox, leases) = mpsc::unbounded_channel();
        let means = Means { slots: hello.slots as usize, has_gpu: hello.has_gpu, serves_llm: hello.serves_llm };
        let joined = Event::Joined { worker, means, running };
        inputs
            .send(Input::Connected(worker, outbox))
            .and_then(|()| inputs.send(Input::Event(joined)))
            .map_err(|_| stopping())?;
        tokio::spawn(async move {
            let (name, slots, gpu, slurm_job) = (hello.name, hello.slots, hello.has_gpu, hello.slurm_job);
            board.lock().workers.insert(worker.0, WorkerView { name, slots, gpu, slurm_job, ..WorkerView::default() });
            if let Err(status) = listen(worker, messages, &inputs, &news, &board).await {
                tracing::info!(worker = worker.0, "a worker's connection broke: {}", status.message());
            }
            tracing::info!(worker = worker.0, "a worker left");
            board.lock().workers.remove(&worker.0);
            inputs.send(Input::Event(Event::Lost { worker })).ok();
        });
        Ok(Response::new(Box::pin(UnboundedReceiverStream::new(leases).map(Ok))))
    }

    async fn look(&self, _: Request<LookRequest>) -> Result<Response<Json>, Status> {
        let overview = self.board.lock().clone();
        Ok(Response::new(Json { text: json!(overview).to_string() }))
    }

    async fn collect(&self, request: Request<CollectRequest>) -> Result<Response<Json>, Status> {
        let (reply, collection) = oneshot::channel();
        self.news.send(News::Collect { request: request.into_inner(), reply });
        let collection =
            collection.await.map_err(|_| stopping())?.map_err(|error| Status::aborted(error.to_string()))?;
        Ok(Response::new(Json { text: json!(collection).to_string() }))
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
    board: &Board,
) -> Result<(), Status> {
    while let Some(FromWorker { message }) = messages.message().await? {
        show(worker, &message, board)?;
        let (event, heard) = translate(worker, message)?;
        // The scheduler hears first: else the next plan could withdraw a job that it still thinks leased.
        inputs.send(Input::Event(event)).map_err(|_| stopping())?;
        heard.into_iter().for_each(|heard| news.send(heard));
    }
    Ok(())
}

fn show(worker: WorkerId, message: &Option<Message>, board: &Board) -> Result<(), Status> {
    let board = &mut *board.lock();
    let Some(view) = board.workers.get_mut(&worker.0) else { return Ok(()) };
    match message {
        Some(Message::Heartbeat(heartbeat)) => {
            let before = std::mem::take(&mut view.tasks);
            for lease in &heartbeat.leases {
                let (key, label) = (job(lease.job.clone())?.key, lease.label.clone());
                let known = before.iter().find(|task| task.key == key).map_or(0, |task| task.checkpoints);
                view.achieved += lease.checkpoints.saturating_sub(known);
                board.totals.checkpoints += lease.checkpoints.saturating_sub(known);
                view.tasks.push(RunningTask { key, label, fraction: lease.fraction, checkpoints: lease.checkpoints });
            }
        }
        Some(Message::Committed(_)) => {
            view.achieved += 1;
            board.totals.commits += 1;
        }
        _ => {}
    }
    Ok(())
}

fn translate(worker: WorkerId, message: Option<Message>) -> Result<(Event, Option<News>), Status> {
    Ok(match message {
        Some(Message::Heartbeat(heartbeat)) => {
            let leases = heartbeat.leases.into_iter();
            let leases = leases
                .map(|lease| Ok((job(lease.job)?, Progress { ticks: lease.ticks, checkpoints: lease.checkpoints })));
            (Event::Heartbeat { worker, leases: leases.collect::<Result<_, Status>>()? }, None)
        }
        Some(Message::Committed(committed)) => {
            let (job, manifest) = (job(committed.job)?, serde_json::from_slice(&committed.manifest).map_err(invalid)?);
            (Event::Committed { worker, job }, Some(News::Committed { job, manifest }))
        }
        Some(Message::Failed(failed)) => {
            (Event::Failed { worker, failure: failure(&failed)?, job: job(failed.job)? }, None)
        }
        Some(Message::Appetite(appetite)) => (Event::Appetite { worker, tasks: appetite.tasks as usize }, None),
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
