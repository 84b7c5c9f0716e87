//! The planning thread. It asks each watched study for its plan whenever a task ends, tells the
//! scheduler what can run, and tells watchers how far things are. All store I/O happens here.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::sync::{mpsc::UnboundedSender, watch};
use twinset_common::{
    Blocked, Digest, Failure, Job, Manifest, Planner, Store, StoreError, Studies, Study, StudyId, Task, TaskKey,
};
use twinset_proto::{Outcome, StudyUpdate};

use crate::{
    dispatcher::Input,
    ledger::Ledger,
    merge::Pass,
    scheduler::{Event, Runnable},
};

const IDLE: Duration = Duration::from_millis(250);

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
        while !self.scheduler.is_closed() {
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

    fn hear(&mut self, news: News) -> Result<(), StoreError> {
        match news {
            News::Watch { id, damaged, watcher } => match self.load(id) {
                Ok(watched) => {
                    watched.watchers.push(watcher);
                    // The ledger learns who made what by planning, so plan before repairing.
                    self.plan(id)?;
                    damaged.into_iter().try_for_each(|artifact| self.hear(News::Damaged { artifact, reader: None }))?;
                }
                // Dropping the watcher makes its client ask again.
                Err(Failure::StoreAway(cause)) => tracing::warn!("{cause}"),
                Err(failure) => {
                    let outcome = Outcome { failures: vec![failure.to_string()], ..Outcome::default() };
                    watcher.send_modify(|update| update.outcome = Some(outcome));
                }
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
                let mut inputs = reader.iter().flat_map(|(_, task)| task.inputs.values());
                inputs.try_for_each(|input| self.ledger.repair(input.digest).map(drop))?;
            }
        }
        Ok(())
    }

    fn load(&mut self, id: StudyId) -> Result<&mut Watched, Failure> {
        Ok(match self.watched.entry(id) {
            Entry::Occupied(watched) => watched.into_mut(),
            Entry::Vacant(new) => {
                let submission = self.store.submission(id)?;
                new.insert(Watched {
                    study: self.studies.named(&submission.study)?,
                    brief: submission.brief,
                    watchers: Vec::new(),
                    counted: self.store.counted_failures(id)?,
                    failed: HashMap::new(),
                    computed: HashSet::new(),
                    pass: None,
                })
            }
        })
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
        let mut trouble = None;
        let mut look_up = |key| {
            // One silent store is enough: asking again for every task would take minutes.
            let found = if trouble.is_none() {
                self.ledger.look_up(key).map_err(|error| trouble = Some(error))
            } else {
                Err(())
            };
            let manifest = found.ok().and_then(|(_, manifest)| manifest);
            manifest.ok_or_else(|| watched.failed.get(&key).cloned().map_or(Blocked::Waiting, Blocked::Failed))
        };
        let mut planner = Planner::new(watched.study.name(), &mut look_up);
        let merged = watched.study.plan(&watched.brief, &mut planner);
        let pass = Pass { tasks: planner.tasks, stages: planner.stages, merged };
        trouble.map_or(Ok(()), Err)?;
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
        let Some(Watched { pass: Some(pass), computed, watchers, .. }) = self.watched.get_mut(&id) else {
            return Ok(());
        };
        let update = StudyUpdate { stages: pass.progress(computed, &self.fractions), outcome: pass.outcome(computed) };
        watchers.retain(|watcher| watcher.send(update.clone()).is_ok());
        if watchers.is_empty() || update.outcome.is_some() {
            self.watched.remove(&id);
            self.want(id, Vec::new());
        }
        Ok(())
    }
}
