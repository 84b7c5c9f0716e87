//! Artifacts, named by their content. A late or repeated write can only write the same bytes.

use bytes::Bytes;
use object_store::ObjectStoreExt;
use serde::Serialize;

use super::{Result, Store, StoreError, to_binary};
use crate::{Artifact, Digest};

fn blob_name(digest: Digest) -> String {
    format!("blobs/{digest}")
}

impl Store {
    pub fn put_blob(&self, bytes: impl Into<Bytes>) -> Result<Artifact> {
        let bytes = bytes.into();
        let artifact = Artifact::of(&bytes);
        // Comparing, not just looking, means that storing something again repairs it.
        if self.get(&blob_name(artifact.digest))?.is_none_or(|stored| stored != bytes) {
            self.put(&blob_name(artifact.digest), bytes)?;
        }
        Ok(artifact)
    }

    /// Stores a value in the compact form that `read_value` gives back to a task.
    pub fn put_value(&self, value: &impl Serialize) -> Result<Artifact> {
        self.put_blob(to_binary(value)?)
    }

    /// Whether the artifact is there at its full size. Only reading it checks its hash.
    pub fn has_blob(&self, artifact: Artifact) -> Result<bool> {
        let found = self.request(async || self.backend.objects.head(&blob_name(artifact.digest).into()).await)?;
        Ok(found.is_some_and(|object| object.size == artifact.size))
    }

    pub fn blob(&self, digest: Digest) -> Result<Bytes> {
        self.get(&blob_name(digest))?.filter(|bytes| Digest::of(bytes) == digest).ok_or(StoreError::Damaged(digest))
    }

    /// Removes the artifact if it fails its hash, so that the next writer replaces it. Says whether it failed.
    pub fn discard_if_damaged(&self, digest: Digest) -> Result<bool> {
        match self.blob(digest) {
            Err(StoreError::Damaged(_)) => self.delete(&blob_name(digest)).map(|()| true),
            other => other.map(|_| false),
        }
    }
}
