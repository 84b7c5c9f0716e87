//! What price, market and tags say of a pair. Everything here is fitted on the train listings alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twinset_common::Digest;
use twinset_toolkit::metrics::mean_and_deviation;

use super::{data::Side, names::Feature};

/// A market with fewer prices is scaled as all markets together are.
const FEWEST_PRICES: usize = 20;
/// A tag needs this many listings for a slot of its own; the rest share the slot for unknown tags.
const FEWEST_LISTINGS: usize = 10;
const MOST_SLOTS: usize = 64;
/// One train listing in this many has its tags in the unknown slot, so that this slot is always trained.
const HIDE_ONE_IN: usize = 50;

#[derive(Serialize, Deserialize)]
pub struct SideEncoding {
    prices: Option<PriceScales>,
    /// The known markets, colours and departments; `None` for one that the train listings lack.
    vocabularies: [Option<Vec<String>>; 3],
}

/// Means and deviations of the logarithm of the price.
#[derive(Serialize, Deserialize)]
struct PriceScales {
    all: (f64, f64),
    markets: BTreeMap<String, (f64, f64)>,
}

pub struct EncodedSide {
    price: Option<f32>,
    /// For each vocabulary, the listing's tags: a hash to compare, and a slot to light.
    tags: [Vec<(u64, usize)>; 3],
}

fn tag_lists(side: &Side) -> [&[String]; 3] {
    [side.market.as_slice(), &side.colours, &side.departments]
}

impl SideEncoding {
    pub fn fit(train: &[Side], with_market: bool) -> Self {
        let mut logs: BTreeMap<Option<&String>, Vec<f64>> = BTreeMap::new();
        for side in train {
            side.price.iter().for_each(|price| logs.entry(side.market.as_ref()).or_default().push(price.ln()));
        }
        let all: Vec<f64> = logs.values().flatten().copied().collect();
        let large = logs.iter().filter(|(_, logs)| logs.len() >= FEWEST_PRICES);
        let markets = large.filter_map(|(market, logs)| Some(((*market)?.clone(), mean_and_deviation(logs)))).collect();
        let vocabulary = |kind: usize| {
            let mut counts: BTreeMap<&String, usize> = BTreeMap::new();
            train.iter().flat_map(|side| tag_lists(side)[kind]).for_each(|tag| *counts.entry(tag).or_default() += 1);
            let mut common: Vec<_> = counts.iter().filter(|(_, count)| **count >= FEWEST_LISTINGS).collect();
            common.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
            (!counts.is_empty()).then(|| common.into_iter().take(MOST_SLOTS).map(|(tag, _)| (*tag).clone()).collect())
        };
        Self {
            prices: (!all.is_empty()).then(|| PriceScales { all: mean_and_deviation(&all), markets }),
            vocabularies: [vocabulary(0).filter(|_| with_market), vocabulary(1), vocabulary(2)],
        }
    }

    /// The side features that the train listings had.
    pub fn features(&self) -> impl Iterator<Item = Feature> {
        let present = [self.prices.is_some()].into_iter().chain(self.vocabularies.iter().map(Option::is_some));
        Feature::SIDE.into_iter().zip(present).filter(|(_, present)| *present).map(|(feature, _)| feature)
    }

    pub fn encode(&self, sides: &[Side], training: bool) -> Vec<EncodedSide> {
        let encode = |(row, side): (usize, &Side)| {
            let price = side.price.zip(self.prices.as_ref()).map(|(price, scales)| {
                let (mean, deviation) =
                    side.market.as_ref().and_then(|market| scales.markets.get(market)).unwrap_or(&scales.all);
                ((price.ln() - mean) / deviation.max(0.05)).clamp(-5.0, 5.0) as f32
            });
            let hidden = training && row % HIDE_ONE_IN == 0;
            let tags = [0, 1, 2].map(|kind| {
                let known = self.vocabularies[kind].as_deref().unwrap_or_default();
                let slot = |tag| known.iter().position(|known| known == tag && !hidden).unwrap_or(known.len());
                tag_lists(side)[kind].iter().map(|tag| (Digest::of(tag).to_u64(), slot(tag))).collect()
            });
            EncodedSide { price, tags }
        };
        sides.iter().enumerate().map(encode).collect()
    }

    /// The same for either order of the two listings.
    pub fn append_pair(&self, a: &EncodedSide, b: &EncodedSide, out: &mut Vec<f32>) {
        if self.prices.is_some() {
            out.extend(a.price.zip(b.price).map_or([0.0, 1.0], |(a, b)| [(a - b).abs(), 0.0]));
        }
        for (kind, vocabulary) in self.vocabularies.iter().enumerate() {
            let (Some(vocabulary), a, b) = (vocabulary, &a.tags[kind], &b.tags[kind]) else { continue };
            let shared = a.iter().filter(|(tag, _)| b.iter().any(|(other, _)| other == tag)).count();
            out.extend([
                shared as f32 / (a.len() + b.len() - shared).max(1) as f32,
                f32::from(a.is_empty() || b.is_empty()),
            ]);
            let start = out.len();
            out.resize(start + vocabulary.len() + 1, 0.0);
            a.iter().chain(b).for_each(|(_, slot)| out[start + slot] = (out[start + slot] + 0.5).min(1.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn side(market: &str, price: f64) -> Side {
        Side { price: Some(price), market: Some(market.into()), ..Side::default() }
    }

    #[test]
    fn prices_are_comparable_across_markets_and_an_unseen_market_falls_back() {
        let train: Vec<Side> =
            (1..=30).flat_map(|price| [side("de", price.into()), side("cz", f64::from(price) * 25.0)]).collect();
        let encoding = SideEncoding::fit(&train, true);
        let encoded =
            encoding.encode(&[side("de", 4.0), side("cz", 100.0), side("xx", 100.0), side("xx", 100.0)], false);
        let pair = |a: usize, b: usize| {
            let mut features = Vec::new();
            encoding.append_pair(&encoded[a], &encoded[b], &mut features);
            features
        };
        // The price gap and its absence; the markets' overlap and its absence; then cz, de and unknown.
        assert!(pair(0, 1)[0] < 1e-6 && pair(1, 2)[0] > 1.0);
        assert_eq!(pair(0, 1)[1..], [0.0, 0.0, 0.0, 0.5, 0.5, 0.0]);
        assert_eq!(pair(2, 3), [0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    }
}
