//! Rust's operators on expressions.

use std::ops;

use tenlift_core::DType;
use tenlift_loops::BinaryOp;

use super::{Expr, Operand};

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),+) => {$(
        impl<'s, T: Into<Operand<'s>>> ops::$name<T> for Expr<'s> {
            type Output = Expr<'s>;
            fn $method(self, other: T) -> Expr<'s> {
                self.binary(BinaryOp::$op, other)
            }
        }
        // One float and one integer type, so that the type of a number on the left is inferred.
        operators!(@left f64, $name $method $op);
        operators!(@left i64, $name $method $op);
    )+};
    (@left $number:ty, $name:ident $method:ident $op:ident) => {
        impl<'s> ops::$name<Expr<'s>> for $number {
            type Output = Expr<'s>;
            fn $method(self, other: Expr<'s>) -> Expr<'s> {
                other.like(self).binary(BinaryOp::$op, other)
            }
        }
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.dtype() == DType::I64 { self.like(0).binary(BinaryOp::Sub, self) } else { Expr(-self.0) }
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        Expr(!self.0)
    }
}
