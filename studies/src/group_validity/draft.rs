//! Guessing which of a catalog's columns is which, for `twinset init`.

use std::path::Path;

use twinset_common::Failure;
use twinset_toolkit::{Table, settings::commented};

use super::{catalog, settings::Settings};

/// Each setting under `[columns]`, and the names that shops give that column. Twinset's own comes first.
const NAMES: [(&str, &[&str]); 9] = [
    ("id", &["itemId", "id", "listing_id", "offer_id", "posting_id", "sku", "asin", "article_id", "_id", "product_id"]),
    ("title", &["title", "name", "product_title", "product_name", "item_name", "prod_name"]),
    ("description", &["description", "desc", "product_description", "detail_desc", "body_html"]),
    ("image", &["image", "image_path", "image_file", "photo", "picture"]),
    ("price", &["price", "sale_price", "unit_price", "amount"]),
    ("market", &["geo", "market", "country", "region", "locale", "currency"]),
    ("colour", &["colorTagIdsString", "colour", "color", "colours", "colors"]),
    ("department", &["departmentIds", "department", "departments", "category", "categories", "category_id"]),
    ("label", &["label", "cluster_id", "label_group", "group_id", "product", "product_id", "gtin", "ean"]),
];

pub fn draft(folder: &Path, encoding: &str) -> Result<Option<String>, Failure> {
    let Some(tables) = catalog::tables(folder)? else { return Ok(None) };
    let table = Table::glance(&tables[0].1, encoding, &[NAMES[1].1, NAMES[0].1].concat())?;
    let (mut taken, mut lines) = (Vec::new(), String::new());
    for (setting, names) in NAMES {
        match names.iter().find(|name| table.has(name) && !taken.contains(&name.to_string())) {
            Some(name) => {
                taken.push(name.to_string());
                lines += &format!("{setting} = \"{name}\"\n");
            }
            None if ["id", "title", "label"].contains(&setting) => {
                lines += &format!("# {setting} = \"{}\"  # Not found, and needed: name its column here.\n", names[0]);
            }
            None => lines += &format!("# {setting} = \"{}\"  # Not found.\n", names[0]),
        }
    }
    // Written as a Rust list, a name cannot end the comment's line.
    lines += &format!("# Columns that are not used: {:?}\n", table.other_columns(&taken));
    let defaults = commented(&Settings::default(), encoding)?;
    Ok(Some(defaults.replace("[columns]\n", &format!("[columns]\n# Guessed from the columns' names.\n{lines}"))))
}
