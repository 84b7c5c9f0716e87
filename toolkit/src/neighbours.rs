//! Exact nearest neighbours, a block of queries at a time.

use std::ops::Range;

/// How many similarities to hold at once.
const BLOCK_VALUES: usize = 1 << 21;

/// For each query, its `k` most similar candidates that `allowed` accepts, the nearest first and
/// ties in order. `similarities` gives `[queries in the range, candidates]`.
pub fn nearest<E>(
    (queries, candidates): (usize, usize),
    k: usize,
    similarities: impl Fn(Range<usize>) -> Result<Vec<f32>, E>,
    allowed: impl Fn(usize, usize) -> bool,
) -> Result<Vec<Vec<u32>>, E> {
    if k == 0 || candidates == 0 {
        return Ok(vec![Vec::new(); queries]);
    }
    let (block, mut found) = ((BLOCK_VALUES / candidates).max(48), Vec::with_capacity(queries));
    for start in (0..queries).step_by(block) {
        let values = similarities(start..queries.min(start + block))?;
        found.extend(
            (start..)
                .zip(values.chunks_exact(candidates))
                .map(|(query, row)| top(row, k, |candidate| allowed(query, candidate))),
        );
    }
    Ok(found)
}

fn top(row: &[f32], k: usize, allowed: impl Fn(usize) -> bool) -> Vec<u32> {
    const STRETCH: usize = 32;
    let (mut best, mut floor): (Vec<(f32, u32)>, _) = (Vec::with_capacity(k + 1), f32::NEG_INFINITY);
    for (start, stretch) in (0..).step_by(STRETCH).zip(row.chunks(STRETCH)) {
        // Nearly every stretch holds nothing of interest, and this test of it vectorises.
        if !stretch.iter().fold(false, |any, value| any | (*value > floor)) {
            continue;
        }
        for (candidate, value) in (start..).zip(stretch) {
            if *value > floor && allowed(candidate) {
                best.insert(best.partition_point(|(known, _)| known >= value), (*value, candidate as u32));
                best.truncate(k);
                floor = best.get(k - 1).map_or(floor, |(last, _)| *last);
            }
        }
    }
    best.into_iter().map(|(_, candidate)| candidate).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_full_sort() {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(3);
        for _ in 0..50 {
            let (queries, candidates, k) = (rng.random_range(1..9), rng.random_range(1..200), rng.random_range(1..12));
            let values: Vec<f32> = (0..queries * candidates).map(|_| rng.random_range(-20..20) as f32).collect();
            let block =
                |range: Range<usize>| Ok::<_, ()>(values[range.start * candidates..range.end * candidates].to_vec());
            let found = nearest((queries, candidates), k, block, |query, candidate| query != candidate).unwrap();
            for (query, row) in values.chunks(candidates).enumerate() {
                let mut sorted: Vec<u32> =
                    (0..candidates as u32).filter(|candidate| *candidate as usize != query).collect();
                sorted.sort_by(|a, b| row[*b as usize].total_cmp(&row[*a as usize]));
                sorted.truncate(k);
                assert_eq!(found[query], sorted);
            }
        }
    }
}
