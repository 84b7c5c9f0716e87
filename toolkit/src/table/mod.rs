//! The one reader of users' tables. Every cell becomes text, so no id turns into a number.

mod builder;
mod delimited;
mod json_lines;
mod limits;
mod parquet;
mod workbook;

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use polars::prelude::StringChunked;

use crate::{Error, Result, suggestion};
use builder::Wanted;

/// What a table's file may be called in a folder, also before `.gz`. The content alone says what it is.
const EXTENSIONS: [&str; 7] = ["csv", "tsv", "txt", "parquet", "jsonl", "ndjson", "xlsx"];
/// The start of a text, in which its format and header are looked for.
const START: u64 = 1 << 20;

pub struct Table {
    path: PathBuf,
    names: Vec<String>,
    columns: Vec<StringChunked>,
    /// Each row's number, as a spreadsheet shows it.
    numbers: Vec<u32>,
    header: u32,
    floats: BTreeSet<usize>,
}

/// A column's name without its case, spaces and underscores.
fn folded(name: &str) -> String {
    // MongoDB exports `_id` beside `id`.
    let counts = |(at, letter): &(usize, char)| !letter.is_whitespace() && (*letter != '_' || *at == 0);
    name.char_indices().filter(counts).flat_map(|(_, letter)| letter.to_lowercase()).collect()
}

fn missing_column(name: &str, names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(30).map(|name| format!("`{name:.40}`")).collect();
    format!(
        "there is no column `{name}` among {}{}",
        shown.join(", "),
        suggestion(name, names.iter().take(1000).map(String::as_str).filter(|name| name.len() < 1000))
    )
}

impl Table {
    /// The tables in a folder, each with its name in lower case and without extensions, in order.
    pub fn all_in(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, PathBuf)>> {
        Self::all_ending_in(folder, &EXTENSIONS, is_wanted)
    }

    /// As [`Self::all_in`], for data whose JSON Lines are published as `.json`. A read-me is no table.
    pub fn all_with_json_in(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
        Self::all_ending_in(folder, &[&EXTENSIONS[..], &["json"]].concat(), |name| {
            name != "readme" && !name.starts_with('~')
        })
    }

