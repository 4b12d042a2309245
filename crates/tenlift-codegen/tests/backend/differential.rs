//! Writes kernels, and compares their compiled code with the interpreter. Every buffer touches a page that faults.

use std::cell::RefCell;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_codegen::{CompiledKernel, Image, Listings, compile};
use tenlift_core::abi::{self, HostBuffer, Services, Status, Task};
use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Scalar, Symbol, Target, Tensor};
use tenlift_loops::{Array, Buffer, BufferId, Builder, Interpreter, Kernel, LoopKind, Program, Stmt};

use crate::harness::{load, runnable_targets};

/// A kernel being written.
pub struct Nest {
    builder: Builder,
    inputs: RefCell<Vec<BufferId>>,
    outputs: RefCell<Vec<BufferId>>,
}

impl std::ops::Deref for Nest {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl Nest {
    pub fn read(&self, dtype: DType, shape: &[Int]) -> Array<'_> {
        let array = self.buffer("x", dtype, shape);
        self.inputs.borrow_mut().push(array.id());
        array
    }

    pub fn written(&self, dtype: DType, shape: &[Int]) -> Array<'_> {
        let array = self.buffer("out", dtype, shape);
        self.outputs.borrow_mut().push(array.id());
        array
    }

    pub fn change(&self, array: Array<'_>, change: impl FnOnce(&mut Buffer)) {
        self.with_program(|program| change(&mut program.tables.buffers[array.id()]));
    }

    pub fn between(&self, kind: LoopKind, begin: impl Into<Int>, end: impl Into<Int>, body: impl FnOnce(&Int)) {
        for mut stmt in self.block(|| self.for_range("i", begin, end, body)) {
            if let Stmt::For(each) = &mut stmt {
                each.kind = kind.clone();
            }
            self.statement(stmt);
        }
    }

    pub fn over(&self, kind: LoopKind, end: impl Into<Int>, body: impl FnOnce(&Int)) {
        self.between(kind, 0, end, body);
    }
}

/// A kernel, and how many of its parameters are inputs.
pub struct Case {
    pub kernel: Kernel,
    inputs: usize,
}

pub fn case(write: impl FnOnce(&Nest)) -> Case {
    let nest =
        Nest { builder: Builder::new(Program::default()), inputs: Vec::new().into(), outputs: Vec::new().into() };
    let body = nest.block(|| write(&nest));
    nest.check().unwrap();
    let tables = nest.with_program(|program| program.tables.clone());
    let inputs = nest.inputs.borrow().len();
    let parameters = [nest.inputs.take(), nest.outputs.take()].concat();
    let kernel = Kernel { name: "test".into(), tables, parameters, body };
    kernel.verify().unwrap();
    Case { kernel, inputs }
}

pub fn parallel(grain: i64) -> LoopKind {
    LoopKind::Parallel { grain: grain.into() }
}

