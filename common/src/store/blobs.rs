//! Artifacts, named by their content. A late or repeated write can only write the same bytes.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use bytes::Bytes;
use object_store::{ObjectStoreExt, path::Path as Key};
use serde::Serialize;

use super::{
    NodeCache, Result, Store, StoreError,
    backend::{PART, written},
    file_hashes::{changed, file_error},
    requests::fan_out,
    to_binary,
};
use crate::{Artifact, Digest};

/// From this size on, an artifact in S3 is worth a file in the node's cache.
const CACHED_FROM: u64 = 256 << 10;
/// From this size on, an artifact in a folder is mapped into memory instead of being copied there.
const MAPPED_FROM: u64 = 256 << 20;
const TRANSFERS: usize = 8;

pub(super) fn blob_name(digest: Digest) -> String {
    format!("blobs/{digest}")
}

fn mapped(file: &File) -> io::Result<Bytes> {
    // SAFETY: artifacts, in the store and in the cache, are replaced by renaming and never written in place.
    unsafe { memmap2::Mmap::map(file) }.map(Bytes::from_owner)
}

impl Store {
    pub fn put_blob(&self, bytes: impl Into<Bytes>) -> Result<Artifact> {
        let bytes = bytes.into();
        let artifact = Artifact::of(&bytes);
        // Checking, not just looking, means that storing something again repairs it.
        if !self.is_sound(artifact.digest)? {
            self.put(&blob_name(artifact.digest), bytes)?;
        }
        Ok(artifact)
    }

    pub fn put_blobs(&self, blobs: &[Bytes]) -> Result<Vec<Artifact>> {
        fan_out(blobs, TRANSFERS, |bytes| self.put_blob(bytes.clone()))
    }

    /// Stores a value in the compact form that `read_value` gives back to a task.
    pub fn put_value(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put_blob(to_binary(value)?)
    }

    /// Streams a file that [`Self::hash_files`] has seen into the store, unless it is there.
    pub fn put_file(&self, path: &Path, artifact: Artifact) -> Result<()> {
        if self.has_blob(artifact)? {
            return Ok(());
        }
        if artifact.size <= PART as u64 {
            return self.put_blob(Self::read_hashed(path, artifact.digest)?).map(drop);
        }
        let upload = async || {
            let mut file = match File::open(path) {
                Ok(file) => file,
                Err(error) => return Ok(Err(error)),
            };
            let mut hasher = blake3::Hasher::new();
            let parts = std::iter::from_fn(|| {
                let mut part = Vec::with_capacity(PART);
                match file.by_ref().take(PART as u64).read_to_end(&mut part) {
                    Ok(0) => (Digest::from(&hasher) != artifact.digest).then(|| Err(changed())),
                    read => {
                        hasher.update(&part);
                        Some(read.map(|_| part.into()))
                    }
                }
            });
            written(self.backend.put_parts(&blob_name(artifact.digest).into(), parts).await)
        };
        self.request(upload)?.transpose().map(drop).map_err(file_error(path))
    }

    /// Whether the artifact is there at its full size. Only reading it checks its hash.
    pub fn has_blob(&self, artifact: Artifact) -> Result<bool> {
        Ok(self.stored_size(artifact.digest)? == Some(artifact.size))
    }

    fn stored_size(&self, digest: Digest) -> Result<Option<u64>> {
        Ok(self.request(async || self.backend.objects.head(&blob_name(digest).into()).await)?.map(|object| object.size))
    }

    /// The artifact's bytes, verified. A large one is backed by a file, and takes memory only where it is read.
    pub fn blob(&self, artifact: Artifact) -> Result<Bytes> {
        let name = blob_name(artifact.digest);
        let from_disk = match (&self.backend.folder, &self.cache) {
            (Some(folder), _) if artifact.size >= MAPPED_FROM => {
                File::open(folder.join(&name)).and_then(|file| mapped(&file)).ok()
            }
            (None, Some(cache)) if artifact.size >= CACHED_FROM => match self.through(cache, artifact) {
                Err(error @ StoreError::File { .. }) => {
                    tracing::warn!("the node's cache is passed over: {error}");
                    None
                }
                verified => return verified,
            },
            _ => None,
        };
        let bytes = from_disk.map_or_else(|| self.get(&name), |bytes| Ok(Some(bytes)))?;
        bytes.filter(|bytes| Digest::of(bytes) == artifact.digest).ok_or(StoreError::Damaged(artifact.digest))
    }

    fn through(&self, cache: &NodeCache, artifact: Artifact) -> Result<Bytes> {
        let is_sound = |bytes: &Bytes| Digest::of(bytes) == artifact.digest;
        if let Some(kept) = cache.open(artifact).and_then(|file| mapped(&file)).ok().filter(is_sound) {
            return Ok(kept);
        }
        let unusable = file_error(Path::new("the cache folder"));
        let file = cache.reserve(artifact).map_err(&unusable)?;
        fan_out(&Vec::from_iter((0..artifact.size).step_by(PART)), TRANSFERS, |start| {
            file.as_file().write_all_at(&self.part(artifact, *start)?, *start).map_err(&unusable)
        })?;
        let bytes = mapped(file.as_file()).map_err(&unusable)?;
        if !is_sound(&bytes) {
            return Err(StoreError::Damaged(artifact.digest));
        }
        // Another process may have evicted the file already; the mapping outlives that.
        cache.keep(artifact, file).ok();
        Ok(bytes)
    }

    /// Empty if the artifact is missing or cut short.
    fn part(&self, artifact: Artifact, start: u64) -> Result<Bytes> {
        let key = Key::from(blob_name(artifact.digest));
        Ok(self.request(async || self.backend.get_part(&key, start, artifact.size).await)?.unwrap_or_default())
    }

    /// Whether the store's own copy has its hash.
    pub fn is_sound(&self, digest: Digest) -> Result<bool> {
        let Some(size) = self.stored_size(digest)? else { return Ok(false) };
        let mut hasher = blake3::Hasher::new();
        for start in (0..size).step_by(PART) {
            hasher.update(&self.part(Artifact { digest, size }, start)?);
        }
        Ok(Digest::from(&hasher) == digest)
    }

    /// Removes the artifact if it fails its hash, so that the next writer replaces it. Says whether it failed.
    pub fn discard_if_damaged(&self, digest: Digest) -> Result<bool> {
        if self.is_sound(digest)? { Ok(false) } else { self.delete(&blob_name(digest)).map(|()| true) }
    }
}
