//! What a result folder holds.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::json;
use twinset_common::Digest;

use crate::{
    rig::{Rig, Row, model, succeed},
    scripted_server::{ScriptedServer, says},
    small_studies::example,
};

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

fn f1(rows: &[&Row]) -> f64 {
    let count =
        |pred: &str, label: &str| rows.iter().filter(|row| row["pred"] == pred && row["label"] == label).count() as f64;
    2.0 * count("1", "1") / (2.0 * count("1", "1") + count("1", "0") + count("0", "1"))
}

#[test]
fn the_summary_follows_from_the_predictions() {
    let rig = Rig::new();
    let printed = String::from_utf8(succeed(&mut rig.command("run catalog --seeds 3 --out out")).stdout).unwrap();
    let header = "method,split,repeats,f1_mean,f1_std,precision_mean,precision_std,recall_mean,recall_std,accuracy_mean,accuracy_std,f1_concat\n";
    assert!(rig.read("out/summary.csv").starts_with(header));
    let summary = rig.table("out/summary.csv");
    assert_eq!(summary.len(), 4 * 4);
    for line in &summary {
        let rows = rig.table(&format!("out/predictions/{}/{}.csv", line["method"], line["split"]));
        let repeats: Vec<Vec<&Row>> = (0..3)
            .map(|repeat| rows.iter().filter(|row| number(row, "repeat") == f64::from(repeat)).collect())
            .collect();
        let each: Vec<f64> = repeats.iter().map(|rows| f1(rows)).collect();
        let mean = each.iter().sum::<f64>() / 3.0;
        let deviation = (each.iter().map(|f1| (f1 - mean).powi(2)).sum::<f64>() / 3.0).sqrt();
        for (column, expected) in
            [("repeats", 3.0), ("f1_mean", mean), ("f1_std", deviation), ("f1_concat", f1(&repeats.concat()))]
        {
            assert!((number(line, column) - expected).abs() < 1e-6, "{column} of {line:?}");
        }
        let distinct = |rows: &[&Row]| rows.iter().map(|row| &row["i"]).collect::<HashSet<_>>().len();
        assert_eq!(
            (repeats[1].len(), distinct(&repeats[0]), distinct(&repeats[1]) < 200),
            (200, 200, line["method"] == "cosine")
        );
        let cell = format!("{mean:.3} ± {deviation:.3}");
        assert!(
            [&printed, &rig.read("out/summary.md"), &rig.read("out/report.html")]
                .iter()
                .all(|text| text.contains(&cell))
        );
        assert!(rig.read("out/summary.tex").contains(&cell.replace('±', "$\\pm$")));
    }
    for line in rig.table("out/intervals.csv") {
        assert!(number(&line, "low") < number(&line, "f1") && number(&line, "f1") < number(&line, "high"), "{line:?}");
    }
    assert_eq!(rig.table("out/differences.csv").len(), 6 * 5);
}

#[test]
fn sampled_groups_are_what_their_labels_say() {
    let rig = Rig::new();
    rig.run("out", "--methods cosine");
    let items: HashMap<String, Row> =
        rig.table("catalog/items.csv").into_iter().map(|row| (row["itemId"].clone(), row)).collect();
    let mut products_by_part: BTreeMap<&str, HashSet<&String>> = BTreeMap::new();
    for (prefix, count) in [("", 200), ("val_", 150)] {
        for (split, size) in [("5", 5), ("8", 8), ("hard_5", 5), ("category_5", 5)] {
            let groups = rig.table(&format!("out/groups/{prefix}groups_{split}.csv"));
            assert_eq!((groups.len(), groups.iter().filter(|group| group["label"] == "1").count()), (count, count / 5));
            for group in groups {
                let distinct = |column: &str| {
                    (1..=size).map(|at| &items[&group[&format!("item{at}")]][column]).collect::<HashSet<_>>()
                };
                assert_eq!(
                    (distinct("itemId").len(), distinct("label").len()),
                    (size, size - usize::from(group["label"] == "1"))
                );
                assert!(split != "category_5" || distinct("departmentIds").len() == 1);
                products_by_part.entry(prefix).or_default().extend(distinct("label"));
            }
        }
    }
    assert!(products_by_part[""].is_disjoint(&products_by_part["val_"]));
    assert!(rig.read("out/summary.md").contains("Sampled groups"));
}

