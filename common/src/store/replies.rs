//! Language models' replies. They cost money, so they outlive tasks, studies and `gc`.
//!
//! A shelf is a set of immutable batches. Whoever asks adds a batch every second, and in the end binds them into one.

use std::collections::{BTreeMap, btree_map::Entry};

use uuid::Uuid;

use super::{Result, Store, requests::fan_out, to_json};
use crate::{Digest, llm::Reply};

/// A shelf's replies by their call's key, as one reader found them and has added to them.
pub struct Shelf {
    folder: String,
    pub replies: BTreeMap<Digest, Reply>,
    batches: Vec<String>,
}

impl Store {
    pub fn shelf(&self, name: Digest) -> Result<Shelf> {
        let mut shelf = Shelf { folder: format!("replies/{name:.32}"), replies: BTreeMap::new(), batches: Vec::new() };
        // A batch that has gone was bound into a new one meanwhile, so list again until nothing is new.
        loop {
            let names = self.list(&shelf.folder)?.into_iter().map(|batch| format!("{}/{batch}", shelf.folder));
            let new: Vec<String> = names.filter(|batch| !shelf.batches.contains(batch)).collect();
            if new.is_empty() {
                return Ok(shelf);
            }
            for batch in fan_out(&new, self.requests_at_once(), |batch| self.get_sealed(batch))?.into_iter().flatten() {
                let replies: BTreeMap<Digest, Reply> = serde_json::from_slice(&batch).unwrap_or_default();
                replies.into_iter().for_each(|(key, reply)| shelf.enter(key, reply));
            }
            shelf.batches.extend(new);
        }
    }

    pub fn add_replies(&self, shelf: &mut Shelf, replies: BTreeMap<Digest, Reply>) -> Result<()> {
        let batch = self.put_batch(shelf, &replies)?;
        shelf.batches.push(batch);
        replies.into_iter().for_each(|(key, reply)| shelf.enter(key, reply));
        Ok(())
    }

    /// Clusters limit the number of files.
    pub fn bind_shelf(&self, shelf: Shelf) -> Result<()> {
        if shelf.batches.len() > 1 {
            self.put_batch(&shelf, &shelf.replies)?;
            fan_out(&shelf.batches, self.requests_at_once(), |batch| self.delete(batch))?;
        }
        Ok(())
    }

    fn put_batch(&self, shelf: &Shelf, replies: &BTreeMap<Digest, Reply>) -> Result<String> {
        let name = format!("{}/{}", shelf.folder, Uuid::new_v4());
        self.put_sealed(&name, &to_json(replies)?).map(|()| name)
    }
}

impl Shelf {
    fn enter(&mut self, key: Digest, reply: Reply) {
        match self.replies.entry(key) {
            Entry::Occupied(known) if known.get().unix_millis <= reply.unix_millis => {}
            entry => drop(entry.insert_entry(reply)),
        }
    }
}
