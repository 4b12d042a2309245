//! Builds and runs functions of the vector IR.

use tenlift_codegen::ir::{Builder, Function};
use tenlift_codegen::link::link;
use tenlift_codegen::{Image, Listings};
use tenlift_core::{Architecture, Target, Tier};

/// Each kind of code that this processor runs, with a name for it.
pub fn runnable_targets() -> Vec<(&'static str, Target)> {
    let mut targets = vec![("portable", Target::host(Tier::Portable))];
    if cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        targets.push(("sse2", Target::generic(Architecture::X86_64, Tier::Portable)));
    }
    if Tier::native() >= Tier::Avx2 {
        targets.push(("avx2", Target::host(Tier::Avx2)));
    }
    targets
}

/// A function of four parameters.
pub fn build(target: &Target, body: impl FnOnce(&mut Builder)) -> Function {
    let mut builder = Builder::new("test", 4, target.vector_bytes()).with_fma(target.fma);
    body(&mut builder);
    builder.finish()
}

/// Loaded code that starts with a function of four parameters.
pub struct Compiled(Image);

impl Compiled {
    pub fn new(target: &Target, functions: Vec<Function>) -> Compiled {
        let linked = link(functions, target, Listings::default()).unwrap();
        Compiled(Image::load(&[("test", &linked.code)]).unwrap())
    }

    /// # Safety
    /// The arguments are what the function expects.
    pub unsafe fn call(&self, [a, b, c, d]: [usize; 4]) -> u32 {
        type Signature = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
        // SAFETY: `build` gave the function this signature.
        unsafe { std::mem::transmute::<*const u8, Signature>(self.0.address(0))(a, b, c, d) }
    }
}
