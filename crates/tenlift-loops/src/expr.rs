//! Scalar expressions. They are interned in [`Tables`](crate::Tables), so they form a DAG in which operands have
//! lower ids than their users.
//!
//! Nothing here promotes: the operands of an operation have one dtype. There is no arithmetic on `f16` and `bf16`;
//! they are only loaded, stored, selected, cast and bitcast.

use cranelift_entity::entity_impl;
use smallvec::SmallVec;
use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Scalar};

use crate::BufferId;

/// An expression in [`Tables`](crate::Tables).
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExprId(u32);
entity_impl!(ExprId, "e");

impl ExprId {
    /// This `i64` expression as an index. Unless it is [`Expr::Checked`], whoever uses it vouches for its range.
    pub fn as_index(self) -> Int {
        Atom::Data(self.0).into()
    }

    /// The expressions that `index` reads as data.
    pub fn all_in(index: &Int) -> SmallVec<[ExprId; 2]> {
        let mut data = SmallVec::new();
        index.visit(|atom| {
            if let Atom::Data(number) = atom {
                data.push(ExprId(*number));
            }
        });
        data
    }
}

/// An error that running code can raise. Raising one ends the kernel at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FaultId(u32);
entity_impl!(FaultId, "fault");

/// One index for each axis of a buffer.
pub type Indices = SmallVec<[Int; 4]>;

/// A scalar expression. Each statement evaluates its expressions afresh, so a load sees every earlier store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expr {
    /// A constant.
    Constant(Scalar),
    /// An index, as an `i64`.
    Index(Int),
    /// Whether an index is at least zero. Analyses understand this, where they would not a comparison of values.
    NonNegative(Int),
    /// An element of a buffer. A `bool` is true if its byte is not zero.
    Load(BufferId, Indices),
    /// An operation on one value.
    Unary(UnaryOp, ExprId),
    /// An operation on two values of one dtype.
    Binary(BinaryOp, ExprId, ExprId),
    /// `a * b + c` on floats, rounded once where the target has an instruction for it.
    MulAdd(ExprId, ExprId, ExprId),
    /// A conversion, as [`Scalar::cast`] defines it.
    Cast(DType, ExprId),
    /// The same bits as another dtype of the same size. Neither is `bool`.
    Bitcast(DType, ExprId),
    /// A condition, the value if it holds, and the value if not. Both values may be evaluated.
    Select(ExprId, ExprId, ExprId),
    /// As `Select`, but the side that is not taken touches no memory and raises no fault.
    Branch(ExprId, ExprId, ExprId),
    /// An `i64` that raises the fault unless it is in `0..limit`.
    Checked(ExprId, Int, FaultId),
    /// An integer that raises the fault if it is zero.
    NonZero(ExprId, FaultId),
}

impl Expr {
    /// The symbolic integers that stand directly in this expression.
    pub fn ints(&self) -> &[Int] {
        match self {
            Expr::Index(int) | Expr::NonNegative(int) | Expr::Checked(_, int, _) => std::slice::from_ref(int),
            Expr::Load(_, indices) => indices,
            _ => &[],
        }
    }

    /// The buffer, if this is a load.
    pub fn loaded(&self) -> Option<BufferId> {
        if let Expr::Load(buffer, _) = self { Some(*buffer) } else { None }
    }

    /// The expressions that this one uses, with those inside its indices.
    pub fn operands(&self) -> SmallVec<[ExprId; 4]> {
        let mut operands = SmallVec::new();
        match *self {
            Expr::Constant(_) | Expr::Index(_) | Expr::NonNegative(_) | Expr::Load(..) => {}
            Expr::Unary(_, a) | Expr::Cast(_, a) | Expr::Bitcast(_, a) | Expr::Checked(a, ..) | Expr::NonZero(a, _) => {
                operands.push(a)
            }
            Expr::Binary(_, a, b) => operands.extend([a, b]),
            Expr::MulAdd(a, b, c) | Expr::Select(a, b, c) | Expr::Branch(a, b, c) => operands.extend([a, b, c]),
        }
        operands.extend(self.ints().iter().flat_map(ExprId::all_in));
        operands
    }

    /// The same expression over other operands and indices. `int` is responsible for data inside an index.
    #[must_use]
    pub fn map(&self, operand: impl Fn(ExprId) -> ExprId, mut int: impl FnMut(&Int) -> Int) -> Expr {
        match self {
            Expr::Constant(_) => self.clone(),
            Expr::Index(index) => Expr::Index(int(index)),
            Expr::NonNegative(index) => Expr::NonNegative(int(index)),
            Expr::Load(buffer, indices) => Expr::Load(*buffer, indices.iter().map(int).collect()),
            &Expr::Unary(op, a) => Expr::Unary(op, operand(a)),
            &Expr::Binary(op, a, b) => Expr::Binary(op, operand(a), operand(b)),
            &Expr::MulAdd(a, b, c) => Expr::MulAdd(operand(a), operand(b), operand(c)),
            &Expr::Cast(dtype, a) => Expr::Cast(dtype, operand(a)),
            &Expr::Bitcast(dtype, a) => Expr::Bitcast(dtype, operand(a)),
            &Expr::Select(a, b, c) => Expr::Select(operand(a), operand(b), operand(c)),
            &Expr::Branch(a, b, c) => Expr::Branch(operand(a), operand(b), operand(c)),
            Expr::Checked(a, limit, fault) => Expr::Checked(operand(*a), int(limit), *fault),
            &Expr::NonZero(a, fault) => Expr::NonZero(operand(a), fault),
        }
    }
}

