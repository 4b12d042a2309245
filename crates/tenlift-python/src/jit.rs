//! The calls of a jitted function: find the program that was compiled for such arguments, and run it.

use std::cell::Cell;
use std::cmp::Reverse;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyTuple};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyTypeInfo, PyVisit, intern};
use smallvec::SmallVec;
use tenlift::{DType, ErrorKind};

use crate::arrays::{Borrowed, Inputs, to_ndarray, to_number};
use crate::errors::{OrRaise, throw};
use crate::gil;
use crate::program::Program;
use crate::tree::{Node, Parts, Tree};

/// A function keeps at most so many programs, and drops the least recently used.
const MOST_VARIANTS: usize = 64;
/// It also drops them while their constants take more than this...
const MOST_BYTES: usize = 256 << 20;
/// ...but keeps this many, or one that closes over large weights would compile whenever the batch size changed.
const FEWEST_VARIANTS: usize = 4;

thread_local! {
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
}

/// Says whether this thread is tracing, in which case a jitted function is traced in place.
#[pyfunction]
pub(crate) fn set_tracing(is_tracing: bool) {
    gil::survive_exit();
    IS_TRACING.set(is_tracing);
}

/// What a leaf of the arguments is, but for its sizes.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Array(DType, usize),
    Float,
    Int,
}

/// The arguments of a call, taken apart.
#[derive(Default)]
struct Call<'py> {
    parts: Parts<'py>,
    inputs: Inputs<'py>,
    kinds: SmallVec<[Kind; 4]>,
    /// Leaf by leaf: the size of each axis of an array, the value of an `int`, or the bits of a `float`.
    numbers: SmallVec<[i64; 16]>,
}

impl<'py> Call<'py> {
    /// The tree, the dtype and rank of each leaf, the numbers and the leaves.
    fn describe(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let describe = |kind: &Kind| match *kind {
            Kind::Array(dtype, rank) => (dtype.name(), rank),
            Kind::Float => ("float", 0),
            Kind::Int => ("int", 0),
        };
        let tree = Tree(std::mem::take(&mut self.parts.nodes).into_vec());
        let kinds: Vec<_> = self.kinds.iter().map(describe).collect();
        (tree, kinds, &self.numbers[..], &self.parts.leaves[..]).into_pyobject(py)
    }
}

/// A program, and the calls that it serves. `_jit.py` makes these, and describes the fields.
#[derive(FromPyObject)]
struct Compiled {
    program: Py<Program>,
    arguments: Py<Tree>,
    needs: Vec<(i64, i64, usize)>,
    guard: Option<Py<PyAny>>,
    guarded_statics: Vec<usize>,
    guarded_leaves: Vec<usize>,
    guarded_sizes: Vec<usize>,
    results: Py<Tree>,
    are_bare: Vec<bool>,
    has_symbols: bool,
    held_bytes: usize,
    untested: Py<PyAny>,
}

struct Variant {
    compiled: Compiled,
    kinds: Vec<Kind>,
    /// The function's clock at the last call.
    used: AtomicU64,
}

impl Variant {
    #[inline]
    fn serves(&self, py: Python<'_>, call: &Call<'_>) -> PyResult<bool> {
        let Compiled { arguments, needs, guard, .. } = &self.compiled;
        let is_met = |(&(least, most, like), number): (&(i64, i64, usize), &i64)| {
            (least..=most).contains(number) && call.numbers.get(like) == Some(number)
        };
        let fits = self.kinds[..] == call.kinds[..]
            && needs.iter().zip(&call.numbers).all(is_met)
            && arguments.get().matches(py, &call.parts.nodes);
        guard.as_ref().filter(|_| fits).map_or(Ok(fits), |guard| self.passes(guard.bind(py), call))
    }

