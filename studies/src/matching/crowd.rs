//! Each listing's neighbours in its table: the candidates for a match, and how close the competition is.

use std::ops::Range;

use rayon::prelude::*;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{clusters::Pair, sparse::Postings};

use super::pool::{Likeness, MISSING, Pool, WORDS, both};
use crate::compute::{self, Steps};

/// A likeness is set against that of each listing's neighbours of these ranks.
const RANKS: [usize; 3] = [1, 3, 10];
/// How many candidates each view names for each listing.
const NEAREST: usize = 12;
/// How many entries of a sparse index one listing's search may read.
const BUDGET: usize = 3000;
/// A larger table's vectors are searched at this width, to save memory.
const LARGE: usize = 100_000;
const NARROW: usize = 192;

pub struct Crowd {
    pub candidates: Vec<Box<[u32]>>,
    /// For each listing and view.
    floors: Vec<Box<[Floors]>>,
}

pub type Floors = [f32; RANKS.len()];

/// The values of these ranks, from the highest down.
pub fn floors(values: impl Iterator<Item = f32>) -> Floors {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(|a, b| b.total_cmp(a));
    RANKS.map(|rank| values.get(rank - 1).copied().unwrap_or(MISSING))
}

/// How far a likeness lies above each of two listings' floors.
pub fn margins(likeness: f32, [a, b]: [Floors; 2]) -> [[f32; 2]; RANKS.len()] {
    std::array::from_fn(
        |rank| if likeness == MISSING { [-2.0; 2] } else { both(likeness - a[rank], likeness - b[rank]) },
    )
}

impl Crowd {
    pub fn new(steps: &mut Steps, pool: &Pool) -> Result<Self, Failure> {
        let context = steps.context;
        let candidates: Vec<Box<[u32]>> = steps.take(|| search(context, pool))?;
        let floors = compute::each(context, candidates.len(), Likeness::default, |likeness, row| {
            let mut all = Vec::new();
            for other in candidates[row].iter().chain([&(row as u32)]) {
                pool.liken([row as u32, *other], likeness);
                all.extend_from_slice(&likeness.views);
            }
            // The listing itself came last, only so that the number of views is known.
            let views = likeness.views.len();
            all.truncate(all.len() - views);
            (0..views).map(|view| floors(all.iter().copied().skip(view).step_by(views))).collect()
        })?;
        Ok(Self { candidates, floors })
    }

    pub fn margins(&self, pair: Pair, likeness: &Likeness, view: usize) -> [[f32; 2]; RANKS.len()] {
        margins(likeness.views[view], pair.map(|row| self.floors[row as usize][view]))
    }
}

fn search(context: &dyn TaskContext, pool: &Pool) -> Result<Vec<Box<[u32]>>, Failure> {
    let rows = pool.rows() as u32;
    let directions: Vec<[Range<u32>; 2]> = match pool.second_table {
        Some(first) => vec![[0..first, first..rows], [first..rows, 0..first]],
        None => vec![[0..rows, 0..rows]],
    };
    let mut found: Vec<Box<[u32]>> = vec![Box::default(); pool.rows()];
    for [queries, among] in directions {
        let mut add = |near: Vec<Vec<u32>>| {
            found[queries.start as usize..].par_iter_mut().zip(near).for_each(|(found, mut near)| {
                near.extend_from_slice(found);
                near.sort_unstable();
                near.dedup();
                *found = near[..].into();
            });
        };
        for (_, vectors) in pool.sparse.iter().enumerate().filter(|(view, _)| *view != WORDS) {
            let postings = Postings::new(vectors, among.clone());
            add(compute::each(
                context,
                queries.len(),
                || vec![0.0; pool.rows()],
                |sums, at| {
                    let row = queries.start + at as u32;
                    postings.nearest(&vectors[row as usize], row, NEAREST, BUDGET, sums)
                },
            )?);
        }
        for vectors in pool.best_dense() {
            let width = if pool.rows() > LARGE { NARROW } else { usize::MAX };
            let candidates = vectors.folded(among.clone(), width);
            let others = (queries != among).then(|| vectors.folded(queries.clone(), width));
            let allowed = |query: usize, candidate: usize| {
                let [a, b] = [queries.start as usize + query, among.start as usize + candidate];
                a != b && vectors.has(a) && vectors.has(b)
            };
            let near =
                compute::nearest(context, others.as_ref().unwrap_or(&candidates), &candidates, NEAREST, allowed)?;
            add(near.into_iter().map(|near| near.iter().map(|near| among.start + near.row).collect()).collect());
        }
    }
    Ok(found)
}
