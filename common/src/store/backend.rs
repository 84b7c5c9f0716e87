//! The two kinds of store, and moving large objects in and out of them.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::Path, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use object_store::{
    Error, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart, aws::AmazonS3Builder, local::LocalFileSystem,
    path::Path as Key, prefix::PrefixStore,
};

use super::{Result, StoreError};

/// S3 takes at most 5 GB at once, and its client gives a request 30 s, so large objects travel in parts.
const S3_PART: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;

#[derive(Clone)]
pub(super) struct Backend {
    pub objects: Arc<dyn ObjectStore>,
    part: usize,
}

impl Backend {
    /// `location` is a folder or `s3://bucket/prefix`. Only with `create` is a missing folder made.
    pub fn connect(location: &Path, create: bool) -> Result<Self> {
        let text = location.to_string_lossy();
        match text.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                // The store does its own retrying; the client's would take minutes to give up.
                let retry = RetryConfig { max_retries: 1, retry_timeout: Duration::from_secs(5), ..Default::default() };
                let bucket = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build();
                Ok(Self {
                    objects: Arc::new(PrefixStore::new(bucket.map_err(StoreError::Away)?, prefix)),
                    part: S3_PART,
                })
            }
            Some(_) => Err(StoreError::UnknownKind(text.into())),
            None if !create && !location.is_dir() => Err(StoreError::Missing(text.into())),
            None => {
                // `epochs` holds the token, so it is private even inside a folder that existed before.
                let made = DirBuilder::new().recursive(true).mode(0o700).create(location.join("epochs"));
                made.map_err(|source| StoreError::File { path: location.into(), source })?;
                let folder = LocalFileSystem::new_with_prefix(location).map_err(StoreError::Away)?;
                Ok(Self { objects: Arc::new(folder.with_fsync(true)), part: usize::MAX })
            }
        }
    }

    pub async fn get(&self, key: &Key) -> Result<Bytes, Error> {
        let whole = self.objects.get(key).await?;
        let size = whole.meta.size;
        if size <= self.part as u64 {
            return whole.bytes().await;
        }
        drop(whole);
        let mut bytes = BytesMut::with_capacity(size as usize);
        for start in (0..size).step_by(self.part) {
            bytes.extend_from_slice(&self.objects.get_range(key, start..size.min(start + self.part as u64)).await?);
        }
        Ok(bytes.freeze())
    }

    pub async fn put(&self, key: &Key, bytes: Bytes) -> Result<(), Error> {
        if bytes.len() <= self.part {
            return self.objects.put(key, bytes.into()).await.map(drop);
        }
        let mut upload = WriteMultipart::new_with_chunk_size(self.objects.put_multipart(key).await?, self.part);
        for part in bytes.chunks(self.part) {
            upload.wait_for_capacity(PARTS_IN_FLIGHT).await?;
            upload.put(bytes.slice_ref(part));
        }
        upload.finish().await.map(drop)
    }
}

/// For a write, "not found" means that the bucket is missing, and must not pass as an absent object.
pub(super) fn written<T>(result: Result<T, Error>) -> Result<T, Error> {
    result.map_err(|error| match error {
        Error::NotFound { source, .. } => Error::Generic { store: "write", source },
        other => other,
    })
}
