//! Fusion, layouts, the automatic schedule and the memory plan. This is policy: the loops change only
//! through the checked primitives of `tenlift-loops`.

mod auto;
mod estimate;
mod fuse;
mod module;
mod plan;
mod print;
mod tuning;

pub use auto::{Phase, operations, phases};
pub use estimate::Hints;
pub use fuse::{Convolutions, fuse};
pub use module::{KernelInfo, Launch, Module};
pub use plan::{Block, Home, Plan, buffer_bytes, plan};
