//! Reading pools of sentences, and their known pairs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use twinset_common::Failure;
use twinset_toolkit::{Error, Table, cells, export::unguarded, read_text, text};

use super::{
    TEST, TRAIN, VAL,
    settings::{Method, Settings},
};
use crate::frame::Intake;

const TEXT_COLUMNS: [&str; 2] = ["text", "sentence"];

/// Two rows, the lower first.
pub type Pair = [u32; 2];

pub fn pair(a: u32, b: u32) -> Pair {
    [a.min(b), a.max(b)]
}

/// In the order of their ids, so that a file's order decides nothing.
#[derive(Serialize, Deserialize)]
pub struct Sentences {
    pub ids: Vec<String>,
    pub texts: Vec<String>,
    pub pairs: BTreeSet<Pair>,
}

/// A column of ids, none of them empty.
pub fn ids<'a>(table: &'a Table, column: &str) -> Result<Vec<&'a str>, Error> {
    let id = |(row, cell): (usize, &'a str)| match cells::id(unguarded(cell)) {
        Ok("") => Err(table.fault(row, format!("`{column}` is empty"))),
        id => id.map(cells::without_zero_fraction).map_err(|cause| table.fault(row, cause)),
    };
    table.require(column)?.into_iter().enumerate().map(id).collect()
}

/// Each sentence by its id. Without ids, those are the rows' or lines' numbers, from 0.
fn read_pool(path: &Path, encoding: &str) -> Result<BTreeMap<String, String>, Error> {
    let numbered = |texts: Vec<&str>| {
        (0..).zip(texts).map(|(at, cell): (u32, _)| (at.to_string(), text::clean(cell).into())).collect()
    };
    if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt")) {
        return Ok(numbered(read_text(path)?.replace("\r\n", "\n").split_terminator(['\n', '\r']).collect()));
    }
    let table = Table::read_any(path, encoding, &TEXT_COLUMNS)?;
    let (texts, mut pool) = (table.require(TEXT_COLUMNS[usize::from(!table.has("text"))])?, BTreeMap::new());
    if !table.has("id") {
        return Ok(numbered(texts));
    }
    for (row, (id, cell)) in ids(&table, "id")?.into_iter().zip(texts).enumerate() {
        if pool.insert(id.into(), text::clean(cell).into()).is_some() {
            return Err(table.fault(row, format!("the id `{id}` is there twice")));
        }
    }
    Ok(pool)
}

fn read(pool: &Path, pairs: Option<&PathBuf>, encoding: &str) -> Result<Sentences, Error> {
    let (ids, texts): (Vec<_>, Vec<_>) = read_pool(pool, encoding)?.into_iter().unzip();
    if ids.len() < 2 {
        return Err(Error::file(pool, "it has fewer than two sentences"));
    }
    let mut known = BTreeSet::new();
    if let Some(path) = pairs {
        let (table, rows) = (
            Table::read(path, encoding, "id1")?,
            HashMap::<&str, u32>::from_iter(ids.iter().map(String::as_str).zip(0..)),
        );
        for (row, (a, b)) in self::ids(&table, "id1")?.into_iter().zip(self::ids(&table, "id2")?).enumerate() {
            let find = |id: &str| {
                rows.get(id)
                    .copied()
                    .ok_or_else(|| table.fault(row, format!("the id `{id}` is not in {}", pool.display())))
            };
            if a == b {
                return Err(table.fault(row, format!("it pairs `{a}` with itself")));
            }
            known.insert(pair(find(a)?, find(b)?));
        }
        if known.is_empty() {
            return Err(Error::file(path, "it has no pair"));
        }
    }
    Ok(Sentences { ids, texts, pairs: known })
}

/// There is always a test part. The others are there if they have pairs.
pub fn read_parts(settings: &Settings, intake: &mut Intake<Method>) -> Result<BTreeMap<String, Sentences>, Failure> {
    let tables: BTreeMap<_, _> = match &settings.table_path {
        Some(table) => [("sentences".into(), table.clone())].into(),
        None => Table::all_in(&settings.data_dir, |name| name.ends_with("sentences") || name.ends_with("_pairs"))?
            .into_iter()
            .collect(),
    };
    let mut parts = BTreeMap::new();
    for part in [TRAIN, VAL, TEST] {
        let (pool, pairs) = (tables.get(&format!("{part}_sentences")), tables.get(&format!("{part}_pairs")));
        let lacks = |what: &str| Error::file(&settings.data_dir, format!("it has no {part}_{what}.csv"));
        let pool = match (pool.or(tables.get("sentences").filter(|_| part == TEST)), pairs) {
            (None, None) if part != TEST => continue,
            (None, _) => return Err(lacks("sentences").into()),
            (Some(_), None) if part != TEST => return Err(lacks("pairs").into()),
            (Some(pool), _) => pool,
        };
        parts.insert(part.to_string(), read(pool, pairs, &settings.encoding)?);
        [pool].into_iter().chain(pairs).for_each(|path| intake.used(path));
    }
    if parts.contains_key(TRAIN) && !parts.contains_key(VAL) {
        return Err(Error::file(
            &settings.data_dir,
            "a tuned model's thresholds need val_sentences.csv and val_pairs.csv",
        )
        .into());
    }
    Ok(parts)
}
