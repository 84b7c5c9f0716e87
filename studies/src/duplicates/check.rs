//! `twinset check`: does each group hold a duplicate?

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Artifact, Blocked, Failure, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_toolkit::{cells, export::Csv, metrics::Confusion};

use super::{
    calibration::{Calibration, Kind},
    options::Options,
    subject::{Subject, unreadable_photos},
};
use crate::{
    group_validity::{
        data::{Group, Member},
        matcher,
        names::Part,
        scorer::{Scorer, Setup},
    },
    matching::{Matching, Text},
};

pub const KIND: &str = "check-groups";
const VERSION: u32 = 1;
const STAGE: &str = "check";

pub struct Check;

#[derive(Serialize, Deserialize)]
struct Brief {
    subject: Subject,
    groups: Artifact,
    /// Only for the figures that are printed.
    labels: Artifact,
    params: Params,
}

#[derive(Serialize, Deserialize)]
struct Params {
    setup: Setup,
    precision: Option<f64>,
    kind: Option<String>,
}

impl Study for Check {
    fn name(&self) -> &'static str {
        "check"
    }

    fn fetch(&self, request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        Subject::fetch(request, store)
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        let options = Options::read(request)?;
        let (subject, (groups, table)) = Subject::take_in(&options, request, store, |tables, settings| {
            tables.groups(&options.groups, &options, &settings.encoding)
        })?;
        let member = |row: &usize| Member { part: Part::Test, row: *row as u32 };
        let groups: Vec<Group> = groups.iter().map(|group| group.iter().map(member).collect()).collect();
        let labels = table.column("label").unwrap_or_default().into_iter().map(cells::flag).collect_vec();
        let params = Params { setup: subject.setup.clone(), precision: options.precision, kind: options.kind };
        Ok(json!(Brief { subject, groups: store.put_value(&groups)?, labels: store.put_value(&labels)?, params }))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let Brief { subject, groups, labels, params } = Brief::deserialize(brief)?;
        let inputs = subject.prepare(planner, &[STAGE])?;
        let task = subject.scoring_task(&inputs, (KIND, VERSION), params)?.input("ids", inputs.get("ids/test")?);
        let task = task.input("unreadable/test", inputs.get("unreadable/test")?);
        let task = task.input("groups", groups).input("labels", labels).input("calibration", subject.calibration);
        super::merged(&*planner.need(task.shown_as(STAGE, "check the groups"))?, &subject.brief, subject.model)
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        super::run(context)
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { setup, precision, kind } = context.task().params()?;
    let (groups, calibration): (Vec<Group>, Calibration) =
        (context.read_value("groups")?, context.read_value("calibration")?);
    let (verdicts, is_alone) = {
        let (scorer, _) = Scorer::new(context, &setup)?;
        let second_table = Text::second_table(&context.read_value::<Vec<_>>("words/test")?);
        (scorer.judge(context, &groups, second_table)?, scorer.matching(Part::Test).is_some_and(Matching::is_alone))
    };
    let mut kinds = if is_alone { calibration.kinds_alone } else { calibration.kinds };
    let known = kinds.iter().map(|kind| kind.split).join(", ");
    kinds.retain(|known| kind.as_ref().is_none_or(|kind| *kind == known.split.to_string()));

    let (mut table, mut answers) = (String::new(), vec![(0.0, false); groups.len()]);
    let mut by_kind: Vec<(&Kind, Vec<usize>)> = Vec::new();
    for (size, rows) in (0..groups.len()).into_group_map_by(|row| groups[*row].len()).into_iter().sorted() {
        let kind = Kind::nearest(&kinds, size, rows.iter().map(|row| &verdicts[*row]));
        let kind = kind.ok_or_else(|| Failure::permanent(format!("--kind must be one of the model's: {known}")))?;
        match by_kind.iter_mut().find(|(other, _)| other.split == kind.split) {
            Some((_, all)) => all.extend(rows),
            None => by_kind.push((kind, rows)),
        }
    }
    for (kind, rows) in by_kind {
        let point = precision.map(|precision| kind.at_precision(precision)).transpose().map_err(Failure::Permanent)?;
        let threshold = point.map_or(kind.threshold, |point| point.threshold);
        for row in &rows {
            answers[*row] = (kind.scaling.probability(verdicts[*row].score), verdicts[*row].score >= threshold);
        }
        let (found, at) = (rows.iter().filter(|row| answers[**row].1).count(), kind.scaling.probability(threshold));
        table += &format!(
            "{found} of {} groups hold a duplicate, judged as the kind {} at a score of {at:.3} or more",
            rows.len(),
            kind.split
        );
        table += &point.map_or(String::new(), |point| {
            format!(" (on validation: precision {:.3}, recall {:.3})", point.precision, point.recall)
        });
        table += ".\n";
    }
    let labels: Vec<Option<bool>> = context.read_value("labels")?;
    if labels.contains(&Some(true)) {
        let counted =
            Confusion::of(answers.iter().zip(labels).filter_map(|((_, found), label)| Some((*found, label?))));
        table += &format!(
            "By the file's labels: F1 {:.3}, precision {:.3}, recall {:.3}.\n",
            counted.f1(),
            counted.precision(),
            counted.recall()
        );
    }

    let (ids, listings): (Vec<String>, _) =
        (context.read_value("ids")?, matcher::listings(context, Part::Test, &setup.modalities)?);
    let mut csv = Csv::new(["i", "score", "pred", "item1", "item2", "reason"])?;
    for (row, (verdict, (chance, found))) in verdicts.iter().zip(answers).enumerate() {
        let [a, b] = verdict.pair.map(|row| ids[row as usize].clone());
        csv.row([
            row.to_string(),
            chance.to_string(),
            u8::from(found).to_string(),
            a,
            b,
            listings.reason(verdict.pair),
        ])?;
    }
    context.write("groups.csv", csv.finish()?)?;
    Ok(json!({ "table": table + &unreadable_photos(context, &ids)? }))
}
