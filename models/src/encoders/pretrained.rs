//! Reading pretrained weights out of a safetensors file, and writing them back after training.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use candle_core::{DType, Device, Tensor};
use safetensors::{SafeTensors, tensor::Metadata};

use super::ModelFiles;
use crate::{Error, Result, ops::pick, training::Parameters};

#[derive(Clone)]
pub struct Pretrained {
    file: String,
    data: Bytes,
    index: Arc<Metadata>,
    /// What a task head's wrapper put before every name, such as `bert.`.
    prefix: String,
    trained: Arc<Trained>,
}

/// Weights that are being trained, which stand in for the file's.
#[derive(Default)]
struct Trained {
    weights: HashMap<String, Tensor>,
    /// A table of which only some rows are trained: its name, and those rows in order.
    table: (String, Vec<u32>),
}

/// The first BERT checkpoints kept TensorFlow's names for a norm's weights.
const OLD_NAMES: [(&str, &str); 2] = [("LayerNorm.weight", "LayerNorm.gamma"), ("LayerNorm.bias", "LayerNorm.beta")];

impl Pretrained {
    /// `landmark` is the name, without any prefix, of a tensor that the model must have.
    pub fn open(files: &ModelFiles, file: &str, landmark: &str) -> Result<Self> {
        let bytes = files.bytes(file)?;
        let (header, index) = SafeTensors::read_metadata(bytes).map_err(|error| Error::unusable(file, error))?;
        let prefix = index
            .offset_keys()
            .iter()
            .filter_map(|name| name.strip_suffix(landmark))
            .min_by_key(|prefix| prefix.len())
            .map(String::from);
        let prefix = prefix.ok_or_else(|| Error::unusable(file, format!("it has no tensor `{landmark}`")))?;
        Ok(Self {
            file: file.into(),
            data: bytes.slice(size_of::<u64>() + header..),
            index: index.into(),
            prefix,
            trained: Arc::default(),
        })
    }

    fn raw(&self, name: &str) -> Result<(&[u8], DType, &[usize])> {
        let old_name = OLD_NAMES.iter().fold(name.to_string(), |name, (new, old)| name.replace(new, old));
        // A task's head lies outside the prefix.
        let names = [format!("{}{name}", self.prefix), format!("{}{old_name}", self.prefix), name.into()];
        let info = names.iter().find_map(|name| self.index.info(name));
        let info = info.ok_or_else(|| Error::unusable(&self.file, format!("it has no tensor `{name}`")))?;
        Ok((&self.data[info.data_offsets.0..info.data_offsets.1], info.dtype.try_into()?, &info.shape))
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_ok()
    }

    /// The name that a tensor of the file is asked for by.
    fn plain_name(&self, stored: &str) -> String {
        OLD_NAMES
            .iter()
            .fold(stored.strip_prefix(&self.prefix).unwrap_or(stored).into(), |name, (new, old)| name.replace(old, new))
    }

    /// Makes the weights whose names begin with one of `parts` trainable, and of `table` only the given rows.
    pub fn trained(
        self,
        parameters: &mut Parameters,
        parts: &[&str],
        (table, rows): (&str, BTreeSet<u32>),
    ) -> Result<Self> {
        let mut trained = Trained { weights: HashMap::new(), table: (table.into(), rows.into_iter().collect()) };
        for name in self.index.offset_keys().iter().map(|stored| self.plain_name(stored)) {
            if parts.iter().any(|part| name.starts_with(part))
                && self.raw(&name)?.1.is_float()
                && !name.ends_with("_ids")
            {
                let start =
                    if name == table { self.rows(table, trained.table.1.iter().copied()) } else { self.tensor(&name) };
                trained.weights.insert(name.clone(), parameters.adopt(name, &start?)?);
            }
        }
        Ok(Self { trained: trained.into(), ..self })
    }

    /// The file again, with the trained weights in their places.
    pub fn save(&self) -> Result<Vec<u8>> {
        let (untrained, mut tensors) = (Self { trained: Arc::default(), ..self.clone() }, Vec::new());
        for stored in self.index.offset_keys() {
            let name = self.plain_name(&stored);
            let tensor = match self
                .trained
                .weights
                .get(&name)
                .map(|weight| weight.detach().to_device(&Device::Cpu))
                .transpose()?
            {
                Some(trained) if name == self.trained.table.0 => {
                    let mut table: Vec<Vec<f32>> = untrained.tensor(&name)?.to_vec2()?;
                    self.trained
                        .table
                        .1
                        .iter()
                        .zip(trained.to_vec2()?)
                        .for_each(|(row, values)| table[*row as usize] = values);
                    Tensor::new(table, &Device::Cpu)?
                }
                Some(trained) => trained,
                None => self.raw(&name).and_then(|(bytes, dtype, shape)| {
                    Ok(Tensor::from_raw_buffer(bytes, dtype, shape, &Device::Cpu)?)
                })?,
            };
            tensors.push((stored, tensor));
        }
        let for_transformers = HashMap::from([("format".into(), "pt".into())]);
        safetensors::serialize(tensors, Some(for_transformers)).map_err(|error| Error::unusable(&self.file, error))
    }

    /// As f32, on the CPU unless it is being trained.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        if let Some(trained) = self.trained.weights.get(name) {
            return Ok(trained.clone());
        }
        let (bytes, dtype, shape) = self.raw(name)?;
        Ok(Tensor::from_raw_buffer(bytes, dtype, shape, &Device::Cpu)?.to_dtype(DType::F32)?)
    }

    /// A layer's weight, flattened to `[outputs, inputs]`, and its bias if it has one.
    pub fn linear(&self, layer: &str) -> Result<(Tensor, Option<Tensor>)> {
        let bias = format!("{layer}.bias");
        Ok((
            self.tensor(&format!("{layer}.weight"))?.flatten_from(1)?,
            self.has(&bias).then(|| self.tensor(&bias)).transpose()?,
        ))
    }

    /// Some rows of a table, without loading the rest: LaBSE's vocabulary alone is 1.5 GB.
    pub fn rows(&self, name: &str, ids: impl Iterator<Item = u32>) -> Result<Tensor> {
        if let Some(trained) = self.trained.weights.get(name) {
            let (table, rows) = &self.trained.table;
            let places = ids.map(|id| if table == name { rows.partition_point(|row| *row < id) as u32 } else { id });
            return Ok(pick(trained, places)?);
        }
        let (bytes, dtype, shape) = self.raw(name)?;
        let &[_, width @ (1..)] = shape else {
            return Err(Error::unusable(&self.file, format!("`{name}` is not a table")));
        };
        let (row_bytes, mut gathered) = (width * dtype.size_in_bytes(), Vec::new());
        for id in ids {
            let row = bytes.chunks_exact(row_bytes).nth(id as usize);
            gathered.extend_from_slice(
                row.ok_or_else(|| Error::unusable(&self.file, format!("`{name}` has no row {id}")))?,
            );
        }
        Ok(Tensor::from_raw_buffer(&gathered, dtype, &[gathered.len() / row_bytes, width], &Device::Cpu)?
            .to_dtype(DType::F32)?)
    }
}
