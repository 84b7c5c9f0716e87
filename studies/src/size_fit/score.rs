//! Scoring a model on the test purchases, and answering a shop's questions.

use serde_json::Value;
use twinset_common::{Failure, TaskContext};
use twinset_models::heads::OUTCOMES;
use twinset_toolkit::{
    classes::{Counts, mean_auc},
    export::Csv,
    metrics::Confusion,
};

use super::{
    QUESTIONS, SizeFit,
    model::{Chances, Model, decide},
    purchases::{ITEM, OUTCOME_NAMES, Purchase, SIZE, USER},
};
use crate::{
    compute,
    frame::{Design, Detail, Outcome, Scored, saved},
};

pub const KIND: &str = "score-size-fit";
pub const VERSION: u32 = 1;
const HEADER: [&str; 7] = ["i", "user_id", "item_id", "size", "small", "fit", "large"];
const CONFUSION: [&str; 2] = ["confusion", "Test purchases by their outcome (rows) and its prediction (columns)."];
const SLICES: [&str; 2] = ["slices", "Test figures by whether training met the customer and the item."];

fn cells(purchase: &Purchase, chances: &Chances) -> Vec<String> {
    let size = purchase.numbers[SIZE].map_or_else(String::new, |size| size.to_string());
    let start = [purchase.row.to_string(), purchase.names[USER].clone(), purchase.names[ITEM].clone(), size];
    start.into_iter().chain(chances.map(|chance| chance.to_string())).collect()
}

/// The counts and the study's metrics, if any of the purchases has an outcome that the model has not seen.
fn judge<'a>(model: &Model, rows: impl Iterator<Item = (&'a Purchase, &'a Chances)>) -> Option<(Counts, Vec<f64>)> {
    let rows = rows.filter(|(purchase, _)| !model.learned_from.contains(&purchase.fingerprint()));
    let (chances, labels): (Vec<Chances>, Vec<u32>) =
        rows.filter_map(|(purchase, chances)| Some((*chances, purchase.outcome?))).unzip();
    let counts = Counts::of(
        OUTCOMES,
        chances.iter().map(|chances| decide(chances, &model.decision)).zip(labels.iter().copied()),
    );
    let [f1, precision, recall] =
        [Confusion::f1, Confusion::precision, Confusion::recall].map(|metric| counts.mean(metric));
    let figures = vec![mean_auc(&chances, &labels), f1, precision, recall, counts.accuracy()];
    (!labels.is_empty()).then_some((counts, figures))
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (model, mut outcome): (Model, _) = (saved::read(&context.read("model")?)?, Outcome::default());
    let read = |part: &str| {
        context.task().inputs.contains_key(part).then(|| context.read_value::<Vec<Purchase>>(part)).transpose()
    };
    if let Some(questions) = read(QUESTIONS)? {
        let asked = Vec::from_iter(questions.into_iter().flat_map(|question| model.shop.purchases(question)));
        let mut csv = Csv::new(HEADER)?;
        for (purchase, chances) in asked.iter().zip(model.predictor.predict(&asked, compute::backend(context)?)?) {
            csv.row(cells(purchase, &chances))?;
        }
        context.write("answers", csv.finish()?)?;
    }
    if let Some(test) = read("test")? {
        let chances = model.predictor.predict(&test, compute::backend(context)?)?;
        let (rows, name) = (test.iter().zip(&chances), |outcome: u32| OUTCOME_NAMES[outcome as usize].to_string());
        let mut predictions = vec![HEADER.into_iter().chain(["pred", "label"]).map(String::from).collect()];
        for (purchase, chances) in rows.clone() {
            let verdicts = [name(decide(chances, &model.decision)), purchase.outcome.map_or_else(String::new, name)];
            predictions.push([&cells(purchase, chances)[..], &verdicts].concat());
        }
        let (counts, figures) = judge(&model, rows.clone()).unzip();
        for (label, row) in OUTCOME_NAMES.iter().zip(counts.map_or(Vec::new(), |counts| counts.0)) {
            outcome.details.push(Detail::new(
                CONFUSION,
                label,
                OUTCOME_NAMES.into_iter().zip(row.into_iter().map(|count| count as f64)),
            ));
        }
        for (slice, side, is_known) in [
            ("known customers", USER, true),
            ("new customers", USER, false),
            ("known items", ITEM, true),
            ("new items", ITEM, false),
        ] {
            let knows = |name| {
                if side == USER { model.shop.customers.contains_key(name) } else { model.shop.items.contains_key(name) }
            };
            if let Some((counts, figures)) =
                judge(&model, rows.clone().filter(|(purchase, _)| knows(&purchase.names[side]) == is_known))
            {
                let size = ("purchases", counts.0.iter().flatten().sum::<u64>() as f64);
                outcome.details.push(Detail::new(
                    SLICES,
                    slice,
                    [size].into_iter().chain(SizeFit::METRICS.iter().copied().zip(figures)),
                ));
            }
        }
        outcome.splits.push(Scored { split: "test".into(), figures, predictions });
    }
    outcome.write(context, Some(model.validation_auc))
}
