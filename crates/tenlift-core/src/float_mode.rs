//! The processor's floating-point mode. Every thread of a call runs in the same one, whatever the host had set, so
//! that results do not depend on which thread computed them.
//!
//! Rust takes the standard mode for granted. So while subnormals are flushed, the only Rust code that runs is the loop
//! over launches and the way into a callback, which do no arithmetic on floats. A callback that does any, as the scalar
//! math functions do, enters the standard mode first.

/// Holds a mode until it is dropped, and then restores the one that was there.
pub struct FloatMode {
    restore: Option<Bits>,
}

impl FloatMode {
    /// Rounding to nearest with no traps. With `flush_subnormals`, subnormal operands and results are zero.
    #[inline]
    pub fn enter(flush_subnormals: bool) -> FloatMode {
        let before = read();
        let wanted = before & !CONTROL | STANDARD | if flush_subnormals { FLUSH } else { 0 };
        FloatMode {
            restore: (wanted != before).then(|| {
                write(wanted);
                before
            }),
        }
    }

    /// Whether the mode that this one replaced flushes subnormals, where this one does not.
    pub fn suspends_flushing(&self) -> bool {
        self.restore.is_some_and(|bits| bits & FLUSH != 0)
    }
}

impl Drop for FloatMode {
    #[inline]
    fn drop(&mut self) {
        if let Some(bits) = self.restore {
            write(bits);
        }
    }
}

use register::{Bits, CONTROL, FLUSH, STANDARD, read, write};

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    pub type Bits = u32;
    pub const CONTROL: Bits = 0xffc0;
    pub const STANDARD: Bits = 0x1f80;
    pub const FLUSH: Bits = 0x8040;

    #[inline]
    pub fn read() -> Bits {
        let mut bits: Bits = 0;
        // SAFETY: this stores MXCSR in a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: Bits) {
        // SAFETY: no reserved bit is set. The mode is the standard one, the host's own, or the flushing one, in which
        // no Rust code computes on floats. The block may touch memory, so no load, store or call moves across it.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;
    pub const CONTROL: Bits = 0x03c0_9f00;
    pub const STANDARD: Bits = 0;
    pub const FLUSH: Bits = 1 << 24;

    #[inline]
    pub fn read() -> Bits {
        let bits;
        // SAFETY: this reads FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    #[inline]
    pub fn write(bits: Bits) {
        // SAFETY: as on x86-64.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}
