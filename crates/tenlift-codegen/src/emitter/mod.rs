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

use crate::ir::{Condition, Function, Value};
use crate::{BackEndOutput, Listings, MachineCode};
use assemble::{Assembled, Assembler};
use registers::Convention;
use select::Selector;
use steps::{Flags, Virtual};

/// What the passes need to know of an architecture.
trait InstructionSet {
    fn convention(&self) -> &'static Convention;

    /// `function` with only those instructions that [`InstructionSet::select`] knows.
    fn legalize(&self, function: &Function) -> Function;

    /// Selects the instructions for `value`, which is no loop, branch, call or return.
    fn select(&self, s: &mut Selector, value: Value);

    /// Sets the flags by `counter + step` against `end`. With no end, that is `counter - step` against zero.
    fn advance(&self, s: &mut Selector, advanced: Virtual, counter: Virtual, step: i32, end: Option<Value>);

    /// The difference of two scalar `i64`s.
    fn subtract(&self, s: &mut Selector, result: Virtual, a: Value, b: Value);

    /// Compares two scalar integers, and returns the flags on which `condition` holds.
    fn compare(&self, s: &mut Selector, condition: Condition, a: Value, b: Value) -> Flags;

    /// Returns the flags on which the scalar `condition` is not zero.
    fn test(&self, s: &mut Selector, condition: Value) -> Flags;

    fn assembler(&self, target: &Target) -> Box<dyn Assembler>;

    /// The instructions, one to a line, decoded from the bytes that run. The text holds no address.
    fn disassemble(&self, function: &Assembled) -> String;
}

/// Compiles a function of any tier but the portable one.
pub(crate) fn compile(function: &Function, listings: Listings) -> Result<BackEndOutput> {
    let set: &dyn InstructionSet = match function.target.architecture {
        Architecture::X86_64 => &x86::X86,
        Architecture::AArch64 => &neon::Neon,
    };
    let mut legal = set.legalize(function);
    legal.remove_dead_code();
    if cfg!(debug_assertions) {
        legal.verify()?;
    }
    let mut assembler = set.assembler(&function.target);
    let frame = allocate::allocate(&select::select(&legal, set)?, set.convention(), &mut *assembler);
    let assembled = assembler.finish(&frame)?;
    let asm = listings.asm.then(|| set.disassemble(&assembled) + &assembled.describe_constants());
    let Assembled { bytes, relocations, .. } = assembled;
    let code = MachineCode { name: function.name.clone(), tier: function.target.tier, bytes, relocations };
    Ok((code, listings.clif.then(|| legal.to_string()), asm))
}
