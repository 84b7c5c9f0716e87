//! Submitted studies and their counted failures: what a new coordinator picks up from.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{Result, Store, to_json, unreadable};
use crate::{StudyId, TaskKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub study: String,
    pub brief: Value,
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
