//! `twinset status`: what the store, the coordinator and Slurm each know. It needs only the first.

mod text;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Error, Result};
use jiff::ZonedDateTime;
use serde::Serialize;
use twinset_common::{CANCELLED, Endpoint, Outcome, Store, StudyId, Submitted};
use twinset_coordinator::{
    overview::{Overview, StudyView, WorkerView},
    slurm::{Order, Report, Slurm, SlurmJob},
    survey,
};
use twinset_proto::LookRequest;
use twinset_studies::STUDIES;

use super::submitted::unattended;
use crate::{cli::StatusArgs, progress::print, session::connect, site::Site};

/// Besides every study under way, `status` shows this many of the latest.
const LATEST: usize = 5;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize)]
struct Status {
    /// The address of the coordinator, if one answers.
    coordinator: Option<String>,
    page: Option<String>,
    workers: Vec<WorkerStatus>,
    studies: Vec<StudyStatus>,
    slurm: Option<SlurmStatus>,
}

#[derive(Serialize)]
struct WorkerStatus {
    running: usize,
    #[serde(flatten)]
    view: WorkerView,
}

#[derive(Serialize)]
struct StudyStatus {
    id: StudyId,
    submitted: String,
    state: &'static str,
    /// Whether a coordinator is working on it.
    running: bool,
    /// Where its Slurm job writes the result folder.
    out: Option<PathBuf>,
    #[serde(flatten)]
    view: StudyView,
}

#[derive(Serialize)]
struct SlurmStatus {
    /// Why jobs are or are not being submitted.
    reasons: Vec<String>,
    folder: PathBuf,
    jobs: Vec<JobStatus>,
}

#[derive(Serialize)]
struct JobStatus {
    role: &'static str,
    log: PathBuf,
    #[serde(flatten)]
    job: SlurmJob,
}

async fn look(owner: &Endpoint) -> Option<Overview> {
    let ask = async { connect(owner).await?.look(LookRequest {}).await.ok() };
    serde_json::from_str(&tokio::time::timeout(PATIENCE, ask).await.ok()??.into_inner().text).ok()
}

pub fn status(StatusArgs { json, token, certificate }: StatusArgs, site: &Site) -> Result<()> {
    let store = &site.existing_store()?;
    let owner = store.endpoint(store.highest_epoch()?)?;
    let (owner, overview) =
        owner.and_then(|owner| site.runtime.block_on(look(&owner)).map(|seen| (owner, seen))).unzip();
    if token || certificate {
        let owner = owner.context("no coordinator answers")?;
        print(if token { owner.token + "\n" } else { owner.certificate });
        return Ok(());
    }
    let (mut overview, coordinator) = (overview.unwrap_or_default(), owner.map(|owner| owner.address));
    let (submissions, unattended, mut studies) = (store.submissions()?, unattended(store)?, Vec::new());
    let first_shown = submissions.len().saturating_sub(LATEST);
    for (at, (id, submitted)) in submissions.into_iter().enumerate() {
        let (live, queued) = (overview.studies.remove(&id), unattended.contains(&id));
        if at >= first_shown || queued || live.is_some() {
            studies.push(study_status(store, id, submitted, queued, live)?);
        }
    }
    let status = Status {
        page: coordinator.as_ref().map(|address| format!("https://{address}/")),
        coordinator,
        workers: overview.workers.into_values().map(|view| WorkerStatus { running: view.tasks.len(), view }).collect(),
        studies,
        slurm: slurm_status(store, &Slurm(site.runtime.clone()))?,
    };
    print(if json { serde_json::to_string_pretty(&status)? + "\n" } else { status.text() });
    Ok(())
}

fn study_status(
    store: &Store,
    id: StudyId,
    submitted: Submitted,
    queued: bool,
    live: Option<StudyView>,
) -> Result<StudyStatus> {
    let (running, mut view) = (live.is_some(), StudyView { study: submitted.study, ..live.unwrap_or_default() });
    let state = match (store.outcome(id)?, store.cancellation(id)?) {
        (Some(Outcome { merged: Some(_), failures }), _) => {
            view.failures = failures;
            if view.failures.is_empty() { "finished" } else { "incomplete" }
        }
        (_, Some(cause)) if cause == CANCELLED => "cancelled",
        (outcome, Some(cause)) => {
            view.failures = outcome.map_or(vec![cause], |outcome| outcome.failures);
            "failed"
        }
        (Some(outcome), None) => {
            view.failures = outcome.failures;
            "failed"
        }
        (None, None) => {
            if !running {
                view.stages =
                    survey(store, STUDIES.named(&view.study).map_err(Error::msg)?, &store.submission(id)?.brief)?;
            }
            if queued { "queued" } else { "unfinished" }
        }
    };
    let out = store.slurm_order::<Order>(id)?.and_then(|order| order.request.out);
    let submitted = ZonedDateTime::try_from(submitted.time)?.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string();
    Ok(StudyStatus { id, submitted, state, running, out, view })
}

fn slurm_status(store: &Store, slurm: &Slurm) -> Result<Option<SlurmStatus>> {
    let Some(Report { chain, mut lines }) = store.slurm_report()? else { return Ok(None) };
    let (mut jobs, is_awaited) = (Vec::new(), !Order::open(store)?.is_empty());
    match slurm.jobs(&chain.name) {
        Ok(listed) => jobs = listed,
        Err(error) => lines.extend(is_awaited.then(|| format!("the state of the jobs is unknown: {error}"))),
    }
    let is_known = !lines.last().is_some_and(|line| line.starts_with("the state of the jobs"));
    let coordinators: Vec<_> =
        jobs.iter().filter(|job| job.name == chain.coordinator_name() && !job.has_ended()).collect();
    if is_awaited && is_known && coordinators.iter().all(|job| job.is_pending()) {
        lines = vec![match coordinators.first() {
            Some(job) => format!("not submitting until Slurm starts the coordinator job {}", job.id),
            None => {
                "not submitting: no coordinator job is left; the same `twinset slurm` command goes on from here".into()
            }
        }];
    }
    let jobs = jobs.into_iter().map(|job| JobStatus { role: chain.role(&job), log: chain.log(&job), job }).collect();
    Ok(Some(SlurmStatus { reasons: lines, folder: chain.folder, jobs }))
}
