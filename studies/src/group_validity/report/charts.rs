//! The report's charts, each also a file under `charts/`.

use std::collections::BTreeMap;

use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    chart::{Axis, Chart, Series},
    export::Csv,
    metrics::{Confusion, mean_and_deviation, sweep},
};

use super::{
    evidence::{Curve, Evidence},
    uncertainty::Uncertainty,
};
use crate::group_validity::names::{Method, Split};

const MOST_MARKETS: usize = 8;
const CURVE_POINTS: usize = 200;

/// SVG, section by section. A section is empty where the study has nothing to show.
#[derive(Default)]
pub struct Charts {
    pub f1: Vec<String>,
    pub precision_recall: Vec<String>,
    pub training: Vec<String>,
    pub attention: Vec<String>,
    pub markets: Vec<String>,
}

pub fn write(context: &dyn TaskContext, evidence: &Evidence, uncertainty: &Uncertainty) -> Result<Charts, Failure> {
    let draw = |name: &str, chart: Chart| -> Result<String, Failure> {
        let svg = chart.svg()?;
        context.write(&format!("charts/{name}.svg"), svg.clone().into_bytes()).map(|()| svg)
    };
    let (mut charts, splits) = (Charts::default(), &evidence.params.splits);
    let (sized, custom): (Vec<usize>, Vec<usize>) =
        (0..splits.len()).partition(|at| matches!(splits[*at], Split::Size(_)));
    if let (Some(first), Some(last)) = (sized.first(), sized.last()) {
        let sizes = Axis::Whole(splits[*first].size() as i64..splits[*last].size() as i64);
        let places = sized.iter().map(|at| (*at, splits[*at].size() as f64)).collect();
        charts
            .f1
            .push(draw("f1_by_group_size", f1("F1 by group size", "listings in a group", sizes, places, uncertainty))?);
    }
    if !custom.is_empty() {
        let of_five: Vec<usize> = (0..splits.len()).filter(|at| splits[*at].size() == 5).collect();
        let kinds = Axis::Categories(of_five.iter().map(|at| splits[*at].to_string()).collect());
        let places = of_five.into_iter().zip((0..).map(f64::from)).collect();
        charts.f1.push(draw("f1_by_group_kind", f1("F1 by kind of group", "split", kinds, places, uncertainty))?);
    }
    for (at, split) in splits.iter().enumerate().filter(|_| !evidence.runs.keys().all(|method| method.is_llm())) {
        let svg = draw(&format!("precision_recall_{split}"), precision_recall(evidence, at))?;
        // The sizes in between look much alike, so the page leaves them to their files.
        if custom.contains(&at) || [sized.first(), sized.last()].contains(&Some(&at)) {
            charts.precision_recall.push(svg);
        }
    }
    for ((method, network), curves) in &evidence.curves {
        charts.training.push(draw(&format!("training_{method}_{network}"), training(*method, network, curves))?);
    }
    if evidence.runs.contains_key(&Method::Attention) {
        charts.attention.push(draw("attention_weights", attention(evidence))?);
    }
    if evidence.markets.iter().any(|market| !market.is_empty()) {
        charts.markets.push(draw("f1_by_market", markets(context, evidence)?)?);
    }
    Ok(charts)
}

fn series_of(method: Method, points: Vec<(f64, f64)>) -> Series {
    Series { name: method.to_string(), colour: method as usize, points, spans: Vec::new() }
}

/// `places` pairs each split's index with its place on the axis.
fn f1(title: &str, x_label: &'static str, x: Axis, places: Vec<(usize, f64)>, uncertainty: &Uncertainty) -> Chart {
    let series = uncertainty.f1.iter().map(|(method, estimates)| Series {
        spans: places.iter().map(|(at, _)| estimates[*at].interval()).collect(),
        ..series_of(*method, places.iter().map(|(at, x)| (*x, estimates[*at].value)).collect())
    });
    Chart {
        title: format!("{title}, with 95% intervals"),
        x_label,
        y_label: "test F1",
        x,
        y: 0.0..1.0,
        series: series.collect(),
    }
}

