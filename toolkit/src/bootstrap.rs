//! Resampling.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::metrics::Confusion;

/// `count` rows drawn with replacement from as many, sorted.
pub fn resample(count: usize, seed: u64) -> Vec<u32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut rows: Vec<u32> = (0..count).map(|_| rng.random_range(0..count as u32)).collect();
    rows.sort_unstable();
    rows
}

/// F1 under resampling of clusters, as `[cell][draw]`. Each cell has one confusion for each
/// cluster. All cells share each draw, so differences between them are paired.
pub fn f1_draws(cells: &[Vec<Confusion>], draws: u64) -> Vec<Vec<f64>> {
    let mut f1 = vec![Vec::new(); cells.len()];
    for draw in 0..draws {
        let clusters = resample(cells.first().map_or(0, Vec::len), draw);
        for (cell, f1) in cells.iter().zip(&mut f1) {
            let mut total = Confusion::default();
            clusters.chunk_by(|a, b| a == b).for_each(|drawn| total.add(&cell[drawn[0] as usize], drawn.len() as u64));
            f1.push(total.f1());
        }
    }
    f1
}

/// The central 95% of the draws, of which there must be some.
pub fn interval(mut draws: Vec<f64>) -> (f64, f64) {
    draws.sort_by(f64::total_cmp);
    let tail = draws.len() / 40;
    (draws[tail], draws[draws.len() - 1 - tail])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_come_in_clusters_widen_the_interval() {
        let width = |clusters: usize, size: usize| {
            let cell = (0..clusters).map(|cluster| Confusion::of(vec![(cluster % 2 == 0, true); size])).collect();
            let (low, high) = interval(f1_draws(&[cell], 1000).remove(0));
            assert!(low < 2.0 / 3.0 && 2.0 / 3.0 < high);
            high - low
        };
        // The same 1,600 outcomes in a sixteenth of the clusters: four times the standard error.
        assert!((3.4..4.6).contains(&(width(100, 16) / width(1600, 1))));
    }
}
