//! The arguments of an op, and the rule for Python's numbers.
//!
//! A number is *bare* until it meets a tensor. It is either a literal, or a *weak* value of the graph, such as an
//! argument of a jitted function: one that is held as `c128`, `f64`, `i64` or `bool`, and promoted as a literal would be. An op
//! on bare numbers alone works in those dtypes, and gives a weak value.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyList, PyString};
use tenlift::{Arg, Builder, Complex, DType, OpDef, Param, Result, Values};
use tenlift_core::{Priority, promote};
use tenlift_graph::Promotion;
use tenlift_graph::internal::*;
use tenlift_ops::op::{ASTYPE, BITCAST};

use super::Value;
use crate::arrays::from_scalar;
use crate::errors::throw;
use crate::size;
use crate::tree::StandIn;

pub(crate) fn argument_from_python(object: &Bound<'_, PyAny>, in_list: bool) -> PyResult<Arg<Value>> {
    Ok(if object.is_none() {
        Arg::None
    } else if let Ok(value) = object.cast::<Value>() {
        Arg::Value(*value.get())
    } else if object.is_instance_of::<StandIn>() {
        // It is from another trace than this one, which can only use its value.
        argument_from_python(&object.getattr("_step")?.call_method0("fixed")?, in_list)?
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Arg::Scalar(flag.is_true().into())
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Arg::Scalar(number.value().into())
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Arg::Scalar(Complex::new(number.real(), number.imag()).into())
    } else if let Ok(text) = object.cast::<PyString>() {
        Arg::Str(text.to_cow()?.into())
    } else if let Some(list) = object.cast::<PyList>().ok().filter(|_| !in_list) {
        Arg::List(list.iter().map(|item| argument_from_python(&item, true)).collect::<PyResult<_>>()?)
    } else if object.is_instance_of::<PyInt>() && object.extract::<i64>().is_err() {
        let Ok(number) = object.extract::<u64>() else { throw!(Graph, "{object} does not fit in 64 bits") };
        Arg::Scalar(number.into())
    } else {
        Arg::Int(size::from_python(object)?)
    })
}

pub(crate) fn argument_to_python<'py, V>(
    py: Python<'py>,
    arg: &Arg<V>,
    tensor: &mut dyn FnMut(&V) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    match arg {
        Arg::None => Ok(py.None().into_bound(py)),
        Arg::Value(value) => tensor(value),
        Arg::Int(int) => size::to_python(py, int),
        Arg::Scalar(number) => from_scalar(py, *number),
        Arg::Str(text) => (&**text).into_bound_py_any(py),
        Arg::DType(dtype) => dtype.name().into_bound_py_any(py),
        Arg::List(items) => items
            .iter()
            .map(|item| argument_to_python(py, item, tensor))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        _ => throw!(Internal, "an argument is of a kind that Python has no form for"),
    }
}

/// Applies the op `name`, given an argument for each parameter.
pub(super) fn apply(builder: &Builder, name: &str, args: &[Arg<Value>]) -> Result<Vec<Value>> {
    let id = builder.registry().lookup(name)?;
    let (op, values) = (&builder.registry()[id], Arg::operands(args));
    values.iter().try_for_each(|operand| builder.check_usable(operand.value))?;
    // `bitcast` reads the bits of the tensor that its operand would make.
    if operands(op, args).next().is_some() && values.iter().all(|operand| operand.weak) && id != BITCAST {
        let results = as_numbers(builder, op, args).and_then(|args| builder.apply(id, args));
        let is_number =
            |value| matches!(builder.dtype(value), DType::C128 | DType::F64 | DType::I64 | DType::U64 | DType::Bool);
        // An op that makes a tensor out of numbers, as `stack` does, makes one of the default dtype.
        if let Some(results) = results.ok().filter(|results| results.iter().all(|&it| builder.rank(it) == 0)) {
            let weak = |value| id != ASTYPE && is_number(value);
            return Ok(results.into_iter().map(|value| Value { value, weak: weak(value) }).collect());
        }
    }
    Ok(among_tensors(builder, op, args, |args| builder.apply(id, args))?.into_iter().map(Value::from).collect())
}

