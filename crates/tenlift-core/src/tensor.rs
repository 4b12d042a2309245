//! Tensors that own or share their memory.

use std::alloc::{self, Layout};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::abi::ALIGNMENT;
use crate::limits::{MAX_RANK, MAX_TENSOR_BYTES};
use crate::{DType, Element, Result, Scalar, ensure, error};

/// Zeroed memory that starts on a cache line. Running out is an error, not an abort.
pub struct Allocation {
    base: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: an allocation is plain memory with one owner, like a `Vec<u8>`.
unsafe impl Send for Allocation {}
// SAFETY: as above; writing needs `&mut`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// `len` zero bytes.
    pub fn zeroed(len: usize) -> Result<Self> {
        let failed = || error!(Limit, "cannot allocate {len} bytes");
        // Aligning by hand keeps `alloc_zeroed` on `calloc`, which does not touch fresh pages.
        let layout = Layout::from_size_align(len.saturating_add(ALIGNMENT), 1).map_err(|_| failed())?;
        // SAFETY: the layout's size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(failed)?;
        Ok(Self { base, layout, len })
    }

    fn start(&self) -> *mut u8 {
        self.base.as_ptr().wrapping_add(self.base.addr().get().wrapping_neg() % ALIGNMENT)
    }
}

impl AsRef<[u8]> for Allocation {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `len` initialised bytes follow `start`, which is less than `ALIGNMENT` past the base.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }
}

impl AsMut<[u8]> for Allocation {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_ref`, and `&mut self` makes the borrow exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: `base` came from the global allocator with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}

/// Has the C library give the system back the memory that has been freed, which it would otherwise keep.
pub fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that nothing owns.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// A row-major tensor. Clones share the elements.
///
/// The bytes may be borrowed from a mapped file, and then need not be aligned: kernels never assume that they are.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    storage: Arc<dyn AsRef<[u8]> + Send + Sync>,
}

impl Tensor {
    /// The bytes that a tensor of this type takes, or an error past the limits.
    #[inline]
    pub fn byte_size(dtype: DType, shape: &[usize]) -> Result<usize> {
        ensure!(shape.len() <= MAX_RANK, Limit, "a tensor of rank {} passes the limit of {MAX_RANK}", shape.len());
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        match bytes.filter(|&bytes| bytes as u64 <= MAX_TENSOR_BYTES) {
            Some(bytes) => Ok(if shape.contains(&0) { 0 } else { bytes }),
            None => Err(error!(Limit, "a tensor {dtype}{shape:?} passes the limit of {MAX_TENSOR_BYTES} bytes")),
        }
    }

    /// A tensor over `storage`, which holds its elements in this machine's byte order. Nothing is copied.
    pub fn from_storage(
        dtype: DType,
        shape: &[usize],
        storage: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (needed, given) = (Self::byte_size(dtype, shape)?, storage.as_ref().len());
        ensure!(needed == given, Input, "a tensor {dtype}{shape:?} takes {needed} bytes, but {given} were given");
        Ok(Self { dtype, shape: shape.to_vec(), storage: Arc::new(storage) })
    }

    /// A tensor whose element at each row-major position is `element(position)`, cast to `dtype`.
    pub fn from_fn(dtype: DType, shape: &[usize], mut element: impl FnMut(usize) -> Scalar) -> Result<Self> {
        let mut storage = Allocation::zeroed(Self::byte_size(dtype, shape)?)?;
        for (position, bytes) in storage.as_mut().chunks_exact_mut(dtype.size()).enumerate() {
            let (element, size) = (element(position).cast(dtype), dtype.real().size());
            for (bytes, part) in bytes.chunks_exact_mut(size).zip(element.parts()) {
                bytes.copy_from_slice(&part.bits().to_le_bytes()[..size]);
            }
        }
        Self::from_storage(dtype, shape, storage)
    }

    /// A copy of `elements`, which are in row-major order.
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        let (needed, given) = (Self::byte_size(T::DTYPE, shape)? / T::DTYPE.size(), elements.len());
        ensure!(needed == given, Input, "the shape {shape:?} takes {needed} elements, but {given} were given");
        Self::from_fn(T::DTYPE, shape, |position| elements[position].into())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        (*self.storage).as_ref()
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        let (dtype, real) = (self.dtype, self.dtype.real());
        let read = move |bytes: &[u8]| {
            Scalar::from_bits(real, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        };
        self.bytes().chunks_exact(dtype.size()).map(move |bytes| match bytes.split_at(real.size()) {
            (whole, []) => read(whole),
            (first, second) => Scalar::complex(dtype, read(first), read(second)),
        })
    }

    /// A complex tensor as a real one over the same memory, with a last axis for the two parts. Any other is as it is.
    #[must_use]
    pub fn as_pairs(&self) -> Tensor {
        let shape = self.shape.iter().copied().chain(self.dtype.is_complex().then_some(2)).collect();
        Tensor { dtype: self.dtype.real(), shape, storage: self.storage.clone() }
    }

    /// Undoes [`Tensor::as_pairs`], if this is what that makes of a tensor of `dtype`. Any other is as it is.
    #[must_use]
    pub fn paired_into(mut self, dtype: DType) -> Tensor {
        if dtype.is_complex() && self.dtype == dtype.real() && self.shape.last() == Some(&2) {
            self.shape.pop();
            self.dtype = dtype;
        }
        self
    }

    /// The elements in row-major order, each cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.scalars().map(Scalar::to).collect()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
