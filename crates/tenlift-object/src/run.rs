//! The object's `run`: the tests of its arguments, and then the tape's instructions as code.

use std::collections::BTreeMap;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cranelift_module::{DataId, FuncId, Linkage};
use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Ranges};
use tenlift_core::{DType, Int, Result, Symbol, error};
use tenlift_loops::Step;
use tenlift_runtime::tape::{Argument, Bind, Instruction, Tape};
use tenlift_schedule::{Launch, buffer_bytes};

use crate::Source;
use crate::code::{Code, MEMORY, Unit};
use crate::processor::{self, Mode};
use crate::services::{self, HOST_FAILED, Host, State, Threads};
use crate::sizes::{Layout, MAX_BYTES, Test, evaluate, test_of_check, test_of_extent, tests_of_shape};

/// What the object already holds for the tape.
pub(crate) struct Linked {
    /// The kernels that it launches, by their positions in the module, each with the number of sizes that it takes.
    pub kernels: BTreeMap<usize, (FuncId, usize)>,
    pub weights: DataId,
    /// Where each of its constants starts in the weights.
    pub offsets: Vec<usize>,
}

/// Defines `run`.
pub(crate) fn define(
    unit: &Unit,
    source: &Source<'_>,
    tape: &Tape,
    layout: &Layout<'_>,
    hosts: &BTreeMap<u32, Host>,
    linked: &Linked,
    mode: Mode,
) -> Result<()> {
    let lacks = processor::define_test(unit, source.target)?;
    let parallel_for = services::define_parallel_for(unit, mode)?;
    let call_host = services::define_call_host(unit, mode, hosts, source.draws.1)?;

    let mut computed = FxHashMap::default();
    for symbol in Step::bindings(&source.module.body).flat_map(|binding| &binding.symbols) {
        let next = computed.len();
        computed.entry(symbol).or_insert(next);
    }
    let execute = unit.function("execute", Linkage::Local, |c, [table, inputs, outputs, scratch, threads, mode]| {
        c.return_if(c.equal(scratch, 0), unit.error("`scratch` is NULL"));
        let (state, ports) = (c.stack(State::WORDS), c.stack(2 * (layout.input_bytes.len() + layout.outputs.len())));
        let (scratch, values) = (c.aligned(scratch), c.stack(computed.len()));
        (0..computed.len()).for_each(|position| c.store(values, position, 0));
        let call = Call { c, source, tape, layout, linked, computed: &computed, table, scratch, state, ports, values };
        call.take_ports(inputs, outputs);
        call.take_threads(threads);
        c.store(state, State::Scratch as usize, c.add(scratch, call.size(&layout.shared_scratch)));
        c.store(state, State::ParallelFor as usize, c.function(parallel_for));
        c.store(state, State::CallHost as usize, c.function(call_host));
        c.store(state, State::CallerMode as usize, mode);
        call.instructions();
        call.give_computed_outputs();
        c.number(0)
    })?;

    unit.function("run", Linkage::Export, |c, [sizes, inputs, outputs, scratch, threads]| {
        let table = c.stack(layout.words());
        for code in [c.call(lacks, &[]), layout.measure(c, sizes, table)] {
            c.return_if(code, code);
        }
        let before = c.call(mode.swap, &[c.number(mode.kernels)]);
        let code = c.call(execute, &[table, inputs, outputs, scratch, threads, before]);
        c.call(mode.swap, &[before]);
        code
    })?;
    Ok(())
}

/// What the code of a call has at hand.
#[derive(Clone, Copy)]
struct Call<'a, 'c> {
    c: &'a Code<'c>,
    source: &'a Source<'a>,
    tape: &'a Tape,
    layout: &'a Layout<'a>,
    linked: &'a Linked,
    /// The position of each computed symbol in `values`.
    computed: &'a FxHashMap<&'a Symbol, usize>,
    values: Value,
    /// The words that `measure` has filled.
    table: Value,
    /// The first aligned address of the caller's scratch.
    scratch: Value,
    /// The words of [`State`].
    state: Value,
    /// The start and the end of each input, and then of each output.
    ports: Value,
}

impl Call<'_, '_> {
    /// The present value of a size.
    fn size(&self, size: &Int) -> Value {
        let read = |size: &Int| (!size.is_computed()).then(|| self.layout.read(self.c, self.table, size));
        read(size).unwrap_or_else(|| {
            evaluate(self.c, size, &|atom| match atom {
                Atom::Symbol(symbol) if symbol.is_computed() => Some(self.c.load(self.values, self.computed[symbol])),
                _ => read(&atom.clone().into()),
            })
        })
    }

