//! The networks' weighted vote on each test set, and what each stage added.

use std::collections::BTreeMap;

use serde_json::Value;
use twinset_common::{Failure, TaskContext};
use twinset_models::{graphs::Graph, likeliest};
use twinset_toolkit::{
    export::Csv,
    metrics::{Confusion, mean},
};

use super::{
    file::Shards,
    stage::{Network, Suspicions, counts},
};
use crate::{
    compute,
    frame::{Detail, Outcome, Scored, saved},
};

pub const KIND: &str = "vote-graphs";
pub const VERSION: u32 = 1;
/// The roles of the models among its inputs: those that vote, those before GCOD, and one without pretraining.
pub const VOTERS: &str = "voters";
pub const PLAIN: &str = "plain";
pub const ALONE: &str = "alone";

const SHARPNESS: f64 = 10.0;
const GAINS: [&str; 2] = [
    "gains",
    "Test macro F1 of one network trained on its set alone; what pretraining adds to that network; what GCOD adds to the mean cycle; and what the vote adds to that.",
];
const NOISE: [&str; 2] = ["noise", "The share of each class's training labels that the networks take to be wrong."];

/// A network, and its chances for each test graph.
struct Ballot(Network, Vec<Vec<f32>>);

fn numbered<'a>(context: &'a dyn TaskContext, set: &'a str, role: &'a str) -> impl Iterator<Item = String> {
    (0..).map(move |cycle| format!("{set}/{role}/{cycle}")).take_while(|name| context.task().inputs.contains_key(name))
}

fn ballots(context: &dyn TaskContext, set: &str, role: &str, graphs: &[&Graph]) -> Result<Vec<Ballot>, Failure> {
    let ballot = |name: String| {
        context.progress(0.0)?;
        let network: Network = saved::read(&context.read(&name)?)?;
        let chances = network.open(compute::backend(context)?)?.predict(graphs)?;
        Ok(Ballot(network, chances))
    };
    numbered(context, set, role).map(ballot).collect()
}

/// With the weights softmax(10 × validation F1).
fn vote(ballots: &[Ballot]) -> Vec<Vec<f32>> {
    let weight = |ballot: &Ballot| (SHARPNESS * ballot.0.validation_f1).exp() as f32;
    let (total, first) = (ballots.iter().map(weight).sum::<f32>(), &ballots[0].1);
    let chance = |graph: usize, class: usize| {
        ballots.iter().map(|ballot| weight(ballot) * ballot.1[graph][class]).sum::<f32>() / total
    };
    (0..first.len()).map(|graph| (0..first[graph].len()).map(|class| chance(graph, class)).collect()).collect()
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (mut outcome, mut validation, mut gains) = (Outcome::default(), Vec::new(), Vec::new());
    for (set, shards) in context.task().params::<Vec<(String, Shards)>>()? {
        let graphs = shards.read(context, &format!("{set}/test"))?;
        let graphs = Vec::from_iter(graphs.iter());
        let voters = ballots(context, &set, VOTERS, &graphs)?;
        let (chances, is_labelled) = (vote(&voters), shards.labelled > 0);
        validation.extend(voters.iter().map(|voter| voter.0.validation_f1));

        let mut submission = Csv::new(["id", "pred"])?;
        let header = ["id", "pred", "label"]
            .map(String::from)
            .into_iter()
            .chain((0..chances[0].len()).map(|class| format!("p{class}")));
        let mut predictions = vec![header.collect()];
        for (id, (graph, chances)) in graphs.iter().zip(&chances).enumerate() {
            let row = [
                id.to_string(),
                likeliest(chances).to_string(),
                graph.label.map_or_else(String::new, |label| label.to_string()),
            ];
            submission.row(&row[..2])?;
            predictions.push(row.into_iter().chain(chances.iter().map(f32::to_string)).collect());
        }
        context.write(&format!("files/testset_{set}.csv"), submission.finish()?)?;
        write_mislabelled(context, &set)?;

        let counted = counts(&graphs, &chances);
        let [f1, precision, recall] =
            [Confusion::f1, Confusion::precision, Confusion::recall].map(|metric| counted.mean(metric));
        if let ([alone], true) = (&ballots(context, &set, ALONE, &graphs)?[..], is_labelled) {
            let f1_of = |ballot: &Ballot| counts(&graphs, &ballot.1).mean(Confusion::f1);
            let (alone, plain, refined) =
                (f1_of(alone), ballots(context, &set, PLAIN, &graphs)?, mean(voters.iter().map(f1_of)));
            gains.push((
                set.clone(),
                [alone, f1_of(&plain[0]) - alone, refined - mean(plain.iter().map(f1_of)), f1 - refined],
            ));
        }
        let tables = Vec::from_iter(voters.iter().filter_map(|voter| voter.0.noise.get(&set)));
        if let Some(first) = tables.first() {
            let wrong = |class: usize| {
                (format!("class_{class}"), mean(tables.iter().map(|table| 1.0 - f64::from(table[class][class]))))
            };
            outcome.details.push(Detail::new(NOISE, &set, (0..first.len()).map(wrong)));
        }
        let figures = is_labelled.then(|| vec![f1, precision, recall, counted.accuracy()]);
        outcome.splits.push(Scored { split: set, figures, predictions });
    }
    if gains.len() > 1 {
        gains.push(("mean".into(), std::array::from_fn(|at| mean(gains.iter().map(|(_, each)| each[at])))));
    }
    let named = |figures: [f64; 4]| ["alone", "pretraining", "gcod", "vote"].into_iter().zip(figures);
    outcome.details.extend(gains.into_iter().map(|(set, figures)| Detail::new(GAINS, set, named(figures))));
    outcome.write(context, Some(mean(validation)))
}

/// The training graphs whose labels GCOD contradicted most of the time, the most suspect first.
fn write_mislabelled(context: &dyn TaskContext, set: &str) -> Result<(), Failure> {
    let mut by_graph = BTreeMap::<_, Vec<f64>>::new();
    for name in numbered(context, set, "suspicions") {
        for (row, label, suspicion) in context.read_value::<Suspicions>(&name)? {
            by_graph.entry((row, label)).or_default().push(suspicion.into());
        }
    }
    if by_graph.is_empty() {
        return Ok(());
    }
    let mut suspects =
        Vec::from_iter(by_graph.into_iter().map(|(graph, each)| (graph, mean(each))).filter(|(_, mean)| *mean > 0.5));
    suspects.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut csv = Csv::new(["id", "label", "suspicion"])?;
    for ((row, label), suspicion) in suspects {
        csv.row([row.to_string(), label.to_string(), format!("{suspicion:.3}")])?;
    }
    context.write(&format!("files/mislabelled_{set}.csv"), csv.finish()?)
}
