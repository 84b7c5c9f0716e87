//! Each kernel against plain Candle on the CPU, forwards and backwards.

use candle_core::{DType, Device, Result, Tensor, Var};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Backend,
    kernels::Activation,
    ops::{Fold, Ops},
    training::{
        SparseRows,
        layers::{self, Dropout},
        losses::supervised_contrastive,
    },
};

const LENGTHS: [usize; 6] = [70, 33, 16, 15, 2, 1];
const TOKENS: usize = 137;

fn random(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Tensor::from_vec((0..shape.iter().product()).map(|_| rng.random_range(-1.5..1.5f32)).collect(), shape, &Device::Cpu)
        .unwrap()
}

fn assert_close(name: &str, [expected, found]: [&Tensor; 2], tolerance: f32) {
    let found = found.to_dtype(DType::F32).unwrap().to_device(&Device::Cpu).unwrap();
    let length = |tensor: &Tensor| tensor.norm().unwrap().to_scalar::<f32>().unwrap();
    let error = length(&(found - expected).unwrap()) / length(expected);
    assert!(error < tolerance, "{name} is off by {error}");
}

fn check(name: &str, shapes: &[&[usize]], layer: impl Fn(&Backend, &dyn Ops, &[Tensor]) -> Result<Tensor>) {
    let [expected, found] = [Backend::reference(), Backend::gpu().unwrap()].map(|backend| {
        let input = |(shape, seed): (&&[usize], u64)| {
            Var::from_tensor(&random(shape, seed).to_device(backend.device()).unwrap()).unwrap().into_inner()
        };
        let inputs = Vec::from_iter(shapes.iter().zip(0..).map(input));
        let y = layer(&backend, &*backend.training_ops(), &inputs).unwrap();
        let gradients = (&y * random(y.dims(), 9).to_device(y.device()).unwrap()).unwrap().backward().unwrap();
        Vec::from_iter([y].into_iter().chain(inputs.iter().map(|input| gradients.get(input).unwrap().clone())))
    });
    for (at, (expected, found)) in expected.iter().zip(&found).enumerate() {
        assert_close(&format!("{name}, tensor {at},"), [expected, found], 0.01);
    }
}

/// Also in bf16, without gradients.
fn check_inference_too(name: &str, shapes: &[&[usize]], layer: impl Fn(&dyn Ops, &[Tensor]) -> Result<Tensor>) {
    check(name, shapes, |_, ops, inputs| layer(ops, inputs));
    let [expected, found] = [Backend::reference(), Backend::gpu().unwrap()].map(|backend| {
        let ops = backend.ops();
        layer(
            &*ops,
            &Vec::from_iter(shapes.iter().zip(0..).map(|(shape, seed)| ops.place(&random(shape, seed)).unwrap())),
        )
        .unwrap()
    });
    assert_close(&format!("{name} in bf16"), [&expected, &found], 0.02);
}

#[test]
fn gpu_transformer_operations_agree_with_plain_candle() {
    for (activation, width) in [(Activation::None, 19), (Activation::Gelu, 48), (Activation::QuickGelu, 48)] {
        check_inference_too("linear", &[&[TOKENS, 40], &[width, 40], &[width], &[TOKENS, width]], |ops, inputs| {
            ops.linear(&inputs[1], Some(&inputs[2]))?.apply(&inputs[0], activation, Some(&inputs[3]))
        });
    }
    check_inference_too("norm", &[&[TOKENS, 75], &[75], &[75]], |ops, inputs| {
        ops.norm(&inputs[0], &inputs[1], &inputs[2], 1e-5)
    });
    for size in [32, 64, 20] {
        check_inference_too("attention", &[&[TOKENS, 9 * size]], |ops, inputs| ops.attention(&inputs[0], &LENGTHS, 3));
    }
    for fold in [Fold::Sum, Fold::Max] {
        check_inference_too("fold", &[&[TOKENS, 21]], |ops, inputs| ops.fold(&inputs[0], &LENGTHS, fold));
    }
}

#[test]
fn gpu_training_layers_agree_with_plain_candle() {
    let (dropout, shape) = (Dropout { rate: 0.3, seed: 77 }, &[TOKENS, 21][..]);
    check("dropout", &[shape], |backend, _, inputs| layers::dropout(backend, &inputs[0], dropout));
    check("leaky ReLU", &[shape], |backend, _, inputs| layers::leaky_relu(backend, &inputs[0], 0.15, dropout));
    check("sparse product", &[shape], |backend, _, inputs| {
        SparseRows::averaging([0..5, 3..90, 7..7]).times(backend, &inputs[0])
    });
    let labels = Vec::from_iter((0..700).map(|row| row * row % 509));
    check("contrastive", &[&[700, 16]], |backend, _, inputs| {
        supervised_contrastive(backend, &layers::unit_rows(backend, &inputs[0])?, &labels, 0.1)
            .map_err(candle_core::Error::wrap)
    });
    let (x, gpu) = (random(&[70_001], 0), Backend::gpu().unwrap());
    let found = Tensor::new(super::squares(&[x.to_device(gpu.device()).unwrap()]).unwrap(), &Device::Cpu).unwrap();
    assert_close("squares", [&x.sqr().unwrap().sum_all().unwrap(), &found], 1e-4);
}
