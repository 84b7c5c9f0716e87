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

/// The exit code of a worker whose node cannot do the work.
pub const UNFIT: u8 = 3;
/// A worker that ends this often before it is well under way cannot run here.
const FALSE_STARTS: usize = 3;
const BRIEFLY: Duration = Duration::from_secs(5);

pub struct Crew {
    pub processes: usize,
    /// Of all processes together.
    pub slots: usize,
    pub device: Device,
    pub serves_llm: bool,
    pub checkpoint_seconds: Option<u64>,
    /// How long workers get to save checkpoints when they are stopped.
    pub grace: Duration,
    /// Whether a worker that ends by its own choice, and not by a signal, is replaced as well.
    pub replace_all: bool,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them.
fn visible_gpus() -> Vec<String> {
    let listed = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_else(|_| {
        let listing =
            std::process::Command::new("nvidia-smi").args(["--query-gpu=uuid", "--format=csv,noheader"]).output();
        let listing = listing.ok().filter(|listing| listing.status.success());
        listing.map(|listing| String::from_utf8_lossy(&listing.stdout).into()).unwrap_or_default()
    });
    listed.split([',', '\n']).map(str::trim).filter(|gpu| !gpu.is_empty()).map(String::from).collect()
}

impl Crew {
    /// For a command that someone waits for. By default there is one worker, or one for each GPU that is used.
    pub fn for_command(processes: Option<usize>, device: Device, serves_llm: bool) -> Self {
        let uses_gpus = device == Device::Cuda || serves_llm;
        let processes = processes.unwrap_or_else(|| if uses_gpus { visible_gpus().len().max(1) } else { 1 });
        let grace = Duration::from_secs(4);
        Self { processes, slots: cores(), device, serves_llm, checkpoint_seconds: None, grace, replace_all: true }
    }
}

/// Dropping this stops the workers and waits for them.
pub struct LocalWorkers {
    runtime: Handle,
    keepers: JoinSet<Result<()>>,
    /// Those of workers without a GPU, which could not finish the study by themselves.
    surplus: JoinSet<Result<()>>,
    stop: Stop,
}

impl LocalWorkers {
    pub fn start(site: &Site, crew: Crew) -> Result<Self> {
        let (mut keepers, mut surplus, stop) = (JoinSet::new(), JoinSet::new(), Stop::default());
        let gpus = if crew.device == Device::Cuda || crew.serves_llm { visible_gpus() } else { Vec::new() };
        for index in 0..crew.processes {
            let slots = ((crew.slots + index) / crew.processes).max(1).to_string();
            // A server takes a whole GPU, so with one in play no two workers share any.
            let is_surplus = crew.serves_llm && index >= gpus.len().max(1);
            let (mut command, device) =
                (Command::new(std::env::current_exe()?), if is_surplus { Device::Cpu } else { crew.device });
            command
                .args(["worker", "--attached", "--slots", &slots, "--device", device.name(), "--store"])
                .arg(&site.location);
            command.args(crew.checkpoint_seconds.map(|seconds| format!("--checkpoint-seconds={seconds}")));
            command.args((crew.serves_llm && !is_surplus).then_some("--llm"));
            command
                .envs(gpus.iter().cycle().nth(index).map(|gpu| ("CUDA_VISIBLE_DEVICES", gpu)))
                .env("RAYON_NUM_THREADS", &slots);
            // In its own process group it does not see Ctrl-C, so it is never mistaken for one that died.
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
            let keeper = keep_alive(command, crew.grace, crew.replace_all, stop.clone());
            if is_surplus { &mut surplus } else { &mut keepers }.spawn_on(keeper, &site.runtime);
        }
        Ok(Self { runtime: site.runtime.clone(), keepers, surplus, stop })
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
        self.runtime.block_on(std::mem::take(&mut self.surplus).join_all());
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
            Some(code) if code == i32::from(UNFIT) => bail!("no worker here can run the language model's server"),
            Some(0) if !replace_all => return Ok(()),
            // Any other code is a panic's.
            Some(1 | 2) if !replace_all => bail!("a worker ended ({status})"),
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
