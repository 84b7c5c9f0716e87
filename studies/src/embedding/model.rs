//! A pretrained model, pinned to its content so that any worker opens the same one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::json;
use twinset_common::{Artifact, Check, Digest, Failure, Manifest, Store, Task, TaskContext};
use twinset_models::encoders::{self, Medium, ModelFiles, Origin};

/// What the names of a model's files begin with, among a task's inputs or outputs.
pub const MODEL_FILES: &str = "model/";
const FETCHED: &str = "fetched-models";

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    /// As the user gave it.
    pub name: String,
    /// The hub's commit, or a hash of the folder's files.
    pub revision: String,
    pub width: usize,
    pub recipe: Recipe,
    /// The files in the store: a folder's always, and the hub's once they have been fetched.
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
    /// A model that was fetched into the store is taken from there, so that this works without the hub.
    pub fn take_in(store: &Store, name: &str, medium: Option<Medium>) -> Result<Self, Failure> {
        match Self::fetched(store, name)?.filter(|fetched| medium.is_none_or(|medium| medium == fetched.recipe.medium))
        {
            Some(fetched) => Ok(fetched),
            None => Self::locate(store, name, medium, false),
        }
    }

    pub fn check(store: &Store, name: &str, medium: Medium) -> Check {
        Check {
            what: format!("model {name}"),
            found: Self::take_in(store, name, Some(medium)).map(|model| format!("revision {:.8}", model.revision)),
            mend: "check the name, or run `twinset fetch` with this store on a machine that reaches the hub",
        }
    }

    /// The text model that a task wrote.
    pub fn tuned(name: String, task: &Manifest) -> Result<Self, Failure> {
        let files =
            task.outputs.iter().filter_map(|(name, file)| Some((name.strip_prefix(MODEL_FILES)?.into(), *file)));
        let (stored, width): (BTreeMap<_, _>, _) = (files.collect(), usize::deserialize(&task.summary["width"])?);
        let (revision, recipe) =
            (Digest::of_json(json!(stored)).to_string(), Recipe { medium: Medium::Text, hub: None });
        Ok(Self { name, revision, width, recipe, stored })
    }

    /// A task that opens this model. Its parameters are the [`Recipe`], and then its own.
    pub fn task(&self, (kind, version): (&str, u32), params: impl Serialize) -> Task {
        self.with_files(Task::new(kind, version, json!((&self.recipe, params)))).near(Digest::of(&self.revision))
    }

    fn fetched(store: &Store, name: &str) -> Result<Option<Self>, Failure> {
        let Some(fetched) = store.note::<Self>(FETCHED, &note_name(name))? else { return Ok(None) };
        let is_whole =
            fetched.stored.values().try_fold(true, |whole, file| store.has_blob(*file).map(|has| whole && has))?;
        Ok(is_whole.then_some(fetched))
    }

    /// As a model file holds it: a hub model by its commit, and a folder by its files and without its path.
    pub fn portable(&self) -> Self {
        match self.recipe.hub {
            Some(_) => Self { stored: BTreeMap::new(), ..self.clone() },
            None => Self {
                name: Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy().into(),
                ..self.clone()
            },
        }
    }

    pub fn files(&self) -> impl Iterator<Item = Artifact> {
        self.stored.values().copied()
    }

    /// A portable hub model, from the store if it was fetched, and else at its own commit. With `fetch`, that is copied into the store.
    pub fn restore(mut self, store: &Store, fetch: bool) -> Result<Self, Failure> {
        let Some(HubFiles { name, commit, files }) = &self.recipe.hub else { return Ok(self) };
        let pinned = format!("{name}@{commit}");
        for name in [name, &pinned] {
            if let Some(fetched) = Self::fetched(store, name)?.filter(|fetched| fetched.revision == self.revision) {
                return Ok(fetched);
            }
        }
        let ModelFiles(files) = encoders::open_from_hub(name, commit, files, true)?;
        if fetch {
            self.stored = files
                .into_iter()
                .map(|(name, bytes)| Ok((name, store.put_blob(bytes)?)))
                .collect::<Result<_, Failure>>()?;
            store.put_note(FETCHED, &note_name(&pinned), &self)?;
        }
        Ok(self)
    }

    /// Copies a model into the store, as the hub's cache has it now.
    pub fn fetch(store: &Store, name: &str, medium: Medium) -> Result<(), Failure> {
        let model = Self::locate(store, name, Some(medium), true)?;
        Ok(if model.recipe.hub.is_some() { store.put_note(FETCHED, &note_name(name), &model) } else { Ok(()) }?)
    }

    fn locate(store: &Store, name: &str, medium: Option<Medium>, fetch: bool) -> Result<Self, Failure> {
        let located = encoders::locate(name, medium)?;
        let width = located.medium.width(&ModelFiles::open(&located.paths)?)?;
        let (files, paths): (Vec<_>, Vec<_>) = located.paths.into_iter().unzip();
        let mut stored = BTreeMap::new();
        if fetch || matches!(located.origin, Origin::Folder) {
            let artifacts = store.hash_files(Path::new(name), &paths)?;
            paths.iter().zip(&artifacts).try_for_each(|(path, artifact)| store.put_file(path, *artifact))?;
            stored.extend(files.iter().cloned().zip(artifacts));
        }
        let (revision, hub) = match located.origin {
            Origin::Hub { commit } => (commit.clone(), Some(HubFiles { name: name.into(), commit, files })),
            Origin::Folder => (Digest::of_json(json!(stored)).to_string(), None),
        };
        Ok(Self { name: name.into(), revision, width, recipe: Recipe { medium: located.medium, hub }, stored })
    }

    /// The commit pins a hub model, so fetching it changes no task's key.
    pub fn with_files(&self, mut task: Task) -> Task {
        let files = if self.recipe.hub.is_some() { &mut task.hints.spares } else { &mut task.inputs };
        files.extend(self.stored.iter().map(|(name, artifact)| (format!("{MODEL_FILES}{name}"), *artifact)));
        task
    }
}

fn note_name(model: &str) -> String {
    Digest::of(model).to_string()
}

impl Recipe {
    /// From the node's Hugging Face cache, else from the store, else from the hub.
    pub fn open(&self, context: &dyn TaskContext) -> Result<ModelFiles, Failure> {
        let names = context.task().inputs.keys().chain(context.task().hints.spares.keys());
        let stored: Vec<_> = names.filter_map(|input| Some((input, input.strip_prefix(MODEL_FILES)?))).collect();
        if let Some(HubFiles { name, commit, files }) = &self.hub {
            match encoders::open_from_hub(name, commit, files, stored.is_empty()) {
                Ok(files) => return Ok(files),
                Err(error) if stored.is_empty() => {
                    return Err(Failure::Transient(format!(
                        "{error}; `twinset fetch` brings it to nodes without the hub"
                    )));
                }
                Err(_) => {}
            }
        }
        let read = |(input, name): (&String, &str)| Ok((name.to_string(), context.read(input)?));
        stored.into_iter().map(read).collect::<Result<_, _>>().map(ModelFiles)
    }
}
