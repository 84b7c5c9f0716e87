//! What studies share: reading users' files, metrics, neighbours, and the makings of a report.

pub mod bootstrap;
pub mod cells;
pub mod chart;
pub mod clusters;
pub mod export;
pub mod linear;
pub mod metrics;
pub mod neighbours;
pub mod npy;
pub mod page;
pub mod price;
pub mod settings;
pub mod sparse;
mod table;
pub mod text;
pub mod trees;
pub mod words;

use std::{
    fs::File,
    io::Read,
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

/// "; did you mean …?" if one of the names is close to `wrong`, else nothing.
pub fn suggestion<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let scored =
        names.into_iter().map(|name| (strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()), name));
    let nearest = scored.filter(|(likeness, _)| *likeness > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
