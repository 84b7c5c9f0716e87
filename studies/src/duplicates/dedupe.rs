//! `twinset dedupe`: a cluster for every listing.

use std::{collections::HashMap, path::Path};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Digest, Failure, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_toolkit::{
    Error, Table, cells,
    clusters::{Clustering, Link, Pair},
    export::{self, Csv},
};

use super::{
    calibration::Calibration,
    options::Options,
    review::Review,
    scarcity::BestChances,
    subject::{Subject, unreadable_photos},
    tables::Tables,
};
use crate::{
    group_validity::{
        data,
        inputs::each,
        names::Part,
        scorer::{Scorer, Setup},
    },
    matching::{Side, Text},
};

pub const LINK: &str = "link-listings";
pub const CLUSTER: &str = "cluster-listings";
const LINK_VERSION: u32 = 1;
const CLUSTER_VERSION: u32 = 2;
const REVIEW: &str = "review.html";

pub struct Dedupe;

#[derive(Serialize, Deserialize)]
struct Brief {
    subject: Subject,
    previous: Artifact,
    params: Params,
}

#[derive(Serialize, Deserialize)]
struct Params {
    threshold: Option<f32>,
    review: bool,
}

/// An earlier result's clusters.
#[derive(Default, Serialize, Deserialize)]
struct Previous {
    names: Vec<String>,
    members: Vec<Vec<u32>>,
    /// Past every number that it used, also for listings that are gone.
    next: u128,
    gone: usize,
}

impl Study for Dedupe {
    fn name(&self) -> &'static str {
        "dedupe"
    }

    fn fetch(&self, request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        Subject::fetch(request, store)
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        let options = Options::read(request)?;
        let (subject, previous) = Subject::take_in(&options, request, store, |tables, _| {
            options.previous.as_deref().map(|path| Previous::read(path, tables)).transpose()
        })?;
        let params = Params { threshold: options.threshold, review: request.files.contains_key(REVIEW) };
        Ok(json!(Brief { subject, previous: store.put_value(&previous.unwrap_or_default())?, params }))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let Brief { subject, previous, params } = Brief::deserialize(brief)?;
        let inputs = subject.prepare(planner, &["link", "cluster"])?;
        let task =
            subject.scoring_task(&inputs, (LINK, LINK_VERSION), Setup { alone: false, ..subject.setup.clone() })?;
        let links = planner.need(task.shown_as("link", "find likely twins").followed_by(1))?.output("links")?;
        let is_photo = |name: &&String| {
            *name == "image/test" || (params.review && ["photos/", "packs/"].iter().any(|kind| name.starts_with(kind)))
        };
        let names = each(&["ids", "words", "side", "unreadable"], &[Part::Test])
            .into_iter()
            .chain(inputs.0.keys().filter(is_photo).cloned());
        let task = inputs.task((CLUSTER, CLUSTER_VERSION), &params, names)?;
        let task = task.input("links", links).input("previous", previous).input("calibration", subject.calibration);
        super::merged(&*planner.need(task.shown_as("cluster", "cluster the listings"))?, &subject.brief, subject.model)
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        super::run(context)
    }
}

impl Previous {
    fn read(path: &Path, tables: &Tables) -> Result<Self, Failure> {
        // Twinset writes UTF-8, whatever the tables are in.
        let table = Table::read(path, "utf-8", "itemId")?;
        let (clusters, sides) = (table.require("cluster")?, table.column("table"));
        if sides.is_some() != tables.are_two() {
            return Err(
                Error::file(path, "it and this run differ in whether they have a second table, by --against").into()
            );
        }
        let (mut previous, mut places, mut seen) = (Self::default(), HashMap::new(), HashMap::new());
        for (row, id) in table.require("itemId")?.into_iter().enumerate().filter(|(row, _)| !clusters[*row].is_empty())
        {
            let name = export::unguarded(cells::without_zero_fraction(clusters[row]));
            previous.next = previous.next.max(name.parse::<u128>().map_or(0, |number| number.saturating_add(1)));
            let id = cells::id(id).map_err(|cause| table.fault(row, cause))?;
            let in_second = sides.as_ref().is_some_and(|sides| cells::without_zero_fraction(sides[row]) == "2");
            let Some(listing) = tables.find(in_second, id) else {
                previous.gone += 1;
                continue;
            };
            if *seen.entry(listing).or_insert(name) != name {
                return Err(table.fault(row, format!("the listing `{id}` is in two clusters")).into());
            }
            let place = *places.entry(name).or_insert_with(|| {
                previous.names.push(name.into());
                previous.members.push(Vec::new());
                previous.names.len() - 1
            });
            previous.members[place].push(listing as u32);
        }
        match previous.names.is_empty() && previous.gone > 0 {
            true => Err(Error::file(
                path,
                "none of its listings is in the table, which must hold the old listings as well as the new",
            )
            .into()),
            false => Ok(previous),
        }
    }
}

