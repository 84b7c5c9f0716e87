//! Cutting raw titles into phrases: at punctuation, and where neighbouring words move each other's vectors least.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::encoders::SpanEncoder;
use twinset_toolkit::metrics::{median, sweep};

use super::files::{ByType, RawTitles, json_lines};
use crate::{
    compute::{self, Steps},
    embedding::Recipe,
};

pub const KIND: &str = "cut-titles";
pub const VERSION: u32 = 1;
const TITLES_A_STEP: usize = 512;
const MOST_SEED_WORDS: usize = 8;

/// The runs of words between punctuation.
fn clauses(title: &str) -> Vec<Vec<&str>> {
    let is_break = |at: usize, letter: char| {
        let is_in_a_number =
            letter == ',' && title[..at].ends_with(char::is_numeric) && title[at + 1..].starts_with(char::is_numeric);
        ",;:|()[]{}!，、【】".contains(letter) && !is_in_a_number
    };
    let breaks = title
        .char_indices()
        .filter(|(at, letter)| is_break(*at, *letter))
        .flat_map(|(at, letter)| [at, at + letter.len_utf8()]);
    let pieces = [0]
        .into_iter()
        .chain(breaks)
        .chain([title.len()])
        .tuples()
        .map(|(start, end)| Vec::from_iter(title[start..end].split_whitespace()));
    let is_dash = |word: &&str| word.chars().all(|letter| "-–—/•·~".contains(letter));
    pieces.flat_map(|words| Vec::from_iter(words.split(is_dash).filter(|run| !run.is_empty()).map(Vec::from))).collect()
}

/// For each gap between a clause's words: whether it is within a seed, at a seed's edge, or neither.
fn known_gaps(words: &[&str], seeds: &BTreeSet<&str>) -> Vec<Option<bool>> {
    let (mut joined, mut first) = (vec![None; words.len() + 1], 0);
    while first < words.len() {
        let end = (first + 1..=words.len().min(first + MOST_SEED_WORDS))
            .rfind(|end| seeds.contains(&*words[first..*end].join(" ")));
        if let Some(end) = end {
            (first..=end).for_each(|gap| joined[gap] = Some(gap != first && gap != end));
        }
        first = end.unwrap_or(first + 1);
    }
    joined[1..words.len()].into()
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (recipe, name): (Recipe, String) = context.task().params()?;
    let (raw, all_seeds): (RawTitles, ByType) = (context.read_value("titles")?, context.read_value("seeds")?);
    let seeds = all_seeds.get(&name).into_iter().flatten().flat_map(|(_, values)| values).map(String::as_str).collect();
    let encoder =
        compute::warm_model(context, || Ok(SpanEncoder::load(&recipe.open(context)?, &compute::backend(context)?)?))?;
    let titles = Vec::from_iter(raw.iter().map(|(_, title)| clauses(title)));
    // Each clause is read on its own, which costs far less than each word with its whole title.
    let long = Vec::from_iter(titles.iter().flatten().filter(|words| words.len() > 1).unique().cloned());
    let (mut steps, mut bonds) = (Steps::resume(context)?, Vec::new());
    for (at, some) in long.chunks(TITLES_A_STEP).enumerate() {
        bonds.extend(steps.take(|| {
            encoder.bonds(some, |done| {
                context.progress((at as f32 + done) * TITLES_A_STEP as f32 / long.len().max(TITLES_A_STEP) as f32)
            })
        })?);
    }
    let gaps = long.iter().zip(&bonds).flat_map(|(words, bonds)| known_gaps(words, &seeds).into_iter().zip(bonds));
    let (labels, scores): (Vec<bool>, Vec<f32>) = gaps.filter_map(|(joined, bond)| Some((joined?, *bond))).unzip();
    let informed = |(threshold, counts): (f32, twinset_toolkit::metrics::Confusion)| {
        let cut_rightly = counts.true_negatives as f64 / (counts.true_negatives + counts.false_positives).max(1) as f64;
        (threshold, counts.recall() + cut_rightly)
    };
    let best = sweep(&scores, &labels)
        .into_iter()
        .map(informed)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .filter(|(_, both)| *both > 1.0);
    let threshold = best.map_or_else(|| median(bonds.iter().flatten().copied()), |(threshold, _)| threshold);
    let bonds = std::collections::HashMap::<_, _>::from_iter(long.iter().zip(&bonds));
    let phrases = |words: &Vec<&str>| {
        let own = bonds.get(words).into_iter().copied().flatten();
        let mut joins =
            known_gaps(words, &seeds).into_iter().zip(own).map(|(known, bond)| known.unwrap_or(*bond >= threshold));
        Vec::from_iter(words.chunk_by(|_, _| joins.next() == Some(true)).map(|words| words.join(" ")))
    };
    let cut = Vec::from_iter(titles.iter().map(|clauses| Vec::from_iter(clauses.iter().flat_map(phrases))));
    context.write(&format!("files/candidate/{name}.chunk.jsonl"), json_lines(&cut)?)?;
    let ids = raw.iter().map(|(id, _)| id.replace(['\n', '\r'], " ") + "\n");
    context.write(&format!("files/candidate/{name}.asin.txt"), String::from_iter(ids).into_bytes())?;
    context.write_value("titles", &cut).map(|()| json!({ "threshold": threshold }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_cuts_and_a_seed_stays_whole() {
        let clauses = clauses("acme dark roast coffee - 1,000 ml (pack of 3),");
        assert_eq!(clauses, [vec!["acme", "dark", "roast", "coffee"], vec!["1,000", "ml"], vec!["pack", "of", "3"]]);
        assert_eq!(known_gaps(&clauses[0], &["dark", "dark roast"].into()), [Some(false), Some(true), Some(false)]);
        assert_eq!(known_gaps(&clauses[1], &["dark"].into()), [None]);
    }
}
