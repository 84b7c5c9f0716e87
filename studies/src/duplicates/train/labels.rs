//! What `train` learns from: a catalog, a table with products, or labelled pairs.

use std::{collections::BTreeMap, path::Path};

use itertools::Itertools;
use twinset_common::{Digest, Failure, Request};
use twinset_toolkit::{
    Error,
    clusters::{Pair, components},
};

use super::validation;
use crate::{
    duplicates::{calibration::FEWEST, options::Options, tables::Tables},
    group_validity::{
        catalog::{self, Catalog, groups},
        data::Member,
        names::{Method, Part, Split},
        settings::{Settings, Shares},
    },
    matching::Decided,
};

/// Gives the train pairs too, if the model learns from pairs and not from products. The catalog has no test part.
pub fn read(
    options: &Options,
    request: &Request,
    settings: &Settings,
    method: Method,
) -> Result<(Catalog, Option<Vec<Decided>>), Failure> {
    if options.items.is_dir() {
        return from_folder(options, settings).map(|catalog| (catalog, None));
    }
    let mut catalog = Catalog::default();
    let tables = Tables::read(options, request, options.pairs.is_empty(), |_| {}, &mut catalog)?;
    let mut decided = |paths: &[std::path::PathBuf]| {
        catalog.files.extend_from_slice(paths);
        // A later file overrules an earlier one, as a second review does the first.
        paths
            .iter()
            .map(|path| pairs_in(path, &tables, options, settings))
            .flatten_ok()
            .collect::<Result<BTreeMap<_, _>, _>>()
    };
    let (mut train, mut val) = (decided(&options.pairs)?, decided(options.val_pairs.as_slice())?);
    let mut listings = tables.into_listings();
    let twins = train.values().filter(|same| **same).count();
    if !options.pairs.is_empty() && twins == 0 {
        return Err(Error::file(&options.pairs[0], "nothing can be trained: no pair is labelled as twins").into());
    }
    // With hardly any other pairs, the trees would learn only to say yes.
    if method == Method::Matcher && twins > 0 && 5 * (train.len() - twins) >= twins {
        let is_held = |pair: &Pair| {
            let ids = pair.map(|row| listings[row as usize].id.as_str());
            (Digest::of(ids.join("\n")).to_u64() as f64) < settings.split.val * u64::MAX as f64
        };
        let held =
            BTreeMap::from_iter(train.iter().filter(|(pair, _)| is_held(pair)).map(|(pair, same)| (*pair, *same)));
        // Too few to validate on are better learned from.
        if options.val_pairs.is_none()
            && [false, true].iter().all(|class| held.values().filter(|same| *same == class).count() >= FEWEST)
        {
            val = held;
        }
        train.retain(|pair, _| !val.contains_key(pair));
        let members = val.keys().map(|pair| pair.map(|row| Member { part: Part::Train, row }).into()).collect();
        catalog.groups.insert(validation(Split::Size(2)), (members, val.into_values().collect()));
        catalog.place(listings, Part::Train);
        return Ok((catalog, Some(train.into_iter().collect())));
    }
    if !train.is_empty() {
        train.append(&mut val);
        let twins = train.iter().filter(|(_, same)| **same).map(|(pair, _)| *pair).collect_vec();
        let products = components(listings.len(), &twins, &train.into_keys().flatten().collect());
        listings
            .iter_mut()
            .zip(products)
            .for_each(|(listing, product)| listing.label = product.map(|product| product.to_string()));
        catalog.notes.push("Listings that the pairs name, and do not link, count as different products.".into());
    }
    catalog::split_by_product(&mut listings, &[], Shares { test: 0.0, ..settings.split });
    catalog.place(listings, Part::Train);
    Ok((catalog, None))
}

/// A file without labels lists twins.
fn pairs_in(path: &Path, tables: &Tables, options: &Options, settings: &Settings) -> Result<Vec<Decided>, Failure> {
    let (members, table) = tables.groups(path, options, &settings.encoding)?;
    let labels = match table.column("label") {
        Some(_) => groups::labels(&table)?,
        None if table.other_columns(&[]).len() == 2 => vec![true; members.len()],
        None => {
            return Err(
                Error::file(path, "it needs a column `label`, or else only the two columns of twins' ids").into()
            );
        }
    };
    let decided = |(row, (group, same)): (usize, (Vec<usize>, bool))| match group[..] {
        [a, b] => Ok(([a.min(b) as u32, a.max(b) as u32], same)),
        _ => Err(table.fault(row, "a pair has two listings").into()),
    };
    members.into_iter().zip(labels).enumerate().map(decided).collect()
}

fn from_folder(options: &Options, settings: &Settings) -> Result<Catalog, Failure> {
    if options.against.is_some() || !options.pairs.is_empty() {
        return Err(Error::file(&options.items, "it is a folder; --against and --pairs go with a table").into());
    }
    // One table of all listings holds nothing back for testing, unless test groups name it.
    let settings = Settings { split: Shares { test: 0.0, ..settings.split }, ..settings.clone() };
    let mut catalog = Catalog::read(&settings, &settings.splits().into_iter().map(validation).collect_vec())?;
    if catalog.ready_made.is_some() {
        return Err(Error::file(
            &options.items,
            "a model must know its encoders, so it cannot be trained on ready-made .npy vectors",
        )
        .into());
    }
    catalog.listings[Part::Test as usize].clear();
    Ok(catalog)
}
