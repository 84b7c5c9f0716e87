//! What a study is lent while it reads its data, and what it leaves on record.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use twinset_common::{Artifact, Failure, Resource, Store};
use twinset_models::encoders::Medium;
use twinset_toolkit::Error;

use super::{name_of, saved, settings::Common};
use crate::embedding::Model;

#[derive(Serialize, Deserialize)]
pub struct Taken<Method> {
    /// A study removes those that its data does not allow.
    pub methods: Vec<Method>,
    pub seeds: u32,
    pub device: Resource,
    /// What a reader of the results should know.
    pub notes: Vec<String>,
    pub(super) sources: BTreeMap<String, Artifact>,
    /// Each pretrained model's revision.
    pub(super) models: BTreeMap<String, String>,
}

pub struct Intake<'a, Method> {
    pub store: &'a Store,
    pub taken: Taken<Method>,
    data_dir: PathBuf,
    /// The folder `models` of an earlier run.
    model_dir: Option<PathBuf>,
    files: Vec<PathBuf>,
}

impl<'a, Method: Copy + Ord + Serialize> Intake<'a, Method> {
    pub(super) fn begin(common: Common<Method>, device: Resource, store: &'a Store) -> Result<Self, Failure> {
        let Common { data_dir, methods, seeds, model_dir } = common;
        let model_dir =
            model_dir.map(|given| Some(given.join("models")).filter(|inner| inner.is_dir()).unwrap_or(given));
        let (methods, (notes, sources, models)) = (methods.into_iter().sorted().dedup().collect(), Default::default());
        let taken = Taken { methods, seeds: seeds.0 as u32, device, notes, sources, models };
        let mut intake = Self { store, taken, data_dir, model_dir, files: Vec::new() };
        if let Some(folder) = &intake.model_dir {
            let has = |method: Method, seed| folder.join(saved::folder(method, seed)).is_dir();
            intake.taken.methods.retain(|method| has(*method, 0));
            let methods = &intake.taken.methods;
            if methods.is_empty() {
                return Err(Error::file(folder, "it has no <method>/seed_0 for the methods asked for").into());
            }
            let whole = (0..intake.taken.seeds).take_while(|seed| methods.iter().all(|method| has(*method, *seed)));
            intake.taken.seeds = whole.count() as u32;
            intake.taken.notes.push("Nothing was trained: the models are an earlier run's.".into());
        }
        Ok(intake)
    }

    /// Records one of the user's files for `run.json`.
    pub fn used(&mut self, path: &Path) {
        self.files.push(path.into());
    }

    pub fn text_model(&mut self, name: &str) -> Result<Model, Failure> {
        let model = Model::take_in(self.store, name, Some(Medium::Text))?;
        self.taken.models.insert(model.name.clone(), model.revision.clone());
        Ok(model)
    }

    /// With `model_dir`, the folder of each method and seed in it, by its name there.
    pub fn saved_folders(&self) -> BTreeMap<String, PathBuf> {
        let runs = self.taken.methods.iter().cartesian_product(0..self.taken.seeds);
        let names = runs.map(|(method, seed)| saved::folder(method, seed));
        names.filter_map(|name| Some((name.clone(), self.model_dir.as_ref()?.join(name)))).collect()
    }

    /// Checks a saved model, and copies it into the store.
    pub fn saved<T: saved::Saved + DeserializeOwned>(&mut self, path: &Path) -> Result<(T, Artifact), Failure> {
        let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        let model = saved::read(&bytes).map_err(|cause| Error::file(path, cause))?;
        self.used(path);
        Ok((model, self.store.put_blob(bytes)?))
    }

    /// Drops the methods that `allowed` refuses, and says why.
    pub fn allow(&mut self, allowed: impl Fn(Method) -> bool, because: &str) -> Result<(), Failure> {
        let dropped = self.taken.methods.extract_if(.., |method| !allowed(*method)).map(name_of).join(", ");
        if !dropped.is_empty() && self.taken.methods.is_empty() {
            return Err(Failure::permanent(format!("cannot run {dropped}: {because}")));
        }
        self.taken.notes.extend((!dropped.is_empty()).then(|| format!("Not run: {dropped}, as {because}.")));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Taken<Method>, Failure> {
        if self.taken.methods.is_empty() {
            return Err(Failure::permanent("the setting `methods` must be a list of at least one"));
        }
        let name = |path: &PathBuf| path.strip_prefix(&self.data_dir).unwrap_or(path).display().to_string();
        self.taken.sources =
            self.files.iter().map(name).zip(self.store.hash_files(&self.data_dir, &self.files)?).collect();
        Ok(self.taken)
    }
}
