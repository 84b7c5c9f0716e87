//! The two `sbatch` scripts. Paths and names stay text in them; only `setup` is shell code, by its nature.

use std::path::{Path, PathBuf};

use twinset_common::llm::apptainer_mount;

use super::{
    Chain, Error, Settings,
    settings::{Word, seconds},
};

/// Twinset finds its jobs, and their logs, by what it sets itself.
const RESERVED: [&str; 14] = [
    "--job-name",
    "-J",
    "--output",
    "-o",
    "--chdir",
    "-D",
    "--dependency",
    "-d",
    "--array",
    "-a",
    "--clusters",
    "-M",
    "--wrap",
    "--wait",
];
const LONGEST_WARNING: u64 = 60;

/// All that the scripts are made from. Every path is absolute.
pub struct Launch<'a> {
    pub settings: &'a Settings,
    pub chain: &'a Chain,
    /// A folder, or `s3://…`.
    pub store: &'a Path,
    pub binary: &'a Path,
    /// `None` for the image's own.
    pub worker_binary: Option<&'a Path>,
    pub cuda: bool,
}

fn text(path: &Path) -> Result<String, Error> {
    path.to_str().map(String::from).ok_or_else(|| Error::Setting(format!("the path {} is not UTF-8", path.display())))
}

fn one_line(value: &str) -> Result<&str, Error> {
    let refusal = || Error::Setting(format!("{value:?} holds a line break or another control character"));
    (!value.contains(char::is_control)).then_some(value).ok_or_else(refusal)
}

/// `sbatch` reads its own lines with quotes and backslashes, but expands nothing.
fn directive(option: &str, value: &str) -> Result<String, Error> {
    let is_plain = |letter: char| letter.is_alphanumeric() || "/.,:%@_-".contains(letter);
    Ok(match one_line(value)? {
        plain if plain.chars().all(is_plain) => format!("--{option}={plain}"),
        other => format!("--{option}=\"{}\"", other.replace('\\', "\\\\").replace('"', "\\\"")),
    })
}

impl Launch<'_> {
    pub fn coordinator_script(&self) -> Result<String, Error> {
        let (all, own) = (self.settings, &self.settings.coordinator);
        let options = [
            ("job-name", Some(self.chain.coordinator_name())),
            // Jobs of one name run one after another, so a successor can wait in the queue.
            ("dependency", Some("singleton".into())),
            ("partition", own.partition.clone().or(all.partition.clone())),
            ("cpus-per-task", Some("1".into())),
            ("mem", own.memory.as_ref().map(Word::to_string)),
        ];
        let (store, folder) = (text(self.store)?, text(&self.chain.folder)?);
        let command =
            [&text(self.binary)?, "coordinator", "--store", &store, "--slurm-chain", &self.chain.name, &folder];
        self.script(
            "coordinator",
            &options,
            own.time.as_ref().or(all.time.as_ref()),
            &own.options,
            &command.map(String::from),
        )
    }

    /// It lacks the job's name, which follows from the script itself.
    pub fn worker_script(&self) -> Result<String, Error> {
        let (settings, gpus) = (self.settings, self.settings.gpu_count()?);
        let options = [
            ("partition", settings.partition.clone()),
            ("gres", (gpus > 0).then(|| format!("gpu:{}", settings.gpus))),
            ("cpus-per-task", Some(settings.cpus.to_string())),
            ("mem", settings.memory.as_ref().map(Word::to_string)),
        ];
        let mut command = settings.image.as_ref().map_or(Ok(Vec::new()), |image| self.apptainer(image))?;
        command.push(self.worker_binary.map_or(Ok("twinset".into()), text)?);
        let (store, processes, slots) = (text(self.store)?, gpus.max(1).to_string(), settings.cpus.to_string());
        let device = if self.cuda { "cuda" } else { "cpu" };
        let flags = ["worker", "--store", &store, "--device", device, "--processes", &processes, "--slots", &slots];
        command.extend(flags.map(String::from));
        command.extend((gpus > 0).then(|| "--llm".into()));
        self.script("worker", &options, settings.time.as_ref(), &settings.options, &command)
    }

    /// The environment passes through: it holds the GPUs' numbers, the job's id and the keys to S3.
    fn apptainer(&self, image: &Path) -> Result<Vec<String>, Error> {
        let mut command: Vec<String> = vec!["apptainer".into(), "exec".into()];
        command.extend(self.cuda.then(|| "--nv".into()));
        // A store in a folder holds the chain's folder.
        let ours: PathBuf = if self.store.is_absolute() { self.store.into() } else { self.chain.folder.clone() };
        command.extend(apptainer_mount(&ours));
        command.extend(self.settings.binds.iter().flat_map(|bind| ["--bind".into(), bind.clone()]));
        command.push(text(image)?);
        Ok(command)
    }

    fn script(
        &self,
        role: &str,
        options: &[(&str, Option<String>)],
        time: Option<&Word>,
        users_options: &[String],
        command: &[String],
    ) -> Result<String, Error> {
        // Slurm may send the signal 30 s early, which must leave a short job some time to work.
        let warning = time.map(seconds).transpose()?.flatten().map_or(LONGEST_WARNING, |limit| limit / 6);
        let common = [
            ("account", self.settings.account.clone()),
            ("qos", self.settings.qos.clone()),
            ("time", time.map(Word::to_string)),
            ("signal", Some(format!("B:USR2@{}", warning.clamp(10, LONGEST_WARNING)))),
            ("nodes", Some("1".into())),
            ("ntasks", Some("1".into())),
            ("chdir", Some(text(&self.chain.folder)?)),
            ("output", Some(format!("{role}-%j.log"))),
            ("open-mode", Some("append".into())),
        ];
        let given =
            options.iter().chain(&common).filter_map(|(option, value)| Some(directive(option, value.as_ref()?)));
        let mut directives = given.collect::<Result<Vec<_>, _>>()?;
        // Twinset replaces a preempted job itself, and sooner than Slurm would requeue it.
        directives.push("--no-requeue".into());
        for option in users_options {
            let name = option.split(['=', ' ']).next().unwrap_or_default();
            if !option.starts_with('-') {
                return Err(Error::Setting(format!(
                    "the option `{option}` must begin with a dash, as in \"--constraint=l40s\""
                )));
            } else if RESERVED.iter().any(|taken| name == *taken || (taken.len() == 2 && name.starts_with(taken))) {
                return Err(Error::Setting(format!(
                    "the option `{name}` cannot be used: Twinset must keep track of its jobs"
                )));
            }
            directives.push(one_line(option)?.into());
        }
        let words = command.iter().map(|word| one_line(word)).collect::<Result<Vec<_>, _>>()?;
        let command = shlex::try_join(words).map_err(|error| Error::Setting(error.to_string()))?;
        let mut lines = vec!["#!/bin/bash".to_string()];
        lines.extend(directives.iter().map(|directive| format!("#SBATCH {directive}")));
        lines.extend(["set -e".into(), "export TWINSET_LOG=\"${TWINSET_LOG:-error,twinset=info}\"".into()]);
        lines.extend(self.settings.setup.iter().filter(|_| role == "worker").cloned());
        // Without `exec`, the signal would stop at the shell.
        lines.push(format!("exec {command}\n"));
        Ok(lines.join("\n"))
    }
}
