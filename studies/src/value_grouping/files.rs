//! Reading titles, seeds and true groups.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use twinset_common::Failure;
use twinset_toolkit::{Error, Table, entries, read_text, text};

use super::{Inputs, Method, Settings};
use crate::frame::Intake;

/// Each attribute with its values.
pub type Groups = Vec<(String, Vec<String>)>;
pub type ByType = BTreeMap<String, Groups>;
/// Each title's id and text.
pub type RawTitles = Vec<(String, String)>;

/// As every value is compared.
pub fn normal(phrase: &str) -> String {
    text::clean(phrase).to_lowercase()
}

pub fn json_lines<T: Serialize>(lines: impl IntoIterator<Item = T>) -> Result<Vec<u8>, Failure> {
    Ok(lines
        .into_iter()
        .map(|line| serde_json::to_string(&line).map(|line| line + "\n"))
        .collect::<Result<String, _>>()?
        .into_bytes())
}

fn read_lines<T: DeserializeOwned>(path: &Path, shape: &str) -> Result<Vec<T>, Error> {
    let parse = |(line, number): (&str, u32)| {
        let cause = |error: serde_json::Error| error.to_string().replace("at line 1 ", "at ");
        serde_json::from_str(line)
            .map_err(|error| Error::file(path, format!("line {number} is not {shape}: {}", cause(error))))
    };
    let text = read_text(path)?;
    if text.trim().is_empty() {
        return Err(Error::file(path, "it is empty; fill it in, or delete it"));
    }
    text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).map(parse).collect()
}

fn phrases(written: Vec<String>) -> Vec<String> {
    written.iter().map(|phrase| normal(phrase)).filter(|phrase| !phrase.is_empty()).collect()
}

/// A folder's files by product type, which is what comes before `ending`.
fn by_type(folder: &Path, ending: &str) -> Result<BTreeMap<String, PathBuf>, Error> {
    let all = if folder.is_dir() { entries(folder)? } else { BTreeMap::new() };
    Ok(all.into_iter().filter_map(|(name, path)| Some((name.strip_suffix(ending)?.to_string(), path))).collect())
}

pub fn take_in(settings: &Settings, intake: &mut Intake<Method>) -> Result<Inputs, Failure> {
    let (folder, store, mut titles) = (&settings.data_dir, intake.store, BTreeMap::new());
    for (name, path) in by_type(&folder.join("candidate"), ".chunk.jsonl")?.into_iter().filter(|_| !settings.from_raw) {
        let cut = Vec::from_iter(read_lines(&path, "a list of phrases")?.into_iter().map(phrases));
        titles.insert(name, (store.put_value(&cut)?, false));
        intake.used(&path);
    }
    for (name, path) in
        if folder.join("raw").is_dir() { Table::all_in(&folder.join("raw"), |_| true)? } else { Vec::new() }
    {
        // The file's own case, since it must match the seeds' file.
        let name = path.file_name().and_then(|own| own.to_str()?.get(..name.len())).map_or(name, String::from);
        if let Entry::Vacant(place) = titles.entry(name) {
            let table = Table::read(&path, &settings.encoding, "title")?;
            let id = |row: usize, ids: &Option<Vec<&str>>| {
                ids.as_ref().map_or_else(|| row.to_string(), |ids| ids[row].into())
            };
            let ids = table.column("asin").or(table.column("id"));
            let raw: RawTitles =
                table.require("title")?.iter().enumerate().map(|(row, title)| (id(row, &ids), normal(title))).collect();
            let name = place.key();
            intake.taken.notes.push(format!("The titles of {name} were cut into phrases here; see candidate/."));
            place.insert((store.put_value(&raw)?, true));
            intake.used(&path);
        }
    }
    if titles.is_empty() {
        return Err(Error::file(folder, "it has neither candidate/<type>.chunk.jsonl nor raw/<type>.jsonl").into());
    }
    let mut groups = |part: &str, ending: &str| -> Result<ByType, Error> {
        let read = |(name, path): (String, PathBuf)| {
            if !titles.contains_key(&name) {
                return Err(Error::file(&path, format!("there are no titles of the product type `{name}`")));
            }
            intake.used(&path);
            let groups: Groups = read_lines(&path, "[attribute, [values]]")?;
            let groups =
                groups.into_iter().map(|(attribute, values)| (text::clean(&attribute).into_owned(), phrases(values)));
            Ok((name, groups.filter(|(_, values)| !values.is_empty()).collect()))
        };
        by_type(&folder.join(part), ending)?.into_iter().map(read).collect()
    };
    let (seeds, dev, test) =
        (groups("seed", ".seed.jsonl")?, groups("dev", ".eval.jsonl")?, groups("test", ".eval.jsonl")?);
    if seeds.values().all(|groups| groups.len() < 2) {
        return Err(
            Error::file(folder, "it needs a seed/<type>.seed.jsonl with values of two attributes or more").into()
        );
    }
    let model = intake.text_model(&settings.text_model)?;
    Ok(Inputs {
        model,
        titles,
        seeds: store.put_value(&seeds)?,
        dev: store.put_value(&dev)?,
        test: store.put_value(&test)?,
    })
}
