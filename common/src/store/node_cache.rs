//! Large artifacts from S3, kept on the node's own disk for all of a user's processes there.

use std::{
    cmp::Reverse,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::SystemTime,
};

use tempfile::NamedTempFile;

use crate::Artifact;

#[derive(Clone)]
pub struct NodeCache {
    folder: PathBuf,
    limit: u64,
}

impl NodeCache {
    /// A cache of at most `limit` bytes, in a folder of the user's own below `parent`.
    pub fn new(parent: PathBuf, limit: u64) -> Self {
        Self { folder: parent.join(format!("twinset-cache-{}", rustix::process::geteuid().as_raw())), limit }
    }

    /// Strangers share the parent, so a folder that one of them made first is not used.
    fn private_folder(&self) -> io::Result<&PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let folder = fs::symlink_metadata(&self.folder)?;
        if folder.uid() == rustix::process::geteuid().as_raw() && folder.mode() & 0o077 == 0 {
            Ok(&self.folder)
        } else {
            Err(io::Error::other(format!("{} is not private", self.folder.display())))
        }
    }

    /// The caller checks its hash.
    pub(super) fn open(&self, artifact: Artifact) -> io::Result<File> {
        let file = File::open(self.private_folder()?.join(artifact.digest.to_string()))?;
        file.set_modified(SystemTime::now()).map(|()| file)
    }

    /// A file of the artifact's size to download into, for which the least recently used make room.
    pub(super) fn reserve(&self, artifact: Artifact) -> io::Result<NamedTempFile> {
        let file = NamedTempFile::new_in(self.private_folder()?)?;
        if let Some(room) = self.limit.checked_sub(artifact.size) {
            self.shrink_to(room)?;
        }
        file.as_file().set_len(artifact.size).map(|()| file)
    }

    /// An artifact over the limit is not kept: it stays on disk only while it is open.
    pub(super) fn keep(&self, artifact: Artifact, file: NamedTempFile) -> io::Result<()> {
        if artifact.size <= self.limit {
            file.persist(self.folder.join(artifact.digest.to_string()))?;
            self.shrink_to(self.limit)?;
        }
        Ok(())
    }

    /// Removing a file that another process has open does that process no harm.
    fn shrink_to(&self, limit: u64) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        files.sort_by_key(|(file, _)| Reverse(file.modified().ok()));
        let mut total = 0;
        for (file, path) in files.into_iter().filter(|(file, _)| file.len() > 0) {
            total += file.len();
            if total > limit {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}
