//! Checkpoints of long tasks: immutable, and named by key, step and attempt.

use std::collections::HashSet;

use bytes::Bytes;
use uuid::Uuid;

use super::{Result, Store};
use crate::TaskKey;

/// The newest may turn out damaged, so the one before it stays.
const KEPT: usize = 2;

impl Store {
    pub fn save_checkpoint(&self, key: TaskKey, attempt: Uuid, step: u64, state: &[u8]) -> Result<()> {
        self.put_sealed(&format!("checkpoints/{key}.{step:020}.{attempt}"), state)?;
        self.checkpoints(key)?.iter().skip(KEPT).try_for_each(|name| self.delete(name))
    }

    /// The sound checkpoint with the highest step.
    pub fn last_checkpoint(&self, key: TaskKey) -> Result<Option<Bytes>> {
        self.checkpoints(key)?.iter().find_map(|name| self.get_sealed(name).transpose()).transpose()
    }

    /// The tasks that have one.
    pub fn checkpointed(&self) -> Result<HashSet<TaskKey>> {
        self.keys_under("checkpoints")
    }

    pub fn clear_checkpoints(&self, key: TaskKey) -> Result<()> {
        self.checkpoints(key)?.iter().try_for_each(|name| self.delete(name))
    }

    /// Highest step first. Only unfinished tasks have any, so the listing is short.
    fn checkpoints(&self, key: TaskKey) -> Result<Vec<String>> {
        let (key, names) = (key.to_string(), self.list("checkpoints")?);
        Ok(names.iter().rev().filter(|name| name.starts_with(&key)).map(|name| format!("checkpoints/{name}")).collect())
    }
}
