//! How many calls to have in flight. It has no I/O and no clock.
//!
//! A server shows that it is full in one of two ways: it refuses calls, or it queues them and so answers later.
//! The limit grows fourfold with each round of answers until it sees either. It then stays where calls take a few
//! times as long as they did on the quiet server, which also fills a GPU whose batches get slower as they grow.

use std::{collections::HashMap, time::Duration};

/// Calls that are sent with no more than this many in flight show how quick the quiet server is.
const QUIET: usize = 32;
/// How many times longer than on the quiet server calls take: below the first nothing queues yet, and the second is the aim.
const UNCROWDED: f64 = 1.5;
const CROWDED: f64 = 4.0;
/// What one answer adds to the limit: at first, near the aim, and just after a refusal.
const LEAP: f64 = 3.0;
const STEP: f64 = 0.25;
const PROBE: f64 = 0.02;

pub struct Limit {
    value: f64,
    cap: f64,
    timeout: Duration,
    /// Each mode's mean seconds on the quiet server, and how many calls that rests on.
    quiet: HashMap<String, (f64, f64)>,
    crowding: f64,
    /// Rounds of answers since the last refusal.
    calm: f64,
}

impl Limit {
    pub fn new(cap: usize, timeout: Duration) -> Self {
        let cap = cap.max(1) as f64;
        Self { value: cap.min(QUIET as f64), cap, timeout, quiet: HashMap::new(), crowding: 1.0, calm: f64::INFINITY }
    }

    pub fn get(&self) -> usize {
        self.value as usize
    }

    /// A new mode starts afresh, so that its time on the quiet server can be seen.
    pub fn meet(&mut self, mode: &str) {
        if !self.quiet.contains_key(mode) {
            self.quiet.insert(mode.into(), (0.0, 0.0));
            (self.value, self.crowding) = (self.value.min(QUIET as f64), 1.0);
        }
    }

    /// `sent_among` and `in_flight` count the calls in flight when this one was sent, and now.
    pub fn answered(&mut self, mode: &str, seconds: f64, sent_among: usize, in_flight: usize) {
        let Some((usual, count)) = self.quiet.get_mut(mode) else { return };
        if sent_among <= QUIET {
            *count = (*count + 1.0).min(4.0 * QUIET as f64);
            *usual += (seconds - *usual) / *count;
        }
        if *count == 0.0 {
            return;
        }
        self.crowding += (seconds / usual.max(1e-6) - self.crowding) / 16.0;
        self.calm += 1.0 / self.value;
        // Calls of a mode that has just been left must not move the limit of the new one.
        let is_settling = self.quiet.values().any(|(_, count)| *count == 0.0) && in_flight > self.get();
        if seconds > self.timeout.as_secs_f64() / 3.0 {
            self.value = (self.value - 2.0 * STEP).max(1.0);
        } else if self.crowding > CROWDED {
            self.value = (self.value - STEP).max(self.value.min(QUIET as f64));
        } else if 4 * in_flight.max(sent_among) > self.get() && !is_settling {
            // The longer since a refusal, the bolder: the server may have been restarted, or freed by others.
            let has_room = self.crowding < UNCROWDED && seconds < self.timeout.as_secs_f64() / 6.0;
            let growth = if has_room { LEAP } else { STEP };
            self.value = (self.value + growth.min(PROBE * self.calm.exp2())).min(self.cap);
        }
    }

    /// The server turned a call away, or let it time out, while it had `others`.
    pub fn refused(&mut self, others: usize) {
        (self.value, self.calm) = ((self.value - 1.0).min(others as f64).max(1.0), 0.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays rounds against a server whose `latency` follows from the calls that it has, and gives each round's limit.
    fn rounds(limit: &mut Limit, most_accepted: usize, latency: impl Fn(f64) -> f64) -> Vec<usize> {
        limit.meet("none");
        let round = |_| {
            let sent = limit.get();
            let accepted = sent.min(most_accepted);
            (accepted..sent).rev().for_each(|others| limit.refused(others));
            (0..accepted).for_each(|_| limit.answered("none", latency(accepted as f64), accepted, accepted));
            sent
        };
        (0..40).map(round).collect()
    }

    fn fresh() -> Limit {
        Limit::new(4096, Duration::from_secs(600))
    }

    #[test]
    fn a_queueing_server_is_kept_full_but_not_flooded() {
        for capacity in [64, 512, 2048] {
            let limits = rounds(&mut fresh(), usize::MAX, |calls| (calls / capacity as f64).max(1.0));
            assert!(limits[3..].iter().all(|limit| (capacity..=6 * capacity).contains(limit)), "{limits:?}");
        }
    }

    #[test]
    fn a_refusing_server_is_kept_full_with_few_refusals_and_is_filled_again_after_an_outage() {
        let mut limit = fresh();
        let limits = rounds(&mut limit, 500, |_| 1.0);
        assert!(limits[4..].iter().all(|limit| (500..525).contains(limit)), "{limits:?}");
        rounds(&mut limit, 0, |_| 1.0);
        assert_eq!(limit.get(), 1);
        assert!(rounds(&mut limit, 500, |_| 1.0)[14] >= 500);
    }

    #[test]
    fn the_cap_holds_and_a_slow_server_gets_too_few_calls_to_time_out() {
        assert_eq!(rounds(&mut Limit::new(7, Duration::from_secs(600)), usize::MAX, |_| 1.0), [7; 40]);
        assert!(rounds(&mut fresh(), usize::MAX, |calls| 15.0 * calls)[5..].iter().all(|limit| *limit < 32));
    }
}