    fn all_ending_in(
        folder: &Path,
        extensions: &[&str],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, PathBuf)>> {
        let named = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.to_lowercase();
            let (stem, extension) = name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?;
            (extensions.contains(&extension) && is_wanted(stem)).then(|| (stem.to_string(), path))
        };
        let mut tables = Vec::from_iter(crate::entries(folder)?.into_values().filter_map(named));
        tables.sort();
        match tables.windows(2).find(|two| two[0].0 == two[1].0) {
            Some([(_, one), (_, other)]) => {
                Err(Error::file(one, format!("{} is the same table by name; move one away", other.display())))
            }
            _ => Ok(tables),
        }
    }

    /// The header is the first row that has the column `key`. A byte-order mark overrides `encoding`.
    pub fn read(path: &Path, encoding: &str, key: &str) -> Result<Self> {
        Self::read_any(path, encoding, &[key])
    }

    /// As [`Self::read`], with a header that has any of `keys`.
    pub fn read_any(path: &Path, encoding: &str, keys: &[&str]) -> Result<Self> {
        Self::open(path, encoding, keys, usize::MAX).map_err(|cause| Error::file(path, cause))
    }

    /// Only its first rows, for a guess that must not take longer for a large file.
    pub fn glance(path: &Path, encoding: &str, keys: &[&str]) -> Result<Self> {
        Self::open(path, encoding, keys, 5000).map_err(|cause| Error::file(path, cause))
    }

    fn open(path: &Path, encoding: &str, keys: &[&str], most_rows: usize) -> Result<Self, Box<dyn std::error::Error>> {
        let labelled = |label: &str| Encoding::for_label(label.as_bytes());
        let encoding = labelled(encoding)
            .or_else(|| labelled(&encoding.replace('-', "")))
            .ok_or_else(|| format!("the encoding `{encoding}` is unknown"))?;
        let mut file = BufReader::new(File::open(path)?);
        let wanted = Wanted { keys, most_rows, most_bytes: limits::table_bytes(file.get_ref().metadata()?.len()) };
        let builder = match file.fill_buf()? {
            [b'P', b'A', b'R', b'1', ..] => parquet::read(file.into_inner(), wanted)?,
            [b'P', b'K', 3, 4, ..] => workbook::read(file, wanted)?,
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err("it is an old or password-protected Excel file; save it as .xlsx".into());
            }
            [0x1f, 0x8b, ..] => read_text(&mut MultiGzDecoder::new(file), encoding, wanted)?,
            _ => read_text(&mut file, encoding, wanted)?,
        };
        Ok(builder.finish(path))
    }

    /// How many rows between the header and the last one had nothing in them. They are not among the table's rows.
    pub fn blank_rows(&self) -> usize {
        self.numbers.last().map_or(0, |last| (last - self.header) as usize).saturating_sub(self.rows())
    }

    /// Whether the file stores the column as numbers, so that the point in `1.299` is surely a decimal one.
    pub fn holds_floats(&self, name: &str) -> bool {
        self.position(name).is_some_and(|at| self.floats.contains(&at))
    }

    pub fn fault(&self, row: usize, cause: impl ToString) -> Error {
        Error::Row { place: self.place(row), cause: cause.to_string() }
    }

    pub fn rows(&self) -> usize {
        self.numbers.len()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| !name.is_empty() && folded(known) == folded(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// A column's cells, trimmed; empty where a row has none.
    pub fn column(&self, name: &str) -> Option<Vec<&str>> {
        Some(self.columns[self.position(name)?].downcast_iter().flat_map(|chunk| chunk.values_iter()).collect())
    }

    /// The named columns that are not among `known`, less the index that pandas adds.
    pub fn other_columns(&self, known: &[String]) -> Vec<&str> {
        let is_index =
            |name: &str| name.is_empty() || name.starts_with("Unnamed: ") || name.starts_with("__index_level_");
        let is_other = |name: &&str| !is_index(name) && !known.iter().any(|known| folded(known) == folded(name));
        self.names.iter().map(String::as_str).filter(is_other).collect()
    }

    pub fn require(&self, name: &str) -> Result<Vec<&str>> {
        self.column(name).ok_or_else(|| Error::file(&self.path, missing_column(name, &self.names)))
    }

    /// The file and the row as a spreadsheet numbers it.
    pub fn place(&self, row: usize) -> String {
        format!("{}, row {}", self.path.display(), self.numbers[row])
    }
}

fn read_text(bytes: &mut dyn Read, encoding: &'static Encoding, wanted: Wanted) -> builder::Built {
    // UTF-8 passes through as it is, so that a fault in it is found with its line.
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding).filter(|encoding| *encoding != UTF_8))
        .utf8_passthru(encoding == UTF_8)
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    let (mut text, mut start) = (BufReader::with_capacity(1 << 16, decoder), Vec::new());
    text.by_ref().take(START).read_to_end(&mut start)?;
    let all = start.as_slice().chain(text);
    match start.iter().filter(|byte| !byte.is_ascii_whitespace()).take(2).copied().collect::<Vec<_>>()[..] {
        [b'{', b'"' | b'}'] => json_lines::read(all, encoding, wanted),
        [b'[', b'{'] => Err("it is one JSON array; save it as JSON Lines, with an object on each line".into()),
        _ => delimited::read(&start, all, encoding, wanted),
    }
}

/// A decoder marks what it cannot read, and UTF-8 may hold that mark by right.
fn decoded<'a>(bytes: &'a [u8], encoding: &'static Encoding, line: u64) -> Result<&'a str, String> {
    str::from_utf8(bytes).ok().filter(|text| encoding == UTF_8 || !text.contains('\u{FFFD}')).ok_or_else(|| {
        let name = encoding.name();
        format!("line {line} is not {name}; save it as UTF-8 or, unless Twinset wrote it, set `encoding` (--encoding windows-1252)")
    })
}
