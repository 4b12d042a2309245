//! The scheduling primitives, over handles that are plain numbers.

use std::fmt;
use std::sync::Arc;

use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol, Tensor, Var};
use tenlift_loops::{BufferId, Interpreter};

use super::{Array, Function, HandScheduled, Tail};
use crate::{Options, Program};

/// A loop of a [`Schedule`], or of its clones. It lasts until a primitive takes the loop apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop(Var);

/// A buffer of a [`Schedule`]. An [`Array`] stands for the buffer that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Buffer(BufferId);

impl From<Array<'_>> for Buffer {
    fn from(array: Array<'_>) -> Buffer {
        Buffer(array.0.id())
    }
}

/// The loops of a [`Function`], as they are transformed. Its text shows them.
///
/// Each primitive keeps the results, up to the order within a [`Reducer`](super::Reducer)'s reduction, or else gives
/// an error of the kind [`Schedule`](crate::ErrorKind::Schedule) that says why not, and changes nothing.
#[derive(Clone)]
pub struct Schedule {
    pub(super) function: Function,
    pub(super) checked: tenlift_loops::Schedule,
    /// Counted before the loops are changed.
    pub(super) operations: Int,
}

fn vars(loops: &[Loop]) -> Vec<Var> {
    loops.iter().map(|each| each.0).collect()
}

