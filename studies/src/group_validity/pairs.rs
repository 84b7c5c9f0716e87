//! The second half of `attention`: mining pairs, and training the classifier that judges one.

use rand::{
    SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use twinset_common::{Failure, TaskContext};
use twinset_models::{
    heads::{ClassifierConfig, Examples, PairClassifier, PairObjective},
    kernels::dot,
    training::{Parameters, Schedule, fit},
};
use twinset_toolkit::npy::Matrix;

use super::{
    data::{self, Member, Modality, Products, Side},
    encoder::{self, Trained},
    names::Part,
    settings::PairSettings,
    side::{EncodedSide, SideEncoding},
};
use crate::compute::{self, Supervised};

pub const KIND: &str = "train-pair-classifier";
pub const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub seed: u32,
    pub modalities: Vec<Modality>,
    pub with_market: bool,
    pub settings: PairSettings,
}

/// `pairs.json`.
#[derive(Serialize, Deserialize)]
pub struct Description {
    pub network: ClassifierConfig,
    pub side: SideEncoding,
}

/// Pairs of listings, as the classifier sees them. The lists are kept part by part.
pub struct PairFeatures<'a> {
    pub vectors: &'a [Matrix],
    pub sides: &'a [Vec<EncodedSide>],
    pub encoding: &'a SideEncoding,
    pub pairs: &'a [[Member; 2]],
}

impl Examples for PairFeatures<'_> {
    fn count(&self) -> usize {
        self.pairs.len()
    }

    fn append_features(&self, example: usize, out: &mut Vec<f32>) {
        let [a, b] = self.pairs[example];
        let [u, v] = [a, b].map(|member| self.vectors[member.part as usize].row(member.row as usize));
        out.extend(u.iter().zip(v).map(|(u, v)| (u - v).abs()));
        out.extend(u.iter().zip(v).map(|(u, v)| u * v));
        out.push(dot(u, v));
        self.encoding.append_pair(a.of(self.sides), b.of(self.sides), out);
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { seed, modalities, with_market, settings } = context.task().params()?;
    let (products, sides): (Vec<Products>, Vec<Vec<Side>>) =
        (data::read_parts(context, "products")?, data::read_parts(context, "side")?);
    let (encoder, encoding) = (Trained::read(context)?, SideEncoding::fit(&sides[Part::Train as usize], with_market));
    // Not the encoder's seed, or the two networks would start from the same numbers.
    let seed = u64::from(seed) + (1 << 32);
    let mut rng = ChaCha8Rng::seed_from_u64(!seed);
    let (mut vectors, mut encoded, mut pairs, mut matches) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for part in [Part::Train, Part::Val] {
        let (at, (unit_vectors, _)) = (part as usize, encoder.encode(context, part, &modalities)?);
        let mined = mine(
            context,
            &unit_vectors,
            &products[at],
            Mining { neighbours: settings.neighbours, random: settings.random, most_listings: usize::MAX },
            &mut rng,
        )?;
        matches.push(
            mined.iter().map(|[a, b]| products[at][*a as usize] == products[at][*b as usize]).collect::<Vec<_>>(),
        );
        pairs.push(mined.into_iter().map(|rows| rows.map(|row| Member { part, row })).collect::<Vec<_>>());
        encoded.push(encoding.encode(&sides[at], part == Part::Train));
        vectors.push(unit_vectors);
    }
    let [train, val] =
        [0, 1].map(|at| PairFeatures { vectors: &vectors, sides: &encoded, encoding: &encoding, pairs: &pairs[at] });
    let mut first = Vec::new();
    train.append_features(0, &mut first);
    let network = ClassifierConfig { inputs: first.len(), hidden: settings.hidden, dropout: settings.dropout };
    let mut parameters = Parameters::seeded(compute::backend(context)?, seed);
    let classifier = PairClassifier::new(network, &mut parameters)?;
    let objective = PairObjective::new(&classifier, [(&train, &matches[0]), (&val, &matches[1])], settings.batch_size)?;
    let PairSettings { epochs, patience, learning_rate, weight_decay, .. } = settings;
    let schedule = Schedule { epochs, patience: (patience > 0).then_some(patience), learning_rate, weight_decay };
    let curve = fit(&parameters, &objective, schedule, seed, &Supervised(context))?;
    drop(objective);
    encoder::write_model(context, "pairs", &Description { network, side: encoding }, &parameters, &curve)
}

#[derive(Clone, Copy)]
pub struct Mining {
    pub neighbours: usize,
    pub random: usize,
    /// Whole products are drawn until they have this many.
    pub most_listings: usize,
}

/// Labelled listings with their nearest neighbours, with one twin, and with some at random: the
/// classifier must learn on the whole range of likeness that it will meet.
pub fn mine(
    context: &dyn TaskContext,
    vectors: &Matrix,
    products: &Products,
    Mining { neighbours, random, most_listings }: Mining,
    rng: &mut ChaCha8Rng,
) -> Result<Vec<[u32; 2]>, Failure> {
    let mut labelled: Vec<u32> = (0..products.len() as u32).filter(|row| products[*row as usize].is_some()).collect();
    labelled.shuffle(rng);
    labelled.sort_by_key(|row| products[*row as usize]);
    let mut by_product = Vec::from_iter(labelled.chunk_by(|a, b| products[*a as usize] == products[*b as usize]));
    if most_listings < labelled.len() {
        by_product.shuffle(rng);
    }
    let rows = Vec::from_iter(by_product.concat().into_iter().take(most_listings));
    let allowed = |query: usize, other: usize| rows[query] as usize != other && products[other].is_some();
    let near = compute::nearest(context, &vectors.select(rows.iter().copied()), vectors, neighbours, allowed)?;
    let mut pairs: Vec<[u32; 2]> = rows.windows(2).map(|next| [next[0], next[1]]).collect();
    for (row, near) in rows.iter().zip(near) {
        let others = near.iter().map(|near| &near.row).chain((0..random).filter_map(|_| labelled.choose(rng)));
        pairs.extend(others.filter(|other| *other != row).map(|other| [*row, *other]));
    }
    pairs.iter_mut().for_each(|pair| pair.sort_unstable());
    pairs.sort_unstable();
    pairs.dedup();
    Ok(pairs)
}
