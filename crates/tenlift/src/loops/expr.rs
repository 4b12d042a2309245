//! Scalar expressions. Indices are expressions like any other; while one is a small polynomial it is kept as such, so
//! that its range can be proved and its accesses vectorised.

use std::fmt;

use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Scalar};
use tenlift_loops::{BinaryOp, Value};

/// An index with more atoms than this, or with a greater constant, is ordinary `i64` arithmetic from then on.
const MOST_ATOMS: usize = 24;
const GREATEST_CONSTANT: u64 = 1 << 40;

/// A scalar expression of a [`Scope`](super::Scope).
///
/// The operands of an operator have one dtype, which a Rust number takes on. Arithmetic on a half gives an `f32`.
/// Integers wrap; `/` on them rounds down, and by zero is an error of the call. `%` has the sign of the divisor.
#[derive(Clone, Copy)]
#[must_use]
pub struct Expr<'s>(pub(super) Value<'s>);

/// An [`Expr`], or a number or an [`Int`] that takes the dtype of what it is combined with.
#[derive(Clone)]
pub struct Operand<'s>(pub(super) tenlift_loops::Operand<'s>);

impl<'s> From<Expr<'s>> for Operand<'s> {
    fn from(expr: Expr<'s>) -> Self {
        Operand(expr.0.into())
    }
}

impl<'s> From<&Expr<'s>> for Operand<'s> {
    fn from(expr: &Expr<'s>) -> Self {
        Operand(expr.0.into())
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl From<$number> for Operand<'_> {
            fn from(number: $number) -> Self {
                Operand(number.into())
            }
        }
    )+};
}

numbers!(bool, i32, i64, u32, u64, f32, f64, Scalar, Int, &Int);

macro_rules! functions {
    ($($name:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        pub fn $name(self) -> Self {
            Expr(self.0.$name())
        }
    )+};
    ($($name:ident($other:ident) $op:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        pub fn $name(self, $other: impl Into<Operand<'s>>) -> Self {
            self.binary(BinaryOp::$op, $other)
        }
    )+};
}

impl<'s> Expr<'s> {
    functions! {
        abs "The absolute value.",
        floor "The greatest whole number that is not greater.",
        ceil "The least whole number that is not less.",
        trunc "The whole part.",
        round "The nearest whole number, ties to even.",
        sqrt "The square root.",
        exp "e to this power.",
        exp2 "2 to this power.",
        expm1 "`exp(x) - 1`, accurate near zero.",
        log "The natural logarithm.",
        log2 "The logarithm to base 2.",
        log10 "The logarithm to base 10.",
        log1p "`log(1 + x)`, accurate near zero.",
        sin "The sine.",
        cos "The cosine.",
        tan "The tangent.",
        asin "The inverse sine.",
        acos "The inverse cosine.",
        atan "The inverse tangent.",
        sinh "The hyperbolic sine.",
        cosh "The hyperbolic cosine.",
        tanh "The hyperbolic tangent.",
        asinh "The inverse hyperbolic sine.",
        acosh "The inverse hyperbolic cosine.",
        atanh "The inverse hyperbolic tangent.",
        sigmoid "`1 / (1 + exp(-x))`.",
        erf "The error function.",
        erfc "`1 - erf(x)`, accurate in the tail.",
        lgamma "The logarithm of the absolute value of the gamma function.",
        is_nan "Whether this is NaN.",
    }

    /// The type of the value.
    pub fn dtype(self) -> DType {
        self.0.dtype()
    }

    /// A number from which [`Scope::expr`](super::Scope::expr) gives this back, for bindings that cannot hold a borrow.
    pub fn id(self) -> u32 {
        self.0.id().as_u32()
    }

    /// `other` as an expression: a number takes the dtype that arithmetic on this is done in.
    pub fn like(self, other: impl Into<Operand<'s>>) -> Self {
        Expr(self.0.widen().like(other.into().0))
    }

