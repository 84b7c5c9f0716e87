//! Dropout masks that follow from a seed, and are the same on every device.

use std::cell::RefCell;

use candle_core::{Result, Tensor};

use crate::kernels::Isa;

/// How many different masks there are.
const STARTS: u32 = 1 << 22;

/// Which units to drop. Every mask is a stretch of one fixed random sequence, which a GPU keeps; the seed says where it starts.
#[derive(Clone, Copy, Default)]
pub struct Dropout {
    pub rate: f32,
    pub seed: u32,
}

impl Dropout {
    /// Another mask at the same rate, for each `place` in a network.
    pub fn at(self, place: u32) -> Self {
        let mixed = (u64::from(self.seed) << 32 | u64::from(place)).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Self { seed: ((mixed ^ (mixed >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32) as u32, ..self }
    }

    pub(super) fn scale(self, values: &[f32]) -> Vec<f32> {
        let mut scaled = values.to_vec();
        Isa::current().run(
            #[inline(always)]
            || {
                for (position, value) in scaled.iter_mut().enumerate() {
                    *value *= self.factor(position);
                }
            },
        );
        scaled
    }

    /// Each unit's factor, on `like`'s device and in its shape.
    pub(super) fn mask(self, like: &Tensor) -> Result<Tensor> {
        thread_local! {
            static SEQUENCE: RefCell<Option<(f32, Tensor)>> = const { RefCell::new(None) };
        }
        let needed = STARTS as usize + like.elem_count();
        let serves = |(rate, sequence): &(f32, Tensor)| {
            *rate == self.rate
                && sequence.elem_count() >= needed
                && sequence.dtype() == like.dtype()
                && sequence.device().same_device(like.device())
        };
        let sequence = match SEQUENCE.take().filter(serves) {
            Some((_, sequence)) => sequence,
            None => {
                let factors = Self { seed: 0, ..self }.scale(&vec![1.0; needed.next_power_of_two()]);
                Tensor::new(factors, like.device())?.to_dtype(like.dtype())?
            }
        };
        SEQUENCE.set(Some((self.rate, sequence.clone())));
        sequence.narrow(0, (self.seed % STARTS) as usize, like.elem_count())?.reshape(like.shape())
    }

    #[inline(always)]
    fn factor(self, position: usize) -> f32 {
        let mut bits = (position as u32).wrapping_add(self.seed % STARTS).wrapping_mul(0x9E37_79B9);
        bits = (bits ^ (bits >> 16)).wrapping_mul(0x85EB_CA6B);
        bits = (bits ^ (bits >> 13)).wrapping_mul(0xC2B2_AE35);
        if (bits >> 8) as f32 >= self.rate * (1 << 24) as f32 { 1.0 / (1.0 - self.rate) } else { 0.0 }
    }

    /// `values`, each times its factor, or zero where it is negative.
    pub(super) fn rectify(self, mut values: Vec<f32>) -> Vec<f32> {
        Isa::current().run(
            #[inline(always)]
            || {
                for (position, value) in values.iter_mut().enumerate() {
                    *value = if *value < 0.0 { 0.0 } else { *value * self.factor(position) };
                }
            },
        );
        values
    }
}
