//! Reading pretrained weights out of a safetensors file.

use bytes::Bytes;
use candle_core::{DType, Device, Tensor};
use safetensors::{SafeTensors, tensor::Metadata};

use super::ModelFiles;
use crate::{Error, Result};

pub struct Pretrained {
    file: String,
    data: Bytes,
    index: Metadata,
    /// What a task head's wrapper put before every name, such as `bert.`.
    prefix: String,
}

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
        Ok(Self { file: file.into(), data: bytes.slice(size_of::<u64>() + header..), index, prefix })
    }

    fn raw(&self, name: &str) -> Result<(&[u8], DType, &[usize])> {
        // The first BERT checkpoints kept TensorFlow's names for a norm's weights.
        let old_name = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta");
        let info = [name, &old_name].iter().find_map(|name| self.index.info(&format!("{}{name}", self.prefix)));
        let info = info.ok_or_else(|| Error::unusable(&self.file, format!("it has no tensor `{name}`")))?;
        Ok((&self.data[info.data_offsets.0..info.data_offsets.1], info.dtype.try_into()?, &info.shape))
    }

    pub fn has(&self, name: &str) -> bool {
        self.raw(name).is_ok()
    }

    /// As f32, on the CPU.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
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