    fn require(&self, (margin, message): Test) {
        if !Ranges::default().non_negative(&margin) {
            self.c.return_if(self.c.less(self.size(&margin), 0), self.c.unit.error(message));
        }
    }

    fn argument(&self, slot: usize) -> Value {
        let c = self.c;
        match self.tape.arguments[slot] {
            Argument::Input(position) => c.load(self.ports, 2 * position),
            Argument::Output(position) => self.output(position),
            Argument::Constant(position) => c.add(c.data(self.linked.weights), self.linked.offsets[position] as i64),
            Argument::Block(block) => c.add(self.scratch, self.size(&self.layout.blocks[block])),
            Argument::Int(position) => self.size(&self.tape.ints[position]),
        }
    }

    fn output(&self, position: usize) -> Value {
        self.c.load(self.ports, 2 * (self.layout.input_bytes.len() + position))
    }

    /// Tests the caller's inputs and outputs, and notes where they are.
    fn take_ports(&self, inputs: Value, outputs: Value) {
        let (Call { c, layout, ports, .. }, Source { signature, module, .. }) = (*self, *self.source);
        let input_names = (0..).map(|position| signature.input_name(position));
        let read: Vec<_> = layout.input_bytes.iter().zip(input_names).collect();
        let output_names = signature.output_names().iter().map(String::as_str);
        let written: Vec<_> = layout.outputs.iter().map(|output| &output.bytes).zip(output_names).collect();
        for (kind, array, first, all) in [("input", inputs, 0, &read), ("output", outputs, read.len(), &written)] {
            for (position, &(bytes, name)) in all.iter().enumerate() {
                if position == 0 {
                    c.return_if(c.equal(array, 0), c.unit.error(format_args!("`{kind}s` is NULL")));
                }
                let (start, bytes) = (c.load(array, position), self.size(bytes));
                c.return_if(c.select(start, 0, bytes), c.unit.error(format_args!("{kind} `{name}` is NULL")));
                c.store(ports, 2 * (first + position), start);
                c.store(ports, 2 * (first + position) + 1, c.add(start, bytes));
            }
        }

        // Kernels write an output while they still read the inputs.
        let message = |(_, name): &(_, &str)| format!("output `{name}` overlaps an input or another output");
        let first_error = c.unit.errors(written.iter().map(message).collect());
        c.for_each(written.len() as i64, |output| {
            let position = c.add(output, read.len() as i64);
            c.for_each(position, |earlier| {
                let [own, other] = [position, earlier].map(|port| c.element(ports, port, 16));
                let (start, end) = (c.max(c.load(own, 0), c.load(other, 0)), c.min(c.load(own, 1), c.load(other, 1)));
                c.return_if(c.less(start, end), c.add(output, first_error));
            });
        });

        for (input, symbol) in &signature.value_inputs {
            let (dtype, address) = (module.buffers[module.inputs[*input]].dtype, c.load(ports, 2 * input));
            let value = {
                let (ty, b) = (Type::int(dtype.bits() as u16).expect("it is an integer"), &mut c.builder.borrow_mut());
                match b.ins().load(ty, MEMORY, address, 0) {
                    value if ty == I64 => value,
                    value if dtype.is_signed() => b.ins().sextend(I64, value),
                    value => b.ins().uextend(I64, value),
                }
            };
            let message = format!("input `{}` must equal the size {symbol}", signature.input_name(*input));
            c.return_if(c.differ(value, self.size(&symbol.clone().into())), c.unit.error(message));
        }
    }

    /// Sets the call up for one thread, or else for the caller's.
    fn take_threads(&self, threads: Value) {
        let Call { c, layout, state, .. } = *self;
        c.store(state, State::ThreadCount as usize, 1);
        c.store(state, State::ThreadScratch as usize, c.add(self.scratch, self.size(&layout.own_thread_scratch)));
        c.store(state, State::ThreadStride as usize, self.size(&layout.thread_stride));
        let field = |field: Threads| c.load(threads, field as usize);
        c.when(threads, || {
            c.when(c.less(1, field(Threads::Count)), || {
                c.return_if(c.equal(field(Threads::ParallelFor), 0), c.unit.error("`threads->parallel_for` is NULL"));
                let room = c.div(field(Threads::ScratchBytes), self.size(&layout.thread_scratch_bytes));
                let is_short = c.or(c.equal(field(Threads::Scratch), 0), c.less(room, field(Threads::Count)));
                let name = self.source.name;
                let message = format!("`threads->scratch` must have {name}_thread_scratch_bytes for each thread");
                c.return_if(is_short, c.unit.error(message));
                c.store(state, State::Threads as usize, threads);
                c.store(state, State::ThreadCount as usize, field(Threads::Count));
                c.store(state, State::ThreadScratch as usize, c.aligned(field(Threads::Scratch)));
            });
        });
    }

