//! The engine alone, on tasks that do nothing or sleep. `bench/overhead.py` runs this beside its peers.
//!
//! The coordinator and the workers share this process, so that the store can be in memory. They still talk
//! gRPC over TLS, each worker on a connection of its own.

use std::{
    net::Ipv4Addr,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::{Value, json};
use twinset_common::{
    Blocked, Failure, Merged, Planner, Request, Store, Studies, Study, StudyId, Submission, Task, TaskContext,
};
use twinset_coordinator::{Coordinator, Listen, overview::Overview};
use twinset_proto::{LookRequest, WatchRequest};
use twinset_worker::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    /// A folder or s3://…, which may hold some of the tasks already [default: in memory]
    #[arg(long)]
    store: Option<PathBuf>,
    #[arg(long, default_value_t = 20_000)]
    tasks: u32,
    #[arg(long, default_value_t = 0.0)]
    sleep: f64,
    #[arg(long, default_value_t = 2)]
    workers: usize,
    #[arg(long, default_value_t = 4)]
    slots: usize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Chores;

impl Study for Chores {
    fn name(&self) -> &'static str {
        "chores"
    }

    fn take_in(&self, request: &Request, _: &Store) -> Result<Value, Failure> {
        Ok(request.overrides.clone())
    }

    fn plan(&self, brief: &Value, planner: &mut Planner) -> Result<Merged, Blocked> {
        let (tasks, sleep): (u32, f64) = serde_json::from_value(brief.clone())?;
        planner.announce("chores", Value::Null, tasks as usize);
        let chore = |at| Task::new("chore", 1, json!([at, sleep])).shown_as("chores", format!("chore {at}"));
        planner.need_all((0..tasks).map(chore)).map(|_| Merged::default())
    }

    fn run(&self, context: &dyn TaskContext) -> Result<Value, Failure> {
        let (_, sleep): (u32, f64) = context.task().params()?;
        std::thread::sleep(Duration::from_secs_f64(sleep));
        Ok(Value::Null)
    }
}

const STUDIES: Studies = Studies(&[&Chores]);

fn peak_megabytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

fn main() -> Result<()> {
    let (args, runtime) = (Args::parse(), tokio::runtime::Runtime::new()?);
    let handle = runtime.handle();
    let store = args.store.map_or(Ok(Store::in_memory(handle.clone())), |store| Store::open(&store, handle.clone()))?;
    let listen = Listen { interface: Ipv4Addr::LOCALHOST.into(), host: None };
    let coordinator = Coordinator::start(&store, STUDIES, store.highest_epoch()? + 1, &listen, handle)?;
    let owner = &coordinator.as_ref().context("the store has another coordinator")?.endpoint;
    for at in 0..args.workers {
        let (name, cpu, checkpoint_every) = (at.to_string(), String::new(), Duration::MAX);
        let config = Config {
            name,
            slots: args.slots,
            cpu,
            gpu: None,
            release_gpu: || {},
            serves_llm: false,
            slurm_job: None,
            checkpoint_every,
        };
        runtime.spawn(twinset_worker::work(store.clone(), STUDIES, config, std::future::pending()));
    }
    let mut client = runtime.block_on(twinset_proto::connect(&owner.address, &owner.certificate, &owner.token))?;
    let mut joined = 0;
    while joined < args.workers {
        std::thread::sleep(Duration::from_millis(50));
        let seen = runtime.block_on(client.look(LookRequest {}))?.into_inner();
        joined = serde_json::from_str::<Overview>(&seen.text)?.workers.len();
    }

    let (start, id, brief) = (Instant::now(), StudyId::random(), json!([args.tasks, args.sleep]));
    store.submit(id, &Submission { study: Chores.name().into(), brief, time: SystemTime::now() })?;
    let (planned, last) = runtime.block_on(async {
        let mut updates =
            client.watch(WatchRequest { study_id: id.to_string(), damaged: Vec::new() }).await?.into_inner();
        let mut planned = None;
        loop {
            let update = updates.message().await?.context("the coordinator went away")?;
            let planned = *planned.get_or_insert(start.elapsed());
            if update.ended {
                return anyhow::Ok((planned, update.stages));
            }
        }
    })?;
    let (seconds, stage) = (start.elapsed().as_secs_f64(), last.first().context("the study has no stage")?);
    ensure!(stage.done == args.tasks, "only {} tasks committed", stage.done);
    let (planned, cached, megabytes) = (planned.as_secs_f64(), stage.cached, peak_megabytes());
    println!("{}", json!({ "seconds": seconds, "planned": planned, "cached": cached, "megabytes": megabytes }));
    drop(coordinator);
    std::mem::forget(runtime);
    Ok(())
}
