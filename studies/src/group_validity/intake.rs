//! From settings to a brief: deciding what the catalog allows, and copying it into the store.

use std::collections::{BTreeMap, HashSet};

use twinset_common::{Failure, Resource, Store};
use twinset_models::encoders::Medium;
use twinset_toolkit::npy;

use super::{
    brief::Brief,
    catalog::{Catalog, Listing},
    data::{Products, Side},
    llm::LlmBrief,
    names::{Feature, GroupSet, Method, Part, Split},
    sampling::Pool,
    saved::{self, SavedModels},
    settings::Settings,
    vectors,
};
use crate::{embedding::Model, matching::Text};

/// A sweep needs validation groups, whatever the protocol.
pub fn take_in(settings: Settings, device: Resource, swept: bool, store: &Store) -> Result<Brief, Failure> {
    let saved = settings.model_dir.as_deref().map(SavedModels::find).transpose()?;
    let methods = choose_methods(&settings, saved.as_ref())?;
    let llm =
        methods.iter().any(|(method, _)| method.is_llm()).then(|| LlmBrief::new(&settings.llm, store)).transpose()?;
    let sets_of = |split: Split| {
        let tuning = methods
            .iter()
            .filter(|(method, _)| !method.is_llm())
            .map(|(method, _)| settings.protocol.tuning(*method, split));
        tuning
            .chain([GroupSet::test(split)])
            .chain(swept.then_some(GroupSet { part: Part::Val, split }))
            .collect::<Vec<_>>()
    };
    let mut catalog = Catalog::read(&settings, &settings.splits().into_iter().flat_map(sets_of).collect::<Vec<_>>())?;
    if saved.is_none() && methods.iter().any(|(method, _)| method.is_trained()) {
        check_trainable(&catalog.products()[Part::Train as usize])?;
    }
    let mut brief = Brief::new(settings.clone(), device, methods.clone(), &mut catalog, store)?;
    choose_splits(&catalog, sets_of, &mut brief);
    if brief.splits.is_empty() {
        return Err(Failure::permanent(format!("there is no split to score. {}", brief.notes.join(" "))));
    }

    let most_rows = settings.max_rows.unwrap_or(usize::MAX);
    for (members, labels) in
        catalog.groups.iter_mut().filter(|(set, _)| set.part == Part::Test).map(|(_, groups)| groups)
    {
        members.truncate(most_rows);
        labels.truncate(most_rows);
    }
    brief.notes.extend(settings.max_rows.map(|rows| format!("Only the first {rows} groups of each split are scored.")));
    let count = |split| {
        catalog
            .groups
            .get(&GroupSet::test(split))
            .map_or(settings.sampling.test_groups.min(most_rows), |(groups, _)| groups.len())
    };
    let sizes: Vec<_> = brief.splits.iter().map(|split| (count(*split), split.size())).collect();

    if brief.runs(Method::CrossEncoder) {
        take_in_texts(&catalog, store, &mut brief)?;
    }
    if brief.runs(Method::Matcher) {
        store_words(&catalog, store, &mut brief)?;
    }
    if let Some(llm) = llm {
        llm.take_in(&catalog.listings[Part::Test as usize], &sizes, store, &mut brief)?;
    }
    if brief.needs_vectors() {
        vectors::take_in(&catalog, None, store, &mut brief)?;
    }
    match saved {
        Some(saved) => saved.take_in(&catalog, store, &mut brief)?,
        None => saved::store_seen_listings(&catalog, store, &mut brief)?,
    }
    store_catalog(&catalog, store, &mut brief)?;
    Ok(brief)
}

/// Keeps the splits whose group sets all have a file or can be sampled.
pub fn choose_splits(catalog: &Catalog, sets_of: impl Fn(Split) -> Vec<GroupSet>, brief: &mut Brief) {
    let (products, departments) = (catalog.products(), catalog.departments());
    for split in brief.settings.splits() {
        let missing: Vec<GroupSet> =
            sets_of(split).into_iter().filter(|set| !catalog.groups.contains_key(set)).collect();
        match missing.iter().find_map(|set| Pool::new(*set, &products, &departments).err()) {
            Some(reason) => brief.notes.push(format!("Split {split} is skipped: {reason}.")),
            None => {
                brief.splits.push(split);
                brief.sampled.extend(missing);
            }
        }
    }
    brief.sampled.sort();
    brief.sampled.dedup();
}

/// The last step of taking a catalog in.
pub fn store_catalog(catalog: &Catalog, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    let (products, departments) = (catalog.products(), catalog.departments());
    for part in brief.parts.clone() {
        store_part(&catalog.listings[part as usize], part, store, brief)?;
        brief.inputs.insert(format!("products/{part}"), store.put_value(&products[part as usize])?);
        brief.inputs.insert(format!("departments/{part}"), store.put_value(&departments[part as usize])?);
    }
    for (set, (members, labels)) in &catalog.groups {
        brief.inputs.extend([
            (format!("members/{set}"), store.put_value(members)?),
            (format!("labels/{set}"), store.put_value(labels)?),
        ]);
    }
    brief.notes.iter().for_each(|note| tracing::info!(target: "twinset::notice", "{note}"));
    Ok(())
}

