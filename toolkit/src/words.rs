//! Cutting text into words in any script, with no list of any language's words.

use std::ops::Range;

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Digits,
    Letters,
    /// Of a script without spaces. Each two neighbouring characters make a word.
    Unspaced,
}

/// What stands between a word and the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    None,
    /// A point or a comma, which may be a decimal mark.
    Mark,
    Dash,
    Space,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    /// Its bytes in [`Words::joined`].
    pub span: Range<u32>,
    pub kind: Kind,
    pub gap: Gap,
}

/// A text in lower case and without accents, cut wherever letters, digits and anything else meet.
#[derive(Default)]
pub struct Words {
    /// All words, with nothing between them.
    pub joined: String,
    pub words: Vec<Word>,
}

/// FNV-1a. Saved models hold these hashes, so they must never change.
pub fn hash(text: &str) -> u32 {
    let wide =
        text.bytes().fold(0xcbf2_9ce4_8422_2325u64, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    (wide ^ (wide >> 32)) as u32
}

/// `None` for what separates words.
pub fn kind_of(letter: char) -> Option<Kind> {
    match letter {
        _ if letter.is_numeric() => Some(Kind::Digits),
        _ if !letter.is_alphabetic() && (letter.is_ascii() || !is_combining_mark(letter)) => None,
        // Thai, Lao and Tibetan; Burmese; Khmer; kana; Han.
        '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{9fff}' | '\u{20000}'..='\u{323af}' => {
            Some(Kind::Unspaced)
        }
        _ => Some(Kind::Letters),
    }
}

/// What writers put or leave out at will: accents, Hebrew and Arabic vowel signs, and emoji styles.
fn is_optional(mark: char) -> bool {
    matches!(mark, '\u{300}'..='\u{36f}' | '\u{5b0}'..='\u{5bd}' | '\u{640}' | '\u{64b}'..='\u{65f}' | '\u{fe00}'..='\u{fe0f}')
}

/// Arabic, Persian, Devanagari, Bengali and Thai digits as Western ones.
fn western(letter: char) -> char {
    let value = [0x660, 0x6f0, 0x966, 0x9e6, 0xe50].map(|zero| u32::from(letter).wrapping_sub(zero));
    value.into_iter().find_map(|value| char::from_digit(value, 10)).unwrap_or(letter)
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // These signs would turn into letters of the word before them.
    let letters = text.chars().map(|letter| if "™℠".contains(letter) { ' ' } else { letter }).nfkd();
    letters
        .filter(|mark| !is_optional(*mark))
        .map(western)
        .nfc()
        .collect::<String>()
        .to_lowercase()
        .replace('ı', "i")
        .replace('ß', "ss")
}

impl Words {
    pub fn new(text: &str) -> Self {
        let (mut all, mut gap) = (Self::default(), Gap::Space);
        for letter in folded(text).chars() {
            // `S21+` is another product than `S21`.
            let is_suffix = letter == '+' && gap == Gap::None;
            let Some(kind) = kind_of(letter).or(is_suffix.then_some(Kind::Letters)) else {
                gap = match (gap, letter) {
                    (Gap::None, '.' | ',') => Gap::Mark,
                    (Gap::None, '-' | '/' | '_' | '‐' | '–') => Gap::Dash,
                    _ => Gap::Space,
                };
                continue;
            };
            let start = all.joined.len() as u32;
            let before = all.joined.chars().next_back().map_or(0, char::len_utf8) as u32;
            all.joined.push(letter);
            let end = all.joined.len() as u32;
            match all.words.last_mut().filter(|last| last.kind == kind && gap == Gap::None && !is_suffix) {
                Some(last) if kind != Kind::Unspaced || last.span.start + before == start => last.span.end = end,
                Some(_) => all.words.push(Word { span: start - before..end, kind, gap }),
                None => all.words.push(Word { span: start..end, kind, gap }),
            }
            gap = if is_suffix { Gap::Space } else { Gap::None };
        }
        all
    }

    pub fn text(&self, span: &Range<u32>) -> &str {
        &self.joined[span.start as usize..span.end as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| self.text(&word.span))
    }

    /// What could be a model code: four or more characters with a digit and no space, such as `kx-tg6700b`.
    pub fn codes(&self) -> impl Iterator<Item = Range<u32>> {
        let touch = |a: &Word, b: &Word| b.gap != Gap::Space && a.kind != Kind::Unspaced && b.kind != Kind::Unspaced;
        let runs = self.words.chunk_by(touch).filter(|run| run.iter().any(|word| word.kind == Kind::Digits));
        runs.map(|run| run[0].span.start..run[run.len() - 1].span.end).filter(|span| span.len() >= 4)
    }

    /// Each number that a short word follows, such as `1.5 kg`, with the hash of that word.
    pub fn quantities(&self) -> impl Iterator<Item = (u32, f32)> {
        let is_decimal = |a: &Word, b: &Word| [a.kind, b.kind] == [Kind::Digits; 2] && b.gap == Gap::Mark;
        let pieces = Vec::from_iter(self.words.chunk_by(is_decimal));
        (1..pieces.len()).filter_map(move |at| {
            let (number, unit) = (pieces[at - 1], &pieces[at][0]);
            let name = self.text(&unit.span);
            let name = match unit.kind {
                Kind::Unspaced => &name[..name.ceil_char_boundary(1)],
                Kind::Letters if name.chars().count() <= 4 => name,
                _ => return None,
            };
            let digits = Vec::from_iter(
                number.iter().filter(|word| word.kind == Kind::Digits).map(|word| self.text(&word.span)),
            );
            Some((hash(name), digits.join(".").parse().ok()?))
        })
    }
}

/// The hash of every `length` neighbouring characters, or of all if there are fewer.
pub fn grams(text: &str, length: usize) -> impl Iterator<Item = u32> {
    let starts = || text.char_indices().map(|(at, _)| at);
    starts().zip(starts().skip(length).chain([text.len()])).map(|(start, end)| hash(&text[start..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str) -> String {
        Vec::from_iter(Words::new(text).iter()).join(" ")
    }

    #[test]
    fn spellings_of_one_title_give_the_same_words() {
        for title in ["Crème 50ML", "CREME, 50 ml", "Cre\u{300}me™ ５０ｍｌ", "creme ٥٠ml ❤️"] {
            assert_eq!(cut(title), "creme 50 ml", "{title}");
        }
        assert_eq!(cut("S21+ Pro+ + groß kırmızı"), "s 21 + pro + gross kirmizi");
        assert_eq!(cut("Чайник हिन्दी 전기"), "чаиник हिन्दी 전기");
    }

    #[test]
    fn scripts_without_spaces_are_cut_into_pairs() {
        assert_eq!(cut("小米手机14黑"), "小米 米手 手机 14 黑");
        assert_eq!(cut("ﾃﾚﾋﾞ"), cut("テレビ"));
    }

    #[test]
    fn codes_and_quantities_need_no_word_list() {
        let words = Words::new("Phone KX-TG6700B, 1,5 l; 64GB 手机AB12黑");
        assert_eq!(Vec::from_iter(words.codes().map(|span| words.text(&span))), ["kxtg6700b", "64gb", "ab12"]);
        let expected =
            [("b", 6700.0), ("l", 1.5), ("gb", 64.0), ("黑", 12.0)].map(|(unit, number)| (hash(unit), number));
        assert_eq!(Vec::from_iter(words.quantities()), expected);
        assert_eq!(Vec::from_iter(grams("añob", 3).chain(grams("a", 3))), ["año", "ñob", "a"].map(hash));
    }
}
