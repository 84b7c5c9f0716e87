//! Laying shards' vectors out as one matrix.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};
use twinset_common::{Artifact, Digest, Failure, Manifest, Task, TaskContext};
use twinset_toolkit::npy::Written;

use super::shards::Vectors;

pub const KIND: &str = "gather-vectors";
const VERSION: u32 = 1;

/// One block of the matrix's columns.
pub struct Column<'a> {
    /// A `Vec<Option<Digest>>`: each row's content. A row without any gets zeros.
    pub rows: Artifact,
    pub width: usize,
    pub shards: &'a [Arc<Manifest>],
}

/// The output `unreadable`: the rows whose file was no image, and why.
pub type Unreadable = Vec<(usize, String)>;

/// Its output `vectors` is a `.npy` file.
pub fn gather_task(columns: &[Column]) -> Result<Task, Failure> {
    let sizes: Vec<_> = columns.iter().map(|column| (column.width, column.shards.len())).collect();
    let mut task = Task::new(KIND, VERSION, json!(sizes));
    for (at, column) in columns.iter().enumerate() {
        task = task.input(format!("{at}/rows"), column.rows);
        for (number, shard) in column.shards.iter().enumerate() {
            task = task.input(format!("{at}/{number}"), shard.output("vectors")?);
        }
    }
    Ok(task)
}

pub fn run(context: &dyn TaskContext) -> Result<Value, Failure> {
    let sizes: Vec<(usize, usize)> = context.task().params()?;
    let count = context.read_value::<Vec<Option<Digest>>>("0/rows")?.len();
    let (matrix, mut file) = Written::zeros(count, sizes.iter().map(|(width, _)| width).sum())?;
    let (mut offset, mut unreadable) = (0, Unreadable::new());
    for (at, (width, shards)) in sizes.into_iter().enumerate() {
        let rows: Vec<Option<Digest>> = context.read_value(&format!("{at}/rows"))?;
        let mut places: HashMap<Digest, Vec<usize>> = HashMap::new();
        rows.iter()
            .enumerate()
            .for_each(|(place, row)| row.iter().for_each(|row| places.entry(*row).or_default().push(place)));
        for number in 0..shards {
            let shard: Vectors = context.read_value(&format!("{at}/{number}"))?;
            for (row, cause) in &shard.unreadable {
                unreadable.extend(places.get(row).into_iter().flatten().map(|place| (*place, cause.clone())));
            }
            for (row, vector) in shard.rows.iter().zip(shard.values.chunks_exact(width)) {
                for place in places.remove(row).unwrap_or_default() {
                    matrix.set(&mut file, place, offset, vector);
                }
            }
            context.progress(0.0)?;
        }
        if !places.is_empty() {
            return Err(Failure::permanent(format!("{} rows are in no shard", places.len())));
        }
        let present = rows.iter().flatten().count();
        if let Some((_, cause)) = unreadable.first().filter(|_| super::nearly_all(unreadable.len(), present)) {
            return Err(Failure::permanent(format!(
                "{} of {present} images cannot be read; the first: {cause}",
                unreadable.len()
            )));
        }
        offset += width;
    }
    unreadable.sort();
    context.write("vectors", file)?;
    context.write_value("unreadable", &unreadable)?;
    Ok(json!({ "rows": count, "unreadable": unreadable.len(), "first_unreadable": unreadable.first() }))
}
