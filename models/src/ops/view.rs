//! Lending a CPU tensor's values to a kernel without copying them.

use std::{
    cell::Cell,
    ops::{Deref, Range},
};

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Storage, Tensor, bail};

use crate::Rows;

pub struct View<'a> {
    storage: Box<dyn Deref<Target = Storage> + 'a>,
    span: Range<usize>,
    width: usize,
}

impl<'a> View<'a> {
    pub fn of(tensor: &'a Tensor) -> Result<Self> {
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cpu(CpuStorage::F32(_)), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
            bail!("a fused kernel needs a contiguous f32 tensor on the CPU")
        };
        Ok(Self { storage: Box::new(storage), span: start..end, width: tensor.dims().last().copied().unwrap_or(1) })
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows { values: self, width: self.width }
    }
}

impl Deref for View<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match &**self.storage {
            Storage::Cpu(CpuStorage::F32(values)) => &values[self.span.clone()],
            _ => unreachable!("`of` checked the storage"),
        }
    }
}

/// Lends a tensor's values for changing. No [`View`] of it may be alive.
pub fn edit(tensor: &Tensor, change: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
    tensor.inplace_op1(&Edit(Cell::new(Some(change))))
}

struct Edit<F>(Cell<Option<F>>);

impl<F: FnOnce(&mut [f32]) -> Result<()>> InplaceOp1 for Edit<F> {
    fn name(&self) -> &'static str {
        "edit"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        match (storage, layout.contiguous_offsets(), self.0.take()) {
            (CpuStorage::F32(values), Some((start, end)), Some(change)) => change(&mut values[start..end]),
            _ => bail!("only a contiguous f32 tensor can be changed in place"),
        }
    }
}
