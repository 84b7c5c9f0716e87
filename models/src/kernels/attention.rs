//! Self-attention over sequences laid end to end, with no padding between them.

use super::{
    Isa,
    isa::Level,
    math::{LANES, exponentials},
};
use crate::Rows;

type Lanes = [f32; LANES];

/// `qkv` holds each token's queries, keys and values side by side. Returns `[tokens, width / 3]`.
pub fn attend(isa: Isa, qkv: Rows, lengths: &[usize], heads: usize) -> Vec<f32> {
    let width = qkv.width / 3;
    let mut mixed = vec![0.0; qkv.count() * width];
    let mut scratch = Scratch::default();
    let mut start = 0;
    for length in lengths {
        let sequence = Rows { values: &qkv.values[start * qkv.width..][..length * qkv.width], width: qkv.width };
        let out = &mut mixed[start * width..][..length * width];
        for head in 0..heads {
            let (offset, size) = (head * (width / heads), width / heads);
            // As many queries at a time as the registers hold; each query's result is the same.
            match isa.level() {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => isa.run(
                    #[inline(always)]
                    || scratch.head::<8>(sequence, offset, size, out),
                ),
                _ => isa.run(
                    #[inline(always)]
                    || scratch.head::<4>(sequence, offset, size, out),
                ),
            }
        }
        start += length;
    }
    mixed
}

#[derive(Default)]
struct Scratch {
    /// `[token / LANES][dimension][token % LANES]`
    keys: Vec<Lanes>,
    /// `[dimension / LANES][token][dimension % LANES]`
    values: Vec<Lanes>,
    /// `[query][token]`
    scores: Vec<Lanes>,
}

impl Scratch {
    #[inline(always)]
    fn head<const QUERIES: usize>(&mut self, qkv: Rows, offset: usize, size: usize, out: &mut [f32]) {
        let (length, width) = (qkv.count(), qkv.width / 3);
        let key_panels = length.div_ceil(LANES);
        self.keys.resize(key_panels * size, [0.0; LANES]);
        self.values.resize(size.div_ceil(LANES) * length, [0.0; LANES]);
        self.scores.resize(QUERIES * key_panels, [0.0; LANES]);
        for (token, row) in qkv.iter().enumerate() {
            for (lanes, key) in self.keys[token / LANES * size..].iter_mut().zip(&row[width + offset..][..size]) {
                lanes[token % LANES] = *key;
            }
            for (panel, values) in row[2 * width + offset..][..size].chunks(LANES).enumerate() {
                copy(&mut self.values[panel * length + token], values);
            }
        }
        let scale = 1.0 / (size as f32).sqrt();
        for first in (0..length).step_by(QUERIES) {
            let queries: [_; QUERIES] =
                std::array::from_fn(|query| &qkv.row((first + query).min(length - 1))[offset..]);
            for (panel, keys) in self.keys.chunks_exact(size).enumerate() {
                for (query, scores) in combine(queries, keys).into_iter().enumerate() {
                    self.scores[query * key_panels + panel] = scores;
                }
            }
            let mut shares = [0.0; QUERIES];
            for (scores, share) in self.scores.chunks_exact_mut(key_panels).zip(&mut shares) {
                let scores = scores.as_flattened_mut();
                scores[length..].fill(f32::NEG_INFINITY);
                *share = 1.0 / exponentials(scores, scale).1;
            }
            let weights: [_; QUERIES] = std::array::from_fn(|query| self.scores[query * key_panels..].as_flattened());
            for (panel, values) in self.values.chunks_exact(length).enumerate() {
                for ((token, mut mixed), share) in (first..length).zip(combine(weights, values)).zip(shares) {
                    for value in &mut mixed {
                        *value *= share;
                    }
                    copy(&mut out[token * width + offset..][..size][panel * LANES..], &mixed);
                }
            }
        }
    }
}

/// Copies up to [`LANES`] values; a whole set of lanes is one move, not a call.
#[inline(always)]
fn copy(to: &mut [f32], from: &[f32]) {
    match (to.first_chunk_mut::<LANES>(), from.first_chunk()) {
        (Some(to), Some(from)) => *to = *from,
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = *from),
    }
}

/// For each list of weights, the weighted sum of `lines`.
#[inline(always)]
fn combine<const N: usize>(mut weights: [&[f32]; N], lines: &[Lanes]) -> [Lanes; N] {
    for list in &mut weights {
        *list = &list[..lines.len()];
    }
    let mut totals = [[0.0; LANES]; N];
    for (at, line) in lines.iter().enumerate() {
        for list in 0..N {
            let weight = weights[list][at];
            for lane in 0..LANES {
                totals[list][lane] = line[lane].mul_add(weight, totals[list][lane]);
            }
        }
    }
    totals
}
