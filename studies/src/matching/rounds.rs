//! A matcher at work on one table.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::slice::ParallelSliceMut;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    clusters::{Link, Pair},
    linear::sigmoid,
    metrics::median,
    trees::Forest,
};

use super::{
    Ingredient, Listings, Matcher,
    crowd::Crowd,
    graph::{Graph, ordered},
    pool::{Likeness, Pool},
    prior,
};
use crate::compute::{self, Steps};

/// A smaller table says too little of how crowded a neighbourhood is, so its pairs are judged alone.
pub const FEWEST_ROWS: usize = 100;
/// A pair with less chance gets no link.
const LEAST_CHANCE: f32 = 0.002;

/// However large the group, likely twins in it must still count.
const MOST_DILUTION: f64 = 300.0;

pub struct Matching {
    pub(super) pool: Pool,
    /// Without it, pairs are judged alone.
    crowd: Option<Crowd>,
    /// Each finished round's trees, and the graph that they gave.
    rounds: Vec<(Forest, Graph)>,
    last: Forest,
    /// Pairs that are worth judging, in order.
    pub(super) pairs: Vec<Pair>,
}

/// A pair's features. It is reused from pair to pair.
#[derive(Default)]
pub(super) struct Description {
    likeness: Likeness,
    pub features: Vec<f32>,
    /// How many of them, from the first, are the same in any table, and the prior by those.
    pub alone: (usize, f32),
}

impl Matching {
    /// With `alone`, no pair's score depends on any other listing, and there are no links.
    pub fn new(steps: &mut Steps, matcher: &Matcher, listings: Listings, alone: bool) -> Result<Self, Failure> {
        let pool = Pool::new(steps.context, listings, &matcher.learned)?;
        if alone || pool.rows() < FEWEST_ROWS {
            let rows = 0..if alone { 0 } else { pool.rows() as u32 };
            let pairs = rows.array_combinations().filter(|pair| pool.may_pair(*pair)).collect();
            return Ok(Self { pool, crowd: None, rounds: Vec::new(), last: matcher.alone.clone(), pairs });
        }
        let sizes = pool.second_table.map(|first| [first as usize, pool.rows() - first as usize]);
        let mut matching = Self::begin(steps, pool)?;
        if sizes.into_iter().flatten().any(|size| size < FEWEST_ROWS) {
            return Ok(Self { crowd: None, last: matcher.alone.clone(), ..matching });
        }
        if let Some((last, earlier)) = matcher.rounds.split_last() {
            earlier.iter().try_for_each(|forest| matching.advance(steps, forest.clone(), false))?;
            matching.last = last.clone();
        }
        Ok(matching)
    }

    pub(super) fn begin(steps: &mut Steps, pool: Pool) -> Result<Self, Failure> {
        let crowd = Crowd::new(steps, &pool)?;
        let pairs = (0..).zip(&crowd.candidates).flat_map(|(row, near)| near.iter().map(move |other| [row, *other]));
        Ok(Self { pairs: distinct(pairs), pool, crowd: Some(crowd), rounds: Vec::new(), last: Forest::default() })
    }

    /// Finishes a round with these trees. Pairs that got no link stay worth judging only with `keep_all`.
    pub(super) fn advance(&mut self, steps: &mut Steps, forest: Forest, keep_all: bool) -> Result<(), Failure> {
        let context = steps.context;
        self.last = forest;
        let links = steps.take(|| self.links(context))?;
        let Some(crowd) = &self.crowd else { return Ok(()) };
        let earlier = std::mem::take(&mut self.pairs);
        let earlier = if keep_all { earlier } else { links.iter().map(|link| link.pair).collect() };
        let graph = Graph::new(context, &self.pool, crowd, &links)?;
        let reached = (0..self.pool.rows()).flat_map(|row| graph.reached(row).map(move |other| [row as u32, other]));
        self.pairs = distinct(reached.filter(|pair| self.pool.may_pair(*pair)).chain(earlier));
        self.rounds.push((std::mem::take(&mut self.last), graph));
        Ok(())
    }

