//! Scoring models that an earlier run saved.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use twinset_common::{Failure, Store};
use twinset_toolkit::Error;

use super::{
    brief::Brief,
    data::Modality,
    encoder::{FORMAT, Recipe},
    names::Method,
};

/// From a result folder, `models/<method>/seed_<n>` is this far down.
const DEPTH: usize = 3;

pub struct SavedModels(BTreeMap<(Method, u32), (PathBuf, Recipe)>);

/// A model's folder within a result folder.
pub fn folder(method: Method, seed: u32) -> String {
    format!("models/{method}/seed_{seed}")
}

pub fn files(method: Method) -> &'static [&'static str] {
    match method {
        Method::Random | Method::Cosine => &[],
        Method::Projection => &["encoder.json", "encoder.safetensors"],
        Method::Attention => &["encoder.json", "encoder.safetensors", "pairs.json", "pairs.safetensors"],
    }
}

impl SavedModels {
    /// `root` is one model's folder, or any folder above it up to the result folder.
    pub fn find(root: &Path) -> Result<Self, Failure> {
        let mut saved = Self(BTreeMap::new());
        saved.search(root, DEPTH)?;
        if saved.0.is_empty() {
            Err(Error::file(root, "it holds no saved model: there is no encoder.json in or below it").into())
        } else {
            Ok(saved)
        }
    }

    fn search(&mut self, folder: &Path, depth: usize) -> Result<(), Error> {
        let path = folder.join("encoder.json");
        if path.is_file() {
            let fault = |cause: String| Error::file(&path, cause);
            let bytes = std::fs::read(&path).map_err(|error| fault(error.to_string()))?;
            let description: Value = serde_json::from_slice(&bytes).map_err(|error| fault(error.to_string()))?;
            if let Some(format) = description["format"].as_u64().filter(|format| *format > FORMAT.into()) {
                return Err(fault(format!(
                    "it has format {format}, and this Twinset knows only format {FORMAT}; use a newer Twinset"
                )));
            }
            let recipe: Recipe = serde_json::from_value(description).map_err(|error| fault(error.to_string()))?;
            if let Some((other, _)) = self.0.insert((recipe.method, recipe.seed), (folder.into(), recipe)) {
                return Err(fault(format!(
                    "{} holds a model of the same method and seed; name one run's folder",
                    other.display()
                )));
            }
        } else if depth > 0 {
            let entries = std::fs::read_dir(folder).map_err(|error| Error::file(folder, error))?;
            entries
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| path.is_dir())
                .try_for_each(|below| self.search(&below, depth - 1))?;
        }
        Ok(())
    }

    pub fn seeds(&self, method: Method) -> impl Iterator<Item = u32> {
        self.0.keys().filter(move |(saved, _)| *saved == method).map(|(_, seed)| *seed)
    }

    /// Copies the models in use into the store, if they were trained on this study's kind of vectors.
    pub fn take_in(&self, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
        let ours = brief.modalities_in_use();
        let in_use = |(method, seed): &(Method, u32)| {
            brief.methods.iter().any(|(used, seeds)| used == method && seeds.contains(seed))
        };
        for ((method, seed), (source, recipe)) in self.0.iter().filter(|(model, _)| in_use(model)) {
            let alike = |(a, b): (&Modality, &Modality)| {
                a.name == b.name
                    && a.columns.len() == b.columns.len()
                    && a.revision.as_ref().zip(b.revision.as_ref()).is_none_or(|(a, b)| a == b)
            };
            if ours.len() != recipe.modalities.len() || !ours.iter().zip(&recipe.modalities).all(alike) {
                let cause = format!(
                    "it was trained on {}, and this study has {}",
                    described(&recipe.modalities),
                    described(&ours)
                );
                return Err(Error::file(source, cause).into());
            }
            for name in files(*method) {
                let bytes = std::fs::read(source.join(name)).map_err(|error| Error::file(&source.join(name), error))?;
                brief.inputs.insert(format!("{}/{name}", folder(*method, *seed)), store.put_blob(bytes)?);
            }
        }
        Ok(())
    }
}

fn described(modalities: &[Modality]) -> String {
    let describe = |Modality { name, columns, revision }: &Modality| match revision {
        Some(revision) => format!("{name} ({} wide, by model revision {revision:.8})", columns.len()),
        None => format!("{name} ({} wide)", columns.len()),
    };
    modalities.iter().map(describe).collect::<Vec<_>>().join(" and ")
}
