//! The planning thread. It asks each watched or queued study for its plan whenever a task ends, tells the
//! scheduler what can run, and tells watchers how far things are. All store I/O happens here.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use tokio::sync::{mpsc::UnboundedSender, watch};
use twinset_common::{Digest, Job, Manifest, Outcome, Store, StoreError, Studies, Study, StudyId, Task, TaskKey};
use twinset_proto::{Stage, StudyUpdate};

use crate::{
    dispatcher::Input,
    ledger::Ledger,
    merge::Pass,
    scheduler::{Event, Runnable},
};

const IDLE: Duration = Duration::from_millis(250);
/// How often to look in the store for submissions and cancellations.
const POLL: Duration = Duration::from_secs(1);

pub enum News {
    Watch { id: StudyId, damaged: Vec<Digest>, watcher: watch::Sender<StudyUpdate> },
    Committed { job: Job, manifest: Manifest },
    Fractions(Vec<(Job, f32)>),
    Counted { job: Job, number: u32, cause: String },
    GaveUp { job: Job, cause: String },
    Damaged { artifact: Digest, reader: Option<(Job, Arc<Task>)> },
}

#[derive(Clone)]
pub struct NewsSender(pub mpsc::Sender<News>);

impl NewsSender {
    /// News is dropped only when the coordinator is stopping, and the next one reads the store.
    pub fn send(&self, news: News) {
        self.0.send(news).ok();
    }
}

struct Watched {
    study: &'static dyn Study,
    brief: serde_json::Value,
    watchers: Vec<watch::Sender<StudyUpdate>>,
    queued: bool,
    counted: HashMap<TaskKey, u32>,
    failed: HashMap<TaskKey, String>,
    computed: HashSet<TaskKey>,
    /// `None` once news has outdated it.
    pass: Option<Pass>,
}

pub struct Planning {
    store: Store,
    studies: Studies,
    scheduler: UnboundedSender<Input>,
    ledger: Ledger,
    watched: HashMap<StudyId, Watched>,
    fractions: HashMap<TaskKey, f32>,
}

impl Planning {
    pub fn new(store: Store, studies: Studies, scheduler: UnboundedSender<Input>) -> Self {
        let ledger = Ledger::new(store.clone());
        Self { store, studies, scheduler, ledger, watched: HashMap::new(), fractions: HashMap::new() }
    }

    pub fn run(mut self, inbox: mpsc::Receiver<News>) {
        let mut next_poll = Instant::now();
        while !self.scheduler.is_closed() {
            if next_poll <= Instant::now() {
                self.poll().unwrap_or_else(|error| tracing::warn!("{error}"));
                next_poll = Instant::now() + POLL;
            }
            // Taking all waiting news first makes one pass of planning serve many commits.
            for news in inbox.recv_timeout(IDLE).into_iter().chain(inbox.try_iter()) {
                if let Err(error) = self.hear(news) {
                    tracing::warn!("{error}");
                }
            }
            for id in self.watched.keys().copied().collect::<Vec<_>>() {
                if let Err(error) = self.advance(id) {
                    tracing::warn!("planning waits: {error}");
                }
            }
        }
    }

    fn poll(&mut self) -> Result<(), StoreError> {
        for id in self.store.queued()? {
            if !self.watched.get(&id).is_some_and(|watched| watched.queued) {
                match self.open(id, false)? {
                    Ok(watched) => watched.queued = true,
                    Err(outcome) => self.store.end(id, &outcome)?,
                }
            }
        }
        for id in self.watched.keys().copied().collect::<Vec<_>>() {
            if self.store.is_cancelled(id)? {
                self.end(id, Vec::new(), &Outcome::failed("it was cancelled"))?;
            }
        }
        Ok(())
    }

