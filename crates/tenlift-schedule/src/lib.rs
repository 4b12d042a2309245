//! Fusion, layouts, the automatic schedule and the memory plan. All policy and every threshold is here.

mod module;
mod plan;

pub use module::{KernelInfo, Launch, Module};
pub use plan::{Block, Home, Plan, buffer_bytes, plan};
