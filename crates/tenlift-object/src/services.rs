//! What a running kernel calls back: the parallel-for, over the caller's threads, and the caller's own functions.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, Value};
use cranelift_module::{FuncId, Linkage};
use tenlift_core::abi::{HostBuffer, Services};
use tenlift_core::{DType, Result, ensure};
use tenlift_loops::{BufferId, Stmt};
use tenlift_runtime::tape::Tape;

use crate::Source;
use crate::code::{Code, MEMORY, Unit};
use crate::header::Identifiers;
use crate::processor::Mode;

/// The most units that a parallel loop is cut into.
const MAX_UNITS: i64 = 1 << 24;
/// A thread's scratch starts with the word that holds its share of a loop. Its kernels' part starts so far on...
pub(crate) const SHARE_BYTES: i64 = 128;
/// ...and ends so far before the next thread's word, so that prefetching does not take that one's line.
pub(crate) const THREAD_GAP: i64 = 256;
/// A kernel's status with this bit holds an error code, and not the number of a fault.
pub(crate) const HOST_FAILED: i64 = 1 << 31;

/// The words of a call's state, which is on the stack of `run`. The first three are the kernels' [`Services`].
#[derive(Clone, Copy)]
pub(crate) enum State {
    Scratch,
    ParallelFor,
    CallHost,
    /// The caller's floating-point mode.
    CallerMode,
    /// The caller's [`Threads`], and how many of them to use.
    Threads,
    ThreadCount,
    /// The scratch of the first thread, and the bytes to the next one's.
    ThreadScratch,
    ThreadStride,
    /// The parallel loop that is running. Each unit has `Each` iterations, and the first `Extra` have one more.
    Task,
    Captures,
    Shares,
    Each,
    Extra,
    Status,
}

const _: () = assert!(offset_of!(Services, scratch) == 8 * State::Scratch as usize);
const _: () = assert!(offset_of!(Services, parallel_for) == 8 * State::ParallelFor as usize);
const _: () = assert!(offset_of!(Services, call_host) == 8 * State::CallHost as usize);

impl State {
    pub const WORDS: usize = State::Status as usize + 1;
}

/// The words of the header's `NAME_threads`.
#[derive(Clone, Copy)]
pub(crate) enum Threads {
    Count,
    ParallelFor,
    Context,
    Scratch,
    ScratchBytes,
}

/// Runs `work`, which is the caller's code, in the caller's floating-point mode.
fn in_caller_mode(c: &Code<'_>, mode: Mode, state: Value, work: impl FnOnce() -> Value) -> Value {
    c.call(mode.swap, &[c.load(state, State::CallerMode as usize)]);
    let result = work();
    c.call(mode.swap, &[c.number(mode.kernels)]);
    result
}

