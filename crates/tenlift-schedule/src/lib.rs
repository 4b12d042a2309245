//! Fusion, layouts, the automatic schedule and the memory plan. All policy and every threshold is here.

mod module;

pub use module::{KernelInfo, Launch, Module};
