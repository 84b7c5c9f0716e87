//! DBSCAN by cosine distance, with the clusters numbered as scikit-learn numbers them.

use rayon::prelude::*;

use crate::{neighbours::Packer, npy::Matrix};

const BLOCK: usize = 256;

/// For each point, those within some radius and their distances. A point is among its own.
pub struct Neighbourhoods(Vec<Vec<(u32, f32)>>);

/// Maps each of the unit `vectors`, given as its distances from all of them.
fn map_distances<T: Send>(vectors: &Matrix, pack: Packer, work: impl Fn(Vec<f32>) -> T + Sync) -> Vec<T> {
    let (all, count) = (pack(vectors), vectors.rows());
    let block = |first: usize| {
        let cosines = all(&vectors.select(first as u32..count.min(first + BLOCK) as u32));
        let distances = |(own, cosines): (usize, &[f32])| {
            work(
                cosines
                    .iter()
                    .enumerate()
                    .map(|(other, cosine)| if other == own { 0.0 } else { 1.0 - cosine })
                    .collect(),
            )
        };
        Vec::from_iter((first..).zip(cosines.chunks(count)).map(distances))
    };
    (0..count).into_par_iter().step_by(BLOCK).flat_map_iter(block).collect()
}

/// For each point, the least radius that makes it a core point.
pub fn core_distances(vectors: &Matrix, least_points: usize, pack: Packer) -> Vec<f32> {
    let rank = least_points.min(vectors.rows()).saturating_sub(1);
    map_distances(vectors, pack, |mut distances| *distances.select_nth_unstable_by(rank, f32::total_cmp).1)
}

impl Neighbourhoods {
    pub fn within(radius: f32, vectors: &Matrix, pack: Packer) -> Self {
        Self(map_distances(vectors, pack, |distances| (0..).zip(distances).filter(|(_, far)| *far <= radius).collect()))
    }

    /// Each point's cluster, or none for noise. `radius` is at most the neighbourhoods' own.
    pub fn clusters(&self, radius: f32, least_points: usize) -> Vec<Option<u32>> {
        let near =
            |point: usize| self.0[point].iter().filter(|(_, far)| *far <= radius).map(|(other, _)| *other as usize);
        let is_core = Vec::from_iter((0..self.0.len()).map(|point| near(point).count() >= least_points));
        let (mut clusters, mut next) = (vec![None; self.0.len()], 0);
        for first in 0..clusters.len() {
            if clusters[first].is_some() || !is_core[first] {
                continue;
            }
            let mut frontier = vec![first];
            while let Some(core) = frontier.pop() {
                for other in near(core) {
                    if clusters[other].is_none() {
                        clusters[other] = Some(next);
                        frontier.extend(is_core[other].then_some(other));
                    }
                }
            }
            next += 1;
        }
        clusters
    }
}
