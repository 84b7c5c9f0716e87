//! One call to an OpenAI-compatible server, made again until it has an answer or cannot get one.

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use twinset_common::{
    Failure,
    llm::{Reply, Server, Service, api_key, quoted, root_cause},
    retry,
};

use super::gate::Gate;

/// vLLM closes an idle connection after 5 s.
const KEEP_ALIVE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How often a call may meet an error that could be its own doing.
const ERROR_LIMIT: u32 = 12;
const WARN_AFTER: Duration = Duration::from_secs(10);
/// An endpoint that fails for this long is given up.
const OUTAGE_LIMIT: Duration = Duration::from_secs(15 * 60);
/// For this long after a fault that is every call's, the others fail without being sent.
const SHUT_FOR: Duration = Duration::from_secs(20);
/// Not every server knows these. A server that names one in a refusal gets no more of it.
const OPTIONAL_FIELDS: [&str; 4] = ["thinking_token_budget", "chat_template_kwargs", "reasoning_effort", "seed"];
/// How vLLM, llama-server and OpenAI say that a prompt is too long.
const TOO_LONG: [&str; 7] = [
    "context length",
    "context size",
    "context_length",
    "context window",
    "maximum model length",
    "max_model_len",
    "too long",
];
/// File descriptors that are left for everything but calls.
const SPARE_FILES: u64 = 512;

#[derive(Clone, PartialEq)]
pub enum Readiness {
    Starting,
    Ready,
    /// Why this worker cannot run the server.
    Unfit(String),
}

pub struct Client {
    http: reqwest::Client,
    base_url: String,
    key: Option<String>,
    /// The worker's own server has a keeper, which decides when to give it up.
    is_endpoint: bool,
    pub gate: Gate,
    pub readiness: watch::Sender<Readiness>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answers: u64,
    failing_since: Option<Instant>,
    warned: Option<Instant>,
    shut: Option<(Instant, String)>,
    unwanted_fields: BTreeSet<&'static str>,
}

enum Setback {
    /// The server is full.
    Busy(Option<Duration>),
    TimedOut,
    /// The server failed at this call.
    Error,
    /// It cannot be reached.
    Away(Option<Duration>),
    /// The request has been put right.
    Amended,
    Hopeless,
}

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    finish_reason: Option<String>,
}

impl Choice {
    /// vLLM ends its calls this way, with status 200, when it is shut down.
    fn is_aborted(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some("abort" | "error"))
    }
}

/// Each call in flight has a connection, and the usual limit of 1,024 open files is far too low.
fn allowed_connections() -> usize {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let Rlimit { maximum, .. } = getrlimit(Nofile);
    setrlimit(Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Nofile).current.map_or(usize::MAX, |files| files.saturating_sub(SPARE_FILES).max(files / 4) as usize)
}

impl Client {
    /// `socket` is where the worker's own server listens.
    pub fn new(service: &Service, socket: Option<&Path>) -> Result<Self, Failure> {
        let timeout = Duration::from_secs(service.timeout_seconds);
        // A redirect would carry listings to a server that the user did not name.
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let http = http.pool_idle_timeout(KEEP_ALIVE).connect_timeout(Duration::from_secs(20)).timeout(timeout);
        let (http, base_url, key, readiness) = match (&service.server, socket) {
            (Server::Endpoint { base_url }, _) => (http, base_url.clone(), api_key(), Readiness::Ready),
            (Server::Own(_), socket) => {
                let http =
                    http.unix_socket(socket.unwrap_or(Path::new("")).to_path_buf()).no_proxy().tls_certs_only([]);
                (http, "http://localhost/v1".into(), None, Readiness::Starting)
            }
        };
        let gate = Gate::new(service.most_in_flight.min(allowed_connections()), timeout);
        Ok(Self {
            http: http.build()?,
            base_url,
            key,
            is_endpoint: socket.is_none(),
            gate,
            readiness: watch::Sender::new(readiness),
            state: Mutex::default(),
        })
    }

    pub fn answers(&self) -> u64 {
        self.state.lock().answers
    }

    pub async fn is_healthy(&self) -> bool {
        let health = self.http.get("http://localhost/health").timeout(Duration::from_secs(10)).send().await;
        health.is_ok_and(|response| response.status().is_success())
    }

