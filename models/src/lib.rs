//! All of Twinset's Candle code: pretrained encoders, trainable heads, their losses, one training
//! loop, and the CPU kernels that make them fast.

mod backend;
pub mod encoders;
#[cfg(feature = "cuda")]
mod gpu;
pub mod graphs;
pub mod heads;
pub mod kernels;
mod memory;
mod ops;
pub mod training;

pub use backend::{Backend, cpu_name, gpu_name, release_gpu};

/// Returns what a function of `gpu` gives, if the tensor is there and the condition holds.
macro_rules! on_a_gpu {
    ($tensor:expr, $function:ident($($argument:expr),*) $(if $condition:expr)?) => {
        #[cfg(feature = "cuda")]
        if $tensor.device().is_cuda() $(&& $condition)? {
            return $crate::gpu::$function($($argument),*);
        }
    };
}
use on_a_gpu;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get the model `{model}`: {cause}")]
    Unavailable { model: String, cause: String },
    #[error("the model's {file} cannot be used: {cause}")]
    Unusable { file: String, cause: String },
    #[error("cannot use a GPU: {0}")]
    NoGpu(String),
    #[error("training diverged in epoch {0}: the loss is not a number; lower the learning rate")]
    Diverged(usize),
    #[error("the GPU ran out of memory")]
    OutOfMemory(#[source] std::io::Error),
    #[error(transparent)]
    Candle(candle_core::Error),
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        // Candle boxes the errors of the driver and of cuBLAS, and keeps only their names within reach.
        let message = error.to_string();
        if message.contains("CUDA_ERROR_OUT_OF_MEMORY") || message.contains("CUBLAS_STATUS_ALLOC_FAILED") {
            Self::OutOfMemory(std::io::Error::new(std::io::ErrorKind::OutOfMemory, message))
        } else {
            Self::Candle(error)
        }
    }
}

impl Error {
    fn unusable(file: &str, cause: impl ToString) -> Self {
        Self::Unusable { file: file.into(), cause: cause.to_string() }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The place of the highest value; the first of equals.
pub fn likeliest(chances: &[f32]) -> u32 {
    (0..chances.len()).rev().max_by(|a, b| chances[*a].total_cmp(&chances[*b])).unwrap_or_default() as u32
}

/// A borrowed matrix, row after row.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub values: &'a [f32],
    pub width: usize,
}

impl<'a> Rows<'a> {
    pub fn count(self) -> usize {
        self.values.len() / self.width
    }

    pub fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn iter(self) -> impl Iterator<Item = &'a [f32]> {
        self.values.chunks_exact(self.width)
    }
}
