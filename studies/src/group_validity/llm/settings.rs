//! The table `[llm]`. `docs/llm.md` explains each setting.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use twinset_common::{
    Failure,
    llm::{Server, Service, Vllm},
};
use twinset_models::encoders::cached_snapshot;

/// Twinset sets these itself, or has a setting for them.
const RESERVED: [&str; 12] = [
    "--host",
    "--port",
    "--uds",
    "--api-key",
    "--config",
    "--served-model-name",
    "--tensor-parallel-size",
    "-tp",
    "--quantization",
    "-q",
    "--kv-cache-dtype",
    "--max-model-len",
];

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LlmSettings {
    pub model: String,
    pub revision: Option<String>,
    pub base_url: Option<String>,
    pub workers: usize,
    pub timeout_seconds: u64,
    pub prompt: Option<PathBuf>,
    pub max_chars: usize,
    pub tries: u32,
    pub answer_tokens: u32,
    pub thinking_budget: u32,
    pub temperature: f64,
    pub top_p: Option<f64>,
    // The rest is for the workers' own servers.
    pub weights: Option<PathBuf>,
    pub image: Option<PathBuf>,
    pub pin_modes: bool,
    pub start_seconds: u64,
    pub quantization: String,
    pub kv_cache_dtype: String,
    pub max_model_len: u32,
    pub reasoning_parser: String,
    pub options: Vec<String>,
}

impl Default for LlmSettings {
    fn default() -> Self {
        Self {
            model: "google/gemma-4-26b-a4b-it".into(),
            revision: None,
            base_url: None,
            workers: 4096,
            timeout_seconds: 600,
            prompt: None,
            max_chars: 6000,
            tries: 3,
            answer_tokens: 128,
            thinking_budget: 1024,
            temperature: 1.0,
            top_p: None,
            weights: None,
            image: None,
            pin_modes: false,
            start_seconds: 1800,
            quantization: "fp8".into(),
            kv_cache_dtype: "fp8".into(),
            max_model_len: 6144,
            reasoning_parser: "gemma4".into(),
            options: Vec::new(),
        }
    }
}

impl LlmSettings {
    pub fn service(&self) -> Result<Service, Failure> {
        let server = match &self.base_url {
            Some(url) => Server::Endpoint { base_url: checked_url(url)? },
            None => Server::Own(self.vllm()?),
        };
        Ok(Service {
            server,
            model: self.model.clone(),
            most_in_flight: self.workers,
            timeout_seconds: self.timeout_seconds,
        })
    }

    fn vllm(&self) -> Result<Vllm, Failure> {
        let weights = self.weights.clone().or_else(|| cached_snapshot(&self.model)).ok_or_else(|| {
            Failure::permanent(format!(
                "there is no server to ask, and the weights of {} are not in the Hugging Face cache; give --base-url, \
                 or set `weights` under [llm] to a folder, which deploy/stage-vllm.sh can fill",
                self.model
            ))
        })?;
        let is_reserved =
            |option: &&String| RESERVED.contains(&&*option.split('=').next().unwrap_or_default().replace('_', "-"));
        if let Some(option) = self.options.iter().find(is_reserved) {
            return Err(Failure::permanent(format!("`llm.options` cannot hold `{option}`, which Twinset sets itself")));
        }
        let chosen = [
            ("--quantization", &self.quantization),
            ("--kv-cache-dtype", &self.kv_cache_dtype),
            ("--reasoning-parser", &self.reasoning_parser),
            ("--max-model-len", &self.max_model_len.to_string()),
        ];
        let chosen = chosen
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .flat_map(|(flag, value)| [flag.into(), value.clone()]);
        let recipe = ["--enforce-eager", "--limit-mm-per-prompt", r#"{"image":0,"video":0}"#].map(String::from);
        let options = chosen.chain(recipe).chain(self.options.clone()).collect();
        Ok(Vllm { weights, image: self.image.clone(), options, start_seconds: self.start_seconds })
    }
}

/// The address goes into logs and `run.json`, so it may hold no secret, and this does not repeat it.
fn checked_url(given: &str) -> Result<String, Failure> {
    let url = reqwest::Url::parse(given).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Failure::permanent("the base URL must look like http://host:8000/v1"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(Failure::permanent(
            "the base URL may hold no login and no query; put the key in TWINSET_LLM_API_KEY",
        ));
    }
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/chat/completions");
    Ok(if url.path() == "/" { format!("{base}/v1") } else { base.into() })
}
