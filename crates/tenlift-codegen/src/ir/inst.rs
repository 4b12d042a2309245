//! The instructions. Unless one says otherwise it works lane by lane, on scalars and vectors alike.

use smallvec::SmallVec;

use super::{Block, Lane, Slot, Value};

pub type Values = SmallVec<[Value; 4]>;

/// An operation on one value, which keeps its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    /// Integers wrap, and floats flip their sign bit.
    Neg,
    /// Integers wrap, and floats clear their sign bit.
    Abs,
    /// The complement of the bits, of any type.
    Not,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    /// The nearest whole number, ties to even.
    Nearest,
}

/// An operation on two values of one type, which it keeps. Integers wrap, and are signed unless the name says not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// For floats, or for scalar integers that neither overflow nor divide by zero: see
    /// [`Builder::divide`](super::Builder::divide). Truncates.
    Div,
    /// Under the conditions of `Div`, as are `Rem` and `RemUnsigned`.
    DivUnsigned,
    Rem,
    RemUnsigned,
    /// The high half of the unsigned product of two scalar `i64`s.
    MulHighUnsigned,
    /// `if a < b { a } else { b }`, so `b` if either is NaN.
    Min,
    /// `if a > b { a } else { b }`, so `b` if either is NaN.
    Max,
    /// For floats on AArch64: the lesser, or a NaN if either is one.
    MinOrNan,
    /// For floats on AArch64: the greater, or a NaN if either is one.
    MaxOrNan,
    MinUnsigned,
    MaxUnsigned,
    /// The bit operations take floats too.
    And,
    Or,
    Xor,
    /// `a & !b`.
    AndNot,
    /// For all shifts, a count outside `0..bits` gives some value. A constant count is the cheapest.
    Shl,
    Shr,
    ShrUnsigned,
    /// For `i32` vectors wider than 128 bits: the lane of `b` that the low bits of each lane of `a` name.
    Lookup,
    /// For `i32` vectors: each lane is two `i16`s, and gives `a.low * b.low + a.high * b.high`.
    DotPairs,
    /// For `i32` vectors, if the target has `DotProduct::Quads`: the sum of four products, of the unsigned bytes of
    /// `a` with the signed bytes of `b`.
    DotQuads,
    /// The same if it has `DotProduct::SmallQuads`. It gives some value if two neighbouring products pass an `i16`.
    DotSmallQuads,
    /// `DotQuads` with signed bytes on both sides, in which it is rewritten for an Arm processor that has only this.
    DotSignedQuads,
    /// For `f32` vectors, if the target `dots_halves`: each lane is two `bf16`s, and gives `a.low * b.low + a.high *
    /// b.high`. Subnormals are taken for zero, here and in an `Add` that alone uses the result.
    DotHalves,
}

impl BinaryOp {
    /// Whether the operands of `lane` may change places.
    pub fn commutes(self, lane: Lane) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | MulHighUnsigned | MinUnsigned | MaxUnsigned | And | Or | Xor | DotPairs)
            || matches!(self, Min | Max) && !lane.is_float()
    }
}

/// A comparison. With a NaN, `Ne` and `Unordered` hold and the others do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Eq,
    Ne,
    Lt,
    Le,
    LtUnsigned,
    LeUnsigned,
    /// Whether either float is NaN.
    Unordered,
}

/// A change of type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    /// The same bits. A vector may change its number of lanes.
    Bitcast,
    IntToFloat,
    UnsignedToFloat,
    /// Truncates and saturates. NaN gives 0.
    FloatToInt,
    /// Truncates and saturates. NaN gives 0.
    FloatToUnsigned,
    /// A cheaper `FloatToInt`, which gives some value where that would saturate or see NaN.
    FloatToIntInRange,
    /// `i32` to `i64`.
    SignExtend,
    /// `i32` to `i64`.
    ZeroExtend,
    /// `i64` to `i32`.
    Wrap,
    /// `f32` to `f64`.
    Promote,
    /// `f64` to `f32`.
    Demote,
    /// The `f16` in the low bits of an `i32`, whose high bits are zero, to `f32`.
    HalfToFloat,
    /// `f32` to the nearest `f16`, zero-extended to `i32`.
    FloatToHalf,
}

/// How a lane is kept in memory. The narrow kinds extend to an `i32` lane, and are stored by dropping high bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// As it is in the register.
    Lane,
    I8,
    U8,
    I16,
    U16,
}

