//! Machine instructions over virtual registers, each of which is written once. Control flow stays structured: it is
//! marked by steps that pair up like brackets, so a position in the list is all that liveness needs.

use cranelift_entity::{PrimaryMap, entity_impl};
use iced_x86::Code;
use smallvec::SmallVec;
use tenlift_core::Target;

use super::registers::Physical;
use crate::ir::{Condition, Global};

/// A virtual register.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Virtual(u32);
entity_impl!(Virtual, "r");

/// A kind of register. A scalar uses the low bits of one, and the bits above it mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    General,
    /// Vectors, and scalar floats.
    Vector,
    /// AVX-512's masks, with a bit for each lane.
    Mask,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::General, Class::Vector, Class::Mask];
}

/// What a virtual register holds. Constants have no definition: they are made again wherever they are needed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    /// Whatever an instruction writes to it.
    Variable(Class),
    Integer(i64),
    /// An address at this offset in the frame.
    Frame(i32),
    Address(Global),
    /// A vector with these bytes.
    Bits(Box<[u8]>),
    /// A mask with these bits.
    Mask(u16),
}

impl Content {
    pub fn class(&self) -> Class {
        match *self {
            Content::Variable(class) => class,
            Content::Integer(_) | Content::Frame(_) | Content::Address(_) => Class::General,
            Content::Bits(_) => Class::Vector,
            Content::Mask(_) => Class::Mask,
        }
    }

    pub fn is_constant(&self) -> bool {
        !matches!(self, Content::Variable(_))
    }
}

/// How an x86 instruction names a register. On Arm that is part of the opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Byte,
    Word,
    Dword,
    Qword,
    Xmm,
    Ymm,
    Zmm,
    /// A mask register as an ordinary operand.
    Mask,
    /// A mask register that says which lanes the instruction writes.
    Predicate,
    /// The same, with zeros for the other lanes.
    ZeroingPredicate,
}

impl Width {
    /// The vector register of `bytes`.
    pub fn vector(bytes: usize) -> Width {
        [Width::Xmm, Width::Ymm, Width::Zmm][bytes / 32]
    }
}

/// `base + index * scale + offset`.
#[derive(Clone, Copy, Debug)]
pub struct Indirect<Register = Virtual> {
    /// The frame, if there is none.
    pub base: Option<Register>,
    pub index: Option<Register>,
    pub scale: u8,
    pub offset: i32,
}

impl Indirect {
    /// The address `bytes` further on.
    pub fn plus(self, bytes: usize) -> Indirect {
        Indirect { offset: self.offset + bytes as i32, ..self }
    }
}

/// An operand, with what it asks of the register allocator.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Write(Virtual, Width),
    Read(Virtual, Width),
    /// Read from a register or from memory, wherever the value happens to be.
    Any(Virtual, Width),
    /// One register that holds `source` before and `result` after. With `apart`, no other operand shares it.
    Update {
        result: Virtual,
        source: Virtual,
        width: Width,
        apart: bool,
    },
    Memory(Indirect),
    /// One element in memory, for every lane.
    Element(Indirect),
    Immediate(i32),
    /// A register that is never allocated, or is reserved.
    Fixed(Physical, Width),
}

impl Operand {
    /// Calls `visit` on each register that is read, and says whether memory would serve as well.
    pub fn for_each_read(self, mut visit: impl FnMut(Virtual, bool)) {
        match self {
            Operand::Read(source, _) => visit(source, false),
            Operand::Any(source, _) | Operand::Update { source, .. } => visit(source, true),
            Operand::Memory(memory) | Operand::Element(memory) => {
                memory.base.into_iter().chain(memory.index).for_each(|source| visit(source, false))
            }
            Operand::Write(..) | Operand::Immediate(_) | Operand::Fixed(..) => {}
        }
    }
}

/// The freedom that the allocator has in arranging operands.
#[derive(Clone, Copy, Debug)]
pub enum Freedom {
    Plain,
    /// The last two operands may change places.
    Commutative,
    /// The operands are the result, two factors and an addend, and these are x86's 132, 213 and 231 instructions.
    MulAdd([Code; 3]),
}

/// Which instruction an operation is.
#[derive(Clone, Copy, Debug)]
pub enum Opcode {
    X86(Code),
    /// The encoding, with zeros in the fields of the operands.
    Arm(u32),
}

impl From<Code> for Opcode {
    fn from(code: Code) -> Opcode {
        Opcode::X86(code)
    }
}

impl From<u32> for Opcode {
    fn from(word: u32) -> Opcode {
        Opcode::Arm(word)
    }
}

/// One instruction.
#[derive(Clone, Debug)]
pub struct MachineOp {
    pub code: Opcode,
    pub form: Freedom,
    pub operands: SmallVec<[Operand; 4]>,
}

/// A condition on the flags, numbered as x86 does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flags(pub u8);