fn precision_recall(evidence: &Evidence, at: usize) -> Chart {
    let series = evidence.runs.iter().filter(|(method, _)| !method.is_llm()).map(|(method, runs)| {
        let sweep = sweep(&runs[0].1.splits[at].scores, &evidence.groups[at].labels);
        // One point at each step of recall; the thresholds between only add false alarms.
        let steps: Vec<_> = sweep
            .chunk_by(|a, b| a.1.true_positives == b.1.true_positives)
            .map(|step| step[0].1)
            .filter(|step| step.true_positives > 0)
            .collect();
        let shown = steps.iter().rev().step_by(steps.len().div_ceil(CURVE_POINTS).max(1));
        series_of(*method, shown.map(|confusion| (confusion.recall(), confusion.precision())).collect())
    });
    let title = format!("Precision and recall on split {}, first seed", evidence.params.splits[at]);
    Chart {
        title,
        x_label: "recall",
        y_label: "precision",
        x: Axis::Continuous(0.0..1.0),
        y: 0.0..1.0,
        series: series.collect(),
    }
}

fn training(method: Method, network: &str, curves: &[Curve]) -> Chart {
    let title = format!("Training {method}: {}", if network == "pairs" { "pair classifier" } else { network });
    crate::frame::report::loss_chart(title, curves.iter().map(|(_, curve)| &curve[..]))
}

fn attention(evidence: &Evidence) -> Chart {
    let names: Vec<String> = evidence.params.modalities.iter().map(|(name, _)| name.clone()).collect();
    let mut series = series_of(Method::Attention, Vec::new());
    for at in 0..names.len() {
        let mean_of = |weights: &[f32]| {
            mean_and_deviation(&weights.chunks_exact(names.len()).map(|row| f64::from(row[at])).collect::<Vec<_>>()).0
        };
        let (mean, deviation) = mean_and_deviation(
            &evidence.runs[&Method::Attention].iter().map(|(_, run)| mean_of(&run.attention)).collect::<Vec<_>>(),
        );
        series.points.push((at as f64, mean));
        series.spans.push((mean - deviation, mean + deviation));
    }
    Chart {
        title: "Attention by modality".into(),
        x_label: "modality",
        y_label: "mean weight",
        x: Axis::Categories(names),
        y: 0.0..1.0,
        series: vec![series],
    }
}

/// Also writes `f1_by_market.csv`, which has every market.
fn markets(context: &dyn TaskContext, evidence: &Evidence) -> Result<Chart, Failure> {
    let mut counts: BTreeMap<&str, BTreeMap<Method, Confusion>> = BTreeMap::new();
    let mut sizes: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for (split, groups) in evidence.groups.iter().enumerate() {
        let market = |group: usize| {
            Some(evidence.markets[groups.anchors[group]].as_str())
                .filter(|market| !market.is_empty())
                .unwrap_or("(none)")
        };
        for (group, label) in groups.labels.iter().enumerate() {
            let (all, positive) = sizes.entry(market(group)).or_default();
            (*all, *positive) = (*all + 1, *positive + usize::from(*label));
        }
        for method in evidence.runs.keys() {
            for (group, predicted, label) in evidence.outcomes(*method, split) {
                counts.entry(market(group)).or_default().entry(*method).or_default().count(predicted, label);
            }
        }
    }
    let mut markets: Vec<_> = sizes.into_iter().collect();
    markets.sort_by_key(|(_, (_, positive))| std::cmp::Reverse(*positive));
    let mut csv = Csv::new(["market", "method", "groups", "positive_groups", "f1"])?;
    for (market, (all, positive)) in &markets {
        for (method, confusion) in &counts[market] {
            let f1 = if *positive > 0 { format!("{:.6}", confusion.f1()) } else { String::new() };
            csv.row([market.to_string(), method.to_string(), all.to_string(), positive.to_string(), f1])?;
        }
    }
    context.write("f1_by_market.csv", csv.finish()?)?;
    let shown: Vec<&str> = markets
        .iter()
        .filter(|(_, (_, positive))| *positive > 0)
        .take(MOST_MARKETS)
        .map(|(market, _)| *market)
        .collect();
    let series = evidence.runs.keys().map(|method| {
        series_of(*method, (0..).zip(&shown).map(|(at, market)| (f64::from(at), counts[market][method].f1())).collect())
    });
    let x = Axis::Categories(shown.iter().map(ToString::to_string).collect());
    Ok(Chart {
        title: "F1 by market, all splits together".into(),
        x_label: "market",
        y_label: "test F1",
        x,
        y: 0.0..1.0,
        series: series.collect(),
    })
}
