//! Matrices rounded to 16-bit integers, one scale to a vector.
//!
//! Each vector is scaled to a length just under √2³¹. By Cauchy-Schwarz no dot product of two such
//! vectors overflows 32 bits. This keeps about three more bits than bfloat16 does.

use super::{
    Isa,
    math::{LANES, ROUNDER, dot, larger, peak},
    tile::TILE_COLUMNS,
};
use crate::Rows;

/// Two neighbouring elements of a vector, the unit that the integer instructions multiply.
pub(super) type Pair = [i16; 2];

/// The same pair of [`LANES`] vectors. Aligned, so that no load straddles two cache lines.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line(pub [Pair; LANES]);

/// Vectors stored one after another: the left side of a product.
pub struct Operand {
    pub(super) pairs: Vec<Pair>,
    /// Pairs in a vector.
    pub(super) depth: usize,
    /// What one integer step is worth, for each vector.
    pub(super) steps: Vec<f32>,
}

/// Vectors interleaved `LANES` at a time, and padded to whole tiles: either side of a product.
pub struct Panels {
    pub(super) isa: Isa,
    pub(super) lines: Vec<Line>,
    pub(super) depth: usize,
    pub(super) steps: Vec<f32>,
    /// Only where a pair's place holds four bytes: what the left side's shift adds to each vector's sums.
    pub(super) excess: Option<Vec<i32>>,
}

/// The factor that fits a vector of `length` elements, and its inverse. NaN spreads to both.
#[inline(always)]
fn fit(squares: f32, peak: f32, length: usize) -> (f32, f32) {
    // Rounding can lengthen a vector by half a step in every element.
    let room = 46_300.0 - 0.5 * (length as f32).sqrt();
    let step = larger(squares.sqrt() / room, peak / 32_767.0);
    if squares == 0.0 { (0.0, 0.0) } else { (1.0 / step, step) }
}

#[inline(always)]
pub(super) fn round(value: f32, factor: f32) -> i16 {
    value.mul_add(factor, ROUNDER).to_bits() as i16
}

impl Operand {
    /// Each row is a vector.
    pub fn from_rows(isa: Isa, rows: Rows) -> Self {
        let depth = rows.width.div_ceil(2);
        let (mut pairs, mut steps) = (vec![[0; 2]; rows.count() * depth], Vec::with_capacity(rows.count()));
        isa.run(
            #[inline(always)]
            || {
                for (row, rounded) in rows.iter().zip(pairs.chunks_exact_mut(depth)) {
                    let (factor, step) = fit(dot(row, row), peak(row), row.len());
                    for (rounded, value) in rounded.as_flattened_mut().iter_mut().zip(row) {
                        *rounded = round(*value, factor);
                    }
                    steps.push(step);
                }
            },
        );
        Self { pairs, depth, steps }
    }
}

impl Panels {
    fn zeroed(isa: Isa, depth: usize, steps: Vec<f32>) -> Self {
        Self {
            isa,
            lines: vec![Line::default(); steps.len().next_multiple_of(TILE_COLUMNS) / LANES * depth],
            depth,
            steps,
            excess: None,
        }
    }

    /// Each row is a vector.
    pub fn from_rows(isa: Isa, rows: Rows) -> Self {
        Self::interleave(isa, Operand::from_rows(isa, rows))
    }

    pub(super) fn interleave(isa: Isa, Operand { pairs, depth, steps }: Operand) -> Self {
        let mut panels = Self::zeroed(isa, depth, steps);
        for (panel, vectors) in panels.lines.chunks_exact_mut(depth).zip(pairs.chunks(LANES * depth)) {
            for (lane, vector) in vectors.chunks_exact(depth).enumerate() {
                panel.iter_mut().zip(vector).for_each(|(line, pair)| line.0[lane] = *pair);
            }
        }
        panels
    }

    /// Each column is a vector.
    pub fn from_columns(isa: Isa, rows: Rows) -> Self {
        isa.run(
            #[inline(always)]
            || {
                let (mut squares, mut peaks) = (vec![0.0f32; rows.width], vec![0.0; rows.width]);
                for row in rows.iter() {
                    for ((squares, peak), value) in squares.iter_mut().zip(&mut peaks).zip(row) {
                        (*squares, *peak) = (value.mul_add(*value, *squares), larger(*peak, value.abs()));
                    }
                }
                let (factors, steps): (Vec<_>, _) =
                    squares.iter().zip(peaks).map(|(squares, peak)| fit(*squares, peak, rows.count())).unzip();
                let depth = rows.count().div_ceil(2);
                let mut panels = Self::zeroed(isa, depth, steps);
                let (zeros, mut pairs) = (vec![0.0; rows.width], vec![[0; 2]; rows.width.next_multiple_of(LANES)]);
                for at in 0..depth {
                    let odd = if 2 * at + 1 < rows.count() { rows.row(2 * at + 1) } else { &zeros };
                    for (((pair, even), odd), factor) in pairs.iter_mut().zip(rows.row(2 * at)).zip(odd).zip(&factors) {
                        *pair = [round(*even, *factor), round(*odd, *factor)];
                    }
                    for (panel, line) in pairs.as_chunks().0.iter().enumerate() {
                        panels.lines[panel * depth + at] = Line(*line);
                    }
                }
                panels
            },
        )
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }
}
