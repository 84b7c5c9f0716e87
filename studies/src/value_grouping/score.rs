//! One method's last grouping, its figures by round and by objective, and its part of the report.

use maud::{Markup, html};
use serde_json::Value;
use twinset_common::{Failure, TaskContext};

use super::{
    ValueGrouping,
    corpus::{Corpus, Grouping},
    files::ByType,
    place::{Placed, write_groups},
    settings::Method,
};
use crate::frame::{Design, Detail, Outcome, Scored};

pub const KIND: &str = "score-values";
pub const VERSION: u32 = 1;
const ROUNDS: [&str; 2] = [Detail::ROUNDS, "Test figures after each round. Round 0 has the encoder as it came."];
const OBJECTIVES: [&str; 2] =
    ["objectives", "Test figures after the last round, with each objective left out in turn."];
const SHOWN_VALUES: usize = 25;

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let ((method, last), corpus): ((Method, u8), _) = (context.task().params()?, Corpus::read(context)?);
    let (dev, test, mut outcome): (ByType, ByType, _) =
        (context.read_value("dev")?, context.read_value("test")?, Outcome::default());
    let read = |variant: &str, round: u8| -> Result<Grouping, Failure> {
        Ok(std::mem::take(
            &mut context.read_value::<Placed>(&format!("placed/{variant}/{round}"))?.groupings[method as usize],
        ))
    };
    let mut show = |table: [&str; 2], row: String, grouping: &Grouping| {
        let on_dev = corpus.judge(grouping, &dev).map(|figures| ("dev_ari_strict", figures[0]));
        let figures = corpus
            .judge(grouping, &test)
            .into_iter()
            .flat_map(|figures| ValueGrouping::METRICS.iter().copied().zip(figures));
        outcome
            .details
            .extend(Some(Detail::new(table, row, figures.chain(on_dev))).filter(|detail| !detail.figures.is_empty()));
    };
    for round in 0..=last {
        show(ROUNDS, round.to_string(), &read("all", round)?);
    }
    let variants = Vec::from_iter(
        context.task().inputs.keys().filter_map(|name| name.strip_prefix("placed/")?.strip_suffix("/0")),
    );
    for variant in variants.iter().filter(|_| variants.len() > 1) {
        show(OBJECTIVES, variant.to_string(), &read(variant, last)?);
    }
    let (grouping, mut predictions) =
        (read("all", last)?, vec![["type", "attribute", "value", "new"].map(String::from).to_vec()]);
    for kind in &corpus.types {
        for (name, values) in corpus.groups(kind, &grouping) {
            let is_new = u8::from(values.iter().all(|value| value.seed.is_none())).to_string();
            predictions.extend(
                values.iter().map(|value| vec![kind.name.clone(), name.clone(), value.text.clone(), is_new.clone()]),
            );
        }
    }
    write_groups(context, "groups", &corpus, &grouping)?;
    outcome.splits.push(Scored {
        split: "test".into(),
        figures: corpus.judge(&grouping, &test).map(Vec::from),
        predictions,
    });
    outcome.section = section(&corpus, &grouping, method).into_string();
    outcome.write(context, corpus.judge(&grouping, &dev).map(|figures| figures[0]))
}

fn section(corpus: &Corpus, grouping: &Grouping, method: Method) -> Markup {
    html! {
        h2 { "Attributes and values, by " (crate::frame::name_of(method)) }
        p { "The most frequent values come first, and seeds are in bold. An attribute is new if the type had no seed for it." }
        @for kind in &corpus.types { details open[method == Method::Combined] {
            summary { (kind.name) }
            ul { @for (name, values) in corpus.groups(kind, grouping) { li {
                strong { (name) } @if values.iter().all(|value| value.seed.is_none()) { " " mark { "new" } } " (" (values.len()) "): "
                @for (at, value) in values.iter().take(SHOWN_VALUES).enumerate() {
                    @if at > 0 { " · " }
                    @if value.seed.is_some() { b { (value.text) } } @else { (value.text) }
                }
            } } }
        } }
    }
}
