//! The ops that Python sees: the built-in ones, and those that have been registered in this process.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tenlift::{ErrorKind, OnComplex, OpDef, Param, ParamKind, Registry, Type};
use tenlift_core::fork::Lock;
use tenlift_graph::internal::*;
use tenlift_graph::{Call, Promotion};

use crate::builder::{Builder, Value, argument_from_python, argument_to_python};
use crate::errors::{OrRaise, set_aside, throw};
use crate::gil;
use crate::loops::Function;
use crate::size::type_to_python;

static EXTENDED: std::sync::LazyLock<Lock<Option<Arc<Registry>>>> = std::sync::LazyLock::new(Lock::default);

pub(crate) fn current() -> Arc<Registry> {
    EXTENDED.lock().clone().unwrap_or_else(tenlift::registry)
}

/// A parameter's name, its former names, its kind, whether it has a default, and the default.
type Parameter<'py> = (String, Vec<String>, String, bool, Option<Bound<'py, PyAny>>);

/// An op's name, its line of documentation, its parameters, and whether it turns integers into floats.
type Description<'py> = (String, String, Vec<Parameter<'py>>, bool);

/// Every op.
#[pyfunction]
pub(crate) fn ops(py: Python<'_>) -> PyResult<Vec<Description<'_>>> {
    let describe = |op: &OpDef| {
        let parameters = op.params.iter().map(|param| {
            let default =
                param.default.as_ref().map(|arg| argument_to_python(py, arg, &mut |_| Ok(py.None().into_bound(py))));
            let kind = format!("{:?}", param.kind);
            Ok((param.name.clone(), param.former_names.clone(), kind, default.is_some(), default.transpose()?))
        });
        let makes_floats = matches!(op.promotion, Promotion::Float | Promotion::Divide);
        Ok((op.name.clone(), op.doc.clone(), parameters.collect::<PyResult<_>>()?, makes_floats))
    };
    current().ops().map(describe).collect()
}

/// An op's operands by name, and its attributes: each a name, a kind, and a default unless it is required.
type Signature<'py> = (Vec<String>, Vec<(String, String, Option<Bound<'py, PyAny>>)>);

fn params((operands, attributes): Signature<'_>) -> PyResult<Vec<Param>> {
    let mut params: Vec<Param> = operands.iter().map(|name| Param::new(name, ParamKind::Tensor)).collect();
    for (name, kind, default) in attributes {
        let kind = match kind.as_str() {
            "bool" => ParamKind::Bool,
            "int" => ParamKind::Int,
            "float" => ParamKind::Float,
            "str" => ParamKind::Str,
            "tuple" => ParamKind::Ints,
            _ => throw!(Graph, "the attribute `{name}` must be a bool, an int, a float, a str or a tuple of ints"),
        };
        let default = default.map(|default| argument_from_python(&default, false)).transpose()?;
        let default = default.map(|default| default.map(&mut |it| it.value, &mut Clone::clone));
        params.push(Param { default, ..Param::new(&name, kind) });
    }
    Ok(params)
}

fn register(op: OpDef) -> PyResult<()> {
    let mut extended = EXTENDED.lock();
    let mut registry = Registry::clone(&extended.clone().unwrap_or_else(tenlift::registry));
    let outcome = registry.register(op).map(|_| *extended = Some(registry.into()));
    drop(extended);
    outcome.or_raise()
}

/// Adds an op whose results are `decompose(builder, arguments)`.
#[pyfunction]
pub(crate) fn register_composite(
    name: &str,
    doc: String,
    signature: Signature<'_>,
    decompose: Py<PyAny>,
) -> PyResult<()> {
    let rule = move |builder: &tenlift::Builder, call: &Call| {
        gil::acquire(|py| {
            let results = Builder::lend(py, builder, |lent| {
                let mut tensor = |&value: &tenlift::Value| Value::from(value).into_bound_py_any(py);
                let args = call.args().iter().map(|arg| argument_to_python(py, arg, &mut tensor));
                decompose.bind(py).call1((lent, args.collect::<PyResult<Vec<_>>>()?))?.extract::<Vec<Value>>()
            });
            let results = results.map_err(|exception| set_aside(py, exception, ErrorKind::Graph))?;
            results.iter().map(|result| builder.check_usable(result.value).map(|()| result.value)).collect()
        })
    };
    register(OpDef {
        doc,
        complex: OnComplex::Same,
        decomposition: Some(Arc::new(rule)),
        ..OpDef::new(name, params(signature)?)
    })
}

/// Adds an op whose loops are `define(arguments)`, in which each operand is its type.
#[pyfunction]
pub(crate) fn register_primitive(name: &str, doc: String, signature: Signature<'_>, define: Py<PyAny>) -> PyResult<()> {
    let rule = move |call: &Call<Type>| {
        gil::acquire(|py| {
            let function = || {
                let mut tensor = |ty: &Type| type_to_python(py, ty)?.into_bound_py_any(py);
                let args = call.args().iter().map(|arg| argument_to_python(py, arg, &mut tensor));
                let function = define.bind(py).call1((args.collect::<PyResult<Vec<_>>>()?,))?;
                Ok(function.cast::<Function>()?.get().0.clone())
            };
            function().map_err(|exception| set_aside(py, exception, ErrorKind::Graph))
        })
    };
    register(OpDef { doc, ..tenlift::loops::op(name, params(signature)?, rule) })
}
