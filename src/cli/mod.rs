//! Commands and flags.

mod duplicates;
mod study;

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use duplicates::{CheckArgs, DedupeArgs, SharedArgs, TrainArgs};
pub use study::{GroupArgs, ModelArgs, StudyArgs};

/// Runs machine-learning studies on product data, and loses no work when something fails.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done; 1 an error or an incomplete result; 2 a wrong flag; 3 a worker cannot run its vLLM server; 130 interrupted.\n\
                  Results go to standard output, and all else to standard error."
)]
pub struct Cli {
    /// Where inputs, results and checkpoints are kept: a folder, or s3://bucket/prefix
    #[arg(
        long,
        global = true,
        env = "TWINSET_STORE",
        default_value = ".twinset",
        visible_alias = "cache-dir",
        value_name = "STORE"
    )]
    pub store: PathBuf,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Look at a data folder, and write a commented study file for it
    #[command(after_help = "Example:\n  twinset init my-catalog")]
    Init(InitArgs),
    /// Check the store, models, data, GPU, cluster and server that a study needs
    #[command(after_help = "Example:\n  twinset doctor data/example")]
    Doctor(Box<StudyArgs>),
    /// Run a study here, print its table and write its result folder
    #[command(
        after_help = "Examples:\n  twinset run data/example --seeds 3\n  twinset run data/size-fit --study size-fit"
    )]
    Run(Box<RunArgs>),
    /// Put every listing of a table in a cluster with its duplicates
    #[command(after_help = "Example:\n  twinset dedupe items.csv --out clusters.csv --review review.html")]
    Dedupe(Box<DedupeArgs>),
    /// Say of each group of listings whether it holds a duplicate, which, and why
    #[command(
        after_help = "Example:\n  twinset check items.csv groups.csv --model shop.model --precision 0.95 --out checked.csv"
    )]
    Check(Box<CheckArgs>),
    /// Train a model for `dedupe` and `check`, from products or from labelled pairs
    #[command(
        after_help = "Examples:\n  twinset train data/example --out shop.model\n  twinset train items.csv --pairs decisions.csv --out shop.model"
    )]
    Train(Box<TrainArgs>),
    /// Embed one column of a table, as a .npy matrix with a row for each row
    #[command(after_help = "Example:\n  twinset embed items.csv --column title --out titles.npy")]
    Embed(EmbedArgs),
    /// Have a language model judge each group, without and with reasoning
    #[command(
        after_help = "Example:\n  twinset llm data/example --base-url http://localhost:8000/v1 --model NAME --max-rows 100"
    )]
    Llm(Box<LlmArgs>),
    /// Print F1 from group-validity results, from a language model's run_N/*.jsonl, or from files of pairs
    #[command(
        after_help = "Examples:\n  twinset evaluate results/first results/second\n  twinset evaluate pairs.csv --gold data/paraphrase/test_pairs.csv"
    )]
    Evaluate(EvaluateArgs),
    /// Show what a study would compute, what the store has already, and why
    #[command(after_help = "Example:\n  twinset plan data/example --seeds 20")]
    Plan(Box<StudyArgs>),
    /// Queue a study for the store's coordinator, and print its id
    #[command(after_help = "Example:\n  twinset submit data/example --wait")]
    Submit(Box<SubmitArgs>),
    /// Run a study as Slurm jobs, with the settings under `[slurm]` in its file
    #[command(after_help = "Example:\n  twinset slurm study.toml --dry-run")]
    Slurm(Box<SlurmArgs>),
    /// Copy a study's pretrained models into the store, for nodes without internet
    #[command(after_help = "Example:\n  twinset fetch data/example")]
    Fetch(Box<StudyArgs>),
    /// Show the coordinator, its workers and Slurm jobs, and the latest studies
    #[command(after_help = "Example:\n  twinset status --json")]
    Status(StatusArgs),
    /// Stop a study. What it has computed stays in the store
    #[command(after_help = "Example:\n  twinset cancel 3f9a")]
    Cancel {
        /// Its id, or the start of it [default: the one queued study]
        id: Option<String>,
    },
    /// Write a finished study's result folder
    #[command(after_help = "Example:\n  twinset results --out latest")]
    Results {
        /// Its id, or the start of it [default: the latest study]
        id: Option<String>,
        /// The result folder [default: results/TIMESTAMP]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Remove from the store what no recent or unfinished study uses
    #[command(after_help = "Example:\n  twinset gc --older-than 30days --dry-run")]
    Gc(GcArgs),
    /// Schedule the store's studies, once it has no other coordinator
    #[command(after_help = "Example:\n  twinset coordinator --store /shared/store")]
    Coordinator(CoordinatorArgs),
    /// Work for the store's coordinator. `run` and `embed` start their own workers
    #[command(after_help = "Example:\n  twinset worker --store /shared/store --device cuda")]
    Worker(WorkerArgs),
    /// Print a script that makes a shell complete Twinset's commands and flags
    #[command(after_help = "Example:\n  twinset completions bash >> ~/.bash_completion")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct InitArgs {
    #[arg(default_value = ".")]
    pub folder: PathBuf,
    /// The study that it is for [default: the one that its files suit]
    #[arg(long, value_name = "NAME")]
    pub study: Option<String>,
    /// The file to write [default: study.toml in the folder]
    #[arg(long, value_name = "FILE.toml")]
    pub out: Option<PathBuf>,
    /// The tables' encoding
    #[arg(long, default_value = "utf-8")]
    pub encoding: String,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub study: StudyArgs,
    /// The result folder [default: results/TIMESTAMP]
    #[arg(long, visible_alias = "output", value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub local: LocalArgs,
}

