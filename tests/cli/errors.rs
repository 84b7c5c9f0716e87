//! Bad input is named before any task runs.

use std::fs;

use crate::rig::{Rig, copy, fail, walk};

type Spoil = fn(&Rig);

fn replace(rig: &Rig, name: &str, from: &str, to: &str) {
    rig.write(name, rig.read(name).replacen(from, to, 1));
}

#[test]
fn each_fault_is_named_and_nothing_starts() {
    let sound = Rig::new().with_split_files_and_groups();
    let cases: [(Spoil, &str, &str); 17] = [
        (|rig| fs::remove_file(rig.path("catalog/val_split.csv")).unwrap(), "", "val_split.csv: the file is missing"),
        (
            |rig| replace(rig, "catalog/test_split.csv", "title", "titel"),
            "",
            "test_split.csv: there is no column `title`",
        ),
        (|rig| replace(rig, "catalog/val_split.csv", "price", "cost"), "", "val_split.csv: there is no column `price`"),
        (
            |rig| rig.edit("catalog/test_split.csv", |rows| rows[1][0] = "1001".into()),
            "",
            "test_split.csv, row 3: the id `1001` appears twice",
        ),
        (
            |rig| rig.edit("catalog/test_split.csv", |rows| rows[0][0] = "1.23457E+11".into()),
            "",
            "row 2, column `itemId`: `1.23457E+11` is a long number",
        ),
        (
            |rig| rig.edit("catalog/groups_8.csv", |rows| rows[4][2] = "ghost".into()),
            "",
            "groups_8.csv, row 6, column `item3`: the group names the listing `ghost`",
        ),
        (
            |rig| rig.edit("catalog/groups_5.csv", |rows| rows[0][0] = "1001".into()),
            "",
            "`1001` belongs to the train split",
        ),
        (|rig| rig.edit("catalog/groups_5.csv", |rows| rows.retain(|row| row[5] == "0")), "", "groups of both labels"),
        (
            |rig| rig.edit("catalog/test_split.csv", |rows| rows[0][7] = "135.0".into()),
            "",
            "the product `135` is in two splits",
        ),
        (
            |rig| rig.edit("catalog/train_split.csv", |rows| rows.iter_mut().for_each(|row| row[7].clear())),
            "",
            "nothing can be trained",
        ),
        (|_| (), "--text-model nobody/nothing", "cannot get the model `nobody/nothing`"),
        (|_| (), "--image-model ./nowhere", "there is no such folder"),
        (
            |rig| rig.settings("protocoll = 'original'", ""),
            "",
            "line 5: unknown setting `protocoll`; did you mean `protocol`?",
        ),
        (|rig| rig.settings("", "dropout = 1.5"), "", "`attention.dropout` must be"),
        (|_| (), "--methods cosine,atention", "unknown value `atention`; did you mean `attention`?"),
        (|_| (), "--leave-out color", "did you mean `colour`?"),
        (|rig| rig.write("out/thesis.tex", "mine"), "", "is not a result folder"),
    ];
    for (spoil, flags, cause) in cases {
        let rig = Rig::new();
        fs::remove_file(rig.path("catalog/items.csv")).unwrap();
        copy(&sound.path("catalog"), &rig.path("catalog"));
        spoil(&rig);
        let error = fail(&mut rig.command(&format!("run catalog --out out {flags}")));
        assert!(error.contains(cause), "expected “{cause}” in: {error}");
        assert!(walk(&rig.path(".twinset/submissions")).is_empty() && !rig.path("out/run.json").exists());
    }
    assert!(fail(&mut sound.command("run nowhere")).contains("nowhere: there is no such file or folder"));
}

#[test]
fn a_failed_training_leaves_the_rest_of_the_study_and_is_not_cached() {
    let rig = Rig::new();
    rig.settings("", "learning_rate = 1e30");
    for _ in 0..2 {
        let error = fail(&mut rig.command("run catalog --out out"));
        assert!(error.contains("train attention, seed 0 (and 1 more): training diverged"), "{error}");
        assert!(rig.table("out/summary.csv").iter().all(|row| row["method"] != "attention"));
        assert!(
            rig.path("out/predictions/projection/5.csv").exists()
                && rig.read("out/report.html").contains("These runs failed")
        );
    }
}

#[test]
#[cfg(not(feature = "cuda"))]
fn asking_for_a_gpu_never_falls_back() {
    assert!(fail(&mut Rig::new().command("run catalog --device cuda")).contains("--features cuda"));
}
