//! The AVX2 tier: an x86-64 back end for the vector IR, because Cranelift stops at 128 bits.
//!
//! It knows instructions and never ops, and takes every instruction of the IR. Four passes, each linear in the size of
//! the function: `legalize` rewrites what AVX2 lacks, `select` picks instructions and folds operands into them,
//! `allocate` gives out registers, and `assemble` encodes. Instructions stay in the order in which they were written.

mod allocate;
mod assemble;
mod disassemble;
mod legalize;
mod machine;
mod registers;
mod select;

use tenlift_core::{Result, ensure};

use crate::ir::Function;
use crate::link::{Listings, Piece};

/// Compiles a function whose vectors are 256 bits wide, for the System V calling convention.
pub(crate) fn compile(function: &Function, listings: Listings) -> Result<Piece> {
    ensure!(
        function.vector_bytes == machine::VECTOR_BYTES,
        Internal,
        "the vectors of {} are not 256 bits",
        function.name
    );
    let legal = legalize::legalize(function);
    if cfg!(debug_assertions) {
        legal.verify()?;
    }
    let machine = select::select(&legal)?;
    let mut assembler = assemble::Assembler::new();
    let frame = allocate::allocate(&machine, &mut assembler);
    let assembled = assembler.finish(&frame)?;
    let clif = if listings.clif { legal.to_string() } else { String::new() };
    let asm = if listings.asm { disassemble::disassemble(&assembled) } else { String::new() };
    Ok(Piece { code: assembled.code, references: assembled.references, clif, asm })
}
