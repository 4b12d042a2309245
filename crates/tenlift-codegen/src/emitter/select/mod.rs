//! Picks instructions, with as many virtual registers as they like. A load, a negation or a comparison is folded
//! into the instruction that uses it where it can be.
//! ```text
//! a = load [p + 32]   ->  vaddps c, b, [p + 32]
//! c = add a, b
//! ```
//! Blocks are read from the end. So when the load is reached, no user has asked for `a`, and nothing is emitted for it.

mod control;
mod memory;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenlift_core::{Result, ensure};

use super::InstructionSet;
use super::steps::{Class, Content, Freedom, MachineOp, MachineStep, Opcode, Operand, Selected, Virtual, Width, frame};
use crate::ir::{Block, Conversion, Extent, Function, Inst, Slot, Type, Value};

/// The most stack that a function's slots may take, which keeps every offset in the frame within 32 bits.
const MAX_SLOT_BYTES: i64 = 1 << 28;

/// The instructions for a legalised function.
pub(super) fn select(function: &Function, set: &InstructionSet) -> Result<Selected> {
    let mut end = i64::from(frame::SLOTS) * function.target.vector_bytes as i64;
    let mut slots = PrimaryMap::new();
    for &bytes in function.slots.values() {
        slots.push(end as i32);
        end += i64::from(bytes).max(1);
        end = (end as u64).next_multiple_of(frame::ALIGNMENT as u64) as i64;
        ensure!(end <= MAX_SLOT_BYTES, Limit, "{} needs more than {MAX_SLOT_BYTES} bytes of stack", function.name);
    }
    let mut selector = Selector {
        function,
        set,
        slots,
        facts: SecondaryMap::with_capacity(function.nodes.len()),
        current: ValueFacts::default(),
        registers: PrimaryMap::with_capacity(function.nodes.len()),
        constants: FxHashMap::default(),
        steps: Vec::with_capacity(function.nodes.len()),
    };
    selector.survey(Function::BODY, &mut 0);
    selector.block(Function::BODY);
    selector.steps.reverse();
    let parameters = function[Function::BODY].parameters.iter().map(|&value| selector.register(value)).collect();
    let Selector { registers, steps, .. } = selector;
    Ok(Selected { target: function.target, registers, parameters, steps, frame_bytes: end as i32 })
}

/// What is known about a value.
#[derive(Clone, Copy, Default)]
pub struct ValueFacts {
    pub uses: u32,
    block: PackedOption<Block>,
    /// Two instructions have the same epoch if nothing between them writes memory or branches.
    epoch: u32,
    /// How many loads of the block before it are broadcasts.
    pub broadcasts_before: u32,
    /// Set once something has asked for the value in a register.
    pub register: PackedOption<Virtual>,
    /// For a vector of 16-bit numbers, set once something has asked for them side by side.
    pub packed: PackedOption<Virtual>,
    /// Set once something has asked for the value in a mask register.
    pub mask: PackedOption<Virtual>,
}

impl ValueFacts {
    fn is_wanted(&self) -> bool {
        self.register.is_some() || self.packed.is_some() || self.mask.is_some()
    }
}

pub struct Selector<'a> {
    pub function: &'a Function,
    set: &'a InstructionSet,
    /// The offset of each slot in the frame.
    slots: PrimaryMap<Slot, i32>,
    pub facts: SecondaryMap<Value, ValueFacts>,
    /// The facts of the instruction being selected.
    pub current: ValueFacts,
    registers: PrimaryMap<Virtual, Content>,
    constants: FxHashMap<Content, Virtual>,
    /// Last step first, since blocks are read backwards.
    steps: Vec<MachineStep>,
}

impl<'a> Selector<'a> {
    fn survey(&mut self, block: Block, epoch: &mut u32) {
        let function = self.function;
        let mut broadcasts = 0;
        for &value in &function[block].body {
            let inst = &function[value];
            self.facts[value].broadcasts_before = broadcasts;
            broadcasts += u32::from(matches!(inst, Inst::Load { extent: Extent::Broadcast, .. }));
            (self.facts[value].block, self.facts[value].epoch) = (block.into(), *epoch);
            if self.origin(value) == value {
                inst.for_each_operand(|operand| self.count_use(operand));
            }
            *epoch += u32::from(inst.has_effect());
            for inner in inst.blocks() {
                *epoch += 1;
                self.survey(inner, epoch);
                *epoch += 1;
            }
        }
        function[block].yields.iter().for_each(|&value| self.count_use(value));
    }

    fn count_use(&mut self, value: Value) {
        let origin = self.origin(value);
        self.facts[origin].uses += 1;
    }

    /// The value whose register `value` shares, since it only reads the same bits another way.
    pub fn origin(&self, mut value: Value) -> Value {
        loop {
            let ty = self.function.ty(value);
            value = match self.function[value] {
                Inst::Convert(Conversion::Bitcast, source) if ty.is_vector() => source,
                Inst::Convert(Conversion::Wrap, source) => source,
                Inst::Extract(source, 0) if ty.is_float() => source,
                _ => return value,
            };
        }
    }

    fn block(&mut self, block: Block) {
        let function = self.function;
        for &value in function[block].body.iter().rev() {
            self.current = self.facts[value];
            let inst = &function[value];
            match inst {
                Inst::Loop { .. } => self.counted_loop(value),
                Inst::If { .. } => self.branch(value),
                _ if inst.has_effect() || self.current.is_wanted() => self.group(|this| this.instruction(value)),
                _ => {}
            }
        }
    }

