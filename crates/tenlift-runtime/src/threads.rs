//! Where parallel loops run: on the caller alone, on our pool, or on the host's executor.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tenlift_core::float_mode::FloatMode;
use tenlift_core::{Error, ErrorKind, Result};

use crate::pool::{Job, Pool};
use crate::shares::{Share, drain};

/// The most threads that one program uses.
pub const MAX_THREADS: usize = 1024;
/// The most shares that a loop has on an executor, where they lie on the caller's stack. More threads share them.
const MAX_HOST_SHARES: usize = 32;

thread_local! {
    /// A number that an executor's thread keeps, so that it starts with the same share in every loop.
    static SEAT: usize = {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        NEXT.fetch_add(1, Relaxed)
    };
    /// Its address tells threads apart.
    static MARK: u8 = const { 0 };
}

/// A host's own threads, which tenlift then uses and starts none.
pub trait Executor: Send + Sync {
    /// How many threads can work at once.
    fn threads(&self) -> usize;

    /// Calls `work` once on each of up to `count` threads, and returns when all of those calls have. The calls
    /// share out the work among themselves, and the caller finishes whatever they leave.
    fn run(&self, count: usize, work: &(dyn Fn() + Sync));
}

/// The threads that a program compiles and runs on.
#[derive(Clone)]
pub struct Threads {
    count: usize,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Caller,
    Pool(Arc<Pool>),
    Host(Arc<dyn Executor>),
}

impl Threads {
    /// The caller and `count - 1` workers. By default there is a thread for each core that the process's affinity
    /// and CPU quota allow.
    pub fn new(count: Option<usize>) -> Threads {
        let count = count.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let count = count.clamp(1, MAX_THREADS);
        Threads { count, kind: if count == 1 { Kind::Caller } else { Kind::Pool(Pool::shared(count)) } }
    }

    /// The host's threads.
    pub fn host(executor: Arc<dyn Executor>) -> Threads {
        Threads { count: executor.threads().clamp(1, MAX_THREADS), kind: Kind::Host(executor) }
    }

    /// How many threads there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Starts the workers now, so that no later loop has to.
    pub fn start(&self) {
        if let Kind::Pool(pool) = &self.kind {
            pool.run(self.count as u32, &|_, _, _| {});
        }
    }

    /// Runs `job` over `0..units`. No two of its calls at one time are given the same thread number.
    pub(crate) fn run(&self, units: u32, job: &Job<'_>) {
        match &self.kind {
            Kind::Pool(pool) if units > 1 => pool.run(units, job),
            Kind::Host(executor) if units > 1 => {
                let count = self.count.min(units as usize);
                let shares: [Share; MAX_HOST_SHARES] = Default::default();
                let shares = &shares[..count.min(MAX_HOST_SHARES)];
                for (position, share) in shares.iter().enumerate() {
                    share.deal(units, position, shares.len());
                }
                let this_thread = || MARK.with(|mark| std::ptr::from_ref(mark).addr());
                let (caller, numbers) = (this_thread(), AtomicUsize::new(0));
                let work = |thread: usize| {
                    let is_first = this_thread() == caller || count == 1;
                    let own = if is_first { 0 } else { 1 + SEAT.with(|seat| seat % (shares.len() - 1)) };
                    if thread < self.count {
                        drain(shares, own, |begin, end| job(thread, begin, end));
                    }
                };
                // The executor is safe code, so it may call too often, too seldom, or panic.
                drop(catch_unwind(AssertUnwindSafe(|| executor.run(count, &|| work(numbers.fetch_add(1, Relaxed))))));
                work(0);
            }
            _ => job(0, 0, units),
        }
    }

    /// `each` of `0..count`, computed in parallel and started in order. The error is that of the first to fail.
    pub fn map<T: Send + Sync>(&self, count: usize, each: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let results: Vec<OnceLock<Result<T>>> = (0..count).map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        self.run(count.min(self.count) as u32, &|_, _, _| {
            while let position = next.fetch_add(1, Relaxed)
                && position < count
            {
                results[position].get_or_init(|| shielded(|| each(position)));
            }
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}

/// Runs a part of the compiler. A panic in it is an error, and the host's floating-point mode does not reach the
/// constants that it reads or folds.
pub fn shielded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _mode = FloatMode::enter(false);
    catch_panic(ErrorKind::Internal, work)
}

/// Runs `work`, and turns a panic into an error of `kind`.
pub(crate) fn catch_panic<T>(kind: ErrorKind, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(Error::new(kind, format_args!("panicked: {}", message.unwrap_or("no message"))))
    })
}
