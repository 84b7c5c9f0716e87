//! One method and seed on every split: each group's score, and each split's threshold.
//!
//! A group's score is its best pair's, and depends on nothing but its own listings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Digest, Failure, TaskContext};
use twinset_models::{heads::PairClassifier, kernels::dot, training::Parameters};
use twinset_toolkit::{metrics::best_threshold, npy::Matrix};

use super::{
    cross_encoder::Judge,
    data::{self, Group, Member, Modality},
    encoder::Trained,
    names::{GroupSet, Method, Part, Split},
    pairs::{Description, PairFeatures},
    side::EncodedSide,
};
use crate::compute;

pub const KIND: &str = "score-groups";
pub const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub method: Method,
    pub seed: u32,
    pub modalities: Vec<Modality>,
    /// Each split, with the groups that set its threshold.
    pub splits: Vec<(Split, GroupSet)>,
    pub grid: Option<usize>,
}

/// The output `scores`.
#[derive(Serialize, Deserialize)]
pub struct Scores {
    pub splits: Vec<SplitScores>,
    /// `[test listings, modalities]`; empty unless the method is `attention`.
    pub attention: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
pub struct SplitScores {
    pub threshold: f32,
    pub tuning_f1: f64,
    pub scores: Vec<f32>,
    /// The test rows of each group's best pair.
    pub pairs: Vec<[u32; 2]>,
}

impl SplitScores {
    /// A language model's. No answer has no score.
    pub fn of_answers(answers: impl Iterator<Item = Option<bool>>) -> Self {
        let scores = answers.map(|answer| answer.map_or(f32::NAN, f32::from)).collect();
        Self { threshold: 0.5, tuning_f1: f64::NAN, scores, pairs: Vec::new() }
    }

    pub fn answer(&self, group: usize) -> Option<bool> {
        Some(self.scores[group]).filter(|score| !score.is_nan()).map(|score| score >= self.threshold)
    }

    /// No answer counts as a wrong one.
    pub fn predicts(&self, group: usize, label: bool) -> bool {
        self.answer(group).unwrap_or(!label)
    }
}

/// The lists in each variant are kept part by part.
enum Scorer {
    Random {
        seed: u32,
        ids: Vec<Vec<String>>,
    },
    /// With a cross-encoder, that judges the pair which is nearest by cosine.
    Cosine(Vec<Matrix>, Option<Box<Judge>>),
    Classifier {
        vectors: Vec<Matrix>,
        sides: Vec<Vec<EncodedSide>>,
        description: Box<Description>,
        classifier: Box<PairClassifier>,
    },
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let params: Params = context.task().params()?;
    let (scorer, attention) = Scorer::new(context, &params)?;
    let (mut splits, mut thresholds) = (Vec::new(), BTreeMap::new());
    for (split, tuning) in &params.splits {
        let done = splits.len() as f32 / params.splits.len() as f32;
        let score = |set: GroupSet| {
            scorer.score(&context.read_value::<Vec<Group>>(&format!("members/{set}"))?, || context.progress(done))
        };
        if !thresholds.contains_key(tuning) {
            let (labels, (scores, _)): (Vec<bool>, _) =
                (context.read_value(&format!("labels/{tuning}"))?, score(*tuning)?);
            let best = best_threshold(&scores, &labels, params.grid)
                .ok_or_else(|| Failure::permanent(format!("{tuning} has no groups")))?;
            thresholds.insert(*tuning, best);
        }
        let ((threshold, tuning_f1), (scores, pairs)) = (thresholds[tuning], score(GroupSet::test(*split))?);
        splits.push(SplitScores { threshold, tuning_f1, scores, pairs });
    }
    let tuning_f1 = Vec::from_iter(splits.iter().map(|split| split.tuning_f1));
    context.write_value("scores", &Scores { splits, attention })?;
    Ok(json!({ "tuning_f1": tuning_f1 }))
}

impl Scorer {
    /// Also gives the test listings' attention weights.
    fn new(
        context: &dyn TaskContext,
        Params { method, seed, modalities, .. }: &Params,
    ) -> Result<(Self, Vec<f32>), Failure> {
        if *method == Method::Random {
            return Ok((Self::Random { seed: *seed, ids: data::read_parts(context, "ids")? }, Vec::new()));
        }
        let encoder =
            matches!(method, Method::Projection | Method::Attention).then(|| Trained::read(context)).transpose()?;
        let (mut vectors, mut attention) = (Vec::new(), Vec::new());
        for part in Part::ALL {
            let unit_vectors;
            (unit_vectors, attention) = match &encoder {
                _ if !context.task().inputs.contains_key(&format!("vectors/{part}")) => {
                    (Matrix { values: Vec::new(), width: 1 }, Vec::new())
                }
                Some(encoder) => encoder.encode(context, part, modalities)?,
                None => (data::unit_features(context, part, modalities)?, Vec::new()),
            };
            vectors.push(unit_vectors);
        }
        if *method != Method::Attention {
            let judge = (*method == Method::CrossEncoder).then(|| Judge::read(context).map(Box::new)).transpose()?;
            return Ok((Self::Cosine(vectors, judge), attention));
        }
        let description: Box<Description> = serde_json::from_slice(&context.read("pairs.json")?)?;
        let mut parameters = Parameters::saved(compute::backend(context)?, &context.read("pairs.safetensors")?)?;
        let classifier = Box::new(PairClassifier::new(description.network, &mut parameters)?);
        let sides =
            data::read_parts(context, "side")?.iter().map(|sides| description.side.encode(sides, false)).collect();
        Ok((Self::Classifier { vectors, sides, description, classifier }, attention))
    }

