//! Reading purchases. Only what a shop knows beforehand is read: no rating, quality, length or review.

use serde::{Deserialize, Serialize};
use twinset_common::{Digest, Failure};
use twinset_toolkit::{Table, cells, text};

use super::measures;

pub const OUTCOME_NAMES: [&str; 3] = ["small", "fit", "large"];

/// Each name's columns. The customer's come first.
const NAMES: [&[&str]; 7] = [
    &["user_id"],
    &["cup size", "bust_size_letter"],
    &["body type"],
    &["shoe width"],
    &["item_id"],
    &["category"],
    &["rented for", "occasion"],
];
pub const USER: usize = 0;
pub const CUP: usize = 1;
pub const BODY_TYPE: usize = 2;
pub const ITEM: usize = 4;
pub const CATEGORY: usize = 5;
pub const OCCASION: usize = 6;

type Parser = fn(&str) -> Option<f32>;
/// The customer's, and last the size.
const NUMBERS: [(&[&str], Parser); 9] = [
    (&["bra size", "bust_size_num"], measures::number),
    (&["height", "height_in"], measures::length),
    (&["weight", "weight_lbs"], measures::weight),
    (&["waist"], measures::length),
    (&["hips"], measures::length),
    (&["bust"], measures::length),
    (&["age"], measures::number),
    (&["shoe size"], measures::number),
    (&["size"], measures::size),
];
const BAND: usize = 0;
pub const SIZE: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Purchase {
    /// In its file, from 0.
    pub row: u32,
    /// Empty where it is not known.
    pub names: [String; NAMES.len()],
    pub numbers: [Option<f32>; NUMBERS.len()],
    pub outcome: Option<u32>,
}

impl Purchase {
    /// The same for the same row of the same table.
    pub fn fingerprint(&self) -> u64 {
        let Self { row, names, numbers, .. } = self;
        Digest::of(format!("{row}/{}/{}/{:?}", names[USER], names[ITEM], numbers[SIZE].map(f32::to_bits))).to_u64()
    }

    /// Takes from `other` what it lacks among these names and numbers.
    pub fn fill(&mut self, other: &Self, names: std::ops::Range<usize>, numbers: std::ops::Range<usize>) {
        for at in names {
            if self.names[at].is_empty() {
                self.names[at].clone_from(&other.names[at]);
            }
        }
        numbers.for_each(|at| self.numbers[at] = self.numbers[at].or(other.numbers[at]));
    }
}

/// What a table must have. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Needs {
    Ids,
    Size,
    Outcome,
}

pub fn read(table: &Table, needs: Needs) -> Result<Vec<Purchase>, Failure> {
    for (column, level) in [("user_id", Needs::Ids), ("size", Needs::Size), ("fit", Needs::Outcome)] {
        (needs >= level).then(|| table.require(column)).transpose()?;
    }
    let mut purchases = Vec::from_iter((0..table.rows() as u32).map(|row| Purchase { row, ..Purchase::default() }));
    let mut each = |columns: &[&str], read: &dyn Fn(&str, &mut Purchase) -> Result<(), String>| {
        let Some((name, column)) = columns.iter().find_map(|name| Some((name, table.column(name)?))) else {
            return Ok(());
        };
        let mut given =
            column.into_iter().zip(&mut purchases).enumerate().filter(|(_, (cell, _))| !cells::is_missing(cell));
        given.try_for_each(|(row, (cell, purchase))| {
            read(cell, purchase).map_err(|cause| table.fault(row, format!("in `{name}`, {cause}")))
        })
    };
    let unreadable = |cell: &str| format!("`{cell:.40}` is no measure that Twinset knows; docs/size-fit.md lists them");
    each(&["bust size"], &|cell, purchase| {
        let (band, cup) = measures::bust(cell).ok_or_else(|| unreadable(cell))?;
        (purchase.numbers[BAND], purchase.names[CUP]) = (Some(band), text::keyword(&cup));
        Ok(())
    })?;
    for (at, columns) in NAMES.iter().enumerate() {
        each(columns, &|cell, purchase| {
            let is_id = at == USER || at == ITEM;
            purchase.names[at] =
                if is_id { cells::without_zero_fraction(cells::id(cell)?).into() } else { text::keyword(cell) };
            Ok(())
        })?;
    }
    for (at, (columns, parse)) in NUMBERS.iter().enumerate() {
        each(columns, &|cell, purchase| {
            parse(cell).map(|number| purchase.numbers[at] = Some(number)).ok_or_else(|| unreadable(cell))
        })?;
    }
    each(&["fit"], &|cell, purchase| {
        purchase.outcome = OUTCOME_NAMES.iter().position(|name| cell.eq_ignore_ascii_case(name)).map(|at| at as u32);
        purchase.outcome.map(drop).ok_or_else(|| format!("`{cell:.40}` is none of small, fit and large"))
    })?;
    match purchases.iter().position(|purchase| purchase.outcome.is_none()).filter(|_| needs == Needs::Outcome) {
        Some(row) => Err(table.fault(row, "`fit` is empty, and a purchase to learn from needs it").into()),
        None => Ok(purchases),
    }
}
