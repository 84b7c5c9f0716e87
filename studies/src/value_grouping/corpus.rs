//! All product types' titles and values, numbered, and how a grouping of them is judged.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use itertools::Itertools;
use serde_json::json;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{metrics::mean, partitions::Overlaps};

use super::files::{ByType, Groups};

/// What the names of the inputs with titles begin with.
pub const TITLES: &str = "titles/";
/// A longer title is read in several pieces, so that the encoder's limit hides none of it.
const MOST_WORDS: usize = 40;

pub struct Value {
    pub text: String,
    /// The attribute that it is a seed of.
    pub seed: Option<u32>,
    pub count: u32,
    /// How often it opens its title.
    pub openings: u32,
}

pub struct ProductType {
    pub name: String,
    /// In the order of their texts.
    pub values: Range<usize>,
}

#[derive(Default)]
pub struct Corpus {
    /// Those of all types' seeds. One name is one attribute, in any type and any case.
    pub attributes: Vec<String>,
    pub types: Vec<ProductType>,
    pub values: Vec<Value>,
    /// Each one's type, and its values.
    pub titles: Vec<(usize, Vec<usize>)>,
}

/// For each value its group: an attribute's number or, past those, a group that has no name.
pub type Grouping = Vec<Option<u32>>;

impl Corpus {
    pub fn read(context: &dyn TaskContext) -> Result<Arc<Self>, Failure> {
        let inputs = &context.task().inputs;
        let titles = Vec::from_iter(inputs.iter().filter(|(name, _)| name.starts_with(TITLES)));
        context.warm(json!((&titles, inputs.get("seeds"))), || {
            let (mut corpus, mut seeds): (Self, ByType) = (Self::default(), context.read_value("seeds")?);
            corpus.attributes =
                seeds.values().flatten().map(|(name, _)| name.clone()).unique_by(|name| name.to_lowercase()).collect();
            for (input, _) in &titles {
                let name = &input[TITLES.len()..];
                corpus.add(name, context.read_value(input)?, seeds.remove(name).unwrap_or_default());
            }
            Ok(corpus)
        })
    }

    fn add(&mut self, name: &str, mut titles: Vec<Vec<String>>, seeds: Groups) {
        let mut values = BTreeMap::new();
        fn entry<'a>(values: &'a mut BTreeMap<String, Value>, text: &str) -> &'a mut Value {
            values.entry(text.into()).or_insert_with(|| Value { text: text.into(), seed: None, count: 0, openings: 0 })
        }
        for (at, phrase) in titles.iter().flat_map(|title| title.iter().enumerate()) {
            let value = entry(&mut values, phrase);
            (value.count, value.openings) = (value.count + 1, value.openings + u32::from(at == 0));
        }
        for (attribute, text) in
            seeds.iter().flat_map(|(attribute, texts)| texts.iter().map(move |text| (attribute, text)))
        {
            let value = entry(&mut values, text);
            value.seed = value.seed.or(self
                .attributes
                .iter()
                .position(|known| known.to_lowercase() == attribute.to_lowercase())
                .map(|at| at as u32));
        }
        // A seed that is in no title is read on its own.
        titles.extend(values.values().filter(|value| value.count == 0).map(|value| vec![value.text.clone()]));
        let first = self.values.len();
        self.values.extend(values.into_values());
        self.types.push(ProductType { name: name.into(), values: first..self.values.len() });
        for title in titles {
            let (kind, mut words) = (self.types.len() - 1, 0);
            let fits = |phrase: &String, _: &String| {
                words += phrase.split(' ').count();
                words = if words < MOST_WORDS { words } else { 0 };
                words > 0
            };
            for piece in title.chunk_by(fits) {
                self.titles
                    .push((kind, piece.iter().filter_map(|phrase| self.find(&self.types[kind], phrase)).collect()));
            }
        }
    }

    fn find(&self, kind: &ProductType, text: &str) -> Option<usize> {
        Some(
            kind.values.start
                + self.values[kind.values.clone()].binary_search_by(|value| (*value.text).cmp(text)).ok()?,
        )
    }

    /// A type's groups, the largest first, each with its values from the most frequent.
    pub fn groups<'a>(&'a self, kind: &ProductType, grouping: &Grouping) -> Vec<(String, Vec<&'a Value>)> {
        let placed = kind.values.clone().filter_map(|at| Some((grouping[at]?, &self.values[at])));
        let mut unnamed = 1..;
        let groups = placed
            .into_group_map()
            .into_iter()
            .sorted_by_key(|(group, values)| (std::cmp::Reverse(values.len()), *group));
        let named = |(group, mut values): (u32, Vec<&'a Value>)| {
            values.sort_by_key(|value| std::cmp::Reverse(value.count));
            let name = self.attributes.get(group as usize).cloned();
            (name.unwrap_or_else(|| format!("New attribute {}", unnamed.next().unwrap_or_default())), values)
        };
        groups.map(named).collect()
    }

    /// The study's metrics, averaged over the types that have true groups, if any has.
    pub fn judge(&self, grouping: &Grouping, gold: &ByType) -> Option<[f64; 5]> {
        let judge = |kind: &ProductType| {
            // A value that is listed twice counts for the later attribute.
            let truth = gold
                .get(&kind.name)?
                .iter()
                .zip(0..)
                .flat_map(|((_, values), group)| values.iter().map(move |value| (value, group)));
            let (truth, mut strict, mut placed) = (BTreeMap::from_iter(truth), Vec::new(), Vec::new());
            for ((text, group), lone) in truth.iter().zip((0..=u32::MAX).rev()) {
                let value = self.find(kind, text);
                let found = value.and_then(|value| grouping[value]);
                placed.extend(found.map(|found| [*group, found]));
                strict.extend(
                    value
                        .is_none_or(|value| self.values[value].seed.is_none())
                        .then_some([*group, found.unwrap_or(lone)]),
                );
            }
            let (overlaps, recall) = (Overlaps::of(&placed), placed.len() as f64 / truth.len().max(1) as f64);
            let of_placed = [overlaps.ari(), overlaps.jaccard(), overlaps.nmi()]
                .map(|figure| if placed.is_empty() { 0.0 } else { figure });
            // Any grouping of fewer than two values would count as perfect.
            (strict.len() > 1).then(|| [Overlaps::of(&strict).ari(), of_placed[0], of_placed[1], of_placed[2], recall])
        };
        let each = Vec::from_iter(self.types.iter().filter_map(judge));
        (!each.is_empty()).then(|| std::array::from_fn(|at| mean(each.iter().map(|figures| figures[at]))))
    }

    /// How well a grouping keeps the seeds of one attribute together, and others apart.
    pub fn judge_by_seeds(&self, grouping: &Grouping) -> f64 {
        let ari = |kind: &ProductType| {
            let seeds = kind
                .values
                .clone()
                .filter_map(|at| Some([self.values[at].seed?, grouping[at].unwrap_or(u32::MAX - at as u32)]));
            Overlaps::of(&Vec::from_iter(seeds)).ari()
        };
        mean(self.types.iter().map(ari))
    }
}