/// Defines [`Services::parallel_for`]. It shares a loop out as the runtime's pool does: each thread takes pieces from the
/// front of its own share, so that it meets the same rows in one loop after another, and then from the back of the others'.
pub(crate) fn define_parallel_for(unit: &Unit, mode: Mode) -> Result<FuncId> {
    let scratch_of = |c: &Code<'_>, state, thread| {
        c.element(c.load(state, State::ThreadScratch as usize), thread, c.load(state, State::ThreadStride as usize))
    };
    // A share is the units that nobody has taken: the first in the low half, and one past the last in the high half.
    let share = |c: &Code<'_>, begin: Value, end: Value| c.or(begin, c.shl(end, 32));

    let work = unit.function("work", Linkage::Local, |c, [state, thread]| {
        let field = |field: State| c.load(state, field as usize);
        c.return_if(c.or(c.less(thread, 0), c.less(c.sub(field(State::Shares), 1), thread)), 0);
        let before = c.call(mode.swap, &[c.number(mode.kernels)]);
        c.for_each(field(State::Shares), |step| {
            let (word, again) = (scratch_of(c, state, c.rem(c.add(thread, step), field(State::Shares))), c.label());
            c.place(again);
            let units = c.builder.borrow_mut().ins().atomic_load(I64, MEMORY, word);
            let (begin, end) = (c.low_half(units), c.shr(units, 32));
            c.when(c.less(begin, end), || {
                // A piece is a third of what is left: few claims, and small pieces at the end.
                let length = c.div(c.add(c.sub(end, begin), 2), 3);
                let first = c.select(step, c.sub(end, length), begin);
                let rest = c.select(step, share(c, begin, first), share(c, c.add(begin, length), end));
                let found = c.builder.borrow_mut().ins().atomic_cas(MEMORY, word, units, rest);
                c.jump_unless(c.equal(found, units), again);
                let boundary = |unit| c.add(c.mul(unit, field(State::Each)), c.min(unit, field(State::Extra)));
                let (scratch, last) = (c.add(scratch_of(c, state, thread), SHARE_BYTES), c.add(first, length));
                let arguments = [field(State::Captures), scratch, boundary(first), boundary(last)];
                let status = c.low_half(c.call_at(field(State::Task), &arguments));
                c.jump_unless(status, again);
                let worst = c.add(state, 8 * State::Status as i64);
                c.builder.borrow_mut().ins().atomic_rmw(I64, MEMORY, AtomicRmwOp::Umax, worst, status);
                c.jump(again);
            });
        });
        c.call(mode.swap, &[before])
    })?;

    unit.function("parallel_for", Linkage::Local, |c, [state, task, captures, count, grain]| {
        c.return_if(c.less(count, 1), 0);
        let (units, zero) = (c.min(c.div(count, c.max(grain, 1)), MAX_UNITS), c.number(0));
        let shares = c.min(units, c.load(state, State::ThreadCount as usize));
        c.when(c.less(shares, 2), || {
            let scratch = c.add(scratch_of(c, state, zero), SHARE_BYTES);
            c.return_with(c.call_at(task, &[captures, scratch, zero, count]));
        });
        for (field, value) in [
            (State::Task, task),
            (State::Captures, captures),
            (State::Shares, shares),
            (State::Each, c.div(count, units)),
            (State::Extra, c.rem(count, units)),
            (State::Status, zero),
        ] {
            c.store(state, field as usize, value);
        }
        c.for_each(shares, |thread| {
            let boundary = |thread| c.div(c.add(c.mul(units, thread), c.sub(shares, 1)), shares);
            c.store(scratch_of(c, state, thread), 0, share(c, boundary(thread), boundary(c.add(thread, 1))));
        });
        let threads = c.load(state, State::Threads as usize);
        let arguments = [c.load(threads, Threads::Context as usize), shares, c.function(work), state];
        in_caller_mode(c, mode, state, || c.call_at(c.load(threads, Threads::ParallelFor as usize), &arguments));
        // This finishes whatever the caller's threads have left.
        c.call(work, &[state, zero]);
        c.load(state, State::Status as usize)
    })
}

/// A host function that a call may reach.
pub(crate) struct Host {
    pub name: String,
    /// The name of the function that the caller defines, unless the object has its own.
    pub identifier: Option<String>,
    /// The types of each way in which it is called, as text.
    pub calls: BTreeSet<String>,
}

/// The host functions that the tape's kernels call, by their numbers.
pub(crate) fn host_functions(source: &Source<'_>, tape: &Tape) -> Result<BTreeMap<u32, Host>> {
    let (mut hosts, mut identifiers) = (BTreeMap::new(), Identifiers::new(source.name, "host"));
    for kernel in crate::kernels_of(&tape.launches).into_iter().map(|at| &source.module.kernels[at].kernel) {
        for stmt in Stmt::walk(&kernel.body) {
            let Stmt::Call { function, inputs, outputs } = stmt else { continue };
            let types = |buffers: &[BufferId]| {
                let each =
                    buffers.iter().map(|&it| format!("{}{:?}", kernel.tables[it].dtype, kernel.tables[it].shape));
                each.collect::<Vec<_>>().join(", ")
            };
            let (name, call) = (&*source.host_functions[*function as usize], [types(inputs), types(outputs)]);
            let is_draw = name == source.draws.0;
            let fits = !is_draw || (matches!(&*call[0], "" | "u64[]") && call[1] == "u64[2]");
            ensure!(fits, Host, "host function `{name}` takes a u64[] or nothing, and gives a u64[2]");
            let host = hosts.entry(*function).or_insert_with(|| Host {
                name: name.into(),
                identifier: (!is_draw).then(|| identifiers.of(name)),
                calls: BTreeSet::new(),
            });
            host.calls.insert(format!("({}) -> ({})", call[0], call[1]));
        }
    }
    Ok(hosts)
}

