//! Encodes instructions as they come. At the end it lays them out, and fills in the distances to labels and constants.
//! ```text
//! top:  jne cold                   ->  prologue, and padding up to a multiple of 32 bytes
//!       cold: call r11                 top:  jne cold
//! back: vaddps ymm0, ymm0, <1.0>       back: vaddps ymm0, ymm0, [constant0];  jl top;  epilogue
//!       jl top                         cold: call r11;  jmp back;  constant0: 1.0
//! ```

use std::ops::Range;

use cranelift_codegen::binemit::Reloc;
use cranelift_entity::{PrimaryMap, entity_impl};
use iced_x86::Code::{self, *};
use iced_x86::{Encoder, IcedError, Instruction, MemoryOperand, Register};
use rustc_hash::FxHashMap;
use tenlift_core::{Result, error};

use super::registers::Set;
use super::steps::{Flags, Width, frame};
use crate::Relocation;
use crate::ir::Global;

/// Innermost loops start at a multiple of this, so that they take as few fetches as they can.
const LOOP_ALIGNMENT: usize = 32;
/// A frame is touched at least this often on the way down, so that it cannot step over the stack's guard page.
const PROBE_BYTES: i32 = 2048;

/// A place in the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(u32);
entity_impl!(Label, "label");

/// An operand with its registers chosen.
#[derive(Clone, Copy, Debug)]
pub enum Argument {
    Register(Register),
    Memory {
        base: Register,
        index: Register,
        scale: u8,
        offset: i32,
    },
    /// This many bytes into the constants after the code.
    Pool(usize),
    Global(Global),
    Immediate(i64),
}

impl Argument {
    /// The memory at `offset` in the frame.
    pub fn frame(offset: i32) -> Argument {
        Argument::Memory { base: Register::RSP, index: Register::None, scale: 1, offset }
    }
}

/// What the prologue has to do.
pub struct Frame {
    /// The size of the frame, if one is needed.
    pub bytes: Option<i32>,
    /// The registers to preserve.
    pub saved: Set,
    /// Where the code jumps to return, with its status in `eax`.
    pub exit: Label,
}

/// A finished function.
pub struct Assembled {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// Where the instructions end. The constants start at the next multiple of a vector's width.
    pub end: usize,
}

#[derive(Clone)]
enum Fragment {
    /// A range of the encoder's buffer.
    Code(Range<usize>),
    /// The last instruction reads this constant. Its displacement starts `back` bytes before its end.
    Pool {
        entry: usize,
        back: usize,
    },
    /// The last instruction ends in a displacement to this.
    Global(Global),
    Label(Label),
    Jump(Option<Flags>, Label),
    Align,
}

pub struct Assembler {
    encoder: Encoder,
    /// The bytes encoded so far.
    length: usize,
    /// The section being written.
    items: Vec<Fragment>,
    /// The sections that a cold one has interrupted.
    suspended: Vec<Vec<Fragment>>,
    cold: Vec<Fragment>,
    /// The offset of each label, once the code is laid out.
    labels: PrimaryMap<Label, usize>,
    vector_bytes: usize,
    /// The constants, and the offset of each among them.
    pool: Vec<u8>,
    pooled: FxHashMap<Box<[u8]>, usize>,
    /// The first instruction that could not be encoded.
    failure: Option<String>,
}

impl Assembler {
    pub fn new(vector_bytes: usize) -> Assembler {
        Assembler {
            encoder: Encoder::new(64),
            length: 0,
            items: Vec::new(),
            suspended: Vec::new(),
            cold: Vec::new(),
            labels: PrimaryMap::new(),
            vector_bytes,
            pool: Vec::new(),
            pooled: FxHashMap::default(),
            failure: None,
        }
    }

    pub fn emit(&mut self, code: Code, arguments: &[Argument]) {
        match instruction(code, arguments).and_then(|instruction| self.encoder.encode(&instruction, 0)) {
            Ok(length) => self.append(length),
            Err(error) => drop(self.failure.get_or_insert_with(|| format!("{code:?} {arguments:?}: {error}"))),
        }
        for argument in arguments {
            match *argument {
                Argument::Pool(entry) => {
                    // Only one byte ever follows the displacement: an immediate, or the fourth register of a blend.
                    let trailing = arguments.len() == 4 || matches!(arguments.last(), Some(Argument::Immediate(_)));
                    self.items.push(Fragment::Pool { entry, back: 4 + usize::from(trailing) });
                }
                Argument::Global(global) => self.items.push(Fragment::Global(global)),
                _ => {}
            }
        }
    }

    fn append(&mut self, length: usize) {
        let range = self.length..self.length + length;
        self.length = range.end;
        match self.items.last_mut() {
            Some(Fragment::Code(last)) if last.end == range.start => last.end = range.end,
            _ => self.items.push(Fragment::Code(range)),
        }
    }

