//! The object store, which holds everything durable. `docs/architecture.md` gives its layout.
//!
//! Calls block, because tasks and planning are plain threads. Do not make them from async code.

mod backend;
mod blobs;
mod checkpoints;
mod commits;
mod epochs;
mod file_hashes;
mod garbage;
mod node_cache;
mod notes;
mod replies;
mod requests;
mod slurm;
mod submissions;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use object_store::{Error, ObjectStoreExt, PutMode, path::Path as Key};
use serde::{Serialize, de::DeserializeOwned};
use tokio::runtime::Handle;

pub use epochs::{Endpoint, Pulse};
pub use garbage::{Collected, Pins, Tally};
pub use node_cache::NodeCache;
pub use replies::Shelf;
pub use submissions::{CANCELLED, Outcome, Submission, Submitted};

use crate::Digest;
use backend::{Backend, written};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store does not answer: {0}")]
    Away(Error),
    #[error("artifact {0:.12} in the store is missing or damaged")]
    Damaged(Digest),
    #[error("the store's record {name} cannot be read: {cause}")]
    Unreadable { name: String, cause: String },
    #[error("cannot use {}: {source}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("the store has format {0}, and this Twinset knows only format {FORMAT}; use a newer Twinset")]
    NewerFormat(u32),
    #[error("`{0}` is neither a folder nor s3://bucket/prefix")]
    UnknownKind(String),
    #[error("there is no store at {0}; name one with --store")]
    Missing(String),
    #[error("cannot encode a value for the store: {0}")]
    Encoding(String),
    #[error("the collection stopped early, since another process took it for dead; run it again")]
    CollectionOvertaken,
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store {
    backend: Backend,
    runtime: Handle,
    cache: Option<NodeCache>,
    keep_waiting: Option<requests::KeepWaiting>,
}

impl Store {
    /// Opens the store in a folder or at `s3://bucket/prefix`, creating it if need be.
    pub fn open(location: &Path, runtime: Handle) -> Result<Self> {
        Self::connect(location, true, runtime)
    }

    /// For commands that only look, which must not turn a mistyped name into a new store.
    pub fn open_existing(location: &Path, runtime: Handle) -> Result<Self> {
        Self::connect(location, false, runtime)
    }

    /// A store that ends with this process, for benchmarks and tests.
    pub fn in_memory(runtime: Handle) -> Self {
        Self { backend: Backend::in_memory(), runtime, cache: None, keep_waiting: None }
    }

    /// A store in a folder is read in place, and uses no cache.
    pub fn with_cache(self, cache: NodeCache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// The real path of a store in a folder.
    pub fn folder(&self) -> Option<&Path> {
        self.backend.folder.as_deref()
    }

    fn connect(location: &Path, create: bool, runtime: Handle) -> Result<Self> {
        let store = Self { backend: Backend::connect(location, create)?, ..Self::in_memory(runtime) };
        let format = match store.get_json("format")? {
            Some(format) => format,
            None if create => store.create_json("format", &FORMAT)?,
            None => return Err(StoreError::Missing(location.display().to_string())),
        };
        if format > FORMAT { Err(StoreError::NewerFormat(format)) } else { Ok(store) }
    }

    /// How many small requests to have under way: over a network, each mostly waits.
    fn requests_at_once(&self) -> usize {
        if self.backend.folder.is_some() { 8 } else { 32 }
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>> {
        self.request(async || self.backend.get(&Key::from(name)).await)
    }

    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.request(async || written(self.backend.put(&Key::from(name), bytes.clone()).await)).map(drop)
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.request(async || self.backend.objects.delete(&Key::from(name)).await).map(drop)
    }

    /// The names directly under a prefix, sorted.
    fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let listing =
            self.request(async || self.backend.objects.list_with_delimiter(Some(&Key::from(prefix))).await)?;
        let objects = listing.into_iter().flat_map(|listing| listing.objects);
        let mut names: Vec<_> = objects.filter_map(|object| object.location.filename().map(String::from)).collect();
        names.sort();
        Ok(names)
    }

    fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parse = |bytes: Bytes| serde_json::from_slice(&bytes).map_err(|error| unreadable(name, error));
        self.get(name)?.map(parse).transpose()
    }

    /// Creates a record if it is absent, and returns the one that is there now. Reading back also
    /// settles a retried create that was told "already exists" by its own first try.
    fn create_json<T: Serialize + DeserializeOwned + Clone>(&self, name: &str, record: &T) -> Result<T> {
        let bytes = to_json(record)?;
        let create = async || {
            written(self.backend.objects.put_opts(&Key::from(name), bytes.clone().into(), PutMode::Create.into()).await)
        };
        match self.request(create)? {
            Some(_) => Ok(record.clone()),
            None => self.get_json(name)?.ok_or_else(|| unreadable(name, "it could not be created or found")),
        }
    }

    /// Stores bytes behind their hash, for objects whose name is not that hash.
    fn put_sealed(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.put(name, [Digest::of(bytes).as_bytes(), bytes].concat().into())
    }

    /// `None` if the object is missing or fails its hash.
    fn get_sealed(&self, name: &str) -> Result<Option<Bytes>> {
        let sound =
            |sealed: &Bytes| sealed.split_first_chunk().is_some_and(|(seal, rest)| Digest::of(rest).as_bytes() == seal);
        Ok(self.get(name)?.filter(sound).map(|sealed| sealed.slice(size_of::<Digest>()..)))
    }
}

fn to_json(record: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(record).map(Bytes::from).map_err(|error| StoreError::Encoding(error.to_string()))
}

fn to_binary(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_vec(value).map_err(|error| StoreError::Encoding(error.to_string()))
}

fn unreadable(name: &str, cause: impl ToString) -> StoreError {
    StoreError::Unreadable { name: name.into(), cause: cause.to_string() }
}

/// For records that only spare a wait: a damaged one must not lock the store for ever.
fn absent_if_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    if let Err(StoreError::Unreadable { .. }) = read { Ok(None) } else { read }
}
