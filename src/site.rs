//! What every command starts from: where the store is, the runtime, and the order to stop.

use std::{
    env,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use tokio::runtime::Handle;
use twinset_common::{NodeCache, Store, StoreError};

use crate::stop::{Interrupted, Stop};

const NODE_CACHE_SIZE: ByteSize = ByteSize::gb(10);

#[derive(Clone)]
pub struct Site {
    pub location: PathBuf,
    pub runtime: Handle,
    pub stop: Stop,
}

impl Site {
    /// Opens the store, and creates it if need be.
    pub fn store(&self) -> Result<Store> {
        with_cache(Store::open(&self.location, self.runtime.clone())?)
    }

    pub fn existing_store(&self) -> Result<Store> {
        with_cache(Store::open_existing(&self.location, self.runtime.clone())?)
    }

    /// For processes that nobody watches: they may start while the store is away, or before it exists.
    pub fn awaited_store(&self, open: fn(&Self) -> Result<Store>, patience: Duration) -> Result<Store> {
        let (start, mut told) = (Instant::now(), false);
        loop {
            let error = match open(self) {
                Ok(store) => return Ok(store),
                Err(error) => error,
            };
            if start.elapsed() > patience
                || !matches!(error.downcast_ref(), Some(StoreError::Away(_) | StoreError::Missing(_)))
            {
                return Err(error);
            }
            if !std::mem::replace(&mut told, true) {
                tracing::warn!("waiting, because {error}");
            }
            self.pause(Duration::from_millis(250))?;
        }
    }

    /// The store, with requests that wait for it until the command is stopped.
    pub fn patient(&self, store: &Store) -> Store {
        let stop = self.stop.clone();
        store.patient(move |_| !stop.is_set())
    }

    pub fn wait_for<T>(&self, future: impl Future<Output = T>) -> Result<T, Interrupted> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.stop.wait() => Err(Interrupted),
                value = future => Ok(value),
            }
        })
    }

    pub fn pause(&self, time: Duration) -> Result<(), Interrupted> {
        self.wait_for(async { tokio::time::sleep(time).await })
    }
}

fn with_cache(store: Store) -> Result<Store> {
    let size = env::var("TWINSET_NODE_CACHE_SIZE").map_or(Ok(NODE_CACHE_SIZE), |size| size.parse());
    let size = size.map_err(|cause| anyhow!("TWINSET_NODE_CACHE_SIZE must be a size, such as 20GB: {cause}"))?;
    let parent = env::var_os("TWINSET_NODE_CACHE").map_or_else(env::temp_dir, PathBuf::from);
    Ok(store.with_cache(NodeCache::new(parent, size.as_u64())))
}
