//! `twinset coordinator`: it owns the store whenever nobody else does.

use std::time::Duration;

use anyhow::Result;
use twinset_common::Store;
use twinset_coordinator::{Coordinator, Error, Listen, Owner, Succession, slurm::Chain};
use twinset_studies::STUDIES;

use super::slurm_job;
use crate::{cli::CoordinatorArgs, site::Site};

pub const LOOK_AGAIN: Duration = Duration::from_millis(500);

pub fn host_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

pub fn coordinate(CoordinatorArgs { listen, advertise, slurm_chain }: CoordinatorArgs, site: &Site) -> Result<()> {
    let listen = Listen { interface: listen, host: advertise.or_else(|| listen.is_unspecified().then(host_name)) };
    let mut post = Post { listen, succession: Succession::default(), coordinator: None, standing_by: false };
    if let [name, folder] = &slurm_chain[..] {
        return slurm_job::serve(Chain { name: name.clone(), folder: folder.into() }, post, site);
    }
    let store = site.awaited_store(Site::store, Duration::MAX)?;
    loop {
        post.hold(&store, site)?;
        site.pause(LOOK_AGAIN)?;
    }
}

/// The place of a coordinator that waits its turn.
pub struct Post {
    listen: Listen,
    succession: Succession,
    coordinator: Option<Coordinator>,
    standing_by: bool,
}

impl Post {
    /// Takes the store if it is vacant. `None` while this process is not its owner.
    pub fn hold(&mut self, store: &Store, site: &Site) -> Result<Option<&Coordinator>> {
        self.coordinator.take_if(|coordinator| !coordinator.owns_the_store());
        if self.coordinator.is_none() {
            let started = self.succession.look(store).map_err(Error::from).and_then(|owner| match owner {
                Owner::Vacant { next_epoch } => {
                    Coordinator::start(store, STUDIES, next_epoch, &self.listen, &site.runtime)
                }
                Owner::Present(_) => Ok(None),
            });
            match started {
                Ok(Some(started)) => {
                    tracing::info!(target: "twinset::notice", "Coordinating at {}.", started.endpoint.address);
                    (self.coordinator, self.standing_by) = (Some(started), false);
                }
                Ok(None) if std::mem::replace(&mut self.standing_by, true) => {}
                Ok(None) => tracing::info!(target: "twinset::notice", "The store has a coordinator; standing by."),
                Err(Error::Store(error)) => tracing::warn!("{error}"),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.coordinator.as_ref())
    }
}
