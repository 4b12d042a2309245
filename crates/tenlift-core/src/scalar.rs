//! A single typed value, and the one definition of what a cast does.

use std::fmt;

use half::{bf16, f16};

use crate::{Category, DType, Element};

/// One value of any dtype. Equality compares bits, so a NaN equals itself and `-0.0` differs from `0.0`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
    /// The bits of the imaginary part, which are zero unless the dtype is complex.
    imaginary: u64,
}

impl Scalar {
    /// The value of `dtype` that has these low bits. For a complex dtype they are those of the real part.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - dtype.real().bits()));
        Self { dtype, bits: if dtype == DType::Bool { u64::from(bits != 0) } else { bits }, imaginary: 0 }
    }

    /// The number of the complex `dtype` that has these parts.
    pub fn complex(dtype: DType, real: Scalar, imaginary: Scalar) -> Self {
        let [bits, imaginary] = [real, imaginary].map(|part| part.cast(dtype.complex().real()).bits);
        Self { dtype: dtype.complex(), bits, imaginary }
    }

    /// The real and the imaginary part. That of a number which is not complex is zero.
    pub fn parts(self) -> [Scalar; 2] {
        [self.bits, self.imaginary].map(|bits| Self { dtype: self.dtype.real(), bits, imaginary: 0 })
    }

    /// `value` cast to `dtype`.
    pub fn of(dtype: DType, value: impl Element) -> Self {
        Self::from(value).cast(dtype)
    }

    /// The least value of `dtype`: minus infinity for a float.
    pub fn lowest(dtype: DType) -> Self {
        match dtype.category() {
            Category::Float | Category::Complex => Self::of(dtype, f32::NEG_INFINITY),
            _ => Self::from_bits(dtype, u64::from(dtype.is_signed()) << (dtype.bits() - 1)),
        }
    }

    /// The greatest value of `dtype`: infinity for a float.
    pub fn highest(dtype: DType) -> Self {
        match dtype.category() {
            Category::Float | Category::Complex => Self::of(dtype, f32::INFINITY),
            _ => Self::from_bits(dtype, !Self::lowest(dtype).bits),
        }
    }

    /// The value's dtype.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The bits of the value, or of its real part, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value cast to `T`.
    pub fn to<T: Element>(self) -> T {
        let Self { bits, imaginary, .. } = self.cast(T::DTYPE);
        T::from_raw([bits, imaginary])
    }

    /// The value as `dtype`.
    ///
    /// Integers wrap. A float becomes an integer by truncation: it saturates at the range of a 32-bit or 64-bit
    /// target, and NaN gives 0; for a narrower target it goes to `i32` so, and then wraps. Anything but zero is
    /// true. Every cast to a half goes through `f32`. A complex number becomes any other by its real part, but for `bool`.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Self {
        use DType::*;
        if dtype == self.dtype {
            return self;
        }
        match (self.float(), dtype) {
            (_, C64 | C128) => Self::complex(dtype, self.parts()[0], self.parts()[1]),
            (_, Bool) if self.dtype.is_complex() => self.parts().iter().any(|part| part.to()).into(),
            _ if self.dtype.is_complex() => self.parts()[0].cast(dtype),
            (_, F16) => f16::from_f32(self.to()).into(),
            (_, BF16) => bf16::from_f32(self.to()).into(),
            (Some(x), Bool) => (x != 0.0).into(),
            (Some(x), F32) => (x as f32).into(),
            (Some(x), F64) => x.into(),
            (Some(x), U64) => (x as u64).into(),
            (Some(x), I64) => (x as i64).into(),
            (Some(x), U32) => (x as u32).into(),
            (Some(x), I32 | I16 | I8 | U16 | U8) => Self::from_bits(dtype, x as i32 as u64),
            (None, Bool) => (self.bits != 0).into(),
            (None, F32) => (self.integer() as f32).into(),
            (None, F64) => (self.integer() as f64).into(),
            (None, _) => Self::from_bits(dtype, self.integer() as u64),
        }
    }

    fn float(self) -> Option<f64> {
        match self.dtype {
            DType::F16 => Some(f16::from_bits(self.bits as u16).to_f64()),
            DType::BF16 => Some(bf16::from_bits(self.bits as u16).to_f64()),
            DType::F32 => Some(f32::from_bits(self.bits as u32).into()),
            DType::F64 => Some(f64::from_bits(self.bits)),
            _ => None,
        }
    }

    fn integer(self) -> i128 {
        let unused = 64 - self.dtype.bits();
        if self.dtype.is_signed() { ((self.bits << unused) as i64 >> unused).into() } else { self.bits.into() }
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Self {
        let [bits, imaginary] = value.to_raw();
        Self { dtype: T::DTYPE, bits, imaginary }
    }
}

/// The shortest text that reads back as the same value.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.float() {
            _ if self.dtype.is_complex() => write!(f, "({}, {})", self.parts()[0], self.parts()[1]),
            Some(x) if x.is_nan() => f.write_str("nan"),
            Some(x) if self.dtype == DType::F64 => write!(f, "{x:?}"),
            Some(x) => write!(f, "{:?}", x as f32),
            None if self.dtype == DType::Bool => write!(f, "{}", self.bits != 0),
            None => write!(f, "{}", self.integer()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.dtype.is_complex() { write!(f, "{}{self}", self.dtype) } else { write!(f, "{}({self})", self.dtype) }
    }
}
