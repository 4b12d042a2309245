//! Lowers scheduled loop nests to the vector IR, in one walk that writes each instruction where it belongs.
//!
//! Under `Vector` and `Interleaved` loops a statement runs for several [instances](Instance) at once: one for each
//! register and each interleaved iteration. Values are remembered under just the loops that they depend on, so
//! instances share whatever they have in common, and a register tile needs no rule of its own.

mod access;
mod arithmetic;
mod calls;
mod cast;
mod expr;
mod index;
mod locals;
mod loops;
mod nearby;
mod pack;
mod stmt;
mod survey;
mod transpose;

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenlift_core::{Int, Result, Symbol, Target, Var};
use tenlift_loops::{BufferId, Kernel, Tables};

use crate::ir::{Address, Builder, Extent, Function, Storage, Type, Value};
use access::Access;
use expr::Memo;
use index::Polynomial;
use locals::{Home, Layout, Partial, Scratch};
use pack::Pack;
use survey::Survey;

/// A kernel in the vector IR.
pub(crate) struct Lowered {
    /// The entry, and then a task for each parallel loop.
    pub functions: Vec<Function>,
    /// The position of the function that holds each loop.
    pub loops: Vec<(Var, usize)>,
    pub shared_scratch: Int,
    pub thread_scratch: Int,
}

/// Lowers a valid kernel.
pub(crate) fn lower(kernel: &Kernel, target: &Target) -> Result<Lowered> {
    let survey = Survey::new(kernel, target)?;
    let mut shared = Shared::default();
    // Locals are taken to fit in registers until an access shows otherwise, which calls for another attempt.
    loop {
        let mut entry = Lowering::new(&survey, &mut shared, kernel.name.clone(), 2);
        let (services, arguments) = (entry.builder.parameter(0), entry.builder.parameter(1));
        let scratch = entry.word(services, std::mem::offset_of!(tenlift_core::abi::Services, scratch));
        entry.bind_arguments(arguments, scratch, scratch);
        entry.block(&kernel.body)?;
        let (function, shared_scratch) = entry.finish();
        if !shared.retry {
            let mut loops: Vec<_> = shared.loops.into_iter().collect();
            loops.sort_unstable();
            let functions = [function].into_iter().chain(shared.tasks).collect();
            return Ok(Lowered { functions, loops, shared_scratch, thread_scratch: shared.thread_scratch });
        }
        shared = Shared { layouts: shared.layouts, ..Shared::default() };
    }
}

/// What the functions of a kernel have in common.
#[derive(Default)]
struct Shared {
    tasks: Vec<Function>,
    loops: FxHashMap<Var, usize>,
    thread_scratch: Int,
    /// The locals that are not kept as they would be by default.
    layouts: FxHashMap<BufferId, Layout>,
    /// Whether a layout has changed, so that the code written so far is of no use.
    retry: bool,
    /// By the address of the indices, which stay where they are in the kernel.
    accesses: FxHashMap<*const Int, Rc<Access>>,
    non_negative: FxHashMap<Int, bool>,
    steps: usize,
}

/// One of the runs of a statement that go in lockstep.
#[derive(Clone, Copy, Default)]
struct Instance {
    /// A byte for each [`Level`]: which register of a `Vector` loop, or which iteration of an `Interleaved` one.
    key: u64,
    /// A scalar mask that is clear if this instance is not to run.
    guard: Option<Value>,
    /// The lanes that conditions leave running.
    mask: Option<Pack>,
}

impl Instance {
    fn digit(self, level: usize) -> usize {
        usize::from(self.key.to_le_bytes()[level])
    }

    fn with_digit(self, level: usize, digit: usize) -> Instance {
        Instance { key: self.key & !level_bits(level) | (digit as u64) << (8 * level), ..self }
    }

    fn is_predicated(self) -> bool {
        self.guard.is_some() || self.mask.is_some()
    }
}

/// The part of an [`Instance::key`] that belongs to `level`.
fn level_bits(level: usize) -> u64 {
    0xff << (8 * level)
}

