//! Embeddings that come with the catalog, as `.npy` files.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use twinset_common::Failure;
use twinset_toolkit::{
    Error,
    npy::{self, Matrix},
};

use super::{Listing, Listings, listings::label};
use crate::group_validity::{
    data::{Member, Modality},
    names::Part,
    settings::Settings,
};

pub struct ReadyMade {
    /// Part by part, as the files have them.
    matrices: Vec<Matrix>,
    ids: Vec<Vec<String>>,
    places: HashMap<String, Member>,
}

fn load<T>(path: PathBuf, parse: fn(&[u8]) -> io::Result<T>, files: &mut Vec<PathBuf>) -> Result<T, Error> {
    let loaded = std::fs::read(&path).and_then(|bytes| parse(&bytes)).map_err(|error| Error::file(&path, error));
    files.push(path);
    loaded
}

impl ReadyMade {
    pub(super) fn lies_in(folder: &Path) -> bool {
        Part::ALL.iter().any(|part| folder.join(format!("embeddings_{part}.npy")).exists())
    }

    /// `None` if the folder has none.
    pub(super) fn read(folder: &Path, files: &mut Vec<PathBuf>) -> Result<Option<Self>, Failure> {
        let path = |name: &str, part: Part| folder.join(format!("{name}_{part}.npy"));
        if !Self::lies_in(folder) {
            return Ok(None);
        }
        let mut ready = Self { matrices: Vec::new(), ids: Vec::new(), places: HashMap::new() };
        for part in Part::ALL {
            let (matrix, ids) = (
                load(path("embeddings", part), npy::read_matrix, files)?,
                load(path("item_ids", part), npy::read_names, files)?,
            );
            let fault = |name, cause: String| Err(Error::file(&path(name, part), cause).into());
            if matrix.rows() != ids.len() {
                return fault(
                    "embeddings",
                    format!(
                        "it has {} rows, and item_ids_{part}.npy has {}; save them with a row for each id",
                        matrix.rows(),
                        ids.len()
                    ),
                );
            }
            if let Some(first) = ready.matrices.first().filter(|first| first.width != matrix.width) {
                return fault(
                    "embeddings",
                    format!("it has {} columns, and embeddings_train.npy has {}", matrix.width, first.width),
                );
            }
            for (row, id) in (0..).zip(&ids) {
                if let Some(first) = ready.places.insert(id.clone(), Member { part, row }) {
                    return fault(
                        "item_ids",
                        format!("the id `{id}` appears twice; it is also in item_ids_{}.npy", first.part),
                    );
                }
            }
            ready.matrices.push(matrix);
            ready.ids.push(ids);
        }
        Ok(Some(ready))
    }

    /// The listings of a folder that has no tables.
    pub(super) fn listings(&self, folder: &Path, files: &mut Vec<PathBuf>) -> Result<Listings, Failure> {
        let mut listings = Listings::default();
        for (part, ids) in Part::ALL.into_iter().zip(&self.ids) {
            let path = folder.join(format!("labels_{part}.npy"));
            let labels = if part == Part::Test && !path.exists() {
                vec![String::new(); ids.len()]
            } else {
                load(path.clone(), npy::read_names, files)?
            };
            if labels.len() != ids.len() {
                return Err(Error::file(
                    &path,
                    format!("it has {} rows, and item_ids_{part}.npy has {}", labels.len(), ids.len()),
                )
                .into());
            }
            for (id, cell) in ids.iter().zip(labels) {
                listings.by_id.insert(id.clone(), listings.all.len());
                listings.all.push(Listing { id: id.clone(), label: label(&cell), ..Listing::default() });
            }
        }
        Ok(listings)
    }

    /// Checks that every listing has a vector. A listing with no part yet takes its vector's.
    pub(super) fn match_up(&self, listings: &mut Listings, folder: &Path) -> Result<(), Failure> {
        for listing in &mut listings.all {
            let lacking = || {
                Error::file(
                    folder,
                    format!(
                        "the listing `{}` is in no item_ids_<part>.npy; add its vector, or move the .npy files away",
                        listing.id
                    ),
                )
            };
            listing.part.get_or_insert(self.places.get(&listing.id).ok_or_else(lacking)?.part);
            listing.image = None;
        }
        Ok(())
    }

    /// The listings' vectors, in their order.
    pub fn aligned(&self, listings: &[Listing]) -> Matrix {
        let places = listings.iter().filter_map(|listing| self.places.get(&listing.id));
        let rows: Vec<&[f32]> =
            places.map(|place| self.matrices[place.part as usize].row(place.row as usize)).collect();
        Matrix { values: rows.concat(), width: self.matrices[0].width }
    }

    pub fn modalities(&self, settings: &Settings) -> Result<Vec<Modality>, Failure> {
        let width = self.matrices[0].width;
        let mut named: Vec<_> =
            settings.modalities.iter().map(|(name, [start, end])| (name.clone(), *start..*end)).collect();
        named.sort_by_key(|(_, columns)| columns.start);
        let mut free_from = 0;
        for (name, columns) in &named {
            if columns.is_empty() || columns.start < free_from || columns.end > width {
                return Err(Failure::permanent(format!(
                    "the setting `modalities.{name}` must be [first, past the last] of the {width} columns, overlapping no other"
                )));
            }
            free_from = columns.end;
        }
        if named.is_empty() {
            named.push(("embedding".into(), 0..width));
        }
        Ok(named.into_iter().map(|(name, columns)| Modality { name, columns, revision: None }).collect())
    }
}
