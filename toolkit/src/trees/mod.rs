//! Gradient-boosted trees for a yes-or-no question. They start from each example's own logit, take weights, and come out
//! the same on any number of threads.

mod grow;

use itertools::Itertools;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::linear::sigmoid;
use grow::{Binned, Pull};

const DEPTH: usize = 5;
const LEAVES: usize = 1 << DEPTH;

/// Node `n` has the children `2n` and `2n + 1`, and the root is 1. An example goes right if it is above the threshold.
#[derive(Clone, Serialize, Deserialize)]
struct Tree {
    features: [u16; LEAVES],
    thresholds: [f32; LEAVES],
    values: [f32; LEAVES],
}

impl Tree {
    /// `goes_right` is asked about a node.
    fn value(&self, goes_right: impl Fn(usize) -> bool) -> f32 {
        self.values[(0..DEPTH).fold(1, |node, _| 2 * node + usize::from(goes_right(node % LEAVES))) % LEAVES]
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Forest(Vec<Tree>);

pub struct Example {
    pub features: Box<[f32]>,
    /// What the trees add to.
    pub logit: f32,
    pub label: bool,
    pub weight: f32,
}

#[derive(Clone, Copy)]
pub struct Boosting {
    pub trees: usize,
    pub rate: f32,
    /// The share of the features that a tree may use.
    pub feature_share: f32,
    /// The L2 penalty on a leaf.
    pub penalty: f32,
    /// An example with this gradient or more is in every tree's sample, and the others in proportion.
    pub sure_gradient: f32,
    pub seed: u64,
}

impl Forest {
    /// It reads the first `width` features. `progress` is called for each tree, and stops the work by failing.
    pub fn fit<E>(
        examples: &[&Example],
        width: usize,
        boosting: Boosting,
        progress: impl Fn() -> Result<(), E>,
    ) -> Result<Self, E> {
        if examples.is_empty() {
            return Ok(Self::default());
        }
        let binned = Binned::new(examples, width);
        let varied = Vec::from_iter((0..width).filter(|feature| !binned.column(*feature).iter().all_equal()));
        let mut states = Vec::from_iter(examples.iter().map(|example| (example.logit, example.label, example.weight)));
        let (mut rng, mut trees) = (ChaCha8Rng::seed_from_u64(boosting.seed), Vec::new());
        for _ in 0..boosting.trees {
            progress()?;
            let pulls = sample(&states, boosting.sure_gradient, rng.random());
            let features = varied.sample(&mut rng, (varied.len() as f32 * boosting.feature_share).ceil() as usize);
            let (tree, bins) = binned.grow(&pulls, &Vec::from_iter(features.copied()), boosting);
            let columns = tree.features.map(|feature| binned.column(feature.into()));
            states.par_iter_mut().enumerate().with_min_len(4096).for_each(|(row, (logit, ..))| {
                *logit += tree.value(|node| columns[node][row] > bins[node]);
            });
            trees.push(tree);
        }
        Ok(Self(trees))
    }

    pub fn mean(forests: &[Self]) -> Self {
        let scaled = |tree: &Tree| Tree { values: tree.values.map(|value| value / forests.len() as f32), ..*tree };
        Self(forests.iter().flat_map(|forest| &forest.0).map(scaled).collect())
    }

    /// What to add to an example's logit.
    pub fn predict(&self, features: &[f32]) -> f32 {
        const ABREAST: usize = 8;
        let goes_right = |tree: &Tree, node: usize| features[usize::from(tree.features[node])] > tree.thresholds[node];
        let ((bunches, rest), mut sums) = (self.0.as_chunks::<ABREAST>(), [0.0; ABREAST]);
        // Each step waits for the one before it, so several trees are walked at once.
        for trees in bunches {
            let mut nodes = [1; ABREAST];
            for _ in 0..DEPTH {
                nodes =
                    std::array::from_fn(|at| 2 * nodes[at] + usize::from(goes_right(&trees[at], nodes[at] % LEAVES)));
            }
            sums = std::array::from_fn(|at| sums[at] + trees[at].values[nodes[at] % LEAVES]);
        }
        rest.iter().map(|tree| tree.value(|node| goes_right(tree, node))).chain(sums).sum()
    }
}

/// Draws examples by the size of their gradient, weighted so that sums stay right.
fn sample(states: &[(f32, bool, f32)], sure_gradient: f32, seed: u64) -> Vec<Pull> {
    const CHUNK: usize = 8192;
    let draw = |(chunk, states): (usize, &[(f32, bool, f32)])| {
        let mut rng = ChaCha8Rng::seed_from_u64(seed ^ chunk as u64);
        let pulls = (chunk * CHUNK..).zip(states).filter_map(|(row, (logit, label, weight))| {
            let chance = sigmoid(*logit);
            let (gradient, curvature) = (weight * (f32::from(*label) - chance), weight * chance * (1.0 - chance));
            let share = (gradient.abs() / sure_gradient).min(0.7);
            (rng.random::<f32>() < share).then(|| Pull { row: row as u32, sums: [gradient / share, curvature / share] })
        });
        pulls.collect::<Vec<_>>()
    };
    states.par_chunks(CHUNK).enumerate().flat_map_iter(draw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOSTING: Boosting =
        Boosting { trees: 60, rate: 0.2, feature_share: 0.7, penalty: 5.0, sure_gradient: 0.3, seed: 0 };

    fn fit(examples: &[Example], threads: usize) -> Forest {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| Forest::fit(&Vec::from_iter(examples), 3, BOOSTING, || Ok::<_, ()>(())).unwrap())
    }

    #[test]
    fn learns_an_interaction_and_the_same_one_on_any_number_of_threads() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        let mut example = |_| {
            let features: [f32; 3] = rng.random();
            Example {
                label: (features[0] > 0.3) != (features[1] > 0.6),
                features: features.into(),
                logit: 0.0,
                weight: 1.0,
            }
        };
        let (train, test) =
            (Vec::from_iter((0..20_000).map(&mut example)), Vec::from_iter((0..1000).map(&mut example)));
        let (one, three) = (fit(&train, 1), fit(&train, 3));
        assert!(test.iter().filter(|example| (one.predict(&example.features) > 0.0) == example.label).count() > 985);
        assert!(test.iter().all(|example| one.predict(&example.features) == three.predict(&example.features)));
    }

    #[test]
    fn weights_and_starting_logits_set_the_odds() {
        let example = |at: u32| {
            let label = at.is_multiple_of(2);
            Example { features: [0.0; 3].into(), logit: 1.0, label, weight: if label { 1.0 } else { 4.0 } }
        };
        let forest = fit(&Vec::from_iter((0..20_000).map(example)), 2);
        assert!((sigmoid(1.0 + forest.predict(&[0.0; 3])) - 0.2).abs() < 0.01);
    }
}
