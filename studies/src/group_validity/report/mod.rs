//! The last task: from every method's scores to the files of the result folder.

mod charts;
mod evidence;
mod exports;
mod mistakes;
mod page;
mod summary;
mod uncertainty;
mod usage;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::export::Grid;

use super::{
    brief::Brief,
    names::{GroupSet, Method, Protocol, Split},
};
use crate::sweep::Comparison;
use evidence::Evidence;
use summary::Summary;
use uncertainty::Uncertainty;

pub const KIND: &str = "report-group-validity";
pub const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub struct Params {
    protocol: Protocol,
    /// The repeats of a bootstrapped method.
    repeats: u32,
    pub scored: Vec<(Method, u32)>,
    /// What failed, and why.
    missing: Vec<String>,
    splits: Vec<Split>,
    sampled: Vec<GroupSet>,
    listings: [usize; 3],
    /// Each modality in use, and what embedded it.
    modalities: Vec<(String, String)>,
    left_out: Vec<String>,
    notes: Vec<String>,
    sweep: Option<Comparison>,
    /// Which language model answered, and whether on the workers' own GPUs.
    llm: Option<(String, bool)>,
}

impl Params {
    pub fn new(brief: &Brief, scored: Vec<(Method, u32)>, missing: Vec<String>, sweep: Option<Comparison>) -> Self {
        // A folder's path is not in a task's key, so such a model goes by its revision.
        let maker = |at: usize| match brief.embedded_by.get(at).map(|by| &brief.embeddings[*by].model) {
            Some(model) if model.name.starts_with('/') => format!("a local model, revision {:.8}", model.revision),
            Some(model) => model.name.clone(),
            None => "ready-made".into(),
        };
        let in_use = brief.modalities.iter().enumerate().filter(|(_, modality)| brief.settings.uses(&modality.name));
        Self {
            protocol: brief.settings.protocol,
            repeats: brief.settings.seeds,
            scored,
            missing,
            splits: brief.splits.clone(),
            sampled: brief.sampled.clone(),
            listings: brief.listings,
            modalities: in_use.map(|(at, modality)| (modality.name.clone(), maker(at))).collect(),
            left_out: brief.settings.leave_out.clone(),
            notes: brief.notes.clone(),
            sweep,
            llm: brief.llm.as_ref().map(|llm| (llm.identity.clone(), llm.has_own_server())),
        }
    }

    /// A split's name, with a star if its test groups were sampled.
    fn split_name(&self, split: Split) -> String {
        format!("{split}{}", if self.sampled.contains(&GroupSet::test(split)) { "*" } else { "" })
    }
}

/// Whether the report needs the plan's input of this name.
pub fn reads(input: &str) -> bool {
    let kinds = ["ids", "titles", "markets", "photos", "packs", "unreadable", "members", "labels", "scores", "usage"];
    input == "products/test"
        || input.ends_with(".curve")
        || input.split_once('/').is_some_and(|(kind, _)| kinds.contains(&kind))
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let evidence = Evidence::read(context)?;
    let summary = Summary::write(context, &evidence)?;
    let uncertainty = Uncertainty::write(context, &evidence)?;
    context.progress(0.7)?;
    exports::write(context, &evidence)?;
    if let Some(sweep) = &evidence.params.sweep {
        context.write("sweep.csv", sweep.csv()?)?;
    }
    let charts = charts::write(context, &evidence, &uncertainty)?;
    let mistakes = mistakes::worst(context, &evidence)?;
    let usage = usage::write(context, &evidence)?;
    context.write(
        "report.html",
        page::render(&evidence, &summary, &uncertainty, &charts, mistakes, usage.as_ref()).into_bytes(),
    )?;
    let tables = [Some(&summary.f1), Some(&summary.accuracy), usage.as_ref()].into_iter().flatten();
    Ok(json!({ "table": tables.map(Grid::text).collect::<Vec<_>>().join("\n") }))
}
