//! What each command does.

mod serve;
mod start;
mod submitted;

use std::path::Path;

use anyhow::Result;
use tokio::runtime::Runtime;
use twinset_common::Store;

use crate::cli::{Cli, Command};

pub fn execute(Cli { store, command }: Cli) -> Result<()> {
    if let Command::Worker(_) = command {
        serve::tune_libraries()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = dispatch(command, &store, &runtime);
    // A read of standard input cannot be cancelled, so do not wait for it.
    runtime.shutdown_background();
    result
}

fn dispatch(command: Command, store: &Path, runtime: &Runtime) -> Result<()> {
    let existing = || Store::open_existing(store, runtime.handle().clone());
    match command {
        Command::Run(args) => start::run(*args, store, runtime),
        Command::Embed(args) => start::embed(args, store, runtime),
        Command::Plan(args) => start::plan(*args, store, runtime),
        Command::Submit(args) => start::submit(*args, store, runtime),
        Command::Status { json } => submitted::status(&existing()?, json, runtime),
        Command::Cancel { id } => submitted::cancel(&existing()?, id.as_deref()),
        Command::Results { id, out } => submitted::results(&existing()?, id.as_deref(), out),
        Command::Coordinator { listen, advertise } => serve::coordinate(listen, advertise, store, runtime),
        Command::Worker(args) => serve::work(args, store, runtime),
    }
}
