//! One round of messages, and the pooling that follows the last.

use candle_core::{Result, Tensor};

use super::{Batch, batch::Edges};
use crate::{
    Backend, Rows,
    kernels::Isa,
    ops::View,
    training::{
        SparseRows,
        attach::attach,
        layers::{self, Dropout},
    },
};

pub(super) const SLOPE: f32 = 0.15;
/// The kernel keeps this many columns of a message in registers.
const LANES: usize = 32;

/// Each node's state, plus `leaky(source's state + edge's features · mixing)` for every edge that leads to it.
pub fn pass_messages(backend: &Backend, batch: &Batch, states: &Tensor, mixing: &Tensor) -> Result<Tensor> {
    let (edges, (depth, width)) = (batch.edges.clone(), mixing.dims2()?);
    if edges.ends.is_empty() {
        return states.broadcast_add(&(mixing.sum(0)? * mixing.zeros_like()?.sum(0)?)?);
    }
    if matches!(backend, Backend::Plain(_)) || !width.is_multiple_of(LANES) {
        let ends = |end: usize| SparseRows::picking(edges.ends.iter().map(|ends| ends[end]));
        let features = Tensor::from_slice(&edges.features, (edges.ends.len(), depth), states.device())?;
        let sent = (ends(0).times(backend, states)? + features.matmul(mixing)?)?;
        let sent = layers::leaky_relu(backend, &sent, SLOPE, Dropout::default())?;
        return states + ends(1).transposed(batch.nodes()).times(backend, &sent)?;
    }
    // No message is kept: the backward pass works each out again.
    let (values, mut sums) = (View::of(states)?, View::of(states)?.to_vec());
    each_message(
        &edges,
        [values.rows(), View::of(mixing)?.rows()],
        #[inline(always)]
        |[_, target], _, column, sent| {
            for (sum, sent) in sums[target * width + column..][..LANES].iter_mut().zip(sent) {
                *sum += if sent > 0.0 { sent } else { sent * SLOPE };
            }
        },
    );
    attach([states, mixing, mixing], sums, states.shape(), move |[states, mixing, _], _, gradient| {
        let (gradient, mut of_states, mut of_mixing) = (&*gradient, gradient.to_vec(), vec![0.0; mixing.len()]);
        each_message(
            &edges,
            [states.rows(), mixing.rows()],
            #[inline(always)]
            |[source, target], features, column, mut slopes| {
                for (slope, gradient) in slopes.iter_mut().zip(&gradient[target * width + column..][..LANES]) {
                    *slope = gradient * if *slope > 0.0 { 1.0 } else { SLOPE };
                }
                add(&mut of_states[source * width + column..], 1.0, &slopes);
                for (at, feature) in features.iter().enumerate() {
                    add(&mut of_mixing[at * width + column..], *feature, &slopes);
                }
            },
        );
        [Some(of_states), Some(of_mixing), None]
    })
}

#[inline(always)]
fn add(sums: &mut [f32], factor: f32, values: &[f32]) {
    for (sum, value) in sums[..LANES].iter_mut().zip(&values[..LANES]) {
        *sum = value.mul_add(factor, *sum);
    }
}

/// Calls `visit` with an edge's ends and features, a first column, and the message from there on before its activation.
#[inline(always)]
fn each_message(
    edges: &Edges,
    [states, mixing]: [Rows; 2],
    mut visit: impl FnMut([usize; 2], &[f32], usize, [f32; LANES]),
) {
    Isa::current().run(
        #[inline(always)]
        || {
            for (&[source, target], features) in edges.ends.iter().zip(edges.features.chunks_exact(mixing.count())) {
                for (run, start) in states.row(source as usize).as_chunks::<LANES>().0.iter().enumerate() {
                    let mut sent = *start;
                    for (at, feature) in features.iter().enumerate() {
                        add(&mut sent, *feature, &mixing.values[at * mixing.width + run * LANES..]);
                    }
                    visit([source as usize, target as usize], features, run * LANES, sent);
                }
            }
        },
    );
}

/// `[graphs, 2 × width]`: the mean of each graph's nodes, and beside it their maximum.
pub(super) fn pool(backend: &Backend, batch: &Batch, states: &Tensor) -> Result<Tensor> {
    let width = states.dim(1)?;
    let values: Vec<f32> = states.flatten_all()?.to_vec1()?;
    let mut places = Vec::with_capacity(batch.members.len() * width);
    Isa::current().run(
        #[inline(always)]
        || {
            for nodes in &batch.members {
                let (mut highest, mut winners) = (vec![f32::NEG_INFINITY; width], vec![nodes.start; width]);
                for node in nodes.clone() {
                    let row = &values[node as usize * width..][..width];
                    for ((highest, winner), value) in highest.iter_mut().zip(&mut winners).zip(row) {
                        (*highest, *winner) = if *value > *highest { (*value, node) } else { (*highest, *winner) };
                    }
                }
                places.extend(winners);
            }
        },
    );
    let highest = states.gather(&Tensor::from_vec(places, (batch.members.len(), width), states.device())?, 0)?;
    Tensor::cat(&[SparseRows::averaging(batch.members.iter().cloned()).times(backend, states)?, highest], 1)?
        .contiguous()
}
