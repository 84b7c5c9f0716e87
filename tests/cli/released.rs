//! What earlier releases stored opens whole, and what a later one stored is refused and left alone.

use std::{fs, path::Path};

use crate::rig::{REPOSITORY, Rig, copy, fail, model, walk};

/// With each of the released store's studies copied out, into a folder of the study's name.
fn with_the_results_of(version: &str) -> Rig {
    let (rig, released) = (Rig::new(), Path::new(REPOSITORY).join("tests/released").join(version));
    copy(&released.join("store"), &rig.path(".twinset"));
    copy(Path::new(&model("bert")), &rig.path("bert"));
    fs::copy(released.join("example.toml"), rig.path("catalog/study.toml")).unwrap();
    for submission in walk(&rig.path(".twinset/submissions")) {
        rig.printed(&format!("results {} --out copied", submission.file_name().unwrap().display()));
        fs::rename(rig.path("copied"), rig.path(rig.record("copied")["study"].as_str().unwrap())).unwrap();
    }
    rig
}

#[track_caller]
fn assert_alike(rig: &Rig, [then, now]: [&str; 2], column: &str) {
    let [then, now] =
        [then, now].map(|name| Vec::from_iter(rig.table(name).iter().map(|row| row[column].parse::<f32>().unwrap())));
    assert!(!then.is_empty() && then.len() == now.len() && then.iter().zip(&now).all(|(a, b)| (a - b).abs() < 0.01));
}

#[test]
fn the_store_and_models_of_the_first_release_give_what_they_gave() {
    let rig = with_the_results_of("0.1.0");
    assert_eq!(rig.status()["studies"].as_array().unwrap().len(), 5);
    rig.run("again", "--model-dir group-validity/models");
    for method in ["projection", "attention"] {
        let files = ["group-validity", "again"].map(|out| format!("{out}/predictions/{method}/5.csv"));
        assert_alike(&rig, files.each_ref().map(String::as_str), "score");
    }
    rig.printed("dedupe catalog/items.csv --model train/model --out clusters.csv");
    assert_eq!(rig.read("clusters.csv"), rig.read("dedupe/clusters.csv"));
    for (study, file, column) in
        [("size-fit", "answers/history.csv", "small"), ("graphs", "predictions/plain/B.csv", "p1")]
    {
        rig.write(&format!("data/{study}/study.toml"), "");
        copy(&Path::new(REPOSITORY).join("data").join(study), &rig.path(&format!("data/{study}")));
        fs::remove_file(rig.path("data/size-fit/purchases.jsonl")).ok();
        rig.printed(&format!("run data/{study} --study {study} --model-dir {study} --out {study}-again"));
        assert_alike(&rig, [&format!("{study}/{file}"), &format!("{study}-again/{file}")], column);
    }
}

#[test]
fn newer_formats_are_refused_and_left_untouched() {
    let rig = with_the_results_of("0.1.0");
    let mut newer = fs::read(rig.path("train/model")).unwrap();
    newer["Twinset model, format ".len()] = b'9';
    rig.write("newer.model", newer);
    assert!(fail(&mut rig.command("dedupe catalog/items.csv --model newer.model --out x.csv")).contains("format 9"));

    rig.write(".twinset/format", "9");
    let before = rig.files(".twinset");
    for command in ["run catalog", "status", "results", "gc --older-than 0s --forget", "worker", "coordinator"] {
        assert!(fail(&mut rig.command(command)).contains("the store has format 9"), "{command}");
    }
    assert!(before == rig.files(".twinset"));
}
