//! The wide emitter: an x86-64 back end for the vector IR, because Cranelift stops at 128 bits.
//!
//! It knows instructions and never ops. A function goes through four passes, each linear in its size: [`legalize`],
//! [`select`], [`allocate`] and [`assemble`]. None of them reorders instructions. They take widths and registers from
//! the function's target, and vector instructions from the tier's [`Tables`]. `docs/emitter.md` says how to add a tier.

mod allocate;
mod assemble;
mod avx2;
mod disassemble;
mod legalize;
mod registers;
mod select;
mod steps;
mod tables;

use tenlift_core::{Result, Tier};

use crate::ir::Function;
use crate::{BackEndOutput, Listings, MachineCode};
use tables::Tables;

/// The tables of `tier`, unless it leaves everything to Cranelift.
pub(crate) fn tables(tier: Tier) -> Option<&'static Tables> {
    match tier {
        Tier::Avx2 => Some(&avx2::TABLES),
        _ => None,
    }
}

/// Compiles a function for the System V calling convention.
pub(crate) fn compile(function: &Function, tables: &'static Tables, listings: Listings) -> Result<BackEndOutput> {
    let legal = legalize::legalize(function, tables);
    if cfg!(debug_assertions) {
        legal.verify()?;
    }
    let mut assembler = assemble::Assembler::new(function.target.vector_bytes);
    let frame = allocate::allocate(&select::select(&legal, tables)?, &mut assembler);
    let assembled = assembler.finish(&frame)?;
    let asm = listings.asm.then(|| disassemble::disassemble(&assembled, function.target.vector_bytes));
    let assemble::Assembled { bytes, relocations, .. } = assembled;
    let code = MachineCode { name: function.name.clone(), tier: function.target.tier, bytes, relocations };
    Ok((code, listings.clif.then(|| legal.to_string()), asm))
}
