//! The store's promises, on a real folder.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::json;
use tokio::runtime::Runtime;
use twinset_common::{Artifact, Digest, Endpoint, Job, Manifest, Store, StoreError, TaskKey};
use uuid::Uuid;

struct Rig {
    store: Store,
    root: PathBuf,
    runtime: Runtime,
    folder: tempfile::TempDir,
}

fn rig() -> Rig {
    let (runtime, folder) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let root = folder.path().join("a störe");
    Rig { store: Store::open(&root, runtime.handle().clone()).unwrap(), root, runtime, folder }
}

fn job() -> Job {
    Job { key: TaskKey(Digest::of("task")), generation: 0 }
}

fn manifest(attempt: usize) -> Manifest {
    Manifest { summary: json!(attempt), ..Manifest::default() }
}

fn race<T: Send>(run: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let run = &run;
    std::thread::scope(|scope| {
        Vec::from_iter((0..8).map(|at| scope.spawn(move || run(at))))
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

#[test]
fn racing_commits_agree_on_one_winner() {
    let Rig { store, .. } = &rig();
    let winners = race(|attempt| store.commit(job(), &manifest(attempt)).unwrap());
    assert!(winners.iter().all(|winner| Some(winner) == store.manifest(job()).unwrap().as_ref()));
}

#[test]
fn a_voided_or_unreadable_commit_gives_way_to_the_next_generation() {
    let Rig { store, root, .. } = &rig();
    store.commit(job(), &manifest(0)).unwrap();
    store.void(job(), "damaged").unwrap();
    let (second, none) = store.current(job().key).unwrap();
    assert_eq!((second.generation, none), (1, None));
    fs::write(root.join(format!("commits/{second}")), "{\"outp").unwrap();
    assert_eq!(store.current(job().key).unwrap().0.generation, 2);
}

#[test]
fn a_damaged_artifact_is_never_returned_and_can_be_replaced() {
    let Rig { store, root, .. } = &rig();
    let digest = store.put_blob("sound").unwrap().digest;
    assert!(!store.discard_if_damaged(digest).unwrap());
    fs::write(root.join(format!("blobs/{digest}")), "s0und").unwrap();
    assert!(matches!(store.blob(Artifact::of(b"sound")), Err(StoreError::Damaged(_))));
    assert!(store.discard_if_damaged(digest).unwrap());
    store.put_blob("sound").unwrap();
    assert_eq!(store.blob(Artifact::of(b"sound")).unwrap(), "sound");
}

#[test]
fn the_highest_sound_checkpoint_counts() {
    let (Rig { store, root, .. }, key) = (&rig(), job().key);
    for step in [9, 100, 20, 3] {
        store.save_checkpoint(key, Uuid::new_v4(), step, step.to_string().as_bytes()).unwrap();
    }
    assert_eq!(store.last_checkpoint(key).unwrap().unwrap(), "100");
    let highest = fs::read_dir(root.join("checkpoints")).unwrap().map(|entry| entry.unwrap().path()).max().unwrap();
    fs::write(&highest, &fs::read(&highest).unwrap()[..34]).unwrap();
    assert_eq!(store.last_checkpoint(key).unwrap().unwrap(), "20");
    store.clear_checkpoints(key).unwrap();
    assert_eq!(store.last_checkpoint(key).unwrap(), None);
}

#[test]
fn each_epoch_has_one_owner_and_an_old_epoch_none() {
    let Rig { store, .. } = &rig();
    let claim = |epoch, rival: usize| {
        store
            .claim(&Endpoint { epoch, address: String::new(), certificate: String::new(), token: rival.to_string() })
            .unwrap()
    };
    for epoch in [1, 2, 3] {
        assert_eq!(race(|rival| claim(epoch, rival)).iter().filter(|won| **won).count(), 1);
    }
    assert!(!claim(1, 9));
}

#[test]
fn the_store_is_private_and_a_newer_format_is_refused() {
    let Rig { root, runtime, .. } = &rig();
    assert_eq!(fs::metadata(root).unwrap().permissions().mode() & 0o777, 0o700);
    fs::write(root.join("format"), "2").unwrap();
    assert!(matches!(Store::open(root, runtime.handle().clone()), Err(StoreError::NewerFormat(2))));
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_noticed() {
    let Rig { store, folder, .. } = &rig();
    let paths = [folder.path().join("photo.jpg")];
    fs::write(&paths[0], "first").unwrap();
    // Only files that have settled are remembered.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    let (modified, before) =
        (fs::metadata(&paths[0]).unwrap().modified().unwrap(), store.hash_files(folder.path(), &paths).unwrap());
    assert_eq!(store.note_names("file-hashes").unwrap().len(), 1);
    fs::write(&paths[0], "other").unwrap();
    fs::File::options().write(true).open(&paths[0]).unwrap().set_modified(modified).unwrap();
    assert_eq!(store.hash_files(folder.path(), &paths).unwrap()[0].digest, Digest::of("other"));
    assert!(Store::read_hashed(&paths[0], before[0].digest).is_err());
}
