//! A table, prepared so that any two of its listings can be compared.

use rayon::prelude::*;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    clusters::{Pair, may_pair},
    sparse::{self, Sparse},
    words::{Words, grams, hash},
};

use super::{
    Dense, Ingredient, Learned, Listings, Text,
    title::{Comparison, Title},
};

/// The likeness of a listing that lacks what is compared.
pub const MISSING: f32 = -1.0;
const DESCRIPTION_WORDS: usize = 64;
/// Where in [`Pool::sparse`] each view is. Descriptions, if there are any, come last.
pub const TRIGRAMS: usize = 0;
pub const WORDS: usize = 1;
pub const RUNS: usize = 2;
pub const KEPT_WORDS: usize = 3;

/// Two listings' values, so that their order does not matter.
pub fn both(a: f32, b: f32) -> [f32; 2] {
    [a.min(b), a.max(b)]
}

pub struct Pool {
    pub without: Vec<Ingredient>,
    pub second_table: Option<u32>,
    titles: Vec<Title>,
    facts: Vec<Facts>,
    pub sparse: Vec<Vec<Sparse>>,
    /// Each modality as it was embedded, and then the learned vectors.
    pub dense: Vec<Dense>,
    /// For each modality.
    usual_cosines: Vec<f32>,
    pub photos: Option<usize>,
}

struct Facts {
    /// Its logarithm, as it is and beside its market's.
    price: Option<[f32; 2]>,
    /// Market, colours and departments.
    tags: [Sparse; 3],
}

/// Reused from pair to pair.
#[derive(Default)]
pub struct Likeness {
    /// By each sparse view, by each dense one, and last by the mean of the plain texts' and of the learned ones.
    pub views: Vec<f32>,
    /// The share of their trigrams that the titles have in common, and of the shorter one's.
    pub trigrams: [f32; 2],
}

impl Likeness {
    /// Which of the views is the mean of the plain texts'.
    pub fn plain_mean(&self) -> usize {
        self.views.len() - 2
    }
}

impl Pool {
    pub fn new(context: &dyn TaskContext, listings: Listings, learned: &Learned) -> Result<Self, Failure> {
        let texts = &listings.texts;
        let counted = |terms: &(dyn Fn(Words, &Text) -> Sparse + Sync)| {
            context
                .progress(0.0)
                .map(|()| texts.par_iter().map(|text| terms(Words::new(&text.title), text)).collect::<Vec<_>>())
        };
        let words = counted(&|words, _| Sparse::counting(words.iter().map(hash)))?;
        let frequencies = sparse::frequencies(&words);
        let titles: Vec<Title> = texts.par_iter().map(|text| Title::new(text, learned, &frequencies)).collect();
        let trigrams = |words: Words, _: &Text| {
            let spaced = words.iter().fold(String::from(" "), |spaced, word| spaced + word + " ");
            Sparse::counting(grams(&spaced, 3).filter(|_| spaced.len() > 1))
        };
        let runs = |words: Words, _: &Text| Sparse::counting(grams(&words.joined, 5));
        let mut sparse = vec![
            sparse::tf_idf(counted(&trigrams)?, usize::MAX),
            sparse::tf_idf(words, usize::MAX),
            sparse::tf_idf(counted(&runs)?, usize::MAX),
            titles.par_iter().map(|title| title.kept_words(texts.len())).collect(),
        ];
        if learned.described.unwrap_or_else(|| texts.iter().any(|text| !text.description.is_empty())) {
            let all = |title: Words, text: &Text| {
                Sparse::counting(title.iter().chain(Words::new(&text.description).iter()).map(hash))
            };
            sparse.push(sparse::tf_idf(counted(&all)?, DESCRIPTION_WORDS));
        }
        let facts = listings.sides.par_iter().map(|side| Facts {
            price: side
                .price
                .map(|price| price.ln() as f32)
                .map(|price| [price, price - learned.price_level(side.market.as_ref())]),
            tags: [side.market.as_slice(), &side.colours, &side.departments]
                .map(|tags| Sparse::counting(tags.iter().map(|tag| hash(tag))).unit()),
        });
        let (facts, learned_vectors) = (facts.collect(), learned.vectors(&listings));
        Ok(Self {
            without: learned.without.clone(),
            second_table: Text::second_table(texts),
            titles,
            facts,
            sparse,
            usual_cosines: listings.vectors.iter().map(|vectors| vectors.usual_cosine().min(0.99)).collect(),
            dense: listings.vectors.into_iter().chain(learned_vectors).collect(),
            photos: listings.photos,
        })
    }

