//! Submitted studies, their counted failures, cancellations and outcomes: what a new coordinator picks up from.

use std::{collections::HashMap, time::SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Result, Store, to_json, unreadable};
use crate::{Merged, StudyId, TaskKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub study: String,
    pub brief: Value,
    /// By the submitter's clock. It orders studies for people, and decides nothing.
    pub time: SystemTime,
}

/// How a study ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if failures left nothing to merge.
    pub merged: Option<Merged>,
    pub failures: Vec<String>,
}

impl Outcome {
    pub fn failed(cause: impl ToString) -> Self {
        Self { merged: None, failures: vec![cause.to_string()] }
    }
}

impl Store {
    pub fn submit(&self, submission: &Submission) -> Result<StudyId> {
        let id = StudyId(Uuid::new_v4());
        self.put(&format!("submissions/{id}"), to_json(submission)?).map(|()| id)
    }

    pub fn submission(&self, id: StudyId) -> Result<Submission> {
        let name = format!("submissions/{id}");
        self.get_json(&name)?.ok_or_else(|| unreadable(&name, "there is no such submission"))
    }

    /// Every submission, the oldest first.
    pub fn submissions(&self) -> Result<Vec<(StudyId, Submission)>> {
        let mut all = Vec::new();
        for id in self.study_ids("submissions")? {
            all.push((id, self.submission(id)?));
        }
        all.sort_by_key(|(_, submission)| submission.time);
        Ok(all)
    }

    /// Has a study run whether or not anyone watches it.
    pub fn enqueue(&self, id: StudyId) -> Result<()> {
        self.put(&format!("queue/{id}"), Default::default())
    }

    pub fn queued(&self) -> Result<Vec<StudyId>> {
        self.study_ids("queue")
    }

    fn study_ids(&self, prefix: &str) -> Result<Vec<StudyId>> {
        Ok(self.list(prefix)?.iter().filter_map(|name| name.parse().ok()).map(StudyId).collect())
    }

    pub fn cancel(&self, id: StudyId) -> Result<()> {
        self.put(&format!("cancellations/{id}"), Default::default())?;
        self.delete(&format!("queue/{id}"))
    }

    pub fn is_cancelled(&self, id: StudyId) -> Result<bool> {
        Ok(self.get(&format!("cancellations/{id}"))?.is_some())
    }

    /// The outcome goes first: after a crash in between, the next coordinator finds it and only dequeues.
    pub fn end(&self, id: StudyId, outcome: &Outcome) -> Result<()> {
        self.put(&format!("outcomes/{id}"), to_json(outcome)?)?;
        self.delete(&format!("queue/{id}"))
    }

    pub fn outcome(&self, id: StudyId) -> Result<Option<Outcome>> {
        self.get_json(&format!("outcomes/{id}"))
    }

    /// Failures belong to a submission, so the same command run again starts with none.
    pub fn count_failure(&self, id: StudyId, key: TaskKey, number: u32, cause: &str) -> Result<()> {
        self.put(&format!("failures/{id}/{key}.{number}"), to_json(&cause)?)
    }

    pub fn counted_failures(&self, id: StudyId) -> Result<HashMap<TaskKey, u32>> {
        let mut counts = HashMap::new();
        for name in self.list(&format!("failures/{id}"))? {
            if let Some(Ok(digest)) = name.split('.').next().map(str::parse) {
                *counts.entry(TaskKey(digest)).or_default() += 1;
            }
        }
        Ok(counts)
    }
}
