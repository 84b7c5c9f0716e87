//! The main study: does a group of listings hold two of the same product? See `docs/group-validity.md`.

pub mod brief;
pub mod catalog;
mod cross_encoder;
pub mod data;
mod draft;
mod encoder;
mod evaluate;
pub mod inputs;
pub mod intake;
mod llm;
pub mod matcher;
pub mod names;
mod pairs;
pub mod photos;
pub mod plan;
mod report;
mod run;
mod sampling;
pub mod saved;
pub mod scorer;
mod scoring;
pub mod settings;
mod side;
pub mod vectors;

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use twinset_common::{Blocked, Check, Failure, Merged, Planned, Planner, Request, Store, Study, TaskContext};

use crate::{
    embedding,
    sweep::{self, Comparison, Point, Sweepable, Validation},
};
use brief::Brief;
pub use evaluate::Evaluation;
use settings::Settings;

pub struct GroupValidity;

impl Study for GroupValidity {
    fn name(&self) -> &'static str {
        "group-validity"
    }

    fn fetch(&self, request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        vectors::fetch_models(sweep::settings::<Self>(request)?.into_iter().map(|(_, settings)| settings), None, store)
    }

    fn draft(&self, folder: &Path, encoding: &str) -> Result<Option<String>, Failure> {
        draft::draft(folder, encoding)
    }

    fn check(&self, request: &Request, store: &Store) -> Vec<Check> {
        sweep::check::<Self>(request, |points| {
            // If the catalog cannot be read, the check of the data says so.
            let models = vectors::needed_models(points.iter().cloned(), None).unwrap_or_default();
            let asks = points[0].methods.iter().flatten().any(|method| method.is_llm());
            let models = models.iter().map(|(name, medium)| embedding::Model::check(store, name, *medium));
            models.chain(asks.then(|| llm::check(&points[0].llm, store))).collect()
        })
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        sweep::take_in::<Self>(request, store)
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        sweep::plan::<Self>(brief, planner)
    }

    fn estimate(&self, brief: &Value, tasks: &[Planned], store: &Store) -> Result<Vec<String>, Failure> {
        let brief = &Brief::deserialize(sweep::first_brief(brief))?;
        let modes = brief.methods.iter().map(|(method, _)| *method).filter(|method| method.is_llm());
        modes.filter_map(|mode| Some(brief.llm.as_ref()?.estimate(brief, mode, tasks, store))).collect()
    }

    fn needs_own_server(&self, brief: &Value) -> bool {
        Brief::deserialize(sweep::first_brief(brief))
            .is_ok_and(|brief| brief.llm.is_some_and(|llm| llm.has_own_server()))
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        match context.task().kind.as_str() {
            sampling::KIND => sampling::run(context),
            encoder::KIND => encoder::run(context),
            matcher::KIND => matcher::run(context),
            pairs::KIND => pairs::run(context),
            cross_encoder::KIND => cross_encoder::run(context),
            llm::buckets::KIND => llm::buckets::run(context),
            llm::ask::KIND => llm::ask::run(context),
            llm::collect::KIND => llm::collect::run(context),
            scoring::KIND => scoring::run(context),
            report::KIND => report::run(context),
            _ => embedding::run(context),
        }
    }
}

impl Sweepable for GroupValidity {
    type Settings = Settings;
    type Brief = Brief;
    const METRIC: &str = "F1";
    const FIXED: &[&str] = &[
        "data_dir",
        "encoding",
        "columns",
        "split",
        "sampling",
        "group_sizes",
        "custom_splits",
        "methods",
        "seeds",
        "max_rows",
        "llm",
    ];
    const TUNING: &[&str] = &["projection", "attention", "pairs", "cross_encoder", "matcher", "n_thresholds"];

    fn settings(request: &Request) -> Result<Settings, Failure> {
        Settings::read(request)
    }

    fn brief(settings: Settings, request: &Request, swept: bool, store: &Store) -> Result<Brief, Failure> {
        intake::take_in(settings, request.device, swept, store)
    }

    fn validate(
        brief: &Brief,
        points: &[(Point, Settings)],
        planner: &mut Planner,
    ) -> Vec<Result<Validation, Blocked>> {
        plan::validate(brief, points, planner)
    }

    fn conclude(
        mut brief: Brief,
        winner: Option<(Settings, Comparison)>,
        planner: &mut Planner,
    ) -> Result<Merged, Blocked> {
        let (settings, comparison) = winner.unzip();
        brief.settings = settings.map_or(brief.settings.clone(), |settings| brief.fitted(settings));
        plan::plan(&brief, comparison, planner)
    }
}
