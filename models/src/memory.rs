//! Making do with the memory that a GPU has left, which other tasks share.

use candle_core::{DType, Device, Tensor};

use crate::{Backend, Error, Result};

/// A table stays on the device only if this much is then still free, for the steps themselves.
const HEADROOM_BYTES: usize = 2 << 30;
const LARGEST_TABLE_BYTES: usize = 8 << 30;
const UPLOAD_ROWS: usize = 1 << 14;

/// Does `work` on all the items at once or, out of memory, on each half in turn.
pub fn in_halves<I, T>(items: &[I], work: &impl Fn(&[I]) -> Result<Vec<T>>) -> Result<Vec<T>> {
    match work(items) {
        Err(Error::OutOfMemory(_)) if items.len() > 1 => {
            let (first, second) = items.split_at(items.len() / 2);
            let mut results = in_halves(first, work)?;
            results.extend(in_halves(second, work)?);
            Ok(results)
        }
        result => result,
    }
}

/// Appends one row's values.
type Source<'a> = Box<dyn Fn(usize, &mut Vec<f32>) + 'a>;

/// A table that batches are drawn from. Its rows are made when they are asked for, unless they are on the device.
pub struct Table<'a> {
    source: Source<'a>,
    width: usize,
    device: Device,
    resident: Option<Tensor>,
}

impl<'a> Table<'a> {
    /// `resident` is the number of rows, for a table that will be read again and again.
    pub fn new(
        backend: &Backend,
        width: usize,
        resident: Option<usize>,
        source: impl Fn(usize, &mut Vec<f32>) + 'a,
    ) -> Result<Self> {
        let mut table = Self { source: Box::new(source), width, device: backend.device().clone(), resident: None };
        let fits = |rows: &usize| (1..=LARGEST_TABLE_BYTES).contains(&(rows * width * size_of::<f32>()));
        if let (Backend::Plain(_), Some(rows)) = (backend, resident.filter(fits)) {
            match table.upload(rows) {
                Err(Error::OutOfMemory(_)) => tracing::debug!("the training data stays in the host's memory"),
                uploaded => table.resident = Some(uploaded?),
            }
        }
        Ok(table)
    }

    fn upload(&self, rows: usize) -> Result<Tensor> {
        let whole = Tensor::zeros((rows, self.width), DType::F32, &self.device)?;
        if self.device.is_cuda() {
            Tensor::zeros(HEADROOM_BYTES, DType::U8, &self.device)?;
        }
        for piece in Vec::from_iter(0..rows as u32).chunks(UPLOAD_ROWS) {
            whole.slice_set(&self.batch(piece)?, 0, piece[0] as usize)?;
        }
        Ok(whole)
    }

    /// `[rows, width]`.
    pub fn batch(&self, rows: &[u32]) -> Result<Tensor> {
        if let Some(whole) = &self.resident {
            return Ok(whole.index_select(&Tensor::new(rows, &self.device)?, 0)?);
        }
        let mut values = Vec::with_capacity(rows.len() * self.width);
        rows.iter().for_each(|row| (self.source)(*row as usize, &mut values));
        if values.len() != rows.len() * self.width {
            return Err(Error::unusable("weights", "they were trained on other features"));
        }
        Ok(Tensor::from_vec(values, (rows.len(), self.width), &self.device)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_halved_until_it_fits_and_no_further() {
        let within = |room: usize| {
            let work = |items: &[u32]| {
                let short =
                    || candle_core::Error::msg("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")").into();
                if items.len() > room { Err(short()) } else { Ok(vec![items.to_vec()]) }
            };
            in_halves(&[1, 2, 3, 4, 5], &work)
        };
        assert_eq!(within(5).unwrap(), [[1, 2, 3, 4, 5]]);
        assert_eq!(within(2).unwrap(), [vec![1, 2], vec![3], vec![4, 5]]);
        assert!(matches!(within(0), Err(Error::OutOfMemory(_))));
    }
}
