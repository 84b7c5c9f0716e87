//! The one reader of users' tables. Every cell stays text, so no id turns into a number.

use std::io::Read;
use std::{
    io::Cursor,
    path::{Path, PathBuf},
    sync::Arc,
};

use encoding_rs::Encoding;
use polars::prelude::{CsvReadOptions, DataType, Field, Schema, SerReader, StringChunked};

use crate::{Error, Result, suggestion};

/// How far down to look for the header, past a title and blank lines.
const HEADER_ROWS: usize = 20;

pub struct Table {
    path: PathBuf,
    names: Vec<String>,
    columns: Vec<StringChunked>,
    /// The rows that are not blank, counted from the one after the header.
    filled: Vec<usize>,
    header_line: usize,
    blank: usize,
}

struct Header {
    separator: u8,
    names: Vec<String>,
    /// Where the rows start, in bytes.
    end: usize,
}

/// A column's name without its case, spaces and underscores.
fn folded(name: &str) -> String {
    name.chars().filter(|letter| !letter.is_whitespace() && *letter != '_').flat_map(char::to_lowercase).collect()
}

fn records(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes())
}

fn encoding_named(name: &str) -> Result<&'static Encoding, String> {
    let found = Encoding::for_label(name.as_bytes()).or_else(|| Encoding::for_label(name.replace('-', "").as_bytes()));
    found.ok_or_else(|| format!("the encoding `{name}` is unknown"))
}

impl Table {
    /// A column's cells in the first megabyte, for a guess that must not take longer for a large file.
    pub fn first_cells(path: &Path, encoding: &str, key: &str, column: &str) -> Result<Vec<String>> {
        let (fault, mut bytes) = (|cause: String| Error::file(path, cause), Vec::new());
        let read = std::fs::File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut bytes));
        read.map_err(|error| fault(error.to_string()))?;
        let (text, ..) = encoding_named(encoding).map_err(fault)?.decode(&bytes);
        let Header { separator, names, end } = find_header(&text, key).map_err(fault)?;
        let at = names.iter().position(|name| folded(name) == folded(column));
        let rows = records(&text[end..], separator).into_records().flatten();
        Ok(rows.filter_map(|row| Some(row.get(at?)?.trim().to_string())).collect())
    }

    /// Reads a file of comma-, semicolon- or tab-separated values. The header is the first row
    /// that has the column `key`. A byte-order mark overrides `encoding`.
    pub fn read(path: &Path, encoding: &str, key: &str) -> Result<Self> {
        let fault = |cause: String| Error::file(path, cause);
        let bytes = std::fs::read(path).map_err(|error| fault(error.to_string()))?;
        let (text, used, malformed) = encoding_named(encoding).map_err(fault)?.decode(&bytes);
        if malformed {
            let line = text.split('\u{FFFD}').next().unwrap_or_default().matches('\n').count() + 1;
            return Err(fault(format!(
                "line {line} is not {}; save the file as UTF-8, or set `encoding` (such as \"windows-1252\")",
                used.name()
            )));
        }
        let Header { separator, names, end } = find_header(&text, key).map_err(fault)?;
        if let Some(twice) = names
            .iter()
            .enumerate()
            .find(|(at, name)| !name.is_empty() && names[..*at].iter().any(|other| folded(other) == folded(name)))
        {
            return Err(fault(format!("two columns are named `{}`", twice.1)));
        }
        let header_line = text[..end].trim_end_matches(['\r', '\n']).matches('\n').count() + 1;
        let body = text[end..].strip_prefix('\n').filter(|_| text[..end].ends_with('\r')).unwrap_or(&text[end..]);
        let shape = check_shape(body, separator, names.len(), header_line).map_err(fault)?;
        // Old Macs, and Excel's format for them, end lines with a bare carriage return.
        let line_end = if text[..end].ends_with('\r') && !text[end..].starts_with('\n') { b'\r' } else { b'\n' };
        let columns = parse(body, [separator, line_end], names.len())
            .map_err(|error| fault(stray_quote(body, header_line).unwrap_or(error)))?;
        // In a table of one column, `""` is an empty cell and only an empty line is no row.
        let holds = |cell: &str| names.len() == 1 || !cell.trim().is_empty();
        let filled: Vec<usize> = (0..columns[0].len())
            .filter(|row| columns.iter().any(|column| column.get(*row).is_some_and(holds)))
            .collect();
        if filled.len() != shape.filled {
            return Err(fault(
                stray_quote(body, header_line).unwrap_or("its lines do not all end the same way".into()),
            ));
        }
        Ok(Self { path: path.into(), names, columns, filled, header_line, blank: shape.blank })
    }

    /// How many rows had separators but nothing between them. They are not among the table's rows.
    pub fn blank_rows(&self) -> usize {
        self.blank
    }

    pub fn fault(&self, row: usize, cause: impl ToString) -> Error {
        Error::Row { place: self.place(row), cause: cause.to_string() }
    }

    pub fn rows(&self) -> usize {
        self.filled.len()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A column's cells, trimmed; empty where a row has none.
    pub fn column(&self, name: &str) -> Option<Vec<&str>> {
        let at = self.names.iter().position(|known| !name.is_empty() && folded(known) == folded(name))?;
        Some(self.filled.iter().map(|row| self.columns[at].get(*row).unwrap_or_default().trim()).collect())
    }

    /// The named columns that are not among `known`.
    pub fn other_columns(&self, known: &[String]) -> Vec<&str> {
        let is_other = |name: &&str| !name.is_empty() && !known.iter().any(|known| folded(known) == folded(name));
        self.names.iter().map(String::as_str).filter(is_other).collect()
    }

    pub fn require(&self, name: &str) -> Result<Vec<&str>> {
        self.column(name).ok_or_else(|| Error::file(&self.path, missing_column(name, &self.names)))
    }

    /// The file and the row as a spreadsheet numbers it.
    pub fn place(&self, row: usize) -> String {
        format!("{}, row {}", self.path.display(), self.header_line + 1 + self.filled[row])
    }
}

