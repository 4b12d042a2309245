//! The calls of a jitted function: find the program that was compiled for such arguments, and run it.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use pyo3::{PyTraverseError, PyTypeInfo, PyVisit, intern};
use smallvec::SmallVec;
use tenlift::DType;

use crate::arrays::{Borrowed, Inputs, to_ndarray};
use crate::errors::throw;
use crate::program::Program;
use crate::tree::{Node, Parts, Tree};

/// A function keeps this many programs, and drops the oldest.
const MOST_VARIANTS: usize = 64;

thread_local! {
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

/// Says whether this thread is tracing, in which case a jitted function is traced in place.
#[pyfunction]
pub(crate) fn set_tracing(is_tracing: bool) {
    IS_TRACING.set(is_tracing);
}

/// What a leaf of the arguments is, but for its sizes.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Array(DType, usize),
    Float,
    Int,
}

/// What a program needs of the size of an axis, or of the value of an integer argument.
#[derive(Clone, Copy)]
enum Need {
    Exactly(i64),
    /// At least 2, and the same as the one at this position.
    Like(usize),
    Nothing,
}

struct Variant {
    arguments: Py<Tree>,
    kinds: Vec<Kind>,
    needs: Vec<Need>,
    program: Py<Program>,
    results: Py<Tree>,
}

impl Variant {
    fn serves(&self, py: Python<'_>, nodes: &[Node], kinds: &[Kind], sizes: &[i64]) -> bool {
        let is_met = |(need, &size): (&Need, &i64)| match *need {
            Need::Exactly(value) => size == value,
            Need::Like(position) => size >= 2 && sizes.get(position) == Some(&size),
            Need::Nothing => true,
        };
        self.kinds == kinds && self.needs.iter().zip(sizes).all(is_met) && self.arguments.get().matches(py, nodes)
    }
}

/// The base of jitted functions. A subclass gives `_function`, and `_compile` for arguments that no program serves.
#[pyclass(frozen, subclass, module = "tenlift._native")]
pub(crate) struct Dispatcher {
    static_positions: Vec<usize>,
    static_names: Vec<String>,
    /// Newest first. The list is replaced whole, so that no lock is held while Python code runs.
    variants: Mutex<Arc<[Arc<Variant>]>>,
}

impl Dispatcher {
    fn variants(&self) -> MutexGuard<'_, Arc<[Arc<Variant>]>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The parts of the tree `(args, keywords)`.
    fn parts<'py>(&self, args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<Parts<'py>> {
        let mut parts = Parts::default();
        let add = |parts: &mut Parts<'py>, argument: Bound<'py, PyAny>, is_static: bool| {
            if !is_static {
                return parts.add(argument, 0);
            }
            parts.nodes.push(Node::Static(argument.unbind()));
            Ok(())
        };
        parts.nodes.extend([Node::Tuple(2), Node::Tuple(args.len())]);
        for (position, argument) in args.iter().enumerate() {
            add(&mut parts, argument, self.static_positions.contains(&position))?;
        }
        parts.nodes.push(Node::Dict(keywords.map_or(0, |keywords| keywords.len())));
        for (name, argument) in keywords.into_iter().flatten() {
            let is_static = self.static_names.iter().any(|known| name.eq(known).unwrap_or(false));
            parts.nodes.push(Node::Static(name.unbind()));
            add(&mut parts, argument, is_static)?;
        }
        Ok(parts)
    }

    /// The variant for these arguments, and the inputs of its program.
    #[inline]
    fn find<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<(Arc<Variant>, Inputs<'py>)> {
        let (py, Parts { nodes, leaves }) = (this.py(), this.get().parts(args, keywords)?);
        let (mut inputs, mut kinds, mut sizes) =
            (Inputs::new(), SmallVec::<[Kind; 4]>::new(), SmallVec::<[i64; 16]>::new());
        for leaf in &leaves {
            let (input, kind) = if PyFloat::is_exact_type_of(leaf) {
                (Borrowed::number(leaf, leaf.extract::<f64>()?.into()), Kind::Float)
            } else if PyInt::is_exact_type_of(leaf) {
                let Ok(value) = leaf.extract::<i64>() else {
                    throw!(Input, "the argument {leaf} does not fit in 64 bits")
                };
                sizes.push(value);
                (Borrowed::number(leaf, value.into()), Kind::Int)
            } else {
                let array = Borrowed::new(leaf, None)?;
                sizes.extend(array.shape.iter().map(|&size| size as i64));
                let kind = Kind::Array(array.dtype, array.shape.len());
                (array, kind)
            };
            inputs.push(input);
            kinds.push(kind);
        }
        let variants = Arc::clone(&this.get().variants());
        let found = variants.iter().find(|variant| variant.serves(py, &nodes, &kinds, &sizes)).cloned();
        Ok((found.map_or_else(|| Self::compile(this, Tree(nodes.into_vec()), &kinds, &sizes), Ok)?, inputs))
    }

    #[cold]
    fn compile(this: &Bound<'_, Self>, arguments: Tree, kinds: &[Kind], sizes: &[i64]) -> PyResult<Arc<Variant>> {
        let describe = |kind: &Kind| match *kind {
            Kind::Array(dtype, rank) => (dtype.name(), rank),
            Kind::Float => ("float", 0),
            Kind::Int => ("int", 0),
        };
        let (arguments, described) = (Py::new(this.py(), arguments)?, kinds.iter().map(describe).collect::<Vec<_>>());
        let compiled = this.call_method1("_compile", (&arguments, described, sizes))?;
        let (likes, program, results): (Vec<Option<isize>>, _, _) = compiled.extract()?;
        let need = |(like, &size): (Option<isize>, &i64)| match like {
            None => Need::Exactly(size),
            Some(position) => usize::try_from(position).map_or(Need::Nothing, Need::Like),
        };
        let needs = likes.into_iter().zip(sizes).map(need).collect();
        let variant = Arc::new(Variant { arguments, kinds: kinds.to_vec(), needs, program, results });
        let mut variants = this.get().variants();
        let all = [&variant].into_iter().chain(variants.iter()).take(MOST_VARIANTS).cloned().collect();
        let old = std::mem::replace(&mut *variants, all);
        drop((variants, old));
        Ok(variant)
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(static_positions: Vec<usize>, static_names: Vec<String>) -> Dispatcher {
        Dispatcher { static_positions, static_names, variants: Mutex::default() }
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        if IS_TRACING.get() {
            return this.getattr(intern!(py, "_function"))?.call(args, keywords);
        }
        let (variant, inputs) = Self::find(this, args, keywords)?;
        let mut outputs = variant.program.get().outputs_of(py, &inputs)?.into_iter();
        let mut next =
            || outputs.next().map_or_else(|| throw!(Internal, "an output is missing"), |it| to_ndarray(py, it));
        variant.results.get().build(py, &mut next)
    }

    /// The program for these arguments, and its inputs.
    #[pyo3(signature = (*args, **keywords))]
    fn _lookup<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<(Py<Program>, Vec<Bound<'py, PyAny>>)> {
        let program = Self::find(this, args, keywords)?.0.program.clone_ref(this.py());
        Ok((program, this.get().parts(args, keywords)?.leaves.into_vec()))
    }

    /// How many programs the function holds.
    #[getter]
    fn cache_size(&self) -> usize {
        self.variants().len()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(variants) = self.variants.try_lock() else { return Ok(()) };
        variants.iter().try_for_each(|variant| visit.call(&variant.arguments).and(visit.call(&variant.results)))
    }

    fn __clear__(&self) {
        let old = std::mem::take(&mut *self.variants());
        drop(old);
    }
}
