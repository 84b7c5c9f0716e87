//! The matcher, and `train`, `check` and `dedupe`.

use std::{
    collections::{HashMap, HashSet},
    fs,
};

use twinset_toolkit::{clusters::pair_confusion, metrics::Confusion};

use crate::{
    faults::wait_for_checkpoint,
    rig::{Rig, Row, computed, fail, model},
};

const BRANDS: [&str; 4] = ["Acme", "Борей", "青山", "مرجان"];
const THINGS: [&str; 4] = ["kettle", "чайник", "电热水壶", "غلاية"];

/// Synthetic: three sellers' titles for each product, in four scripts. Only the code and the size tell products apart.
fn shop(rig: &Rig, name: &str, products: std::ops::Range<usize>, sellers: &[usize]) {
    let rows = products.flat_map(|product| {
        let (brand, thing) = (BRANDS[product % 4], THINGS[product / 4 % 4]);
        let (letter, code, size) =
            (char::from(b'a' + (product / 2 * 7 % 26) as u8), 1000 + product / 2 * 7919 % 9000, 1 + product % 2 * 2);
        sellers.iter().map(move |seller| {
            let title = match seller {
                0 => format!("{brand} {thing} K{letter}-{code} {size} l"),
                1 => format!("NEW {thing}{brand} k{letter}{code} {size}L"),
                _ => format!("{brand} k{letter} {code} ({size}l) {thing} free delivery"),
            };
            format!("{product}-{seller},{title},{product}\n")
        })
    });
    rig.write(name, format!("itemId,title,label\n{}", rows.collect::<String>()));
}

fn shop_rig() -> Rig {
    let rig = Rig::new();
    rig.write("study.toml", format!("text_model = '{}'\n{}", model("bert"), crate::rig::SMALL));
    shop(&rig, "train.csv", 0..240, &[0, 1, 2]);
    shop(&rig, "new.csv", 300..400, &[0, 1, 2]);
    rig
}

fn pair_f1(rows: &[Row]) -> f64 {
    let products = rows.iter().map(|row| row["itemId"].split('-').next().unwrap().parse().ok());
    pair_confusion(&Vec::from_iter(rows.iter().map(|row| row["cluster"].parse().unwrap())), &Vec::from_iter(products))
        .f1()
}

#[test]
fn a_model_file_alone_checks_and_clusters_new_listings() {
    let rig = shop_rig();
    crate::rig::copy(model("bert").as_ref(), &rig.path("encoder"));
    assert!(rig.printed("train train.csv --text-model ./encoder --out shop.model --store first").contains("hard_5"));
    fs::remove_dir_all(rig.path("encoder")).unwrap();
    rig.printed("dedupe new.csv --model shop.model --out clusters.csv");
    let clusters = rig.table("clusters.csv");
    assert!(clusters.len() == 300 && pair_f1(&clusters) > 0.97, "{}", pair_f1(&clusters));

    // Groups of two and of three, and two of 320, of which the last holds twins.
    shop(&rig, "large.csv", 300..620, &[0, 1]);
    let small = (300..400).map(|at| {
        format!("{at}-0,{}-1{}", at + at % 2 * 16, if at % 3 == 0 { ",500-0" } else { "," }) + &",".repeat(318)
    });
    let large = ["619-1", "300-1"].map(|last| (300..619).map(|at| format!("{at}-0,")).collect::<String>() + last + ",");
    let header = (1..=321).map(|at| format!("item{at}")).collect::<Vec<_>>().join(",");
    rig.write("groups.csv", [header].into_iter().chain(small).chain(large).collect::<Vec<_>>().join("\n"));
    rig.printed("check large.csv groups.csv --model shop.model --precision 0.95 --out checked.csv");
    let checked = rig.table("checked.csv");
    let counted = Confusion::of(checked[..100].iter().zip(0..).map(|(row, at)| (row["pred"] == "1", at % 2 == 0)));
    assert!(counted.f1() > 0.95, "{counted:?}");
    assert_eq!([&checked[101]["item1"], &checked[101]["item2"]], ["300-0", "300-1"]);
    assert_eq!(checked[101]["pred"], "1");
    assert!(checked[100]["score"].parse::<f32>().unwrap() < checked[101]["score"].parse().unwrap());
    assert!(checked[0]["reason"].contains("both name k"), "{:?}", checked[0]);

    let other =
        fail(rig.command("dedupe new.csv --model shop.model --out x.csv --text-model").arg(model("xlm-roberta")));
    assert!(other.contains("is another"), "{other}");
    assert!(fail(&mut rig.command("dedupe new.csv --model shop.model --out shop.model")).contains("would replace"));
    let bytes = fs::read(rig.path("shop.model")).unwrap();
    let newer = [b"Twinset model, format 2", &bytes[23..]].concat();
    for (file, cause) in
        [(&bytes[..bytes.len() - 1], "damaged"), (&newer, "use a newer Twinset"), (b"a,b", "not a model")]
    {
        rig.write("bad.model", file);
        assert!(fail(&mut rig.command("dedupe new.csv --model bad.model --out x.csv")).contains(cause), "{cause}");
    }
}

