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
                        let (erfc, bell) = normal_tail(*x);
                        *of_x *= (0.5 - 0.5 * erfc).copysign(*x) + (x * bell).mul_add(0.398_942_3, 0.5);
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

/// `2ⁿ · eʳ`, with a Taylor series for the remainder `r`. It bottoms out well above the subnormal
/// numbers, which are slow on some processors.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let x = x.clamp(-60.0, 80.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let remainder = (shifted - ROUNDER).mul_add(-std::f32::consts::LN_2, x);
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    power * polynomial(remainder, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0])
}

/// `erfc(|x| / √2)`, by formula 7.1.26 of Abramowitz and Stegun, and `exp(-x² / 2)`.
#[inline(always)]
fn normal_tail(x: f32) -> (f32, f32) {
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let (t, bell) = (1.0 / z.mul_add(0.327_591_1, 1.0), exp(-z * z));
    (t * polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]) * bell, bell)
}

#[inline(always)]
fn gelu(x: f32) -> f32 {
    (-0.5 * x.abs()).mul_add(normal_tail(x).0, larger(x, 0.0))
}

/// One instruction, unlike `f32::max` with its care for NaN.
#[inline(always)]
pub(super) fn larger(a: f32, b: f32) -> f32 {
    if a < b { b } else { a }
}

/// Folds two slices in [`LANES`] interleaved strands, then merges the strands.
#[inline(always)]
pub(super) fn reduce(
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

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce(values, values, 0.0, |total, x, _| total + x, |a, b| a + b)
}

/// Without `mul_add`, which is a slow library call outside [`Isa::run`](super::Isa::run).
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |total, a, b| total + a * b, |a, b| a + b)
}

/// Replaces `values` by `softmax(scale · values)` and returns the log of the sum of exponentials.
#[inline(always)]
pub fn softmax(values: &mut [f32], scale: f32) -> f32 {
    let (highest, total) = exponentials(values, scale);
    let share = 1.0 / total;
    for value in values {
        *value *= share;
    }
    highest * scale + total.ln()
}

/// Softmax short of its division. Returns the highest input and the sum of the outputs.
#[inline(always)]
pub(super) fn exponentials(values: &mut [f32], scale: f32) -> (f32, f32) {
    let highest = reduce(values, values, f32::NEG_INFINITY, |highest, x, _| larger(highest, x), larger);
    for value in values.iter_mut() {
        *value = exp((*value - highest) * scale);
    }
    (highest, sum(values))
}
