//! Models and matrices that stay loaded between tasks.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use twinset_common::{Digest, Failure, Shared};

/// Enough for two encoders, or the three parts of a catalog and its listings.
const CAPACITY: usize = 6;

type Cell = Arc<Mutex<Option<Shared>>>;

/// The most recently used entries, the latest first.
#[derive(Default)]
pub struct Cache(Mutex<VecDeque<(Digest, Cell)>>);

impl Cache {
    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Tasks that ask for one key at once wait for a single load.
    pub fn get_or_load(&self, key: Digest, load: &dyn Fn() -> Result<Shared, Failure>) -> Result<Shared, Failure> {
        let cell = {
            let mut entries = self.0.lock();
            let found = entries.iter().position(|(known, _)| *known == key).and_then(|at| entries.remove(at));
            let (_, cell) = found.unwrap_or_else(|| (key, Cell::default()));
            entries.push_front((key, cell.clone()));
            entries.truncate(CAPACITY);
            cell
        };
        let mut cell = cell.lock();
        match &*cell {
            Some(loaded) => Ok(loaded.clone()),
            None => Ok(cell.insert(load()?).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_was_used_last_and_never_a_failure() {
        let (cache, loads) = (Cache::default(), std::cell::Cell::new(0));
        let get =
            |n: usize| cache.get_or_load(Digest::of(n.to_string()), &|| Ok(Arc::new(loads.replace(loads.get() + 1))));
        assert!(cache.get_or_load(Digest::of("0"), &|| Err(Failure::Released)).is_err());
        for n in (0..CAPACITY).chain([0, CAPACITY, 0]) {
            get(n).unwrap();
        }
        assert_eq!(loads.get(), CAPACITY + 1);
        get(1).unwrap();
        assert_eq!(loads.get(), CAPACITY + 2);
    }
}
