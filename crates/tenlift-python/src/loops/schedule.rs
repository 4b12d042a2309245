//! The scheduling primitives. A loop or a buffer is its handle, or its name in the schedule's text.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenlift::loops::{self, Tail};

use crate::errors::{OrRaise, throw};
use crate::program::Program;

/// A loop of a schedule.
#[pyclass(frozen, eq, hash, module = "tenlift.loops")]
#[derive(Clone, PartialEq, Hash)]
pub(crate) struct Loop(loops::Loop);

/// A buffer of a schedule.
#[pyclass(frozen, eq, hash, module = "tenlift.loops")]
#[derive(Clone, PartialEq, Hash)]
pub(crate) struct Buffer(pub loops::Buffer);

/// The loops of a function, as they are transformed; `print` shows them. Each primitive keeps the results, or raises
/// an error that says why not and changes nothing. A loop or a buffer may be given by its name in that text.
#[pyclass(str = "{0}", module = "tenlift.loops")]
pub(crate) struct Schedule(pub loops::Schedule);

type Any<'a, 'py> = &'a Bound<'py, PyAny>;

fn handles(loops: tenlift::Result<impl IntoIterator<Item = loops::Loop>>) -> PyResult<Vec<Loop>> {
    Ok(loops.or_raise()?.into_iter().map(Loop).collect())
}

impl Schedule {
    fn one(&self, each: Any<'_, '_>) -> PyResult<loops::Loop> {
        each.cast::<Loop>().map_or_else(|_| self.0.find_loop(&each.str()?.to_cow()?).or_raise(), |it| Ok(it.get().0))
    }

    fn all(&self, loops: &[Bound<'_, PyAny>]) -> PyResult<Vec<loops::Loop>> {
        loops.iter().map(|each| self.one(each)).collect()
    }

    fn buffer(&self, buffer: Any<'_, '_>) -> PyResult<loops::Buffer> {
        let buffer = buffer.getattr_opt("_buffer")?.unwrap_or_else(|| buffer.clone());
        buffer
            .cast::<Buffer>()
            .map_or_else(|_| self.0.find_buffer(&buffer.str()?.to_cow()?).or_raise(), |it| Ok(it.get().0))
    }
}

#[pymethods]
impl Schedule {
    /// Compiles the loops as they stand, with options as for `tenlift.load`.
    #[pyo3(signature = (**keywords))]
    fn compile(&self, py: Python<'_>, keywords: Option<Bound<'_, PyDict>>) -> PyResult<Program> {
        let keywords = keywords.unwrap_or_else(|| PyDict::new(py));
        Program::new(keywords, |options| self.0.compile(options)).map(Program::without_graph)
    }

    /// A schedule that goes on from here by itself.
    fn copy(&self) -> Schedule {
        Schedule(self.0.clone())
    }

    /// The primitives that have been applied, in order.
    #[getter]
    fn steps(&self) -> Vec<String> {
        self.0.steps().to_vec()
    }

    /// Applies steps as `steps` and dumps spell them. If one is refused, none is applied.
    fn apply(&mut self, steps: &str) -> PyResult<()> {
        self.0.apply(steps).or_raise()
    }

    /// The loops around the last store to `buffer`, outermost first.
    fn loops(&self, buffer: Any<'_, '_>) -> PyResult<Vec<Loop>> {
        handles(self.0.loops(self.buffer(buffer)?))
    }

    /// Splits a loop into blocks, and gives the outer and the inner loop. `tail` is short, mask or peel.
    #[pyo3(signature = (each, factor, tail = "short"))]
    fn split(&mut self, each: Any<'_, '_>, factor: usize, tail: &str) -> PyResult<Vec<Loop>> {
        let tail = match tail {
            "short" => Tail::Short,
            "mask" => Tail::Mask,
            "peel" => Tail::Peel,
            _ => throw!(Schedule, "unknown tail `{tail}`: expected short, mask or peel"),
        };
        handles(self.0.split(self.one(each)?, factor, tail))
    }

    /// Gives a loop over the first `count` iterations, and a loop over the rest.
    fn slice_head(&mut self, each: Any<'_, '_>, count: usize) -> PyResult<Vec<Loop>> {
        handles(self.0.slice_head(self.one(each)?, count))
    }

    /// Gives a loop over all but the last `count` iterations, and a loop over those.
    fn slice_tail(&mut self, each: Any<'_, '_>, count: usize) -> PyResult<Vec<Loop>> {
        handles(self.0.slice_tail(self.one(each)?, count))
    }

