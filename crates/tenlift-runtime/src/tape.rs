//! A plan as a flat list of instructions over one array of arguments. It holds no address, so the same tape is run in
//! this process or compiled into an object file.
//!
//! Everything that a launch needs is a slot of that array. A context fills the slots when the sizes change, and a
//! call overwrites only those that hold the caller's addresses. The slots that depend on a computed size are filled
//! whenever it is bound.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenlift_core::int::Ranges;
use tenlift_core::{DType, Int, Symbol};
use tenlift_loops::{Binding, BufferId, Step};
use tenlift_schedule::{Home, Launch, Module, Plan, buffer_bytes};

use crate::signature::Signature;

/// What a kernel takes beside its parameters.
#[derive(Clone)]
pub struct KernelNeeds {
    /// The symbols whose values follow the parameters.
    pub sizes: Vec<Symbol>,
    /// Bytes of scratch for the locals outside parallel loops.
    pub shared_scratch: Int,
    /// Bytes of scratch for each thread.
    pub thread_scratch: Int,
}

/// Each `at` is the position of the instruction's first argument, and each `to` that of an instruction.
#[derive(Clone, Copy)]
pub enum Instruction {
    Launch {
        kernel: usize,
        at: usize,
        launch: usize,
    },
    /// Its arguments are the source, the destination and the number of bytes.
    Copy {
        at: usize,
        dtype: DType,
    },
    JumpUnless {
        at: usize,
        to: usize,
    },
    Jump {
        to: usize,
    },
    /// Jumps back to the start of a loop, unless the host cancels the call.
    Repeat {
        to: usize,
    },
    /// Takes the step at this position of [`Tape::binds`]. If that binds symbols, its argument is their values' address.
    Bind {
        at: usize,
        bind: usize,
    },
    /// Makes room for the scratch of this kernel, which depends on a computed size.
    Reserve {
        kernel: usize,
    },
}

/// What a slot of the arguments holds.
#[derive(Clone, Copy)]
pub enum Argument {
    /// The address of the caller's input at this position.
    Input(usize),
    Output(usize),
    /// The address of an entry of [`Tape::constants`].
    Constant(usize),
    /// The address of a block of the arena.
    Block(usize),
    /// The value of an entry of [`Tape::ints`].
    Int(usize),
}

/// A step that binds or tests sizes.
pub struct Bind {
    pub binding: Binding,
    /// The sizes of the axes that are written after it, and before the next such step. None may be negative.
    pub extents: BTreeSet<Int>,
    /// The part of the plan that its symbols start, if it has any.
    pub part: usize,
    /// Whether it has the same outcome whenever the inputs have the same sizes.
    pub is_steady: bool,
}

/// What is worked out at the start of a part of the plan.
#[derive(Clone, Default)]
pub struct Part {
    /// Positions in [`Tape::ints`].
    pub ints: Vec<usize>,
    /// Positions in [`Tape::arguments`].
    pub slots: Vec<usize>,
    /// Positions in the signature's computed shapes.
    pub shapes: Vec<usize>,
}

/// The instructions, and how to fill their arguments.
#[derive(Default)]
pub struct Tape {
    pub instructions: Vec<Instruction>,
    pub launches: Vec<Launch>,
    pub binds: Vec<Bind>,
    pub parts: Vec<Part>,
    pub arguments: Vec<Argument>,
    /// The buffers that calls read and that never change, once each: the module's constants, and what `init` makes.
    pub constants: Vec<BufferId>,
    /// A slot of the arguments, and the position of the input whose address it takes.
    pub input_slots: Vec<(usize, usize)>,
    pub output_slots: Vec<(usize, usize)>,
    /// For each output whose shape is computed, its position and the slot that has the address of its elements.
    pub computed_outputs: Vec<(usize, usize)>,
    /// Every size that a call needs, once each. The fields below are positions in this.
    pub ints: Vec<Int>,
    pub block_bytes: Vec<usize>,
    pub output_shapes: Vec<Vec<usize>>,
    /// The shared and per-thread scratch of each kernel that the body launches, unless a computed size decides it.
    pub scratch: BTreeSet<(usize, usize)>,
    /// Every size of an axis in the arena that no step tests. None may be negative.
    pub extents: BTreeSet<usize>,
}

