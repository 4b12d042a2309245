//! Living in someone else's process: allocation, threads, `fork`, and the floating-point mode.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenlift::{DType, ErrorKind, Executor, Model, Ops, Options, Program, Tensor, Type, View, ViewMut};
use tenlift_runtime::Threads;

use crate::support::{compile, model, random, random_inputs, views};

/// Two contractions with a softmax between: parallel loops, an arena and scratch for each thread.
const LAYERS: &str = "graph layers(%x: f32[N, 96], %w: f32[96, 96]) {
    %h = matmul(%x, %w)
    %p = softmax(%h, axis=0)
    %y = matmul(%p, %w)
    return %y
}";

/// Counts each thread's allocations, and the bytes that it holds.
struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: it passes every request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HELD.set(HELD.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HELD.set(HELD.get().wrapping_add_unsigned(layout.size()));
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn result(program: &Program, rows: usize) -> Vec<u8> {
    program.call(&views(&random_inputs(program.model(), &[("N", rows)]))).unwrap()[0].bytes().to_vec()
}

#[test]
fn a_prepared_call_allocates_nothing() {
    let program = compile(LAYERS);
    let (x, w) = (random(DType::F32, &[300, 100], 0).to_vec::<f32>(), random(DType::F32, &[96, 96], 1));
    let mut context = program.context();
    for strides in [[96, 1], [100, 1]] {
        context.prepare(&[View::strided(&[300, 96], &strides, &x, 0).unwrap(), w.view()]).unwrap();
    }
    let (scratch, mut y) = (context.scratch_bytes(), vec![0f32; 300 * 96]);
    for (rows, stride) in [(17, 96), (300, 100), (1, 100), (300, 96), (300, 96), (0, 96), (64, 100)] {
        let (shape, strides, y) = ([rows, 96], [stride, 1], &mut y[..rows * 96]);
        let before = ALLOCATIONS.get();
        let inputs = [View::strided(&shape, &strides, &x, 0).unwrap(), w.view()];
        context.call_into(&inputs, &mut [ViewMut::new(&shape, y).unwrap()]).unwrap();
        assert_eq!((ALLOCATIONS.get(), context.scratch_bytes()), (before, scratch), "at {rows} rows");
        assert_eq!(y, program.call(&inputs).unwrap()[0].to_vec::<f32>());
    }
}

#[test]
fn state_is_updated_in_place() {
    let text = "graph f(%state: i32[4], %d: i32[]) {
        %r = flip(%state, axis=0)
        %next = floor_divide(%r, %d)
        %total = sum(%state)
        return %next, %total
    }";
    let mut context = compile(text).context();
    let (mut state, mut total) = ([8, 16, 24, 32], [0i64]);
    context.prepare_update(1, &[View::new(&[4], &state).unwrap(), View::new(&[], &[1]).unwrap()]).unwrap();
    let mut step = |divisor: i32| {
        let (state, outputs) = (&mut [ViewMut::new(&[4], &mut state)?], &mut [ViewMut::new(&[], &mut total)?]);
        context.update(state, &[View::new(&[], &[divisor])?], outputs)
    };
    let before = ALLOCATIONS.get();
    step(2).unwrap();
    step(1).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(step(0).unwrap_err().kind(), ErrorKind::Runtime);
    assert_eq!(state, [4, 8, 12, 16]);
}

#[test]
fn scratch_can_be_capped_and_released() {
    let mut context = compile(LAYERS).context();
    let inputs = |rows| random_inputs(&model(LAYERS), &[("N", rows)]);
    let expected = context.call(&views(&inputs(50))).unwrap();
    let held = context.scratch_bytes();
    context.set_scratch_limit(Some(held));
    assert_eq!(context.call(&views(&inputs(5000))).unwrap_err().kind(), ErrorKind::Limit);
    context.release();
    assert_eq!(context.scratch_bytes(), 0);
    assert_eq!(context.call(&views(&inputs(50))).unwrap()[0].bytes(), expected[0].bytes());
    assert_eq!(context.scratch_bytes(), held);
}

