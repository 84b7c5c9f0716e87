//! Reading a catalog's folder, and checking it before any long work starts.

mod groups;
mod images;
mod listings;
mod parts;
mod ready_made;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use twinset_common::Failure;
use twinset_models::encoders::Medium;
use twinset_toolkit::{Error, Table};

pub use ready_made::ReadyMade;

use super::{
    data::{Group, Member, Products, Side},
    names::{Feature, GroupSet, Part},
    settings::Settings,
};

#[derive(Default)]
pub struct Listing {
    pub id: String,
    pub title: String,
    pub description: String,
    pub image: Option<PathBuf>,
    pub side: Side,
    pub label: Option<String>,
    /// Open until one table of all listings has been split.
    part: Option<Part>,
}

/// Listings in the order of their files.
#[derive(Default)]
struct Listings {
    all: Vec<Listing>,
    by_id: HashMap<String, usize>,
}

pub struct Catalog {
    /// Part by part.
    pub listings: Vec<Vec<Listing>>,
    /// The groups that have files, with their labels.
    pub groups: BTreeMap<GroupSet, (Vec<Group>, Vec<bool>)>,
    pub ready_made: Option<ReadyMade>,
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
}

/// What a catalog has to embed, from a glance that takes no longer for a large one.
pub fn media(settings: &Settings) -> Result<Vec<Medium>, Failure> {
    let (folder, columns) = (&settings.data_dir, &settings.columns);
    if ReadyMade::lies_in(folder) {
        return Ok(Vec::new());
    }
    let (id, column) =
        (columns.id.as_deref().unwrap_or(listings::ID), columns.image.as_deref().unwrap_or(listings::IMAGE));
    let mut has_images = columns.image.as_ref().map_or(folder.join("images").is_dir(), |column| !column.is_empty());
    for (_, table) in listings::tables(folder)?.ok_or_else(|| no_listings(folder))? {
        let paths = Table::first_cells(&table, &settings.encoding, id, column)?;
        has_images |= !column.is_empty() && paths.iter().any(|path| folder.join(path).is_file());
    }
    Ok(has_images.then_some(Medium::Image).into_iter().chain([Medium::Text]).collect())
}

fn no_listings(folder: &Path) -> Error {
    let cause = "it has neither items.csv nor train_split.csv, val_split.csv and test_split.csv";
    Error::file(folder, if folder.is_dir() { cause } else { "there is no such data folder" })
}

impl Catalog {
    /// Reads the listings, and those of `sets` that have a file.
    pub fn read(settings: &Settings, sets: &[GroupSet]) -> Result<Self, Failure> {
        let folder = &settings.data_dir;
        let (mut files, mut notes) = (Vec::new(), Vec::new());
        let ready_made = ReadyMade::read(folder, &mut files)?;
        let mut listings = match (listings::read(settings, &mut files, &mut notes)?, &ready_made) {
            (Some(listings), _) => listings,
            (None, Some(ready_made)) => ready_made.listings(folder, &mut files)?,
            (None, None) => return Err(no_listings(folder).into()),
        };
        match &ready_made {
            Some(ready_made) => ready_made.match_up(&mut listings, folder)?,
            None if settings.uses(Feature::Image) => images::find(&mut listings.all, settings, &mut notes)?,
            None => {}
        }

        // Every group file places its products, so that asking for fewer splits moves no listing.
        let unsplit = listings.all.iter().any(|listing| listing.part.is_none());
        let mut found = Vec::new();
        for (set, path) in groups::files(folder)?.into_iter().filter(|(set, _)| unsplit || sets.contains(set)) {
            found.push((set, groups::read(&path, &listings, settings)?));
            files.push(path);
        }
        if unsplit {
            parts::split_by_product(&mut listings.all, &found, settings.split);
        }
        parts::check(&listings.all, &found)?;
        notes.extend(found.iter().flat_map(|(set, file)| file.doubts(*set, &listings)));

        let (mut by_part, mut places) = (vec![Vec::new(), Vec::new(), Vec::new()], Vec::new());
        for listing in listings.all {
            let part = listing.part.unwrap_or(Part::Train);
            places.push(Member { part, row: by_part[part as usize].len() as u32 });
            by_part[part as usize].push(listing);
        }
        let placed = |file: groups::GroupFile| {
            (file.members.iter().map(|group| group.iter().map(|at| places[*at]).collect()).collect(), file.labels)
        };
        let groups =
            found.into_iter().filter(|(set, _)| sets.contains(set)).map(|(set, file)| (set, placed(file))).collect();
        Ok(Self { listings: by_part, groups, ready_made, files, notes })
    }

    /// Part by part.
    pub fn products(&self) -> Vec<Products> {
        let number = |listings: &Vec<Listing>| {
            let mut numbers = HashMap::new();
            let products = listings.iter().map(|listing| {
                let next = numbers.len() as u32;
                listing.label.as_deref().map(|label| *numbers.entry(label).or_insert(next))
            });
            products.collect()
        };
        self.listings.iter().map(number).collect()
    }
}