/// Defines [`Services::call_host`].
pub(crate) fn define_call_host(
    unit: &Unit,
    mode: Mode,
    hosts: &BTreeMap<u32, Host>,
    seed: Option<u64>,
) -> Result<FuncId> {
    const RECORD_BYTES: i64 = size_of::<HostBuffer>() as i64;
    let element_bytes = unit.constant("element_bytes", DType::ALL.iter().map(|dtype| dtype.size() as u8).collect());
    unit.function("call_host", Linkage::Local, |c, [state, function, buffers, count]| {
        // The results come last. They are counted, and zeroed since the function may leave some elements unwritten.
        let (written, bytes) = (c.stack(1), c.stack(1));
        c.store(written, 0, 0);
        c.for_each(count, |position| {
            let buffer = c.element(buffers, position, RECORD_BYTES);
            c.when(c.load_half(buffer, offset_of!(HostBuffer, written)), || {
                c.store(written, 0, c.add(c.load(written, 0), 1));
                let dtype = c.load_half(buffer, offset_of!(HostBuffer, dtype));
                c.store(bytes, 0, c.load_byte(c.add(c.data(element_bytes), dtype)));
                c.for_each(c.load(buffer, offset_of!(HostBuffer, rank) / 8), |axis| {
                    let size = c.element(c.load(buffer, offset_of!(HostBuffer, layout) / 8), axis, 8);
                    c.store(bytes, 0, c.mul(c.load(bytes, 0), c.load(size, 0)));
                });
                c.import("memset", &[data_of(c, buffer), c.number(0), c.load(bytes, 0)]);
            });
        });
        let read = c.sub(count, c.load(written, 0));
        let arguments = [buffers, read, c.element(buffers, read, RECORD_BYTES), c.load(written, 0)];
        for (&number, Host { name, identifier, .. }) in hosts {
            c.when(c.equal(function, i64::from(number)), || {
                let status = match identifier {
                    Some(identifier) => in_caller_mode(c, mode, state, || c.import(identifier, &arguments)),
                    None => draw(c, seed, arguments),
                };
                c.return_if(
                    c.low_half(status),
                    HOST_FAILED | unit.error(format_args!("host function `{name}` failed")),
                );
            });
        }
        c.number(0)
    })
}

fn data_of(c: &Code<'_>, buffer: Value) -> Value {
    c.load(buffer, offset_of!(HostBuffer, data) / 8)
}

/// Gives a random op its seed, and the count of the draws before it in this process. Its operand, if it has one, is its
/// node's own seed. With no seed at all, each draw takes one from the system, so the children of a fork differ.
fn draw(c: &Code<'_>, seed: Option<u64>, [operands, has_own, results, _]: [Value; 4]) -> Value {
    let (result, count, one) = (data_of(c, results), c.data(c.unit.shared_word("draws")), c.number(1));
    let before = c.builder.borrow_mut().ins().atomic_rmw(I64, MEMORY, AtomicRmwOp::Add, count, one);
    let (given, status) = (seed.unwrap_or(0) as i64, c.stack(1));
    c.store(result, 0, given);
    c.store(result, 1, before);
    c.store(status, 0, 0);
    c.when(has_own, || c.store(result, 0, c.xor(c.load(data_of(c, operands), 0), given)));
    if seed.is_none() {
        c.when(c.equal(has_own, 0), || c.store(status, 0, c.import("getentropy", &[result, c.number(8)])));
    }
    c.load(status, 0)
}
