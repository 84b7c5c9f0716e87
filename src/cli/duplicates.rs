//! The flags of `train`, `check` and `dedupe`. What is serialised reaches the study as its options.

use std::path::PathBuf;

use clap::{
    Args,
    builder::{PathBufValueParser, TypedValueParser},
};
use serde::Serialize;

use super::{Device, LocalArgs, ModelArgs};

/// A Slurm job may read the file from another folder.
fn absolute() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(std::path::absolute)
}

fn mapping(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(holds, name)| (holds.trim().into(), name.into())).ok_or("write it as title=name")
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("it must be above 0, and at most 1")
}

#[derive(Args, Serialize)]
pub struct TrainArgs {
    /// A catalog's folder, or a table of listings with a column `label` or with --pairs
    #[arg(value_name = "CATALOG", value_parser = absolute())]
    pub items: PathBuf,
    /// The model file to write
    #[arg(long, value_name = "MODEL", value_parser = absolute())]
    pub out: PathBuf,
    #[arg(long, visible_alias = "methods", default_value = "matcher", value_parser = ["matcher", "attention"])]
    method: String,
    /// Labelled pairs: item1, item2, label. It may be given several times; a later file overrules an earlier one
    #[arg(long, value_name = "FILE", value_parser = absolute())]
    pairs: Vec<PathBuf>,
    /// The pairs that set the thresholds [default: a fifth of --pairs]
    #[arg(long, value_name = "FILE", requires = "pairs", value_parser = absolute())]
    val_pairs: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub shared: SharedArgs,
}

#[derive(Args, Serialize)]
pub struct CheckArgs {
    /// A table of listings. The more of the catalog it holds, the better the matcher judges
    #[arg(value_parser = absolute())]
    pub items: PathBuf,
    /// A table with a group on each row: item1, item2, …
    #[arg(value_parser = absolute())]
    groups: PathBuf,
    /// Gets the columns i, score, pred, item1, item2 and reason
    #[arg(long, value_name = "FILE.csv", value_parser = absolute())]
    pub out: PathBuf,
    /// What `train` wrote [default: a matcher that needs no labels]
    #[arg(long, value_parser = absolute())]
    model: Option<PathBuf>,
    /// Use the threshold that had this precision on validation [default: the one with the best F1]
    #[arg(long, value_name = "P", requires = "model", value_parser = share)]
    precision: Option<f64>,
    /// Whose threshold to use, such as 5 or hard_5 [default: the validation groups that these are most like]
    #[arg(long)]
    kind: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub shared: SharedArgs,
}

#[derive(Args, Serialize)]
pub struct DedupeArgs {
    /// A table of listings
    #[arg(value_parser = absolute())]
    pub items: PathBuf,
    /// Gets the columns itemId and cluster, and with --against also table
    #[arg(long, value_name = "FILE.csv", value_parser = absolute())]
    pub out: PathBuf,
    /// What `train` wrote [default: a matcher that needs no labels]
    #[arg(long, value_parser = absolute())]
    model: Option<PathBuf>,
    /// An earlier result. Its listings keep their clusters, and the others join those or get new ones
    #[arg(long, value_name = "FILE.csv", value_parser = absolute())]
    previous: Option<PathBuf>,
    /// Also write a page on which to decide doubtful pairs
    #[arg(long, value_name = "FILE.html", value_parser = absolute())]
    pub review: Option<PathBuf>,
    /// The mean chance at which two clusters merge; higher is stricter [default: the best on validation]
    #[arg(long, value_name = "P", value_parser = share)]
    threshold: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub shared: SharedArgs,
}

#[derive(Args, Serialize)]
pub struct SharedArgs {
    /// A second table. Only pairs across the two are looked for
    #[arg(long, value_name = "TABLE", value_parser = absolute())]
    against: Option<PathBuf>,
    /// Other names for id, title, description, image, price, market, colour, department and label
    #[arg(long, value_delimiter = ',', value_name = "id=sku,title=name", value_parser = mapping)]
    columns: Vec<(String, String)>,
    /// Where the second table's names differ from the first's
    #[arg(long, value_delimiter = ',', value_name = "title=name", requires = "against", value_parser = mapping)]
    against_columns: Vec<(String, String)>,
    /// The columns of ids in a file of pairs or groups [default: item1, item2, …; ltable_id, rtable_id; or id1, id2]
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pair_columns: Vec<String>,
    /// A study file [default: the study.toml beside the listings, if there is one]
    #[arg(long, value_name = "FILE.toml", value_parser = absolute())]
    pub settings: Option<PathBuf>,
    /// Run as Slurm jobs, with the settings under `[slurm]` in the study file
    #[arg(long, conflicts_with = "local_workers")]
    pub slurm: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub models: ModelArgs,
    /// Where models run [default: cpu; with --slurm, cuda if the study file asks for GPUs]
    #[arg(long, value_enum)]
    #[serde(skip)]
    pub device: Option<Device>,
    #[command(flatten)]
    #[serde(skip)]
    pub local: LocalArgs,
}
