//! Copying results out of the store. Nothing of the user's is replaced, and no half file is left.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::Write,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ZonedDateTime};
use serde_json::{Value, json};
use tempfile::TempDir;
use twinset_common::{Artifact, Digest, Merged, Request, Store, StudyId};

use crate::progress::{print, tell};

const RECORD: &str = "run.json";

/// Where a study's result will go.
pub enum Destination {
    Folder {
        path: PathBuf,
        _reserved: Option<Reserved>,
    },
    /// Some of the result's files, each to its own place.
    Files(BTreeMap<String, PathBuf>),
}

impl Destination {
    pub fn folder(out: Option<PathBuf>) -> Result<Self> {
        let (path, reserved) = match out {
            Some(path) => (path, None),
            None => Reserved::new().map(|reserved| (reserved.0.clone(), Some(reserved)))?,
        };
        check_folder(&path)?;
        Ok(Self::Folder { path: std::path::absolute(path)?, _reserved: reserved })
    }

    pub fn files<'a>(files: impl IntoIterator<Item = (&'a str, &'a PathBuf)>) -> Result<Self> {
        let claim = |(name, path): (&str, &PathBuf)| {
            ensure!(!path.is_dir(), "{} is a folder; name the file to write", path.display());
            let path = std::path::absolute(path)?;
            scratch_for(&path).map(|_| (name.to_string(), path))
        };
        files.into_iter().map(claim).collect::<Result<_>>().map(Self::Files)
    }

    /// What an earlier command claimed for a Slurm job. It is checked when it is written.
    pub fn of(request: &Request) -> Self {
        request
            .out
            .clone()
            .map_or_else(|| Self::Files(request.files.clone()), |path| Self::Folder { path, _reserved: None })
    }

    /// Lets the study check that no input would be replaced.
    pub fn note_in(&self, request: &mut Request) {
        match self {
            Self::Folder { path, .. } => request.out = Some(path.clone()),
            Self::Files(files) => request.files = files.clone(),
        }
    }

    /// Leaves a folder reserved, for a job to write.
    pub fn keep(self) {
        std::mem::forget(self);
    }

    pub fn write(&self, store: &Store, id: StudyId, merged: &Merged) -> Result<()> {
        let written = match self {
            // Days may have passed since it was claimed.
            Self::Folder { path, .. } => {
                check_folder(path).and_then(|()| write_folder(store, &merged.files, record(store, id, merged)?, path))
            }
            Self::Files(files) => files.iter().try_for_each(|(name, path)| {
                write_file(store, *merged.files.get(name).with_context(|| format!("the result has no {name}"))?, path)
            }),
        };
        written
            .with_context(|| format!("the results are in the store, and `twinset results {id} --out DIR` copies them"))
    }

    /// Prints the table, and fails if the study has gaps.
    pub fn announce(&self, merged: &Merged, failures: &[String]) -> Result<()> {
        print(&merged.table);
        tell(format_args!("\nResults: {self}"));
        ensure!(
            failures.is_empty(),
            "the results are incomplete, because these tasks failed:\n  {}",
            failures.join("\n  ")
        );
        Ok(())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder { path, .. } => path.display().fmt(f),
            Self::Files(files) => {
                Vec::from_iter(files.values().map(|path| path.to_string_lossy())).join(" and ").fmt(f)
            }
        }
    }
}

fn record(store: &Store, id: StudyId, merged: &Merged) -> Result<Value> {
    let (submission, mut record) = (store.submission(id)?, merged.record.clone());
    record["twinset"] = json!(env!("CARGO_PKG_VERSION"));
    record["study"] = json!(submission.study);
    record["id"] = json!(id);
    record["submitted"] = json!(Timestamp::try_from(submission.time)?.to_string());
    record["written"] = json!(Timestamp::now().to_string());
    Ok(record)
}

/// A new `results/<timestamp>` that no other run can take. If it stays empty, it goes again.
pub struct Reserved(PathBuf);

