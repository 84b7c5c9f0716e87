//! SizeFitNet: a tower for the customer and one for the item, joined to say small, fit or large.

use candle_core::Tensor;
use candle_nn::ops::log_softmax;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    INFERENCE_ROWS,
    batch_norm::{BatchNorm, Statistics},
    dense::{Dense, Parts},
};
use crate::{
    Backend, Result,
    training::{
        Parameters, SparseRows,
        layers::{self, Dropout},
    },
};

pub const OUTCOMES: usize = 3;
const TOWER: [usize; 3] = [256, 128, 64];
const TOP: [usize; 4] = [256, 128, 64, 16];

/// The arrays are for the customer, then the item.
#[derive(Clone, Serialize, Deserialize)]
pub struct FitShape {
    /// The rows of the one table that all embeddings share.
    pub slots: usize,
    pub embedding: usize,
    pub names: [usize; 2],
    pub numbers: [usize; 2],
    pub skips: bool,
    pub batch_norm: bool,
}

/// Purchases, row after row, for the customer's tower and then the item's.
#[derive(Default, Serialize, Deserialize)]
pub struct FitInputs {
    pub count: usize,
    pub slots: [Vec<u32>; 2],
    pub numbers: [Vec<f32>; 2],
}

struct Block {
    inner: Dense,
    outer: Dense,
    skip: Option<Dense>,
    norm: Option<BatchNorm>,
}

pub struct FitNet {
    pub(super) backend: Backend,
    pub(super) shape: FitShape,
    table: Tensor,
    towers: [Vec<Block>; 2],
    top: Vec<Block>,
    output: Dense,
}

pub(super) struct Pass {
    /// `[batch, OUTCOMES]` log-probabilities.
    pub logs: Tensor,
    pub hidden: Tensor,
    /// The sum of the squares of the embeddings that were looked up.
    pub squares: Tensor,
}

impl FitNet {
    pub fn new(shape: &FitShape, parameters: &mut Parameters) -> Result<Self> {
        let table = parameters.get("embeddings".into(), &[shape.slots, shape.embedding], 0.0, 0.05)?;
        let mut blocks = |name: &str, mut inputs: usize, widths: &[usize]| {
            let block = |(at, &width): (usize, &usize)| {
                let inputs = std::mem::replace(&mut inputs, width);
                let mut dense = |part: &str, inputs| {
                    Dense::new(parameters, &format!("{name}.{at}.{part}"), inputs, width, Parts::WeightAndBias)
                };
                let (inner, outer) = (dense("inner", inputs)?, dense("outer", width)?);
                let skip = shape.skips.then(|| dense("skip", inputs)).transpose()?;
                let norm = shape.batch_norm.then(|| BatchNorm::new(parameters, &format!("{name}.{at}.norm"), width));
                Ok(Block { inner, outer, skip, norm: norm.transpose()? })
            };
            widths.iter().enumerate().map(block).collect::<Result<Vec<_>>>()
        };
        let inputs = |side: usize| shape.names[side] * shape.embedding + shape.numbers[side];
        let towers = [blocks("user", inputs(0), &TOWER)?, blocks("item", inputs(1), &TOWER)?];
        let top = blocks("top", 4 * TOWER[2], &TOP)?;
        let output = Dense::new(parameters, "output", TOP[3], OUTCOMES, Parts::WeightAndBias)?;
        Ok(Self { backend: parameters.backend.clone(), shape: shape.clone(), table, towers, top, output })
    }

    fn through(&self, blocks: &[Block], mut x: Tensor, dropout: Dropout, statistics: Statistics) -> Result<Tensor> {
        for (block, at) in blocks.iter().zip(0..) {
            let mut y =
                block.outer.forward(&layers::relu(&self.backend, &block.inner.forward(&x)?, Dropout::default())?)?;
            if let Some(skip) = &block.skip {
                y = (y + skip.forward(&x)?)?;
            }
            if let Some(norm) = &block.norm {
                y = norm.forward(&y, statistics)?;
            }
            x = layers::relu(&self.backend, &y, dropout.at(at))?;
        }
        Ok(x)
    }

    pub(super) fn forward(
        &self,
        inputs: &FitInputs,
        rows: &[u32],
        dropout: Dropout,
        statistics: Statistics,
    ) -> Result<Pass> {
        fn of<'a, T: Copy>(all: &'a [T], width: usize, rows: &'a [u32]) -> impl Iterator<Item = T> {
            rows.iter().flat_map(move |row| &all[*row as usize * width..][..width]).copied()
        }
        let (FitShape { names, numbers, .. }, count) = (&self.shape, rows.len());
        let slots = (0..2).flat_map(|side| of(&inputs.slots[side], names[side], rows));
        let found = SparseRows::picking(slots).times(&self.backend, &self.table)?;
        let squares = found.sqr()?.sum_keepdim(1)?;
        let bounded = found.broadcast_div(&squares.maximum(1.0)?.sqrt()?)?;
        let tower = |side: usize| {
            let embedded = bounded.narrow(0, side * count * names[0], count * names[side])?.reshape((count, ()))?;
            let numbers = Tensor::from_iter(of(&inputs.numbers[side], numbers[side], rows), found.device())?;
            let x = Tensor::cat(&[embedded, numbers.reshape((count, ()))?], 1)?.contiguous()?;
            self.through(&self.towers[side], x, dropout.at(side as u32), statistics)
        };
        let (user, item) = (tower(0)?, tower(1)?);
        // A leaky ReLU with the slope −1 is the absolute value.
        let apart = layers::leaky_relu(&self.backend, &(&user - &item)?, -1.0, Dropout::default())?;
        let joined = Tensor::cat(&[&user, &item, &apart, &(&user * &item)?], 1)?.contiguous()?;
        let hidden = self.through(&self.top, joined, dropout.at(2), statistics)?;
        Ok(Pass { logs: log_softmax(&self.output.forward(&hidden)?, 1)?, hidden, squares: squares.sum_all()? })
    }

    /// The chance of each outcome.
    pub fn predict(&self, inputs: &FitInputs) -> Result<Vec<[f32; OUTCOMES]>> {
        let chances = |rows: &[u32]| {
            let logs = self.forward(inputs, rows, Dropout::default(), Statistics::Running)?.logs;
            Ok(logs.exp()?.flatten_all()?.to_vec1::<f32>()?)
        };
        let all = Vec::from_iter(0..inputs.count as u32)
            .par_chunks(INFERENCE_ROWS)
            .map(chances)
            .collect::<Result<Vec<_>>>()?;
        Ok(all.concat().as_chunks().0.into())
    }
}
