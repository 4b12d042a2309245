//! Encodes x86-64 instructions as they come, with `iced-x86`, and at the end lays them out.

use cranelift_codegen::binemit::Reloc;
use iced_x86::Code::{self, *};
use iced_x86::{Encoder, IcedError, Instruction, MemoryOperand, Register};
use tenlift_core::{Result, Target, error};

use super::tables::{Row, Tables, broadcast_bytes};
use super::{CONVENTION, R11, RAX, RSP, named};
use crate::Relocation;
use crate::emitter::assemble::{
    Argument, Assembled, Assembler, Fragment, Frame, LOOP_ALIGNMENT, PROBE_BYTES, Place, Sections,
};
use crate::emitter::registers::Physical;
use crate::emitter::steps::{Class, Content, Flags, Opcode, Width, frame};
use crate::ir::{BinaryOp, Lane, Type};

pub struct X86Assembler {
    sections: Sections,
    encoder: Encoder,
    tables: &'static Tables,
    vector_bytes: usize,
    /// The first instruction that could not be encoded.
    failure: Option<String>,
}

impl Assembler for X86Assembler {
    fn sections(&mut self) -> &mut Sections {
        &mut self.sections
    }

    fn operation(&mut self, code: Opcode, arguments: &[Argument]) {
        let Opcode::X86(code) = code else { unreachable!("{code:?} is not for x86") };
        match *arguments {
            [Argument::Register(result, _), Argument::Memory(place @ Place { index: Some(index), .. }), mask]
                if index.class() == Class::Vector && index.number() >= 16 =>
            {
                // Bochs, which AVX-512 is tested on, refuses a gather with its indices in the last 16 registers. That
                // is rare, and it costs little beside a gather to swap them into one of the first for it.
                let low = Physical::vector(u8::from(result.number() == 0));
                self.swap(low, index);
                self.emit(code, &[arguments[0], Argument::Memory(Place { index: Some(low), ..place }), mask]);
                self.swap(low, index);
            }
            _ => self.emit(code, arguments),
        }
    }

    fn copy(&mut self, to: Physical, from: Physical) {
        self.emit(self.loading(to), &[self.whole(to), self.whole(from)]);
    }

    fn reload(&mut self, to: Physical, offset: i32) {
        self.emit(self.loading(to), &[self.whole(to), Argument::frame(offset)]);
    }

    fn spill(&mut self, offset: i32, from: Physical) {
        let code = match from.class() {
            Class::General => Mov_rm64_r64,
            Class::Vector => self.code(Row::Spill, Lane::I32),
            Class::Mask => VEX_Kmovw_m16_kr,
        };
        self.emit(code, &[Argument::frame(offset), self.whole(from)]);
    }

    fn materialize(&mut self, to: Physical, constant: &Content) {
        let (whole, is_all) = (self.whole(to), |bits: &[u8], byte| bits.iter().all(|&each| each == byte));
        match *constant {
            Content::Integer(value) => {
                let (code, width) = match value {
                    _ if u32::try_from(value).is_ok() => (Mov_r32_imm32, Width::Dword),
                    _ if i32::try_from(value).is_ok() => (Mov_rm64_imm32, Width::Qword),
                    _ => (Mov_r64_imm64, Width::Qword),
                };
                self.emit(code, &[Argument::Register(to, width), Argument::Immediate(value)]);
            }
            Content::Frame(offset) => self.emit(Lea_r64_m, &[whole, Argument::frame(offset)]),
            Content::Address(global) => self.emit(Lea_r64_m, &[whole, Argument::Global(global)]),
            // Writing the low part of a register clears the rest.
            Content::Bits(ref bits) if is_all(bits, 0) => {
                let xor = self.tables.code(Row::Binary(BinaryOp::Xor), Type::F32);
                self.emit(xor, &[Argument::Register(to, Width::Xmm); 3])
            }
            Content::Bits(ref bits) if let Some(ones) = self.tables.ones.filter(|_| is_all(bits, u8::MAX)) => {
                self.emit(ones, &[whole; 3])
            }
            // A whole register of 512 bits would take a line of the cache for each constant.
            Content::Bits(ref bits) => {
                let fills = |lane: &Lane| self.vector_bytes > 32 && repeats(bits, lane.bytes());
                let (code, bits) = match [Lane::I32, Lane::I64].into_iter().find(fills) {
                    Some(lane) => (self.code(Row::LoadBroadcast, lane), &bits[..lane.bytes()]),
                    None => (self.loading(to), &bits[..]),
                };
                self.emit(code, &[whole, Argument::Constant(bits)]);
            }
            Content::Mask(bits) => {
                self.emit(self.loading(to), &[whole, Argument::Constant(&u32::from(bits).to_le_bytes())])
            }
            Content::Variable(_) => unreachable!("{constant:?} is not a constant"),
        }
    }

