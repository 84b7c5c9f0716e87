//! What a task says about the language model that it asks, and the replies that it gets.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Digest;

/// The environment variables that may hold an endpoint's key, in order.
const KEY_VARIABLES: [&str; 2] = ["TWINSET_LLM_API_KEY", "OPENAI_API_KEY"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LlmHints {
    pub service: Service,
    /// Calls of one mode take about equally long, and a server keeps to one mode while it has any.
    pub mode: String,
    /// Whether a server keeps to its mode even then, as long as the other has a server too.
    pub pinned: bool,
    /// Where the task's replies are kept. Its name covers the model's revision and quantisation.
    pub shelf: Digest,
    /// About how many calls the task makes.
    pub calls: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub server: Server,
    /// The name that requests give.
    pub model: String,
    pub most_in_flight: usize,
    pub timeout_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Server {
    /// OpenAI-compatible, and run by someone else.
    Endpoint { base_url: String },
    /// A vLLM server that each worker starts on its own GPU.
    Own(Vllm),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vllm {
    /// Paths on the worker's node.
    pub weights: PathBuf,
    pub image: Option<PathBuf>,
    pub options: Vec<String>,
    pub start_seconds: u64,
}

impl Service {
    pub fn digest(&self) -> Digest {
        Digest::of_json(serde_json::json!(self))
    }
}

/// One chat completion.
#[derive(Clone)]
pub struct Call {
    /// The caller's own number for it.
    pub tag: usize,
    /// Which run and which try it is. Equal requests that differ in this are asked separately.
    pub repeat: [u32; 2],
    pub request: Value,
}

impl Call {
    pub fn key(&self) -> Digest {
        Digest::of_json(serde_json::json!([self.repeat, self.request]))
    }
}

/// A server's answer as it came: a completion, or its refusal of a prompt that is too long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub body: String,
    pub seconds: f64,
    /// The server's busy time since its reply before. These add up to all of its busy time.
    pub server_seconds: f64,
    /// By the worker's clock. Of two replies to one call, the earlier counts.
    pub unix_millis: u64,
}

pub fn api_key() -> Option<String> {
    KEY_VARIABLES
        .iter()
        .find_map(|name| Some(std::env::var(name).ok()?.trim().to_string()).filter(|key| !key.is_empty()))
}

/// What a server said, short enough for a message, and without the key should it have echoed that.
pub fn quoted(status: u16, body: &str) -> String {
    let said: Value = serde_json::from_str(body).unwrap_or_default();
    let message = [&said["error"]["message"], &said["message"], &said["error"]]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or(body);
    let message = api_key().map_or(message.into(), |key| message.replace(&key, "[the key]"));
    let advice = if matches!(status, 401 | 403) {
        format!("; the key comes from {}", KEY_VARIABLES.join(" or "))
    } else {
        String::new()
    };
    format!("status {status}: {:.400}{advice}", message.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Apptainer's option that shows a path inside the container. Unlike `--bind`, it can hold commas and colons.
pub fn apptainer_mount(path: &Path) -> [String; 2] {
    let path = path.to_string_lossy().replace('"', "\"\"");
    ["--mount".into(), format!("type=bind,\"source={path}\",\"destination={path}\"")]
}

/// An HTTP client's own message says only that a request failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
