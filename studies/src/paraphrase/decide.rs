//! From the candidates' scores to the pairs, with each threshold from the validation part.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use serde_json::Value;
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::{
    export::Csv,
    linear::{Logistic, sigmoid},
    metrics::{Confusion, sweep},
    npy::Matrix,
    sparse::{Sparse, tf_idf},
    words::{Words, grams, hash},
};

use super::{
    TEST, VAL,
    sentences::{Pair, Sentences},
    settings::Mining,
    shortlist::{Listed, TEXTS},
};
use crate::frame::{Detail, Outcome, Scored};

pub const KIND: &str = "choose-pairs";
pub const VERSION: u32 = 1;
const STAGES: [&str; 2] = ["stages", "The test pairs that each stage keeps."];
const FEATURES: usize = 11;
const PENALTY: f32 = 3.0;

struct Part {
    sentences: Sentences,
    listed: Listed,
    /// The cross-encoder's, if there is one.
    logits: Vec<f32>,
}

/// F1, precision and recall.
pub fn pair_figures(found: usize, right: usize, known: usize) -> [f64; 3] {
    let [true_positives, false_positives, false_negatives] =
        [right, found - right, known - right].map(|count| count as u64);
    let counts = Confusion { true_positives, false_positives, false_negatives, true_negatives: 0 };
    [counts.f1(), counts.precision(), counts.recall()]
}

/// The best-scoring pairs first, each taken unless one of its sentences already is.
fn one_to_one(scored: impl Iterator<Item = (Pair, f32)>) -> Vec<(Pair, f32)> {
    let mut taken = HashSet::new();
    let is_free = |(pair, _): &(Pair, f32)| {
        pair.iter().all(|row| !taken.contains(row)) && pair.iter().all(|row| taken.insert(*row))
    };
    scored.sorted_by(|a, b| b.1.total_cmp(&a.1)).filter(is_free).collect()
}

impl Part {
    fn pairs(&self) -> impl Iterator<Item = Pair> {
        self.listed.candidates.iter().map(|candidate| candidate.pair)
    }

    fn figures(&self, pairs: &[Pair]) -> [f64; 3] {
        pair_figures(
            pairs.len(),
            pairs.iter().filter(|pair| self.sentences.pairs.contains(*pair)).count(),
            self.sentences.pairs.len(),
        )
    }

