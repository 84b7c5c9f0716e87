//! What validation says a model's scores mean.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use twinset_toolkit::{
    linear::Scaling,
    metrics::{best_threshold, median, sweep},
};

use crate::group_validity::{names::Split, scorer::Verdict};

/// With fewer examples of either class, the best threshold would be mostly chance.
pub const FEWEST: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Calibration {
    pub kinds: Vec<Kind>,
    /// For a matcher that had no table to read.
    pub kinds_alone: Vec<Kind>,
    /// The mean chance at which two clusters merge, if validation has found one.
    pub merge_at: Option<f32>,
    /// The median chance of a listing's best link, in the tables that the threshold was chosen on.
    pub usual_best: Option<f32>,
}

/// One kind of validation group. Look-alikes need a stricter threshold than listings drawn at random.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kind {
    pub split: Split,
    closeness: f32,
    pub scaling: Scaling,
    /// The score with the best F1.
    pub threshold: f32,
    pub f1: Option<f64>,
    /// Thresholds from the highest down, each with a precision that no lower one reaches.
    frontier: Vec<Point>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    pub threshold: f32,
    pub precision: f64,
    pub recall: f64,
}

fn closeness<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> f32 {
    median(verdicts.map(|verdict| verdict.closeness))
}

impl Calibration {
    /// For an untrained matcher: fitted on the validation groups of four catalogs; see `docs/matcher.md`.
    pub fn untrained() -> Self {
        let kind = |split, closeness, [slope, shift]: [f32; 2], threshold| Kind {
            split,
            closeness,
            scaling: Scaling { slope, shift },
            threshold,
            f1: None,
            frontier: Vec::new(),
        };
        Self {
            kinds: vec![kind(Split::Size(5), 0.0, [1.25, 4.44], -4.5), kind(Split::Hard, 1.5, [0.55, -0.47], -1.75)],
            kinds_alone: vec![
                kind(Split::Size(5), -6.5, [1.45, 4.96], -4.25),
                kind(Split::Hard, -4.1, [0.48, -0.34], -2.25),
            ],
            merge_at: None,
            usual_best: Some(0.82),
        }
    }
}

impl Kind {
    /// `None` if there are too few groups to tell.
    pub fn fit(split: Split, verdicts: &[Verdict], labels: &[bool]) -> Option<Self> {
        let positives = labels.iter().filter(|label| **label).count();
        let scores = verdicts.iter().map(|verdict| verdict.score).collect_vec();
        let (threshold, f1) =
            best_threshold(&scores, labels, None).filter(|_| positives.min(labels.len() - positives) >= FEWEST)?;
        let mut frontier: Vec<Point> = Vec::new();
        for (threshold, confusion) in sweep(&scores, labels).into_iter().rev() {
            let is_better = frontier.last().is_none_or(|last| confusion.precision() > last.precision);
            if is_better && confusion.true_positives >= FEWEST as u64 {
                frontier.push(Point { threshold, precision: confusion.precision(), recall: confusion.recall() });
            }
        }
        frontier.reverse();
        let (closeness, scaling) = (closeness(verdicts.iter()), Scaling::fit(&scores, labels));
        Some(Self { split, closeness, scaling, threshold, f1: Some(f1), frontier })
    }

    /// The kind that these groups of one size are most like.
    pub fn nearest<'a, 'b>(
        kinds: &'a [Self],
        size: usize,
        verdicts: impl Iterator<Item = &'b Verdict>,
    ) -> Option<&'a Self> {
        let (plain, special): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| matches!(kind.split, Split::Size(_)));
        let (plain, closeness) =
            (plain.into_iter().min_by_key(|kind| kind.split.size().abs_diff(size)), closeness(verdicts));
        plain
            .into_iter()
            .chain(special)
            .min_by(|a, b| (a.closeness - closeness).abs().total_cmp(&(b.closeness - closeness).abs()))
    }

    /// The most recall at this precision, or else why there is none.
    pub fn at_precision(&self, precision: f64) -> Result<Point, String> {
        self.frontier.iter().rfind(|point| point.precision >= precision).copied().ok_or_else(|| {
            match self.frontier.first() {
                Some(best) => format!(
                    "on validation groups of the kind {}, the model's best precision was {:.3}",
                    self.split, best.precision
                ),
                None => "--precision needs a model that had enough validation labels".into(),
            }
        })
    }
}
