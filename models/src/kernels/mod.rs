//! CPU kernels over plain slices.
//!
//! Products run in integers, and every floating-point sum has a fixed order. So a row's
//! result depends on neither its neighbours, the number of threads, nor the instruction set.

mod attention;
mod attention_backward;
mod coarse;
mod isa;
mod lanes;
mod math;
pub(crate) mod norm;
mod operand;
mod product;
mod tile;

pub(crate) use attention::attend;
pub(crate) use attention_backward::attend_backward;
pub(crate) use coarse::CoarsePanels;
pub use isa::Isa;
pub(crate) use math::{Activation, softmax, sum};
pub use math::{dot, make_unit};
pub use operand::{Operand, Panels};
pub(crate) use product::Epilogue;
pub use tile::repeat_tile;

#[cfg(test)]
mod tests;