macro_rules! operations {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$each])* $variant,)+
        }

        impl $name {
            /// Every operation of this kind.
            pub const ALL: &[$name] = &[$($name::$variant),+];

            /// The name in dumps.
            pub fn name(self) -> &'static str {
                match self {
                    $($name::$variant => $text,)+
                }
            }
        }
    };
}

operations! {
    /// An operation on one value. From `Floor` on, they take `f32` and `f64` alone.
    UnaryOp {
        /// Negation. Integers wrap.
        Neg "neg",
        /// The absolute value. Integers wrap.
        Abs "abs",
        /// Logical not of a `bool`, or the complement of an integer.
        Not "not",
        Floor "floor",
        Ceil "ceil",
        Trunc "trunc",
        /// The nearest whole number, ties to even.
        Round "round",
        Sqrt "sqrt",
        Exp "exp",
        Exp2 "exp2",
        Expm1 "expm1",
        Log "log",
        Log2 "log2",
        Log10 "log10",
        Log1p "log1p",
        Sin "sin",
        Cos "cos",
        Tan "tan",
        Asin "asin",
        Acos "acos",
        Atan "atan",
        Sinh "sinh",
        Cosh "cosh",
        Tanh "tanh",
        Asinh "asinh",
        Acosh "acosh",
        Atanh "atanh",
        /// `1 / (1 + exp(-x))`.
        Sigmoid "sigmoid",
        Erf "erf",
        Erfc "erfc",
        Lgamma "lgamma",
    }
}

impl UnaryOp {
    /// Whether this is a math function, which takes many instructions and is not correctly rounded.
    pub fn is_transcendental(self) -> bool {
        self >= UnaryOp::Exp
    }

    /// Whether the operand may be of `dtype`.
    pub fn takes(self, dtype: DType) -> bool {
        match self {
            UnaryOp::Not => !dtype.is_float(),
            UnaryOp::Neg | UnaryOp::Abs => dtype != DType::Bool && !dtype.is_half(),
            _ => dtype.is_float() && !dtype.is_half(),
        }
    }
}

operations! {
    /// An operation on two values of one dtype. Integers wrap. `bool` takes only the logical ones and comparisons.
    BinaryOp {
        Add "add",
        Sub "sub",
        Mul "mul",
        /// Division. For integers it truncates, and a zero divisor gives 0: [`Expr::NonZero`] raises the error.
        Div "div",
        /// The exact remainder with the sign of the dividend, as C's `fmod` and `%`. For integers, 0 by zero.
        Rem "rem",
        /// The lesser value, or NaN if either is. Between zeros of both signs, either.
        Min "min",
        /// The greater value, or NaN if either is. Between zeros of both signs, either.
        Max "max",
        /// C's `pow`. For integers, a negative exponent gives 0 unless the base is 1 or -1.
        Pow "pow",
        Atan2 "atan2",
        And "and",
        Or "or",
        Xor "xor",
        /// A count that is negative, or the width or more, gives 0.
        Shl "shl",
        /// Arithmetic for signed integers. A count that is negative, or the width or more, gives the sign fill.
        Shr "shr",
        /// For `i32`s that each hold two `i16`s: the product of the low halves plus that of the high halves.
        DotPairs "dot_pairs",
        /// For `i32`s that each hold four bytes, unsigned on the left and signed on the right: the exact sum of the
        /// four products.
        DotQuads "dot_quads",
        /// `DotQuads`, for operands whose first two products add up to an `i16`, as do their last two. That is faster
        /// with AVX2. For other operands, compiled code gives some value.
        DotSmallQuads "dot_small_quads",
        /// For `i32`s that each hold two `bf16`s: the product of the low halves plus that of the high halves, as an `f32`.
        DotHalves "dot_halves",
        /// `DotHalves`, where no factor, no product and no sum that this is a term of is subnormal. That is faster on
        /// some processors. Otherwise, compiled code may take those for zero.
        DotNormalHalves "dot_normal_halves",
        Eq "eq",
        /// True if either side is NaN; the other comparisons are then false.
        Ne "ne",
        Lt "lt",
        Le "le",
    }
}

impl BinaryOp {
    /// Whether the result is a `bool` whatever the operands are.
    pub fn is_comparison(self) -> bool {
        self >= BinaryOp::Eq
    }

    /// The dtype of the result, for operands of `dtype`.
    pub fn gives(self, dtype: DType) -> DType {
        match self {
            BinaryOp::DotHalves | BinaryOp::DotNormalHalves => DType::F32,
            _ if self.is_comparison() => DType::Bool,
            _ => dtype,
        }
    }

    /// Whether the result is a product, or a sum of products of the operands' parts.
    pub fn is_product(self) -> bool {
        use BinaryOp::*;
        matches!(self, Mul | DotPairs | DotQuads | DotSmallQuads | DotHalves | DotNormalHalves)
    }

    /// Whether the operands may be of `dtype`.
    pub fn takes(self, dtype: DType) -> bool {
        use BinaryOp::*;
        !dtype.is_half()
            && match self {
                Eq | Ne | Lt | Le => true,
                And | Or | Xor => !dtype.is_float(),
                Shl | Shr => dtype.is_integer(),
                Atan2 => dtype.is_float(),
                DotPairs | DotQuads | DotSmallQuads | DotHalves | DotNormalHalves => dtype == DType::I32,
                Add | Sub | Mul | Div | Rem | Min | Max | Pow => dtype != DType::Bool,
            }
    }
}
