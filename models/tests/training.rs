//! Losses, gradients and the optimiser against PyTorch's, which `fixtures/make_training.py` wrote;
//! and the training loop's promises.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
};

use bytes::Bytes;
use candle_core::{Device, Tensor, Var};
use rand_chacha::ChaCha8Rng;
use twinset_models::{
    Backend, Error, Result, Rows,
    heads::{
        ClassifierConfig, Contrastive, EncoderConfig, Examples, Fusion, Labelled, ListingEncoder, PairClassifier,
        PairObjective,
    },
    training::{
        Objective, Parameters, Schedule, Supervisor, Unsupervised, fit,
        layers::{Dropout, relu},
        losses::binary_cross_entropy,
    },
};

const SCHEDULE: Schedule = Schedule { epochs: 3, patience: None, learning_rate: 0.01, weight_decay: 0.1 };

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

struct Fixture {
    file: Vec<u8>,
    tensors: HashMap<String, Tensor>,
    x: Vec<f32>,
    products: Vec<Option<u32>>,
}

impl Fixture {
    fn read(name: &str) -> Self {
        let file = std::fs::read(format!("tests/fixtures/training/{name}.safetensors")).unwrap();
        let tensors = candle_core::safetensors::load_buffer(&file, &Device::Cpu).unwrap();
        let products = values(&tensors["labels"]).into_iter().map(|label| Some(label as u32)).collect();
        Self { file, x: values(&tensors["x"]), products, tensors }
    }

    fn listings(&self, rows: std::ops::Range<usize>) -> Labelled<'_> {
        Labelled {
            features: Rows { values: &self.x[rows.start * 23..rows.end * 23], width: 23 },
            products: &self.products[rows],
        }
    }

    /// The error's length must be within `tolerance` of the expected tensor's.
    fn assert_close(&self, name: &str, found: &Tensor, tolerance: f32) {
        let (found, expected) = (values(found), values(&self.tensors[name]));
        let error: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
        let relative = (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
        assert!(found.len() == expected.len() && relative <= tolerance, "{name} is off by {relative}");
    }

    fn check(&self, parameters: &Parameters, objective: &impl Objective, tolerance: f32) {
        let loss = objective.loss(&Vec::from_iter(0..301), 0).unwrap();
        self.assert_close("loss", &loss, tolerance);
        let gradients = loss.backward().unwrap();
        assert_eq!(
            parameters.variables().count(),
            self.tensors.keys().filter(|name| name.starts_with("gradient/")).count()
        );
        for (name, weight) in parameters.variables() {
            self.assert_close(&format!("gradient/{name}"), gradients.get(weight).expect(name), tolerance);
        }
        fit(parameters, objective, SCHEDULE, 0, &Unsupervised).unwrap();
        parameters
            .variables()
            .for_each(|(name, weight)| self.assert_close(&format!("trained/{name}"), weight, tolerance));
    }
}

impl Examples for Fixture {
    fn count(&self) -> usize {
        self.products.len()
    }

    fn append_features(&self, example: usize, out: &mut Vec<f32>) {
        out.extend(&self.x[example * 23..][..23]);
    }
}

/// Keeps a checkpoint, and stops the run after every `stop_every` steps.
#[derive(Default)]
struct Keeper {
    stop_every: Option<u32>,
    steps: Cell<u32>,
    checkpoint: RefCell<Option<Bytes>>,
}

impl Supervisor for Keeper {
    type Error = Error;

    fn progress(&self, _: f32) -> Result<()> {
        self.steps.set(self.steps.get() + 1);
        if self.stop_every.is_some_and(|every| self.steps.get().is_multiple_of(every)) {
            Err(Error::NoGpu("stop".into()))
        } else {
            Ok(())
        }
    }

    fn wants_checkpoint(&self) -> bool {
        false
    }

    fn save_checkpoint(&self, _: u64, state: Vec<u8>) -> Result<()> {
        self.checkpoint.replace(Some(state.into()));
        Ok(())
    }

    fn last_checkpoint(&self) -> Result<Option<Bytes>> {
        Ok(self.checkpoint.borrow().clone())
    }
}

fn config(fusion: Fusion, dropout: f32) -> EncoderConfig {
    EncoderConfig { fusion, widths: vec![9, 14], hidden: 19, output: 7, dropout, layer_norm: true }
}

