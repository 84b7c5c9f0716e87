//! Letting calls through to a server, in order, as far as the limit allows.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::limit::Limit;

pub struct Gate {
    free: Semaphore,
    state: Mutex<State>,
}

struct State {
    limit: Limit,
    in_flight: usize,
    /// The server's busy time up to here has been put down to some reply.
    accounted: Instant,
    /// Permits that are free or held. It follows the limit down only as they come back.
    issued: usize,
}

/// One call's place among those in flight.
pub struct Pass<'a> {
    gate: &'a Gate,
    sent_among: usize,
    since: Instant,
}

impl Gate {
    pub fn new(cap: usize, timeout: Duration) -> Self {
        let limit = Limit::new(cap, timeout);
        let issued = limit.get();
        Self {
            free: Semaphore::new(issued),
            state: Mutex::new(State { limit, in_flight: 0, accounted: Instant::now(), issued }),
        }
    }

    pub fn limit(&self) -> usize {
        self.state.lock().limit.get()
    }

    /// How long the server has had calls and answered none.
    pub fn silence(&self) -> Duration {
        let state = self.state.lock();
        if state.in_flight == 0 { Duration::ZERO } else { state.accounted.elapsed() }
    }

    pub fn restart_clock(&self) {
        self.state.lock().accounted = Instant::now();
    }

    pub async fn enter(&self, mode: &str) -> Pass<'_> {
        // The semaphore is never closed. The pass gives the permit back.
        self.free.acquire().await.map(|permit| permit.forget()).ok();
        let (mut state, now) = (self.state.lock(), Instant::now());
        state.limit.meet(mode);
        if state.in_flight == 0 {
            state.accounted = now;
        }
        state.in_flight += 1;
        Pass { gate: self, sent_among: state.in_flight, since: now }
    }
}

impl Pass<'_> {
    /// The call goes out now, and any wait for the server to start is no part of its time.
    pub fn sending(&mut self) {
        self.since = Instant::now();
    }

    /// Gives the call's seconds, and the server's since its reply before.
    pub fn answered(self, mode: &str) -> (f64, f64) {
        let (mut state, seconds) = (self.gate.state.lock(), self.since.elapsed().as_secs_f64());
        let in_flight = state.in_flight;
        state.limit.answered(mode, seconds, self.sent_among, in_flight);
        (seconds, std::mem::replace(&mut state.accounted, Instant::now()).elapsed().as_secs_f64())
    }

    /// Says whether the server had no other call, so that it refuses them all.
    pub fn refused(&self) -> bool {
        let mut state = self.gate.state.lock();
        let others = state.in_flight - 1;
        state.limit.refused(others);
        others == 0
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut state = self.gate.state.lock();
        (state.in_flight, state.issued) = (state.in_flight - 1, state.issued - 1);
        let limit = state.limit.get();
        state.issued -= self.gate.free.forget_permits(state.issued.saturating_sub(limit));
        self.gate.free.add_permits(limit.saturating_sub(state.issued));
        state.issued = state.issued.max(limit);
    }
}
