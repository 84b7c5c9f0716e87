//! What joins a task to the numerical code: its device, its checkpoints, and views of matrices.

use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use serde::{Serialize, de::DeserializeOwned};
use twinset_common::{Failure, Resource, TaskContext};
pub use twinset_models::kernels::make_unit;
use twinset_models::{
    Backend, Rows,
    kernels::{Isa, Operand, Panels},
    training::Supervisor,
};
use twinset_toolkit::{
    neighbours::{Index, Neighbour, Packed, Recall},
    npy::Matrix,
};

pub fn backend(context: &dyn TaskContext) -> Result<Backend, Failure> {
    match context.task().needs {
        Resource::Gpu => Backend::gpu().map_err(|error| Failure::Transient(error.to_string())),
        Resource::Cpu | Resource::Llm | Resource::Endpoint => Ok(Backend::Fused),
    }
}

pub fn rows(matrix: &Matrix) -> Rows<'_> {
    Rows { values: &matrix.values, width: matrix.width }
}

/// Loads the model of a [`Model::task`](crate::embedding::Model::task) once for all of a worker's tasks.
pub fn warm_model<T: Send + Sync + 'static>(
    context: &dyn TaskContext,
    load: impl Fn() -> Result<T, Failure>,
) -> Result<Arc<T>, Failure> {
    context.warm(serde_json::json!((context.task().hints.affinity, context.task().needs)), load)
}

/// Prepares one side of many products.
pub fn packed(candidates: &Matrix) -> Packed {
    let packed = Panels::from_rows(Isa::current(), rows(candidates));
    Box::new(move |queries| Operand::from_rows(Isa::current(), rows(queries)).times(&packed))
}

/// Maps `0..count` on all cores, keeps the lease alive meanwhile, and stops when the task should.
/// `scratch` makes what one thread reuses.
pub fn each<S, T: Send>(
    context: &dyn TaskContext,
    count: usize,
    scratch: impl Fn() -> S + Sync + Send,
    work: impl Fn(&mut S, usize) -> T + Sync + Send,
) -> Result<Vec<T>, Failure> {
    const AT_ONCE: usize = 1 << 15;
    let mut all = Vec::with_capacity(count);
    for first in (0..count).step_by(AT_ONCE) {
        context.progress(0.0)?;
        all.par_extend((first..count.min(first + AT_ONCE)).into_par_iter().with_min_len(256).map_init(&scratch, &work));
    }
    Ok(all)
}

/// For each query, the `k` allowed candidates with the largest dot product; see [`Recall::High`].
pub fn nearest(
    context: &dyn TaskContext,
    queries: &Matrix,
    candidates: &Matrix,
    k: usize,
    allowed: impl Fn(usize, usize) -> bool + Sync,
) -> Result<Vec<Vec<Neighbour>>, Failure> {
    Index::new(candidates, queries.rows(), Recall::High, &packed).nearest(queries, k, allowed, || context.progress(0.0))
}

/// Lends a task's checkpoints to the training loop.
pub struct Supervised<'a>(pub &'a dyn TaskContext);

impl Supervisor for Supervised<'_> {
    type Error = Failure;

    fn progress(&self, fraction: f32) -> Result<(), Failure> {
        self.0.progress(fraction)
    }

    fn wants_checkpoint(&self) -> bool {
        self.0.wants_checkpoint()
    }

    fn save_checkpoint(&self, step: u64, state: Vec<u8>) -> Result<(), Failure> {
        self.0.save_checkpoint(step, state)
    }

    fn last_checkpoint(&self) -> Result<Option<Bytes>, Failure> {
        self.0.last_checkpoint()
    }
}

/// Checkpoints for a task that takes its long steps in a fixed order: those that an earlier attempt finished are read back.
pub struct Steps<'a> {
    pub context: &'a dyn TaskContext,
    results: Vec<Vec<u8>>,
    taken: usize,
    saved: usize,
}

impl<'a> Steps<'a> {
    pub fn resume(context: &'a dyn TaskContext) -> Result<Self, Failure> {
        let results: Vec<_> =
            context.last_checkpoint()?.map_or(Ok(Vec::new()), |saved| postcard::from_bytes(&saved))?;
        Ok(Self { context, taken: 0, saved: results.len(), results })
    }

    pub fn take<T: Serialize + DeserializeOwned>(
        &mut self,
        step: impl FnOnce() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.taken += 1;
        if let Some(result) = self.results.get(self.taken - 1) {
            return Ok(postcard::from_bytes(result)?);
        }
        let result = step();
        self.results.extend(result.as_ref().ok().map(postcard::to_vec).transpose()?);
        if self.results.len() > self.saved && (result.is_err() || self.context.wants_checkpoint()) {
            self.saved = self.results.len();
            self.context.save_checkpoint(self.saved as u64, postcard::to_vec(&self.results)?)?;
        }
        result
    }
}