    /// Gives the logit that the next round's trees add to.
    pub(super) fn describe(&self, pair: Pair, description: &mut Description) -> f32 {
        let (Self { pool, .. }, Description { likeness, features, alone }) = (self, description);
        pool.liken(pair, likeness);
        let titles = pool.compare_titles(pair);
        features.clear();
        pool.describe_alone(pair, likeness, &titles, features);
        *alone = (features.len(), prior::logit(pool, None, pair, likeness, &titles));
        let Some(crowd) = &self.crowd else { return alone.1 };
        titles.describe_rarity(features);
        features.push(pool.rows().ilog2() as f32);
        features.extend(
            likeness.views[..pool.sparse.len()].iter().chain(&likeness.views[pool.sparse.len() + pool.dense.len()..]),
        );
        let mut logit = alone.1;
        if pool.uses(Ingredient::Crowding) {
            (0..likeness.views.len())
                .for_each(|view| features.extend(crowd.margins(pair, likeness, view).as_flattened()));
            logit = prior::logit(pool, Some(crowd), pair, likeness, &titles);
        }
        let plain = features.len();
        for (forest, graph) in &self.rounds {
            logit += forest.predict(features);
            features.truncate(plain);
            features.push(logit);
            graph.describe(pair, sigmoid(logit), features);
        }
        logit
    }

    pub fn is_alone(&self) -> bool {
        self.crowd.is_none()
    }

    /// Any pairs can be judged, not only candidates.
    pub fn logits(&self, context: &dyn TaskContext, pairs: &[Pair]) -> Result<Vec<f32>, Failure> {
        compute::each(context, pairs.len(), Description::default, |description, at| {
            self.describe(ordered(pairs[at]), description) + self.last.predict(&description.features)
        })
    }

    /// The median logit of pairs from all over the table; 0 if pairs are judged alone.
    pub fn usual_logit(&self, context: &dyn TaskContext) -> Result<f32, Failure> {
        let (mut rng, rows) = (ChaCha8Rng::seed_from_u64(0), self.pool.rows() as u32);
        let pairs =
            (0..if self.is_alone() { 0 } else { 1000 }).map(|_| [rng.random_range(0..rows), rng.random_range(0..rows)]);
        Ok(median(self.logits(context, &pairs.collect_vec())?))
    }

    /// The table's pairs that have any chance of being twins.
    pub fn links(&self, context: &dyn TaskContext) -> Result<Vec<Link>, Failure> {
        let links = self.pairs.iter().zip(self.logits(context, &self.pairs)?);
        Ok(links
            .map(|(pair, logit)| Link { pair: *pair, chance: sigmoid(logit) })
            .filter(|link| link.chance >= LEAST_CHANCE)
            .collect())
    }

    /// A group's score from its pairs' logits: the logarithm of their mean odds. A pair among many twins counts for
    /// less, since any one such pair is rarely drawn.
    pub fn weigh_group(&self, pairs: impl Iterator<Item = Pair>, logits: &[f32], size: usize) -> Option<f32> {
        let twins =
            |[a, b]: Pair| self.rounds.last().map_or(0.0, |(_, graph)| graph.degree(a).midpoint(graph.degree(b)));
        let odds =
            pairs.zip(logits).map(|(pair, logit)| f64::from(*logit).exp() / f64::from(1.0 + twins(pair)).powf(1.5));
        // In a fixed order, so that it does not matter how the group is listed.
        let odds = odds.sorted_by(f64::total_cmp).collect_vec();
        let mean = (odds.iter().sum::<f64>() / (size * (size - 1) / 2) as f64).max(odds.last()? / MOST_DILUTION);
        self.pool.uses(Ingredient::WholeGroup).then(|| mean.ln() as f32)
    }
}

pub fn distinct(pairs: impl Iterator<Item = Pair>) -> Vec<Pair> {
    let mut pairs = Vec::from_iter(pairs.map(ordered));
    pairs.par_sort_unstable_by_key(|[a, b]| u64::from(*a) << 32 | u64::from(*b));
    pairs.dedup();
    pairs
}
