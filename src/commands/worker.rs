//! `twinset worker`: one worker, or a process that keeps several running.

use std::{
    env,
    num::NonZeroUsize,
    os::unix::process::CommandExt,
    process,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use twinset_studies::{STUDIES, cpu_name, gpu_name, release_gpu};
use twinset_worker::{Config, DRAIN_LIMIT, ORPHAN_LIMIT};

use super::coordinator::host_name;
use crate::{
    cli::{Device, WorkerArgs},
    local_workers::{self, Crew, LocalWorkers},
    site::Site,
};

const AHEAD_OF_THE_END: Duration = Duration::from_secs(60);

/// Starts this process again with the settings that its libraries read only from the environment.
pub fn tune_libraries() -> Result<()> {
    // Candle's element-wise threads spin while they wait, on cores that other tasks need; and the
    // allocator would hand back memory that the next layer asks for again.
    let tuning = [("CANDLE_NUM_THREADS", "1"), ("MIMALLOC_PURGE_DELAY", "10000")];
    let unset: Vec<_> = tuning.into_iter().filter(|(name, _)| env::var_os(name).is_none()).collect();
    if unset.is_empty() {
        return Ok(());
    }
    Err(process::Command::new(env::current_exe()?).args(env::args_os().skip(1)).envs(unset).exec().into())
}

/// How long until it is time to drain, if Slurm says when the job ends.
fn time_to_work() -> Option<Duration> {
    let end = UNIX_EPOCH.checked_add(Duration::from_secs(env::var("SLURM_JOB_END_TIME").ok()?.parse().ok()?))?;
    let left = end.duration_since(SystemTime::now()).ok()?;
    Some(left - AHEAD_OF_THE_END.min(left / 4))
}

pub fn work(args: WorkerArgs, site: &Site) -> Result<()> {
    if args.attached {
        site.stop.set_after(local_workers::parent_gone(), &site.runtime);
    } else if let Some(time) = time_to_work() {
        site.stop.set_after(async move { tokio::time::sleep(time).await }, &site.runtime);
    }
    let slots = args.slots.map_or_else(local_workers::cores, NonZeroUsize::get);
    if let Some(processes) = args.processes {
        let (checkpoint_seconds, grace) = (Some(args.checkpoint_seconds), DRAIN_LIMIT + Duration::from_secs(2));
        let crew = Crew {
            processes: processes.get(),
            slots,
            device: args.device,
            serves_llm: args.llm || args.device == Device::Cuda,
            checkpoint_seconds,
            grace,
            replace_all: false,
        };
        let mut workers = LocalWorkers::start(site, crew)?;
        return site.wait_for(workers.all_gone())?;
    }
    let config = Config {
        name: format!("pid {} on {}", process::id(), env::var("SLURMD_NODENAME").unwrap_or_else(|_| host_name())),
        slots,
        cpu: cpu_name(),
        gpu: (args.device == Device::Cuda).then(gpu_name).transpose()?,
        release_gpu,
        serves_llm: args.llm || (args.device == Device::Cuda && !args.attached),
        slurm_job: env::var("SLURM_JOB_ID").ok(),
        checkpoint_every: Duration::from_secs(args.checkpoint_seconds),
    };
    // It never creates the store: one that is missing may only be unmounted.
    let store = site.awaited_store(Site::existing_store, ORPHAN_LIMIT)?;
    Ok(site.runtime.block_on(twinset_worker::work(store, STUDIES, config, site.stop.wait()))?)
}