impl Reserved {
    fn new() -> Result<Self> {
        let name = ZonedDateTime::now().strftime("results/%Y-%m-%d_%H-%M-%S").to_string();
        fs::create_dir_all("results").context("cannot create the folder results")?;
        let (mut path, mut number) = (name.clone(), 1);
        while let Err(error) = fs::create_dir(&path) {
            ensure!(error.kind() == std::io::ErrorKind::AlreadyExists, "cannot create {path}: {error}");
            number += 1;
            path = format!("{name}_{number}");
        }
        Ok(Self(path.into()))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}

/// A scratch folder on the same file system as `out`, so that moving out of it is atomic.
fn scratch_for(out: &Path) -> Result<TempDir> {
    let near = if out.is_dir() { out } else { out.parent().context("--out must not be the root folder")? };
    let made = fs::create_dir_all(near).and_then(|()| tempfile::Builder::new().prefix(".twinset-").tempdir_in(near));
    made.with_context(|| format!("cannot write to {}", near.display()))
}

/// The files that an earlier run wrote into `out`, as its record lists them.
fn earlier_files(out: &Path) -> Option<BTreeMap<PathBuf, Artifact>> {
    let mut record: Value = serde_json::from_slice(&fs::read(out.join(RECORD)).ok()?).ok()?;
    serde_json::from_value(record.get_mut("files")?.take()).ok()
}

/// Fails now if the result could not be written later.
fn check_folder(out: &Path) -> Result<()> {
    let is_scratch = |entry: fs::DirEntry| entry.file_name().to_string_lossy().starts_with(".twinset");
    let is_free = !out.exists() || fs::read_dir(out).is_ok_and(|entries| entries.flatten().all(is_scratch));
    ensure!(
        is_free || earlier_files(out).is_some(),
        "{} exists and is not a result folder; give --out a new or empty folder",
        out.display()
    );
    scratch_for(out).map(drop)
}

fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = File::create(path)?;
        file.write_all(bytes).and_then(|()| file.sync_data())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn move_to(from: &Path, to: &Path) -> Result<()> {
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::rename(from, to))
        .with_context(|| format!("cannot write {}", to.display()))
}

fn write_file(store: &Store, artifact: Artifact, out: &Path) -> Result<()> {
    let scratch = scratch_for(out)?;
    write_synced(&scratch.path().join("file"), &store.blob(artifact)?)?;
    move_to(&scratch.path().join("file"), out)
}

/// Writes `files` and `run.json`. An earlier result in `out` is replaced; what the user added stays.
fn write_folder(store: &Store, files: &BTreeMap<String, Artifact>, mut record: Value, out: &Path) -> Result<()> {
    let scratch = scratch_for(out)?;
    let staged = scratch.path().join("result");
    let is_inside = |name: &Path| name.components().all(|part| matches!(part, Component::Normal(_)));
    for (name, artifact) in files {
        ensure!(is_inside(name.as_ref()), "the result names a file outside its folder: {name}");
        write_synced(&staged.join(name), &store.blob(*artifact)?)?;
    }
    record["files"] = json!(files);
    write_synced(&staged.join(RECORD), &serde_json::to_vec_pretty(&record)?)?;
    if !out.exists() {
        return move_to(&staged, out);
    }
    for (name, artifact) in earlier_files(out).unwrap_or_default() {
        let path = out.join(&name);
        let is_stale = is_inside(&name) && !staged.join(&name).exists();
        if is_stale && fs::read(&path).is_ok_and(|bytes| Digest::of(bytes) == artifact.digest) {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            // Folders that this leaves empty go too.
            path.ancestors().skip(1).take_while(|folder| *folder != out).try_for_each(fs::remove_dir).ok();
        }
    }
    // The record goes first: it marks the folder as a result, which the same command may complete.
    [RECORD]
        .into_iter()
        .chain(files.keys().map(String::as_str))
        .try_for_each(|name| move_to(&staged.join(name), &out.join(name)))
}
