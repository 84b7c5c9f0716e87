//! The tables of listings.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};
use rayon::prelude::*;
use twinset_common::Failure;
use twinset_toolkit::{
    Error, Table, cells, export,
    price::{Price, read_prices},
    text,
};

use super::{Listing, Listings};
use crate::{
    embedding::images,
    group_validity::{data::Side, names::Part, settings::Settings},
};

impl Listings {
    /// By its id as it is, or as pandas or Twinset's own CSV files rewrite it.
    pub fn find(&self, id: &str) -> Option<usize> {
        let spellings = [id, cells::without_zero_fraction(id), export::unguarded(id)];
        spellings.iter().find_map(|id| self.by_id.get(*id)).or_else(|| self.by_id.get(&format!("{id}.0"))).copied()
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
    if !folder.is_dir() {
        return Ok(None);
    }
    let names = Part::ALL.map(|part| format!("{part}_split"));
    let split = Table::all_in(folder, |name| names.iter().any(|known| known == name))?;
    if split.is_empty() {
        return Ok(Table::all_in(folder, |name| name == "items")?.pop().map(|(_, path)| vec![(None, path)]));
    }
    let source = |(part, name): (Part, &String)| {
        let lacking = "the file is missing; a catalog has all three split files, or one items.csv";
        let found = split
            .iter()
            .find(|(found, _)| found == name)
            .ok_or_else(|| Error::file(&folder.join(format!("{name}.csv")), lacking));
        found.map(|(_, path)| (Some(part), path.clone()))
    };
    Part::ALL.into_iter().zip(&names).map(source).collect::<Result<_, _>>().map(Some)
}

pub fn read(
    sources: Vec<Source>,
    settings: &Settings,
    needs_labels: bool,
    files: &mut Vec<PathBuf>,
    notes: &mut Vec<String>,
) -> Result<Listings, Failure> {
    let names = &settings.columns;
    let id_name = names.id.as_deref().unwrap_or(ID);
    let tables = sources.par_iter().map(|(_, path)| Table::read(path, &settings.encoding, id_name)).collect::<Vec<_>>();
    let tables = tables.into_iter().collect::<Result<Vec<_>, _>>()?;
    let place = |mut at: usize| {
        let table = tables.iter().find(|table| at.checked_sub(table.rows()).map(|rest| at = rest).is_none());
        table.map_or_else(String::new, |table| table.place(at))
    };
    // A column in only some of the files would make the parts differ silently.
    let mut asked_for = vec![];
    let mut column = |set: &Option<String>, usual: &str, required: bool| -> Result<Vec<&str>, Failure> {
        let name = set.as_deref().unwrap_or(usual);
        asked_for.push(name.to_string());
        let required = required || (!name.is_empty() && (set.is_some() || tables.iter().any(|table| table.has(name))));
        let mut cells = Vec::new();
        for (table, (part, _)) in tables.iter().zip(&sources) {
            let is_blind_test = usual == "label" && *part == Some(Part::Test) && !table.has(name);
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
    if labels.iter().all(|cell| cell.is_empty()) && needs_labels {
        tables[0].require(names.label.as_deref().filter(|name| !name.is_empty()).unwrap_or("label"))?;
    }
    let unused = tables[0].other_columns(&asked_for);
    if !unused.is_empty() {
        notes.push(format!("Columns that are not used, unless [columns] maps them: {}.", unused.join(", ")));
    }
    let markets: Vec<String> = markets.par_iter().map(|market| text::keyword(market)).collect();
    let mut prices = read_prices(&price_cells, &Vec::from_iter(markets.iter().map(String::as_str)));
    let price_name = names.price.as_deref().unwrap_or("price");
    let are_floats = tables.iter().flat_map(|table| std::iter::repeat_n(table.holds_floats(price_name), table.rows()));
    for ((price, cell), _) in prices.iter_mut().zip(&price_cells).zip(are_floats).filter(|(_, is_float)| *is_float) {
        if let (Price::Known(read), Ok(stored)) = (price, cell.parse()) {
            *read = stored;
        }
    }
    if let Some(first) = prices.iter().position(|price| *price == Price::Unreadable) {
        let count = prices.iter().filter(|price| **price == Price::Unreadable).count();
        notes.push(format!(
            "Prices that could not be read, and count as missing: {count}, such as “{:.40}”.",
            price_cells[first]
        ));
    }
    let parts = tables.iter().zip(&sources).flat_map(|(table, (part, _))| std::iter::repeat_n(*part, table.rows()));
    let listing = |(at, (part, market)): (usize, (Option<Part>, String))| {
        let in_column = |name: &str, cause| format!("{}, column `{name}`: {cause}", place(at));
        let id = cells::id(ids[at]).and_then(|id| if id.is_empty() { Err("the id is empty".into()) } else { Ok(id) });
        let image = Some(images[at]).filter(|path| !cells::is_missing(path));
        Ok(Listing {
            id: id.map_err(|cause| in_column(id_name, cause))?.into(),
            title: text::clean(titles[at]).into(),
            description: text::clean(descriptions[at]).into(),
            image: image.map(|path| images::path(&settings.data_dir, path)),
            side: Side {
                price: if let Price::Known(price) = prices[at] { Some(price) } else { None },
                market: Some(market).filter(|market| !market.is_empty()),
                colours: cells::tags(colours[at]),
                departments: cells::tags(departments[at]),
            },
            label: label(
                cells::id(labels[at]).map_err(|cause| in_column(names.label.as_deref().unwrap_or("label"), cause))?,
            ),
            in_second_table: false,
            part,
        })
    };
    let all: Vec<Result<Listing, String>> =
        Vec::from_iter(parts).into_par_iter().zip(markets).enumerate().map(listing).collect();
    let mut all = all.into_iter().collect::<Result<Vec<_>, _>>().map_err(Failure::Permanent)?;
    let (mut by_id, mut kept) = (HashMap::with_capacity(all.len()), Vec::new());
    for (at, listing) in all.iter().enumerate() {
        let first = *by_id.entry(listing.id.clone()).or_insert(kept.len());
        match kept.get(first) {
            None => kept.push(at),
            Some(first) if all[*first] == *listing => {}
            Some(first) => {
                return Err(Failure::permanent(format!(
                    "{}: the id `{}` appears twice; it is also in {}",
                    place(at),
                    listing.id,
                    place(*first)
                )));
            }
        }
    }
    if kept.len() < all.len() {
        notes.push(format!("Rows that repeat an earlier one, id and all, and count once: {}.", all.len() - kept.len()));
        let (mut rows, mut kept) = (0.., kept.into_iter().peekable());
        all.retain(|_| rows.next().is_some_and(|row| kept.next_if_eq(&row).is_some()));
    }
    let unlabelled = all.iter().filter(|listing| listing.label.is_none()).count();
    if unlabelled > 0 && names.label.as_deref() != Some("") {
        notes.push(format!("Listings without a product label: {unlabelled}."));
    }
    files.extend(sources.into_iter().map(|(_, path)| path));
    Ok(Listings { all, by_id })
}
