//! Graphs, alone and end to end.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};

use super::subtrees::subtrees;

#[derive(Clone, Serialize, Deserialize)]
pub struct Graph {
    pub nodes: u32,
    /// Each edge's source and target.
    pub edges: Vec<[u32; 2]>,
    /// Row after row.
    pub edge_features: Vec<f32>,
    pub node_features: Vec<f32>,
    pub label: Option<u32>,
    /// The buckets that its subtrees fall into.
    pub(super) subtrees: Vec<u16>,
}

impl Graph {
    /// Every edge must join two of the nodes, and the features must be whole rows.
    pub fn new(
        nodes: u32,
        edges: Vec<[u32; 2]>,
        [edge_features, node_features]: [Vec<f32>; 2],
        label: Option<u32>,
    ) -> Self {
        let graph = Self { nodes, edges, edge_features, node_features, label, subtrees: Vec::new() };
        Self { subtrees: subtrees(&graph), ..graph }
    }
}

/// Several graphs as one, in memory that follows their edges.
pub struct Batch {
    /// Each graph's nodes.
    pub(super) members: Vec<Range<u32>>,
    pub(super) edges: Arc<Edges>,
    pub(super) node_features: Vec<f32>,
}

#[derive(Default)]
pub(super) struct Edges {
    pub ends: Vec<[u32; 2]>,
    pub features: Vec<f32>,
}

impl Batch {
    pub fn of(graphs: &[&Graph]) -> Self {
        let (mut members, mut edges, mut node_features, mut first) = (Vec::new(), Edges::default(), Vec::new(), 0);
        for graph in graphs {
            edges.ends.extend(graph.edges.iter().map(|ends| ends.map(|node| first + node)));
            edges.features.extend(&graph.edge_features);
            node_features.extend(&graph.node_features);
            members.push(first..first + graph.nodes);
            first += graph.nodes;
        }
        Self { members, edges: edges.into(), node_features }
    }

    pub(super) fn nodes(&self) -> usize {
        self.members.last().map_or(0, |last| last.end as usize)
    }
}
