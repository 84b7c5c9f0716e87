//! What two titles' words, model codes and quantities say of a pair.

use std::ops::Range;

use foldhash::HashMap;
use itertools::Itertools;
use twinset_toolkit::{
    sparse::Sparse,
    words::{Kind, Words, hash},
};

use super::{Ingredient, Learned, Text, pool::both};

const MOST_CODES: usize = 6;

pub struct Title {
    joined: Box<str>,
    description: Box<str>,
    /// Each once, by hash.
    words: Box<[Word]>,
    codes: Box<[Range<u32>]>,
    quantities: Box<[(u32, f32)]>,
}

struct Word {
    hash: u32,
    span: Range<u32>,
    is_number: bool,
    /// The chance that a twin has it too.
    keep: f32,
    learned_rarity: f32,
    /// The logarithm of how many listings of the table have it.
    commonness: f32,
}

/// What one title has that the other lacks.
#[derive(Clone, Copy, Default)]
pub struct Lacks {
    words: f32,
    pub numbers: f32,
    pub codes: f32,
    /// Words that the other's description lacks too.
    everywhere: f32,
    /// How unlikely it is that a twin drops them all, and the one that twins keep most.
    surprise: f32,
    most_kept: f32,
    most_kept_number: f32,
    weighed_share: f32,
    has_lost_first: f32,
    /// The length of the longest code that is in the other's title, and in its description.
    pub code_found: f32,
    code_described: f32,
    /// These two need the table.
    rarest: f32,
    rarest_known: f32,
}

pub struct Comparison {
    pub lacks: [Lacks; 2],
    shared: [f32; 4],
    /// Of the two codes that start most alike: the length of that start, and of the rests.
    near_code: [f32; 3],
    pub quantities_agree: f32,
    pub quantities_differ: f32,
    rarest_shared: f32,
}

impl Title {
    pub fn new(text: &Text, learned: &Learned, frequencies: &HashMap<u32, u32>) -> Self {
        let words = Words::new(&text.title);
        let word = |(at, word): (usize, &twinset_toolkit::words::Word)| {
            let (hash, (keep, learned_rarity)) = (hash(words.text(&word.span)), learned.word(&words, at));
            let commonness = (frequencies.get(&hash).copied().unwrap_or(1) as f32).ln();
            Word {
                hash,
                span: word.span.clone(),
                is_number: word.kind == Kind::Digits,
                keep,
                learned_rarity,
                commonness,
            }
        };
        let most = if learned.uses(Ingredient::Codes) { MOST_CODES } else { 0 };
        Self {
            words: words
                .words
                .iter()
                .enumerate()
                .map(word)
                .sorted_by_key(|word| word.hash)
                .dedup_by(|a, b| a.hash == b.hash)
                .collect(),
            codes: words.codes().take(most).collect(),
            quantities: words.quantities().take(2 * most).collect(),
            description: Words::new(&text.description).joined.into(),
            joined: words.joined.into(),
        }
    }

    /// Its words, by how rare they are among `rows` listings and how surely twins keep them.
    pub fn kept_words(&self, rows: usize) -> Sparse {
        let weight = |word: &Word| word.keep * (1.0 + (rows as f32).ln() - word.commonness);
        Sparse::from_iter(self.words.iter().map(|word| (word.hash, weight(word)))).unit()
    }

    fn text(&self, span: &Range<u32>) -> &str {
        &self.joined[span.start as usize..span.end as usize]
    }

    fn word(&self, hash: u32) -> Option<&Word> {
        self.words.iter().find(|word| word.hash == hash)
    }

