//! Purchases as a network takes them. The vocabulary and the scales come from the training part alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use twinset_models::heads::{FitInputs, FitShape};
use twinset_toolkit::metrics::mean_and_deviation;

use super::{
    purchases::{ITEM, Purchase, SIZE, USER},
    settings::Network,
};

/// In standard deviations. Typing errors lie beyond it.
const FARTHEST: f32 = 4.0;

#[derive(Serialize, Deserialize)]
pub struct Encoding {
    /// For each kind of name, each one's row in the embeddings. The empty name is the unknown one.
    slots: Vec<BTreeMap<String, u32>>,
    /// Each number's mean and standard deviation.
    scales: Vec<(f32, f32)>,
}

/// The size counts as a name too.
fn names(purchase: &Purchase) -> impl Iterator<Item = String> {
    purchase.names.iter().cloned().chain([purchase.numbers[SIZE].map_or_else(String::new, |size| size.to_string())])
}

impl Encoding {
    /// A name that is met too seldom shares the unknown slot, which is how that is trained.
    pub fn fit(train: &[Purchase], settings: &Network) -> Self {
        let least = |kind: usize| if kind == USER { settings.customer_purchases.0 } else { settings.item_purchases.0 };
        let mut counts = Vec::from_iter(
            names(&train[0]).enumerate().map(|(kind, _)| BTreeMap::from([(String::new(), least(kind))])),
        );
        for purchase in train {
            counts.iter_mut().zip(names(purchase)).for_each(|(counts, name)| *counts.entry(name).or_default() += 1);
        }
        let mut next = 0..;
        let common = |(kind, counts): (usize, BTreeMap<String, usize>)| {
            counts.into_iter().filter(|(_, count)| *count >= least(kind)).map(|(name, _)| name).zip(&mut next).collect()
        };
        let scale = |at: usize| {
            let (mean, deviation) =
                mean_and_deviation(&Vec::from_iter(train.iter().filter_map(|each| each.numbers[at].map(f64::from))));
            (mean as f32, deviation as f32)
        };
        Self { slots: counts.into_iter().enumerate().map(common).collect(), scales: (0..=SIZE).map(scale).collect() }
    }

    pub fn shape(&self, settings: &Network, skips: bool) -> FitShape {
        FitShape {
            slots: self.slots.iter().map(BTreeMap::len).sum(),
            embedding: settings.embedding.0,
            names: [ITEM, self.slots.len() - ITEM],
            // Each number comes with whether it is known.
            numbers: [2 * SIZE, 2],
            skips,
            batch_norm: settings.batch_norm,
        }
    }

    pub fn inputs(&self, purchases: &[Purchase]) -> FitInputs {
        let mut inputs = FitInputs { count: purchases.len(), ..FitInputs::default() };
        for purchase in purchases {
            for (at, (slots, name)) in self.slots.iter().zip(names(purchase)).enumerate() {
                inputs.slots[usize::from(at >= ITEM)].push(*slots.get(&name).unwrap_or(&slots[""]));
            }
            for (at, ((mean, deviation), number)) in self.scales.iter().zip(purchase.numbers).enumerate() {
                // What never varied in training has taught the network nothing.
                let scaled = number
                    .filter(|_| *deviation > 0.0)
                    .map(|number| ((number - mean) / deviation).clamp(-FARTHEST, FARTHEST));
                inputs.numbers[usize::from(at == SIZE)].extend([scaled.unwrap_or(0.0), f32::from(scaled.is_some())]);
            }
        }
        inputs
    }
}
