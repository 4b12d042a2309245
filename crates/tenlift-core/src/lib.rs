//! The vocabulary that every layer of tenlift shares. Nothing here knows of graphs, loops or machine code.

pub mod abi;
pub mod buffers;
pub mod dlpack;
mod dtype;
#[warn(missing_docs)]
mod error;
pub mod files;
pub mod float_mode;
pub mod fork;
pub mod int;
pub mod limits;

mod promote;
#[warn(missing_docs)]
mod scalar;
mod target;
#[warn(missing_docs)]
mod tensor;
#[warn(missing_docs)]
mod view;

pub use dtype::{Category, DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use int::{Int, IntParts, Symbol, Var};
pub use num_complex::Complex;
pub use promote::{Priority, promote};
pub use scalar::Scalar;
pub use target::{Architecture, Caches, DotProduct, Target, Tier};
pub use tensor::{Allocation, Tensor, return_freed_memory};
pub use view::{View, ViewMut};
