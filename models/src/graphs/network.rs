//! The classifier: message passing beside a linear model of subtrees. Its answer is the mean of the two.

use candle_core::Tensor;
use candle_nn::ops::softmax;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    Batch, Graph,
    autoencoder::Autoencoder,
    messages::{SLOPE, pass_messages, pool},
    subtrees::BUCKETS,
};
use crate::{
    Backend, Result,
    heads::dense::{Dense, Parts},
    training::{
        Parameters, SparseRows,
        layers::{self, Dropout},
    },
};

/// Weights that are multiplied by this learn that much faster than the rest.
pub(super) const HASTE: f64 = 5.0;
/// On a CPU, graphs pass through together until they have about this many nodes and edges.
const CHUNK: usize = 3500;
const GPU_CHUNK: usize = 1 << 19;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GraphShape {
    pub node_features: usize,
    pub edge_features: usize,
    pub classes: usize,
    pub layers: usize,
    pub hidden: usize,
    pub subtrees: bool,
}

pub struct GraphNet {
    pub(super) backend: Backend,
    pub(super) shape: GraphShape,
    input: Dense,
    /// What mixes an edge's features into its message, and what updates a node.
    layers: Vec<(Tensor, Dense)>,
    output: Dense,
    pub(super) subtrees: Option<Tensor>,
    pub(super) autoencoder: Autoencoder,
}

pub(super) struct Pass {
    pub batch: Batch,
    pub states: Tensor,
    pub embeddings: Tensor,
    /// `[graphs, classes]`: the network's, and then any of the subtrees.
    pub logits: Vec<Tensor>,
}

impl Pass {
    pub fn chances(&self) -> Result<Vec<Vec<f32>>> {
        let each = self.logits.iter().map(|logits| softmax(&logits.detach(), 1));
        Ok(Tensor::stack(&each.collect::<Result<Vec<_>, _>>()?, 0)?.mean(0)?.to_vec2()?)
    }
}

impl GraphNet {
    pub fn new(shape: &GraphShape, parameters: &mut Parameters) -> Result<Self> {
        let GraphShape { node_features, edge_features, classes, hidden, .. } = *shape;
        let input = Dense::new(parameters, "input", node_features, hidden, Parts::WeightAndBias)?;
        let layer = |at: usize| {
            let spread = 1.0 / (edge_features as f32).sqrt();
            let mixing = parameters.get(format!("layers.{at}.mixing"), &[edge_features, hidden], 0.0, spread)?;
            Ok((mixing, Dense::new(parameters, &format!("layers.{at}.update"), hidden, hidden, Parts::WeightAndBias)?))
        };
        Ok(Self {
            layers: (0..shape.layers).map(layer).collect::<Result<_>>()?,
            backend: parameters.backend.clone(),
            shape: shape.clone(),
            input,
            output: Dense::new(parameters, "output", 2 * hidden, classes, Parts::WeightAndBias)?,
            // The last row is the bias.
            subtrees: shape
                .subtrees
                .then(|| parameters.get("subtrees".into(), &[BUCKETS + 1, classes], 0.0, 0.0))
                .transpose()?,
            autoencoder: Autoencoder::new(shape, parameters)?,
        })
    }

    pub(super) fn forward(&self, graphs: &[&Graph], dropout: Dropout) -> Result<Pass> {
        let (batch, backend) = (Batch::of(graphs), &self.backend);
        let x = Tensor::from_slice(&batch.node_features, (batch.nodes(), self.shape.node_features), backend.device())?;
        let mut states = self.input.forward(&x)?;
        for ((mixing, update), at) in self.layers.iter().zip(1..) {
            let heard = pass_messages(backend, &batch, &states, mixing)?;
            states = layers::leaky_relu(backend, &update.forward(&heard)?, SLOPE, dropout.at(at))?;
        }
        let embeddings = pool(backend, &batch, &states)?;
        let mut logits = vec![self.output.forward(&layers::dropout(backend, &embeddings, dropout.at(0))?)?];
        if let Some(table) = &self.subtrees {
            let bags = graphs.iter().map(|graph| {
                let buckets = graph.subtrees.iter().map(|bucket| u32::from(*bucket));
                buckets.chain([BUCKETS as u32]).map(|bucket| (bucket, HASTE as f32))
            });
            logits.push(SparseRows::from_iter(bags).times(backend, table)?);
        }
        Ok(Pass { batch, states, embeddings, logits })
    }

    /// An even number of runs of about equal size, or one. They follow from the data alone.
    pub(super) fn chunks<'a>(&self, graphs: &'a [&'a Graph]) -> Vec<&'a [&'a Graph]> {
        let size = |graph: &&Graph| graph.nodes as usize + graph.edges.len();
        let total: usize = graphs.iter().map(size).sum();
        // Each chunk has its own gradient of the subtrees' table, which large graphs take few chunks to pay for.
        let most = if self.backend.device().is_cuda() { GPU_CHUNK } else { CHUNK.max(8 * total / graphs.len().max(1)) };
        let (count, mut passed) = (if total <= most { 1 } else { total.div_ceil(most).next_multiple_of(2) }, 0);
        let is_one_run = |graph: &&Graph, _: &&Graph| {
            passed += size(graph);
            (passed - size(graph)) * count / total == passed * count / total
        };
        graphs.chunk_by(is_one_run).collect()
    }

    /// Maps the graphs a chunk at a time, on all cores and without dropout.
    pub(super) fn map<T: Send>(
        &self,
        graphs: &[&Graph],
        work: impl Fn(&[&Graph], Pass) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        // A GPU holds one chunk at a time.
        let run = if self.backend.device().is_cuda() { usize::MAX } else { 1 };
        let each = self
            .chunks(graphs)
            .into_par_iter()
            .with_min_len(run)
            .map(|graphs| work(graphs, self.forward(graphs, Dropout::default())?));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// For each graph, the chance of each true class.
    pub fn predict(&self, graphs: &[&Graph]) -> Result<Vec<Vec<f32>>> {
        self.map(graphs, |_, pass| pass.chances())
    }
}
