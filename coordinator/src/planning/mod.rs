//! The planning thread. It asks each watched or queued study for its plan as tasks end, tells the scheduler
//! what can run, and tells watchers how far things are. All store I/O happens here.

mod explain;
mod gc;
mod ledger;
mod merge;
mod progress;
mod watched;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use tokio::sync::{mpsc::UnboundedSender, oneshot, watch};
use twinset_common::{Digest, Job, Manifest, Outcome, Store, StoreError, Studies, StudyId, Task};
use twinset_proto::{CollectRequest, Stage, StudyUpdate};

pub use explain::{Explanation, explain};
pub use gc::Collection;
pub use ledger::survey;

use crate::{
    Error,
    dispatcher::Input,
    overview::Board,
    scheduler::{Event, Runnable},
};
use ledger::Ledger;
use watched::Watched;

const REPORT_EVERY: Duration = Duration::from_millis(100);
/// How often to look in the store for submissions and cancellations.
const POLL: Duration = Duration::from_secs(1);

pub enum News {
    Watch { id: StudyId, damaged: Vec<Digest>, watcher: watch::Sender<StudyUpdate> },
    Committed { job: Job, manifest: Manifest },
    Counted { job: Job, number: u32, cause: String },
    GaveUp { job: Job, cause: String },
    Damaged { artifact: Digest, reader: Option<(Job, Arc<Task>)> },
    Collect { request: CollectRequest, reply: oneshot::Sender<Result<Collection, Error>> },
}

#[derive(Clone)]
pub struct NewsSender(pub mpsc::Sender<News>);

impl NewsSender {
    /// News is dropped only when the coordinator is stopping, and the next one reads the store.
    pub fn send(&self, news: News) {
        self.0.send(news).ok();
    }
}

pub struct Planning {
    store: Store,
    epoch: u64,
    studies: Studies,
    scheduler: UnboundedSender<Input>,
    board: Board,
    ledger: Ledger,
    watched: HashMap<StudyId, Watched>,
}

impl Planning {
    pub fn new(store: &Store, epoch: u64, studies: Studies, scheduler: UnboundedSender<Input>, board: Board) -> Self {
        let running = scheduler.clone();
        let store = store.patient(move |_| !running.is_closed());
        Self { ledger: Ledger::new(store.clone()), store, epoch, studies, scheduler, board, watched: HashMap::new() }
    }

    pub fn run(mut self, inbox: mpsc::Receiver<News>) {
        let warn = |result: Result<(), StoreError>| result.unwrap_or_else(|error| tracing::warn!("{error}"));
        let (mut next_poll, mut next_report) = (Instant::now(), Instant::now());
        while !self.scheduler.is_closed() {
            if next_poll <= Instant::now() {
                warn(self.poll());
                next_poll = Instant::now() + POLL;
            }
            for id in Vec::from_iter(self.watched.keys().copied()) {
                if let Err(error) = self.advance(id) {
                    warn(Err(error));
                    std::thread::sleep(POLL);
                }
            }
            if next_report <= Instant::now() {
                self.report();
                next_report = Instant::now() + REPORT_EVERY;
            }
            let wake = self.watched.values().filter_map(Watched::due).fold(next_report, Instant::min);
            // Taking all waiting news first makes one pass of planning serve many commits.
            let first = inbox.recv_timeout(wake.saturating_duration_since(Instant::now()));
            for news in first.into_iter().chain(Vec::from_iter(inbox.try_iter())) {
                warn(self.hear(news));
            }
        }
    }

    fn poll(&mut self) -> Result<(), StoreError> {
        for id in self.store.queued()? {
            match self.open(id, false)? {
                Some(watched) => watched.queued = true,
                None => self.store.dequeue(id)?,
            }
        }
        for id in Vec::from_iter(self.watched.keys().copied()) {
            if let Some(cause) = self.store.cancellation(id)? {
                self.end(id, Vec::new(), &Outcome::failed(cause))?;
            }
        }
        Ok(())
    }

    /// `None` if the study cannot be run, or has ended and is not to run `again`. The store then has its outcome.
    fn open(&mut self, id: StudyId, again: bool) -> Result<Option<&mut Watched>, StoreError> {
        if !self.watched.contains_key(&id) {
            // A damaged outcome is merged anew from the tasks.
            if !again && self.store.outcome(id)?.is_some() {
                return Ok(None);
            }
            let found = match self.store.submission(id) {
                Err(error @ StoreError::Unreadable { .. }) => Err(error.into()),
                Err(error) => return Err(error),
                Ok(submission) => self.studies.named(&submission.study).map(|study| (study, submission.brief)),
            };
            match found {
                Ok((study, brief)) => {
                    self.watched.insert(id, Watched::new(study, brief, self.store.counted_failures(id)?))
                }
                Err(failure) => return self.store.end(id, &Outcome::failed(failure)).map(|()| None),
            };
        }
        Ok(self.watched.get_mut(&id))
    }