/// A `Vector` or `Interleaved` loop that is open.
struct Level {
    var: Var,
    /// The instances that the block being written has.
    copies: usize,
    /// The instances that a full block has.
    capacity: usize,
}

/// The `Vector` loop that is open.
#[derive(Clone, Copy)]
struct VectorLoop<'k> {
    var: Var,
    begin: &'k Int,
    level: usize,
    /// The lanes in use in the block's last register: at least one, and at most all.
    last_count: Value,
}

/// The value of a loop variable: `start`, and for a lockstep loop the digit at a level times a step.
#[derive(Clone)]
struct Binding {
    start: Polynomial,
    lockstep: Option<(usize, i64)>,
}

/// The state of one function's lowering.
struct Lowering<'k> {
    tables: &'k Tables,
    survey: &'k Survey<'k>,
    shared: &'k mut Shared,
    builder: Builder,
    /// The position of this function among the kernel's.
    position: usize,
    arguments: Value,
    shared_scratch: Value,
    scratch: Scratch,
    sizes: FxHashMap<Symbol, Value>,
    bindings: FxHashMap<Var, Binding>,
    homes: FxHashMap<BufferId, Home>,
    /// The present values of the locals in registers, and of partial results.
    cells: Vec<Pack>,
    partials: Vec<Partial<'k>>,
    memo: Memo,
    /// For a scalar that was loaded in a `Vector` loop, the same load into every lane. The unused one is dead code.
    broadcasts: FxHashMap<Value, Value>,
    levels: Vec<Level>,
    vector: Option<VectorLoop<'k>>,
    /// The iterations in one instance of the `Vector` loop: as many as a register has lanes of 32 or of 64 bits.
    lanes: usize,
    active: Vec<Instance>,
    /// How many conditions that may differ between instances stand around the code being written.
    divergence: usize,
    /// How many remainders of loops stand around the code being written.
    remainders: usize,
}

impl<'k> Lowering<'k> {
    fn new(survey: &'k Survey<'k>, shared: &'k mut Shared, name: String, parameters: usize) -> Self {
        let builder = Builder::new(name, parameters, survey.target);
        let unbound = builder.parameter(0);
        Lowering {
            tables: &survey.kernel.tables,
            survey,
            shared,
            builder,
            position: 0,
            arguments: unbound,
            shared_scratch: unbound,
            scratch: Scratch::new(unbound),
            sizes: FxHashMap::default(),
            bindings: FxHashMap::default(),
            homes: FxHashMap::default(),
            cells: Vec::new(),
            partials: Vec::new(),
            memo: Memo::default(),
            broadcasts: FxHashMap::default(),
            levels: Vec::new(),
            vector: None,
            lanes: 1,
            active: vec![Instance::default()],
            divergence: 0,
            remainders: 0,
        }
    }

    /// Reads the kernel's arguments. `scratch` is where this function keeps its own locals.
    fn bind_arguments(&mut self, arguments: Value, shared_scratch: Value, scratch: Value) {
        (self.arguments, self.shared_scratch, self.scratch) = (arguments, shared_scratch, Scratch::new(scratch));
        let survey = self.survey;
        for (position, &buffer) in survey.kernel.parameters.iter().enumerate() {
            let address = self.word(arguments, 8 * position);
            self.homes.insert(buffer, Home::at(address.into()));
        }
        for (position, size) in (survey.kernel.parameters.len()..).zip(&survey.sizes) {
            let value = self.word(arguments, 8 * position);
            self.sizes.insert(size.clone(), value);
        }
    }

    /// The `i64` at a place that does not change while the function runs.
    fn word(&mut self, base: Value, offset: usize) -> Value {
        self.builder.load_readonly(Type::I64, Address::at(base, offset as i32), Storage::Lane, Extent::All)
    }

    /// The function, and the bytes of scratch memory that its own locals take.
    fn finish(self) -> (Function, Int) {
        (self.builder.finish(), self.scratch.bytes)
    }
}