/// The dtype of the tensor that a weak value of `dtype` makes by itself.
pub(super) fn default_dtype(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_complex() => DType::C64,
        _ if dtype.is_float() => DType::F32,
        _ => dtype,
    }
}

/// Each operand with its parameter.
fn operands<'a, V>(op: &'a OpDef, args: &'a [Arg<V>]) -> impl Iterator<Item = (&'a Param, &'a Arg<V>)> {
    let given = op.params.iter().zip(args).filter(|(param, _)| param.is_operand());
    given.flat_map(|(param, arg)| arg.items().iter().map(move |item| (param, item)))
}

fn is_promoted(op: &OpDef, param: &Param) -> bool {
    param.promoted && op.promotion != Promotion::None
}

fn standing(builder: &Builder, operand: &Arg<Value>) -> (DType, Priority) {
    match operand {
        Arg::Value(it) if it.weak => (builder.dtype(it.value), Priority::Scalar),
        _ => builder.standing(&operand.map(&mut |it| it.value, &mut Clone::clone)),
    }
}

/// The dtype that the builder would give the promoted operands, were the weak ones literals.
fn common_dtype(builder: &Builder, op: &OpDef, args: &[Arg<Value>]) -> Option<DType> {
    let promoted = operands(op, args).filter(|(param, _)| is_promoted(op, param));
    let common = promote(promoted.map(|(_, operand)| standing(builder, operand))).ok()?;
    Some(match op.promotion {
        Promotion::Bool => DType::Bool,
        Promotion::Float | Promotion::Divide if !common.is_inexact() => DType::F32,
        _ => common,
    })
}

/// `args`, with each operand for which `dtype_for` gives a dtype made a value of that.
fn converted(
    builder: &Builder,
    op: &OpDef,
    args: &[Arg<Value>],
    dtype_for: impl Fn(&Param, &Arg<Value>) -> Option<DType>,
) -> Result<Vec<Arg>> {
    let convert = |param: &Param, item: &Arg<Value>| {
        let plain = item.map(&mut |operand| operand.value, &mut Clone::clone);
        match dtype_for(param, item).filter(|_| param.is_operand() && plain != Arg::None) {
            Some(dtype) => builder.operand(&plain, dtype).map(Arg::from),
            None => Ok(plain),
        }
    };
    let each = op.params.iter().zip(args).map(|(param, arg)| match arg {
        Arg::List(items) => items.iter().map(|item| convert(param, item)).collect::<Result<_>>().map(Arg::List),
        _ => convert(param, arg),
    });
    each.collect()
}

/// The arguments of an op on bare numbers alone, in which no float is narrowed.
fn as_numbers(builder: &Builder, op: &OpDef, args: &[Arg<Value>]) -> Result<Vec<Arg>> {
    let common = common_dtype(builder, op, args).map(|dtype| match dtype {
        _ if dtype.is_complex() => DType::C128,
        _ if dtype.is_float() => DType::F64,
        _ => dtype,
    });
    converted(builder, op, args, |param, operand| match is_promoted(op, param) {
        true => common,
        false => Some(standing(builder, operand).0),
    })
}

/// The results of `apply`, once each weak value has the dtype that a literal in its place would be given.
fn among_tensors(
    builder: &Builder,
    op: &OpDef,
    args: &[Arg<Value>],
    apply: impl FnOnce(Vec<Arg>) -> Result<Values>,
) -> Result<Values> {
    let has_weak = Arg::operands(args).iter().any(|operand| operand.weak);
    let common = common_dtype(builder, op, args).filter(|_| has_weak);
    // A number that scales a half stays `f32`, as a literal does.
    let rounded =
        common.filter(|dtype| dtype.is_half() && matches!(op.promotion, Promotion::Multiply | Promotion::Divide));
    let results = apply(converted(builder, op, args, |param, operand| {
        let Arg::Value(Value { value, weak }) = *operand else { return None };
        match common.filter(|_| is_promoted(op, param)) {
            Some(_) if rounded.is_some() => Some(DType::F32),
            Some(common) => weak.then_some(common),
            None => weak.then(|| default_dtype(builder.dtype(value))),
        }
    })?)?;
    results.into_iter().map(|result| rounded.map_or(Ok(result), |half| builder.convert(result, half))).collect()
}