    pub async fn call(&self, mode: &str, request: Value) -> Result<Reply, Failure> {
        let (mut pauses, mut errors, mut answers) = (retry::pauses_up_to(LONGEST_PAUSE), 0, self.answers());
        let mut pass = self.gate.enter(mode).await;
        loop {
            self.wait_until_open().await?;
            pass.sending();
            let (setback, cause) = match self.send(&request).await {
                Ok((status, body)) => {
                    let (seconds, server_seconds) = pass.answered(mode);
                    let unix_millis =
                        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
                    return Ok(Reply { status, body, seconds, server_seconds, unix_millis });
                }
                Err(setback) => setback,
            };
            tracing::debug!("a call is set back: {cause}");
            self.note(&setback, &cause)?;
            // A server that fails every call has an outage, which is no fault of this one.
            let others_succeed = std::mem::replace(&mut answers, self.answers()) < answers || !self.is_endpoint;
            errors += u32::from(others_succeed && matches!(setback, Setback::Error | Setback::TimedOut));
            if errors == ERROR_LIMIT {
                return Err(Failure::Transient(format!("a call failed {ERROR_LIMIT} times, last with {cause}")));
            }
            let asked_for = if let Setback::Busy(wait) | Setback::Away(wait) = setback { wait } else { None };
            let pause = asked_for.unwrap_or_default().min(LONGEST_RETRY_AFTER) + pauses.next().unwrap_or_default();
            // Keeping the pass holds other calls back too, which is right unless the server is answering them.
            let gives_way = matches!(setback, Setback::Busy(_) | Setback::TimedOut) && !pass.refused();
            if gives_way {
                drop(pass);
                tokio::time::sleep(pause).await;
                pass = self.gate.enter(mode).await;
            } else {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn wait_until_open(&self) -> Result<(), Failure> {
        let readiness =
            self.readiness.subscribe().wait_for(|now| *now != Readiness::Starting).await.map(|now| now.clone());
        match (readiness, &self.state.lock().shut) {
            // The worker is about to leave with the cause, and another may do better.
            (Ok(Readiness::Unfit(_)), _) => Err(Failure::Released),
            (_, Some((since, cause))) if since.elapsed() < SHUT_FOR => Err(Failure::permanent(cause)),
            _ => Ok(()),
        }
    }

    /// Fails if no call has any prospect.
    fn note(&self, setback: &Setback, cause: &str) -> Result<(), Failure> {
        let mut state = self.state.lock();
        let failing_since = *state.failing_since.get_or_insert_with(Instant::now);
        if failing_since.elapsed() > WARN_AFTER && state.warned.is_none_or(|time| time.elapsed() > 6 * WARN_AFTER) {
            tracing::warn!("the language model's server does not answer ({cause}); trying on");
            state.warned = Some(Instant::now());
        }
        let cause = match setback {
            Setback::Hopeless => format!("the language model's server refused a call, with {cause}"),
            _ if failing_since.elapsed() > OUTAGE_LIMIT && self.is_endpoint => {
                format!(
                    "the language model's server has failed for {} minutes, last with {cause}",
                    OUTAGE_LIMIT.as_secs() / 60
                )
            }
            _ => return Ok(()),
        };
        (state.shut, state.failing_since) = (Some((Instant::now(), cause.clone())), None);
        Err(Failure::Permanent(cause))
    }

    async fn send(&self, request: &Value) -> Result<(u16, String), (Setback, String)> {
        let unwanted = self.state.lock().unwanted_fields.clone();
        let fields = request.as_object().into_iter().flatten().filter(|(name, _)| !unwanted.contains(name.as_str()));
        let body = serde_json::to_vec(&fields.collect::<std::collections::BTreeMap<_, _>>()).unwrap_or_default();
        let post = self
            .http
            .post(format!("{}/chat/completions", self.base_url))
            .header(CONTENT_TYPE, "application/json")
            .body(body);
        let broken = |error: reqwest::Error| {
            (
                if error.is_timeout() && !error.is_connect() { Setback::TimedOut } else { Setback::Away(None) },
                root_cause(&error),
            )
        };
        let response = self.key.iter().fold(post, |post, key| post.bearer_auth(key)).send().await.map_err(broken)?;
        let (status, wait) = (
            response.status().as_u16(),
            response.headers().get(RETRY_AFTER).and_then(|wait| retry_after(wait.to_str().ok()?)),
        );
        let body = response.text().await.map_err(broken)?;
        let named_field =
            || OPTIONAL_FIELDS.into_iter().find(|field| body.contains(field) && !unwanted.contains(field));
        let setback = match status {
            200 if let Ok(Completion { choices }) = serde_json::from_str(&body) => {
                match choices.iter().any(Choice::is_aborted) {
                    true => Setback::Away(None),
                    false => return Ok(self.accept(status, body)),
                }
            }
            400 | 413 | 422 if status == 413 || TOO_LONG.iter().any(|words| body.to_lowercase().contains(words)) => {
                return Ok(self.accept(status, body));
            }
            400 | 422 if let Some(field) = named_field() => {
                if self.state.lock().unwanted_fields.insert(field) {
                    tracing::warn!("the language model's server does not take `{field}`, so calls go without it");
                }
                Setback::Amended
            }
            429 if body.contains("insufficient_quota") => Setback::Hopeless,
            429 | 503 | 529 => Setback::Busy(wait),
            408 | 409 | 502 | 504 => Setback::Away(wait),
            500.. if wait.is_some() => Setback::Away(wait),
            200 | 500.. => Setback::Error,
            _ => Setback::Hopeless,
        };
        Err((setback, quoted(status, &body)))
    }

    fn accept(&self, status: u16, body: String) -> (u16, String) {
        let mut state = self.state.lock();
        (state.answers, state.failing_since) = (state.answers + 1, None);
        (status, body)
    }
}

/// Seconds, or a date.
fn retry_after(header: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(header).ok()?.duration_since(SystemTime::now()).ok();
    header.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).or_else(until)
}
