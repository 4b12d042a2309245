//! Surviving `fork`. A child has only the thread that forked, so it must not wait for any other.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

static GENERATION: AtomicU32 = AtomicU32::new(1);

/// A number other than zero that changes in the child of each `fork`.
#[inline]
pub fn generation() -> u32 {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Acquire) {
        #[cfg(unix)]
        {
            extern "C" fn in_child() {
                GENERATION.fetch_add(1, Relaxed);
            }
            // SAFETY: the handler only touches an atomic. Registering it twice in a race does no harm.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        }
        WATCHING.store(true, Release);
    }
    GENERATION.load(Relaxed)
}

/// A lock around a cache. If it was held at a `fork`, the child starts again from an empty cache.
#[derive(Default)]
pub struct Lock<T> {
    /// The generation of the thread that holds the lock, or zero.
    holder: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Access to what a [`Lock`] holds.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    exclusive: PhantomData<&'a mut T>,
}

impl<T: Default> Lock<T> {
    /// A lock that nobody holds.
    pub const fn new(value: T) -> Self {
        Self { holder: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Guard<'_, T> {
        let now = generation();
        let mut attempts = 0u32;
        loop {
            let holder = self.holder.load(Relaxed);
            if holder != now && self.holder.compare_exchange_weak(holder, now, Acquire, Relaxed).is_ok() {
                if holder != 0 {
                    // SAFETY: the lock is ours. What a lost thread was changing may be torn, so it is not dropped.
                    unsafe { self.value.get().write(T::default()) };
                }
                return Guard { lock: self, exclusive: PhantomData };
            }
            attempts = attempts.saturating_add(1);
            match attempts {
                ..100 => std::hint::spin_loop(),
                100..200 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.lock.holder.store(0, Release);
    }
}
