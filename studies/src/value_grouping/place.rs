//! One round's groupings: by DBSCAN, by the classifier, and by both.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    dbscan::{Neighbourhoods, core_distances},
    export::Csv,
    npy::{self, Matrix},
};

use super::{
    classify::{self, SEED_WEIGHT, Verdict},
    corpus::{Corpus, Grouping},
    files::{ByType, json_lines},
    settings::{self, METHODS},
};
use crate::{compute::packed, frame::name_of};

pub const KIND: &str = "group-values";
pub const VERSION: u32 = 1;
/// The radii that are tried make these shares of the values core points, whatever the encoder's scale.
const CORE_SHARES: [f32; 8] = [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7];
/// A cluster without a seed is a new attribute if it is, on average, as unlike its attribute as this share of values.
const NOVELTIES: [f32; 3] = [0.05, 0.1, 0.2];

#[derive(Serialize, Deserialize)]
pub struct Placed {
    /// In the order of [`METHODS`].
    pub groupings: [Grouping; 3],
    /// What the next round starts from: the labels, the attributes' centres, and which of them each type has.
    pub trusted: Grouping,
    pub centres: Matrix,
    pub admitted: Vec<Vec<bool>>,
}

/// Each type's clusters, as the numbers of their values.
type Clusters = Vec<Vec<Vec<usize>>>;

fn quantile(values: impl Iterator<Item = f32>, share: f32) -> f32 {
    let sorted = Vec::from_iter(values.sorted_by(f32::total_cmp));
    sorted.get((sorted.len() as f32 * share) as usize).copied().unwrap_or(0.0)
}

/// The clusters for each radius.
fn cluster(
    corpus: &Corpus,
    vectors: &Matrix,
    settings: &settings::Grouping,
    progress: impl Fn() -> Result<(), Failure>,
) -> Result<Vec<(f32, Clusters)>, Failure> {
    let own = Vec::from_iter(corpus.types.iter().map(|kind| vectors.select(kind.values.clone().map(|at| at as u32))));
    let least = settings.least_points.0;
    let radii = settings.radius.map(|radius| vec![radius.0 as f32]).unwrap_or_else(|| {
        let reaches = Vec::from_iter(own.iter().flat_map(|vectors| core_distances(vectors, least, &packed)));
        CORE_SHARES.map(|share| quantile(reaches.iter().copied(), share)).into()
    });
    let mut all = Vec::from_iter(radii.iter().map(|radius| (*radius, Clusters::new())));
    for (kind, vectors) in corpus.types.iter().zip(&own) {
        progress()?;
        let near = Neighbourhoods::within(radii[radii.len() - 1], vectors, &packed);
        for (radius, clusters) in &mut all {
            let members = near
                .clusters(*radius, least)
                .into_iter()
                .zip(kind.values.clone())
                .filter_map(|(cluster, at)| Some((cluster?, at)));
            clusters.push(members.into_group_map().into_values().sorted().collect());
        }
    }
    Ok(all)
}

/// The attribute with the most weight, and of equals the first.
fn majority(votes: impl Iterator<Item = (u32, f32)>) -> Option<u32> {
    let mut totals = BTreeMap::<u32, f32>::new();
    votes.for_each(|(attribute, weight)| *totals.entry(attribute).or_default() += weight);
    totals.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(attribute, _)| attribute)
}

/// Each cluster goes to the group that `name` gives it, or else is one of its own. Other values stay as they were.
fn overlay(
    corpus: &Corpus,
    clusters: &Clusters,
    mut grouping: Grouping,
    name: impl Fn(usize, &[usize]) -> Option<u32>,
) -> Grouping {
    for (kind, clusters) in clusters.iter().enumerate() {
        for (members, unnamed) in clusters.iter().zip(corpus.attributes.len() as u32..) {
            let group = name(kind, members).unwrap_or(unnamed);
            members.iter().for_each(|at| grouping[*at] = Some(group));
        }
    }
    grouping
}

