//! Encodes AArch64 instructions as they come, and at the end lays them out.

use cranelift_codegen::binemit::Reloc;
use tenlift_core::{Result, ensure};

use super::opcodes::*;
use super::{CONVENTION, number};
use crate::Relocation;
use crate::emitter::assemble::{
    Argument, Assembled, Assembler, Fragment, Frame, LOOP_ALIGNMENT, PROBE_BYTES, Place, Sections,
};
use crate::emitter::registers::Physical;
use crate::emitter::steps::{Class, Content, Flags, Opcode};

/// The register in which addresses are worked out.
const ADDRESS: u32 = 16;
const FRAME_POINTER: u32 = 29;
const LINK: u32 = 30;
const STACK: u32 = 31;
/// How far a conditional jump or the load of a constant reaches. A longer function takes longer forms of them.
const NEAR_BYTES: usize = 1 << 20;
/// How far those reach.
const FAR_BYTES: usize = 1 << 24;

#[derive(Default)]
pub struct ArmAssembler {
    sections: Sections,
    encoded: Vec<u8>,
}

/// `word` with up to four registers in its fields.
fn with(word: u32, registers: impl IntoIterator<Item = u32>) -> u32 {
    registers.into_iter().zip([0, 5, 16, 10]).fold(word, |word, (register, at)| word | register << at)
}

/// The store of all of `register`.
fn store_whole(register: Physical) -> u32 {
    if register.class() == Class::General { store(8, true) } else { store(16, false) }
}

impl Assembler for ArmAssembler {
    fn sections(&mut self) -> &mut Sections {
        &mut self.sections
    }

    fn operation(&mut self, code: Opcode, arguments: &[Argument]) {
        let Opcode::Arm(word) = code else { unreachable!("{code:?} is not for Arm") };
        let field = |argument: &Argument| match *argument {
            Argument::Register(register, _) => number(register),
            Argument::Immediate(value) => value as u32,
            _ => unreachable!("{word:#x} cannot take {argument:?}"),
        };
        match *arguments {
            [ref first, Argument::Memory(place)] => self.access(word | field(first), place),
            _ => self.emit(with(word, arguments.iter().map(field))),
        }
    }

    fn copy(&mut self, to: Physical, from: Physical) {
        self.emit(match to.class() {
            Class::General => with(WIDE | ORR, [number(to), ZERO, number(from)]),
            _ => with(ORR_VECTOR, [to, from, from].map(number)),
        });
    }

    fn reload(&mut self, to: Physical, offset: i32) {
        self.access(store_whole(to) | LOAD | number(to), Place::in_frame(offset));
    }

    fn spill(&mut self, offset: i32, from: Physical) {
        self.access(store_whole(from) | number(from), Place::in_frame(offset));
    }

    fn materialize(&mut self, to: Physical, constant: &Content) {
        let to = number(to);
        match *constant {
            Content::Integer(value) => self.integer(to, value),
            Content::Frame(offset) => self.add(to, STACK, offset),
            Content::Address(global) => {
                self.emit(ADRP | to);
                self.emit(with(WIDE | (ADD + IMMEDIATE), [to, to]));
                self.sections.refer_to_global(global);
            }
            Content::Bits(ref bits) if bits.iter().all(|&byte| byte == 0) => self.emit(MOVI_ZEROS | to),
            Content::Bits(ref bits) if bits.iter().all(|&byte| byte == u8::MAX) => self.emit(MOVI_ONES | to),
            Content::Bits(ref bits) => {
                self.emit(LDR_LITERAL | to);
                self.sections.refer_to_constant(bits, 4);
            }
            Content::Mask(_) | Content::Variable(_) => unreachable!("{constant:?} is no constant on Arm"),
        }
    }

    fn call(&mut self) {
        self.emit(BLR | number(CONVENTION.callee) << 5);
    }