impl Storage {
    /// The bytes that one `lane` takes.
    pub fn bytes(self, lane: Lane) -> usize {
        match self {
            Storage::Lane => lane.bytes(),
            Storage::I8 | Storage::U8 => 1,
            Storage::I16 | Storage::U16 => 2,
        }
    }
}

/// `base + index * scale + offset`, in bytes. It needs no alignment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub base: Value,
    /// A scalar `i64`, but in a gather a vector of signed integers.
    pub index: Option<Value>,
    /// 1, 2, 4 or 8.
    pub scale: u8,
    pub offset: i32,
}

impl Address {
    pub fn at(base: Value, offset: i32) -> Address {
        Address { base, index: None, scale: 1, offset }
    }

    pub fn indexed(base: Value, index: Value, scale: u8, offset: i32) -> Address {
        Address { base, index: Some(index), scale, offset }
    }
}

/// The lanes that an access concerns. The memory of the others is never touched, and they load as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// Every lane. The only extent for a scalar.
    All,
    /// The lanes below this scalar `i64`, which may be negative or more than there are.
    First(Value),
    /// The lanes in which this mask is set.
    Masked(Value),
    /// For loads of [`Storage::Lane`]: one element, in every lane.
    Broadcast,
}

/// Something outside a function, whose address is known only once the code is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Global {
    /// A function of the same kernel, by its position.
    Function(u32),
    /// A word that holds the address of the C math library's function of this name.
    Import(&'static str),
    /// A function that calls this import on each lane. It is added to the kernel if another function names it.
    LaneLoop(&'static str, Lane),
}

/// An instruction. Its type is in its [`Node`](super::Node).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// A parameter of a block, or a result of a loop or an `if`.
    Parameter,
    /// These bits, zero-extended, in every lane.
    Constant(u64),
    /// A vector with these bits in its lanes.
    Lanes(Box<[u64]>),
    SlotAddress(Slot),
    GlobalAddress(Global),
    Unary(UnaryOp, Value),
    Binary(BinaryOp, Value, Value),
    /// `a * b + c` on floats, rounded once where the target has the instruction. Negated operands cost nothing.
    MulAdd(Value, Value, Value),
    /// A mask, of the operands' [integer](super::Type::integer) type.
    Compare(Condition, Value, Value),
    /// A mask, the value where it is set and the value where it is not. For scalars the mask may have either width.
    Select(Value, Value, Value),
    /// Scalars may change width. The lanes of vectors may not, but in a bitcast.
    Convert(Conversion, Value),
    /// The low or high half of a vector of 32-bit lanes, by `SignExtend`, `ZeroExtend`, `Promote` or `IntToFloat`.
    Widen {
        conversion: Conversion,
        value: Value,
        high: bool,
    },
    /// Two vectors of 64-bit lanes as the low and the high half of one, by `Wrap` or `Demote`.
    Narrow(Conversion, Value, Value),
    /// A scalar in every lane.
    Splat(Value),
    /// One lane of a vector.
    Extract(Value, u8),
    /// A vector, with a scalar in place of one lane.
    Insert(Value, Value, u8),
    /// For each lane, the position of its source among the lanes of the first vector and then the second.
    Shuffle(Value, Value, Box<[u8]>),
    /// The lanes of a vector combined into a scalar by an associative operation: the low half with the high half,
    /// and so on until one lane is left.
    Reduce(BinaryOp, Value),
    /// A scalar `i32` with bit `n` set if lane `n` of a vector mask is.
    MaskBits(Value),
    /// With `readonly`, nothing writes this memory while the function runs, so equal loads are shared even across a store.
    Load {
        address: Address,
        storage: Storage,
        extent: Extent,
        readonly: bool,
    },
    Store {
        address: Address,
        storage: Storage,
        extent: Extent,
        value: Value,
    },
    /// A load with an index for each lane. The indices are as wide as the lanes. Lanes outside `mask` are zero.
    Gather {
        address: Address,
        mask: Option<Value>,
    },
    /// A hint to bring a line, which need not exist, into the second-level cache.
    Prefetch(Address),
    /// Calls the function at an address, with at most six scalar arguments, and a scalar result or none.
    Call(Value, Values),
    /// Runs `body` for `begin`, `begin + step` and so on below `end`, perhaps never. `step` is positive.
    Loop {
        begin: Value,
        end: Value,
        step: i32,
        initial: Values,
        body: Block,
        results: Values,
    },
    /// Runs `then` if a scalar integer is not zero. With `unlikely`, that side is kept out of the way.
    If {
        condition: Value,
        unlikely: bool,
        then: Block,
        otherwise: Block,
        results: Values,
    },
    /// Ends the function with an `i32` status.
    Return(Value),
}

