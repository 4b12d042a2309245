//! Arrays as they cross into a call and out of it, with no copy.

mod dlpack;
mod numpy;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyComplex, PyFloat, PyInt, PyString};
use pyo3::{IntoPyObjectExt, PyTypeInfo, intern};
use smallvec::SmallVec;
use tenlift::{DType, Scalar, Tensor, View};

pub(crate) use self::numpy::{borrow as borrow_ndarray, is_ndarray, to_ndarray};
use crate::errors::{OrRaise, throw};

/// The inputs of a call.
pub(crate) type Inputs<'py> = SmallVec<[Borrowed<'py>; 4]>;

/// The memory of a Python object. Its layout is copied, since another thread may reshape the object during a call.
pub(crate) struct Borrowed<'py> {
    /// Keeps the memory alive.
    _owner: Bound<'py, PyAny>,
    data: Data,
    pub dtype: DType,
    pub shape: SmallVec<[usize; 4]>,
    /// In elements.
    strides: SmallVec<[isize; 4]>,
    writable: bool,
}

enum Data {
    At(*const u8),
    Number(u64),
}

impl<'py> Borrowed<'py> {
    /// The elements of an array of any kind. Only what cannot be read where it is gets copied. Numbers and lists take
    /// `dtype`, if there is one.
    #[inline]
    pub fn new(object: &Bound<'py, PyAny>, dtype: Option<DType>) -> PyResult<Borrowed<'py>> {
        match numpy::borrow(object)? {
            Some(borrowed) => Ok(borrowed),
            None => Self::convert(object, dtype),
        }
    }

    fn convert(object: &Bound<'py, PyAny>, dtype: Option<DType>) -> PyResult<Borrowed<'py>> {
        let py = object.py();
        crate::gil::survive_exit();
        if let Some(borrowed) = Self::foreign(object)? {
            return Ok(borrowed);
        }
        if dtype == Some(DType::I64)
            && PyInt::is_exact_type_of(object)
            && let Ok(number) = object.extract::<i64>()
        {
            return Ok(Self::number(object, number.into()));
        }
        if let Some(dtype) = dtype.filter(|dtype| dtype.is_float() && PyFloat::is_exact_type_of(object)) {
            return Ok(Self::number(object, Scalar::of(dtype, object.extract::<f64>()?)));
        }
        let array = py.import("tenlift._dtypes")?.call_method1("to_ndarray", (object, dtype.map(DType::name)))?;
        let Some(borrowed) = numpy::borrow(&array)? else { throw!(Input, "the array cannot be read") };
        Ok(Borrowed { writable: false, ..borrowed })
    }

    fn foreign(object: &Bound<'py, PyAny>) -> PyResult<Option<Borrowed<'py>>> {
        if let Ok(capsule) = object.cast::<PyCapsule>() {
            return dlpack::borrow(capsule, true).map(Some);
        }
        let is_foreign = !is_ndarray(object, true)? && object.hasattr(intern!(object.py(), "__dlpack__"))?;
        is_foreign.then(|| dlpack::export(object)).transpose()
    }

    /// An array that a call is to write.
    pub fn output(object: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
        let borrowed = match numpy::borrow(object)? {
            None if is_ndarray(object, true)? => {
                numpy::borrow(&object.py().import("tenlift._dtypes")?.call_method1("plain_view", (object,))?)?
            }
            None => Self::foreign(object)?,
            borrowed => borrowed,
        };
        match borrowed {
            Some(borrowed) if borrowed.writable && borrowed.view().is_row_major() => Ok(borrowed),
            _ => throw!(Input, "an output must be a writable, C-contiguous array in this machine's byte order"),
        }
    }

    /// A Python number, as a tensor with no axes.
    pub fn number(object: &Bound<'py, PyAny>, number: Scalar) -> Borrowed<'py> {
        let (data, dtype) = (Data::Number(number.bits().to_le()), number.dtype());
        Borrowed {
            _owner: object.clone(),
            data,
            dtype,
            shape: SmallVec::new(),
            strides: SmallVec::new(),
            writable: false,
        }
    }

    #[inline]
    pub fn view(&self) -> View<'_> {
        let data = match &self.data {
            Data::At(data) => *data,
            Data::Number(bits) => std::ptr::from_ref(bits).cast(),
        };
        // SAFETY: the owner vouches for this layout and is kept alive. As with any NumPy function that releases the
        // GIL, it is the caller's part not to write the elements from another thread meanwhile.
        unsafe { View::from_raw(data, self.dtype, &self.shape, Some(&self.strides)) }
    }
}

#[inline]
pub(crate) fn views<'a>(inputs: &'a [Borrowed<'_>]) -> SmallVec<[View<'a>; 4]> {
    inputs.iter().map(Borrowed::view).collect()
}

/// Python's `hasattr`. PyO3's raises and catches an exception to say no, which takes longer than a small call does.
pub(crate) fn has(object: &Bound<'_, PyAny>, name: &Bound<'_, PyString>) -> PyResult<bool> {
    static HASATTR: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    HASATTR.import(object.py(), "builtins", "hasattr")?.call1((object, name))?.is_truthy()
}

/// A copy of an array's elements.
pub(crate) fn to_tensor(object: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    Borrowed::new(object, None)?.view().to_tensor().or_raise()
}

/// A copy of an array, as NumPy's.
#[pyfunction]
pub(crate) fn copy<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    to_ndarray(array.py(), to_tensor(array)?)
}

/// A `bool`, an `int`, a `float` or a `complex`.
pub(crate) fn from_scalar(py: Python<'_>, number: Scalar) -> PyResult<Bound<'_, PyAny>> {
    match number.dtype() {
        DType::Bool => number.to::<bool>().into_bound_py_any(py),
        dtype if dtype.is_float() => number.to::<f64>().into_bound_py_any(py),
        dtype if dtype.is_complex() => Ok(PyComplex::from_doubles(py, number.to(), number.parts()[1].to()).into_any()),
        dtype if dtype.is_signed() => number.to::<i64>().into_bound_py_any(py),
        _ => number.to::<u64>().into_bound_py_any(py),
    }
}

/// The element of a tensor with no axes, as one of Python's numbers.
pub(crate) fn to_number<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    tensor.scalars().next().map_or_else(|| throw!(Internal, "a number is empty"), |number| from_scalar(py, number))
}

/// The name of an array's dtype, and its shape.
#[pyfunction]
pub(crate) fn describe(array: &Bound<'_, PyAny>) -> PyResult<(&'static str, Vec<usize>)> {
    Borrowed::new(array, None).map(|borrowed| (borrowed.dtype.name(), borrowed.shape.to_vec()))
}
