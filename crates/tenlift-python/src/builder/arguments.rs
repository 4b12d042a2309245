//! The arguments of an op, and the rule for traced Python numbers.
//!
//! A number that is an argument of a jitted function is an input of the graph, so that a new value compiles nothing.
//! It is *weak*: held as `f64` or `i64`, and promoted as a literal would be when it meets a tensor.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyList, PyString};
use tenlift::{Arg, Builder, DType, Result, Scalar, Values};
use tenlift_core::{Priority, promote};
use tenlift_graph::Promotion;

use super::Value;
use crate::errors::throw;
use crate::size;

pub(crate) fn argument_from_python(object: &Bound<'_, PyAny>, in_list: bool) -> PyResult<Arg<Value>> {
    Ok(if object.is_none() {
        Arg::None
    } else if let Ok(value) = object.cast::<Value>() {
        Arg::Value(*value.get())
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Arg::Scalar(flag.is_true().into())
    } else if let Ok(number) = object.cast::<PyFloat>() {
        Arg::Scalar(number.value().into())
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
        Arg::Scalar(number) if number.dtype() == DType::Bool => number.to::<bool>().into_bound_py_any(py),
        Arg::Scalar(number) if number.dtype().is_float() => number.to::<f64>().into_bound_py_any(py),
        Arg::Scalar(number) if number.dtype().is_signed() => number.to::<i64>().into_bound_py_any(py),
        Arg::Scalar(number) => number.to::<u64>().into_bound_py_any(py),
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

/// Applies the op `name`, given an argument for each parameter. Says too whether the results are weak.
pub(super) fn apply(builder: &Builder, name: &str, args: &[Arg<Value>]) -> Result<(Values, bool)> {
    let id = builder.registry().lookup(name)?;
    let (op, operands) = (&builder.registry()[id], Arg::operands(args));
    operands.iter().try_for_each(|operand| builder.check_usable(operand.value))?;
    let mut plain: Vec<Arg> = args.iter().map(|arg| arg.map(&mut |operand| operand.value, &mut Clone::clone)).collect();
    if !operands.iter().any(|operand| operand.weak) {
        return Ok((builder.apply(id, plain)?, false));
    }
    let is_promoted = |param: &tenlift::Param| param.is_operand() && param.promoted && op.promotion != Promotion::None;
    let promoted =
        || op.params.iter().zip(args).filter(|(param, _)| is_promoted(param)).flat_map(|(_, arg)| arg.items());
    let ranked = promoted().filter_map(|item| match item {
        Arg::Value(it) if it.weak => Some((builder.dtype(it.value), Priority::Scalar)),
        Arg::Value(it) if builder.rank(it.value) == 0 => Some((builder.dtype(it.value), Priority::ZeroDim)),
        Arg::Value(it) => Some((builder.dtype(it.value), Priority::Tensor)),
        Arg::Scalar(number) => Some((number.dtype(), Priority::Scalar)),
        Arg::Int(_) => Some((DType::I64, Priority::Scalar)),
        _ => None,
    });
    let mut common = promote(ranked).ok();
    let stays_weak = common.is_some() && operands.iter().all(|operand| operand.weak);
    let needs_floats = matches!(op.promotion, Promotion::Float | Promotion::Divide);
    if stays_weak && (needs_floats || common == Some(DType::F32)) {
        common = Some(DType::F64);
    } else if needs_floats && common.is_some_and(|dtype| !dtype.is_float()) {
        common = Some(DType::F32);
    }
    // A number that scales a half stays `f32`, as a literal does.
    let rounded =
        common.filter(|dtype| dtype.is_half() && matches!(op.promotion, Promotion::Multiply | Promotion::Divide));
    for ((param, arg), plain) in op.params.iter().zip(args).zip(&mut plain) {
        let items = if let Arg::List(items) = plain { &mut items[..] } else { std::slice::from_mut(plain) };
        for (given, item) in arg.items().iter().zip(items) {
            let Arg::Value(Value { value, weak }) = *given else { continue };
            let dtype = match common.filter(|_| is_promoted(param)) {
                Some(_) if rounded.is_some() => DType::F32,
                Some(common) if weak => common,
                None if weak && name != "astype" && builder.dtype(value).is_float() => DType::F32,
                _ => continue,
            };
            *item = builder.convert(value, dtype)?.into();
        }
    }
    let mut results = builder.apply(id, plain)?;
    if let Some(half) = rounded {
        results = results.into_iter().map(|result| builder.convert(result, half)).collect::<Result<_>>()?;
    }
    let is_weak =
        stays_weak && results.iter().all(|&result| builder.rank(result) == 0 && builder.dtype(result) != DType::Bool);
    Ok((results, is_weak))
}

/// A Python number as a constant of the dtype that holds it best.
pub(super) fn number(object: &Bound<'_, PyAny>) -> PyResult<Result<Scalar, tenlift::Int>> {
    match argument_from_python(object, true)? {
        Arg::Scalar(number) => Ok(Ok(number)),
        Arg::Int(size) => Ok(Err(size)),
        _ => throw!(Graph, "{} is not a number", object.repr()?),
    }
}
