//! The study file's table `[slurm]`. `docs/cluster.md` explains each setting.

use std::{fmt, num::NonZeroUsize, path::PathBuf};

use serde::Deserialize;

use super::{Error, Limits};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub partition: Option<String>,
    pub account: Option<String>,
    pub qos: Option<String>,
    pub time: Option<Word>,
    pub gpus: Word,
    pub cpus: NonZeroUsize,
    pub memory: Option<Word>,
    pub options: Vec<String>,
    pub max_jobs: NonZeroUsize,
    pub idle_seconds: u64,
    pub image: Option<PathBuf>,
    pub binds: Vec<String>,
    pub cuda_binary: Option<PathBuf>,
    pub setup: Vec<String>,
    pub coordinator: CoordinatorSettings,
}

/// Where the coordinator's job differs from a worker's.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CoordinatorSettings {
    pub partition: Option<String>,
    pub time: Option<Word>,
    pub memory: Option<Word>,
    pub options: Vec<String>,
}

/// Slurm's values are written either way: `90` or `"1:30:00"`, `2` or `"l40s:2"`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number, or text in quotes")]
pub enum Word {
    Number(u64),
    Text(String),
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        const FOUR: NonZeroUsize = NonZeroUsize::new(4).unwrap();
        Self {
            partition: None,
            account: None,
            qos: None,
            time: None,
            gpus: Word::Number(0),
            cpus: FOUR,
            memory: None,
            options: Vec::new(),
            max_jobs: FOUR,
            idle_seconds: 60,
            image: None,
            binds: Vec::new(),
            cuda_binary: None,
            setup: Vec::new(),
            coordinator: CoordinatorSettings::default(),
        }
    }
}

impl Settings {
    /// Of one worker job.
    pub fn gpu_count(&self) -> Result<usize, Error> {
        let text = self.gpus.to_string();
        let count = text.rsplit(':').next().and_then(|count| count.parse().ok());
        count.ok_or_else(|| {
            Error::Setting(format!("`gpus` is `{text}`; give a count, or a type and a count as in \"l40s:2\""))
        })
    }

    pub fn limits(&self, cuda: bool) -> Result<Limits, Error> {
        let gpus = self.gpu_count()?;
        Ok(Limits {
            max_jobs: self.max_jobs.get(),
            slots: self.cpus.get().max(gpus),
            gpus,
            cuda,
            idle_seconds: self.idle_seconds,
        })
    }
}

/// A time limit as `sbatch` reads it. `None` for no limit.
pub fn seconds(time: &Word) -> Result<Option<u64>, Error> {
    let text = time.to_string();
    if ["infinite", "unlimited"].contains(&&*text.to_lowercase()) {
        return Ok(None);
    }
    let units: &[u64] = match (text.matches('-').count(), text.matches(':').count()) {
        (0, 0 | 1) => &[60, 1],
        (0, 2) => &[3600, 60, 1],
        (1, 0..=2) => &[86_400, 3600, 60, 1],
        _ => &[],
    };
    let parts = text.split(['-', ':']).enumerate();
    let total: Option<u64> = parts.map(|(at, part)| Some(u64::from(part.parse::<u32>().ok()?) * units.get(at)?)).sum();
    let advice = "give minutes, \"hours:minutes:seconds\" or \"days-hours\"";
    Ok(Some(total.ok_or_else(|| Error::Setting(format!("`time` is `{text}`; {advice}")))?).filter(|total| *total > 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_sbatch_reads_them() {
        let read = |text: &str| seconds(&Word::Text(text.into())).ok();
        for (text, expected) in [("90", 5400), ("1:30", 90), ("1:30:00", 5400), ("2-3", 183_600), ("1-0:1:2", 86_462)] {
            assert_eq!(read(text), Some(Some(expected)), "{text}");
        }
        assert_eq!([read("0"), read("UNLIMITED")], [Some(None); 2]);
        assert_eq!([read("4h"), read("1:2:3:4"), read("")], [None; 3]);
    }
}