#[test]
fn the_report_shows_text_as_text_and_a_missing_photo_weighs_nothing() {
    let rig = Rig::new();
    rig.edit("catalog/items.csv", |rows| {
        for row in rows {
            (row[1], row[4]) = (format!("<script>{}", row[1]), format!("=<b>{}", row[4]));
        }
    });
    rig.write("catalog/images/1001.jpg", "<html>not a photo</html>");
    rig.run("out", "");
    let page = rig.read("out/report.html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("<b>"));
    assert!(page.contains("data:image/jpeg;base64,") && !page.contains("src=\"http"));
    assert!(rig.read("out/f1_by_market.csv").contains("\n'=<b>de,"));
    assert_eq!(rig.table("out/unreadable_images.csv")[0]["itemId"], "1001");
    for chart in
        ["f1_by_group_size", "precision_recall_hard_5", "training_attention_pairs", "attention_weights", "f1_by_market"]
    {
        assert!(page.contains(&rig.read(&format!("out/charts/{chart}.svg"))), "{chart}");
    }
    for row in rig.table("out/attention_weights.csv") {
        let has_photo = rig.path(&format!("catalog/images/{}.jpg", row["itemId"])).exists() && row["itemId"] != "1001";
        assert!(
            (["title", "description", "image"].iter().map(|name| number(&row, name)).sum::<f64>() - 1.0).abs() < 1e-4
        );
        assert_eq!(number(&row, "image") > 0.0, has_photo, "{row:?}");
    }
}

#[test]
fn the_original_protocol_tunes_on_train_groups() {
    let rig = Rig::new();
    rig.write("catalog/study.toml", rig.read("catalog/study.toml").replacen("batch_size = 64\n", "", 1));
    let record = rig.run("out", "--protocol original --group-sizes 5 8 --seeds 1");
    assert_eq!(record["settings"]["projection"]["batch_size"], 16_384);
    assert_eq!(record["settings"]["projection"]["learning_rate"], 1e-4);
    for row in rig.table("out/thresholds.csv") {
        let (part, size) =
            (if row["method"] == "attention" { "val" } else { "train" }, if row["split"] == "8" { 8 } else { 5 });
        assert_eq!(row["tuned_on"], format!("{part}_groups_{size}"));
    }
    assert!(rig.read("out/summary.tex").contains("original protocol"));
}

#[test]
fn an_earlier_result_is_replaced_and_the_users_own_files_stay() {
    let rig = Rig::new();
    rig.run("out", "--methods random,cosine --no-custom");
    rig.write("out/notes.txt", "mine");
    rig.run("out", "--methods random --no-custom");
    assert_eq!(rig.read("out/notes.txt"), "mine");
    assert!(rig.path("out/predictions/random/5.csv").exists() && !rig.path("out/predictions/cosine").exists());
}

/// If this fails, a kind of task gives another output than before. Raise that kind's `VERSION`, or
/// old results would be reused as if they were new; then update its line here.
#[test]
#[cfg_attr(
    not(all(target_arch = "x86_64", target_env = "gnu")),
    ignore = "the hashes depend on the platform's exp and log"
)]
fn no_kind_of_task_changes_its_output_without_a_new_version() {
    let (rig, server) =
        (Rig::new(), ScriptedServer::start(|call| says(["Yes.", "no", "maybe"][call.prompt.len() % 3])));
    rig.settings(
        &format!("cross_encoder_model = '{}'", model("cross-bert")),
        "epochs = 8\n[cross_encoder]\nmax_pairs = 100",
    );
    let record = rig.run("out", "--methods random,cosine,projection,attention,cross-encoder,matcher");
    // The tasks that ask and collect also record how long calls took, so their answers stand in for them.
    let asked = rig.run("llm", &format!("--methods llm-none --max-rows 20 --base-url {} --model tiny", server.url));
    let mut outputs: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut tasks = record["tasks"].as_array().unwrap().clone();
    for command in [
        "train catalog",
        "check catalog/items.csv out/groups/groups_5.csv --model train",
        "dedupe catalog/items.csv --review page",
    ] {
        let name = command.split(' ').next().unwrap();
        rig.printed(&format!("{command} --out {name}"));
        rig.printed(&format!("results --out {name}-folder"));
        let is_own = |task: &&serde_json::Value| {
            ["calibrate", "check", "link", "cluster"]
                .iter()
                .any(|kind| task["kind"].as_str().unwrap().starts_with(kind))
        };
        tasks.extend(rig.record(&format!("{name}-folder"))["tasks"].as_array().unwrap().iter().filter(is_own).cloned());
    }
    let mut note = |rig: &Rig, tasks: &[serde_json::Value]| {
        for task in tasks {
            let commit = rig.read(&format!(".twinset/commits/{}.0", task["key"].as_str().unwrap()));
            let manifest: serde_json::Value = serde_json::from_str(&commit).unwrap();
            let kind = format!("{} {}", task["kind"].as_str().unwrap(), task["version"]);
            outputs.entry(kind).or_default().push(manifest["outputs"].to_string());
        }
    };
    note(&rig, &tasks);
    // The graphs study is left out: one of its products is Candle's, whose sums may follow the processor.
    for study in ["paraphrase", "value-grouping", "size-fit"] {
        let rig = example(study, "");
        note(&rig, rig.run("out", &format!("--study {study}"))["tasks"].as_array().unwrap());
    }
    for task in asked["tasks"].as_array().unwrap().iter().filter(|task| task["kind"].as_str().unwrap().contains("llm"))
    {
        let answers = asked["files"]["llm-none/run_1/groups_8.jsonl"]["digest"].as_str().unwrap();
        outputs.insert(format!("{} {}", task["kind"].as_str().unwrap(), task["version"]), vec![answers.into()]);
    }
    let lines: String =
        outputs.iter().map(|(kind, outputs)| format!("{kind} {:.12}\n", Digest::of_json(json!(outputs)))).collect();
    assert_eq!(lines, include_str!("task_outputs.txt"));
}

#[test]
fn runs_started_in_one_second_get_a_folder_each() {
    let rig = Rig::new();
    let runs = [0, 1, 2].map(|at| rig.spawn("run catalog --methods random --no-custom", &format!("{at}.log")));
    assert_eq!(runs.map(|mut run| run.exit_code()), [Some(0); 3]);
    assert!(!rig.command("run nowhere").output().unwrap().status.success());
    assert_eq!(std::fs::read_dir(rig.path("results")).unwrap().count(), 3);
}