    /// A conversion, as [`Scalar::cast`] defines it.
    pub fn cast(self, dtype: DType) -> Self {
        Expr(self.0.cast(dtype))
    }

    /// The same bits as another dtype of the same size.
    pub fn bitcast(self, dtype: DType) -> Self {
        Expr(self.0.bitcast(dtype))
    }

    /// `then` where this `bool` holds, and `otherwise` where not. The side that is not taken reads nothing and raises
    /// no error, so a condition can guard an index.
    pub fn select(self, then: impl Into<Operand<'s>>, otherwise: impl Into<Operand<'s>>) -> Self {
        Expr(self.0.branch(then.into().0, otherwise.into().0))
    }

    functions! {
        min(other) Min "The lesser value, or NaN if either is.",
        max(other) Max "The greater value, or NaN if either is.",
        pow(exponent) Pow "This to the power `exponent`.",
        atan2(x) Atan2 "The angle of the point `(x, self)`.",
        eq(other) Eq "Whether the values are equal.",
        ne(other) Ne "Whether the values differ, as NaN does from everything.",
        lt(other) Lt "Whether this is less than `other`.",
        le(other) Le "Whether this is at most `other`.",
    }

    /// Whether this is greater than `other`.
    pub fn gt(self, other: impl Into<Operand<'s>>) -> Self {
        self.like(other).lt(self)
    }

    /// Whether this is at least `other`.
    pub fn ge(self, other: impl Into<Operand<'s>>) -> Self {
        self.like(other).le(self)
    }

    pub(super) fn binary(self, op: BinaryOp, other: impl Into<Operand<'s>>) -> Self {
        let other = self.like(other);
        let (a, b) = (self.0.widen(), other.0.widen());
        Expr(self.on_indices(op, other).unwrap_or_else(|| {
            if op != BinaryOp::Rem && (op != BinaryOp::Div || a.dtype().is_float()) {
                return a.binary(op, b);
            }
            let b = b.non_zero("integer division by zero");
            let rest = a % b;
            let is_short = rest.ne(0) & rest.lt(0).ne(b.lt(0));
            if op == BinaryOp::Rem { is_short.select(rest + b, rest) } else { a / b - is_short.cast(a.dtype()) }
        }))
    }

    fn on_indices(self, op: BinaryOp, other: Self) -> Option<Value<'s>> {
        let (builder, a, b) = (self.0.builder(), self.as_index()?, other.as_index()?);
        let index = match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div if b.as_constant() > Some(0) => a / b,
            BinaryOp::Rem if b.as_constant() > Some(0) => a % b,
            BinaryOp::Min => a.minimum(b),
            BinaryOp::Max => a.maximum(b),
            BinaryOp::Lt => return Some(builder.less(a, b)),
            BinaryOp::Le => return Some(builder.at_most(a, b)),
            BinaryOp::Eq => return Some(builder.equal(a, b)),
            BinaryOp::Ne => return Some(!builder.equal(a, b)),
            _ => return None,
        };
        is_small(&index).then(|| builder.index(index))
    }

    fn as_index(self) -> Option<Int> {
        (self.dtype() == DType::I64).then(|| self.0.unchecked_index()).filter(is_small)
    }
}

fn is_small(index: &Int) -> bool {
    let is_modest = |int: &Int| {
        let mut constants = int.terms().iter().map(|term| term.coefficient).chain([int.offset()]);
        constants.all(|constant| constant.unsigned_abs() <= GREATEST_CONSTANT)
    };
    let mut atoms = 0;
    is_modest(index)
        && !index.any(&mut |atom| {
            atoms += 1;
            match atom {
                Atom::Data(_) => true,
                Atom::Apply(_, a, b) => !is_modest(a) || !is_modest(b),
                Atom::Var(_) | Atom::Symbol(_) => atoms > MOST_ATOMS,
            }
        })
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.id(), self.dtype())
    }
}