    fn passes(&self, guard: &Bound<'_, PyAny>, call: &Call<'_>) -> PyResult<bool> {
        let (py, Compiled { guarded_statics, guarded_leaves, guarded_sizes, .. }) = (guard.py(), &self.compiled);
        let statics = guarded_statics.iter().filter_map(|&at| match &call.parts.nodes[at] {
            Node::Static(object) => Some(Ok(object.bind(py).clone())),
            _ => None,
        });
        let leaves = guarded_leaves.iter().map(|&at| Ok(call.parts.leaves[at].clone()));
        let sizes = guarded_sizes.iter().map(|&at| call.numbers[at].into_bound_py_any(py));
        let arguments = statics.chain(leaves).chain(sizes).collect::<PyResult<SmallVec<[_; 8]>>>()?;
        guard.call1(PyTuple::new(py, arguments)?)?.is_truthy()
    }
}

/// The base of jitted functions. A subclass gives `_function`, and `_compile` for arguments that no program serves.
#[pyclass(frozen, subclass, module = "tenlift._native")]
pub(crate) struct Dispatcher {
    static_positions: Vec<usize>,
    static_names: Vec<String>,
    /// Newest first. The list is replaced whole, so that no lock is held while Python code runs.
    variants: Mutex<Arc<[Arc<Variant>]>>,
    clock: AtomicU64,
}

