//! A cell of text, as a person reads it.

use std::borrow::Cow;

use html5gum::{DefaultEmitter, Token, Tokenizer};
use itertools::Itertools;
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// What pandas, databases and spreadsheets write for an empty cell. `none` and `na` are words.
const EMPTY: [&str; 9] = ["nan", "NaN", "<NA>", "N/A", "n/a", "NULL", "null", "None", "\\N"];
pub(crate) const SPREADSHEET_ERRORS: [&str; 7] = ["#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"];
/// Only these make a cell HTML, so that `size <M>` and `<script>` stay as they are.
const INLINE: [&str; 13] = ["a", "b", "i", "u", "em", "strong", "span", "font", "sub", "sup", "small", "mark", "code"];
const BLOCKS: [&str; 20] = [
    "p", "br", "hr", "div", "ul", "ol", "li", "img", "table", "tr", "td", "th", "h1", "h2", "h3", "h4", "h5", "h6",
    "html", "body",
];

/// Without HTML, with composed accents, and with single spaces. It is empty if the cell says nothing.
pub fn clean(cell: &str) -> Cow<'_, str> {
    if EMPTY.contains(&cell) || SPREADSHEET_ERRORS.contains(&cell) {
        return "".into();
    }
    let bytes = cell.as_bytes();
    // These folds vectorise, and most cells need nothing more.
    let has_markup = bytes.iter().fold(false, |any, byte| any | (*byte == b'<') | (*byte == b'&'));
    let mut text = if has_markup { without_html(cell) } else { cell.into() };
    let is_odd = |letter: char| (letter != ' ' && letter.is_whitespace()) || is_invisible(letter);
    let is_plain = text.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte));
    if text.contains("  ") || text.starts_with(' ') || text.ends_with(' ') || (!is_plain && text.contains(is_odd)) {
        text = text.replace(is_invisible, "").split_whitespace().join(" ").into();
    }
    if is_plain || is_nfc(&text) { text } else { composed(&text).into() }
}

pub fn composed(text: &str) -> String {
    text.nfc().collect()
}

/// A name such as a market's, the same in any case or width and with or without a final point.
pub fn keyword(cell: &str) -> String {
    let cleaned = clean(cell);
    let word = cleaned.trim_end_matches('.');
    if word.is_ascii() { word.to_ascii_lowercase() } else { word.nfkc().collect::<String>().to_lowercase() }
}

/// Control codes, a soft hyphen, a space of no width, and a byte-order mark. Joiners stay: emoji and Persian need them.
fn is_invisible(letter: char) -> bool {
    matches!(letter, '\u{ad}' | '\u{200b}' | '\u{feff}') || (letter.is_control() && !letter.is_whitespace())
}

fn without_html(cell: &str) -> Cow<'_, str> {
    let is_tag = |rest: &str| {
        let (is_end, rest) = rest.strip_prefix('/').map_or((false, rest), |rest| (true, rest));
        let name = rest.split_once(['>', '/', ' ', '\n', '\t']).map_or("", |(name, _)| name);
        let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        rest.contains('>') && (is_among(&BLOCKS) || (is_end && is_among(&INLINE)))
    };
    let is_entity = |rest: &str| {
        rest.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '#').starts_with(';')
    };
    let html: Cow<str> = if cell.split('<').skip(1).any(is_tag) {
        cell.into()
    } else if cell.split('&').skip(1).any(is_entity) {
        cell.replace('<', "&lt;").into()
    } else {
        return cell.into();
    };
    let (mut emitter, mut text, mut is_code) = (DefaultEmitter::default(), String::new(), false);
    emitter.naively_switch_states(true);
    for Ok(token) in Tokenizer::new_with_emitter(&*html, emitter) {
        let (name, is_start) = match token {
            Token::StartTag(tag) => (tag.name, true),
            Token::EndTag(tag) => (tag.name, false),
            Token::String(piece) if !is_code => {
                text += &String::from_utf8_lossy(&piece);
                continue;
            }
            _ => continue,
        };
        let name = String::from_utf8_lossy(&name);
        is_code = is_start && matches!(&*name, "script" | "style");
        text.extend((!INLINE.contains(&&*name)).then_some(' '));
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_text_that_a_person_reads() {
        for cell in [
            "Café & tea 👩‍🍳",
            "Cafe\u{301} &amp; tea 👩‍🍳",
            " Café\u{a0}&\r\n  t\u{ad}e\u{80}a 👩‍🍳",
            "<P class='x'>Caf&eacute; &#38;<br/><b>t</b>ea</p><style>p > b {}</style><!-- old -->👩‍🍳",
        ] {
            assert_eq!(clean(cell), "Café & tea 👩‍🍳");
        }
        assert_eq!(["DE", "de.", "ｄｅ"].map(keyword), ["de"; 3]);
        for cell in ["", " \t", "nan", "NULL", "<p>&nbsp;</p>"] {
            assert_eq!(clean(cell), "");
        }
    }

    #[test]
    fn what_only_looks_like_markup_stays() {
        for cell in [
            "<script>alert(1)</script>",
            "size <M> or <S>",
            "a<b and c>d",
            "cut&copy",
            "R&D; more",
            "=1+1",
            "50% & more_",
            "none",
        ] {
            assert_eq!(clean(cell), cell);
        }
    }
}
