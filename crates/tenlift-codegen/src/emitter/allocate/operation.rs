//! Gives one instruction its registers, choosing among its forms so that it overwrites a value that is dying.

use iced_x86::Code;
use smallvec::SmallVec;

use super::Allocator;
use super::moves::Location;
use crate::emitter::assemble::{Argument, Place};
use crate::emitter::registers::{Physical, Set};
use crate::emitter::steps::{Class, Content, Freedom, Indirect, MachineOp, Operand, Virtual};

/// A vector in memory is loaded into a register if it is read this many times within `RUN_STEPS` steps.
const RUN_READS: usize = 3;
const RUN_STEPS: u32 = 8;

type Operands = SmallVec<[Operand; 4]>;

impl<'a> Allocator<'a> {
    pub(super) fn operation(&mut self, operation: &MachineOp) {
        let mut operands = operation.operands.clone();
        self.preload(&operands);
        let code = match operation.form {
            Freedom::Plain => operation.code,
            Freedom::Commutative => {
                self.commute(&mut operands);
                operation.code
            }
            Freedom::MulAdd(codes) => self.arrange_mul_add(&mut operands, codes).into(),
        };

        let mut sources: SmallVec<[(Virtual, bool); 6]> = SmallVec::new();
        for operand in &operands {
            operand.for_each_read(|value, from_memory| {
                // An integer constant has no place in memory, so it needs a register even where memory would do.
                let immediate = matches!(operand, Operand::Any(..))
                    && self.class(value) == Class::General
                    && self.is_constant(value);
                sources.push((value, !from_memory || immediate));
            });
        }
        self.lock(&operands);
        for &(value, needs_register) in &sources {
            if needs_register && self.register_of(value).is_none() {
                let register = self.load(value, value);
                self.put(register, value, true);
            }
        }

        let mut arguments: SmallVec<[Argument; 4]> = operands.iter().map(|&operand| self.source(operand)).collect();
        let mut results: SmallVec<[(Physical, Virtual); 2]> = SmallVec::new();
        for (operand, argument) in operands.iter().zip(&mut arguments) {
            let (register, result, width) = match *operand {
                Operand::Update { result, source, width, apart } => {
                    (self.dying(source).filter(|_| !apart).unwrap_or_else(|| self.load(result, source)), result, width)
                }
                Operand::Write(result, width) => {
                    let dying = sources.iter().filter_map(|&(value, _)| self.dying(value)).collect();
                    (self.destination(result, dying), result, width)
                }
                _ => continue,
            };
            *argument = Argument::Register(register, width);
            results.push((register, result));
        }
        self.assembler.operation(code, &arguments);
        results.into_iter().for_each(|(register, result)| self.put(register, result, false));
    }

    /// Keeps the values that `operands` read in the registers that they are in.
    fn lock(&mut self, operands: &Operands) {
        for operand in operands {
            operand.for_each_read(|value, _| self.locked = self.locked | self.register_of(value).into_iter().collect());
        }
    }

    /// Loads the vectors that would otherwise be read from memory several times in a row, as the coefficients of
    /// interleaved polynomials are. A core has no more load ports than multipliers, so loads would set the pace.
    fn preload(&mut self, operands: &Operands) {
        for operand in operands {
            if let Operand::Any(value, _) = *operand
                && self.class(value) == Class::Vector
                && self.register_of(value).is_none()
                && self
                    .liveness
                    .remaining(value)
                    .get(RUN_READS - 2)
                    .is_some_and(|&read| read - self.position <= RUN_STEPS)
            {
                self.lock(operands);
                let register = self.load(value, value);
                self.put(register, value, true);
            }
        }
    }

    /// Copies `source` to a register that suits `value`, and locks it.
    fn load(&mut self, value: Virtual, source: Virtual) -> Physical {
        let register = self.acquire(value);
        self.transfer(Location::Register(register), self.place_of(source));
        self.locked = self.locked.with(register, true);
        register
    }

    /// The register of `value`, if this is its last read.
    fn dying(&self, value: Virtual) -> Option<Physical> {
        self.register_of(value).filter(|_| !self.is_alive(value))
    }

