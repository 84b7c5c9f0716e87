//! The tables of listings.

use std::path::{Path, PathBuf};

use twinset_common::Failure;
use twinset_toolkit::{
    Error, Table, cells,
    price::{Price, read_prices},
};

use super::{Listing, Listings};
use crate::group_validity::{data::Side, names::Part, settings::Settings};

impl Listings {
    /// On a repeated id, gives back where the first one stands.
    pub(super) fn add(&mut self, listing: Listing) -> Result<(), usize> {
        self.by_id.insert(listing.id.clone(), self.all.len()).map_or(Ok(()), Err)?;
        self.all.push(listing);
        Ok(())
    }
}

/// A marker of "no label" must not become one big product. Clustering libraries write -1.
pub fn label(cell: &str) -> Option<String> {
    Some(cells::without_zero_fraction(cell))
        .filter(|label| !cells::is_missing(label) && *label != "-1")
        .map(String::from)
}

pub const ID: &str = "itemId";
pub const IMAGE: &str = "image";

/// A table of listings, with its part if it holds only one.
type Source = (Option<Part>, PathBuf);

/// `None` if the folder has none.
pub fn tables(folder: &Path) -> Result<Option<Vec<Source>>, Error> {
    let split = Part::ALL.map(|part| (Some(part), folder.join(format!("{part}_split.csv"))));
    if !split.iter().any(|(_, path)| path.exists()) {
        Ok(Some(vec![(None, folder.join("items.csv"))]).filter(|whole| whole[0].1.exists()))
    } else if let Some((_, path)) = split.iter().find(|(_, path)| !path.exists()) {
        Err(Error::file(path, "the file is missing; a catalog has all three split files, or one items.csv"))
    } else {
        Ok(Some(split.into()))
    }
}

/// `None` if the folder has no table of listings.
pub fn read(
    settings: &Settings,
    files: &mut Vec<PathBuf>,
    notes: &mut Vec<String>,
) -> Result<Option<Listings>, Failure> {
    let Some(sources) = tables(&settings.data_dir)? else { return Ok(None) };
    let names = &settings.columns;
    let id_name = names.id.as_deref().unwrap_or(ID);
    let tables = sources
        .iter()
        .map(|(_, path)| Table::read(path, &settings.encoding, id_name))
        .collect::<Result<Vec<_>, _>>()?;
    let place = |mut at: usize| {
        let table = tables.iter().find(|table| at.checked_sub(table.rows()).map(|rest| at = rest).is_none());
        table.map_or_else(String::new, |table| table.place(at))
    };
    // A column in only some of the files would make the parts differ silently.
    let mut asked_for = vec![];
    let mut column = |set: &Option<String>, usual: &str, required: bool| -> Result<Vec<&str>, Failure> {
        let name = set.as_deref().unwrap_or(usual);
        asked_for.push(name.to_string());
        let required = required
            || (!name.is_empty() && (set.is_some() || tables.iter().any(|table| table.column(name).is_some())));
        let mut cells = Vec::new();
        for (table, (part, _)) in tables.iter().zip(&sources) {
            let is_blind_test = usual == "label" && *part == Some(Part::Test) && table.column(name).is_none();
            cells.extend(if required && !is_blind_test { table.require(name)? } else { vec![""; table.rows()] });
        }
        Ok(cells)
    };
    let (ids, titles) = (column(&names.id, ID, true)?, column(&names.title, "title", true)?);
    let (descriptions, images) =
        (column(&names.description, "description", false)?, column(&names.image, IMAGE, false)?);
    let (markets, price_cells) = (column(&names.market, "geo", false)?, column(&names.price, "price", false)?);
    let colours = column(&names.colour, "colorTagIdsString", false)?;
    let departments = column(&names.department, "departmentIds", false)?;
    let labels = column(&names.label, "label", false)?;
    if labels.iter().all(|cell| cell.is_empty()) && super::groups::files(&settings.data_dir)?.is_empty() {
        tables[0].require(names.label.as_deref().filter(|name| !name.is_empty()).unwrap_or("label"))?;
    }
    let unused = tables[0].other_columns(&asked_for);
    if !unused.is_empty() {
        notes.push(format!("Columns that are not used, unless [columns] maps them: {}.", unused.join(", ")));
    }
    let unlabelled = labels.iter().filter(|cell| label(cell).is_none()).count();
    if unlabelled > 0 {
        notes.push(format!("Listings without a product label: {unlabelled}."));
    }

    let prices = read_prices(&price_cells, &markets);
    if let Some(first) = prices.iter().position(|price| *price == Price::Unreadable) {
        let count = prices.iter().filter(|price| **price == Price::Unreadable).count();
        notes.push(format!(
            "Prices that could not be read, and count as missing: {count}, such as “{:.40}”.",
            price_cells[first]
        ));
    }
    let parts = tables.iter().zip(&sources).flat_map(|(table, (part, _))| std::iter::repeat_n(*part, table.rows()));
    let mut listings = Listings::default();
    for (at, part) in parts.enumerate() {
        let fault = |cause: String| Failure::permanent(format!("{}: {cause}", place(at)));
        if ids[at].is_empty() {
            return Err(fault(format!("`{id_name}` is empty")));
        }
        if let Some(cell) = [ids[at], labels[at]].into_iter().find(|cell| cells::is_rounded_number(cell)) {
            return Err(fault(format!(
                "`{cell}` is a long number that a spreadsheet has rounded; save that column as text"
            )));
        }
        let side = Side {
            price: if let Price::Known(price) = prices[at] { Some(price) } else { None },
            market: (!markets[at].is_empty()).then(|| markets[at].to_string()),
            colours: cells::tags(colours[at]),
            departments: cells::tags(departments[at]),
        };
        let listing = Listing {
            id: ids[at].into(),
            title: titles[at].into(),
            description: descriptions[at].into(),
            image: (!images[at].is_empty()).then(|| settings.data_dir.join(images[at])),
            side,
            label: label(labels[at]),
            part,
        };
        listings
            .add(listing)
            .map_err(|first| fault(format!("the id `{}` appears twice; it is also in {}", ids[at], place(first))))?;
    }
    files.extend(sources.into_iter().map(|(_, path)| path));
    Ok(Some(listings))
}
