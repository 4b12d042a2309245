//! Registers, sets of them, and the conventions for their use.

use std::ops::{BitAnd, BitOr, Range, Sub};

use tenlift_core::Target;

use super::steps::Class;

/// Room for this many registers of each class. The convention and the target say how many of them to use.
const CLASS_SIZE: u8 = 32;

/// A register. Within a class they are numbered in the order in which to give them out, those that a function must
/// save last, and each assembler knows the processor's own numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Physical(u8);

impl Physical {
    /// There are only eight mask registers.
    pub const COUNT: usize = 2 * CLASS_SIZE as usize + 8;

    pub const fn new(class: Class, number: u8) -> Physical {
        Physical(class as u8 * CLASS_SIZE + number)
    }

    pub const fn general(number: u8) -> Physical {
        Physical::new(Class::General, number)
    }

    pub const fn vector(number: u8) -> Physical {
        Physical::new(Class::Vector, number)
    }

    /// Its position among the registers of every class.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Its position in its class.
    pub fn number(self) -> u32 {
        (self.0 % CLASS_SIZE).into()
    }

    pub fn class(self) -> Class {
        Class::ALL[usize::from(self.0 / CLASS_SIZE)]
    }
}

/// How an architecture's C functions use the registers.
pub struct Convention {
    /// The general and the mask registers that values may be given.
    pub general: Set,
    pub masks: Set,
    /// What a function must preserve. Of a vector register that is only a part, so no value stays in one over a call.
    pub callee_saved: Set,
    /// The registers in which integers are passed. Floats go in the first vector registers.
    pub arguments: [Physical; 6],
    /// Where an integer is returned.
    pub result: Physical,
    /// Holds the address of the function at a call.
    pub callee: Physical,
    /// Never allocated, so that any move can use it in passing.
    pub scratch: Physical,
}

impl Convention {
    /// For each class, the registers that its values may be given.
    pub fn allocatable(&self, target: &Target) -> [Set; 3] {
        [self.general, Set::range(Class::Vector, 0..target.vector_registers as u8), self.masks]
    }
}

/// A set of registers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Set(u128);

impl Set {
    pub const EMPTY: Set = Set(0);

    pub const fn range(class: Class, numbers: Range<u8>) -> Set {
        Set(((1 << numbers.end) - (1 << numbers.start)) << Physical::new(class, 0).0)
    }

    pub const fn union(self, other: Set) -> Set {
        Set(self.0 | other.0)
    }

    pub fn has(self, register: Physical) -> bool {
        self.0 >> register.0 & 1 != 0
    }

    /// The same set, with or without `register`.
    #[must_use]
    pub fn with(self, register: Physical, present: bool) -> Set {
        Set(self.0 & !(1 << register.0) | u128::from(present) << register.0)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn iter(self) -> impl Iterator<Item = Physical> {
        let mut rest = self;
        std::iter::from_fn(move || rest.cheapest().inspect(|_| rest.0 &= rest.0 - 1))
    }

    /// The lowest member, which is one that the function need not save if there is any.
    pub fn cheapest(self) -> Option<Physical> {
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

operators!(BitAnd bitand u128::bitand, BitOr bitor u128::bitor, Sub sub |a: u128, b: u128| a & !b);
