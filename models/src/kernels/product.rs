//! Matrix products, finished tile by tile while each is still in cache.

use super::{
    Activation, Operand, Panels,
    math::LANES,
    operand::Pair,
    tile::{self, Sums, TILE_COLUMNS, TILE_ROWS},
};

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

fn multiply<'a, const STRIDE: usize>(
    vector: impl Fn(usize) -> &'a [Pair],
    steps: &[f32],
    right: &Panels,
    epilogue: Epilogue,
) -> Vec<f32> {
    let (rows, columns, isa) = (steps.len(), right.count(), right.isa);
    let mut product = vec![0.0; rows * columns];
    let blocks = (rows * right.depth * size_of::<Pair>()).div_ceil(BLOCK_BYTES).max(1);
    let block = rows.div_ceil(blocks).max(16 * TILE_ROWS).next_multiple_of(TILE_ROWS);
    isa.run(
        #[inline(always)]
        || {
            let mut sums = Sums::default();
            for block_start in (0..rows).step_by(block) {
                for (at, lines) in right.lines.chunks_exact(TILE_COLUMNS / LANES * right.depth).enumerate() {
                    let span = at * TILE_COLUMNS..columns.min((at + 1) * TILE_COLUMNS);
                    for top in (block_start..rows.min(block_start + block)).step_by(TILE_ROWS) {
                        // The last tile repeats the last row, and the surplus sums are dropped.
                        tile::multiply::<STRIDE>(
                            isa,
                            std::array::from_fn(|row| vector((top + row).min(rows - 1))),
                            lines,
                            &mut sums,
                        );
                        for (row, sums) in (top..rows).zip(&sums) {
                            let out = &mut product[row * columns..][span.clone()];
                            for ((out, sum), step) in
                                out.iter_mut().zip(sums.as_flattened()).zip(&right.steps[span.clone()])
                            {
                                *out = *sum as f32 * step * steps[row];
                            }
                            add(out, epilogue.bias, span.start);
                            epilogue.activation.apply(out);
                            add(out, epilogue.residual, row * columns + span.start);
                        }
                    }
                }
            }
        },
    );
    product
}

#[inline(always)]
fn add(out: &mut [f32], terms: Option<&[f32]>, from: usize) {
    if let Some(terms) = terms {
        for (out, term) in out.iter_mut().zip(&terms[from..]) {
            *out += term;
        }
    }
}