/// The values of a kernel's symbols.
pub type Sizes<'a> = &'a [(&'a str, i64)];

fn number(int: &Int, sizes: Sizes) -> i64 {
    let size = |symbol: &Symbol| sizes.iter().find(|(name, _)| *name == symbol.name()).map(|(_, value)| *value);
    int.evaluate(&mut |atom| if let Atom::Symbol(symbol) = atom { size(symbol) } else { None }).unwrap()
}

/// Whole numbers so small that sums of their products are exact in any order.
pub fn small(dtype: DType, random: &mut SmallRng) -> Scalar {
    Scalar::of(dtype, random.random_range(if dtype == DType::Bool { 0..2 } else { -3..5 }))
}

/// Equal numbers, or both NaN.
pub fn same(a: Scalar, b: Scalar) -> bool {
    let (x, y) = (a.to::<f64>(), b.to::<f64>());
    a == b || a.dtype().is_float() && (x == y || x.is_nan() && y.is_nan())
}

impl Case {
    pub fn inputs(&self, sizes: Sizes, mut element: impl FnMut(usize, DType, usize) -> Scalar) -> Vec<Tensor> {
        let tensor = |(position, &id): (usize, &BufferId)| {
            let Buffer { dtype, shape, .. } = &self.kernel.tables[id];
            let shape: Vec<usize> = shape.iter().map(|size| number(size, sizes) as usize).collect();
            Tensor::from_fn(*dtype, &shape, |index| element(position, *dtype, index)).unwrap()
        };
        self.kernel.parameters[..self.inputs].iter().enumerate().map(tensor).collect()
    }

    /// Checks the kernel on small whole numbers, at each choice of sizes.
    pub fn check(&self, choices: &[Sizes]) {
        let mut random = SmallRng::seed_from_u64(1);
        let inputs = |&sizes| (sizes, self.inputs(sizes, |_, dtype, _| small(dtype, &mut random)));
        self.check_on(&choices.iter().map(inputs).collect::<Vec<_>>(), &same);
    }

    /// Checks that each target raises the interpreter's fault, or gives outputs that `agree` with its own.
    pub fn check_on(&self, runs: &[(Sizes, Vec<Tensor>)], agree: &dyn Fn(Scalar, Scalar) -> bool) {
        self.check_targets(runnable_targets(), runs, agree);
    }

    pub fn check_targets(
        &self,
        targets: Vec<(String, Target)>,
        runs: &[(Sizes, Vec<Tensor>)],
        agree: &dyn Fn(Scalar, Scalar) -> bool,
    ) {
        let kernel = &self.kernel;
        let interpret = |(sizes, inputs): &(Sizes, Vec<Tensor>)| {
            let bind = |interpreter: Interpreter<'static>, &(name, value)| interpreter.size(Symbol::new(name), value);
            sizes.iter().fold(Interpreter::new().host(|_, inputs, _| Ok(inputs.to_vec())), bind).kernel(kernel, inputs)
        };
        let expected: Vec<_> = runs.iter().map(interpret).collect();
        for (name, target) in targets {
            let compiled = self.compile(&target);
            let image = load(&target, &compiled);
            for ((sizes, inputs), expected) in runs.iter().zip(&expected) {
                for at_end in [true, false] {
                    match (self.run(&compiled, &image, sizes, inputs, at_end), expected) {
                        (Ok(outputs), Ok(expected)) => {
                            for (position, (got, wanted)) in outputs.iter().zip(expected.outputs()).enumerate() {
                                for (index, (got, wanted)) in got.scalars().zip(wanted.scalars()).enumerate() {
                                    assert!(
                                        agree(got, wanted),
                                        "{name}, {sizes:?}: output {position} has {got:?} at {index}, not {wanted:?}\n{kernel}"
                                    );
                                }
                            }
                        }
                        (Err(status), Err(error)) => assert_eq!(format!("fault{}", status - 1), error.message()),
                        (got, wanted) => {
                            panic!("{name}, {sizes:?}: {:?}, not {:?}\n{kernel}", got.err(), wanted.as_ref().err())
                        }
                    }
                }
            }
        }
    }

    pub fn compile(&self, target: &Target) -> CompiledKernel {
        compile(&self.kernel, target, Listings::default()).unwrap_or_else(|error| panic!("{error}\n{}", self.kernel))
    }

    fn run(
        &self,
        compiled: &CompiledKernel,
        image: &Image,
        sizes: Sizes,
        inputs: &[Tensor],
        at_end: bool,
    ) -> Result<Vec<Tensor>, Status> {
        let buffers = self.kernel.parameters.iter().map(|&id| Placed::new(&self.kernel.tables[id], sizes, at_end));
        let mut buffers: Vec<Placed> = buffers.collect();
        buffers.iter_mut().zip(inputs).for_each(|(buffer, tensor)| buffer.fill(tensor));
        let addresses = buffers.iter().map(|buffer| buffer.memory.start as u64 + buffer.origin as u64);
        let values = self.kernel.sizes().into_iter().map(|size| number(&size.into(), sizes) as u64);
        let arguments: Vec<u64> = addresses.chain(values).collect();
        let [shared, own] = [&compiled.shared_scratch, &compiled.thread_scratch]
            .map(|bytes| Guarded::new(number(bytes, sizes) as usize, at_end));
        assert!([&shared, &own].iter().all(|scratch| (scratch.start as usize).is_multiple_of(abi::ALIGNMENT)));
        let host = Host { services: Services { scratch: shared.start, parallel_for, call_host }, scratch: own.start };
        // SAFETY: the arguments and the scratch memory are as the kernel says.
        match unsafe { image.entry(0)((&raw const host).cast(), arguments.as_ptr()) } {
            abi::OK => Ok(buffers[inputs.len()..].iter_mut().map(Placed::tensor).collect()),
            status => Err(status),
        }
    }
}

#[repr(C)]
struct Host {
    services: Services,
    scratch: *mut u8,
}

/// Runs the smallest pieces that are allowed, last first.
unsafe extern "C" fn parallel_for(
    this: *const Services,
    task: Task,
    captures: *const u64,
    count: i64,
    grain: i64,
) -> Status {
    let pieces = (0..count).step_by(grain as usize).collect::<Vec<_>>().into_iter().rev();
    // SAFETY: the services start a `Host`, and the kernel vouches for its task.
    let run = |begin: i64| unsafe { task(captures, (*this.cast::<Host>()).scratch, begin, count.min(begin + grain)) };
    pieces.map(run).find(|&status| status != abi::OK).unwrap_or(abi::OK)
}

/// The one host function copies a vector, and fails if the two are not described as that.
unsafe extern "C" fn call_host(_: *const Services, function: u64, buffers: *const HostBuffer, count: u64) -> Status {
    // SAFETY: the kernel describes `count` buffers, each with a size and a stride for each axis.
    unsafe {
        let [from, to] = std::slice::from_raw_parts(buffers, count as usize) else { return abi::FAILED };
        let described = |buffer: &HostBuffer| (buffer.dtype, buffer.rank, *buffer.layout, *buffer.layout.add(1));
        if (function, from.written, to.written) != (7, 0, 1) || described(from) != described(to) {
            return abi::FAILED;
        }
        to.data.copy_from(from.data, *from.layout as usize * DType::ALL[from.dtype as usize].size());
    }
    abi::OK
}

/// A buffer in memory, laid out as its strides say.
struct Placed {
    memory: Guarded,
    dtype: DType,
    shape: Vec<usize>,
    /// The position in bytes of element zero, and of each element in row-major order.
    origin: usize,
    positions: Vec<usize>,
}

impl Placed {
    fn new(buffer: &Buffer, sizes: Sizes, at_end: bool) -> Placed {
        let shape: Vec<usize> = buffer.shape.iter().map(|size| number(size, sizes) as usize).collect();
        let size = buffer.dtype.size() as i64;
        let offsets = shape.iter().zip(&buffer.strides).fold(vec![0], |offsets: Vec<i64>, (&count, stride)| {
            let stride = number(stride, sizes) * size;
            offsets.iter().flat_map(|offset| (0..count as i64).map(move |index| offset + index * stride)).collect()
        });
        let least = offsets.iter().copied().min().unwrap_or(0);
        let bytes = offsets.iter().max().map_or(0, |greatest| greatest - least + size);
        let positions = offsets.iter().map(|offset| (offset - least) as usize).collect();
        let memory = Guarded::new(bytes as usize, at_end);
        Placed { memory, dtype: buffer.dtype, shape, origin: -least as usize, positions }
    }

    fn fill(&mut self, tensor: &Tensor) {
        for (&position, element) in self.positions.iter().zip(tensor.bytes().chunks(self.dtype.size())) {
            self.memory.bytes()[position..][..element.len()].copy_from_slice(element);
        }
        // Any byte but zero is true.
        if self.dtype == DType::Bool {
            self.memory
                .bytes()
                .iter_mut()
                .zip([1, 2, 128, 255].iter().cycle())
                .for_each(|(byte, on)| *byte = on * (*byte & 1));
        }
    }

    fn tensor(&mut self) -> Tensor {
        let element = |index: usize| {
            let (mut bytes, size) = ([0; 8], self.dtype.size());
            bytes[..size].copy_from_slice(&self.memory.bytes()[self.positions[index]..][..size]);
            assert!(self.dtype != DType::Bool || bytes[0] <= 1, "a bool is stored as {}", bytes[0]);
            Scalar::from_bits(self.dtype, u64::from_le_bytes(bytes))
        };
        Tensor::from_fn(self.dtype, &self.shape, element).unwrap()
    }
}

/// Memory with one end against a page that may not be touched.
struct Guarded {
    _mapping: memmap2::MmapMut,
    start: *mut u8,
    length: usize,
}

impl Guarded {
    fn new(length: usize, at_end: bool) -> Guarded {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let inside = length.next_multiple_of(page);
        let mut mapping = memmap2::MmapMut::map_anon(inside + 2 * page).unwrap();
        mapping[page..][..inside].fill(0x5a);
        let base = mapping.as_mut_ptr();
        for guard in [0, page + inside] {
            // SAFETY: the page is part of the mapping, and is never used again.
            assert_eq!(unsafe { libc::mprotect(base.add(guard).cast(), page, libc::PROT_NONE) }, 0);
        }
        Guarded { _mapping: mapping, start: base.wrapping_add(page + if at_end { inside - length } else { 0 }), length }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: this part of the mapping is accessible, and is borrowed with `self`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}
