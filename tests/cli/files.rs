//! Catalogs as people save them, and users' text on the way out.

use std::{collections::HashMap, fs, io::Write, process::Command};

use crate::rig::{Rig, fail, succeed};

const FLAGS: &str = "--methods cosine,attention --seeds 1";

#[test]
fn a_catalog_saved_in_other_ways_gives_the_same_predictions() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.run("clean", FLAGS);
    for part in ["train", "val", "test"] {
        rig.edit(&format!("catalog/{part}_split.csv"), |rows| {
            for row in rows.iter_mut() {
                row[1] = format!("<p>{}</p>\r\n", row[1].replace('ö', "o\u{308}").replace('ß', "&szlig;"));
                row[2] = if row[2].is_empty() { "nan".into() } else { row[2].replace(' ', "\u{a0} ") };
                (row[4], row[5], row[7]) =
                    (row[4].to_uppercase(), format!("[{}]", row[5].replace(',', " ")), format!("{}.0", row[7]));
            }
            rows.insert(9, rows[2].clone());
        });
    }
    succeed(Command::new("gzip").arg(rig.path("catalog/train_split.csv")));
    let objects = rig
        .table("catalog/val_split.csv")
        .iter()
        .map(|row| format!("{}\n", serde_json::json!(row)))
        .collect::<String>();
    rig.write("catalog/Val_Split.JSONL", objects);
    assert!(fail(&mut rig.command("run catalog")).contains("is the same table by name"));
    fs::remove_file(rig.path("catalog/val_split.csv")).unwrap();
    let padded = |row: &HashMap<String, String>| {
        let ids = (1..=5).map(|at| format!("{}.0\t", row[&format!("item{at}")])).collect::<String>();
        format!("{ids}\tnan\t{}\r\n", if row["label"] == "1" { "TRUE" } else { "False" })
    };
    let rows: String = rig.table("catalog/groups_5.csv").iter().map(padded).collect();
    let text = format!("\u{feff}Item 1\tItem 2\tItem 3\tItem 4\tItem 5\tItem 6\tItem 7\tLabel\r\n{rows}");
    rig.write("catalog/groups_5.txt", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    fs::remove_file(rig.path("catalog/groups_5.csv")).unwrap();
    fs::rename(rig.path("catalog/images/1002.jpg"), rig.path("catalog/images/1002.JPG")).unwrap();
    rig.run("saved", FLAGS);
    rig.assert_same_predictions("clean", "saved");
}

#[test]
fn a_placeholder_is_no_photo_and_each_listing_without_one_is_listed() {
    let rig = Rig::new();
    let photo = |id: u32| rig.path(&format!("catalog/images/{id}.jpg"));
    let ids = Vec::from_iter((1003..1200).filter(|id| photo(*id).exists()));
    ids.iter().for_each(|id| fs::remove_file(photo(*id)).unwrap());
    rig.run("without", FLAGS);
    assert!(rig.table("without/missing_images.csv").iter().any(|row| row["itemId"] == ids[0].to_string()));
    for id in &ids {
        fs::copy(format!("{}/square.jpg", crate::rig::model("photos")), photo(*id)).unwrap();
    }
    rig.write(&format!("catalog/images/{}.jpg", ids[1]), "<html>Not found</html>");
    assert!(rig.run("with", FLAGS)["notes"].to_string().contains(&format!("counts as none: {}", ids.len() - 1)));
    assert!(rig.read("with/unreadable_images.csv").contains(&format!("{},\"it is no JPEG", ids[1])));
    rig.assert_same_predictions("without", "with");

    let rows: String = (0..20).map(|id| format!("{id},title,nowhere/{id}.jpg\n")).collect();
    rig.write("other/items.csv", format!("itemId,title,image\n{rows}"));
    assert!(
        fail(&mut rig.command("dedupe other/items.csv --out out.csv")).contains("20 of 20 image paths lead nowhere")
    );
}

