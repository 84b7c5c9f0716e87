//! The long-lived commands: `coordinator` and `worker`.

use std::{env, net::IpAddr, num::NonZeroUsize, os::unix::process::CommandExt, path::Path, process, time::Duration};

use anyhow::Result;
use tokio::runtime::Runtime;
use twinset_common::Store;
use twinset_coordinator::{Coordinator, Error, Listen, Owner, Succession};
use twinset_studies::{STUDIES, cpu_name, gpu_name};

use crate::{
    cli::{Device, WorkerArgs},
    local_workers,
    signals::stop_signal,
};

const LOOK_AGAIN: Duration = Duration::from_millis(500);

fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Owns the store whenever nobody else does, until it is told to stop.
pub fn coordinate(interface: IpAddr, advertise: Option<String>, store: &Path, runtime: &Runtime) -> Result<()> {
    let listen = Listen { interface, host: advertise.or_else(|| interface.is_unspecified().then(host_name)) };
    let (store, mut stop) = (Store::open(store, runtime.handle().clone())?, Box::pin(stop_signal(runtime)?));
    let (mut succession, mut coordinator, mut told) = (Succession::default(), None, false);
    loop {
        coordinator = coordinator.filter(Coordinator::owns_the_store);
        if coordinator.is_none() {
            let started = succession.look(&store).map_err(Error::from).and_then(|owner| match owner {
                Owner::Vacant { next_epoch } => {
                    Coordinator::start(&store, STUDIES, next_epoch, &listen, runtime.handle())
                }
                Owner::Present(_) => Ok(None),
            });
            match started {
                Ok(Some(started)) => {
                    tracing::info!(target: "twinset::notice", "Coordinating at {}.", started.endpoint.address);
                    coordinator = Some(started);
                }
                Ok(None) if std::mem::replace(&mut told, true) => {}
                Ok(None) => tracing::info!(target: "twinset::notice", "The store has a coordinator; standing by."),
                Err(Error::Store(error)) => tracing::warn!("{error}"),
                Err(error) => return Err(error.into()),
            }
        }
        if runtime.block_on(async { tokio::time::timeout(LOOK_AGAIN, &mut stop).await }).is_ok() {
            return Ok(());
        }
    }
}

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

pub fn work(args: WorkerArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let config = twinset_worker::Config {
        name: format!("pid {} on {}", process::id(), host_name()),
        slots: args.slots.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get),
        cpu: cpu_name(),
        gpu: (args.device == Device::Cuda).then(gpu_name).transpose()?,
        checkpoint_every: Duration::from_secs(args.checkpoint_seconds),
    };
    let (store, signal) = (Store::open(store, runtime.handle().clone())?, stop_signal(runtime)?);
    let stop = async {
        tokio::select! {
            () = signal => {}
            () = local_workers::parent_gone(), if args.attached => {}
        }
    };
    Ok(runtime.block_on(twinset_worker::work(store, STUDIES, config, stop))?)
}
