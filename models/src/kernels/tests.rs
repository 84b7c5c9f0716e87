//! Every kernel that this processor can run, against plain arithmetic, on seeded awkward shapes.

use candle_core::{Device, Tensor};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::{Backend, Rows};

fn noise(rng: &mut ChaCha8Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.random_range(-1.0..1.0)).collect()
}

/// Runs a kernel on every instruction set, which must agree to the bit, and compares it with `expected`.
fn check(kernel: impl Fn(Isa) -> Vec<f32>, expected: &[f32], tolerance: f32) {
    let results: Vec<_> = Isa::available().into_iter().map(kernel).collect();
    assert!(results.iter().all(|result| *result == results[0]), "instruction sets disagree");
    assert_eq!(results[0].len(), expected.len());
    for (found, expected) in results[0].iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
    }
}

fn values(tensor: Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

#[test]
fn products_match_f32_in_every_layout() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..40 {
        let (m, n, k) = (rng.random_range(1..120), rng.random_range(1..140), rng.random_range(1..200));
        let (a, b) = (noise(&mut rng, m * k), noise(&mut rng, n * k));
        let tensor = |values: &[f32], rows| Tensor::from_slice(values, (rows, k), &Device::Cpu).unwrap();
        let expected = values(tensor(&a, m).matmul(&tensor(&b, n).t().unwrap()).unwrap());
        let (a_t, b_t) = (values(tensor(&a, m).t().unwrap()), values(tensor(&b, n).t().unwrap()));
        let by_rows = |isa| {
            Operand::from_rows(isa, Rows { values: &a, width: k })
                .times(&Panels::from_rows(isa, Rows { values: &b, width: k }))
        };
        let by_columns = |isa| {
            let columns = |values, width| Panels::from_columns(isa, Rows { values, width });
            columns(&a_t, m).times_then(&columns(&b_t, n), Epilogue::default())
        };
        check(by_rows, &expected, 4e-3);
        check(by_columns, &expected, 4e-3);
    }
}

#[test]
fn coarse_products_are_within_two_percent_even_with_huge_elements() {
    let mut rng = ChaCha8Rng::seed_from_u64(4);
    for width in [128, 384, 1536] {
        let (m, n) = (rng.random_range(1..120), rng.random_range(1..140));
        let (mut a, b) = (noise(&mut rng, m * width), noise(&mut rng, n * width));
        a.iter_mut().step_by(131).for_each(|value| *value *= 20.0);
        let (a, b) = (Rows { values: &a, width }, Rows { values: &b, width });
        let expected: Vec<f32> = a.iter().flat_map(|a| b.iter().map(|b| dot(a, b))).collect();
        let typical = (dot(&expected, &expected) / expected.len() as f32).sqrt();
        let kernel = |isa| CoarsePanels::from_rows(isa, b).unwrap().after(a, Epilogue::default());
        check(kernel, &expected, 0.1 * typical);
        let errors: Vec<f32> = kernel(Isa::current()).iter().zip(&expected).map(|(a, b)| a - b).collect();
        assert!(dot(&errors, &errors) < 0.02f32.powi(2) * dot(&expected, &expected));
    }
}

#[test]
fn parallel_vectors_do_not_overflow() {
    for width in [1, 2, 3, 768, 16_384, 100_001] {
        let row = Rows { values: &vec![-3.0; width], width };
        let expected = 9.0 * width as f32;
        check(|isa| Operand::from_rows(isa, row).times(&Panels::from_rows(isa, row)), &[expected], expected * 8e-3);
    }
}

#[test]
fn zeros_stay_zero_and_nan_is_not_hidden() {
    let (isa, rows) = (Isa::current(), Rows { values: &[0.0, 0.0, f32::NAN, 1.0], width: 2 });
    let product = Operand::from_rows(isa, rows).times(&Panels::from_rows(isa, Rows { values: &[1.0, 2.0], width: 2 }));
    assert!(product[0] == 0.0 && product[1].is_nan());
    let mut values = [0.0; 512];
    values[300] = f32::NAN;
    let right = CoarsePanels::from_rows(isa, Rows { values: &[1.0; 256], width: 256 }).unwrap();
    let product = right.after(Rows { values: &values, width: 256 }, Epilogue::default());
    assert!(product[0] == 0.0 && product[1].is_nan());
}

#[test]
fn activations_match_candle() {
    let inputs: Vec<f32> = (-1200..1200).map(|step| step as f32 / 100.0).chain([-300.0, 300.0]).collect();
    let x = Tensor::new(&inputs[..], &Device::Cpu).unwrap();
    let quick = (&x * candle_nn::ops::sigmoid(&(&x * 1.702).unwrap()).unwrap()).unwrap();
    for (activation, expected) in [(Activation::Gelu, x.gelu_erf().unwrap()), (Activation::QuickGelu, quick)] {
        let kernel = |isa: Isa| {
            let mut outputs = inputs.clone();
            isa.run(
                #[inline(always)]
                || activation.apply(&mut outputs),
            );
            outputs
        };
        check(kernel, &values(expected), 5e-6);
    }
}

#[test]
fn attention_and_norm_match_candle() {
    let (mut rng, plain) = (ChaCha8Rng::seed_from_u64(2), Backend::reference().ops());
    for _ in 0..20 {
        let lengths: Vec<usize> = (0..rng.random_range(1..5)).map(|_| rng.random_range(1..50)).collect();
        let (heads, size) = (rng.random_range(1..4), rng.random_range(1..70));
        let (tokens, width) = (lengths.iter().sum::<usize>(), 3 * heads * size);
        let (qkv, gain, bias) = (noise(&mut rng, tokens * width), noise(&mut rng, width), noise(&mut rng, width));
        let (rows, tensor) =
            (Rows { values: &qkv, width }, Tensor::from_slice(&qkv, (tokens, width), &Device::Cpu).unwrap());
        check(
            |isa| attend(isa, rows, &lengths, heads),
            &values(plain.attention(&tensor, &lengths, heads).unwrap()),
            1e-5,
        );
        let [gain_tensor, bias_tensor] = [&gain, &bias].map(|values| Tensor::new(&values[..], &Device::Cpu).unwrap());
        let expected = plain.norm(&tensor, &gain_tensor, &bias_tensor, 1e-5).unwrap();
        check(|isa| norm::forward(isa, rows, &gain, &bias, 1e-5), &values(expected), 1e-4);
    }
}
