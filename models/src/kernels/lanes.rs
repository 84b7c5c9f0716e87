//! Sixteen floats in registers, for the loops that the compiler would vectorise along the wrong axis.

use super::math::LANES;

/// Only [`with_lanes`] picks one of the types, and only for an instruction set that has it.
pub(super) trait Lanes: Copy {
    /// How many of these lie side by side in a row of sums, for the registers to be full.
    const SETS: usize;

    fn of(values: [f32; LANES]) -> Self;

    fn values(self) -> [f32; LANES];

    /// `self × factor + term`.
    fn mul_add(self, factor: Self, term: Self) -> Self;

    /// Each lane exchanged with the one `GAP` away, which is 1, 2, 4 or 8.
    fn exchanged<const GAP: usize>(self) -> Self;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self::of([value; LANES])
    }
}

/// Runs `$body`, compiled for `$isa`, with `$lanes` naming its type of [`Lanes`].
macro_rules! with_lanes {
    ($isa:expr, $lanes:ident => $body:expr) => {
        match $isa.level() {
            $crate::kernels::isa::Level::Portable => {
                type $lanes = [f32; $crate::kernels::math::LANES];
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::isa::Level::Avx2 => {
                type $lanes = [std::arch::x86_64::__m256; 2];
                $isa.run(
                    #[inline(always)]
                    || $body,
                )
            }
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::isa::Level::Avx512 => {
                type $lanes = std::arch::x86_64::__m512;
                $isa.run(
                    #[inline(always)]
                    || $body,
                )
            }
        }
    };
}
pub(super) use with_lanes;

impl Lanes for [f32; LANES] {
    const SETS: usize = 1;

    #[inline(always)]
    fn of(values: [f32; LANES]) -> Self {
        values
    }

    #[inline(always)]
    fn values(self) -> [f32; LANES] {
        self
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        std::array::from_fn(|lane| self[lane].mul_add(factor[lane], term[lane]))
    }

    #[inline(always)]
    fn exchanged<const GAP: usize>(self) -> Self {
        std::array::from_fn(|lane| self[lane ^ GAP])
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{LANES, Lanes};

    impl Lanes for [__m256; 2] {
        const SETS: usize = 1;

        #[inline(always)]
        fn of(values: [f32; LANES]) -> Self {
            bytemuck::cast(values)
        }

        #[inline(always)]
        fn values(self) -> [f32; LANES] {
            bytemuck::cast(self)
        }

        #[inline(always)]
        fn mul_add(self, factor: Self, term: Self) -> Self {
            // SAFETY: `with_lanes` picks this type only for a processor with AVX2 and FMA.
            unsafe { [_mm256_fmadd_ps(self[0], factor[0], term[0]), _mm256_fmadd_ps(self[1], factor[1], term[1])] }
        }

        #[inline(always)]
        fn exchanged<const GAP: usize>(self) -> Self {
            if GAP == 8 {
                return [self[1], self[0]];
            }
            // SAFETY: as above.
            unsafe {
                let order = _mm256_xor_si256(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(GAP as i32));
                [_mm256_permutevar8x32_ps(self[0], order), _mm256_permutevar8x32_ps(self[1], order)]
            }
        }
    }

    impl Lanes for __m512 {
        const SETS: usize = 2;

        #[inline(always)]
        fn of(values: [f32; LANES]) -> Self {
            // SAFETY: both types are sixteen floats.
            unsafe { std::mem::transmute::<[f32; LANES], Self>(values) }
        }

        #[inline(always)]
        fn values(self) -> [f32; LANES] {
            // SAFETY: as above.
            unsafe { std::mem::transmute::<Self, [f32; LANES]>(self) }
        }

        #[inline(always)]
        fn mul_add(self, factor: Self, term: Self) -> Self {
            // SAFETY: `with_lanes` picks this type only for a processor with AVX-512.
            unsafe { _mm512_fmadd_ps(self, factor, term) }
        }

        #[inline(always)]
        fn exchanged<const GAP: usize>(self) -> Self {
            // SAFETY: as above.
            unsafe {
                let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
                _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(GAP as i32)), self)
            }
        }
    }
}
