//! What the scheduler and the back ends need to know about a processor.
//!
//! Each tier is described once, in [`Target::ALL`]. Everything else reads widths, registers and features from there.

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

/// A set of instructions that generated code may use. Later ones are wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// What Cranelift can generate, on any processor.
    Portable,
    /// AVX2, on x86-64.
    Avx2,
}

impl Tier {
    /// The tier that rules out no other.
    pub const WIDEST: Tier = Tier::Avx2;

    /// The widest tier that this processor runs.
    pub fn native() -> Tier {
        Target::host(Tier::WIDEST).tier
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

/// Sums of products of the narrow integers in a 32-bit lane. A processor that is fast at one is so at those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum DotProduct {
    /// Of two `i16`s by two `i16`s.
    Pairs,
    /// Of four `u8`s by four `i8`s, if each two neighbouring products add up to an `i16`.
    SmallQuads,
    /// Of any four `u8`s by four `i8`s.
    Quads,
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
    /// The part of it to use.
    pub tier: Tier,
    /// What the processor must have beyond its architecture's baseline, as Rust's `target_feature` spells it.
    pub features: &'static [&'static str],
    /// The bytes in a vector register.
    pub vector_bytes: usize,
    /// The number of vector registers.
    pub vector_registers: usize,
    /// The sizes, in bytes, of the elements that one instruction can load or store under a mask.
    pub masked_sizes: &'static [usize],
    /// The last of the dot products that it has instructions for. Those after it are made from pairs.
    pub dot_product: DotProduct,
    /// Whether a fused multiply-add is one instruction.
    pub fma: bool,
    /// The caches to block for.
    pub caches: Caches,
    /// Whether this is the processor we run on, so that its other features may be used, and the code run.
    pub is_host: bool,
}

const SSE2: Target = Target {
    architecture: Architecture::X86_64,
    tier: Tier::Portable,
    features: &[],
    vector_bytes: 16,
    vector_registers: 16,
    masked_sizes: &[],
    dot_product: DotProduct::Pairs,
    fma: false,
    caches: Caches::TYPICAL,
    is_host: false,
};

const AVX2: Target = Target {
    tier: Tier::Avx2,
    features: &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma"],
    vector_bytes: 32,
    masked_sizes: &[4, 8],
    dot_product: DotProduct::SmallQuads,
    fma: true,
    ..SSE2
};

const NEON: Target = Target { architecture: Architecture::AArch64, vector_registers: 32, fma: true, ..SSE2 };

impl Target {
    /// A typical processor for each tier of each architecture, the narrower tiers first.
    pub const ALL: &[Target] = &[SSE2, AVX2, NEON];

    /// This processor, in the widest tier up to `limit` that it has every feature of.
    pub fn host(limit: Tier) -> Target {
        static CACHES: OnceLock<Caches> = OnceLock::new();
        let architecture = if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::AArch64 };
        // The wide emitter knows the System V calling convention alone.
        let limit = if cfg!(windows) { Tier::Portable } else { limit };
        let runs = |target: &Target| target.features.iter().all(|feature| host_has(feature));
        let target = Target::widest(architecture, |target| target.tier <= limit && runs(target));
        let (fma, caches) = (target.fma || host_has("fma"), *CACHES.get_or_init(Caches::native));
        Target { fma, caches, is_host: true, ..target }
    }

    /// A typical processor of its kind, in its widest tier up to `limit`. The code is the same on every machine.
    pub fn generic(architecture: Architecture, limit: Tier) -> Target {
        Target::widest(architecture, |target| target.tier <= limit)
    }

    fn widest(architecture: Architecture, suits: impl Fn(&Target) -> bool) -> Target {
        let found = Target::ALL.iter().rfind(|target| target.architecture == architecture && suits(target));
        *found.expect("every architecture has a portable tier, which needs no feature")
    }

    /// The number of vector registers.
    pub fn vector_registers(&self) -> usize {
        self.vector_registers
    }

    /// How many values of `dtype` a register holds while they are computed on. Narrow ones take 32 bits each.
    pub fn lanes(&self, dtype: DType) -> usize {
        self.vector_bytes / dtype.size().max(4)
    }
}

/// Whether this processor has `feature`.
#[cfg(target_arch = "x86_64")]
fn host_has(feature: &str) -> bool {
    // The standard library's test takes only a literal, so every name that a target uses is listed again here.
    macro_rules! one_of {
        ($($name:tt)+) => {
            match feature {
                $($name => std::arch::is_x86_feature_detected!($name),)+
                _ => unreachable!("there is no test for the feature `{feature}`"),
            }
        };
    }
    one_of!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma")
}

#[cfg(not(target_arch = "x86_64"))]
fn host_has(_feature: &str) -> bool {
    false
}
