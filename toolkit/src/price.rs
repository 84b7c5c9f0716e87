//! Prices as shops type them.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::cells::is_missing;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Price {
    Known(f64),
    /// Empty, zero, or marked as not available.
    Missing,
    Unreadable,
}

/// The digits and separators of the one number in a cell, without its currency.
fn number_in(cell: &str) -> Option<String> {
    let (start, end) =
        (cell.find(|letter: char| letter.is_ascii_digit())?, cell.rfind(|letter: char| letter.is_ascii_digit())?);
    // The point in `$.99` is a decimal mark, and the one in `Rs.99` ends a word.
    let start =
        cell[..start].strip_suffix('.').filter(|rest| !rest.ends_with(char::is_alphabetic)).map_or(start, str::len);
    let number: String =
        cell[start..=end].chars().filter(|letter| !letter.is_whitespace() && !"'’".contains(*letter)).collect();
    // Neither `12 99` nor `1.5k` is the number that its digits spell.
    let has_odd_gap = cell[start..=end]
        .split_whitespace()
        .skip(1)
        .any(|group| group.bytes().take_while(u8::is_ascii_digit).count() != 3);
    let is_scaled = matches!(cell[end + 1..].trim(), "k" | "K" | "m" | "M");
    (!has_odd_gap
        && !is_scaled
        && !cell[..start].contains('-')
        && number.chars().all(|letter| letter.is_ascii_digit() || ".,".contains(letter)))
    .then_some(number)
}

/// The decimal mark, if the number shows it. `1,299` and `1299` do not.
fn evident_mark(number: &str) -> Option<char> {
    let last = number.rfind(['.', ','])?;
    let (mark, other) = if number[last..].starts_with('.') { ('.', ',') } else { (',', '.') };
    if number[..last].contains(mark) {
        return Some(other);
    }
    let could_group = number.len() - last == 4 && (1..=3).contains(&last) && !number.starts_with('0');
    (number.contains(other) || !could_group).then_some(mark)
}

/// Whether `grouping` stands only between thousands (or Indian lakhs), before any decimal mark.
fn is_well_grouped(number: &str, mark: char, grouping: char) -> bool {
    let (whole, fraction) = number.split_once(mark).unwrap_or((number, ""));
    let groups: Vec<usize> = whole.split(grouping).skip(1).map(str::len).collect();
    !fraction.contains(grouping)
        && groups.last().is_none_or(|last| *last == 3)
        && groups.iter().all(|size| (2..=3).contains(size))
}

/// Reads a column of prices. Where `1.299` could be either number, the market's other prices
/// decide; if they do not, the mark groups thousands.
pub fn read_prices(cells: &[&str], markets: &[&str]) -> Vec<Price> {
    let numbers: Vec<Option<String>> = cells.par_iter().map(|cell| number_in(cell)).collect();
    let mut lean_to_point: HashMap<&str, i64> = HashMap::default();
    for (number, market) in numbers.iter().zip(markets) {
        if let Some(mark) = number.as_deref().and_then(evident_mark) {
            *lean_to_point.entry(market).or_default() += if mark == '.' { 1 } else { -1 };
        }
    }
    let read = |((cell, number), market): ((&&str, &Option<String>), &&str)| {
        if is_missing(cell) {
            return Price::Missing;
        }
        let typed = |number: &String| {
            let mark = evident_mark(number).unwrap_or_else(|| match lean_to_point.get(market).unwrap_or(&0) {
                1.. => '.',
                0 if number.contains(',') => '.',
                _ => ',',
            });
            let grouping = if mark == '.' { ',' } else { '.' };
            is_well_grouped(number, mark, grouping)
                .then(|| number.replace(grouping, "").replace(mark, ".").parse().ok())?
        };
        // Feeds also write `3.8129E2`.
        match number.as_ref().map_or_else(|| cell.parse::<f64>().ok(), typed) {
            Some(0.0) => Price::Missing,
            Some(value) if value > 0.0 && value.is_finite() => Price::Known(value),
            _ => Price::Unreadable,
        }
    };
    cells.par_iter().zip(&numbers).zip(markets).map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::{Price::*, *};

    #[test]
    fn reads_each_convention() {
        for (cell, price) in [
            ("1 299,00", Known(1299.0)),
            ("1,299.00", Known(1299.0)),
            ("1.299,00", Known(1299.0)),
            ("CHF1'299.50", Known(1299.5)),
            ("€12.50", Known(12.5)),
            ("12,50 Kč", Known(12.5)),
            ("1299,-", Known(1299.0)),
            ("Rp 1.250.000", Known(1_250_000.0)),
            ("Rs. 1,25,000", Known(125_000.0)),
            ("3.8129E2", Known(381.29)),
            ("$.99", Known(0.99)),
            ("Rs.99", Known(99.0)),
            ("0.125", Known(0.125)),
            ("", Missing),
            ("0,00", Missing),
            ("n/a", Missing),
            ("POA", Unreadable),
            ("1.5k", Unreadable),
            ("12 99", Unreadable),
            ("10 - 20", Unreadable),
            ("1.2.3", Unreadable),
            ("-5", Unreadable),
            ("inf", Unreadable),
        ] {
            assert_eq!(read_prices(&[cell], &[""]), [price], "{cell}");
        }
    }

    #[test]
    fn a_market_settles_its_own_doubtful_prices() {
        let prices = read_prices(&["1.299", "12,50", "1.299", "12.50", "1.299"], &["de", "de", "kw", "kw", "id"]);
        assert_eq!(prices, [Known(1299.0), Known(12.5), Known(1.299), Known(12.5), Known(1299.0)]);
    }
}
