//! The study's settings, with their defaults. `docs/value-grouping.md` explains each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_toolkit::bounded::{Count, Positive, Share, Weight};

use crate::frame::settings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Dbscan,
    Classifier,
    Combined,
}

pub const METHODS: [Method; 3] = [Method::Dbscan, Method::Classifier, Method::Combined];

settings! {
    Settings {
        data_dir: PathBuf = ".".into(),
        encoding: String = "utf-8".into(),
        methods: Vec<Method> = METHODS.into(),
        seeds: Count = Count(3),
        text_model: String = "sentence-transformers/all-MiniLM-L6-v2".into(),
        from_raw: bool = false,
        rounds: u8 = 4,
        ablate: bool = true,
        training: Training = Training::default(),
        grouping: Grouping = Grouping::default(),
    }
}

settings! {
    Training {
        epochs: Count = Count(1),
        batch_size: Count = Count(32),
        learning_rate: Positive = Positive(1e-4),
        max_tokens: Count = Count(128),
        dropout: Share = Share(0.1),
        pair: Weight = Weight(1.0),
        triplet: Weight = Weight(1.0),
        classifier: Weight = Weight(0.1),
    }
}

settings! {
    Grouping {
        alone: Weight = Weight(1.0),
        opening: Weight = Weight(0.9),
        least_share: Share = Share(0.07),
        trusted_a_round: Share = Share(0.15),
        radius: Option<Positive> = None,
        least_points: Count = Count(5),
    }
}
