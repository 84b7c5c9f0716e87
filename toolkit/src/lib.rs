//! What studies share: reading users' files, metrics, neighbours, and the makings of a report.

pub mod bootstrap;
pub mod bounded;
pub mod cells;
pub mod chart;
pub mod classes;
pub mod clusters;
pub mod dbscan;
pub mod export;
pub mod linear;
pub mod metrics;
pub mod neighbours;
pub mod npy;
pub mod page;
pub mod partitions;
pub mod price;
pub mod settings;
pub mod sparse;
mod table;
pub mod text;
pub mod trees;
pub mod words;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

pub use table::Table;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    /// The place names the file.
    #[error("{place}: {cause}")]
    Row { place: String, cause: String },
    #[error("in a flag: {0}")]
    Flag(String),
    #[error("cannot write {what}: {cause}")]
    Output { what: &'static str, cause: String },
}

impl Error {
    /// A fault in one of the user's files.
    pub fn file(path: &Path, cause: impl ToString) -> Self {
        Self::File { path: path.into(), cause: cause.to_string() }
    }

    fn output<E: ToString>(what: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Output { what, cause: cause.to_string() }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A text file in UTF-8 or, with a byte-order mark, in UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    const MOST_BYTES: u64 = 256 << 20;
    let (fault, mut bytes) = (|error| Error::file(path, error), Vec::new());
    File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(fault)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() as u64 > MOST_BYTES => {
            Err(Error::file(path, format!("it is larger than the limit of {} MB", MOST_BYTES >> 20)))
        }
        (text, _, false) => Ok(text.into()),
        (text, ..) => {
            let line = text.split('\u{FFFD}').next().unwrap_or_default().matches('\n').count() + 1;
            Err(Error::file(path, format!("line {line} is not UTF-8; save the file as UTF-8")))
        }
    }
}

/// Streams a text file, gzipped or not, as UTF-8.
pub fn open_text(path: &Path) -> Result<impl Read + use<>> {
    let fault = |error| Error::file(path, error);
    let mut file = BufReader::new(File::open(path).map_err(fault)?);
    let is_gzipped = file.fill_buf().map_err(fault)?.starts_with(&[0x1f, 0x8b]);
    let bytes: Box<dyn Read> =
        if is_gzipped { Box::new(flate2::bufread::MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(BufReader::with_capacity(
        1 << 16,
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
    ))
}

/// The entries of a folder by name, less the hidden ones.
pub fn entries(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let named = entries
        .map_err(|error| Error::file(folder, error))?
        .into_iter()
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    Ok(named.filter(|(name, _)| !name.starts_with('.')).collect())
}

/// "; did you mean …?" if one of the names is close to `wrong`, else nothing.
pub fn suggestion<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let scored =
        names.into_iter().map(|name| (strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()), name));
    let nearest = scored.filter(|(likeness, _)| *likeness > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
