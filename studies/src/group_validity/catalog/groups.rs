//! Group files.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use twinset_common::Failure;
use twinset_toolkit::{Error, Table, cells};

use super::Listings;
use crate::group_validity::{
    names::{GroupSet, Part, Split},
    settings::Settings,
};

pub struct GroupFile {
    pub table: Table,
    /// Positions among all listings.
    pub members: Vec<Vec<usize>>,
    pub labels: Vec<bool>,
}

/// The folder's group files, in a fixed order.
pub fn files(folder: &Path) -> Result<Vec<(GroupSet, PathBuf)>, Failure> {
    let set = |name: &str| {
        let splits = [Split::Size(name.rsplit('_').next()?.parse().ok()?), Split::Hard, Split::Category];
        let mut sets = Part::ALL.into_iter().flat_map(|part| splits.map(|split| GroupSet { part, split }));
        sets.find(|set| set.to_string() == name)
    };
    let tables = Table::all_in(folder, |name| set(name).is_some())?;
    Ok(tables.into_iter().filter_map(|(name, path)| Some((set(&name)?, path))).sorted().collect())
}

pub fn read(path: &Path, listings: &Listings, settings: &Settings) -> Result<GroupFile, Failure> {
    let table = Table::read(path, &settings.encoding, "item1")?;
    let (members, labels) = (members(&table, &numbered_columns(&table), |_, id| listings.find(id))?, labels(&table)?);
    if !labels.contains(&true) || !labels.contains(&false) {
        return Err(Error::file(path, "it needs groups of both labels, 0 and 1").into());
    }
    Ok(GroupFile { table, members, labels })
}

/// `item1`, `item2` and so on.
pub fn numbered_columns(table: &Table) -> Vec<String> {
    let number =
        |name: &String| name.to_lowercase().strip_prefix("item")?.trim_start_matches([' ', '_']).parse::<u32>().ok();
    table.names().iter().filter(|name| number(name).is_some()).cloned().sorted_by_key(number).collect()
}

/// Each row's listings. `find` is given a column's position among `columns`, and an id.
pub fn members(
    table: &Table,
    columns: &[String],
    find: impl Fn(usize, &str) -> Option<usize>,
) -> Result<Vec<Vec<usize>>, Error> {
    let cells = columns.iter().map(|name| table.require(name)).collect::<Result<Vec<_>, _>>()?;
    let group = |row: usize| {
        let (mut group, mut seen) = (Vec::new(), HashSet::new());
        for (column, cell) in cells.iter().map(|column| column[row]).enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let fault =
                |cause| Error::Row { place: format!("{}, column `{}`", table.place(row), columns[column]), cause };
            let id = cells::id(cell).map_err(fault)?;
            let found = match find(column, id) {
                Some(found) => found,
                None if cells::is_missing(id) => continue,
                None => {
                    return Err(fault(format!("the group names the listing `{id}`, which the catalog does not have")));
                }
            };
            if !seen.insert(found) {
                return Err(table.fault(row, format!("the group names the listing `{id}` twice")));
            }
            group.push(found);
        }
        if group.len() < 2 { Err(table.fault(row, "a group needs at least two listings")) } else { Ok(group) }
    };
    (0..table.rows()).map(group).collect()
}

pub fn labels(table: &Table) -> Result<Vec<bool>, Error> {
    let label = |(row, cell)| {
        cells::flag(cell).ok_or_else(|| table.fault(row, format!("the label is `{cell}`, and must be 0 or 1")))
    };
    table.require("label")?.into_iter().enumerate().map(label).collect()
}

impl GroupFile {
    /// Where the file disagrees with its name or with the listings' products. It is still scored as it is.
    pub fn doubts(&self, set: GroupSet, listings: &Listings) -> Vec<String> {
        let contradicts = |(group, label): &(&Vec<usize>, &bool)| {
            let products: Vec<_> = group.iter().filter_map(|at| listings.all[*at].label.as_ref()).collect();
            let has_twins = products.iter().collect::<HashSet<_>>().len() < products.len();
            has_twins != **label && (has_twins || products.len() == group.len())
        };
        let other_size = self.members.iter().filter(|group| group.len() != set.split.size()).count();
        let contradicted = self.members.iter().zip(&self.labels).filter(contradicts).count();
        let doubts = [
            (other_size, format!("do not have {} listings", set.split.size())),
            (contradicted, "have a label that their listings' products contradict".into()),
        ];
        doubts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, doubt)| format!("In {set}.csv, {count} of {} groups {doubt}.", self.labels.len()))
            .collect()
    }
}
