//! What the studies that fine-tune a text model share.

use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::{
    encoders::{FineTuning, ModelFiles},
    training::{Epoch, Schedule},
};
use twinset_toolkit::bounded::{Count, Positive, Share};

use crate::embedding::MODEL_FILES;

const WEIGHT_DECAY: f64 = 0.01;

/// From the settings for epochs, batch size and tokens. With validation data, the best epoch is kept.
pub fn fine_tuning(
    [epochs, batch_size, max_tokens]: [Count; 3],
    rate: Positive,
    dropout: Share,
    seed: u32,
) -> FineTuning {
    let schedule =
        Schedule { epochs: epochs.0, patience: Some(epochs.0), learning_rate: rate.0, weight_decay: WEIGHT_DECAY };
    // Fewer tokens would leave no room beside the special ones.
    FineTuning {
        schedule,
        batch_size: batch_size.0,
        max_tokens: max_tokens.0.max(8),
        dropout: dropout.0,
        seed: seed.into(),
    }
}

/// Writes the outputs that [`Model::tuned`](crate::embedding::Model::tuned) takes up, and gives the task's summary.
pub fn write_tuned(context: &dyn TaskContext, (files, curve): (ModelFiles, Vec<Epoch>)) -> Result<Value, Failure> {
    let width = twinset_models::encoders::Medium::Text.width(&files)?;
    files.0.into_iter().try_for_each(|(name, bytes)| context.write(&format!("{MODEL_FILES}{name}"), bytes.into()))?;
    context.write_value("curve", &curve).map(|()| json!({ "width": width, "epochs": curve.len() }))
}
