//! The description of each x86-64 target, against the instructions that are generated for it.

use std::collections::BTreeSet;

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction};
use tenlift_codegen::ir::{Address, BinaryOp, Builder, Conversion, Extent, Lane, Storage};
use tenlift_codegen::{CompiledKernel, Listings, compile_functions};
use tenlift_core::{Architecture, Target, Tier};

use crate::emitter_random::generate;
use crate::harness::build;

/// Every instruction that can be reached, which leaves out the constants after the code.
fn instructions(bytes: &[u8]) -> Vec<Instruction> {
    let (mut starts, mut seen, mut found) = (vec![0], BTreeSet::new(), Vec::new());
    while let Some(start) = starts.pop() {
        let decoder = Decoder::with_ip(64, &bytes[start as usize..], start, DecoderOptions::NONE);
        for instruction in decoder.into_iter().take_while(|instruction| seen.insert(instruction.ip())) {
            assert!(!instruction.is_invalid(), "no instruction is at {}", instruction.ip());
            found.push(instruction);
            let flow = instruction.flow_control();
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                starts.push(instruction.near_branch_target());
            }
            if matches!(flow, FlowControl::UnconditionalBranch | FlowControl::Return | FlowControl::Exception) {
                break;
            }
        }
    }
    found
}

/// What `instruction` needs beyond the baseline of x86-64.
fn features(instruction: &Instruction) -> impl Iterator<Item = String> + use<> {
    use CpuidFeature::*;
    let baseline = [INTEL8086, INTEL186, INTEL286, INTEL386, INTEL486, X64, CMOV, MULTIBYTENOP, SSE, SSE2];
    let beyond = instruction.cpuid_features().iter().filter(move |feature| !baseline.contains(feature));
    beyond.map(|feature| format!("{feature:?}").to_lowercase().replace('_', ""))
}

/// Asserts that `kernel` uses only the features and registers of `target`.
pub fn assert_within(target: &Target, kernel: &CompiledKernel) {
    assert!(!kernel.asm.contains(".inst"), "some word is no instruction in\n{}", kernel.asm);
    // On the host, Cranelift finds out for itself what else it may use.
    let bound = kernel.functions.iter().filter(|code| !target.is_host || code.tier != Tier::Portable);
    for code in bound.filter(|_| target.architecture == Architecture::X86_64) {
        for instruction in instructions(&code.bytes) {
            for feature in features(&instruction) {
                assert!(
                    target.features.contains(&&*feature),
                    "`{instruction}` needs {feature}, which {target:?} lacks"
                );
            }
            let registers = (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
            for register in registers.filter(|register| register.is_vector_register()) {
                let exists = register.number() < target.vector_registers && register.size() <= target.vector_bytes;
                assert!(exists, "`{instruction}` names a register that {target:?} lacks");
            }
        }
    }
}

fn x86_targets() -> impl Iterator<Item = &'static Target> {
    Target::ALL.iter().filter(|target| target.architecture == Architecture::X86_64)
}

fn compiled(target: &Target, body: impl FnOnce(&mut Builder)) -> Vec<Instruction> {
    let kernel = compile_functions(vec![build(target, body)], Listings::default()).unwrap();
    instructions(&kernel.functions[0].bytes)
}

#[test]
fn a_target_requires_exactly_the_features_that_its_code_uses() {
    // A tier also requires what those below it use, since Cranelift compiles its scalar functions with that.
    let mut used = BTreeSet::new();
    for target in x86_targets() {
        let mut code: Vec<_> = (0..40).flat_map(|seed| compiled(target, |b| generate(b, seed))).collect();
        code.extend(compiled(target, |b| {
            let place = Address::at(b.parameter(0), 0);
            let halves = b.load(b.vector_type(Lane::I32), place, Storage::U16, Extent::All);
            let floats = b.convert(Conversion::HalfToFloat, Lane::F32, halves);
            b.store(floats, place, Storage::Lane, Extent::All);
            let products = b.binary(BinaryOp::DotPairs, halves, halves);
            let sums = b.add(halves, products);
            b.store(sums, place, Storage::Lane, Extent::All);
        }));
        used.extend(code.iter().flat_map(features));
        assert_eq!(used, target.features.iter().map(|feature| feature.to_string()).collect(), "{}", target.tier);
    }
}

#[test]
fn a_target_lists_the_sizes_that_it_can_mask() {
    let narrow = [(Lane::I32, Storage::U8), (Lane::I32, Storage::U16)];
    for target in x86_targets() {
        for (lane, storage) in narrow.into_iter().chain([(Lane::F32, Storage::Lane), (Lane::F64, Storage::Lane)]) {
            let code = compiled(target, |b| {
                let ty = b.vector_type(lane);
                let mask = Extent::Masked(b.first_lanes(ty, b.parameter(2)));
                let value = b.load(ty, Address::at(b.parameter(0), 0), storage, mask);
                b.store(value, Address::at(b.parameter(1), 0), storage, mask);
            });
            let branches = code.iter().any(|instruction| instruction.flow_control() == FlowControl::ConditionalBranch);
            assert_eq!(!branches, target.masked_sizes.contains(&storage.bytes(lane)), "{storage:?} on {}", target.tier);
        }
    }
}

#[test]
fn a_limit_chooses_the_widest_tier_within_it() {
    let tier = |architecture, limit| Target::generic(architecture, limit).tier;
    assert_eq!(tier(Architecture::X86_64, Tier::Portable), Tier::Portable);
    assert_eq!(tier(Architecture::X86_64, Tier::Avx2), Tier::Avx2);
    assert_eq!(tier(Architecture::X86_64, Tier::WIDEST), Tier::Avx512);
    assert_eq!(tier(Architecture::X86_64, Tier::Neon), Tier::Portable);
    assert_eq!(tier(Architecture::AArch64, Tier::Avx2), Tier::Neon);
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
#[test]
fn the_host_gets_the_widest_tier_whose_features_it_has() {
    use std::arch::is_x86_feature_detected as has;
    let runs_avx2 = has!("avx") && has!("avx2") && has!("bmi1") && has!("bmi2") && has!("f16c") && has!("fma");
    assert_eq!(Target::host(Tier::Avx2).tier == Tier::Avx2, runs_avx2);
    let runs_avx512 = runs_avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
    assert_eq!(Tier::native() == Tier::Avx512, runs_avx512);
    assert_eq!(Target::host(Tier::WIDEST).features.contains(&"avx512vnni"), runs_avx512 && has!("avx512vnni"));
    assert_eq!(Target::host(Tier::Portable).fma, has!("fma"));
}
