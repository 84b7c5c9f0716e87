//! Reading single cells.

use crate::text;

/// `123.0` as `123`: what pandas makes of whole numbers in a column with gaps.
pub fn without_zero_fraction(cell: &str) -> &str {
    let is_whole = |(whole, zeros): &(&str, &str)| {
        whole.parse::<i128>().is_ok() && !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0')
    };
    cell.split_once('.').filter(is_whole).map_or(cell, |(whole, _)| whole)
}

/// An id or a label, without the `="…"` by which an export keeps Excel from making it a number.
pub fn id(cell: &str) -> Result<&str, String> {
    let whole = without_zero_fraction(cell);
    // A float holds every whole number up to 2⁵³.
    let is_inexact = whole.len() < cell.len() && whole.parse::<u128>().is_ok_and(|number| number >= 1 << 53);
    let has_exponent =
        cell.contains(['+', '.', ',']) && cell.contains(['e', 'E']) && cell.replace(',', ".").parse::<f64>().is_ok();
    if is_inexact || has_exponent {
        return Err(format!(
            "`{cell}` is a long number that a spreadsheet or pandas has rounded; save that column as text"
        ));
    }
    Ok(cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell))
}

/// Whether a cell is empty, or holds what some program writes in place of an empty one.
pub fn is_missing(cell: &str) -> bool {
    ["", "-", "n/a", "na", "<na>", "nan", "null", "none", "\\n"]
        .iter()
        .chain(&text::SPREADSHEET_ERRORS)
        .any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// A class: 0 or 1, in any usual spelling.
pub fn flag(cell: &str) -> Option<bool> {
    match without_zero_fraction(cell).to_lowercase().as_str() {
        "1" | "1,0" | "true" | "yes" => Some(true),
        "0" | "0,0" | "false" | "no" => Some(false),
        _ => None,
    }
}

/// The set in `230,232`, `['1', '11']`, `1;11` or NumPy's `[1 11]`, sorted.
pub fn tags(cell: &str) -> Vec<String> {
    let inner = cell.trim_matches(|letter: char| letter.is_whitespace() || "[](){}".contains(letter));
    let is_numpy = inner.len() < cell.len() && !inner.contains([',', ';', '|']);
    let tags: Vec<&str> = match inner {
        _ if is_numpy && inner.starts_with('\'') => inner.split('\'').collect(),
        _ if is_numpy && !inner.contains(char::is_alphabetic) => inner.split_whitespace().collect(),
        _ => inner.split([',', ';', '|']).collect(),
    };
    // NumPy 2 writes `np.int64(1)`, and floats as `1.`.
    let tags = tags
        .into_iter()
        .map(|tag| tag.trim().strip_prefix("np.").and_then(|call| call.split_once('(')).map_or(tag, |(_, tag)| tag));
    let tags = tags.map(|tag| tag.strip_suffix('.').filter(|number| number.parse::<u64>().is_ok()).unwrap_or(tag));
    let bare = tags.map(|tag| tag.trim_matches(|letter: char| letter.is_whitespace() || "[](){}'\"".contains(letter)));
    let mut tags = Vec::from_iter(
        bare.map(|tag| text::clean(without_zero_fraction(tag)).into_owned()).filter(|tag| !is_missing(tag)),
    );
    tags.sort();
    tags.dedup();
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_one_set_in_every_spelling() {
        for cell in [
            "1,11",
            "['1', '11']",
            "[11, 1]",
            "1;11",
            "1.0, 11.0, 1",
            "[ 1. 11.]",
            "[np.int64(1), np.int64(11)]",
            "['1' '11']",
        ] {
            assert_eq!(tags(cell), ["1", "11"], "{cell}");
        }
        assert!(tags("").is_empty() && tags("[]").is_empty() && tags("nan").is_empty());
    }

    #[test]
    fn only_a_zero_fraction_is_dropped() {
        assert_eq!(
            ["123.0", "007", "1.50", "v1.0", "5."].map(without_zero_fraction),
            ["123", "007", "1.50", "v1.0", "5."]
        );
        assert_eq!(["1.0", "TRUE", "0", "2", ""].map(flag), [Some(true), Some(true), Some(false), None, None]);
        assert_eq!(["1.23457E+11", "1,2e+11", "9007199254740992.0"].map(|cell| id(cell).is_err()), [true; 3]);
        assert_eq!(["12E4", "CASE+1", "=\"007\""].map(|cell| id(cell).unwrap()), ["12E4", "CASE+1", "007"]);
    }
}
