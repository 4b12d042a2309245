//! NumPy's arrays, through the untyped layer of the `numpy` crate, since a dtype is known only at the call. The buffer
//! protocol would be slower, and has no `bf16`.

use std::ptr::null_mut;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PY_ARRAY_API, npy_intp};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use smallvec::SmallVec;
use tenlift::{DType, Tensor};

use super::{Borrowed, Data};

/// NumPy's own object for each dtype. That of `bf16` is made only if it is needed, since it takes `ml_dtypes`.
static DESCRIPTORS: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];

/// The type `ndarray`. The first call loads all that later ones need of NumPy.
#[inline]
fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let load = || {
        let mut native = DType::ALL.into_iter().filter(|&dtype| dtype != DType::BF16);
        native.try_for_each(|dtype| descriptor(py, dtype).map(drop)).map(|()| py.get_type::<PyUntypedArray>().unbind())
    };
    Ok(NDARRAY.get_or_try_init(py, load)?.bind(py))
}

#[inline]
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&'static Py<PyAny>> {
    let make = || Ok(py.import("tenlift._dtypes")?.call_method1("from_name", (dtype.name(),))?.unbind());
    DESCRIPTORS[dtype as usize].get_or_try_init(py, make)
}

/// Whether `object` is an `ndarray`, or with `or_subclass`, an instance of one.
#[inline]
pub(crate) fn is_ndarray(object: &Bound<'_, PyAny>, or_subclass: bool) -> PyResult<bool> {
    let ndarray = ndarray(object.py())?;
    Ok(object.get_type_ptr() == ndarray.as_type_ptr() || (or_subclass && object.is_instance(ndarray)?))
}

/// The memory of an `ndarray` that has one of our dtypes, and strides that are whole elements.
#[inline]
pub(crate) fn borrow<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Borrowed<'py>>> {
    let py = object.py();
    if !is_ndarray(object, false)? {
        return Ok(None);
    }
    // SAFETY: that has just been checked.
    let array = unsafe { object.cast_unchecked::<PyUntypedArray>() };
    let own = array.dtype();
    let is_own = |&dtype: &DType| DESCRIPTORS[dtype as usize].get(py).is_some_and(|known| known.is(&own));
    let known = DType::ALL.into_iter().rev().find(is_own);
    let Some(dtype) = (if known.is_some() { known } else { by_name(&own)? }) else { return Ok(None) };
    // SAFETY: the object is an `ndarray`, and no Python code runs while this reference lives.
    let fields = unsafe { &*array.as_array_ptr() };
    if fields.descr.cast() != own.as_ptr() {
        return Ok(None);
    }
    let (mut shape, mut strides, size) = (SmallVec::new(), SmallVec::new(), dtype.size() as isize);
    for (&length, &stride) in array.shape().iter().zip(array.strides()) {
        if stride & (size - 1) != 0 && length > 1 {
            return Ok(None);
        }
        shape.push(length);
        strides.push(stride >> size.trailing_zeros());
    }
    let (data, writable) = (Data::At(fields.data.cast()), fields.flags & NPY_ARRAY_WRITEABLE != 0);
    Ok(Some(Borrowed { _owner: object.clone(), data, dtype, shape, strides, writable }))
}

/// The dtype of a descriptor that is not NumPy's own object for it, as one that has been unpickled is not.
fn by_name(own: &Bound<'_, PyAny>) -> PyResult<Option<DType>> {
    let name: Option<String> = own.py().import("tenlift._dtypes")?.call_method1("native_name", (own,))?.extract()?;
    let dtype = name.and_then(|name| name.parse().ok());
    dtype.map(|dtype| descriptor(own.py(), dtype).map(|_| dtype)).transpose()
}

/// The base of an array whose memory is a tensor's.
#[pyclass(frozen, module = "tenlift._native")]
struct Storage {
    _tensor: Tensor,
}

/// An `ndarray` over the memory of `tensor`, which nothing else may share.
#[inline]
pub(crate) fn to_ndarray(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let (class, element) =
        (ndarray(py)?.as_type_ptr(), descriptor(py, tensor.dtype())?.clone_ref(py).into_ptr().cast());
    let (rank, shape) = (tensor.shape().len() as i32, tensor.shape().as_ptr().cast::<npy_intp>().cast_mut());
    let (data, flags) = (tensor.bytes().as_ptr().cast_mut().cast(), NPY_ARRAY_WRITEABLE);
    // SAFETY: the call takes over the reference to the descriptor, and copies the shape. The tensor's elements are
    // row-major, and live as long as the array, whose base it becomes before the array is used.
    let array = unsafe {
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, element, rank, shape, null_mut(), data, flags, null_mut());
        Bound::from_owned_ptr_or_err(py, array)?
    };
    let storage = Bound::new(py, Storage { _tensor: tensor })?;
    // SAFETY: the array is new and has no base. The call takes over the reference to the storage.
    if unsafe { PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), storage.into_ptr()) } != 0 {
        return Err(PyErr::fetch(py));
    }
    Ok(array)
}
