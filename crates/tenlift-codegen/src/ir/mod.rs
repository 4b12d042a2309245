//! The vector IR: SSA with structured control flow, in which every value is exactly one machine register.
//!
//! Lanes are 32 or 64 bits wide. Narrower types exist only in memory, and a mask is an integer whose lanes are all
//! ones or all zeros, for scalars too, so that a function written once serves scalars and vectors of any width.
//! No instruction traps, so pure ones can be moved freely.

mod builder;
mod compose;
mod dead;
mod expand;
mod fold;
mod inst;
mod print;
mod rewrite;
mod types;
mod verify;

use std::ops::Index;

use cranelift_entity::{PrimaryMap, entity_impl};
use tenlift_core::Target;

pub use builder::Builder;
pub use inst::{Address, BinaryOp, Condition, Conversion, Extent, Global, Inst, Storage, UnaryOp, Values};
pub use types::{Lane, Type};

/// An instruction, and the value that it gives if it gives one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// A sequence of instructions: the body of a function or a loop, or one side of an `if`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Block(u32);
entity_impl!(Block, "block");

/// Memory on the stack, aligned to the width of a vector, that lasts as long as the call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot(u32);
entity_impl!(Slot, "slot");

/// An instruction with the type of its value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub inst: Inst,
    /// [`Type::VOID`] if there is no value.
    pub ty: Type,
}

/// What a [`Block`] holds.
#[derive(Clone, Debug, Default)]
pub struct BlockData {
    /// The function's parameters, or a loop's index followed by the values that it carries.
    pub parameters: Values,
    /// The instructions in order, without the [constants](Inst::is_constant).
    pub body: Vec<Value>,
    /// The carried values for the next iteration, or this side's results of an `if`.
    pub yields: Values,
}

/// A function with the C calling convention that takes `i64`s and returns an `i32` status: 0 if it runs to its end.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// Every vector in the function fills one of its registers.
    pub target: Target,
    pub nodes: PrimaryMap<Value, Node>,
    pub blocks: PrimaryMap<Block, BlockData>,
    /// The size of each slot in bytes.
    pub slots: PrimaryMap<Slot, u32>,
}

impl Function {
    /// The outermost block.
    pub const BODY: Block = Block(0);

    pub fn ty(&self, value: Value) -> Type {
        self.nodes[value].ty
    }

    /// The bits of every lane of `value`, zero-extended, if it is an [`Inst::Constant`].
    pub fn constant(&self, value: Value) -> Option<u64> {
        if let Inst::Constant(bits) = self[value] { Some(bits) } else { None }
    }

    /// As [`Function::constant`], but sign-extended.
    pub fn integer(&self, value: Value) -> Option<i64> {
        self.constant(value).map(|bits| self.ty(value).lane.signed(bits))
    }

    /// Whether `test` holds for some instruction that is in a block.
    pub fn any(&self, mut test: impl FnMut(Value) -> bool) -> bool {
        let mut found = false;
        self.walk(Function::BODY, &mut |value| found = found || test(value));
        found
    }

    /// Whether any instruction gives or reads a vector.
    pub fn uses_vectors(&self) -> bool {
        self.any(|value| {
            let mut found = self.ty(value).is_vector();
            self[value].for_each_operand(|operand| found |= self.ty(operand).is_vector());
            found
        })
    }

    /// Calls `visit` on each instruction of `block` at any depth, a loop or an `if` before those inside it.
    pub fn walk(&self, block: Block, visit: &mut impl FnMut(Value)) {
        for &value in &self[block].body {
            visit(value);
            self[value].blocks().for_each(|inner| self.walk(inner, visit));
        }
    }
}

impl Index<Value> for Function {
    type Output = Inst;

    fn index(&self, value: Value) -> &Inst {
        &self.nodes[value].inst
    }
}

impl Index<Block> for Function {
    type Output = BlockData;

    fn index(&self, block: Block) -> &BlockData {
        &self.blocks[block]
    }
}
