//! Reading a catalog's folder, and checking it before any long work starts.

pub mod groups;
mod images;
mod listings;
mod parts;
mod ready_made;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use foldhash::{HashMap, HashMapExt};
use twinset_common::Failure;
use twinset_models::encoders::Medium;
use twinset_toolkit::{Error, Table};

pub use listings::tables;
pub use parts::split_by_product;
pub use ready_made::ReadyMade;

use super::{
    data::{Group, Member, Products, Side},
    names::{Feature, GroupSet, Part},
    settings::Settings,
};

#[derive(Default, PartialEq)]
pub struct Listing {
    pub id: String,
    pub title: String,
    pub description: String,
    pub image: Option<PathBuf>,
    pub side: Side,
    pub label: Option<String>,
    pub in_second_table: bool,
    /// Open until one table of all listings has been split.
    part: Option<Part>,
}

/// Listings in the order of their files.
#[derive(Default)]
pub struct Listings {
    pub all: Vec<Listing>,
    by_id: HashMap<String, usize>,
}

impl Listing {
    pub fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Title => !self.title.is_empty(),
            Feature::Description => !self.description.is_empty(),
            Feature::Image => self.image.is_some(),
            Feature::Price => self.side.price.is_some(),
            Feature::Market => self.side.market.is_some(),
            Feature::Colour => !self.side.colours.is_empty(),
            Feature::Department => !self.side.departments.is_empty(),
        }
    }
}

#[derive(Default)]
pub struct Catalog {
    /// Part by part.
    pub listings: [Vec<Listing>; 3],
    /// The groups that have files, with their labels.
    pub groups: BTreeMap<GroupSet, (Vec<Group>, Vec<bool>)>,
    pub ready_made: Option<ReadyMade>,
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The listings whose photo was not found: each id, and why.
    pub missing_images: Vec<[String; 2]>,
}

/// What a catalog, or else one table, has to embed, from a glance that takes no longer for a large one.
pub fn media(settings: &Settings, table: Option<&Path>) -> Result<Vec<Medium>, Failure> {
    let (folder, columns) = (&settings.data_dir, &settings.columns);
    if table.is_none() && ReadyMade::lies_in(folder) {
        return Ok(Vec::new());
    }
    let (id, column) =
        (columns.id.as_deref().unwrap_or(listings::ID), columns.image.as_deref().unwrap_or(listings::IMAGE));
    let mut has_images = columns.image.as_ref().map_or(folder.join("images").is_dir(), |column| !column.is_empty());
    let tables = table.map_or_else(|| listings::tables(folder), |table| Ok(Some(vec![(None, table.into())])))?;
    for (_, table) in tables.ok_or_else(|| no_listings(folder))? {
        let table = Table::glance(&table, &settings.encoding, &[id])?;
        has_images |= table
            .column(column)
            .into_iter()
            .flatten()
            .any(|path| crate::embedding::images::path(folder, path).is_file());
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
        let (mut files, mut notes, mut missing_images) = Default::default();
        let ready_made = ReadyMade::read(folder, &mut files)?;
        let mut listings = match (listings::tables(folder)?, &ready_made) {
            (Some(tables), _) => {
                let needs_labels = groups::files(folder)?.is_empty();
                listings::read(tables, settings, needs_labels, &mut files, &mut notes)?
            }
            (None, Some(ready_made)) => ready_made.listings(folder, &mut files)?,
            (None, None) => return Err(no_listings(folder).into()),
        };
        match &ready_made {
            Some(ready_made) => ready_made.match_up(&mut listings, folder)?,
            None if settings.uses(Feature::Image) => {
                missing_images = images::find(&mut listings.all, settings, &mut notes)?
            }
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

        let mut catalog = Self { ready_made, files, notes, missing_images, ..Self::default() };
        let places = catalog.place(listings.all, Part::Train);
        let placed = |file: groups::GroupFile| {
            (file.members.iter().map(|group| group.iter().map(|at| places[*at]).collect()).collect(), file.labels)
        };
        catalog.groups =
            found.into_iter().filter(|(set, _)| sets.contains(set)).map(|(set, file)| (set, placed(file))).collect();
        Ok(catalog)
    }

    /// Reads a table that lies in `data_dir`, with its photos. Its listings have yet to be placed.
    pub fn read_table(&mut self, path: &Path, settings: &Settings, needs_labels: bool) -> Result<Listings, Failure> {
        let mut listings =
            listings::read(vec![(None, path.into())], settings, needs_labels, &mut self.files, &mut self.notes)?;
        if settings.uses(Feature::Image) {
            self.missing_images.extend(images::find(&mut listings.all, settings, &mut self.notes)?);
        }
        Ok(listings)
    }

    /// Puts each listing in its part, or else in `usual`, and says where.
    pub fn place(&mut self, listings: Vec<Listing>, usual: Part) -> Vec<Member> {
        let place = |listing: Listing| {
            let part = listing.part.unwrap_or(usual);
            self.listings[part as usize].push(listing);
            Member { part, row: self.listings[part as usize].len() as u32 - 1 }
        };
        listings.into_iter().map(place).collect()
    }

    /// Part by part.
    pub fn departments(&self) -> Vec<Vec<Vec<String>>> {
        self.listings.iter().map(|part| part.iter().map(|listing| listing.side.departments.clone()).collect()).collect()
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
