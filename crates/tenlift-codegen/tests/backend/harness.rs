//! Builds and runs functions of the vector IR.

use tenlift_codegen::ir::{Builder, Function};
use tenlift_codegen::{CompiledKernel, Image, Listings, compile_functions};
use tenlift_core::abi::Entry;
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
    let mut builder = Builder::new("test", 4, target);
    body(&mut builder);
    builder.finish()
}

/// Loads `kernel`, once it is seen to use nothing that `target` does not promise.
pub fn load(target: &Target, kernel: &CompiledKernel) -> Image {
    crate::targets::assert_within(target, kernel);
    Image::load(std::slice::from_ref(kernel)).unwrap()
}

/// Loaded code that starts with a function of four parameters.
pub struct Compiled(Image);

impl Compiled {
    pub fn new(functions: Vec<Function>) -> Compiled {
        let target = functions[0].target;
        Compiled(load(&target, &compile_functions(functions, Listings::default()).unwrap()))
    }

    /// # Safety
    /// The arguments are what the function expects.
    pub unsafe fn call(&self, [a, b, c, d]: [usize; 4]) -> u32 {
        type Signature = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;
        // SAFETY: `build` gave the function this signature.
        unsafe { std::mem::transmute::<Entry, Signature>(self.0.entry(0))(a, b, c, d) }
    }
}