impl Tape {
    /// The tape of a module, given what each of its kernels needs.
    pub fn new(module: &Module, plan: &Plan, signature: &Signature, kernels: &[&KernelNeeds]) -> Tape {
        let tape = Tape { parts: vec![Part::default(); plan.parts.len()], ..Tape::default() };
        let mut writer = Writer { module, plan, kernels, tape, known: <_>::default(), constants: <_>::default() };
        writer.steps(&module.body, Guard::default());
        writer.sizes(signature);
        writer.tape
    }
}

struct Writer<'a> {
    module: &'a Module,
    plan: &'a Plan,
    kernels: &'a [&'a KernelNeeds],
    tape: Tape,
    known: FxHashMap<Int, usize>,
    constants: FxHashMap<BufferId, usize>,
}

/// The last [`Bind`] that is sure to have run before a step.
#[derive(Clone, Copy, Default)]
struct Guard {
    bind: Option<usize>,
    /// Whether that is in a branch or a loop, and whether the step is.
    is_nested: bool,
    step_is_nested: bool,
}

impl Writer<'_> {
    fn int(&mut self, value: Int) -> usize {
        *self.known.entry(value).or_insert_with_key(|value| {
            self.tape.parts[self.plan.part_of(value)].ints.push(self.tape.ints.len());
            self.tape.ints.push(value.clone());
            self.tape.ints.len() - 1
        })
    }

    fn push_int(&mut self, value: Int) {
        let (part, position) = (self.plan.part_of(&value), self.int(value));
        self.push(Argument::Int(position), part);
    }

    fn push(&mut self, argument: Argument, part: usize) {
        self.tape.parts[part].slots.push(self.tape.arguments.len());
        self.tape.arguments.push(argument);
    }

    /// Has the sizes of `written` tested: by `guard` if they are computed or only a branch needs them, and otherwise
    /// before the call.
    fn test_extents(&mut self, written: &[BufferId], guard: Guard) {
        let Writer { module, plan, .. } = *self;
        for &buffer in written {
            let is_output = matches!(plan.homes[buffer], Home::Output(_));
            for size in module.buffers[buffer].shape.iter().filter(|size| !Ranges::default().non_negative(size)) {
                match guard.bind.filter(|_| size.is_computed() || (guard.is_nested && !is_output)) {
                    Some(bind) => {
                        self.tape.binds[bind].is_steady &= !size.is_computed();
                        self.tape.binds[bind].extents.insert(size.clone());
                    }
                    None => {
                        let extent = self.int(size.clone());
                        self.tape.extents.insert(extent);
                    }
                }
            }
        }
    }

    fn push_buffer(&mut self, buffer: BufferId) {
        let (slot, plan, tape) = (self.tape.arguments.len(), self.plan, &mut self.tape);
        let (argument, part) = match plan.homes[buffer] {
            Home::Input(position) => {
                tape.input_slots.push((slot, position));
                (Argument::Input(position), 0)
            }
            Home::Output(position) => {
                tape.output_slots.push((slot, position));
                (Argument::Output(position), 0)
            }
            Home::Constant(_) | Home::Stored => {
                let position = self.constants.entry(buffer).or_insert_with(|| {
                    tape.constants.push(buffer);
                    tape.constants.len() - 1
                });
                (Argument::Constant(*position), 0)
            }
            Home::Arena(block) => (Argument::Block(block), plan.part_of(&plan.blocks[block].bytes)),
            Home::Unused => unreachable!("the plan gives a home to every buffer that a step touches"),
        };
        self.push(argument, part);
    }

    /// Adds an instruction, and returns its position.
    fn emit(&mut self, instruction: Instruction) -> usize {
        self.tape.instructions.push(instruction);
        self.tape.instructions.len() - 1
    }

    fn steps(&mut self, steps: &[Step<Launch>], mut guard: Guard) {
        for step in steps {
            let (at, inner) = (self.tape.arguments.len(), Guard { step_is_nested: true, ..guard });
            match step {
                Step::Run(launch) => {
                    let kernel = self.kernels[launch.kernel];
                    launch.buffers.iter().for_each(|&buffer| self.push_buffer(buffer));
                    kernel.sizes.iter().for_each(|symbol| self.push_int(symbol.clone().into()));
                    self.test_extents(launch.writes(), guard);
                    let scratch = [&kernel.shared_scratch, &kernel.thread_scratch];
                    if scratch.iter().any(|bytes| bytes.is_computed()) {
                        self.emit(Instruction::Reserve { kernel: launch.kernel });
                    } else {
                        let scratch = scratch.map(|bytes| self.int(bytes.clone()));
                        self.tape.scratch.insert(scratch.into());
                    }
                    self.emit(Instruction::Launch { kernel: launch.kernel, at, launch: self.tape.launches.len() });
                    self.tape.launches.push(launch.clone());
                }
                &Step::Copy { from, to } => {
                    let buffer = &self.module.buffers[to];
                    self.test_extents(&[to], guard);
                    self.push_buffer(from);
                    self.push_buffer(to);
                    self.push_int(buffer_bytes(buffer));
                    self.emit(Instruction::Copy { at, dtype: buffer.dtype });
                }
                Step::If { condition, then, otherwise } => {
                    self.push_buffer(*condition);
                    let test = self.emit(Instruction::Jump { to: 0 });
                    self.steps(then, inner);
                    let skip = self.emit(Instruction::Jump { to: 0 });
                    self.steps(otherwise, inner);
                    self.tape.instructions[test] = Instruction::JumpUnless { at, to: skip + 1 };
                    self.tape.instructions[skip] = Instruction::Jump { to: self.tape.instructions.len() };
                }
                Step::While { condition, body } => {
                    self.push_buffer(*condition);
                    let test = self.emit(Instruction::Jump { to: 0 });
                    self.steps(body, inner);
                    let repeat = self.emit(Instruction::Repeat { to: test });
                    self.tape.instructions[test] = Instruction::JumpUnless { at, to: repeat + 1 };
                }
                Step::Bind(binding) => {
                    let bind = self.tape.binds.len();
                    binding.from.into_iter().for_each(|from| self.push_buffer(from));
                    self.tape.binds.push(Bind {
                        binding: binding.clone(),
                        extents: BTreeSet::new(),
                        part: binding.symbols.first().map_or(0, |it| self.plan.part_of(&it.clone().into())),
                        is_steady: binding.symbols.is_empty() && !binding.checks.iter().any(|it| it.is_computed()),
                    });
                    self.emit(Instruction::Bind { at, bind });
                    guard = Guard { bind: Some(bind), is_nested: guard.step_is_nested, ..guard };
                }
            }
        }
    }

    fn sizes(&mut self, signature: &Signature) {
        let Writer { module, plan, .. } = *self;
        self.tape.block_bytes = plan.blocks.iter().map(|block| self.int(block.bytes.clone())).collect();
        for (position, &output) in module.outputs.iter().enumerate() {
            let sizes = &module.buffers[output].shape[..signature.output_types[position].rank()];
            let shape: Vec<usize> = sizes.iter().map(|size| self.int(size.clone())).collect();
            self.tape.output_shapes.push(shape);
            if let Home::Arena(_) = plan.homes[output] {
                self.tape.computed_outputs.push((position, self.tape.arguments.len()));
                self.push_buffer(output);
            }
        }
        for (position, shape) in signature.computed_shapes.iter().enumerate() {
            self.tape.parts[shape.iter().map(|size| plan.part_of(size)).max().unwrap_or(0)].shapes.push(position);
        }
    }
}