    /// The register for a result that may overwrite any of `dying`.
    fn destination(&mut self, result: Virtual, dying: Set) -> Physical {
        dying.iter().for_each(|register| self.state.clear(register));
        self.locked = self.locked - dying;
        let free = self.free(self.class(result));
        let preferred = self.preferred(result).filter(|&register| free.has(register));
        // In `sum = (sum + a) + b`, the first addition had best stay in the register that the loop keeps `sum` in.
        preferred.or((dying & free & self.carried()).cheapest()).unwrap_or_else(|| self.acquire(result))
    }

    /// The argument for an operand that is only read. Those that are written get a stand-in.
    fn source(&self, operand: Operand) -> Argument<'a> {
        let register = |value| self.register_of(value).expect("the value has been loaded");
        let place = |Indirect { base, index, scale, offset }| {
            let scale = if index.is_some() { scale } else { 1 };
            Place { base: base.map(register), index: index.map(register), scale, offset }
        };
        match operand {
            Operand::Read(value, width) => Argument::Register(register(value), width),
            Operand::Any(value, width) => match (self.place_of(value), &self.selected.registers[value]) {
                (Location::Frame(offset, _), _) => Argument::frame(offset),
                (Location::Constant(_), Content::Bits(bits)) => Argument::Constant(bits),
                _ => Argument::Register(register(value), width),
            },
            Operand::Memory(memory) => Argument::Memory(place(memory)),
            Operand::Element(memory) => Argument::Element(place(memory)),
            Operand::Immediate(value) => Argument::Immediate(value.into()),
            Operand::Fixed(register, width) => Argument::Register(register, width),
            Operand::Write(..) | Operand::Update { .. } => Argument::Immediate(0),
        }
    }

    /// How good it would be for `result` to overwrite `source`.
    fn merit(&self, result: Virtual, source: Virtual) -> u8 {
        match self.dying(source) {
            Some(register) if self.preferred(result) == Some(register) => 4,
            Some(register) if self.carried().has(register) => 3,
            Some(_) => 2,
            // A value that must be loaded anyway can be loaded into the result.
            None => u8::from(self.register_of(source).is_none()),
        }
    }

    fn commute(&self, operands: &mut Operands) {
        match operands.as_mut_slice() {
            [_, Operand::Read(a, _), Operand::Any(b, _)]
                if self.register_of(*a).is_none() && (self.register_of(*b).is_some() || self.is_constant(*a)) =>
            {
                std::mem::swap(a, b)
            }
            [Operand::Update { result, source: a, .. }, Operand::Any(b, _)]
                if self.merit(*result, *b) > self.merit(*result, *a) =>
            {
                std::mem::swap(a, b)
            }
            _ => {}
        }
    }

    /// Any of the three operands can be the one overwritten, and either of the others can be in memory.
    fn arrange_mul_add(&self, operands: &mut Operands, codes: [Code; 3]) -> Code {
        const ADDEND: usize = 3;
        let Operand::Write(result, width) = operands[0] else { unreachable!("the result comes first") };
        let value = |position: usize| if let Operand::Any(value, _) = operands[position] { Some(value) } else { None };
        // The addend, being last, wins a tie.
        let (overwritten, source) = (1..=ADDEND)
            .filter_map(|position| Some((position, value(position)?)))
            .max_by_key(|&(_, source)| self.merit(result, source))
            .expect("at most one operand is in memory");
        let others = [[2, 3], [1, 3], [1, 2]][overwritten - 1];
        let urge = |position| value(position).map_or(2, |value| u8::from(self.register_of(value).is_none()));
        let [middle, last] = if urge(others[0]) > urge(others[1]) { [others[1], others[0]] } else { others };
        let read = Operand::Read(value(middle).expect("an operand in memory goes last"), width);
        *operands =
            SmallVec::from_slice(&[Operand::Update { result, source, width, apart: false }, read, operands[last]]);
        match (middle, last) {
            (ADDEND, _) => codes[0],
            (_, ADDEND) => codes[1],
            _ => codes[2],
        }
    }
}
