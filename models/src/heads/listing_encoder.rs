//! From a listing's embeddings, one for each modality, to one unit vector.

use std::ops::Range;

use candle_core::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::{
    INFERENCE_ROWS,
    dense::{Dense, Parts},
};
use crate::{
    Backend, Error, Result, Rows,
    memory::Table,
    training::{
        Parameters,
        layers::{self, Dropout},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fusion {
    /// The modalities side by side, through one hidden layer.
    Projection,
    /// A hidden layer for each modality, and a softmax over those that the listing has.
    Attention,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EncoderConfig {
    pub fusion: Fusion,
    /// Each modality's width, in the order of the input's columns.
    pub widths: Vec<usize>,
    /// Zero leaves the projection without a hidden layer.
    pub hidden: usize,
    pub output: usize,
    pub dropout: f32,
    pub layer_norm: bool,
}

pub struct ListingEncoder {
    pub(super) backend: Backend,
    fusion: Fusion,
    dropout: f32,
    /// Each branch's input columns, and its hidden layer.
    branches: Vec<(Range<usize>, Option<Dense>)>,
    /// Only with several branches. It has no bias, which the softmax would cancel.
    score: Option<Dense>,
    output: Dense,
}

/// Each branch's input, and what to add to its attention score.
pub(super) struct Inputs<'a>(Vec<[Table<'a>; 2]>);

#[derive(Default)]
pub struct Encoded {
    pub vectors: Vec<f32>,
    /// `[listings, modalities]`. Empty for a projection; all ones for attention over one modality.
    pub attention: Vec<f32>,
}

impl ListingEncoder {
    pub fn new(config: &EncoderConfig, parameters: &mut Parameters) -> Result<Self> {
        let total = config.widths.iter().sum();
        let widths = if config.fusion == Fusion::Attention { &config.widths[..] } else { &[total] };
        let parts = if config.layer_norm { Parts::WeightBiasAndNorm } else { Parts::WeightAndBias };
        let (mut branches, mut start) = (Vec::new(), 0);
        for (index, width) in widths.iter().enumerate() {
            let layer = (config.hidden > 0)
                .then(|| Dense::new(parameters, &format!("hidden.{index}"), *width, config.hidden, parts));
            branches.push((start..start + width, layer.transpose()?));
            start += width;
        }
        let inner = if config.hidden > 0 { config.hidden } else { total };
        let score =
            (branches.len() > 1).then(|| Dense::new(parameters, "score", inner, 1, Parts::Weight)).transpose()?;
        let output = Dense::new(parameters, "output", inner, config.output, Parts::WeightAndBias)?;
        Ok(Self {
            backend: parameters.backend.clone(),
            fusion: config.fusion,
            dropout: config.dropout,
            branches,
            score,
            output,
        })
    }

    /// A modality of all zeros counts as missing.
    pub(super) fn inputs<'a>(&self, features: Rows<'a>, resident: bool) -> Result<Inputs<'a>> {
        let rows = resident.then_some(features.count());
        let tables = |(columns, _): &(Range<usize>, _)| {
            let (start, width) = (columns.start, columns.len());
            let input = move |row| &features.row(row)[start..][..width];
            let mask = move |row| if input(row).iter().any(|value| *value != 0.0) { 0.0 } else { -1e4 };
            Ok([
                Table::new(&self.backend, width, rows, move |row, out| out.extend(input(row)))?,
                Table::new(&self.backend, 1, rows, move |row, out| out.push(mask(row)))?,
            ])
        };
        self.branches.iter().map(tables).collect::<Result<_>>().map(Inputs)
    }

    /// The chosen rows' vectors and attention weights. `noise` seeds dropout, which is off without it.
    pub(super) fn forward(
        &self,
        inputs: &Inputs,
        rows: &[u32],
        noise: Option<u32>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (backend, device) = (&self.backend, self.backend.device());
        let dropout = noise.map_or_else(Dropout::default, |seed| Dropout { rate: self.dropout, seed });
        let (mut hidden, mut scores) = (Vec::new(), Vec::new());
        for ((_, layer), [input, mask]) in self.branches.iter().zip(&inputs.0) {
            let mut x = input.batch(rows)?;
            if let Some(layer) = layer {
                x = layers::relu(
                    backend,
                    &layer.forward(&x)?,
                    if self.score.is_some() { Dropout::default() } else { dropout },
                )?;
            }
            if let Some(score) = &self.score {
                scores.push((score.forward(&x)? + mask.batch(rows)?)?);
            }
            hidden.push(x);
        }
        let mut fused = hidden[0].clone();
        let mut attention = (self.fusion == Fusion::Attention)
            .then(|| Tensor::ones((rows.len(), 1), DType::F32, device))
            .transpose()?;
        if self.score.is_some() {
            let weights = candle_nn::ops::softmax(&Tensor::cat(&scores, 1)?.contiguous()?, 1)?;
            // A mix of rectified units is not negative, so this ReLU only drops out.
            fused = layers::relu(backend, &layers::mix(backend, &Tensor::cat(&hidden, 0)?, &weights)?, dropout)?;
            attention = Some(weights);
        }
        Ok((layers::unit_rows(backend, &self.output.forward(&fused)?)?, attention))
    }

    /// Every row's vector. `progress` is called between chunks, and stops the work by failing.
    pub fn encode<E: From<Error>>(&self, features: Rows, progress: impl Fn() -> Result<(), E>) -> Result<Encoded, E> {
        let (rows, mut encoded): (Vec<u32>, _) = ((0..features.count() as u32).collect(), Encoded::default());
        let values = |tensor: Tensor| tensor.flatten_all().and_then(|flat| flat.to_vec1::<f32>()).map_err(Error::from);
        let inputs = self.inputs(features, false)?;
        for rows in rows.chunks(INFERENCE_ROWS) {
            let (vectors, attention) = self.forward(&inputs, rows, None)?;
            encoded.vectors.extend(values(vectors)?);
            encoded.attention.extend(attention.map(values).transpose()?.unwrap_or_default());
            progress()?;
        }
        Ok(encoded)
    }
}
