//! AArch64 code as text. Jump targets and constants are given names, so the text is the same on every run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use cranelift_codegen::binemit::Reloc;
use disarm64::{decoder, format_insn};

use crate::emitter::assemble::Assembled;

/// The instruction at `address`, or its bits if it is none.
fn decode(address: usize, word: u32) -> String {
    let mut text = String::new();
    let _ = match decoder::decode(word) {
        Some(opcode) => format_insn::format_insn_pc(address as u64, &mut text, &opcode),
        None => write!(text, ".inst {word:#010x}"),
    };
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The address that a jump or the load of a constant ends in.
fn target(line: &str) -> Option<usize> {
    usize::from_str_radix(line.rsplit_once(" 0x").filter(|_| !line.starts_with(['a', '.']))?.1, 16).ok()
}

pub fn disassemble(function: &Assembled) -> String {
    let words = function.bytes[..function.end].as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let mut lines: Vec<String> = (0..).step_by(4).zip(words).map(|(address, word)| decode(address, word)).collect();
    let labels: BTreeSet<usize> =
        lines.iter().filter_map(|line| target(line)).filter(|&at| at < function.end).collect();
    let labels = labels.iter().enumerate().map(|(number, &at)| (at, format!("label{number}")));
    let constants = function.constants.iter().enumerate().map(|(number, at)| (at.start, format!("constant{number}")));
    let names: BTreeMap<usize, String> = labels.chain(constants).collect();

    let end_in = |line: &mut String, name: &str| line.replace_range(line.rfind(' ').map_or(0, |at| at + 1).., name);
    for line in &mut lines {
        target(line).and_then(|at| names.get(&at)).inspect(|name| end_in(line, name));
    }
    for relocation in &function.relocations {
        let part = if relocation.kind == Reloc::Aarch64AddAbsLo12Nc { ":lo12:" } else { "" };
        end_in(&mut lines[relocation.offset as usize / 4], &format!("{part}{}", relocation.global));
    }
    let mut text = String::new();
    for (address, line) in (0..).step_by(4).zip(lines) {
        text.extend(names.get(&address).map(|label| format!("{label}:\n")));
        if !matches!(&*line, "nop" | "hint #0x0") {
            let _ = writeln!(text, "  {line}");
        }
    }
    text
}
