//! Clusters from scored pairs, by average linkage: one strong link does not chain two clusters together.

use std::collections::{BinaryHeap, HashSet};

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::metrics::Confusion;

/// Two rows, the lower first.
pub type Pair = [u32; 2];

/// If the rows from `second_table` on are another table, a pair has a row of each.
pub fn may_pair([a, b]: Pair, second_table: Option<u32>) -> bool {
    a != b && second_table.is_none_or(|first| (a < first) != (b < first))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub pair: Pair,
    /// That the two belong together. A pair without a link counts as 0.
    pub chance: f32,
}

/// The chance of each row's best link, or 0 without one.
pub fn best_chances<'a>(links: impl IntoIterator<Item = &'a Link>, rows: usize) -> Vec<f32> {
    let mut best = vec![0.0; rows];
    for Link { pair, chance } in links {
        pair.iter().for_each(|row| best[*row as usize] = chance.max(best[*row as usize]));
    }
    best
}

/// A row has links to only so many others, so a large cluster is judged by no more pairs than this for each row.
const MOST_LINKS: u64 = 16;

#[derive(Default)]
pub struct Clustering<'a> {
    pub rows: usize,
    /// Two clusters merge if their pairs' mean chance is at least this.
    pub threshold: f32,
    /// The chances must also add up to this, which asks more of a lone pair.
    pub least_sum: f32,
    /// If the rows from here on are a second table, only pairs across the two count.
    pub second_table: Option<u32>,
    /// Clusters that keep their rows and never merge with one another.
    pub fixed: &'a [Vec<u32>],
    /// Rows that are merged first, unless both are in fixed clusters.
    pub copies: &'a [Pair],
}

struct Cluster {
    /// Rows in each table.
    sizes: [u64; 2],
    is_fixed: bool,
    /// The sum of the chances, by neighbouring cluster.
    sums: HashMap<u32, f64>,
}

struct Merger {
    clusters: Vec<Cluster>,
    parents: Vec<u32>,
}

impl Merger {
    fn root(&mut self, mut row: u32) -> u32 {
        while self.parents[row as usize] != row {
            self.parents[row as usize] = self.parents[self.parents[row as usize] as usize];
            row = self.parents[row as usize];
        }
        row
    }

    /// Gives the cluster that is left, and its neighbours whose sums grew.
    fn merge(&mut self, pair: Pair) -> (u32, Vec<u32>) {
        let [mut kept, mut gone] = pair.map(|row| self.root(row));
        let [a, b] = [kept, gone].map(|root| &self.clusters[root as usize]);
        if kept == gone || (a.is_fixed && b.is_fixed) {
            return (kept, Vec::new());
        }
        let (sizes, is_fixed) = ([0, 1].map(|table| a.sizes[table] + b.sizes[table]), a.is_fixed || b.is_fixed);
        if a.sums.len() < b.sums.len() {
            (kept, gone) = (gone, kept);
        }
        self.parents[gone as usize] = kept;
        let mut moved = std::mem::take(&mut self.clusters[gone as usize].sums);
        moved.remove(&kept);
        for (&other, &sum) in &moved {
            self.clusters[other as usize].sums.remove(&gone);
            self.add([kept, other], sum);
        }
        let cluster = &mut self.clusters[kept as usize];
        cluster.sums.remove(&gone);
        (cluster.sizes, cluster.is_fixed) = (sizes, is_fixed);
        (kept, moved.into_keys().collect())
    }

    fn add(&mut self, [a, b]: Pair, sum: f64) {
        for (from, to) in [(a, b), (b, a)] {
            *self.clusters[from as usize].sums.entry(to).or_default() += sum;
        }
    }
}