    fn hear(&mut self, news: News) -> Result<(), StoreError> {
        match news {
            News::Watch { id, damaged, watcher } => match self.open(id, !damaged.is_empty())? {
                Some(watched) => {
                    watched.watchers.push(watcher);
                    if !damaged.is_empty() {
                        // The ledger learns who made what by planning, so plan before repairing.
                        self.plan(id)?;
                        damaged.into_iter().try_for_each(|artifact| self.repair(artifact, None))?;
                    }
                }
                None => drop(watcher.send(StudyUpdate { stages: Vec::new(), ended: true })),
            },
            News::Committed { job, manifest } => {
                self.ledger.record(job, manifest);
                self.watched.values_mut().for_each(|watched| watched.settle(job.key, None));
            }
            News::Counted { job, number, cause } => {
                tracing::warn!(task = %job.key.short(), "attempt {number} failed: {cause}");
                self.board.lock().totals.failed_attempts += 1;
                for (id, watched) in &mut self.watched {
                    if watched.note_retry(job.key, number, &cause) {
                        self.store.count_failure(*id, job.key, number, &cause)?;
                    }
                }
            }
            News::GaveUp { job, cause } => self.fail(job, &cause),
            News::Damaged { artifact, reader } => self.repair(artifact, reader)?,
            News::Collect { request, reply } => {
                let failed = self.watched.values().flat_map(|watched| watched.failed.clone()).collect();
                reply.send(gc::collect(&self.store, self.epoch, self.studies, &failed, request)).ok();
                // What the ledger remembers may be gone.
                self.ledger = Ledger::new(self.store.clone());
                Vec::from_iter(self.watched.keys().copied()).into_iter().try_for_each(|id| self.plan(id))?;
            }
        }
        Ok(())
    }

    fn repair(&mut self, artifact: Digest, reader: Option<(Job, Arc<Task>)>) -> Result<(), StoreError> {
        self.watched.values_mut().for_each(Watched::outdate);
        if let (false, Some((job, _))) = (self.ledger.repair(artifact)?, &reader) {
            self.fail(*job, &format!("{}; run the same command again to replace it", StoreError::Damaged(artifact)));
        }
        // Damage seldom comes alone, and the reader stopped at the first that it met.
        let inputs = reader.iter().flat_map(|(_, task)| task.inputs.values());
        inputs.filter(|input| input.digest != artifact).try_for_each(|input| self.ledger.repair(input.digest).map(drop))
    }

    fn fail(&mut self, job: Job, cause: &str) {
        tracing::info!(task = %job.key.short(), "given up: {cause}");
        self.board.lock().totals.tasks_given_up += 1;
        self.watched.values_mut().for_each(|watched| watched.settle(job.key, Some(cause)));
    }

    fn want(&self, study: StudyId, tasks: Vec<Runnable>) {
        self.scheduler.send(Input::Event(Event::Wanted { study, tasks })).ok();
    }

    fn plan(&mut self, id: StudyId) -> Result<(), StoreError> {
        if let Some(watched) = self.watched.get_mut(&id) {
            let runnable = watched.plan(&mut self.ledger)?;
            self.want(id, runnable);
        }
        Ok(())
    }

    fn advance(&mut self, id: StudyId) -> Result<(), StoreError> {
        if self.watched.get(&id).and_then(Watched::due).is_some_and(|due| due <= Instant::now()) {
            self.plan(id)?;
        }
        let Some(watched) = self.watched.get_mut(&id) else { return Ok(()) };
        if let Some(outcome) = watched.outcome.take() {
            // Should the store refuse the outcome, the next pass makes it again.
            watched.outdate();
            let stages = watched.progress.stages.clone();
            self.end(id, stages, &outcome)?;
        } else if watched.watchers.is_empty() && !watched.queued {
            self.watched.remove(&id);
            self.want(id, Vec::new());
        }
        Ok(())
    }

    fn report(&mut self) {
        let mut board = self.board.lock();
        let tasks = board.workers.values().flat_map(|worker| &worker.tasks);
        let running: HashMap<_, _> = tasks.map(|task| (task.key, task.clone())).collect();
        let slots =
            board.workers.values().map(|worker| f64::from(worker.slots)).sum::<f64>() / self.watched.len() as f64;
        board.studies = BTreeMap::from_iter(self.watched.iter_mut().map(|(id, watched)| {
            let mut view = watched.progress.view(&running, slots);
            (view.study, view.retries) = (watched.study.name().into(), watched.retries.clone().into());
            watched
                .watchers
                .retain(|watcher| watcher.send(StudyUpdate { stages: view.stages.clone(), ended: false }).is_ok());
            (*id, view)
        }));
    }

    fn end(&mut self, id: StudyId, stages: Vec<Stage>, outcome: &Outcome) -> Result<(), StoreError> {
        self.store.end(id, outcome)?;
        tracing::info!(study = %id, failures = outcome.failures.len(), "a study ended");
        for watcher in self.watched.remove(&id).into_iter().flat_map(|watched| watched.watchers) {
            watcher.send_replace(StudyUpdate { stages: stages.clone(), ended: true });
        }
        self.want(id, Vec::new());
        Ok(())
    }
}
