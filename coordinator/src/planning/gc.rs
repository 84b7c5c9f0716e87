//! What a collection of garbage must keep. The store does the deleting.

use std::{collections::HashMap, time::Duration};

use serde::{Deserialize, Serialize};
use twinset_common::{Artifact, Collected, Pins, Store, Studies, TaskKey};
use twinset_proto::CollectRequest;

use super::ledger::Ledger;
use crate::Error;

/// A study that ended this recently is never forgotten, since its command may still be copying its results.
const COPYING_OUT: Duration = Duration::from_secs(5 * 60);

/// The tasks that studies under way have given up. A plan reaches past them only if it knows.
pub type Failed = HashMap<TaskKey, String>;

/// What `gc` did, or would do.
#[derive(Default, Serialize, Deserialize)]
pub struct Collection {
    pub collected: Collected,
    /// Studies that keep all that they use.
    pub unfinished: usize,
    pub recent: usize,
    /// Studies that keep only their result folder.
    pub old: usize,
    pub forgotten: usize,
}

pub fn collect(
    store: &Store,
    epoch: u64,
    studies: Studies,
    failed: &Failed,
    request: CollectRequest,
) -> Result<Collection, Error> {
    let (age, mut collection) = (Duration::from_secs(request.older_than_seconds), Collection::default());
    let pins = || pin(store, studies, failed, age, request.forget, &mut collection);
    let collected = store.collect(age, (!request.dry_run).then_some(epoch), pins)?;
    Ok(Collection { collected, ..collection })
}

fn pin(
    store: &Store,
    studies: Studies,
    failed: &Failed,
    age: Duration,
    forget: bool,
    counts: &mut Collection,
) -> Result<Pins, Error> {
    let (mut pins, mut ledger) = (Pins::default(), Ledger::new(store.clone()));
    // A result folder that a Slurm job has yet to write is still in use.
    let ordered: HashMap<_, serde_json::Value> = store.slurm_orders()?.into_iter().collect();
    let (queued, ended) = (store.queued()?, store.ended()?);
    for id in store.submission_ids()? {
        let (submission, outcome) = (store.submission(id)?, store.outcome(id)?);
        let merged = outcome.and_then(|outcome| outcome.merged).unwrap_or_default();
        let mut artifacts = Vec::from_iter(merged.files.into_values());
        let in_use = queued.contains(&id) || ordered.contains_key(&id);
        match ended.get(&id).filter(|_| !in_use) {
            Some(since) if forget && *since >= age.max(COPYING_OUT) => {
                counts.forgotten += 1;
                pins.forgotten.push(id);
                continue;
            }
            Some(since) if *since >= age => {
                counts.old += 1;
            }
            since => {
                *if since.is_some() { &mut counts.recent } else { &mut counts.unfinished } += 1;
                let study =
                    studies.named(&submission.study).map_err(|failure| Error::UnknownNeeds(id, failure.to_string()))?;
                artifacts.extend(Artifact::all_in(&submission.brief));
                for planned in ledger.plan(study, &submission.brief, failed)?.tasks {
                    pins.tasks.insert(planned.key);
                    artifacts.extend(planned.known.iter().flat_map(|manifest| manifest.outputs.values()));
                }
                let ran = merged.record["tasks"].as_array().into_iter().flatten();
                let ran = ran.filter_map(|task| TaskKey::deserialize(&task["key"]).ok());
                for (_, manifest) in store.current_of_all(&Vec::from_iter(ran.filter(|key| pins.tasks.insert(*key))))? {
                    artifacts.extend(manifest.iter().flat_map(|manifest| manifest.outputs.values()));
                }
            }
        }
        pins.artifacts.extend(artifacts.iter().map(|artifact| artifact.digest));
    }
    Ok(pins)
}