    fn instructions(&self) {
        let (Call { c, tape, .. }, module) = (*self, self.source.module);
        let count = |launch: &Launch| launch.buffers.len() + self.linked.kernels[&launch.kernel].1;
        let arguments = c.stack(tape.launches.iter().map(count).max().unwrap_or(0));
        let labels: Vec<_> = (0..=tape.instructions.len()).map(|_| c.label()).collect();
        for (&instruction, &label) in tape.instructions.iter().zip(&labels) {
            c.place(label);
            match instruction {
                Instruction::Launch { kernel, at, launch } => {
                    let launch = &tape.launches[launch];
                    (0..count(launch)).for_each(|position| c.store(arguments, position, self.argument(at + position)));
                    let status = c.low_half(c.call(self.linked.kernels[&kernel].0, &[self.state, arguments]));
                    let faults = launch.faults.iter().map(|&fault| &module.faults[fault]);
                    let first =
                        c.unit.errors(faults.map(|it| it.error(&module.origins[it.origin]).to_string()).collect());
                    let code =
                        c.select(c.and(status, HOST_FAILED), c.xor(status, HOST_FAILED), c.add(status, first - 1));
                    c.return_if(status, code);
                }
                Instruction::Copy { at, dtype } => self.copy([0, 1, 2].map(|each| self.argument(at + each)), dtype),
                Instruction::JumpUnless { at, to } => c.jump_unless(c.load_byte(self.argument(at)), labels[to]),
                Instruction::Jump { to } | Instruction::Repeat { to } => c.jump(labels[to]),
                Instruction::Bind { at, bind } => self.bind(&tape.binds[bind], at),
                // The layout has room for the most that any kernel can need.
                Instruction::Reserve { .. } => {}
            }
        }
        c.place(labels[tape.instructions.len()]);
    }

    fn copy(&self, [from, to, bytes]: [Value; 3], dtype: DType) {
        let c = self.c;
        if dtype != DType::Bool {
            c.import("memmove", &[to, from, bytes]);
            return;
        }
        // The destination may be C's `bool`s, which are 0 or 1.
        c.for_each(bytes, |position| {
            let (truth, address) = (c.differ(c.load_byte(c.add(from, position)), 0), c.add(to, position));
            c.builder.borrow_mut().ins().store(MEMORY, truth, address, 0);
        });
    }

    fn bind(&self, Bind { binding, extents, part, .. }: &Bind, at: usize) {
        let (c, Source { signature, module, .. }) = (self.c, *self.source);
        let locate = |message: String| module.origins[binding.origin].locate(error!(Runtime, "{message}")).to_string();
        for (element, symbol) in binding.symbols.iter().enumerate() {
            let value = c.load(self.argument(at), element);
            c.return_if(c.less(value, 0), c.unit.error(locate("the data gives a size that is negative".into())));
            let message = locate(format!("the data gives a size that passes the limit of {MAX_BYTES}"));
            c.return_if(c.less(MAX_BYTES, value), c.unit.error(message));
            c.store(self.values, self.computed[symbol], value);
        }
        binding.checks.iter().for_each(|check| self.require(test_of_check(check)));
        // The layout rests on these bounds. Only an integer that has wrapped around could pass one.
        let bounded = binding.symbols.iter().filter_map(|symbol| {
            let most = self.layout.bounds.most(&symbol.clone().into()).ok()?;
            Some((&most - Int::from(symbol.clone()), format!("the data gives a size above its bound of {most}")))
        });
        let shapes = self.tape.parts[*part].shapes.iter().filter(|_| *part > 0);
        let shapes = shapes.flat_map(|&at| tests_of_shape(&signature.computed_shapes[at], signature.has_user_loops));
        for (margin, message) in bounded.chain(extents.iter().map(test_of_extent)).chain(shapes) {
            self.require((margin, locate(message)));
        }
    }

    /// Copies each output whose shape is computed to the caller's buffer, and leaves that shape in the scratch.
    fn give_computed_outputs(&self) {
        let module = self.source.module;
        for &(position, slot) in &self.tape.computed_outputs {
            let (buffer, at) = (&module.buffers[module.outputs[position]], self.layout.outputs[position].shape_at);
            self.copy([self.argument(slot), self.output(position), self.size(&buffer_bytes(buffer))], buffer.dtype);
            for (word, size) in (at.expect("its shape is computed")..).zip(&buffer.shape) {
                self.c.store(self.scratch, word, self.size(size));
            }
        }
    }
}
