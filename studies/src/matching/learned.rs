//! What twins teach about single listings: which directions and words they keep, and which they vary.

use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    linear::whitening,
    npy::Matrix,
    words::{Gap, Words, hash},
};

use super::{Dense, Ingredient, Listings};
use crate::compute;

/// More listings than this teach the directions little more.
const MOST_FOR_VECTORS: usize = 30_000;
/// A word's own record weighs as much as its shape's once it has this many trials.
const SHAPE_TRIALS: f32 = 1.5;
const FEWEST_PRICES: usize = 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Learned {
    pub without: Vec<Ingredient>,
    /// Whether the listings had descriptions. Untrained, the table at hand says.
    pub described: Option<bool>,
    /// One for each modality.
    whitenings: Vec<Whitening>,
    words: BTreeMap<u32, Record>,
    shapes: BTreeMap<u32, Record>,
    listings: f32,
    /// The mean logarithm of each market's prices, less that of all.
    price_levels: BTreeMap<String, f32>,
}

/// Shrinks the directions in which twins differ.
#[derive(Clone, Serialize, Deserialize)]
struct Whitening {
    centre: Vec<f32>,
    matrix: Matrix,
}

/// How often a word of one listing was in its twin too.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Record {
    kept: f32,
    trials: f32,
    listings: f32,
}

/// All that is known of a word that was never seen: its kind, length and place, and whether it touches others.
fn shape(words: &Words, at: usize) -> u32 {
    let touches = |at: usize| words.words.get(at).is_some_and(|word| word.gap != Gap::Space);
    let word = &words.words[at];
    let parts = [
        word.kind as u32,
        word.span.len().min(7) as u32,
        (at as u32 + 1).ilog2().min(4),
        touches(at).into(),
        touches(at + 1).into(),
    ];
    parts.into_iter().fold(0, |shape, part| shape * 8 + part)
}

impl Learned {
    /// Each of `twins` holds two or more rows of one product.
    pub fn fit(
        context: &dyn TaskContext,
        listings: &Listings,
        twins: &[Vec<u32>],
        without: &[Ingredient],
    ) -> Result<Self, Failure> {
        let mut learned = Self {
            without: without.into(),
            described: Some(listings.texts.iter().any(|text| !text.description.is_empty())),
            price_levels: price_levels(listings),
            ..Self::default()
        };
        if learned.uses(Ingredient::LearnedWords) {
            twins.iter().try_for_each(|rows| {
                learned.count_words(listings, rows);
                context.progress(0.0)
            })?;
        }
        if learned.uses(Ingredient::LearnedVectors) {
            let step = twins.iter().map(Vec::len).sum::<usize>().div_ceil(MOST_FOR_VECTORS).max(1);
            let twins = Vec::from_iter(twins.iter().step_by(step));
            learned.whitenings = listings.vectors.par_iter().map(|vectors| Whitening::fit(vectors, &twins)).collect();
        }
        Ok(learned)
    }

    pub fn uses(&self, ingredient: Ingredient) -> bool {
        !self.without.contains(&ingredient)
    }

    fn count_words(&mut self, listings: &Listings, rows: &[u32]) {
        let titles = Vec::from_iter(rows.iter().map(|row| Words::new(&listings.texts[*row as usize].title)));
        let counts = titles.iter().flat_map(|words| words.iter().map(hash).unique()).counts();
        // A large product says more than a small one, but not in proportion.
        let (others, size) = ((rows.len() - 1) as f32, rows.len() as f32);
        let trials = others.sqrt() / size;
        for words in &titles {
            for (at, word) in words.iter().map(hash).enumerate().unique_by(|(_, word)| *word) {
                for record in
                    [self.words.entry(word), self.shapes.entry(shape(words, at))].map(|entry| entry.or_default())
                {
                    record.kept += trials * (counts[&word] - 1) as f32 / others;
                    record.trials += trials;
                    record.listings += 1.0;
                }
            }
        }
        self.listings += size;
    }

