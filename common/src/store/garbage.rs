//! Deleting what nothing pins, while others write.
//!
//! A collection marks its start before it asks what is pinned, and its end after its last deletion. A writer
//! compares the mark from before its artifacts with the one after the record that pins them, and writes them
//! again if the two differ. So neither needs a lock or a common clock.

use std::{
    collections::HashSet,
    fs,
    sync::{
        Mutex, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant, SystemTime},
};

use futures_util::TryStreamExt;
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Result, Store, StoreError, absent_if_damaged, requests::fan_out, to_json};
use crate::{Digest, StudyId, TaskKey};

const MARK: &str = "collection";
/// A collection renews its mark every few seconds, so one that stands this long is dead.
const STALL: Duration = Duration::from_secs(30);
const BATCH: usize = 256;
/// No write to a folder takes this long, so a temporary file of this age was left by a crash.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Mark {
    Deleting(Uuid),
    Done(Uuid),
}

/// What a collection must keep, whatever its age.
#[derive(Default)]
pub struct Pins {
    pub tasks: HashSet<TaskKey>,
    pub artifacts: HashSet<Digest>,
    /// Studies whose own records go.
    pub forgotten: Vec<StudyId>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub objects: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub removed: Tally,
    pub kept: Tally,
}

pub(super) struct Object {
    pub name: String,
    pub age: Duration,
    size: u64,
}

impl Object {
    /// What its file name begins with: a hash, or a study's id.
    pub fn subject<T: std::str::FromStr>(&self) -> Option<T> {
        self.name.rsplit('/').next()?.split('.').next()?.parse().ok()
    }
}

impl Tally {
    fn count(&mut self, bytes: u64) {
        (self.objects, self.bytes) = (self.objects + 1, self.bytes + bytes);
    }
}

