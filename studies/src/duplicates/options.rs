//! What the three commands are told besides the study's settings.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::json;
use twinset_common::{Failure, Request};

use crate::group_validity::{names::Method, settings::Settings};

/// The request's override `job`. Paths are absolute.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    pub items: PathBuf,
    pub against: Option<PathBuf>,
    /// Each is what a column holds, and its name.
    columns: Vec<(String, String)>,
    against_columns: Vec<(String, String)>,
    pub pair_columns: Vec<String>,
    pub method: Option<Method>,
    pub pairs: Vec<PathBuf>,
    pub val_pairs: Option<PathBuf>,
    pub model: Option<PathBuf>,
    pub groups: PathBuf,
    pub precision: Option<f64>,
    pub kind: Option<String>,
    pub threshold: Option<f32>,
    pub previous: Option<PathBuf>,
}

impl Options {
    pub fn read(request: &Request) -> Result<Self, Failure> {
        let options = Self::deserialize(&request.overrides["job"])
            .map_err(|_| Failure::permanent("`train`, `check` and `dedupe` have their own commands"))?;
        let optional = [&options.against, &options.val_pairs, &options.model, &options.previous].into_iter().flatten();
        request.spare(optional.chain(&options.pairs).chain([&options.items, &options.groups, &request.source]))?;
        Ok(options)
    }

    /// For reading the first table or the catalog, or else the second table.
    pub fn settings(&self, request: &Request, second: Option<&Path>) -> Result<Settings, Failure> {
        let mut request = request.clone();
        request.overrides["job"].take();
        for (holds, name) in self.columns.iter().chain(self.against_columns.iter().filter(|_| second.is_some())) {
            request.overrides[format!("columns.{holds}")] = json!(name);
        }
        let source = second.unwrap_or(&self.items);
        request.overrides["data_dir"] = json!(if source.is_dir() { Some(source) } else { source.parent() });
        Ok(Settings {
            seeds: 1,
            max_rows: None,
            model_dir: None,
            export_embeddings: false,
            ..Settings::read(&request)?
        })
    }
}
