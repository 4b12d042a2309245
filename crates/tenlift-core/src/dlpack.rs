//! DLPack tensors as views, for C and for Python. All that can be checked of one is, before compiled code trusts it.

use std::ops::Range;
use std::slice::from_raw_parts;

use dlpack_ffi::{DLDataType, DLDataTypeCode as Code, DLDeviceType as Device, DLTensor};

use crate::{DType, Result, Tensor, View, bail, ensure, error};

/// The devices whose memory is the CPU's: its own, and what CUDA or ROCm has pinned.
const IN_HOST_MEMORY: [Device; 3] = [Device::kDLCPU, Device::kDLCUDAHost, Device::kDLROCMHost];

/// DLPack's name for `dtype`.
pub fn data_type(dtype: DType) -> DLDataType {
    let code = match dtype {
        DType::Bool => Code::kDLBool,
        DType::BF16 => Code::kDLBfloat,
        _ if dtype.is_complex() => Code::kDLComplex,
        _ if dtype.is_float() => Code::kDLFloat,
        _ if dtype.is_signed() => Code::kDLInt,
        _ => Code::kDLUInt,
    };
    DLDataType { code: code.0 as u8, bits: dtype.bits() as u8, lanes: 1 }
}

/// The dtype that DLPack names so.
pub fn dtype(DLDataType { code, bits, lanes }: DLDataType) -> Result<DType> {
    let fits = |dtype: &DType| (data_type(*dtype).code, dtype.bits(), 1) == (code, bits.into(), lanes);
    let unknown = || error!(Input, "no dtype has the DLPack code {code}, {bits} bits and {lanes} lanes");
    DType::ALL.into_iter().find(fits).ok_or_else(unknown)
}

/// The elements of `tensor`.
///
/// # Safety
///
/// Each of its pointers must be null, or point to what DLPack says it does for as long as the view lives.
pub unsafe fn view(tensor: &DLTensor) -> Result<View<'_>> {
    let (device, dtype) = (tensor.device.device_type, dtype(tensor.dtype)?);
    ensure!(IN_HOST_MEMORY.contains(&device), Input, "it is on device type {}, not the CPU", device.0);
    let Ok(rank) = u8::try_from(tensor.ndim).map(usize::from) else { bail!(Input, "it has {} axes", tensor.ndim) };
    // SAFETY: there is a size and a stride for each axis, unless the pointer is null.
    let (shape, strides) = unsafe {
        let shape = (!tensor.shape.is_null()).then(|| from_raw_parts(tensor.shape.cast::<usize>(), rank));
        (shape, (!tensor.strides.is_null()).then(|| from_raw_parts(tensor.strides.cast::<isize>(), rank)))
    };
    ensure!(shape.is_some() || rank == 0, Input, "`shape` is null");
    let shape = shape.unwrap_or_default();
    ensure!(shape.iter().all(|&size| size as isize >= 0), Input, "it has a negative size");
    ensure!(Tensor::byte_size(dtype, shape)? == 0 || !tensor.data.is_null(), Input, "`data` is null");
    let data = tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize);
    // SAFETY: the caller vouches for the memory.
    let view = unsafe { View::from_raw(data, dtype, shape, strides) };
    let Range { start, end } = span(&view);
    ensure!(start >= 0 && end <= isize::MAX as i128, Input, "its strides reach outside the address space");
    Ok(view)
}

/// The addresses from a view's lowest byte to its highest.
#[inline]
pub fn span(view: &View<'_>) -> Range<i128> {
    if view.shape().contains(&0) {
        return 0..0;
    }
    let (size, first) = (view.dtype().size() as i128, view.as_ptr().addr() as i128);
    let mut span = first..first + size;
    for (axis, &length) in view.shape().iter().enumerate() {
        let reach = (length as i128 - 1) * view.stride(axis) as i128 * size;
        *(if reach < 0 { &mut span.start } else { &mut span.end }) += reach;
    }
    span
}