/// The one list of each instruction's operands, for shared and for mutable references.
macro_rules! each_operand {
    ($inst:expr, $visit:expr) => {{
        let mut visit = $visit;
        match $inst {
            Inst::Parameter | Inst::Constant(_) | Inst::Lanes(_) | Inst::SlotAddress(_) | Inst::GlobalAddress(_) => {}
            Inst::Unary(_, a)
            | Inst::Convert(_, a)
            | Inst::Widen { value: a, .. }
            | Inst::Splat(a)
            | Inst::Extract(a, _)
            | Inst::Reduce(_, a)
            | Inst::MaskBits(a)
            | Inst::If { condition: a, .. }
            | Inst::Return(a) => visit(a),
            Inst::Binary(_, a, b)
            | Inst::Compare(_, a, b)
            | Inst::Narrow(_, a, b)
            | Inst::Insert(a, b, _)
            | Inst::Shuffle(a, b, _) => [a, b].into_iter().for_each(visit),
            Inst::MulAdd(a, b, c) | Inst::Select(a, b, c) => [a, b, c].into_iter().for_each(visit),
            Inst::Load { address: Address { base, index, .. }, extent, .. } => {
                [base].into_iter().chain(index).for_each(&mut visit);
                if let Extent::First(a) | Extent::Masked(a) = extent {
                    visit(a);
                }
            }
            Inst::Store { address: Address { base, index, .. }, extent, value, .. } => {
                [value, base].into_iter().chain(index).for_each(&mut visit);
                if let Extent::First(a) | Extent::Masked(a) = extent {
                    visit(a);
                }
            }
            Inst::Gather { address: Address { base, index, .. }, mask } => {
                [base].into_iter().chain(index).chain(mask).for_each(visit)
            }
            Inst::Prefetch(Address { base, index, .. }) => [base].into_iter().chain(index).for_each(visit),
            Inst::Call(function, arguments) => [function].into_iter().chain(arguments).for_each(visit),
            Inst::Loop { begin, end, initial, .. } => [begin, end].into_iter().chain(initial).for_each(visit),
        }
    }};
}

impl Inst {
    /// Calls `visit` on each value that the instruction itself reads. What its blocks yield is not among them.
    pub fn for_each_operand(&self, mut visit: impl FnMut(Value)) {
        each_operand!(self, |value: &Value| visit(*value))
    }

    /// Replaces each value that the instruction itself reads.
    pub fn map_operands(&mut self, mut map: impl FnMut(Value) -> Value) {
        each_operand!(self, |value: &mut Value| *value = map(*value))
    }

    /// The blocks directly inside this instruction.
    pub fn blocks(&self) -> impl Iterator<Item = Block> + use<> {
        let blocks = match *self {
            Inst::Loop { body, .. } => [Some(body), None],
            Inst::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            _ => [None, None],
        };
        blocks.into_iter().flatten()
    }

    /// Whether this is a number or a fixed address. Those are in no block: a back end makes them where it needs them.
    pub fn is_constant(&self) -> bool {
        matches!(self, Inst::Constant(_) | Inst::Lanes(_) | Inst::SlotAddress(_) | Inst::GlobalAddress(_))
    }

    /// Whether the instruction must run even if nothing uses its value. A loop or an `if` has only its blocks' effects.
    pub fn has_effect(&self) -> bool {
        matches!(self, Inst::Store { .. } | Inst::Prefetch(_) | Inst::Call(..) | Inst::Return(_))
    }

    /// Whether the value depends on the operands alone, and may be computed anywhere.
    pub fn is_pure(&self) -> bool {
        let placed = matches!(
            self,
            Inst::Parameter | Inst::Load { .. } | Inst::Gather { .. } | Inst::Loop { .. } | Inst::If { .. }
        );
        !placed && !self.has_effect()
    }
}
