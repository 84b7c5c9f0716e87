//! Finding each listing's photo.

use std::{collections::HashMap, path::PathBuf};

use twinset_common::Failure;
use twinset_toolkit::Error;

use super::Listing;
use crate::group_validity::settings::Settings;

/// In order of preference.
const EXTENSIONS: [&str; 5] = ["jpg", "jpeg", "png", "webp", "gif"];

/// Keeps the paths from the image column that exist. Without such a column, looks in `images/`.
pub fn find(listings: &mut [Listing], settings: &Settings, notes: &mut Vec<String>) -> Result<(), Failure> {
    let named = listings.iter().filter(|listing| listing.image.is_some()).count();
    let mut lost = None;
    for listing in listings.iter_mut() {
        let missing = listing.image.take_if(|path| !path.is_file());
        lost = lost.or(missing);
    }
    let count = |listings: &[Listing]| listings.iter().filter(|listing| listing.image.is_some()).count();
    let (found, folder) = (count(listings), settings.data_dir.join("images"));
    match (&lost, &settings.columns.image) {
        (Some(path), Some(column)) if found == 0 => {
            return Err(Error::file(
                path,
                format!("there is no such file, nor any other that the column `{column}` names"),
            )
            .into());
        }
        (Some(_), _) if found > 0 || !folder.is_dir() => notes.push(format!(
            "{} of the {named} image paths lead to no file; those listings have no image.",
            named - found
        )),
        _ => {}
    }
    if found > 0 || settings.columns.image.is_some() || !folder.is_dir() {
        return Ok(());
    }
    // Listing the folder, instead of joining ids to it, keeps an id from ever acting as a path.
    let mut files: Vec<(usize, PathBuf)> = Vec::new();
    for entry in std::fs::read_dir(&folder).map_err(|error| Error::file(&folder, error))? {
        let path = entry.map_err(|error| Error::file(&folder, error))?.path();
        let rank = EXTENSIONS
            .iter()
            .position(|known| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(known)));
        files.extend(rank.filter(|_| path.is_file()).map(|rank| (rank, path)));
    }
    files.sort();
    let by_id: HashMap<_, _> =
        files.iter().rev().filter_map(|(_, path)| Some((path.file_stem()?.to_str()?, path))).collect();
    listings.iter_mut().for_each(|listing| listing.image = by_id.get(listing.id.as_str()).map(PathBuf::from));
    match count(listings) {
        0 if !files.is_empty() => return Err(Error::file(&folder, "no file in it is named for a listing, as <itemId>.jpg; set `columns.image` to a column of paths, or to \"\" for no images").into()),
        found if found < listings.len() => notes.push(format!("Listings without an image: {}.", listings.len() - found)),
        _ => {}
    }
    Ok(())
}
