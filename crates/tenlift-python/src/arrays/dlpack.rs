//! Reading a DLPack capsule. It is only borrowed, never consumed, so its own destructor frees what it holds.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use smallvec::SmallVec;
use tenlift::DType;
use tenlift_core::limits::MAX_RANK;

use super::{Borrowed, Data};
use crate::errors::throw;

const CPU: i32 = 1;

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

pub(super) fn borrow<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Borrowed<'py>> {
    // SAFETY: this returns null, with an exception set, unless the capsule has this name.
    let pointer = unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dltensor".as_ptr()) };
    // SAFETY: a capsule of that name holds a `DLManagedTensor`, for as long as it lives.
    let Some(tensor) = (unsafe { pointer.cast::<Tensor>().as_ref() }) else {
        drop(PyErr::take(capsule.py()));
        throw!(Input, "the capsule is not an unused DLPack tensor")
    };
    if tensor.device[0] != CPU {
        throw!(Input, "the array is not in the CPU's memory");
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
        shape.insert(0, length as usize);
        strides.insert(0, stride as isize);
        dense = dense.wrapping_mul(length);
    }
    if tensor.data.is_null() && !shape.contains(&0) {
        throw!(Input, "the array has no memory");
    }
    let data = Data::At(tensor.data.wrapping_add(tensor.byte_offset as usize));
    Ok(Borrowed { _owner: capsule.as_any().clone(), data, dtype, shape, strides, writable: true })
}
