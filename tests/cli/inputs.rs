//! Other ways in: ready-made embeddings, saved models, mapped columns, ablations.

use std::fs;

use crate::rig::{Rig, computed, copy, fail, model};

#[test]
fn exported_embeddings_stand_in_for_the_models_in_any_row_order() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.run("embedded", "");
    let settings = rig.read("catalog/study.toml").replace(&model("bert"), "no/such-model")
        + &rig.read("embedded/embeddings/study.toml");
    copy(&rig.path("embedded/embeddings"), &rig.path("catalog"));
    rig.write("catalog/study.toml", settings);
    rig.edit("catalog/test_split.csv", |rows| rows.reverse());
    assert!(computed(&rig.run("ready", "--store fresh"), "embed").is_empty());
    rig.assert_same_predictions("embedded", "ready");

    ["train", "val", "test"]
        .iter()
        .for_each(|part| fs::remove_file(rig.path(&format!("catalog/{part}_split.csv"))).unwrap());
    rig.run("bare", "");
    assert_eq!(rig.files("bare/predictions/projection"), rig.files("embedded/predictions/projection"));

    fs::copy(rig.path("catalog/item_ids_val.npy"), rig.path("catalog/item_ids_train.npy")).unwrap();
    assert!(fail(&mut rig.command("run catalog")).contains("rows, and item_ids_train.npy has"));
}

#[test]
fn saved_models_score_again_without_training() {
    let rig = Rig::new();
    rig.run("trained", "");
    assert!(computed(&rig.run("rescored", "--model-dir trained --store fresh"), "train").is_empty());
    rig.assert_same_predictions("trained", "rescored");
    assert!(
        fail(&mut rig.command("run catalog --model-dir trained --leave-out price")).contains("trained with `price`")
    );
    rig.write("resplit.toml", format!("data_dir = 'catalog'\nsplit.test = 0.6\n{}", rig.read("catalog/study.toml")));
    assert!(fail(&mut rig.command("run resplit.toml --model-dir trained")).contains("which is a test listing here"));
    rig.run("one", "--model-dir trained/models/attention/seed_1 --methods attention");
    assert!(rig.table("one/predictions/attention/5.csv").iter().all(|row| row["repeat"] == "1"));
    assert!(
        fail(&mut rig.command("run catalog --model-dir trained --leave-out image")).contains("it was trained on title")
    );
    assert!(
        fail(&mut rig.command("run catalog --model-dir trained/models --out trained"))
            .contains("would write over the input")
    );
}

#[test]
fn leaving_a_feature_out_equals_not_having_it() {
    for (feature, column) in [("description", 2), ("price", 3), ("colour", 5)] {
        let rig = Rig::new();
        rig.run("with", "--methods attention --seeds 1");
        rig.run("left-out", &format!("--methods attention --seeds 1 --leave-out {feature}"));
        rig.edit("catalog/items.csv", |rows| rows.iter_mut().for_each(|row| row[column].clear()));
        rig.run("absent", "--methods attention --seeds 1");
        rig.assert_same_predictions("left-out", "absent");
        assert_ne!(rig.files("with/predictions"), rig.files("left-out/predictions"), "{feature}");
        assert_eq!(rig.files("with/groups"), rig.files("left-out/groups"));
    }
}

#[test]
fn columns_can_be_mapped_and_photos_named_by_path() {
    let rig = Rig::new();
    rig.run("usual", "");
    let with_path = |line: &str| format!("{line},photos/{}.jpg\n", line.split(',').next().unwrap());
    let rows: String = rig.read("catalog/items.csv").lines().skip(1).map(with_path).collect();
    rig.write("catalog/items.csv", format!("sku,name,text,cost,country,hues,aisles,style,file\n{rows}"));
    fs::rename(rig.path("catalog/images"), rig.path("catalog/photos")).unwrap();
    let names = "id='sku',title='name',description='text',price='cost',market='country',colour='hues',department='aisles',label='style',image='file'";
    rig.settings(&format!("columns = {{ {names} }}"), "epochs = 8");
    rig.run("mapped", "");
    rig.assert_same_predictions("usual", "mapped");
}

#[test]
fn a_split_that_the_catalog_cannot_have_is_skipped() {
    let rig = Rig::new();
    rig.edit("catalog/items.csv", |rows| rows.iter_mut().for_each(|row| row[6].clear()));
    rig.run("out", "--methods cosine --group-sizes 5,500");
    assert_eq!(rig.table("out/summary.csv").iter().map(|row| &row["split"]).collect::<Vec<_>>(), ["5", "hard_5"]);
    assert!(rig.read("out/report.html").contains("Split category_5 is skipped"));
}

#[test]
fn markers_of_no_label_are_not_one_big_product() {
    let rig = Rig::new();
    for (out, markers) in [("empty", [""; 4]), ("marked", ["NaN", "#N/A", "null", "-1"])] {
        rig.edit("catalog/items.csv", |rows| (0..100).for_each(|at| rows[at][7] = markers[at % 4].into()));
        assert!(rig.run(out, "--methods projection")["notes"].to_string().contains("without a product label: 100"));
    }
    rig.assert_same_predictions("empty", "marked");
}

#[test]
fn group_labels_that_contradict_the_products_are_counted() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.edit("catalog/groups_5.csv", |rows| {
        rows[..7].iter_mut().for_each(|row| row[5] = u8::from(row[5] == "0").to_string())
    });
    let notes = rig.run("out", "--methods random")["notes"].to_string();
    assert!(notes.contains("In groups_5.csv, 7 of 200 groups have a label") && !notes.contains("groups_8"), "{notes}");
}
