//! What each command does.

use std::{
    env,
    io::Write,
    num::NonZeroUsize,
    os::unix::process::CommandExt,
    path::{Path, PathBuf, absolute},
    process,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use jiff::ZonedDateTime;
use serde_json::json;
use tokio::runtime::Runtime;
use twinset_common::{Request, Store};
use twinset_studies::{STUDIES, cpu_name, folder_or_hub_name, gpu_name};

use crate::{
    cli::{Cli, Command, Device, EmbedArgs, RunArgs, WorkerArgs},
    local_workers, output,
    progress::tell,
    session::{Session, stop_signal},
};

pub fn execute(Cli { store, command }: Cli) -> Result<()> {
    if let Command::Worker(_) = command {
        tune_libraries()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = match command {
        Command::Run(args) => run(*args, &store, &runtime),
        Command::Embed(args) => embed(args, &store, &runtime),
        Command::Worker(args) => work(args, &store, &runtime),
    };
    // A read of standard input cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    result
}

/// Starts this process again with the settings that its libraries read only from the environment.
fn tune_libraries() -> Result<()> {
    // Candle's element-wise threads spin while they wait, on cores that other tasks need; and the
    // allocator would hand back memory that the next layer asks for again.
    let tuning = [("CANDLE_NUM_THREADS", "1"), ("MIMALLOC_PURGE_DELAY", "10000")];
    let unset: Vec<_> = tuning.into_iter().filter(|(name, _)| env::var_os(name).is_none()).collect();
    if unset.is_empty() {
        return Ok(());
    }
    Err(process::Command::new(env::current_exe()?).args(env::args_os().skip(1)).envs(unset).exec().into())
}

/// A model named in a flag is relative to the working folder, not to the study file.
fn model(name: &str) -> String {
    folder_or_hub_name(name, |path| absolute(path).unwrap_or_else(|_| path.into()))
}

fn run(args: RunArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let started = ZonedDateTime::now();
    let reserved = args.out.is_none().then(|| output::Reserved::new(&started)).transpose()?;
    let out = absolute(args.out.or(reserved.as_ref().map(|reserved| reserved.0.clone())).unwrap_or_default())?;
    output::check_folder(&out)?;
    let path = |path: &Option<PathBuf>| {
        path.as_ref()
            .map(|path| anyhow::Ok(absolute(path)?.to_str().context("a path is not UTF-8")?.to_string()))
            .transpose()
    };
    let overrides = json!({
        "methods": args.methods, "seeds": args.seeds, "protocol": args.protocol, "leave_out": args.leave_out,
        "text_model": args.text_model.as_deref().map(model), "image_model": args.image_model.as_deref().map(model),
        "group_sizes": args.group_sizes, "custom_splits": args.no_custom.then_some(false),
        "n_thresholds": args.n_thresholds, "data_dir": path(&args.data_dir)?, "model_dir": path(&args.model_dir)?,
    });
    let source = args.source.or(args.data_dir).context("name a study file or a data folder")?;
    let request = Request { source, overrides, device: args.local.device.into(), out: out.clone() };
    let finished = Session::open(store, args.local, runtime)?.complete(&args.study, request, |store, merged| {
        let mut record = merged.record.clone();
        record["twinset"] = json!(env!("CARGO_PKG_VERSION"));
        record["study"] = json!(args.study);
        record["started"] = json!(started.timestamp().to_string());
        record["seconds"] = json!(ZonedDateTime::now().duration_since(&started).as_millis() as f64 / 1e3);
        output::write_folder(store, &merged.files, record, &out)
    })?;
    // A closed pipe, as under `head`, is no reason to fail.
    write!(std::io::stdout(), "{}", finished.table).ok();
    tell(format_args!("\nResults: {}", out.display()));
    if !finished.failures.is_empty() {
        bail!("the results are incomplete, because these tasks failed:\n  {}", finished.failures.join("\n  "));
    }
    Ok(())
}

fn embed(args: EmbedArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let out = absolute(&args.out)?;
    output::check_file(&out)?;
    let overrides = json!({ "column": args.column, "model": model(&args.model), "encoding": args.encoding });
    let request = Request { source: args.table, overrides, device: args.local.device.into(), out: out.clone() };
    let finished = Session::open(store, args.local, runtime)?.complete("embed", request, |store, merged| {
        merged.files.values().try_for_each(|vectors| output::write_file(store, *vectors, &out))
    })?;
    tell(format_args!("{}: {}", args.out.display(), finished.table.trim_end()));
    Ok(())
}

fn work(args: WorkerArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let config = twinset_worker::Config {
        name: format!("pid {}", process::id()),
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
