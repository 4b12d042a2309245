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
    /// The bits of the real and the imaginary part, zero-extended. A real type has zero for the second.
    fn to_raw(self) -> [u64; 2];
    /// The value whose parts have these low bits. A real type ignores the second.
    fn from_raw(parts: [u64; 2]) -> Self;
}

macro_rules! elements {
    ($($rust:ty, $dtype:ident, $to:expr, $from:expr;)+) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            fn to_raw(self) -> [u64; 2] {
                let convert: fn($rust) -> [u64; 2] = $to;
                convert(self)
            }
            fn from_raw(parts: [u64; 2]) -> Self {
                let convert: fn([u64; 2]) -> $rust = $from;
                convert(parts)
            }
        }
    )+};
}

elements! {
    bool, Bool, |x| [x.into(), 0], |[b, _]| b as u8 != 0;
    u8, U8, |x| [x.into(), 0], |[b, _]| b as u8;
    u16, U16, |x| [x.into(), 0], |[b, _]| b as u16;
    u32, U32, |x| [x.into(), 0], |[b, _]| b as u32;
    u64, U64, |x| [x, 0], |[b, _]| b;
    i8, I8, |x| [u64::from(x as u8), 0], |[b, _]| b as i8;
    i16, I16, |x| [u64::from(x as u16), 0], |[b, _]| b as i16;
    i32, I32, |x| [u64::from(x as u32), 0], |[b, _]| b as i32;
    i64, I64, |x| [x as u64, 0], |[b, _]| b as i64;
    f16, F16, |x| [x.to_bits().into(), 0], |[b, _]| f16::from_bits(b as u16);
    bf16, BF16, |x| [x.to_bits().into(), 0], |[b, _]| bf16::from_bits(b as u16);
    f32, F32, |x| [x.to_bits().into(), 0], |[b, _]| f32::from_bits(b as u32);
    f64, F64, |x| [x.to_bits(), 0], |[b, _]| f64::from_bits(b);
    Complex<f32>, C64, |z| [z.re.to_bits().into(), z.im.to_bits().into()],
        |[re, im]| Complex::new(f32::from_bits(re as u32), f32::from_bits(im as u32));
    Complex<f64>, C128, |z| [z.re.to_bits(), z.im.to_bits()],
        |[re, im]| Complex::new(f64::from_bits(re), f64::from_bits(im));
}
