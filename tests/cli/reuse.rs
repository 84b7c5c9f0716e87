//! Work is done once, and gives the same bytes however it is spread.

use crate::rig::{Rig, computed, succeed};

#[test]
fn workers_and_instruction_sets_do_not_change_the_predictions() {
    let rig = Rig::new();
    rig.run("one", "--store one-store");
    rig.run("three", "--store three-store --local-workers 3");
    rig.assert_same_predictions("one", "three");
    for isa in ["avx2", "portable"] {
        succeed(rig.command(&format!("run catalog --out {isa} --store {isa}-store")).env("TWINSET_ISA", isa));
        rig.assert_same_predictions("one", isa);
    }
}

#[test]
fn the_same_command_computes_nothing_and_more_seeds_train_only_the_new_ones() {
    let rig = Rig::new();
    assert_eq!(computed(&rig.run("first", "--seeds 3"), "train").len(), 3 * 3);
    assert_eq!(computed(&rig.run("again", "--seeds 3"), ""), [""; 0]);
    rig.assert_same_predictions("first", "again");
    let record = rig.run("more", "--seeds 10");
    assert_eq!(computed(&record, "train").len(), 7 * 3);
    assert!(
        computed(&record, "embed").is_empty()
            && computed(&record, "train").iter().all(|label| label.as_bytes()[label.len() - 1] >= b'3')
    );
}

#[test]
fn a_moved_catalog_is_the_same_catalog() {
    let rig = Rig::new();
    rig.run("first", "");
    std::fs::rename(rig.path("catalog"), rig.path("moved")).unwrap();
    succeed(&mut rig.command("run moved/study.toml --out again"));
    assert_eq!(computed(&rig.record("again"), ""), [""; 0]);
}

#[test]
fn an_edited_test_listing_is_embedded_alone_and_trains_nothing() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.run("first", "");
    rig.edit("catalog/test_split.csv", |rows| rows[3][1] = "A new title".into());
    let record = rig.run("edited", "");
    let shards = record["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|task| task["kind"] == "embed-shard" && task["cached"] == false);
    let manifests: Vec<String> =
        shards.map(|task| rig.read(&format!(".twinset/commits/{}.0", task["key"].as_str().unwrap()))).collect();
    assert!(manifests.len() == 1 && manifests[0].contains("{\"rows\":1}"), "{manifests:?}");
    assert!(computed(&record, "train").is_empty());
    rig.run("cold", "--store cold-store");
    rig.assert_same_predictions("edited", "cold");
}
