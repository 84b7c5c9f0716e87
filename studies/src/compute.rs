//! What joins a task to the numerical code: its device, its checkpoints, and views of matrices.

use bytes::Bytes;
use twinset_common::{Failure, Resource, TaskContext};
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

/// For each query, the `k` allowed candidates with the largest dot product; see [`Recall::High`].
pub fn nearest(
    context: &dyn TaskContext,
    queries: &Matrix,
    candidates: &Matrix,
    k: usize,
    allowed: impl Fn(usize, usize) -> bool + Sync,
) -> Result<Vec<Vec<Neighbour>>, Failure> {
    let pack = |candidates: &Matrix| -> Packed {
        let packed = Panels::from_rows(Isa::current(), rows(candidates));
        Box::new(move |queries| Operand::from_rows(Isa::current(), rows(queries)).times(&packed))
    };
    Index::new(candidates, queries.rows(), Recall::High, &pack).nearest(queries, k, allowed, || context.progress(0.0))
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
