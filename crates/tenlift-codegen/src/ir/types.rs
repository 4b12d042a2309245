//! The types of values.

use std::fmt;

/// What one lane holds. Integers have no sign: operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    pub fn bytes(self) -> usize {
        if matches!(self, Lane::I32 | Lane::F32) { 4 } else { 8 }
    }

    pub fn bits(self) -> u32 {
        self.bytes() as u32 * 8
    }

    pub fn is_float(self) -> bool {
        matches!(self, Lane::F32 | Lane::F64)
    }

    /// A lane of all ones.
    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    /// The lane's low bits of `bits`, sign-extended.
    pub fn signed(self, bits: u64) -> i64 {
        if self.bytes() == 4 { i64::from(bits as i32) } else { bits as i64 }
    }
}

/// A scalar, or a vector that fills one register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub lane: Lane,
    /// 1 for a scalar.
    pub lanes: u8,
}

impl Type {
    /// The type of an instruction that gives no value.
    pub const VOID: Type = Type { lane: Lane::I32, lanes: 0 };
    pub const I32: Type = Type::scalar(Lane::I32);
    /// Also the type of addresses and loop indices.
    pub const I64: Type = Type::scalar(Lane::I64);
    pub const F32: Type = Type::scalar(Lane::F32);
    pub const F64: Type = Type::scalar(Lane::F64);

    pub const fn scalar(lane: Lane) -> Type {
        Type { lane, lanes: 1 }
    }

    /// As many of `lane` as fill `bytes`.
    pub fn vector(lane: Lane, bytes: usize) -> Type {
        Type { lane, lanes: (bytes / lane.bytes()) as u8 }
    }

    pub fn is_vector(self) -> bool {
        self.lanes > 1
    }

    pub fn is_float(self) -> bool {
        self.lane.is_float()
    }

    pub fn bytes(self) -> usize {
        self.lane.bytes() * usize::from(self.lanes)
    }

    /// The type of one lane.
    pub fn element(self) -> Type {
        Type::scalar(self.lane)
    }

    /// A scalar of `lane` if this is a scalar, and else a register full of them.
    pub fn with_lane(self, lane: Lane) -> Type {
        if self.is_vector() { Type::vector(lane, self.bytes()) } else { Type::scalar(lane) }
    }

    /// The integer type of the same shape, which is also the type of its masks.
    pub fn integer(self) -> Type {
        Type { lane: if self.lane.bytes() == 4 { Lane::I32 } else { Lane::I64 }, ..self }
    }

    /// The float type of the same shape.
    pub fn float(self) -> Type {
        Type { lane: if self.lane.bytes() == 4 { Lane::F32 } else { Lane::F64 }, ..self }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, bits) = (if self.is_float() { 'f' } else { 'i' }, self.lane.bits());
        match self.lanes {
            0 => f.write_str("void"),
            1 => write!(f, "{kind}{bits}"),
            lanes => write!(f, "{kind}{bits}x{lanes}"),
        }
    }
}
