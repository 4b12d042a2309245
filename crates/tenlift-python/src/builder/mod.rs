//! The graph builder, as tracing drives it.

mod arguments;
mod constants;

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::thread::{self, ThreadId};

use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;
use tenlift::{Arg, Result, Symbol, Type, Values};
use tenlift_core::error;
use tenlift_graph::internal::*;
use tenlift_graph::{Definition, Mode};

use self::arguments::apply;
pub(crate) use self::arguments::{argument_from_python, argument_to_python};
use crate::arrays::to_tensor;
use crate::errors::{OrRaise, throw};
use crate::program::Model;
use crate::size::{self, PyType, type_from_python, type_to_python};

/// A value of a graph that is being built.
#[pyclass(frozen, eq, hash, module = "tenlift._native")]
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) struct Value {
    pub value: tenlift::Value,
    /// Whether it stands for a Python number.
    #[pyo3(get)]
    pub weak: bool,
}

impl From<tenlift::Value> for Value {
    fn from(value: tenlift::Value) -> Value {
        Value { value, weak: false }
    }
}

fn plain(values: &[Value]) -> Values {
    values.iter().map(|each| each.value).collect()
}

fn strong(values: Values) -> Vec<Value> {
    values.into_iter().map(Value::from).collect()
}

fn types(types: &[PyType<'_>]) -> PyResult<Vec<Type>> {
    types.iter().map(type_from_python).collect()
}

/// A subgraph, with the values that it uses from outside.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Closure(tenlift_graph::Closure);

impl Closure {
    fn arguments(&self, explicit: &[Value]) -> Values {
        plain(explicit).into_iter().chain(self.0.captures.iter().copied()).collect()
    }
}

/// The way back from the cotangents of a function's results to those of its arguments.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Pullback(tenlift_transform::Pullback);

#[derive(Clone)]
enum Held {
    Owned(Rc<tenlift::Builder>),
    /// The builder of a rule that is running further up this thread's stack.
    Lent(*const tenlift::Builder),
    Gone,
}

/// A graph under construction. Only the thread that made it can use it.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Builder {
    thread: ThreadId,
    held: RefCell<Held>,
}

// SAFETY: only `thread` reaches `held`, but for dropping it, when no call is under way that holds a clone of the `Rc`.
unsafe impl Send for Builder {}
// SAFETY: as above.
unsafe impl Sync for Builder {}