impl Clustering<'_> {
    /// Each row's cluster, numbered in the order of their first rows.
    pub fn of(&self, links: &[Link]) -> Vec<u32> {
        let rows = 0..self.rows as u32;
        let alone = |row| {
            let is_second = self.second_table.is_some_and(|first| row >= first);
            Cluster { sizes: [!is_second, is_second].map(u64::from), is_fixed: false, sums: HashMap::default() }
        };
        let mut merger = Merger { clusters: rows.clone().map(alone).collect(), parents: rows.clone().collect() };
        links.iter().for_each(|link| merger.add(link.pair, link.chance.into()));
        for members in self.fixed {
            if let Some(root) = members.iter().map(|row| merger.merge([members[0], *row]).0).last() {
                merger.clusters[root as usize].is_fixed = true;
            }
        }
        self.copies.iter().for_each(|pair| drop(merger.merge(*pair)));

        // The bits of a positive number sort as it does.
        let offer = |merger: &Merger, pair: Pair| self.mean(merger, pair).map(|mean| (mean.to_bits(), pair));
        let neighbours = rows.clone().flat_map(|a| merger.clusters[a as usize].sums.keys().map(move |b| [a, *b]));
        let mut offers: BinaryHeap<_> =
            neighbours.filter(|[a, b]| a < b).filter_map(|pair| offer(&merger, pair)).collect();
        while let Some(best @ (_, pair)) = offers.pop() {
            // A cluster that has grown since may be a worse match now.
            match offer(&merger, pair) {
                Some(now) if now == best => {
                    let (kept, changed) = merger.merge(pair);
                    offers.extend(changed.into_iter().filter_map(|other| offer(&merger, [kept, other])));
                }
                now => offers.extend(now),
            }
        }
        let mut numbers = HashMap::default();
        let number = |row| {
            let next = numbers.len() as u32;
            *numbers.entry(merger.root(row)).or_insert(next)
        };
        rows.map(number).collect()
    }

    /// `None` if the two clusters cannot merge.
    fn mean(&self, merger: &Merger, pair: Pair) -> Option<f32> {
        let [a, b] = pair.map(|root| &merger.clusters[root as usize]);
        let sum = a.sums.get(&pair[1]).filter(|_| !(a.is_fixed && b.is_fixed))?;
        let count = |a: u64, b: u64| a.min(b) * a.max(b).min(MOST_LINKS);
        let pairs = match self.second_table {
            Some(_) => count(a.sizes[0], b.sizes[1]) + count(a.sizes[1], b.sizes[0]),
            None => count(a.sizes[0], b.sizes[0]),
        };
        Some((sum / pairs.max(1) as f64) as f32).filter(|mean| *mean >= self.threshold && *sum >= self.least_sum.into())
    }
}

/// Of the pairs of labelled rows, by whether they share a cluster and a product. True negatives are not counted.
pub fn pair_confusion(clusters: &[u32], products: &[Option<u32>]) -> Confusion {
    let labelled = || clusters.iter().zip(products).filter_map(|(cluster, product)| Some((*cluster, (*product)?)));
    let pairs = |key: fn((u32, u32)) -> (u32, u32)| {
        labelled().map(key).counts().into_values().map(|size| (size * (size - 1) / 2) as u64).sum::<u64>()
    };
    let true_positives = pairs(|both| both);
    Confusion {
        true_positives,
        false_positives: pairs(|(cluster, _)| (cluster, 0)) - true_positives,
        false_negatives: pairs(|(_, product)| (0, product)) - true_positives,
        true_negatives: 0,
    }
}

/// Each row's component under `pairs`, or `None` for a row that `known` lacks.
pub fn components(rows: usize, pairs: &[Pair], known: &HashSet<u32>) -> Vec<Option<u32>> {
    let clusters = Clustering { rows, copies: pairs, ..Clustering::default() }.of(&[]);
    (0..).zip(clusters).map(|(row, cluster)| known.contains(&row).then_some(cluster)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sure(pairs: &[Pair]) -> Vec<Link> {
        pairs.iter().map(|pair| Link { pair: *pair, chance: 0.9 }).collect()
    }

    fn plain(rows: usize) -> Clustering<'static> {
        Clustering { rows, threshold: 0.5, ..Clustering::default() }
    }

    #[test]
    fn one_strong_link_does_not_join_two_products_and_a_chain_stays_in_pieces() {
        let mut links = sure(&[[0, 1], [0, 2], [1, 2], [3, 4], [3, 5], [4, 5]]);
        links.push(Link { pair: [2, 3], chance: 0.8 });
        assert_eq!(plain(7).of(&links), [0, 0, 0, 1, 1, 1, 2]);
        let chain = sure(&Vec::from_iter((0..999).map(|row| [row, row + 1])));
        assert_eq!(plain(1000).of(&chain).into_iter().counts().into_values().max(), Some(2));
    }

    #[test]
    fn a_weak_link_counts_only_with_others() {
        let mut links = sure(&[[0, 1]]);
        links.extend([[0, 2], [1, 2], [3, 4]].map(|pair| Link { pair, chance: 0.3 }));
        assert_eq!(Clustering { threshold: 0.2, least_sum: 0.5, ..plain(5) }.of(&links), [0, 0, 0, 1, 2]);
    }

    #[test]
    fn fixed_clusters_take_new_rows_and_stay_apart() {
        let (links, fixed) = (sure(&[[0, 2], [1, 2], [2, 3]]), [vec![0, 1], vec![2]]);
        assert_eq!(Clustering { fixed: &fixed, copies: &[[1, 2], [0, 4]], ..plain(5) }.of(&links), [0, 0, 1, 1, 0]);
    }

    #[test]
    fn across_tables_one_row_may_have_several_matches() {
        let links = sure(&[[0, 2], [0, 3], [0, 4]]);
        assert_eq!(Clustering { second_table: Some(2), ..plain(5) }.of(&links), [0, 1, 0, 0, 0]);
    }

    #[test]
    fn pairs_are_counted_among_labelled_rows() {
        let counted = pair_confusion(&[0, 0, 0, 1, 1], &[Some(7), Some(7), Some(8), Some(8), None]);
        assert_eq!((counted.true_positives, counted.false_positives, counted.false_negatives), (1, 2, 1));
    }
}
