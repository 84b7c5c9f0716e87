//! The status, for a terminal.

use super::{JobStatus, SlurmStatus, Status, StudyStatus, WorkerStatus};

/// Of jobs that have ended, only the latest are listed.
const ENDED_JOBS: usize = 5;

impl Status {
    pub fn text(&self) -> String {
        let mut lines = match (&self.coordinator, &self.page) {
            (Some(address), Some(page)) => vec![
                format!("coordinator at {address}, with {} workers", self.workers.len()),
                format!("  page: {page} (the password is what `twinset status --token` prints)"),
            ],
            _ if self.slurm.is_none() && self.studies.iter().any(|study| study.state == "queued") => {
                vec!["no coordinator answers; queued studies wait for `twinset coordinator`".into()]
            }
            _ => vec!["no coordinator answers".into()],
        };
        lines.extend(self.workers.iter().map(WorkerStatus::line));
        lines.extend(self.slurm.iter().flat_map(SlurmStatus::lines));
        lines.extend(self.studies.iter().flat_map(StudyStatus::lines));
        lines.join("\n") + "\n"
    }
}

impl WorkerStatus {
    fn line(&self) -> String {
        let view = &self.view;
        let job = view.slurm_job.as_ref().map(|job| format!(" (job {job})")).unwrap_or_default();
        let gpu = if view.gpu { ", with a GPU" } else { "" };
        format!("  {}{job}: {} of {} slots busy{gpu}", view.name, self.running, view.slots)
    }
}

impl SlurmStatus {
    fn lines(&self) -> Vec<String> {
        let (ended, live): (Vec<_>, Vec<_>) = self.jobs.iter().partition(|status| status.job.has_ended());
        // A successor that was never needed has no log, and nothing to tell.
        let ended: Vec<_> = ended.into_iter().filter(|status| status.log.exists()).collect();
        let shown = ended[ended.len().saturating_sub(ENDED_JOBS)..].iter().chain(&live);
        let jobs = shown.map(|JobStatus { role, log, job }| {
            format!("  job {} ({role}): {} {}, log {}", job.id, job.state.to_lowercase(), job.detail, log.display())
        });
        let reasons = self.reasons.iter().map(|reason| format!("  {reason}"));
        [format!("Slurm, with scripts and logs in {}", self.folder.display())]
            .into_iter()
            .chain(reasons)
            .chain(jobs)
            .collect()
    }
}

impl StudyStatus {
    fn lines(&self) -> Vec<String> {
        let Self { id, submitted, view, .. } = self;
        let state = if self.running { "running" } else { self.state };
        let left = view.time_left().map(|left| format!(", {left}")).unwrap_or_default();
        let mut lines = vec![format!("{id}  {submitted}  {}  {state}{left}", view.study)];
        if self.state == "queued" && view.stages.is_empty() {
            lines.push("  its inputs are still to be taken in".into());
        }
        lines.extend(view.stages.iter().map(|stage| format!("  {}: {}/{} tasks", stage.name, stage.done, stage.total)));
        lines.extend(view.failures.iter().map(|failure| format!("  failed: {failure}")));
        lines.extend(view.retries.iter().take(3).map(|retry| format!("  tried again: {retry}")));
        lines.extend(self.out.iter().map(|out| format!("  results go to {}", out.display())));
        lines
    }
}
