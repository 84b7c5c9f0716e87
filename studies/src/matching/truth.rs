//! Labels, and how they are cut into folds so that nothing is judged by what has learned from it.

use itertools::Itertools;
use rand::{RngExt, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use twinset_toolkit::clusters::Pair;

pub const FOLDS: usize = 3;
/// A fold is also matched with only one in this many of its products, so that small tables are no surprise.
const THINNED: usize = 5;

/// Two rows, and whether they are twins.
pub type Decided = (Pair, bool);

pub enum Truth {
    /// Each listing's product, if it is known.
    Products(Vec<Option<u32>>),
    Pairs(Vec<Decided>),
}

pub struct Fold {
    /// The twins outside the fold.
    pub taught_by: Vec<Vec<u32>>,
    /// Tables to match: their rows, and the truth by position among those.
    pub tables: Vec<(Vec<u32>, Truth)>,
}

impl Truth {
    /// Rows of one product, two or more each.
    pub fn twins(&self) -> Vec<Vec<u32>> {
        match self {
            Self::Products(products) => by_product(products).into_iter().filter(|rows| rows.len() > 1).collect(),
            Self::Pairs(pairs) => pairs.iter().filter(|(_, same)| *same).map(|(pair, _)| pair.to_vec()).collect(),
        }
    }

    /// Products are matched within their fold, which is then about as crowded as a validation table. Pairs are always
    /// matched within the whole table.
    pub fn folds(&self, rows: usize, rng: &mut ChaCha8Rng) -> Vec<Fold> {
        match self {
            Self::Products(products) => {
                let mut all = by_product(products);
                all.shuffle(rng);
                let fold = |fold: usize| {
                    let others = all.iter().enumerate().filter(|(at, rows)| at % FOLDS != fold && rows.len() > 1);
                    let table = |step: usize| {
                        let rows = Vec::from_iter(all.iter().skip(fold).step_by(step).flatten().copied().sorted());
                        let truth = Self::Products(rows.iter().map(|row| products[*row as usize]).collect());
                        (rows, truth)
                    };
                    let tables = [FOLDS, FOLDS * THINNED].map(table).into();
                    Fold { taught_by: others.map(|(_, rows)| rows.clone()).collect(), tables }
                };
                (0..FOLDS).map(fold).collect()
            }
            Self::Pairs(pairs) => {
                let drawn = Vec::from_iter(pairs.iter().map(|pair| (rng.random_range(0..FOLDS), *pair)));
                let fold = |fold: usize| {
                    let part = |inside| {
                        Self::Pairs(
                            drawn.iter().filter(|(at, _)| (*at == fold) == inside).map(|(_, pair)| *pair).collect(),
                        )
                    };
                    Fold { taught_by: part(false).twins(), tables: vec![((0..rows as u32).collect(), part(true))] }
                };
                (0..FOLDS).map(fold).collect()
            }
        }
    }
}

/// An unlabelled listing stands alone.
fn by_product(products: &[Option<u32>]) -> Vec<Vec<u32>> {
    let rows = Vec::from_iter((0..products.len() as u32).sorted_by_key(|row| products[*row as usize]));
    let are_twins =
        |a: &u32, b: &u32| products[*a as usize].is_some() && products[*a as usize] == products[*b as usize];
    rows.chunk_by(are_twins).map(<[u32]>::to_vec).collect()
}