    fn finish(&mut self, frame: &Frame) -> Result<Assembled> {
        // Registers are saved in pairs, and one that is left over goes with one whose contents do not matter.
        let mut pairs = Vec::from_iter(frame.bytes.map(|_| (PUSH_GENERAL, POP_GENERAL, FRAME_POINTER | LINK << 10)));
        for (class, push, pop) in
            [(Class::General, PUSH_GENERAL, POP_GENERAL), (Class::Vector, PUSH_DOUBLES, POP_DOUBLES)]
        {
            let saved: Vec<u32> = frame.saved.iter().filter(|each| each.class() == class).map(number).collect();
            pairs.extend(saved.chunks(2).map(|pair| (push, pop, pair[0] | pair.get(1).unwrap_or(&ADDRESS) << 10)));
        }
        self.integer(number(CONVENTION.result), 0);
        self.sections.place(frame.exit);
        frame.bytes.inspect(|&bytes| self.add(STACK, STACK, bytes));
        pairs.iter().rev().for_each(|&(_, pop, registers)| self.emit(pop | registers));
        self.emit(RET);

        self.sections.begin_prologue();
        pairs.iter().for_each(|&(push, _, registers)| self.emit(push | registers));
        if let Some(bytes) = frame.bytes {
            self.add(FRAME_POINTER, STACK, 16 * (pairs.len() as i32 - 1));
            self.grow_stack(bytes);
        }
        self.lay_out()
    }
}

impl ArmAssembler {
    fn emit(&mut self, word: u32) {
        self.encoded.extend(word.to_le_bytes());
        self.sections.append(4);
    }

    /// Makes `value` 16 bits at a time, starting from all zeros or all ones.
    fn integer(&mut self, to: u32, value: i64) {
        let (part, filler) = (|at: u32| u32::from((value >> (16 * at)) as u16), if value < 0 { 0xffff } else { 0 });
        let first = (0..4).find(|&at| part(at) != filler).unwrap_or(0);
        self.emit(if value < 0 { MOVN } else { MOVZ } | first << 21 | (part(first) ^ filler) << 5 | to);
        for at in (first + 1..4).filter(|&at| part(at) != filler) {
            self.emit(MOVK | at << 21 | part(at) << 5 | to);
        }
    }

    /// `to = from + value`, where either may be the stack pointer.
    fn add(&mut self, to: u32, from: u32, value: i32) {
        let (word, size) = (WIDE | (if value < 0 { SUB } else { ADD } + IMMEDIATE), value.unsigned_abs());
        if size < 1 << 12 {
            self.emit(with(word | size << 10, [to, from]));
        } else if size < 1 << 24 && size.is_multiple_of(1 << 12) {
            self.emit(with(word | 1 << 22 | size >> 12 << 10, [to, from]));
        } else {
            self.integer(ADDRESS, value.into());
            self.emit(with(ADD_EXTENDED, [to, from, ADDRESS]));
        }
    }

    /// A load or a store. Its offset has 12 bits and counts in its own size, or has 9 and counts in bytes.
    fn access(&mut self, word: u32, Place { base, index, scale, offset }: Place) {
        let size = if word & !(LOAD | 31) == store(16, false) { 16 } else { 1 << (word >> 30) };
        let encode = |offset: i32| match offset {
            0.. if offset % size == 0 && offset / size < 1 << 12 => Some(word | ((offset / size) as u32) << 10),
            -256..256 => Some(word & !(1 << 24) | (offset as u32 & 0x1ff) << 12),
            _ => None,
        };
        let mut base = base.map_or(STACK, number);
        let word = encode(offset).unwrap_or_else(|| {
            let kept = if offset % size == 0 { offset & 0xfff } else { 0 };
            self.add(ADDRESS, base, offset - kept);
            base = ADDRESS;
            encode(kept).expect("what is left is in range")
        });
        if let Some(index) = index {
            let add = if base == STACK { ADD_EXTENDED } else { WIDE | ADD };
            self.emit(with(add | scale.ilog2() << 10, [ADDRESS, base, number(index)]));
            base = ADDRESS;
        }
        self.emit(word | base << 5);
    }

