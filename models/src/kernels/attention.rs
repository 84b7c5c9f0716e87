//! Self-attention over sequences laid end to end, with no padding between them.
//!
//! Queries lie across the lanes, so that softmax never has to sum within a register.

use std::hint::black_box;

use super::{
    Isa,
    lanes::{Lanes, with_lanes},
    math::{LANES, exp, larger},
};
use crate::Rows;

/// `qkv` holds each token's queries, keys and values side by side. Returns `[tokens, width / 3]`.
pub fn attend(isa: Isa, qkv: Rows, lengths: &[usize], heads: usize) -> Vec<f32> {
    // As many sums at a time as the registers hold; each one's result is the same.
    with_lanes!(isa, L => attend_by::<L, { 4 * L::SETS }, { LANES * L::SETS }>(qkv, lengths, heads))
}

/// Each product is summed `BAND` rows by `WIDE` columns at a time.
#[inline(always)]
fn attend_by<L: Lanes, const BAND: usize, const WIDE: usize>(qkv: Rows, lengths: &[usize], heads: usize) -> Vec<f32> {
    let (width, size) = (qkv.width / 3, qkv.width / 3 / heads);
    let (mut mixed, mut start) = (vec![0.0; qkv.count() * width], 0);
    // `[dimension][query]`, `[key][query]` and `[dimension / WIDE][key][dimension % WIDE]`.
    let (mut queries, mut weights, mut values) = (vec![[0.0; WIDE]; size], Vec::new(), Vec::new());
    for &length in lengths {
        let sequence = Rows { values: &qkv.values[start * qkv.width..][..length * qkv.width], ..qkv };
        weights.resize(length.next_multiple_of(BAND), [0.0; WIDE]);
        values.resize(size.div_ceil(WIDE) * length, [0.0; WIDE]);
        for offset in (0..width).step_by(size) {
            for (token, row) in sequence.iter().enumerate() {
                for (panel, part) in row[2 * width + offset..][..size].chunks(WIDE).enumerate() {
                    copy::<WIDE>(&mut values[panel * length + token], part);
                }
            }
            for first in (0..length).step_by(WIDE) {
                let count = WIDE.min(length - first);
                for lane in 0..count {
                    for (line, value) in queries.iter_mut().zip(&sequence.row(first + lane)[offset..][..size]) {
                        line[lane] = *value;
                    }
                }
                for (top, scores) in (0..).step_by(BAND).zip(weights.as_chunks_mut::<BAND>().0) {
                    let mut keys = [&[][..]; BAND];
                    for (key, row) in keys.iter_mut().zip(top..) {
                        *key = &sequence.row(row.min(length - 1))[width + offset..][..queries.len()];
                    }
                    *scores = combine::<L, BAND, WIDE>(&queries, |row, at| keys[row][at]);
                }
                let weights = &mut weights[..length];
                let shares = exponentials(weights, 1.0 / (size as f32).sqrt());
                for top in (0..count).step_by(BAND) {
                    for (panel, values) in values.chunks_exact(length).enumerate() {
                        let sums = combine::<L, BAND, WIDE>(values, |row, at| weights[at][top.min(WIDE - BAND) + row]);
                        for (query, mut sums) in (top..count).zip(sums) {
                            for sum in &mut sums {
                                *sum *= shares[query];
                            }
                            let out = &mut mixed[(start + first + query) * width + offset..][..size];
                            copy::<WIDE>(&mut out[panel * WIDE..], &sums);
                        }
                    }
                }
            }
        }
        start += length;
    }
    mixed
}

/// Softmax down each lane, short of its division. Gives what each lane is still to be multiplied by.
#[inline(always)]
fn exponentials<const WIDE: usize>(scores: &mut [[f32; WIDE]], scale: f32) -> [f32; WIDE] {
    let (mut highest, mut totals) = ([f32::NEG_INFINITY; WIDE], [0.0; WIDE]);
    // Opaque lines keep the compiler from vectorising down them instead of across.
    for line in scores.iter().map(black_box) {
        for lane in 0..WIDE {
            highest[lane] = larger(highest[lane], line[lane]);
        }
    }
    for line in scores.iter_mut().map(black_box) {
        for lane in 0..WIDE {
            line[lane] = exp((line[lane] - highest[lane]) * scale);
            totals[lane] += line[lane];
        }
    }
    for total in &mut totals {
        *total = 1.0 / *total;
    }
    totals
}

/// Copies up to `WIDE` values; all of them are a move or two, not a call.
#[inline(always)]
fn copy<const WIDE: usize>(to: &mut [f32], from: &[f32]) {
    match (to.first_chunk_mut::<WIDE>(), from.first_chunk()) {
        (Some(to), Some(from)) => *to = *from,
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to = *from),
    }
}

/// For each row, the sum of `lines`, each times `weight(row, line)`.
#[inline(always)]
fn combine<L: Lanes, const BAND: usize, const WIDE: usize>(
    lines: &[[f32; WIDE]],
    weight: impl Fn(usize, usize) -> f32,
) -> [[f32; WIDE]; BAND] {
    let mut totals = [[0.0; WIDE]; BAND];
    for (at, line) in lines.iter().enumerate() {
        for (row, totals) in totals.iter_mut().enumerate() {
            let weight = L::splat(weight(row, at));
            for (totals, set) in totals.as_chunks_mut::<LANES>().0.iter_mut().zip(line.as_chunks::<LANES>().0) {
                *totals = weight.mul_add(L::of(*set), L::of(*totals)).values();
            }
        }
    }
    totals
}
