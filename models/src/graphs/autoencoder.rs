//! The variational side task: from its nodes' states, a graph's edges and their features should be recoverable.

use candle_core::Tensor;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{GraphShape, network::Pass};
use crate::{
    Backend, Result,
    heads::dense::{Dense, Parts},
    training::{Parameters, SparseRows, losses::binary_cross_entropy},
};

const LATENT: usize = 8;
/// A step looks at this many edges for each graph, and as many other pairs of nodes.
const SAMPLES: usize = 4;

pub(super) struct Autoencoder {
    encoder: Dense,
    decoder: Dense,
}

/// The losses for adjacency, for edge features, and the divergence from a standard normal.
///
/// `moments` is `[3 × samples, 2 × latent]`, the means and then the log-variances of the edges' sources, of their
/// targets, and of other nodes. `noise` draws from them, and `decode` maps a pair's product to its `features`.
pub fn autoencoder_losses(
    [moments, noise, features]: [&Tensor; 3],
    decode: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<[Tensor; 3]> {
    let (samples, latent) = (features.dim(0)?, noise.dim(1)?);
    let (mean, log_variance) = (moments.narrow(1, 0, latent)?, moments.narrow(1, latent, latent)?.clamp(-10.0, 10.0)?);
    let z = (&mean + ((&log_variance * 0.5)?.exp()? * noise)?)?;
    let with_source = |first: usize| z.narrow(0, 0, samples)? * z.narrow(0, first, samples)?;
    let (joined, apart) = (with_source(samples)?, with_source(2 * samples)?);
    let is_edge = Tensor::from_iter((0..2 * samples).map(|pair| f32::from(pair < samples)), z.device())?;
    Ok([
        binary_cross_entropy(&Tensor::cat(&[&joined, &apart], 0)?.sum(1)?, &is_edge)?,
        (decode(&joined)? - features)?.sqr()?.mean_all()?,
        ((mean.sqr()? + log_variance.exp()?)? - log_variance)?.mean_all()?.affine(0.5, -0.5)?,
    ])
}

impl Autoencoder {
    pub fn new(shape: &GraphShape, parameters: &mut Parameters) -> Result<Self> {
        Ok(Self {
            encoder: Dense::new(parameters, "moments", shape.hidden, 2 * LATENT, Parts::WeightAndBias)?,
            decoder: Dense::new(parameters, "decoder", LATENT, shape.edge_features, Parts::WeightAndBias)?,
        })
    }

    /// The weighted sum of [`autoencoder_losses`], on a sample: no matrix of all pairs of nodes is ever made.
    pub fn loss(&self, backend: &Backend, pass: &Pass, depth: usize, weights: [f32; 3], seed: u32) -> Result<Tensor> {
        let (edges, members, device) = (&pass.batch.edges, &pass.batch.members, backend.device());
        let (mut rng, samples) = (ChaCha8Rng::seed_from_u64(seed.into()), SAMPLES * members.len());
        let (mut nodes, mut features) = ([const { Vec::new() }; 3], Vec::new());
        for _ in 0..samples {
            let edge = rng.random_range(0..edges.ends.len().max(1));
            let [source, target] = edges.ends.get(edge).copied().unwrap_or_default();
            let other = rng.random_range(members[members.partition_point(|nodes| nodes.end <= source)].clone());
            nodes.iter_mut().zip([source, target, other]).for_each(|(nodes, node)| nodes.push(node));
            features.extend((0..depth).map(|at| edges.features.get(edge * depth + at).copied().unwrap_or_default()));
        }
        let normal =
            |_| (-2.0 * (1.0 - rng.random::<f32>()).ln()).sqrt() * (std::f32::consts::TAU * rng.random::<f32>()).cos();
        let noise = Tensor::from_vec((0..3 * samples * LATENT).map(normal).collect(), (3 * samples, LATENT), device)?;
        let moments = self.encoder.forward(&SparseRows::picking(nodes.concat()).times(backend, &pass.states)?)?;
        let features = Tensor::from_vec(features, (samples, depth), device)?;
        let losses = autoencoder_losses([&moments, &noise, &features], |pairs| self.decoder.forward(pairs))?;
        // Without an edge there is nothing to recover.
        let weights = weights.map(|weight| if edges.ends.is_empty() { 0.0 } else { weight });
        Ok((Tensor::stack(&losses, 0)? * Tensor::new(&weights, device)?)?.sum_all()?)
    }
}
