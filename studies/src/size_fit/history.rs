//! The method `history`: boosted trees on how earlier purchases by this customer, and of this item, turned out.
//!
//! A training purchase is described by the other folds alone, so that its own outcome never shows in its features.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twinset_common::Failure;
use twinset_models::heads::OUTCOMES;
use twinset_toolkit::{
    linear::sigmoid,
    trees::{Boosting, Example, Forest},
};

use super::{
    beliefs::Beliefs,
    purchases::{BODY_TYPE, CATEGORY, CUP, ITEM, OCCASION, Purchase, SIZE, USER},
    settings,
};

const FOLDS: usize = 10;
/// Below every real value, so that a tree can set it apart.
const UNKNOWN: f32 = -1e4;
/// A rate starts as this many purchases at the overall rates.
const PRIOR_PURCHASES: f32 = 3.0;
/// The groups that a purchase belongs to: those that share these names, and perhaps the size.
const GROUPS: [(&[usize], bool); 11] = [
    (&[USER], false),
    (&[ITEM], false),
    (&[ITEM], true),
    (&[USER, ITEM], false),
    (&[USER], true),
    (&[CATEGORY], false),
    (&[], true),
    (&[USER, CATEGORY], false),
    (&[OCCASION], false),
    (&[BODY_TYPE], false),
    (&[CUP], false),
];
/// Of the first seven groups' effects.
const PRIOR_VARIANCES: [f32; 7] = [0.5, 0.7, 0.15, 0.5, 0.1, 0.1, 0.1];

type Groups = [Option<u32>; GROUPS.len()];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    /// For each number, its sum and how often it was known.
    numbers: [[f32; 2]; SIZE + 1],
    /// The same for the size, where it fitted.
    fitting_sizes: [f32; 2],
}

/// What some purchases say of each group.
#[derive(Serialize, Deserialize)]
struct Past {
    rates: [f32; OUTCOMES],
    outcomes: Vec<[f32; OUTCOMES]>,
    /// Only for the groups whose numbers are compared: a customer, an item, and an item in one size.
    tallies: BTreeMap<u32, Tally>,
    /// For small, and for large.
    beliefs: Vec<Beliefs>,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    groups: BTreeMap<String, u32>,
    past: Past,
    /// Each outcome against the rest.
    forests: Vec<Forest>,
}

fn keys(purchase: &Purchase) -> [Option<String>; GROUPS.len()] {
    std::array::from_fn(|kind| {
        let (names, sized) = GROUPS[kind];
        let start = if sized { format!("{kind} {}", purchase.numbers[SIZE]?) } else { kind.to_string() };
        // Customers without an id are not one customer.
        let mut names = names.iter().map(|at| &purchase.names[*at]);
        names.try_fold(start, |key, name| (!name.is_empty()).then(|| key + "\0" + name))
    })
}

impl Past {
    fn of(purchases: &[(&Purchase, &Groups)], groups: usize, distributions: bool) -> Self {
        let (mut rates, mut outcomes, mut tallies) =
            ([0.5; OUTCOMES], vec![[0.0; OUTCOMES]; groups], BTreeMap::<u32, Tally>::new());
        let outcome_of = |purchase: &Purchase| purchase.outcome.unwrap_or_default() as usize;
        for (purchase, groups) in purchases {
            let outcome = outcome_of(purchase);
            rates[outcome] += 1.0;
            groups.iter().flatten().for_each(|group| outcomes[*group as usize][outcome] += 1.0);
            for group in groups[..3].iter().flatten() {
                let Tally { numbers, fitting_sizes } = tallies.entry(*group).or_default();
                let fitting = purchase.numbers[SIZE].filter(|_| outcome == 1);
                for ([sum, count], number) in
                    numbers.iter_mut().chain([fitting_sizes]).zip(purchase.numbers.into_iter().chain([fitting]))
                {
                    (*sum, *count) = (*sum + number.unwrap_or(0.0), *count + f32::from(number.is_some()));
                }
            }
        }
        let believe = |outcome: usize| {
            // Those without a group of some kind share a spare one, which is never asked about.
            let example = |(purchase, own): &(&Purchase, &Groups)| {
                (
                    std::array::from_fn(|kind| own[kind].unwrap_or((groups + kind) as u32)),
                    outcome_of(purchase) == outcome,
                )
            };
            Beliefs::fit(&Vec::from_iter(purchases.iter().map(example)), groups + GROUPS.len(), PRIOR_VARIANCES)
        };
        let (total, beliefs) =
            (rates.iter().sum::<f32>(), [0, 2].into_iter().filter(|_| distributions).map(believe).collect());
        Self { rates: rates.map(|count| count / total), outcomes, tallies, beliefs }
    }

