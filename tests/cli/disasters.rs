//! Real faults of processes and of the store, each ending in the predictions of an undisturbed run.

use std::{thread::sleep, time::Duration};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    faults::{slow_rig, wait_for_training},
    on_both_stores,
    rig::{Process, Rig, S3_PASSWORD, computed, signal, wait_until},
    stores::{Kind, SmallDisk, TestStore},
};

const EAGER_WORKER: &str = "worker --slots 1 --checkpoint-seconds 0";

fn finish(rig: &Rig, mut waiting: Process) {
    assert_eq!(waiting.exit_code(), Some(0), "{}", rig.read("waiting.log"));
    rig.assert_same_predictions("calm", "out");
}

fn submit(rig: &Rig) -> Process {
    rig.spawn("submit catalog --wait --out out", "waiting.log")
}

on_both_stores!(workers_and_coordinators_killed_at_random);
fn workers_and_coordinators_killed_at_random(kind: Kind) {
    let (mut rig, mut rng) = (slow_rig(), ChaCha8Rng::seed_from_u64(kind as u64));
    let store = TestStore::start(kind, &mut rig);
    let mut waiting = submit(&rig);
    for round in 0..2 {
        let _coordinator = rig.coordinator("coordinator.log");
        for _ in 0..3 {
            let _worker = rig.spawn(EAGER_WORKER, "worker.log");
            wait_until("a task starts", || rig.read("worker.log").contains("started"));
            if round == 1 {
                wait_for_training(&rig, "worker.log");
            }
            sleep(Duration::from_millis(rng.random_range(0..200)));
        }
    }
    assert!(waiting.0.try_wait().unwrap().is_none() && store.count(&rig, "commits") > 0);
    let _survivors = (rig.coordinator("coordinator.log"), rig.spawn("worker", "worker.log"));
    finish(&rig, waiting);
}

on_both_stores!(a_worker_frozen_past_its_lease_and_then_woken);
fn a_worker_frozen_past_its_lease_and_then_woken(kind: Kind) {
    let mut rig = slow_rig();
    let store = TestStore::start(kind, &mut rig);
    let (waiting, _coordinator, sleeper) =
        (submit(&rig), rig.coordinator("coordinator.log"), rig.spawn(EAGER_WORKER, "sleeper.log"));
    wait_until("a checkpoint exists", || store.count(&rig, "checkpoints") > 0);
    signal("STOP", sleeper.0.id());
    let _other = rig.spawn("worker --slots 1", "other.log");
    wait_until("the other goes on with its task", || rig.read("other.log").contains("going on from a checkpoint"));
    assert!(rig.read("coordinator.log").contains("fell silent"));
    signal("CONT", sleeper.0.id());
    finish(&rig, waiting);
    wait_until("the sleeper is back", || rig.status()["workers"].as_array().unwrap().len() == 2);
}

on_both_stores!(two_coordinators_started_at_once);
fn two_coordinators_started_at_once(kind: Kind) {
    let mut rig = slow_rig();
    let _store = TestStore::start(kind, &mut rig);
    let _parts = (rig.coordinator("a.log"), rig.coordinator("b.log"), rig.spawn("worker", "worker.log"));
    finish(&rig, submit(&rig));
    let logs = rig.read("a.log") + &rig.read("b.log");
    assert_eq!(["Coordinating at", "standing by"].map(|words| logs.matches(words).count()), [1, 1], "{logs}");
}

on_both_stores!(truncated_artifacts);
fn truncated_artifacts(kind: Kind) {
    let mut rig = slow_rig();
    let store = TestStore::start(kind, &mut rig);
    let record = rig.run("first", "--seeds 1");
    for name in ["embeddings/embeddings_train.npy", "models/attention/seed_0/encoder.safetensors"] {
        store.cut_in_half(&rig, &record["files"][name]);
    }
    rig.run("out", "");
    assert_eq!(store.count(&rig, "voids"), 2);
    rig.assert_same_predictions("calm", "out");
    assert_eq!(rig.files("calm/models"), rig.files("out/models"));
}

on_both_stores!(garbage_collected_all_through_a_run);
fn garbage_collected_all_through_a_run(kind: Kind) {
    let mut rig = slow_rig();
    let store = TestStore::start(kind, &mut rig);
    // The run finds this study's embeddings, which are garbage until it has been submitted.
    rig.run("old", "--methods projection");
    let (mut run, mut collections) = (rig.spawn("run catalog --out out", "waiting.log"), String::new());
    while run.0.try_wait().unwrap().is_none() {
        collections += &rig.printed("gc --older-than 0s");
        sleep(Duration::from_millis(300));
    }
    finish(&rig, run);
    assert!(collections.matches("Removed 0 B").count() < collections.matches("Removed").count());
    assert!(collections.contains("1 unfinished") && store.count(&rig, "voids") == 0);
}

/// No task may start twice: what it has computed waits in memory.
fn assert_nothing_was_lost(rig: &Rig, run: Process) {
    finish(rig, run);
    let (log, tasks) = (rig.read("waiting.log"), computed(&rig.record("out"), "").len());
    assert_eq!(log.matches("attempt: started").count(), tasks, "{log}");
    assert!(log.contains("waiting for it") && !log.contains(S3_PASSWORD), "{log}");
}

on_both_stores!(
    #[ignore = "takes minutes"]
    the_store_away_for_minutes
);
fn the_store_away_for_minutes(kind: Kind) {
    let mut rig = slow_rig();
    let mut store = TestStore::start(kind, &mut rig);
    let run = rig.spawn("run catalog --out out --local-workers 2", "waiting.log");
    wait_for_training(&rig, "waiting.log");
    store.while_away(&rig, || sleep(Duration::from_secs(125)));
    assert_nothing_was_lost(&rig, run);
}

on_both_stores!(
    #[ignore = "needs root, to mount a small disk"]
    a_full_disk
);
fn a_full_disk(kind: Kind) {
    let mut rig = slow_rig();
    let disk = SmallDisk::mount(&rig);
    let _store = TestStore::start(kind, &mut rig);
    let run = rig.spawn("run catalog --out out", "waiting.log");
    wait_for_training(&rig, "waiting.log");
    disk.keep_full_until("the full disk shows", || rig.read("waiting.log").contains("waiting for it"));
    assert_nothing_was_lost(&rig, run);
}
