//! `twinset evaluate --gold`: any files of `id1,id2` against the true pairs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use twinset_toolkit::{Error, Table, export::Grid};

use super::{decide::pair_figures, sentences::ids};

/// The unordered pairs of each repeat. A file without that column has one.
fn read(path: &Path) -> Result<BTreeMap<String, BTreeSet<[String; 2]>>, Error> {
    let (table, mut all) = (Table::read(path, "utf-8", "id1")?, BTreeMap::<_, BTreeSet<_>>::new());
    let repeats = table.column("repeat").unwrap_or_else(|| vec![""; table.rows()]);
    for ((a, b), repeat) in ids(&table, "id1")?.into_iter().zip(ids(&table, "id2")?).zip(repeats) {
        all.entry(repeat.to_string()).or_default().insert([a.min(b), a.max(b)].map(String::from));
    }
    Ok(if all.is_empty() { [Default::default()].into() } else { all })
}

pub fn evaluate_pairs(files: &[PathBuf], gold: &Path) -> Result<String, Error> {
    let known: BTreeSet<_> = read(gold)?.into_values().flatten().collect();
    let mut rows = vec![["file", "pairs", "f1", "precision", "recall"].map(String::from).to_vec()];
    for file in files {
        for (repeat, found) in read(file)? {
            let name = if repeat.is_empty() {
                file.display().to_string()
            } else {
                format!("{}, repeat {repeat}", file.display())
            };
            let figures = pair_figures(found.len(), found.intersection(&known).count(), known.len());
            rows.push(
                [name, found.len().to_string()]
                    .into_iter()
                    .chain(figures.map(|figure| format!("{figure:.3}")))
                    .collect(),
            );
        }
    }
    Ok(Grid { caption: format!("Unordered pairs, against {} true ones.", known.len()), rows }.text())
}
