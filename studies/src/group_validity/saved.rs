//! Scoring models that an earlier run saved.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use twinset_common::{Digest, Failure, Store};
use twinset_toolkit::Error;

use super::{
    brief::Brief,
    catalog::{Catalog, Listing},
    cross_encoder,
    data::Modality,
    encoder::{FORMAT, Recipe},
    matcher,
    names::{Feature, Method, Part},
    pairs::Description,
};

/// From a result folder, `models/<method>/seed_<n>` is this far down.
const DEPTH: usize = 3;
/// Eight bytes of hash for each train and validation listing.
const SEEN: &str = "seen_listings.bin";

pub struct SavedModels(BTreeMap<(Method, u32), (PathBuf, Saved)>);

enum Saved {
    Encoder(Box<Recipe>),
    CrossEncoder(cross_encoder::Description),
    Matcher(matcher::Recipe),
}

/// A model's folder within a result folder.
pub fn folder(method: Method, seed: u32) -> String {
    format!("models/{method}/seed_{seed}")
}

pub fn files(method: Method) -> &'static [&'static str] {
    match method {
        Method::Random | Method::Cosine | Method::LlmNone | Method::LlmLow => &[],
        Method::CrossEncoder => &cross_encoder::FILES,
        Method::Matcher => &matcher::FILES,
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
        if let Some(path) = ["encoder.json", cross_encoder::DESCRIPTION, matcher::DESCRIPTION]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|path| path.is_file())
        {
            let fault = |cause: String| Error::file(&path, cause);
            let bytes = std::fs::read(&path).map_err(|error| fault(error.to_string()))?;
            let description: Value = serde_json::from_slice(&bytes).map_err(|error| fault(error.to_string()))?;
            if let Some(format) = description["format"].as_u64().filter(|format| *format > FORMAT.into()) {
                return Err(fault(format!(
                    "it has format {format}, and this Twinset knows only format {FORMAT}; use a newer Twinset"
                )));
            }
            let read = if path.ends_with(cross_encoder::DESCRIPTION) {
                serde_json::from_value(description).map(|read| ((Method::CrossEncoder, 0), Saved::CrossEncoder(read)))
            } else if path.ends_with(matcher::DESCRIPTION) {
                serde_json::from_value(description)
                    .map(|read: matcher::Recipe| ((Method::Matcher, read.seed), Saved::Matcher(read)))
            } else {
                serde_json::from_value(description)
                    .map(|read: Recipe| ((read.method, read.seed), Saved::Encoder(read.into())))
            };
            let (model, saved) = read.map_err(|error| fault(error.to_string()))?;
            if let Some((other, _)) = self.0.insert(model, (folder.into(), saved)) {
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

    /// Copies the models in use into the store, if they fit this study and never saw its test listings.
    pub fn take_in(&self, catalog: &Catalog, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
        let ours = brief.modalities_in_use();
        let tested: HashMap<_, _> =
            catalog.listings[Part::Test as usize].iter().map(|listing| (fingerprint(listing), listing)).collect();
        let in_use = |(method, seed): &(Method, u32)| {
            brief.methods.iter().any(|(used, seeds)| used == method && seeds.contains(seed))
        };
        for ((method, seed), (source, saved)) in self.0.iter().filter(|(model, _)| in_use(model)) {
            let alike = |(a, b): (&Modality, &Modality)| {
                a.name == b.name
                    && a.columns.len() == b.columns.len()
                    && a.revision.as_ref().zip(b.revision.as_ref()).is_none_or(|(a, b)| a == b)
            };
            let texts = |features: &[Feature]| Vec::from_iter(features.iter().map(Feature::to_string)).join(" and ");
            let unlike = |theirs: &[Modality]| {
                (ours.len() != theirs.len() || !ours.iter().zip(theirs).all(alike))
                    .then(|| (described(theirs), described(&ours)))
            };
            let mismatch = match saved {
                Saved::Encoder(recipe) => unlike(&recipe.modalities),
                Saved::Matcher(recipe) => unlike(&recipe.modalities).or_else(|| {
                    let ours = brief.settings.matcher_features();
                    (recipe.features != ours).then(|| (texts(&recipe.features), texts(&ours)))
                }),
                Saved::CrossEncoder(description) => {
                    Some((texts(&description.features), texts(&brief.settings.text_features())))
                        .filter(|(theirs, ours)| theirs != ours)
                }
            };
            if let Some((theirs, ours)) = mismatch {
                return Err(
                    Error::file(source, format!("it was trained on {theirs}, and this study has {ours}")).into()
                );
            }
            let read =
                |name: &str| std::fs::read(source.join(name)).map_err(|error| Error::file(&source.join(name), error));
            if let Some(listing) = read(SEEN)?.as_chunks().0.iter().find_map(|seen| tested.get(seen)) {
                let cause = format!(
                    "it was trained or validated on the listing `{}`, which is a test listing here",
                    listing.id
                );
                return Err(Error::file(source, cause).into());
            }
            if *method == Method::Attention {
                let description: Description = serde_json::from_slice(&read("pairs.json")?)
                    .map_err(|error| Error::file(&source.join("pairs.json"), error))?;
                if let Some(feature) = description.side.features().find(|feature| !brief.settings.uses(*feature)) {
                    return Err(Error::file(
                        source,
                        format!("it was trained with `{feature}`; leaving that out needs a new training"),
                    )
                    .into());
                }
            }
            for name in files(*method).iter().chain([&SEEN]) {
                brief.inputs.insert(format!("{}/{name}", folder(*method, *seed)), store.put_blob(read(name)?)?);
            }
        }
        brief.notes.push("Saved models were scored; nothing was trained.".into());
        Ok(())
    }
}

/// Not the id alone, which another catalog may use for something else.
fn fingerprint(listing: &Listing) -> [u8; 8] {
    Digest::of_json(json!([listing.id, listing.title, listing.label])).to_u64().to_le_bytes()
}

/// Gives each model that this study trains a record of the listings that it sees.
pub fn store_seen_listings(catalog: &Catalog, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    if !brief.methods.iter().any(|(method, _)| method.is_trained()) {
        return Ok(());
    }
    let seen: Vec<u8> = catalog.listings[..Part::Test as usize].iter().flatten().flat_map(fingerprint).collect();
    let seen = store.put_blob(seen)?;
    for (method, seeds) in brief.methods.iter().filter(|(method, _)| method.is_trained()) {
        brief.inputs.extend(seeds.iter().map(|seed| (format!("{}/{SEEN}", folder(*method, *seed)), seen)));
    }
    Ok(())
}

fn described(modalities: &[Modality]) -> String {
    let describe = |Modality { name, columns, revision }: &Modality| match revision {
        Some(revision) => format!("{name} ({} wide, by model revision {revision:.8})", columns.len()),
        None => format!("{name} ({} wide)", columns.len()),
    };
    modalities.iter().map(describe).collect::<Vec<_>>().join(" and ")
}
