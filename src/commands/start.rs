//! The commands that take a study in: `run`, `submit`, `plan` and `embed`.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::runtime::Runtime;
use twinset_common::{Request, StudyId, Submission};
use twinset_coordinator::survey;
use twinset_studies::{STUDIES, folder_or_hub_name};

use crate::{
    cli::{EmbedArgs, RunArgs, StudyArgs, SubmitArgs},
    output::{self, ResultFolder},
    progress::{print, tell},
    session::{Role, Session},
    signals::Interrupted,
};

/// A model named in a flag is relative to the working folder, not to the study file.
fn model(name: &str) -> String {
    folder_or_hub_name(name, |path| absolute(path).unwrap_or_else(|_| path.into()))
}

fn take_in(session: &mut Session, args: StudyArgs, out: Option<&ResultFolder>) -> Result<Submission> {
    let text = |path: &PathBuf| anyhow::Ok(absolute(path)?.to_str().context("a path is not UTF-8")?.to_string());
    let overrides = json!({
        "methods": args.methods, "seeds": args.seeds, "protocol": args.protocol, "leave_out": args.leave_out,
        "text_model": args.text_model.as_deref().map(model), "image_model": args.image_model.as_deref().map(model),
        "group_sizes": args.group_sizes, "custom_splits": args.no_custom.then_some(false),
        "n_thresholds": args.n_thresholds, "data_dir": args.data_dir.as_ref().map(text).transpose()?,
        "model_dir": args.model_dir.as_ref().map(text).transpose()?,
    });
    let source = args.source.or(args.data_dir).context("name a study file or a data folder")?;
    let out = out.map(|folder| folder.path.clone());
    session.take_in(&args.study, Request { source, overrides, device: args.device.into(), out })
}

fn finish(session: Session, id: StudyId, folder: &ResultFolder) -> Result<()> {
    let (merged, failures) = session.complete(id, |store, merged| folder.write(store, id, merged))?;
    folder.announce(&merged, &failures)
}

pub fn run(RunArgs { study, out, local }: RunArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let folder = ResultFolder::claim(out)?;
    let mut session = Session::open(store, Role::Host { workers: local.local_workers, device: study.device }, runtime)?;
    let submission = take_in(&mut session, study, Some(&folder))?;
    let id = session.store.submit(&submission)?;
    finish(session, id, &folder)
}

pub fn submit(SubmitArgs { study, wait, out }: SubmitArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let folder = wait.then(|| ResultFolder::claim(out)).transpose()?;
    let mut session = Session::open(store, Role::Guest, runtime)?;
    let submission = take_in(&mut session, study, folder.as_ref())?;
    let id = session.store.submit(&submission)?;
    session.store.enqueue(id)?;
    let Some(folder) = folder else {
        print(format_args!("{id}\n"));
        return Ok(());
    };
    tell(format_args!("Queued as {id}."));
    finish(session, id, &folder).map_err(|error| match error.is::<Interrupted>() {
        true => error.context(format!("No longer waiting. The study stays queued; `twinset cancel {id}` stops it.")),
        false => error,
    })
}

pub fn plan(args: StudyArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let mut session = Session::open(store, Role::Guest, runtime)?;
    let Submission { study, brief, .. } = take_in(&mut session, args, None)?;
    let stages = survey(&session.store, STUDIES.named(&study).map_err(anyhow::Error::msg)?, &brief)?;
    print(format_args!("{:<8}{:>8}{:>8}{:>8}\n", "stage", "tasks", "cached", "to run"));
    for stage in &stages {
        print(format_args!("{:<8}{:>8}{:>8}{:>8}\n", stage.name, stage.total, stage.done, stage.total - stage.done));
    }
    Ok(())
}

pub fn embed(args: EmbedArgs, store: &Path, runtime: &Runtime) -> Result<()> {
    let out = absolute(&args.out)?;
    output::check_file(&out)?;
    let overrides = json!({ "column": args.column, "model": model(&args.model), "encoding": args.encoding });
    let request = Request { source: args.table, overrides, device: args.device.into(), out: Some(out.clone()) };
    let mut session =
        Session::open(store, Role::Host { workers: args.local.local_workers, device: args.device }, runtime)?;
    let submission = session.take_in("embed", request)?;
    let id = session.store.submit(&submission)?;
    let (merged, _) = session.complete(id, |store, merged| {
        merged.files.values().try_for_each(|vectors| output::write_file(store, *vectors, &out))
    })?;
    tell(format_args!("{}: {}", args.out.display(), merged.table.trim_end()));
    Ok(())
}
