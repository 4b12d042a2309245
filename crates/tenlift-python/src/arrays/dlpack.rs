//! Reading a DLPack capsule. It is only borrowed, never consumed, so its own destructor frees what it holds.

use std::ffi::{CStr, c_void};

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use tenlift::DType;
use tenlift_core::limits::MAX_RANK;

use super::{Borrowed, Data, has};
use crate::errors::throw;

/// The device types whose memory is the CPU's: its own, and what CUDA or ROCm has pinned.
const IN_HOST_MEMORY: [i32; 3] = [1, 3, 11];
/// Minor versions only add dtypes and devices, but another major version has another layout.
const VERSION: (u32, u32) = (1, 0);
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

fn code(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_float() => 2,
        _ => u8::from(!dtype.is_signed()),
    }
}

/// The memory of an object that has `__dlpack__`.
pub(super) fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Borrowed<'py>> {
    let py = object.py();
    // PyTorch can negate a tensor by setting a bit, and leaves that bit out of what it exports.
    if has(object, intern!(py, "resolve_neg"))? && object.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Ok(Borrowed { writable: false, ..export(&object.call_method0("resolve_neg")?)? });
    }
    let (method, keywords) = (intern!(py, "__dlpack__"), PyDict::new(py));
    keywords.set_item(intern!(py, "max_version"), VERSION)?;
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
    // SAFETY: the first call accepts any object, and the second cannot fail once the first has said yes.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
    }
}

/// The memory of a capsule. One from before DLPack 1.0 has no flags, and may be written if `assume_writable`.
pub(super) fn borrow<'py>(capsule: &Bound<'py, PyCapsule>, assume_writable: bool) -> PyResult<Borrowed<'py>> {
    let (tensor, writable) = if let Some(unversioned) = contents(capsule, c"dltensor") {
        // SAFETY: a capsule of that name holds a `DLManagedTensor`, for as long as it lives.
        (unsafe { &*unversioned.cast::<Tensor>() }, assume_writable)
    } else if let Some(versioned) = contents(capsule, c"dltensor_versioned") {
        // SAFETY: every version of what a capsule of that name holds begins with its major number.
        let major = unsafe { *versioned.cast::<u32>() };
        if major != VERSION.0 {
            throw!(Input, "the array has DLPack version {major}, not {}", VERSION.0);
        }
        // SAFETY: so it has this layout, for as long as the capsule lives.
        let Versioned { flags, tensor, .. } = unsafe { &*versioned.cast::<Versioned>() };
        // What is written to a copy is lost.
        (tensor, flags & (READ_ONLY | IS_COPIED) == 0)
    } else {
        throw!(Input, "the capsule is not an unused DLPack tensor")
    };
    if !IN_HOST_MEMORY.contains(&tensor.device[0]) {
        throw!(Input, "the array is not in the CPU's memory");
    }
    if tensor.rank < 0 || (tensor.rank > 0 && tensor.shape.is_null()) {
        throw!(Input, "the array has no shape");
    }
    let fits = |dtype: &DType| (code(*dtype), dtype.bits(), 1) == (tensor.code, tensor.bits.into(), tensor.lanes);
    let Some(dtype) = DType::ALL.into_iter().find(fits) else {
        throw!(Input, "the array's dtype (DLPack code {}, {} bits) is not supported", tensor.code, tensor.bits)
    };
    if tensor.rank as usize > MAX_RANK {
        throw!(Limit, "an array of rank {} passes the limit of {MAX_RANK}", tensor.rank);
    }
    let (mut shape, mut strides, mut dense) = (SmallVec::new(), SmallVec::new(), 1i64);
    for axis in (0..tensor.rank as usize).rev() {
        // SAFETY: there is a length for each axis, and a stride unless the tensor is row-major.
        let (length, stride) = unsafe {
            (*tensor.shape.add(axis), if tensor.strides.is_null() { dense } else { *tensor.strides.add(axis) })
        };
        if length < 0 {
            throw!(Input, "the array has a negative size");
        }
        shape.insert(0, length as usize);
        strides.insert(0, stride as isize);
        dense = dense.wrapping_mul(length);
    }
    if tensor.data.is_null() && !shape.contains(&0) {
        throw!(Input, "the array has no memory");
    }
    let data = Data::At(tensor.data.wrapping_add(tensor.byte_offset as usize));
    Ok(Borrowed { _owner: capsule.as_any().clone(), data, dtype, shape, strides, writable })
}
