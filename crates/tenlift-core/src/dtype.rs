//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use num_complex::Complex;

use crate::{Error, error};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DType {
    /// One byte: 0 is false, and anything else is true.
    Bool,
    /// An unsigned 8-bit integer.
    U8,
    /// An unsigned 16-bit integer.
    U16,
    /// An unsigned 32-bit integer.
    U32,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 8-bit integer.
    I8,
    /// A signed 16-bit integer.
    I16,
    /// A signed 32-bit integer.
    I32,
    /// A signed 64-bit integer.
    I64,
    /// IEEE 754 half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE 754 single precision.
    F32,
    /// IEEE 754 double precision.
    F64,
    /// A complex number: an `f32` for the real part, and then one for the imaginary part.
    C64,
    /// A complex number of two `f64`s.
    C128,
}

/// The families of dtypes, in the order in which promotion ranks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    /// `bool`.
    Bool,
    /// Signed and unsigned integers.
    Integer,
    /// Floating-point numbers.
    Float,
    /// Complex numbers.
    Complex,
}

impl DType {
    /// Every dtype. A later release may have more.
    pub const ALL: [DType; 15] = {
        use DType::*;
        [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128]
    };

    /// The dtypes that are not complex, which are those that loops work in.
    pub const REAL: [DType; 13] = {
        use DType::*;
        [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64]
    };

    /// The name that the text format uses.
    pub const fn name(self) -> &'static str {
        ["bool", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"]
            [self as usize]
    }

    /// Bytes in one element.
    #[inline]
    pub const fn size(self) -> usize {
        use DType::*;
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    /// Bits in one element.
    pub const fn bits(self) -> u32 {
        self.size() as u32 * 8
    }

    /// The family that this dtype belongs to.
    pub const fn category(self) -> Category {
        use DType::*;
        match self {
            Bool => Category::Bool,
            U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => Category::Integer,
            F16 | BF16 | F32 | F64 => Category::Float,
            C64 | C128 => Category::Complex,
        }
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.category(), Category::Float)
    }

    /// Whether this is `c64` or `c128`.
    pub const fn is_complex(self) -> bool {
        matches!(self.category(), Category::Complex)
    }

    /// Whether this is a float or complex, and so can be differentiated.
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The dtype of each part of a complex number. Any other dtype is its own.
    pub const fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            _ => self,
        }
    }

    /// The complex dtype of the same precision: `c128` for `f64` and itself, and otherwise `c64`.
    pub const fn complex(self) -> DType {
        if matches!(self.real(), DType::F64) { DType::C128 } else { DType::C64 }
    }

    /// Whether this is an integer type. `bool` is not.
    pub const fn is_integer(self) -> bool {
        matches!(self.category(), Category::Integer)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, DType::I8 | DType::I16 | DType::I32 | DType::I64)
    }

    /// Whether this is `f16` or `bf16`.
    pub const fn is_half(self) -> bool {
        matches!(self, DType::F16 | DType::BF16)
    }

    /// The dtype that arithmetic on this one is done in: `f32` for the halves, and otherwise itself.
    pub const fn computed_as(self) -> DType {
        if self.is_half() { DType::F32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| error!(Parse, "unknown dtype `{name}`"))
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is laid out as one of the dtypes.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching dtype.
    const DTYPE: DType;
    /// The bits of the value, or of its real part, zero-extended.
    fn to_raw(self) -> u64;
    /// The value that has these low bits.
    fn from_raw(bits: u64) -> Self;
    /// The bits of the imaginary part.
    fn imaginary_raw(self) -> u64 {
        0
    }
    /// The value whose parts have these low bits. A real type ignores the second.
    fn from_raw_parts(real: u64, _imaginary: u64) -> Self {
        Self::from_raw(real)
    }
}

macro_rules! elements {
    ($($rust:ty, $dtype:ident, $to:expr, $from:expr;)+) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            fn to_raw(self) -> u64 {
                let convert: fn($rust) -> u64 = $to;
                convert(self)
            }
            fn from_raw(bits: u64) -> Self {
                let convert: fn(u64) -> $rust = $from;
                convert(bits)
            }
        }
    )+};
}

elements! {
    bool, Bool, u64::from, |b| b as u8 != 0;
    u8, U8, u64::from, |b| b as u8;
    u16, U16, u64::from, |b| b as u16;
    u32, U32, u64::from, |b| b as u32;
    u64, U64, |x| x, |b| b;
    i8, I8, |x| u64::from(x as u8), |b| b as i8;
    i16, I16, |x| u64::from(x as u16), |b| b as i16;
    i32, I32, |x| u64::from(x as u32), |b| b as i32;
    i64, I64, |x| x as u64, |b| b as i64;
    f16, F16, |x| x.to_bits().into(), |b| f16::from_bits(b as u16);
    bf16, BF16, |x| x.to_bits().into(), |b| bf16::from_bits(b as u16);
    f32, F32, |x| x.to_bits().into(), |b| f32::from_bits(b as u32);
    f64, F64, f64::to_bits, f64::from_bits;
}

macro_rules! complex_elements {
    ($($part:ty, $dtype:ident;)+) => {$(
        impl sealed::Sealed for Complex<$part> {}
        impl Element for Complex<$part> {
            const DTYPE: DType = DType::$dtype;
            fn to_raw(self) -> u64 {
                self.re.to_raw()
            }
            fn from_raw(bits: u64) -> Self {
                Self::from_raw_parts(bits, 0)
            }
            fn imaginary_raw(self) -> u64 {
                self.im.to_raw()
            }
            fn from_raw_parts(real: u64, imaginary: u64) -> Self {
                Complex::new(<$part>::from_raw(real), <$part>::from_raw(imaginary))
            }
        }
    )+};
}

complex_elements! {
    f32, C64;
    f64, C128;
}
