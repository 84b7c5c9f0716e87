//! `twinset train`: one model, calibrated on validation labels, in one file.

mod labels;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Blocked, Failure, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_toolkit::{
    clusters::{Clustering, Link, pair_confusion},
    export::Grid,
    linear::sigmoid,
    metrics::best_threshold,
};

use super::{
    calibration::{Calibration, FEWEST, Kind},
    model_file::{Card, Description, ModelFile},
    options::Options,
    scarcity::BestChances,
    subject::Subject,
};
use crate::{
    embedding::Model,
    group_validity::{
        brief::Brief,
        data::{Group, Products},
        inputs::each,
        intake, matcher,
        names::{Feature, GroupSet, Method, Part, Split},
        plan, saved,
        scorer::{Scorer, Setup},
        vectors,
    },
    matching::{Matching, Text},
};

pub const KIND: &str = "calibrate-model";
const VERSION: u32 = 2;
const STAGE: &str = "calibrate";
const ENCODERS: &str = "encoders/";
/// A feature that this share of the train listings have is one that the model relies on.
const NEARLY_ALL: f64 = 0.95;

pub struct Train;

#[derive(Serialize, Deserialize)]
struct Params {
    card: Card,
    /// Whose listings the validation groups hold. Labelled pairs are all of the train part.
    part: Part,
    splits: Vec<Split>,
}

fn validation(split: Split) -> GroupSet {
    GroupSet { part: Part::Val, split }
}