    /// Each group's score, and the rows of the pair that gave it.
    fn score(
        &self,
        groups: &[Group],
        progress: impl Fn() -> Result<(), Failure> + Sync,
    ) -> Result<(Vec<f32>, Vec<[u32; 2]>), Failure> {
        progress()?;
        let pairs: Vec<[Member; 2]> = groups.iter().flat_map(|group| pairs_in(group)).collect();
        let scores: Vec<f32> = match self {
            Self::Random { seed, ids } => {
                let draw = |group: &Group| {
                    let mut ids: Vec<&String> = group.iter().map(|member| member.of(ids)).collect();
                    ids.sort();
                    let bits = Digest::of_json(json!([seed, ids])).to_u64() >> 40;
                    (bits as f32 / (1 << 24) as f32, [group[0].row, group[1].row])
                };
                return Ok(groups.iter().map(draw).unzip());
            }
            Self::Cosine(vectors, _) => {
                let vector = |member: &Member| vectors[member.part as usize].row(member.row as usize);
                pairs.iter().map(|[a, b]| dot(vector(a), vector(b))).collect()
            }
            Self::Classifier { vectors, sides, description, classifier } => classifier
                .logits(&PairFeatures { vectors, sides, encoding: &description.side, pairs: &pairs }, &progress)?,
        };
        if scores.iter().any(|score| !score.is_finite()) {
            return Err(Failure::permanent("the model gave a score that is not a number"));
        }
        let mut scored = scores.into_iter().zip(pairs);
        let best = |group: &Group| scored.by_ref().take(pairs_in(group).count()).max_by(|a, b| a.0.total_cmp(&b.0));
        let (mut scores, best): (Vec<f32>, Vec<[Member; 2]>) = groups.iter().filter_map(best).unzip();
        if let Self::Cosine(_, Some(judge)) = self {
            scores = judge.logits(&best, progress)?;
        }
        Ok((scores, best.iter().map(|pair| pair.map(|member| member.row)).collect()))
    }
}

pub fn pairs_in(group: &[Member]) -> impl Iterator<Item = [Member; 2]> {
    group.iter().enumerate().flat_map(|(at, a)| group[at + 1..].iter().map(|b| [*a, *b]))
}
