//! Group files.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use twinset_common::Failure;
use twinset_toolkit::{Error, Table, cells, export};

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
    let named = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let name = name.strip_suffix(".csv")?;
        let size = name.rsplit('_').next()?.parse().ok()?;
        let mut sets = Part::ALL
            .into_iter()
            .flat_map(|part| [Split::Size(size), Split::Hard, Split::Category].map(|split| GroupSet { part, split }));
        Some((sets.find(|set| set.to_string() == name)?, path))
    };
    let entries = std::fs::read_dir(folder)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| Error::file(folder, error))?;
    let mut files: Vec<_> = entries.into_iter().filter_map(|entry| named(entry.path())).collect();
    files.sort();
    Ok(files)
}

pub fn read(path: &Path, listings: &Listings, settings: &Settings) -> Result<GroupFile, Failure> {
    let table = Table::read(path, &settings.encoding, "item1")?;
    let is_member = |name: &&String| {
        name.to_lowercase()
            .strip_prefix("item")
            .is_some_and(|rest| rest.trim_start_matches([' ', '_']).parse::<u32>().is_ok())
    };
    let columns =
        table.names().iter().filter(is_member).map(|name| table.require(name)).collect::<Result<Vec<_>, _>>()?;
    let (mut members, mut labels) = (Vec::new(), Vec::new());
    for (row, label) in table.require("label")?.into_iter().enumerate() {
        let fault = |cause: String| Failure::permanent(format!("{}: {cause}", table.place(row)));
        let mut group = Vec::new();
        for id in columns.iter().map(|column| column[row]).filter(|id| !id.is_empty()) {
            let spellings = [id, cells::without_zero_fraction(id), export::unguarded(id)];
            let found = spellings
                .iter()
                .find_map(|id| listings.by_id.get(*id))
                .or_else(|| listings.by_id.get(&format!("{id}.0")));
            let found = found
                .ok_or_else(|| fault(format!("the group names the listing `{id}`, which the catalog does not have")))?;
            if group.contains(found) {
                return Err(fault(format!("the group names the listing `{id}` twice")));
            }
            group.push(*found);
        }
        if group.len() < 2 {
            return Err(fault("a group needs at least two listings".into()));
        }
        members.push(group);
        labels.push(cells::flag(label).ok_or_else(|| fault(format!("the label is `{label}`, and must be 0 or 1")))?);
    }
    if !labels.contains(&true) || !labels.contains(&false) {
        return Err(Error::file(path, "it needs groups of both labels, 0 and 1").into());
    }
    Ok(GroupFile { table, members, labels })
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
