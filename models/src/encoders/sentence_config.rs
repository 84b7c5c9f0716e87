//! What a sentence-transformers model's small files say about how to run it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{ModelFiles, transformer::Shape};
use crate::{Error, Result};

pub const OPTIONAL_FILES: [&str; 4] =
    ["modules.json", "sentence_bert_config.json", "tokenizer_config.json", "config_sentence_transformers.json"];

#[derive(Clone, Copy, PartialEq)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the square root of the length.
    MeanSqrt,
}

/// What follows pooling.
pub enum Step {
    Dense { weights: String, width: usize, tanh: bool },
    Normalize,
}

pub struct SentenceConfig {
    pub shape: Shape,
    /// RoBERTa counts positions from just past its padding token.
    pub first_position: u32,
    pub max_tokens: usize,
    pub lower_case: bool,
    pub prompt: String,
    /// Their results are joined side by side.
    pub poolings: Vec<Pooling>,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
struct ModelConfig {
    #[serde(default)]
    model_type: String,
    max_position_embeddings: Option<usize>,
    pad_token_id: Option<u32>,
    position_embedding_type: Option<String>,
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    fn kind(&self) -> &str {
        self.class.rsplit('.').next().unwrap_or_default()
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }
}

#[derive(Deserialize)]
struct DenseConfig {
    out_features: usize,
    activation_function: String,
    #[serde(default)]
    use_residual: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Prompts {
    prompts: BTreeMap<String, Option<String>>,
    default_prompt_name: Option<String>,
}

/// The configuration files and the weight files that `modules.json` refers to.
pub fn module_files(files: &ModelFiles) -> Result<(Vec<String>, Vec<String>)> {
    let modules: Vec<Module> = files.json_or_default("modules.json")?;
    if let Some(module) = modules.iter().find(|module| module.path.starts_with('/') || module.path.contains("..")) {
        return Err(Error::unusable(
            "modules.json",
            format!("the path `{}` leads out of the model's folder", module.path),
        ));
    }
    let of = |kinds: &[&str], name| {
        modules.iter().filter(|module| kinds.contains(&module.kind())).map(|module| module.file(name)).collect()
    };
    Ok((of(&["Pooling", "Dense"], "config.json"), of(&["Dense"], "model.safetensors")))
}

impl SentenceConfig {
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let model: ModelConfig = files.json("config.json")?;
        let unsupported = |what: String| Err(Error::unusable("config.json", what));
        let first_position = match (model.model_type.as_str(), model.position_embedding_type.as_deref()) {
            (_, Some(kind)) if kind != "absolute" => {
                return unsupported(format!("`{kind}` positions are not supported"));
            }
            ("bert", _) => 0,
            ("roberta" | "xlm-roberta", _) => model.pad_token_id.unwrap_or(1) + 1,
            (other, _) => {
                return unsupported(format!(
                    "it is of the kind `{other}`, and text models must be bert, roberta or xlm-roberta"
                ));
            }
        };
        model.shape.check()?;
        let sentence: Value = files.json_or_default("sentence_bert_config.json")?;
        let tokenizer: Value = files.json_or_default("tokenizer_config.json")?;
        let stated = sentence["max_seq_length"].as_u64().or(tokenizer["model_max_length"].as_u64());
        let positions = model.max_position_embeddings.unwrap_or(512).saturating_sub(first_position as usize);
        let Prompts { mut prompts, default_prompt_name } =
            files.json_or_default("config_sentence_transformers.json")?;
        let mut config = Self {
            shape: model.shape,
            first_position,
            max_tokens: stated.map_or(positions, |stated| positions.min(stated as usize)),
            lower_case: sentence["do_lower_case"] == true,
            prompt: default_prompt_name.and_then(|name| prompts.remove(&name)).flatten().unwrap_or_default(),
            // What sentence-transformers does with a bare transformer.
            poolings: vec![Pooling::Mean],
            steps: Vec::new(),
        };
        for module in files.json_or_default::<Vec<Module>>("modules.json")? {
            config.add(files, &module)?;
        }
        Ok(config)
    }

    fn add(&mut self, files: &ModelFiles, module: &Module) -> Result<()> {
        let file = module.file("config.json");
        match module.kind() {
            "Transformer" if module.path.is_empty() => {}
            "Normalize" => self.steps.push(Step::Normalize),
            "Pooling" => {
                let pooling: Value = files.json(&file)?;
                if !self.prompt.is_empty() && pooling["include_prompt"] == false {
                    return Err(Error::unusable(&file, "pooling that leaves out the prompt is not supported"));
                }
                self.poolings = poolings(&pooling).map_err(|cause| Error::unusable(&file, cause))?;
            }
            "Dense" => {
                let dense: DenseConfig = files.json(&file)?;
                let tanh = dense.activation_function.ends_with(".Tanh");
                if dense.use_residual || !(tanh || dense.activation_function.ends_with(".Identity")) {
                    return Err(Error::unusable(
                        &file,
                        "only plain dense layers, with tanh or no activation, are supported",
                    ));
                }
                self.steps.push(Step::Dense {
                    weights: module.file("model.safetensors"),
                    width: dense.out_features,
                    tanh,
                });
            }
            _ => {
                return Err(Error::unusable(
                    "modules.json",
                    format!("the module `{}` at `{}` is not supported", module.class, module.path),
                ));
            }
        }
        Ok(())
    }

    pub fn width(&self) -> usize {
        let dense = self
            .steps
            .iter()
            .rev()
            .find_map(|step| if let Step::Dense { width, .. } = step { Some(*width) } else { None });
        dense.unwrap_or(self.shape.hidden_size * self.poolings.len())
    }
}

/// Newer files name the modes; older ones have a flag for each.
fn poolings(config: &Value) -> Result<Vec<Pooling>, String> {
    let flags = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"];
    let names: Vec<&str> = match &config["pooling_mode"] {
        Value::String(name) => vec![name],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ => flags.into_iter().filter(|flag| config[format!("pooling_mode_{flag}")] == true).collect(),
    };
    let mode = |name: &str| match name {
        "cls" | "cls_token" => Ok(Pooling::First),
        "max" | "max_tokens" => Ok(Pooling::Max),
        "mean" | "mean_tokens" => Ok(Pooling::Mean),
        "mean_sqrt_len_tokens" => Ok(Pooling::MeanSqrt),
        other => Err(format!("the pooling `{other}` is not supported")),
    };
    if names.is_empty() { Err("it names no pooling".into()) } else { names.into_iter().map(mode).collect() }
}
