//! Weisfeiler-Lehman subtrees: what each node sees within a few steps, hashed into buckets.

use super::Graph;

pub const BUCKETS: usize = 1 << 16;
const DEPTH: usize = 3;
/// Features count as equal if they round to the same multiple of this.
const GRAIN: f32 = 0.25;

fn mixed(a: u64, b: u64) -> u64 {
    let bits = (a.rotate_left(23) ^ b).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (bits ^ (bits >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93).rotate_left(32)
}

fn colours(features: &[f32], count: usize) -> Vec<u64> {
    let colour = |row: &[f32]| row.iter().fold(0, |colour, value| mixed(colour, (value / GRAIN).round() as i64 as u64));
    features.chunks_exact((features.len() / count.max(1)).max(1)).map(colour).collect()
}

/// The buckets that occur, in order.
pub fn subtrees(graph: &Graph) -> Vec<u16> {
    let mut nodes = colours(&graph.node_features, graph.nodes as usize);
    let (edges, mut buckets) = (colours(&graph.edge_features, graph.edges.len()), nodes.clone());
    for _ in 0..DEPTH {
        // A sum does not depend on the order of the edges.
        let mut heard = vec![0u64; nodes.len()];
        for (&[source, target], edge) in graph.edges.iter().zip(&edges) {
            heard[target as usize] = heard[target as usize].wrapping_add(mixed(nodes[source as usize], *edge));
        }
        nodes.iter_mut().zip(heard).for_each(|(node, heard)| *node = mixed(*node, heard));
        buckets.extend(&nodes);
    }
    let mut buckets = Vec::from_iter(buckets.into_iter().map(|colour| colour as u16));
    buckets.sort_unstable();
    buckets.dedup();
    buckets
}