    fn call(&mut self) {
        // The callee may use the older 128-bit instructions, which are slow while the upper halves hold anything.
        self.emit(VEX_Vzeroupper, &[]);
        self.emit(Call_rm64, &[self.whole(CONVENTION.callee)]);
    }

    fn finish(&mut self, frame: &Frame) -> Result<Assembled> {
        self.epilogue(frame);
        self.sections.begin_prologue();
        self.prologue(frame);
        match self.failure.take() {
            Some(failure) => Err(error!(Internal, "cannot encode {failure}")),
            None => Ok(self.lay_out()),
        }
    }
}

/// Whether `bits` are copies of their first `size` bytes.
fn repeats(bits: &[u8], size: usize) -> bool {
    size > 0 && bits[size..] == bits[..bits.len() - size]
}

impl X86Assembler {
    pub fn new(target: &Target) -> X86Assembler {
        let (tables, vector_bytes) = (Tables::of(target), target.vector_bytes);
        X86Assembler { sections: Sections::default(), encoder: Encoder::new(64), tables, vector_bytes, failure: None }
    }

    fn whole(&self, register: Physical) -> Argument<'static> {
        Argument::Register(register, self.width(register))
    }

    fn width(&self, register: Physical) -> Width {
        match register.class() {
            Class::General => Width::Qword,
            Class::Vector => Width::vector(self.vector_bytes),
            Class::Mask => Width::Mask,
        }
    }

    /// The tier's instruction for `row` on whole vector registers.
    fn code(&self, row: Row, lane: Lane) -> Code {
        self.tables.code(row, Type::vector(lane, self.vector_bytes))
    }

    /// The instruction that fills `register` from another, or from aligned memory.
    fn loading(&self, register: Physical) -> Code {
        match register.class() {
            Class::General => Mov_r64_rm64,
            Class::Vector => self.code(Row::Copy, Lane::I32),
            Class::Mask => VEX_Kmovw_kr_km16,
        }
    }

    fn swap(&mut self, a: Physical, b: Physical) {
        let xor = self.code(Row::Binary(BinaryOp::Xor), Lane::I32);
        for registers in [[a, a, b], [b, a, b], [a, a, b]] {
            self.emit(xor, &registers.map(|register| self.whole(register)));
        }
    }

    fn emit(&mut self, code: Code, arguments: &[Argument]) {
        let (mut fields, mut count) = ([Field::I(0); 4], 0);
        let (mut predicate, mut zeroing, mut broadcast) = (Register::None, false, false);
        let (mut constant, mut global) = (None, None);
        let relative = Field::M(MemoryOperand::with_base_displ(Register::RIP, 0));
        for &argument in arguments {
            fields[count] = match argument {
                Argument::Register(mask, width @ (Width::Predicate | Width::ZeroingPredicate)) => {
                    (predicate, zeroing) = (named(mask, width), width == Width::ZeroingPredicate);
                    continue;
                }
                Argument::Register(register, width) => Field::R(named(register, width)),
                Argument::Memory(place) => Field::M(self.memory(place)),
                Argument::Element(place) => {
                    broadcast = true;
                    Field::M(self.memory(place))
                }
                Argument::Constant(bits) => {
                    let element = broadcast_bytes(code);
                    broadcast = repeats(bits, element);
                    constant = Some(if broadcast { &bits[..element] } else { bits });
                    relative
                }
                Argument::Global(named) => {
                    global = Some(named);
                    relative
                }
                Argument::Immediate(value) => Field::I(value),
            };
            count += 1;
        }
        let encoded = instruction(code, &fields[..count]).and_then(|mut instruction| {
            instruction.set_op_mask(predicate);
            instruction.set_zeroing_masking(zeroing);
            instruction.set_is_broadcast(broadcast);
            self.encoder.encode(&instruction, 0)
        });
        match encoded {
            Ok(length) => self.sections.append(length),
            Err(error) => drop(self.failure.get_or_insert_with(|| format!("{code:?} {arguments:?}: {error}"))),
        }
        if let Some(bits) = constant {
            // Only one byte ever follows the displacement: an immediate, or the fourth register of a blend.
            let trailing = count == 4 || matches!(fields[count - 1], Field::I(_));
            self.sections.refer_to_constant(bits, 4 + usize::from(trailing));
        }
        global.inspect(|&global| self.sections.refer_to_global(global));
    }

    fn memory(&self, Place { base, index, scale, offset }: Place) -> MemoryOperand {
        let base = named(base.unwrap_or(RSP), Width::Qword);
        let index = index.map_or(Register::None, |index| named(index, self.width(index)));
        MemoryOperand::with_base_index_scale_displ_size(base, index, scale.into(), offset.into(), (offset != 0).into())
    }

    fn prologue(&mut self, frame: &Frame) {
        let [rax, rsp, r11] = [RAX, RSP, R11].map(|register| self.whole(register));
        frame.saved.iter().for_each(|register| self.emit(Push_r64, &[self.whole(register)]));
        let Some(bytes) = frame.bytes else { return };
        self.emit(Mov_r64_rm64, &[rax, rsp]);
        if bytes >= PROBE_BYTES {
            let again = self.sections.label();
            self.emit(Mov_r64_imm64, &[r11, Argument::Immediate((bytes / PROBE_BYTES).into())]);
            self.sections.place(again);
            self.emit(Sub_rm64_imm32, &[rsp, Argument::Immediate(PROBE_BYTES.into())]);
            self.spill(0, RAX);
            self.emit(Dec_rm64, &[r11]);
            self.sections.jump(Some(!Flags::EQUAL), again);
        }
        self.emit(Sub_rm64_imm32, &[rsp, Argument::Immediate((bytes % PROBE_BYTES).into())]);
        self.emit(And_rm64_imm8, &[rsp, Argument::Immediate((-frame::ALIGNMENT).into())]);
        self.spill(frame::SAVED_POINTER, RAX);
    }

    fn epilogue(&mut self, frame: &Frame) {
        self.emit(Xor_r32_rm32, &[Argument::Register(RAX, Width::Dword); 2]);
        self.sections.place(frame.exit);
        self.emit(VEX_Vzeroupper, &[]);
        if frame.bytes.is_some() {
            self.reload(RSP, frame::SAVED_POINTER);
        }
        for register in frame.saved.iter().collect::<Vec<_>>().into_iter().rev() {
            self.emit(Pop_r64, &[self.whole(register)]);
        }
        self.emit(Retnq, &[]);
    }

    /// A jump is short if it would reach even with every other jump long and all padding at its widest.
    fn lay_out(&mut self) -> Assembled {
        let items = self.sections.take_fragments();
        let (mut widest, mut ends) = (0, Vec::with_capacity(items.len()));
        for item in &items {
            match item {
                Fragment::Code(range) => widest += range.len(),
                Fragment::Label(label) => self.sections.labels[*label] = widest,
                Fragment::Jump(..) => widest += 6,
                Fragment::Align => widest += LOOP_ALIGNMENT - 1,
                Fragment::Pool { .. } | Fragment::Global(_) => {}
            }
            ends.push(widest);
        }
        let bounds = self.sections.labels.clone();

        let encoded = self.encoder.take_buffer();
        let mut code = Vec::with_capacity(widest + self.vector_bytes + self.sections.pool_bytes());
        let (mut relocations, mut jumps, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for (item, end) in items.iter().zip(ends) {
            match *item {
                Fragment::Code(ref range) => code.extend_from_slice(&encoded[range.clone()]),
                Fragment::Label(label) => self.sections.labels[label] = code.len(),
                Fragment::Jump(flags, label) => {
                    let short = bounds[label].abs_diff(end) <= i8::MAX as usize;
                    match (flags, short) {
                        (Some(flags), true) => code.extend([0x70 + flags.0, 0]),
                        (Some(flags), false) => code.extend([0x0f, 0x80 + flags.0, 0, 0, 0, 0]),
                        (None, true) => code.extend([0xeb, 0]),
                        (None, false) => code.extend([0xe9, 0, 0, 0, 0]),
                    }
                    jumps.push((code.len(), if short { 1 } else { 4 }, label));
                }
                Fragment::Align => pad(&mut code, LOOP_ALIGNMENT),
                Fragment::Pool { entry, back } => reads.push((code.len(), back, entry)),
                Fragment::Global(global) => {
                    let offset = code.len() as u32 - 4;
                    relocations.push(Relocation { offset, kind: Reloc::X86PCRel4, global, addend: -4 })
                }
            }
        }

        let pool = code.len().next_multiple_of(self.vector_bytes);
        let distance = |from: usize, to: usize| (to.wrapping_sub(from) as u32).to_le_bytes();
        for (from, width, label) in jumps {
            code[from - width..from].copy_from_slice(&distance(from, self.sections.labels[label])[..width]);
        }
        for (from, back, entry) in reads {
            code[from - back..][..4].copy_from_slice(&distance(from, pool + entry));
        }
        self.sections.with_pool(code, relocations, pool)
    }
}

