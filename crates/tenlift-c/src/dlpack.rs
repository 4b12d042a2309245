//! DLPack tensors as views. All that can be checked of one is, before compiled code trusts it.

use std::ffi::c_void;
use std::ops::Range;

use smallvec::SmallVec;
use tenlift::{DType, Result, Tensor, View, ViewMut};

use crate::pointers::list;
use crate::status::bad_argument;

const CPU: DLDevice = DLDevice { device_type: 1, device_id: 0 };
/// The device types whose memory is the CPU's: its own, and what CUDA or ROCm has pinned.
const IN_HOST_MEMORY: [i32; 3] = [1, 3, 11];

/// As many as a call can take without allocating.
pub(crate) type Few<T> = SmallVec<[T; 32]>;

#[repr(C)]
pub struct DLDevice {
    device_type: i32,
    device_id: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct DLDataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
pub struct DLTensor {
    data: *mut c_void,
    device: DLDevice,
    ndim: i32,
    dtype: DLDataType,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
pub struct DLManagedTensor {
    dl_tensor: DLTensor,
    manager_ctx: *mut c_void,
    deleter: unsafe extern "C" fn(*mut DLManagedTensor),
}

impl DLDataType {
    pub(crate) fn of(dtype: DType) -> DLDataType {
        let code = match dtype {
            DType::Bool => 6,
            DType::BF16 => 4,
            _ if dtype.is_float() => 2,
            _ => u8::from(!dtype.is_signed()),
        };
        DLDataType { code, bits: dtype.bits() as u8, lanes: 1 }
    }

    pub(crate) fn dtype(self) -> Result<DType> {
        let DLDataType { code, bits, lanes } = self;
        let found = DType::ALL.into_iter().find(|&dtype| DLDataType::of(dtype) == self);
        found.ok_or_else(|| bad_argument(format_args!("no dtype has the code {code}, {bits} bits and {lanes} lanes")))
    }
}

impl DLTensor {
    /// A description of `view`, which borrows its shape and `strides`.
    fn of(view: &View<'_>, strides: &[i64]) -> DLTensor {
        // DLPack asks that a tensor with no elements have no address.
        let data = if view.shape().contains(&0) { std::ptr::null() } else { view.as_ptr() };
        DLTensor {
            data: data.cast_mut().cast(),
            device: CPU,
            ndim: view.shape().len() as i32,
            dtype: DLDataType::of(view.dtype()),
            shape: view.shape().as_ptr().cast_mut().cast(),
            strides: strides.as_ptr().cast_mut(),
            byte_offset: 0,
        }
    }

    /// The tensor must describe memory that can be read.
    pub(crate) unsafe fn view(&self) -> Result<View<'_>> {
        if !IN_HOST_MEMORY.contains(&self.device.device_type) {
            return Err(bad_argument(format_args!("it is on device type {}, not the CPU", self.device.device_type)));
        }
        let dtype = self.dtype.dtype()?;
        let rank = u8::try_from(self.ndim).map_err(|_| bad_argument(format_args!("it has {} axes", self.ndim)))?.into();
        // SAFETY: there is a size for each axis, and a stride unless that pointer is null.
        let (shape, strides) = unsafe {
            (list(self.shape.cast::<usize>(), rank, "shape")?, list(self.strides.cast::<isize>(), rank, "strides").ok())
        };
        if shape.iter().any(|&size| (size as isize) < 0) {
            return Err(bad_argument("it has a negative size"));
        }
        if Tensor::byte_size(dtype, shape)? > 0 && self.data.is_null() {
            return Err(bad_argument("`data` is null"));
        }
        let data = self.data.cast::<u8>().wrapping_add(self.byte_offset as usize);
        // SAFETY: the caller vouches for the memory.
        let view = unsafe { View::from_raw(data, dtype, shape, strides) };
        let Range { start, end } = span(&view);
        if start < 0 || end > isize::MAX as i128 {
            return Err(bad_argument("its strides reach outside the address space"));
        }
        Ok(view)
    }
}

/// Since version 1.2, DLPack does not let a producer leave these out, even of a row-major tensor.
fn strides(view: &View<'_>) -> impl Iterator<Item = i64> {
    (0..view.shape().len()).map(|axis| view.stride(axis) as i64)
}

/// Gives `work` descriptions of `views`.
pub(crate) fn described<T>(views: &[View<'_>], work: impl FnOnce(&[DLTensor]) -> T) -> T {
    let all: Few<SmallVec<[i64; 8]>> = views.iter().map(|view| strides(view).collect()).collect();
    work(&views.iter().zip(&all).map(|(view, strides)| DLTensor::of(view, strides)).collect::<Few<_>>())
}

/// The addresses from a view's lowest byte to its highest.
fn span(view: &View<'_>) -> Range<i128> {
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

/// `tensors` must be null or point to `count` tensors that describe readable memory.
pub(crate) unsafe fn views<'a>(tensors: *const DLTensor, count: usize, what: &str) -> Result<Few<View<'a>>> {
    // SAFETY: the caller vouches for the list and for each tensor.
    let views = unsafe { list(tensors, count, what)?.iter().map(|tensor| tensor.view()) };
    let place = |position| move |error: tenlift::Error| error.context(format_args!("{what}[{position}]"));
    views.enumerate().map(|(position, view)| view.map_err(place(position))).collect()
}

/// `outputs` as buffers to be written. Their memory must be writable.
pub(crate) unsafe fn writable<'a>(outputs: &[View<'a>], inputs: &[View<'_>]) -> Result<Few<ViewMut<'a>>> {
    let spans: Few<_> = inputs.iter().map(span).chain(outputs.iter().map(span)).collect();
    let check = |(position, output): (usize, &View<'a>)| {
        if !output.is_row_major() {
            return Err(bad_argument(format_args!("output {position} is not dense and row-major")));
        }
        let (earlier, own) = (&spans[..inputs.len() + position], &spans[inputs.len() + position]);
        if let Some(other) = earlier.iter().position(|other| other.start < own.end && own.start < other.end) {
            let (kind, other) = other.checked_sub(inputs.len()).map_or(("input", other), |other| ("output", other));
            return Err(bad_argument(format_args!("output {position} overlaps {kind} {other}")));
        }
        // SAFETY: it is dense, it overlaps nothing else in the call, and the caller vouches for the rest.
        Ok(unsafe { ViewMut::from_raw(output.as_ptr().cast_mut(), output.dtype(), output.shape()) })
    };
    outputs.iter().enumerate().map(check).collect()
}

#[repr(C)]
struct Exported {
    managed: DLManagedTensor,
    _tensor: Tensor,
    _strides: Vec<i64>,
}

/// Hands `tensor` over to C, which frees it through its deleter.
pub(crate) fn export(tensor: Tensor) -> *mut DLManagedTensor {
    unsafe extern "C" fn deleter(managed: *mut DLManagedTensor) {
        // SAFETY: this is the start of the box made below, and a deleter is called once.
        unsafe { crate::pointers::destroy(managed.cast::<Exported>()) }
    }
    let strides: Vec<i64> = strides(&tensor.view()).collect();
    let dl_tensor = DLTensor::of(&tensor.view(), &strides);
    let managed = DLManagedTensor { dl_tensor, manager_ctx: std::ptr::null_mut(), deleter };
    Box::into_raw(Box::new(Exported { managed, _tensor: tensor, _strides: strides })).cast()
}
