//! What `check` and `dedupe` work on: tables, taken in as the test part of a catalog, and a model.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use twinset_common::{Artifact, Blocked, Failure, Planner, Request, Store, Task, TaskContext};
use twinset_toolkit::Error;

use super::{
    calibration::Calibration,
    model_file::{Card, Description, ModelFile},
    options::Options,
    tables::Tables,
};
use crate::{
    embedding::{Model, Unreadable},
    group_validity::{
        brief::Brief,
        catalog::Catalog,
        inputs::{Inputs, each},
        intake,
        names::{Feature, Method, Part},
        plan, saved,
        scorer::Setup,
        settings::Settings,
        vectors::{self, Pinned},
    },
};

#[derive(Serialize, Deserialize)]
pub struct Subject {
    pub brief: Brief,
    pub setup: Setup,
    /// A [`Calibration`].
    pub calibration: Artifact,
    pub model: Option<Artifact>,
}

impl Subject {
    pub fn fetch(request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        let options = Options::read(request)?;
        let Some(path) = &options.model else {
            let settings = Settings { methods: Some(vec![Method::Matcher]), ..options.settings(request, None)? };
            let table = Some(options.items.as_path()).filter(|items| !items.is_dir());
            return vectors::fetch_models([settings].into_iter(), table, store);
        };
        let encoders = ModelFile::read(path)?.description.card.encoders;
        encoders.into_iter().map(|encoder| Ok(encoder.restore(store, true)?.name)).collect()
    }

    /// `read_more` reads the files that name the tables' rows, before any long work starts.
    pub fn take_in<T>(
        options: &Options,
        request: &Request,
        store: &Store,
        read_more: impl FnOnce(&Tables, &Settings) -> Result<T, Failure>,
    ) -> Result<(Self, T), Failure> {
        let file = options.model.as_deref().map(ModelFile::read).transpose()?;
        let card = file.as_ref().map(|file| file.description.card.clone());
        let adjust = |settings: &mut Settings| {
            settings.leave_out.extend(card.iter().flat_map(|card| &card.ignored).map(Feature::to_string));
        };
        let (mut catalog, mut settings) = (Catalog::default(), options.settings(request, None)?);
        adjust(&mut settings);
        let tables = Tables::read(options, request, false, adjust, &mut catalog)?;
        let more = read_more(&tables, &settings)?;
        catalog.place(tables.into_listings(), Part::Test);
        card.iter().try_for_each(|card| check_features(card, &catalog, &settings, options))?;

        let method = card.as_ref().map_or(Method::Matcher, |card| card.method);
        // No seeds, so nothing is trained.
        let mut brief = Brief::new(settings, request.device, vec![(method, Vec::new())], &mut catalog, store)?;
        brief.parts = vec![Part::Test];
        let (mut calibration, mut model) = (Calibration::untrained(), None);
        if let Some(ModelFile { description: Description { calibration: own, .. }, parts }) = file {
            for (name, bytes) in parts {
                brief.inputs.insert(format!("{}/{name}", saved::folder(method, 0)), store.put_blob(bytes)?);
            }
            calibration = own;
            model = store.hash_files(&brief.settings.data_dir.join("model"), options.model.as_slice())?.pop();
        }
        let pinned = card.map(|card| pin(card, request, store)).transpose()?;
        intake::store_words(&catalog, store, &mut brief)?;
        vectors::take_in(&catalog, pinned.as_ref(), store, &mut brief)?;
        intake::store_catalog(&catalog, store, &mut brief)?;
        let setup =
            Setup { method, seed: 0, modalities: brief.modalities_in_use(), alone: brief.settings.matcher.alone };
        Ok((Self { brief, setup, calibration: store.put_value(&calibration)?, model }, more))
    }

    /// Plans the embedding, and announces the stages that follow it.
    pub fn prepare(&self, planner: &mut Planner, stages: &[&str]) -> Result<Inputs, Blocked> {
        let inputs = plan::prepare(&self.brief, planner);
        stages.iter().for_each(|stage| planner.announce(stage, serde_json::Value::Null, 1));
        inputs
    }

    /// A task that can make a scorer from [`Self::setup`].
    pub fn scoring_task(&self, inputs: &Inputs, kind: (&str, u32), params: impl Serialize) -> Result<Task, Blocked> {
        let (method, names) = (self.setup.method, [self.setup.inputs(), &["words"]].concat());
        let task = inputs.task(kind, params, each(&names, &[Part::Test]))?;
        Ok(inputs.with_model(task, method, 0, saved::files(method)).on(self.brief.device_for(method)))
    }
}

/// A line on the photos that could not be decoded, if there were any.
pub fn unreadable_photos(context: &dyn TaskContext, ids: &[String]) -> Result<String, Failure> {
    let unreadable: Unreadable = context.read_value("unreadable/test")?;
    let Some((_, cause)) = unreadable.first() else { return Ok(String::new()) };
    let named = unreadable.iter().take(20).map(|(row, _)| &ids[*row]).join(", ");
    Ok(format!("{} photos could not be read, such as those of {named}. The first: {cause}.\n", unreadable.len()))
}

fn check_features(card: &Card, catalog: &Catalog, settings: &Settings, options: &Options) -> Result<(), Error> {
    let tables = catalog.listings[Part::Test as usize].chunk_by(|a, b| a.in_second_table == b.in_second_table);
    for (listings, path) in tables.zip([Some(&options.items), options.against.as_ref()].into_iter().flatten()) {
        if let Some(feature) =
            card.required.iter().find(|feature| !listings.iter().any(|listing| listing.has(**feature)))
        {
            let advice = format!("name its column with --columns {feature}=NAME, or train with --leave-out {feature}");
            return Err(Error::file(
                path,
                format!("the model relies on `{feature}`, which no listing here has; {advice}"),
            ));
        }
    }
    match Feature::all().find(|feature| !card.ignored.contains(feature) && !settings.uses(feature)) {
        Some(feature) => {
            Err(Error::Flag(format!("the model was trained with `{feature}`; leaving that out needs a new training")))
        }
        None => Ok(()),
    }
}

/// A flag may name another copy of the model's own encoder, and no other.
fn pin(card: Card, request: &Request, store: &Store) -> Result<Pinned, Failure> {
    let restore = |encoder: Model| {
        let Some(name) = request.overrides[vectors::setting_for(encoder.recipe.medium)].as_str() else {
            return encoder.restore(store, false);
        };
        Some(Model::take_in(store, name, Some(encoder.recipe.medium))?).filter(|named| named.revision == encoder.revision).ok_or_else(|| {
            Failure::permanent(format!(
                "the model was trained with the encoder {} at revision {:.8}, and {name} is another; leave the flag out",
                encoder.name, encoder.revision
            ))
        })
    };
    Ok(Pinned {
        modalities: card.modalities.into_iter().map(|modality| modality.name).collect(),
        models: card.encoders.into_iter().map(restore).collect::<Result<_, _>>()?,
    })
}
