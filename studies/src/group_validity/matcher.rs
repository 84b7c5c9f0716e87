//! The method `matcher`: training it as a task, and giving it a part of the catalog.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_toolkit::npy;

use super::{
    data::Modality,
    names::{Feature, Part},
};
use crate::{
    compute::Steps,
    matching::{self, Dense, Ingredient, Listings, Matcher, Truth},
};

pub const KIND: &str = "train-matcher";
pub const VERSION: u32 = 1;
pub const DESCRIPTION: &str = "matcher.json";
const WEIGHTS: &str = "matcher.bin";
pub const FILES: [&str; 2] = [DESCRIPTION, WEIGHTS];
/// Labelled pairs of train listings, which a task may be given in place of their products.
pub const PAIRS: &str = "pairs/train";
/// What it reads of a part.
pub const INPUTS: [&str; 3] = ["vectors", "words", "side"];

/// The task's parameters, and the saved model's description.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub format: u32,
    pub seed: u32,
    pub modalities: Vec<Modality>,
    /// The texts and side features that were not left out.
    pub features: Vec<Feature>,
    pub without: Vec<Ingredient>,
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let recipe: Recipe = context.task().params()?;
    let truth = match context.task().inputs.contains_key(PAIRS) {
        true => Truth::Pairs(context.read_value(PAIRS)?),
        false => Truth::Products(context.read_value("products/train")?),
    };
    let listings = listings(context, Part::Train, &recipe.modalities)?;
    let matcher =
        matching::train(&mut Steps::resume(context)?, &listings, &truth, &recipe.without, recipe.seed.into())?;
    context.write(DESCRIPTION, serde_json::to_vec_pretty(&recipe)?)?;
    context.write_value(WEIGHTS, &matcher)?;
    Ok(json!({}))
}

/// The one among the task's inputs, or else an untrained one.
pub fn read(context: &dyn TaskContext) -> Result<Matcher, Failure> {
    if context.task().inputs.contains_key(WEIGHTS) { context.read_value(WEIGHTS) } else { Ok(Matcher::default()) }
}

pub fn listings(context: &dyn TaskContext, part: Part, modalities: &[Modality]) -> Result<Listings, Failure> {
    let file = context.read(&format!("vectors/{part}"))?;
    let stored = npy::Written::open(&file)?;
    let vectors = |Modality { columns, .. }: &Modality| {
        Dense::new(stored.rows, columns.len(), |rows| stored.block(&file, rows, columns.clone()))
    };
    Ok(Listings {
        texts: context.read_value(&format!("words/{part}"))?,
        sides: context.read_value(&format!("side/{part}"))?,
        vectors: modalities.iter().map(vectors).collect(),
        photos: modalities.iter().position(|modality| modality.name == Feature::Image.to_string()),
    })
}
