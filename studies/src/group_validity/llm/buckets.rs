//! Sorting the test groups into 256 buckets by their content.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};
use twinset_common::{Digest, Failure, TaskContext};

use super::{CARDS, prompt::Card};
use crate::group_validity::{
    data::Group,
    names::{GroupSet, Split},
};

pub const KIND: &str = "sort-llm-groups";
pub const VERSION: u32 = 1;

/// Each group with the hash of its content.
pub type Bucket = Vec<(Digest, Vec<Card>)>;

pub struct Sorted {
    pub buckets: BTreeMap<u8, Bucket>,
    /// Split by split, each group's hash. Groups that read the same are asked about once.
    order: Vec<Vec<Digest>>,
}

pub fn sort(cards: &[Card], splits: &[Vec<Group>]) -> Sorted {
    let (mut buckets, mut seen) = (BTreeMap::<u8, Bucket>::new(), HashSet::new());
    let mut place = |group: &Group| {
        let group: Vec<Card> = group.iter().map(|member| cards[member.row as usize].clone()).collect();
        let digest = Digest::of_json(json!(group));
        if seen.insert(digest) {
            buckets.entry(digest.as_bytes()[0]).or_default().push((digest, group));
        }
        digest
    };
    let order = splits.iter().map(|groups| groups.iter().map(&mut place).collect()).collect();
    Sorted { buckets, order }
}

/// The summary lists each bucket with its number of groups.
pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let members = |split| context.read_value(&format!("members/{}", GroupSet::test(split)));
    let splits = context.task().params::<Vec<Split>>()?.into_iter().map(members).collect::<Result<Vec<_>, _>>()?;
    let Sorted { buckets, order } = sort(&context.read_value::<Vec<Card>>(CARDS)?, &splits);
    buckets.iter().try_for_each(|(bucket, groups)| context.write_value(&bucket.to_string(), groups))?;
    context.write_value("order", &order)?;
    Ok(buckets.iter().map(|(bucket, groups)| json!([bucket, groups.len()])).collect())
}