fn missing_column(name: &str, names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(30).map(|name| format!("`{name:.40}`")).collect();
    format!(
        "there is no column `{name}` among {}{}",
        shown.join(", "),
        suggestion(name, names.iter().map(String::as_str))
    )
}

fn find_header(text: &str, key: &str) -> Result<Header, String> {
    let candidates = [b',', b';', b'\t'].into_iter().flat_map(|separator| {
        let mut reader = records(text, separator);
        (0..HEADER_ROWS).map_while(move |row| {
            let names = reader.records().next()?.ok()?.iter().map(|name| name.trim().to_string()).collect();
            Some((row, Header { separator, names, end: reader.position().byte() as usize }))
        })
    });
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by_key(|(row, header)| (*row, std::cmp::Reverse(header.names.len())));
    let filled = |header: &Header| header.names.iter().filter(|name| !name.is_empty()).count();
    // Rows above a header are narrower than it is; otherwise it is a row of data that happens to hold the name.
    let is_header = |(row, header): &(usize, Header)| {
        let mut above =
            candidates.iter().filter(|(other_row, other)| other_row < row && other.separator == header.separator);
        header.names.iter().any(|name| folded(name) == folded(key))
            && above.all(|(_, other)| filled(other) < filled(header))
    };
    match candidates.iter().position(is_header) {
        Some(at) => Ok(candidates.swap_remove(at).1),
        None => {
            Err(candidates.first().map_or("the file is empty".into(), |(_, first)| missing_column(key, &first.names)))
        }
    }
}

fn parse(body: &str, [separator, line_end]: [u8; 2], width: usize) -> Result<Vec<StringChunked>, String> {
    let schema: Schema = (0..width).map(|at| Field::new(at.to_string().into(), DataType::String)).collect();
    // A header of our own, since polars sizes the table by its first line, which may be blank.
    let header =
        schema.iter_names().map(|name| name.as_str()).collect::<Vec<_>>().join(&char::from(separator).to_string());
    let options = CsvReadOptions::default()
        .with_schema(Some(Arc::new(schema)))
        .map_parse_options(|options| options.with_separator(separator).with_eol_char(line_end));
    let frame = options
        .into_reader_with_file_handle(Cursor::new(format!("{header}{}{body}", char::from(line_end))))
        .finish()
        .map_err(|error| error.to_string())?;
    frame
        .columns()
        .iter()
        .map(|column| column.str().map(|cells| cells.rechunk().into_owned()).map_err(|error| error.to_string()))
        .collect()
}

#[derive(Default)]
struct Shape {
    filled: usize,
    blank: usize,
}

/// Counts the rows, and checks their widths: polars pads a short row, and does not say which is too long.
fn check_shape(body: &str, separator: u8, width: usize, header_line: usize) -> Result<Shape, String> {
    let (mut reader, mut record, mut shape) = (records(body, separator), csv::StringRecord::new(), Shape::default());
    while reader.read_record(&mut record).map_err(|error| error.to_string())? {
        if width > 1 && record.len() <= width && record.as_slice().trim().is_empty() {
            shape.blank += usize::from(record.len() > 1);
        } else if record.len() == width {
            shape.filled += 1;
        } else {
            let read = body[..reader.position().byte() as usize].trim_end_matches(['\r', '\n']);
            let line = header_line + 1 + read.matches(if body.contains('\n') { '\n' } else { '\r' }).count();
            return Err(format!("line {line} has {} cells, and the header has {width}", record.len()));
        }
    }
    Ok(shape)
}

fn stray_quote(body: &str, header_line: usize) -> Option<String> {
    let line = header_line + 1 + body.lines().position(|line| line.matches('"').count() % 2 == 1)?;
    Some(format!(
        "line {line} seems to have a stray quote; a cell with a quote in it must be quoted, and that quote doubled"
    ))
}
