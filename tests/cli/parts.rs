//! The coordinator, the workers and the commands around them, each on its own.

use serde_json::Value;

use crate::{
    faults::{slow_rig, wait_for_checkpoint, wait_for_training},
    rig::{Rig, fail, signal, succeed, wait_until},
};

#[test]
fn a_queued_study_outlives_its_data_its_worker_and_its_coordinator() {
    let rig = slow_rig();
    let id = rig.printed("submit catalog");
    std::fs::remove_dir_all(rig.path("catalog")).unwrap();
    assert!(fail(&mut rig.command("results")).contains("has not ended"));
    assert_eq!((&rig.status()["coordinator"], &rig.status()["studies"][0]["state"]), (&Value::Null, &"queued".into()));

    let (first, mut drained) = (rig.coordinator("first.log"), rig.spawn("worker --slots 1", "drained.log"));
    wait_for_training(&rig, "drained.log");
    signal("USR1", drained.0.id());
    assert_eq!(drained.exit_code(), Some(0));
    wait_for_checkpoint(&rig);

    let _standing_by = rig.coordinator("second.log");
    drop(first);
    let _worker = rig.spawn("worker --slots 3", "worker.log");
    wait_until("the study ends", || rig.status()["studies"][0]["state"] == "finished");
    assert_eq!(rig.status()["workers"][0]["slots"], 3);
    assert!(rig.read("worker.log").contains("going on from a checkpoint"));
    assert!(rig.printed(&format!("results {} --out out", &id[..6])).contains("Test F1"));
    rig.assert_same_predictions("calm", "out");
}

#[test]
fn a_cancelled_study_frees_the_workers_for_the_next() {
    let rig = Rig::new();
    rig.settings("", "epochs = 10000000\npatience = 0");
    let mut endless = rig.spawn("submit catalog --wait --out endless", "endless.log");
    let _parts = (rig.coordinator("coordinator.log"), rig.spawn("worker --slots 1", "worker.log"));
    wait_for_training(&rig, "worker.log");
    succeed(&mut rig.command("cancel"));
    assert_eq!(endless.exit_code(), Some(1));
    assert!(rig.read("endless.log").contains("cancelled") && rig.status()["studies"][0]["state"] == "cancelled");

    let cached = || {
        rig.printed("plan catalog --methods projection")
            .lines()
            .find_map(|line| Some(line.strip_prefix("train")?.replace(' ', "")))
            .unwrap()
    };
    assert_eq!(cached(), "202");
    assert!(rig.printed("submit catalog --methods projection --wait --out out").contains("projection"));
    assert_eq!(cached(), "220");
    assert!(fail(&mut rig.command("cancel")).contains("there is no queued study"));
    assert!(fail(&mut rig.command("status --store typo")).contains("there is no store at typo"));
}
