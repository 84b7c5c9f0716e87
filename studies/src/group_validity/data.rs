//! The prepared catalog, as tasks read it from the store.
//!
//! Each part's listings, products and vectors are separate artifacts, and so are a group set's
//! members and labels. No task that trains or scores is given a test label of either kind.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::npy::{self, Matrix};

use super::names::Part;
pub use crate::matching::Side;

/// A listing's place in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Member {
    pub part: Part,
    pub row: u32,
}

impl Member {
    /// This listing's entry in lists that are kept part by part.
    pub fn of<T>(self, parts: &[Vec<T>]) -> &T {
        &parts[self.part as usize][self.row as usize]
    }
}

pub type Group = Vec<Member>;

/// Each listing's product, numbered within its part. `None` is unlabelled.
pub type Products = Vec<Option<u32>>;

/// One block of columns in a part's vectors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Modality {
    pub name: String,
    pub columns: Range<usize>,
    /// The revision of the model that embedded it, unless it came ready-made.
    pub revision: Option<String>,
}

/// A part's vectors: the chosen modalities side by side, each of length 1, or zeros where missing.
pub fn features(context: &dyn TaskContext, part: Part, modalities: &[Modality]) -> Result<Arc<Matrix>, Failure> {
    let input = format!("vectors/{part}");
    context.warm(json!([context.task().inputs.get(&input), modalities]), || {
        let stored = npy::read_matrix(&context.read(&input)?)?;
        let width = modalities.iter().map(|modality| modality.columns.len()).sum();
        let mut values = Vec::with_capacity(stored.rows() * width);
        for row in stored.values.chunks_exact(stored.width) {
            modalities.iter().for_each(|modality| values.extend(unit(&row[modality.columns.clone()])));
        }
        Ok(Matrix { values, width })
    })
}

/// [`features`], with each listing's whole vector of length 1.
pub fn unit_features(context: &dyn TaskContext, part: Part, modalities: &[Modality]) -> Result<Matrix, Failure> {
    let raw = features(context, part, modalities)?;
    Ok(Matrix { values: raw.values.chunks_exact(raw.width).flat_map(unit).collect(), width: raw.width })
}

pub fn unit(vector: &[f32]) -> impl Iterator<Item = f32> {
    let length = vector.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt();
    let factor = if length > 0.0 { 1.0 / length } else { 0.0 };
    vector.iter().map(move |value| (f64::from(*value) * factor) as f32)
}

/// Reads `<name>/<part>` for each part. A part that the task was not given comes back empty.
pub fn read_parts<T: serde::de::DeserializeOwned>(
    context: &dyn TaskContext,
    name: &str,
) -> Result<Vec<Vec<T>>, Failure> {
    let read = |input: String| {
        if context.task().inputs.contains_key(&input) { context.read_value(&input) } else { Ok(Vec::new()) }
    };
    Part::ALL.into_iter().map(|part| read(format!("{name}/{part}"))).collect()
}
