//! Native code generation for tenlift: a scheduled kernel is lowered to a small vector IR, which a back end compiles.
//! Nothing here knows of ops or graphs, or decides how a loop is scheduled.

mod image;
pub mod ir;
pub mod link;
mod lower;
pub mod math;
mod portable;
mod wide;

use tenlift_core::{Int, Result, Target, Tier, Var};
use tenlift_loops::Kernel;

pub use image::Image;
pub use link::Listings;

/// The machine code of a kernel, and what it takes to run it.
#[derive(Clone, Debug)]
pub struct CompiledKernel {
    pub name: String,
    /// An [`Entry`](tenlift_core::abi::Entry) that runs at any multiple of 64. Its arguments are the kernel's
    /// parameters and then its [sizes](Kernel::sizes).
    pub code: Vec<u8>,
    /// The bytes that [`Services::scratch`](tenlift_core::abi::Services::scratch) must have.
    pub shared_scratch: Int,
    /// The bytes of scratch memory that each running task must have.
    pub thread_scratch: Int,
    /// The tier that compiled each loop, in the order of their variables. One that can never run is left out.
    pub loops: Vec<(Var, Tier)>,
    /// Empty unless [`Listings::clif`] asked for it.
    pub clif: String,
    /// Empty unless [`Listings::asm`] asked for it.
    pub asm: String,
}

/// Compiles a kernel that has passed [`Kernel::verify`].
pub fn compile(kernel: &Kernel, target: &Target, listings: Listings) -> Result<CompiledKernel> {
    let lower::Lowered { functions, loops, shared_scratch, thread_scratch } = lower::lower(kernel, target)?;
    let link::Linked { code, tiers, clif, asm } = link::link(functions, target, listings)?;
    let loops = loops.into_iter().map(|(var, function)| (var, tiers[function])).collect();
    Ok(CompiledKernel { name: kernel.name.clone(), code, shared_scratch, thread_scratch, loops, clif, asm })
}
