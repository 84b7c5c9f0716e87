//! The gradient of self-attention. It works the attention weights out again, which is cheaper than keeping them.

use super::{
    Isa,
    math::{LANES, dot, softmax},
};
use crate::Rows;

/// How many rows of a product are summed at once.
const BAND: usize = 4;

/// A matrix of one head and one sequence, its rows padded with zeros to whole pairs of lanes.
#[derive(Default)]
struct Small {
    rows: usize,
    width: usize,
    stride: usize,
    values: Vec<f32>,
}

impl Small {
    #[inline(always)]
    fn reset(&mut self, rows: usize, width: usize) {
        (self.rows, self.width, self.stride) = (rows, width, width.next_multiple_of(2 * LANES));
        self.values.clear();
        self.values.resize(rows.next_multiple_of(BAND) * self.stride, 0.0);
    }

    #[inline(always)]
    fn rows(&mut self) -> impl Iterator<Item = &mut [f32]> {
        self.values.chunks_exact_mut(self.stride).take(self.rows).map(|row| &mut row[..self.width])
    }

    /// Takes `width` columns of `source`, from `offset` on.
    #[inline(always)]
    fn take(&mut self, source: Rows, offset: usize, width: usize) {
        self.reset(source.count(), width);
        for (row, source) in self.rows().zip(source.iter()) {
            row.copy_from_slice(&source[offset..][..width]);
        }
    }

    #[inline(always)]
    fn transpose(&mut self, source: &Self) {
        self.reset(source.width, source.rows);
        for (at, row) in self.rows().enumerate() {
            for (value, source) in row.iter_mut().zip(source.values.chunks_exact(source.stride)) {
                *value = source[at];
            }
        }
    }

    /// `left · right`, or with `TRANSPOSED` `leftᵀ · right`.
    #[inline(always)]
    fn multiply<const TRANSPOSED: bool>(&mut self, left: &Self, right: &Self) {
        self.reset(if TRANSPOSED { left.width } else { left.rows }, right.width);
        for top in (0..self.rows).step_by(BAND) {
            for start in (0..right.stride).step_by(2 * LANES) {
                let mut totals = [[0.0f32; 2 * LANES]; BAND];
                for (at, line) in right.values.chunks_exact(right.stride).take(right.rows).enumerate() {
                    let line = &line[start..][..2 * LANES];
                    for (row, totals) in (top..).zip(&mut totals) {
                        let weight =
                            left.values[if TRANSPOSED { at * left.stride + row } else { row * left.stride + at }];
                        for (total, value) in totals.iter_mut().zip(line) {
                            *total = value.mul_add(weight, *total);
                        }
                    }
                }
                for (row, totals) in (top..).zip(&totals) {
                    self.values[row * self.stride + start..][..2 * LANES].copy_from_slice(totals);
                }
            }
        }
    }

    #[inline(always)]
    fn put(&mut self, out: &mut [f32], out_width: usize, offset: usize) {
        for (row, out) in self.rows().zip(out.chunks_exact_mut(out_width)) {
            out[offset..][..row.len()].copy_from_slice(row);
        }
    }
}

/// From the gradient of [`attend`](super::attend)'s result to that of `qkv`.
pub fn attend_backward(isa: Isa, qkv: Rows, gradient: Rows, lengths: &[usize], heads: usize) -> Vec<f32> {
    let (width, size) = (gradient.width, gradient.width / heads);
    let (scale, mut of_qkv, mut start) = (1.0 / (size as f32).sqrt(), vec![0.0; qkv.values.len()], 0);
    let [mut queries, mut keys, mut values, mut of_mixed, mut turned, mut weights, mut slopes, mut result]: [Small; 8] =
        Default::default();
    isa.run(
        #[inline(always)]
        || {
            for length in lengths {
                let sequence = Rows { values: &qkv.values[start * qkv.width..][..length * qkv.width], ..qkv };
                let out = &mut of_qkv[start * qkv.width..][..length * qkv.width];
                for offset in (0..width).step_by(size) {
                    queries.take(sequence, offset, size);
                    keys.take(sequence, width + offset, size);
                    values.take(sequence, 2 * width + offset, size);
                    of_mixed.take(
                        Rows { values: &gradient.values[start * width..][..length * width], width },
                        offset,
                        size,
                    );
                    turned.transpose(&keys);
                    weights.multiply::<false>(&queries, &turned);
                    turned.transpose(&values);
                    slopes.multiply::<false>(&of_mixed, &turned);
                    for (weights, slopes) in weights.rows().zip(slopes.rows()) {
                        softmax(weights, scale);
                        let mean = dot(weights, slopes);
                        for (slope, weight) in slopes.iter_mut().zip(weights) {
                            *slope = (*slope - mean) * *weight * scale;
                        }
                    }
                    result.multiply::<false>(&slopes, &keys);
                    result.put(out, qkv.width, offset);
                    result.multiply::<true>(&slopes, &queries);
                    result.put(out, qkv.width, width + offset);
                    result.multiply::<true>(&weights, &of_mixed);
                    result.put(out, qkv.width, 2 * width + offset);
                }
                start += length;
            }
        },
    );
    of_qkv
}
