//! The graph of likely matches, and what it says of a pair: their shared friends, their clusters, and how alike they
//! are once each is blended with its matches.

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    clusters::{Clustering, Link, Pair},
    sparse::Sparse,
};

use super::{
    Dense,
    crowd::{self, Crowd, Floors},
    pool::{KEPT_WORDS, MISSING, Pool, RUNS, both},
};
use crate::compute;

/// The most listings in a neighbourhood, and terms in a blend.
const MOST_NEAR: usize = 48;
const MOST_TERMS: usize = 64;
/// A listing with a smaller share in a blend or a walk is left out of it.
const LEAST_SHARE: f32 = 0.004;

pub struct Graph {
    nodes: Vec<Node>,
    dense: Vec<Dense>,
    /// For each listing and blend, among its neighbours outside its cluster.
    floors: Vec<Box<[Floors]>>,
    /// Each listing's.
    cluster: Vec<u32>,
    clusters: Vec<Cluster>,
    /// The sum and the largest of the chances between two clusters, or within one.
    between: HashMap<Pair, [f32; 2]>,
}

struct Node {
    /// Chances by row, with 1 for the listing itself.
    near: Sparse,
    /// Where two steps along the chances lead.
    reach: Sparse,
    degree: f32,
    best: Floors,
    words: Sparse,
    runs: Sparse,
}

#[derive(Clone, Copy, Default)]
struct Cluster {
    size: f32,
    /// The sum of the chances that lead out of it.
    outward: f32,
}

pub fn ordered([a, b]: Pair) -> Pair {
    [a.min(b), a.max(b)]
}

/// The weights with a sum of 1, less the slight ones.
fn shares(weights: &Sparse) -> impl Iterator<Item = (usize, f32)> {
    let sum: f32 = weights.iter().map(|(_, weight)| weight).sum();
    weights.iter().map(move |(row, weight)| (*row as usize, weight / sum)).filter(|(_, share)| *share >= LEAST_SHARE)
}

fn blend(weights: &Sparse, vectors: &[Sparse], most: usize) -> Sparse {
    let terms =
        shares(weights).flat_map(|(row, share)| vectors[row].iter().map(move |(term, weight)| (*term, share * weight)));
    Sparse::from_iter(terms).heaviest(most).unit()
}

impl Graph {
    pub fn new(context: &dyn TaskContext, pool: &Pool, crowd: &Crowd, links: &[Link]) -> Result<Self, Failure> {
        let mut near = Vec::from_iter((0..pool.rows() as u32).map(|row| vec![(row, 1.0)]));
        for &Link { pair: [a, b], chance } in links {
            near[a as usize].push((b, chance));
            near[b as usize].push((a, chance));
        }
        let near: Vec<Sparse> = near.into_par_iter().map(|near| Sparse::from_iter(near).heaviest(MOST_NEAR)).collect();
        let steps: Vec<Sparse> =
            near.par_iter().map(|near| shares(near).map(|(row, share)| (row as u32, share)).collect()).collect();
        let nodes = compute::each(
            context,
            pool.rows(),
            || (),
            |(), row| {
                let others = || near[row].iter().filter(|(other, _)| *other as usize != row).map(|(_, chance)| *chance);
                let reach = blend(&near[row], &steps, MOST_NEAR);
                let [words, runs] = [KEPT_WORDS, RUNS].map(|view| blend(&near[row], &pool.sparse[view], MOST_TERMS));
                Node {
                    near: Sparse::default(),
                    degree: others().sum(),
                    best: crowd::floors(others()),
                    words,
                    runs,
                    reach,
                }
            },
        )?;
        let nodes = Vec::from_iter(nodes.into_iter().zip(near).map(|(node, near)| Node { near, ..node }));
        let blended = |vectors: &Dense| {
            Dense::new(pool.rows(), vectors.width, |rows| {
                rows.map(|row| vectors.sum(shares(&nodes[row].near))).concat()
            })
        };
        let dense = pool.best_dense().iter().map(blended).collect();

        let cluster =
            Clustering { rows: pool.rows(), threshold: 0.4, second_table: pool.second_table, ..Clustering::default() }
                .of(links);
        let (mut clusters, mut between) = (vec![Cluster::default(); pool.rows()], HashMap::<Pair, [f32; 2]>::default());
        cluster.iter().for_each(|cluster| clusters[*cluster as usize].size += 1.0);
        for Link { pair, chance } in links {
            let pair = ordered(pair.map(|row| cluster[row as usize]));
            let [sum, most] = between.entry(pair).or_default();
            (*sum, *most) = (*sum + chance, most.max(*chance));
            pair.iter().filter(|_| pair[0] != pair[1]).for_each(|end| clusters[*end as usize].outward += chance);
        }
        let mut graph = Self { nodes, dense, floors: Vec::new(), cluster, clusters, between };
        graph.floors = compute::each(
            context,
            pool.rows(),
            || (),
            |(), row| {
                let outsiders =
                    crowd.candidates[row].iter().filter(|other| graph.cluster[**other as usize] != graph.cluster[row]);
                let (all, blends) = (
                    Vec::from_iter(outsiders.flat_map(|other| graph.blends([row as u32, *other]))),
                    2 + graph.dense.len(),
                );
                (0..blends).map(|blend| crowd::floors(all.iter().copied().skip(blend).step_by(blends))).collect()
            },
        )?;
        Ok(graph)
    }

