//! The method `cross-encoder`: a transformer that reads two listings at once, fine-tuned on mined pairs.

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::{
    encoders::{CrossEncoder, FineTuning, LabelledPairs, ModelFiles},
    training::Schedule,
};

use super::{
    data::{self, Member, Modality, Products},
    encoder::FORMAT,
    names::{Feature, Part},
    pairs::{self, Mining},
    settings::CrossEncoderSettings,
};
use crate::{
    compute::{self, Supervised},
    embedding::Recipe,
};

pub const KIND: &str = "train-cross-encoder";
pub const VERSION: u32 = 3;
pub const DESCRIPTION: &str = "cross-encoder.json";
/// A folder that sentence-transformers loads, and the description.
pub const FILES: [&str; 5] =
    ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", DESCRIPTION];
/// A fifth as many pairs as train the model choose its best epoch.
const VALIDATION_SHARE: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub recipe: Recipe,
    pub description: Description,
    pub modalities: Vec<Modality>,
    pub settings: CrossEncoderSettings,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub format: u32,
    /// Of the model that it started from.
    pub revision: String,
    /// What a listing's text is made of.
    pub features: Vec<Feature>,
}

impl Description {
    pub fn new(revision: String, features: Vec<Feature>) -> Self {
        Self { format: FORMAT, revision, features }
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { recipe, description, modalities, settings } = context.task().params()?;
    let (products, texts): (Vec<Products>, Vec<Vec<String>>) =
        (data::read_parts(context, "products")?, data::read_parts(context, "texts")?);
    let CrossEncoderSettings { neighbours, random, .. } = settings;
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut mine = |part: Part, most: usize| -> Result<LabelledPairs, Failure> {
        let (products, texts) = (&products[part as usize], &texts[part as usize]);
        let mut pairs = pairs::mine(
            context,
            &data::unit_features(context, part, &modalities)?,
            products,
            // Twice as many as would do if no pair were found from both ends.
            Mining { neighbours, random, most_listings: (2 * most).div_ceil(neighbours + random + 1) },
            &mut rng,
        )?;
        pairs.shuffle(&mut rng);
        let labelled = |rows: [u32; 2]| {
            (rows.map(|row| &*texts[row as usize]), products[rows[0] as usize] == products[rows[1] as usize])
        };
        Ok(pairs.into_iter().take(most).map(labelled).collect())
    };
    let train = mine(Part::Train, settings.max_pairs)?;
    let val = mine(Part::Val, train.len().div_ceil(VALIDATION_SHARE))?;
    let CrossEncoderSettings { epochs, learning_rate, weight_decay, batch_size, max_tokens, dropout, .. } = settings;
    let tuning = FineTuning {
        schedule: Schedule { epochs, patience: Some(epochs), learning_rate, weight_decay },
        batch_size,
        max_tokens,
        dropout,
        seed: 0,
    };
    let (tuned, curve) =
        tuning.run(&recipe.open(context)?, &compute::backend(context)?, [&train, &val], &Supervised(context))?;
    tuned.0.into_iter().try_for_each(|(name, bytes)| context.write(&name, bytes.into()))?;
    context.write(DESCRIPTION, serde_json::to_vec_pretty(&description)?)?;
    context.write_value("cross-encoder.curve", &curve)?;
    Ok(json!({ "pairs": train.len(), "epochs": curve.len() }))
}

/// The fine-tuned model among a task's inputs, and the listings' texts.
pub struct Judge {
    model: CrossEncoder,
    texts: Vec<Vec<String>>,
}

impl Judge {
    pub fn read(context: &dyn TaskContext) -> Result<Self, Failure> {
        let files =
            FILES.iter().map(|name| Ok((name.to_string(), context.read(name)?))).collect::<Result<_, Failure>>()?;
        Ok(Self {
            model: CrossEncoder::load(&ModelFiles(files), &compute::backend(context)?)?,
            texts: data::read_parts(context, "texts")?,
        })
    }

    pub fn logits(
        &self,
        pairs: &[[Member; 2]],
        progress: impl Fn() -> Result<(), Failure> + Sync,
    ) -> Result<Vec<f32>, Failure> {
        // In a fixed order, so that a group's score does not depend on how its file lists it.
        let texts = |pair: &[Member; 2]| {
            let [a, b] = pair.map(|member| member.of(&self.texts).as_str());
            [a.min(b), a.max(b)]
        };
        let all: Vec<[&str; 2]> = pairs.iter().map(texts).collect();
        let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(all.iter().copied()));
        let logits = self.model.logits(&distinct, |_| progress())?;
        Ok(all.iter().map(|pair| logits[distinct.partition_point(|other| other < pair)]).collect())
    }
}
