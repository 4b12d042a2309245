//! Native code generation for tenlift. Nothing here knows of ops or graphs, or decides how a loop is scheduled.
//!
//! [`compile`] lowers a kernel to functions of the [vector IR](ir), and gives each to a back end: `portable`, which is
//! Cranelift, or our own `emitter`. It shares no state, so kernels compile in parallel. [`define`] then hands
//! the code to a Cranelift module, and [`Image`] is such a module loaded into this process.

mod emitter;
mod image;
pub mod ir;
mod lower;
pub mod math;
mod module;
mod portable;

use tenlift_core::{Int, Result, Target, Tier, Var};
use tenlift_loops::Kernel;

pub use image::Image;
use ir::{Function, Global};
pub use module::{MachineCode, Relocation, define};
pub use portable::isa::cranelift_flags;

/// Which texts to keep beside the machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listings {
    /// What each back end was given: Cranelift's IR, or the vector IR for the emitter.
    pub clif: bool,
    pub asm: bool,
}

/// The machine code of a kernel, and what it takes to run it.
#[derive(Clone, Debug, Default)]
pub struct CompiledKernel {
    pub name: String,
    /// The first is an [`Entry`](tenlift_core::abi::Entry), which takes the kernel's parameters and then its
    /// [sizes](Kernel::sizes). The others are what it calls, such as the tasks of its parallel loops.
    pub functions: Vec<MachineCode>,
    /// The bytes that [`Services::scratch`](tenlift_core::abi::Services::scratch) must have.
    pub shared_scratch: Int,
    /// The bytes of scratch memory that each running task must have.
    pub thread_scratch: Int,
    /// The tier that compiled each loop, in the order of their variables. One that can never run is left out.
    pub loops: Vec<(Var, Tier)>,
    /// The texts that [`Listings`] asked for.
    pub clif: String,
    pub asm: String,
}

/// Compiles a kernel that has passed [`Kernel::verify`].
pub fn compile(kernel: &Kernel, target: &Target, listings: Listings) -> Result<CompiledKernel> {
    let lower::Lowered { functions, loops, shared_scratch, thread_scratch } = lower::lower(kernel, target)?;
    let compiled = compile_functions(functions, listings)?;
    let loops = loops.into_iter().map(|(var, function)| (var, compiled.functions[function].tier)).collect();
    Ok(CompiledKernel { shared_scratch, thread_scratch, loops, ..compiled })
}

/// Compiles `functions`, which refer to each other by position, as a kernel with the name of the first.
pub fn compile_functions(functions: Vec<Function>, listings: Listings) -> Result<CompiledKernel> {
    let target = functions[0].target;
    let mut kernel = CompiledKernel { name: functions[0].name.clone(), ..CompiledKernel::default() };
    for mut function in functions {
        function.remove_dead_code();
        kernel.add(&function, function.uses_vectors(), listings)?;
    }
    // Add the loops over lanes that the code calls, and point the calls at them.
    let lane_loop =
        |it: &Relocation| if let Global::LaneLoop(name, lane) = it.global { Some((name, lane)) } else { None };
    while let Some((name, lane)) = kernel.functions.iter().flat_map(|code| &code.relocations).find_map(lane_loop) {
        let position = Global::Function(kernel.functions.len() as u32);
        let relocations = kernel.functions.iter_mut().flat_map(|code| &mut code.relocations);
        relocations.filter(|it| it.global == Global::LaneLoop(name, lane)).for_each(|it| it.global = position);
        // Where there is an emitter, it compiles this in a fraction of Cranelift's time.
        kernel.add(&math::library::lane_loop(name, lane, &target), true, listings)?;
    }
    Ok(kernel)
}

impl CompiledKernel {
    /// Compiles one more function: with the emitter if that is `preferred` and the tier has one, or with Cranelift.
    fn add(&mut self, function: &Function, preferred: bool, listings: Listings) -> Result<()> {
        if cfg!(debug_assertions) {
            function.verify()?;
        }
        let (code, clif, asm) = match preferred && function.target.tier != Tier::Portable {
            true => emitter::compile(function, listings)?,
            false => portable::compile(function, listings)?,
        };
        for (listing, text) in [(&mut self.clif, clif), (&mut self.asm, asm)] {
            listing.extend(text.map(|text| format!("; {} ({})\n{}\n\n", code.name, code.tier, text.trim_end())));
        }
        self.functions.push(code);
        Ok(())
    }
}

/// What a back end gives: the code, and its `clif` and `asm` texts if they were asked for.
type BackEndOutput = (MachineCode, Option<String>, Option<String>);
