//! The lists of DLPack tensors that a call takes and gives.

use dlpack_ffi::{DLDevice, DLDeviceType, DLManagedTensor, DLTensor};
use smallvec::SmallVec;
use tenlift::{Result, Tensor, View};
use tenlift_core::buffers::Few;
use tenlift_core::dlpack::{data_type, view};

use crate::pointers::list;

/// A description of `view`, which borrows its shape and `strides`.
fn describe(view: &View<'_>, strides: &[i64]) -> DLTensor {
    // DLPack asks that a tensor with no elements have no address.
    let data = if view.shape().contains(&0) { std::ptr::null() } else { view.as_ptr() };
    DLTensor {
        data: data.cast_mut().cast(),
        device: DLDevice { device_type: DLDeviceType::kDLCPU, device_id: 0 },
        ndim: view.shape().len() as i32,
        dtype: data_type(view.dtype()),
        shape: view.shape().as_ptr().cast_mut().cast(),
        strides: strides.as_ptr().cast_mut(),
        byte_offset: 0,
    }
}

/// Since version 1.2, DLPack does not let a producer leave these out, even of a row-major tensor.
fn strides(view: &View<'_>) -> impl Iterator<Item = i64> {
    (0..view.shape().len()).map(|axis| view.stride(axis) as i64)
}

/// Gives `work` descriptions of `views`.
pub(crate) fn described<T>(views: &[View<'_>], work: impl FnOnce(&[DLTensor]) -> T) -> T {
    let all: Few<SmallVec<[i64; 8]>> = views.iter().map(|view| strides(view).collect()).collect();
    work(&views.iter().zip(&all).map(|(view, strides)| describe(view, strides)).collect::<Few<_>>())
}

/// `tensors` must be null or point to `count` tensors that describe readable memory.
pub(crate) unsafe fn views<'a>(tensors: *const DLTensor, count: usize, what: &str) -> Result<Few<View<'a>>> {
    // SAFETY: the caller vouches for the list and for each tensor.
    let views = unsafe { list(tensors, count, what)?.iter().map(|tensor| view(tensor)) };
    let place = |position| move |error: tenlift::Error| error.context(format_args!("{what}[{position}]"));
    views.enumerate().map(|(position, view)| view.map_err(place(position))).collect()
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
    let dl_tensor = describe(&tensor.view(), &strides);
    let managed = DLManagedTensor { dl_tensor, manager_ctx: std::ptr::null_mut(), deleter: Some(deleter) };
    Box::into_raw(Box::new(Exported { managed, _tensor: tensor, _strides: strides })).cast()
}
