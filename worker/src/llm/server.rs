//! This GPU's vLLM server: started, watched, started again, and never left behind.

use std::{
    collections::VecDeque,
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
    runtime::Handle,
    sync::oneshot,
    task::JoinHandle,
};
use twinset_common::{
    Failure,
    llm::{Service, Vllm, apptainer_mount},
};

use super::client::{Client, Readiness};

/// After this many starts in a row that gave no answer, the worker is unfit.
const START_LIMIT: u32 = 3;
const LOG_LINES: usize = 25;
const CHECK_EVERY: Duration = Duration::from_secs(2);
const FAILED_CHECKS: u32 = 3;
/// The first two keep NCCL from hanging on cluster networks, and the others keep the server to itself.
const ENVIRONMENT: [(&str, &str); 7] = [
    ("NCCL_NET_PLUGIN", "none"),
    ("NCCL_IB_DISABLE", "1"),
    ("VLLM_HOST_IP", "127.0.0.1"),
    ("VLLM_API_KEY", ""),
    ("VLLM_NO_USAGE_STATS", "1"),
    ("DO_NOT_TRACK", "1"),
    ("HF_HUB_OFFLINE", "1"),
];
/// The leader of the server's process group. Its input closes when the worker ends, even by `kill -9`, and it then
/// ends the group: vLLM's engine is a process of its own, and would keep the GPU's memory.
const GUARD: &str = "trap '' TERM INT HUP USR1 USR2; read -r _; kill -TERM 0; sleep 1; rm -f \"$1\"; kill -KILL 0";

pub struct OwnServer {
    pub client: Arc<Client>,
    stop: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

impl OwnServer {
    pub fn start(service: &Service, vllm: &Vllm, runtime: &Handle) -> Result<Self, Failure> {
        // vLLM's key leaves some routes open, so it listens on a socket file that only this user can reach.
        // A socket's path may have about 100 bytes, which a job's own temporary folder can exceed.
        let parent = Some(std::env::temp_dir()).filter(|folder| folder.as_os_str().len() < 70).unwrap_or("/tmp".into());
        let folder = tempfile::Builder::new()
            .prefix("twinset-llm-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent);
        let folder = folder
            .map_err(|error| Failure::Transient(format!("cannot make a folder for the server's socket: {error}")))?;
        let client = Arc::new(Client::new(service, Some(&socket(&folder)))?);
        let (stop, stopped) = oneshot::channel();
        let keeper = Keeper { client: client.clone(), service: service.clone(), vllm: vllm.clone(), folder };
        Ok(Self { client, stop, keeper: runtime.spawn(keeper.keep(stopped)) })
    }

    /// Returns once the GPU is free.
    pub async fn stop(self) {
        drop(self.stop);
        self.keeper.await.ok();
    }
}

fn socket(folder: &TempDir) -> PathBuf {
    folder.path().join("socket")
}

struct Keeper {
    client: Arc<Client>,
    service: Service,
    vllm: Vllm,
    folder: TempDir,
}

struct Process {
    guard: Child,
    server: Child,
    log: Arc<Mutex<VecDeque<String>>>,
}

impl Keeper {
    async fn keep(self, mut stopped: oneshot::Receiver<()>) {
        let mut fruitless = 0;
        let cause = loop {
            let (answers, mut process) = match self.spawn() {
                Ok(process) => (self.client.answers(), process),
                Err(error) => break format!("cannot start `{}`: {error}", self.command_line()[0]),
            };
            let fate = tokio::select! {
                fate = self.watch(&mut process.server) => Some(fate),
                _ = &mut stopped => None,
            };
            self.client.readiness.send_replace(Readiness::Starting);
            let log = process.end().await;
            let Some(fate) = fate else { return };
            fruitless = if self.client.answers() > answers { 0 } else { fruitless + 1 };
            if fruitless == START_LIMIT {
                break format!(
                    "the vLLM server was started {START_LIMIT} times in vain; last, {fate}. Its log ends:\n{log}"
                );
            }
            tracing::warn!("the vLLM server is started again, because {fate}");
            tracing::info!("its log ended:\n{log}");
        };
        self.client.readiness.send_replace(Readiness::Unfit(cause));
    }

