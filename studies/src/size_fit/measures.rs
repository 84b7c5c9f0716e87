//! Measures as customers type them.

/// The numbers in a cell, each with the letters or marks that follow it.
fn quantities(cell: &str) -> Option<Vec<(f32, String)>> {
    let is_numeral = |letter: char| letter.is_ascii_digit() || matches!(letter, '.' | ',');
    let (mut rest, mut found) = (cell.trim(), Vec::new());
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !is_numeral(letter)).unwrap_or(rest.len()));
        let (unit, next) = after.split_at(after.find(|letter: char| letter.is_ascii_digit()).unwrap_or(after.len()));
        let number = number.replace(',', ".").parse().ok().filter(|number: &f32| *number < 1e6)?;
        found.push((number, unit.trim().trim_end_matches('.').to_lowercase()));
        rest = next;
    }
    Some(found)
}

/// A number, or the middle of a range.
pub fn number(cell: &str) -> Option<f32> {
    match &quantities(cell)?[..] {
        [(number, unit)] if unit.is_empty() => Some(*number),
        [(low, dash), (high, unit)] if dash == "-" && unit.is_empty() => Some(low.midpoint(*high)),
        _ => None,
    }
}

/// In inches. A bare number is taken as it is.
pub fn length(cell: &str) -> Option<f32> {
    let parts = quantities(cell)?;
    let inches = |(at, (number, unit)): (usize, &(f32, String))| match &**unit {
        "ft" | "feet" | "foot" | "'" | "’" | "′" => Some(number * 12.0),
        "in" | "inch" | "inches" | "\"" | "''" | "”" | "″" => Some(*number),
        "" if at > 0 && parts[0].1 != "m" => Some(*number),
        "cm" => Some(number / 2.54),
        "m" => Some(number / 0.0254),
        _ => None,
    };
    number(cell).or_else(|| parts.iter().enumerate().map(inches).sum())
}

/// In pounds.
pub fn weight(cell: &str) -> Option<f32> {
    match &quantities(cell)?[..] {
        [(number, unit)] if matches!(&**unit, "lb" | "lbs" | "pounds") => Some(*number),
        [(number, unit)] if unit == "kg" => Some(number * 2.204_623),
        _ => self::number(cell),
    }
}

/// The band and the cup of `34d`.
pub fn bust(cell: &str) -> Option<(f32, String)> {
    <[_; 1]>::try_from(quantities(cell)?).ok().map(|[bust]| bust)
}

/// A number, or letters as the US women's size that they usually stand for.
pub fn size(cell: &str) -> Option<f32> {
    let letters = ["xxs", "xs", "s", "m", "l", "xl", "xxl", "xxxl"];
    let lettered = letters.iter().position(|letters| cell.eq_ignore_ascii_case(letters));
    lettered.map(|step| (4 * step).saturating_sub(3) as f32).or_else(|| number(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_measure() {
        for cell in ["5ft 6in", "5' 6\"", "5'6", "5’6”", "66", "66.0", "66 in.", "167.64 cm", "1,6764m", "65-67"] {
            assert!((length(cell).unwrap() - 66.0).abs() < 1e-3, "{cell}");
        }
        assert_eq!((length("5ft"), weight("137lbs"), size("M")), (Some(60.0), Some(137.0), Some(9.0)));
        assert_eq!(bust("34ddd/e"), Some((34.0, "ddd/e".into())));
        assert_eq!([length("tall"), length("5 yards"), weight("9 stone"), number("-3"), size("8 petite")], [None; 5]);
    }
}
