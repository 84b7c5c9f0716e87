//! Nothing about the test set but a group's own listings reaches its score.

use crate::rig::{Rig, Row};

const SPLITS: [&str; 4] = ["5", "8", "hard_5", "category_5"];

/// The score and prediction of every row that is not a bootstrap draw.
fn verdicts(rig: &Rig, out: &str, method: &str, split: &str, keep: impl Fn(usize) -> bool) -> Vec<[String; 2]> {
    let rows = rig.table(&format!("{out}/predictions/{method}/{split}.csv"));
    let kept = |row: &Row| (method != "cosine" || row["repeat"] == "0") && keep(row["i"].parse().unwrap());
    rows.into_iter().filter(kept).map(|row| [row["score"].clone(), row["pred"].clone()]).collect()
}

fn assert_same_verdicts(rig: &Rig, kept_before: impl Fn(usize) -> bool) {
    for method in ["random", "cosine", "projection", "attention"] {
        for split in SPLITS {
            let (before, after) =
                (verdicts(rig, "before", method, split, &kept_before), verdicts(rig, "after", method, split, |_| true));
            assert!(before.len() > 50 && before == after, "{method} on {split}");
        }
    }
}

fn reverse_last_column(rows: &mut [Vec<String>]) {
    let labels: Vec<String> = rows.iter_mut().map(|row| row.pop().unwrap()).collect();
    rows.iter_mut().zip(labels.into_iter().rev()).for_each(|(row, label)| row.push(label));
}

#[test]
fn shuffled_test_labels_change_no_score() {
    for protocol in ["default", "original"] {
        let rig = Rig::new().with_split_files_and_groups();
        rig.run("before", &format!("--protocol {protocol}"));
        for name in SPLITS.map(|split| format!("groups_{split}")).into_iter().chain(["test_split".into()]) {
            rig.edit(&format!("catalog/{name}.csv"), |rows| reverse_last_column(rows));
        }
        rig.run("after", &format!("--protocol {protocol} --store fresh"));
        assert_same_verdicts(&rig, |_| true);
        assert_ne!(rig.read("before/summary.csv"), rig.read("after/summary.csv"));
    }
}

#[test]
fn removing_other_test_groups_and_adding_test_listings_changes_no_score() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.run("before", "");
    for split in SPLITS {
        rig.edit(&format!("catalog/groups_{split}.csv"), |rows| {
            *rows = rows.iter().skip(1).step_by(3).cloned().collect()
        });
    }
    let stranger = |at: usize| {
        [&format!("new{at}"), "Gold coat", "", "99999,00", "de", "777", "['1']", "new"].map(String::from).to_vec()
    };
    rig.edit("catalog/test_split.csv", |rows| rows.splice(..0, (0..40).map(stranger)).for_each(drop));
    rig.run("after", "--store fresh");
    assert_same_verdicts(&rig, |row| row % 3 == 1);
}
