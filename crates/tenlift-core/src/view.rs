//! Tensors that borrow their memory, as a host passes them to a call.
//!
//! A view borrows its shape and strides too, so making one allocates nothing. Constructors check that every
//! element lies within the memory, which is what lets safe code hand a view to compiled code.

use std::fmt;
use std::marker::PhantomData;

use smallvec::{SmallVec, smallvec};

use crate::limits::MAX_RANK;
use crate::{Allocation, DType, Element, Result, Tensor, bail, ensure};

/// Elements to be read, at any strides and any alignment.
#[derive(Clone, Copy)]
pub struct View<'a> {
    data: *const u8,
    dtype: DType,
    shape: &'a [usize],
    strides: Option<&'a [isize]>,
}

/// Elements to be written, in row-major order.
pub struct ViewMut<'a> {
    data: *mut u8,
    dtype: DType,
    shape: &'a [usize],
    exclusive: PhantomData<&'a mut [u8]>,
}

// SAFETY: a view is a shared borrow of plain bytes.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}
// SAFETY: a mutable view is an exclusive borrow of plain bytes.
unsafe impl Send for ViewMut<'_> {}
// SAFETY: as above; writing needs `&mut`.
unsafe impl Sync for ViewMut<'_> {}

#[inline]
fn check_length(dtype: DType, shape: &[usize], bytes: usize) -> Result<()> {
    let product = shape.iter().fold(dtype.size(), |product, &size| product.saturating_mul(size));
    if product == bytes && bytes > 0 && shape.len() <= MAX_RANK {
        return Ok(());
    }
    check_unusual_length(dtype, shape, bytes)
}

#[cold]
fn check_unusual_length(dtype: DType, shape: &[usize], bytes: usize) -> Result<()> {
    let needed = Tensor::byte_size(dtype, shape)?;
    ensure!(needed == bytes, Input, "a tensor {dtype}{shape:?} takes {needed} bytes, but {bytes} were given");
    Ok(())
}

impl<'a> View<'a> {
    /// A view of `elements`, which are in row-major order.
    #[inline]
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self> {
        check_length(T::DTYPE, shape, size_of_val(elements))?;
        Ok(Self { data: elements.as_ptr().cast(), dtype: T::DTYPE, shape, strides: None })
    }

    /// A view of row-major elements in this machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { data: bytes.as_ptr(), dtype, shape, strides: None })
    }

    /// A view whose first element is `elements[offset]`. Strides count elements, and may be zero or negative.
    pub fn strided<T: Element>(
        shape: &'a [usize],
        strides: &'a [isize],
        elements: &'a [T],
        offset: usize,
    ) -> Result<Self> {
        let bytes = Tensor::byte_size(T::DTYPE, shape)?;
        ensure!(strides.len() == shape.len(), Input, "the shape {shape:?} does not match the strides {strides:?}");
        let (mut first, mut last) = (offset as i128, offset as i128);
        for (&size, &stride) in shape.iter().zip(strides) {
            *(if stride < 0 { &mut first } else { &mut last }) += (size as i128 - 1) * stride as i128;
        }
        ensure!(
            bytes == 0 || (first >= 0 && last < elements.len() as i128),
            Input,
            "the shape {shape:?} at strides {strides:?} reaches elements {first} to {last}, but there are {}",
            elements.len()
        );
        let data = elements.as_ptr().wrapping_add(offset).cast();
        Ok(Self { data, dtype: T::DTYPE, shape, strides: Some(strides) })
    }

    /// A view whose first element is at `data`. Strides count elements; without them the order is row-major.
    ///
    /// # Safety
    ///
    /// There must be one stride for each axis, and every element must be readable, and not written, during `'a`.
    #[inline]
    pub unsafe fn from_raw(data: *const u8, dtype: DType, shape: &'a [usize], strides: Option<&'a [isize]>) -> Self {
        Self { data, dtype, shape, strides }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The strides that the view was given, in elements. `None` stands for row-major.
    #[inline]
    pub fn strides(&self) -> Option<&'a [isize]> {
        self.strides
    }

    /// The distance in elements between neighbours on `axis`.
    #[inline]
    pub fn stride(&self, axis: usize) -> isize {
        match self.strides {
            Some(strides) => strides[axis],
            None => self.shape[axis + 1..].iter().fold(1, |stride: isize, &size| stride.wrapping_mul(size as isize)),
        }
    }

    /// The address of the first element.
    #[inline]
    pub fn as_ptr(&self) -> *const u8 {
        self.data
    }

    /// Whether the elements lie next to each other in row-major order.
    #[inline]
    pub fn is_row_major(&self) -> bool {
        let Some(strides) = self.strides else { return true };
        let mut dense = 1isize;
        let matches = self.shape.iter().zip(strides).rev().all(|(&size, &stride)| {
            let fits = size == 1 || stride == dense;
            dense = dense.wrapping_mul(size as isize);
            fits
        });
        matches || self.shape.contains(&0)
    }

    /// The elements' bytes, if they are in row-major order.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match Tensor::byte_size(self.dtype, self.shape).ok().filter(|_| self.is_row_major())? {
            0 => Some(&[]),
            // SAFETY: the view borrows exactly these bytes.
            length => Some(unsafe { std::slice::from_raw_parts(self.data, length) }),
        }
    }

    /// The elements, if they are of type `T`, aligned for it and in row-major order.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        let length = self.length_as::<T>()?;
        // SAFETY: `length_as` has checked the type, the layout and the alignment.
        Ok(if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.data.cast(), length) } })
    }

    fn length_as<T: Element>(&self) -> Result<usize> {
        ensure!(self.dtype == T::DTYPE, Input, "{self:?} does not hold {}", T::DTYPE);
        let Some(bytes) = self.as_bytes() else { bail!(Input, "{self:?} is not in row-major order") };
        ensure!(bytes.is_empty() || self.data.cast::<T>().is_aligned(), Input, "{self:?} is not aligned");
        let valid = T::DTYPE != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        ensure!(valid, Input, "{self:?} has bytes other than 0 and 1");
        Ok(bytes.len() / size_of::<T>())
    }

    /// A row-major copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut storage = Allocation::zeroed(Tensor::byte_size(self.dtype, self.shape)?)?;
        self.copy_to(storage.as_mut());
        Tensor::from_storage(self.dtype, self.shape, storage)
    }

    /// Writes the elements to `bytes` in row-major order. It has room for exactly these.
    fn copy_to(&self, bytes: &mut [u8]) {
        let size = self.dtype.size();
        let (piece, axes) = if self.is_row_major() { (bytes.len().max(1), 0) } else { (size, self.shape.len()) };
        let mut index: SmallVec<[usize; 8]> = smallvec![0; axes];
        let mut offset = 0isize;
        for into in bytes.chunks_exact_mut(piece) {
            // SAFETY: `offset` is that of the element at `index`, which is within the shape.
            unsafe { self.data.offset(offset * size as isize).copy_to_nonoverlapping(into.as_mut_ptr(), piece) };
            for axis in (0..axes).rev() {
                if index[axis] + 1 < self.shape[axis] {
                    index[axis] += 1;
                    offset += self.stride(axis);
                    break;
                }
                offset -= self.stride(axis) * std::mem::take(&mut index[axis]) as isize;
            }
        }
    }
}

