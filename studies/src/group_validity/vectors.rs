//! Where the listings' vectors come from: ready-made files, or embedding each modality.

use std::{collections::HashMap, path::Path};

use serde_json::json;
use twinset_common::{Artifact, Blocked, Digest, Failure, Planner, Store};
use twinset_models::encoders::Medium;
use twinset_toolkit::npy;

use super::{
    brief::Brief,
    catalog::{self, Catalog, Listing},
    data::Modality,
    names::{Feature, Method, Part},
    photos::Photos,
    settings::Settings,
};
use crate::embedding::{self, Column, Embedding, Model, Row, gather_task};

/// What a saved model was trained on. Each modality gets its columns, even if the catalog has nothing for it.
pub struct Pinned {
    pub modalities: Vec<String>,
    pub models: Vec<Model>,
}

pub fn take_in(catalog: &Catalog, pinned: Option<&Pinned>, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    if let Some(ready_made) = &catalog.ready_made {
        brief.modalities = ready_made.modalities(&brief.settings)?;
        brief.notes.push("The vectors come from the catalog's .npy files; no text or image model is run.".into());
        let unnamed = |feature: &Feature| !brief.settings.uses(*feature) && brief.settings.modalities.is_empty();
        if let Some(feature) = Feature::MODALITIES.into_iter().find(unnamed) {
            return Err(Failure::permanent(format!(
                "to leave `{feature}` out of ready-made embeddings, give each modality's columns under [modalities]"
            )));
        }
        for (part, listings) in Part::ALL.iter().zip(&catalog.listings) {
            brief
                .inputs
                .insert(format!("vectors/{part}"), store.put_blob(npy::write_matrix(&ready_made.aligned(listings))?)?);
        }
    } else {
        pack_rows(catalog, pinned, store, brief)?;
    }
    if brief.modalities_in_use().is_empty()
        && (brief.modalities.is_empty() || brief.methods.iter().any(|(method, _)| method.compares_pairs()))
    {
        return Err(Failure::permanent("there is nothing to embed: every modality is empty or left out"));
    }
    if brief.exports_embeddings() {
        let lines = brief
            .modalities
            .iter()
            .map(|Modality { name, columns, .. }| format!("{name} = [{}, {}]\n", columns.start, columns.end));
        brief.exports.insert(
            "embeddings/study.toml".into(),
            store.put_blob(format!("[modalities]\n{}", lines.collect::<String>()))?,
        );
    }
    Ok(())
}

/// The setting that names the model.
pub fn setting_for(medium: Medium) -> &'static str {
    if medium == Medium::Image { "image_model" } else { "text_model" }
}

fn advise(medium: Medium) -> impl Fn(Failure) -> Failure {
    move |failure| Failure::permanent(format!("{failure}; --{} names another", setting_for(medium).replace('_', "-")))
}

/// Copies into the store each model that any of the settings would use, and gives their names.
pub fn fetch_models(
    all: impl Iterator<Item = Settings>,
    table: Option<&Path>,
    store: &Store,
) -> Result<Vec<String>, Failure> {
    let fetch =
        |(name, medium): (String, Medium)| Model::fetch(store, &name, medium).map_err(advise(medium)).map(|()| name);
    needed_models(all, table)?.into_iter().map(fetch).collect()
}

pub fn needed_models(
    all: impl Iterator<Item = Settings>,
    table: Option<&Path>,
) -> Result<Vec<(String, Medium)>, Failure> {
    let (mut needed, mut media) = (Vec::new(), None);
    for settings in all {
        let media = match &mut media {
            Some(media) => media,
            unknown => unknown.insert(catalog::media(&settings, table)?),
        };
        let asks_for = |wanted: fn(Method) -> bool| {
            settings.methods.as_ref().map(|methods| methods.iter().any(|method| wanted(*method)))
        };
        let embeds = asks_for(Method::compares_pairs).unwrap_or(true);
        let encoders = media.iter().filter_map(|medium| match medium {
            Medium::Image => (embeds && settings.uses(Feature::Image)).then_some((&settings.image_model, *medium)),
            // Hard groups may have to be sampled.
            Medium::Text => (embeds || settings.custom_splits).then_some((&settings.text_model, *medium)),
        });
        let tunes = asks_for(|method| method == Method::CrossEncoder) == Some(true) && settings.model_dir.is_none();
        for (name, medium) in encoders.chain(tunes.then_some((&settings.cross_encoder_model, Medium::Text))) {
            if needed.iter().all(|(known, _)| known != name) {
                needed.push((name.clone(), medium));
            }
        }
    }
    Ok(needed)
}

