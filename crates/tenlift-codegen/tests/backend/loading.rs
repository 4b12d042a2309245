//! Linking functions together, and the life of their memory.

use tenlift_codegen::ir::{Callee, Function, Inst, Type};
use tenlift_codegen::link::link;
use tenlift_codegen::{Image, Listings};
use tenlift_core::{Architecture, Target, Tier};

use crate::harness::{Compiled, build, runnable_targets};

/// The second function calls the third directly and, through its address, the first, which is told to stop.
fn calling_each_other(target: &Target) -> Vec<Function> {
    let first = build(target, |b| {
        let (stop, status, zero) = (b.parameter(0), b.integer(Type::I32, 30), b.index(0));
        b.return_if(stop, status);
        let second = b.push(Inst::FunctionAddress(1), Type::I64);
        let status = b.call(Callee::Pointer(second), &[zero; 4], Type::I32);
        b.push(Inst::Return(status), Type::VOID);
    });
    let second = build(target, |b| {
        let (first, one) = (b.push(Inst::FunctionAddress(0), Type::I64), b.index(1));
        let [x, y] = [Callee::Pointer(first), Callee::Function(2)].map(|callee| b.call(callee, &[one; 4], Type::I32));
        let sum = b.add(x, y);
        b.push(Inst::Return(sum), Type::VOID);
    });
    let third = build(target, |b| {
        let status = b.integer(Type::I32, 12);
        b.push(Inst::Return(status), Type::VOID);
    });
    vec![first, second, third]
}

#[test]
fn functions_reach_each_other_forwards_and_backwards() {
    for (name, target) in runnable_targets() {
        // SAFETY: the functions touch no memory.
        assert_eq!(unsafe { Compiled::new(&target, calling_each_other(&target)).call([0; 4]) }, 42, "{name}");
    }
    let arm = Target::generic(Architecture::AArch64, Tier::Portable);
    let linked = link(calling_each_other(&arm), &arm, Listings { clif: true, asm: true }).unwrap();
    assert!(linked.clif.contains("call_indirect") && linked.asm.contains("blr"), "{}", linked.asm);
}

#[cfg(target_os = "linux")]
#[test]
fn code_is_executable_and_not_writable() {
    let image = Image::load(&[("first", &[1; 70]), ("second", &[2; 5])]).unwrap();
    assert_eq!(image.address(1).addr() - image.address(0).addr(), 128);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let permissions = maps.lines().find_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        (start..end).contains(&image.address(0).addr()).then(|| &rest[..3])
    });
    assert_eq!(permissions, Some("r-x"));
}
