//! Reading a DLPack capsule. It is only borrowed, never consumed, so its own destructor frees what it holds.

use std::ffi::{CStr, c_void};

use dlpack_ffi::{DLManagedTensor, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION, DLPackVersion};
use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use tenlift_core::dlpack;

use super::{Borrowed, Data, has};
use crate::errors::{OrRaise, throw};

/// The flags of memory that must not be written. What is written to a copy is lost.
const UNWRITABLE: u32 = dlpack_ffi::DLPACK_FLAG_BITMASK_READ_ONLY | dlpack_ffi::DLPACK_FLAG_BITMASK_IS_COPIED;

/// The memory of an object that has `__dlpack__`.
pub(super) fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
    let py = object.py();
    // PyTorch can negate a tensor by setting a bit, and leaves that bit out of what it exports.
    if has(object, intern!(py, "resolve_neg"))? && object.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Ok(Borrowed { writable: false, ..export(&object.call_method0("resolve_neg")?)? });
    }
    let (method, keywords) = (intern!(py, "__dlpack__"), PyDict::new(py));
    keywords.set_item(intern!(py, "max_version"), (DLPACK_MAJOR_VERSION, 0))?;
    let exported = match object.call_method(method, (), Some(&keywords)) {
        Err(too_old) if too_old.is_instance_of::<PyTypeError>(py) => object.call_method0(method),
        exported => exported,
    };
    match exported.map(Bound::cast_into) {
        // Only a versioned capsule says whether its memory may be written. JAX gives the other kind.
        Ok(Ok(capsule)) => borrow(&capsule, false),
        Ok(Err(_)) => throw!(Input, "the array's `__dlpack__` did not give a capsule"),
        Err(cause) if cause.is_instance_of::<PyException>(py) => {
            throw!(Input, "the array cannot be exported: {}", cause.value(py))
        }
        Err(interrupt) => Err(interrupt),
    }
}

/// What `capsule` holds, if it has this name.
fn contents(capsule: &Bound<'_, PyCapsule>, name: &CStr) -> Option<*mut c_void> {
    capsule.is_valid_checked(Some(name)).then(|| Some(capsule.pointer_checked(Some(name)).ok()?.as_ptr()))?
}

/// The memory of a capsule. One from before DLPack 1.0 has no flags, and may be written if `assume_writable`.
pub(super) fn borrow<'py>(capsule: &Bound<'py, PyCapsule>, assume_writable: bool) -> PyResult<Borrowed<'py>> {
    let (tensor, writable) = if let Some(unversioned) = contents(capsule, c"dltensor") {
        // SAFETY: a capsule of that name holds a `DLManagedTensor`, for as long as it lives.
        (unsafe { &(*unversioned.cast::<DLManagedTensor>()).dl_tensor }, assume_writable)
    } else if let Some(versioned) = contents(capsule, c"dltensor_versioned") {
        // SAFETY: what a capsule of that name holds begins with its version, whichever that is.
        let major = unsafe { (*versioned.cast::<DLPackVersion>()).major };
        if major != DLPACK_MAJOR_VERSION {
            throw!(Input, "the array has DLPack version {major}, not {DLPACK_MAJOR_VERSION}");
        }
        // SAFETY: the major version decides the layout, and the capsule keeps it alive.
        let managed = unsafe { &*versioned.cast::<DLManagedTensorVersioned>() };
        (&managed.dl_tensor, managed.flags & u64::from(UNWRITABLE) == 0)
    } else {
        throw!(Input, "the capsule is not an unused DLPack tensor")
    };
    // SAFETY: the capsule keeps what the tensor points to alive.
    let view = unsafe { dlpack::view(tensor) }.map_err(|error| error.context("the array cannot be read")).or_raise()?;
    let (data, dtype, shape) = (Data::At(view.as_ptr()), view.dtype(), view.shape().into());
    let strides = (0..view.shape().len()).map(|axis| view.stride(axis)).collect();
    Ok(Borrowed { _owner: capsule.as_any().clone(), data, dtype, shape, strides, writable })
}