fn pack_rows(catalog: &Catalog, pinned: Option<&Pinned>, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    let (settings, listings): (_, Vec<&Listing>) =
        (brief.settings.clone(), catalog.listings.iter().flatten().collect());
    let text = |text| (!str::is_empty(text)).then_some(Row::Text(text));
    let (mut columns, compares) = (Vec::new(), brief.methods.iter().any(|(method, _)| method.compares_pairs()));
    // Hard groups are sampled by title, so that an ablation is scored on the same groups.
    let samples_hard = brief.samples_hard_groups();
    for feature in Feature::MODALITIES
        .into_iter()
        .filter(|feature| (compares && settings.uses(*feature)) || (*feature == Feature::Title && samples_hard))
    {
        let (medium, rows) = match feature {
            Feature::Image => {
                let paths: Vec<_> = listings.iter().map(|listing| listing.image.as_deref()).collect();
                let mut rows = Row::files(store, &settings.data_dir.join("images"), &paths)?;
                if let dropped @ [first, ..] = &embedding::images::drop_placeholders(&mut rows)[..] {
                    let (count, id) = (dropped.len(), &listings[*first].id);
                    brief.notes.push(format!(
                        "Listings whose photo many others have too, and counts as none: {count}, such as {id}."
                    ));
                }
                (Medium::Image, rows)
            }
            Feature::Title => (Medium::Text, listings.iter().map(|listing| text(&listing.title)).collect()),
            _ => (Medium::Text, listings.iter().map(|listing| text(&listing.description)).collect()),
        };
        if pinned.map_or(rows.iter().any(Option::is_some), |pinned| pinned.modalities.contains(&feature.to_string())) {
            columns.push((feature, medium, rows));
        }
    }
    // Both models are found before any rows are copied. The image model goes first: it is the
    // smaller download, so a wrong name for either shows soon.
    let mut models = pinned.map_or_else(Vec::new, |pinned| pinned.models.clone());
    for (medium, name) in [(Medium::Image, &settings.image_model), (Medium::Text, &settings.text_model)] {
        if pinned.is_none() && columns.iter().any(|(_, needed, _)| *needed == medium) {
            models.insert(0, Model::take_in(store, name, Some(medium)).map_err(advise(medium))?);
        }
    }
    for model in models {
        let columns: Vec<_> = columns.iter().filter(|(_, medium, _)| *medium == model.recipe.medium).collect();
        let (embedding, homes) = Embedding::take_in(
            store,
            model,
            brief.device,
            columns.iter().flat_map(|(.., rows)| rows.iter().flatten().copied()),
        )?;
        for (feature, _, rows) in columns {
            let start = brief.modalities.last().map_or(0, |last| last.columns.end);
            let revision = Some(embedding.model.revision.clone());
            brief.modalities.push(Modality {
                name: feature.to_string(),
                columns: start..start + embedding.model.width,
                revision,
            });
            brief.embedded_by.push(brief.embeddings.len());
            store_order(*feature, rows, &homes, store, brief)?;
        }
        brief.embeddings.push(embedding);
    }
    Ok(())
}

/// Stores which row each listing has, part by part.
fn store_order(
    feature: Feature,
    rows: &[Option<Row>],
    homes: &HashMap<Digest, Artifact>,
    store: &Store,
    brief: &mut Brief,
) -> Result<(), Failure> {
    let mut rows = rows.iter().map(|row| row.as_ref().map(Row::digest));
    for (part, count) in Part::ALL.into_iter().zip(brief.listings) {
        let order: Vec<Option<Digest>> = rows.by_ref().take(count).collect();
        brief.inputs.insert(format!("{feature}/{part}"), store.put_value(&order)?);
        if (feature, part) == (Feature::Image, Part::Test) {
            let photos: Photos =
                order.iter().map(|row| homes.get_key_value(row.as_ref()?).map(|(row, pack)| (*row, *pack))).collect();
            brief.inputs.extend(photos.iter().flatten().map(|(_, pack)| (format!("packs/{}", pack.digest), *pack)));
            brief.inputs.insert("photos/test".into(), store.put_value(&photos)?);
        }
    }
    Ok(())
}

pub fn announce(brief: &Brief, planner: &mut Planner) {
    brief.embeddings.iter().for_each(|embedding| embedding.announce(planner));
    planner.announce(
        embedding::STAGE,
        json!(brief.modalities),
        if brief.embeddings.is_empty() { 0 } else { brief.parts.len() },
    );
}

/// Plans the embedding, and gives each part's inputs `vectors/<part>` and `unreadable/<part>`.
pub fn plan(brief: &Brief, planner: &mut Planner, followed_by: u32) -> Result<Vec<(String, Artifact)>, Blocked> {
    let shards: Vec<_> = brief.embeddings.iter().map(|embedding| embedding.plan(planner, followed_by + 1)).collect();
    let shards = shards.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut tasks = Vec::new();
    for part in brief.parts.iter().filter(|_| !shards.is_empty()) {
        let columns = brief.modalities.iter().zip(&brief.embedded_by).map(|(modality, by)| {
            Ok(Column {
                rows: brief.input(&format!("{}/{part}", modality.name))?,
                width: modality.columns.len(),
                shards: &shards[*by],
            })
        });
        let task = gather_task(&columns.collect::<Result<Vec<_>, Failure>>()?)?;
        tasks.push(task.shown_as(embedding::STAGE, format!("gather the {part} vectors")).followed_by(followed_by));
    }
    let gathered = planner.need_all(tasks)?;
    let outputs = brief.parts.iter().zip(&gathered).flat_map(|(part, manifest)| {
        manifest.outputs.iter().map(move |(name, artifact)| (format!("{name}/{part}"), *artifact))
    });
    Ok(outputs.collect())
}