/// The texts that the matcher reads.
pub fn store_words(catalog: &Catalog, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    let [titled, described] = Feature::TEXTS.map(|feature| brief.settings.uses(feature));
    let text = |Listing { title, description, in_second_table, .. }: &Listing| {
        Text::new(if titled { title } else { "" }, if described { description } else { "" }, *in_second_table)
    };
    for part in &brief.parts {
        let texts = Vec::from_iter(catalog.listings[*part as usize].iter().map(text));
        brief.inputs.insert(format!("words/{part}"), store.put_value(&texts)?);
    }
    Ok(())
}

fn choose_methods(settings: &Settings, saved: Option<&SavedModels>) -> Result<Vec<(Method, Vec<u32>)>, Failure> {
    let mut methods = Vec::new();
    let mut usual = Method::USUAL.to_vec();
    usual.extend([Method::CrossEncoder, Method::Matcher].into_iter().filter(|_| saved.is_some()));
    usual.extend(
        [Method::LlmNone, Method::LlmLow]
            .into_iter()
            .filter(|_| settings.llm.base_url.is_some() || settings.llm.weights.is_some()),
    );
    for method in settings.methods.as_ref().unwrap_or(&usual) {
        let seeds: Vec<u32> = match saved.filter(|_| method.is_trained()) {
            Some(saved) => saved.seeds(*method).take(settings.seeds as usize).collect(),
            None => (0..if method.is_bootstrapped() { 1 } else { settings.seeds }).collect(),
        };
        if !seeds.is_empty() {
            methods.push((*method, seeds));
        } else if settings.methods.is_some() {
            return Err(Failure::permanent(format!("`model_dir` holds no saved model of the method `{method}`")));
        }
    }
    Ok(methods)
}

/// What the cross-encoder reads, and the model that it starts from.
fn take_in_texts(catalog: &Catalog, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    // Far more than the 512 tokens that a model can read of a pair.
    let (features, most_chars) = (brief.settings.text_features(), 4000);
    let text = |listing: &Listing| {
        let parts = features
            .iter()
            .map(|feature| if *feature == Feature::Title { &*listing.title } else { &*listing.description });
        parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(". ").chars().take(most_chars).collect()
    };
    for (part, listings) in Part::ALL.iter().zip(&catalog.listings) {
        let texts: Vec<String> = listings.iter().map(text).collect();
        if *part == Part::Test && texts.iter().all(String::is_empty) {
            return Err(Failure::permanent(
                "`cross-encoder` needs listings with titles or descriptions, and these have none",
            ));
        }
        brief.inputs.insert(format!("texts/{part}"), store.put_value(&texts)?);
    }
    if brief.settings.model_dir.is_none() {
        let advise = |failure| Failure::permanent(format!("{failure}; `cross_encoder_model` names another"));
        brief.cross_encoder =
            Some(Model::take_in(store, &brief.settings.cross_encoder_model, Some(Medium::Text)).map_err(advise)?);
    }
    Ok(())
}

pub fn check_trainable(products: &Products) -> Result<(), Failure> {
    let distinct = products.iter().flatten().collect::<HashSet<_>>().len();
    let lack = match products.iter().flatten().count() {
        0 => "no train listing has a product in the column `label`",
        labelled if labelled == distinct => "no product in the train split has two listings",
        _ if distinct == 1 => "all train listings are of one product",
        _ => return Ok(()),
    };
    Err(Failure::permanent(format!("nothing can be trained: {lack}")))
}

fn store_part(listings: &[Listing], part: Part, store: &Store, brief: &mut Brief) -> Result<(), Failure> {
    let texts = |text: fn(&Listing) -> String| listings.iter().map(text).collect::<Vec<_>>();
    let (ids, settings) = (texts(|listing| listing.id.clone()), &brief.settings);
    let [price, market, colour, department] = Feature::SIDE.map(|feature| settings.uses(feature));
    let side = |Listing { side, .. }: &Listing| Side {
        price: side.price.filter(|_| price),
        // A price is still normalised within its market when the market itself is left out.
        market: side.market.clone().filter(|_| market || price),
        colours: if colour { side.colours.clone() } else { Vec::new() },
        departments: if department { side.departments.clone() } else { Vec::new() },
    };
    let mut inputs = BTreeMap::from([
        ("ids", store.put_value(&ids)?),
        ("side", store.put_value(&listings.iter().map(side).collect::<Vec<_>>())?),
    ]);
    if part == Part::Test {
        inputs.insert("titles", store.put_value(&texts(|listing| listing.title.chars().take(300).collect()))?);
        inputs.insert("markets", store.put_value(&texts(|listing| listing.side.market.clone().unwrap_or_default()))?);
    }
    if brief.exports_embeddings() {
        brief.exports.insert(format!("embeddings/item_ids_{part}.npy"), store.put_blob(npy::write_names(&ids)?)?);
        let labels = texts(|listing| listing.label.clone().unwrap_or_default());
        brief.exports.insert(format!("embeddings/labels_{part}.npy"), store.put_blob(npy::write_names(&labels)?)?);
    }
    brief.inputs.extend(inputs.into_iter().map(|(name, artifact)| (format!("{name}/{part}"), artifact)));
    Ok(())
}
