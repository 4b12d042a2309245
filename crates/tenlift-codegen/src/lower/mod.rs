//! Lowers scheduled loop nests to the vector IR, in one walk. Examples in these modules have 8 lanes to a register.
//! ```text
//! interleaved(2) i in 0..2:     ->  b0 = load b[0..8]
//!   vector(8) j in 0..8:            a0 = broadcast a[0];  store out[0, 0..8] = a0 * b0
//!     out[i, j] = a[i] * b[j]       a1 = broadcast a[1];  store out[1, 0..8] = a1 * b0
//! ```
//! A statement is written once for each [`Instance`]: each register of a `Vector` loop, in each iteration of an
//! `Interleaved` one. A value is computed once for the loops that it depends on, so both instances above share `b0`.
//! That is all it takes to make a register tile. [`survey`] plans the loops first, and [`stmt`] starts the walk.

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
use access::Indexing;
use expr::Memo;
use index::Polynomial;
use locals::{BufferHome, LocalForm, PartialReduction, Scratch};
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
    let mut shared = KernelState::default();
    // Locals are taken to fit in registers until an access shows otherwise, which calls for another attempt.
    loop {
        let mut entry = Lowerer::new(&survey, &mut shared, kernel.name.clone(), 2);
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
        shared = KernelState { forms: shared.forms, ..KernelState::default() };
    }
}

/// What the functions of a kernel have in common.
#[derive(Default)]
struct KernelState {
    tasks: Vec<Function>,
    loops: FxHashMap<Var, usize>,
    thread_scratch: Int,
    /// The locals that are not kept as they would be by default.
    forms: FxHashMap<BufferId, LocalForm>,
    /// Whether a form has changed, so that the code written so far is of no use.
    retry: bool,
    /// What is known of each access, by the address of its indices in the kernel.
    accesses: FxHashMap<*const Int, Rc<Indexing>>,
    non_negative: FxHashMap<Int, bool>,
    /// How many steps of evaluation have been taken, to refuse a kernel that is too large.
    steps: usize,
}

/// One copy of a statement: a register of the `Vector` loop, in one iteration of each `Interleaved` loop.
#[derive(Clone, Copy, Default)]
struct Instance {
    /// A byte, or *digit*, for each [`Level`]: which of its registers or interleaved iterations this is.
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

/// A `Vector` or `Interleaved` loop, also called a lockstep loop, around the code being written.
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

/// The value of a loop variable in an instance: `start`, plus the instance's digit at a `(level, step)` times the step.
#[derive(Clone)]
struct LoopValue {
    start: Polynomial,
    lockstep: Option<(usize, i64)>,
}

/// The state of one function's lowering.
struct Lowerer<'k> {
    tables: &'k Tables,
    survey: &'k Survey<'k>,
    shared: &'k mut KernelState,
    builder: Builder,
    /// The position of this function among the kernel's.
    position: usize,
    arguments: Value,
    shared_scratch: Value,
    scratch: Scratch,
    sizes: FxHashMap<Symbol, Value>,
    bindings: FxHashMap<Var, LoopValue>,
    homes: FxHashMap<BufferId, BufferHome>,
    /// The present values of the locals in registers, and of partial results.
    cells: Vec<Pack>,
    partials: Vec<PartialReduction<'k>>,
    memo: Memo,
    /// For a scalar that was loaded in a `Vector` loop, the same load into every lane. The unused one is dead code.
    broadcasts: FxHashMap<Value, Value>,
    levels: Vec<Level>,
    vector: Option<VectorLoop<'k>>,
    /// The iterations in one instance of the `Vector` loop: as many as a register has lanes of 32 or of 64 bits.
    lanes: usize,
    /// The instances that the statement being written runs for.
    active: Vec<Instance>,
    /// How many conditions that may differ between instances stand around the code being written.
    divergence: usize,
    /// How many remainders of loops stand around the code being written.
    remainders: usize,
}

impl<'k> Lowerer<'k> {
    fn new(survey: &'k Survey<'k>, shared: &'k mut KernelState, name: String, parameters: usize) -> Self {
        let builder = Builder::new(name, parameters, survey.target);
        let unbound = builder.parameter(0);
        Lowerer {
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
            self.homes.insert(buffer, BufferHome::at(address.into()));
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