pub fn link(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (scorer, _) = Scorer::new(context, &context.task().params::<Setup>()?)?;
    let links = scorer.links(context, Part::Test)?.unwrap_or_default();
    context.write_value("links", &links)?;
    Ok(json!({ "links": links.len() }))
}

/// Rows that repeat an earlier one in all but their id. However many there are, they are one product.
fn copies(context: &dyn TaskContext, texts: &[Text], sides: &[Side]) -> Result<Vec<Pair>, Failure> {
    let photos: Vec<Option<Digest>> = data::read_parts(context, "image")?.swap_remove(Part::Test as usize);
    let (mut firsts, mut copies) = (HashMap::new(), Vec::new());
    for (row, (text, side)) in (0..).zip(texts.iter().zip(sides)) {
        let photo = photos.get(row as usize).copied().flatten();
        if text.title.chars().any(char::is_alphanumeric) || photo.is_some() {
            let first = *firsts
                .entry(Digest::of(postcard::to_vec(&(&text.title, &text.description, side, photo))?))
                .or_insert(row);
            copies.extend((first != row).then_some([first, row]));
        }
    }
    Ok(copies)
}

pub fn cluster(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { threshold, review } = context.task().params()?;
    let (ids, texts, sides): (Vec<String>, Vec<Text>, Vec<Side>) =
        (context.read_value("ids/test")?, context.read_value("words/test")?, context.read_value("side/test")?);
    let (links, previous): (Vec<Link>, Previous) = (context.read_value("links")?, context.read_value("previous")?);
    let (second_table, copies) = (Text::second_table(&texts), &copies(context, &texts, &sides)?);
    let Calibration { merge_at, usual_best, .. } = context.read_value("calibration")?;
    // Without validation, a lone pair must be likelier than not. Larger clusters lack many of their links, and need less.
    let (usual, least_sum) = threshold.or(merge_at).map_or((0.2, 0.5), |threshold| (threshold, 0.0));
    let stricter = usual_best
        .filter(|_| threshold.is_none())
        .and_then(|usual_best| BestChances::of(&links, ids.len(), second_table)?.stricter(usual, usual_best));
    let threshold = stricter.unwrap_or(usual);
    let clusters =
        Clustering { rows: ids.len(), threshold, least_sum, second_table, fixed: &previous.members, copies }.of(&links);
    context.progress(0.5)?;

    let old =
        previous.members.iter().zip(&previous.names).map(|(rows, name)| (clusters[rows[0] as usize], name.clone()));
    let (mut names, mut next): (HashMap<_, _>, _) = (old.collect(), previous.next..);
    let columns = if second_table.is_some() { 3 } else { 2 };
    let mut csv = Csv::new(&["itemId", "cluster", "table"][..columns])?;
    for ((id, text), cluster) in ids.iter().zip(&texts).zip(&clusters) {
        let name = names.entry(*cluster).or_insert_with(|| next.next().unwrap_or_default().to_string());
        csv.row(&[id.as_str(), name, if text.in_second_table { "2" } else { "1" }][..columns])?;
    }
    context.write("clusters.csv", csv.finish()?)?;
    if review {
        let review = Review {
            ids: &ids,
            texts: &texts,
            sides: &sides,
            links: &links,
            clusters: &clusters,
            names: &names,
            threshold,
        };
        context.write(REVIEW, review.page(context)?.into())?;
    }
    let sizes = clusters.iter().counts().into_values().collect_vec();
    let mut table = format!(
        "{} listings in {} clusters, merged at a mean chance of {threshold:.3}. {} clusters have several listings; the largest has {}.\n",
        ids.len(),
        sizes.len(),
        sizes.iter().filter(|size| **size > 1).count(),
        sizes.iter().max().unwrap_or(&0)
    );
    if stricter.is_some() {
        table +=
            &format!("Twins seem rarer here than where the threshold was chosen, so it was raised from {usual:.3}.\n");
    }
    if previous.gone > 0 {
        table +=
            &format!("{} listings of the earlier result are no longer in the table, and have no row.\n", previous.gone);
    }
    Ok(json!({ "table": table + &unreadable_photos(context, &ids)? }))
}
