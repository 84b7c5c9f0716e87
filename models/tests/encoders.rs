//! Each encoder against the Python libraries' vectors, which `fixtures/make_encoders.py` wrote.

use std::path::PathBuf;

use candle_core::{DType, Device};
use twinset_models::{
    Backend, Error,
    encoders::{ImageEncoder, Medium, ModelFiles, TextEncoder, locate},
    kernels::dot,
};

/// Relative, so that a test binary can be carried to a machine with a GPU. Tests run in the package's folder.
fn fixture(name: &str) -> PathBuf {
    std::path::absolute("tests/fixtures").unwrap().join(name)
}

fn open(model: &str) -> (Medium, ModelFiles) {
    let name = if model.contains('/') { model.to_string() } else { fixture(model).display().to_string() };
    let located = locate(&name, None).unwrap();
    (located.medium, ModelFiles::open(&located.paths).unwrap())
}

/// Every text or every photo, as bytes.
fn inputs(medium: Medium) -> Vec<Vec<u8>> {
    if medium == Medium::Text {
        let texts: Vec<String> = serde_json::from_slice(&std::fs::read(fixture("texts.json")).unwrap()).unwrap();
        return texts.into_iter().map(String::into_bytes).collect();
    }
    let mut paths: Vec<_> = std::fs::read_dir(fixture("photos")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn embed(model: &str, backend: &Backend, pick: impl Fn(Vec<Vec<u8>>) -> Vec<Vec<u8>>) -> Vec<Vec<f32>> {
    let ((medium, files), progress) = (open(model), |_| Ok::<_, Error>(()));
    let inputs = pick(inputs(medium));
    if medium == Medium::Text {
        let texts: Vec<&str> = inputs.iter().map(|text| str::from_utf8(text).unwrap()).collect();
        let values = TextEncoder::load(&files, backend).unwrap().embed(&texts, progress).unwrap();
        return values.chunks(medium.width(&files).unwrap()).map(<[f32]>::to_vec).collect();
    }
    let photos: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    let vectors = ImageEncoder::load(&files, backend).unwrap().embed(&photos, progress).unwrap();
    vectors.into_iter().map(Result::unwrap_or_default).collect()
}

fn check(model: &str, backend: &Backend, lowest_cosine: f32) {
    let reference = candle_core::safetensors::load(fixture("vectors.safetensors"), &Device::Cpu).unwrap();
    let expected: Vec<Vec<f32>> = reference[model].to_dtype(DType::F32).unwrap().to_vec2().unwrap();
    let found = embed(model, backend, |all| all);
    assert_eq!(found.len(), expected.len());
    let length = |vector: &[f32]| dot(vector, vector).sqrt();
    let cosines: Vec<f32> = found.iter().zip(&expected).map(|(a, b)| dot(a, b) / length(a) / length(b)).collect();
    println!("{model} on {backend:?}: {cosines:?}");
    assert!(cosines.iter().all(|cosine| *cosine >= lowest_cosine), "{model} on {backend:?}: {cosines:?}");
    assert!(found.iter().zip(&expected).all(|(a, b)| a.len() == b.len() && (length(a) / length(b) - 1.0).abs() < 0.02));
}

const TINY: [&str; 4] = ["bert", "xlm-roberta", "clip", "dinov2"];

#[test]
fn tiny_models_match_python() {
    for backend in [Backend::Fused, Backend::reference()] {
        TINY.iter().for_each(|model| check(model, &backend, 0.9999));
    }
}

#[test]
#[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU and --features cuda")]
fn gpu_matches_python() {
    TINY.iter().for_each(|model| check(model, &Backend::gpu().unwrap(), 0.999));
}

#[test]
#[ignore = "downloads 3.6 GB of models from the Hugging Face hub"]
fn hub_models_match_python() {
    for model in
        ["LaBSE", "all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2", "paraphrase-multilingual-mpnet-base-v2"]
    {
        check(&format!("sentence-transformers/{model}"), &Backend::Fused, 0.999);
    }
    check("facebook/dinov2-small", &Backend::Fused, 0.999);
}

#[test]
fn a_vector_does_not_depend_on_its_neighbours() {
    for model in TINY {
        let (together, alone) =
            (embed(model, &Backend::Fused, |all| all), embed(model, &Backend::Fused, |all| all[3..4].to_vec()));
        assert_eq!(together[3], alone[0], "{model}");
    }
}

#[test]
fn a_broken_photo_fails_alone() {
    let with_broken =
        |all: Vec<Vec<u8>>| vec![b"<html>".to_vec(), all[0].clone(), Vec::new(), all[2][..all[2].len() / 2].to_vec()];
    let vectors = embed("clip", &Backend::Fused, with_broken);
    assert_eq!(vectors, [vec![], embed("clip", &Backend::Fused, |all| all).remove(0), vec![], vec![]]);
}

#[test]
fn a_model_of_the_wrong_kind_is_refused_by_name() {
    let error = locate(&fixture("dinov2").display().to_string(), Some(Medium::Text)).err().unwrap().to_string();
    assert!(error.contains("of the kind `dinov2`"), "{error}");
}
