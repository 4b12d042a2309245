//! The emitter: our own back end for the vector IR. Cranelift stops at 128 bits, and on Arm converts no halves.
//!
//! It knows instructions and never ops. A function goes through four passes, each linear in its size: it is legalised,
//! instructions are [selected](select), registers are [allocated](allocate), and the code is [assembled](assemble).
//! None of them reorders instructions. They take widths and registers from the function's target, and all else from
//! its [`InstructionSet`]. `docs/emitter.md` says how to add a tier.

mod allocate;
mod assemble;
mod neon;
mod registers;
mod select;
mod steps;
mod x86;

use tenlift_core::{Architecture, Result, Target};

use crate::ir::{BinaryOp, Builder, Condition, Function, Inst, Type, Value};
use crate::{BackEndOutput, Listings, MachineCode};
use assemble::{Assembled, Assembler};
use registers::Convention;
use select::Selector;
use steps::{Flags, Virtual};

/// What the passes need to know of an architecture.
struct InstructionSet {
    convention: &'static Convention,
    /// Adds an instruction as those that `select` knows.
    legalize: fn(&mut Builder, Inst, Type) -> Value,
    /// Selects the instructions for a value that is no loop, branch, call or return.
    select: fn(&mut Selector, Value),
    /// Sets the flags by `counter + step` against `end`. With no end, that is `counter - step` against zero.
    advance: fn(&mut Selector, advanced: Virtual, counter: Virtual, step: i32, end: Option<Value>),
    /// An operation on two scalar integers.
    binary: fn(&mut Selector, result: Virtual, BinaryOp, Value, Value),
    /// Compares two scalar integers, and returns the flags on which the condition holds.
    compare: fn(&mut Selector, Condition, Value, Value) -> Flags,
    /// Returns the flags on which a scalar is not zero.
    test: fn(&mut Selector, Value) -> Flags,
    assembler: fn(&Target) -> Box<dyn Assembler>,
    /// The instructions, one to a line, decoded from the bytes that run. The text holds no address.
    disassemble: fn(&Assembled) -> String,
}

/// Compiles a function of any tier but the portable one.
pub(crate) fn compile(function: &Function, listings: Listings) -> Result<BackEndOutput> {
    let set = match function.target.architecture {
        Architecture::X86_64 => &x86::X86,
        Architecture::AArch64 => &neon::NEON,
    };
    let mut legal = function.rewrite(set.legalize);
    legal.remove_dead_code();
    if cfg!(debug_assertions) {
        legal.verify()?;
    }
    let mut assembler = (set.assembler)(&function.target);
    let frame = allocate::allocate(&select::select(&legal, set)?, set.convention, &mut *assembler);
    let assembled = assembler.finish(&frame)?;
    let asm = listings.asm.then(|| (set.disassemble)(&assembled) + &assembled.describe_constants());
    let Assembled { bytes, relocations, .. } = assembled;
    let code = MachineCode { name: function.name.clone(), tier: function.target.tier, bytes, relocations };
    Ok((code, listings.clif.then(|| legal.to_string()), asm))
}
