//! Options from keyword arguments, and the calls back into Python that they set up.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use tenlift::{ErrorKind, Options, View, ViewMut};

use crate::arrays::{Borrowed, to_ndarray};
use crate::errors::{OrRaise, set_aside, throw};
use crate::gil;
use crate::openmp::OpenMp;

/// The Python functions that some options call. Whoever keeps the options must show these to the garbage collector.
pub(crate) type HostFunctions = Vec<Arc<Py<PyAny>>>;

pub(crate) fn options(keywords: &Bound<'_, PyDict>) -> PyResult<(Options, HostFunctions)> {
    let (mut options, mut functions) = (Options::new().interrupt(gil::is_interrupted), Vec::new());
    for (name, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let name: String = name.extract()?;
        options = match set(options, &name, &value, &mut functions) {
            Ok(options) => options,
            Err(cause) => throw!(Input, "the option {name}={value:?} is refused: {}", cause.value(keywords.py())),
        };
    }
    Ok((options, functions))
}

fn set(options: Options, name: &str, value: &Bound<'_, PyAny>, held: &mut HostFunctions) -> PyResult<Options> {
    Ok(match name {
        "threads" => options.threads(value.extract()?),
        "openmp_threads" => match (value.extract::<u16>()?, OpenMp::find(value.extract()?)) {
            (2.., Some(team)) => options.executor(Arc::new(team)),
            (threads, _) => options.threads(threads.into()),
        },
        "isa" => options.isa(value.extract::<String>()?.parse().or_raise()?),
        "target" => options.target(&value.extract::<String>()?),
        "features" => value.extract::<Vec<String>>()?.iter().map(String::as_str).fold(options, Options::feature),
        "winograd" => options.winograd(value.extract()?),
        "flush_subnormals" => options.flush_subnormals(value.extract()?),
        "seed" => options.seed(value.extract()?),
        "hints" => {
            let hints: HashMap<String, usize> = value.extract()?;
            hints.into_iter().fold(options, |options, (size, value)| options.hint(&size, value))
        }
        "schedules" => {
            let schedules: HashMap<String, String> = value.extract()?;
            schedules.iter().fold(options, |options, (kernel, steps)| options.schedule(kernel, steps))
        }
        "host_functions" => {
            let functions: HashMap<String, Py<PyAny>> = value.extract()?;
            functions.into_iter().fold(options, |options, (name, function)| {
                let function = Arc::new(function);
                held.push(Arc::clone(&function));
                options.host_function(&name, move |operands, results| {
                    gil::acquire(|py| {
                        call_host(function.bind(py), operands, results).map_err(|it| set_aside(py, it, ErrorKind::Host))
                    })
                })
            })
        }
        _ => {
            throw!(
                Input,
                "the options are threads, isa, target, flush_subnormals, winograd, seed, hints, schedules and host_functions"
            )
        }
    })
}

/// The function is given copies, since it may keep them.
fn call_host(function: &Bound<'_, PyAny>, operands: &[View<'_>], results: &mut [ViewMut<'_>]) -> PyResult<()> {
    let py = function.py();
    let operands = operands.iter().map(|operand| to_ndarray(py, operand.to_tensor().or_raise()?));
    let returned = function.call1(PyTuple::new(py, operands.collect::<PyResult<Vec<_>>>()?)?)?;
    let is_sequence = returned.is_instance_of::<PyTuple>() || returned.is_instance_of::<PyList>();
    let returned: Vec<Bound<'_, PyAny>> = match results.len() {
        0 => Vec::new(),
        _ if is_sequence => returned.extract()?,
        _ => vec![returned],
    };
    if returned.len() != results.len() {
        throw!(Host, "it gave {} results, not {}", returned.len(), results.len());
    }
    let copy = |(result, array): (&mut ViewMut<'_>, _)| {
        result.copy_from(Borrowed::new(array, Some(result.dtype()))?.view()).or_raise()
    };
    results.iter_mut().zip(&returned).try_for_each(copy)
}
