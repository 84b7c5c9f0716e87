//! Lending a CPU tensor's values to a kernel without copying them.

use std::ops::{Deref, Range};

use candle_core::{CpuStorage, Result, Storage, Tensor, bail};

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
