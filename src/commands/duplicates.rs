//! `train`, `check` and `dedupe`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use twinset_common::Request;

use super::{
    slurm::{self, Submitting},
    start::{model_overrides, run_here},
};
use crate::{
    cli::{CheckArgs, DedupeArgs, SharedArgs, TrainArgs},
    output::Destination,
    site::Site,
};

pub fn train(args: TrainArgs, site: &Site) -> Result<()> {
    start("train", &args, &args.items, &args.shared, [("model", &args.out)], site)
}

pub fn check(args: CheckArgs, site: &Site) -> Result<()> {
    start("check", &args, &args.items, &args.shared, [("groups.csv", &args.out)], site)
}

pub fn dedupe(args: DedupeArgs, site: &Site) -> Result<()> {
    ensure!(args.review.as_ref() != Some(&args.out), "--out and --review name the same file");
    let files = args.review.iter().map(|page| ("review.html", page)).chain([("clusters.csv", &args.out)]);
    start("dedupe", &args, &args.items, &args.shared, files, site)
}

fn start<'a>(
    study: &str,
    options: &impl Serialize,
    items: &Path,
    shared: &SharedArgs,
    files: impl IntoIterator<Item = (&'a str, &'a PathBuf)>,
    site: &Site,
) -> Result<()> {
    ensure!(items.exists(), "{}: there is no such file or folder", items.display());
    let folder = if items.is_dir() { items } else { items.parent().unwrap_or(items) };
    let mut overrides = model_overrides(&shared.models);
    overrides["job"] = serde_json::to_value(options)?;
    let request = Request::new(shared.settings.clone().unwrap_or(folder.into()), overrides);
    let claim = || Destination::files(files);
    if shared.slurm {
        return slurm::order(study, request, shared.device, Submitting::Usual, claim, site);
    }
    run_here(study, request, shared.device, shared.local, claim()?, site)
}
