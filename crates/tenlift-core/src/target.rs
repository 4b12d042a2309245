//! What the scheduler and the back ends need to know about a processor.

use std::fmt;
use std::sync::OnceLock;

use crate::DType;

/// An instruction set that tenlift can generate code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    AArch64,
}

/// The widest vectors that generated code uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// 128-bit vectors, on any processor.
    Portable,
    /// AVX2, FMA, F16C and BMI2.
    Avx2,
}

impl Tier {
    /// The widest tier that this processor runs.
    pub fn native() -> Tier {
        // The wide emitter knows the System V calling convention alone.
        #[cfg(all(target_arch = "x86_64", not(windows)))]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2") {
                return Tier::Avx2;
            }
        }
        Tier::Portable
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Tier::Portable => "portable",
            Tier::Avx2 => "avx2",
        })
    }
}

/// The bytes of data cache that one core has to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caches {
    /// The first level.
    pub l1: usize,
    /// The second level.
    pub l2: usize,
}

impl Caches {
    /// Sizes that no current server or laptop core falls far short of.
    pub const TYPICAL: Caches = Caches { l1: 32 << 10, l2: 512 << 10 };

    fn native() -> Caches {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        {
            // SAFETY: `sysconf` has no preconditions.
            let size = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok().filter(|&bytes| bytes >= 16 << 10);
            if let (Some(l1), Some(l2)) = (size(libc::_SC_LEVEL1_DCACHE_SIZE), size(libc::_SC_LEVEL2_CACHE_SIZE)) {
                return Caches { l1, l2 };
            }
        }
        Caches::TYPICAL
    }
}

/// A processor to generate code for. The thread count is no part of it, so results cannot depend on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The instruction set.
    pub architecture: Architecture,
    /// The widest vectors to use.
    pub tier: Tier,
    /// Whether a fused multiply-add is one instruction.
    pub fma: bool,
    /// The caches to block for.
    pub caches: Caches,
    /// Whether this is the processor we run on, so that its other features may be used, and the code run.
    pub is_host: bool,
}

impl Target {
    /// This processor, using vectors no wider than `tier`'s.
    pub fn host(tier: Tier) -> Target {
        static CACHES: OnceLock<Caches> = OnceLock::new();
        #[cfg(target_arch = "x86_64")]
        let (architecture, fma) = (Architecture::X86_64, std::arch::is_x86_feature_detected!("fma"));
        #[cfg(not(target_arch = "x86_64"))]
        let (architecture, fma) = (Architecture::AArch64, true);
        let caches = *CACHES.get_or_init(Caches::native);
        Target { architecture, tier: tier.min(Tier::native()), fma, caches, is_host: true }
    }

    /// A typical processor of its kind. The code is the same on every machine, and is for reading, not running.
    pub fn generic(architecture: Architecture, tier: Tier) -> Target {
        let arm = architecture == Architecture::AArch64;
        let tier = if arm { Tier::Portable } else { tier };
        Target { architecture, tier, fma: arm || tier > Tier::Portable, caches: Caches::TYPICAL, is_host: false }
    }

    /// Bytes in a vector register.
    pub fn vector_bytes(&self) -> usize {
        match self.tier {
            Tier::Portable => 16,
            Tier::Avx2 => 32,
        }
    }

    /// The number of vector registers.
    pub fn vector_registers(&self) -> usize {
        if self.architecture == Architecture::AArch64 { 32 } else { 16 }
    }

    /// How many values of `dtype` a register holds while they are computed on. Narrow ones take 32 bits each.
    pub fn lanes(&self, dtype: DType) -> usize {
        self.vector_bytes() / dtype.size().max(4)
    }
}
