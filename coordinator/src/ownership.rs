//! Deciding when a store needs a new owner, and showing that this one lives.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use twinset_common::{Endpoint, Pulse, Store, StoreError};

const BEAT: Duration = Duration::from_secs(1);
/// An owner whose pulse stands still this long, by the observer's clock, is taken for dead.
const STALL: Duration = Duration::from_secs(10);

pub enum Owner {
    /// It may be alive. Its endpoint is missing only if that record is damaged.
    Present(Option<Endpoint>),
    Vacant {
        next_epoch: u64,
    },
}

/// Watches the owner's pulse from one look to the next.
#[derive(Default)]
pub struct Succession {
    last: Option<((u64, Option<Pulse>), Instant)>,
}

impl Succession {
    pub fn look(&mut self, store: &Store) -> Result<Owner, StoreError> {
        // While the store is away no owner can beat, so that time must not count against one.
        let (last, asked) = (self.last.take(), Instant::now());
        let epoch = store.highest_epoch()?;
        let seen = (epoch, store.pulse(epoch)?);
        let since = last
            .filter(|_| asked.elapsed() < BEAT * 2)
            .filter(|(last, _)| *last == seen)
            .map_or_else(Instant::now, |(_, since)| since);
        self.last = Some((seen, since));
        Ok(if epoch == 0 || seen.1 == Some(Pulse::Released) || since.elapsed() > STALL {
            Owner::Vacant { next_epoch: epoch + 1 }
        } else {
            Owner::Present(store.endpoint(epoch)?)
        })
    }
}

/// Beats until `stop` closes or a successor appears.
pub(crate) fn hold(store: &Store, epoch: u64, stop: &Receiver<()>) {
    for beat in 0.. {
        if stop.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
            // Should this fail, the successor only waits a little longer.
            store.set_pulse(epoch, Pulse::Released).ok();
            return;
        }
        match store.highest_epoch() {
            Ok(highest) if highest > epoch => return tracing::warn!("another coordinator has taken over the store"),
            other => {
                if let Err(error) = other.and_then(|_| store.set_pulse(epoch, Pulse::Beat(beat))) {
                    // Planning warns of a store that is away.
                    tracing::debug!("{error}");
                }
            }
        }
    }
}
