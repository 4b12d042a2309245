//! Conversions to and from `ndarray`, behind the feature of that name.

use ndarray::{ArrayBase, ArrayD, ArrayViewD, Data, DataMut, Dimension};
use tenlift_core::{Element, Result, Tensor, View, ViewMut, ensure, error};

/// An array of any layout as an input. Nothing is copied.
pub fn view<T: Element, S: Data<Elem = T>, D: Dimension>(array: &ArrayBase<S, D>) -> View<'_> {
    // SAFETY: the borrow covers every element at these strides.
    unsafe { View::from_raw(array.as_ptr().cast(), T::DTYPE, array.shape(), Some(array.strides())) }
}

/// An array as an output. It must be in standard layout.
pub fn view_mut<T: Element, S: DataMut<Elem = T>, D: Dimension>(array: &mut ArrayBase<S, D>) -> Result<ViewMut<'_>> {
    // This comes first: it may give shared elements a new home, and new strides.
    let data = array.as_mut_ptr().cast();
    ensure!(array.is_standard_layout(), Input, "an output must be in row-major order");
    // SAFETY: the elements are dense, and borrowed exclusively.
    Ok(unsafe { ViewMut::from_raw(data, T::DTYPE, array.shape()) })
}

/// A tensor of dtype `T` as an array. Nothing is copied.
pub fn array_view<T: Element>(tensor: &Tensor) -> Result<ArrayViewD<'_, T>> {
    ArrayViewD::from_shape(tensor.shape(), tensor.view().as_slice()?).map_err(|cause| error!(Limit, "{cause}"))
}

/// A copy of a tensor as an array, with each element cast to `T`.
pub fn to_array<T: Element>(tensor: &Tensor) -> Result<ArrayD<T>> {
    ArrayD::from_shape_vec(tensor.shape(), tensor.to_vec()).map_err(|cause| error!(Limit, "{cause}"))
}