impl Dispatcher {
    fn variants(&self) -> MutexGuard<'_, Arc<[Arc<Variant>]>> {
        self.variants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fills `call` with the parts of the tree `(args, keywords)`.
    #[inline]
    fn take_apart<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        call: &mut Call<'py>,
    ) -> PyResult<()> {
        gil::survive_exit();
        let Call { parts, inputs, kinds, numbers } = call;
        let add = |parts: &mut Parts<'py>, argument: Bound<'py, PyAny>, is_static: bool| {
            if !is_static {
                return parts.add(argument, 0);
            }
            parts.nodes.push(Node::Static(argument.unbind()));
            Ok(())
        };
        parts.nodes.extend([Node::Tuple(2), Node::Tuple(args.len())]);
        for (position, argument) in args.iter().enumerate() {
            add(parts, argument, self.static_positions.contains(&position))?;
        }
        parts.nodes.push(Node::Dict(keywords.map_or(0, |keywords| keywords.len())));
        for (name, argument) in keywords.into_iter().flatten() {
            let is_static = self.static_names.iter().any(|known| name.eq(known).unwrap_or(false));
            parts.nodes.push(Node::Static(name.unbind()));
            add(parts, argument, is_static)?;
        }
        for leaf in &parts.leaves {
            let (input, kind) = if PyFloat::is_exact_type_of(leaf) {
                let value = leaf.extract::<f64>()?;
                numbers.push(value.to_bits() as i64);
                (Borrowed::number(leaf, value.into()), Kind::Float)
            } else if PyInt::is_exact_type_of(leaf) {
                let value = leaf.extract::<i64>()?;
                numbers.push(value);
                (Borrowed::number(leaf, value.into()), Kind::Int)
            } else {
                let array = Borrowed::new(leaf, None)?;
                numbers.extend(array.shape.iter().map(|&size| size as i64));
                let kind = Kind::Array(array.dtype, array.shape.len());
                (array, kind)
            };
            inputs.push(input);
            kinds.push(kind);
        }
        Ok(())
    }

    #[inline]
    fn find(&self, py: Python<'_>, call: &Call<'_>) -> PyResult<Option<Arc<Variant>>> {
        let variants = Arc::clone(&self.variants());
        for variant in variants.iter() {
            if variant.serves(py, call)? {
                // A tick that is lost in a race only changes which program is dropped first.
                let now = self.clock.load(Relaxed) + 1;
                self.clock.store(now, Relaxed);
                variant.used.store(now, Relaxed);
                return Ok(Some(Arc::clone(variant)));
            }
        }
        Ok(None)
    }

    /// Has Python compile for the call that `described` describes. With `fixes_sizes`, no size is made symbolic.
    #[cold]
    fn compile(
        this: &Bound<'_, Self>,
        described: &Bound<'_, PyTuple>,
        kinds: &[Kind],
        fixes_sizes: bool,
    ) -> PyResult<Arc<Variant>> {
        let (py, dispatcher) = (this.py(), this.get());
        let compiled = this.call_method1("_compile", (described, fixes_sizes))?.extract()?;
        let used = (dispatcher.clock.fetch_add(1, Relaxed) + 1).into();
        let variant = Arc::new(Variant { compiled, kinds: kinds.to_vec(), used });

        let mut variants = dispatcher.variants();
        let alive = variants.iter().filter(|old| !old.compiled.arguments.get().is_dead(py));
        let mut all: Vec<_> = [&variant].into_iter().chain(alive).cloned().collect();
        all[1..].sort_by_cached_key(|old| Reverse(old.used.load(Relaxed)));
        let totals = all.iter().scan(0, |total, each| {
            *total += each.compiled.held_bytes + each.compiled.program.get().program.constant_bytes();
            Some(*total)
        });
        let affordable = totals.take_while(|&total| total <= MOST_BYTES).count();
        let kept = &all[..affordable.clamp(FEWEST_VARIANTS, MOST_VARIANTS).min(all.len())];
        // The order of age stays, so that a program for one odd call comes before the general one that failed at it.
        let is_kept = |each: &&Arc<Variant>| kept.iter().any(|kept| Arc::ptr_eq(kept, each));
        let new = [&variant].into_iter().chain(variants.iter().filter(is_kept)).cloned().collect();
        let old = std::mem::replace(&mut *variants, new);
        drop((variants, old));
        Ok(variant)
    }
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(static_positions: Vec<usize>, static_names: Vec<String>) -> Dispatcher {
        Dispatcher { static_positions, static_names, variants: Mutex::default(), clock: 0.into() }
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, dispatcher, mut call) = (this.py(), this.get(), Call::default());
        if IS_TRACING.get() {
            return this.getattr(intern!(py, "_function"))?.call(args, keywords);
        }
        dispatcher.take_apart(args, keywords, &mut call)?;
        let mut variant = match dispatcher.find(py, &call)? {
            Some(variant) => variant,
            None => Self::compile(this, &call.describe(py)?, &call.kinds, false)?,
        };
        let mut outputs = variant.compiled.program.get().outputs_of(py, &call.inputs);
        // The sizes break an assumption of the graph, and nothing has run. Tracing with them either finds another way,
        // or raises what it would have raised at a first call.
        if variant.compiled.has_symbols && outputs.as_ref().is_err_and(|error| error.kind() == ErrorKind::Input) {
            call = Call::default();
            dispatcher.take_apart(args, keywords, &mut call)?;
            variant = Self::compile(this, &call.describe(py)?, &call.kinds, true)?;
            outputs = variant.compiled.program.get().outputs_of(py, &call.inputs);
        }
        let mut outputs = outputs.or_raise()?.into_iter().zip(&variant.compiled.are_bare);
        variant.compiled.results.get().build(py, &mut || match outputs.next() {
            Some((output, false)) => to_ndarray(py, output),
            Some((output, true)) => to_number(py, &output),
            None => throw!(Internal, "an output is missing"),
        })
    }

    /// The program for these arguments, its `untested`, and a description of the call.
    #[pyo3(signature = (*args, **keywords))]
    fn _lookup<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<(Py<Program>, Py<PyAny>, Bound<'py, PyTuple>)> {
        let (py, dispatcher, mut call) = (this.py(), this.get(), Call::default());
        dispatcher.take_apart(args, keywords, &mut call)?;
        let (found, described) = (dispatcher.find(py, &call)?, call.describe(py)?);
        let variant = found.map_or_else(|| Self::compile(this, &described, &call.kinds, false), Ok)?;
        Ok((variant.compiled.program.clone_ref(py), variant.compiled.untested.clone_ref(py), described))
    }

    /// How many programs the function holds.
    #[getter]
    fn cache_size(&self) -> usize {
        self.variants().len()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(variants) = self.variants.try_lock() else { return Ok(()) };
        variants.iter().try_for_each(|variant| {
            let Compiled { program, arguments, guard, results, untested, .. } = &variant.compiled;
            let held = [program.as_any(), arguments.as_any(), results.as_any(), untested];
            held.into_iter().chain(guard).try_for_each(|object| visit.call(object))
        })
    }

    fn __clear__(&self) {
        let old = std::mem::take(&mut *self.variants());
        drop(old);
    }
}
