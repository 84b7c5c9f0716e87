//! Grids under `[sweep]`.

use crate::rig::{Rig, computed, fail};

fn sweep(rig: &Rig, grid: &str) {
    rig.settings(&format!("methods = ['cosine', 'projection']\n[sweep]\n{grid}"), "");
}

#[test]
fn the_winner_is_reported_as_if_it_had_run_alone_and_a_larger_grid_runs_only_its_new_points() {
    let rig = Rig::new();
    sweep(&rig, "projection.learning_rate = [1e-9, 0.01]\n'projection.output' = [2, 16]");
    let record = rig.run("first", "");
    assert_eq!([computed(&record, "train").len(), computed(&record, "score").len()], [4 * 2, 4 * 2 + 1]);
    assert_eq!(
        record["chosen_by_sweep"],
        serde_json::json!({ "projection.learning_rate": 0.01, "projection.output": 16 })
    );
    let means: Vec<f64> = rig.table("first/sweep.csv").iter().map(|row| row["mean"].parse().unwrap()).collect();
    assert!(means.len() == 4 && means.is_sorted_by(|a, b| a >= b) && means[0] > means[3]);
    assert!(rig.read("first/report.html").contains("projection.learning_rate=0.01 projection.output=16"));

    sweep(&rig, "projection.learning_rate = [1e-9, 0.01]\nprojection.output = [2, 3, 16]");
    assert!(rig.printed("plan catalog").replace(' ', "").contains("train1284"));
    let record = rig.run("second", "");
    assert!(computed(&record, "embed").is_empty());
    assert_eq!(Vec::from_iter(computed(&record, "train").iter().map(|label| label.ends_with("output=3"))), [true; 4]);

    rig.settings("methods = ['cosine', 'projection']", "");
    rig.write(
        "catalog/study.toml",
        rig.read("catalog/study.toml").replace("[projection]", "[projection]\nlearning_rate = 0.01"),
    );
    assert!(computed(&rig.run("alone", ""), "train").is_empty());
    rig.assert_same_predictions("first", "alone");
}

#[test]
fn test_labels_and_the_protocol_have_no_part_in_the_choice() {
    let rig = Rig::new().with_split_files_and_groups();
    sweep(&rig, "leave_out = [[], ['image']]\nprojection.patience = [5]\nprojection.learning_rate = [0.001]");
    rig.run("honest", "");
    rig.edit("catalog/groups_5.csv", |rows| rows.truncate(50));
    rig.run("changed", "--protocol original");
    assert_eq!(rig.read("honest/sweep.csv"), rig.read("changed/sweep.csv"));
    assert_ne!(rig.read("honest/summary.csv"), rig.read("changed/summary.csv"));
}

#[test]
fn a_point_that_fails_is_marked_and_cannot_win() {
    let rig = Rig::new();
    sweep(&rig, "projection.learning_rate = [1e38, 0.01]");
    assert!(fail(&mut rig.command("run catalog --out out")).contains("projection.learning_rate=1e"));
    assert_eq!(rig.record("out")["chosen_by_sweep"]["projection.learning_rate"], 0.01);
    assert!(rig.read("out/report.html").contains("could not be chosen"));
}

#[test]
fn a_wrong_grid_is_named() {
    let rig = Rig::new();
    for (grid, expected) in [
        (
            "projection.hiden = [1]",
            "in [sweep], at projection.hiden=1: unknown setting `hiden`; did you mean `hidden`?",
        ),
        ("projection.hidden = 8", "`projection.hidden` must be a list"),
        ("projection.dropout = [0.1, 1.5]", "at projection.dropout=1.5: the setting `projection.dropout` must be"),
        ("seeds = [1, 2]", "`seeds` cannot be swept"),
    ] {
        sweep(&rig, grid);
        let error = fail(&mut rig.command("plan catalog"));
        assert!(error.contains(expected), "{error}");
    }
}