    /// Lets `emit` write a few steps in the order in which they run, and then reverses them like the rest.
    fn group(&mut self, emit: impl FnOnce(&mut Self)) {
        let start = self.steps.len();
        emit(self);
        self.steps[start..].reverse();
    }

    fn instruction(&mut self, value: Value) {
        match self.function[value] {
            Inst::Call(function, ref arguments) => {
                let (function, result) = (self.register(function), self.current.register.expand());
                let arguments = arguments.iter().map(|&argument| self.register(argument)).collect();
                self.steps.push(MachineStep::Call { function, arguments, result });
            }
            Inst::Return(status) => {
                let status = self.register(status);
                self.steps.push(MachineStep::Return(status));
            }
            _ => (self.set.select)(self, value),
        }
    }

    /// The register that holds `value`, which must now be computed.
    pub fn register(&mut self, value: Value) -> Virtual {
        let value = self.origin(value);
        if let Some(register) = self.facts[value].register.expand() {
            return register;
        }
        let ty = self.function.ty(value);
        let register = match self.function[value] {
            Inst::Constant(bits) if in_general_register(ty) => self.constant(Content::Integer(ty.lane.signed(bits))),
            Inst::Constant(bits) => self.lanes(ty.lane.bytes(), |_| bits),
            Inst::Lanes(ref lanes) => self.lanes(ty.lane.bytes(), |lane| lanes[lane]),
            Inst::SlotAddress(slot) => self.constant(Content::Frame(self.slots[slot])),
            Inst::GlobalAddress(global) => self.constant(Content::Address(global)),
            _ if in_general_register(ty) => self.new_general(),
            _ => self.new_vector(),
        };
        self.facts[value].register = register.into();
        register
    }

    pub fn new_general(&mut self) -> Virtual {
        self.registers.push(Content::Variable(Class::General))
    }

    pub fn new_vector(&mut self) -> Virtual {
        self.registers.push(Content::Variable(Class::Vector))
    }

    pub fn new_mask(&mut self) -> Virtual {
        self.registers.push(Content::Variable(Class::Mask))
    }

    /// The register for the [`ValueFacts::packed`] form of `value`, which must now be computed.
    pub fn packed(&mut self, value: Value) -> Virtual {
        let packed = self.facts[value].packed.expand().unwrap_or_else(|| self.new_vector());
        self.facts[value].packed = packed.into();
        packed
    }

    pub fn constant(&mut self, content: Content) -> Virtual {
        *self.constants.entry(content).or_insert_with_key(|content| self.registers.push(content.clone()))
    }

    /// A constant vector with lanes `width` bytes wide.
    pub fn lanes(&mut self, width: usize, lane: impl Fn(usize) -> u64) -> Virtual {
        let mut bits = vec![0; self.function.target.vector_bytes];
        for (position, bytes) in bits.chunks_mut(width).enumerate() {
            bytes.copy_from_slice(&lane(position).to_le_bytes()[..width]);
        }
        self.constant(Content::Bits(bits.into()))
    }

    /// The instruction of `value` if it is in the block being selected, so that redoing it here adds no work to a loop.
    pub fn in_this_block(&self, value: Value) -> Option<&'a Inst> {
        (self.facts[value].block == self.current.block).then(|| &self.function[value])
    }

    /// As `in_this_block`, if nothing else uses the value.
    pub fn used_only_here(&self, value: Value) -> Option<&'a Inst> {
        self.in_this_block(value).filter(|_| self.facts[value].uses == 1)
    }

    pub fn read(&mut self, value: Value) -> Operand {
        Operand::Read(self.register(value), width(self.function.ty(value)))
    }

    /// `value` as an operand that may be in memory, without folding a load.
    pub fn any(&mut self, value: Value) -> Operand {
        Operand::Any(self.register(value), width(self.function.ty(value)))
    }

    pub fn push(&mut self, step: MachineStep) {
        self.steps.push(step);
    }

    pub fn emit(&mut self, code: impl Into<Opcode>, operands: &[Operand]) {
        self.emit_as(Freedom::Plain, code, operands);
    }

    pub fn emit_as(&mut self, form: Freedom, code: impl Into<Opcode>, operands: &[Operand]) {
        let (code, operands) = (code.into(), SmallVec::from_slice(operands));
        self.steps.push(MachineStep::Operation(MachineOp { code, form, operands }));
    }

    /// An instruction that writes `result`, and reads `sources`.
    pub fn define(&mut self, result: Virtual, width: Width, code: impl Into<Opcode>, sources: &[Operand]) {
        let operands = [Operand::Write(result, width)].into_iter().chain(sources.iter().copied()).collect();
        self.steps.push(MachineStep::Operation(MachineOp { code: code.into(), form: Freedom::Plain, operands }));
    }

    /// An instruction that writes a new vector register.
    pub fn temporary(&mut self, width: Width, code: impl Into<Opcode>, sources: &[Operand]) -> Virtual {
        let result = self.new_vector();
        self.define(result, width, code, sources);
        result
    }
}

pub fn in_general_register(ty: Type) -> bool {
    !ty.is_vector() && !ty.is_float()
}

pub fn width(ty: Type) -> Width {
    match ty {
        Type::I32 => Width::Dword,
        Type::I64 => Width::Qword,
        _ => Width::vector(ty.bytes()),
    }
}

/// `narrow` if the lanes of `ty` have 32 bits, and else `wide`.
pub fn by_width<T>(ty: Type, narrow: T, wide: T) -> T {
    if ty.lane.bytes() == 4 { narrow } else { wide }
}
