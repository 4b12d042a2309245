//! Tensors laid against pages that fault, so that code which strays past one is caught.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use tenlift::{DType, Tensor, View, ViewMut};

use super::case::Supply;

/// At least the size of a page.
const GUARD: usize = 1 << 16;

pub struct Guarded {
    mapping: (*mut u8, usize),
    first: *mut u8,
    dtype: DType,
    shape: Vec<usize>,
    strides: Option<Vec<isize>>,
}

impl Guarded {
    /// Memory full of NaN, or -1, that ends at a guard, or with `at_start` begins at one.
    fn new(dtype: DType, shape: &[usize], elements: usize, at_start: bool) -> Guarded {
        let bytes = elements * dtype.size();
        let usable = bytes.max(1).next_multiple_of(GUARD);
        // SAFETY: the mapping is new, and what is opened and filled lies within it.
        unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = libc::mmap(std::ptr::null_mut(), usable + 2 * GUARD, libc::PROT_NONE, flags, -1, 0);
            assert!(
                start != libc::MAP_FAILED
                    && libc::mprotect(start.add(GUARD), usable, libc::PROT_READ | libc::PROT_WRITE) == 0
            );
            let first = start.cast::<u8>().add(GUARD + if at_start { 0 } else { usable - bytes });
            first.write_bytes(0xff, bytes);
            Guarded { mapping: (start.cast(), usable + 2 * GUARD), first, dtype, shape: shape.to_vec(), strides: None }
        }
    }

    pub fn output(dtype: DType, shape: &[usize]) -> Guarded {
        Guarded::new(dtype, shape, shape.iter().product(), false)
    }

    pub fn input(tensor: &Tensor, supply: Supply, at_start: bool) -> Guarded {
        let (shape, size) = (tensor.shape(), tensor.dtype().size());
        let elements: Vec<&[u8]> = tensor.bytes().chunks(size).collect();
        let dense = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut strides: Vec<isize> = (0..shape.len()).map(|axis| dense(axis) as isize).collect();
        let (mut span, mut offset) = (tensor.len(), 0);
        if let (Supply::Strided(seed), false) = (supply, tensor.is_empty()) {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut order: Vec<usize> = (0..shape.len()).rev().collect();
            if random.random() {
                order.shuffle(&mut random);
            }
            span = 1;
            for axis in order {
                let repeats = (0..elements.len())
                    .all(|at| elements[at] == elements[at - at / dense(axis) % shape[axis] * dense(axis)]);
                let step = if repeats { 0 } else { span + [0, 0, 1, span][random.random_range(0..4)] };
                let reversed = random.random_bool(0.2);
                strides[axis] = if reversed { -(step as isize) } else { step as isize };
                offset += usize::from(reversed) * step * (shape[axis] - 1);
                span += step * (shape[axis] - 1);
            }
        }
        let mut guarded = Guarded::new(tensor.dtype(), shape, span, at_start);
        guarded.first = guarded.first.wrapping_add(offset * size);
        for (at, element) in elements.into_iter().enumerate() {
            let place: isize =
                (0..shape.len()).map(|axis| (at / dense(axis) % shape[axis]) as isize * strides[axis]).sum();
            // SAFETY: `span` and `offset` were computed to hold every place.
            unsafe { guarded.first.offset(place * size as isize).copy_from(element.as_ptr(), size) };
        }
        guarded.strides = (supply != Supply::Dense).then_some(strides);
        guarded
    }

    pub fn view(&self) -> View<'_> {
        // SAFETY: every element is in the mapping, which lasts as long as the borrow.
        unsafe { View::from_raw(self.first, self.dtype, &self.shape, self.strides.as_deref()) }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        assert!(self.strides.is_none());
        // SAFETY: as for `view`, and the borrow is exclusive.
        unsafe { ViewMut::from_raw(self.first, self.dtype, &self.shape) }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no view of it is left.
        unsafe { libc::munmap(self.mapping.0.cast(), self.mapping.1) };
    }
}