    /// Memory that holds the vector `bits`.
    pub fn constant(&mut self, bits: &[u8]) -> Argument {
        Argument::Pool(*self.pooled.entry(bits.into()).or_insert_with(|| {
            self.pool.extend(bits);
            self.pool.len() - bits.len()
        }))
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0)
    }

    pub fn place(&mut self, label: Label) {
        // A branch whose second side turned out empty need not jump over it.
        let labels = self.items.iter().rev().take(2).take_while(|item| matches!(item, Fragment::Label(_))).count();
        if let Some(last) = self.items.len().checked_sub(labels + 1)
            && matches!(self.items[last], Fragment::Jump(None, target) if target == label)
        {
            self.items.remove(last);
        }
        self.items.push(Fragment::Label(label));
    }

    pub fn jump(&mut self, flags: Option<Flags>, label: Label) {
        self.items.push(Fragment::Jump(flags, label));
    }

    /// Aligns the start of a loop, unless it is cold.
    pub fn align(&mut self) {
        if self.suspended.is_empty() {
            self.items.push(Fragment::Align);
        }
    }

    /// Starts code that goes after all the hot code.
    pub fn begin_cold(&mut self) {
        self.suspended.push(std::mem::take(&mut self.items));
    }

    /// Ends cold code, with a jump back to `resume` if it reaches its end.
    pub fn end_cold(&mut self, resume: Option<Label>) {
        self.items.extend(resume.map(|label| Fragment::Jump(None, label)));
        self.cold.append(&mut self.items);
        self.items = self.suspended.pop().expect("cold code has begun");
    }

    pub fn finish(mut self, frame: &Frame) -> Result<Assembled> {
        self.epilogue(frame);
        let body = std::mem::take(&mut self.items);
        self.prologue(frame);
        let mut items = std::mem::take(&mut self.items);
        items.extend(body);
        items.append(&mut self.cold);
        match self.failure.take() {
            Some(failure) => Err(error!(Internal, "cannot encode {failure}")),
            None => Ok(self.lay_out(&items)),
        }
    }

    fn prologue(&mut self, frame: &Frame) {
        let [rax, rsp, r11] = [Register::RAX, Register::RSP, Register::R11].map(Argument::Register);
        frame
            .saved
            .iter()
            .for_each(|register| self.emit(Push_r64, &[Argument::Register(register.named(Width::Qword))]));
        let Some(bytes) = frame.bytes else { return };
        self.emit(Mov_r64_rm64, &[rax, rsp]);
        if bytes >= PROBE_BYTES {
            let again = self.label();
            self.emit(Mov_r64_imm64, &[r11, Argument::Immediate((bytes / PROBE_BYTES).into())]);
            self.place(again);
            self.emit(Sub_rm64_imm32, &[rsp, Argument::Immediate(PROBE_BYTES.into())]);
            self.emit(Mov_rm64_r64, &[Argument::frame(0), rax]);
            self.emit(Dec_rm64, &[r11]);
            self.jump(Some(!Flags::EQUAL), again);
        }
        self.emit(Sub_rm64_imm32, &[rsp, Argument::Immediate((bytes % PROBE_BYTES).into())]);
        self.emit(And_rm64_imm8, &[rsp, Argument::Immediate((-frame::ALIGNMENT).into())]);
        self.emit(Mov_rm64_r64, &[Argument::frame(frame::SAVED_POINTER), rax]);
    }

    fn epilogue(&mut self, frame: &Frame) {
        self.emit(Xor_r32_rm32, &[Argument::Register(Register::EAX); 2]);
        self.place(frame.exit);
        self.emit(VEX_Vzeroupper, &[]);
        if frame.bytes.is_some() {
            self.emit(Mov_r64_rm64, &[Argument::Register(Register::RSP), Argument::frame(frame::SAVED_POINTER)]);
        }
        for register in frame.saved.iter().collect::<Vec<_>>().into_iter().rev() {
            self.emit(Pop_r64, &[Argument::Register(register.named(Width::Qword))]);
        }
        self.emit(Retnq, &[]);
    }

    /// A jump is short if it would reach even with every other jump long and all padding at its widest.
    fn lay_out(mut self, items: &[Fragment]) -> Assembled {
        let (mut widest, mut ends) = (0, Vec::with_capacity(items.len()));
        for item in items {
            match item {
                Fragment::Code(range) => widest += range.len(),
                Fragment::Label(label) => self.labels[*label] = widest,
                Fragment::Jump(..) => widest += 6,
                Fragment::Align => widest += LOOP_ALIGNMENT - 1,
                Fragment::Pool { .. } | Fragment::Global(_) => {}
            }
            ends.push(widest);
        }
        let bounds = self.labels.clone();

        let encoded = self.encoder.take_buffer();
        let mut code = Vec::with_capacity(widest + self.vector_bytes + self.pool.len());
        let (mut relocations, mut jumps, mut reads) = (Vec::new(), Vec::new(), Vec::new());
        for (item, end) in items.iter().zip(ends) {
            match *item {
                Fragment::Code(ref range) => code.extend_from_slice(&encoded[range.clone()]),
                Fragment::Label(label) => self.labels[label] = code.len(),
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

        let (end, pool) = (code.len(), code.len().next_multiple_of(self.vector_bytes));
        let distance = |from: usize, to: usize| (to.wrapping_sub(from) as u32).to_le_bytes();
        for (from, width, label) in jumps {
            code[from - width..from].copy_from_slice(&distance(from, self.labels[label])[..width]);
        }
        for (from, back, entry) in reads {
            code[from - back..][..4].copy_from_slice(&distance(from, pool + entry));
        }
        code.resize(pool, 0);
        code.extend(self.pool);
        Assembled { bytes: code, relocations, end }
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

fn instruction(code: Code, arguments: &[Argument]) -> Result<Instruction, IcedError> {
    #[derive(Clone, Copy)]
    enum Kind {
        R(Register),
        M(MemoryOperand),
        I(i64),
    }
    use Kind::*;
    let mut kinds = [I(0); 4];
    for (kind, argument) in kinds.iter_mut().zip(arguments) {
        *kind = match *argument {
            Argument::Register(register) => R(register),
            Argument::Memory { base, index, scale, offset } => {
                let size = (offset != 0).into();
                M(MemoryOperand::with_base_index_scale_displ_size(base, index, scale.into(), offset.into(), size))
            }
            Argument::Pool(_) | Argument::Global(_) => M(MemoryOperand::with_base_displ(Register::RIP, 0)),
            Argument::Immediate(value) => I(value),
        };
    }
    match kinds[..arguments.len()] {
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
        _ => unreachable!("no instruction takes {arguments:?}"),
    }
}