    /// The chance that a twin has this word too, and the logarithm of how rare it is.
    pub fn word(&self, words: &Words, at: usize) -> (f32, f32) {
        let record = |records: &BTreeMap<u32, Record>, key| records.get(&key).copied().unwrap_or_default();
        let (own, shaped) =
            (record(&self.words, hash(words.text(&words.words[at].span))), record(&self.shapes, shape(words, at)));
        let usual = (shaped.kept + 1.0) / (shaped.trials + 2.0);
        (
            (own.kept + SHAPE_TRIALS * usual) / (own.trials + SHAPE_TRIALS),
            ((self.listings + 8.0) / (own.listings + 3.0)).ln(),
        )
    }

    pub fn vectors(&self, listings: &Listings) -> Vec<Dense> {
        self.whitenings.iter().zip(&listings.vectors).map(|(whitening, vectors)| whitening.apply(vectors)).collect()
    }

    pub fn price_level(&self, market: Option<&String>) -> f32 {
        market.and_then(|market| self.price_levels.get(market)).copied().unwrap_or(0.0)
    }
}

fn price_levels(listings: &Listings) -> BTreeMap<String, f32> {
    let prices =
        Vec::from_iter(listings.sides.iter().filter_map(|side| Some((side.market.as_ref()?, side.price?.ln()))));
    let usual = prices.iter().map(|(_, price)| price).sum::<f64>() / prices.len() as f64;
    let markets = prices.into_iter().into_group_map().into_iter().filter(|(_, prices)| prices.len() >= FEWEST_PRICES);
    markets
        .map(|(market, prices)| (market.clone(), (prices.iter().sum::<f64>() / prices.len() as f64 - usual) as f32))
        .collect()
}

impl Whitening {
    fn fit(vectors: &Dense, twins: &[&Vec<u32>]) -> Self {
        let present =
            |rows: &[u32]| Vec::from_iter(rows.iter().map(|row| *row as usize).filter(|row| vectors.has(*row)));
        let mean = |rows: &[usize]| vectors.sum(rows.iter().map(|row| (*row, 1.0 / rows.len() as f32)));
        let twins = Vec::from_iter(twins.iter().map(|rows| present(rows)));
        let all = twins.concat();
        // A column for each listing: how it differs from its product's mean.
        let mut differences = Matrix { values: vec![0.0; vectors.width * all.len().max(1)], width: all.len().max(1) };
        let mut column = 0;
        for rows in &twins {
            // A large product counts for more than a small one, but not in proportion.
            let (centre, weight) = (mean(rows), (rows.len() as f32).powf(-0.25));
            for row in rows {
                let cells = differences.values[column..].iter_mut().step_by(all.len());
                cells
                    .zip(vectors.vector(*row).zip(&centre))
                    .for_each(|(cell, (value, centre))| *cell = weight * (value - centre));
                column += 1;
            }
        }
        let covariance = Matrix { values: compute::packed(&differences)(&differences), width: vectors.width };
        // The fewer the twins, the less their covariance is trusted.
        let freedom = twins.iter().map(|rows| rows.len().saturating_sub(1)).sum::<usize>().max(1);
        let shrinkage = 0.02 + 0.4 * vectors.width as f32 / freedom as f32;
        Self { centre: mean(&all), matrix: whitening(&covariance, shrinkage) }
    }

    fn apply(&self, vectors: &Dense) -> Dense {
        let times = compute::packed(&self.matrix);
        Dense::new(vectors.rows(), vectors.width, |rows| {
            let mut values = Vec::with_capacity(rows.len() * vectors.width);
            for row in rows {
                let has = f32::from(vectors.has(row));
                values.extend(vectors.vector(row).zip(&self.centre).map(|(value, centre)| value - has * centre));
            }
            times(&Matrix { values, width: vectors.width })
        })
    }
}
