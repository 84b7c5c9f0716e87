//! Nearest neighbours by dot product: among all candidates, or among those in the nearest cells of a clustering.

use rayon::prelude::*;

use crate::npy::Matrix;

/// The most vectors on either side of one product.
const BLOCK: usize = 1024;
/// With fewer queries or candidates than this, clustering would save little.
const MANY: usize = 1 << 15;
/// A query probes enough cells to meet about this many candidates, and at least [`FEWEST_PROBES`].
const MET: usize = 8192;
const FEWEST_PROBES: usize = 16;
const SAMPLES_PER_CELL: usize = 24;
const CLUSTERING_ROUNDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Neighbour {
    pub row: u32,
    pub similarity: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Recall {
    Exact,
    /// Exact for small inputs. For large ones the time grows with n√n, and some far neighbours are missed.
    High,
}

/// Prepares candidates. What it gives maps queries to `[queries, candidates]` dot products.
pub type Packer<'a> = &'a (dyn Fn(&Matrix) -> Packed + Sync);
pub type Packed = Box<dyn Fn(&Matrix) -> Vec<f32> + Send + Sync>;

pub struct Index {
    /// Each cell's candidates.
    cells: Vec<(Vec<u32>, Packed)>,
    /// The cells' centres, and how many to probe. Without them every cell is.
    centres: Option<(Box<Index>, usize)>,
}

impl Index {
    pub fn new(candidates: &Matrix, queries: usize, recall: Recall, pack: Packer) -> Self {
        if recall == Recall::Exact || candidates.rows().min(queries) < MANY {
            Self::exact(candidates, pack)
        } else {
            Self::clustered(candidates, 2 * candidates.rows().isqrt(), MET, pack)
        }
    }

    fn exact(candidates: &Matrix, pack: Packer) -> Self {
        let all = Vec::from_iter(0..candidates.rows() as u32);
        Self { cells: pack_cells(candidates, all.chunks(BLOCK).collect(), pack), centres: None }
    }

    /// Spherical k-means on a sample. A crowded cell is cut into several with one centre.
    fn clustered(candidates: &Matrix, count: usize, met: usize, pack: Packer) -> Self {
        let spaced = |count: usize| candidates.select((0..count).map(|at| (at * candidates.rows() / count) as u32));
        let (mut centres, sample) = (spaced(count), spaced(candidates.rows().min(count * SAMPLES_PER_CELL)));
        for _ in 0..CLUSTERING_ROUNDS {
            let members = members(&centres, &sample, pack);
            for (centre, rows) in centres.values.chunks_exact_mut(sample.width).zip(members) {
                let mut sum = vec![0.0f32; sample.width];
                for row in rows {
                    sum.iter_mut().zip(sample.row(row as usize)).for_each(|(sum, value)| *sum += value);
                }
                let length = sum.iter().map(|value| value * value).sum::<f32>().sqrt();
                if length > 0.0 {
                    centre.iter_mut().zip(sum).for_each(|(centre, sum)| *centre = sum / length);
                }
            }
        }
        let members = members(&centres, candidates, pack);
        let (homes, cells): (Vec<u32>, Vec<&[u32]>) =
            (0..).zip(&members).flat_map(|(home, rows)| rows.chunks(BLOCK).map(move |rows| (home, rows))).unzip();
        let probes = (met * cells.len() / candidates.rows()).max(FEWEST_PROBES);
        Self {
            centres: Some((Box::new(Self::exact(&centres.select(homes), pack)), probes)),
            cells: pack_cells(candidates, cells, pack),
        }
    }

    /// For each query, its `k` nearest candidates that `allowed` accepts, the nearest first.
    /// `progress` is called between pieces of the work, and stops it by failing.
    pub fn nearest<E: Send>(
        &self,
        queries: &Matrix,
        k: usize,
        allowed: impl Fn(usize, usize) -> bool + Sync,
        progress: impl Fn() -> Result<(), E> + Sync,
    ) -> Result<Vec<Vec<Neighbour>>, E> {
        // Enough queries at a time for each cell to get a hundred or so.
        let size = self.centres.as_ref().map_or(BLOCK / 2, |(_, probes)| 128 * self.cells.len().div_ceil(*probes));
        let piece = |first: usize| {
            let piece = queries.select(first as u32..queries.rows().min(first + size) as u32);
            progress().map(|()| self.search(&piece, k, &|query, candidate| allowed(first + query, candidate)))
        };
        let pieces = (0..queries.rows()).into_par_iter().step_by(size).map(piece).collect::<Result<Vec<_>, E>>()?;
        Ok(pieces.into_iter().flatten().collect())
    }

    fn search(&self, queries: &Matrix, k: usize, allowed: &dyn Fn(usize, usize) -> bool) -> Vec<Vec<Neighbour>> {
        let mut found = vec![Vec::new(); queries.rows()];
        let mut visitors = vec![Vec::new(); self.cells.len()];
        match &self.centres {
            Some((centres, probes)) => {
                for (query, cells) in (0..).zip(centres.search(queries, *probes, &|_, _| true)) {
                    cells.iter().for_each(|cell| visitors[cell.row as usize].push(query));
                }
            }
            None => visitors.fill(Vec::from_iter(0..queries.rows() as u32)),
        }
        for ((rows, packed), visitors) in self.cells.iter().zip(&visitors).filter(|_| k > 0) {
            for visitors in visitors.chunks(BLOCK) {
                let similarities = packed(&queries.select(visitors.iter().copied()));
                for (query, similarities) in visitors.iter().zip(similarities.chunks_exact(rows.len())) {
                    let query = *query as usize;
                    keep_best(&mut found[query], k, similarities, rows, |row| allowed(query, row));
                }
            }
        }
        found
    }
}

fn pack_cells(candidates: &Matrix, cells: Vec<&[u32]>, pack: Packer) -> Vec<(Vec<u32>, Packed)> {
    cells.into_par_iter().map(|rows| (rows.to_vec(), pack(&candidates.select(rows.iter().copied())))).collect()
}

/// For each centre, the vectors that are nearest to it.
fn members(centres: &Matrix, vectors: &Matrix, pack: Packer) -> Vec<Vec<u32>> {
    let mut members = vec![Vec::new(); centres.rows()];
    let Ok(homes) =
        Index::exact(centres, pack).nearest(vectors, 1, |_, _| true, || Ok::<_, std::convert::Infallible>(()));
    for (row, home) in (0..).zip(homes) {
        home.iter().for_each(|home| members[home.row as usize].push(row));
    }
    members
}

/// Of equals, those met first stay.
fn keep_best(best: &mut Vec<Neighbour>, k: usize, similarities: &[f32], rows: &[u32], allowed: impl Fn(usize) -> bool) {
    const STRETCH: usize = 32;
    let floor_of = |best: &[Neighbour]| best.get(k - 1).map_or(f32::NEG_INFINITY, |last| last.similarity);
    let mut floor = floor_of(best);
    for (similarities, rows) in similarities.chunks(STRETCH).zip(rows.chunks(STRETCH)) {
        // Nearly every stretch holds nothing of interest, and this test of it vectorises.
        if !similarities.iter().fold(false, |any, value| any | (*value > floor)) {
            continue;
        }
        for (&similarity, &row) in similarities.iter().zip(rows) {
            if similarity > floor && allowed(row as usize) {
                best.truncate(k - 1);
                best.insert(
                    best.partition_point(|known| known.similarity >= similarity),
                    Neighbour { row, similarity },
                );
                floor = floor_of(best);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn dot(a: &[f32], b: &[f32]) -> f32 {
        a.iter().zip(b).map(|(a, b)| a * b).sum()
    }

    fn plain(candidates: &Matrix) -> Packed {
        let candidates = candidates.clone();
        Box::new(move |queries| queries.iter().flat_map(|query| candidates.iter().map(|row| dot(query, row))).collect())
    }

    fn rows_near(index: &Index, queries: &Matrix, k: usize) -> Vec<Vec<u32>> {
        let found = index.nearest(queries, k, |query, candidate| query != candidate, || Ok::<_, ()>(())).unwrap();
        found.iter().map(|near| near.iter().map(|neighbour| neighbour.row).collect()).collect()
    }

    #[test]
    fn exact_search_agrees_with_a_full_sort() {
        let mut rng = ChaCha8Rng::seed_from_u64(3);
        for _ in 0..30 {
            let (queries, candidates, k) = (rng.random_range(0..9), rng.random_range(0..2500), rng.random_range(0..12));
            let [queries, candidates] = [queries, candidates].map(|rows| Matrix {
                values: (0..3 * rows).map(|_| rng.random_range(-9..9) as f32).collect(),
                width: 3,
            });
            let found = rows_near(&Index::exact(&candidates, &plain), &queries, k);
            for (at, query) in queries.iter().enumerate() {
                let mut sorted = Vec::from_iter((0..candidates.rows() as u32).filter(|row| *row as usize != at));
                sorted.sort_by_key(|row| -dot(query, candidates.row(*row as usize)) as i32);
                sorted.truncate(k);
                assert_eq!(found[at], sorted);
            }
        }
    }

    #[test]
    fn cells_find_twins_with_a_fraction_of_the_products_even_among_thousands_of_blanks() {
        static PRODUCTS: AtomicUsize = AtomicUsize::new(0);
        let counted = |candidates: &Matrix| -> Packed {
            let (inner, rows) = (plain(candidates), candidates.rows());
            Box::new(move |queries| {
                PRODUCTS.fetch_add(rows * queries.rows(), Ordering::Relaxed);
                inner(queries)
            })
        };
        let (mut rng, mut vectors) = (ChaCha8Rng::seed_from_u64(4), Matrix { values: Vec::new(), width: 24 });
        for _ in 0..4000 {
            let signs = Vec::from_iter((0..24).map(|_| if rng.random() { 0.2 } else { -0.2 }));
            vectors.values.extend(signs.iter().chain(&signs).map(|sign| sign + rng.random_range(-0.05..0.05)));
        }
        vectors.values.resize(10_000 * 24, 0.0);
        let found = rows_near(&Index::clustered(&vectors, 200, 500, &counted), &vectors, 1);
        let twins = (0..8000).filter(|row| found[*row as usize] == [row ^ 1]).count();
        assert!(twins > 7900 && PRODUCTS.load(Ordering::Relaxed) < 10_000 * 10_000 / 4, "{twins}, {PRODUCTS:?}");
    }
}
