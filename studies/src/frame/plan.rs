//! Planning every method and seed, and then the report.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use serde_json::json;
use twinset_common::{Artifact, Blocked, Known, Manifest, Merged, Planner, Resource, Task};

use super::{Brief, Design, name_of, outcome, report};
use crate::sweep::{Comparison, Point};

/// What a study is lent to plan one run.
pub struct Plan<'a, 'b> {
    pub planner: &'a mut Planner<'b>,
    pub seed: u32,
    /// Where networks run.
    pub device: Resource,
    /// Whether only the validation figure is wanted, to compare the points of a sweep.
    pub is_trial: bool,
    kept: Kept,
}

#[derive(Default)]
struct Kept {
    files: BTreeMap<String, Artifact>,
    /// By title.
    curves: BTreeMap<String, Artifact>,
}

pub struct Planned {
    pub validation: Option<f64>,
    outcome: Artifact,
    kept: Kept,
}

pub struct Run {
    pub method: String,
    seed: u32,
    pub planned: Result<Planned, Blocked>,
}

impl Plan<'_, '_> {
    /// Adds a task, which the progress bar `stage` counts.
    pub fn need(&mut self, stage: &str, label: impl Into<String>, task: Task) -> Known {
        self.planner.announce(stage, json!(task.key()), 1);
        self.planner.need(task.shown_as(stage, label))
    }

    /// Puts a file into the result folder. A later method's file of the same name takes its place.
    pub fn keep(&mut self, path: String, file: Artifact) {
        self.kept.files.insert(path, file);
    }

    /// Keeps the outputs whose names begin with `from`, with `to` in its place.
    pub fn keep_all(&mut self, manifest: &Manifest, from: &str, to: &str) {
        let renamed = manifest
            .outputs
            .iter()
            .filter_map(|(name, file)| Some((format!("{to}{}", name.strip_prefix(from)?), *file)));
        self.kept.files.extend(renamed);
    }

    /// Plots a task's output `curve`, if it has one, beside those of the other seeds.
    pub fn plot(&mut self, title: &str, manifest: &Manifest) {
        self.kept.curves.extend(manifest.outputs.get("curve").map(|curve| (title.into(), *curve)));
    }
}

pub fn runs<D: Design>(
    brief: &Brief<D>,
    settings: &D::Settings,
    point: Option<&Point>,
    planner: &mut Planner,
) -> Vec<Run> {
    let run = |(&method, seed): (&D::Method, u32)| {
        let mut plan =
            Plan { planner, seed, device: brief.taken.device, is_trial: point.is_some(), kept: Kept::default() };
        let finished = |last: Arc<Manifest>, kept| {
            Ok(Planned {
                validation: last.summary["validation"].as_f64(),
                outcome: last.output(outcome::OUTPUT)?,
                kept,
            })
        };
        let planned = D::plan(&brief.inputs, settings, method, &mut plan).and_then(|last| finished(last, plan.kept));
        let figures =
            planned.as_ref().map(|planned| vec![planned.validation.unwrap_or(f64::NAN)]).map_err(Blocked::clone);
        let point = point.map_or_else(String::new, Point::to_string);
        planner.show_run(format!("{}, seed {seed} {point}", name_of(method)).trim_end().into(), figures);
        Run { method: name_of(method), seed, planned }
    };
    brief.taken.methods.iter().cartesian_product(0..brief.taken.seeds).map(run).collect()
}

pub fn conclude<D: Design>(
    brief: &Brief<D>,
    settings: &D::Settings,
    sweep: Option<Comparison>,
    planner: &mut Planner,
) -> Result<Merged, Blocked> {
    let (mut scored, mut missing, mut files, mut inputs) = (Vec::new(), Vec::new(), BTreeMap::new(), BTreeMap::new());
    let (taken, shown) = (&brief.taken, planner.scoreboard.rows.len());
    let runs = runs(brief, settings, None, planner);
    if sweep.is_some() {
        planner.scoreboard.rows.truncate(shown);
    }
    planner.announce(report::STAGE, json!(null), 1);
    for Run { method, seed, planned } in runs {
        match planned {
            Ok(Planned { outcome, kept, .. }) => {
                inputs.insert(format!("outcome/{method}/{seed}"), outcome);
                inputs
                    .extend(kept.curves.into_iter().map(|(title, curve)| (format!("curve/{title}/{seed:04}"), curve)));
                files.extend(kept.files);
                scored.push((method, seed));
            }
            Err(Blocked::Failed(cause)) => missing.push(format!("{method}, seed {seed}: {cause}")),
            Err(Blocked::Waiting) => return Err(Blocked::Waiting),
        }
    }
    if scored.is_empty() {
        return Err(Blocked::Failed(missing.join("; ")));
    }
    let (heading, metrics) =
        ([D::TITLE, D::QUESTION].map(String::from), D::METRICS.iter().map(|name| name.to_string()).collect());
    let params = report::Params { heading, metrics, scored, missing, notes: taken.notes.clone(), sweep };
    let task = Task { inputs, ..Task::new(report::KIND, report::VERSION, json!(params)) };
    let report = planner.need(task.shown_as(report::STAGE, "write the report"))?;
    files.extend(report.outputs.clone());
    let models =
        Vec::from_iter(taken.models.iter().map(|(name, revision)| json!({ "name": name, "revision": revision })));
    let record = json!({
        "settings": settings, "device": taken.device, "models": models, "inputs": taken.sources, "notes": taken.notes,
    });
    Ok(Merged { files, table: report.summary["table"].as_str().unwrap_or_default().into(), record })
}
