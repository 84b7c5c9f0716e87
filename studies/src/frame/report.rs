//! The last task: from every run's outcome to the files of the result folder.

use itertools::Itertools;
use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::training::Epoch;
use twinset_toolkit::{
    chart::{Axis, Chart, Series},
    export::{Csv, Grid},
    metrics::{mean_and_deviation, mean_and_margin},
    page::{failed_runs, figures, page},
};

use super::{Detail, Outcome};
use crate::sweep::Comparison;

pub const KIND: &str = "report-study";
pub const VERSION: u32 = 1;
pub const STAGE: &str = "report";

#[derive(Serialize, Deserialize)]
pub struct Params {
    /// The title, and the question.
    pub heading: [String; 2],
    pub metrics: Vec<String>,
    pub scored: Vec<(String, u32)>,
    /// What failed, and why.
    pub missing: Vec<String>,
    pub notes: Vec<String>,
    pub sweep: Option<Comparison>,
}

/// A method, and its outcome for each seed.
type Runs<'a> = (&'a str, Vec<(u32, Outcome)>);

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { heading: [title, question], metrics, scored, missing, notes, sweep } = context.task().params()?;
    let mut methods = Vec::<Runs>::new();
    for seeds in scored.chunk_by(|a, b| a.0 == b.0) {
        let read =
            |(method, seed): &(String, u32)| Ok((*seed, context.read_value(&format!("outcome/{method}/{seed}"))?));
        methods.push((&seeds[0].0, seeds.iter().map(read).collect::<Result<_, Failure>>()?));
        context.progress(0.0)?;
    }
    let (summary, (details, rounds)) = (summarise(context, &metrics, &methods)?, details(context, &methods)?);
    write_grids(context, &Vec::from_iter([&summary].into_iter().chain(&details)))?;
    sweep.iter().try_for_each(|sweep| context.write("sweep.csv", sweep.csv()?))?;
    let curves = curves(context)?;
    let body = html! {
        p { (question) }
        (failed_runs(&missing))
        @if let Some(sweep) = &sweep { (sweep.html()) }
        h2 { "Results" }
        (summary.html())
        @for grid in &details { (grid.html()) }
        (figures(&rounds))
        @if !curves.is_empty() {
            h2 { "Training" } p { "The first seed is drawn in full, and the others faintly." } (figures(&curves))
        }
        @for (_, seeds) in methods.iter().rev() { (PreEscaped(&seeds[0].1.section)) }
        h2 { "Data and method" }
        ul { li { "Repeats are seeds." } @for note in &notes { li { (note) } } }
    };
    context.write("report.html", page(&title, body).into_bytes())?;
    let has_figures = summary.rows.len() > 1;
    Ok(
        json!({ "table": if has_figures { summary.text() } else { "The test data has no labels, so it was predicted but not scored.\n".into() } }),
    )
}

/// `summary.md` and `summary.tex`.
pub fn write_grids(context: &dyn TaskContext, grids: &[&Grid]) -> Result<(), Failure> {
    let all = |render: fn(&Grid) -> String| grids.iter().map(|grid| render(grid)).join("\n");
    context.write("summary.md", all(Grid::markdown).into_bytes())?;
    context.write("summary.tex", format!("% Needs \\usepackage{{booktabs}}.\n{}", all(Grid::latex)).into_bytes())
}

/// The start of `summary.csv`'s header.
pub fn summary_header<'a>(metrics: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let spreads = metrics.into_iter().flat_map(|name| [format!("{name}_mean"), format!("{name}_std")]);
    ["method", "split", "repeats"].map(String::from).into_iter().chain(spreads).collect()
}