impl Study for Train {
    fn name(&self) -> &'static str {
        "train"
    }

    fn fetch(&self, request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        Subject::fetch(request, store)
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        let options = Options::read(request)?;
        let (method, settings) = (options.method.unwrap_or(Method::Matcher), options.settings(request, None)?);
        let (mut catalog, pairs) = labels::read(&options, request, &settings, method)?;
        request.spare(&catalog.files)?;
        let mut brief = Brief::new(settings, request.device, vec![(method, vec![0])], &mut catalog, store)?;
        if let Some(pairs) = &pairs {
            brief.inputs.insert(matcher::PAIRS.into(), store.put_value(pairs)?);
            (brief.parts, brief.splits) = (vec![Part::Train], catalog.groups.keys().map(|set| set.split).collect());
        } else {
            intake::check_trainable(&catalog.products()[Part::Train as usize])?;
            brief.parts = vec![Part::Train, Part::Val];
            intake::choose_splits(&catalog, |split| vec![validation(split)], &mut brief);
            // Thousands of groups sampled from a few twins would only seem to be evidence.
            if catalog.products()[Part::Val as usize].iter().flatten().duplicates().count() < FEWEST {
                brief.splits.retain(|split| !brief.sampled.contains(&validation(*split)));
                brief.sampled.clear();
            }
        }
        intake::store_words(&catalog, store, &mut brief)?;
        vectors::take_in(&catalog, None, store, &mut brief)?;
        intake::store_catalog(&catalog, store, &mut brief)?;

        let tables = catalog.listings.iter().flatten().into_group_map_by(|listing| listing.in_second_table);
        let in_every_table = |feature: &Feature, holds: fn(f64) -> bool| {
            tables.values().all(|listings| {
                let having = listings.iter().filter(|listing| listing.has(*feature)).count();
                holds(f64::from(brief.settings.uses(feature)) * having as f64 / listings.len() as f64)
            })
        };
        let modalities = brief.modalities_in_use();
        let used =
            brief.modalities.iter().zip(&brief.embedded_by).filter(|(modality, _)| modalities.contains(modality));
        let card = Card {
            method,
            encoders: used.map(|(_, by)| *by).dedup().map(|by| brief.embeddings[by].model.portable()).collect(),
            modalities,
            ignored: Feature::all().filter(|feature| in_every_table(feature, |share| share == 0.0)).collect(),
            required: Feature::all().filter(|feature| in_every_table(feature, |share| share >= NEARLY_ALL)).collect(),
        };
        let params =
            Params { card, part: if pairs.is_some() { Part::Train } else { Part::Val }, splits: brief.splits.clone() };
        Ok(json!((brief, params)))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let (brief, params) = <(Brief, Params)>::deserialize(brief)?;
        let inputs = plan::prepare(&brief, planner);
        planner.announce(STAGE, Value::Null, 1);
        let (inputs, method) = (inputs?, params.card.method);
        let groups = params
            .splits
            .iter()
            .flat_map(|split| ["members", "labels"].map(|name| format!("{name}/{}", validation(*split))));
        let names = each(&["vectors", "words", "side", "products"], &[params.part]).into_iter().chain(groups);
        let task = inputs.with_model(inputs.task((KIND, VERSION), &params, names)?, method, 0, saved::files(method));
        let files = params.card.encoders.iter().flat_map(Model::files);
        let task = files.fold(task, |task, file| task.input(format!("{ENCODERS}{}", file.digest), file));
        super::merged(
            &*planner.need(task.on(brief.device_for(method)).shown_as(STAGE, "calibrate the model"))?,
            &brief,
            None,
        )
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        super::run(context)
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { card, part, splits } = context.task().params()?;
    let labelled = |split: &Split| -> Result<(Vec<Group>, Vec<bool>), Failure> {
        let set = validation(*split);
        Ok((context.read_value(&format!("members/{set}"))?, context.read_value(&format!("labels/{set}"))?))
    };
    let sets: Vec<_> = splits.iter().map(labelled).try_collect()?;
    let scorer = |alone| {
        Scorer::new(context, &Setup { method: card.method, seed: 0, modalities: card.modalities.clone(), alone })
    };
    let kinds = |scorer: &Scorer| {
        let kinds = splits
            .iter()
            .zip(&sets)
            .map(|(split, (groups, labels))| Ok(Kind::fit(*split, &scorer.judge(context, groups, None)?, labels)));
        kinds.flatten_ok().collect::<Result<Vec<_>, Failure>>()
    };
    let (mut calibration, (in_table, _)) = (Calibration::untrained(), scorer(false)?);
    let (fitted, mut table) = (kinds(&in_table)?, String::new());
    if fitted.is_empty() {
        table += "There were too few validation labels to set thresholds, so the model has an untrained one's.\n";
    } else {
        let row =
            |name: &str, cell: fn(&Kind) -> String| [name.into()].into_iter().chain(fitted.iter().map(cell)).collect();
        let rows = vec![
            row("kind", |kind| kind.split.to_string()),
            row("F1", |kind| format!("{:.3}", kind.f1.unwrap_or_default())),
        ];
        table += &Grid { caption: "On the validation groups, each kind at its best threshold".into(), rows }.text();
        if card.method == Method::Matcher {
            calibration.kinds_alone = kinds(&scorer(true)?.0)?;
        }
    }
    if !fitted.is_empty() && in_table.matching(part).is_some_and(Matching::is_alone) {
        table += "\nThe validation table is small, so its pairs were judged alone. Larger tables get the untrained thresholds.\n";
    } else if !fitted.is_empty() {
        let texts: Vec<Text> = context.read_value(&format!("words/{part}"))?;
        let (links, second_table) = (in_table.links(context, part)?.unwrap_or_default(), Text::second_table(&texts));
        calibration.kinds = fitted;
        calibration.usual_best = BestChances::of(&links, texts.len(), second_table).map(|best| best.median());
        calibration.merge_at = match (part, &sets[..]) {
            (Part::Train, [(pairs, labels)]) => {
                let logits =
                    in_table.score_pairs(context, &pairs.iter().map(|pair| [pair[0], pair[1]]).collect_vec())?;
                best_threshold(&logits, labels, None).map(|(logit, _)| sigmoid(logit))
            }
            _ => best_clustering(context, &links, second_table)?.map(|(threshold, f1)| {
                table += &format!("\nPair F1 of the validation listings' clusters: {f1:.3}\n");
                threshold
            }),
        };
    }
    let is_part = |name: &&String| name.starts_with(ENCODERS) || saved::files(card.method).contains(&name.as_str());
    let parts = context
        .task()
        .inputs
        .keys()
        .filter(is_part)
        .map(|name| context.read(name).map(|bytes| (name.clone(), bytes.to_vec())));
    context.write(
        "model",
        ModelFile { parts: parts.try_collect()?, description: Description { card, calibration } }.bytes()?,
    )?;
    Ok(json!({ "table": table }))
}

/// The threshold that clusters the validation listings best, and its pair F1.
fn best_clustering(
    context: &dyn TaskContext,
    links: &[Link],
    second_table: Option<u32>,
) -> Result<Option<(f32, f64)>, Failure> {
    let products: Products = context.read_value("products/val")?;
    let f1_at = |threshold| {
        let clusters = Clustering { rows: products.len(), threshold, second_table, ..Clustering::default() }.of(links);
        context.progress(0.9).map(|()| (threshold, pair_confusion(&clusters, &products).f1()))
    };
    let tried: Vec<_> = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9].into_iter().map(f1_at).try_collect()?;
    // The mean of three neighbouring thresholds, since one large product can sway any single one.
    let worth = |three: &[(f32, f64)]| three.iter().map(|(_, f1)| f1).sum::<f64>();
    Ok(tried.windows(3).max_by(|a, b| worth(a).total_cmp(&worth(b))).map(|three| three[1]).filter(|(_, f1)| *f1 > 0.0))
}