    fn lacked_by(&self, other: &Self) -> Lacks {
        let (mut lacks, mut weight) = (Lacks { rarest: 20.0, rarest_known: 20.0, ..Lacks::default() }, 1e-6);
        for word in &self.words {
            weight += word.keep * word.learned_rarity;
            // The other may write it with a space less or more.
            let is_in = |text: &str| word.span.len() >= 3 && text.contains(self.text(&word.span));
            if other.word(word.hash).is_some() || is_in(&other.joined) {
                continue;
            }
            lacks.words += 1.0;
            lacks.numbers += f32::from(word.is_number);
            lacks.everywhere += f32::from(!is_in(&other.description));
            lacks.surprise -= (1.0 - word.keep).ln();
            lacks.most_kept = lacks.most_kept.max(word.keep);
            lacks.most_kept_number = lacks.most_kept_number.max(word.keep * f32::from(word.is_number));
            lacks.weighed_share += word.keep * word.learned_rarity;
            lacks.has_lost_first += f32::from(word.span.start == 0);
            lacks.rarest = lacks.rarest.min(word.commonness);
            if word.commonness > 0.0 {
                lacks.rarest_known = lacks.rarest_known.min(word.commonness);
            }
        }
        lacks.weighed_share /= weight;
        for code in self.codes.iter().map(|span| self.text(span)) {
            let [in_title, described] =
                [&other.joined, &other.description].map(|text| f32::from(text.contains(code)) * code.len() as f32);
            lacks.code_found = lacks.code_found.max(in_title);
            lacks.code_described = lacks.code_described.max(described);
            lacks.codes += f32::from(in_title + described == 0.0);
        }
        lacks
    }

    /// The same for either order.
    pub fn compare(&self, other: &Self) -> Comparison {
        let (mut shared, mut rarest_shared) = ([0.0f32; 4], 20.0f32);
        for (a, b) in self.words.iter().filter_map(|word| Some((word, other.word(word.hash)?))) {
            let [words, numbers, evidence, strongest] = &mut shared;
            let worth = a.keep.midpoint(b.keep) * a.learned_rarity;
            *words += 1.0;
            *numbers += f32::from(a.is_number);
            *evidence += worth;
            *strongest = strongest.max(worth);
            rarest_shared = rarest_shared.min(a.commonness);
        }
        let codes = self.codes.iter().cartesian_product(&other.codes).map(|(a, b)| {
            let (a, b) = (self.text(a), other.text(b));
            let start = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
            [start, a.len().min(b.len()) - start, a.len().max(b.len()) - start]
        });
        let near_code = codes.min_by_key(|[start, less, more]| (usize::MAX - start, *less, *more));
        let (mut quantities_agree, mut quantities_differ) = (0.0, 0.0);
        for (at, (unit, _)) in self.quantities.iter().enumerate() {
            let is_unit = |(other, _): &&(u32, f32)| other == unit;
            if !self.quantities[..at].iter().any(|known| is_unit(&known))
                && other.quantities.iter().any(|known| is_unit(&known))
            {
                let agrees = self.quantities.iter().filter(is_unit).any(|quantity| other.quantities.contains(quantity));
                *if agrees { &mut quantities_agree } else { &mut quantities_differ } += 1.0;
            }
        }
        Comparison {
            lacks: [self.lacked_by(other), other.lacked_by(self)],
            shared,
            near_code: near_code.map_or([-1.0; 3], |lengths| lengths.map(|length| length as f32)),
            quantities_agree,
            quantities_differ,
            rarest_shared,
        }
    }
}

impl Comparison {
    /// What does not depend on the table.
    pub fn describe_alone(&self, out: &mut Vec<f32>) {
        let [a, b] = self.lacks.map(|lacks| {
            let Lacks { words, numbers, codes, everywhere, surprise, most_kept, most_kept_number, .. } = lacks;
            let Lacks { weighed_share, has_lost_first, code_found, code_described, .. } = lacks;
            [
                words,
                numbers,
                codes,
                everywhere,
                surprise,
                most_kept,
                most_kept_number,
                weighed_share,
                has_lost_first,
                code_found,
                code_described,
            ]
        });
        a.into_iter().zip(b).for_each(|(a, b)| out.extend(both(a, b)));
        out.extend(
            self.shared.into_iter().chain(self.near_code).chain([self.quantities_agree, self.quantities_differ]),
        );
    }

    pub fn describe_rarity(&self, out: &mut Vec<f32>) {
        let [a, b] = self.lacks;
        out.extend(
            [self.rarest_shared]
                .into_iter()
                .chain(both(a.rarest, b.rarest))
                .chain(both(a.rarest_known, b.rarest_known)),
        );
    }
}
