//! What the scheduler and the back ends need to know about a processor.
//!
//! Each kind of processor is described once, in [`Target::ALL`]. Everything else reads widths, registers and features from there.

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

/// A set of instructions that generated code may use. Within an architecture, later ones are faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Tier {
    /// What Cranelift can generate, on any processor.
    Portable,
    /// NEON, on AArch64, with its dot products of bytes where the processor has them.
    Neon,
    /// AVX2, on x86-64.
    Avx2,
    /// AVX-512, on x86-64, with VNNI where the processor has it.
    Avx512,
}

impl Tier {
    /// The tier that rules out no other.
    pub const WIDEST: Tier = Tier::Avx512;

    /// The widest tier that this processor runs.
    pub fn native() -> Tier {
        Target::host(Tier::WIDEST).tier
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Tier::Portable => "portable",
            Tier::Neon => "neon",
            Tier::Avx2 => "avx2",
            Tier::Avx512 => "avx512",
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
    /// Whether one instruction multiplies and adds two pairs of `bf16`s in the time of one multiply-add.
    pub dots_halves: bool,
    /// Whether a fused multiply-add is one instruction.
    pub fma: bool,
    /// The caches to block for.
    pub caches: Caches,
    /// Whether this is the processor we run on, so that its other features may be used, and the code run.
    pub is_host: bool,
}

const HOST: Architecture = if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::AArch64 };

const SSE2: Target = Target {
    architecture: Architecture::X86_64,
    tier: Tier::Portable,
    features: &[],
    vector_bytes: 16,
    vector_registers: 16,
    masked_sizes: &[],
    dot_product: DotProduct::Pairs,
    dots_halves: false,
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

const AVX512_VNNI: Target = Target {
    tier: Tier::Avx512,
    features: &[
        "avx",
        "avx2",
        "bmi1",
        "bmi2",
        "f16c",
        "fma",
        "avx512f",
        "avx512bw",
        "avx512dq",
        "avx512vl",
        "avx512vnni",
    ],
    vector_bytes: 64,
    vector_registers: 32,
    masked_sizes: &[1, 2, 4, 8],
    dot_product: DotProduct::Quads,
    ..AVX2
};

const AVX512: Target = Target { dot_product: DotProduct::SmallQuads, ..AVX512_VNNI.without_last_feature() };

const ARM: Target = Target { architecture: Architecture::AArch64, vector_registers: 32, fma: true, ..SSE2 };

/// `dotprod` multiplies bytes of one kind, and `i8mm` unsigned ones by signed ones.
const NEON_I8MM: Target =
    Target { tier: Tier::Neon, features: &["neon", "dotprod", "i8mm"], dot_product: DotProduct::Quads, ..ARM };

const NEON_DOTPROD: Target = NEON_I8MM.without_last_feature();

const NEON: Target = Target { dot_product: DotProduct::Pairs, ..NEON_DOTPROD.without_last_feature() };

impl Target {
    /// Each kind of processor, within an architecture those with the fewest features first.
    pub const ALL: &[Target] = &[SSE2, AVX2, AVX512, AVX512_VNNI, ARM, NEON, NEON_DOTPROD, NEON_I8MM];

    const fn without_last_feature(self) -> Target {
        Target { features: self.features.split_at(self.features.len() - 1).0, ..self }
    }

    /// This processor, in the widest tier up to `limit` that it has every feature of.
    pub fn host(limit: Tier) -> Target {
        static CACHES: OnceLock<Caches> = OnceLock::new();
        let target = Target::widest(HOST, |target| target.tier <= limit && target.runs_here());
        let (fma, caches) = (target.fma || host_has("fma"), *CACHES.get_or_init(Caches::native));
        // Only AMD's processors have `sse4a`, and only there is the instruction known to be that fast.
        let dots_halves = target.tier == Tier::Avx512 && host_has("avx512bf16") && host_has("sse4a");
        Target { fma, dots_halves, caches, is_host: true, ..target }
    }

    /// Whether this processor can run code for the target.
    pub fn runs_here(&self) -> bool {
        // The emitter does not know the calling conventions of Windows.
        self.architecture == HOST
            && (self.tier == Tier::Portable || !cfg!(windows))
            && self.features.iter().all(|feature| host_has(feature))
    }

    /// A recent processor of its kind, in its widest tier up to `limit`. The code is the same on every machine.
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

    /// The most registers that the sums of a tile should take. On x86-64, Cranelift's multiply-add overwrites a factor
    /// and not the sum, so sums move from register to register, and it spills them unless there is room to spare.
    pub fn most_sums(&self) -> usize {
        if (self.architecture, self.tier) == (Architecture::X86_64, Tier::Portable) { 9 } else { self.vector_registers }
    }

    /// How many values of `dtype` a register holds while they are computed on. Narrow ones take 32 bits each.
    pub fn lanes(&self, dtype: DType) -> usize {
        self.vector_bytes / dtype.size().max(4)
    }
}

/// Whether this processor has `feature`.
fn host_has(feature: &str) -> bool {
    // The standard library's test takes only a literal, so every name that a target uses is listed again here.
    macro_rules! one_of {
        ($detected:ident: $($name:tt)+) => {
            match feature {
                $($name => std::arch::$detected!($name),)+
                _ => unreachable!("there is no test for the feature `{feature}`"),
            }
        };
    }
    #[cfg(target_arch = "x86_64")]
    return one_of!(is_x86_feature_detected: "avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "avx512f" "avx512bw" "avx512dq"
        "avx512vl" "avx512vnni" "avx512bf16" "sse4a");
    #[cfg(target_arch = "aarch64")]
    return one_of!(is_aarch64_feature_detected: "neon" "dotprod" "i8mm");
}