fn number(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Applies each step of `text`, as [`Schedule::apply`] does.
pub(crate) fn apply(schedule: &mut tenlift_loops::Schedule, text: &str) -> Result<()> {
    let steps = tenlift_graph::text::parse_calls(text)?;
    // The text does not say which sizes are computed.
    let sizes = schedule.kernel().sizes();
    let mut own = |atom: &Atom| {
        let is_named = |size: &&Symbol| matches!(atom, Atom::Symbol(named) if named.name() == size.name());
        sizes.iter().find(is_named).cloned().map(Int::from)
    };
    steps.iter().try_for_each(|(primitive, arguments)| {
        schedule.apply(primitive, &arguments.iter().map(|argument| argument.substitute(&mut own)).collect::<Vec<_>>())
    })
}

impl Schedule {
    /// Compiles the loops as they stand, as one kernel.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        let mut options = options.clone();
        options.hand_scheduled = Some(Arc::new(HandScheduled(self.clone())));
        self.function.compile(&options)
    }

    /// As [`Function::interpret`], for the loops as they stand. Those that claim to be independent run backwards.
    pub fn interpret(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.checked.interpret(Interpreter::new().backwards(), &self.function.program, inputs)
    }

    /// The primitives that have been applied, in order.
    pub fn steps(&self) -> &[String] {
        self.checked.steps()
    }

    /// Applies steps as [`Schedule::steps`] and dumps spell them, with commas or spaces between. This reaches every
    /// primitive, and those forms of them that have no method. If one is refused, none is applied.
    pub fn apply(&mut self, steps: &str) -> Result<()> {
        let mut draft = self.checked.clone();
        apply(&mut draft, steps).map(|()| self.checked = draft)
    }

    /// The loops around the last store to `buffer`, outermost first.
    pub fn loops(&self, buffer: impl Into<Buffer>) -> Result<Vec<Loop>> {
        Ok(self.checked.loops(buffer.into().0)?.into_iter().map(Loop).collect())
    }

    /// The loop that has this name in the schedule's text.
    pub fn find_loop(&self, name: &str) -> Result<Loop> {
        self.checked.find_loop(name).map(Loop)
    }

    /// The buffer that has this name in the schedule's text.
    pub fn find_buffer(&self, name: &str) -> Result<Buffer> {
        self.checked.find_buffer(name).map(Buffer)
    }

    /// Splits a loop into blocks of `factor` iterations. Gives the outer and the inner loop.
    pub fn split(&mut self, each: Loop, factor: usize, tail: Tail) -> Result<[Loop; 2]> {
        Ok(self.checked.split(each.0, factor, tail)?.map(Loop))
    }

    /// Gives a loop over the first `count` iterations, and a loop over the rest.
    pub fn slice_head(&mut self, each: Loop, count: usize) -> Result<[Loop; 2]> {
        Ok(self.checked.slice_head(each.0, number(count))?.map(Loop))
    }

    /// Gives a loop over all but the last `count` iterations, and a loop over those.
    pub fn slice_tail(&mut self, each: Loop, count: usize) -> Result<[Loop; 2]> {
        Ok(self.checked.slice_tail(each.0, number(count))?.map(Loop))
    }

    /// Tiles two nested loops. Gives the two loops over tiles, and then the two within a tile.
    pub fn tile(&mut self, loops: [Loop; 2], factors: [usize; 2]) -> Result<[Loop; 4]> {
        Ok(self.checked.tile(loops.map(|each| each.0), factors.map(number))?.map(Loop))
    }

    /// Puts loops of a perfect nest in this order, outermost first, in the places that they held.
    pub fn reorder(&mut self, order: &[Loop]) -> Result<()> {
        self.checked.reorder(&vars(order))
    }

    /// Makes one loop of two neighbours of the same length.
    pub fn fuse(&mut self, first: Loop, second: Loop) -> Result<Loop> {
        self.checked.fuse(first.0, second.0).map(Loop)
    }

    /// Gives each statement of a loop a loop of its own. A local that several of them use gains an axis.
    pub fn distribute(&mut self, each: Loop) -> Result<Vec<Loop>> {
        Ok(self.checked.distribute(each.0, &[])?.into_iter().map(Loop).collect())
    }

    /// Makes one loop of a perfect nest.
    pub fn flatten(&mut self, nest: &[Loop]) -> Result<Loop> {
        self.checked.flatten(&vars(nest)).map(Loop)
    }

    /// Writes the body of a loop out `count` times.
    pub fn unroll(&mut self, each: Loop, count: usize) -> Result<()> {
        self.checked.unroll(each.0, number(count))
    }

    /// Runs `count` independent iterations at a time, through their inner loops too (unroll and jam).
    pub fn interleave(&mut self, each: Loop, count: usize) -> Result<()> {
        self.checked.interleave(each.0, number(count))
    }

    /// Runs `lanes` iterations at a time in vector registers. They must be independent, or reduce into one element.
    pub fn vectorize(&mut self, each: Loop, lanes: usize) -> Result<()> {
        self.checked.vectorize(each.0, number(lanes))
    }

    /// Shares the iterations of a loop, which must be independent, among threads.
    pub fn parallelize(&mut self, each: Loop) -> Result<()> {
        self.checked.parallelize(each.0, Int::ONE)
    }

    /// Computes the elements of `buffer` where they are used, and removes it.
    pub fn inline(&mut self, buffer: impl Into<Buffer>) -> Result<()> {
        self.checked.inline(buffer.into().0)
    }

    /// Has each iteration of a loop compute the part of `buffer` that it reads, and shrinks the buffer to that.
    pub fn compute_at(&mut self, buffer: impl Into<Buffer>, each: Loop) -> Result<()> {
        self.checked.compute_at(buffer.into().0, each.0)
    }

    /// Has each iteration of a loop copy what it reads of `buffer` to a dense local, which this gives.
    pub fn cache_read(&mut self, buffer: impl Into<Buffer>, each: Loop) -> Result<Buffer> {
        self.checked.cache_read(buffer.into().0, each.0).map(Buffer)
    }

    /// Has each iteration of a loop write to a dense local, which this gives, and copy that to `buffer` at its end.
    pub fn cache_write(&mut self, buffer: impl Into<Buffer>, each: Loop) -> Result<Buffer> {
        self.checked.cache_write(buffer.into().0, each.0).map(Buffer)
    }

    /// Moves `buffer` into the innermost loop that holds all its uses, with the size that one iteration needs.
    pub fn shrink(&mut self, buffer: impl Into<Buffer>) -> Result<()> {
        self.checked.shrink(buffer.into().0)
    }

    /// Has each iteration of a reduction loop reduce into its own element of a new buffer, which this gives, so that
    /// they are independent. A second loop combines the elements.
    pub fn rfactor(&mut self, each: Loop) -> Result<Buffer> {
        self.checked.rfactor(each.0).map(Buffer)
    }

    /// Keeps a small local in registers. Every loop that indexes it must be unrolled in full.
    pub fn keep_in_registers(&mut self, buffer: impl Into<Buffer>) -> Result<()> {
        self.checked.keep_in_registers(buffer.into().0)
    }

    /// Removes each store to `buffer` whose elements are never read, and the buffer if that is all of them.
    pub fn remove_dead_stores(&mut self, buffer: impl Into<Buffer>) -> Result<()> {
        self.checked.remove_dead_stores(buffer.into().0)
    }

    /// Simplifies the indices, bounds and conditions in a loop. Loops that run once or never are gone afterwards.
    pub fn simplify(&mut self, each: Loop) -> Result<()> {
        self.checked.simplify(each.0).map(drop)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.checked.kernel().fmt(f)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
