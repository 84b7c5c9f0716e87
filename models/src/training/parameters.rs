//! A model's named weights: drawn from a seed, or read from a saved file.

use std::collections::{BTreeMap, HashMap};

use candle_core::{Tensor, Var};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Backend, Error, Result};

const FILE: &str = "weights";

enum Source {
    /// Candle's own CPU generator cannot be seeded.
    Seeded(Box<ChaCha8Rng>),
    Saved(HashMap<String, Tensor>),
}

pub struct Parameters {
    pub(crate) backend: Backend,
    source: Source,
    variables: BTreeMap<String, Var>,
    buffers: BTreeMap<String, Var>,
}

impl Parameters {
    pub fn seeded(backend: Backend, seed: u64) -> Self {
        Self {
            backend,
            source: Source::Seeded(Box::new(ChaCha8Rng::seed_from_u64(seed))),
            variables: BTreeMap::new(),
            buffers: BTreeMap::new(),
        }
    }

    /// From a safetensors file.
    pub fn saved(backend: Backend, file: &[u8]) -> Result<Self> {
        let tensors = candle_core::safetensors::load_buffer(file, backend.device())
            .map_err(|error| Error::unusable(FILE, error))?;
        Ok(Self { backend, source: Source::Saved(tensors), variables: BTreeMap::new(), buffers: BTreeMap::new() })
    }

    /// A weight that, unless saved, starts uniformly within `spread` of `centre`.
    pub(crate) fn get(&mut self, name: String, shape: &[usize], centre: f32, spread: f32) -> Result<Tensor> {
        let tensor = match &mut self.source {
            Source::Seeded(rng) => {
                let values =
                    (0..shape.iter().product()).map(|_| centre + spread * rng.random_range(-1.0..1.0)).collect();
                Tensor::from_vec::<_, f32>(values, shape, self.backend.device())?
            }
            Source::Saved(tensors) => tensors
                .remove(&name)
                .filter(|tensor| tensor.dims() == shape)
                .ok_or_else(|| Error::unusable(FILE, format!("there is no `{name}` of shape {shape:?}")))?,
        };
        self.adopt(name, &tensor)
    }

    /// A weight that starts as a copy of `tensor`.
    pub(crate) fn adopt(&mut self, name: String, tensor: &Tensor) -> Result<Tensor> {
        let variable = Var::from_tensor(&tensor.to_device(self.backend.device())?)?;
        self.variables.insert(name, variable.clone());
        Ok(variable.into_inner())
    }

    /// State that no gradient moves, but that is saved and checkpointed with the weights. Unless saved, it starts at `value`.
    pub(crate) fn buffer(&mut self, name: String, shape: &[usize], value: f32) -> Result<Var> {
        self.get(name.clone(), shape, value, 0.0)?;
        let buffer = self.variables.remove(&name).ok_or_else(|| Error::unusable(FILE, "a buffer was lost"))?;
        self.buffers.insert(name, buffer.clone());
        Ok(buffer)
    }

    /// What is asked for from now on is new, and not in a saved file.
    pub(crate) fn go_on_from(&mut self, seed: u64) {
        self.source = Source::Seeded(Box::new(ChaCha8Rng::seed_from_u64(seed)));
    }

    /// The weights, and then the buffers.
    pub(super) fn state(&self) -> impl Iterator<Item = (&String, &Var)> {
        self.variables.iter().chain(&self.buffers)
    }

    /// As a safetensors file.
    pub fn save(&self) -> Result<Vec<u8>> {
        let tensors = self.state().map(|(name, variable)| (name, variable.as_tensor()));
        safetensors::serialize(tensors, None).map_err(|error| Error::unusable(FILE, error))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &Var)> {
        self.variables.iter().map(|(name, variable)| (name.as_str(), variable))
    }
}
