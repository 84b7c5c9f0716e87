//! Reading single cells.

/// `123.0` as `123`: what pandas makes of whole numbers in a column with gaps.
pub fn without_zero_fraction(cell: &str) -> &str {
    let is_whole = |(whole, zeros): &(&str, &str)| {
        whole.parse::<i128>().is_ok() && !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0')
    };
    cell.split_once('.').filter(is_whole).map_or(cell, |(whole, _)| whole)
}

/// Whether a cell is empty, or holds what some program writes in place of an empty one.
pub fn is_missing(cell: &str) -> bool {
    ["", "-", "n/a", "#n/a", "na", "<na>", "nan", "null", "none", "\\n"]
        .iter()
        .any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// Whether a spreadsheet has rewritten a long number as `1.23457E+11`, and lost its last digits.
pub fn is_rounded_number(cell: &str) -> bool {
    cell.to_uppercase().contains("E+") && cell.replace(',', ".").parse::<f64>().is_ok()
}

/// A class: 0 or 1, in any usual spelling.
pub fn flag(cell: &str) -> Option<bool> {
    match without_zero_fraction(cell).to_lowercase().as_str() {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

/// The set in `230,232`, `['1', '11']` or `1;11`, sorted.
pub fn tags(cell: &str) -> Vec<String> {
    let tags = cell
        .split([',', ';', '|'])
        .map(|tag| tag.trim_matches(|letter: char| letter.is_whitespace() || "[](){}'\"".contains(letter)));
    let mut tags: Vec<String> =
        tags.filter(|tag| !tag.is_empty()).map(|tag| without_zero_fraction(tag).to_string()).collect();
    tags.sort();
    tags.dedup();
    tags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_one_set_in_every_spelling() {
        for cell in ["1,11", "['1', '11']", "[11, 1]", "1;11", "1.0, 11.0, 1"] {
            assert_eq!(tags(cell), ["1", "11"], "{cell}");
        }
        assert!(tags("").is_empty() && tags("[]").is_empty());
    }

    #[test]
    fn only_a_zero_fraction_is_dropped() {
        assert_eq!(
            ["123.0", "007", "1.50", "v1.0", "5."].map(without_zero_fraction),
            ["123", "007", "1.50", "v1.0", "5."]
        );
        assert_eq!(["1.0", "TRUE", "0", "2", ""].map(flag), [Some(true), Some(true), Some(false), None, None]);
        assert_eq!(["1.23457E+11", "1,2e+11", "12E4", "CASE+1"].map(is_rounded_number), [true, true, false, false]);
    }
}
