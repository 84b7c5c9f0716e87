//! A method, ready to score pairs and groups of the parts that a task was given.

use std::collections::HashSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;
use twinset_common::{Digest, Failure, TaskContext};
use twinset_models::{heads::PairClassifier, kernels::dot, training::Parameters};
use twinset_toolkit::{
    clusters::{Link, Pair, may_pair},
    linear::sigmoid,
    metrics::median,
    npy::Matrix,
};

use super::{
    cross_encoder::Judge,
    data::{self, Group, Member, Modality},
    encoder::Trained,
    matcher,
    names::{Method, Part},
    pairs::{Description, PairFeatures},
    side::EncodedSide,
};
use crate::{
    compute::{self, Steps},
    matching::{Matching, Text, distinct},
};

/// In a larger group, a method that can find candidates scores only those.
const LARGE_GROUP: usize = 300;
const PAIRS_AT_ONCE: usize = 1 << 20;
/// How many candidates `attention` takes for each listing.
const NEIGHBOURS: usize = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub method: Method,
    pub seed: u32,
    pub modalities: Vec<Modality>,
    /// Keeps the matcher from reading a group's table.
    pub alone: bool,
}

impl Setup {
    /// What it reads of each part.
    pub fn inputs(&self) -> &'static [&'static str] {
        match self.method {
            Method::Random | Method::LlmNone | Method::LlmLow => &["ids"],
            Method::CrossEncoder => &["vectors", "texts"],
            Method::Cosine | Method::Projection => &["vectors"],
            Method::Attention => &["vectors", "side"],
            Method::Matcher => &matcher::INPUTS,
        }
    }
}

/// The lists in each variant are kept part by part.
pub enum Scorer {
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
    Matcher(Vec<Option<Matching>>),
}

pub struct Verdict {
    pub score: f32,
    /// The rows of the likeliest twins.
    pub pair: Pair,
    /// The median score of its pairs, over the usual one in its table. It tells a group of look-alikes from one drawn at random.
    pub closeness: f32,
}

