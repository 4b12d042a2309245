//! What each operation gives. Floats are computed in `f64` and rounded once, which for `f32` is correctly rounded
//! arithmetic, and math functions that are wrong only where the true value is next to a tie.

use tenlift_core::{DType, Scalar};

use crate::{BinaryOp, UnaryOp};

impl UnaryOp {
    /// The operation on a value of a dtype that it [takes](UnaryOp::takes).
    pub fn evaluate(self, a: Scalar) -> Scalar {
        Scalar::from_bits(a.dtype(), unary(self, a.dtype(), a.bits()))
    }
}

impl BinaryOp {
    /// The operation on two values of one dtype that it [takes](BinaryOp::takes).
    pub fn evaluate(self, a: Scalar, b: Scalar) -> Scalar {
        Scalar::from_bits(self.gives(a.dtype()), binary(self, a.dtype(), a.bits(), b.bits()))
    }
}

#[inline(always)]
pub(super) fn to_float(dtype: DType, bits: u64) -> f64 {
    if matches!(dtype, DType::F32) { f32::from_bits(bits as u32) as f64 } else { f64::from_bits(bits) }
}

#[inline(always)]
pub(super) fn from_float(dtype: DType, value: f64) -> u64 {
    if matches!(dtype, DType::F32) { (value as f32).to_bits() as u64 } else { value.to_bits() }
}

fn to_integer(dtype: DType, bits: u64) -> i128 {
    let unused = 64 - dtype.bits();
    if dtype.is_signed() { ((bits << unused) as i64 >> unused).into() } else { bits.into() }
}

fn from_integer(dtype: DType, value: i128) -> u64 {
    value as u64 & (u64::MAX >> (64 - dtype.bits()))
}

pub(super) fn unary(op: UnaryOp, dtype: DType, a: u64) -> u64 {
    if !dtype.is_float() {
        let a = to_integer(dtype, a);
        let result = match op {
            UnaryOp::Not if dtype == DType::Bool => a ^ 1,
            UnaryOp::Not => !a,
            UnaryOp::Neg => -a,
            UnaryOp::Abs => a.abs(),
            _ => a,
        };
        return from_integer(dtype, result);
    }
    let sign = 1 << (dtype.bits() - 1);
    let function: fn(f64) -> f64 = match op {
        UnaryOp::Neg => return a ^ sign,
        UnaryOp::Abs => return a & !sign,
        UnaryOp::Not => return a,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Trunc => f64::trunc,
        UnaryOp::Round => f64::round_ties_even,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Exp => libm::exp,
        UnaryOp::Exp2 => libm::exp2,
        UnaryOp::Expm1 => libm::expm1,
        UnaryOp::Log => libm::log,
        UnaryOp::Log2 => libm::log2,
        UnaryOp::Log10 => libm::log10,
        UnaryOp::Log1p => libm::log1p,
        UnaryOp::Sin => libm::sin,
        UnaryOp::Cos => libm::cos,
        UnaryOp::Tan => libm::tan,
        UnaryOp::Asin => libm::asin,
        UnaryOp::Acos => libm::acos,
        UnaryOp::Atan => libm::atan,
        UnaryOp::Sinh => libm::sinh,
        UnaryOp::Cosh => libm::cosh,
        UnaryOp::Tanh => libm::tanh,
        UnaryOp::Asinh => libm::asinh,
        // The library's `acosh` takes the magnitude of a large negative argument.
        UnaryOp::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::Sigmoid => sigmoid,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Erfc => libm::erfc,
        UnaryOp::Lgamma => libm::lgamma,
    };
    from_float(dtype, function(to_float(dtype, a)))
}

fn sigmoid(x: f64) -> f64 {
    let small = libm::exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline]
pub(super) fn binary(op: BinaryOp, dtype: DType, a: u64, b: u64) -> u64 {
    if !matches!(dtype, DType::F32 | DType::F64) {
        return from_integer(dtype, integer(op, dtype, to_integer(dtype, a), to_integer(dtype, b)));
    }
    let (a, b) = (to_float(dtype, a), to_float(dtype, b));
    let result = match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a * b,
        BinaryOp::Div => a / b,
        BinaryOp::Rem => libm::fmod(a, b),
        BinaryOp::Min | BinaryOp::Max if a.is_nan() || b.is_nan() => f64::NAN,
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Pow => libm::pow(a, b),
        BinaryOp::Atan2 => libm::atan2(a, b),
        BinaryOp::Eq => return (a == b).into(),
        BinaryOp::Ne => return (a != b).into(),
        BinaryOp::Lt => return (a < b).into(),
        BinaryOp::Le => return (a <= b).into(),
        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => f64::NAN,
        BinaryOp::DotPairs | BinaryOp::DotQuads | BinaryOp::DotSmallQuads => f64::NAN,
        BinaryOp::DotHalves | BinaryOp::DotNormalHalves => f64::NAN,
    };
    from_float(dtype, result)
}

fn integer(op: BinaryOp, dtype: DType, a: i128, b: i128) -> i128 {
    let is_count = (0..dtype.bits().into()).contains(&b);
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Sub => a - b,
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div => a.checked_div(b).unwrap_or(0),
        BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::Pow if b < 0 && a.abs() != 1 => 0,
        BinaryOp::Pow => power(a, b.unsigned_abs() as u64),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl if is_count => a << b,
        BinaryOp::Shr => a >> if is_count { b } else { 127 },
        BinaryOp::Shl | BinaryOp::Atan2 => 0,
        BinaryOp::DotPairs => i128::from(a as i16) * i128::from(b as i16) + (a >> 16) * (b >> 16),
        BinaryOp::DotQuads | BinaryOp::DotSmallQuads => {
            [0, 8, 16, 24].map(|at| i128::from((a >> at) as u8) * i128::from((b >> at) as i8)).iter().sum()
        }
        BinaryOp::DotHalves | BinaryOp::DotNormalHalves => {
            let half = |word: i128, at: u32| f64::from(f32::from_bits(((word >> at) as u32) << 16));
            ((half(a, 0) * half(b, 0) + half(a, 16) * half(b, 16)) as f32).to_bits().into()
        }
        BinaryOp::Eq => (a == b).into(),
        BinaryOp::Ne => (a != b).into(),
        BinaryOp::Lt => (a < b).into(),
        BinaryOp::Le => (a <= b).into(),
    }
}

fn power(base: i128, exponent: u64) -> i128 {
    let step = |result: i128, bit: u32| {
        result.wrapping_mul(result).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    };
    (0..64 - exponent.leading_zeros()).rev().fold(1, step)
}

pub(super) fn mul_add(dtype: DType, a: u64, b: u64, c: u64) -> u64 {
    if dtype == DType::F32 {
        let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
        a.mul_add(b, c).to_bits().into()
    } else {
        f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(c)).to_bits()
    }
}

/// A sum that keeps what rounding loses (Neumaier's), so that its error does not grow with its length.
#[derive(Default)]
pub(super) struct Sum {
    total: f64,
    lost: f64,
}

impl Sum {
    #[inline]
    pub(super) fn add(&mut self, term: f64) {
        let total = self.total + term;
        self.lost +=
            if self.total.abs() >= term.abs() { (self.total - total) + term } else { (term - total) + self.total };
        self.total = total;
    }

    pub(super) fn value(&self) -> f64 {
        if self.total.is_finite() { self.total + self.lost } else { self.total }
    }
}
