//! Dropout masks that follow from a seed, and are the same on every device.

use candle_core::{Result, Tensor};

use crate::kernels::Isa;

/// How many different masks there are.
const STARTS: u32 = 1 << 22;

/// Which units to drop. Every mask is a stretch of one fixed random sequence; the seed says where it starts.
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
        self.gated(values, values, 1.0)
    }

    /// Each unit's factor, on `like`'s device and in its shape.
    pub(super) fn mask(self, like: &Tensor) -> Result<Tensor> {
        Tensor::from_vec(self.scale(&vec![1.0; like.elem_count()]), like.shape(), like.device())
    }

    #[inline(always)]
    pub(crate) fn start(self) -> usize {
        (self.seed % STARTS) as usize
    }

    /// `values`, each times its factor, and times `slope` where its gate is not above zero.
    pub(super) fn gated(self, values: &[f32], gates: &[f32], slope: f32) -> Vec<f32> {
        let mut scaled = values.to_vec();
        Isa::current().run(
            #[inline(always)]
            || self.gate(&mut scaled, gates, slope),
        );
        scaled
    }

    /// Choices are made on bits here: as branches they would be mispredicted, and keep the loops from being vectorised.
    #[inline(always)]
    fn gate(self, values: &mut [f32], gates: &[f32], slope: f32) {
        let either = |is_first: bool, first: f32, second: f32| {
            let mask = u32::from(is_first).wrapping_neg();
            f32::from_bits(first.to_bits() & mask | second.to_bits() & !mask)
        };
        if self.rate == 0.0 {
            return values.iter_mut().zip(gates).for_each(|(value, gate)| *value *= either(*gate > 0.0, 1.0, slope));
        }
        let (start, kept, least) = (self.start() as u32, 1.0 / (1.0 - self.rate), self.rate * (1 << 24) as f32);
        for (position, (value, gate)) in values.iter_mut().zip(gates).enumerate() {
            let mut bits = (position as u32).wrapping_add(start).wrapping_mul(0x9E37_79B9);
            bits = (bits ^ (bits >> 16)).wrapping_mul(0x85EB_CA6B);
            bits = (bits ^ (bits >> 13)).wrapping_mul(0xC2B2_AE35);
            *value *= either((bits >> 8) as i32 as f32 >= least, kept, 0.0) * either(*gate > 0.0, 1.0, slope);
        }
    }
}
