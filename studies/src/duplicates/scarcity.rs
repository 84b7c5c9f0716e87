//! A stricter threshold for a table in which few listings have a twin.
//!
//! Chances are learned on tables where most have one. Where few do, a listing's closest neighbour is usually a
//! look-alike, and gets much the same chance. The constants were chosen on thinned catalogs; see `docs/matcher.md`.

use twinset_toolkit::{
    clusters::{Link, best_chances},
    linear::sigmoid,
    metrics::median,
};

use crate::matching::FEWEST_ROWS;

/// The threshold's odds grow as this power of how much rarer sure links are than usual.
const POWER: f32 = 4.0;
/// In logits. Any higher, and titles that hardly differ would stay apart.
const MOST_RISE: f32 = 4.0;

/// The chance of each listing's best link. Of two tables only the smaller counts, since most of the larger can have no twin.
pub struct BestChances(Vec<f32>);

impl BestChances {
    /// `None` for a table so small that its pairs were judged alone.
    pub fn of(links: &[Link], rows: usize, second_table: Option<u32>) -> Option<Self> {
        let mut best = best_chances(links, rows);
        if let Some(first) = second_table {
            let second = best.split_off(first as usize);
            best = std::cmp::min_by_key(best, second, Vec::len);
        }
        (best.len() >= FEWEST_ROWS).then_some(Self(best))
    }

    pub fn median(&self) -> f32 {
        median(self.0.iter().copied())
    }

    /// `threshold` suits a table whose [`Self::median`] is `usual`. `None` if it suits this one too.
    pub fn stricter(&self, threshold: f32, usual: f32) -> Option<f32> {
        let sure = self.0.iter().filter(|chance| **chance >= usual).count();
        let rise = (POWER * (self.0.len() as f32 / 2.0 / sure as f32).ln()).min(MOST_RISE);
        (rise > 0.0).then(|| sigmoid((threshold / (1.0 - threshold)).ln() + rise))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of the first `sure` rows has a sure link to a row past the 200th, and the others up to there a weak one.
    fn threshold(sure: u32, rows: usize, second_table: Option<u32>) -> Option<f32> {
        let link = |row| Link { pair: [row, 200 + row], chance: if row < sure { 0.9 } else { 0.6 } };
        BestChances::of(&Vec::from_iter((0..200).map(link)), rows, second_table)?.stricter(0.2, 0.8)
    }

    #[test]
    fn the_threshold_rises_as_sure_links_get_rare_and_never_falls() {
        assert_eq!([200, 100].map(|sure| threshold(sure, 400, None)), [None; 2]);
        assert!((threshold(50, 400, None).unwrap() - 0.8).abs() < 1e-4);
        assert!(threshold(0, 400, None) == threshold(10, 400, None) && threshold(0, 400, None) < Some(0.94));
    }

    #[test]
    fn a_large_second_table_does_not_make_twins_seem_rare() {
        assert!(threshold(200, 9000, None).is_some() && threshold(200, 9000, Some(200)).is_none());
        assert!(BestChances::of(&[], 9000, Some(99)).is_none());
    }
}
