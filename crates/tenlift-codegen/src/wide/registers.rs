//! The processor's registers, and the System V convention for their use.

use std::ops::{BitAnd, BitOr, Sub};

use iced_x86::Register;
use tenlift_core::Target;

use super::steps::{Class, Width};

const GENERAL: u8 = 16;
/// The most vector registers that any x86-64 processor has. The target says how many of them to use.
const MAX_VECTORS: u8 = 32;

/// A register: the general ones by their own numbers, and then the vector ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Physical(u8);

/// The registers in which integers are passed.
pub const ARGUMENTS: [Physical; 6] = [Physical(7), Physical(6), Physical(2), Physical(1), Physical(8), Physical(9)];
/// `rbx`, `rbp` and `r12` to `r15`, which a call preserves.
pub const CALLEE_SAVED: Set = Set(1 << 3 | 1 << 5 | 0xf << 12);

impl Physical {
    pub const COUNT: usize = (GENERAL + MAX_VECTORS) as usize;
    /// Never allocated, so that any step can use it in passing.
    pub const RAX: Physical = Physical(0);
    pub const RDX: Physical = Physical(2);
    const RSP: Physical = Physical(4);
    pub const R11: Physical = Physical(11);

    pub fn vector(number: u8) -> Physical {
        Physical(GENERAL + number)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn class(self) -> Class {
        if self.0 < GENERAL { Class::General } else { Class::Vector }
    }

    /// The encoder's name for this much of the register.
    pub fn named(self, width: Width) -> Register {
        let number = u32::from(self.0);
        match width {
            // The encoder lists `ah` to `bh` after the first four.
            Width::Byte => Register::AL + if number < 4 { number } else { number + 4 },
            Width::Word => Register::AX + number,
            Width::Dword => Register::EAX + number,
            Width::Qword => Register::RAX + number,
            Width::Xmm => Register::XMM0 + (number - u32::from(GENERAL)),
            Width::Ymm => Register::YMM0 + (number - u32::from(GENERAL)),
            Width::Zmm => Register::ZMM0 + (number - u32::from(GENERAL)),
        }
    }
}

/// A set of registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Set(u64);

impl Set {
    pub const EMPTY: Set = Set(0);

    /// The registers that values of `class` may be given.
    pub fn allocatable(class: Class, target: &Target) -> Set {
        match class {
            Class::General => Set((1 << GENERAL) - 1).with(Physical::RAX, false).with(Physical::RSP, false),
            Class::Vector => Set(((1 << target.vector_registers) - 1) << GENERAL),
        }
    }

    pub fn has(self, register: Physical) -> bool {
        self.0 >> register.0 & 1 != 0
    }

    /// The same set, with or without `register`.
    #[must_use]
    pub fn with(self, register: Physical, present: bool) -> Set {
        Set(self.0 & !(1 << register.0) | u64::from(present) << register.0)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = Physical> {
        let mut rest = self;
        std::iter::from_fn(move || rest.first().inspect(|_| rest.0 &= rest.0 - 1))
    }

    /// A member, and if possible one that the function need not save.
    pub fn cheapest(self) -> Option<Physical> {
        (self - CALLEE_SAVED).first().or(self.first())
    }

    fn first(self) -> Option<Physical> {
        (self.0 != 0).then(|| Physical(self.0.trailing_zeros() as u8))
    }
}

impl FromIterator<Physical> for Set {
    fn from_iter<Registers: IntoIterator<Item = Physical>>(registers: Registers) -> Set {
        registers.into_iter().fold(Set::EMPTY, |set, register| set.with(register, true))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $bits:expr),+) => {
        $(impl $name for Set {
            type Output = Set;

            fn $method(self, other: Set) -> Set {
                Set($bits(self.0, other.0))
            }
        })+
    };
}

operators!(BitAnd bitand u64::bitand, BitOr bitor u64::bitor, Sub sub |a: u64, b: u64| a & !b);
