//! `twinset embed`, and the README's first run.

use twinset_toolkit::npy::{self, Matrix};

use crate::rig::{REPOSITORY, Rig, fail, model, succeed};

fn embed(rig: &Rig, table: &str, name: &str) -> Matrix {
    rig.write("table.csv", table);
    succeed(rig.command("embed table.csv --column input --out deep/vectors.npy --model").arg(model(name)));
    npy::read_matrix(&std::fs::read(rig.path("deep/vectors.npy")).unwrap()).unwrap()
}

#[test]
fn vectors_stay_in_step_with_rows_whatever_is_cached() {
    let rig = Rig::new();
    let first = embed(&rig, "id,input\n1,red skirt\n2,\n3,blaue Jacke\n4,red skirt\n", "bert");
    assert_eq!((first.rows(), first.width), (4, 24));
    assert!(first.row(0) == first.row(3) && first.row(0) != first.row(2) && first.row(1) == [0.0; 24]);
    let second = embed(&rig, "input\nblaue Jacke\nnew\nred skirt\n", "bert");
    assert_eq!([second.row(0), second.row(2)], [first.row(2), first.row(0)]);
    assert_eq!(embed(&rig, "input\nred skirt\n", "xlm-roberta").width, 64);
    assert_eq!(embed(&rig, "input\n", "bert").rows(), 0);
}

#[test]
fn an_image_model_reads_paths() {
    let rig = Rig::new();
    let vectors = embed(&rig, "id,input\n1,catalog/images/1002.jpg\n2,\n3,catalog/items.csv\n4,gone.jpg\n", "dinov2");
    assert_eq!([0, 1, 2, 3].map(|row| vectors.row(row).iter().any(|value| *value != 0.0)), [true, false, false, false]);
    let error = fail(rig.command("embed catalog/items.csv --column title --out x.npy --model").arg(model("clip")));
    assert!(error.contains("items.csv, row 2: there is no file"), "{error}");
}

#[test]
fn the_table_is_never_overwritten() {
    let rig = Rig::new();
    let before = rig.read("catalog/items.csv");
    assert!(
        fail(&mut rig.command("embed catalog/items.csv --column title --out catalog/../catalog/items.csv"))
            .contains("would replace")
    );
    assert_eq!(rig.read("catalog/items.csv"), before);
}

#[test]
#[ignore = "downloads 560 MB of models from the Hugging Face hub"]
fn the_example_runs_from_an_empty_model_cache_and_training_pays() {
    let rig = Rig::new();
    succeed(
        rig.command("run --seeds 3 --out out").arg(format!("{REPOSITORY}/data/example")).env_remove("HF_HUB_OFFLINE"),
    );
    let summary = rig.table("out/summary.csv");
    let f1 = |method: &str| {
        summary
            .iter()
            .filter(|row| row["method"] == method)
            .map(|row| row["f1_mean"].parse::<f64>().unwrap())
            .sum::<f64>()
            / 8.0
    };
    assert!(
        f1("random") + 0.05 < f1("cosine") && f1("cosine") + 0.1 < f1("projection").min(f1("attention")),
        "{summary:?}"
    );
    // With the models cached, it needs no network.
    succeed(rig.command("run --seeds 3 --out again").arg(format!("{REPOSITORY}/data/example")));
    rig.assert_same_predictions("out", "again");
}
