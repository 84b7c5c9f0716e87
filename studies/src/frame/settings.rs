//! Reading a framed study's settings.

use std::path::{Path, PathBuf, absolute};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use twinset_common::{Failure, Request};
use twinset_toolkit::{bounded::Count, settings::Source};

use crate::embedding::folder_or_hub_name;

/// Declares a table of settings, each with its default.
macro_rules! settings {
    ($(#[$about:meta])* $table:ident { $($(#[$note:meta])* $name:ident: $kind:ty = $default:expr),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $table { $($(#[$note])* pub $name: $kind,)* }

        impl Default for $table {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }
    };
}
pub(crate) use settings;

/// The settings that the frame itself reads.
#[derive(Deserialize)]
pub struct Common<Method> {
    pub data_dir: PathBuf,
    pub methods: Vec<Method>,
    pub seeds: Count,
    pub model_dir: Option<PathBuf>,
}

/// A table in place of a study stands for its folder, with the setting `table_path`.
pub fn with_a_folder(request: &Request) -> Result<Request, Failure> {
    let mut request = request.clone();
    if request.source.is_file() && !request.source.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) {
        let table = absolute(&request.source)?;
        (request.source, request.study_file) = (table.parent().unwrap_or(&table).into(), Some(String::new()));
        request.overrides["table_path"] = serde_json::to_value(table)?;
    }
    Ok(request)
}

/// The study file and the flags, with every path absolute.
pub fn read<Settings: Serialize + DeserializeOwned>(request: &Request) -> Result<Settings, Failure> {
    let source = Source::at(&request.source, request.study_file.as_deref())?;
    let mut settings = json!(source.read::<Settings>(&request.overrides)?);
    for (name, value) in settings.as_object_mut().into_iter().flatten() {
        let Value::String(text) = value else { continue };
        if name.ends_with("_dir") || name.ends_with("_path") {
            let path = source.resolve(Path::new(text));
            request.spare_from_out(&path)?;
            *value = serde_json::to_value(path)?;
        } else if name.ends_with("_model") {
            *text = folder_or_hub_name(text, |path| source.resolve(path));
            request.spare_from_out(Path::new(text))?;
        }
    }
    Ok(Settings::deserialize(settings)?)
}
