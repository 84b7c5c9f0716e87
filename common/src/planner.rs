//! One pass of planning: the tasks that a study asks for, given what has committed.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;

use crate::{Digest, Failure, Manifest, Task, TaskKey};

/// Why a result is not there.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    Waiting,
    Failed(String),
}

impl<E: Into<Failure>> From<E> for Blocked {
    fn from(error: E) -> Self {
        Self::Failed(error.into().to_string())
    }
}

/// A task's manifest, or why it has none.
pub type Known = Result<Arc<Manifest>, Blocked>;

pub struct Planned {
    pub key: TaskKey,
    pub task: Arc<Task>,
    pub known: Known,
}

/// A study's runs and their figures so far, for people to watch.
#[derive(Default)]
pub struct Scoreboard {
    pub caption: String,
    pub columns: Vec<String>,
    pub rows: Vec<ScoreboardRow>,
}

pub struct ScoreboardRow {
    pub label: String,
    /// One for each column.
    pub figures: Result<Vec<f64>, Blocked>,
    /// The planned task that the row waits for.
    pub awaits: Option<TaskKey>,
}

pub struct Planner<'a> {
    study: &'a str,
    look_up: &'a mut dyn FnMut(TaskKey) -> Known,
    seen: HashSet<TaskKey>,
    announced: HashSet<Digest>,
    last_awaited: Option<TaskKey>,
    pub tasks: Vec<Planned>,
    /// Each announced stage with its number of tasks, in the order to show them.
    pub stages: Vec<(String, usize)>,
    pub scoreboard: Scoreboard,
}

impl<'a> Planner<'a> {
    pub fn new(study: &'a str, look_up: &'a mut dyn FnMut(TaskKey) -> Known) -> Self {
        let (seen, announced, tasks, stages, scoreboard) = Default::default();
        Self { study, look_up, seen, announced, last_awaited: None, tasks, stages, scoreboard }
    }

    /// Says how many tasks a stage will have, before their inputs exist. `work` tells them from others of the
    /// stage, so that what two points of a sweep share is counted once.
    pub fn announce(&mut self, stage: &str, work: Value, tasks: usize) {
        if tasks == 0 || !self.announced.insert(Digest::of_json(Value::Array(vec![stage.into(), work]))) {
            return;
        }
        match self.stages.iter_mut().find(|(name, _)| name == stage) {
            Some((_, total)) => *total += tasks,
            None => self.stages.push((stage.into(), tasks)),
        }
    }

    /// Adds a task to the plan, and gives its result if it has one.
    pub fn need(&mut self, mut task: Task) -> Known {
        let key = task.key();
        let known = (self.look_up)(key);
        self.last_awaited = matches!(known, Err(Blocked::Waiting)).then_some(key);
        if self.seen.insert(key) {
            task.hints.study = self.study.into();
            self.tasks.push(Planned { key, task: Arc::new(task), known: known.clone() });
        }
        known
    }

    /// Adds every task before it waits for any, so that they run side by side.
    pub fn need_all(&mut self, tasks: impl IntoIterator<Item = Task>) -> Result<Vec<Arc<Manifest>>, Blocked> {
        let known: Vec<Known> = tasks.into_iter().map(|task| self.need(task)).collect();
        known.into_iter().collect()
    }

    /// Adds a row to the scoreboard, for the run whose tasks were planned last.
    pub fn show_run(&mut self, label: String, figures: Result<Vec<f64>, Blocked>) {
        self.scoreboard.rows.push(ScoreboardRow { label, figures, awaits: self.last_awaited.take() });
    }
}
