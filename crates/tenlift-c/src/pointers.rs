//! C's pointers as Rust's references. Each function needs its pointer to be null or valid, and refuses null.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use tenlift::{Error, Result};
use tenlift_core::error;

fn null(what: &str) -> Error {
    error!(Input, "`{what}` is null")
}

pub(crate) unsafe fn shared<'a, T>(pointer: *const T, what: &str) -> Result<&'a T> {
    // SAFETY: the pointer is null or valid.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(what))
}

pub(crate) unsafe fn exclusive<'a, T>(pointer: *mut T, what: &str) -> Result<&'a mut T> {
    // SAFETY: the pointer is null or valid.
    unsafe { pointer.as_mut() }.ok_or_else(|| null(what))
}

/// An empty list may be null.
pub(crate) unsafe fn list<'a, T>(pointer: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    // SAFETY: the pointer is null, or valid for `count` items.
    unsafe { shared(pointer, what).map(|_| std::slice::from_raw_parts(pointer, count)) }
}

/// Places for results, each of which holds `empty` until it is set.
pub(crate) unsafe fn results<'a, T: Copy>(pointer: *mut T, count: usize, empty: T, what: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the pointer is null, or has room for `count` items, which are written before they are lent.
    unsafe {
        exclusive(pointer.cast::<MaybeUninit<T>>(), what)?;
        (0..count).for_each(|position| pointer.add(position).write(empty));
        Ok(std::slice::from_raw_parts_mut(pointer, count))
    }
}

/// Stores a handle to what `make` gives, or null if it fails.
pub(crate) unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: the pointer is null or valid.
    let out = unsafe { results(out, 1, std::ptr::null_mut(), "out")? };
    out[0] = Box::into_raw(Box::new(make()?));
    Ok(())
}

pub(crate) unsafe fn destroy<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: a handle comes from `create`, and is freed once.
        drop(unsafe { Box::from_raw(handle) });
    }
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Result<&'a str> {
    // SAFETY: the pointer is null, or points to a string that ends in a zero.
    let text = unsafe { shared(pointer, what).map(|_| CStr::from_ptr(pointer))? };
    text.to_str().map_err(|_| error!(Input, "`{what}` is not UTF-8"))
}
