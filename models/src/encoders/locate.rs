//! Finding a model by hub name or folder, and fetching just the files that its encoder reads.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use hf_hub::{HFClient, HFClientSync, HFError};

use super::{Medium, ModelFiles, sentence_config};
use crate::{Error, Result};

pub enum Origin {
    Folder,
    Hub { commit: String },
}

pub struct Located {
    pub origin: Origin,
    pub medium: Medium,
    /// Where each file is on this machine, by its path within the model.
    pub paths: BTreeMap<String, PathBuf>,
}

/// `model` is a folder if it is an absolute path, else a name on the Hugging Face hub. A model in
/// the hub's cache is used as it is, with no network call. Without `medium`, the model's kind decides.
pub fn locate(model: &str, medium: Option<Medium>) -> Result<Located> {
    let unavailable = |cause: String| Error::Unavailable { model: model.into(), cause };
    let folder = Path::new(model);
    if folder.is_absolute() {
        if !folder.is_dir() {
            return Err(unavailable("there is no such folder".into()));
        }
        let (medium, paths) =
            collect(medium, |name| Ok(Some(folder.join(name)).filter(|path| path.is_file()))).map_err(unavailable)?;
        return Ok(Located { origin: Origin::Folder, medium, paths });
    }
    let hub = Hub::new(model)?;
    let advice = "no folder has that name, and the Hugging Face hub";
    let config = hub.file("main", "config.json").map_err(|cause| unavailable(format!("{advice} gave: {cause}")))?;
    // The cache keeps a file in a folder named for its commit; the other files then come from that one.
    let commit = config.as_deref().and_then(|path| path.parent()?.file_name()?.to_str());
    let commit = commit.ok_or_else(|| unavailable(format!("{advice} has no config.json for it")))?.to_string();
    let (medium, paths) = collect(medium, |name| hub.file(&commit, name)).map_err(unavailable)?;
    Ok(Located { origin: Origin::Hub { commit }, medium, paths })
}

/// Opens files that [`locate`] found, perhaps on another machine. Without `download`, only the cache is asked.
pub fn open_from_hub(model: &str, commit: &str, names: &[String], download: bool) -> Result<ModelFiles> {
    let hub = Hub { download, ..Hub::new(model)? };
    let path = |name: &String| Ok((name.clone(), hub.file(commit, name)?.ok_or(format!("it has no {name}"))?));
    let paths = names.iter().map(path).collect::<Result<_, String>>();
    ModelFiles::open(&paths.map_err(|cause| Error::Unavailable { model: model.into(), cause })?)
}

/// The folder of a hub model in this machine's cache, if it is there.
pub fn cached_snapshot(model: &str) -> Option<PathBuf> {
    Some(Hub { download: false, ..Hub::new(model).ok()? }.file("main", "config.json").ok()??.parent()?.into())
}

fn collect(
    medium: Option<Medium>,
    find: impl Fn(&str) -> Result<Option<PathBuf>, String>,
) -> Result<(Medium, BTreeMap<String, PathBuf>), String> {
    let mut paths = BTreeMap::new();
    let add = |paths: &mut BTreeMap<_, _>, names: &[String], required: bool| {
        names.iter().try_for_each(|name| match find(name)? {
            None if required => Err(format!("it has no {name}")),
            found => {
                paths.extend(found.map(|path| (name.clone(), path)));
                Ok(())
            }
        })
    };
    let open = |paths: &BTreeMap<_, _>| ModelFiles::open(paths).map_err(|error| error.to_string());
    let mut weights = vec!["model.safetensors".to_string()];
    add(&mut paths, &["config.json".into()], true)?;
    let config: serde_json::Value = open(&paths)?.json("config.json").map_err(|error| error.to_string())?;
    let sees = matches!(config["model_type"].as_str(), Some("clip" | "clip_vision_model" | "dinov2"));
    let medium = medium.unwrap_or(if sees { Medium::Image } else { Medium::Text });
    match medium {
        Medium::Image => add(&mut paths, &["preprocessor_config.json".into()], true)?,
        Medium::Text => {
            add(&mut paths, &sentence_config::OPTIONAL_FILES.map(String::from), false)?;
            let (configs, dense) = sentence_config::module_files(&open(&paths)?).map_err(|error| error.to_string())?;
            add(&mut paths, &configs, true)?;
            weights.extend(dense);
            weights.insert(0, "tokenizer.json".into());
        }
    }
    // An unsupported model is refused before its weights are downloaded.
    medium.width(&open(&paths)?).map_err(|error| error.to_string())?;
    add(&mut paths, &weights, true)?;
    Ok((medium, paths))
}

struct Hub<'a> {
    client: HFClientSync,
    model: &'a str,
    download: bool,
}

impl<'a> Hub<'a> {
    fn new(model: &'a str) -> Result<Self> {
        let client = HFClient::builder().retry_max_attempts(2).build_sync();
        Ok(Self {
            client: client.map_err(|error| Error::Unavailable { model: model.into(), cause: error.to_string() })?,
            model,
            download: true,
        })
    }

    /// `None` if the model is known not to have this file.
    fn file(&self, revision: &str, name: &str) -> Result<Option<PathBuf>, String> {
        let (owner, model) = hf_hub::split_id(self.model);
        let repository = self.client.model(owner, model);
        let get = |cached| repository.download_file().filename(name).revision(revision).local_files_only(cached).send();
        let offline =
            std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| !matches!(&*value.to_lowercase(), "" | "0" | "false"));
        let found = match get(true) {
            Err(HFError::LocalEntryNotFound { .. }) if offline => {
                return Err(format!("{name} is not in its cache, and HF_HUB_OFFLINE is set"));
            }
            Err(HFError::LocalEntryNotFound { .. }) if self.download => {
                if name.ends_with(".safetensors") {
                    tracing::info!(target: "twinset::notice", "downloading {name} of {}", self.model);
                }
                get(false)
            }
            cached => cached,
        };
        match found {
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| error.to_string()),
        }
    }
}
