//! The handle of a scalar expression, and its operators.
//!
//! Nothing promotes, but for two conveniences: a literal takes the dtype of the other operand, and arithmetic on a
//! half is done in `f32` and gives an `f32`, so that a chain of it is rounded once, by a cast or a store.

use std::ops;

use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, Scalar, error};

use super::Builder;
use crate::{BinaryOp, Expr, ExprId, UnaryOp};

/// A scalar expression of a [`Builder`].
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: ExprId,
}

/// A value, or a number or an index that takes the dtype of whatever it is combined with.
#[derive(Clone)]
pub enum Operand<'b> {
    /// A value, which keeps its dtype.
    Value(Value<'b>),
    /// A number. Its own dtype counts only where there is no value to take one from.
    Literal(Scalar),
    /// An index or a size, which is an `i64` where there is no value to take a dtype from.
    Index(Int),
}

macro_rules! operands {
    ($($source:ty => $variant:ident),+) => {$(
        impl<'b> From<$source> for Operand<'b> {
            fn from(source: $source) -> Self {
                Operand::$variant(source.into())
            }
        }
    )+};
}

operands!(Value<'b> => Value, Scalar => Literal, bool => Literal, i32 => Literal, i64 => Literal, u32 => Literal);
operands!(u64 => Literal, f32 => Literal, f64 => Literal, Int => Index, &Int => Index);

impl<'b> Operand<'b> {
    /// This as a value: of `dtype`, unless it has one of its own.
    pub fn resolve(self, builder: &'b Builder, dtype: DType) -> Value<'b> {
        match self {
            Operand::Value(value) => builder.own(value),
            Operand::Index(index) => builder.index(index).cast(dtype),
            Operand::Literal(number) => {
                if number.dtype().is_float() && !dtype.is_float() && number.to::<f64>().fract() != 0.0 {
                    builder.fail(error!(Graph, "{number} is combined with {dtype}: cast that to a float first"));
                }
                builder.literal(dtype, number)
            }
        }
    }

    fn dtype(&self) -> DType {
        match self {
            Operand::Value(value) => value.dtype(),
            Operand::Literal(number) => number.dtype(),
            Operand::Index(_) => DType::I64,
        }
    }
}

macro_rules! methods {
    (unary $($method:ident $op:ident),+) => {$(
        #[doc = concat!("[`UnaryOp::", stringify!($op), "`] of this.")]
        #[must_use]
        pub fn $method(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )+};
    (binary $($method:ident $op:ident),+) => {$(
        #[doc = concat!("[`BinaryOp::", stringify!($op), "`] of this and `other`.")]
        #[must_use]
        pub fn $method(self, other: impl Into<Operand<'b>>) -> Self {
            self.binary(BinaryOp::$op, other)
        }
    )+};
}

impl<'b> Value<'b> {
    /// The expression's id in the program.
    pub fn id(self) -> ExprId {
        self.id
    }

    /// The builder that this belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// The type of the value.
    pub fn dtype(self) -> DType {
        self.builder.state.borrow().program.tables.dtype(self.id)
    }

    /// The value, if it is a constant.
    pub fn as_constant(self) -> Option<Scalar> {
        self.builder.state.borrow().program.tables.as_constant(self.id)
    }

    /// `number`, with the dtype of this value.
    #[must_use]
    pub fn like(self, number: impl Into<Operand<'b>>) -> Self {
        number.into().resolve(self.builder, self.dtype())
    }

    /// A conversion, as [`Scalar::cast`] defines it.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        self.builder.intern(Expr::Cast(dtype, self.id))
    }

    /// As `f32` if this is a half, and otherwise as it is.
    #[must_use]
    pub fn widen(self) -> Self {
        self.cast(self.dtype().computed_as())
    }

    /// The same bits as another dtype of the same size.
    #[must_use]
    pub fn bitcast(self, dtype: DType) -> Self {
        let own = self.dtype();
        if own != dtype && (own.size() != dtype.size() || own == DType::Bool || dtype == DType::Bool) {
            self.builder.fail(error!(Graph, "the bits of {own} cannot be read as {dtype}"));
        }
        self.builder.intern(Expr::Bitcast(dtype, self.id))
    }

    /// `op` of this. Rounding an integer, and the absolute value of an unsigned one, change nothing.
    #[must_use]
    pub fn unary(self, op: UnaryOp) -> Self {
        let (value, dtype) = (self.widen(), self.dtype().computed_as());
        let rounds = matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Trunc | UnaryOp::Round);
        if !dtype.is_float() && (rounds || (op == UnaryOp::Abs && !dtype.is_signed())) {
            return value;
        }
        if !op.takes(dtype) {
            self.builder.fail(error!(Graph, "`{}` does not take {dtype}", op.name()));
        }
        self.builder.intern(Expr::Unary(op, value.id))
    }

    /// `op` of this and `other`. On `bool`, a sum or a maximum is or, and a product or a minimum is and.
    #[must_use]
    pub fn binary(self, op: BinaryOp, other: impl Into<Operand<'b>>) -> Self {
        let a = self.widen();
        let b = a.alike(op.name(), other.into());
        let op = match (op, a.dtype()) {
            (BinaryOp::Add | BinaryOp::Max, DType::Bool) => BinaryOp::Or,
            (BinaryOp::Mul | BinaryOp::Min, DType::Bool) => BinaryOp::And,
            _ => op,
        };
        if !op.takes(a.dtype()) {
            self.builder.fail(error!(Graph, "`{}` does not take {}", op.name(), a.dtype()));
        }
        self.builder.intern(Expr::Binary(op, a.id, b.id))
    }

    methods!(unary abs Abs, floor Floor, ceil Ceil, trunc Trunc, round Round, sqrt Sqrt, exp Exp, exp2 Exp2);
    methods!(unary expm1 Expm1, log Log, log2 Log2, log10 Log10, log1p Log1p, sin Sin, cos Cos, tan Tan, asin Asin);
    methods!(unary acos Acos, atan Atan, sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh);
    methods!(unary sigmoid Sigmoid, erf Erf, erfc Erfc, lgamma Lgamma);
    methods!(binary min Min, max Max, pow Pow, atan2 Atan2, eq Eq, ne Ne, lt Lt, le Le);

    /// Whether this is greater than `other`.
    #[must_use]
    pub fn gt(self, other: impl Into<Operand<'b>>) -> Self {
        self.widen().alike("gt", other.into()).lt(self)
    }

    /// Whether this is at least `other`.
    #[must_use]
    pub fn ge(self, other: impl Into<Operand<'b>>) -> Self {
        self.widen().alike("ge", other.into()).le(self)
    }

    /// Whether this is NaN.
    #[must_use]
    pub fn is_nan(self) -> Self {
        if self.dtype().is_float() { self.ne(self) } else { self.builder.constant(false) }
    }

    /// `self * factor + addend`. On floats it is rounded once where the target has an instruction for that.
    #[must_use]
    pub fn mul_add(self, factor: impl Into<Operand<'b>>, addend: impl Into<Operand<'b>>) -> Self {
        let a = self.widen();
        let (b, c) = (a.alike("mul_add", factor.into()), a.alike("mul_add", addend.into()));
        if a.dtype().is_float() { self.builder.intern(Expr::MulAdd(a.id, b.id, c.id)) } else { a * b + c }
    }

    /// `then` where this holds, and `otherwise` where not. Both may be evaluated.
    #[must_use]
    pub fn select(self, then: impl Into<Operand<'b>>, otherwise: impl Into<Operand<'b>>) -> Self {
        self.choose(Expr::Select, then.into(), otherwise.into())
    }

    /// As [`Value::select`], but the side that is not taken touches no memory and raises no fault.
    #[must_use]
    pub fn branch(self, then: impl Into<Operand<'b>>, otherwise: impl Into<Operand<'b>>) -> Self {
        self.choose(Expr::Branch, then.into(), otherwise.into())
    }

    /// This integer as an index, which raises an error that says `message` unless it is in `0..limit`.
    pub fn checked_index(self, limit: impl Into<Int>, message: &str) -> Int {
        let limit = limit.into();
        let index = self.unchecked_index();
        if self.builder.state.borrow().ranges.within(&index, &limit) {
            return index;
        }
        let fault = self.builder.fault(message);
        let checked = self.builder.intern(Expr::Checked(self.cast(DType::I64).id, limit.clone(), fault)).id;
        self.builder.state.borrow_mut().ranges.declare_atom(Atom::Data(checked.as_u32()), &Int::ZERO, &limit);
        checked.as_index()
    }

    /// This integer as an index. The caller vouches for its range.
    pub fn unchecked_index(self) -> Int {
        if self.dtype().is_float() {
            self.builder.fail(error!(Graph, "an index must be an integer, but this is {}", self.dtype()));
        }
        let id = self.cast(DType::I64).id;
        self.builder.with_program(|program| program.tables.with_data(&id.as_index(), |id| id))
    }

    /// This integer, which raises an error that says `message` if it is zero. A float is left as it is.
    #[must_use]
    pub fn non_zero(self, message: &str) -> Self {
        if self.dtype().is_float() {
            return self;
        }
        self.builder.intern(Expr::NonZero(self.id, self.builder.fault(message)))
    }

    pub(super) fn condition(self) -> Self {
        if self.dtype() != DType::Bool {
            self.builder.fail(error!(Graph, "a condition must be bool, but this is {}", self.dtype()));
        }
        self.cast(DType::Bool)
    }

    /// `other` as an operand of `operation` beside this, which is widened already.
    fn alike(self, operation: &str, other: Operand<'b>) -> Self {
        let other = other.resolve(self.builder, self.dtype()).widen();
        let (own, given) = (self.dtype(), other.dtype());
        if own != given {
            self.builder.fail(error!(Graph, "`{operation}` is given {own} and {given}: cast one of them first"));
        }
        other.cast(own)
    }

    fn choose(self, make: fn(ExprId, ExprId, ExprId) -> Expr, then: Operand<'b>, otherwise: Operand<'b>) -> Self {
        let dtype = match (&then, &otherwise) {
            (Operand::Value(value), _) | (_, Operand::Value(value)) => value.dtype(),
            _ => then.dtype().max(otherwise.dtype()),
        };
        let (mut then, mut otherwise) = (then.resolve(self.builder, dtype), otherwise.resolve(self.builder, dtype));
        if then.dtype() != otherwise.dtype() {
            then = then.widen();
            otherwise = then.alike("select", otherwise.into());
        }
        self.builder.intern(make(self.condition().id, then.id, otherwise.id))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),+) => {$(
        impl<'b, T: Into<Operand<'b>>> ops::$name<T> for Value<'b> {
            type Output = Value<'b>;
            fn $method(self, other: T) -> Value<'b> {
                self.binary(BinaryOp::$op, other)
            }
        }
        // One float and one integer type, so that the type of a literal on the left is inferred.
        operators!(@left f64, $name $method $op);
        operators!(@left i64, $name $method $op);
    )+};
    (@left $number:ty, $name:ident $method:ident $op:ident) => {
        impl<'b> ops::$name<Value<'b>> for $number {
            type Output = Value<'b>;
            fn $method(self, other: Value<'b>) -> Value<'b> {
                other.widen().like(self).binary(BinaryOp::$op, other)
            }
        }
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
