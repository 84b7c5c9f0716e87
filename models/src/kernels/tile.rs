//! The innermost loop of a product: a tile of exact integer sums.

use super::{
    isa::{Isa, Level},
    math::LANES,
    operand::{Line, Pair},
};

pub(super) const TILE_ROWS: usize = 6;
pub(super) const TILE_COLUMNS: usize = PANELS * LANES;
const PANELS: usize = 4;

pub(super) type Sums = [[[i32; LANES]; PANELS]; TILE_ROWS];

/// Multiplies six left vectors, whose pairs lie `STRIDE` apart, by the four panels in `right`.
#[inline(always)]
pub(super) fn multiply<const STRIDE: usize>(isa: Isa, left: [&[Pair]; TILE_ROWS], right: &[Line], sums: &mut Sums) {
    let depth = right.len() / PANELS;
    assert!(depth > 0 && left.iter().all(|vector| vector.len() > (depth - 1) * STRIDE));
    match isa.level() {
        Level::Portable => portable::<STRIDE>(left, right, sums),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an `Isa` proves its features, and the assertion bounds every read of `left`.
        Level::Avx2 => unsafe { x86::avx2::<STRIDE>(left, right, sums) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx512 => unsafe { x86::avx512::<STRIDE>(left, right, sums) },
    }
}

fn portable<const STRIDE: usize>(left: [&[Pair]; TILE_ROWS], right: &[Line], sums: &mut Sums) {
    for (panel, lines) in right.chunks_exact(right.len() / PANELS).enumerate() {
        for (vector, sums) in left.iter().zip(sums.iter_mut()) {
            let mut totals = [0i32; LANES];
            for (a, line) in vector.iter().step_by(STRIDE).zip(lines) {
                for (total, b) in totals.iter_mut().zip(line.0) {
                    *total = total
                        .wrapping_add(i32::from(a[0]) * i32::from(b[0]))
                        .wrapping_add(i32::from(a[1]) * i32::from(b[1]));
                }
            }
            sums[panel] = totals;
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Line, PANELS, Pair, Sums, TILE_ROWS};

    /// # Safety
    /// Each left vector must reach to its last pair, at `(depth - 1) * STRIDE`.
    #[target_feature(enable = "avx512f,avx512vnni")]
    pub unsafe fn avx512<const STRIDE: usize>(left: [&[Pair]; TILE_ROWS], right: &[Line], sums: &mut Sums) {
        let depth = right.len() / PANELS;
        let mut totals = [[_mm512_setzero_si512(); PANELS]; TILE_ROWS];
        for at in 0..depth {
            // SAFETY: `panel * depth + at` is below `right.len()`, and a `Line` is 64 aligned bytes.
            let lines: [_; PANELS] = std::array::from_fn(|panel| unsafe {
                _mm512_load_si512(right.as_ptr().add(panel * depth + at).cast())
            });
            for (vector, totals) in left.iter().zip(&mut totals) {
                // SAFETY: the caller's promise.
                let pair = _mm512_set1_epi32(bytemuck::cast(unsafe { *vector.get_unchecked(at * STRIDE) }));
                for (total, line) in totals.iter_mut().zip(lines) {
                    *total = _mm512_dpwssd_epi32(*total, pair, line);
                }
            }
        }
        // SAFETY: both types are the same plain integers.
        *sums = unsafe { std::mem::transmute::<[[__m512i; PANELS]; TILE_ROWS], Sums>(totals) };
    }

    /// One panel at a time, since there are only sixteen registers.
    ///
    /// # Safety
    /// As for [`avx512`].
    #[target_feature(enable = "avx2")]
    pub unsafe fn avx2<const STRIDE: usize>(left: [&[Pair]; TILE_ROWS], right: &[Line], sums: &mut Sums) {
        for (panel, lines) in right.chunks_exact(right.len() / PANELS).take(PANELS).enumerate() {
            let mut totals = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
            for (at, line) in lines.iter().enumerate() {
                let halves: [__m256i; 2] = bytemuck::cast(line.0);
                for (vector, totals) in left.iter().zip(&mut totals) {
                    // SAFETY: the caller's promise.
                    let pair = _mm256_set1_epi32(bytemuck::cast(unsafe { *vector.get_unchecked(at * STRIDE) }));
                    for (total, half) in totals.iter_mut().zip(halves) {
                        *total = _mm256_add_epi32(*total, _mm256_madd_epi16(pair, half));
                    }
                }
            }
            for (sums, totals) in sums.iter_mut().zip(totals) {
                sums[panel] = bytemuck::cast(totals);
            }
        }
    }
}
