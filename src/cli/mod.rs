//! Commands and flags.

mod duplicates;

use std::{net::IpAddr, num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

pub use duplicates::{CheckArgs, DedupeArgs, SharedArgs, TrainArgs};

/// Runs machine-learning studies on product data, and loses no work when something fails.
#[derive(Parser)]
#[command(version)]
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
    /// Run a study here, print its table and write its result folder
    #[command(after_help = "Example:\n  twinset run data/example --seeds 3")]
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
    Plan(Box<StudyArgs>),
    /// Queue a study for the store's coordinator, and print its id
    Submit(Box<SubmitArgs>),
    /// Run a study as Slurm jobs, with the settings under [slurm] in its file
    #[command(after_help = "Example:\n  twinset slurm study.toml --dry-run")]
    Slurm(Box<SlurmArgs>),
    /// Copy a study's pretrained models into the store, for nodes without internet
    Fetch(Box<StudyArgs>),
    /// Show the coordinator, its workers and Slurm jobs, and the latest studies
    Status(StatusArgs),
    /// Stop a study. What it has computed stays in the store
    Cancel {
        /// Its id, or the start of it [default: the one queued study]
        id: Option<String>,
    },
    /// Write a finished study's result folder
    Results {
        /// Its id, or the start of it [default: the latest study]
        id: Option<String>,
        /// The result folder [default: results/<timestamp>]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Remove from the store what no recent or unfinished study uses
    Gc(GcArgs),
    /// Schedule the store's studies, once it has no other coordinator
    Coordinator(CoordinatorArgs),
    /// Work for the store's coordinator. `run` and `embed` start their own workers
    Worker(WorkerArgs),
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub study: StudyArgs,
    /// The result folder [default: results/<timestamp>]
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
    /// The result folder [default: results/<timestamp>]
    #[arg(long, value_name = "DIR", requires = "wait")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct SlurmArgs {
    #[command(flatten)]
    pub study: StudyArgs,
    /// The result folder, which the coordinator job writes [default: results/<timestamp>]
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
pub struct StudyArgs {
    /// A study file (TOML) or a data folder
    #[arg(value_name = "STUDY", required_unless_present_any = ["data_dir", "test_path"])]
    pub source: Option<PathBuf>,
    /// group-validity, paraphrase, value-grouping, size-fit or graphs
    #[arg(long, default_value = "group-validity", value_name = "NAME")]
    pub study: String,
    /// For group-validity, any of random, cosine, projection, attention, cross-encoder, llm-none, llm-low, matcher [default: the first four; for other studies, all of theirs]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub methods: Option<Vec<String>>,
    /// The repeats of every method [default: 10 for group-validity, else 3]
    #[arg(long, visible_alias = "n-runs", value_name = "N")]
    pub seeds: Option<u32>,
    /// `default`, or `original` for the original study's thresholds and batch
    #[arg(long, value_name = "NAME")]
    pub protocol: Option<String>,
    #[command(flatten)]
    pub models: ModelArgs,
    /// A cross-encoder, by hub name or folder [default: the study's own]
    #[arg(long, value_name = "MODEL")]
    pub cross_encoder_model: Option<String>,
    #[command(flatten)]
    pub groups: GroupArgs,
    /// Try this many even thresholds [default: as the protocol says]
    #[arg(long, value_name = "N")]
    pub n_thresholds: Option<usize>,
    /// Score the models that an earlier run saved there, without training
    #[arg(long, value_name = "DIR")]
    pub model_dir: Option<PathBuf>,
    /// An OpenAI-compatible endpoint, in place of the workers' own vLLM servers. Its key comes from TWINSET_LLM_API_KEY or OPENAI_API_KEY
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The language model [default: google/gemma-4-26b-a4b-it]
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The most calls in flight to one server [default: as many as it takes, up to 4096]
    #[arg(long, value_name = "N")]
    pub workers: Option<usize>,
    /// Where models run [default: cpu; for `slurm`, cuda if the study file asks for GPUs]
    #[arg(long, value_enum)]
    pub device: Option<Device>,
    #[command(flatten)]
    pub graphs: GraphArgs,
}

#[derive(Args)]
pub struct GraphArgs {
    /// For graphs: the one test file to predict
    #[arg(long = "test_path", alias = "test-path", value_name = "FILE")]
    pub test_path: Option<PathBuf>,
    /// For graphs: its training file. Without it, nothing is trained
    #[arg(long = "train_path", alias = "train-path", value_name = "FILE", requires = "test_path")]
    pub train_path: Option<PathBuf>,
    /// For graphs: a .model file to start from, in place of pretraining
    #[arg(long = "external_pretrained_model", alias = "external-pretrained-model", value_name = "FILE")]
    pub pretrained: Option<PathBuf>,
    /// For graphs: results go to DIR/<set>. Predicting alone reads the models there, and writes DIR/<set>_predicted
    #[arg(long = "base_output_dir", alias = "base-output-dir", value_name = "DIR")]
    pub base_output_dir: Option<PathBuf>,
}

impl GraphArgs {
    /// What `--base_output_dir` comes to: the result folder, and any folder of models to predict with.
    pub fn folders(&self) -> (Option<PathBuf>, Option<PathBuf>) {
        let (Some(base), Some(test)) = (&self.base_output_dir, &self.test_path) else {
            return (self.base_output_dir.clone(), None);
        };
        let set = twinset_studies::set_of(&std::path::absolute(test).unwrap_or_else(|_| test.clone()));
        match self.train_path {
            Some(_) => (Some(base.join(set)), None),
            None => (Some(base.join(format!("{set}_predicted"))), self.pretrained.is_none().then(|| base.join(set))),
        }
    }
}

#[derive(Args)]
pub struct ModelArgs {
    /// A sentence-transformers model, by hub name or folder [default: sentence-transformers/LaBSE]
    #[arg(long, value_name = "MODEL")]
    pub text_model: Option<String>,
    /// A CLIP or DINOv2 model, by hub name or folder [default: patrickjohncyh/fashion-clip]
    #[arg(long, value_name = "MODEL")]
    pub image_model: Option<String>,
    /// What not to read: title, description, image, price, market, colour or department
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub leave_out: Option<Vec<String>>,
    /// The tables' encoding, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
}

#[derive(Args)]
pub struct GroupArgs {
    /// The catalog's folder [default: the study file's]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// The sizes of group to score [default: 5 6 7 8 9 10]
    #[arg(long, value_delimiter = ',', num_args = 1.., value_name = "N")]
    pub group_sizes: Option<Vec<usize>>,
    /// Skip the hard and category splits
    #[arg(long)]
    pub no_custom: bool,
    /// Score only the first groups of each split
    #[arg(long, value_name = "N")]
    pub max_rows: Option<usize>,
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