impl<'a> ViewMut<'a> {
    /// A view of `elements`, which are in row-major order.
    #[inline]
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a mut [T]) -> Result<Self> {
        check_length(T::DTYPE, shape, size_of_val(elements))?;
        Ok(Self { data: elements.as_mut_ptr().cast(), dtype: T::DTYPE, shape, exclusive: PhantomData })
    }

    /// A view of row-major elements in this machine's byte order.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Result<Self> {
        check_length(dtype, shape, bytes.len())?;
        Ok(Self { data: bytes.as_mut_ptr(), dtype, shape, exclusive: PhantomData })
    }

    /// A view of the row-major elements at `data`.
    ///
    /// # Safety
    ///
    /// Every element must be writable during `'a`, and nothing else may read or write it.
    #[inline]
    pub unsafe fn from_raw(data: *mut u8, dtype: DType, shape: &'a [usize]) -> Self {
        Self { data, dtype, shape, exclusive: PhantomData }
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The address of the first element.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.data
    }

    /// The same elements, to be read.
    #[inline]
    pub fn view(&self) -> View<'_> {
        View { data: self.data, dtype: self.dtype, shape: self.shape, strides: None }
    }

    /// The elements, if they are of type `T` and aligned for it.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let length = self.view().length_as::<T>()?;
        // SAFETY: `length_as` has checked the type and the alignment, and the borrow is exclusive.
        Ok(if length == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.data.cast(), length) } })
    }

    /// Overwrites the elements with those of `source`, which has the same dtype and shape.
    pub fn copy_from(&mut self, source: View<'_>) -> Result<()> {
        ensure!((self.dtype, self.shape) == (source.dtype, source.shape), Input, "cannot copy {source:?} to {self:?}");
        let length = Tensor::byte_size(self.dtype, self.shape)?;
        if length > 0 {
            // SAFETY: the view borrows these bytes exclusively.
            let bytes = unsafe { std::slice::from_raw_parts_mut(self.data, length) };
            source.copy_to(bytes);
            if self.dtype == DType::Bool {
                // The memory may be Rust's `bool`s, which are 0 or 1.
                bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
        }
        Ok(())
    }
}

impl Tensor {
    /// This tensor, as an argument of a call.
    pub fn view(&self) -> View<'_> {
        View::from_bytes(self.dtype(), self.shape(), self.bytes()).expect("a tensor's storage keeps its length")
    }
}

impl<'a> From<&'a Tensor> for View<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

impl fmt::Debug for ViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
