//! Study files: TOML, with flags laid over it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use toml::de::{DeTable, Deserializer, ValueDeserializer};

use crate::{Error, Result, read_text, suggestion};

/// Tables that any study file may have, and that are not the study's own settings.
const COMMON_TABLES: [&str; 2] = ["slurm", "sweep"];

/// Where a study's settings come from.
pub struct Source {
    /// The file, or the folder if it has none.
    path: PathBuf,
    pub text: String,
    /// What relative paths in the file are relative to, and the default data folder.
    pub folder: PathBuf,
}

impl Source {
    /// `study` is a TOML file, or a data folder that may hold a `study.toml`. `text` stands in for the file's.
    pub fn at(study: &Path, text: Option<&str>) -> Result<Self> {
        let given = std::path::absolute(study).map_err(|error| Error::file(study, error))?;
        let (folder, file) = if given.is_dir() {
            (given.clone(), Some(given.join("study.toml")).filter(|file| file.exists()))
        } else if text.is_none() && !given.exists() {
            return Err(Error::file(study, "there is no such file or folder"));
        } else if given.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            (given.parent().unwrap_or(&given).into(), Some(given.clone()))
        } else {
            return Err(Error::file(study, "a study is a .toml file or a data folder"));
        };
        let text = match (text, &file) {
            (None, Some(file)) => read_text(file)?,
            (text, _) => text.unwrap_or_default().into(),
        };
        Ok(Self { path: file.unwrap_or(given), text, folder })
    }

    /// The file's settings, with each of `overrides` that is not null in place of the file's. An override's
    /// name may have dots, to reach into a table.
    pub fn read<T: DeserializeOwned>(&self, overrides: &Value) -> Result<T> {
        let mut own = DeTable::parse(&self.text).map_err(self.located())?;
        for name in COMMON_TABLES {
            own.get_mut().remove(name);
        }
        // The file alone first: only then can an error name its line.
        T::deserialize(Deserializer::from(own.clone())).map_err(self.located())?;
        let mut settings = toml::Table::deserialize(Deserializer::from(own)).map_err(self.located())?;
        for (name, value) in overrides.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let (tables, last) = name.rsplit_once('.').unwrap_or(("", name));
            let table = tables.split_terminator('.').try_fold(&mut settings, |table, name| {
                table.entry(name).or_insert(toml::Table::new().into()).as_table_mut()
            });
            let value = toml::Value::deserialize(value).map_err(|error| Error::Flag(error.to_string()))?;
            table.ok_or_else(|| Error::Flag(format!("`{tables}` is no table")))?.insert(last.into(), value);
        }
        settings.try_into().map_err(|error| Error::Flag(explained(error.message())))
    }

    pub fn has_table(&self, name: &str) -> bool {
        DeTable::parse(&self.text).is_ok_and(|tables| tables.get_ref().contains_key(name))
    }

    /// One of the common tables.
    pub fn table<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let table = DeTable::parse(&self.text).map_err(self.located())?.get_mut().remove(name);
        table.map_or(Ok(T::default()), |table| T::deserialize(ValueDeserializer::from(table)).map_err(self.located()))
    }

    pub fn fault(&self, cause: impl ToString) -> Error {
        Error::file(&self.path, cause)
    }

    fn located(&self) -> impl Fn(toml::de::Error) -> Error {
        |error| {
            let line = self.text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            self.fault(format!("line {line}: {}", explained(error.message())))
        }
    }

    /// A path from the study file, made absolute.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(path).components().collect(),
        }
    }
}

/// A study file that shows these defaults as comments, and sets only an `encoding` that differs from theirs.
pub fn commented(defaults: &impl Serialize, encoding: &str) -> Result<String> {
    let chosen = format!("encoding = {}", toml::Value::from(encoding));
    let shown = |line: &str| match line.split_once(" = ") {
        Some(("data_dir", _)) => String::new(),
        Some(("encoding", _)) if line != chosen => format!("{chosen}\n"),
        Some(_) => format!("# {line}\n"),
        None => format!("{line}\n"),
    };
    Ok(toml::to_string(defaults).map_err(Error::output("the settings"))?.lines().map(shown).collect())
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into advice.
fn explained(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown ")) {
        Some(wrong) => {
            let (names, what): (Vec<_>, _) =
                (quoted.collect(), if message.starts_with("unknown field") { "setting" } else { "value" });
            let advice =
                Some(suggestion(wrong, names.iter().copied().chain(COMMON_TABLES))).filter(|advice| !advice.is_empty());
            format!(
                "unknown {what} `{wrong}`{}",
                advice.unwrap_or_else(|| format!("; the choices are {}", names.join(", ")))
            )
        }
        None => message.into(),
    }
}
