//! One or two tables of listings, and the files that name their rows.

use std::path::Path;

use twinset_common::{Failure, Request};
use twinset_toolkit::{Error, Table};

use super::options::Options;
use crate::group_validity::{
    catalog::{Catalog, Listing, Listings, groups},
    settings::Settings,
};

/// What the two listings of a pair are commonly called, besides `item1` and `item2`.
const PAIR_COLUMNS: [[&str; 2]; 2] = [["ltable_id", "rtable_id"], ["id1", "id2"]];

/// Rows are counted through both.
pub struct Tables {
    first: Listings,
    second: Option<Listings>,
}

impl Tables {
    /// Without `labelled`, product labels are not even read. `adjust` changes each table's settings.
    pub fn read(
        options: &Options,
        request: &Request,
        labelled: bool,
        adjust: impl Fn(&mut Settings),
        catalog: &mut Catalog,
    ) -> Result<Self, Failure> {
        let mut read = |path: &Path, second: Option<&Path>| {
            let mut settings = options.settings(request, second)?;
            settings.columns.label = if labelled { settings.columns.label } else { Some(String::new()) };
            adjust(&mut settings);
            if path.is_dir() {
                return Err(Error::file(path, "it is a folder; name a table of listings").into());
            }
            let mut listings = catalog.read_table(path, &settings, labelled)?;
            listings.all.iter_mut().for_each(|listing| listing.in_second_table = second.is_some());
            if listings.all.is_empty() {
                Err(Failure::from(Error::file(path, "it has no listings")))
            } else {
                Ok(listings)
            }
        };
        let tables = Self {
            first: read(&options.items, None)?,
            second: options.against.as_deref().map(|path| read(path, Some(path))).transpose()?,
        };
        let shares_photo = |listing: &&Listing| {
            let namesake = tables.first.find(&listing.id).map(|row| &tables.first.all[row]);
            let is_named_for_it = |path: &Path| path.file_stem().is_some_and(|stem| *stem == *listing.id);
            listing.image.as_deref().is_some_and(is_named_for_it)
                && namesake.is_some_and(|other| other.image == listing.image)
        };
        match tables.second.iter().flat_map(|second| &second.all).find(shares_photo) {
            Some(Listing { id, .. }) => Err(Failure::permanent(format!(
                "both tables have a listing `{id}`, so its photo could be either's; give each table its own folder"
            ))),
            None => Ok(tables),
        }
    }

    pub fn are_two(&self) -> bool {
        self.second.is_some()
    }

    pub fn find(&self, in_second: bool, id: &str) -> Option<usize> {
        match self.second.as_ref().filter(|_| in_second) {
            Some(second) => second.find(id).map(|row| self.first.all.len() + row),
            None => self.first.find(id),
        }
    }

    /// A file of groups or pairs, with its labels if it has any. With two tables, the first column names listings of the
    /// first table, and the others of the second.
    pub fn groups(&self, path: &Path, options: &Options, encoding: &str) -> Result<(Vec<Vec<usize>>, Table), Failure> {
        let usual = ["item1", PAIR_COLUMNS[0][0], PAIR_COLUMNS[1][0]];
        let keys = options.pair_columns.first().map_or(usual.into(), |name| vec![name.as_str()]);
        let table = Table::read_any(path, encoding, &keys)?;
        let named = PAIR_COLUMNS
            .iter()
            .find(|names| table.column(names[0]).is_some())
            .map(|names| names.map(String::from).into());
        let choices = [options.pair_columns.clone(), groups::numbered_columns(&table), named.unwrap_or_default()];
        let columns = choices.into_iter().find(|columns| !columns.is_empty()).unwrap_or_default();
        Ok((groups::members(&table, &columns, |column, id| self.find(column > 0, id))?, table))
    }

    pub fn into_listings(self) -> Vec<Listing> {
        let mut all = self.first.all;
        all.extend(self.second.into_iter().flat_map(|second| second.all));
        all
    }
}
