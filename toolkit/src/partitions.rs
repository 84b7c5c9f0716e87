//! How alike two ways of putting the same things into clusters are.

use std::collections::BTreeMap;

/// The sizes of the true clusters, of the found ones, and of their overlaps.
pub struct Overlaps([Vec<f64>; 3]);

impl Overlaps {
    /// Takes each thing's true and found cluster.
    pub fn of(things: &[[u32; 2]]) -> Self {
        let sizes = |key: fn([u32; 2]) -> [u32; 2]| {
            let mut sizes = BTreeMap::new();
            things.iter().for_each(|thing| *sizes.entry(key(*thing)).or_insert(0.0) += 1.0);
            sizes.into_values().collect()
        };
        Self([sizes(|[truth, _]| [truth, 0]), sizes(|[_, found]| [0, found]), sizes(|both| both)])
    }

    fn count(&self) -> f64 {
        self.0[0].iter().sum()
    }

    /// The pairs that are together in truth, as found, and in both.
    fn pairs(&self) -> [f64; 3] {
        self.0.each_ref().map(|sizes| sizes.iter().map(|size| size * (size - 1.0) / 2.0).sum())
    }

    /// The adjusted Rand index.
    pub fn ari(&self) -> f64 {
        let [truth, found, both] = self.pairs();
        if truth == both && found == both {
            return 1.0;
        }
        let expected = truth * found / (self.count() * (self.count() - 1.0) / 2.0);
        (both - expected) / (truth.midpoint(found) - expected)
    }

    /// Of the sets of pairs.
    pub fn jaccard(&self) -> f64 {
        let [truth, found, both] = self.pairs();
        both / (truth + found - both).max(1.0)
    }

    /// Mutual information, over the geometric mean of the two entropies.
    pub fn nmi(&self) -> f64 {
        let entropy = |sizes: &Vec<f64>| {
            -sizes.iter().map(|size| size / self.count()).map(|share| share * share.ln()).sum::<f64>()
        };
        let [truth, found, both] = self.0.each_ref().map(entropy);
        match (self.0[0].len() <= 1, self.0[1].len() <= 1) {
            (true, true) => 1.0,
            (false, false) => (truth + found - both).max(0.0) / (truth * found).sqrt(),
            _ => 0.0,
        }
    }
}
