//! Making requests: again after a fault, for as long as the caller will wait, and many at once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use object_store::Error;

use super::{Result, Store, StoreError};
use crate::retry;

/// Every request is tried for this long.
const PATIENCE: Duration = Duration::from_secs(3);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// Is told how long the wait has lasted, and says whether to go on with it.
pub(super) type KeepWaiting = Arc<dyn Fn(Duration) -> bool + Send + Sync>;

impl Store {
    /// The same store, with requests that wait out its absence, or a full disk, while `keep_waiting` agrees.
    pub fn patient(&self, keep_waiting: impl Fn(Duration) -> bool + Send + Sync + 'static) -> Self {
        Self { keep_waiting: Some(Arc::new(keep_waiting)), ..self.clone() }
    }

    /// `None` means "no such object" or "already there".
    pub(super) fn request<T>(&self, request: impl AsyncFn() -> Result<T, Error>) -> Result<Option<T>> {
        let (start, mut pauses, mut next_warning) = (Instant::now(), retry::pauses(Duration::MAX), PATIENCE);
        loop {
            let answer = self.backend.check_present().and_then(|()| self.runtime.block_on(request()));
            let error = match self.backend.check_present().and(answer) {
                Ok(value) => return Ok(Some(value)),
                Err(Error::NotFound { .. } | Error::AlreadyExists { .. }) => return Ok(None),
                Err(error) => StoreError::Away(error),
            };
            let waited = start.elapsed();
            if waited >= PATIENCE && !self.keep_waiting.as_ref().is_some_and(|keep_waiting| keep_waiting(waited)) {
                return Err(error);
            }
            if waited >= next_warning {
                tracing::warn!("{error}; waiting for it");
                next_warning = waited + WARN_EVERY;
            }
            std::thread::sleep(pauses.next().unwrap_or_default());
        }
    }
}

/// Maps items on up to `threads` threads, since requests mostly wait. The first error ends it.
pub(super) fn fan_out<T: Sync, U: Send>(
    items: &[T],
    threads: usize,
    map: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let next = AtomicUsize::new(0);
    let share = || -> Result<Vec<(usize, U)>> {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|at| *at < items.len());
        let mapped = claimed.map(|at| Ok((at, map(&items[at])?))).collect::<Result<_>>();
        mapped.inspect_err(|_| next.store(items.len(), Relaxed))
    };
    let mut all = std::thread::scope(|scope| {
        // A thread that cannot be had only makes this slower.
        let helpers: Vec<_> = (1..threads.min(items.len()))
            .flat_map(|_| std::thread::Builder::new().spawn_scoped(scope, share))
            .collect();
        helpers.into_iter().try_fold(share()?, |mut all, helper| {
            all.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            Ok::<_, StoreError>(all)
        })
    })?;
    all.sort_unstable_by_key(|(at, _)| *at);
    Ok(all.into_iter().map(|(_, value)| value).collect())
}
