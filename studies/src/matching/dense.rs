//! Unit vectors in one byte an element, so that a million listings fit in memory several times.

use rayon::prelude::*;
use twinset_models::kernels::dot;
use twinset_toolkit::npy::Matrix;

/// Rows that are turned back into floats at once.
const BLOCK: usize = 512;

pub struct Dense {
    pub width: usize,
    values: Vec<i8>,
    /// What one step is worth, in each vector; 0 where the listing has none.
    steps: Vec<f32>,
}

impl Dense {
    /// `fill` writes a block of vectors of any length, given its rows.
    pub fn new(rows: usize, width: usize, fill: impl Fn(std::ops::Range<usize>) -> Vec<f32> + Sync) -> Self {
        let (mut values, mut steps) = (vec![0; rows * width], vec![0.0; rows]);
        let blocks = values.par_chunks_mut(BLOCK * width).zip(steps.par_chunks_mut(BLOCK)).enumerate();
        blocks.for_each(|(block, (values, steps))| {
            let vectors = fill(block * BLOCK..block * BLOCK + steps.len());
            for ((rounded, step), vector) in values.chunks_exact_mut(width).zip(steps).zip(vectors.chunks_exact(width))
            {
                let peak = vector.iter().fold(0, |peak, value| peak.max(value.abs().to_bits()));
                if peak > 0 {
                    let factor = 127.0 / f32::from_bits(peak);
                    rounded
                        .iter_mut()
                        .zip(vector)
                        .for_each(|(to, from)| *to = (from * factor + 0.5f32.copysign(*from)) as i8);
                    *step = (product(rounded, rounded) as f32).sqrt().recip();
                }
            }
        });
        Self { width, values, steps }
    }

    pub fn rows(&self) -> usize {
        self.steps.len()
    }

    fn row(&self, row: usize) -> &[i8] {
        &self.values[row * self.width..][..self.width]
    }

    pub fn has(&self, row: usize) -> bool {
        self.steps[row] > 0.0
    }

    pub fn vector(&self, row: usize) -> impl Iterator<Item = f32> {
        let step = self.steps[row];
        self.row(row).iter().map(move |value| f32::from(*value) * step)
    }

    pub fn select(&self, rows: &[u32]) -> Self {
        let values = Vec::from_iter(rows.iter().map(|row| self.row(*row as usize))).concat();
        Self { width: self.width, values, steps: rows.iter().map(|row| self.steps[*row as usize]).collect() }
    }

    /// `None` if either has no vector.
    pub fn cosine(&self, a: usize, b: usize) -> Option<f32> {
        let steps = self.steps[a] * self.steps[b];
        (steps > 0.0).then(|| product(self.row(a), self.row(b)) as f32 * steps)
    }

    /// The weighted sum of some rows.
    pub fn sum(&self, weights: impl IntoIterator<Item = (usize, f32)>) -> Vec<f32> {
        let mut sum = vec![0.0; self.width];
        for (row, weight) in weights {
            sum.iter_mut().zip(self.vector(row)).for_each(|(sum, value)| *sum += weight * value);
        }
        sum
    }

    /// The mean cosine of two different listings.
    pub fn usual_cosine(&self) -> f32 {
        let count = self.steps.iter().filter(|step| **step > 0.0).count() as f32;
        let sum = self.sum((0..self.rows()).map(|row| (row, 1.0)));
        (dot(&sum, &sum) - count) / (count * (count - 1.0)).max(1.0)
    }

    /// Unit vectors of at most `width` columns, by adding columns up, which roughly keeps cosines.
    pub fn folded(&self, rows: std::ops::Range<u32>, width: usize) -> Matrix {
        let width = width.min(self.width);
        let mut values = vec![0.0; rows.len() * width];
        values.par_chunks_mut(width).zip(rows).for_each(|(folded, row)| {
            for piece in self.row(row as usize).chunks(width) {
                folded.iter_mut().zip(piece).for_each(|(sum, value)| *sum += f32::from(*value));
            }
            let length = dot(folded, folded).sqrt().max(1.0);
            folded.iter_mut().for_each(|value| *value /= length);
        });
        Matrix { values, width }
    }
}

fn product(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b)).sum()
}