#[test]
fn a_call_is_cancelled_between_launches() {
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let options = Options::new().interrupt(move || counter.fetch_add(1, Ordering::Relaxed) == 0);
    let program = model(LAYERS).compile(&options).unwrap();
    let inputs = random_inputs(program.model(), &[("N", 90)]);
    assert_eq!(program.call(&views(&inputs)).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(result(&program, 90) == result(&compile(LAYERS), 90));
    let profile = compile(LAYERS).profile(&views(&inputs), std::time::Duration::ZERO).unwrap();
    let launches: usize = profile.kernels.iter().map(|kernel| kernel.launches as usize).sum();
    assert_eq!(asked.load(Ordering::Relaxed), 1 + (launches - 1));
}

#[test]
fn a_check_is_cancelled_in_compiled_code_and_in_the_interpreter() {
    let launches = compile(LAYERS).profile(&views(&random_inputs(&model(LAYERS), &[("N", 9)])), Default::default());
    let launches: usize = launches.unwrap().kernels.iter().map(|kernel| kernel.launches as usize).sum();
    for moment in [0, launches + 1] {
        let asked = AtomicUsize::new(0);
        let options = Options::new().interrupt(move || asked.fetch_add(1, Ordering::Relaxed) == moment);
        let program = model(LAYERS).compile(&options).unwrap();
        let inputs = random_inputs(program.model(), &[("N", 9)]);
        assert_eq!(program.check(&views(&inputs)).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn large_scratch_moves_between_calls_and_programs() {
    let (programs, mut context) = ([compile(LAYERS), compile(LAYERS)], compile(LAYERS).context());
    // The second program outgrows the memory that the first was laid out in, and then `release` frees that too.
    for (program, rows) in [(0, 3000), (1, 7000), (0, 3000), (0, 3000), (1, 5), (1, 7000)] {
        let expected = context.call(&views(&random_inputs(programs[0].model(), &[("N", rows)]))).unwrap();
        assert!(result(&programs[program], rows) == expected[0].bytes());
        programs[0].release();
        assert_eq!(programs[0].scratch_bytes(), 0);
        assert!(result(&programs[0], 3000) == result(&programs[1], 3000));
    }
    assert!(context.scratch_bytes() > 2 << 20);
}

#[test]
fn eight_threads_call_one_program() {
    let alone = model(LAYERS).compile(&Options::new().threads(1)).unwrap();
    let shared = Program::new(&model(LAYERS), &Options::new().threads(3)).unwrap();
    std::thread::scope(|scope| {
        for caller in 0..8 {
            let (inputs, shared) = (random_inputs(alone.model(), &[("N", 40 + 30 * caller)]), &shared);
            let expected = alone.call(&views(&inputs)).unwrap();
            scope.spawn(move || {
                for _ in 0..50 {
                    assert!(shared.call(&views(&inputs)).unwrap()[0].bytes() == expected[0].bytes());
                }
            });
        }
    });
    assert_eq!(shared.specializations(), 1);
}

#[test]
fn the_pool_runs_everything_once_and_reports_the_first_error() {
    let threads = Threads::new(Some(4));
    for count in (0..2000).map(|round| round % 23) {
        assert_eq!(threads.map(count, Ok).unwrap(), (0..count).collect::<Vec<_>>());
    }
    let failure = threads.map(9, |each| if each < 5 { Ok(each) } else { panic!("item {each}") });
    assert_eq!(failure.unwrap_err().message(), "panicked: item 5");
}

/// Starts as many threads as it likes, whatever it is asked for.
struct Scoped {
    started: usize,
    runs: AtomicUsize,
}

impl Executor for Scoped {
    fn threads(&self) -> usize {
        3
    }

    fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
        self.runs.fetch_add(1, Ordering::Relaxed);
        std::thread::scope(|scope| (0..self.started).for_each(|_| drop(scope.spawn(work))));
    }
}

#[test]
fn a_host_executor_gives_the_same_bits_however_it_behaves() {
    let expected = result(&compile(LAYERS), 700);
    for started in [3, 0, 7] {
        let executor = Arc::new(Scoped { started, runs: 0.into() });
        let program = model(LAYERS).compile(&Options::new().executor(executor.clone())).unwrap();
        executor.runs.store(0, Ordering::Relaxed);
        assert!(result(&program, 700) == expected);
        assert!(executor.runs.load(Ordering::Relaxed) > 0);
    }
}

#[cfg(unix)]
#[test]
fn a_program_works_after_fork() {
    let program = model(LAYERS).compile(&Options::new().threads(5)).unwrap();
    let inputs = random_inputs(program.model(), &[("N", 700)]);
    let expected = program.call(&views(&inputs)).unwrap();
    // SAFETY: the child only calls the program, and leaves without running anything of the parent's.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let right = program.call(&views(&inputs)).is_ok_and(|found| found[0].bytes() == expected[0].bytes());
            drop(program);
            libc::_exit(i32::from(!right));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

#[test]
fn subnormals_are_flushed_only_on_request_and_only_within_the_call() {
    let model = model("graph f(%x: f32[N]) { %y = mul(%x, 0.5) return %y }");
    let x = Tensor::from_fn(DType::F32, &[400_000], |_| f32::MIN_POSITIVE.into()).unwrap();
    for (flush, expected) in [(true, 0.0), (false, f32::MIN_POSITIVE / 2.0)] {
        let program = model.compile(&Options::new().threads(2).flush_subnormals(flush)).unwrap();
        let y = program.call(&[x.view()]).unwrap().remove(0);
        assert!(y.view().as_slice::<f32>().unwrap().iter().all(|value| value.to_bits() == expected.to_bits()));
        assert_ne!((black_box(f32::MIN_POSITIVE) / 2.0).to_bits(), 0);
    }
}

#[test]
fn scalar_math_functions_flush_as_vector_ones_do() {
    let model = model("graph f(%x: f64[1]) { %y = lgamma(%x) return %y }");
    for flush in [true, false] {
        let program = model.compile(&Options::new().flush_subnormals(flush)).unwrap();
        let y = program.call(&[View::new(&[1], &[1e-310f64]).unwrap()]).unwrap()[0].to_vec::<f64>()[0];
        assert_eq!(y.is_infinite(), flush);
    }
}

#[test]
fn a_host_that_flushes_does_not_change_what_is_folded() {
    let program = {
        let _host = tenlift_core::float_mode::FloatMode::enter(true);
        model("graph f() { %y = mul(f32(2e-38), 0.25) return %y }").compile(&Options::new()).unwrap()
    };
    assert_eq!(program.call(&[]).unwrap()[0].to_vec::<f32>(), [2e-38 * 0.25]);
}

#[test]
fn specialisations_share_their_packed_weights() {
    let b = tenlift::builder("f");
    let x = b.input("x", Type::new(DType::F32, [32, 384])).unwrap();
    let weights = random(DType::F32, &[384, 384], 0);
    b.output("y", b.matmul(x, b.constant(weights.clone()), false, true).unwrap()).unwrap();
    let program = Program::new(&b.finish().unwrap().into(), &Options::new().threads(1)).unwrap();
    let elements = random(DType::F32, &[32, 400], 1).to_vec::<f32>();
    let growth = [384, 400].map(|stride| {
        let before = HELD.get();
        program.call(&[View::strided(&[32, 384], &[stride, 1], &elements, 0).unwrap()]).unwrap();
        program.release();
        (HELD.get() - before) as usize
    });
    assert!((2..3).contains(&(program.constant_bytes() / weights.bytes().len())));
    assert!(growth[0] > weights.bytes().len() && growth[1] < weights.bytes().len() / 4, "{growth:?}");
}

/// `TENLIFT_TEST_CYCLES=20000` runs it for longer, and must run alone, since it then watches the whole process.
#[test]
fn compiling_and_dropping_leaves_memory_flat() {
    let long = std::env::var("TENLIFT_TEST_CYCLES").ok().map(|cycles| cycles.parse().unwrap());
    let cycle = |number: usize| {
        let text = format!("graph f(%x: f32[N{number}]) {{ %y = mul(%x, {number}.0) return %y }}");
        let program = Model::parse(&text).unwrap().compile(&Options::new().threads(1)).unwrap();
        assert_eq!(program.call(&[View::new(&[1], &[1f32]).unwrap()]).unwrap()[0].to_vec::<f32>(), [number as f32]);
    };
    let pages = || {
        let counts = std::fs::read_to_string("/proc/self/statm").unwrap();
        counts.split(' ').next().unwrap().parse::<usize>().unwrap()
    };
    (0..20).for_each(cycle);
    let (held, mapped) = (HELD.get(), long.map(|_| pages()));
    (20..long.unwrap_or(120)).for_each(cycle);
    assert!(HELD.get() - held < 1000, "{} bytes were left", HELD.get() - held);
    assert!(mapped.is_none_or(|mapped| pages() < mapped + 256));
}
