//! Streaming a JSON array of graphs into the store, and reading it back.

use std::{fmt, path::Path, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, SeqAccess, Visitor},
};
use serde_json::json;
use twinset_common::{Artifact, Failure, Store, Task, TaskContext};
use twinset_models::graphs::Graph;
use twinset_toolkit::{Error, open_text};

const SHARD_BYTES: usize = 32 << 20;
/// Indices pass through an `f32`, which holds every whole number up to here.
const MOST_NODES: f32 = (1 << 24) as f32;
const MOST_CLASSES: f32 = 256.0;

/// One file's graphs in the store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Shards {
    shards: Vec<Artifact>,
    pub graphs: usize,
    pub labelled: usize,
    pub classes: usize,
    /// Of an edge's features and of a node's. A file without any edge has no width for them.
    pub widths: [Option<usize>; 2],
}

impl Shards {
    pub fn take_in(path: &Path, store: &Store) -> Result<Self, Failure> {
        let mut reader = Reader { store, file: Self::default(), waiting: Vec::new(), bytes: 0, failure: None };
        let mut json = serde_json::Deserializer::from_reader(open_text(path)?);
        if let Err(error) = json.deserialize_seq(&mut reader).and_then(|()| json.end()) {
            let fault = Error::file(path, format!("graph {} (counted from 0): {error}", reader.file.graphs));
            return Err(reader.failure.unwrap_or(fault.into()));
        }
        reader.flush()?;
        if reader.file.graphs == 0 { Err(Error::file(path, "it holds no graph").into()) } else { Ok(reader.file) }
    }

    pub fn attach(&self, task: Task, name: &str) -> Task {
        self.shards.iter().enumerate().fold(task, |task, (at, shard)| task.input(format!("{name}/{at}"), *shard))
    }

    /// One copy serves all of a worker's tasks.
    pub fn read(&self, context: &dyn TaskContext, name: &str) -> Result<Arc<Vec<Graph>>, Failure> {
        context.warm(json!(self.shards), || {
            let mut graphs = Vec::with_capacity(self.graphs);
            for at in 0..self.shards.len() {
                graphs.extend(context.read_value::<Vec<Graph>>(&format!("{name}/{at}"))?);
                context.progress(0.0)?;
            }
            Ok(graphs)
        })
    }
}

struct Reader<'a> {
    store: &'a Store,
    file: Shards,
    waiting: Vec<Graph>,
    bytes: usize,
    /// The store's, which is no fault of the file.
    failure: Option<Failure>,
}

impl Reader<'_> {
    fn flush(&mut self) -> Result<(), Failure> {
        self.bytes = 0;
        self.file.shards.push(self.store.put_value(&std::mem::take(&mut self.waiting))?);
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one array of graphs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut all: A) -> Result<(), A::Error> {
        while let Some(written) = all.next_element::<Written>()? {
            let graph = written.check(&mut self.file.widths).map_err(de::Error::custom)?;
            self.file.classes = self.file.classes.max(graph.label.map_or(0, |label| label as usize + 1));
            self.file.labelled += usize::from(graph.label.is_some());
            self.file.graphs += 1;
            self.bytes += 4 * (2 * graph.edges.len() + graph.edge_features.len() + graph.node_features.len());
            self.waiting.push(graph);
            if self.bytes > SHARD_BYTES {
                self.flush().map_err(|failure| de::Error::custom(self.failure.insert(failure)))?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Written {
    edge_index: Numbers,
    edge_attr: Option<Numbers>,
    x: Option<Numbers>,
    num_nodes: Option<Numbers>,
    y: Option<Numbers>,
}

impl Written {
    /// `widths` are those of the graphs before it.
    fn check(self, widths: &mut [Option<usize>; 2]) -> Result<Graph, String> {
        let whole = |value: f32, below: f32, what: &str| {
            let is_fit = value.fract() == 0.0 && (0.0..below).contains(&value);
            is_fit
                .then_some(value as u32)
                .ok_or_else(|| format!("{what} is {value}, and must be a whole number from 0 to {}", below - 1.0))
        };
        let single = |numbers: Option<Numbers>, below: f32, name: &str| match numbers
            .as_ref()
            .map_or(&[][..], |numbers| &numbers.values)
        {
            [] => Ok(None),
            [value] => whole(*value, below, name).map(Some),
            _ => Err(format!("{name} must be one number")),
        };
        let ends = &self.edge_index.values;
        if !ends.is_empty() && (self.edge_index.rows != 2 || !ends.len().is_multiple_of(2)) {
            return Err("`edge_index` must be two lists: the sources, and the targets".into());
        }
        let implied =
            self.x.as_ref().map_or(ends.iter().fold(0.0f32, |most, end| most.max(*end)) + 1.0, |x| x.rows as f32);
        let nodes = single(self.num_nodes, MOST_NODES, "`num_nodes`")?.unwrap_or(implied.min(MOST_NODES) as u32);
        if nodes == 0 {
            return Err("it has no node".into());
        }
        let (sources, targets) = ends.split_at(ends.len() / 2);
        let end = |value: &f32| whole(*value, nodes as f32, "a node in `edge_index`");
        let edges = sources.iter().zip(targets).map(|(source, target)| Ok([end(source)?, end(target)?]));
        let edges: Vec<_> = edges.collect::<Result<_, String>>()?;
        let features = [
            Numbers::features(self.edge_attr, edges.len(), &mut widths[0], "`edge_attr`")?,
            Numbers::features(self.x, nodes as usize, &mut widths[1], "`x`")?,
        ];
        Ok(Graph::new(nodes, edges, features, single(self.y, MOST_CLASSES, "`y`")?))
    }
}

/// A number, a list or a matrix, read without a list for each row.
#[derive(Default)]
struct Numbers {
    values: Vec<f32>,
    /// The length of the outermost list.
    rows: usize,
}

impl Numbers {
    /// Without any, each row has the one feature 1.
    fn features(given: Option<Self>, rows: usize, width: &mut Option<usize>, name: &str) -> Result<Vec<f32>, String> {
        let Self { mut values, rows: found } = given.unwrap_or_else(|| Self { values: vec![1.0; rows], rows });
        if found != rows {
            return Err(format!("{name} has {found} rows, and must have {rows}"));
        }
        if let Some(own) = values.len().checked_div(rows).filter(|own| *own == 0 || *own != *width.get_or_insert(*own))
        {
            return Err(format!("{name} is {own} wide here, and must be {} wide", width.unwrap_or(1)));
        }
        values.shrink_to_fit();
        Ok(values)
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        let mut values = Vec::new();
        Appender(&mut values).deserialize(json).map(|rows| Self { values, rows })
    }
}

/// Gives the length of the list that it read.
struct Appender<'a>(&'a mut Vec<f32>);

impl<'de> DeserializeSeed<'de> for Appender<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<usize, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Appender<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("numbers")
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<usize, E> {
        self.0.push(value as f32);
        if (value as f32).is_finite() { Ok(1) } else { Err(E::custom(format!("{value:e} is too large"))) }
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<usize, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<usize, E> {
        self.visit_f64(value as f64)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<usize, A::Error> {
        let (start, mut rows, mut width) = (self.0.len(), 0, None);
        while list.next_element_seed(Appender(self.0))?.is_some() {
            rows += 1;
            if self.0.len() - start != rows * *width.get_or_insert(self.0.len() - start) {
                return Err(de::Error::custom("a matrix has rows of different lengths"));
            }
        }
        Ok(rows)
    }
}
