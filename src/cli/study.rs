//! The flags that choose a study and override its settings.

use std::path::PathBuf;

use clap::Args;

use super::Device;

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
    /// For graphs: results go to DIR, or with --test_path to DIR/SET. Predicting alone reads the models there, and writes DIR/SET_predicted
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
