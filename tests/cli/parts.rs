//! The coordinator, the workers and the commands around them, each on its own.

use serde_json::Value;

use crate::{
    faults::{slow_rig, wait_for_checkpoint, wait_for_training},
    rig::{Process, Rig, fail, signal, succeed, wait_until},
};

fn printed(rig: &Rig, arguments: &str) -> String {
    String::from_utf8(succeed(&mut rig.command(arguments)).stdout).unwrap().trim().to_string()
}

fn status(rig: &Rig) -> Value {
    serde_json::from_str(&printed(rig, "status --json")).unwrap()
}

fn coordinator(rig: &Rig, log: &str) -> Process {
    rig.spawn("coordinator --listen 127.0.0.1", log)
}

#[test]
fn a_queued_study_outlives_its_data_its_worker_and_its_coordinator() {
    let rig = slow_rig();
    let id = printed(&rig, "submit catalog");
    std::fs::remove_dir_all(rig.path("catalog")).unwrap();
    assert!(fail(&mut rig.command("results")).contains("has not ended"));
    assert_eq!((&status(&rig)["coordinator"], &status(&rig)["studies"][0]["state"]), (&Value::Null, &"queued".into()));

    let (first, mut drained) = (coordinator(&rig, "first.log"), rig.spawn("worker --slots 1", "drained.log"));
    wait_for_training(&rig, "drained.log");
    signal("USR1", drained.0.id());
    assert_eq!(drained.exit_code(), Some(0));
    wait_for_checkpoint(&rig);

    let _standing_by = coordinator(&rig, "second.log");
    drop(first);
    let _worker = rig.spawn("worker --slots 3", "worker.log");
    wait_until("the study ends", || status(&rig)["studies"][0]["state"] == "finished");
    assert_eq!(status(&rig)["workers"][0]["slots"], 3);
    assert!(rig.read("worker.log").contains("going on from a checkpoint"));
    assert!(printed(&rig, &format!("results {} --out out", &id[..6])).contains("Test F1"));
    rig.assert_same_predictions("calm", "out");
}

#[test]
fn a_cancelled_study_frees_the_workers_for_the_next() {
    let rig = Rig::new();
    rig.settings("", "epochs = 10000000\npatience = 0");
    let mut endless = rig.spawn("submit catalog --wait --out endless", "endless.log");
    let _parts = (coordinator(&rig, "coordinator.log"), rig.spawn("worker --slots 1", "worker.log"));
    wait_for_training(&rig, "worker.log");
    succeed(&mut rig.command("cancel"));
    assert_eq!(endless.exit_code(), Some(1));
    assert!(rig.read("endless.log").contains("cancelled") && status(&rig)["studies"][0]["state"] == "cancelled");

    let cached = || {
        printed(&rig, "plan catalog --methods projection")
            .lines()
            .find_map(|line| Some(line.strip_prefix("train")?.replace(' ', "")))
            .unwrap()
    };
    assert_eq!(cached(), "202");
    assert!(printed(&rig, "submit catalog --methods projection --wait --out out").contains("projection"));
    assert_eq!(cached(), "220");
    assert!(fail(&mut rig.command("cancel")).contains("there is no queued study"));
    assert!(fail(&mut rig.command("status --store typo")).contains("there is no store at typo"));
}