    fn features(&self, purchase: &Purchase, groups: &Groups) -> Box<[f32]> {
        let mut features = Vec::from_iter(purchase.numbers.map(|number| number.unwrap_or(UNKNOWN)));
        for group in groups {
            let counts = group.map_or([0.0; OUTCOMES], |group| self.outcomes[group as usize]);
            let total: f32 = counts.iter().sum();
            let rate = |at: usize| (counts[at] + PRIOR_PURCHASES * self.rates[at]) / (total + PRIOR_PURCHASES);
            features.extend([rate(0), rate(2), total]);
        }
        for group in &groups[..3] {
            let tally = group.and_then(|group| self.tallies.get(&group)).copied().unwrap_or_default();
            let own = purchase.numbers.into_iter().chain([purchase.numbers[SIZE]]);
            let above = |([sum, count], own): (&[f32; 2], Option<f32>)| {
                own.filter(|_| *count > 0.0).map_or(UNKNOWN, |own| own - sum / count)
            };
            features.extend(tally.numbers.iter().chain([&tally.fitting_sizes]).zip(own).map(above));
        }
        features.extend(
            self.beliefs
                .iter()
                .flat_map(|beliefs| beliefs.about(std::array::from_fn(|kind| groups[kind]), PRIOR_VARIANCES)),
        );
        features.into()
    }

    fn logit(&self, outcome: usize) -> f32 {
        (self.rates[outcome] / (1.0 - self.rates[outcome])).ln()
    }
}

impl History {
    pub fn fit(
        train: &[Purchase],
        settings: &settings::History,
        seed: u64,
        progress: impl Fn() -> Result<(), Failure> + Sync,
    ) -> Result<Self, Failure> {
        let mut known = BTreeMap::new();
        let mut number = |key: String| {
            let next = known.len() as u32;
            *known.entry(key).or_insert(next)
        };
        let groups: Vec<Groups> = train.iter().map(|purchase| keys(purchase).map(|key| key.map(&mut number))).collect();
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let folds = Vec::from_iter(train.iter().map(|_| rng.random_range(0..FOLDS)));
        let rows = |keep: &dyn Fn(usize) -> bool| {
            Vec::from_iter(train.iter().zip(&groups).zip(&folds).filter(|(_, fold)| keep(**fold)).map(|(row, _)| row))
        };
        let describe = |fold: usize| {
            let past = Past::of(&rows(&|other| other != fold), known.len(), settings.distributions);
            let described = rows(&|other| other == fold)
                .into_iter()
                .map(|(purchase, groups)| (past.features(purchase, groups), purchase.outcome));
            progress().map(|()| Vec::from_iter(described))
        };
        let described = (0..FOLDS).into_par_iter().map(describe).collect::<Result<Vec<_>, _>>()?;
        let past = Past::of(&rows(&|_| true), known.len(), settings.distributions);
        let (features, outcomes): (Vec<_>, Vec<_>) = described.into_iter().flatten().unzip();
        let mut examples = Vec::from_iter(features.into_iter().map(|features| Example {
            features,
            logit: 0.0,
            label: false,
            weight: 1.0,
        }));
        let (trees, rate, mut forests) = (settings.trees.0, settings.learning_rate.0 as f32, Vec::new());
        for outcome in 0..OUTCOMES {
            for (example, own) in examples.iter_mut().zip(&outcomes) {
                (example.logit, example.label) = (past.logit(outcome), *own == Some(outcome as u32));
            }
            let boosting =
                Boosting { trees, rate, feature_share: 0.4, penalty: 50.0, sure_gradient: 0.2, seed: rng.random() };
            forests.push(Forest::fit(&Vec::from_iter(&examples), examples[0].features.len(), boosting, &progress)?);
        }
        Ok(Self { groups: known, past, forests })
    }

    pub fn predict(&self, purchase: &Purchase) -> [f32; OUTCOMES] {
        let features = self.past.features(purchase, &keys(purchase).map(|key| self.groups.get(&key?).copied()));
        std::array::from_fn(|outcome| sigmoid(self.past.logit(outcome) + self.forests[outcome].predict(&features)))
    }
}
