//! Scalar functions and reductions, written without branches so that loops over them vectorise.

use super::Isa;

pub(super) const LANES: usize = 16;
/// Adding this to a small float leaves its nearest integer in the low bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    #[default]
    None,
    Gelu,
    /// `x · sigmoid(1.702 x)`, as CLIP has it.
    QuickGelu,
}

impl Activation {
    pub(crate) fn of(self, isa: Isa, x: &[f32]) -> Vec<f32> {
        let mut y = x.to_vec();
        isa.run(
            #[inline(always)]
            || self.apply(&mut y),
        );
        y
    }

    /// The gradient of `x`, from that of its activation.
    pub(crate) fn backward(self, isa: Isa, x: &[f32], gradient: &[f32]) -> Vec<f32> {
        let mut of_x = gradient.to_vec();
        isa.run(
            #[inline(always)]
            || match self {
                Self::None => {}
                Self::Gelu => {
                    for (of_x, x) in of_x.iter_mut().zip(x) {
                        *of_x *= (0.5 - normal_tail(x.abs())).copysign(*x)
                            + (x * exp(-0.5 * x * x)).mul_add(0.398_942_3, 0.5);
                    }
                }
                Self::QuickGelu => {
                    for (of_x, x) in of_x.iter_mut().zip(x) {
                        let gate = 1.0 / (1.0 + exp(-1.702 * x));
                        *of_x *= gate * (1.0 + 1.702 * x * (1.0 - gate));
                    }
                }
            },
        );
        of_x
    }

    #[inline(always)]
    pub(super) fn apply(self, values: &mut [f32]) {
        match self {
            Self::None => {}
            Self::Gelu => {
                for x in values {
                    *x = gelu(*x);
                }
            }
            Self::QuickGelu => {
                for x in values {
                    *x /= 1.0 + exp(-1.702 * *x);
                }
            }
        }
    }
}

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut value = highest_first[0];
    for coefficient in &highest_first[1..] {
        value = value.mul_add(x, *coefficient);
    }
    value
}

/// `2ⁿ · 2ʳ`, with a polynomial for the remainder `r`, to 4 parts in a million. `x` must be within ±126.
#[inline(always)]
fn power_of_two(x: f32) -> f32 {
    let shifted = x + ROUNDER;
    let fraction = polynomial(x - (shifted - ROUNDER), [0.009_666_368, 0.055_921_976, 0.240_223_5, 0.693_121, 1.0]);
    fraction * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// It bottoms out well above the subnormal numbers, which are slow on some processors.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    power_of_two((x * std::f32::consts::LOG2_E).clamp(-86.0, 115.0))
}

/// The chance that a standard normal value is above `size`. Its logarithm is nearly a parabola, and was fitted
/// for the least worst error in GELU.
#[inline(always)]
fn normal_tail(size: f32) -> f32 {
    let fit = [-0.000_473_308_8, 0.007_084_550_3, -0.051_827_356, -0.459_992_47, -1.150_787_8, -1.000_037_7];
    power_of_two(polynomial(if size > 8.0 { 8.0 } else { size }, fit))
}

#[inline(always)]
fn gelu(x: f32) -> f32 {
    (-x.abs()).mul_add(normal_tail(x.abs()), larger(x, 0.0))
}

/// One instruction, unlike `f32::max` with its care for NaN.
#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a < b { b } else { a }
}

/// Folds two slices in [`LANES`] interleaved strands, then merges the strands.
#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    step: impl Fn(f32, f32, f32) -> f32,
    merge: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut strands = [start; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            strands[lane] = step(strands[lane], a[lane], b[lane]);
        }
    }
    // Passing the strands through memory keeps the compiler from reshaping the loop above to suit this merge.
    let mut strands = std::hint::black_box(strands);
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            strands[lane] = merge(strands[lane], strands[lane + half]);
        }
    }
    let mut total = strands[0];
    for (a, b) in a_rest.iter().zip(b_rest) {
        total = step(total, *a, *b);
    }
    total
}

/// The largest size of any value.
#[inline(always)]
pub(super) fn peak(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |peak, x, _| larger(peak, x.abs()), larger)
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |total, x, _| total + x, |a, b| a + b)
}

/// Without `mul_add`, which is a slow library call outside `Isa::run`.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |total, a, b| total + a * b, |a, b| a + b)
}

/// Scales a vector to length 1. Zeros stay zeros.
pub fn make_unit(vector: &mut [f32]) {
    let length = dot(vector, vector).sqrt().max(1e-12);
    vector.iter_mut().for_each(|value| *value /= length);
}

/// Replaces `values` by `softmax(scale · values)` and returns the log of the sum of exponentials.
#[inline(always)]
pub fn softmax(values: &mut [f32], scale: f32) -> f32 {
    let highest = reduce(values, values, f32::NEG_INFINITY, |highest, x, _| larger(highest, x), larger);
    for value in values.iter_mut() {
        *value = exp((*value - highest) * scale);
    }
    let total = sum(values);
    let share = 1.0 / total;
    for value in values {
        *value *= share;
    }
    highest * scale + total.ln()
}
