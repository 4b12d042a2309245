//! The processor's floating-point mode. Every thread of a call runs in the same one, whatever the host had set, so
//! that results do not depend on which thread computed them.

/// Holds a mode until it is dropped, and then restores the one that was there.
pub(crate) struct FloatMode {
    restore: Option<Bits>,
}

impl FloatMode {
    /// Rounding to nearest with no traps. With `flush_subnormals`, subnormal operands and results are zero.
    #[inline]
    pub(crate) fn enter(flush_subnormals: bool) -> FloatMode {
        let before = read();
        let wanted = before & !CONTROL | STANDARD | if flush_subnormals { FLUSH } else { 0 };
        FloatMode {
            restore: (wanted != before).then(|| {
                write(wanted);
                before
            }),
        }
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
        // SAFETY: no reserved bit is set, and only generated code does arithmetic before the mode is restored.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack, readonly)) };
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
        // SAFETY: no reserved bit is changed, and only generated code does arithmetic before the mode is restored.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}
