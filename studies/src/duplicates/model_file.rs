//! The file that `train` writes: a line that names the format, a BLAKE3 hash, and then named parts in postcard's encoding.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};
use twinset_common::{Digest, Failure};
use twinset_toolkit::Error;

use super::calibration::Calibration;
use crate::{
    embedding::Model,
    group_validity::{
        data::Modality,
        names::{Feature, Method},
    },
};

const MAGIC: &str = "Twinset model, format ";
const FORMAT: u32 = 1;
const DESCRIPTION: &str = "model.json";

/// What is known of a model before it is trained.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    pub method: Method,
    pub modalities: Vec<Modality>,
    pub encoders: Vec<Model>,
    /// What no train listing had, or what was left out.
    pub ignored: Vec<Feature>,
    /// What nearly every train listing had. The model cannot judge a table without it.
    pub required: Vec<Feature>,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub card: Card,
    pub calibration: Calibration,
}

pub struct ModelFile {
    pub description: Description,
    /// The method's files, and those of encoders that are not on the hub.
    pub parts: BTreeMap<String, Vec<u8>>,
}

impl ModelFile {
    pub fn bytes(mut self) -> Result<Vec<u8>, Failure> {
        self.parts.insert(DESCRIPTION.into(), serde_json::to_vec(&self.description)?);
        let body = postcard::to_vec(&self.parts)?;
        Ok([format!("{MAGIC}{FORMAT}\n").as_bytes(), Digest::of(&body).as_bytes(), &body].concat())
    }

    pub fn read(path: &Path) -> Result<Self, Failure> {
        let fault = |cause: &str| Error::file(path, cause);
        let bytes = std::fs::read(path).map_err(|error| fault(&error.to_string()))?;
        let mut pieces = bytes.strip_prefix(MAGIC.as_bytes()).unwrap_or_default().splitn(2, |byte| *byte == b'\n');
        let format = pieces.next().and_then(|line| str::from_utf8(line).ok()?.parse::<u32>().ok());
        let format = format.ok_or_else(|| fault("it is not a model that `twinset train` wrote"))?;
        if format > FORMAT {
            return Err(fault(&format!(
                "it has format {format}, and this Twinset knows only format {FORMAT}; use a newer Twinset"
            ))
            .into());
        }
        let whole = pieces
            .next()
            .and_then(<[u8]>::split_first_chunk)
            .filter(|(hash, body)| Digest::of(body).as_bytes() == *hash);
        let (_, body) = whole.ok_or_else(|| fault("it is damaged or cut off"))?;
        let mut parts: BTreeMap<String, Vec<u8>> = postcard::from_bytes(body)?;
        Ok(Self { description: serde_json::from_slice(&parts.remove(DESCRIPTION).unwrap_or_default())?, parts })
    }
}
