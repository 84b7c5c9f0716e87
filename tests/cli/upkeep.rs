//! `plan`, `gc` and `fetch`.

use std::{fs, path::Path};

use crate::rig::{Rig, computed, copy, fail, model, succeed, walk};

#[test]
fn plan_says_why_a_task_would_run_again() {
    let rig = Rig::new();
    rig.run("first", "");
    assert!(!rig.printed("plan catalog").contains("Why"));
    rig.settings("", "epochs = 9");
    let why = rig.printed("plan catalog --seeds 3");
    assert!(why.contains("train attention, seed 0 (and 1 more): schedule.epochs was 8 and is 9"), "{why}");
    assert!(why.contains("seed 2 (and 2 more): it is new"), "{why}");
    rig.edit("catalog/items.csv", |rows| rows[0][1] = rows[1][1].clone());
    let why = rig.printed("plan catalog");
    assert!(why.contains("vectors: the input 0/rows changed"), "{why}");
}

#[test]
fn gc_keeps_results_recent_work_and_all_that_a_queued_study_needs() {
    let rig = Rig::new();
    let first = rig.run("first", "")["id"].as_str().unwrap().to_string();
    let objects = || walk(&rig.path(".twinset/blobs")).len() + walk(&rig.path(".twinset/commits")).len();
    rig.printed("submit catalog --methods projection --seeds 3");
    let before = objects();
    assert!(rig.printed("gc").starts_with("Removed 0 B"));
    assert!(!rig.printed("gc --older-than 0s --dry-run").starts_with("Would remove 0 B") && objects() == before);
    assert!(rig.printed("gc --older-than 0s").contains("1 unfinished") && objects() < before);
    assert!(rig.printed("plan catalog --methods projection --seeds 3").replace(' ', "").contains("train321"));
    rig.printed(&format!("results {first} --out copy"));
    assert_eq!(rig.files("first/models"), rig.files("copy/models"));

    rig.printed("cancel");
    for record in ["outcomes", "cancellations"].iter().flat_map(|folder| walk(&rig.path(".twinset").join(folder))) {
        fs::File::open(record).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    rig.printed("gc --older-than 0s --forget");
    assert_eq!(objects(), 0);
    assert!(fail(&mut rig.command("results")).contains("the store has no study"));
    rig.run("again", "");
    rig.assert_same_predictions("first", "again");
}

#[test]
fn a_fetched_model_reaches_a_node_without_the_hub_or_its_cache() {
    let (rig, commit) = (Rig::new(), "0123456789abcdef0123456789abcdef01234567");
    let cached = rig.path("login-cache/models--acme--tiny");
    copy(Path::new(&model("bert")), &cached.join("snapshots").join(commit));
    rig.write("login-cache/models--acme--tiny/refs/main", commit);
    // The catalog has photos, but they are left out, so the default image model is not asked for.
    let flags = "catalog --methods cosine --text-model acme/tiny --image-model acme/absent --leave-out image";
    let on_login_node = |command: &str| {
        succeed(rig.command(&format!("{command} {flags}")).env("HF_HUB_CACHE", rig.path("login-cache")))
    };
    assert!(fail(&mut rig.command(&format!("run {flags}"))).contains("HF_HUB_OFFLINE"));
    on_login_node("run --store login-store --out login");
    assert_eq!(on_login_node("fetch").stdout, b"acme/tiny\n");
    rig.printed(&format!("run {flags} --out node"));
    rig.assert_same_predictions("login", "node");

    on_login_node("fetch --store login-store");
    on_login_node("run --store login-store --out again");
    assert_eq!(computed(&rig.record("again"), ""), [""; 0]);
}
