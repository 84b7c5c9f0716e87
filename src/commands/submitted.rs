//! `cancel` and `results`. Neither needs a coordinator.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use twinset_common::{Store, StudyId};
use twinset_coordinator::slurm::{Order, Slurm};

use crate::{output::Destination, progress::tell, session::merged, site::Site};

/// The one study among `ids` whose id begins with `start`.
fn named(ids: impl IntoIterator<Item = StudyId>, start: &str, what: &str) -> Result<StudyId> {
    let found: Vec<String> = ids.into_iter().map(|id| id.to_string()).filter(|id| id.starts_with(start)).collect();
    match &found[..] {
        [id] => Ok(StudyId(id.parse()?)),
        [] => bail!("there is no {what}; `twinset status` lists the studies"),
        _ => bail!("name one of these studies: {}", found.join(", ")),
    }
}

fn by_id(store: &Store, start: &str) -> Result<StudyId> {
    named(store.submission_ids()?, start, &format!("study `{start}`"))
}

/// The studies that run whether or not anyone watches them.
pub fn unattended(store: &Store) -> Result<BTreeSet<StudyId>> {
    Ok(Order::open(store)?.into_iter().map(|(id, _)| id).chain(store.queued()?).collect())
}

pub fn cancel(id: Option<&str>, site: &Site) -> Result<()> {
    let store = &site.existing_store()?;
    let id = id.map_or_else(|| named(unattended(store)?, "", "queued study"), |start| by_id(store, start))?;
    let (has_ended, order) = (store.outcome(id)?.is_some(), store.slurm_order::<Order>(id)?);
    ensure!(!has_ended || order.is_some(), "the study {id} has ended already");
    if !has_ended {
        store.cancel(id, None)?;
    }
    tell(format_args!("Cancelled {id}."));
    if let Some(Order { chain, .. }) = order {
        Order::close(store, id)?;
        if unattended(store)?.is_empty() {
            let wound_up =
                chain.wind_up(store, &Slurm(site.runtime.clone()), None, vec!["the last study was cancelled".into()]);
            wound_up.context(
                "its Slurm jobs could not be cancelled from here; the coordinator job ends them when it runs",
            )?;
            tell("Its Slurm jobs are cancelled too.");
        }
    }
    Ok(())
}

pub fn results(store: &Store, id: Option<&str>, out: Option<PathBuf>) -> Result<()> {
    let latest = || Ok(store.submissions()?.pop().context("the store has no study")?.0);
    let id = id.map_or_else(latest, |start| by_id(store, start))?;
    let outcome = match (store.outcome(id)?, store.cancellation(id)?) {
        (Some(outcome), _) => outcome,
        (None, Some(cause)) => bail!("the study {id} did not finish: {cause}"),
        (None, None) => bail!("the study {id} has not ended; `twinset status` shows how far it is"),
    };
    let ((merged, failures), folder) = (merged(outcome)?, Destination::folder(out)?);
    folder.write(store, id, &merged)?;
    folder.announce(&merged, &failures)
}
