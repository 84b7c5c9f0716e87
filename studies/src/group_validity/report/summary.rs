//! `predictions/`, and the summary that follows from it.

use std::fmt::Write;

use twinset_common::{Digest, Failure, TaskContext};
use twinset_toolkit::{
    bootstrap::resample,
    export::{Csv, Grid},
    metrics::{Confusion, mean_and_deviation},
};

use super::evidence::Evidence;
use crate::{
    frame::report::{summary_header, write_grids},
    group_validity::names::{Method, Protocol},
};

type Metric = fn(&Confusion) -> f64;
const METRICS: [(&str, Metric); 4] = [
    ("f1", Confusion::f1),
    ("precision", Confusion::precision),
    ("recall", Confusion::recall),
    ("accuracy", Confusion::accuracy),
];

pub struct Summary {
    pub f1: Grid,
    pub accuracy: Grid,
    pub concatenated: Grid,
}

impl Summary {
    pub fn write(context: &dyn TaskContext, evidence: &Evidence) -> Result<Self, Failure> {
        let mut csv = Csv::new([summary_header(METRICS.map(|(name, _)| name)), vec!["f1_concat".into()]].concat())?;
        // `[method][split][repeat]`
        let mut confusions = Vec::new();
        for method in evidence.runs.keys() {
            let mut by_split = Vec::new();
            for (at, split) in evidence.params.splits.iter().enumerate() {
                let repeats = write_predictions(context, evidence, *method, at)?;
                let spreads = METRICS.iter().flat_map(|(_, metric)| <[f64; 2]>::from(spread(&repeats, *metric)));
                let figures = spreads.chain([concatenated_f1(&repeats)]).map(|figure| format!("{figure:.6}"));
                csv.row([method.to_string(), split.to_string(), repeats.len().to_string()].into_iter().chain(figures))?;
                by_split.push(repeats);
            }
            confusions.push(by_split);
            context.progress(0.5 * confusions.len() as f32 / evidence.runs.len() as f32)?;
        }
        let with_spread = |metric: Metric| {
            move |repeats: &[Confusion]| {
                let (mean, deviation) = spread(repeats, metric);
                (mean, Some(deviation))
            }
        };
        let summary = Self {
            f1: grid(
                evidence,
                &confusions,
                "Test F1, mean ± standard deviation over repeats",
                with_spread(Confusion::f1),
            ),
            accuracy: grid(
                evidence,
                &confusions,
                "Test accuracy, mean ± standard deviation over repeats",
                with_spread(Confusion::accuracy),
            ),
            concatenated: grid(evidence, &confusions, "Test F1 over all repeats concatenated", |repeats| {
                (concatenated_f1(repeats), None)
            }),
        };
        context.write("summary.csv", csv.finish()?)?;
        write_grids(context, &[&summary.f1, &summary.accuracy, &summary.concatenated])?;
        Ok(summary)
    }
}

fn spread(repeats: &[Confusion], metric: Metric) -> (f64, f64) {
    mean_and_deviation(&repeats.iter().map(metric).collect::<Vec<_>>())
}

fn concatenated_f1(repeats: &[Confusion]) -> f64 {
    repeats.iter().sum::<Confusion>().f1()
}

/// Writes one method's predictions on one split, and gives each repeat's confusion.
fn write_predictions(
    context: &dyn TaskContext,
    evidence: &Evidence,
    method: Method,
    at: usize,
) -> Result<Vec<Confusion>, Failure> {
    let (params, labels, runs) = (&evidence.params, &evidence.groups[at].labels, &evidence.runs[&method]);
    let repeats: Vec<_> = match method.is_bootstrapped() {
        true => (0..params.repeats).map(|repeat| (repeat, &runs[0].1)).collect(),
        false => runs.iter().map(|(seed, run)| (*seed, run)).collect(),
    };
    let (split, mut file, mut confusions) =
        (params.splits[at], String::from("repeat,i,score,pred,label\n"), Vec::new());
    for (repeat, run) in repeats {
        let resampled = method.is_bootstrapped()
            && (repeat > 0 || (params.protocol, method) == (Protocol::Original, Method::Cosine));
        let rows = if resampled {
            resample(labels.len(), Digest::of(format!("{split}/{repeat}")).to_u64())
        } else {
            (0..labels.len() as u32).collect()
        };
        let (scores, mut confusion) = (&run.splits[at], Confusion::default());
        for row in rows.into_iter().map(|row| row as usize) {
            let label = u8::from(labels[row]);
            match scores.answer(row) {
                Some(answer) => writeln!(file, "{repeat},{row},{},{},{label}", scores.scores[row], u8::from(answer))?,
                None => writeln!(file, "{repeat},{row},,,{label}")?,
            }
            confusion.count(scores.predicts(row, labels[row]), labels[row]);
        }
        confusions.push(confusion);
    }
    context.write(&format!("predictions/{method}/{split}.csv"), file.into_bytes())?;
    Ok(confusions)
}

/// Splits down and methods across, with the mean over splits last. `figure` gives a value and perhaps its spread.
fn grid(
    evidence: &Evidence,
    confusions: &[Vec<Vec<Confusion>>],
    title: &str,
    figure: impl Fn(&[Confusion]) -> (f64, Option<f64>),
) -> Grid {
    let params = &evidence.params;
    let row = |name: String, cell: &dyn Fn(&[Vec<Confusion>]) -> String| {
        [name].into_iter().chain(confusions.iter().map(|splits| cell(splits))).collect()
    };
    let mut rows = vec![["split".to_string()].into_iter().chain(evidence.runs.keys().map(Method::to_string)).collect()];
    for (at, split) in params.splits.iter().enumerate() {
        rows.push(row(params.split_name(*split), &|splits| match figure(&splits[at]) {
            (value, Some(deviation)) => format!("{value:.3} ± {deviation:.3}"),
            (value, None) => format!("{value:.3}"),
        }));
    }
    rows.push(row("mean".into(), &|splits| {
        format!("{:.3}", splits.iter().map(|repeats| figure(repeats).0).sum::<f64>() / splits.len() as f64)
    }));
    let kinds = evidence.runs.keys().map(|method| {
        if method.is_bootstrapped() {
            "bootstrap"
        } else if method.is_llm() {
            "runs"
        } else {
            "seeds"
        }
    });
    rows.push(
        ["repeats".to_string()]
            .into_iter()
            .chain(kinds.zip(confusions).map(|(kind, splits)| format!("{kind}: {}", splits[0].len())))
            .collect(),
    );
    let mut caption = format!("{title} ({} protocol).", params.protocol);
    if params.splits.iter().any(|split| params.split_name(*split).ends_with('*')) {
        caption += " * Sampled groups.";
    }
    if !params.left_out.is_empty() {
        caption += &format!(" Left out: {}.", params.left_out.join(", "));
    }
    let scores = evidence.runs.values().flatten().flat_map(|(_, run)| &run.splits).flat_map(|split| &split.scores);
    if let lacking @ 1.. = scores.filter(|score| score.is_nan()).count() {
        caption += &format!(" No answer, counted as wrong: {lacking}.");
    }
    if !params.missing.is_empty() {
        caption += &format!(" Incomplete: {} runs failed.", params.missing.len());
    }
    Grid { caption, rows }
}
