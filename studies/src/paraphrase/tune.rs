//! Fine-tuning either model, on the known pairs and on the pairs that look most like them without being any.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use twinset_common::{Failure, Task, TaskContext};
use twinset_models::encoders::{CosineTargets, FineTuning, LabelledPairs, PairTuning};

use super::{
    TRAIN, neighbours,
    sentences::{Sentences, pair},
    settings::Settings,
};
use crate::{
    compute::{self, Supervised},
    embedding::{Model, Recipe},
    frame::tuning::{fine_tuning, write_tuned},
};

pub const KIND: &str = "tune-paraphrase";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Params {
    tuning: FineTuning,
    /// For each known pair.
    negatives: f64,
    /// A cross-encoder has none.
    targets: Option<CosineTargets>,
}

pub fn task(
    model: &Model,
    Settings { bi_encoder: bi, cross_encoder: cross, .. }: &Settings,
    is_cross_encoder: bool,
    seed: u32,
) -> Task {
    let params = if is_cross_encoder {
        let tuning =
            fine_tuning([cross.epochs, cross.batch_size, cross.max_tokens], cross.learning_rate, cross.dropout, seed);
        Params { tuning, negatives: cross.negatives.0, targets: None }
    } else {
        let tuning = fine_tuning([bi.epochs, bi.batch_size, bi.max_tokens], bi.learning_rate, bi.dropout, seed);
        Params {
            tuning,
            negatives: bi.negatives.0,
            targets: Some(CosineTargets { matching: bi.match_cosine.0, other: bi.other_cosine.0 }),
        }
    };
    model.task((KIND, VERSION), params)
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let (recipe, Params { tuning, negatives, targets }): (Recipe, _) = context.task().params()?;
    let (Sentences { texts, pairs, .. }, near) = (context.read_value(TRAIN)?, neighbours::read(context, TRAIN)?);
    let text = |row: u32| &*texts[row as usize];
    // Two sentences with a partner in common are paraphrases too, though no row says so.
    let partners = pairs.iter().flat_map(|&[a, b]| [(a, b), (b, a)]).into_group_map();
    let of = |row: u32| partners.get(&row).into_iter().flatten();
    let is_negative =
        |&[a, b]: &[u32; 2]| text(a) != text(b) && !of(a).any(|partner| *partner == b || of(b).contains(partner));
    let nearest_other = |(row, near): (u32, &Vec<(u32, f32)>)| {
        near.iter().map(|(other, cosine)| (pair(row, *other), *cosine)).find(|(pair, _)| is_negative(pair))
    };
    let hardest =
        (0..).zip(&near).filter_map(nearest_other).sorted_by(|a, b| b.1.total_cmp(&a.1)).map(|(pair, _)| pair).unique();
    let negatives = hardest.take((negatives * pairs.len() as f64) as usize).map(|pair| (pair.map(text), false));
    let train: LabelledPairs = pairs.iter().map(|pair| (pair.map(text), true)).chain(negatives).collect();
    let (files, backend, pairs) = (recipe.open(context)?, compute::backend(context)?, [&train, &Vec::new()]);
    let tuned = match targets {
        Some(targets) => PairTuning::new(tuning, targets, &files, &backend, pairs)?.run(&files, &Supervised(context)),
        None => tuning.run(&files, &backend, pairs, &Supervised(context)),
    };
    write_tuned(context, tuned?)
}
