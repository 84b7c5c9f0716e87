//! The four smaller studies, on their synthetic examples.

use std::{fs, path::Path};

use crate::{
    faults::wait_for_checkpoint,
    rig::{REPOSITORY, Rig, computed, copy, fail, model},
};

/// The study's example as the rig's catalog, with tiny models.
pub fn example(study: &str, settings: &str) -> Rig {
    let rig = Rig::new();
    fs::remove_dir_all(rig.path("catalog")).unwrap();
    copy(&Path::new(REPOSITORY).join("data").join(study), &rig.path("catalog"));
    let models = match study {
        "paraphrase" => format!("text_model = '{}'\ncross_encoder_model = '{}'", model("bert"), model("cross-roberta")),
        "value-grouping" => format!("text_model = '{}'", model("bert")),
        _ => String::new(),
    };
    rig.write("catalog/study.toml", format!("seeds = 1\n{models}\n{settings}"));
    rig
}

const SMALL_GRAPHS: &str = "cycles = 2\nnetwork.hidden = 32\npretraining.epochs = 30\n";

fn figure(rig: &Rig, out: &str, method: &str, metric: &str) -> f64 {
    let rows = rig.table(&format!("{out}/summary.csv"));
    rows.iter().find(|row| row["method"] == method).unwrap()[&format!("{metric}_mean")].parse().unwrap()
}

#[track_caller]
fn assert_refused(rig: &Rig, study: &str, cause: &str) {
    let errors = fail(&mut rig.command(&format!("run catalog --study {study} --out refused")));
    assert!(errors.contains(cause), "{errors}");
}

#[test]
fn each_study_ends_with_the_same_predictions_if_its_worker_is_killed() {
    for (study, settings) in [
        ("paraphrase", "bi_encoder.epochs = 6\ncross_encoder.epochs = 6"),
        ("value-grouping", "rounds = 1\nablate = false\ntraining.epochs = 30"),
        ("size-fit", "methods = ['sfnet']\nnetwork.batch_norm = true\nnetwork.epochs = 3"),
        ("graphs", &format!("{SMALL_GRAPHS}ablate = false")),
    ] {
        let rig = example(study, settings);
        rig.run("calm", &format!("--study {study} --store calm-store --local-workers 2"));
        let mut run = rig.spawn(&format!("run catalog --study {study} --out out --local-workers 0"), "run.log");
        let first = rig.spawn("worker --checkpoint-seconds 0", "first.log");
        wait_for_checkpoint(&rig);
        drop(first);
        let _second = rig.spawn("worker", "second.log");
        assert_eq!(run.exit_code(), Some(0), "{study}");
        assert!(rig.read("second.log").contains("going on from a checkpoint"), "{study}");
        rig.assert_same_predictions("calm", "out");
    }
}

#[test]
fn paraphrases_are_one_to_one_and_evaluate_agrees_with_the_summary() {
    // The tiny model's nearest few hold no true pair, and the last stage needs some.
    let rig = example("paraphrase", "mining = { neighbours = 40, candidates = 40 }");
    rig.run("out", "--study paraphrase");
    let pairs = rig.table("out/pairs.csv");
    let ids = std::collections::BTreeSet::from_iter(pairs.iter().flat_map(|pair| [&pair["id1"], &pair["id2"]]));
    assert!(!pairs.is_empty() && ids.len() == 2 * pairs.len());
    let f1 = format!("{:.3}", figure(&rig, "out", "two-stage", "f1"));
    assert!(rig.printed("evaluate out/pairs.csv --gold catalog/test_pairs.csv").contains(&f1));
    assert_eq!(rig.table("out/stages.csv").iter().filter(|row| row["method"] == "two-stage").count(), 5);

    // Neither the test pairs nor the order of the file have a part in the answer.
    fs::remove_file(rig.path("catalog/test_pairs.csv")).unwrap();
    rig.edit("catalog/test_sentences.csv", |rows| rows.reverse());
    assert!(computed(&rig.run("blind", "--study paraphrase"), "tune").is_empty());
    assert_eq!(rig.read("out/pairs.csv"), rig.read("blind/pairs.csv"));

    rig.edit("catalog/val_pairs.csv", |rows| rows[1][0] = "nobody".into());
    assert_refused(&rig, "paraphrase", "val_pairs.csv, row 3: the id `nobody` is not in");
}

#[test]
fn a_bare_file_of_sentences_is_mined_and_equal_sentences_pair_up() {
    let rig = Rig::new();
    rig.write("lines.txt", "a red dress\r\nblue trousers for men\r\n\r\na red dress\r\n");
    rig.printed(&format!(
        "run lines.txt --study paraphrase --methods untuned --text-model {} --out out",
        model("bert")
    ));
    assert_eq!(rig.read("out/pairs.csv"), "id1,id2\n0,3\n");
}

