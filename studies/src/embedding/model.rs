//! A pretrained model, pinned to its content so that any worker opens the same one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use twinset_common::{Artifact, Digest, Failure, Store, Task, TaskContext};
use twinset_models::encoders::{self, Medium, ModelFiles, Origin};

const FILES: &str = "model/";

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    /// As the user gave it.
    pub name: String,
    /// The hub's commit, or a hash of the folder's files.
    pub revision: String,
    pub width: usize,
    pub recipe: Recipe,
    /// A folder's files travel through the store; the hub's stay in each node's cache.
    stored: BTreeMap<String, Artifact>,
}

/// What a task needs to open the model, besides its inputs. It holds no local path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub medium: Medium,
    hub: Option<HubFiles>,
}

#[derive(Clone, Serialize, Deserialize)]
struct HubFiles {
    name: String,
    commit: String,
    files: Vec<String>,
}

/// An absolute path if `name` is a folder or looks like one, else `name` as it is.
pub fn folder_or_hub_name(name: &str, resolve: impl Fn(&Path) -> PathBuf) -> String {
    let folder = resolve(Path::new(name));
    if folder.is_dir() || name.starts_with(['.', '~']) { folder.display().to_string() } else { name.into() }
}

impl Model {
    pub fn take_in(store: &Store, name: &str, medium: Option<Medium>) -> Result<Self, Failure> {
        let located = encoders::locate(name, medium)?;
        let width = located.medium.width(&ModelFiles::open(&located.paths)?)?;
        let (files, paths): (Vec<_>, Vec<_>) = located.paths.into_iter().unzip();
        let (revision, hub, stored) = match located.origin {
            Origin::Hub { commit } => {
                (commit.clone(), Some(HubFiles { name: name.into(), commit, files }), BTreeMap::new())
            }
            Origin::Folder => {
                let artifacts = store.hash_files(Path::new(name), &paths)?;
                for (path, artifact) in paths.iter().zip(&artifacts) {
                    if !store.has_blob(*artifact)? {
                        store.put_blob(Store::read_hashed(path, artifact.digest)?)?;
                    }
                }
                let stored: BTreeMap<_, _> = files.into_iter().zip(artifacts).collect();
                (Digest::of_json(json!(stored)).to_string(), None, stored)
            }
        };
        Ok(Self { name: name.into(), revision, width, recipe: Recipe { medium: located.medium, hub }, stored })
    }

    pub fn with_files(&self, task: Task) -> Task {
        self.stored.iter().fold(task, |task, (name, artifact)| task.input(format!("{FILES}{name}"), *artifact))
    }
}

impl Recipe {
    pub fn open(&self, context: &dyn TaskContext) -> Result<ModelFiles, Failure> {
        if let Some(HubFiles { name, commit, files }) = &self.hub {
            return encoders::open_from_hub(name, commit, files).map_err(|error| Failure::Transient(error.to_string()));
        }
        let stored = context.task().inputs.keys().filter_map(|input| Some((input, input.strip_prefix(FILES)?)));
        stored
            .map(|(input, name)| Ok((name.to_string(), context.read(input)?)))
            .collect::<Result<_, _>>()
            .map(ModelFiles)
    }
}
