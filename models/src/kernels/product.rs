//! Matrix products, finished tile by tile while each is still in cache.

use super::{
    Activation, CoarsePanels, Operand, Panels,
    math::LANES,
    operand::Pair,
    tile::{self, Sums, TILE_COLUMNS, TILE_ROWS},
};
use crate::Rows;

/// Left vectors of this many bytes stay in the second-level cache while the right side streams by.
const BLOCK_BYTES: usize = 320 << 10;

/// `activation(product + bias) + residual`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
    pub residual: Option<&'a [f32]>,
}

impl Operand {
    /// The dot product of each of these vectors (rows) with each of `right`'s (columns).
    pub fn times(&self, right: &Panels) -> Vec<f32> {
        self.times_then(right, Epilogue::default())
    }

    pub(crate) fn times_then(&self, right: &Panels, epilogue: Epilogue) -> Vec<f32> {
        assert_eq!(self.depth, right.depth, "vectors of different lengths");
        multiply::<1>(|row| &self.pairs[row * self.depth..], &self.steps, right, epilogue)
    }
}

impl Panels {
    pub(crate) fn times_then(&self, right: &Panels, epilogue: Epilogue) -> Vec<f32> {
        assert_eq!(self.depth, right.depth, "vectors of different lengths");
        let pairs: &[Pair] = bytemuck::cast_slice(&self.lines);
        multiply::<LANES>(|row| &pairs[row / LANES * self.depth * LANES + row % LANES..], &self.steps, right, epilogue)
    }
}

impl CoarsePanels {
    /// The dot product of each of `left`'s rows with each of these vectors (columns).
    pub fn after(&self, left: Rows, epilogue: Epilogue) -> Vec<f32> {
        self.left(left).times_then(&self.0, epilogue)
    }
}

fn multiply<'a, const STRIDE: usize>(
    vector: impl Fn(usize) -> &'a [Pair],
    steps: &[f32],
    right: &Panels,
    epilogue: Epilogue,
) -> Vec<f32> {
    let (rows, columns, isa) = (steps.len(), right.count(), right.isa);
    let mut product = Vec::with_capacity(rows * columns);
    let unwritten = product.spare_capacity_mut();
    let blocks = (rows * right.depth * size_of::<Pair>()).div_ceil(BLOCK_BYTES).max(1);
    let block = rows.div_ceil(blocks).max(16 * TILE_ROWS).next_multiple_of(TILE_ROWS);
    isa.run(
        #[inline(always)]
        || {
            let mut sums = Sums::default();
            for block_start in (0..rows).step_by(block) {
                for (at, lines) in right.lines.chunks_exact(TILE_COLUMNS / LANES * right.depth).enumerate() {
                    let (first, width) = (at * TILE_COLUMNS, TILE_COLUMNS.min(columns - at * TILE_COLUMNS));
                    let (right_steps, bias) =
                        (part(Some(&right.steps), first, width), part(epilogue.bias, first, width));
                    let excess = part(right.excess.as_deref(), first, width);
                    for top in (block_start..rows.min(block_start + block)).step_by(TILE_ROWS) {
                        // The last tile repeats the last row, and the surplus sums are dropped.
                        let mut left = [&[][..]; TILE_ROWS];
                        for (row, left) in (top..).zip(&mut left) {
                            *left = vector(row.min(rows - 1));
                        }
                        tile::multiply::<STRIDE>(isa, right.excess.is_some(), left, lines, &mut sums);
                        for (row, sums) in (top..rows).zip(&sums) {
                            let (sums, mut out) = (sums.as_flattened(), [0.0; TILE_COLUMNS]);
                            for at in 0..TILE_COLUMNS {
                                out[at] =
                                    sums[at].wrapping_sub(excess[at]) as f32 * right_steps[at] * steps[row] + bias[at];
                            }
                            epilogue.activation.apply(&mut out);
                            if epilogue.residual.is_some() {
                                let residual = part(epilogue.residual, row * columns + first, width);
                                for at in 0..TILE_COLUMNS {
                                    out[at] += residual[at];
                                }
                            }
                            let place = &mut unwritten[row * columns + first..];
                            // A copy of a known length is a few moves, and any other a call.
                            if width == TILE_COLUMNS {
                                place[..TILE_COLUMNS].write_copy_of_slice(&out);
                            } else {
                                place[..width].write_copy_of_slice(&out[..width]);
                            }
                        }
                    }
                }
            }
        },
    );
    // SAFETY: the panels cover all columns and the tiles all rows, so every element has been written.
    unsafe { product.set_len(rows * columns) };
    product
}

/// `width` of the values from `first` on, padded with zeros to a tile's width.
#[inline(always)]
fn part<T: Copy + Default>(values: Option<&[T]>, first: usize, width: usize) -> [T; TILE_COLUMNS] {
    let values = values.map_or(&[][..], |values| &values[first..][..width]);
    values.try_into().unwrap_or_else(|_| std::array::from_fn(|at| values.get(at).copied().unwrap_or_default()))
}