#[test]
fn values_are_grouped_in_rounds_from_candidates_or_from_raw_titles() {
    let rig = example("value-grouping", "rounds = 2\ntraining.learning_rate = 3e-3\ntraining.epochs = 4");
    rig.run("out", "--study value-grouping");
    assert!(figure(&rig, "out", "combined", "ari_strict") > 0.5);
    for file in
        ["data/labels.csv", "model/model.safetensors", "embeddings/vectors.npy", "predictions/dbscan/soap.pred.jsonl"]
    {
        assert!(rig.path(&format!("out/rounds/round_2/{file}")).is_file(), "{file}");
    }
    assert_eq!((rig.table("out/objectives.csv").len(), rig.table("out/rounds.csv").len()), (4, 9));
    let found = rig.table("out/predictions/combined/test.csv");
    assert!(found.iter().any(
        |row| [&row["type"], &row["attribute"], &row["value"], &row["new"]] == ["coffee", "Brand", "ozelmar", "1"]
    ));
    assert!(rig.read("out/report.html").contains("vashti &amp; co"));

    fs::remove_dir_all(rig.path("catalog/test")).unwrap();
    rig.run("blind", "--study value-grouping");
    rig.assert_same_predictions("out", "blind");

    fs::remove_dir_all(rig.path("catalog/candidate")).unwrap();
    rig.run("raw", "--study value-grouping --methods classifier");
    assert!(rig.read("raw/candidate/coffee.chunk.jsonl").contains("\"pack of 2\"]"));

    rig.write("catalog/seed/soap.seed.jsonl", "[\"Scent\", [\"rose\"]]\n[\"Brand\", \"ozelmar\"]\n");
    assert_refused(&rig, "value-grouping", "soap.seed.jsonl: line 2 is not [attribute, [values]]");
    rig.write("catalog/seed/soap.seed.jsonl", "");
    assert_refused(&rig, "value-grouping", "soap.seed.jsonl: it is empty");
}

#[test]
fn size_and_fit_is_learned_without_hindsight_and_a_saved_model_answers_for_each_size() {
    let rig = example("size-fit", "");
    rig.run("out", "--study size-fit");
    assert_eq!(figure(&rig, "out", "majority", "auc"), 0.5);
    assert!(figure(&rig, "out", "sfnet", "auc") > 0.75 && figure(&rig, "out", "history", "auc") > 0.8);
    let answers = rig.table("out/answers/history.csv");
    let small =
        Vec::from_iter(answers.iter().filter(|row| row["i"] == "0").map(|row| row["small"].parse::<f32>().unwrap()));
    assert!(small.len() > 2 && small[0] > small[small.len() - 1], "{small:?}");

    rig.write("new/questions.csv", rig.read("catalog/questions.csv"));
    rig.printed("run new --study size-fit --model-dir out --out asked");
    assert!(
        computed(&rig.record("asked"), "train").is_empty() && rig.files("out/answers") == rig.files("asked/answers")
    );

    // Asked about its own table, the model is judged on the rows that it never saw.
    rig.printed("run catalog/purchases.jsonl --study size-fit --model-dir out --out own");
    assert_eq!(rig.read("own/confusion.csv"), rig.read("out/confusion.csv"));

    let told = rig
        .read("catalog/purchases.jsonl")
        .replace("\"fit\": \"small\"", "\"fit\": \"small\", \"rating\": 2, \"quality\": 1");
    rig.write("catalog/purchases.jsonl", &told);
    assert_eq!(computed(&rig.run("told", "--study size-fit"), ""), [""; 0]);

    rig.write("catalog/purchases.jsonl", told.replacen("lbs", " stone", 1));
    assert_refused(&rig, "size-fit", "in `weight`");
}

#[test]
fn a_sweep_chooses_on_validation_data_and_a_bad_setting_names_its_line() {
    let rig = example("size-fit", "methods = ['history']\n[sweep]\nhistory.trees = [1, 60]");
    assert_eq!(rig.run("out", "--study size-fit")["chosen_by_sweep"]["history.trees"], 60);
    assert_eq!(rig.table("out/sweep.csv").len(), 2);
    rig.write("catalog/study.toml", "[network]\ndropout = 1.5");
    assert_refused(&rig, "size-fit", "line 2: 1.5 must be at least 0 and below 1");
}

#[test]
fn graphs_are_classified_and_the_flipped_labels_are_the_suspects() {
    let rig = example("graphs", SMALL_GRAPHS);
    rig.run("out", "--study graphs");
    assert!(figure(&rig, "out", "ensemble", "f1") > 0.8);
    assert!(rig.read("out/testset_B.csv").starts_with("id,pred\n0,") && rig.table("out/gains.csv").len() == 3);
    let suspects = rig.table("out/mislabelled_B.csv");
    let flipped = suspects.iter().filter(|row| row["id"].parse::<u32>().unwrap() < 50).count();
    assert!(flipped > 15 && flipped * 3 > suspects.len() * 2, "{flipped} of {}", suspects.len());

    rig.write("catalog/A/test.json.gz", r#"[{"edge_index": [[0], [5]], "edge_attr": [[1]], "x": [[0, 1], [1, 0]]}]"#);
    assert_refused(&rig, "graphs", "graph 0 (counted from 0): a node in `edge_index` is 5");
}

#[test]
fn the_originals_four_flags_train_one_set_and_then_predict_alone() {
    let rig = example("graphs", SMALL_GRAPHS);
    let start = "run --study graphs --test_path catalog/A/test.json.gz --base_output_dir base";
    rig.printed(&format!("{start} catalog --train_path catalog/A/train.json.gz"));
    rig.printed(start);
    assert_eq!(rig.read("base/A/testset_A.csv"), rig.read("base/A_predicted/testset_A.csv"));
    assert!(
        computed(&rig.record("base/A_predicted"), "train").is_empty() && !rig.path("base/A/testset_B.csv").exists()
    );

    let given = "--external_pretrained_model base/A/models/pretrained/seed_0/cycle_0.model --methods gcod --seeds 1";
    rig.printed(&format!("{} --train_path catalog/B/train.json.gz {given}", start.replace("/A/", "/B/")));
    assert_eq!(computed(&rig.record("base/B"), "train").len(), 2);
}
