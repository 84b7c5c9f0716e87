//! The innermost loop of a product: a tile of exact integer sums.

use std::hint::black_box;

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
/// With `bytes`, which only an instruction set that multiplies them is given, each pair is four bytes.
#[inline(always)]
pub(super) fn multiply<const STRIDE: usize>(
    isa: Isa,
    bytes: bool,
    left: [&[Pair]; TILE_ROWS],
    right: &[Line],
    sums: &mut Sums,
) {
    let depth = right.len() / PANELS;
    assert!(depth > 0 && left.iter().all(|vector| vector.len() > (depth - 1) * STRIDE));
    match isa.level() {
        Level::Portable => portable::<STRIDE>(left, right, sums),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an `Isa` proves its features, and the assertion bounds every read of `left`.
        Level::Avx2 => unsafe { x86::avx2::<STRIDE>(left, right, sums) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx512 if bytes => unsafe { x86::avx512::<STRIDE, true>(left, right, sums) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Level::Avx512 => unsafe { x86::avx512::<STRIDE, false>(left, right, sums) },
    }
}

/// Multiplies one tile that stays in the nearest cache, and gives the number of multiplications.
/// Timing this measures a core's peak.
pub fn repeat_tile(isa: Isa, bytes: bool, times: usize) -> usize {
    const DEPTH: usize = 96;
    let (left, right) =
        (vec![[0x1234, -0x567]; TILE_ROWS * DEPTH], vec![Line([[-0x765, 0x4321]; LANES]); PANELS * DEPTH]);
    let (bytes, mut sums) = (bytes && isa.multiplies_bytes(), Sums::default());
    isa.run(
        #[inline(always)]
        || {
            for _ in 0..times {
                multiply::<1>(
                    isa,
                    bytes,
                    std::array::from_fn(|row| &left[row * DEPTH..]),
                    black_box(&right),
                    &mut sums,
                );
                black_box(&sums);
            }
        },
    );
    times * TILE_ROWS * TILE_COLUMNS * DEPTH * if bytes { 4 } else { 2 }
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
    pub unsafe fn avx512<const STRIDE: usize, const BYTES: bool>(
        left: [&[Pair]; TILE_ROWS],
        right: &[Line],
        sums: &mut Sums,
    ) {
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
                    *total = if BYTES {
                        _mm512_dpbusd_epi32(*total, pair, line)
                    } else {
                        _mm512_dpwssd_epi32(*total, pair, line)
                    };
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