/// The classifier places the noise, and names the clusters that are like a known attribute. A seed stays what it is.
fn combine(corpus: &Corpus, clusters: &Clusters, verdicts: &[Verdict], novelty: f32) -> Grouping {
    let floors = Vec::from_iter(
        corpus
            .types
            .iter()
            .map(|kind| quantile(verdicts[kind.values.clone()].iter().map(|verdict| verdict.likeness), novelty)),
    );
    let name = |kind: usize, members: &[usize]| {
        let is_seed = |at: &usize| corpus.values[*at].seed.is_some();
        let likeness = members.iter().map(|at| verdicts[*at].likeness).sum::<f32>() / members.len() as f32;
        let votes = members.iter().map(|at| (verdicts[*at].attribute, if is_seed(at) { SEED_WEIGHT } else { 1.0 }));
        majority(votes).filter(|_| likeness >= floors[kind] || members.iter().any(is_seed))
    };
    let grouping = overlay(corpus, clusters, verdicts.iter().map(|verdict| Some(verdict.attribute)).collect(), name);
    grouping.into_iter().zip(&corpus.values).map(|(group, value)| value.seed.or(group)).collect()
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let ((settings, round), corpus): ((settings::Grouping, u8), _) = (context.task().params()?, Corpus::read(context)?);
    let (in_titles, dev): (Matrix, ByType) = (context.read_value("in_titles")?, context.read_value("dev")?);
    let vectors = classify::joined(&corpus, [&in_titles, &context.read_value("alone")?], &settings);
    let learned: Grouping = match round {
        0 => corpus.values.iter().map(|value| value.seed).collect(),
        _ => context.read_value::<Placed>("placed")?.trusted,
    };
    let common = classify::centres(&corpus, &vectors, &learned, 0..corpus.values.len());
    let classified = corpus
        .types
        .iter()
        .map(|kind| classify::classify(&corpus, kind, [&vectors, &common], &learned, settings.least_share.0));
    let (verdicts, admitted): (Vec<_>, Vec<_>) = classified.unzip();
    let (verdicts, by_radius) = (verdicts.concat(), cluster(&corpus, &vectors, &settings, || context.progress(0.0))?);

    let best = |tried: Vec<(f32, Grouping)>, figure: &dyn Fn(&Grouping) -> f64| {
        let judged = tried.into_iter().rev().map(|(radius, grouping)| (figure(&grouping), radius, grouping));
        judged.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, radius, grouping)| (radius, grouping)).unwrap_or_default()
    };
    let by_seeds =
        |_: usize, members: &[usize]| majority(members.iter().filter_map(|at| Some((corpus.values[*at].seed?, 1.0))));
    let alone = |(radius, clusters): &(f32, Clusters)| {
        (*radius, overlay(&corpus, clusters, vec![None; verdicts.len()], by_seeds))
    };
    let figure = |grouping: &Grouping| {
        corpus.judge(grouping, &dev).map_or_else(|| corpus.judge_by_seeds(grouping), |figures| figures[0])
    };
    let (dbscan_radius, dbscan) = best(by_radius.iter().map(alone).collect(), &figure);
    // The seeds cannot judge a grouping that has them right by rule, so without dev/ DBSCAN's radius serves.
    let tried =
        by_radius.iter().filter(|(radius, _)| !dev.is_empty() || *radius == dbscan_radius).cartesian_product(NOVELTIES);
    let (radius, combined) = best(
        tried.map(|((radius, clusters), novelty)| (*radius, combine(&corpus, clusters, &verdicts, novelty))).collect(),
        &figure,
    );

    let trusted = classify::trust(&corpus, &verdicts, &combined, settings.trusted_a_round.0 * (f32::from(round) + 1.0));
    let groupings = [dbscan, verdicts.iter().map(|verdict| Some(verdict.attribute)).collect(), combined];
    let validation = groupings.each_ref().map(|grouping| corpus.judge(grouping, &dev).map(|figures| figures[0]));
    write_files(context, &corpus, &vectors, &learned, &groupings)?;
    let centres = classify::centres(&corpus, &in_titles, &trusted, 0..corpus.values.len());
    context.write_value("placed", &Placed { groupings, trusted, centres, admitted })?;
    Ok(json!({ "radius": { "dbscan": dbscan_radius, "combined": radius }, "dev": validation }))
}

/// Writes `<type>.pred.jsonl` for each type.
pub fn write_groups(
    context: &dyn TaskContext,
    folder: &str,
    corpus: &Corpus,
    grouping: &Grouping,
) -> Result<(), Failure> {
    corpus.types.iter().try_for_each(|kind| {
        let groups = corpus.groups(kind, grouping).into_iter();
        let lines = groups.map(|(name, values)| (name, Vec::from_iter(values.into_iter().map(|value| &value.text))));
        context.write(&format!("files/{folder}/{}.pred.jsonl", kind.name), json_lines(lines)?)
    })
}

fn write_files(
    context: &dyn TaskContext,
    corpus: &Corpus,
    vectors: &Matrix,
    learned: &Grouping,
    groupings: &[Grouping; 3],
) -> Result<(), Failure> {
    let (mut values, mut labels) = (Csv::new(["type", "value"])?, Csv::new(["type", "value", "attribute", "source"])?);
    for (kind, at) in corpus.types.iter().flat_map(|kind| kind.values.clone().map(move |at| (&*kind.name, at))) {
        let value = &corpus.values[at];
        values.row([kind, &value.text])?;
        if let Some(attribute) = learned[at] {
            labels.row([
                kind,
                &value.text,
                &corpus.attributes[attribute as usize],
                if value.seed.is_some() { "seed" } else { "model" },
            ])?;
        }
    }
    context.write("files/data/labels.csv", labels.finish()?)?;
    context.write("files/embeddings/values.csv", values.finish()?)?;
    context.write("files/embeddings/vectors.npy", npy::write_matrix(vectors)?)?;
    let mut each = METHODS.iter().zip(groupings);
    each.try_for_each(|(method, grouping)| {
        write_groups(context, &format!("predictions/{}", name_of(method)), corpus, grouping)
    })
}