    pub fn rows(&self) -> usize {
        self.titles.len()
    }

    pub fn uses(&self, ingredient: Ingredient) -> bool {
        !self.without.contains(&ingredient)
    }

    /// Whether the two could be a match at all.
    pub fn may_pair(&self, pair: Pair) -> bool {
        may_pair(pair, self.second_table)
    }

    /// The learned vectors, or without any those that were given.
    pub fn best_dense(&self) -> &[Dense] {
        let (given, learned) = self.dense.split_at(self.usual_cosines.len());
        if learned.is_empty() { given } else { learned }
    }

    pub fn liken(&self, pair: Pair, likeness: &mut Likeness) {
        let ([a, b], Likeness { views, trigrams }) = (pair.map(|row| row as usize), likeness);
        views.clear();
        for (at, vectors) in self.sparse.iter().enumerate() {
            let ((cosine, shared), [a, b]) =
                (vectors[a].overlap(&vectors[b]), [a, b].map(|row| vectors[row].len() as u32));
            views.push(if a.min(b) == 0 { MISSING } else { cosine });
            if at == TRIGRAMS {
                *trigrams = [a + b - shared, a.min(b)].map(|all| shared as f32 / all.max(1) as f32);
            }
        }
        views.extend(self.dense.iter().map(|vectors| vectors.cosine(a, b).unwrap_or(MISSING)));
        let (given, learned) = views[self.sparse.len()..].split_at(self.usual_cosines.len());
        // Each encoder has its own cosine for unrelated texts.
        let texts = given
            .iter()
            .zip(&self.usual_cosines)
            .enumerate()
            .filter(|(at, (cosine, _))| Some(*at) != self.photos && **cosine != MISSING);
        let texts = texts.map(|(_, (cosine, usual))| ((cosine - usual) / (1.0 - usual)).max(-0.5));
        let means = [
            mean([TRIGRAMS, WORDS, RUNS].map(|view| views[view]).into_iter().chain(texts)),
            mean([RUNS, KEPT_WORDS].map(|view| views[view]).into_iter().chain(learned.iter().copied())),
        ];
        views.extend(means);
    }

    pub fn compare_titles(&self, [a, b]: Pair) -> Comparison {
        self.titles[a as usize].compare(&self.titles[b as usize])
    }

    /// The gap between the logarithms of the prices, if both are of one market.
    pub fn price_gap(&self, pair: Pair) -> Option<f32> {
        let [a, b] = pair.map(|row| &self.facts[row as usize]);
        (a.tags[0] == b.tags[0]).then_some((a.price?[0] - b.price?[0]).abs())
    }

    /// What is the same in any table.
    pub fn describe_alone(&self, pair: Pair, likeness: &Likeness, titles: &Comparison, out: &mut Vec<f32>) {
        out.extend(likeness.trigrams.iter().chain(&likeness.views[self.sparse.len()..][..self.dense.len()]));
        titles.describe_alone(out);
        let [a, b] = pair.map(|row| self.sparse[WORDS][row as usize].len() as f32);
        out.extend(both(a, b));
        let [a, b] = pair.map(|row| &self.facts[row as usize]);
        out.push(self.price_gap(pair).unwrap_or(MISSING));
        out.extend(
            a.price
                .zip(b.price)
                .map_or([MISSING; 3], |(a, b)| [(a[0] - b[0]).abs(), (a[1] - b[1]).abs(), a[1].max(b[1])]),
        );
        out.extend(
            a.tags.iter().zip(&b.tags).map(|(a, b)| if a.is_empty() || b.is_empty() { MISSING } else { a.dot(b) }),
        );
    }
}

fn mean(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) =
        values.filter(|value| *value != MISSING).fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    if count == 0.0 { MISSING } else { sum / count }
}
