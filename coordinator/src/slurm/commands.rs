//! `sbatch`, `squeue` and `scancel`.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use serde::Serialize;
use tokio::{process::Command, runtime::Handle};

use super::Error;

/// Slurm's commands can hang for as long as its controller does.
const TIME_LIMIT: Duration = Duration::from_secs(15);
const ENDED: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SlurmJob {
    pub id: String,
    pub name: String,
    pub state: String,
    /// Why it waits, or else its node.
    pub detail: String,
}

impl SlurmJob {
    pub fn has_ended(&self) -> bool {
        ENDED.contains(&&*self.state)
    }

    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }
}

#[derive(Clone)]
pub struct Slurm(pub Handle);

impl Slurm {
    /// Gives the job's id.
    pub fn submit(&self, script: &Path, name: &str) -> Result<String, Error> {
        let answer = self.sbatch(script, name, "--parsable")?;
        Ok(answer.lines().last().unwrap_or_default().split(';').next().unwrap_or_default().into())
    }

    /// Fails if Slurm would reject the script.
    pub fn check(&self, script: &Path, name: &str) -> Result<(), Error> {
        self.sbatch(script, name, "--test-only").map(drop)
    }

    fn sbatch(&self, script: &Path, name: &str, mode: &str) -> Result<String, Error> {
        let text = std::fs::read_to_string(script).map_err(|source| Error::File { path: script.into(), source })?;
        // A variable such as SBATCH_PARTITION is the user's default, and would override the script's own line.
        let overrides = |variable: &str| {
            let option = variable.strip_prefix("SBATCH_").map(|option| option.to_lowercase().replace('_', "-"));
            option.is_some_and(|option| text.contains(&format!("#SBATCH --{}", option.replace("timelimit", "time"))))
        };
        self.run("sbatch", [mode.as_ref(), "--job-name".as_ref(), name.as_ref(), script.as_os_str()], overrides)
    }

    /// The user's jobs whose names begin with `prefix`, with those that ended in the last minutes.
    pub fn jobs(&self, prefix: &str) -> Result<Vec<SlurmJob>, Error> {
        let user = format!("--user={}", rustix::process::getuid().as_raw());
        let listing =
            self.run("squeue", ["--noheader", "--all", "--states=all", &user, "--format=%A|%T|%j|%R"], |_| false)?;
        let jobs = listing.lines().filter_map(|line| {
            let [id, state, name, detail] =
                Vec::from_iter(line.trim().splitn(4, '|').map(String::from)).try_into().ok()?;
            Some(SlurmJob { id, name, state, detail })
        });
        let mut jobs: Vec<_> = jobs.filter(|job| job.name.starts_with(prefix)).collect();
        jobs.sort_by_key(|job| job.id.parse::<u64>().ok());
        Ok(jobs)
    }

    pub fn cancel<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Result<(), Error> {
        let ids: Vec<&str> = ids.into_iter().map(String::as_str).collect();
        // `--quiet` forgives a job that has just ended by itself.
        if ids.is_empty() {
            Ok(())
        } else {
            self.run("scancel", ["--quiet"].into_iter().chain(ids), |_| false).map(drop)
        }
    }

    fn run(
        &self,
        program: &'static str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        also_unset: impl Fn(&str) -> bool,
    ) -> Result<String, Error> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            // A job would pass its own description on to the next, and the others filter what Slurm lists or cancels.
            let is_slurms = ["SLURM_", "SQUEUE_", "SCANCEL_"].iter().any(|prefix| name.starts_with(prefix));
            if (is_slurms && !name.starts_with("SLURM_CONF")) || name == "CUDA_VISIBLE_DEVICES" || also_unset(&name) {
                command.env_remove(name);
            }
        }
        let cause = match self.0.block_on(async { tokio::time::timeout(TIME_LIMIT, command.output()).await }) {
            Ok(Ok(output)) if output.status.success() => return Ok(String::from_utf8_lossy(&output.stdout).into()),
            Ok(Ok(output)) => Vec::from_iter(String::from_utf8_lossy(&output.stderr).lines()).join("; "),
            Ok(Err(error)) => format!("it cannot be started, as on a machine outside the cluster: {error}"),
            Err(_) => format!("no answer within {} s", TIME_LIMIT.as_secs()),
        };
        Err(Error::Command { program, cause })
    }
}
