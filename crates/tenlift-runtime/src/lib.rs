//! Runs a plan: binds sizes, lays out scratch memory, launches kernels on threads and calls the host. It takes
//! kernels as addresses, and knows nothing of ops or of how code is made.

mod context;
mod executable;
mod execute;
mod frame;
mod layout;
mod memory;
mod pool;
mod services;
mod shares;
mod signature;
mod store;
pub mod tape;
mod threads;

pub use context::{Bound, Context};
pub use executable::{Compiled, Executable, KernelCode};
pub use execute::KernelCost;
pub use layout::Layout;
pub use memory::Recycler;
pub use services::{Environment, HostFunction};
pub use signature::{Fit, Signature, Sizes};
pub use store::Constants;
pub use threads::{Executor, MAX_THREADS, Threads, shielded};
