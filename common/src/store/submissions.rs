//! Submitted studies, their counted failures, cancellations and outcomes: what a new coordinator picks up from.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Result, Store, absent_if_damaged, requests::fan_out, to_json, unreadable};
use crate::{Merged, StudyId, TaskKey};

/// The cause of a study's end, if its user cancelled it.
pub const CANCELLED: &str = "it was cancelled";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    pub study: String,
    /// Null while its inputs wait to be taken in by a Slurm job.
    pub brief: Value,
    /// By the submitter's clock. It orders studies for people, and decides nothing.
    pub time: SystemTime,
}

/// A submission without its brief, which can be large.
#[derive(Deserialize)]
pub struct Submitted {
    pub study: String,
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
    pub fn submit(&self, id: StudyId, submission: &Submission) -> Result<()> {
        self.put(&format!("submissions/{id}"), to_json(submission)?)
    }

    pub fn submission(&self, id: StudyId) -> Result<Submission> {
        let name = format!("submissions/{id}");
        self.get_json(&name)?.ok_or_else(|| unreadable(&name, "there is no such submission"))
    }

    pub fn submission_ids(&self) -> Result<Vec<StudyId>> {
        self.study_ids("submissions")
    }

    /// Every submission that can be read, the oldest first.
    pub fn submissions(&self) -> Result<Vec<(StudyId, Submitted)>> {
        let read = |id: &StudyId| {
            Ok(absent_if_damaged(self.get_json(&format!("submissions/{id}")))?.map(|submitted| (*id, submitted)))
        };
        let all = fan_out(&self.submission_ids()?, self.requests_at_once(), read)?;
        let mut all: Vec<(StudyId, Submitted)> = all.into_iter().flatten().collect();
        all.sort_by_key(|(_, submitted)| submitted.time);
        Ok(all)
    }

    /// For each study that has an outcome or was cancelled, how long ago that was.
    pub fn ended(&self) -> Result<HashMap<StudyId, Duration>> {
        let records = self.inventory("cancellations")?.into_iter().chain(self.inventory("outcomes")?);
        Ok(records.filter_map(|record| Some((StudyId(record.subject()?), record.age))).collect())
    }

    /// Has a study run whether or not anyone watches it.
    pub fn enqueue(&self, id: StudyId) -> Result<()> {
        self.put(&format!("queue/{id}"), Default::default())
    }

    pub fn dequeue(&self, id: StudyId) -> Result<()> {
        self.delete(&format!("queue/{id}"))
    }

    pub fn queued(&self) -> Result<Vec<StudyId>> {
        self.study_ids("queue")
    }

    pub(super) fn study_ids(&self, prefix: &str) -> Result<Vec<StudyId>> {
        Ok(self.list(prefix)?.iter().filter_map(|name| name.parse().ok()).map(StudyId).collect())
    }

    /// `cause` is why Twinset itself stops the study; a user needs to give none.
    pub fn cancel(&self, id: StudyId, cause: Option<&str>) -> Result<()> {
        self.put(&format!("cancellations/{id}"), cause.unwrap_or_default().to_string().into())?;
        self.dequeue(id)
    }

    /// Why the study was stopped, if it was.
    pub fn cancellation(&self, id: StudyId) -> Result<Option<String>> {
        let cause = self.get(&format!("cancellations/{id}"))?;
        Ok(cause.map(|cause| if cause.is_empty() { CANCELLED.into() } else { String::from_utf8_lossy(&cause).into() }))
    }

    /// The outcome goes first: after a crash in between, the next coordinator finds it and only dequeues.
    pub fn end(&self, id: StudyId, outcome: &Outcome) -> Result<()> {
        self.put(&format!("outcomes/{id}"), to_json(outcome)?)?;
        self.dequeue(id)
    }

    /// A damaged one counts as missing, since a coordinator can merge it again.
    pub fn outcome(&self, id: StudyId) -> Result<Option<Outcome>> {
        absent_if_damaged(self.get_json(&format!("outcomes/{id}")))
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