    /// Tiles two nested loops. Gives the two loops over tiles, and then the two within a tile.
    fn tile(&mut self, loops: [Bound<'_, PyAny>; 2], factors: [usize; 2]) -> PyResult<Vec<Loop>> {
        handles(self.0.tile([self.one(&loops[0])?, self.one(&loops[1])?], factors))
    }

    /// Puts loops of a perfect nest in this order, outermost first.
    fn reorder(&mut self, order: Vec<Bound<'_, PyAny>>) -> PyResult<()> {
        self.0.reorder(&self.all(&order)?).or_raise()
    }

    /// Makes one loop of two neighbours of the same length.
    fn fuse(&mut self, first: Any<'_, '_>, second: Any<'_, '_>) -> PyResult<Loop> {
        self.0.fuse(self.one(first)?, self.one(second)?).map(Loop).or_raise()
    }

    /// Gives each statement of a loop a loop of its own.
    fn distribute(&mut self, each: Any<'_, '_>) -> PyResult<Vec<Loop>> {
        handles(self.0.distribute(self.one(each)?))
    }

    /// Makes one loop of a perfect nest.
    fn flatten(&mut self, nest: Vec<Bound<'_, PyAny>>) -> PyResult<Loop> {
        self.0.flatten(&self.all(&nest)?).map(Loop).or_raise()
    }

    /// Writes the body of a loop out `count` times.
    fn unroll(&mut self, each: Any<'_, '_>, count: usize) -> PyResult<()> {
        self.0.unroll(self.one(each)?, count).or_raise()
    }

    /// Runs `count` independent iterations at a time, through their inner loops too.
    fn interleave(&mut self, each: Any<'_, '_>, count: usize) -> PyResult<()> {
        self.0.interleave(self.one(each)?, count).or_raise()
    }

    /// Runs `lanes` iterations at a time in vector registers.
    fn vectorize(&mut self, each: Any<'_, '_>, lanes: usize) -> PyResult<()> {
        self.0.vectorize(self.one(each)?, lanes).or_raise()
    }

    /// Shares the iterations of a loop among threads.
    fn parallelize(&mut self, each: Any<'_, '_>) -> PyResult<()> {
        self.0.parallelize(self.one(each)?).or_raise()
    }

    /// Computes the elements of `buffer` where they are used, and removes it.
    fn inline(&mut self, buffer: Any<'_, '_>) -> PyResult<()> {
        self.0.inline(self.buffer(buffer)?).or_raise()
    }

    /// Has each iteration of a loop compute the part of `buffer` that it reads.
    fn compute_at(&mut self, buffer: Any<'_, '_>, each: Any<'_, '_>) -> PyResult<()> {
        self.0.compute_at(self.buffer(buffer)?, self.one(each)?).or_raise()
    }

    /// Has each iteration of a loop copy what it reads of `buffer` to a dense local, which this gives.
    fn cache_read(&mut self, buffer: Any<'_, '_>, each: Any<'_, '_>) -> PyResult<Buffer> {
        self.0.cache_read(self.buffer(buffer)?, self.one(each)?).map(Buffer).or_raise()
    }

    /// Has each iteration of a loop write to a dense local, which this gives, and copy that to `buffer`.
    fn cache_write(&mut self, buffer: Any<'_, '_>, each: Any<'_, '_>) -> PyResult<Buffer> {
        self.0.cache_write(self.buffer(buffer)?, self.one(each)?).map(Buffer).or_raise()
    }

    /// Moves `buffer` into the innermost loop that holds all its uses.
    fn shrink(&mut self, buffer: Any<'_, '_>) -> PyResult<()> {
        self.0.shrink(self.buffer(buffer)?).or_raise()
    }

    /// Gives each iteration of a reduction loop its own element of a new buffer, which this gives.
    fn rfactor(&mut self, each: Any<'_, '_>) -> PyResult<Buffer> {
        self.0.rfactor(self.one(each)?).map(Buffer).or_raise()
    }

    /// Keeps a small local in registers.
    fn keep_in_registers(&mut self, buffer: Any<'_, '_>) -> PyResult<()> {
        self.0.keep_in_registers(self.buffer(buffer)?).or_raise()
    }

    /// Removes each store to `buffer` whose elements are never read.
    fn remove_dead_stores(&mut self, buffer: Any<'_, '_>) -> PyResult<()> {
        self.0.remove_dead_stores(self.buffer(buffer)?).or_raise()
    }

    /// Simplifies the indices, bounds and conditions in a loop.
    fn simplify(&mut self, each: Any<'_, '_>) -> PyResult<()> {
        self.0.simplify(self.one(each)?).or_raise()
    }
}
