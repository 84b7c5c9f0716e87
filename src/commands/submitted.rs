//! The commands about studies in the store: `status`, `cancel` and `results`. None needs a coordinator.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::ZonedDateTime;
use serde::Serialize;
use tokio::runtime::Runtime;
use twinset_common::{Outcome, Store, StudyId, Submission};
use twinset_coordinator::survey;
use twinset_proto::ListWorkersRequest;
use twinset_studies::STUDIES;

use crate::{
    output::ResultFolder,
    progress::{print, tell},
    session::merged,
};

/// Besides every queued study, `status` shows this many of the latest.
const LATEST: usize = 5;
const PATIENCE: Duration = Duration::from_secs(2);

/// The one study among `ids` whose id begins with `start`.
fn named(ids: impl IntoIterator<Item = StudyId>, start: &str, what: &str) -> Result<StudyId> {
    let found: Vec<String> = ids.into_iter().map(|id| id.to_string()).filter(|id| id.starts_with(start)).collect();
    match &found[..] {
        [id] => Ok(StudyId(id.parse()?)),
        [] => bail!("there is no {what}; `twinset status` lists the studies"),
        _ => bail!("name one of these studies: {}", found.join(", ")),
    }
}

fn by_id(store: &Store, start: &str) -> Result<StudyId> {
    named(store.submissions()?.into_iter().map(|(id, _)| id), start, &format!("study `{start}`"))
}

pub fn cancel(store: &Store, id: Option<&str>) -> Result<()> {
    let id = id.map_or_else(|| named(store.queued()?, "", "queued study"), |start| by_id(store, start))?;
    ensure!(store.outcome(id)?.is_none(), "the study {id} has ended already");
    store.cancel(id)?;
    tell(format_args!("Cancelled {id}."));
    Ok(())
}

pub fn results(store: &Store, id: Option<&str>, out: Option<PathBuf>) -> Result<()> {
    let latest = || Ok(store.submissions()?.pop().context("the store has no study")?.0);
    let id = id.map_or_else(latest, |start| by_id(store, start))?;
    ensure!(!store.is_cancelled(id)?, "the study {id} was cancelled");
    let outcome = store
        .outcome(id)?
        .with_context(|| format!("the study {id} has not ended; `twinset status` shows how far it is"))?;
    let ((merged, failures), folder) = (merged(outcome)?, ResultFolder::claim(out)?);
    folder.write(store, id, &merged)?;
    folder.announce(&merged, &failures)
}

#[derive(Default, Serialize)]
struct Status {
    /// The address of the coordinator, if one answers.
    coordinator: Option<String>,
    workers: Vec<WorkerStatus>,
    studies: Vec<StudyStatus>,
}

#[derive(Serialize)]
struct WorkerStatus {
    name: String,
    slots: u32,
    running: usize,
    gpu: bool,
}

#[derive(Serialize)]
struct StudyStatus {
    id: StudyId,
    study: String,
    submitted: String,
    state: &'static str,
    /// Only of a study that has not ended.
    stages: Vec<StageStatus>,
    failures: Vec<String>,
}

#[derive(Serialize)]
struct StageStatus {
    name: String,
    done: u32,
    total: u32,
}

pub fn status(store: &Store, as_json: bool, runtime: &Runtime) -> Result<()> {
    let mut status = Status::default();
    if let Some(owner) = store.endpoint(store.highest_epoch()?)? {
        let ask = async {
            let mut client = twinset_proto::connect(&owner.address, &owner.certificate, &owner.token).await?;
            client.list_workers(ListWorkersRequest {}).await
        };
        if let Ok(Ok(list)) = runtime.block_on(async { tokio::time::timeout(PATIENCE, ask).await }) {
            let workers = list.into_inner().workers.into_iter();
            status.workers = workers
                .map(|worker| WorkerStatus {
                    name: worker.name,
                    slots: worker.slots,
                    running: worker.running.len(),
                    gpu: worker.has_gpu,
                })
                .collect();
            status.coordinator = Some(owner.address);
        }
    }
    let (submissions, queued) = (store.submissions()?, store.queued()?);
    let first_shown = submissions.len().saturating_sub(LATEST);
    for (at, (id, submission)) in submissions.into_iter().enumerate() {
        if at >= first_shown || queued.contains(&id) {
            status.studies.push(study_status(store, id, submission, queued.contains(&id))?);
        }
    }
    print(if as_json { serde_json::to_string_pretty(&status)? + "\n" } else { status.text() });
    Ok(())
}

fn study_status(
    store: &Store,
    id: StudyId,
    Submission { study, brief, time }: Submission,
    queued: bool,
) -> Result<StudyStatus> {
    let (mut stages, mut failures) = (Vec::new(), Vec::new());
    let state = match store.outcome(id)? {
        _ if store.is_cancelled(id)? => "cancelled",
        Some(Outcome { merged, failures: causes }) => {
            failures = causes;
            if merged.is_none() {
                "failed"
            } else if failures.is_empty() {
                "finished"
            } else {
                "incomplete"
            }
        }
        None => {
            let surveyed = survey(store, STUDIES.named(&study).map_err(anyhow::Error::msg)?, &brief)?;
            stages.extend(surveyed.into_iter().map(|stage| StageStatus {
                name: stage.name,
                done: stage.done,
                total: stage.total,
            }));
            if queued { "queued" } else { "unfinished" }
        }
    };
    let submitted = ZonedDateTime::try_from(time)?.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string();
    Ok(StudyStatus { id, study, submitted, state, stages, failures })
}

impl Status {
    fn text(&self) -> String {
        let mut lines = vec![match &self.coordinator {
            Some(address) => format!("coordinator at {address}, with {} workers", self.workers.len()),
            None => "no coordinator answers; queued studies wait for `twinset coordinator`".into(),
        }];
        for WorkerStatus { name, slots, running, gpu } in &self.workers {
            lines.push(format!("  {name}: {running} of {slots} slots busy{}", if *gpu { ", with a GPU" } else { "" }));
        }
        for StudyStatus { id, study, submitted, state, stages, failures } in &self.studies {
            lines.push(format!("{id}  {submitted}  {study}  {state}"));
            lines.extend(
                stages.iter().map(|StageStatus { name, done, total }| format!("  {name}: {done}/{total} tasks")),
            );
            lines.extend(failures.iter().map(|failure| format!("  failed: {failure}")));
        }
        lines.join("\n") + "\n"
    }
}
