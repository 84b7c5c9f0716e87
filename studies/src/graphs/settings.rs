//! The study's settings, with their defaults. `docs/graphs.md` explains each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_toolkit::bounded::{Count, Positive, Share, Weight};

use crate::frame::settings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Plain,
    Gcod,
    Ensemble,
}

settings!(Settings {
    data_dir: PathBuf = ".".into(),
    methods: Vec<Method> = vec![Method::Plain, Method::Gcod, Method::Ensemble],
    seeds: Count = Count(3),
    train_path: Option<PathBuf> = None,
    test_path: Option<PathBuf> = None,
    pretrained_path: Option<PathBuf> = None,
    model_dir: Option<PathBuf> = None,
    cycles: Count = Count(5),
    ablate: bool = true,
    network: Network = Network::default(),
    training: Training = Training::default(),
    pretraining: Pretraining = Pretraining::default(),
    fine_tuning: Refinement = Refinement::default(),
    gcod: Refinement = Refinement::default(),
});

settings!(Network { layers: Count = Count(3), hidden: Count = Count(128), subtrees: bool = true });

settings!(Training {
    batch_size: Count = Count(64),
    dropout: Share = Share(0.1),
    smoothing: Share = Share(0.0),
    learn_noise: bool = true,
    noise_prior: Share = Share(0.04),
    reconstruction: Weight = Weight(0.15),
    denoising: Weight = Weight(0.1),
    divergence: Weight = Weight(0.1),
    subtree_l2: Weight = Weight(2.0),
});

settings!(Pretraining { epochs: Count = Count(40), learning_rate: Positive = Positive(2e-3), patience: usize = 0 });

settings!(Refinement { epochs: Count = Count(6), learning_rate: Positive = Positive(1e-4), patience: usize = 0 });
