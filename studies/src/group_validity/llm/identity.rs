//! Which model answers. A reply is used again only for the same name, revision and quantisation.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};
use twinset_common::{
    Digest, Failure, Store,
    llm::{Server, Service, api_key, quoted},
    retry,
};
use twinset_toolkit::Error;

use super::LlmSettings;

const PATIENCE: Duration = Duration::from_secs(15);
const ENDPOINTS: &str = "endpoints";
/// Weights are too large to hash whole, and any training changes nearly every stretch of them.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 64 << 10;
/// vLLM's options that change what the model says.
const TELLING_OPTIONS: [&str; 6] =
    ["--dtype", "--chat-template", "generation-config", "--hf-overrides", "--tokenizer", "--lora"];

pub fn of(service: &Service, settings: &LlmSettings, store: &Store) -> Result<String, Failure> {
    let model = &service.model;
    match &service.server {
        Server::Endpoint { base_url } => {
            let revision = endpoint_revision(base_url, model, settings.revision.as_deref(), store)?;
            Ok(if revision.is_empty() { model.clone() } else { format!("{model}, revision {revision}") })
        }
        Server::Own(vllm) => {
            let revision = settings.revision.clone().map_or_else(|| fingerprint(&vllm.weights), Ok)?;
            let is_telling = |word: &String| {
                word.starts_with("--") && TELLING_OPTIONS.iter().any(|option| word.replace('_', "-").contains(option))
            };
            let options =
                settings.options.chunk_by(|_, next| !next.starts_with("--")).filter(|option| is_telling(&option[0]));
            let options: String = options.map(|option| format!(", {}", option.join(" "))).collect();
            let [weights, cache] = [&settings.quantization, &settings.kv_cache_dtype]
                .map(|kind| if kind.is_empty() { "as stored" } else { kind });
            Ok(format!(
                "{model}, revision {revision}, weights {weights}, cache {cache}, parser `{}`{options}",
                settings.reasoning_parser
            ))
        }
    }
}

fn fingerprint(weights: &Path) -> Result<String, Error> {
    let sample = |path: &PathBuf| {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let size = file.metadata()?.len();
        let stride = size.div_ceil(SAMPLES).max(SAMPLE_BYTES);
        for start in (0..size).step_by(stride as usize) {
            let mut stretch = vec![0; SAMPLE_BYTES.min(size - start) as usize];
            file.read_exact_at(&mut stretch, start)?;
            bytes.extend(stretch);
        }
        io::Result::Ok(json!([size, Digest::of(bytes)]))
    };
    let has_ending = |path: &PathBuf, endings: &[&str]| {
        path.extension().is_some_and(|end| endings.iter().any(|known| end == *known))
    };
    let samples = || {
        let mut paths = std::fs::read_dir(weights)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        if !paths.iter().any(|path| has_ending(path, &["safetensors", "bin", "gguf"])) {
            return Err(io::Error::other("it holds no weights"));
        }
        paths.retain(|path| has_ending(path, &["safetensors", "bin", "gguf", "json", "jinja"]));
        paths.sort();
        paths.iter().map(sample).collect::<io::Result<Value>>()
    };
    let advice = "if only the workers' nodes have the weights, name their `revision` under [llm]";
    samples()
        .map(|samples| format!("{:.12}", Digest::of_json(samples)))
        .map_err(|error| Error::file(weights, format!("{error}; {advice}")))
}

/// An endpoint that is away is taken to be as it was last seen, so that stored replies can be read without it.
fn endpoint_revision(base_url: &str, model: &str, stated: Option<&str>, store: &Store) -> Result<String, Failure> {
    let note = Digest::of_json(json!([base_url, model])).to_string();
    let last: Option<String> = store.note(ENDPOINTS, &note)?;
    let known = stated.map(String::from).or(last.clone());
    let mut pauses = retry::pauses(if known.is_some() { Duration::ZERO } else { PATIENCE });
    let listing = loop {
        let cause = match list_models(base_url) {
            Ok((status @ (401 | 403), body)) => {
                return Err(Failure::permanent(format!("{base_url} answers with {}", quoted(status, &body))));
            }
            Ok((status @ (429 | 500..), body)) if status != 501 => quoted(status, &body),
            Ok((_, body)) => break serde_json::from_str::<Value>(&body).unwrap_or_default(),
            Err(cause) => cause,
        };
        match pauses.next() {
            Some(pause) => std::thread::sleep(pause),
            None => return known.ok_or_else(|| Failure::permanent(format!("cannot reach {base_url}: {cause}"))),
        }
    };
    // llama-server answers for any name, so only its list shows a wrong one.
    let served: Vec<&Value> = listing["data"].as_array().into_iter().flatten().collect();
    if let Some(known) = known.filter(|_| served.is_empty()) {
        return Ok(known);
    }
    let Some(entry) =
        served.iter().copied().find(|entry| entry["id"] == model).or(served.is_empty().then_some(&Value::Null))
    else {
        let names: Vec<&str> = served.iter().filter_map(|entry| entry["id"].as_str()).take(20).collect();
        return Err(Failure::permanent(format!(
            "{base_url} has no model `{model}`; --model can name one of {}",
            names.join(", ")
        )));
    };
    // vLLM tells the weights' folder, and llama-server their size.
    let folder =
        entry["root"].as_str().filter(|root| *root != model).and_then(|root| Path::new(root).file_name()?.to_str());
    let seen = folder
        .map(String::from)
        .or(entry["meta"]["size"].as_u64().map(|size| format!("of {size} bytes")))
        .unwrap_or_default();
    if let Some(last) = last.as_ref().filter(|last| stated.is_none() && **last != seen) {
        tracing::warn!(
            "{base_url} now serves other weights ({seen}) than before ({last}), so their replies are kept apart"
        );
    }
    store.put_note(ENDPOINTS, &note, &seen)?;
    Ok(stated.map_or(seen, String::from))
}

pub fn list_models(base_url: &str) -> Result<(u16, String), String> {
    let ask = async {
        let client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE).build()?;
        let response = api_key()
            .iter()
            .fold(client.get(format!("{base_url}/models")), |get, key| get.bearer_auth(key))
            .send()
            .await?;
        Ok((response.status().as_u16(), response.text().await?))
    };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| error.to_string())?;
    runtime.block_on(ask).map_err(|error: reqwest::Error| twinset_common::llm::root_cause(&error))
}
