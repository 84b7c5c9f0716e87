//! The study's settings, with their defaults. `docs/size-fit.md` explains each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_toolkit::bounded::{Count, Positive, Share, Weight};

use crate::frame::settings;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Majority,
    Mlp,
    Sfnet,
    History,
}

settings!(Settings {
    data_dir: PathBuf = ".".into(),
    table_path: Option<PathBuf> = None,
    encoding: String = "utf-8".into(),
    methods: Vec<Method> = vec![Method::Majority, Method::Mlp, Method::Sfnet, Method::History],
    seeds: Count = Count(3),
    model_dir: Option<PathBuf> = None,
    tune_decision: bool = true,
    network: Network = Network::default(),
    history: History = History::default(),
});

settings!(Network {
    embedding: Count = Count(10),
    customer_purchases: Count = Count(30),
    item_purchases: Count = Count(5),
    dropout: Share = Share(0.1),
    epochs: Count = Count(6),
    /// Unless it is set, this follows the number of purchases.
    batch_size: Option<Count> = None,
    learning_rate: Positive = Positive(3e-3),
    weight_decay: Share = Share(0.01),
    embedding_l2: Weight = Weight(0.05),
    batch_norm: bool = true,
    patience: usize = 2,
    rate_decay: bool = true,
    class_weights: Weight = Weight(0.5),
    contrastive: Weight = Weight(0.0),
});

settings!(History { trees: Count = Count(250), learning_rate: Positive = Positive(0.06), distributions: bool = true });
