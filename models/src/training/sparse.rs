//! Weighted sums of a matrix's rows: looking up, gathering and pooling are all this one product.

use candle_core::{Result, Tensor};

use super::attach::attach;
use crate::{Backend, Rows, kernels::Isa, on_a_gpu, ops::View};

/// A sparse matrix, row after row.
#[derive(Clone)]
pub struct SparseRows {
    pub(crate) starts: Vec<u32>,
    pub(crate) columns: Vec<u32>,
    pub(crate) weights: Vec<f32>,
}

impl<Row: IntoIterator<Item = (u32, f32)>> FromIterator<Row> for SparseRows {
    fn from_iter<All: IntoIterator<Item = Row>>(rows: All) -> Self {
        let (mut starts, mut entries) = (vec![0], (Vec::new(), Vec::new()));
        for row in rows {
            entries.extend(row);
            starts.push(entries.0.len() as u32);
        }
        Self { starts, columns: entries.0, weights: entries.1 }
    }
}

impl SparseRows {
    pub fn picking(rows: impl IntoIterator<Item = u32>) -> Self {
        rows.into_iter().map(|row| [(row, 1.0)]).collect()
    }

    /// The mean of each run of rows. An empty one gives zeros.
    pub fn averaging(runs: impl IntoIterator<Item = std::ops::Range<u32>>) -> Self {
        runs.into_iter().map(|run| run.clone().map(move |row| (row, 1.0 / run.len() as f32))).collect()
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Each entry's row, column and weight.
    fn entries(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        let rows = self.starts.array_windows().enumerate();
        rows.flat_map(move |(row, &[start, end])| {
            (start as usize..end as usize).map(move |at| (row, self.columns[at] as usize, self.weights[at]))
        })
    }

    /// `columns` is how many this one has.
    pub(crate) fn transposed(&self, columns: usize) -> Self {
        let mut starts = vec![0; columns + 1];
        self.columns.iter().for_each(|column| starts[*column as usize + 1] += 1);
        (0..columns).for_each(|column| starts[column + 1] += starts[column]);
        let (mut next, mut turned) = (starts.clone(), Self { starts, ..self.clone() });
        for (row, column, weight) in self.entries() {
            let at = next[column] as usize;
            (turned.columns[at], turned.weights[at], next[column]) = (row as u32, weight, next[column] + 1);
        }
        turned
    }

    /// `x` has a row for each of this matrix's columns.
    pub fn times(&self, backend: &Backend, x: &Tensor) -> Result<Tensor> {
        let (rows, width) = x.dims2()?;
        if self.columns.iter().any(|column| *column as usize >= rows) {
            candle_core::bail!("a row past the {rows} that there are was asked for");
        }
        on_a_gpu!(x, sparse_product(self, x));
        if let Backend::Plain(device) = backend {
            let picked = x.index_select(&Tensor::new(&*self.columns, device)?, 0)?;
            let weighted = picked.broadcast_mul(&Tensor::new(&*self.weights, device)?.unsqueeze(1)?)?;
            let homes = Tensor::from_iter(self.entries().map(|(row, ..)| row as u32), device)?;
            return Tensor::zeros((self.count(), width), x.dtype(), device)?.index_add(&homes, &weighted, 0);
        }
        let (x, kept) = (&x.contiguous()?, x.track_op().then(|| self.clone()));
        attach([x; 3], self.sum(View::of(x)?.rows()), (self.count(), width), move |_, _, gradient| {
            [kept.as_ref().map(|kept| kept.transposed(rows).sum(gradient.rows())), None, None]
        })
    }

    fn sum(&self, x: Rows) -> Vec<f32> {
        let mut sums = vec![0.0; self.count() * x.width];
        Isa::current().run(
            #[inline(always)]
            || {
                for (sums, &[start, end]) in sums.chunks_exact_mut(x.width).zip(self.starts.array_windows()) {
                    for at in start as usize..end as usize {
                        for (sum, value) in sums.iter_mut().zip(x.row(self.columns[at] as usize)) {
                            *sum += self.weights[at] * value;
                        }
                    }
                }
            },
        );
        sums
    }
}
