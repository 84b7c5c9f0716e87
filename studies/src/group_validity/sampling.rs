//! Sampling the groups that a catalog has no file for.
//!
//! A group starts from one listing and adds listings of other products. In a positive group, the
//! last of them gives way to a second listing of the first one's product.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rand::{
    SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twinset_common::{Digest, Failure, TaskContext};
use twinset_toolkit::neighbours::Neighbour;

use super::{
    data::{self, Group, Member, Modality, Products},
    names::{GroupSet, Split},
};
use crate::compute;

pub const KIND: &str = "sample-groups";
pub const VERSION: u32 = 2;
/// How many nearest listings to search for four of different products.
const NEIGHBOURS: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Params {
    pub set: GroupSet,
    pub count: usize,
    pub positive_share: f64,
    /// What makes listings near, for hard groups.
    pub nearness: Option<Modality>,
    /// How many to keep. They are the first of the same `count` groups.
    pub kept: Option<usize>,
}

/// Listings that may share a group, as a list of products: all of them, or a department's.
type Shelf = Vec<Vec<Member>>;

/// The labelled listings that a set's groups are drawn from.
pub struct Pool {
    shelves: Vec<Shelf>,
    /// The listings that a negative and a positive group can start from, with their shelf and product.
    starts: [Vec<(Member, usize, usize)>; 2],
}

impl Pool {
    /// Fails with the reason why the catalog cannot have such groups.
    pub fn new(set: GroupSet, products: &[Products], departments: &[Vec<Vec<String>>]) -> Result<Self, String> {
        let (size, everything) = (set.split.size(), vec![String::new()]);
        let mut shelves: BTreeMap<&str, BTreeMap<_, Vec<Member>>> = BTreeMap::new();
        for &part in set.part.pool() {
            for (row, product) in (0..).zip(&products[part as usize]).filter(|(_, product)| product.is_some()) {
                let member = Member { part, row };
                for shelf in if set.split == Split::Category { member.of(departments) } else { &everything } {
                    shelves.entry(shelf).or_default().entry((part, product)).or_default().push(member);
                }
            }
        }
        let has_any = !shelves.is_empty();
        let shelves: Vec<Shelf> = shelves
            .into_values()
            .filter(|shelf| shelf.len() >= size)
            .map(|shelf| shelf.into_values().collect())
            .collect();
        let starts = [1, 2].map(|fewest| {
            let products = shelves.iter().enumerate().flat_map(|(shelf, products)| {
                products.iter().enumerate().map(move |(product, members)| (shelf, product, members))
            });
            let usable = products.filter(|(.., members)| members.len() >= fewest);
            usable
                .flat_map(|(shelf, product, members)| members.iter().map(move |member| (*member, shelf, product)))
                .collect::<Vec<_>>()
        });
        let (part, in_one) = (set.part, if set.split == Split::Category { " in any one department" } else { "" });
        match starts.each_ref().map(Vec::is_empty) {
            [true, _] if !has_any && set.split == Split::Category => {
                Err(format!("no labelled {part} listing has a department"))
            }
            [true, _] => Err(format!(
                "there is no {set}.csv, and the {part} listings have fewer than {size} labelled products{in_one}"
            )),
            [_, true] => Err(format!("there is no {set}.csv, and no {part} product has two listings{in_one}")),
            _ => Ok(Self { shelves, starts }),
        }
    }
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let Params { set, count, positive_share, nearness, kept } = context.task().params()?;
    let products: Vec<Products> = data::read_parts(context, "products")?;
    let pool = Pool::new(set, &products, &data::read_parts(context, "departments")?).map_err(Failure::Permanent)?;
    let mut rng = ChaCha8Rng::seed_from_u64(Digest::of(set.to_string()).to_u64());
    let positives = ((count as f64 * positive_share).round() as usize).clamp(1, count - 1);
    let mut labels: Vec<bool> = (0..count).map(|at| at < positives).collect();
    labels.shuffle(&mut rng);
    let starts: Vec<_> =
        labels.iter().filter_map(|label| pool.starts[usize::from(*label)].choose(&mut rng).copied()).collect();
    let near = match nearness {
        Some(modality) => {
            nearest(context, set, modality, starts.iter().map(|(first, ..)| *first).collect(), &products)?
        }
        None => BTreeMap::new(),
    };

    let (size, mut groups) = (set.split.size(), Vec::new());
    for ((first, shelf, product), positive) in starts.into_iter().zip(&labels) {
        let shelf = &pool.shelves[shelf];
        // `size` different products are enough to fill the group, whichever are in it already.
        let at_random: Vec<&Vec<Member>> = shelf.sample(&mut rng, size).collect();
        let at_random: Vec<Member> =
            at_random.into_iter().filter_map(|members| members.choose(&mut rng).copied()).collect();
        let candidates = [first].into_iter().chain(near.get(&first).into_iter().flatten().copied()).chain(at_random);
        let mut taken = HashSet::new();
        let mut group: Group =
            candidates.filter(|member| taken.insert((member.part, *member.of(&products)))).take(size).collect();
        if *positive {
            group[size - 1] = shelf[product].sample(&mut rng, 2).copied().find(|twin| *twin != first).unwrap_or(first);
        }
        group.shuffle(&mut rng);
        groups.push(group);
    }
    groups.truncate(kept.unwrap_or(count));
    labels.truncate(groups.len());
    context.write_value("members", &groups)?;
    context.write_value("labels", &labels)?;
    Ok(json!({ "groups": count, "positive": positives }))
}

/// Each listing's nearest labelled listings of other products.
fn nearest(
    context: &dyn TaskContext,
    set: GroupSet,
    modality: Modality,
    listings: BTreeSet<Member>,
    products: &[Products],
) -> Result<BTreeMap<Member, Vec<Member>>, Failure> {
    let (vectors, products) = (data::features(context, set.part, &[modality])?, &products[set.part as usize]);
    let rows: Vec<usize> = listings.iter().map(|member| member.row as usize).collect();
    let queries = vectors.select(listings.iter().map(|member| member.row));
    let allowed =
        |query: usize, candidate: usize| products[candidate].is_some() && products[candidate] != products[rows[query]];
    let found = compute::nearest(context, &queries, &vectors, NEIGHBOURS, allowed)?;
    let members =
        |near: Vec<Neighbour>| near.into_iter().map(|near| Member { part: set.part, row: near.row }).collect();
    Ok(listings.into_iter().zip(found.into_iter().map(members)).collect())
}