#[derive(Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    pub study: StudyArgs,
    /// Stay to show progress, and write the result folder
    #[arg(long)]
    pub wait: bool,
    /// The result folder [default: results/TIMESTAMP]
    #[arg(long, value_name = "DIR", requires = "wait")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct SlurmArgs {
    #[command(flatten)]
    pub study: StudyArgs,
    /// The result folder, which the coordinator job writes [default: results/TIMESTAMP]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print the sbatch scripts, and submit nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Read no data on this machine [default: only if that takes over 25 s]
    #[arg(long)]
    pub intake_in_job: bool,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct StatusArgs {
    /// Print it as JSON
    #[arg(long)]
    pub json: bool,
    /// Print only the token, which opens the page and the metrics
    #[arg(long)]
    pub token: bool,
    /// Print only the coordinator's certificate
    #[arg(long)]
    pub certificate: bool,
}

#[derive(Args)]
pub struct GcArgs {
    /// Studies that ended longer ago keep only their result folders, such as 12h or 0s
    #[arg(long, default_value = "7days", value_name = "AGE")]
    pub older_than: humantime::Duration,
    /// Remove those studies altogether, unless they ended in the last 5 minutes
    #[arg(long)]
    pub forget: bool,
    /// Only count
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// The interface to listen on; the port is a free one
    #[arg(long, env = "TWINSET_LISTEN", default_value = "0.0.0.0", value_name = "IP")]
    pub listen: IpAddr,
    /// The name that workers reach it by [default: the interface's address, or for all interfaces this host's name]
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// The name and folder of the chain of Slurm jobs that this process belongs to
    #[arg(long, hide = true, num_args = 2)]
    pub slurm_chain: Vec<String>,
}

#[derive(Args)]
pub struct LlmArgs {
    /// The reasoning modes
    #[arg(long, value_delimiter = ',', num_args = 1.., value_parser = ["none", "low"], default_values = ["none", "low"], conflicts_with = "methods")]
    pub modes: Vec<String>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct EvaluateArgs {
    /// Result folders, or folders that hold run_N. With --gold, files of id1,id2
    #[arg(required = true, value_name = "PATH")]
    pub folders: Vec<PathBuf>,
    /// The true pairs, as id1,id2
    #[arg(long, value_name = "FILE")]
    pub gold: Option<PathBuf>,
    #[command(flatten)]
    pub groups: GroupArgs,
}

#[derive(Args)]
pub struct EmbedArgs {
    /// A CSV file with a header
    pub table: PathBuf,
    /// The column of texts or, for an image model, of paths relative to the table
    #[arg(long, value_name = "NAME")]
    pub column: String,
    /// A text or image model, by hub name or folder
    #[arg(long, default_value = "sentence-transformers/LaBSE")]
    pub model: String,
    #[arg(long, value_name = "FILE.npy")]
    pub out: PathBuf,
    /// The table's encoding
    #[arg(long, default_value = "utf-8")]
    pub encoding: String,
    /// Where models run
    #[arg(long, value_enum, default_value_t)]
    pub device: Device,
    #[command(flatten)]
    pub local: LocalArgs,
}

#[derive(Args, Clone, Copy)]
pub struct LocalArgs {
    /// How many worker processes share this machine's cores; 0 leaves the work to `twinset worker` [default: 1, or one for each GPU in use]
    #[arg(long, value_name = "N")]
    pub local_workers: Option<usize>,
}

#[derive(Args)]
pub struct WorkerArgs {
    /// How many tasks to run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroUsize>,
    /// Share the slots, and the GPUs in CUDA_VISIBLE_DEVICES, between this many workers, and replace any that crashes
    #[arg(long, value_name = "N")]
    pub processes: Option<NonZeroUsize>,
    /// With `cuda`, also take the tasks that need a GPU
    #[arg(long, value_enum, default_value_t)]
    pub device: Device,
    /// Also run a vLLM server, for studies that need one [default: with --device cuda]
    #[arg(long)]
    pub llm: bool,
    /// The longest that training goes without a checkpoint
    #[arg(long, env = "TWINSET_CHECKPOINT_SECONDS", default_value_t = 20, value_name = "SECONDS")]
    pub checkpoint_seconds: u64,
    /// Stop when standard input closes, as it does when the command that started this worker ends
    #[arg(long, hide = true)]
    pub attached: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Device {
    #[default]
    Cpu,
    Cuda,
}

impl Device {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
        }
    }
}

impl From<Device> for twinset_common::Resource {
    fn from(device: Device) -> Self {
        match device {
            Device::Cpu => Self::Cpu,
            Device::Cuda => Self::Gpu,
        }
    }
}
