//! Each sentence's nearest others by cosine: an exact search, in blocks of queries.

use serde_json::{Value, json};
use twinset_common::{Artifact, Failure, Task, TaskContext};
use twinset_toolkit::{
    neighbours::{Index, Recall},
    npy,
};

use crate::compute;

pub const KIND: &str = "find-neighbours";
const VERSION: u32 = 1;
const BLOCK: usize = 8192;

/// For each sentence the rows and cosines of its neighbours, the nearest first.
pub type Neighbours = Vec<Vec<(u32, f32)>>;

pub fn tasks(vectors: Artifact, count: usize, k: usize) -> impl Iterator<Item = Task> {
    let task = move |first: usize| {
        Task::new(KIND, VERSION, json!([first, count.min(first + BLOCK), k])).input("vectors", vectors)
    };
    (0..count).step_by(BLOCK).map(move |first| task(first).near(vectors.digest).followed_by(3))
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let [first, end, k]: [usize; 3] = context.task().params()?;
    let shared = context.warm(json!(context.task().inputs), || {
        let mut vectors = npy::read_matrix(&context.read("vectors")?)?;
        vectors.values.chunks_exact_mut(vectors.width).for_each(compute::make_unit);
        Ok((Index::new(&vectors, 0, Recall::Exact, &compute::packed), vectors))
    })?;
    let (index, queries) = (&shared.0, shared.1.select(first as u32..end as u32));
    let found = index.nearest(&queries, k, |query, other| first + query != other, || context.progress(0.0))?;
    let plain = found.iter().map(|near| near.iter().map(|other| (other.row, other.similarity)).collect());
    context.write_value("neighbours", &Neighbours::from_iter(plain)).map(|()| json!({ "rows": end - first }))
}

/// All blocks of a part.
pub fn read(context: &dyn TaskContext, part: &str) -> Result<Neighbours, Failure> {
    let blocks = (0..).map(|at| format!("{part}/{at}")).take_while(|name| context.task().inputs.contains_key(name));
    Ok(blocks.map(|name| context.read_value(&name)).collect::<Result<Vec<Neighbours>, _>>()?.concat())
}
