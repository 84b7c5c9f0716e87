//! A model's files, wherever they came from.

use std::{collections::BTreeMap, fs::File, path::PathBuf};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Contents by path within the model's folder.
#[derive(Clone, Default)]
pub struct ModelFiles(pub BTreeMap<String, Bytes>);

impl ModelFiles {
    /// Maps the files into memory, so that only the pages in use are ever read.
    pub fn open(paths: &BTreeMap<String, PathBuf>) -> Result<Self> {
        let map = |(name, path): (&String, &PathBuf)| {
            // SAFETY: files in the hub's cache are never rewritten in place, and a user's folder is
            // mapped only for the moment that its configuration is checked.
            let map = File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
            Ok((name.clone(), Bytes::from_owner(map.map_err(|error| Error::unusable(name, error))?)))
        };
        paths.iter().map(map).collect::<Result<_>>().map(Self)
    }

    pub(super) fn bytes(&self, name: &str) -> Result<&Bytes> {
        self.0.get(name).ok_or_else(|| Error::unusable(name, "the file is missing"))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_slice(self.bytes(name)?).map_err(|error| Error::unusable(name, error))
    }

    pub(super) fn json_or_default<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        if self.0.contains_key(name) { self.json(name) } else { Ok(T::default()) }
    }
}
