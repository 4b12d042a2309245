//! Builds and runs functions of the vector IR.

use std::collections::BTreeSet;

use tenlift_codegen::ir::{Builder, Function};
use tenlift_codegen::{CompiledKernel, Image, Listings, compile_functions};
use tenlift_core::abi::Entry;
use tenlift_core::{Architecture, Target, Tier};

/// Whether to test `tier`. `TENLIFT_ISA` can name just one, since an emulator has time for no more.
fn is_chosen(tier: Tier) -> bool {
    std::env::var("TENLIFT_ISA").map_or(true, |name| name == "native" || name == tier.to_string())
}

/// Each tier that this processor runs, with a name for it.
pub fn runnable_targets() -> Vec<(String, Target)> {
    let tiers: BTreeSet<Tier> = Target::ALL.iter().filter(|it| it.runs_here()).map(|it| it.tier).collect();
    let mut targets: Vec<_> = tiers.into_iter().map(|tier| (tier.to_string(), Target::host(tier))).collect();
    if cfg!(all(target_arch = "x86_64", target_os = "linux")) {
        targets.insert(1, ("sse2".into(), Target::generic(Architecture::X86_64, Tier::Portable)));
    }
    targets.retain(|(_, target)| is_chosen(target.tier));
    assert!(!targets.is_empty(), "this processor cannot run the tier that TENLIFT_ISA names");
    targets
}

/// Those of the [`runnable_targets`] that the emitter compiles for.
pub fn emitter_targets() -> impl Iterator<Item = Target> {
    runnable_targets().into_iter().map(|(_, target)| target).filter(|target| target.tier != Tier::Portable)
}

/// Every kind of processor that this one can stand in for, with and without each optional feature.
pub fn runnable_variants() -> Vec<(String, Target)> {
    let variants = Target::ALL.iter().filter(|target| target.runs_here() && is_chosen(target.tier));
    variants.map(|&target| (format!("{:?}", target.features), target)).collect()
}

/// The targets whose code can only be compiled here.
pub fn foreign_targets() -> impl Iterator<Item = &'static Target> {
    Target::ALL.iter().filter(|target| !target.runs_here() && is_chosen(target.tier))
}

/// Compiles `body` for each of the [`foreign_targets`], to see that it can be.
pub fn compile_elsewhere(body: impl Fn(&mut Builder)) {
    for target in foreign_targets() {
        let listings = Listings { clif: false, asm: target.tier == Tier::Neon };
        let kernel = compile_functions(vec![build(target, &body)], listings).unwrap();
        crate::targets::assert_within(target, &kernel);
    }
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
