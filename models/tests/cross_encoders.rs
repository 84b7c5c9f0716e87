//! Cross-encoders against Python's logits and gradients, which `fixtures/make_cross_encoders.py` wrote.

use std::collections::HashMap;

use candle_core::{Device, Tensor};
use twinset_models::{
    Backend, Error,
    encoders::{CrossEncoder, FineTuning, LabelledPairs, ModelFiles, locate},
    training::{Objective, Schedule, Unsupervised},
};

const TINY: [&str; 2] = ["cross-bert", "cross-roberta"];
const TUNING: FineTuning = FineTuning {
    schedule: Schedule { epochs: 40, patience: None, learning_rate: 3e-3, weight_decay: 0.01 },
    batch_size: 4,
    max_tokens: 48,
    dropout: 0.0,
    seed: 0,
};

fn open(model: &str) -> ModelFiles {
    let folder = std::path::absolute("tests/fixtures").unwrap().join(model).display().to_string();
    ModelFiles::open(&locate(if model.contains('/') { model } else { &folder }, None).unwrap().paths).unwrap()
}

fn pairs() -> LabelledPairs<'static> {
    let texts: Vec<String> = serde_json::from_slice(&std::fs::read("tests/fixtures/texts.json").unwrap()).unwrap();
    texts.leak()[1..].windows(2).enumerate().map(|(at, texts)| ([&*texts[0], &*texts[1]], at % 3 == 0)).collect()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn expected() -> HashMap<String, Vec<f32>> {
    let tensors = candle_core::safetensors::load("tests/fixtures/cross_encoders.safetensors", &Device::Cpu).unwrap();
    tensors.iter().map(|(name, tensor)| (name.clone(), values(tensor))).collect()
}

fn logits(files: &ModelFiles, backend: &Backend) -> Vec<f32> {
    let texts: Vec<_> = pairs().into_iter().map(|(texts, _)| texts).collect();
    CrossEncoder::load(files, backend).unwrap().logits(&texts, |_| Ok::<_, Error>(())).unwrap()
}

#[track_caller]
fn assert_close(name: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    let error = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
    // The keys' bias has no effect, so its gradient is nothing but rounding.
    let length = expected.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-3);
    assert!(found.len() == expected.len() && error <= tolerance * length, "{name} is off by {}", error / length);
}

fn check(backend: &Backend, tolerance: f32) {
    let expected = expected();
    for model in TINY {
        assert_close(model, &logits(&open(model), backend), &expected[&format!("{model}/logits")], tolerance);
        let tuned = TUNING.prepare(&open(model), backend, [&pairs(), &Vec::new()]).unwrap();
        let found = tuned.gradients(tuned.parameters(), &Vec::from_iter((0..18).step_by(2)), 0).unwrap();
        assert_close("the loss", &[found.loss], &expected[&format!("{model}/loss")], tolerance);
        assert_eq!(found.of_weights.len() + 2, expected.keys().filter(|name| name.starts_with(model)).count());
        for ((name, _), gradient) in tuned.parameters().variables().zip(&found.of_weights) {
            assert_close(name, &values(gradient), &expected[&format!("{model}/{name}")], tolerance);
        }
    }
}

#[test]
fn logits_and_gradients_match_python() {
    check(&Backend::reference(), 1e-3);
    check(&Backend::Fused, 5e-3);
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU and --features cuda")]
fn gpu_cross_encoders_match_python() {
    check(&Backend::gpu().unwrap(), 0.2);
}

#[test]
#[ignore = "downloads 420 MB of models from the Hugging Face hub"]
fn hub_cross_encoders_match_python() {
    for model in ["cross-encoder/ms-marco-MiniLM-L6-v2", "cross-encoder/stsb-distilroberta-base"] {
        assert_close(model, &logits(&open(model), &Backend::Fused), &expected()[&format!("{model}/logits")], 1e-2);
    }
}

#[test]
fn the_saved_model_has_learnt_its_pairs_and_dropout_has_an_effect() {
    let tune = |dropout| {
        FineTuning { dropout, ..TUNING }
            .run(&open(TINY[0]), &Backend::Fused, [&pairs(), &pairs()], &Unsupervised)
            .unwrap()
    };
    let ((files, curve), (_, with_dropout)) = (tune(0.0), tune(0.1));
    assert!(logits(&files, &Backend::Fused).iter().zip(pairs()).all(|(logit, (_, matches))| (*logit > 0.0) == matches));
    assert!(curve[39].train_loss < with_dropout[39].train_loss && curve[39].val_loss < Some(0.1), "{curve:?}");
}

#[test]
fn a_model_without_a_head_is_refused() {
    assert!(CrossEncoder::load(&open("bert"), &Backend::Fused).err().unwrap().to_string().contains("no cross-encoder"));
}
