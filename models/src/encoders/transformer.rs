//! The one transformer, which BERT, XLM-RoBERTa, CLIP and DINOv2 differ from only in names and
//! in where the norms stand.

use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;
use serde::Deserialize;

use super::pretrained::Pretrained;
use crate::{
    Error, Result,
    kernels::Activation,
    ops::{Linear, Ops, first_tokens},
    training::layers::Dropout,
};

/// The part of `config.json` that all kinds share. CLIP leaves out what equals these defaults.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    layer_norm_eps: f32,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            hidden_act: "quick_gelu".into(),
            layer_norm_eps: 1e-5,
        }
    }
}

impl Shape {
    /// Checks the shape, and gives its activation.
    pub fn check(&self) -> Result<Activation> {
        if self.hidden_size == 0
            || self.num_hidden_layers == 0
            || !self.hidden_size.is_multiple_of(self.num_attention_heads)
        {
            return Err(Error::unusable("config.json", "its width, layers and heads do not fit together"));
        }
        match self.hidden_act.as_str() {
            "gelu" => Ok(Activation::Gelu),
            "quick_gelu" => Ok(Activation::QuickGelu),
            other => Err(Error::unusable("config.json", format!("the activation `{other}` is not supported"))),
        }
    }
}

/// How a family of models names its weights. The arrays hold the attention half, then the feed-forward half.
pub struct Family {
    pub layers: &'static str,
    pub qkv: [&'static str; 3],
    pub expand: &'static str,
    pub outputs: [&'static str; 2],
    pub norms: [&'static str; 2],
    /// Learned factors on each half's output, which are folded into its weights.
    pub scales: Option<[&'static str; 2]>,
    pub norm_first: bool,
}

pub struct Norm {
    ops: Arc<dyn Ops>,
    gain: Tensor,
    bias: Tensor,
    epsilon: f32,
}

impl Norm {
    pub fn load(ops: &Arc<dyn Ops>, weights: &Pretrained, name: &str, shape: &Shape) -> Result<Self> {
        let part = |part| Ok::<_, Error>(ops.place(&weights.tensor(&format!("{name}.{part}"))?)?);
        Ok(Self { ops: ops.clone(), gain: part("weight")?, bias: part("bias")?, epsilon: shape.layer_norm_eps })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.ops.norm(x, &self.gain, &self.bias, self.epsilon)?)
    }
}

/// Half a layer: `output(inner(input(x))) + x`, with a norm before or after.
struct Half {
    input: Box<dyn Linear>,
    output: Box<dyn Linear>,
    norm: Norm,
}

pub struct Transformer {
    ops: Arc<dyn Ops>,
    layers: Vec<[Half; 2]>,
    heads: usize,
    activation: Activation,
    norm_first: bool,
}

impl Transformer {
    pub fn load(ops: &Arc<dyn Ops>, weights: &Pretrained, family: &Family, shape: &Shape) -> Result<Self> {
        let layer = |index: usize| {
            let name = |part: &str| format!("{}.{index}.{part}", family.layers);
            // Eight bits suit neither the layers that read the residual stream, with its few huge elements,
            // nor the last layer, whose errors nothing averages out.
            let is_last = index + 1 == shape.num_hidden_layers;
            let half = |at: usize, inputs: &[&str]| -> Result<Half> {
                let inputs = inputs.iter().map(|part| weights.linear(&name(part))).collect::<Result<Vec<_>>>()?;
                let (matrices, biases): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
                let biases =
                    biases.into_iter().collect::<Option<Vec<_>>>().map(|biases| Tensor::cat(&biases, 0)).transpose()?;
                let (mut weight, mut bias) = weights.linear(&name(family.outputs[at]))?;
                if let Some(scales) = family.scales {
                    let scale = weights.tensor(&name(scales[at]))?;
                    (weight, bias) =
                        (weight.broadcast_mul(&scale.unsqueeze(1)?)?, bias.map(|bias| bias * scale).transpose()?);
                }
                Ok(Half {
                    input: ops.linear(&Tensor::cat(&matrices, 0)?, biases.as_ref())?,
                    output: if is_last {
                        ops.linear(&weight, bias.as_ref())
                    } else {
                        ops.coarse_linear(&weight, bias.as_ref())
                    }?,
                    norm: Norm::load(ops, weights, &name(family.norms[at]), shape)?,
                })
            };
            Ok([half(0, &family.qkv)?, half(1, &[family.expand])?])
        };
        Ok(Self {
            ops: ops.clone(),
            layers: (0..shape.num_hidden_layers).into_par_iter().map(layer).collect::<Result<_>>()?,
            heads: shape.num_attention_heads,
            activation: shape.check()?,
            norm_first: family.norm_first,
        })
    }

    /// `x` is `[tokens, width]`. With `first_only`, the result has only each sequence's first
    /// token, which spares most of the last layer.
    pub fn forward(&self, mut x: Tensor, lengths: &[usize], first_only: bool, dropout: Dropout) -> Result<Tensor> {
        for (index, [attention, feed_forward]) in self.layers.iter().enumerate() {
            let mut mixed = self.ops.attention(&self.enter(attention, &x, Activation::None)?, lengths, self.heads)?;
            if first_only && index + 1 == self.layers.len() {
                (mixed, x) = (first_tokens(&mixed, lengths)?, first_tokens(&x, lengths)?);
            }
            x = self.leave(attention, &mixed, &x, dropout.at(2 * index as u32))?;
            x = self.leave(
                feed_forward,
                &self.enter(feed_forward, &x, self.activation)?,
                &x,
                dropout.at(2 * index as u32 + 1),
            )?;
        }
        Ok(x)
    }

    fn enter(&self, half: &Half, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let x = if self.norm_first { &half.norm.apply(x)? } else { x };
        Ok(half.input.apply(x, activation, None)?)
    }

    fn leave(&self, half: &Half, inner: &Tensor, residual: &Tensor, dropout: Dropout) -> Result<Tensor> {
        let x = if dropout.rate == 0.0 {
            half.output.apply(inner, Activation::None, Some(residual))?
        } else {
            (self.ops.dropout(&half.output.apply(inner, Activation::None, None)?, dropout)? + residual)?
        };
        if self.norm_first { Ok(x) } else { half.norm.apply(&x) }
    }
}
