//! The Cranelift back end: scalars and 128-bit vectors, on any x86-64 or AArch64 processor.
//!
//! What Cranelift lacks is first rewritten in the vector IR itself, so that translation is one instruction at a time
//! and the code never calls Cranelift's own library.

mod arithmetic;
mod isa;
mod legalize;
mod memory;
mod translate;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::ExternalName;
use cranelift_codegen::{Context, FinalizedRelocTarget};
use tenlift_core::{Result, Target, bail, error};

use crate::ir::{Function, Inst};
use crate::link::{Listings, Piece, Reference, ReferenceKind};

/// The machine code of `function`.
pub(crate) fn compile(function: &Function, target: &Target, listings: Listings) -> Result<Piece> {
    // Code that runs once, such as the entry of a parallel kernel, is not worth the optimiser's time.
    let mut loops = false;
    function.walk(Function::BODY, &mut |value| loops |= matches!(function[value], Inst::Loop { .. }));
    let machine = isa::Machine::new(target, loops)?;

    let legal = legalize::legalize(function, &machine);
    let mut context = Context::for_function(translate::translate(&legal, &machine));
    let clif = if listings.clif { context.func.display().to_string() } else { String::new() };
    context.set_disasm(listings.asm);
    if let Err(failure) = context.compile(&*machine.isa, &mut ControlPlane::default()) {
        bail!(Internal, "Cranelift cannot compile {}: {:?}", function.name, failure.inner);
    }
    let compiled = context.take_compiled_code().expect("compilation succeeded");

    let mut references = Vec::new();
    for relocation in compiled.buffer.relocs() {
        let unknown = || error!(Internal, "{} needs a relocation that is not handled: {relocation:?}", function.name);
        let FinalizedRelocTarget::ExternalName(ExternalName::User(name)) = relocation.target else {
            return Err(unknown());
        };
        let kind = match relocation.kind {
            Reloc::X86PCRel4 | Reloc::X86CallPCRel4 => ReferenceKind::X86Displacement,
            Reloc::Arm64Call => ReferenceKind::ArmCall,
            Reloc::Aarch64AdrPrelPgHi21 => ReferenceKind::ArmAddress,
            // The second instruction of an `ArmAddress`.
            Reloc::Aarch64AddAbsLo12Nc => continue,
            _ => return Err(unknown()),
        };
        let function = context.func.params.user_named_funcs()[name].index as usize;
        references.push(Reference { kind, offset: relocation.offset as usize, function, addend: relocation.addend });
    }
    Ok(Piece { code: compiled.code_buffer().to_vec(), references, clif, asm: compiled.vcode.unwrap_or_default() })
}
