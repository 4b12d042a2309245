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
fn permissions(address: usize) -> Option<String> {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().find_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).unwrap());
        (start..end).contains(&address).then(|| rest[..3].to_owned())
    })
}

/// Runs again in a process of its own, since it watches the address space and then gives up a right for good.
#[cfg(target_os = "linux")]
#[test]
fn code_is_named_protected_freed_and_refused() {
    if std::env::var_os("TENLIFT_PERF_MAP").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output =
            again.arg("code_is_named_protected_freed_and_refused").env("TENLIFT_PERF_MAP", "1").output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let image = Image::load(&[("first", &[1; 70]), ("second", &[2; 5])]).unwrap();
    let (start, path) = (image.address(0).addr(), format!("/tmp/perf-{}.map", std::process::id()));
    let names = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    assert!(names.ends_with(&format!("{start:x} 46 tenlift:first\n{:x} 5 tenlift:second\n", start + 128)), "{names}");

    assert_eq!(permissions(start).as_deref(), Some("r-x"));
    drop(image);
    assert_ne!(permissions(start).as_deref(), Some("r-x"));

    // SAFETY: the call takes no pointers. Kernels before 6.3 refuse it.
    if unsafe {
        libc::prctl(libc::PR_SET_MDWE, libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN), 0usize, 0usize, 0usize)
    } == 0
    {
        let error = Image::load(&[("refused", &[1])]).unwrap_err();
        assert!(error.message().starts_with("this process may not make memory executable"), "{error}");
    }
}
