//! Keeping train, validation and test apart, product by product.

use std::collections::HashMap;

use twinset_common::{Digest, Failure};

use super::{Listing, groups::GroupFile};
use crate::group_validity::{
    names::{GroupSet, Part},
    settings::Shares,
};

/// An unlabelled listing is a product of its own.
fn product(listing: &Listing) -> String {
    listing.label.as_ref().map_or_else(|| format!("listing {}", listing.id), |label| format!("product {label}"))
}

/// Products that a group file names go to its part. The hash of their label places the rest, so
/// adding or reordering listings moves no product.
pub fn split_by_product(listings: &mut [Listing], files: &[(GroupSet, GroupFile)], shares: Shares) {
    let mut claimed = HashMap::new();
    for (set, file) in files {
        claimed.extend(file.members.iter().flatten().map(|at| (product(&listings[*at]), set.part)));
    }
    for listing in listings {
        let product = product(listing);
        let draw = Digest::of(&product).to_u64() as f64 / u64::MAX as f64;
        listing.part = Some(match claimed.get(&product) {
            Some(part @ (Part::Val | Part::Test)) => *part,
            None if draw < shares.test => Part::Test,
            _ if (shares.test..shares.test + shares.val).contains(&draw) => Part::Val,
            _ => Part::Train,
        });
    }
}

pub(super) fn check(listings: &[Listing], files: &[(GroupSet, GroupFile)]) -> Result<(), Failure> {
    let part = |listing: &Listing| listing.part.unwrap_or(Part::Train);
    let mut first_seen: HashMap<&str, &Listing> = HashMap::new();
    for listing in listings {
        let Some(label) = &listing.label else { continue };
        let first = *first_seen.entry(label).or_insert(listing);
        if first.part != listing.part {
            return Err(Failure::permanent(format!(
                "the product `{label}` is in two splits: listing `{}` in {} and listing `{}` in {}; all of a product's listings belong in one",
                first.id,
                part(first),
                listing.id,
                part(listing),
            )));
        }
    }
    for (set, file) in files {
        for (row, group) in file.members.iter().enumerate() {
            if let Some(stray) =
                group.iter().map(|at| &listings[*at]).find(|listing| !set.part.pool().contains(&part(listing)))
            {
                let (place, id) = (file.table.place(row), &stray.id);
                return Err(Failure::permanent(format!(
                    "{place}: the listing `{id}` belongs to the {} split, so a {} group cannot hold it",
                    part(stray),
                    set.part
                )));
            }
        }
    }
    Ok(())
}
