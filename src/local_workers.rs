//! The worker processes that `run` and `embed` start, and start again if they die or freeze.

use std::{
    num::NonZeroUsize,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow, bail};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdout, Command},
    runtime::Handle,
    sync::watch,
    task::JoinSet,
};
use twinset_coordinator::scheduler::SILENCE_LIMIT;

use crate::cli::Device;

/// How long workers get to save checkpoints when the command ends.
const GRACE: Duration = Duration::from_secs(4);
/// A worker that ends by itself this often, each time within [`BRIEFLY`], cannot run here.
const FALSE_STARTS: usize = 3;
const BRIEFLY: Duration = Duration::from_secs(5);

/// Dropping this stops the workers and waits for them.
pub struct LocalWorkers {
    runtime: Handle,
    keepers: JoinSet<Result<()>>,
    stop: watch::Sender<bool>,
}

impl LocalWorkers {
    pub fn start(store: &Path, count: usize, device: Device, runtime: &Handle) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let (mut keepers, stop) = (JoinSet::new(), watch::Sender::new(false));
        for index in 0..count {
            let slots = ((cores + index) / count).max(1).to_string();
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["worker", "--attached", "--slots", &slots, "--device", device.name(), "--store"]).arg(store);
            // In its own process group it does not see Ctrl-C, so it is never mistaken for one that died.
            command
                .env("RAYON_NUM_THREADS", &slots)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .process_group(0)
                .kill_on_drop(true);
            keepers.spawn_on(keep_alive(command, stop.subscribe()), runtime);
        }
        Ok(Self { runtime: runtime.clone(), keepers, stop })
    }

    /// Resolves once no worker can be kept running.
    pub async fn all_gone(&mut self) -> Error {
        let mut last = anyhow!("the workers have stopped");
        while let Some(ended) = self.keepers.join_next().await {
            last = ended.map_err(Error::from).flatten().err().unwrap_or(last);
        }
        last
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        self.runtime.clone().block_on(self.all_gone());
    }
}

async fn keep_alive(mut command: Command, mut stop: watch::Receiver<bool>) -> Result<()> {
    let mut false_starts = 0;
    loop {
        let (mut child, started) = (command.spawn()?, Instant::now());
        let (lifeline, pulse) = (child.stdin.take(), child.stdout.take());
        let status = tokio::select! {
            status = child.wait() => status?,
            () = fallen_silent(pulse) => {
                child.kill().await?;
                child.wait().await?
            }
            _ = stop.changed() => {
                drop(lifeline);
                if tokio::time::timeout(GRACE, child.wait()).await.is_err() {
                    child.kill().await?;
                }
                return Ok(());
            }
        };
        // A worker killed by a signal has no code. If a task is to blame, the scheduler finds it.
        false_starts = if status.code().is_some() && started.elapsed() < BRIEFLY { false_starts + 1 } else { 0 };
        if false_starts == FALSE_STARTS {
            bail!("a worker cannot start ({status})");
        }
        tracing::warn!("a worker ended ({status}); starting another");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Resolves when a worker has frozen. One that ends is left to `wait`.
async fn fallen_silent(pulse: Option<ChildStdout>) {
    if let Some(mut pulse) = pulse {
        loop {
            match tokio::time::timeout(SILENCE_LIMIT, pulse.read(&mut [0; 64])).await {
                Ok(Ok(1..)) => {}
                Ok(_) => break,
                Err(_) => return,
            }
        }
    }
    std::future::pending().await
}

/// The worker's side: shows on standard output that it lives, until its standard input closes.
pub async fn parent_gone() {
    let (mut input, mut output) = (tokio::io::stdin(), tokio::io::stdout());
    while tokio::time::timeout(SILENCE_LIMIT / 10, input.read(&mut [0])).await.is_err() {
        output.write_all(b".").await.and(output.flush().await).ok();
    }
}