#[test]
fn without_labels_copies_merge_and_earlier_clusters_keep_their_ids() {
    let rig = shop_rig();
    let copies: String = (0..60).map(|at| format!("999-{at},Gift card,\n")).collect();
    rig.write("new.csv", rig.read("new.csv") + &copies + "998-0,,\n997-0,,\n");
    rig.printed("dedupe new.csv --out first.csv");
    let first = rig.table("first.csv");
    // Without labels it cannot know whether one code in two sizes is one product.
    let cluster = |row: usize| &first[row]["cluster"];
    assert!(
        (0..300).all(|row| cluster(row) == cluster(row / 3 * 3))
            && (6..300).all(|row| cluster(row) != cluster(row - 6))
    );
    assert_eq!(first.len(), 362);
    assert_eq!(pair_f1(&first[300..]), 1.0);

    rig.edit("first.csv", |rows| rows.retain(|row| !row[0].ends_with("-2")));
    shop(&rig, "new.csv", 280..390, &[2, 0, 1]);
    assert!(rig.printed("dedupe new.csv --previous first.csv --out second.csv").contains("no longer in the table"));
    let by_id = |name| {
        HashMap::<_, _>::from_iter(
            rig.table(name).into_iter().map(|row| (row["itemId"].clone(), row["cluster"].clone())),
        )
    };
    let (old, new) = (by_id("first.csv"), by_id("second.csv"));
    assert!(new.iter().all(|(id, cluster)| old.get(id).is_none_or(|before| before == cluster)));
    assert!((300..390).filter(|at| new[&format!("{at}-2")] == old[&format!("{at}-0")]).count() > 45);
    assert!(!HashSet::<&String>::from_iter(old.values()).contains(&new["280-0"]));

    rig.write(
        "tiny.csv",
        "itemId,title\n1-0,Sony WH-1000XM4 headphones\n1-1,sony wh1000xm4 Headphones black\n2-0,Oak table\n",
    );
    rig.printed("dedupe tiny.csv --out tiny-clusters.csv");
    assert_eq!(pair_f1(&rig.table("tiny-clusters.csv")), 1.0);
}

#[test]
fn where_twins_are_rare_look_alikes_stay_apart() {
    let rig = shop_rig();
    // Synthetic: each product has a sibling of the same series, and only the first 20 are listed twice.
    let word =
        |seed: usize| String::from_iter((1..7).map(|at| char::from(b'a' + ((seed * at).pow(2) % 1009 % 26) as u8)));
    let title = |at: usize| format!("{} {} {}", word(at + 1), word(at / 2 + 301), THINGS[at / 2 % 4]);
    let rows = (0..300).map(|at| format!("{at}-0,{}\n", title(at)));
    let twins = (0..20).map(|at| format!("{at}-1,NEW {}\n", title(at)));
    rig.write("few.csv", format!("itemId,title\n{}", String::from_iter(rows.chain(twins))));
    assert!(rig.printed("dedupe few.csv --out found.csv").contains("it was raised"));
    let given = rig.printed("dedupe few.csv --threshold 0.2 --out given.csv");
    assert!(given.contains("chance of 0.200") && !given.contains("raised"));
    let [found, given] = ["found.csv", "given.csv"].map(|name| pair_f1(&rig.table(name)));
    assert!(found > 0.9 && given < 0.3, "{found} and {given}");
}

#[test]
fn two_tables_are_linked_by_a_model_trained_on_pairs() {
    let rig = shop_rig();
    shop(&rig, "a.csv", 0..300, &[0]);
    shop(&rig, "b.csv", 0..300, &[2]);
    rig.write("b.csv", rig.read("b.csv").replace("-2,", "-0,").replace("title", "name"));
    let pairs: String =
        (0..200).map(|at| format!("{at}-0,{at}-0,1\n{at}-0,{}-0,0\n{at}-0,{}-0,0\n", at ^ 1, at + 16)).collect();
    rig.write("pairs.csv", format!("ltable_id,rtable_id,label\n{pairs}"));
    rig.write("none.csv", "item1,item2,label\n1-0,2-0,0\n");
    assert!(fail(&mut rig.command("train a.csv --pairs none.csv --out x")).contains("no pair is labelled as twins"));
    let tables = "a.csv --against b.csv --against-columns title=name";
    for (method, lowest) in [("matcher", 0.9), ("attention", 0.0)] {
        rig.printed(&format!("train {tables} --pairs pairs.csv --method {method} --out pairs.model"));
        rig.printed(&format!("dedupe {tables} --model pairs.model --out linked.csv"));
        let linked = rig.table("linked.csv");
        assert!(
            linked.len() == 600 && linked[300]["table"] == "2" && pair_f1(&linked) >= lowest,
            "{}",
            pair_f1(&linked)
        );
    }
}

