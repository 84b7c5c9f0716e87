//! The `twinset` command.

mod cli;
mod commands;
mod local_workers;
mod output;
mod progress;
mod session;
mod site;
mod stop;

use std::process::ExitCode;

use clap::Parser;

/// The kernels take and free megabytes for every layer, which glibc would return to the system each time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The shell's convention for a command ended by Ctrl-C.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    progress::start_logging();
    match commands::execute(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<stop::Interrupted>() => {
            progress::tell(error);
            ExitCode::from(INTERRUPTED)
        }
        Err(error) => {
            progress::tell(format_args!("error: {error:#}"));
            let is_unfit = matches!(error.downcast_ref(), Some(twinset_worker::Error::Unfit(_)));
            if is_unfit { ExitCode::from(local_workers::UNFIT) } else { ExitCode::FAILURE }
        }
    }
}