/// Writes `predictions/` and `summary.csv`.
fn summarise(context: &dyn TaskContext, metrics: &[String], methods: &[Runs]) -> Result<Grid, Failure> {
    let mut csv = Csv::new(summary_header(metrics.iter().map(String::as_str)))?;
    let mut rows = vec![[&["method".into(), "split".into()], metrics].concat()];
    for (method, seeds) in methods {
        let spreads = |by_seed: &[Vec<f64>]| {
            Vec::from_iter(
                (0..metrics.len()).map(|at| mean_and_deviation(&Vec::from_iter(by_seed.iter().map(|each| each[at])))),
            )
        };
        let mut show = |split: &str, by_seed: &[Vec<f64>]| {
            let cells = spreads(by_seed).into_iter().map(|(mean, deviation)| format!("{mean:.3} ± {deviation:.3}"));
            rows.push([method.to_string(), split.into()].into_iter().chain(cells).collect());
        };
        let mut by_split = Vec::new();
        for (at, first) in seeds[0].1.splits.iter().enumerate() {
            let mut predictions = Csv::new(["repeat".to_string()].iter().chain(&first.predictions[0]))?;
            for (seed, outcome) in seeds {
                let seed = [seed.to_string()];
                outcome.splits[at].predictions[1..]
                    .iter()
                    .try_for_each(|row| predictions.row(seed.iter().chain(row)))?;
            }
            context.write(&format!("predictions/{method}/{}.csv", first.split), predictions.finish()?)?;
            let by_seed: Option<Vec<_>> = seeds.iter().map(|(_, outcome)| outcome.splits[at].figures.clone()).collect();
            let Some(by_seed) = by_seed else { continue };
            let cells = spreads(&by_seed).into_iter().flat_map(<[f64; 2]>::from).map(|figure| format!("{figure:.6}"));
            csv.row([method.to_string(), first.split.clone(), seeds.len().to_string()].into_iter().chain(cells))?;
            show(&first.split, &by_seed);
            by_split.push(by_seed);
        }
        if by_split.len() > 1 {
            let mean = |seed: usize, at: usize| {
                by_split.iter().map(|split| split[seed][at]).sum::<f64>() / by_split.len() as f64
            };
            show(
                "mean",
                &Vec::from_iter((0..seeds.len()).map(|seed| (0..metrics.len()).map(|at| mean(seed, at)).collect())),
            );
        }
    }
    context.write("summary.csv", csv.finish()?)?;
    let seeds = methods.iter().map(|(_, seeds)| seeds.len()).max().unwrap_or(0);
    Ok(Grid { caption: format!("Test figures, mean ± standard deviation over seeds ({seeds})."), rows })
}

