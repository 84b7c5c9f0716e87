//! Real faults, each ending in the predictions of an undisturbed run.

use std::fs;

use crate::rig::{Process, Rig, computed, fail, signal, wait_until, walk};

/// A study whose training lasts long enough to be disturbed, with its undisturbed result in `calm`.
pub fn slow_rig() -> Rig {
    let rig = Rig::new();
    rig.settings("methods = ['cosine', 'attention']", "epochs = 1200\npatience = 0");
    rig.run("calm", "--store calm-store");
    rig
}

pub fn wait_for_training(rig: &Rig, log: &str) {
    wait_until("training begins", || rig.read(log).contains("label=\"train attention"));
}

pub fn wait_for_checkpoint(rig: &Rig) {
    // A checkpoint that is still being written has `#` in its name.
    wait_until("a checkpoint exists", || {
        walk(&rig.path(".twinset/checkpoints")).iter().any(|path| !path.to_string_lossy().contains('#'))
    });
}

/// A run with no workers of its own, and one worker that checkpoints at every step.
fn start_apart(rig: &Rig) -> (Process, Process) {
    let started = (
        rig.spawn("run catalog --out out --local-workers 0", "run.log"),
        rig.spawn("worker --checkpoint-seconds 0", "first.log"),
    );
    wait_for_checkpoint(rig);
    started
}

#[test]
fn a_killed_workers_training_goes_on_from_its_checkpoint() {
    let rig = slow_rig();
    let (mut run, first) = start_apart(&rig);
    drop(first);
    let _second = rig.spawn("worker", "second.log");
    assert_eq!(run.exit_code(), Some(0));
    assert!(rig.read("second.log").contains("going on from a checkpoint"));
    rig.assert_same_predictions("calm", "out");
}

#[test]
fn a_killed_coordinator_is_succeeded_and_its_worker_carries_on() {
    let rig = slow_rig();
    let (run, _worker) = start_apart(&rig);
    drop(run);
    let record = rig.run("out", "--local-workers 0");
    assert!(computed(&record, "embed").is_empty());
    rig.assert_same_predictions("calm", "out");
}

#[test]
fn ctrl_c_saves_checkpoints_and_the_same_command_goes_on() {
    let rig = slow_rig();
    let mut run = rig.spawn("run catalog --out out", "first.log");
    wait_until("training begins", || rig.read("first.log").contains("label=\"train attention, seed 0\"}"));
    signal("INT", run.0.id());
    assert_eq!(run.exit_code(), Some(130));
    wait_for_checkpoint(&rig);
    assert!(!rig.path("out").exists());
    assert_eq!(rig.spawn("run catalog --out out", "second.log").exit_code(), Some(0));
    assert!(rig.read("second.log").contains("going on from a checkpoint"));
    rig.assert_same_predictions("calm", "out");
}

#[test]
fn runs_started_together_share_one_store_and_outlive_each_other() {
    let rig = slow_rig();
    let mut short = rig.spawn("run catalog --out short --methods cosine", "short.log");
    let mut long = rig.spawn("run catalog --out long", "long.log");
    assert_eq!((short.exit_code(), long.exit_code()), (Some(0), Some(0)));
    rig.assert_same_predictions("calm", "long");
    assert_eq!(rig.files("calm/predictions/cosine"), rig.files("short/predictions/cosine"));
}

fn flip_a_bit(rig: &Rig, artifact: &serde_json::Value) {
    let path = rig.path(&format!(".twinset/blobs/{}", artifact["digest"].as_str().unwrap()));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn damaged_outputs_are_made_again() {
    let rig = Rig::new();
    rig.run("calm", "--seeds 3 --store calm-store");
    let record = rig.run("first", "");
    flip_a_bit(&rig, &record["files"]["embeddings/embeddings_train.npy"]);
    for seed in 0..2 {
        for name in [
            "attention/seed_N/encoder.safetensors",
            "attention/seed_N/pairs.safetensors",
            "projection/seed_N/encoder.safetensors",
        ] {
            flip_a_bit(&rig, &record["files"][format!("models/{}", name.replace('N', &seed.to_string()))]);
        }
    }
    rig.run("second", "--seeds 3");
    rig.assert_same_predictions("calm", "second");
    assert_eq!(rig.files("calm/models"), rig.files("second/models"));
}

#[test]
fn a_store_damaged_throughout_heals() {
    let rig = Rig::new();
    rig.run("first", "");
    for path in walk(&rig.path(".twinset/blobs")) {
        flip_a_bit(&rig, &serde_json::json!({ "digest": path.file_name().unwrap().to_str() }));
    }
    // Packed rows and model files are checked only when a worker reads them.
    assert!(fail(&mut rig.command("run catalog --out second")).contains("run the same command again"));
    rig.run("second", "");
    rig.assert_same_predictions("first", "second");
}

#[test]
fn a_frozen_local_worker_is_replaced() {
    let rig = slow_rig();
    let mut run = rig.spawn("run catalog --out out", "run.log");
    wait_for_training(&rig, "run.log");
    let log = rig.read("run.log");
    signal("STOP", log.split("worker=\"pid ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap());
    assert_eq!(run.exit_code(), Some(0));
    assert!(rig.read("run.log").contains("starting another"));
    rig.assert_same_predictions("calm", "out");
}
