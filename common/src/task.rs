//! Tasks as data, the keys that identify them, and the manifests that commit them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Artifact, Digest, Failure,
    llm::{LlmHints, Server},
};

/// What a task computes on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    #[default]
    Cpu,
    #[serde(rename = "cuda")]
    Gpu,
    /// A GPU with a language model's server, which the worker starts.
    Llm,
    /// A language model's server that runs elsewhere.
    Endpoint,
}

impl Resource {
    /// Such tasks mostly wait, so they fill no slot.
    pub fn makes_calls(self) -> bool {
        matches!(self, Self::Llm | Self::Endpoint)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub kind: String,
    /// Raised whenever the kind's output changes for the same parameters and inputs.
    pub version: u32,
    pub params: Value,
    pub inputs: BTreeMap<String, Artifact>,
    pub needs: Resource,
    pub hints: Hints,
}

/// All that is known of a task but cannot change its result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hints {
    /// The study whose code runs it. Studies that plan an equal task share its result.
    pub study: String,
    /// The progress bar that counts it.
    pub stage: String,
    pub label: String,
    /// How many tasks must run one after another once this one has. The longest path goes first.
    pub path: u32,
    /// Tasks with the same affinity load the same model or inputs.
    pub affinity: Option<Digest>,
    /// The store's copies of files that the parameters pin already, for a node that lacks them.
    pub spares: BTreeMap<String, Artifact>,
    pub llm: Option<Box<LlmHints>>,
}

impl Task {
    pub fn new(kind: &str, version: u32, params: Value) -> Self {
        let (inputs, needs, hints) = Default::default();
        Self { kind: kind.into(), version, params, inputs, needs, hints }
    }

    pub fn input(mut self, name: impl Into<String>, artifact: Artifact) -> Self {
        self.inputs.insert(name.into(), artifact);
        self
    }

    /// The device sets the precision, so it is part of the key.
    pub fn on(mut self, resource: Resource) -> Self {
        self.needs = resource;
        self
    }

    pub fn asking(mut self, llm: LlmHints) -> Self {
        self.needs = if matches!(llm.service.server, Server::Own(_)) { Resource::Llm } else { Resource::Endpoint };
        self.hints.llm = Some(Box::new(llm));
        self
    }

    pub fn shown_as(mut self, stage: &str, label: impl Into<String>) -> Self {
        (self.hints.stage, self.hints.label) = (stage.into(), label.into());
        self
    }

    pub fn followed_by(mut self, tasks: u32) -> Self {
        self.hints.path = tasks;
        self
    }

    pub fn near(mut self, affinity: Digest) -> Self {
        self.hints.affinity = Some(affinity);
        self
    }

    pub fn key(&self) -> TaskKey {
        TaskKey(Digest::of_json(json!([self.kind, self.version, self.params, self.inputs, self.needs])))
    }

    pub fn params<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(T::deserialize(&self.params)?)
    }
}

/// Equal key, equal result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey(pub Digest);

impl TaskKey {
    /// As logs give it.
    pub fn short(&self) -> String {
        format!("{self:.12}")
    }
}

impl fmt::Display for TaskKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A task in one generation. Each voided commit starts the next generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Job {
    pub key: TaskKey,
    pub generation: u32,
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.key, self.generation)
    }
}

/// The record whose creation commits a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub outputs: BTreeMap<String, Artifact>,
    /// What planning may know of the result. Keep it small.
    pub summary: Value,
    pub device: String,
    pub seconds: f64,
}

impl Manifest {
    pub fn output(&self, name: &str) -> Result<Artifact, Failure> {
        let missing = || Failure::permanent(format!("a task committed without its output `{name}`"));
        self.outputs.get(name).copied().ok_or_else(missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task() -> Task {
        Task::new("train", 1, json!({"seed": 1, "rate": 0.5})).input("rows", Artifact::of(b"rows"))
    }

    #[test]
    fn the_key_ignores_hints_and_the_order_of_parameters() {
        let same = Task { params: json!({"rate": 0.5, "seed": 1}), ..task() };
        assert_eq!(task().key(), same.shown_as("a", "b").followed_by(3).near(Digest::of("c")).key());
    }

    #[test]
    fn the_key_follows_all_that_can_change_the_result() {
        for other in [
            Task { kind: "score".into(), ..task() },
            Task { version: 2, ..task() },
            Task { params: json!({"seed": 2, "rate": 0.5}), ..task() },
            task().input("rows", Artifact::of(b"edit")),
            task().on(Resource::Gpu),
        ] {
            assert_ne!(task().key(), other.key());
        }
    }
}