/// Writes a CSV file for each further table. Gives the tables, and the charts of rounds.
fn details(context: &dyn TaskContext, methods: &[Runs]) -> Result<(Vec<Grid>, Vec<String>), Failure> {
    let all = methods.iter().flat_map(|(method, seeds)| {
        seeds.iter().flat_map(move |(_, run)| run.details.iter().map(move |detail| (*method, detail)))
    });
    let (all, mut grids, mut charts): (Vec<(&str, &Detail)>, _, _) = (all.collect(), Vec::new(), Vec::new());
    for (_, first) in all.iter().unique_by(|(_, detail)| &detail.table) {
        let names = Vec::from_iter(first.figures.iter().map(|(name, _)| name.clone()));
        let header = names.iter().flat_map(|name| [format!("{name}_mean"), format!("{name}_ci95")]);
        let mut csv = Csv::new(["method", "row", "repeats"].map(String::from).into_iter().chain(header))?;
        let (mut rows, mut series) =
            (vec![[&["method".into(), String::new()], &names[..]].concat()], Vec::<Series>::new());
        let in_table = all.iter().filter(|(_, detail)| detail.table == first.table);
        for (method, row) in in_table.clone().map(|(method, detail)| (*method, &detail.row)).unique() {
            let seeds =
                Vec::from_iter(in_table.clone().filter(|(other, detail)| (*other, &detail.row) == (method, row)));
            let column =
                |at: usize| mean_and_margin(&Vec::from_iter(seeds.iter().map(|(_, detail)| detail.figures[at].1)));
            let (columns, start) = (Vec::from_iter((0..names.len()).map(column)), [method.to_string(), row.clone()]);
            let exact = columns.iter().flat_map(|(mean, margin)| [Some(*mean), *margin]);
            let exact = exact.map(|figure| figure.map_or_else(String::new, |figure| format!("{figure:.6}")));
            csv.row(start.clone().into_iter().chain([seeds.len().to_string()]).chain(exact))?;
            let cell = |(mean, margin): &(f64, Option<f64>)| {
                let digits = if mean.abs() < 10.0 { 3 } else { 0 };
                format!("{mean:.digits$}{}", margin.map_or_else(String::new, |margin| format!(" ± {margin:.digits$}")))
            };
            rows.push(start.into_iter().chain(columns.iter().map(cell)).collect());
            for (name, (mean, _)) in names.iter().zip(columns).filter(|_| first.table == Detail::ROUNDS) {
                let name = format!("{name}/{method}");
                if series.iter().all(|known| known.name != name) {
                    series.push(Series { name: name.clone(), ..Series::default() });
                }
                series
                    .iter_mut()
                    .filter(|known| known.name == name)
                    .for_each(|known| known.points.push((known.points.len() as f64, mean)));
            }
        }
        context.write(&format!("{}.csv", first.table), csv.finish()?)?;
        grids.push(Grid { caption: format!("{} Means over seeds, ± the 95% interval.", first.caption), rows });
        for name in names.iter().filter(|_| !series.is_empty()) {
            let own = series
                .iter()
                .filter_map(|series| Some((series.name.strip_prefix(&format!("{name}/"))?, series.points.clone())));
            let series = own.zip(1..).map(|((name, points), colour)| Series {
                name: name.into(),
                colour,
                points,
                spans: Vec::new(),
            });
            let series = Vec::from_iter(series);
            let x = Axis::Whole(0..series[0].points.len() as i64 - 1);
            charts.push(
                Chart { title: format!("{name} by round"), x_label: "round", y_label: "", x, y: 0.0..1.0, series }
                    .svg()?,
            );
        }
    }
    Ok((grids, charts))
}

fn curves(context: &dyn TaskContext) -> Result<Vec<String>, Failure> {
    let titled =
        context.task().inputs.keys().filter_map(|name| Some((name.strip_prefix("curve/")?.rsplit_once('/')?.0, name)));
    let chart = |seeds: &[(&str, &String)]| {
        let curves = seeds.iter().map(|(_, name)| context.read_value(name)).collect::<Result<Vec<Vec<Epoch>>, _>>()?;
        Ok(loss_chart(seeds[0].0.into(), curves.iter().map(Vec::as_slice)).svg()?)
    };
    Vec::from_iter(titled).chunk_by(|a, b| a.0 == b.0).map(chart).collect()
}

/// Each seed's losses by epoch.
pub fn loss_chart<'a>(title: String, curves: impl Iterator<Item = &'a [Epoch]>) -> Chart {
    let mut series = Vec::new();
    for (at, curve) in curves.enumerate() {
        for (name, colour) in [("train", 3), ("validation", 4)] {
            let losses =
                curve.iter().map(|epoch| if name == "train" { Some(epoch.train_loss) } else { epoch.val_loss });
            let points =
                (1..).zip(losses).filter_map(|(number, loss)| Some((f64::from(number), f64::from(loss?)))).collect();
            series.push(Series {
                name: if at == 0 { name.into() } else { String::new() },
                colour,
                points,
                spans: Vec::new(),
            });
        }
    }
    let (epochs, loss) = series
        .iter()
        .flat_map(|series| &series.points)
        .fold((1.0f64, 1e-3f64), |most, point| (most.0.max(point.0), most.1.max(point.1)));
    Chart { title, x_label: "epoch", y_label: "loss", x: Axis::Whole(1..epochs as i64), y: 0.0..loss * 1.05, series }
}
