//! The settings of the models that the study trains.

use serde::{Deserialize, Serialize};

use crate::matching::Ingredient;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EncoderSettings {
    pub hidden: usize,
    pub output: usize,
    pub dropout: f32,
    pub layer_norm: bool,
    pub temperature: f32,
    pub epochs: usize,
    pub weight_decay: f64,
    /// These three follow the protocol and the catalog unless they are set. No patience is 0.
    pub batch_size: Option<usize>,
    pub learning_rate: Option<f64>,
    pub patience: Option<usize>,
}

impl Default for EncoderSettings {
    fn default() -> Self {
        Self {
            hidden: 512,
            output: 192,
            dropout: 0.2,
            layer_norm: true,
            temperature: 0.1,
            epochs: 60,
            weight_decay: 0.01,
            batch_size: None,
            learning_rate: None,
            patience: None,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PairSettings {
    pub neighbours: usize,
    pub random: usize,
    pub hidden: usize,
    pub dropout: f32,
    pub epochs: usize,
    pub patience: usize,
    pub batch_size: usize,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

impl Default for PairSettings {
    fn default() -> Self {
        Self {
            neighbours: 10,
            random: 5,
            hidden: 256,
            dropout: 0.2,
            epochs: 60,
            patience: 2,
            batch_size: 1024,
            learning_rate: 1e-3,
            weight_decay: 0.01,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CrossEncoderSettings {
    pub neighbours: usize,
    pub random: usize,
    pub max_pairs: usize,
    pub max_tokens: usize,
    pub dropout: f32,
    pub epochs: usize,
    pub batch_size: usize,
    pub learning_rate: f64,
    pub weight_decay: f64,
}

impl Default for CrossEncoderSettings {
    fn default() -> Self {
        Self {
            neighbours: 4,
            random: 1,
            max_pairs: 50_000,
            max_tokens: 128,
            dropout: 0.1,
            epochs: 2,
            batch_size: 32,
            learning_rate: 5e-5,
            weight_decay: 0.01,
        }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MatcherSettings {
    pub without: Vec<Ingredient>,
    /// Score each group without reading the rest of its table.
    pub alone: bool,
}
