//! Sets Cranelift up for a target, and says what that processor lacks.

use std::fmt::Display;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::triple;
use tenlift_core::{Architecture, Error, Result, Target, Tier, error};

/// A processor as Cranelift sees it.
pub(super) struct Machine {
    pub isa: OwnedTargetIsa,
    pub x86: bool,
    /// Whether a fused multiply-add is to be used.
    pub fma: bool,
}

impl Machine {
    pub fn new(target: &Target, optimize: bool) -> Result<Machine> {
        let x86 = target.architecture == Architecture::X86_64;
        let mut builder = match (target.is_host, x86) {
            (true, _) => cranelift_native::builder().map_err(unsupported)?,
            (false, true) => isa::lookup(triple!("x86_64-unknown-linux-gnu")).map_err(unsupported)?,
            (false, false) => isa::lookup(triple!("aarch64-unknown-linux-gnu")).map_err(unsupported)?,
        };
        if !target.is_host && x86 && target.tier >= Tier::Avx2 {
            builder.enable("x86-64-v3").and_then(|()| builder.enable("has_avx")).map_err(unsupported)?;
        }
        let mut flags = settings::builder();
        for (name, value) in [
            ("opt_level", if optimize { "speed" } else { "none" }),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            ("unwind_info", "false"),
        ] {
            flags.set(name, value).map_err(unsupported)?;
        }
        let isa = builder.finish(settings::Flags::new(flags)).map_err(unsupported)?;
        Ok(Machine { x86, fma: target.fma && isa.has_native_fma(), isa })
    }

    /// Whether any shuffle of bytes is an instruction. On x86-64 that takes SSSE3.
    pub fn shuffles_bytes(&self) -> bool {
        !self.x86 || self.isa.has_x86_pshufb_lowering()
    }
}

fn unsupported(cause: impl Display) -> Error {
    error!(Unsupported, "cannot generate code for this processor: {cause}")
}