    fn grow_stack(&mut self, bytes: i32) {
        if bytes >= PROBE_BYTES {
            let (again, count) = (self.sections.label(), number(CONVENTION.scratch));
            self.integer(count, (bytes / PROBE_BYTES).into());
            self.sections.place(again);
            self.add(STACK, STACK, -PROBE_BYTES);
            self.spill(0, CONVENTION.scratch);
            self.emit(with(WIDE | (SUBS + IMMEDIATE) | 1 << 10, [count, count]));
            self.sections.jump(Some(!Flags::EQUAL), again);
        }
        self.add(STACK, STACK, -(bytes % PROBE_BYTES));
    }

    fn lay_out(&mut self) -> Result<Assembled> {
        let items = self.sections.take_fragments();
        let longest = |item: &Fragment| match item {
            Fragment::Code(range) => range.len(),
            Fragment::Jump(..) | Fragment::Pool { .. } => 8,
            Fragment::Align => LOOP_ALIGNMENT,
            Fragment::Global(_) | Fragment::Label(_) => 0,
        };
        let bytes = items.iter().map(longest).sum::<usize>() + 16 + self.sections.pool_bytes();
        ensure!(bytes < FAR_BYTES, Limit, "the code of one function is larger than {} MiB", FAR_BYTES >> 20);
        let far = bytes >= NEAR_BYTES;

        let (mut code, mut relocations, mut jumps, mut reads) = (Vec::<u32>::new(), Vec::new(), Vec::new(), Vec::new());
        for item in items {
            match item {
                Fragment::Code(range) => {
                    code.extend(self.encoded[range].as_chunks().0.iter().copied().map(u32::from_le_bytes))
                }
                Fragment::Label(label) => self.sections.labels[label] = code.len(),
                Fragment::Jump(flags, label) => {
                    match flags {
                        Some(flags) if far => code.extend([B_IF | 2 << 5 | condition(!flags), B]),
                        Some(flags) => code.push(B_IF | condition(flags)),
                        None => code.push(B),
                    }
                    jumps.push((code.len() - 1, label));
                }
                Fragment::Align => code.resize(code.len().next_multiple_of(LOOP_ALIGNMENT / 4), NOP),
                Fragment::Pool { entry, .. } => {
                    reads.push((code.len() - 1, entry));
                    code.extend(far.then_some([NOP; 2]).into_iter().flatten());
                }
                Fragment::Global(global) => {
                    let kinds = [(2, Reloc::Aarch64AdrPrelPgHi21), (1, Reloc::Aarch64AddAbsLo12Nc)];
                    let offset = |back| 4 * (code.len() as u32 - back);
                    relocations.extend(kinds.map(|(back, kind)| Relocation {
                        offset: offset(back),
                        kind,
                        global,
                        addend: 0,
                    }));
                }
            }
        }

        for (at, label) in jumps {
            let words = self.sections.labels[label].wrapping_sub(at) as u32;
            code[at] |= if code[at] == B { words & 0x3ff_ffff } else { (words & 0x7_ffff) << 5 };
        }
        let pool = (4 * code.len()).next_multiple_of(16);
        for (at, entry) in reads {
            let distance = (pool + entry - 4 * at) as u32;
            if far {
                let page = with(WIDE | (ADD + IMMEDIATE) | 1 << 22 | distance >> 12 << 10, [ADDRESS, ADDRESS]);
                let load = with(store(16, false) | LOAD, [code[at] & 31, ADDRESS]);
                code[at..at + 3].copy_from_slice(&[ADR | (distance & 0xfff) >> 2 << 5 | ADDRESS, page, load]);
            } else {
                code[at] |= distance >> 2 << 5;
            }
        }
        Ok(self.sections.with_pool(code.into_iter().flat_map(u32::to_le_bytes).collect(), relocations, pool))
    }
}
