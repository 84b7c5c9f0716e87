//! `init`, `doctor` and `completions`.

use std::fs;

use crate::{
    rig::{Rig, fail, model},
    small_studies::example,
};

#[test]
fn init_maps_a_shops_columns_and_replaces_no_file() {
    let rig = Rig::new();
    let items = rig.read("catalog/items.csv");
    rig.write("shop/items.csv", items.replacen("itemId,title", "SKU,Product Name", 1).replacen("label", "EAN", 1));
    rig.printed("init shop");
    let draft = rig.read("shop/study.toml");
    assert!(
        ["id = \"sku\"", "title = \"product_name\"", "label = \"ean\"", "# seeds = 10"]
            .iter()
            .all(|line| draft.contains(line)),
        "{draft}"
    );
    rig.printed(&format!("run shop --methods cosine --seeds 1 --text-model {} --out out", model("bert")));
    assert!(
        fail(&mut rig.command("init shop")).contains("no file is replaced") && rig.read("shop/study.toml") == draft
    );
    assert!(fail(&mut rig.command("init out")).contains("holds no data"));
}

#[test]
fn init_knows_each_study_by_its_files_and_every_default_that_it_shows_can_be_set() {
    for study in ["paraphrase", "value-grouping", "size-fit", "graphs"] {
        let rig = example(study, "");
        rig.printed("init catalog --out mine.toml");
        let draft = rig.read("mine.toml");
        assert!(draft.contains(&format!("--study {study}")), "{draft}");
        let set = draft.lines().map(|line| line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line));
        rig.write("mine.toml", Vec::from_iter(set).join("\n"));
        let checked = rig.command(&format!("doctor mine.toml --study {study}")).output().unwrap();
        assert!(String::from_utf8_lossy(&checked.stdout).contains("ok    settings"), "{checked:?}");
    }
}

#[test]
fn doctor_passes_a_sound_study_and_names_every_fault_of_another_with_its_remedy() {
    let rig = Rig::new();
    assert!(rig.printed("doctor catalog").contains("ok    data"));
    rig.write("a-file", "");
    fs::write(rig.path("catalog/study.toml"), "[slurm]\npartition = 'no such partition'\nimage = '../a-file'").unwrap();
    let flags = format!("--store a-file/store --methods cosine,llm-none --base-url http://{}/v1", rig.free_address);
    let checked = rig.command(&format!("doctor catalog {flags}")).output().unwrap();
    let found = String::from_utf8_lossy(&checked.stdout);
    for what in ["store", "model sentence-transformers/LaBSE", "language model", "Slurm", "Apptainer"] {
        assert!(found.contains(&format!("FAIL  {what}:")), "{what}: {found}");
    }
    assert!(checked.status.code() == Some(1) && found.matches("FAIL").count() == found.matches("To mend it").count());
}

#[test]
fn completions_know_the_commands_and_every_command_shows_an_example() {
    let rig = Rig::new();
    assert!(rig.printed("completions bash").contains("--local-workers"));
    let help = rig.printed("--help");
    let commands = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert!(rig.printed(&format!("{command} --help")).contains(&format!("  twinset {command}")), "{command}");
    }
}
