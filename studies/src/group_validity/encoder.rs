//! Training a listing encoder, and running a trained one.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Failure, TaskContext};
use twinset_models::{
    heads::{Contrastive, EncoderConfig, Fusion, Labelled, ListingEncoder},
    training::{Epoch, Parameters, Schedule, fit},
};
use twinset_toolkit::npy::Matrix;

use super::{
    data::{self, Modality, Products},
    names::{Method, Part},
    settings::EncoderSettings,
};
use crate::compute::{self, Supervised};

pub const KIND: &str = "train-encoder";
pub const VERSION: u32 = 2;
/// The version of a saved model's files.
pub const FORMAT: u32 = 1;

/// The task's parameters, and as `encoder.json` the saved model's description.
#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub format: u32,
    pub method: Method,
    pub seed: u32,
    pub modalities: Vec<Modality>,
    network: EncoderConfig,
    schedule: Schedule,
    batch_size: usize,
    temperature: f32,
}

impl Recipe {
    /// `settings` must have been fitted to the catalog.
    pub fn new(method: Method, seed: u32, modalities: Vec<Modality>, settings: EncoderSettings) -> Self {
        let EncoderSettings { hidden, output, dropout, layer_norm, temperature, epochs, weight_decay, .. } = settings;
        let fusion = if method == Method::Attention { Fusion::Attention } else { Fusion::Projection };
        let widths = modalities.iter().map(|modality| modality.columns.len()).collect();
        let (patience, learning_rate) =
            (settings.patience.filter(|epochs| *epochs > 0), settings.learning_rate.unwrap_or_default());
        Self {
            format: FORMAT,
            method,
            seed,
            modalities,
            network: EncoderConfig { fusion, widths, hidden, output, dropout, layer_norm },
            schedule: Schedule { epochs, patience, learning_rate, weight_decay },
            batch_size: settings.batch_size.unwrap_or_default(),
            temperature,
        }
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let recipe: Recipe = context.task().params()?;
    let (train, val) = (
        data::features(context, Part::Train, &recipe.modalities)?,
        data::features(context, Part::Val, &recipe.modalities)?,
    );
    let products: Vec<Products> = data::read_parts(context, "products")?;
    let labelled =
        |features, part: Part| Labelled { features: compute::rows(features), products: &products[part as usize] };
    let mut parameters = Parameters::seeded(compute::backend(context)?, recipe.seed.into());
    let encoder = ListingEncoder::new(&recipe.network, &mut parameters)?;
    let listings = [labelled(&train, Part::Train), labelled(&val, Part::Val)];
    let objective = Contrastive::new(&encoder, listings, recipe.batch_size, recipe.temperature)?;
    let curve = fit(&parameters, &objective, recipe.schedule, recipe.seed.into(), &Supervised(context))?;
    write_model(context, "encoder", &recipe, &parameters, &curve)
}

/// Writes `<name>.json`, `<name>.safetensors` and `<name>.curve`, and gives the task's summary.
pub fn write_model(
    context: &dyn TaskContext,
    name: &str,
    description: &impl Serialize,
    parameters: &Parameters,
    curve: &[Epoch],
) -> Result<Value, Failure> {
    context.write(&format!("{name}.json"), serde_json::to_vec_pretty(description)?)?;
    context.write(&format!("{name}.safetensors"), parameters.save()?)?;
    context.write_value(&format!("{name}.curve"), &curve)?;
    Ok(json!({ "epochs": curve.len() }))
}

/// The encoder among a task's inputs.
pub struct Trained {
    network: ListingEncoder,
    width: usize,
}

impl Trained {
    pub fn read(context: &dyn TaskContext) -> Result<Self, Failure> {
        let recipe: Recipe = serde_json::from_slice(&context.read("encoder.json")?)?;
        let mut parameters = Parameters::saved(compute::backend(context)?, &context.read("encoder.safetensors")?)?;
        Ok(Self { network: ListingEncoder::new(&recipe.network, &mut parameters)?, width: recipe.network.output })
    }

    /// A part's unit vectors, and its attention weights if it has any.
    pub fn encode(
        &self,
        context: &dyn TaskContext,
        part: Part,
        modalities: &[Modality],
    ) -> Result<(Matrix, Vec<f32>), Failure> {
        let features = data::features(context, part, modalities)?;
        let encoded = self.network.encode(compute::rows(&features), || context.progress(0.0))?;
        Ok((Matrix { values: encoded.vectors, width: self.width }, encoded.attention))
    }
}