impl Flags {
    pub const OVERFLOW: Flags = Flags(0);
    pub const BELOW: Flags = Flags(2);
    pub const EQUAL: Flags = Flags(4);
    pub const ABOVE: Flags = Flags(7);
    pub const LESS: Flags = Flags(12);
    pub const GREATER: Flags = Flags(15);

    /// The flags on which `condition` holds after integers are compared: in order, and swapped.
    pub fn of_integers(condition: Condition) -> (Flags, Flags) {
        match condition {
            Condition::Eq => (Flags::EQUAL, Flags::EQUAL),
            Condition::Ne | Condition::Unordered => (!Flags::EQUAL, !Flags::EQUAL),
            Condition::Lt => (Flags::LESS, Flags::GREATER),
            Condition::Le => (!Flags::GREATER, !Flags::LESS),
            Condition::LtUnsigned => (Flags::BELOW, Flags::ABOVE),
            Condition::LeUnsigned => (!Flags::ABOVE, !Flags::BELOW),
        }
    }
}

impl std::ops::Not for Flags {
    type Output = Flags;

    fn not(self) -> Flags {
        Flags(self.0 ^ 1)
    }
}

/// Copies that happen all at once, each a destination and a source.
pub type ParallelCopy = Vec<(Virtual, Virtual)>;

/// An instruction or a mark of structure. Whatever the allocator adds between steps leaves the flags alone.
#[derive(Clone, Debug)]
pub enum MachineStep {
    Operation(MachineOp),
    /// Gives a loop's parameters their first values, and goes past the loop on `skip`.
    Loop {
        first: ParallelCopy,
        skip: Option<Flags>,
    },
    /// Gives the parameters their next values, and goes round on `again`. They end up as `results`.
    Repeat {
        next: ParallelCopy,
        again: Flags,
        results: Vec<Virtual>,
    },
    /// Goes to the side after `Else` on `second`. That side may be `cold`.
    If {
        second: Flags,
        cold: bool,
    },
    /// Ends the first side, and gives the results its values.
    Else(ParallelCopy),
    /// Ends the second side, and gives the results its values.
    EndIf(ParallelCopy),
    Call {
        function: Virtual,
        arguments: Vec<Virtual>,
        result: Option<Virtual>,
    },
    Return(Virtual),
    /// Takes a register from the allocator, or gives it back.
    Reserve(Physical, bool),
}

impl MachineStep {
    /// Calls `visit` on each register that is read, and says whether memory would serve as well.
    pub fn for_each_read(&self, mut visit: impl FnMut(Virtual, bool)) {
        match self {
            MachineStep::Operation(operation) => {
                operation.operands.iter().for_each(|operand| operand.for_each_read(&mut visit))
            }
            MachineStep::Loop { first: copies, .. }
            | MachineStep::Repeat { next: copies, .. }
            | MachineStep::Else(copies)
            | MachineStep::EndIf(copies) => copies.iter().for_each(|&(_, source)| visit(source, true)),
            MachineStep::Call { function, arguments, .. } => {
                arguments.iter().chain([function]).for_each(|&source| visit(source, true))
            }
            MachineStep::Return(source) => visit(*source, true),
            MachineStep::If { .. } | MachineStep::Reserve(..) => {}
        }
    }

    /// Calls `visit` on each register whose life begins here.
    pub fn for_each_written(&self, mut visit: impl FnMut(Virtual)) {
        match self {
            MachineStep::Operation(operation) => {
                for operand in &operation.operands {
                    if let Operand::Write(result, _) | Operand::Update { result, .. } = *operand {
                        visit(result);
                    }
                }
            }
            MachineStep::Loop { first: copies, .. } | MachineStep::EndIf(copies) => {
                copies.iter().for_each(|&(result, _)| visit(result))
            }
            MachineStep::Repeat { results, .. } => results.iter().copied().for_each(visit),
            MachineStep::Call { result, .. } => result.iter().copied().for_each(visit),
            MachineStep::If { .. } | MachineStep::Else(_) | MachineStep::Return(_) | MachineStep::Reserve(..) => {}
        }
    }
}

/// A function after instruction selection.
pub struct Selected {
    pub target: Target,
    pub registers: PrimaryMap<Virtual, Content>,
    pub parameters: Vec<Virtual>,
    pub steps: Vec<MachineStep>,
    /// Where the IR's slots end in the frame.
    pub frame_bytes: i32,
}

/// The start of every frame. All but the last are counted in vector registers.
pub mod frame {
    /// Where the caller's stack pointer is kept, since aligning the frame loses it.
    pub const SAVED_POINTER: i32 = 0;
    /// Room for one value, to break a cycle of moves.
    pub const CYCLE: i32 = 1;
    /// Room for a vector register that is borrowed for a move between two places in memory.
    pub const BORROWED: i32 = 2;
    /// Where the IR's slots begin. Spilled values follow them.
    pub const SLOTS: i32 = 4;
    /// The alignment of the frame and of each slot, in bytes: a cache line.
    pub const ALIGNMENT: i32 = 64;
}
