//! The two traits between the engine and a study.

use std::{
    any::Any,
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    Artifact, Blocked, Digest, Failure, Planned, Planner, Resource, Store, Task,
    llm::{Call, Reply},
};

/// One submission of a study.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StudyId(pub Uuid);

impl StudyId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

impl fmt::Display for StudyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What the user asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    /// A study file, a data folder or a table.
    pub source: PathBuf,
    /// The study file as it was when the command was given, if a job reads it later.
    pub study_file: Option<String>,
    /// Settings given as flags, which override the file's. Paths in them are absolute.
    pub overrides: Value,
    /// Where its models run.
    pub device: Resource,
    /// Where the result will go, if that is known yet. It must not replace an input.
    pub out: Option<PathBuf>,
    /// In place of a result folder: where each of the result's files goes.
    #[serde(default)]
    pub files: BTreeMap<String, PathBuf>,
}

impl Request {
    /// On the CPU, and with no place for its result yet.
    pub fn new(source: PathBuf, overrides: Value) -> Self {
        Self { source, study_file: None, overrides, device: Resource::Cpu, out: None, files: BTreeMap::new() }
    }

    /// Fails if one of `files` would replace one of these inputs.
    pub fn spare<'a>(&self, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), Failure> {
        let written = Vec::from_iter(self.files.values().filter_map(|file| file.canonicalize().ok()));
        let is_written =
            |input: &&PathBuf| !written.is_empty() && input.canonicalize().is_ok_and(|input| written.contains(&input));
        match inputs.into_iter().find(is_written) {
            Some(input) => Err(Failure::permanent(format!("{}: --out would replace this input", input.display()))),
            None => Ok(()),
        }
    }

    /// Fails if this input lies within `out`.
    pub fn spare_from_out(&self, input: &Path) -> Result<(), Failure> {
        match (input.canonicalize(), self.out.as_ref().map(|out| out.canonicalize())) {
            (Ok(resolved), Some(Ok(out))) if resolved.starts_with(&out) => Err(Failure::permanent(format!(
                "--out would write over the input {}; choose another folder",
                input.display()
            ))),
            _ => Ok(()),
        }
    }
}

/// A finished study's result folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Merged {
    /// By path within the folder.
    pub files: BTreeMap<String, Artifact>,
    /// What to print.
    pub table: String,
    /// The study's part of `run.json`.
    pub record: Value,
}

/// One thing that a study needs, as `twinset doctor` found it.
pub struct Check {
    pub what: String,
    pub found: Result<String, Failure>,
    /// What to do if it failed, as the end of a sentence.
    pub mend: &'static str,
}

pub trait Study: Sync {
    fn name(&self) -> &'static str;

    /// Copies the pretrained models that the request needs into the store, for workers that reach neither the hub
    /// nor this machine's cache. It reads no more of the data than it must, and gives the models' names.
    fn fetch(&self, _request: &Request, _store: &Store) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }

    /// The text of a study file for this folder, if it holds this study's kind of data.
    fn draft(&self, _folder: &Path, _encoding: &str) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// Tries the settings, and each model and server that they name.
    fn check(&self, _request: &Request, _store: &Store) -> Vec<Check> {
        Vec::new()
    }

    /// Checks the request and copies its inputs into the store. Returns the brief: all that
    /// planning needs, with no reference to the user's files.
    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure>;

    /// Asks for the tasks known so far, and merges their results once it has them all. A pure
    /// function of the brief and of manifests, called again whenever a task ends.
    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked>;

    /// What the planned tasks will cost, in lines for `twinset plan`.
    fn estimate(&self, _brief: &Value, _tasks: &[Planned], _store: &Store) -> Result<Vec<String>, Failure> {
        Ok(Vec::new())
    }

    /// Whether workers will have to run a language model's server for it.
    fn needs_own_server(&self, _brief: &Value) -> bool {
        false
    }

    /// Runs one task on a worker and returns its summary.
    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure>;
}

/// The studies that a binary knows.
#[derive(Clone, Copy)]
pub struct Studies(pub &'static [&'static dyn Study]);

impl Studies {
    pub fn named(self, name: &str) -> Result<&'static dyn Study, Failure> {
        self.0.iter().copied().find(|study| study.name() == name).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|study| study.name()).collect();
            Failure::permanent(format!("there is no study `{name}`; this build has {}", names.join(", ")))
        })
    }
}

/// Something that a worker keeps loaded between tasks.
pub type Shared = Arc<dyn Any + Send + Sync>;

/// Gets a call's tag and its reply, and may give a call to make in its place.
pub type OnReply<'a> = &'a mut dyn FnMut(usize, &Reply) -> Option<Call>;

/// What a worker lends a running task.
pub trait TaskContext: Sync {
    fn task(&self) -> &Task;

    /// The bytes of an input or a spare, verified against its hash.
    fn read(&self, input: &str) -> Result<Bytes, Failure>;

    fn write(&self, output: &str, bytes: Vec<u8>) -> Result<(), Failure>;

    /// Keeps the lease alive. Fails with [`Failure::Released`] once the task should stop.
    fn progress(&self, fraction: f32) -> Result<(), Failure>;

    /// Whether it is time for a checkpoint. A task also saves one when it is told to stop.
    fn wants_checkpoint(&self) -> bool;

    fn save_checkpoint(&self, step: u64, state: Vec<u8>) -> Result<(), Failure>;

    /// The furthest sound checkpoint of any attempt at this task.
    fn last_checkpoint(&self) -> Result<Option<Bytes>, Failure>;

    /// Gets a reply to each call, from the store if it has one, and else from the task's language model. Calls go
    /// out in order, as many at once as the server takes. Every reply is in the store within a second.
    fn ask(&self, calls: Vec<Call>, on_reply: OnReply) -> Result<(), Failure>;

    /// Loads something once for all of this worker's tasks that name the same key.
    fn shared(&self, key: Digest, load: &dyn Fn() -> Result<Shared, Failure>) -> Result<Shared, Failure>;
}

impl dyn TaskContext + '_ {
    /// Reads an input written by `write_value` or [`Store::put_value`].
    pub fn read_value<T: DeserializeOwned>(&self, input: &str) -> Result<T, Failure> {
        Ok(postcard::from_bytes(&self.read(input)?)?)
    }

    pub fn write_value(&self, output: &str, value: &impl Serialize) -> Result<(), Failure> {
        self.write(output, postcard::to_vec(value)?)
    }

    /// [`TaskContext::shared`], typed. `key` must cover all that `load` depends on.
    pub fn warm<T: Any + Send + Sync>(
        &self,
        key: Value,
        load: impl Fn() -> Result<T, Failure>,
    ) -> Result<Arc<T>, Failure> {
        let key = Digest::of_json(serde_json::json!([std::any::type_name::<T>(), key]));
        let shared = self.shared(key, &|| Ok(Arc::new(load()?)))?;
        shared.downcast().map_err(|_| Failure::permanent("two types share one cache key"))
    }
}
