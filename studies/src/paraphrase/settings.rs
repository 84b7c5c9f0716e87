//! The study's settings, with their defaults. `docs/paraphrase.md` explains each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_toolkit::bounded::{Count, Positive, Share, Weight};

use crate::frame::settings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Untuned,
    BiEncoder,
    TwoStage,
}

settings! {
    Settings {
        data_dir: PathBuf = ".".into(),
        table_path: Option<PathBuf> = None,
        encoding: String = "utf-8".into(),
        methods: Vec<Method> = vec![Method::Untuned, Method::BiEncoder, Method::TwoStage],
        seeds: Count = Count(3),
        text_model: String = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2".into(),
        cross_encoder_model: String = "cross-encoder/stsb-roberta-large".into(),
        mining: Mining = Mining::default(),
        bi_encoder: BiEncoder = BiEncoder::default(),
        cross_encoder: CrossEncoder = CrossEncoder::default(),
    }
}

settings! {
    Mining {
        neighbours: Count = Count(10),
        candidates: Count = Count(2),
        recall: Share = Share(0.995),
        cosine_threshold: Share = Share(0.8),
        cross_threshold: Share = Share(0.66),
    }
}

settings! {
    BiEncoder {
        epochs: Count = Count(1),
        batch_size: Count = Count(16),
        learning_rate: Positive = Positive(3e-5),
        max_tokens: Count = Count(128),
        dropout: Share = Share(0.0),
        negatives: Weight = Weight(0.6),
        match_cosine: Share = Share(0.93),
        other_cosine: Share = Share(0.65),
    }
}

settings! {
    CrossEncoder {
        epochs: Count = Count(2),
        batch_size: Count = Count(16),
        learning_rate: Positive = Positive(2e-5),
        max_tokens: Count = Count(128),
        dropout: Share = Share(0.1),
        negatives: Weight = Weight(0.6),
    }
}
