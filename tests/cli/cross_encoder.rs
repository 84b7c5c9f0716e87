//! The method `cross-encoder`, on a tiny random model.

use crate::{
    faults::wait_for_checkpoint,
    rig::{Rig, computed, fail, model},
};

fn tuning(rig: &Rig, epochs: u32) {
    let top = format!("methods = ['cross-encoder']\ncross_encoder_model = '{}'", model("cross-bert"));
    rig.settings(&top, &format!("[cross_encoder]\nepochs = {epochs}\nlearning_rate = 0.003\nmax_pairs = 1500"));
}

#[test]
fn it_is_tuned_through_a_killed_worker_saved_and_scored_again() {
    let rig = Rig::new();
    tuning(&rig, 0);
    rig.run("untuned", "");
    tuning(&rig, 4);
    rig.run("calm", "--store calm-store");
    let losses: Vec<f32> =
        rig.table("calm/training.csv").iter().map(|row| row["train_loss"].parse().unwrap()).collect();
    assert!(losses.len() == 4 && losses[3] < losses[0], "{losses:?}");
    assert_ne!(rig.files("calm/predictions"), rig.files("untuned/predictions"));
    let rows = rig.table("calm/predictions/cross-encoder/5.csv");
    let is_plain = |repeat: &str| {
        rows.iter().filter(|row| row["repeat"] == repeat).enumerate().all(|(at, row)| row["i"] == at.to_string())
    };
    assert!(rows.len() == 400 && is_plain("0") && !is_plain("1"));

    let (mut run, first) = (
        rig.spawn("run catalog --out out --local-workers 0", "run.log"),
        rig.spawn("worker --checkpoint-seconds 0", "first.log"),
    );
    wait_for_checkpoint(&rig);
    drop(first);
    let _second = rig.spawn("worker --slots 1", "second.log");
    assert!(run.exit_code() == Some(0) && rig.read("second.log").contains("going on from a checkpoint"));
    assert_eq!(rig.files("calm/models"), rig.files("out/models"));

    assert!(computed(&rig.run("saved", "--model-dir calm --store fresh-store"), "train").is_empty());
    rig.assert_same_predictions("calm", "saved");
    assert!(
        fail(&mut rig.command("run catalog --model-dir calm --leave-out description"))
            .contains("it was trained on title and description")
    );
}
