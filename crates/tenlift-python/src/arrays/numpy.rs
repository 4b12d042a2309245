//! The little of NumPy's C interface that is needed. Its table of functions and the head of an array object are the
//! same in NumPy 1 and 2, so nothing is needed at build time. The buffer protocol would be slower, and has no `bf16`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use smallvec::SmallVec;
use tenlift::{DType, Tensor};

use super::{Borrowed, Data};

const WRITEABLE: c_int = 0x400;

#[repr(C)]
struct ArrayObject {
    head: ffi::PyObject,
    data: *mut u8,
    rank: c_int,
    shape: *const usize,
    strides: *const isize,
    base: *mut ffi::PyObject,
    descriptor: *mut ffi::PyObject,
    flags: c_int,
}

type Object = *mut ffi::PyObject;
type NewFromDescr =
    unsafe extern "C" fn(Object, Object, c_int, *const usize, *const isize, *mut c_void, c_int, Object) -> Object;
type SetBaseObject = unsafe extern "C" fn(Object, Object) -> c_int;

struct Api {
    ndarray: Py<PyType>,
    new_from_descr: NewFromDescr,
    set_base_object: SetBaseObject,
}

static API: PyOnceLock<Api> = PyOnceLock::new();
/// NumPy's own object for each dtype. That of `bf16` is made only if it is needed, since it takes `ml_dtypes`.
static DESCRIPTORS: [PyOnceLock<Py<PyAny>>; DType::ALL.len()] = [const { PyOnceLock::new() }; DType::ALL.len()];

#[inline]
fn api(py: Python<'_>) -> PyResult<&'static Api> {
    API.get_or_try_init(py, || {
        let module =
            py.import("numpy._core._multiarray_umath").or_else(|_| py.import("numpy.core._multiarray_umath"))?;
        let capsule = module.getattr("_ARRAY_API")?;
        // SAFETY: this returns null, with an exception set, for anything but a capsule with no name.
        let table = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), std::ptr::null()) }.cast::<*const c_void>();
        if table.is_null() {
            return Err(PyErr::fetch(py));
        }
        DType::ALL
            .into_iter()
            .filter(|&dtype| dtype != DType::BF16)
            .try_for_each(|dtype| descriptor(py, dtype).map(drop))?;
        // SAFETY: these are the places and signatures of `PyArray_NewFromDescr` and `PyArray_SetBaseObject`.
        let (new_from_descr, set_base_object) =
            unsafe { (table.add(94).cast::<NewFromDescr>().read(), table.add(282).cast::<SetBaseObject>().read()) };
        Ok(Api { ndarray: module.getattr("ndarray")?.cast_into::<PyType>()?.unbind(), new_from_descr, set_base_object })
    })
}

#[inline]
fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<&'static Py<PyAny>> {
    let make = || Ok(py.import("tenlift._dtypes")?.call_method1("from_name", (dtype.name(),))?.unbind());
    DESCRIPTORS[dtype as usize].get_or_try_init(py, make)
}

/// Whether `object` is an `ndarray`, or with `or_subclass`, an instance of one.
#[inline]
pub(crate) fn is_ndarray(object: &Bound<'_, PyAny>, or_subclass: bool) -> PyResult<bool> {
    let ndarray = api(object.py())?.ndarray.bind(object.py());
    Ok(object.get_type_ptr() == ndarray.as_type_ptr() || (or_subclass && object.is_instance(ndarray)?))
}

/// The memory of an `ndarray` that has one of our dtypes, and strides that are whole elements.
#[inline]
pub(super) fn borrow<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Borrowed<'py>>> {
    let py = object.py();
    if !is_ndarray(object, false)? {
        return Ok(None);
    }
    let array = object.as_ptr().cast::<ArrayObject>();
    // SAFETY: the object is an `ndarray`, which holds a reference to its descriptor.
    let own = unsafe { Bound::from_borrowed_ptr(py, (*array).descriptor) };
    let is_own = |&dtype: &DType| DESCRIPTORS[dtype as usize].get(py).is_some_and(|known| known.is(&own));
    let dtype = match DType::ALL.into_iter().rev().find(is_own) {
        Some(dtype) => dtype,
        None => match by_name(&own)? {
            Some(dtype) => dtype,
            None => return Ok(None),
        },
    };
    // SAFETY: as above, and no Python code runs while this reference lives.
    let array = unsafe { &*array };
    if array.descriptor != own.as_ptr() {
        return Ok(None);
    }
    let (mut shape, mut strides, size) = (SmallVec::new(), SmallVec::new(), dtype.size() as isize);
    for axis in 0..array.rank as usize {
        // SAFETY: an array has a length and a stride for each axis.
        let (length, stride) = unsafe { (*array.shape.add(axis), *array.strides.add(axis)) };
        if stride & (size - 1) != 0 && length > 1 {
            return Ok(None);
        }
        shape.push(length);
        strides.push(stride >> size.trailing_zeros());
    }
    let (data, writable) = (Data::At(array.data), array.flags & WRITEABLE != 0);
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
    let (api, descriptor) = (api(py)?, descriptor(py, tensor.dtype())?.clone_ref(py));
    let (shape, data) = (tensor.shape(), tensor.bytes().as_ptr().cast_mut().cast());
    // SAFETY: the call takes over the reference to the descriptor, and copies the shape. The tensor's elements are
    // row-major, and live as long as the array, whose base it becomes before the array is used.
    let array = unsafe {
        let (ndarray, rank) = (api.ndarray.as_ptr(), shape.len() as c_int);
        let array = (api.new_from_descr)(
            ndarray,
            descriptor.into_ptr(),
            rank,
            shape.as_ptr(),
            null_mut(),
            data,
            WRITEABLE,
            null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)?
    };
    let storage = Bound::new(py, Storage { _tensor: tensor })?;
    // SAFETY: the array is new and has no base. The call takes over the reference to the storage.
    if unsafe { (api.set_base_object)(array.as_ptr(), storage.into_ptr()) } != 0 {
        return Err(PyErr::fetch(py));
    }
    Ok(array)
}
