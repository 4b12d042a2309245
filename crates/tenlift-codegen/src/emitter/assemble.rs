//! What the assemblers share. Each encodes instructions as they come. At the end it lays them out, and fills in the
//! distances to labels and constants.
//! ```text
//! top:  jne cold                   ->  prologue, and padding up to a multiple of 32 bytes
//!       cold: call r11                 top:  jne cold
//! back: vaddps ymm0, ymm0, <1.0>       back: vaddps ymm0, ymm0, [constant0];  jl top;  epilogue
//!       jl top                         cold: call r11;  jmp back;  constant0: 1.0
//! ```

use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use tenlift_core::Result;

use super::registers::{Physical, Set};
use super::steps::{Content, Flags, Indirect, Opcode, Width};
use crate::Relocation;
use crate::ir::Global;

/// Innermost loops start at a multiple of this, so that they take as few fetches as they can.
pub const LOOP_ALIGNMENT: usize = 32;
/// A frame is touched at least this often on the way down, so that it cannot step over the stack's guard page.
pub const PROBE_BYTES: i32 = 2048;

/// Encodes what the allocator asks for. None of the moves changes the flags.
pub trait Assembler {
    fn sections(&mut self) -> &mut Sections;

    fn operation(&mut self, code: Opcode, arguments: &[Argument]);

    /// Copies all of a register to another of its class.
    fn copy(&mut self, to: Physical, from: Physical);

    /// Loads all of a register from the frame.
    fn reload(&mut self, to: Physical, offset: i32);

    /// Stores all of a register in the frame.
    fn spill(&mut self, offset: i32, from: Physical);

    /// Makes a constant in a register.
    fn materialize(&mut self, to: Physical, constant: &Content);

    /// Calls the address in the convention's `callee`.
    fn call(&mut self);

    /// Puts the prologue and the epilogue around the code, and lays it out.
    fn finish(&mut self, frame: &Frame) -> Result<Assembled>;
}

/// A place in the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(u32);
entity_impl!(Label, "label");

/// An operand with its registers chosen.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    Register(Physical, Width),
    Memory(Place),
    /// One element in memory, for every lane.
    Element(Place),
    /// Memory that holds these bytes.
    Constant(&'a [u8]),
    Global(Global),
    Immediate(i64),
}

/// An address with its registers chosen.
pub type Place = Indirect<Physical>;

impl Place {
    pub fn in_frame(offset: i32) -> Place {
        Place { base: None, index: None, scale: 1, offset }
    }
}

impl Argument<'_> {
    /// The memory at `offset` in the frame.
    pub fn frame(offset: i32) -> Self {
        Argument::Memory(Place::in_frame(offset))
    }
}

/// What the prologue has to do.
pub struct Frame {
    /// The size of the frame, if one is needed.
    pub bytes: Option<i32>,
    /// The registers to preserve.
    pub saved: Set,
    /// Where the code jumps to return, with its status in the convention's `result`.
    pub exit: Label,
}

/// A finished function.
pub struct Assembled {
    pub bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
    /// Where the instructions end.
    pub end: usize,
    /// Where each constant lies after them, in order.
    pub constants: Vec<Range<usize>>,
}

impl Assembled {
    /// The name and the value of each constant, one to a line.
    pub fn describe_constants(&self) -> String {
        let line = |(number, range): (usize, &Range<usize>)| {
            format!("constant{number}: {}\n", describe(&self.bytes[range.clone()]))
        };
        self.constants.iter().enumerate().map(line).collect()
    }
}

/// The 32-bit lanes in hexadecimal, as far as it takes for them to repeat, and a lone lane as a float too.
fn describe(bits: &[u8]) -> String {
    let lanes: Vec<u32> = bits.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let period = [1, 2].into_iter().find(|&period| lanes[period..] == lanes[..lanes.len() - period]);
    match period {
        Some(1) => format!("{:#010x} ({:e})", lanes[0], f32::from_bits(lanes[0])),
        Some(_) => {
            let whole = u64::from(lanes[1]) << 32 | u64::from(lanes[0]);
            format!("{whole:#018x} ({:e})", f64::from_bits(whole))
        }
        None => lanes.iter().map(|lane| format!("{lane:#x}")).collect::<Vec<_>>().join(", "),
    }
}

/// A piece of code whose place is not yet known.
#[derive(Clone)]
pub enum Fragment {
    /// A range of the bytes that have been encoded.
    Code(Range<usize>),
    /// The instruction before reads the constant at `entry` in the pool. The field for the distance to it starts `back`
    /// bytes before here.
    Pool {
        entry: usize,
        back: usize,
    },
    /// The instructions before end in the distance to this.
    Global(Global),
    Label(Label),
    Jump(Option<Flags>, Label),
    Align,
}

/// The order of a function's code, and its constants.
#[derive(Default)]
pub struct Sections {
    /// The bytes encoded so far.
    length: usize,
    /// The section being written.
    items: Vec<Fragment>,
    /// The sections that a cold one has interrupted.
    suspended: Vec<Vec<Fragment>>,
    /// What follows the section being written.
    cold: Vec<Fragment>,
    /// The offset of each label, once the code is laid out.
    pub labels: PrimaryMap<Label, usize>,
    /// The constants, and the offset of each among them.
    pool: Vec<u8>,
    pooled: FxHashMap<Box<[u8]>, usize>,
}

impl Sections {
    /// Notes that `length` more bytes have been encoded.
    pub fn append(&mut self, length: usize) {
        let range = self.length..self.length + length;
        self.length = range.end;
        match self.items.last_mut() {
            Some(Fragment::Code(last)) if last.end == range.start => last.end = range.end,
            _ => self.items.push(Fragment::Code(range)),
        }
    }

    /// Notes that the last instruction reads `bits` from the pool, where they are aligned to their own length.
    pub fn refer_to_constant(&mut self, bits: &[u8], back: usize) {
        let entry = *self.pooled.entry(bits.into()).or_insert_with(|| {
            self.pool.resize(self.pool.len().next_multiple_of(bits.len()), 0);
            self.pool.extend(bits);
            self.pool.len() - bits.len()
        });
        self.items.push(Fragment::Pool { entry, back });
    }

    pub fn refer_to_global(&mut self, global: Global) {
        self.items.push(Fragment::Global(global));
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

    /// Starts the code that goes before all that has been written.
    pub fn begin_prologue(&mut self) {
        self.cold.splice(0..0, std::mem::take(&mut self.items));
    }

    /// Takes all the code, in its final order.
    pub fn take_fragments(&mut self) -> Vec<Fragment> {
        self.items.append(&mut self.cold);
        std::mem::take(&mut self.items)
    }

    pub fn pool_bytes(&self) -> usize {
        self.pool.len()
    }

    /// The function that has `code` at its start and the constants at `pool`.
    pub fn with_pool(&self, mut code: Vec<u8>, relocations: Vec<Relocation>, pool: usize) -> Assembled {
        let end = code.len();
        code.resize(pool, 0);
        code.extend(&self.pool);
        let mut constants: Vec<_> = self.pooled.iter().map(|(bits, at)| pool + at..pool + at + bits.len()).collect();
        constants.sort_unstable_by_key(|range| range.start);
        Assembled { bytes: code, relocations, end, constants }
    }
}
