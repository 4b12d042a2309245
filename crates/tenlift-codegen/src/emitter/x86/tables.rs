//! All that the emitter knows of an x86 tier, beyond its `Target`. The shared parts name vector instructions only by
//! their mnemonics.

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic};
use tenlift_core::{Target, Tier};

use super::{avx2, avx512, common};
use crate::emitter::select::Selector;
use crate::ir::{BinaryOp, Condition, Conversion, Lane, Storage, Type, UnaryOp, Value};

/// A job that one instruction may do in vector registers: on vectors, or on scalar floats.
#[derive(Clone, Copy, Debug)]
pub enum Row {
    /// From memory of any alignment.
    Load,
    Store,
    /// From memory, one element to every lane.
    LoadBroadcast,
    /// From memory, narrow elements extended to 32-bit lanes.
    LoadNarrow(Storage),
    /// A whole register, from another or from aligned memory.
    Copy,
    /// A whole register, to aligned memory.
    Spill,
    /// The low lane of a register to every lane.
    Broadcast,
    /// The upper half of a register, and a register with a new upper half.
    HighHalf,
    InsertHalf,
    /// The low 16 bits of a register, to a general register.
    LowWord,
    Unary(UnaryOp),
    /// `AndNot` inverts its first operand, as x86 does. `DotSmallQuads` stops at sums of two products.
    Binary(BinaryOp),
    ShiftByConstant(BinaryOp),
    /// The 64-bit products of the low halves of 64-bit lanes.
    MulLowHalves,
    Compare(Condition),
    /// From this kind of lane. A scalar `Bitcast` is the move between a general and a vector register.
    Convert(Conversion, Lane),
}

/// One tier's instructions.
pub struct Tables {
    /// The encoding in which it takes the [`common`] instructions.
    pub encoding: EncodingKind,
    /// Its own instructions for the other rows, with 32-bit and with 64-bit results, or `INVALID` where it has none.
    pub vectors: fn(Row) -> [Code; 2],
    pub scalars: fn(Row) -> [Code; 2],
    /// An instruction that sets every bit of a register if it is given that register three times.
    pub ones: Option<Code>,
    /// Selects the instructions for a value that is not a matter of one row, and returns false for any other.
    pub recipes: fn(&mut Selector, Value) -> bool,
}

impl Tables {
    pub fn of(target: &Target) -> &'static Tables {
        match target.tier {
            Tier::Avx2 => &avx2::TABLES,
            Tier::Avx512 => &avx512::TABLES,
            tier => unreachable!("the {tier} tier has no tables for x86"),
        }
    }

    /// The instruction for `row` whose result is a `ty`, if the tier has one.
    pub fn find(&self, row: Row, ty: Type) -> Option<Code> {
        let own = if ty.is_vector() { self.vectors } else { self.scalars };
        let common = common::form(self.encoding, common::mnemonic(row, ty), ty);
        common.or(Some(own(row)[usize::from(ty.lane.bytes() == 8)]).filter(|&code| code != Code::INVALID))
    }

    /// The tier's form of `mnemonic` for a `ty`.
    pub fn form(&self, mnemonic: Mnemonic, ty: Type) -> Code {
        common::form(self.encoding, mnemonic, ty).unwrap_or_else(|| panic!("the tier has no {mnemonic:?}"))
    }

    /// As [`Tables::find`], for a row that `legalize` has no way around.
    pub fn code(&self, row: Row, ty: Type) -> Code {
        self.find(row, ty).unwrap_or_else(|| panic!("the tier has no instruction for {row:?} on {ty}"))
    }
}

/// The size of the one element that `code` can read from memory for every lane, or 0 if it cannot.
pub fn broadcast_bytes(code: Code) -> usize {
    let mut instruction = Instruction::with(code);
    instruction.set_is_broadcast(true);
    instruction.memory_size().size()
}

/// The immediates with which floats are compared: for the operands in order, and for them swapped.
pub fn float_predicates(condition: Condition) -> (i32, i32) {
    match condition {
        Condition::Eq => (0, 0),
        Condition::Lt | Condition::LtUnsigned => (1, 14),
        Condition::Le | Condition::LeUnsigned => (2, 13),
        Condition::Unordered => (3, 3),
        Condition::Ne => (4, 4),
    }
}