#[test]
fn text_stays_text_and_ids_come_back_as_they_were() {
    let rig = Rig::new();
    let ids = ["007", "A-12", "1234567890123456789", "NA", "null", "../images/1002", "=1+1"];
    rig.edit("catalog/items.csv", |rows| {
        rows.iter_mut().zip(ids).for_each(|(row, id)| row[0] = id.into());
        rows.iter_mut()
            .for_each(|row| (row[1], row[4]) = (format!("=1+1 <script>x {}", row[1]), "=<script>50% & more_".into()));
        rows[8][2] = "long ".repeat(20_000);
    });
    rig.run("out", FLAGS);
    rig.printed("dedupe catalog/items.csv --out out/clusters.csv --review review.html");
    let written = rig.table("out/clusters.csv");
    assert_eq!(Vec::from_iter(written[..7].iter().map(|row| twinset_toolkit::export::unguarded(&row["itemId"]))), ids);
    assert!(rig.read("out/missing_images.csv").contains("../images/1002"));
    for (name, bytes) in
        rig.files("out").into_iter().filter(|(name, _)| name.extension().is_some_and(|end| end != "json"))
    {
        let text = String::from_utf8_lossy(&bytes);
        match name.extension().unwrap().to_str().unwrap() {
            "html" | "svg" | "md" | "tex" => assert!(!text.contains("<script"), "{name:?}"),
            "csv" => assert!(!text.contains("\n=") && !text.contains(",=") && !text.contains("\"="), "{name:?}"),
            _ => {}
        }
    }
    assert_eq!(rig.read("review.html").matches("<script").count(), 1);
}

#[test]
fn what_cannot_be_read_is_counted_and_what_is_too_small_is_refused() {
    let rig = Rig::new().with_split_files_and_groups();
    rig.edit("catalog/test_split.csv", |rows| rows[..3].iter_mut().for_each(|row| row[3] = "on request".into()));
    rig.run("out", "--methods random");
    assert!(rig.read("out/report.html").contains("count as missing: 3"));
    rig.edit("catalog/train_split.csv", |rows| rows.iter_mut().for_each(|row| row[7] = row[0].clone()));
    assert!(fail(&mut rig.command("run catalog")).contains("no product in the train split has two listings"));
    rig.edit("catalog/groups_5.csv", |rows| rows[0][1..5].fill(String::new()));
    assert!(fail(&mut rig.command("run catalog")).contains("row 2: a group needs at least two listings"));
}

#[test]
fn settings_find_their_files_from_the_study_file_and_from_home() {
    let rig = Rig::new();
    fs::rename(rig.path("catalog"), rig.path("můj katalog")).unwrap();
    for (out, path) in [("relative", "../můj katalog"), ("home", "~/můj katalog")] {
        rig.write("studies/a.toml", format!("\u{feff}data_dir = '{path}'\r\n"));
        succeed(
            rig.command(&format!("run studies/a.toml --methods random --no-custom --out {out}"))
                .env("HOME", rig.path("")),
        );
    }
    rig.assert_same_predictions("relative", "home");
    rig.write("studies/a.toml", "\nseeds = 'ten'");
    assert!(fail(&mut rig.command("run studies/a.toml")).contains("line 2: invalid type"));
}

#[test]
fn files_past_the_limits_are_refused_in_2_gb() {
    let rig = Rig::new();
    // Members of a gzip file follow one another, so this unpacks to 4 GB.
    let bomb = |start: &str, unit: &str| {
        let packed = |text: &str| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
            encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
        };
        [packed(start), packed(&unit.repeat((1 << 20) / unit.len())).repeat(4096)].concat()
    };
    let columns: String = (0..30_000).map(|at| format!(",c{at}")).collect();
    for (file, cause) in [
        (
            format!("itemId,title\n1,{}\n", "a".repeat(11 << 20)).into_bytes(),
            "the cell `title` is longer than the limit",
        ),
        (bomb("itemId,title\n1,\"", "a\n"), "the row at line 2 is longer than the limit"),
        (bomb("{\"itemId\": \"", "a"), "the row at line 1 is longer than the limit"),
        (bomb("itemId,title\n", "1,a\n"), "it unpacks to over"),
        (format!("itemId{columns}\n").into_bytes(), "limit of 20000 columns"),
        (format!("{{\"itemId\": {}", "[".repeat(100_000)).into_bytes(), "it nests past the limit"),
    ] {
        rig.write("catalog/items.csv", file);
        let mut capped = rig.program("prlimit", "--data=2000000000");
        let error = fail(capped.arg(env!("CARGO_BIN_EXE_twinset")).args(["run", "catalog"]));
        assert!(error.contains(cause), "{error}");
    }
}
