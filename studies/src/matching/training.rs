//! Training a matcher. Each fold is matched by vectors, words and trees that saw none of its labels, so every round
//! learns from features that are as wrong as they will be in use.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    clusters::Pair,
    linear::sigmoid,
    trees::{Boosting, Example, Forest},
};

use super::{
    Ingredient, Learned, Listings, Matcher, Matching, Truth,
    pool::Pool,
    rounds::{Description, distinct},
    truth::FOLDS,
};
use crate::compute::{self, Steps};

/// A small catalog is cut into folds several times over, until they hold about this many listings.
const WANTED_LISTINGS: usize = 12_000;
const MOST_CUTS: usize = 4;
/// Of a large table's pairs, about this many are learned from.
const MOST_PAIRS: usize = 400_000;
/// Each listing is paired with this many of its twins, besides those among its candidates.
const MOST_TWINS: usize = 24;
/// In each forest of a round that only gives a graph, and in the last round's.
const EARLY_TREES: usize = 96;
const LAST_TREES: usize = 400;
/// Each listing is also paired with this many at random.
const RANDOM_DRAWS: u32 = 16;
const HEAVIEST_DRAW: f32 = 100.0;

/// One fold's table.
struct Lesson {
    cut: usize,
    fold: usize,
    matching: Matching,
    truth: Truth,
}

pub fn train(
    steps: &mut Steps,
    listings: &Listings,
    truth: &Truth,
    without: &[Ingredient],
    seed: u64,
) -> Result<Matcher, Failure> {
    let (context, rows, mut rng) = (steps.context, listings.texts.len(), ChaCha8Rng::seed_from_u64(seed));
    let (cuts, mut lessons) = ((WANTED_LISTINGS / rows.max(1)).clamp(1, MOST_CUTS), Vec::new());
    for cut in 0..cuts {
        for (fold, held) in truth.folds(rows, &mut rng).into_iter().enumerate() {
            let learned = Learned::fit(context, listings, &held.taught_by, without)?;
            for (rows, truth) in held.tables {
                let matching = Matching::begin(steps, Pool::new(context, listings.select(&rows), &learned)?)?;
                lessons.push(Lesson { cut, fold, matching, truth });
            }
        }
    }
    let mut matcher =
        Matcher { learned: Learned::fit(context, listings, &truth.twins(), without)?, ..Matcher::default() };
    // A third round pays only on a small catalog.
    let rounds = if without.contains(&Ingredient::Graph) { 1 } else { 2 + usize::from(cuts > 1) };
    for round in 0..rounds {
        let draws = ChaCha8Rng::seed_from_u64(rng.random());
        let examples = |alone: bool| {
            let mut draws = draws.clone();
            lessons.iter().map(|lesson| lesson.examples(context, alone, &mut draws)).collect::<Result<Vec<_>, _>>()
        };
        let mut fit = |examples: Vec<&Example>, trees: usize| {
            let boosting = Boosting {
                trees,
                rate: 14.0 / trees as f32,
                feature_share: 0.25,
                penalty: 20.0,
                sure_gradient: 0.3,
                seed: rng.random(),
            };
            let width = examples.first().map_or(0, |example| example.features.len());
            steps.take(|| Forest::fit(&examples, width, boosting, || context.progress(round as f32 / rounds as f32)))
        };
        if round == 0 {
            matcher.alone = fit(examples(true)?.iter().flatten().collect(), LAST_TREES / 2)?;
        }
        let examples = examples(false)?;
        if round + 1 == rounds {
            matcher.rounds.push(fit(examples.iter().flatten().collect(), LAST_TREES)?);
            break;
        }
        let mut forests = Vec::new();
        for (cut, fold) in itertools::iproduct!(0..cuts, 0..FOLDS) {
            let others = lessons.iter().zip(&examples).filter(|(lesson, _)| lesson.cut == cut && lesson.fold != fold);
            forests.push(fit(others.flat_map(|(_, examples)| examples).collect(), EARLY_TREES)?);
        }
        for Lesson { cut, fold, matching, .. } in &mut lessons {
            matching.advance(steps, forests[*cut * FOLDS + *fold].clone(), true)?;
        }
        matcher.rounds.push(Forest::mean(&forests));
    }
    Ok(matcher)
}

impl Lesson {
    /// Pairs with their labels, and how many each stands for.
    fn pairs(&self, rng: &mut ChaCha8Rng) -> Vec<(Pair, bool, f32)> {
        let (Matching { pool, pairs, .. }, rows) = (&self.matching, self.matching.pool.rows() as u32);
        let products = match &self.truth {
            Truth::Pairs(pairs) => return pairs.iter().map(|(pair, same)| (*pair, *same, 1.0)).collect(),
            Truth::Products(products) => products,
        };
        let twins = self.truth.twins();
        let twins = twins.iter().flat_map(|rows| {
            (0..rows.len())
                .flat_map(move |at| rows[at + 1..].iter().take(MOST_TWINS).map(move |twin| [rows[at], *twin]))
        });
        let twins = distinct(twins).into_iter().filter(|pair| pairs.binary_search(pair).is_err());
        // Beyond the candidates lie all other pairs. Each draw stands for many; where that would be too many, the twins
        // there count for less instead.
        let random = distinct((0..RANDOM_DRAWS * rows).map(|at| [at % rows, rng.random_range(0..rows)]));
        let stands_for = rows as f32 * (rows as f32 + 1.0) / 2.0 / random.len() as f32;
        let discount = (HEAVIEST_DRAW / stands_for).min(1.0);
        let random = random.into_iter().filter(|pair @ [a, b]| {
            products[*a as usize] != products[*b as usize] && pairs.binary_search(pair).is_err()
        });
        let all = pairs
            .iter()
            .map(|pair| (*pair, 1.0))
            .chain(twins.map(|pair| (pair, discount)))
            .chain(random.map(|pair| (pair, stands_for * discount)));
        let labelled = all
            .filter(|(pair, _)| pool.may_pair(*pair))
            .filter_map(|(pair @ [a, b], weight)| Some((pair, products[a as usize]? == products[b as usize]?, weight)));
        let labelled = Vec::from_iter(labelled);
        labelled.iter().copied().step_by(labelled.len().div_ceil(MOST_PAIRS).max(1)).collect()
    }

    /// Most plain mismatches are left out, and the rest weigh more for it.
    fn examples(&self, context: &dyn TaskContext, alone: bool, rng: &mut ChaCha8Rng) -> Result<Vec<Example>, Failure> {
        let pairs = Vec::from_iter(self.pairs(rng).into_iter().map(|pair| (pair, rng.random::<f32>())));
        let is_plenty = matches!(self.truth, Truth::Products(_));
        let examples = compute::each(context, pairs.len(), Description::default, |description, at| {
            let ((pair, label, weight), draw) = pairs[at];
            // Of many, one in four will do for judging pairs alone.
            if alone && pairs.len() > 20_000 && at % 4 > 0 {
                return None;
            }
            let crowded = self.matching.describe(pair, description);
            let (width, logit) = if alone { description.alone } else { (description.features.len(), crowded) };
            let share = if label || !is_plenty { 1.0 } else { (10.0 * weight * sigmoid(logit)).clamp(0.1, 1.0) };
            (draw < share).then(|| Example {
                features: description.features[..width].into(),
                logit,
                label,
                weight: weight / share,
            })
        })?;
        Ok(examples.into_iter().flatten().collect())
    }
}
