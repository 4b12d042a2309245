//! What the object asks of the processor itself: whether it has the kernels' instructions, and its floating-point mode.

use std::collections::BTreeMap;

use cranelift_codegen::ir::types::{F64, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use cranelift_module::{FuncId, Linkage};
use tenlift_core::{Architecture, Result, Target, bail};

use crate::code::{MEMORY, Unit};

/// `push rbx; mov eax, edi; xor ecx, ecx; cpuid; mov [rsi], ebx; mov [rsi + 4], ecx; pop rbx; ret`
const CPUID: &[u8] = b"\x53\x89\xf8\x31\xc9\x0f\xa2\x89\x1e\x89\x4e\x04\x5b\xc3";
/// `xor ecx, ecx; xgetbv; ret`
const XGETBV: &[u8] = b"\x31\xc9\x0f\x01\xd0\xc3";
/// `stmxcsr [rsp - 4]; mov eax, [rsp - 4]; ret`, and `mov [rsp - 4], edi; ldmxcsr [rsp - 4]; ret`
const MXCSR: [&[u8]; 2] = [b"\x0f\xae\x5c\x24\xfc\x8b\x44\x24\xfc\xc3", b"\x89\x7c\x24\xfc\x0f\xae\x54\x24\xfc\xc3"];
/// `mrs x0, fpcr; ret`, and `msr fpcr, x0; ret`
const FPCR: [&[u8]; 2] = [b"\x00\x44\x3b\xd5\xc0\x03\x5f\xd6", b"\x00\x44\x1b\xd5\xc0\x03\x5f\xd6"];

/// A word with a bit for each of some features. They are read in this order, since the second may not exist unless the
/// first says so.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Report {
    /// `ecx` of this leaf of `cpuid`.
    Ecx(i64),
    /// The registers that the operating system saves for each thread.
    Saved,
    Ebx(i64),
    /// This entry of Linux's auxiliary vector.
    Auxiliary(i64),
}

/// The bits that must be set for a feature to be used.
fn bits_of(feature: &str) -> Result<&'static [(Report, i64)]> {
    use Report::*;
    Ok(match feature {
        "avx" => &[(Ecx(1), 3 << 27), (Saved, 0b110)],
        "fma" => &[(Ecx(1), 1 << 12)],
        "f16c" => &[(Ecx(1), 1 << 29)],
        "bmi1" => &[(Ebx(7), 1 << 3)],
        "avx2" => &[(Ebx(7), 1 << 5)],
        "bmi2" => &[(Ebx(7), 1 << 8)],
        "avx512f" => &[(Ebx(7), 1 << 16), (Saved, 0b1110_0000)],
        "avx512dq" => &[(Ebx(7), 1 << 17)],
        "avx512bw" => &[(Ebx(7), 1 << 30)],
        "avx512vl" => &[(Ebx(7), 1 << 31)],
        "avx512vnni" => &[(Ecx(7), 1 << 11)],
        "neon" => &[(Auxiliary(16), 1 << 1)],
        "dotprod" => &[(Auxiliary(16), 1 << 20)],
        "i8mm" => &[(Auxiliary(26), 1 << 13)],
        _ => bail!(Internal, "there is no test for the feature `{feature}`"),
    })
}

/// Defines a function that gives 1 if the processor lacks a feature of `target`, and otherwise 0.
pub(crate) fn define_test(unit: &Unit, target: &Target) -> Result<FuncId> {
    let mut needed = BTreeMap::<Report, i64>::new();
    for feature in target.features {
        bits_of(feature)?.iter().for_each(|&(report, bits)| *needed.entry(report).or_default() |= bits);
    }
    if target.architecture == Architecture::X86_64 {
        unit.machine_code("cpuid", CPUID)?;
        unit.machine_code("xgetbv", XGETBV)?;
    }
    // In a virtual machine, `cpuid` takes as long as a small model does. So it is asked only until it has said yes.
    let passed = unit.shared_word("processor_passed");
    unit.function("processor_lacks", Linkage::Local, |c, []| {
        let (passed, registers) = (c.data(passed), c.stack(1));
        let known = c.builder.borrow_mut().ins().atomic_load(I64, MEMORY, passed);
        c.return_if(known, 0);
        for (report, bits) in needed {
            let word = match report {
                Report::Ebx(leaf) | Report::Ecx(leaf) => {
                    c.call(unit.declare("cpuid", Linkage::Local), &[c.number(leaf), registers]);
                    c.load_half(registers, if report == Report::Ebx(leaf) { 0 } else { 4 })
                }
                Report::Saved => c.call(unit.declare("xgetbv", Linkage::Local), &[]),
                Report::Auxiliary(entry) => c.import("getauxval", &[c.number(entry)]),
            };
            c.return_if(c.differ(c.and(word, bits), bits), 1);
        }
        let yes = c.number(1);
        c.builder.borrow_mut().ins().atomic_store(MEMORY, yes, passed);
        c.number(0)
    })
}

/// The floating-point mode, as the bits of the control register that [`tenlift_core::float_mode`] sets.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    /// A function that sets the mode of its thread, and returns the one before.
    pub swap: FuncId,
    /// The mode of kernels: rounding to nearest, with no traps.
    pub kernels: i64,
    /// That mode, with subnormals kept.
    standard: i64,
}

impl Mode {
    pub fn define(unit: &Unit, architecture: Architecture, flush_subnormals: bool) -> Result<Mode> {
        let ([read, write], control, standard, flush): (_, i64, i64, i64) = match architecture {
            Architecture::X86_64 => (MXCSR, 0xffc0, 0x1f80, 0x8040),
            Architecture::AArch64 => (FPCR, 0x03c0_9f00, 0, 1 << 24),
        };
        let (read, write) = (unit.machine_code("read_mode", read)?, unit.machine_code("write_mode", write)?);
        let swap = unit.function("swap_mode", Linkage::Local, |c, [mode]| {
            let before = c.call(read, &[]);
            let wanted = c.or(c.and(before, !control), mode);
            c.when(c.differ(wanted, before), || _ = c.call(write, &[wanted]));
            c.and(before, control)
        })?;
        Ok(Mode { swap, kernels: if flush_subnormals { standard | flush } else { standard }, standard })
    }

    /// Defines what kernels that flush subnormals call in place of the math library's function `name`. The library takes
    /// the standard mode for granted, so it runs in that, and its arguments and result are flushed here.
    pub fn define_flushing(self, unit: &Unit, name: &str) -> Result<FuncId> {
        unit.function_of(F64, &format!("flushing_{name}"), Linkage::Local, |c, arguments: [_; 2]| {
            let cast = |ty, value| c.builder.borrow_mut().ins().bitcast(ty, MemFlagsData::new(), value);
            let flushed = |x| {
                let bits = cast(I64, x);
                cast(F64, c.select(c.and(bits, f64::INFINITY.to_bits() as i64), bits, c.and(bits, i64::MIN)))
            };
            c.call(self.swap, &[c.number(self.standard)]);
            let result = c.import(name, &arguments.map(flushed));
            c.call(self.swap, &[c.number(self.kernels)]);
            flushed(result)
        })
    }
}
