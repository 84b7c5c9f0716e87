//! Training a listing encoder to pull a product's listings together.

use std::collections::BTreeMap;

use candle_core::Tensor;
use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{ListingEncoder, listing_encoder::Inputs};
use crate::{
    Result, Rows,
    training::{Objective, losses::supervised_contrastive},
};

/// Listings with their products. Those without one take no part.
#[derive(Clone, Copy)]
pub struct Labelled<'a> {
    pub features: Rows<'a>,
    pub products: &'a [Option<u32>],
}

impl Labelled<'_> {
    /// Products in random order, each one's listings together, so that twins share a batch.
    /// The batches are of equal size, at most `size`: a last small one would give a noisy step.
    fn batches(&self, size: usize, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        let mut members: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for (row, product) in (0..).zip(self.products) {
            product.iter().for_each(|product| members.entry(*product).or_default().push(row));
        }
        let mut products: Vec<_> = members.into_values().collect();
        products.shuffle(rng);
        let rows = products.concat();
        rows.chunks(rows.len().div_ceil(rows.len().div_ceil(size).max(1)).max(1)).map(<[u32]>::to_vec).collect()
    }
}

pub struct Contrastive<'a> {
    encoder: &'a ListingEncoder,
    train: (Labelled<'a>, Inputs<'a>),
    val: (Labelled<'a>, Inputs<'a>),
    batch_size: usize,
    temperature: f32,
}

impl<'a> Contrastive<'a> {
    pub fn new(
        encoder: &'a ListingEncoder,
        [train, val]: [Labelled<'a>; 2],
        batch_size: usize,
        temperature: f32,
    ) -> Result<Self> {
        let place = |listings: Labelled<'a>| encoder.inputs(listings.features, true).map(|inputs| (listings, inputs));
        Ok(Self { encoder, train: place(train)?, val: place(val)?, batch_size, temperature })
    }

    fn loss_on(&self, (listings, inputs): &(Labelled, Inputs), rows: &[u32], noise: Option<u32>) -> Result<Tensor> {
        let (vectors, _) = self.encoder.forward(inputs, rows, noise)?;
        let vectors = if noise.is_some() { vectors } else { vectors.detach() };
        let labels: Vec<u32> = rows.iter().filter_map(|row| listings.products[*row as usize]).collect();
        supervised_contrastive(&self.encoder.backend, &vectors, &labels, self.temperature)
    }
}

impl Objective for Contrastive<'_> {
    fn batches(&self, rng: &mut ChaCha8Rng) -> Vec<Vec<u32>> {
        self.train.0.batches(self.batch_size, rng)
    }

    fn loss(&self, batch: &[u32], noise: u32) -> Result<Tensor> {
        self.loss_on(&self.train, batch, Some(noise))
    }

    /// On the same batches every time, so that epochs can be compared.
    fn validation_loss(&self) -> Result<Option<f32>> {
        let batches = self.val.0.batches(self.batch_size, &mut ChaCha8Rng::seed_from_u64(0));
        let total: f32 = batches
            .iter()
            .map(|rows| Ok(self.loss_on(&self.val, rows, None)?.to_scalar::<f32>()?))
            .sum::<Result<_>>()?;
        // Exactly zero means that no listing had a twin.
        Ok((total != 0.0).then(|| total / batches.len() as f32))
    }
}
