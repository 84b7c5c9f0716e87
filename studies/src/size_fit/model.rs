//! A saved model: what predicts, what decides, and what it remembers of customers and items.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use twinset_common::Failure;
use twinset_models::{
    Backend,
    heads::{FitNet, FitShape, OUTCOMES},
    likeliest,
    training::Parameters,
};

use super::{
    encoding::Encoding,
    history::History,
    purchases::{CATEGORY, ITEM, Purchase, SIZE, USER},
};
use crate::frame::saved::Saved;

pub type Chances = [f32; OUTCOMES];

#[derive(Serialize, Deserialize)]
pub enum Predictor {
    Constant(Chances),
    Network { encoding: Encoding, shape: FitShape, weights: Vec<u8>, class_weights: Chances },
    History(History),
}

#[derive(Serialize, Deserialize)]
pub struct Model {
    pub predictor: Predictor,
    /// The outcome that is named has the highest chance times this.
    pub decision: Chances,
    pub validation_auc: f64,
    pub shop: Shop,
    /// The [`Purchase::fingerprint`]s of its training and validation rows, which no test figure may count.
    pub learned_from: BTreeSet<u64>,
}

impl Saved for Model {
    const WHAT: &str = "Twinset size and fit model";
    const FORMAT: u32 = 1;
}

/// Who and what the training purchases were.
#[derive(Default, Serialize, Deserialize)]
pub struct Shop {
    /// Their measures.
    pub customers: BTreeMap<String, Purchase>,
    /// Their categories, and the sizes that were bought, in order.
    pub items: BTreeMap<String, (String, Vec<f32>)>,
}

fn in_order(sizes: &mut Vec<f32>) {
    sizes.sort_by(f32::total_cmp);
    sizes.dedup();
}

impl Shop {
    pub fn of(train: &[Purchase]) -> Self {
        let mut shop = Self::default();
        for purchase in train.iter().rev() {
            shop.customers.entry(purchase.names[USER].clone()).or_default().fill(purchase, USER + 1..ITEM, 0..SIZE);
            let item = shop.items.entry(purchase.names[ITEM].clone());
            item.or_insert_with(|| (purchase.names[CATEGORY].clone(), Vec::new())).1.extend(purchase.numbers[SIZE]);
        }
        shop.customers.remove("");
        shop.items.remove("");
        shop.items.values_mut().for_each(|(_, sizes)| in_order(sizes));
        shop
    }

    /// The purchases that a question asks about: with what is remembered filled in, and without a size, in each.
    pub fn purchases(&self, mut question: Purchase) -> Vec<Purchase> {
        if let Some(customer) = self.customers.get(&question.names[USER]) {
            question.fill(customer, USER + 1..ITEM, 0..SIZE);
        }
        let item = self.items.get(&question.names[ITEM]);
        if let Some((category, _)) = item.filter(|_| question.names[CATEGORY].is_empty()) {
            question.names[CATEGORY].clone_from(category);
        }
        let mut sizes = match (question.numbers[SIZE], item) {
            (Some(size), _) => vec![size],
            (None, Some((_, sizes))) if !sizes.is_empty() => sizes.clone(),
            _ => self.items.values().flat_map(|(_, sizes)| sizes).copied().collect(),
        };
        in_order(&mut sizes);
        let sized = |size| {
            question.numbers[SIZE] = Some(size);
            question.clone()
        };
        sizes.into_iter().map(sized).collect()
    }
}

impl Predictor {
    pub fn predict(&self, purchases: &[Purchase], backend: Backend) -> Result<Vec<Chances>, Failure> {
        let odds = match self {
            Self::Constant(chances) => vec![*chances; purchases.len()],
            Self::History(history) => purchases.par_iter().map(|purchase| history.predict(purchase)).collect(),
            Self::Network { encoding, shape, weights, class_weights } => {
                let network = FitNet::new(shape, &mut Parameters::saved(backend, weights)?)?;
                // Weighted training inflates the chances of rare outcomes by just their weights.
                let unweighted = |chances: Chances| std::array::from_fn(|at| chances[at] / class_weights[at]);
                network.predict(&encoding.inputs(purchases))?.into_iter().map(unweighted).collect()
            }
        };
        Ok(odds.into_iter().map(|odds: Chances| odds.map(|each| each / odds.iter().sum::<f32>())).collect())
    }
}

pub fn decide(chances: &Chances, decision: &Chances) -> u32 {
    likeliest(&std::array::from_fn::<_, OUTCOMES, _>(|at| chances[at] * decision[at]))
}