    fn command_line(&self) -> Vec<String> {
        let (Vllm { weights, image, options, .. }, text) = (&self.vllm, |path: &Path| path.display().to_string());
        let mut words = Vec::new();
        if let Some(image) = image {
            words.extend(["apptainer", "exec", "--nv"].map(String::from));
            words.extend(ENVIRONMENT.iter().flat_map(|(name, value)| ["--env".into(), format!("{name}={value}")]));
            // The files of a snapshot in the hub's cache are links to a folder beside it.
            let repository = weights.parent().filter(|parent| parent.ends_with("snapshots")).and_then(Path::parent);
            words.extend([repository.unwrap_or(weights), self.folder.path()].into_iter().flat_map(apptainer_mount));
            words.push(text(image));
        }
        words.extend(["vllm".into(), "serve".into(), text(weights)]);
        words.extend(options.iter().cloned());
        // With two GPUs to a server, the study's model hangs.
        let ours = [
            "--served-model-name",
            &self.service.model,
            "--tensor-parallel-size",
            "1",
            "--uds",
            &text(&socket(&self.folder)),
        ];
        words.into_iter().chain(ours.map(String::from)).collect()
    }

    fn spawn(&self) -> io::Result<Process> {
        let mut guard = Command::new("sh");
        guard.args(["-c", GUARD, "twinset-guard"]).arg(socket(&self.folder)).process_group(0);
        let guard = guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (words, group) = (self.command_line(), guard.id().ok_or(io::ErrorKind::NotFound)? as i32);
        tracing::info!(target: "twinset::notice", "Starting a vLLM server for {}.", self.service.model);
        tracing::info!("{}", words.join(" "));
        let mut server = Command::new(&words[0]);
        server.args(&words[1..]).envs(ENVIRONMENT).process_group(group);
        let mut server = server.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let log = Arc::new(Mutex::new(VecDeque::new()));
        server.stdout.take().map(|output| tokio::spawn(keep_last_lines(output, log.clone())));
        server.stderr.take().map(|output| tokio::spawn(keep_last_lines(output, log.clone())));
        Ok(Process { guard, server, log })
    }

    /// Says what went wrong with the server.
    async fn watch(&self, server: &mut Child) -> String {
        let hang = async {
            let start = Instant::now();
            while !self.client.is_healthy().await {
                if start.elapsed().as_secs() > self.vllm.start_seconds {
                    return format!("it was not ready after {} s", self.vllm.start_seconds);
                }
                tokio::time::sleep(CHECK_EVERY / 10).await;
            }
            tracing::info!("the vLLM server is ready");
            self.client.gate.restart_clock();
            self.client.readiness.send_replace(Readiness::Ready);
            let (mut failed_checks, mut answers, mut waited) = (0, self.client.answers(), Duration::ZERO);
            while failed_checks < FAILED_CHECKS {
                tokio::time::sleep(CHECK_EVERY).await;
                failed_checks = if self.client.is_healthy().await { 0 } else { failed_checks + 1 };
                // An engine that hangs can go on looking healthy.
                let before = std::mem::replace(&mut answers, self.client.answers());
                waited = if answers > before {
                    Duration::ZERO
                } else {
                    waited + self.client.gate.silence().min(CHECK_EVERY)
                };
                if waited.as_secs() > self.service.timeout_seconds / 2 {
                    return format!("it answered no call for {} s", waited.as_secs());
                }
            }
            "it failed its health checks".to_string()
        };
        tokio::select! {
            status = server.wait() => status.map_or_else(|error| error.to_string(), |status| format!("it ended ({status})")),
            fate = hang => fate,
        }
    }
}

impl Process {
    /// Gives the end of its log.
    async fn end(mut self) -> String {
        // Waiting for the guard closes its input.
        self.guard.wait().await.ok();
        self.server.kill().await.ok();
        self.log.lock().make_contiguous().join("\n")
    }
}

async fn keep_last_lines(output: impl AsyncRead + Unpin, log: Arc<Mutex<VecDeque<String>>>) {
    let mut lines = BufReader::new(output).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = format!("  {:.500}", String::from_utf8_lossy(&line).trim_end());
        tracing::debug!("vLLM:{line}");
        let mut log = log.lock();
        if log.len() == LOG_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }
}
