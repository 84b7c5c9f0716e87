//! Notes that spare work when inputs are taken in. Losing one costs time, never a result.

use serde::{Serialize, de::DeserializeOwned};

use super::{Result, Store, to_binary};

impl Store {
    pub fn put_note(&self, topic: &str, name: &str, note: &impl Serialize) -> Result<()> {
        self.put_sealed(&format!("notes/{topic}/{name}"), &to_binary(note)?)
    }

    pub fn note<T: DeserializeOwned>(&self, topic: &str, name: &str) -> Result<Option<T>> {
        Ok(self.get_sealed(&format!("notes/{topic}/{name}"))?.and_then(|bytes| postcard::from_bytes(&bytes).ok()))
    }

    pub fn note_names(&self, topic: &str) -> Result<Vec<String>> {
        self.list(&format!("notes/{topic}"))
    }
}