/// Fills up to a multiple of `alignment` with as few instructions as it can, none of which does anything.
fn pad(code: &mut Vec<u8>, alignment: usize) {
    const NOPS: [&[u8]; 9] = [
        &[0x90],
        &[0x66, 0x90],
        &[0x0f, 0x1f, 0x00],
        &[0x0f, 0x1f, 0x40, 0x00],
        &[0x0f, 0x1f, 0x44, 0x00, 0x00],
        &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
        &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
        &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
        &[0x66, 0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
    ];
    let end = code.len().next_multiple_of(alignment);
    while code.len() < end {
        code.extend(NOPS[(end - code.len()).min(NOPS.len()) - 1]);
    }
}

/// An operand as the encoder takes it: a register, memory or an immediate.
#[derive(Clone, Copy, Debug)]
enum Field {
    R(Register),
    M(MemoryOperand),
    I(i64),
}

fn instruction(code: Code, fields: &[Field]) -> Result<Instruction, IcedError> {
    use Field::*;
    match *fields {
        [] => Ok(Instruction::with(code)),
        [R(a)] => Instruction::with1(code, a),
        [M(a)] => Instruction::with1(code, a),
        [R(a), R(b)] => Instruction::with2(code, a, b),
        [R(a), M(b)] => Instruction::with2(code, a, b),
        [R(a), I(b)] => Instruction::with2(code, a, b),
        [M(a), R(b)] => Instruction::with2(code, a, b),
        [M(a), I(b)] => Instruction::with2(code, a, b as i32),
        [R(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
        [R(a), R(b), M(c)] => Instruction::with3(code, a, b, c),
        [R(a), R(b), I(c)] => Instruction::with3(code, a, b, c as i32),
        [R(a), M(b), R(c)] => Instruction::with3(code, a, b, c),
        [R(a), M(b), I(c)] => Instruction::with3(code, a, b, c as i32),
        [M(a), R(b), R(c)] => Instruction::with3(code, a, b, c),
        [M(a), R(b), I(c)] => Instruction::with3(code, a, b, c as i32),
        [R(a), R(b), R(c), R(d)] => Instruction::with4(code, a, b, c, d),
        [R(a), R(b), R(c), I(d)] => Instruction::with4(code, a, b, c, d as i32),
        [R(a), R(b), M(c), R(d)] => Instruction::with4(code, a, b, c, d),
        [R(a), R(b), M(c), I(d)] => Instruction::with4(code, a, b, c, d as i32),
        _ => unreachable!("no instruction takes {fields:?}"),
    }
}