impl Store {
    /// Runs `write`, which stores artifacts and then a record that pins them, until no collection overlaps it.
    pub fn safe_from_collection<T, E: From<StoreError>>(
        &self,
        mut write: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            let before = self.quiet_mark()?;
            let written = write();
            if self.mark()? == before {
                return written;
            }
        }
    }

    fn mark(&self) -> Result<Option<Mark>> {
        absent_if_damaged(self.get_json(MARK))
    }

    fn set_mark(&self, mark: fn(Uuid) -> Mark) -> Result<()> {
        self.put(MARK, to_json(&mark(Uuid::new_v4()))?)
    }

    fn quiet_mark(&self) -> Result<Option<Mark>> {
        let (mut seen, mut since) = (self.mark()?, Instant::now());
        while let Some(Mark::Deleting(_)) = seen {
            if since.elapsed() > STALL {
                self.set_mark(Mark::Done)?;
            }
            // This wait is a sign of life to the caller, but no reason to give up.
            self.keep_waiting.as_ref().map(|keep_waiting| keep_waiting(Duration::ZERO));
            std::thread::sleep(Duration::from_millis(100));
            let now = self.mark()?;
            if now != seen {
                (seen, since) = (now, Instant::now());
            }
        }
        Ok(seen)
    }

    /// Removes what is older than `age` and not pinned. `epoch` is the caller's, and without one this only counts.
    pub fn collect<E: From<StoreError>>(
        &self,
        age: Duration,
        epoch: Option<u64>,
        pins: impl FnOnce() -> Result<Pins, E>,
    ) -> Result<Collected, E> {
        let Some(epoch) = epoch else { return Ok(self.sort_out(age, pins()?)?.0) };
        self.set_mark(Mark::Deleting)?;
        let mark = Mutex::new(self.mark()?);
        // A writer that took this collection for dead may have pinned something since.
        let renew = || {
            let mut mark = mark.lock().unwrap_or_else(PoisonError::into_inner);
            if self.highest_epoch()? != epoch || self.mark()? != *mark {
                return Err(StoreError::CollectionOvertaken);
            }
            let next = Mark::Deleting(Uuid::new_v4());
            self.put(MARK, to_json(&next)?).map(|()| *mark = Some(next))
        };
        let collect = || {
            let (mut collected, garbage) = std::thread::scope(|scope| {
                let (_sorting, sorted) = mpsc::channel::<()>();
                scope.spawn(move || {
                    while sorted.recv_timeout(STALL / 10) == Err(RecvTimeoutError::Timeout) && renew().is_ok() {}
                });
                Ok::<_, E>(self.sort_out(age, pins()?)?)
            })?;
            for batch in garbage.iter().flat_map(|names| names.chunks(BATCH)) {
                renew()?;
                fan_out(batch, self.requests_at_once(), |name| self.delete(name))?;
            }
            self.remove_abandoned_writes(&mut collected.removed);
            Ok(collected)
        };
        let collected = { collect }();
        self.set_mark(Mark::Done)?;
        collected
    }

    /// The garbage comes in an order that leaves no record without its artifacts, wherever the deleting stops.
    fn sort_out(&self, age: Duration, mut pins: Pins) -> Result<(Collected, Vec<Vec<String>>)> {
        let commits = self.inventory("commits")?;
        // Another version of Twinset may have planned these, so no plan here names them.
        let strays =
            commits.iter().filter(|commit| commit.age < age).filter_map(|commit| commit.subject().map(TaskKey));
        let strays: Vec<TaskKey> = strays.filter(|key| pins.tasks.insert(*key)).collect();
        for (_, manifest) in self.current_of_all(&strays)? {
            pins.artifacts
                .extend(manifest.iter().flat_map(|manifest| manifest.outputs.values()).map(|file| file.digest));
        }

        let (mut collected, mut garbage) = (Collected::default(), Vec::new());
        let mut sort = |objects: Vec<Object>, goes: &dyn Fn(&Object) -> bool| {
            let (going, staying): (Vec<_>, Vec<_>) = objects.into_iter().partition(goes);
            going.iter().for_each(|object| collected.removed.count(object.size));
            staying.iter().for_each(|object| collected.kept.count(object.size));
            garbage.push(going.into_iter().map(|object| object.name).collect());
        };
        let forgotten: Vec<String> = pins.forgotten.iter().map(StudyId::to_string).collect();
        // Without its submission a study is gone; without its outcome it would look unfinished.
        for prefix in ["submissions", "outcomes", "cancellations", "failures"] {
            sort(self.inventory(prefix)?, &|record| forgotten.iter().any(|id| record.name.contains(id)));
        }
        let is_loose = |object: &Object| object.subject().is_some_and(|key| !pins.tasks.contains(&TaskKey(key)));
        sort(commits, &is_loose);
        sort(self.inventory("voids")?, &is_loose);
        sort(self.inventory("checkpoints")?, &|checkpoint| checkpoint.age >= age && is_loose(checkpoint));
        let blobs = self.inventory("blobs")?;
        let loose = blobs.iter().filter(|blob| blob.age >= age).filter_map(Object::subject);
        let loose: HashSet<Digest> = loose.filter(|digest| !pins.artifacts.contains(digest)).collect();
        // A note that is named for an artifact goes with it.
        for objects in [self.inventory("notes")?, blobs] {
            sort(objects, &|object| object.subject().is_some_and(|digest| loose.contains(&digest)));
        }
        Ok((collected, garbage))
    }

    /// Every object below a prefix.
    pub(super) fn inventory(&self, prefix: &str) -> Result<Vec<Object>> {
        let list = async || self.backend.objects.list(Some(&Key::from(prefix))).try_collect::<Vec<_>>().await;
        let objects = self.request(list)?.into_iter().flatten().map(|object| Object {
            name: object.location.into(),
            age: SystemTime::from(object.last_modified).elapsed().unwrap_or_default(),
            size: object.size,
        });
        Ok(objects.collect())
    }

    /// A write to a folder that crashes leaves `name#1`, which no listing shows.
    fn remove_abandoned_writes(&self, removed: &mut Tally) {
        let Some(folder) = &self.backend.folder else { return };
        let entries = ["blobs", "checkpoints", "commits"].map(|prefix| fs::read_dir(folder.join(prefix)));
        for entry in entries.into_iter().flatten().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().contains(&b'#')
                && let Ok(file) = entry.metadata()
                && file.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() > ABANDONED)
                && fs::remove_file(entry.path()).is_ok()
            {
                removed.count(file.len());
            }
        }
    }
}
