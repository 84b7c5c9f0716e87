//! The kinds of store, and moving large objects in and out of them.

use std::{
    fs::DirBuilder,
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use object_store::{
    Error, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart, aws::AmazonS3Builder, local::LocalFileSystem,
    memory::InMemory, path::Path as Key, prefix::PrefixStore,
};

use super::{Result, StoreError};

/// S3 takes at most 5 GB at once, and its client gives a request 30 s, so large objects travel in parts.
pub(super) const PART: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;

#[derive(Clone)]
pub(super) struct Backend {
    pub objects: Arc<dyn ObjectStore>,
    /// Only of a store in a folder.
    pub folder: Option<PathBuf>,
}

impl Backend {
    /// `location` is a folder or `s3://bucket/prefix`. Only with `create` is a missing folder made.
    pub fn connect(location: &Path, create: bool) -> Result<Self> {
        let text = location.to_string_lossy();
        let unusable = |source| StoreError::File { path: location.into(), source };
        match text.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                // The store does its own retrying; the client's would take minutes to give up.
                let retry = RetryConfig { max_retries: 1, retry_timeout: Duration::from_secs(5), ..Default::default() };
                let bucket = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build();
                Ok(Self {
                    objects: Arc::new(PrefixStore::new(bucket.map_err(StoreError::Away)?, prefix)),
                    folder: None,
                })
            }
            Some(_) => Err(StoreError::UnknownKind(text.into())),
            None if !create && !location.join("format").exists() => Err(StoreError::Missing(text.into())),
            None => {
                // `epochs` holds the token, so it is private even inside a folder that existed before.
                DirBuilder::new().recursive(true).mode(0o700).create(location.join("epochs")).map_err(unusable)?;
                let objects = LocalFileSystem::new_with_prefix(location).map_err(StoreError::Away)?.with_fsync(true);
                Ok(Self { objects: Arc::new(objects), folder: Some(location.canonicalize().map_err(unusable)?) })
            }
        }
    }

    pub fn in_memory() -> Self {
        Self { objects: Arc::new(InMemory::new()), folder: None }
    }

    /// An unmounted folder looks like an empty store, and a write would start a second one in its place.
    pub fn check_present(&self) -> Result<(), Error> {
        match &self.folder {
            Some(folder) if !folder.join("epochs").is_dir() => {
                Err(Error::Generic { store: "folder", source: format!("{} is gone", folder.display()).into() })
            }
            _ => Ok(()),
        }
    }

    pub async fn get(&self, key: &Key) -> Result<Bytes, Error> {
        let whole = self.objects.get(key).await?;
        let size = whole.meta.size;
        if size <= PART as u64 || self.folder.is_some() {
            return whole.bytes().await;
        }
        drop(whole);
        let mut bytes = BytesMut::with_capacity(size as usize);
        for start in (0..size).step_by(PART) {
            bytes.extend_from_slice(&self.get_part(key, start, size).await?);
        }
        Ok(bytes.freeze())
    }

    /// The part that begins at `start`, of an object that should have `size` bytes. Empty if it was cut short.
    pub async fn get_part(&self, key: &Key, start: u64, size: u64) -> Result<Bytes, Error> {
        match self.objects.get_range(key, start..size.min(start + PART as u64)).await {
            Err(_) if self.objects.head(key).await?.size <= start => Ok(Bytes::new()),
            other => other,
        }
    }

    pub async fn put(&self, key: &Key, bytes: Bytes) -> Result<(), Error> {
        if bytes.len() <= PART || self.folder.is_some() {
            return self.objects.put(key, bytes.into()).await.map(drop);
        }
        self.put_parts(key, bytes.chunks(PART).map(|part| Ok(bytes.slice_ref(part)))).await.map(drop)
    }

    /// Stores nothing if `parts` ends in an error, which is then the inner result.
    pub async fn put_parts(
        &self,
        key: &Key,
        parts: impl Iterator<Item = io::Result<Bytes>>,
    ) -> Result<io::Result<()>, Error> {
        let mut upload = WriteMultipart::new_with_chunk_size(self.objects.put_multipart(key).await?, PART);
        for part in parts {
            match upload.wait_for_capacity(PARTS_IN_FLIGHT).await.map(|()| part) {
                Ok(Ok(part)) => upload.put(part),
                failed => {
                    upload.abort().await.ok();
                    return failed.map(|part| part.map(drop));
                }
            }
        }
        upload.finish().await.map(|_| Ok(()))
    }
}

/// For a write, "not found" means that the bucket is missing, and must not pass as an absent object.
pub(super) fn written<T>(result: Result<T, Error>) -> Result<T, Error> {
    result.map_err(|error| match error {
        Error::NotFound { source, .. } => Error::Generic { store: "write", source },
        other => other,
    })
}
