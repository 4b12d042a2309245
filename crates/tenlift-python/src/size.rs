//! Symbolic sizes. A constant is always a Python `int`.

use std::collections::HashMap;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tenlift::{DType, Symbol, Type};
use tenlift_core::int::{Atom, IntParts, Operation, Ranges};
use tenlift_graph::Sizes;

use crate::errors::{OrRaise, throw};

/// A symbolic integer.
#[pyclass(frozen, eq, hash, str = "{0}", module = "tenlift._native")]
#[derive(PartialEq, Hash)]
pub(crate) struct Int(pub tenlift::Int);

/// A dtype's name and a shape.
pub(crate) type PyType<'py> = (String, Vec<Bound<'py, PyAny>>);

pub(crate) fn from_python(size: &Bound<'_, PyAny>) -> PyResult<tenlift::Int> {
    match (size.cast::<Int>(), size.extract::<i64>()) {
        (Ok(size), _) => Ok(size.get().0.clone()),
        (_, Ok(size)) => Ok(size.into()),
        _ => throw!(Graph, "a size must be an integer, not {}", size.repr()?),
    }
}

pub(crate) fn to_python<'py>(py: Python<'py>, size: &tenlift::Int) -> PyResult<Bound<'py, PyAny>> {
    size.as_constant().map_or_else(|| Int(size.clone()).into_bound_py_any(py), |size| size.into_bound_py_any(py))
}

pub(crate) fn shape_from_python(shape: &[Bound<'_, PyAny>]) -> PyResult<Vec<tenlift::Int>> {
    shape.iter().map(from_python).collect()
}

pub(crate) fn type_from_python((dtype, shape): &PyType<'_>) -> PyResult<Type> {
    Ok(Type::new(dtype.parse::<DType>().or_raise()?, shape_from_python(shape)?))
}

pub(crate) fn type_to_python<'py>(py: Python<'py>, ty: &Type) -> PyResult<PyType<'py>> {
    Ok((ty.dtype.name().into(), ty.shape.iter().map(|size| to_python(py, size)).collect::<PyResult<_>>()?))
}

/// `size` as a Python expression. It calls `broadcast` for the size that several broadcast to.
pub(crate) fn formula(size: &tenlift::Int, sizes: &Sizes) -> String {
    let factor = |atom: &Atom| match atom {
        Atom::Symbol(symbol) => match sizes.broadcasts.iter().find(|(name, _)| name == symbol) {
            Some((_, all)) => {
                format!("broadcast({})", all.iter().map(|it| formula(it, sizes)).collect::<Vec<_>>().join(", "))
            }
            None => symbol.name().into(),
        },
        Atom::Apply(operation, a, b) => match (operation, formula(a, sizes), formula(b, sizes)) {
            (Operation::Div, a, b) => format!("({a} // {b})"),
            (Operation::Mod, a, b) => format!("({a} % {b})"),
            (Operation::Min, a, b) => format!("min({a}, {b})"),
            (Operation::Max, a, b) => format!("max({a}, {b})"),
        },
        Atom::Var(_) | Atom::Data(_) => unreachable!("the builder refuses these in a size"),
    };
    let terms = size.terms().iter().map(|term| {
        term.factors.iter().fold(format!(" + {}", term.coefficient), |text, atom| text + " * " + &factor(atom))
    });
    format!("({}{})", size.offset(), terms.collect::<String>())
}

#[pymethods]
impl Int {
    #[new]
    fn new(name: &str) -> Int {
        Int(tenlift::Int::symbol(name))
    }

    /// `a operator b`, or `None` for a division by what may be negative, or is zero.
    #[staticmethod]
    fn apply<'py>(operator: &str, a: &Bound<'py, PyAny>, b: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, a, b) = (a.py(), from_python(a)?, from_python(b)?);
        let divides = !b.is(0) && Ranges::default().non_negative(&b);
        let result = match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "//" if divides => a / b,
            "%" if divides => a % b,
            "min" => a.minimum(b),
            "max" => a.maximum(b),
            _ => return Ok(None),
        };
        to_python(py, &result).map(Some)
    }

    /// Whether this depends on a size that the program computes from data.
    #[getter]
    fn is_computed(&self) -> bool {
        self.0.is_computed()
    }

    /// The text of this size, with `values` in place of the symbols that they name.
    fn text_at(&self, values: HashMap<String, i64>) -> String {
        let value = |symbol: &Symbol| values.get(symbol.name()).map(|&value| value.into());
        self.0.substitute(&mut |atom| if let Atom::Symbol(symbol) = atom { value(symbol) } else { None }).to_string()
    }

    /// Whether this is at least zero whatever the symbols are, given that none that an input binds is less than `least`.
    fn is_non_negative(&self, least: i64) -> bool {
        let mut raised =
            |atom: &Atom| Some(tenlift::Int::from(atom.clone())).filter(|it| !it.is_computed()).map(|it| it + least);
        Ranges::default().non_negative(&self.0.substitute(&mut raised))
    }
}
