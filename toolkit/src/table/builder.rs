//! Rows of any format, gathered into columns of text.

use std::{collections::BTreeSet, path::Path};

use polars::prelude::StringChunkedBuilder;

use super::{Table, folded, limits, missing_column};

/// How far down to look for the header, past a title and blank lines.
pub const HEADER_ROWS: usize = 20;

pub type Built = Result<Builder, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// The header has one of these.
    pub keys: &'a [&'a str],
    pub most_rows: usize,
    pub most_bytes: u64,
}

impl Wanted<'_> {
    pub fn is_met_by(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.keys.iter().any(|key| folded(name) == folded(key)))
    }

    pub fn lack(&self, names: &[String]) -> String {
        if names.is_empty() { "the file is empty".into() } else { missing_column(self.keys[0], names) }
    }

    /// Rows above a header are narrower than it is; otherwise it is a row of data that happens to hold the name.
    pub fn header_among(&self, rows: &[Vec<String>]) -> Option<usize> {
        let filled = |names: &Vec<String>| names.iter().filter(|name| !name.is_empty()).count();
        (0..rows.len())
            .find(|at| self.is_met_by(&rows[*at]) && rows[..*at].iter().all(|above| filled(above) < filled(&rows[*at])))
    }
}

pub struct Builder {
    pub names: Vec<String>,
    /// The header's row, if the format has one.
    pub header: u64,
    /// The columns in which a number was stored as a float.
    pub floats: BTreeSet<usize>,
    columns: Vec<StringChunkedBuilder>,
    numbers: Vec<u32>,
    most_rows: usize,
    bytes_left: u64,
}

impl Builder {
    pub fn new(names: impl IntoIterator<Item = String>, wanted: Wanted) -> Result<Self, String> {
        let (most_rows, bytes_left) = (wanted.most_rows, wanted.most_bytes);
        let mut builder = Self {
            names: Vec::new(),
            columns: Vec::new(),
            numbers: Vec::new(),
            header: 0,
            floats: BTreeSet::new(),
            most_rows,
            bytes_left,
        };
        names.into_iter().try_for_each(|name| builder.add_column(&name))?;
        builder.check_names().map(|()| builder)
    }

    pub fn check_names(&self) -> Result<(), String> {
        let mut seen = std::collections::HashSet::new();
        match self.names.iter().find(|name| !name.is_empty() && !seen.insert(folded(name))) {
            Some(name) => Err(format!("two columns are named `{name:.40}`")),
            None => Ok(()),
        }
    }

    /// It is empty in the rows so far.
    pub fn add_column(&mut self, name: &str) -> Result<(), String> {
        if self.names.len() == limits::COLUMNS {
            return Err(format!("it has more than the limit of {} columns", limits::COLUMNS));
        }
        self.spend(self.numbers.len() * limits::CELL_OVERHEAD)?;
        let mut column = StringChunkedBuilder::new("".into(), 0);
        self.numbers.iter().for_each(|_| column.append_value(""));
        self.names.push(name.trim().into());
        self.columns.push(column);
        Ok(())
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_left = self.bytes_left.checked_sub(bytes as u64).ok_or(limits::TOO_LARGE)?;
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.numbers.len() >= self.most_rows
    }

    /// Missing cells at the end are empty. A row with nothing in it is no row, unless the table has only one column.
    pub fn add_row<'a>(&mut self, number: u64, cells: impl Iterator<Item = &'a str> + Clone) -> Result<(), String> {
        let mut bytes = self.columns.len() * limits::CELL_OVERHEAD;
        if self.columns.len() > 1 && cells.clone().all(|cell| cell.trim().is_empty()) {
            return self.spend(bytes + cells.map(str::len).sum::<usize>());
        }
        for ((column, name), cell) in self.columns.iter_mut().zip(&self.names).zip(cells.chain(std::iter::repeat(""))) {
            if cell.len() > limits::CELL_BYTES {
                return Err(format!(
                    "in row {number}, the cell `{name:.40}` is longer than the limit of {} MB",
                    limits::CELL_BYTES >> 20
                ));
            }
            bytes += cell.len();
            column.append_value(cell.trim());
        }
        if bytes > limits::ROW_BYTES + self.columns.len() * limits::CELL_OVERHEAD {
            return Err(limits::long_row(number));
        }
        self.numbers.push(number as u32);
        self.spend(bytes)
    }

    pub fn finish(self, path: &Path) -> Table {
        let Self { names, columns, numbers, header, floats, .. } = self;
        let columns = columns.into_iter().map(StringChunkedBuilder::finish).collect();
        Table { path: path.into(), names, columns, numbers, header: header as u32, floats }
    }
}

/// A number that was stored as one. Past 15 digits a float has lost some, so it looks as it would in a spreadsheet, and is
/// refused as an id.
pub fn number(value: f64) -> String {
    match value {
        _ if value.is_nan() => String::new(),
        _ if value.abs() >= 1e15 => format!("{value:E}").replace('E', "E+"),
        _ => value.to_string(),
    }
}
