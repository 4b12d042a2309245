//! The ops that Python sees: the built-in ones, and those that have been registered in this process.

use std::sync::Arc;

use pyo3::prelude::*;
use tenlift::{OpDef, Registry};
use tenlift_core::fork::Lock;

use crate::builder::argument_to_python;

static EXTENDED: std::sync::LazyLock<Lock<Option<Arc<Registry>>>> = std::sync::LazyLock::new(Lock::default);

pub(crate) fn current() -> Arc<Registry> {
    EXTENDED.lock().clone().unwrap_or_else(tenlift::registry)
}

/// A parameter's name, its former names, its kind, whether it has a default, and the default.
type Parameter<'py> = (String, Vec<String>, String, bool, Option<Bound<'py, PyAny>>);

/// The name, the line of documentation and the parameters of each op.
#[pyfunction]
pub(crate) fn ops(py: Python<'_>) -> PyResult<Vec<(String, String, Vec<Parameter<'_>>)>> {
    let describe = |op: &OpDef| {
        let parameters = op.params.iter().map(|param| {
            let default =
                param.default.as_ref().map(|arg| argument_to_python(py, arg, &mut |_| Ok(py.None().into_bound(py))));
            let kind = format!("{:?}", param.kind);
            Ok((param.name.clone(), param.former_names.clone(), kind, default.is_some(), default.transpose()?))
        });
        Ok((op.name.clone(), op.doc.clone(), parameters.collect::<PyResult<_>>()?))
    };
    current().iter().map(|(_, op)| describe(op)).collect()
}