#[test]
fn the_review_pages_decisions_train_a_model() {
    let rig = Rig::new();
    rig.printed("dedupe catalog/items.csv --out clusters.csv --review review.html");
    let page = rig.read("review.html");
    assert!(page.contains("<img alt=") && page.contains("<mark>"));
    let labels = HashMap::<_, _>::from_iter(
        rig.table("catalog/items.csv").into_iter().map(|row| (row["itemId"].clone(), row["label"].clone())),
    );
    let decide = |rest: &str| {
        let (a, b) = rest.split('"').next().unwrap().split_once(',').unwrap();
        format!("{a},{b},{}\n", u8::from(labels[a] == labels[b]))
    };
    rig.write(
        "decisions.csv",
        format!("\u{feff}item1,item2,label\n{}", page.split("data-pair=\"").skip(1).map(decide).collect::<String>()),
    );
    rig.printed("train catalog/items.csv --pairs decisions.csv --out reviewed.model");
    rig.printed("dedupe catalog/items.csv --model reviewed.model --out better.csv");
    let f1 = |name| {
        let rows = rig.table(name);
        let products = Vec::from_iter(rows.iter().map(|row| labels[&row["itemId"]].parse().ok()));
        pair_confusion(&Vec::from_iter(rows.iter().map(|row| row["cluster"].parse().unwrap())), &products).f1()
    };
    assert!(f1("better.csv") > f1("clusters.csv"), "{} against {}", f1("better.csv"), f1("clusters.csv"));

    rig.edit("catalog/items.csv", |rows| rows.iter_mut().for_each(|row| row[6].clear()));
    assert!(
        fail(&mut rig.command("dedupe catalog/items.csv --model reviewed.model --out x.csv"))
            .contains("relies on `department`")
    );
}

#[test]
fn the_matcher_reads_no_test_label_and_no_other_group_and_alone_no_other_listing() {
    let rig = Rig::new().with_split_files_and_groups();
    let run = |out: &str, flags: &str| {
        let record = rig.run(out, &format!("--methods matcher --seeds 1 --group-sizes 5 --no-custom {flags}"));
        let scores = rig.table(&format!("{out}/predictions/matcher/5.csv")).into_iter().map(|row| row["score"].clone());
        (Vec::from_iter(scores), computed(&record, "train").len())
    };
    let repeat_listings = |prefix: &str| {
        rig.edit("catalog/test_split.csv", |rows| {
            rows.extend(
                rows.clone().into_iter().map(|row| [vec![format!("{prefix}{}", row[0])], row[1..].to_vec()].concat()),
            );
        })
    };
    // Enough of them for the table to be read.
    repeat_listings("a");
    let (before, _) = run("before", "");
    assert_eq!(run("saved", "--model-dir before --store fresh"), (before.clone(), 0));
    rig.edit("catalog/test_split.csv", |rows| rows.iter_mut().for_each(|row| row[7].clear()));
    rig.edit("catalog/groups_5.csv", |rows| rows.truncate(80));
    assert_eq!(run("blind", "--store other --local-workers 2"), (before[..80].to_vec(), 1));

    rig.settings("matcher.alone = true", "");
    let (alone, _) = run("alone", "");
    repeat_listings("b");
    assert!(alone != before[..80] && run("crowded", "").0 == alone);
}

#[test]
fn a_killed_workers_matcher_goes_on_and_comes_out_the_same() {
    let rig = shop_rig();
    rig.printed("train train.csv --out calm.model --store calm-store");
    let mut train = rig.spawn("train train.csv --out shaken.model --local-workers 0", "train.log");
    let first = rig.spawn("worker --checkpoint-seconds 0", "first.log");
    wait_for_checkpoint(&rig);
    drop(first);
    let _second = rig.spawn("worker", "second.log");
    assert_eq!(train.exit_code(), Some(0));
    assert!(rig.read("second.log").contains("going on from a checkpoint"));
    assert!(fs::read(rig.path("calm.model")).unwrap() == fs::read(rig.path("shaken.model")).unwrap());
}
