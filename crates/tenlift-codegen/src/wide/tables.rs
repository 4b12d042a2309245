//! All that the emitter knows of a tier, beyond its `Target`. The other parts name no vector
//! instruction but `vzeroupper`.

use iced_x86::Code;

use super::select::Selector;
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
    Unary(UnaryOp),
    /// `AndNot` inverts its first operand, as x86 does.
    Binary(BinaryOp),
    ShiftByConstant(BinaryOp),
    /// The 64-bit products of the low halves of 64-bit lanes.
    MulLowHalves,
    /// For integers `Lt` is x86's "greater than", so it takes its operands swapped.
    Compare(Condition),
    /// From this kind of lane. A scalar `Bitcast` is the move between a general and a vector register.
    Convert(Conversion, Lane),
}

/// One tier's instructions.
pub struct Tables {
    /// The instructions for a row with 32-bit and with 64-bit results, or `INVALID` where the tier has none.
    pub float_vectors: fn(Row) -> [Code; 2],
    pub integer_vectors: fn(Row) -> [Code; 2],
    pub scalars: fn(Row) -> [Code; 2],
    /// The 132, 213 and 231 forms of `a*b + c`, `a*b - c`, `-a*b + c` and `-a*b - c`. Each is given for vectors of
    /// `f32` and of `f64`, and then for scalars.
    pub mul_add: [[[Code; 3]; 4]; 4],
    /// An instruction that sets every bit of a register if it is given that register three times.
    pub ones: Option<Code>,
    /// Selects the instructions for a value that is not a matter of one row, and returns false for any other.
    pub recipes: fn(&mut Selector, Value) -> bool,
}

impl Tables {
    /// The instruction for `row` whose result is a `ty`, if the tier has one.
    pub fn find(&self, row: Row, ty: Type) -> Option<Code> {
        let vectors = if ty.is_float() { self.float_vectors } else { self.integer_vectors };
        let codes = if ty.is_vector() { vectors(row) } else { (self.scalars)(row) };
        Some(codes[usize::from(ty.lane.bytes() == 8)]).filter(|&code| code != Code::INVALID)
    }

    /// As [`Tables::find`], for a row that `legalize` has no way around.
    pub fn code(&self, row: Row, ty: Type) -> Code {
        self.find(row, ty).unwrap_or_else(|| panic!("the tier has no instruction for {row:?} on {ty}"))
    }
}
