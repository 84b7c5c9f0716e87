//! Twinset's own CUDA kernels. Matrix products are cuBLAS's: in bf16 for inference, and in TF32 for training.
//!
//! Each function here has a twin in plain Candle, which the tests check it against.

mod attention;
mod launch;
mod layers;
mod learning;

pub use attention::{attention, serves_heads};
pub use layers::{dropout, fold, linear, norm, sparse_product};
pub use learning::{adam, contrastive, squares};

#[cfg(test)]
mod tests;
