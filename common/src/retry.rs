//! Waiting between attempts. The only module that knows the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

/// Pauses that grow from 50 ms to 2 s, with jitter, and end after `patience`.
pub fn pauses(patience: Duration) -> impl Iterator<Item = Duration> + Send {
    growing(Duration::from_secs(2), Some(patience))
}

/// Pauses that grow from 50 ms to `longest`, with jitter, and never end.
pub fn pauses_up_to(longest: Duration) -> impl Iterator<Item = Duration> + Send {
    growing(longest, None)
}

fn growing(longest: Duration, patience: Option<Duration>) -> impl Iterator<Item = Duration> + Send {
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(Duration::from_millis(50))
        .with_max_interval(longest)
        .with_max_elapsed_time(patience)
        .build();
    std::iter::from_fn(move || backoff.next_backoff())
}