impl Scorer {
    /// Also gives the test listings' attention weights.
    pub fn new(context: &dyn TaskContext, setup: &Setup) -> Result<(Self, Vec<f32>), Failure> {
        let Setup { method, seed, modalities, alone } = setup;
        let is_given = |part: Part| context.task().inputs.contains_key(&format!("vectors/{part}"));
        if *method == Method::Random {
            return Ok((Self::Random { seed: *seed, ids: data::read_parts(context, "ids")? }, Vec::new()));
        }
        if *method == Method::Matcher {
            let (matcher, mut steps) = (matcher::read(context)?, Steps::resume(context)?);
            let mut begin =
                |part| Matching::new(&mut steps, &matcher, matcher::listings(context, part, modalities)?, *alone);
            let parts = Part::ALL.into_iter().map(|part| is_given(part).then(|| begin(part)).transpose());
            return Ok((Self::Matcher(parts.try_collect()?), Vec::new()));
        }
        let encoder =
            matches!(method, Method::Projection | Method::Attention).then(|| Trained::read(context)).transpose()?;
        let (mut vectors, mut attention) = (Vec::new(), Vec::new());
        for part in Part::ALL {
            let unit_vectors;
            (unit_vectors, attention) = match &encoder {
                _ if !is_given(part) => (Matrix { values: Vec::new(), width: 1 }, Vec::new()),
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

    pub fn matching(&self, part: Part) -> Option<&Matching> {
        if let Self::Matcher(parts) = self { parts[part as usize].as_ref() } else { None }
    }

    /// For the matcher, all pairs are of one part.
    pub fn score_pairs(&self, context: &dyn TaskContext, pairs: &[[Member; 2]]) -> Result<Vec<f32>, Failure> {
        let scores = match self {
            Self::Random { .. } => vec![0.0; pairs.len()],
            Self::Cosine(vectors, _) => {
                let vector = |member: &Member| vectors[member.part as usize].row(member.row as usize);
                pairs.iter().map(|[a, b]| dot(vector(a), vector(b))).collect()
            }
            Self::Classifier { vectors, sides, description, classifier } => {
                let features = PairFeatures { vectors, sides, encoding: &description.side, pairs };
                classifier.logits(&features, || context.progress(0.0))?
            }
            Self::Matcher(_) => match pairs.first().and_then(|[first, _]| self.matching(first.part)) {
                Some(matching) => matching.logits(context, &pairs.iter().map(rows).collect_vec())?,
                None => Vec::new(),
            },
        };
        match scores.len() == pairs.len() && scores.iter().all(|score| score.is_finite()) {
            true => Ok(scores),
            false => Err(Failure::permanent("the model gave a score that is not a number")),
        }
    }

    /// A part's likely twins, found without comparing all pairs. `None` if the method cannot. `attention` also reads
    /// the part's `words`.
    pub fn links(&self, context: &dyn TaskContext, part: Part) -> Result<Option<Vec<Link>>, Failure> {
        let words = format!("words/{part}");
        let (Self::Classifier { vectors, .. }, true) = (self, context.task().inputs.contains_key(&words)) else {
            return self.matching(part).map(|matching| matching.links(context)).transpose();
        };
        let (vectors, second) = (&vectors[part as usize], Text::second_table(&context.read_value::<Vec<_>>(&words)?));
        let allowed = |a: usize, b: usize| may_pair([a as u32, b as u32], second);
        let near = compute::nearest(context, vectors, vectors, NEIGHBOURS, allowed)?;
        let pairs = (0..).zip(&near).flat_map(|(row, near)| near.iter().map(move |near| [row, near.row]));
        let pairs = distinct(pairs).into_iter().map(|pair| pair.map(|row| Member { part, row })).collect_vec();
        let links = pairs.iter().zip(self.score_pairs(context, &pairs)?);
        Ok(Some(links.map(|(pair, logit)| Link { pair: rows(pair), chance: sigmoid(logit) }).collect()))
    }

    /// If the rows from `second_table` on are another table, only pairs across the two count.
    pub fn judge(
        &self,
        context: &dyn TaskContext,
        groups: &[Group],
        second_table: Option<u32>,
    ) -> Result<Vec<Verdict>, Failure> {
        context.progress(0.0)?;
        if let Self::Random { seed, ids } = self {
            let draw = |group: &Group| {
                let ids = group.iter().map(|member| member.of(ids)).sorted().collect_vec();
                let score = (Digest::of_json(json!([seed, ids])).to_u64() >> 40) as f32 / (1 << 24) as f32;
                Verdict { score, pair: [group[0].row, group[1].row], closeness: score }
            };
            return Ok(groups.iter().map(draw).collect());
        }
        let is_alone = |group: &Group| self.matching(group[0].part).is_some_and(Matching::is_alone);
        let large = groups.iter().find(|group| group.len() > LARGE_GROUP && !is_alone(group));
        let links = large.map(|group| self.links(context, group[0].part)).transpose()?.flatten();
        let matching = groups.first().and_then(|group| self.matching(group[0].part));
        let usual = matching.map_or(Ok(0.0), |matching| matching.usual_logit(context))?;
        let (mut verdicts, mut best, mut waiting) = (Vec::new(), Vec::new(), groups.iter().peekable());
        while waiting.peek().is_some() {
            let (mut pairs, mut ends) = (Vec::new(), Vec::new());
            while let Some(group) = waiting.next_if(|_| pairs.len() < PAIRS_AT_ONCE) {
                let start = pairs.len();
                let spans_tables = group.iter().any(|other| may_pair([group[0].row, other.row], second_table));
                let counts =
                    |pair: &[Member; 2]| second_table.is_none() || !spans_tables || may_pair(rows(pair), second_table);
                match links.as_ref().filter(|_| group.len() > LARGE_GROUP) {
                    Some(links) => pairs.extend(candidates_in(group, links).filter(counts)),
                    None => pairs.extend(pairs_in(group).filter(counts)),
                }
                ends.push((start..pairs.len(), group.len()));
            }
            let scores = self.score_pairs(context, &pairs)?;
            for (range, size) in ends {
                let (pairs, scores) = (&pairs[range.clone()], &scores[range]);
                let at = scores.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or(0);
                let score = matching.and_then(|matching| matching.weigh_group(pairs.iter().map(rows), scores, size));
                let closeness = median(scores.iter().copied()) - usual;
                verdicts.push(Verdict { score: score.unwrap_or(scores[at]), pair: rows(&pairs[at]), closeness });
                best.push(pairs[at]);
            }
        }
        if let Self::Cosine(_, Some(judge)) = self {
            verdicts
                .iter_mut()
                .zip(judge.logits(&best, || context.progress(0.0))?)
                .for_each(|(verdict, logit)| verdict.score = logit);
        }
        Ok(verdicts)
    }
}

fn rows(pair: &[Member; 2]) -> Pair {
    pair.map(|member| member.row)
}

pub fn pairs_in(group: &[Member]) -> impl Iterator<Item = [Member; 2]> {
    group.iter().copied().array_combinations()
}

/// The links within a group, and each listing with the next, so that there is always a pair.
fn candidates_in(group: &[Member], links: &[Link]) -> impl Iterator<Item = [Member; 2]> {
    let (inside, part) = (HashSet::<u32>::from_iter(group.iter().map(|member| member.row)), group[0].part);
    let chain = inside.iter().copied().sorted().tuple_windows().map(|(a, b)| [a, b]);
    let linked = links.iter().map(|link| link.pair).filter(|pair| pair.iter().all(|row| inside.contains(row)));
    chain.chain(linked).sorted().dedup().map(move |pair| pair.map(|row| Member { part, row }))
}
