//! The first stage's candidate pairs, and the cross-encoder's judgement of them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::encoders::CrossEncoder;
use twinset_toolkit::export::Csv;

use super::{
    TEST, VAL, neighbours,
    sentences::{Pair, Sentences, pair},
    settings::Mining,
};
use crate::{compute, embedding::Recipe};

pub const KIND: &str = "shortlist-pairs";
pub const JUDGE: &str = "judge-pairs";
pub const VERSION: u32 = 1;
/// What the names of the blocks to judge begin with. The part and a number follow.
pub const TEXTS: &str = "block/";
const BLOCK: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Candidate {
    pub pair: Pair,
    pub cosine: f32,
    /// How far that is above each sentence's best other neighbour.
    pub margins: [f32; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    /// How many pairs the neighbours make, and how many of them are known pairs.
    pub neighbours: [usize; 2],
    pub candidates: Vec<Candidate>,
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let mining: Mining = context.task().params()?;
    // Without validation pairs, the cross-encoder may rescue a pair that is a little short of the threshold.
    let (mut floor, mut all) = (mining.cosine_threshold.0 - 0.1, BTreeMap::new());
    for part in [VAL, TEST].into_iter().filter(|part| context.task().inputs.contains_key(*part)) {
        let (sentences, near): (Sentences, _) = (context.read_value(part)?, neighbours::read(context, part)?);
        let nearest = |most: usize| {
            let pairs = (0..).zip(&near).flat_map(move |(row, near)| {
                near.iter().take(most).map(move |(other, cosine)| (pair(row, *other), *cosine))
            });
            BTreeMap::from_iter(
                pairs.filter(|(pair, _)| pair.iter().all(|row| !sentences.texts[*row as usize].is_empty())),
            )
        };
        let (neighbours, best) = (nearest(usize::MAX), nearest(mining.candidates.0));
        if part == VAL {
            let found = Vec::from_iter(
                sentences.pairs.iter().filter_map(|pair| best.get(pair).copied()).sorted_by(f32::total_cmp),
            );
            floor = found.get((found.len() as f32 * (1.0 - mining.recall.0)) as usize).copied().unwrap_or(floor);
        } else {
            let mut csv = Csv::new(["id1", "id2", "cosine"])?;
            for (&[a, b], cosine) in &neighbours {
                csv.row([&sentences.ids[a as usize], &sentences.ids[b as usize], &format!("{cosine:.4}")])?;
            }
            context.write("neighbours.csv", csv.finish()?)?;
        }
        let rival = |own: u32, other: u32| {
            near[own as usize].iter().find(|(row, _)| *row != other).map_or(0.0, |(_, cosine)| *cosine)
        };
        let candidate = |(pair @ [a, b], cosine): (Pair, f32)| Candidate {
            pair,
            cosine,
            margins: [cosine - rival(a, b), cosine - rival(b, a)],
        };
        let candidates = Vec::from_iter(best.into_iter().filter(|(_, cosine)| *cosine >= floor).map(candidate));
        for (at, block) in candidates.chunks(BLOCK).enumerate() {
            let texts = block
                .iter()
                .map(|each| each.pair.map(|row| &sentences.texts[row as usize]))
                .map(|[a, b]| [a.min(b), a.max(b)]);
            context.write_value(&format!("{TEXTS}{part}/{at:06}"), &Vec::from_iter(texts))?;
        }
        let known = sentences.pairs.iter().filter(|pair| neighbours.contains_key(*pair)).count();
        all.insert(part, Listed { neighbours: [neighbours.len(), known], candidates });
        context.progress(0.0)?;
    }
    context.write_value("listed", &all).map(|()| json!({ "floor": floor }))
}

pub fn judge(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (recipe, ()): (Recipe, _) = context.task().params()?;
    let model =
        compute::warm_model(context, || Ok(CrossEncoder::load(&recipe.open(context)?, &compute::backend(context)?)?))?;
    let texts: Vec<[String; 2]> = context.read_value("texts")?;
    let pairs = Vec::from_iter(texts.iter().map(|[a, b]| [a.as_str(), b.as_str()]));
    context
        .write_value("logits", &model.logits(&pairs, |done| context.progress(done))?)
        .map(|()| json!({ "pairs": pairs.len() }))
}
