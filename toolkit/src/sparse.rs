//! Sparse vectors: TF-IDF, sums, and a search whose time is linear in the number of vectors.

use std::ops::Range;

use foldhash::HashMap;
use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;

/// Weights by term, in the order of the terms.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sparse(Box<[(u32, f32)]>);

impl FromIterator<(u32, f32)> for Sparse {
    /// A repeated term's weights add up.
    fn from_iter<I: IntoIterator<Item = (u32, f32)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(term, _)| *term);
        let sum = |a: (u32, f32), b: (u32, f32)| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) };
        // A copy, since shrinking in place would keep the memory.
        Self(entries.into_iter().coalesce(sum).collect_vec()[..].into())
    }
}

impl std::ops::Deref for Sparse {
    type Target = [(u32, f32)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Sparse {
    pub fn counting(terms: impl IntoIterator<Item = u32>) -> Self {
        terms.into_iter().map(|term| (term, 1.0)).collect()
    }

    pub fn weight(&self, term: u32) -> f32 {
        self.binary_search_by_key(&term, |(term, _)| *term).map_or(0.0, |at| self[at].1)
    }

    pub fn reweighed(mut self, weight: impl Fn(u32, f32) -> f32) -> Self {
        self.0.iter_mut().for_each(|(term, old)| *old = weight(*term, *old));
        self
    }

    pub fn unit(self) -> Self {
        let length = self.iter().map(|(_, weight)| weight * weight).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
        self.reweighed(|_, weight| weight / length)
    }

    /// Only the heaviest terms.
    pub fn heaviest(self, most: usize) -> Self {
        if self.len() <= most {
            return self;
        }
        let mut entries = self.0.into_vec();
        entries.select_nth_unstable_by(most, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        entries[..most].iter().copied().collect()
    }

    /// The dot product, and the number of shared terms.
    pub fn overlap(&self, other: &Self) -> (f32, u32) {
        let (mut left, mut right, mut sum, mut shared) = (0, 0, 0.0, 0);
        // Which side steps on cannot be predicted, so there is no branch on it.
        while let (Some(a), Some(b)) = (self.get(left), other.get(right)) {
            sum += f32::from_bits((a.1 * b.1).to_bits() & u32::from(a.0 == b.0).wrapping_neg());
            shared += u32::from(a.0 == b.0);
            left += usize::from(a.0 <= b.0);
            right += usize::from(a.0 >= b.0);
        }
        (sum, shared)
    }

    pub fn dot(&self, other: &Self) -> f32 {
        self.overlap(other).0
    }

    /// Both weights of each term that either has.
    pub fn beside(&self, other: &Self) -> impl Iterator<Item = (f32, f32)> {
        let merged = self.iter().merge_join_by(other.iter(), |a, b| a.0.cmp(&b.0));
        merged.map(|both: EitherOrBoth<_, _>| both.map_any(|a| a.1, |b| b.1).or_default())
    }
}

/// How many of the vectors have each term.
pub fn frequencies<'a>(vectors: impl IntoIterator<Item = &'a Sparse>) -> HashMap<u32, u32> {
    let mut counts = HashMap::default();
    vectors.into_iter().flat_map(|vector| vector.iter()).for_each(|(term, _)| *counts.entry(*term).or_default() += 1);
    counts
}

/// As scikit-learn's `TfidfVectorizer(sublinear_tf=True)`, with at most `most` terms to a vector.
pub fn tf_idf(counts: Vec<Sparse>, most: usize) -> Vec<Sparse> {
    let (frequencies, all) = (frequencies(&counts), counts.len() as f32);
    let weight = |term, count: f32| (1.0 + count.ln()) * (1.0 + ((1.0 + all) / (1 + frequencies[&term]) as f32).ln());
    counts.into_par_iter().map(|counts| counts.reweighed(weight).heaviest(most).unit()).collect()
}

/// For each term, the vectors that have it.
pub struct Postings {
    /// Term, row and weight, in that order.
    entries: Vec<(u32, u32, f32)>,
    places: HashMap<u32, Range<u32>>,
}

impl Postings {
    /// Of the vectors in `rows` alone.
    pub fn new(vectors: &[Sparse], rows: Range<u32>) -> Self {
        let mut entries = Vec::with_capacity(rows.clone().map(|row| vectors[row as usize].len()).sum());
        entries
            .extend(rows.flat_map(|row| vectors[row as usize].iter().map(move |(term, weight)| (*term, row, *weight))));
        entries.par_sort_unstable_by_key(|(term, row, _)| u64::from(*term) << 32 | u64::from(*row));
        let mut end = 0;
        let places = entries.chunk_by(|a, b| a.0 == b.0).map(|same| {
            end += same.len() as u32;
            (same[0].0, end - same.len() as u32..end)
        });
        Self { places: places.collect(), entries }
    }

    /// The `k` rows other than `own` that share most with the query, by its rarest terms: at most `budget` entries are
    /// read. Of equals, those next to `own` win, so that many copies do not all name the same few.
    /// `sums` has a zero for each vector, before and after.
    pub fn nearest(&self, query: &Sparse, own: u32, k: usize, mut budget: usize, sums: &mut [f32]) -> Vec<u32> {
        let list = |(term, weight): &(u32, f32)| {
            self.places.get(term).map(|place| (&self.entries[place.start as usize..place.end as usize], *weight))
        };
        let mut met = Vec::with_capacity(budget.min(sums.len()));
        for (list, weight) in query.iter().filter_map(list).sorted_by_key(|(list, _)| list.len()) {
            if list.len() > budget && met.len() > k {
                break;
            }
            let taken = list.len().min(budget);
            let middle = if taken < list.len() { list.partition_point(|(_, row, _)| *row < own) } else { 0 };
            for (_, row, theirs) in &list[middle.saturating_sub(taken / 2).min(list.len() - taken)..][..taken] {
                let sum = &mut sums[*row as usize];
                if *sum == 0.0 {
                    met.push(*row);
                }
                *sum += weight * theirs + f32::MIN_POSITIVE;
            }
            budget -= taken;
        }
        let found = met.into_iter().map(|row| (std::mem::take(&mut sums[row as usize]), row));
        // Sums are positive, so their bits sort as they do.
        let keys = found.filter(|(_, row)| *row != own).map(|(sum, row)| (!sum.to_bits(), row.abs_diff(own), row));
        keys.k_smallest(k).map(|(.., row)| row).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn tf_idf_agrees_with_scikit_learn() {
        // TfidfVectorizer(sublinear_tf=True).fit_transform(["aa aa bb", "bb cc"])[0]
        let vectors = tf_idf(vec![Sparse::counting([1, 1, 2]), Sparse::counting([2, 3])], 9);
        assert!((vectors[0].weight(1) - 0.921_907).abs() < 1e-5 && (vectors[0].weight(2) - 0.387_411).abs() < 1e-5);
    }

    #[test]
    fn a_search_within_its_budget_is_exact() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut vector = || Sparse::from_iter((0..8).map(|_| (rng.random_range(0..60), rng.random::<f32>())));
        let vectors = Vec::from_iter((0..200).map(|_| vector()));
        let (postings, mut sums) = (Postings::new(&vectors, 0..200), vec![0.0; 200]);
        for (own, query) in (0..).zip(&vectors) {
            let plain = |row: &u32| query.beside(&vectors[*row as usize]).map(|(a, b)| a * b).sum::<f32>();
            let sorted = (0..200).filter(|row| *row != own).sorted_by(|a, b| plain(b).total_cmp(&plain(a)));
            assert_eq!(postings.nearest(query, own, 5, 9999, &mut sums), sorted.take(5).collect_vec());
            assert_eq!(query.dot(&vectors[7]), plain(&7));
        }
    }

    #[test]
    fn among_more_copies_than_the_budget_each_finds_those_next_to_it() {
        let copies = vec![Sparse::counting([5]); 1000];
        assert_eq!(Postings::new(&copies, 0..1000).nearest(&copies[0], 600, 2, 50, &mut [0.0; 1000]), [599, 601]);
    }
}
