//! Growing one tree, level by level, from histograms.

use rayon::prelude::*;

use super::{Boosting, DEPTH, Example, LEAVES, Tree};

const BINS: usize = 128;
/// How many examples set the bins' edges.
const SAMPLED: usize = 20_000;
/// Starting logits may be far off, where Newton's step overshoots.
const LONGEST_STEP: f32 = 4.0;

/// The sums of the gradient and of the curvature.
type Sums = [f32; 2];

/// An example in a tree's sample.
pub struct Pull {
    pub row: u32,
    pub sums: Sums,
}

/// Feature by feature: the bins' upper edges, and each example's bin.
pub struct Binned(Vec<(Vec<f32>, Vec<u8>)>);

fn plus(a: Sums, b: Sums) -> Sums {
    [a[0] + b[0], a[1] + b[1]]
}

impl Binned {
    pub fn new(examples: &[&Example], width: usize) -> Self {
        let column = |feature: usize| {
            let values = Vec::from_iter(examples.iter().map(|example| example.features[feature]));
            let mut sorted = Vec::from_iter(values.iter().copied().step_by(values.len().div_ceil(SAMPLED)));
            sorted.sort_by(f32::total_cmp);
            let mut edges = Vec::from_iter((1..BINS).map(|bin| sorted[bin * sorted.len() / BINS]));
            edges.dedup();
            let bins = values.iter().map(|value| edges.partition_point(|edge| edge < value) as u8).collect();
            (edges, bins)
        };
        Self((0..width).into_par_iter().map(column).collect())
    }

    pub fn column(&self, feature: usize) -> &[u8] {
        &self.0[feature].1
    }

    /// Also gives each node's threshold as a bin.
    pub fn grow(&self, pulls: &[Pull], features: &[usize], boosting: Boosting) -> (Tree, [u8; LEAVES]) {
        let mut tree = Tree { features: [0; LEAVES], thresholds: [f32::MAX; LEAVES], values: [0.0; LEAVES] };
        // Each example's node, counted within its level.
        let (mut bins, mut places) = ([u8::MAX; LEAVES], vec![0u8; pulls.len()]);
        for first in (0..DEPTH).map(|level| 1 << level) {
            let splits = |feature: &usize| {
                let ((edges, column), mut histograms) = (&self.0[*feature], vec![[[0.0; 2]; BINS]; first]);
                for (pull, place) in pulls.iter().zip(&places) {
                    let sums = &mut histograms[usize::from(*place)][usize::from(column[pull.row as usize]) % BINS];
                    *sums = plus(*sums, pull.sums);
                }
                Vec::from_iter(
                    histograms.iter().map(|histogram| best_split(&histogram[..=edges.len()], boosting.penalty)),
                )
            };
            let splits: Vec<_> = features.par_iter().map(splits).collect();
            for place in 0..first {
                let offers = features.iter().zip(&splits).map(|(feature, splits)| (splits[place], *feature));
                if let Some(((_, bin), feature)) =
                    offers.filter(|offer| offer.0.0 > 0.0).max_by(|a, b| a.0.0.total_cmp(&b.0.0))
                {
                    let node = first + place;
                    (tree.features[node], tree.thresholds[node], bins[node]) =
                        (feature as u16, self.0[feature].0[bin], bin as u8);
                }
            }
            for (pull, place) in pulls.iter().zip(&mut places) {
                let node = first + usize::from(*place);
                *place = 2 * *place + u8::from(self.column(tree.features[node].into())[pull.row as usize] > bins[node]);
            }
        }
        let mut leaves = [[0.0; 2]; LEAVES];
        for (pull, place) in pulls.iter().zip(places) {
            leaves[usize::from(place)] = plus(leaves[usize::from(place)], pull.sums);
        }
        let step = |[gradient, curvature]: Sums| gradient / (curvature + boosting.penalty);
        tree.values = leaves.map(|sums| boosting.rate * step(sums).clamp(-LONGEST_STEP, LONGEST_STEP));
        (tree, bins)
    }
}

/// The gain, and the last bin on the left.
fn best_split(histogram: &[Sums], penalty: f32) -> (f32, usize) {
    let worth = |[gradient, curvature]: Sums| gradient * gradient / (curvature + penalty);
    let all = histogram.iter().copied().fold([0.0; 2], plus);
    let (mut left, mut best) = ([0.0; 2], (0.0, 0));
    for (bin, sums) in histogram[..histogram.len() - 1].iter().enumerate() {
        left = plus(left, *sums);
        let gain = worth(left) + worth([all[0] - left[0], all[1] - left[1]]) - worth(all);
        if gain > best.0 {
            best = (gain, bin);
        }
    }
    best
}