    /// The listings that a walk from this one is likely to meet.
    pub fn reached(&self, row: usize) -> impl Iterator<Item = u32> {
        self.nodes[row].reach.iter().filter(|(_, weight)| *weight >= 0.02).map(|(row, _)| *row)
    }

    /// How many twins the listing is expected to have.
    pub fn degree(&self, row: u32) -> f32 {
        self.nodes[row as usize].degree
    }

    fn blends(&self, pair: Pair) -> impl Iterator<Item = f32> {
        let [a, b] = pair.map(|row| row as usize);
        let (one, other) = (&self.nodes[a], &self.nodes[b]);
        let dense = self.dense.iter().map(move |vectors| vectors.cosine(a, b).unwrap_or(MISSING));
        [one.words.dot(&other.words), one.runs.dot(&other.runs)].into_iter().chain(dense)
    }

    pub fn describe(&self, pair: Pair, chance: f32, out: &mut Vec<f32>) {
        let [a, b] = pair.map(|row| &self.nodes[row as usize]);
        let (mut friends, mut path, mut least, mut most, mut faint, mut all_faint) =
            (0.0, 0.0f32, 0.0, 1e-6, 0.0, 1e-6);
        for (a, b) in a.near.beside(&b.near) {
            let [low, high] = both(a, b);
            (friends, least, most) = (friends + a * b, least + low, most + high);
            (faint, all_faint) = (faint + low.sqrt().sqrt(), all_faint + high.sqrt().sqrt());
            path = if high < 1.0 { path.max(low) } else { path };
        }
        out.extend([friends, path, least / most, faint / all_faint, a.reach.dot(&b.reach)]);
        out.extend(both(friends / (1.0 + a.degree), friends / (1.0 + b.degree)));
        out.extend(both(a.degree, b.degree).into_iter().chain(both(a.best[0], b.best[0])));
        out.extend(both(chance / (a.degree + 0.01), chance / (b.degree + 0.01)));
        out.extend(crowd::margins(chance, [a.best, b.best]).as_flattened().iter().take(4));

        // The weightiest word that one neighbourhood has and the other lacks, and that both have.
        let (mut only_a, mut only_b, mut shared) = (0.0f32, 0.0f32, 0.0f32);
        for (a, b) in a.words.beside(&b.words) {
            (only_a, only_b, shared) = (only_a.max(a - 3.0 * b), only_b.max(b - 3.0 * a), shared.max(a.min(b)));
        }
        out.extend(both(only_a, only_b).into_iter().chain([shared]));
        for (blend, likeness) in self.blends(pair).enumerate() {
            out.push(likeness);
            out.extend(crowd::margins(likeness, pair.map(|row| self.floors[row as usize][blend])).as_flattened());
        }

        let ends = ordered(pair.map(|row| self.cluster[row as usize]));
        let ([a, b], [sum, most]) =
            (ends.map(|end| self.clusters[end as usize]), self.between.get(&ends).copied().unwrap_or_default());
        let is_one = ends[0] == ends[1];
        let pairs = if is_one { a.size * (a.size - 1.0) / 2.0 } else { a.size * b.size };
        out.extend([f32::from(is_one), sum / pairs.max(1.0), most].into_iter().chain(both(a.size, b.size)));
        out.extend(both(sum / (a.outward + 0.01), sum / (b.outward + 0.01)));
    }
}
