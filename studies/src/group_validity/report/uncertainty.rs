//! Intervals and paired differences, by resampling products.
//!
//! Groups share listings, so their errors are not independent: a hard product fails in every group
//! that it decides. Each group counts with the product of its anchor listing, and a draw takes or
//! leaves a product with all of its groups, in every split and for every method at once.

use std::collections::BTreeMap;

use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    bootstrap::{f1_draws, interval},
    export::{Csv, Grid},
    metrics::Confusion,
};

use super::evidence::Evidence;
use crate::group_validity::names::Method;

pub const DRAWS: u64 = 1000;

#[derive(Clone)]
pub struct Estimate {
    pub value: f64,
    draws: Vec<f64>,
}

impl Estimate {
    pub fn interval(&self) -> (f64, f64) {
        interval(self.draws.clone())
    }

    /// The weighted sum, draw by draw.
    fn blend(terms: &[(f64, &Self)]) -> Self {
        let sum = |pick: &dyn Fn(&Self) -> f64| terms.iter().map(|(weight, term)| weight * pick(term)).sum();
        Self {
            value: sum(&|term| term.value),
            draws: (0..DRAWS as usize).map(|draw| sum(&|term| term.draws[draw])).collect(),
        }
    }
}

pub struct Uncertainty {
    /// Each method's F1 on each split, and last its mean over splits.
    pub f1: BTreeMap<Method, Vec<Estimate>>,
    pub intervals: Grid,
    /// `None` with only one method.
    pub differences: Option<Grid>,
}

impl Uncertainty {
    pub fn write(context: &dyn TaskContext, evidence: &Evidence) -> Result<Self, Failure> {
        let (f1, protocol) = (estimate(evidence), evidence.params.protocol);
        let methods: Vec<_> = f1.iter().map(|(method, estimates)| (vec![*method], estimates.clone())).collect();
        let mut pairs = Vec::new();
        for (method, ours) in f1.iter().rev() {
            for (baseline, theirs) in f1.range(..method).rev() {
                let gaps =
                    ours.iter().zip(theirs).map(|(ours, theirs)| Estimate::blend(&[(1.0, ours), (-1.0, theirs)]));
                pairs.push((vec![*method, *baseline], gaps.collect()));
            }
        }
        context.write("intervals.csv", csv(evidence, &["method", "split", "f1", "low", "high"], &methods)?)?;
        context.write(
            "differences.csv",
            csv(evidence, &["method", "baseline", "split", "f1_difference", "low", "high"], &pairs)?,
        )?;
        let differences = (!pairs.is_empty()).then(|| {
            let row = |(names, gaps): &Line| {
                let (mean, name) = (&gaps[gaps.len() - 1], format!("{} − {}", names[0], names[1]));
                let (low, high) = mean.interval();
                vec![name, format!("{:+.3}", mean.value), format!("[{low:+.3}, {high:+.3}]")]
            };
            let header = ["methods", "difference", "95% interval"].map(String::from).into();
            Grid {
                caption: format!("Paired differences in mean F1 over splits ({protocol} protocol)."),
                rows: [header].into_iter().chain(pairs.iter().map(row)).collect(),
            }
        });
        let names =
            evidence.params.splits.iter().map(|split| evidence.params.split_name(*split)).chain(["mean".into()]);
        let mut rows = vec![["split".to_string()].into_iter().chain(f1.keys().map(Method::to_string)).collect()];
        for (at, name) in names.enumerate() {
            let cell = |estimates: &Vec<Estimate>| {
                let (low, high) = estimates[at].interval();
                format!("{:.3} [{low:.3}, {high:.3}]", estimates[at].value)
            };
            rows.push([name].into_iter().chain(f1.values().map(cell)).collect());
        }
        Ok(Self {
            f1,
            intervals: Grid { caption: format!("Test F1 with its 95% interval ({protocol} protocol)."), rows },
            differences,
        })
    }
}

/// One method or two, with an estimate for each split and for their mean.
type Line = (Vec<Method>, Vec<Estimate>);

fn csv(evidence: &Evidence, header: &[&str], lines: &[Line]) -> Result<Vec<u8>, Failure> {
    let mut csv = Csv::new(header)?;
    for (methods, estimates) in lines {
        for (split, estimate) in
            evidence.params.splits.iter().map(ToString::to_string).chain(["mean".into()]).zip(estimates)
        {
            let (low, high) = estimate.interval();
            csv.row(
                methods
                    .iter()
                    .map(Method::to_string)
                    .chain([split])
                    .chain([estimate.value, low, high].map(|figure| format!("{figure:.6}"))),
            )?;
        }
    }
    Ok(csv.finish()?)
}

fn estimate(evidence: &Evidence) -> BTreeMap<Method, Vec<Estimate>> {
    let mut numbers = BTreeMap::new();
    // An unlabelled listing is a product of its own.
    let mut cluster = |row: &usize| {
        let next = numbers.len();
        *numbers.entry(evidence.products[*row].ok_or(*row)).or_insert(next)
    };
    let clusters: Vec<Vec<usize>> =
        evidence.groups.iter().map(|groups| groups.anchors.iter().map(&mut cluster).collect()).collect();
    let mut cells = Vec::new();
    for method in evidence.runs.keys() {
        for (split, clusters) in clusters.iter().enumerate() {
            let mut cell = vec![Confusion::default(); numbers.len()];
            evidence
                .outcomes(*method, split)
                .for_each(|(group, predicted, label)| cell[clusters[group]].count(predicted, label));
            cells.push(cell);
        }
    }
    let mut estimates = cells
        .iter()
        .zip(f1_draws(&cells, DRAWS))
        .map(|(cell, draws)| Estimate { value: cell.iter().sum::<Confusion>().f1(), draws });
    let with_mean = |method: &Method| {
        let mut splits: Vec<Estimate> = estimates.by_ref().take(clusters.len()).collect();
        splits.push(Estimate::blend(
            &splits.iter().map(|split| (1.0 / clusters.len() as f64, split)).collect::<Vec<_>>(),
        ));
        (*method, splits)
    };
    evidence.runs.keys().map(with_mean).collect()
}
