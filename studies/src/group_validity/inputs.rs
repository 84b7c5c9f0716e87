//! What a plan has so far, by the names that tasks read.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use twinset_common::{Artifact, Blocked, Task};

use super::{
    names::{Method, Part},
    saved,
};

pub struct Inputs(pub BTreeMap<String, Artifact>);

impl Inputs {
    pub fn get(&self, name: &str) -> Result<Artifact, Blocked> {
        self.0.get(name).copied().ok_or_else(|| Blocked::Failed(format!("the plan lacks `{name}`")))
    }

    pub fn task(
        &self,
        (kind, version): (&str, u32),
        params: impl Serialize,
        inputs: impl IntoIterator<Item = String>,
    ) -> Result<Task, Blocked> {
        let task = Task::new(kind, version, json!(params));
        inputs.into_iter().try_fold(task, |task, name| self.get(&name).map(|artifact| task.input(name, artifact)))
    }

    /// Gives a task the files of its model that exist so far.
    pub fn with_model(&self, task: Task, method: Method, seed: u32, files: &[&str]) -> Task {
        let stored = files
            .iter()
            .filter_map(|name| Some((*name, self.0.get(&format!("{}/{name}", saved::folder(method, seed)))?)));
        stored.fold(task, |task, (name, artifact)| task.input(name, *artifact))
    }
}

/// `<name>/<part>` for every name and part.
pub fn each(names: &[&str], parts: &[Part]) -> Vec<String> {
    names.iter().flat_map(|name| parts.iter().map(move |part| format!("{name}/{part}"))).collect()
}
