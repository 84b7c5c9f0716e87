//! The shell around the scheduler: it supplies the time and carries out the effects.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use twinset_common::Job;
use twinset_proto::{JobId, Lease, ToWorker, to_worker};

use crate::{
    overview::Board,
    planning::{News, NewsSender},
    scheduler::{Effect, Event, Scheduler, WorkerId},
};

const TICK: Duration = Duration::from_millis(250);

pub enum Input {
    /// Where to send a worker's leases. It comes just before its [`Event::Joined`].
    Connected(WorkerId, UnboundedSender<ToWorker>),
    Event(Event),
}

pub async fn dispatch(mut inputs: UnboundedReceiver<Input>, news: NewsSender, board: Board) {
    let (mut scheduler, start) = (Scheduler::default(), Instant::now());
    let mut workers = HashMap::new();
    let mut ticks = tokio::time::interval(TICK);
    loop {
        let input = tokio::select! {
            input = inputs.recv() => input,
            _ = ticks.tick() => {
                board.lock().backlog = scheduler.backlog();
                Some(Input::Event(Event::Tick))
            }
        };
        let event = match input {
            Some(Input::Connected(worker, outbox)) => {
                workers.insert(worker, outbox);
                continue;
            }
            Some(Input::Event(event)) => event,
            None => return,
        };
        if let Event::Lost { worker } = event {
            workers.remove(&worker);
        }
        for effect in scheduler.handle(event, start.elapsed()) {
            carry_out(effect, &mut workers, &news);
        }
    }
}

fn carry_out(effect: Effect, workers: &mut HashMap<WorkerId, UnboundedSender<ToWorker>>, news: &NewsSender) {
    // A closed outbox needs no handling: the worker's `Lost` is on its way.
    let tell =
        |worker, message| workers.get(&worker).map(|outbox| outbox.send(ToWorker { message: Some(message) }).ok());
    let id = |job: Job| JobId { key: job.key.to_string(), generation: job.generation };
    match effect {
        Effect::Lease { worker, job, task } => {
            tracing::debug!(worker = worker.0, task = %job.key.short(), label = task.hints.label, "leased");
            let task = serde_json::to_vec(&*task).unwrap_or_default();
            tell(worker, to_worker::Message::Lease(Lease { job: Some(id(job)), task }));
        }
        Effect::Revoke { worker, job } => {
            tell(worker, to_worker::Message::Revoke(id(job)));
        }
        Effect::Disconnect { worker } => {
            tracing::warn!(worker = worker.0, "a worker fell silent; its tasks go to others");
            workers.remove(&worker);
        }
        Effect::Count { job, number, cause } => news.send(News::Counted { job, number, cause }),
        Effect::GiveUp { job, cause } => news.send(News::GaveUp { job, cause }),
        Effect::Repair { job, task, input } => news.send(News::Damaged { artifact: input, reader: Some((job, task)) }),
    }
}
