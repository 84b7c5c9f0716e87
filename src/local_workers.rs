//! Worker processes that are started again if they die or freeze.

use std::{
    num::NonZeroUsize,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, bail};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdout, Command},
    runtime::Handle,
    task::JoinSet,
};
use twinset_coordinator::scheduler::SILENCE_LIMIT;

use crate::{cli::Device, site::Site, stop::Stop};

/// A worker that ends this often before it is well under way cannot run here.
const FALSE_STARTS: usize = 3;
const BRIEFLY: Duration = Duration::from_secs(5);

pub struct Crew {
    pub processes: usize,
    /// Of all processes together.
    pub slots: usize,
    pub device: Device,
    pub checkpoint_seconds: Option<u64>,
    /// How long workers get to save checkpoints when they are stopped.
    pub grace: Duration,
    /// Whether a worker that ends by its own choice, and not by a signal, is replaced as well.
    pub replace_all: bool,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

impl Crew {
    /// For a command that someone waits for.
    pub fn for_command(processes: usize, device: Device) -> Self {
        Self {
            processes,
            slots: cores(),
            device,
            checkpoint_seconds: None,
            grace: Duration::from_secs(4),
            replace_all: true,
        }
    }
}

/// Dropping this stops the workers and waits for them.
pub struct LocalWorkers {
    runtime: Handle,
    keepers: JoinSet<Result<()>>,
    stop: Stop,
}

impl LocalWorkers {
    pub fn start(site: &Site, crew: Crew) -> Result<Self> {
        let (mut keepers, stop) = (JoinSet::new(), Stop::default());
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let mut gpus = visible.split(',').filter(|gpu| crew.device == Device::Cuda && !gpu.is_empty()).cycle();
        for index in 0..crew.processes {
            let slots = ((crew.slots + index) / crew.processes).max(1).to_string();
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(["worker", "--attached", "--slots", &slots, "--device", crew.device.name(), "--store"])
                .arg(&site.location);
            command.args(crew.checkpoint_seconds.map(|seconds| format!("--checkpoint-seconds={seconds}")));
            command.envs(gpus.next().map(|gpu| ("CUDA_VISIBLE_DEVICES", gpu))).env("RAYON_NUM_THREADS", &slots);
            // In its own process group it does not see Ctrl-C, so it is never mistaken for one that died.
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
            keepers.spawn_on(keep_alive(command, crew.grace, crew.replace_all, stop.clone()), &site.runtime);
        }
        Ok(Self { runtime: site.runtime.clone(), keepers, stop })
    }

    /// Resolves once no worker is kept running any more.
    pub async fn all_gone(&mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(ended) = self.keepers.join_next().await {
            result = result.and(ended.map_err(Error::from).flatten());
        }
        result
    }
}

impl Drop for LocalWorkers {
    fn drop(&mut self) {
        self.stop.set();
        self.runtime.clone().block_on(self.all_gone()).ok();
    }
}

async fn keep_alive(mut command: Command, grace: Duration, replace_all: bool, stop: Stop) -> Result<()> {
    let mut false_starts = 0;
    loop {
        let (mut child, started, mut heard) = (command.spawn()?, Instant::now(), false);
        let (lifeline, pulse) = (child.stdin.take(), child.stdout.take());
        let status = tokio::select! {
            status = child.wait() => status?,
            () = fallen_silent(pulse, &mut heard) => {
                child.kill().await?;
                child.wait().await?
            }
            () = stop.wait() => {
                drop(lifeline);
                if tokio::time::timeout(grace, child.wait()).await.is_err() {
                    child.kill().await?;
                }
                return Ok(());
            }
        };
        // A worker killed by a signal has no code. If a task is to blame, the scheduler finds it.
        match status.code() {
            Some(0) if !replace_all => return Ok(()),
            Some(_) if !replace_all => bail!("a worker ended ({status})"),
            code if !heard || (code.is_some() && started.elapsed() < BRIEFLY) => false_starts += 1,
            _ => false_starts = 0,
        }
        if false_starts == FALSE_STARTS {
            bail!("a worker cannot start ({status})");
        }
        tracing::warn!("a worker ended ({status}); starting another");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Resolves when a worker has frozen. One that ends is left to `wait`.
async fn fallen_silent(pulse: Option<ChildStdout>, heard: &mut bool) {
    if let Some(mut pulse) = pulse {
        loop {
            match tokio::time::timeout(SILENCE_LIMIT, pulse.read(&mut [0; 64])).await {
                Ok(Ok(1..)) => *heard = true,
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
    loop {
        output.write_all(b".").await.and(output.flush().await).ok();
        if tokio::time::timeout(SILENCE_LIMIT / 10, input.read(&mut [0])).await.is_ok() {
            return;
        }
    }
}
