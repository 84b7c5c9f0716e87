//! One pass of planning: the tasks that a study asks for, given what has committed.

use std::{collections::HashSet, sync::Arc};

use crate::{Failure, Manifest, Task, TaskKey};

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
    pub task: Task,
    pub known: Known,
}

pub struct Planner<'a> {
    study: &'a str,
    look_up: &'a mut dyn FnMut(TaskKey) -> Known,
    seen: HashSet<TaskKey>,
    pub tasks: Vec<Planned>,
    /// Each announced stage with its number of tasks, in the order to show them.
    pub stages: Vec<(String, usize)>,
}

impl<'a> Planner<'a> {
    pub fn new(study: &'a str, look_up: &'a mut dyn FnMut(TaskKey) -> Known) -> Self {
        Self { study, look_up, seen: HashSet::new(), tasks: Vec::new(), stages: Vec::new() }
    }

    /// Says how many tasks a stage will have, before their inputs exist.
    pub fn announce(&mut self, stage: &str, tasks: usize) {
        match self.stages.iter_mut().find(|(name, _)| name == stage) {
            Some((_, total)) => *total += tasks,
            None if tasks > 0 => self.stages.push((stage.into(), tasks)),
            None => {}
        }
    }

    /// Adds a task to the plan, and gives its result if it has one.
    pub fn need(&mut self, mut task: Task) -> Known {
        let key = task.key();
        let known = (self.look_up)(key);
        if self.seen.insert(key) {
            task.hints.study = self.study.into();
            self.tasks.push(Planned { key, task, known: known.clone() });
        }
        known
    }

    /// Adds every task before it waits for any, so that they run side by side.
    pub fn need_all(&mut self, tasks: impl IntoIterator<Item = Task>) -> Result<Vec<Arc<Manifest>>, Blocked> {
        let known: Vec<Known> = tasks.into_iter().map(|task| self.need(task)).collect();
        known.into_iter().collect()
    }
}
