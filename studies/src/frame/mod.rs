//! The frame of a study that runs some methods over some seeds: settings, sweeps, saved models and the report.
//!
//! A [`Design`] reads its data, plans one run, and runs its own tasks. `docs/adding-a-study.md` walks through one.

mod intake;
mod outcome;
mod plan;
pub mod report;
pub mod saved;
mod settings;
pub mod tuning;

use std::{collections::BTreeSet, marker::PhantomData, path::Path, sync::Arc};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use twinset_common::{Blocked, Check, Digest, Failure, Manifest, Merged, Planner, Request, Store, Study, TaskContext};
use twinset_models::encoders::Medium;
use twinset_toolkit::settings::commented;

use crate::{
    embedding::Model,
    sweep::{self, Comparison, Point, Sweepable, Validation},
};
pub use intake::Intake;
pub use outcome::{Detail, Outcome, Scored};
pub use plan::Plan;
use settings::Common;
pub(crate) use settings::settings;

pub trait Design: Sync {
    const NAME: &str;
    const TITLE: &str;
    /// What the report opens with.
    const QUESTION: &str;
    /// The columns of `summary.csv`. The first, on validation data, chooses a sweep's winner.
    const METRICS: &[&str];
    /// The settings and tables that reading the data does not depend on.
    const TUNING: &[&str];
    /// It has `data_dir`, `methods` and `seeds`. Names that end in `_dir` or `_path` are paths, and in `_model` models.
    type Settings: Clone + Default + Serialize + DeserializeOwned;
    type Method: Copy + Ord + Serialize + DeserializeOwned;
    /// What planning needs to know of the data.
    type Inputs: Serialize + DeserializeOwned;

    /// Whether a folder holds this study's kind of data, for `twinset init`.
    fn recognises(folder: &Path, encoding: &str) -> bool;

    /// The pretrained text models that it needs.
    fn models(_settings: &Self::Settings) -> Vec<&str> {
        Vec::new()
    }

    fn take_in(settings: &Self::Settings, intake: &mut Intake<Self::Method>) -> Result<Self::Inputs, Failure>;

    /// Plans one method with one seed, up to the task that writes its [`Outcome`].
    fn plan(
        inputs: &Self::Inputs,
        settings: &Self::Settings,
        method: Self::Method,
        plan: &mut Plan,
    ) -> Result<Arc<Manifest>, Blocked>;

    fn run(context: &dyn TaskContext) -> Result<Value, Failure>;
}

/// A method as users write it.
pub fn name_of(method: impl Serialize) -> String {
    json!(method).as_str().unwrap_or_default().into()
}

pub struct Framed<D>(pub PhantomData<D>);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Brief<D: Design> {
    settings: D::Settings,
    inputs: D::Inputs,
    taken: intake::Taken<D::Method>,
}

impl<D: Design> Study for Framed<D> {
    fn name(&self) -> &'static str {
        D::NAME
    }

    fn fetch(&self, request: &Request, store: &Store) -> Result<Vec<String>, Failure> {
        let points = sweep::settings::<Self>(&settings::with_a_folder(request)?)?;
        let names = BTreeSet::from_iter(points.iter().flat_map(|(_, settings)| D::models(settings)));
        names.into_iter().map(|name| Model::fetch(store, name, Medium::Text).map(|()| name.into())).collect()
    }

    fn draft(&self, folder: &Path, encoding: &str) -> Result<Option<String>, Failure> {
        Ok(D::recognises(folder, encoding).then(|| commented(&D::Settings::default(), encoding)).transpose()?)
    }

    fn check(&self, request: &Request, store: &Store) -> Vec<Check> {
        sweep::check::<Self>(settings::with_a_folder(request).as_ref().unwrap_or(request), |points| {
            let names = BTreeSet::from_iter(points.iter().flat_map(D::models));
            names.into_iter().map(|name| Model::check(store, name, Medium::Text)).collect()
        })
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        sweep::take_in::<Self>(&settings::with_a_folder(request)?, store)
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        planner.scoreboard.caption = format!("Validation {}", D::METRICS[0]);
        planner.scoreboard.columns = vec![D::METRICS[0].into()];
        sweep::plan::<Self>(brief, planner)
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        if context.task().kind == report::KIND { report::run(context) } else { D::run(context) }
    }
}

impl<D: Design> Sweepable for Framed<D> {
    type Settings = D::Settings;
    type Brief = Brief<D>;
    const METRIC: &str = D::METRICS[0];
    const FIXED: &[&str] = &[
        "data_dir",
        "table_path",
        "train_path",
        "test_path",
        "model_dir",
        "encoding",
        "methods",
        "seeds",
        "cycles",
        "tune_decision",
    ];
    const TUNING: &[&str] = D::TUNING;

    fn settings(request: &Request) -> Result<D::Settings, Failure> {
        settings::read(request)
    }

    fn brief(settings: D::Settings, request: &Request, _: bool, store: &Store) -> Result<Brief<D>, Failure> {
        let mut intake = Intake::begin(Common::deserialize(json!(settings))?, request.device, store)?;
        Ok(Brief { inputs: D::take_in(&settings, &mut intake)?, taken: intake.finish()?, settings })
    }

    fn validate(
        brief: &Brief<D>,
        points: &[(Point, D::Settings)],
        planner: &mut Planner,
    ) -> Vec<Result<Validation, Blocked>> {
        let judge = |(point, settings): &(Point, D::Settings)| {
            let mut validation = Validation::new();
            for run in plan::runs(brief, settings, Some(point), planner) {
                let unjudged = || Blocked::Failed("there is no validation data to choose by".into());
                let figure = run.planned?.validation.ok_or_else(unjudged)?;
                validation.entry(run.method).or_default().push(vec![(Digest::of(D::NAME), figure)]);
            }
            Ok(validation)
        };
        points.iter().map(judge).collect()
    }

    fn conclude(
        brief: Brief<D>,
        winner: Option<(D::Settings, Comparison)>,
        planner: &mut Planner,
    ) -> Result<Merged, Blocked> {
        let (settings, comparison) = winner.unzip();
        plan::conclude(&brief, settings.as_ref().unwrap_or(&brief.settings), comparison, planner)
    }
}
