//! Matrices rounded to 8 bits, which AVX-512 multiplies twice as fast as 16.
//!
//! Eight bits suit only vectors whose elements are of like size. So both sides are first turned by the same
//! Hadamard rotation, which spreads a large element over its block and changes no dot product.

use super::{
    Isa, Operand, Panels,
    lanes::{Lanes, with_lanes},
    math::{LANES, larger, peak},
    operand::round,
};
use crate::Rows;

const BLOCK: usize = 128;
/// The byte instruction wants its left side unsigned.
const SHIFT: u8 = 128;
/// A vector of zeros still needs a step that can be divided by.
const LEAST_STEP: f32 = 1e-30;

/// The right side of 8-bit products. Other instruction sets hold the same integers in 16 bits.
pub struct CoarsePanels(pub(super) Panels);

impl CoarsePanels {
    /// Each row is a vector. `None` unless their length is a whole number of blocks.
    pub fn from_rows(isa: Isa, rows: Rows) -> Option<Self> {
        rows.width.is_multiple_of(BLOCK).then(|| {
            let mut operand = rounded(isa, rows, 0);
            // The rotation is not normalised, and lengthens each side by √BLOCK.
            operand.steps.iter_mut().for_each(|step| *step /= BLOCK as f32);
            let excess = |vector| {
                i32::from(SHIFT) * bytemuck::cast_slice::<_, i8>(vector).iter().copied().map(i32::from).sum::<i32>()
            };
            let excess =
                isa.multiplies_bytes().then(|| operand.pairs.chunks_exact(operand.depth).map(excess).collect());
            Self(Panels { excess, ..Panels::interleave(isa, operand) })
        })
    }

    pub(super) fn left(&self, rows: Rows) -> Operand {
        rounded(self.0.isa, rows, SHIFT)
    }
}

fn rounded(isa: Isa, rows: Rows, shift: u8) -> Operand {
    with_lanes!(isa, L => rounded_by::<L>(rows, isa.multiplies_bytes(), shift))
}

#[inline(always)]
fn rounded_by<L: Lanes>(rows: Rows, bytes: bool, shift: u8) -> Operand {
    let depth = rows.width / if bytes { 4 } else { 2 };
    let (mut pairs, mut steps) = (vec![[0; 2]; rows.count() * depth], Vec::with_capacity(rows.count()));
    let mut turned = vec![0.0; rows.width];
    for (row, out) in rows.iter().zip(pairs.chunks_exact_mut(depth)) {
        let mut invalid = 0.0;
        for (block, turned) in row.as_chunks::<BLOCK>().0.iter().zip(turned.as_chunks_mut::<BLOCK>().0) {
            rotate::<L>(block, turned);
            // The first element sums the block, so it shows any NaN, which the peak would hide.
            invalid += turned[0] * 0.0;
        }
        let step = larger(peak(&turned) / 127.0, LEAST_STEP) + invalid;
        let factor = 1.0 / step;
        if bytes {
            for (out, value) in bytemuck::cast_slice_mut::<_, u8>(out).iter_mut().zip(&turned) {
                *out = round(*value, factor) as u8 ^ shift;
            }
        } else {
            for (out, value) in out.as_flattened_mut().iter_mut().zip(&turned) {
                *out = round(*value, factor);
            }
        }
        steps.push(step);
    }
    Operand { pairs, depth, steps }
}

/// The fast Walsh-Hadamard transform: within each set of lanes, and then between the sets.
#[inline(always)]
fn rotate<L: Lanes>(block: &[f32; BLOCK], turned: &mut [f32; BLOCK]) {
    let mut sets = [L::splat(0.0); BLOCK / LANES];
    for (set, values) in sets.iter_mut().zip(block.as_chunks().0) {
        *set = butterflies::<L, 8>(butterflies::<L, 4>(butterflies::<L, 2>(butterflies::<L, 1>(L::of(*values)))));
    }
    for _ in 0..sets.len().ilog2() {
        let before = sets;
        for (at, [a, b]) in before.as_chunks().0.iter().enumerate() {
            (sets[at], sets[at + before.len() / 2]) = (b.mul_add(L::splat(1.0), *a), b.mul_add(L::splat(-1.0), *a));
        }
    }
    for (values, set) in turned.as_chunks_mut().0.iter_mut().zip(sets) {
        *values = set.values();
    }
}

#[inline(always)]
fn butterflies<L: Lanes, const GAP: usize>(set: L) -> L {
    let mut signs = [1.0f32; LANES];
    for (lane, sign) in signs.iter_mut().enumerate() {
        *sign = if lane & GAP == 0 { 1.0 } else { -1.0 };
    }
    set.mul_add(L::of(signs), set.exchanged::<GAP>())
}
