//! What each command does.

mod coordinator;
mod doctor;
mod duplicates;
mod gc;
mod init;
mod plan;
mod slurm;
mod slurm_job;
mod start;
mod status;
mod submitted;
mod worker;

use anyhow::Result;
use clap::CommandFactory;
use twinset_studies::{Evaluation, evaluate_pairs};

use crate::{
    cli::{Cli, Command, EvaluateArgs, GroupArgs},
    progress::print,
    site::Site,
    stop::{Interrupted, Stop},
};

pub fn execute(Cli { store, command }: Cli) -> Result<()> {
    if let Command::Worker(_) = command {
        worker::tune_libraries()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    // These have nothing to save, so a signal may end them at once.
    let stop = match command {
        Command::Status(_)
        | Command::Init(_)
        | Command::Evaluate(_)
        | Command::Cancel { .. }
        | Command::Results { .. } => Stop::default(),
        _ => Stop::on_signals(runtime.handle())?,
    };
    let site = Site { location: store, runtime: runtime.handle().clone(), stop };
    let is_service = matches!(command, Command::Coordinator(_) | Command::Worker(_));
    let result = match dispatch(command, &site) {
        Err(error) if is_service && error.is::<Interrupted>() => Ok(()),
        // A request that was waiting for the store gives up when the command is stopped.
        Err(error) if site.stop.is_set() && !error.is::<Interrupted>() => Err(Interrupted.into()),
        result => result,
    };
    // Other threads may be in the middle of a request, and would panic if the runtime ended before the process.
    std::mem::forget(runtime);
    result
}

fn dispatch(command: Command, site: &Site) -> Result<()> {
    match command {
        Command::Init(args) => init::init(args),
        Command::Doctor(args) => doctor::doctor(*args, site),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "twinset", &mut script);
            print(String::from_utf8(script)?);
            Ok(())
        }
        Command::Run(args) => start::run(*args, site),
        Command::Llm(args) => start::llm(*args, site),
        Command::Evaluate(EvaluateArgs { folders, gold: Some(gold), .. }) => {
            print(evaluate_pairs(&folders, &gold)?);
            Ok(())
        }
        Command::Evaluate(EvaluateArgs {
            folders,
            gold: None,
            groups: GroupArgs { data_dir, group_sizes, no_custom, max_rows },
        }) => {
            print(Evaluation { folders, data_dir, group_sizes, custom_splits: !no_custom, max_rows }.tables()?);
            Ok(())
        }
        Command::Train(args) => duplicates::train(*args, site),
        Command::Check(args) => duplicates::check(*args, site),
        Command::Dedupe(args) => duplicates::dedupe(*args, site),
        Command::Embed(args) => start::embed(args, site),
        Command::Submit(args) => start::submit(*args, site),
        Command::Fetch(args) => start::fetch(*args, site),
        Command::Plan(args) => plan::plan(*args, site),
        Command::Slurm(args) => slurm::launch(*args, site),
        Command::Status(args) => status::status(args, site),
        Command::Cancel { id } => submitted::cancel(id.as_deref(), site),
        Command::Results { id, out } => submitted::results(&site.existing_store()?, id.as_deref(), out),
        Command::Gc(args) => gc::collect(args, site),
        Command::Coordinator(args) => coordinator::coordinate(args, site),
        Command::Worker(args) => worker::work(args, site),
    }
}
