//! Finding each listing's photo.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use rayon::prelude::*;
use twinset_toolkit::{Error, cells, text};

use super::Listing;
use crate::{
    embedding::{images::fault, nearly_all},
    group_validity::settings::Settings,
};

/// In order of preference.
const EXTENSIONS: [&str; 6] = ["jpg", "jpeg", "png", "webp", "gif", "jfif"];

/// Keeps the paths from the image column that exist. Without any, looks in `images/`. Gives each listing whose photo is
/// missing, and why.
pub fn find(listings: &mut [Listing], settings: &Settings, notes: &mut Vec<String>) -> Result<Vec<[String; 2]>, Error> {
    let is_address = |path: &mut PathBuf| {
        path.components().any(|part| matches!(part.as_os_str().to_str(), Some("http:" | "https:")))
    };
    if settings.columns.image.is_none()
        && listings.iter_mut().filter_map(|listing| listing.image.take_if(is_address)).count() > 0
    {
        notes.push("The column `image` holds web addresses, which are not downloaded.".into());
    }
    let count = |listings: &[Listing]| listings.iter().filter(|listing| listing.image.is_some()).count();
    let (named, mut missing, folder) = (count(listings), drop_faulty(listings), settings.data_dir.join("images"));
    if missing.len() == named && settings.columns.image.is_none() && folder.is_dir() {
        let files = files_by_id(&folder)?;
        for listing in listings.iter_mut() {
            listing.image = [&*text::composed(&listing.id), cells::without_zero_fraction(&listing.id)]
                .iter()
                .find_map(|id| files.get(*id))
                .cloned();
        }
        if count(listings) == 0 && !files.is_empty() {
            return Err(Error::file(
                &folder,
                "no file in it is named for a listing, as <itemId>.jpg; set `columns.image` to a column of paths, or to \"\" for no images",
            ));
        }
        let lacking = listings.iter().filter(|listing| listing.image.is_none());
        missing = lacking.map(|listing| [listing.id.clone(), "images/ has no file of this name".into()]).collect();
        missing.extend(drop_faulty(listings));
    } else if let Some([_, cause]) = missing
        .first()
        .filter(|_| nearly_all(missing.len(), named) || (missing.len() == named && settings.columns.image.is_some()))
    {
        let cause = format!(
            "{} of {named} image paths lead nowhere: {cause}. Mend them, or give --leave-out image",
            missing.len()
        );
        return Err(Error::file(&settings.data_dir, cause));
    }
    if !missing.is_empty() {
        notes.push(format!(
            "Listings without an image: {}, such as {}.",
            missing.len(),
            missing.iter().take(5).map(|[id, _]| id).join(", ")
        ));
    }
    Ok(missing)
}

fn drop_faulty(listings: &mut [Listing]) -> Vec<[String; 2]> {
    let faulty = |listing: &mut Listing| {
        let cause = fault(listing.image.as_ref()?)?;
        listing.image = None;
        Some([listing.id.clone(), cause])
    };
    listings.par_iter_mut().filter_map(faulty).collect()
}

/// Listing the folder, instead of joining ids to it, keeps an id from ever acting as a path.
fn files_by_id(folder: &Path) -> Result<HashMap<String, PathBuf>, Error> {
    let entries = std::fs::read_dir(folder)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| Error::file(folder, error))?;
    let ranked = entries.iter().map(std::fs::DirEntry::path).filter_map(|path| {
        let extension = path.extension()?;
        Some((EXTENSIONS.iter().position(|known| extension.eq_ignore_ascii_case(known))?, path))
    });
    // macOS may decompose the accents in a file's name.
    let named = ranked.sorted().rev().filter_map(|(_, path)| Some((text::composed(path.file_stem()?.to_str()?), path)));
    Ok(named.collect())
}
