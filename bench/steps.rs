//! Single steps that have no command of their own, timed for `bench/speed`. Each prints one line of JSON.

use std::{fs, path::PathBuf, time::Instant};

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde_json::{Value, json};
use twinset_models::{
    Backend, Error, Rows,
    encoders::{CosineTargets, CrossEncoder, FineTuning, LabelledPairs, ModelFiles, PairTuning, locate},
    heads::{Contrastive, EncoderConfig, Fusion, Labelled, ListingEncoder},
    kernels::{Isa, repeat_tile},
    training::{Objective, Parameters, Schedule, Unsupervised, fit},
};
use twinset_toolkit::npy;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Cli {
    #[arg(long, value_parser = ["cpu", "cuda"])]
    device: String,
    #[command(subcommand)]
    step: Step,
}

#[derive(Subcommand)]
enum Step {
    /// Multiplications a second on all cores, in 16 bits and in 8.
    Peak,
    /// Trains the `projection` encoder on one batch, whose rows come in products of four.
    Contrastive { features: PathBuf, weights: PathBuf, steps: usize },
    /// `pairs` is a JSON list of `[[text, text], matches]`.
    Score { model: String, pairs: PathBuf },
    /// One epoch, and then the loss on the same pairs.
    Tune { model: String, pairs: PathBuf },
    /// The same for a text encoder, with its mean loss as the answer.
    TuneEncoder { model: String, pairs: PathBuf },
}

fn main() -> Result<()> {
    let Cli { device, step } = Cli::parse();
    let backend = if device == "cuda" { Backend::gpu()? } else { Backend::Fused };
    let figures = match step {
        Step::Peak => json!({ "isa": Isa::current().name(), "fine": peak(false)?, "coarse": peak(true)? }),
        Step::Contrastive { features, weights, steps } => {
            contrastive(backend, &fs::read(features)?, &fs::read(weights)?, steps)?
        }
        Step::Score { model, pairs } => score(&backend, &open(&model)?, &read_pairs(pairs)?)?,
        Step::Tune { model, pairs } => tune(&backend, &open(&model)?, &read_pairs(pairs)?)?,
        Step::TuneEncoder { model, pairs } => tune_encoder(&backend, &open(&model)?, &read_pairs(pairs)?)?,
    };
    println!("{figures}");
    Ok(())
}

fn open(model: &str) -> Result<ModelFiles> {
    Ok(ModelFiles::open(&locate(model, None)?.paths)?)
}

fn read_pairs(path: PathBuf) -> Result<LabelledPairs<'static>> {
    let pairs: Vec<([String; 2], bool)> = serde_json::from_slice(&fs::read(path)?)?;
    Ok(pairs.leak().iter().map(|([a, b], matches)| ([&**a, &**b], *matches)).collect())
}

fn peak(bytes: bool) -> Result<f64> {
    let (cores, start) = (std::thread::available_parallelism()?.get(), Instant::now());
    let threads =
        Vec::from_iter((0..cores).map(|_| std::thread::spawn(move || repeat_tile(Isa::current(), bytes, 2_000_000))));
    let products: usize = threads.into_iter().filter_map(|thread| thread.join().ok()).sum();
    Ok(products as f64 / start.elapsed().as_secs_f64())
}

fn contrastive(backend: Backend, features: &[u8], weights: &[u8], steps: usize) -> Result<Value> {
    let features = npy::read_matrix(features)?;
    let products = Vec::from_iter((0..features.rows() as u32).map(|row| Some(row / 4)));
    let listings = |count: usize| Labelled {
        features: Rows { values: &features.values[..count * features.width], width: features.width },
        products: &products[..count],
    };
    let mut parameters = Parameters::saved(backend, weights)?;
    let widths = vec![features.width];
    let config =
        EncoderConfig { fusion: Fusion::Projection, widths, hidden: 512, output: 192, dropout: 0.2, layer_norm: true };
    let encoder = ListingEncoder::new(&config, &mut parameters)?;
    let objective = Contrastive::new(&encoder, [listings(products.len()), listings(0)], products.len(), 0.1)?;
    // A GPU loads its kernels on first use.
    objective.gradients(&parameters, &Vec::from_iter(0..64), 0)?;
    let (schedule, start) =
        (Schedule { epochs: steps, patience: None, learning_rate: 1e-3, weight_decay: 0.01 }, Instant::now());
    let curve = fit(&parameters, &objective, schedule, 0, &Unsupervised)?;
    Ok(
        json!({ "seconds": start.elapsed().as_secs_f64(), "answer": Vec::from_iter(curve.iter().map(|epoch| epoch.train_loss)) }),
    )
}

fn logits(model: &CrossEncoder, pairs: &[([&str; 2], bool)]) -> Result<Vec<f32>, Error> {
    model.logits(&Vec::from_iter(pairs.iter().map(|(texts, _)| *texts)), |_| Ok(()))
}

fn score(backend: &Backend, files: &ModelFiles, pairs: &LabelledPairs) -> Result<Value> {
    let model = CrossEncoder::load(files, backend)?;
    let (seconds, answer) = timed(pairs, |pairs| logits(&model, pairs))?;
    Ok(json!({ "seconds": seconds, "answer": answer }))
}

const TUNING: FineTuning = FineTuning {
    schedule: Schedule { epochs: 1, patience: None, learning_rate: 5e-5, weight_decay: 0.01 },
    batch_size: 32,
    max_tokens: 128,
    dropout: 0.1,
    seed: 0,
};

/// Times `work` on all the pairs, after the few that it takes a GPU to load its kernels.
fn timed<T>(pairs: &LabelledPairs, work: impl Fn(&LabelledPairs) -> Result<T, Error>) -> Result<(f64, T)> {
    work(&pairs[..pairs.len().min(64)].into())?;
    let (start, result) = (Instant::now(), work(pairs)?);
    Ok((start.elapsed().as_secs_f64(), result))
}

fn tune(backend: &Backend, files: &ModelFiles, pairs: &LabelledPairs) -> Result<Value> {
    let (seconds, (tuned, _)) = timed(pairs, |pairs| TUNING.run(files, backend, [pairs, &Vec::new()], &Unsupervised))?;
    Ok(json!({ "seconds": seconds, "answer": logits(&CrossEncoder::load(&tuned, backend)?, pairs)? }))
}

fn tune_encoder(backend: &Backend, files: &ModelFiles, pairs: &LabelledPairs) -> Result<Value> {
    let targets = CosineTargets { matching: 0.93, other: 0.65 };
    let (seconds, (_, curve)) = timed(pairs, |pairs| {
        PairTuning::new(TUNING, targets, files, backend, [pairs, &Vec::new()])?.run(files, &Unsupervised)
    })?;
    Ok(json!({ "seconds": seconds, "answer": curve[0].train_loss }))
}
