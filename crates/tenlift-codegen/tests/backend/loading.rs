//! How functions reach each other and the math library, and the life of their memory.

use std::collections::HashSet;

use tenlift_codegen::ir::{Address, Builder, Extent, Function, Global, Inst, Lane, Storage, Type, Value};
use tenlift_codegen::{CompiledKernel, Image, Listings, MachineCode, compile_functions, math};
use tenlift_core::{Architecture, ErrorKind, Target, Tier};
use tenlift_loops::UnaryOp;

use crate::harness::{Compiled, build, runnable_targets};

fn call(b: &mut Builder, position: u32, argument: i64) -> Value {
    let (mut function, argument) = (b.global(Global::Function(position)), b.index(argument));
    // One call goes through memory, so that it takes its function's address.
    if position == 1 {
        let place = Address::at(b.slot(8), 0);
        b.store(function, place, Storage::Lane, Extent::All);
        function = b.load(Type::I64, place, Storage::Lane, Extent::All);
    }
    b.call(function, &[argument; 4], Type::I32)
}

/// The second function calls the third, and the first, which is told to stop. It holds a vector, so in a wide tier the
/// calls go from each back end to the other.
fn calling_each_other(target: &Target) -> Vec<Function> {
    let first = build(target, |b| {
        let (stop, status) = (b.parameter(0), b.integer(Type::I32, 30));
        b.return_if(stop, status);
        let status = call(b, 1, 0);
        b.push(Inst::Return(status), Type::VOID);
    });
    let second = build(target, |b| {
        let [x, y] = [0, 2].map(|position| call(b, position, 1)).map(|status| b.splat(status));
        let sums = b.add(x, y);
        let sum = b.extract(sums, 1);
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
        assert_eq!(unsafe { Compiled::new(calling_each_other(&target)).call([0; 4]) }, 42, "{name}");
    }
    let arm = Target::generic(Architecture::AArch64, Tier::Portable);
    let kernel = compile_functions(calling_each_other(&arm), Listings { clif: true, asm: true }).unwrap();
    assert!(kernel.clif.contains("call_indirect") && kernel.asm.contains("blr"), "{}", kernel.asm);
}

/// A kernel that calls `op` on a vector, and is named `name`.
fn math_kernel(target: &Target, name: &str, op: UnaryOp) -> CompiledKernel {
    let function = build(target, |b| {
        let place = Address::at(b.parameter(0), 0);
        let x = b.load(b.vector_type(Lane::F32), place, Storage::Lane, Extent::All);
        let y = math::unary(b, op, &[x])[0];
        b.store(y, place, Storage::Lane, Extent::All);
    });
    compile_functions(vec![Function { name: name.into(), ..function }], Listings::default()).unwrap()
}

#[test]
fn code_names_what_it_calls_and_reaches_it_by_distance() {
    use cranelift_codegen::binemit::Reloc::*;
    for target in Target::ALL {
        let functions = math_kernel(target, "f", UnaryOp::Tan).functions;
        let relocations: Vec<_> = functions.iter().flat_map(|code| &code.relocations).collect();
        let globals: HashSet<Global> = relocations.iter().map(|relocation| relocation.global).collect();
        assert_eq!(globals, [Global::Import("tan"), Global::Function(1)].into());
        for relocation in relocations {
            let relative = [X86PCRel4, X86CallPCRel4, Arm64Call, Aarch64AdrPrelPgHi21, Aarch64AddAbsLo12Nc];
            assert!(relative.contains(&relocation.kind), "{relocation:?}");
        }
    }
}

#[test]
fn a_kernel_is_known_by_its_code_and_what_it_calls() {
    for target in Target::ALL {
        let kernel = math_kernel(target, "one", UnaryOp::Lgamma);
        assert_eq!(kernel.identity(), math_kernel(target, "another", UnaryOp::Lgamma).identity());
        assert_ne!(kernel.identity(), math_kernel(target, "one", UnaryOp::Sin).identity());
        let mut redirected = kernel.clone();
        let imports = redirected.functions[1].relocations.iter_mut().filter(|it| it.global == Global::Import("lgamma"));
        imports.for_each(|it| it.global = Global::Import("sin"));
        assert_ne!(kernel.identity(), redirected.identity());
    }
}

/// A kernel of one function that is never run.
fn filler(name: &str, bytes: usize) -> CompiledKernel {
    let code = MachineCode { name: name.into(), tier: Tier::Portable, bytes: vec![0; bytes], relocations: Vec::new() };
    CompiledKernel { functions: vec![code], ..CompiledKernel::default() }
}

fn address(image: &Image, position: usize) -> usize {
    image.entry(position) as usize
}

#[test]
fn functions_lie_side_by_side_at_multiples_of_64() {
    let image = Image::load(&[5, 10_000, 64, 1].map(|bytes| filler("same", bytes))).unwrap();
    let start = address(&image, 0);
    assert_eq!(start % 64, 0);
    assert_eq!([1, 2, 3].map(|position| address(&image, position) - start), [64, 10_112, 10_176]);
}

#[test]
fn more_code_than_a_distance_reaches_is_refused() {
    // These pages are never touched, so they take no memory.
    let error = Image::load(&[filler("a", 600 << 20), filler("b", 600 << 20)]).err().unwrap();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Limit, "the code of one program is larger than 1024 MiB"));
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
    let image = Image::load(&[filler("first", 70), filler("second\n", 5)]).unwrap();
    let (start, path) = (address(&image, 0), format!("/tmp/perf-{}.map", std::process::id()));
    let names = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    assert!(
        names.ends_with(&format!("{start:x} 46 tenlift:first\n{:x} 5 tenlift:second\\n\n", start + 128)),
        "{names}"
    );

    assert_eq!(permissions(start).as_deref(), Some("r-x"));
    drop(image);
    assert_eq!(permissions(start), None);

    // SAFETY: the call takes no pointers. Kernels before 6.3 refuse it.
    if unsafe {
        libc::prctl(libc::PR_SET_MDWE, libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN), 0usize, 0usize, 0usize)
    } == 0
    {
        assert!(Image::load(&[]).is_ok());
        std::fs::remove_file(&path).unwrap();
        let error = Image::load(&[filler("refused", 1)]).err().unwrap();
        assert!(error.message().starts_with("this process may not make memory executable"), "{error}");
    }
}