fn check_heads(backend: &Backend, tolerance: f32) {
    for (name, fusion) in [("projection", Fusion::Projection), ("attention", Fusion::Attention)] {
        let fixture = Fixture::read(name);
        let mut parameters = Parameters::saved(backend.clone(), &fixture.file).unwrap();
        let encoder = &ListingEncoder::new(&config(fusion, 0.0), &mut parameters).unwrap();
        let (train, val) = (fixture.listings(0..301), fixture.listings(0..0));
        fixture.check(&parameters, &Contrastive::new(encoder, [train, val], 512, 0.07).unwrap(), tolerance);
    }
    let fixture = Fixture::read("pairs");
    let mut parameters = Parameters::saved(backend.clone(), &fixture.file).unwrap();
    let classifier =
        &PairClassifier::new(ClassifierConfig { inputs: 23, hidden: 19, dropout: 0.0 }, &mut parameters).unwrap();
    let matches: Vec<bool> = fixture.products.iter().map(|label| label.unwrap() % 2 == 1).collect();
    fixture.check(
        &parameters,
        &PairObjective::new(classifier, [(&fixture, &matches), (&fixture, &matches)], 512).unwrap(),
        tolerance,
    );
}

#[test]
fn plain_candle_matches_pytorch() {
    check_heads(&Backend::reference(), 2e-5);
}

#[test]
fn fused_kernels_match_pytorch() {
    check_heads(&Backend::Fused, 1e-3);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU and --features cuda")]
fn gpu_matches_pytorch() {
    check_heads(&Backend::gpu().unwrap(), 1e-4);
}

#[test]
fn cross_entropy_is_right_at_extreme_logits_and_at_zero() {
    let logits = Var::new(&[200.0f32, -200.0, 200.0, 0.0], &Device::Cpu).unwrap();
    let loss = binary_cross_entropy(&logits, &Tensor::new(&[1.0f32, 0.0, 0.0, 1.0], &Device::Cpu).unwrap()).unwrap();
    assert!((values(&loss)[0] - (200.0 + 2f32.ln()) / 4.0).abs() < 1e-4);
    assert_eq!(values(loss.backward().unwrap().get(&logits).unwrap()), [0.0, 0.0, 0.25, -0.125]);
}

#[test]
fn dropout_drops_its_share_alike_on_both_backends() {
    let x = Var::ones((100, 200), candle_core::DType::F32, &Device::Cpu).unwrap();
    let dropped = |backend: &Backend, seed| {
        let y = relu(backend, &x, Dropout { rate: 0.2, seed }).unwrap();
        assert_eq!(values(y.sum_all().unwrap().backward().unwrap().get(&x).unwrap()), values(&y));
        values(&y)
    };
    let (first, second) = (dropped(&Backend::Fused, 1), dropped(&Backend::Fused, 2));
    assert_eq!(first, dropped(&Backend::reference(), 1));
    assert!((first.iter().sum::<f32>() / 20_000.0 - 1.0).abs() < 0.015);
    let both = first.iter().zip(&second).filter(|(a, b)| **a == 0.0 && **b == 0.0).count();
    assert!((700..900).contains(&both), "two seeds share {both} dropped units, not about 800");
}

#[test]
fn a_run_stopped_again_and_again_ends_with_the_same_weights_and_keeps_its_best_epoch() {
    let fixture = Fixture::read("attention");
    let attempt = |keeper: &Keeper| {
        let mut parameters = Parameters::seeded(Backend::Fused, 5);
        let encoder = &ListingEncoder::new(&config(Fusion::Attention, 0.2), &mut parameters)?;
        let objective = Contrastive::new(encoder, [fixture.listings(0..200), fixture.listings(200..301)], 50, 0.07)?;
        let curve = fit(&parameters, &objective, Schedule { epochs: 200, patience: Some(3), ..SCHEDULE }, 5, keeper)?;
        Ok::<_, Error>((curve, objective.validation_loss()?, parameters.save()?))
    };
    let (steady, interrupted) = (Keeper::default(), Keeper { stop_every: Some(3), ..Keeper::default() });
    let whole = attempt(&steady).unwrap();
    assert_eq!((0..1000).find_map(|_| attempt(&interrupted).ok()).unwrap(), whole);
    assert_eq!(interrupted.steps, steady.steps, "a step was repeated");
    // The labels are noise, so validation stops it early.
    let (curve, final_loss, _) = whole;
    assert!((5..200).contains(&curve.len()));
    assert_eq!(final_loss, curve[curve.len() - 4].val_loss);
}

#[test]
fn a_weight_without_a_gradient_stops_training() {
    struct Cut(Tensor);
    impl Objective for Cut {
        fn batches(&self, _: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
            vec![vec![0]]
        }
        fn loss(&self, _: &[u32], _: u32) -> Result<Tensor> {
            Ok(candle_nn::ops::softmax_last_dim(&self.0)?.sum_all()?)
        }
        fn validation_loss(&self) -> Result<Option<f32>> {
            Ok(None)
        }
    }
    let mut parameters = Parameters::seeded(Backend::reference(), 0);
    ListingEncoder::new(&config(Fusion::Projection, 0.0), &mut parameters).unwrap();
    let first = parameters.variables().next().unwrap().1.as_tensor().clone();
    let error = fit(&parameters, &Cut(first), SCHEDULE, 0, &Unsupervised).unwrap_err();
    assert!(error.to_string().contains("hidden.0.bias cannot be used: it gets no gradient"), "{error}");
}
