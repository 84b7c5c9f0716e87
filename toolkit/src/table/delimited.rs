//! Comma-, semicolon- and tab-separated text.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use encoding_rs::Encoding;

use super::{
    builder::{Builder, Built, HEADER_ROWS, Wanted},
    decoded, limits,
};

fn records<R: Read>(text: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .buffer_capacity(1 << 16)
        .from_reader(text)
}

/// The separator, and which record is the header.
fn find_header(start: &[u8], wanted: Wanted) -> Result<(u8, usize), String> {
    let names = |record: ByteRecord| {
        record.iter().map(|name| String::from_utf8_lossy(name).trim().to_string()).collect::<Vec<_>>()
    };
    let readings = b"|\t;,".map(|separator| {
        (
            separator,
            Vec::from_iter(records(start, separator).into_byte_records().flatten().take(HEADER_ROWS).map(names)),
        )
    });
    let headers = readings
        .iter()
        .filter_map(|(separator, rows)| wanted.header_among(rows).map(|at| (*separator, at, rows[at].len())));
    let best = headers.max_by_key(|(_, at, width)| (std::cmp::Reverse(*at), *width));
    best.map(|(separator, at, _)| (separator, at)).ok_or_else(|| {
        let firsts = readings.iter().filter_map(|(_, rows)| rows.first());
        match start.contains(&0) {
            true => "it is no table, or it is UTF-16 without a byte-order mark and needs `encoding`".into(),
            false => wanted.lack(firsts.max_by_key(|names| names.len()).map_or(&[], Vec::as_slice)),
        }
    })
}

/// Keeps the text from the current row on, and refuses to let that grow without end.
struct Recent<R> {
    text: R,
    kept: Vec<u8>,
    /// Where in the text `kept` starts, and where the current row does.
    offset: u64,
    row_start: u64,
}

impl<R: Read> Read for Recent<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.kept.drain(..(self.row_start - self.offset) as usize);
        self.offset = self.row_start;
        if self.kept.len() > limits::ROW_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.text.read(buffer)?;
        self.kept.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}

/// Where the next row starts, as an editor and as a spreadsheet count.
struct Place {
    line: u64,
    row: u64,
    is_after_return: bool,
}

impl Place {
    fn pass(&mut self, ends: &[u8]) {
        for end in ends {
            let is_new = u64::from(*end == b'\r' || !self.is_after_return);
            (self.line, self.row, self.is_after_return) = (self.line + is_new, self.row + is_new, *end == b'\r');
        }
    }
}

pub fn read(start: &[u8], text: impl Read, encoding: &'static Encoding, wanted: Wanted) -> Built {
    let (separator, header) = find_header(start, wanted)?;
    let mut reader = records(Recent { text, kept: Vec::new(), offset: 0, row_start: 0 }, separator);
    let (mut record, mut next) = (ByteRecord::new(), Place { line: 1, row: 1, is_after_return: false });
    let mut builder = Builder::new([], wanted)?;
    for at in 0.. {
        match reader.read_byte_record(&mut record) {
            Ok(true) if !builder.is_full() => {}
            Ok(_) => break,
            Err(error) => match error.kind() {
                csv::ErrorKind::Io(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(limits::long_row(next.line).into());
                }
                _ => return Err(format!("it is damaged or cut off after line {}: {error}", next.line - 1).into()),
            },
        }
        let (end, recent) = (reader.position().byte(), reader.get_mut());
        let raw = &recent.kept
            [(std::mem::replace(&mut recent.row_start, end) - recent.offset) as usize..(end - recent.offset) as usize];
        let is_end = |byte: &&u8| matches!(byte, b'\r' | b'\n');
        let (blank_lines, raw) = raw.split_at(raw.iter().take_while(is_end).count());
        let (raw, ending) = raw.split_at(raw.len() - raw.iter().rev().take_while(is_end).count());
        next.pass(blank_lines);
        let (line, row) = (next.line, next.row);
        let text = decoded(record.as_slice(), encoding, line)?;
        let cells = (0..record.len()).map(|at| record.range(at).and_then(|range| text.get(range)).unwrap_or_default());
        if has_break(text) {
            next.line += text.matches('\n').count().max(text.matches('\r').count()) as u64;
            check_quotes(cells.clone(), &String::from_utf8_lossy(raw), separator, line)?;
        }
        next.is_after_return = false;
        next.pass(ending);
        builder.spend(blank_lines.len())?;
        let width = builder.names.len();
        if at == header {
            builder = Builder::new(cells.map(String::from), wanted)?;
            builder.header = row;
        } else if at > header && record.len() == width {
            builder.add_row(row, cells)?;
        } else if at > header && !text.trim().is_empty() {
            return Err(format!("line {line} has {} cells, and the header has {width}", record.len()).into());
        } else {
            builder.spend(raw.len() + limits::CELL_OVERHEAD)?;
        }
    }
    Ok(builder)
}

/// A cell that only happens to start with a quote would swallow the rows up to the next one.
fn check_quotes<'a>(cells: impl Iterator<Item = &'a str>, raw: &str, separator: u8, line: u64) -> Result<(), String> {
    let mut rest = raw;
    for cell in cells.filter(|cell| has_break(cell)) {
        let after = rest.split_once(&format!("\"{}\"", cell.replace('"', "\"\""))).map(|(_, after)| after);
        rest = after.filter(|after| after.bytes().next().is_none_or(|next| next == separator)).ok_or_else(|| {
            format!(
                "line {line} has a stray quote; a cell that starts with a quote must be quoted, and that quote doubled"
            )
        })?;
    }
    Ok(())
}

fn has_break(text: &str) -> bool {
    text.contains('\n') || text.contains('\r')
}
