//! Sets Cranelift up for a target.

use std::fmt::Display;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::triple;
use tenlift_core::{Architecture, Error, Result, Target, error};

pub(super) fn for_target(target: &Target, optimize: bool) -> Result<OwnedTargetIsa> {
    let mut builder = match target.architecture {
        _ if target.is_host => cranelift_native::builder().map_err(unsupported)?,
        Architecture::X86_64 => isa::lookup(triple!("x86_64-unknown-linux-gnu")).map_err(unsupported)?,
        Architecture::AArch64 => isa::lookup(triple!("aarch64-unknown-linux-gnu")).map_err(unsupported)?,
    };
    // AVX includes every SSE. Cranelift has no flag for a feature that it never uses, such as F16C.
    let implied = ["sse3", "ssse3", "sse41", "sse42"].iter().filter(|_| target.features.contains(&"avx"));
    for feature in target.features.iter().chain(implied) {
        let _ = builder.enable(&format!("has_{feature}"));
    }
    builder.finish(settings::Flags::new(cranelift_flags(optimize)?)).map_err(unsupported)
}

/// Cranelift's settings for all the code that tenlift has it compile.
pub fn cranelift_flags(optimize: bool) -> Result<settings::Builder> {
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
    Ok(flags)
}

fn unsupported(cause: impl Display) -> Error {
    error!(Unsupported, "cannot generate code for this processor: {cause}")
}
