//! Waiting between attempts. The only module that knows the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

/// Pauses that grow from 50 ms to 2 s, with jitter, and end after `patience`.
pub fn pauses(patience: Duration) -> impl Iterator<Item = Duration> + Send {
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(Duration::from_millis(50))
        .with_max_interval(Duration::from_secs(2))
        .with_max_elapsed_time(Some(patience))
        .build();
    std::iter::from_fn(move || backoff.next_backoff())
}
