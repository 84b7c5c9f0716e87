//! Hashing users' files without reading again those that have not changed.

use std::{
    collections::HashMap,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use super::{Result, Store, StoreError};
use crate::{Artifact, Digest};

/// A file written within this many seconds could change again and keep its timestamp.
const SETTLED_SECONDS: i64 = 2;

pub(super) fn file_error(path: &Path) -> impl Fn(std::io::Error) -> StoreError {
    move |source| StoreError::File { path: path.into(), source }
}

pub(super) fn changed() -> std::io::Error {
    std::io::Error::other("it changed while it was being taken in; run the command again")
}

fn hash_file(path: &Path) -> std::io::Result<Artifact> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(fs::File::open(path)?)?;
    Ok(Artifact { digest: Digest::from(&hasher), size: hasher.count() })
}

impl Store {
    /// The content of each file. `folder`, which need not exist, names the set, whose hashes are remembered in one note.
    pub fn hash_files(&self, folder: &Path, paths: &[PathBuf]) -> Result<Vec<Artifact>> {
        let note = Digest::of(folder.as_os_str().as_bytes()).to_string();
        let known: HashMap<[i64; 6], Artifact> = self.note("file-hashes", &note)?.unwrap_or_default();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let (mut settled, mut artifacts) = (HashMap::new(), Vec::with_capacity(paths.len()));
        for path in paths {
            let file = fs::metadata(path).map_err(file_error(path))?;
            // Unlike the time of modification, that of the last status change cannot be set back.
            let stamp = [
                file.dev() as i64,
                file.ino() as i64,
                file.size() as i64,
                file.mtime(),
                file.ctime(),
                file.ctime_nsec(),
            ];
            let artifact = match known.get(&stamp) {
                Some(artifact) => *artifact,
                None => hash_file(path).map_err(file_error(path))?,
            };
            if now - file.ctime() > SETTLED_SECONDS {
                settled.insert(stamp, artifact);
            }
            artifacts.push(artifact);
        }
        if settled != known {
            self.put_note("file-hashes", &note, &settled)?;
        }
        Ok(artifacts)
    }

    /// Reads a file that [`Self::hash_files`] has seen, and checks that it is still the same.
    pub fn read_hashed(path: &Path, digest: Digest) -> Result<Vec<u8>> {
        let bytes = fs::read(path).map_err(file_error(path))?;
        if Digest::of(&bytes) == digest { Ok(bytes) } else { Err(file_error(path)(changed())) }
    }
}
