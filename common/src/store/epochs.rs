//! Who owns the store: whoever created the highest epoch.

use serde::{Deserialize, Serialize};

use super::{Result, Store, absent_if_damaged, to_json};

/// How to reach a coordinator. Not `Debug`, so that the token cannot slip into a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub epoch: u64,
    pub address: String,
    /// The coordinator's self-signed certificate, as PEM.
    pub certificate: String,
    pub token: String,
}

/// An owner's sign of life. It holds no time, since the clocks of two nodes may differ.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pulse {
    Beat(u64),
    /// The owner has left, so a successor need not wait.
    Released,
}

impl Store {
    /// Zero if the store has never had an owner.
    pub fn highest_epoch(&self) -> Result<u64> {
        Ok(self.list("epochs")?.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
    }

    pub fn endpoint(&self, epoch: u64) -> Result<Option<Endpoint>> {
        absent_if_damaged(self.get_json(&format!("epochs/{epoch}")))
    }

    /// Tries to become the owner, and says whether it worked.
    pub fn claim(&self, endpoint: &Endpoint) -> Result<bool> {
        let epoch = endpoint.epoch;
        // Old epochs are deleted, so a slow claimant can create one again; it is then not the highest.
        let won =
            self.create_json(&format!("epochs/{epoch}"), endpoint)? == *endpoint && self.highest_epoch()? == epoch;
        if won {
            self.delete(&format!("epochs/{}", epoch - 1))?;
            self.delete(&format!("pulses/{}", epoch - 1))?;
        }
        Ok(won)
    }

    pub fn set_pulse(&self, epoch: u64, pulse: Pulse) -> Result<()> {
        self.put(&format!("pulses/{epoch}"), to_json(&pulse)?)
    }

    pub fn pulse(&self, epoch: u64) -> Result<Option<Pulse>> {
        absent_if_damaged(self.get_json(&format!("pulses/{epoch}")))
    }
}
