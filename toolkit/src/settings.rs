//! Study files: TOML, with flags laid over it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Error, Result, suggestion};

/// Where a study's settings come from.
pub struct Source {
    file: Option<PathBuf>,
    /// What relative paths in the file are relative to, and the default data folder.
    pub folder: PathBuf,
}

impl Source {
    /// `study` is a TOML file, or a data folder that may hold a `study.toml`.
    pub fn at(study: &Path) -> Result<Self> {
        let path = std::path::absolute(study).map_err(|error| Error::file(study, error))?;
        if path.is_dir() {
            Ok(Self { file: Some(path.join("study.toml")).filter(|file| file.exists()), folder: path })
        } else if !path.exists() {
            Err(Error::file(study, "there is no such file or folder"))
        } else if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            Ok(Self { folder: path.parent().unwrap_or(&path).into(), file: Some(path) })
        } else {
            Err(Error::file(study, "a study is a .toml file or a data folder"))
        }
    }

    /// The file's settings, with each of `overrides` that is not null in place of the file's.
    pub fn read<T: DeserializeOwned>(&self, overrides: &Value) -> Result<T> {
        let path = self.file.as_ref().unwrap_or(&self.folder);
        let text = match &self.file {
            Some(file) => std::fs::read(file).map_err(|error| Error::file(file, error))?,
            None => Vec::new(),
        };
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&text);
        if malformed {
            return Err(Error::file(path, "it is not UTF-8"));
        }
        let located = |error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            Error::file(path, format!("line {line}: {}", explained(error.message())))
        };
        // The file alone first: only then can an error name its line.
        toml::from_str::<T>(&text).map_err(located)?;
        let mut settings: toml::Table = toml::from_str(&text).map_err(located)?;
        for (name, value) in overrides.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            settings
                .insert(name.clone(), toml::Value::deserialize(value).map_err(|error| Error::Flag(error.to_string()))?);
        }
        settings.try_into().map_err(|error| Error::Flag(explained(error.message())))
    }

    /// A path from the study file, made absolute.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(path).components().collect(),
        }
    }
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into advice.
fn explained(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match quoted.next().filter(|_| message.starts_with("unknown ")) {
        Some(wrong) => {
            let (names, what): (Vec<_>, _) =
                (quoted.collect(), if message.starts_with("unknown field") { "setting" } else { "value" });
            let advice = Some(suggestion(wrong, names.iter().copied())).filter(|advice| !advice.is_empty());
            format!(
                "unknown {what} `{wrong}`{}",
                advice.unwrap_or_else(|| format!("; the choices are {}", names.join(", ")))
            )
        }
        None => message.into(),
    }
}
