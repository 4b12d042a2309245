//! The Cranelift back end: scalars and 128-bit vectors, on any x86-64 or AArch64 processor.
//!
//! What Cranelift lacks is first rewritten in the vector IR itself, so that translation is one instruction at a time
//! and the code never calls Cranelift's own library.

mod arithmetic;
pub(crate) mod isa;
mod legalize;
mod memory;
mod translate;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::ExternalName;
use cranelift_codegen::{Context, FinalizedMachReloc, FinalizedRelocTarget};
use tenlift_core::{Result, Tier, bail};

use crate::ir::{Function, Inst};
use crate::{BackEndOutput, Listings, MachineCode, Relocation};

/// Compiles `function` by itself. `Module::define_function` would do that too, but for one function at a time.
pub(crate) fn compile(function: &Function, listings: Listings) -> Result<BackEndOutput> {
    // Code that runs once, such as the entry of a parallel kernel, is not worth the optimiser's time. Vector code is
    // harmed by it: it moves all arithmetic down to where its result is needed, past the loads, which then spill.
    let optimize = !function.uses_vectors() && function.any(|value| matches!(function[value], Inst::Loop { .. }));
    let isa = isa::for_target(&function.target, optimize)?;
    let (translated, globals) = translate::translate(&legalize::legalize(function, &*isa), &*isa);
    let clif = listings.clif.then(|| translated.display().to_string());
    let mut context = Context::for_function(translated);
    context.set_disasm(listings.asm);
    if let Err(failure) = context.compile(&*isa, &mut ControlPlane::default()) {
        bail!(Internal, "Cranelift cannot compile {}: {:?}", function.name, failure.inner);
    }
    let compiled = context.take_compiled_code().expect("compilation succeeded");

    let mut relocations = Vec::new();
    for &FinalizedMachReloc { offset, kind, ref target, addend } in compiled.buffer.relocs() {
        let &FinalizedRelocTarget::ExternalName(ExternalName::User(name)) = target else {
            bail!(Internal, "{} refers to {target:?}, which it did not declare", function.name);
        };
        let global = globals[context.func.params.user_named_funcs()[name].index as usize];
        relocations.push(Relocation { offset, kind, global, addend });
    }
    let (name, bytes) = (function.name.clone(), compiled.code_buffer().to_vec());
    Ok((MachineCode { name, tier: Tier::Portable, bytes, relocations }, clif, compiled.vcode))
}