    /// The threshold with the best F1 after [`one_to_one`], and that F1.
    fn threshold(&self, scores: Vec<f32>) -> Option<(f32, f64)> {
        let matched = one_to_one(self.pairs().zip(scores))
            .into_iter()
            .map(|(pair, score)| (score, self.sentences.pairs.contains(&pair)));
        let (scores, labels): (Vec<_>, Vec<_>) = matched.unzip();
        let f1 = |kept: Confusion| {
            pair_figures(
                (kept.true_positives + kept.false_positives) as usize,
                kept.true_positives as usize,
                self.sentences.pairs.len(),
            )[0]
        };
        sweep(&scores, &labels).into_iter().map(|(score, kept)| (score, f1(kept))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Both stages' scores, the margins, and how much of the wording the two sentences share.
    fn features(&self) -> Matrix {
        let words = Vec::from_iter(self.sentences.texts.iter().map(|text| Words::new(text)));
        let bags = |terms: &dyn Fn(&Words) -> Sparse| Vec::from_iter(words.iter().map(terms));
        let singles = bags(&|words| Sparse::counting(words.iter().map(hash)));
        let doubles =
            bags(&|words| Sparse::counting(words.iter().map(hash).tuple_windows().map(|(a, b)| a.rotate_left(7) ^ b)));
        let numbers =
            bags(&|words| Sparse::counting(words.iter().filter(|word| word.starts_with(char::is_numeric)).map(hash)));
        let letters = tf_idf(bags(&|words| Sparse::counting(words.iter().flat_map(|word| grams(word, 4)))), usize::MAX);
        let row = |(candidate, logit): (&super::shortlist::Candidate, &f32)| -> [f32; FEATURES] {
            let ([a, b], [first, second]) = (candidate.pair.map(|row| row as usize), candidate.margins);
            // The terms that only the one has, only the other, and both.
            let split = |bags: &[Sparse]| {
                let shared = bags[a].overlap(&bags[b]).1 as f32;
                let (own, other) = (bags[a].len() as f32 - shared, bags[b].len() as f32 - shared);
                [own.min(other), own.max(other), shared]
            };
            let ([fewer, more, shared], in_pairs, [lone, lone_too, _]) =
                (split(&singles), split(&doubles), split(&numbers));
            let margins = [first.min(second), first.max(second)].map(|margin| margin.min(0.1));
            let share = |[fewer, more, shared]: [f32; 3]| shared / (fewer + more + shared).max(1.0);
            let wording = [share([fewer, more, shared]), share(in_pairs), letters[a].dot(&letters[b])];
            [
                *logit,
                candidate.cosine,
                margins[0],
                margins[1],
                fewer.sqrt(),
                more.sqrt(),
                wording[0],
                wording[1],
                wording[2],
                (lone + lone_too).min(2.0),
                lone.min(1.0),
            ]
        };
        Matrix { values: self.listed.candidates.iter().zip(&self.logits).flat_map(row).collect(), width: FEATURES }
    }
}

type Scorer<'a> = Box<dyn Fn(&Part) -> Vec<f32> + 'a>;

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (mining, mut listed): (Mining, BTreeMap<String, Listed>) =
        (context.task().params()?, context.read_value("listed")?);
    let mut read = |name: &str| {
        let blocks = context.task().inputs.keys().filter(|block| block.starts_with(&format!("{TEXTS}{name}/")));
        let logits = blocks.map(|block| context.read_value(block)).collect::<Result<Vec<Vec<f32>>, _>>()?.concat();
        listed
            .remove(name)
            .map(|listed| Ok::<_, Failure>(Part { sentences: context.read_value(name)?, listed, logits }))
            .transpose()
    };
    let (val, test) = (read(VAL)?, read(TEST)?.ok_or_else(|| Failure::permanent("the test part was lost"))?);
    let cosines = |part: &Part| part.listed.candidates.iter().map(|candidate| candidate.cosine).collect();
    let mut stages: Vec<(&str, f32, Scorer)> = vec![("cosine", mining.cosine_threshold.0, Box::new(cosines))];
    if !test.logits.is_empty() {
        stages.push((
            "cross-encoder",
            mining.cross_threshold.0,
            Box::new(|part| part.logits.iter().copied().map(sigmoid).collect()),
        ));
        if let Some(val) = &val
            && let labels = Vec::from_iter(val.pairs().map(|pair| val.sentences.pairs.contains(&pair)))
            // A regression learns nothing from one class.
            && !labels.iter().all_equal()
        {
            let model = Logistic::fit(&val.features(), &labels, PENALTY);
            stages.push((
                "combined",
                0.5,
                Box::new(move |part| part.features().iter().map(|row| sigmoid(model.logit(row))).collect()),
            ));
        }
    }
    let ([all, right], known) = (test.listed.neighbours, test.sentences.pairs.len());
    let candidates = Vec::from_iter(test.pairs());
    let mut kept = vec![
        ("neighbours", all, pair_figures(all, right, known)),
        ("shortlist", candidates.len(), test.figures(&candidates)),
    ];
    let (mut chosen, mut validation) = (Vec::new(), None);
    for (stage, fallback, scores) in &stages {
        let (threshold, f1) = val.as_ref().and_then(|val| val.threshold(scores(val))).unzip();
        let passing = test.pairs().zip(scores(&test)).filter(|(_, score)| *score >= threshold.unwrap_or(*fallback));
        (chosen, validation) = (one_to_one(passing), f1);
        kept.push((stage, chosen.len(), test.figures(&Vec::from_iter(chosen.iter().map(|(pair, _)| *pair)))));
        context.progress(0.0)?;
    }
    let (mut csv, mut predictions) =
        (Csv::new(["id1", "id2"])?, vec![["id1", "id2", "score", "label"].map(String::from).to_vec()]);
    for (pair, score) in chosen {
        let [a, b] = pair.map(|row| test.sentences.ids[row as usize].clone());
        csv.row([&a, &b])?;
        let label = if known > 0 { u8::from(test.sentences.pairs.contains(&pair)).to_string() } else { String::new() };
        predictions.push(vec![a, b, score.to_string(), label]);
    }
    context.write("pairs.csv", csv.finish()?)?;
    kept.retain(|_| known > 0);
    let detail = |(stage, count, [f1, precision, recall]): &(&str, usize, [f64; 3])| {
        Detail::new(
            STAGES,
            stage,
            [("pairs", *count as f64), ("precision", *precision), ("recall", *recall), ("f1", *f1)],
        )
    };
    let splits =
        vec![Scored { split: TEST.into(), figures: kept.last().map(|(.., figures)| figures.to_vec()), predictions }];
    Outcome { splits, details: kept.iter().map(detail).collect(), section: String::new() }.write(context, validation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_higher_score_wins_a_contested_sentence_wherever_it_stands() {
        let scored = [([0, 1], 0.7), ([1, 2], 0.9), ([0, 3], 0.6), ([2, 3], 0.8)];
        assert_eq!(one_to_one(scored.into_iter()), [([1, 2], 0.9), ([0, 3], 0.6)]);
    }
}