impl Builder {
    /// Lets Python code use `builder` until `work` returns.
    pub fn lend<'py, T>(
        py: Python<'py>,
        builder: &tenlift::Builder,
        work: impl FnOnce(&Bound<'py, Builder>) -> PyResult<T>,
    ) -> PyResult<T> {
        struct Loan<'py>(Bound<'py, Builder>);
        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                self.0.get().held.replace(Held::Gone);
            }
        }
        work(&Loan(Bound::new(py, Builder { thread: thread::current().id(), held: Held::Lent(builder).into() })?).0)
    }

    fn held(&self) -> PyResult<&RefCell<Held>> {
        if thread::current().id() != self.thread {
            throw!(Graph, "a traced value is used by another thread than the one that is tracing");
        }
        Ok(&self.held)
    }

    fn with<T>(&self, work: impl FnOnce(&tenlift::Builder) -> Result<T>) -> PyResult<T> {
        let held = self.held()?.borrow().clone();
        match held {
            Held::Owned(builder) => work(&builder),
            // SAFETY: the loan ends before the borrow that it was made from does, and this call is within it.
            Held::Lent(builder) => work(unsafe { &*builder }),
            Held::Gone => Err(error!(Graph, "a traced value is used after its function has returned")),
        }
        .or_raise()
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new(name: &str) -> Builder {
        let builder = tenlift::Builder::new(name, crate::registry::current());
        Builder { thread: thread::current().id(), held: Held::Owned(builder.into()).into() }
    }

    #[pyo3(signature = (name, ty, weak = false, binds = None))]
    fn input(&self, name: &str, ty: PyType<'_>, weak: bool, binds: Option<&str>) -> PyResult<Value> {
        let ty = type_from_python(&ty)?;
        self.with(|b| Ok(Value { value: b.bound_input(name, ty, binds.map(Symbol::new))?, weak }))
    }

    fn finish(&self, outputs: Vec<(String, Value)>) -> PyResult<Model> {
        self.with(|b| outputs.iter().try_for_each(|(name, output)| b.output(name, output.value)))?;
        let Held::Owned(builder) = self.held()?.replace(Held::Gone) else {
            throw!(Graph, "a rule cannot finish its graph")
        };
        let Ok(builder) = Rc::try_unwrap(builder) else { throw!(Graph, "a rule cannot finish its graph") };
        Ok(Model(builder.finish().or_raise()?.into()))
    }

    /// A copy of an array, which equal constants of other graphs share.
    fn constant(&self, array: &Bound<'_, PyAny>) -> PyResult<Value> {
        let tensor = constants::shared(to_tensor(array)?).or_raise()?;
        self.with(|b| Ok(b.constant(tensor).into()))
    }

    /// A Python number or a size, as a weak value.
    fn number(&self, number: &Bound<'_, PyAny>) -> PyResult<Value> {
        let value = match argument_from_python(number, true)? {
            Arg::Scalar(scalar) => self.with(|b| Ok(b.scalar(scalar)))?,
            Arg::Int(size) => self.with(|b| Ok(b.size_value(size)))?,
            _ => throw!(Graph, "{} is not a number", number.repr()?),
        };
        Ok(Value { value, weak: true })
    }

    /// `value` as a tensor: a weak float becomes `f32`, and a weak complex number `c64`.
    fn strengthen(&self, value: Value) -> PyResult<Value> {
        self.with(|b| {
            b.check_usable(value.value)?;
            let dtype = arguments::default_dtype(b.dtype(value.value));
            Ok(if value.weak { b.convert(value.value, dtype)? } else { value.value }.into())
        })
    }

    fn type_of<'py>(&self, py: Python<'py>, value: Value) -> PyResult<PyType<'py>> {
        type_to_python(py, &self.with(|b| b.types_of(&[value.value]))?[0])
    }

    fn set_source(&self, source: &str) -> PyResult<()> {
        self.with(|b| {
            b.set_source(source);
            Ok(())
        })
    }

    fn hint(&self, name: &str, value: i64) -> PyResult<()> {
        self.with(|b| {
            b.hint(Symbol::new(name), value);
            Ok(())
        })
    }

    /// Makes each call check that `a <= b`, or with `equal`, that `a == b`.
    fn require(&self, a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>, equal: bool) -> PyResult<()> {
        let (a, b) = (size::from_python(a)?, size::from_python(b)?);
        self.with(
            |builder| if equal { builder.require_equal(&a, &b).map(drop) } else { builder.require_at_most(&a, &b) },
        )
    }

    /// The one integer in `value`, as a size.
    fn size_from<'py>(&self, py: Python<'py>, name: &str, value: Value) -> PyResult<Bound<'py, PyAny>> {
        size::to_python(py, &self.with(|b| b.size_from(name, value.value))?)
    }

    fn apply(&self, name: &str, args: Vec<Bound<'_, PyAny>>) -> PyResult<Vec<Value>> {
        let args: Vec<Arg<Value>> = args.iter().map(|arg| argument_from_python(arg, false)).collect::<PyResult<_>>()?;
        self.with(|b| apply(b, name, &args))
    }

    /// Adds the nodes of a model, with `inputs` in place of its inputs.
    fn inline(&self, model: &Model, inputs: Vec<Value>) -> PyResult<Vec<Value>> {
        self.with(|b| b.inline(&*model.0.graph()?, &plain(&inputs))).map(strong)
    }

    /// A hash of the elements of a constant.
    fn digest(&self, value: Value) -> PyResult<u64> {
        self.with(|b| match b.definition(value.value) {
            Definition::Constant(tensor) => Ok(FxBuildHasher.hash_one(tensor.bytes())),
            Definition::Scalar(scalar) => Ok(FxBuildHasher.hash_one(scalar)),
            _ => Err(error!(Internal, "only a constant has a digest")),
        })
    }

    /// A size as a Python expression of the symbols that inputs bind.
    fn formula(&self, size: &size::Int) -> PyResult<String> {
        self.with(|b| Ok(b.inspect(|graph| size::formula(&size.0, graph.sizes()))))
    }

    fn host_call(&self, function: &str, operands: Vec<Value>, results: Vec<PyType<'_>>) -> PyResult<Vec<Value>> {
        let results = types(&results)?;
        self.with(|b| b.host_call(function, &plain(&operands), &results)).map(strong)
    }

    fn begin_subgraph(&self, parameters: Vec<PyType<'_>>) -> PyResult<Vec<Value>> {
        let parameters = types(&parameters)?;
        self.with(|b| b.begin_subgraph(&parameters)).map(strong)
    }

    fn end_subgraph(&self, results: Vec<Value>) -> PyResult<Closure> {
        self.with(|b| b.end_subgraph(&plain(&results))).map(Closure)
    }

    fn if_node(&self, condition: Value, then: &Closure, otherwise: &Closure) -> PyResult<Vec<Value>> {
        self.with(|b| b.if_node(condition.value, then.0.clone(), otherwise.0.clone())).map(strong)
    }

    fn while_node(&self, initial: Vec<Value>, condition: &Closure, body: &Closure) -> PyResult<Vec<Value>> {
        self.with(|b| b.while_node(&plain(&initial), condition.0.clone(), body.0.clone(), Vec::new())).map(strong)
    }

    /// `count` is a value or a size.
    fn scan_node(
        &self,
        count: &Bound<'_, PyAny>,
        initial: Vec<Value>,
        xs: Vec<Value>,
        body: &Closure,
        reverse: bool,
    ) -> PyResult<Vec<Value>> {
        let count = match count.cast::<Value>() {
            Ok(count) => count.get().value,
            Err(_) => size::from_python(count).and_then(|size| self.with(|b| Ok(b.size_value(size))))?,
        };
        self.with(|b| b.scan_node(count, &plain(&initial), &plain(&xs), body.0.clone(), reverse)).map(strong)
    }

    fn custom_node(&self, operands: Vec<Value>, body: &Closure, rule: &Closure, forward: bool) -> PyResult<Vec<Value>> {
        let mode = if forward { Mode::Forward } else { Mode::Reverse };
        self.with(|b| b.custom_node(&plain(&operands), body.0.clone(), rule.0.clone(), mode)).map(strong)
    }

    fn jvp(
        &self,
        function: &Closure,
        primals: Vec<Value>,
        tangents: Vec<Value>,
    ) -> PyResult<(Vec<Value>, Vec<Option<Value>>)> {
        let primals = function.arguments(&primals);
        let mut tangents: Vec<_> = tangents.iter().map(|tangent| Some(tangent.value)).collect();
        tangents.resize(primals.len(), None);
        let (results, tangents) = self.with(|b| tenlift_transform::jvp(b, &function.0.graph, &primals, &tangents))?;
        Ok((strong(results), tangents.into_iter().map(|tangent| tangent.map(Value::from)).collect()))
    }

    fn vjp(&self, function: &Closure, primals: Vec<Value>) -> PyResult<(Vec<Value>, Pullback)> {
        let (positions, primals): (Vec<usize>, _) = ((0..primals.len()).collect(), function.arguments(&primals));
        let (results, pullback) = self.with(|b| tenlift_transform::vjp(b, &function.0.graph, &primals, &positions))?;
        Ok((strong(results), Pullback(pullback)))
    }

    fn pull_back(&self, pullback: &Pullback, cotangents: Vec<Option<Value>>) -> PyResult<Vec<Value>> {
        let cotangents: Vec<_> = cotangents.iter().map(|cotangent| cotangent.map(|it| it.value)).collect();
        self.with(|b| pullback.0.apply_or_zeros(b, &cotangents)).map(strong)
    }

    fn value_and_grad(&self, function: &Closure, primals: Vec<Value>) -> PyResult<(Vec<Value>, Vec<Value>)> {
        let (positions, primals): (Vec<usize>, _) = ((0..primals.len()).collect(), function.arguments(&primals));
        let (results, gradients) =
            self.with(|b| tenlift_transform::value_and_grad(b, &function.0.graph, &primals, &positions))?;
        Ok((strong(results), strong(gradients)))
    }

    fn vmap(
        &self,
        function: &Closure,
        arguments: Vec<Value>,
        mut in_axes: Vec<Option<i64>>,
        out_axes: Vec<Option<i64>>,
    ) -> PyResult<Vec<Value>> {
        let arguments = function.arguments(&arguments);
        in_axes.resize(arguments.len(), None);
        self.with(|b| tenlift_transform::vmap(b, &function.0.graph, &arguments, &in_axes, &out_axes)).map(strong)
    }
}
