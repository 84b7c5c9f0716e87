//! Image files, before they are read.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Row;

/// A file that more listings share is a "no photo" picture or a shop's logo.
const MOST_LISTINGS: usize = 20;
const MOST_BYTES: u64 = 100 << 20;

/// The file that a cell names, also as Windows writes it.
pub fn path(folder: &Path, cell: &str) -> PathBuf {
    folder.join(cell.replace('\\', "/"))
}

/// Why a file cannot be used, as far as that shows without reading it.
pub fn fault(path: &Path) -> Option<String> {
    match path.metadata() {
        Ok(file) if file.len() > MOST_BYTES => {
            Some(format!("{} is larger than the limit of {} MB", path.display(), MOST_BYTES >> 20))
        }
        Ok(file) if file.is_file() => None,
        _ => Some(format!("there is no file {}", path.display())),
    }
}

/// Takes placeholders away, since they are no evidence of a match. Gives the rows that had one.
pub fn drop_placeholders(rows: &mut [Option<Row>]) -> Vec<usize> {
    let counts = rows.iter().flatten().map(Row::digest).counts();
    (0..rows.len()).filter(|at| rows[*at].take_if(|row| counts[&row.digest()] > MOST_LISTINGS).is_some()).collect()
}
