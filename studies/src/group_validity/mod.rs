//! The main study: does a group of listings hold two of the same product? See `docs/group-validity.md`.

mod brief;
mod catalog;
mod data;
mod encoder;
mod intake;
mod names;
mod pairs;
mod plan;
mod report;
mod sampling;
mod saved;
mod scoring;
mod settings;
mod side;
mod vectors;

use serde::Deserialize;
use serde_json::{Value, json};
use twinset_common::{Blocked, Failure, Merged, Planner, Request, Store, Study, TaskContext};

use crate::embedding;

pub struct GroupValidity;

impl Study for GroupValidity {
    fn name(&self) -> &'static str {
        "group-validity"
    }

    fn take_in(&self, request: &Request, store: &Store) -> Result<Value, Failure> {
        Ok(json!(intake::take_in(settings::Settings::read(request)?, request.device, store)?))
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        plan::plan(&brief::Brief::deserialize(brief)?, planner)
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        match context.task().kind.as_str() {
            sampling::KIND => sampling::run(context),
            encoder::KIND => encoder::run(context),
            pairs::KIND => pairs::run(context),
            scoring::KIND => scoring::run(context),
            report::KIND => report::run(context),
            _ => embedding::run(context),
        }
    }
}
