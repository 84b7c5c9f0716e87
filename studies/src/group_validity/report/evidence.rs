//! All that the report is made from.

use std::collections::BTreeMap;

use twinset_common::{Failure, TaskContext};
use twinset_models::training::Epoch;

use super::Params;
use crate::{
    embedding::Unreadable,
    group_validity::{
        data::{self, Group, Products},
        names::{GroupSet, Method, Part},
        saved,
        scorer::pairs_in,
        scoring::Scores,
    },
};

/// A seed and its losses.
pub type Curve = (u32, Vec<Epoch>);

pub struct Evidence {
    pub params: Params,
    /// Part by part.
    pub ids: Vec<Vec<String>>,
    /// Of the test listings.
    pub products: Products,
    pub markets: Vec<String>,
    /// In the order of `params.splits`.
    pub groups: Vec<TestGroups>,
    /// Each method's seeds and their scores.
    pub runs: BTreeMap<Method, Vec<(u32, Scores)>>,
    /// Each trained network's curves.
    pub curves: BTreeMap<(Method, &'static str), Vec<Curve>>,
    /// The ids of listings whose image could not be read, and why.
    pub unreadable: Vec<(String, String)>,
}

pub struct TestGroups {
    pub members: Vec<Group>,
    pub labels: Vec<bool>,
    /// For each group, the test row of the listing that its outcome turns on.
    pub anchors: Vec<usize>,
}

impl Evidence {
    pub fn read(context: &dyn TaskContext) -> Result<Self, Failure> {
        let (params, ids): (Params, Vec<Vec<String>>) = (context.task().params()?, data::read_parts(context, "ids")?);
        let (mut runs, mut curves) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (method, seed) in params.scored.iter().copied() {
            runs.entry(method).or_default().push((seed, context.read_value(&format!("scores/{method}/{seed}"))?));
            for network in ["encoder", "pairs", "cross-encoder"] {
                let input = format!("{}/{network}.curve", saved::folder(method, seed));
                if context.task().inputs.contains_key(&input) {
                    curves.entry((method, network)).or_default().push((seed, context.read_value(&input)?));
                }
            }
        }
        let failed: Vec<Unreadable> = data::read_parts(context, "unreadable")?;
        let unreadable = failed
            .into_iter()
            .zip(&ids)
            .flat_map(|(rows, ids)| rows.into_iter().map(|(row, cause)| (ids[row].clone(), cause)))
            .collect();
        let (products, markets) = (context.read_value("products/test")?, context.read_value("markets/test")?);
        let mut evidence = Self { params, ids, products, markets, groups: Vec::new(), runs, curves, unreadable };
        for (at, split) in evidence.params.splits.iter().enumerate() {
            let (members, labels) = read_groups(context, GroupSet::test(*split))?;
            let anchors = members.iter().enumerate().map(|(row, group)| evidence.anchor(at, row, group)).collect();
            evidence.groups.push(TestGroups { members, labels, anchors });
        }
        Ok(evidence)
    }

    pub fn test_ids(&self) -> &[String] {
        &self.ids[Part::Test as usize]
    }

    /// The test rows of two listings of one product, if the labels show any.
    pub fn twins(&self, group: &Group) -> Option<[u32; 2]> {
        let product = |row: u32| self.products[row as usize];
        pairs_in(group)
            .map(|pair| pair.map(|member| member.row))
            .find(|[a, b]| product(*a).is_some() && product(*a) == product(*b))
    }

    /// A twin; or, where there is none, the listing that the methods most often took for one.
    fn anchor(&self, split: usize, row: usize, group: &Group) -> usize {
        let informed = self.runs.iter().filter(|(method, _)| method.compares_pairs()).flat_map(|(_, runs)| runs);
        let suspects: Vec<u32> = informed.flat_map(|(_, scores)| scores.splits[split].pairs[row]).collect();
        let votes = |listing: &u32| (suspects.iter().filter(|suspect| *suspect == listing).count(), *listing);
        let most_suspected = || group.iter().map(|member| member.row).max_by_key(votes).unwrap_or_default();
        self.twins(group).map_or_else(most_suspected, |[twin, _]| twin) as usize
    }

    /// Each group's prediction and label, for every seed of a method in turn.
    pub fn outcomes(&self, method: Method, split: usize) -> impl Iterator<Item = (usize, bool, bool)> {
        let labels = &self.groups[split].labels;
        self.runs[&method].iter().flat_map(move |(_, run)| {
            labels
                .iter()
                .enumerate()
                .map(move |(group, label)| (group, run.splits[split].predicts(group, *label), *label))
        })
    }
}

pub fn read_groups(context: &dyn TaskContext, set: GroupSet) -> Result<(Vec<Group>, Vec<bool>), Failure> {
    Ok((context.read_value(&format!("members/{set}"))?, context.read_value(&format!("labels/{set}"))?))
}
