//! Fusion, layouts, the automatic schedule and the memory plan. All policy and every threshold is here.

mod auto;
mod estimate;
mod fuse;
mod module;
mod plan;
mod print;
mod tuning;

pub use auto::{operations, schedule_kernel};
pub use fuse::{Convolutions, fuse};
pub use module::{KernelInfo, Launch, Module};
pub use plan::{Block, Home, Plan, buffer_bytes, plan};
