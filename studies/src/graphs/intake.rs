//! Finding the sets, and any models to start from.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use rayon::prelude::*;
use twinset_common::{Artifact, Failure};
use twinset_models::graphs::GraphShape;
use twinset_toolkit::{Error, entries};

use super::{Inputs, Method, Set, Settings, file::Shards, stage::Network};
use crate::frame::{Intake, saved};

/// The set that a file belongs to goes by its folder's name.
pub fn set_of(file: &Path) -> String {
    file.parent().and_then(Path::file_name).map_or("graphs".into(), |name| name.to_string_lossy().into())
}

/// Each set's training file and test file.
pub fn find(settings: &Settings) -> Result<BTreeMap<String, [Option<PathBuf>; 2]>, Failure> {
    let mut sets = BTreeMap::new();
    for folder in [settings.data_dir.clone()].into_iter().chain(entries(&settings.data_dir)?.into_values()) {
        let files = ["train", "test"].map(|part| {
            ["json.gz", "json"].iter().map(|ending| folder.join(format!("{part}.{ending}"))).find(|file| file.is_file())
        });
        sets.extend(files.iter().flatten().next().map(|file| (set_of(file), files.clone())));
    }
    match (&settings.train_path, &settings.test_path) {
        (train, Some(test)) => {
            sets.values_mut().for_each(|[_, test]| *test = None);
            sets.insert(set_of(test), [train.clone(), Some(test.clone())]);
        }
        (Some(_), None) => return Err(Failure::permanent("`train_path` needs a `test_path`")),
        (None, None) => {}
    }
    if sets.values().all(|[_, test]| test.is_none()) {
        return Err(Error::file(&settings.data_dir, "it has no test.json.gz, nor has any folder in it").into());
    }
    Ok(sets)
}

pub fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
    let mut found = find(settings)?;
    let (untrainable, trainable): (Vec<_>, Vec<_>) =
        found.iter().filter(|(_, [_, test])| test.is_some()).partition(|(_, [train, _])| train.is_none());
    let (untrainable, is_mixed) = (untrainable.first().map(|(name, _)| name.to_string()), !trainable.is_empty());
    let only_predicts = settings.model_dir.is_some() || untrainable.is_some();
    if let (Some(set), true, None) = (&untrainable, is_mixed, &settings.model_dir) {
        return Err(Failure::permanent(format!("the set {set} has no training file, and other sets have one")));
    }
    if let (Some(set), None, None) = (untrainable, &settings.model_dir, &settings.pretrained_path) {
        return Err(Failure::permanent(format!(
            "the set {set} has no training file; to predict only, give --model-dir or --external_pretrained_model"
        )));
    }
    if only_predicts || settings.pretrained_path.is_some() {
        found.retain(|_, [_, test]| test.is_some());
        found.values_mut().filter(|_| only_predicts).for_each(|[train, _]| *train = None);
    }
    let paths = Vec::from_iter(found.values().flatten().flatten().unique());
    let read = paths.par_iter().map(|path| Ok((*path, Shards::take_in(path, intake.store)?)));
    let files: BTreeMap<&PathBuf, Shards> = read.collect::<Result<_, Failure>>()?;
    paths.iter().for_each(|path| intake.used(path));
    for (name, [train, test]) in &found {
        let count = |path: &Option<PathBuf>| path.as_ref().map_or(0, |path| files[path].graphs);
        intake.taken.notes.push(format!("Set {name}: {} training and {} test graphs.", count(train), count(test)));
        if let Some(train) = train.as_ref().filter(|train| files[train].labelled < files[train].graphs.max(2)) {
            return Err(Error::file(train, "training takes at least two graphs, and each must have a `y`").into());
        }
    }
    let width = |at: usize| files.values().find_map(|file| file.widths[at]).unwrap_or(1);
    let trained_classes =
        found.values().filter_map(|[train, _]| Some(files[train.as_ref()?].classes)).max().unwrap_or(0);
    let mut shape = settings.network.shape([width(0), width(1)], trained_classes.max(2));
    let fits = |shape: &GraphShape, maker: &str| {
        let wanted = [shape.edge_features, shape.node_features];
        let is_unfit = |path: &PathBuf, file: &Shards| {
            let is_trained_on = found.values().any(|[train, _]| train.as_ref() == Some(path));
            file.widths.iter().zip(wanted).any(|(own, wanted)| own.is_some_and(|own| own != wanted))
                || is_trained_on && file.classes > shape.classes
        };
        match files.iter().find(|(path, file)| is_unfit(path, file)) {
            Some((path, _)) => Err(Error::file(
                path,
                format!(
                    "it does not fit {maker}: {} features an edge, {} a node, and {} classes",
                    wanted[0], wanted[1], shape.classes
                ),
            )),
            None => Ok(()),
        }
    };
    fits(&shape, "the other files")?;
    let mut open = |intake: &mut Intake<Method>, path: &Path| -> Result<Artifact, Failure> {
        let (network, artifact) = intake.saved::<Network>(path)?;
        fits(&network.shape, &path.display().to_string())?;
        shape = network.shape;
        Ok(artifact)
    };
    let start = settings.pretrained_path.as_ref().map(|path| open(intake, path)).transpose()?;
    let mut saved = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ((run, folder), set) in intake.saved_folders().iter().cartesian_product(found.keys()) {
        let own = entries(folder)?
            .remove(set)
            .ok_or_else(|| Error::file(folder, format!("it has no models for the set {set}")))?;
        let models = entries(&own)?.values().map(|path| open(intake, path)).collect::<Result<Vec<_>, _>>()?;
        if models.is_empty() {
            return Err(Error::file(&own, "it holds no model").into());
        }
        saved.entry(run.clone()).or_default().insert(set.clone(), models);
    }
    if let Some(start) = start.filter(|_| only_predicts && saved.is_empty()) {
        (intake.taken.methods, intake.taken.seeds) = (vec![Method::Plain], 1);
        saved.insert(saved::folder(Method::Plain, 0), found.keys().map(|set| (set.clone(), vec![start])).collect());
    }
    let stored = |path: &Option<PathBuf>| path.as_ref().map(|path| files[path].clone());
    let sets =
        found.iter().map(|(name, [train, test])| (name.clone(), Set { train: stored(train), test: stored(test) }));
    Ok(Inputs { sets: sets.collect(), shape, start, saved })
}
