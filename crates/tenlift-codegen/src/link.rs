//! Gives each function of a kernel to a back end, and joins the results into code that runs at any address.

use std::fmt::Write;

use tenlift_core::{Result, Target, Tier, ensure};

use crate::ir::Function;
use crate::portable;

/// Each function starts at a multiple of this, for the sake of its constants and its loops.
pub(crate) const CODE_ALIGNMENT: usize = 64;

/// Which texts to keep beside the machine code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listings {
    /// What each back end was given: Cranelift's IR, or the vector IR for the wide emitter.
    pub clif: bool,
    /// The machine code.
    pub asm: bool,
}

/// The machine code of a kernel.
#[derive(Clone, Debug, Default)]
pub struct Linked {
    /// The functions in order, so the first is at the start.
    pub code: Vec<u8>,
    /// The tier that compiled each function.
    pub tiers: Vec<Tier>,
    /// Empty unless [`Listings::clif`] asked for it.
    pub clif: String,
    /// Empty unless [`Listings::asm`] asked for it.
    pub asm: String,
}

/// The machine code of one function.
pub(crate) struct Piece {
    pub code: Vec<u8>,
    pub references: Vec<Reference>,
    pub clif: String,
    pub asm: String,
}

/// A place in a piece that is to hold the distance to a function.
pub(crate) struct Reference {
    pub kind: ReferenceKind,
    pub offset: usize,
    pub function: usize,
    pub addend: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum ReferenceKind {
    /// Four bytes.
    X86Displacement,
    /// A `bl`.
    ArmCall,
    /// An `adrp` and an `add`.
    ArmAddress,
}

/// Compiles `functions`, which name each other by position.
pub fn link(functions: Vec<Function>, target: &Target, listings: Listings) -> Result<Linked> {
    let mut linked = Linked::default();
    let (mut starts, mut references) = (Vec::new(), Vec::new());
    for mut function in functions {
        function.remove_dead_code();
        if cfg!(debug_assertions) {
            function.verify()?;
        }
        let (piece, tier) = compile(&function, target, listings)?;
        let start = linked.code.len().next_multiple_of(CODE_ALIGNMENT);
        linked.code.resize(start, 0);
        linked.code.extend(piece.code);
        linked.tiers.push(tier);
        starts.push(start);
        references.extend(piece.references.into_iter().map(|each| Reference { offset: start + each.offset, ..each }));
        for (listing, text) in [(&mut linked.clif, piece.clif), (&mut linked.asm, piece.asm)] {
            if !text.is_empty() {
                let _ = writeln!(listing, "; {} ({tier})\n{}\n", function.name, text.trim_end());
            }
        }
    }
    for reference in references {
        let distance = starts[reference.function] as i64 - reference.offset as i64 + reference.addend;
        patch(&mut linked.code[reference.offset..], reference.kind, distance)?;
    }
    Ok(linked)
}

fn compile(function: &Function, target: &Target, listings: Listings) -> Result<(Piece, Tier)> {
    let mut wide = false;
    function.walk(Function::BODY, &mut |value| {
        wide |= function.ty(value).bytes() > 16;
        function[value].for_each_operand(|operand| wide |= function.ty(operand).bytes() > 16);
    });
    if wide {
        return Ok((crate::wide::compile(function, listings)?, Tier::Avx2));
    }
    Ok((portable::compile(function, target, listings)?, Tier::Portable))
}

fn patch(code: &mut [u8], kind: ReferenceKind, distance: i64) -> Result<()> {
    let reach = match kind {
        ReferenceKind::X86Displacement => 1 << 31,
        ReferenceKind::ArmCall => 1 << 27,
        ReferenceKind::ArmAddress => 1 << 24,
    };
    ensure!(distance.abs() < reach, Limit, "the code of one kernel is larger than {} MiB", reach >> 20);
    let (words, _) = code.as_chunks_mut::<4>();
    let first = u32::from_le_bytes(words[0]);
    match kind {
        ReferenceKind::X86Displacement => words[0] = (distance as i32).to_le_bytes(),
        ReferenceKind::ArmCall => words[0] = (first & 0xfc00_0000 | (distance >> 2) as u32 & 0x03ff_ffff).to_le_bytes(),
        // `adrp` counts pages, which would tie the code to its place in one. So it becomes an `adr` of the low twelve
        // bits, and the `add` becomes an `add` or a `sub` of the rest.
        ReferenceKind::ArmAddress => {
            let (register, low, pages) = (first & 31, distance as u32 & 0xfff, distance >> 12);
            ensure!(pages.abs() < 1 << 12, Limit, "the code of one kernel is larger than 16 MiB");
            let step = if pages < 0 { 0xd140_0000 } else { 0x9140_0000 };
            words[0] = (0x1000_0000 | (low >> 2) << 5 | register).to_le_bytes();
            words[1] = (step | (pages.unsigned_abs() as u32) << 10 | register << 5 | register).to_le_bytes();
        }
    }
    Ok(())
}
