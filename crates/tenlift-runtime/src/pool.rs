//! The thread pool: one parallel-for that never nests, built for hundreds of loops of 20 microseconds in a row.
//!
//! A thread reads the job only once it holds a piece of a [`Share`], so the caller never waits for a worker that is
//! asleep or descheduled, and starting a loop is one store for each thread.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tenlift_core::fork::{self, Lock};

use crate::shares::{Share, drain};

/// How long an idle worker stays awake. It spans the serial kernels of a model and the gap between two calls.
const SPIN: Duration = Duration::from_micros(1000);
/// How long a waiting thread keeps its core before it offers it to others. On a busy machine an offer costs a whole
/// time slice, so this is longer than a piece of work usually takes.
const SPIN_ALONE: Duration = Duration::from_micros(150);
/// Looks at a word between two looks at the clock, about a microsecond apart.
const SPINS_PER_ROUND: u32 = 64;
/// Workers compile too.
const STACK_BYTES: usize = 8 << 20;

/// Runs the units `begin..end` on the numbered thread. It must not unwind.
pub(crate) type Job<'a> = dyn Fn(usize, u32, u32) + Sync + 'a;

/// Keeps a word that threads poll away from the cache lines that are written.
#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// What the caller and the workers share.
struct Board {
    shares: Box<[Share]>,
    /// Valid while `unfinished` is not zero.
    job: UnsafeCell<Option<&'static Job<'static>>>,
    unfinished: AtomicU32,
    closing: Apart<AtomicBool>,
}

// SAFETY: `job` is written only while no unit is unfinished, and read only by a thread that holds one.
unsafe impl Sync for Board {}

impl Board {
    /// Takes pieces until none is left.
    fn work(&self, thread: usize) {
        let mut finished = 0;
        drain(&self.shares, thread, |begin, end| {
            // SAFETY: this thread holds an unfinished piece, so the caller is still waiting in `Pool::run`.
            if let Some(job) = unsafe { *self.job.get() } {
                job(thread, begin, end);
            }
            finished += end - begin;
        });
        if finished > 0 {
            self.unfinished.fetch_sub(finished, AcqRel);
        }
    }

    fn serve(&self, thread: usize) {
        let share = &self.shares[thread];
        let closing = || self.closing.0.load(Acquire);
        while !closing() {
            if spin_until(|| !share.is_empty(Relaxed) || closing(), SPIN) {
                self.work(thread);
            } else {
                share.asleep.store(true, SeqCst);
                if share.is_empty(SeqCst) {
                    thread::park();
                }
                share.asleep.store(false, Relaxed);
            }
        }
    }
}

/// Whether `done` came to hold within `limit`.
fn spin_until(done: impl Fn() -> bool, limit: Duration) -> bool {
    let mut started = None;
    loop {
        for _ in 0..SPINS_PER_ROUND {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        match started.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > SPIN_ALONE => thread::yield_now(),
            _ => {}
        }
    }
}

/// The workers of one process.
struct Crew {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    generation: u32,
}

impl Crew {
    fn start(threads: usize) -> Crew {
        let shares = (0..threads).map(|_| Share::default()).collect();
        let board = Arc::new(Board { shares, job: None.into(), unfinished: 0.into(), closing: Apart::default() });
        // Should the system refuse a thread, the others take its share.
        let workers = (1..threads).map_while(|thread| {
            let board = Arc::clone(&board);
            let builder = thread::Builder::new().name(format!("tenlift-{thread}")).stack_size(STACK_BYTES);
            builder.spawn(move || board.serve(thread)).ok()
        });
        Crew { workers: workers.collect(), board, generation: fork::generation() }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        let workers = std::mem::take(&mut self.workers);
        if self.generation != fork::generation() {
            // These threads were left behind in the parent process.
            return std::mem::forget(workers);
        }
        self.board.closing.0.store(true, Release);
        workers.iter().for_each(|worker| worker.thread().unpark());
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }
}

/// Threads that start on first use, and are joined when the last user is dropped.
pub(crate) struct Pool {
    threads: usize,
    /// The fork generation of the caller that has the crew, or zero.
    user: AtomicU32,
    crew: UnsafeCell<Option<Crew>>,
}

// SAFETY: only the caller that has set `user` touches `crew`.
unsafe impl Sync for Pool {}

impl Pool {
    /// The process's pool of this many threads, the caller among them.
    pub(crate) fn shared(threads: usize) -> Arc<Pool> {
        let mut pools = POOLS.lock();
        let known = pools.iter().find(|(size, _)| *size == threads).and_then(|(_, pool)| pool.upgrade());
        known.unwrap_or_else(|| {
            let pool = Arc::new(Pool { threads, user: 0.into(), crew: None.into() });
            pools.retain(|(size, _)| *size != threads);
            pools.push((threads, Arc::downgrade(&pool)));
            pool
        })
    }

    /// Runs `job` over `0..units`. While another caller has the workers, this one works alone rather than wait.
    pub(crate) fn run(&self, units: u32, job: &Job<'_>) {
        let now = fork::generation();
        let user = self.user.load(Relaxed);
        if user == now || self.user.compare_exchange(user, now, Acquire, Relaxed).is_err() {
            return job(0, 0, units);
        }
        // SAFETY: `user` is ours until the store below.
        let crew = unsafe { &mut *self.crew.get() };
        if user != 0 || crew.as_ref().is_some_and(|crew| crew.generation != now) {
            std::mem::forget(crew.take());
        }
        let Crew { board, workers, .. } = crew.get_or_insert_with(|| Crew::start(self.threads));

        // SAFETY: no unit is unfinished, so no worker reads the job, and none will once the wait below has ended.
        unsafe { *board.job.get() = Some(std::mem::transmute::<&Job<'_>, &'static Job<'static>>(job)) };
        board.unfinished.store(units, Relaxed);
        for (thread, share) in board.shares.iter().enumerate().rev() {
            if share.deal(units, thread, self.threads) && share.asleep.load(SeqCst) && share.asleep.swap(false, Relaxed)
            {
                workers[thread - 1].thread().unpark();
            }
        }
        board.work(0);
        spin_until(|| board.unfinished.load(Acquire) == 0, Duration::MAX);
        self.user.store(0, Release);
    }
}

static POOLS: Lock<Vec<(usize, Weak<Pool>)>> = Lock::new(Vec::new());

impl Drop for Pool {
    fn drop(&mut self) {
        let mut pools = POOLS.lock();
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        // A library that is unloaded never drops its statics.
        pools.shrink_to_fit();
    }
}