    /// The study, or its outcome if it has ended (unless it is to run `again`) or cannot be run.
    fn open(&mut self, id: StudyId, again: bool) -> Result<Result<&mut Watched, Outcome>, StoreError> {
        if !again && !self.watched.contains_key(&id) {
            match self.store.outcome(id) {
                Ok(Some(outcome)) => return Ok(Err(outcome)),
                // A damaged outcome is merged anew from the tasks.
                Ok(None) | Err(StoreError::Unreadable { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Ok(match self.watched.entry(id) {
            Entry::Occupied(watched) => watched.into_mut(),
            Entry::Vacant(new) => {
                let submission = match self.store.submission(id) {
                    Err(error @ StoreError::Unreadable { .. }) => return Ok(Err(Outcome::failed(error))),
                    read => read?,
                };
                let study = match self.studies.named(&submission.study) {
                    Ok(study) => study,
                    Err(failure) => return Ok(Err(Outcome::failed(failure))),
                };
                let (watchers, failed, computed) = Default::default();
                let counted = self.store.counted_failures(id)?;
                new.insert(Watched {
                    study,
                    brief: submission.brief,
                    watchers,
                    queued: false,
                    counted,
                    failed,
                    computed,
                    pass: None,
                })
            }
        }))
    }

    fn hear(&mut self, news: News) -> Result<(), StoreError> {
        match news {
            // If the store is away, the watcher is dropped, and its client asks again.
            News::Watch { id, damaged, watcher } => match self.open(id, !damaged.is_empty())? {
                Ok(watched) => {
                    watched.watchers.push(watcher);
                    // The ledger learns who made what by planning, so plan before repairing.
                    self.plan(id)?;
                    damaged.into_iter().try_for_each(|artifact| self.hear(News::Damaged { artifact, reader: None }))?;
                }
                Err(outcome) => drop(watcher.send(last_update(Vec::new(), &outcome))),
            },
            News::Fractions(fractions) => {
                self.fractions.extend(fractions.into_iter().map(|(job, fraction)| (job.key, fraction)))
            }
            News::Committed { job, manifest } => {
                self.fractions.remove(&job.key);
                self.ledger.record(job, manifest);
                self.waiting_for(job).for_each(|(_, watched)| watched.pass = None);
            }
            News::Counted { job, number, cause } => {
                tracing::warn!(task = %job, "attempt {number} failed: {cause}");
                let store = self.store.clone();
                self.waiting_for(job).try_for_each(|(id, _)| store.count_failure(*id, job.key, number, &cause))?;
            }
            News::GaveUp { job, cause } => self.fail(job, cause),
            News::Damaged { artifact, reader } => {
                self.watched.values_mut().for_each(|watched| watched.pass = None);
                if let (false, Some((job, _))) = (self.ledger.repair(artifact)?, &reader) {
                    self.fail(
                        *job,
                        format!("{}; run the same command again to replace it", StoreError::Damaged(artifact)),
                    );
                }
                // Damage seldom comes alone, and the reader stopped at the first that it met.
                let inputs = reader.iter().flat_map(|(_, task)| task.inputs.values());
                inputs
                    .filter(|input| input.digest != artifact)
                    .try_for_each(|input| self.ledger.repair(input.digest).map(drop))?;
            }
        }
        Ok(())
    }

    fn waiting_for(&mut self, job: Job) -> impl Iterator<Item = (&StudyId, &mut Watched)> {
        self.watched.iter_mut().filter(move |(_, watched)| watched.computed.contains(&job.key))
    }

    fn fail(&mut self, job: Job, cause: String) {
        for (_, watched) in self.waiting_for(job) {
            watched.failed.insert(job.key, cause.clone());
            watched.pass = None;
        }
    }

    fn want(&self, study: StudyId, tasks: Vec<Runnable>) {
        self.scheduler.send(Input::Event(Event::Wanted { study, tasks })).ok();
    }

    fn plan(&mut self, id: StudyId) -> Result<(), StoreError> {
        let Some(watched) = self.watched.get_mut(&id).filter(|watched| watched.pass.is_none()) else { return Ok(()) };
        let pass = self.ledger.plan(watched.study, &watched.brief, &watched.failed)?;
        let mut runnable = Vec::new();
        for planned in pass.waiting() {
            watched.computed.insert(planned.key);
            let failures = watched.counted.get(&planned.key).copied().unwrap_or(0);
            runnable.push(Runnable {
                job: self.ledger.look_up(planned.key)?.0,
                task: Arc::new(planned.task.clone()),
                failures,
            });
        }
        watched.pass = Some(pass);
        self.want(id, runnable);
        Ok(())
    }

    fn advance(&mut self, id: StudyId) -> Result<(), StoreError> {
        self.plan(id)?;
        let Some(Watched { pass: Some(pass), computed, watchers, queued, .. }) = self.watched.get_mut(&id) else {
            return Ok(());
        };
        let stages = pass.progress(computed, &self.fractions);
        if let Some(outcome) = pass.outcome(computed) {
            return self.end(id, stages, &outcome);
        }
        watchers.retain(|watcher| watcher.send(StudyUpdate { stages: stages.clone(), outcome: Vec::new() }).is_ok());
        if watchers.is_empty() && !*queued {
            self.watched.remove(&id);
            self.want(id, Vec::new());
        }
        Ok(())
    }

    fn end(&mut self, id: StudyId, stages: Vec<Stage>, outcome: &Outcome) -> Result<(), StoreError> {
        self.store.end(id, outcome)?;
        tracing::info!(study = %id, failures = outcome.failures.len(), "a study ended");
        let update = last_update(stages, outcome);
        for watcher in self.watched.remove(&id).into_iter().flat_map(|watched| watched.watchers) {
            watcher.send_replace(update.clone());
        }
        self.want(id, Vec::new());
        Ok(())
    }
}

fn last_update(stages: Vec<Stage>, outcome: &Outcome) -> StudyUpdate {
    StudyUpdate { stages, outcome: serde_json::json!(outcome).to_string().into_bytes() }
}
