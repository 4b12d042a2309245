//! The emitter against Cranelift on random functions with nested loops, branches, calls and more values than
//! registers. Lanes never mix here, so one run with wide vectors must equal one for each 128 bits of them.
//!
//! `TENLIFT_EMITTER_CASES` sets the number of functions.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tenlift_codegen::ir::{
    Address, BinaryOp, Builder, Condition, Conversion, Extent, Lane, Storage, Type, UnaryOp, Value,
};
use tenlift_core::{Target, Tier};

use crate::harness::{Compiled, build, compile_elsewhere, emitter_targets};

const LANES: [Lane; 4] = [Lane::I32, Lane::I64, Lane::F32, Lane::F64];
/// Memory is in rows as wide as the widest vector.
const ROW_BYTES: i32 = 64;
const ROWS: i32 = 64;
/// Rows of `i32`, then of `i64`, `f32` and `f64`.
const INPUT_ROWS: i32 = 4 * ROWS;

extern "C" fn mix_integers(a: i64, b: i32, c: i64, d: i64, e: i32, f: i64) -> i64 {
    [b.into(), c, d, e.into(), f].into_iter().fold(a, |sum: i64, term| sum.wrapping_mul(31).wrapping_add(term))
}

extern "C" fn mix_floats(a: f32, b: i64, c: f64, d: f32) -> f64 {
    f64::from(a) - 2.0 * c + f64::from(d).abs() + (b % 8) as f64
}

/// Writes a function of the input, the vector output, the scalar output, and which part of each row it works on.
struct Generator<'a> {
    b: &'a mut Builder,
    random: SmallRng,
    /// The values in scope.
    values: Vec<Value>,
    /// How many more statements may be written.
    budget: i32,
    /// The kinds of value that this function favours, so that some crowd one class of registers.
    kinds: Vec<Type>,
    slot: Value,
}

impl Generator<'_> {
    fn choose<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.random).unwrap()
    }

    fn kind(&mut self) -> Type {
        *self.kinds.choose(&mut self.random).unwrap()
    }

    fn value(&mut self, ty: Type) -> Value {
        let fitting: Vec<Value> = self.values.iter().copied().filter(|&value| self.b.ty(value) == ty).collect();
        match self.random.random_range(0..10) {
            0 if ty.is_float() => self.b.float(ty, self.random.random_range(-4..4).into()),
            0 => {
                let constant = self.choose(&[0, 1, -1, 3, 8, 1000, -70_000, 1 << 31, 0x1234_5678_9abc]);
                self.b.integer(ty, constant)
            }
            _ if fitting.is_empty() => self.load(ty),
            1 => self.load(ty),
            2..5 => fitting[fitting.len() - 1],
            _ => self.choose(&fitting),
        }
    }

    /// An address in a row of `base`, at this run's first lane for a vector.
    fn address(&mut self, base: Value, row: i32, ty: Type, storage: Storage) -> Address {
        if !ty.is_vector() {
            return Address::at(base, row * ROW_BYTES);
        }
        Address::indexed(base, self.first_lane(ty), storage.bytes(ty.lane) as u8, row * ROW_BYTES)
    }

    fn first_lane(&mut self, ty: Type) -> Value {
        self.b.binary_with(BinaryOp::Mul, self.b.parameter(3), ty.lanes.into())
    }

    fn extent(&mut self, ty: Type) -> Extent {
        match self.random.random_range(0..8) {
            0 if ty.is_vector() => Extent::Masked(self.mask(ty)),
            1 if ty.is_vector() => {
                let (count, first) = (self.small(31), self.first_lane(ty));
                Extent::First(self.b.sub(count, first))
            }
            _ => Extent::All,
        }
    }

    fn storage(&mut self, ty: Type) -> Storage {
        let narrow = ty.lane == Lane::I32 && self.random.random_ratio(1, 4);
        if narrow { self.choose(&[Storage::I8, Storage::U8, Storage::I16, Storage::U16]) } else { Storage::Lane }
    }

    fn load(&mut self, ty: Type) -> Value {
        let (row, storage) = (ty.lane as i32 * ROWS + self.random.random_range(0..ROWS), self.storage(ty));
        let address = self.address(self.b.parameter(0), row, ty, storage);
        self.b.load_readonly(ty, address, storage, Extent::All)
    }

    /// An `i64` with no bits outside `bits`.
    fn small(&mut self, bits: i64) -> Value {
        let any = self.value(Type::I64);
        self.b.binary_with(BinaryOp::And, any, bits)
    }

    fn mask(&mut self, ty: Type) -> Value {
        use Condition::*;
        let condition = self.choose(if ty.is_float() {
            &[Eq, Ne, Lt, Le, Unordered]
        } else {
            &[Ne, Lt, Le, LtUnsigned, LeUnsigned]
        });
        let (a, b) = (self.value(ty), self.value(ty));
        self.b.compare(condition, a, b)
    }

    /// The bits of `value`, with 0 for a NaN, whose own bits depend on the order of operands.
    fn bits(&mut self, value: Value) -> Value {
        let ty = self.b.ty(value);
        if !ty.is_float() {
            return value;
        }
        let (nan, bits) =
            (self.b.compare(Condition::Unordered, value, value), self.b.bitcast(ty.integer().lane, value));
        self.b.and_not(bits, nan)
    }

    fn expression(&mut self, ty: Type) -> Value {
        use BinaryOp::*;
        let (a, b) = (self.value(ty), self.value(ty));
        match self.random.random_range(0..14) {
            0 => {
                let op = self.choose(if ty.is_float() {
                    &[UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Floor]
                } else {
                    &[UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Not]
                });
                self.b.unary(op, a)
            }
            1 => {
                let compared = if ty.is_vector() {
                    self.choose(&[ty.integer(), ty.float()])
                } else {
                    Type::scalar(self.choose(&LANES))
                };
                let mask = self.mask(compared);
                self.b.select(mask, a, b)
            }
            2 if ty.is_vector() => {
                let scalar = self.value(ty.element());
                self.b.splat(scalar)
            }
            2 if !ty.is_float() => {
                let op = self.choose(&[Div, Rem, DivUnsigned, RemUnsigned]);
                self.b.divide(op, a, b)
            }
            3 => {
                let other = self.value(if ty.is_float() { ty.integer() } else { ty.float() });
                let options = if ty.is_float() {
                    [Conversion::IntToFloat, Conversion::UnsignedToFloat]
                } else {
                    [Conversion::FloatToInt, Conversion::FloatToUnsigned]
                };
                let conversion = self.choose(&options);
                self.b.convert(conversion, ty.lane, other)
            }
            4 => {
                let (row, storage, extent) = (ty.lane as i32 * ROWS, self.storage(ty), self.extent(ty));
                let address = self.address(self.b.parameter(0), row, ty, storage);
                self.b.load(ty, address, storage, extent)
            }
            5 if ty.is_vector() => {
                let indices = self.value(ty.integer());
                let indices = self.b.binary_with(And, indices, 63);
                let address = Address::indexed(
                    self.b.parameter(0),
                    indices,
                    ty.lane.bytes() as u8,
                    ty.lane as i32 * ROWS * ROW_BYTES,
                );
                let mask = self.random.random_bool(0.5).then(|| self.mask(ty));
                self.b.gather(ty, address, mask)
            }
            6 => {
                // A load must not be folded into its user across the store between them.
                let address = Address::at(self.slot, 0);
                self.b.store(a, address, Storage::Lane, Extent::All);
                let loaded = self.b.load(ty, address, Storage::Lane, Extent::All);
                self.b.store(b, address, Storage::Lane, Extent::All);
                self.b.sub(b, loaded)
            }
            7 if ty.lane == Lane::F32 => {
                // The sign of a NaN may differ between tiers, so there is none here.
                let bits = self.bits(a);
                let float = self.b.bitcast(Lane::F32, bits);
                let half = self.b.convert(Conversion::FloatToHalf, Lane::I32, float);
                self.values.push(half);
                self.b.convert(Conversion::HalfToFloat, Lane::F32, half)
            }
            7..10 if ty.is_float() => {
                let c = self.value(ty);
                let [a, c] = [a, c]
                    .map(|term| if self.random.random_ratio(1, 4) { self.b.unary(UnaryOp::Neg, term) } else { term });
                self.b.mul_add(a, b, c)
            }
            7 => {
                let (op, count) = (self.choose(&[Shl, Shr, ShrUnsigned]), self.b.binary_with(And, b, 31));
                self.b.binary(op, a, count)
            }
            _ => {
                let op = self.choose(if ty.is_float() {
                    &[Add, Sub, Mul, Min, Max]
                } else {
                    &[Add, Add, Sub, Mul, Xor, Or, AndNot, Min, MaxUnsigned]
                });
                self.b.binary(op, a, b)
            }
        }
    }

    /// Folds `value` into the output, so that every time counts.
    fn output(&mut self, value: Value) {
        let bits = self.bits(value);
        let ty = self.b.ty(bits);
        // A row has one layout, or its parts would overlap.
        let storage = self.storage(ty);
        let row = 4 * self.random.random_range(0..ROWS / 4) + storage.bytes(ty.lane).ilog2() as i32;
        let address = self.address(self.b.parameter(if ty.is_vector() { 1 } else { 2 }), row, ty, storage);
        let before = self.b.load(ty, address, storage, Extent::All);
        let before = self.b.binary_with(BinaryOp::Mul, before, 3);
        let (sum, extent) = (self.b.add(before, bits), self.extent(ty));
        self.b.store(sum, address, storage, extent);
    }

    /// Some statements in a scope of their own, and then a value of each of `types`.
    fn block(&mut self, parameters: &[Value], types: &[Type]) -> Vec<Value> {
        let outer = self.values.len();
        self.values.extend(parameters);
        for _ in 0..self.choose(&[0, 2, 6, 20]) {
            self.statement();
        }
        let yields = types
            .iter()
            .map(|&ty| if self.random.random_bool(0.5) { self.value(ty) } else { self.expression(ty) })
            .collect();
        self.values.truncate(outer);
        yields
    }

    fn several(&mut self) -> Vec<Type> {
        (0..self.choose(&[0, 1, 3, 8, 20])).map(|_| self.kind()).collect()
    }

    fn statement(&mut self) {
        self.budget -= 1;
        let nests = self.budget > 0 && self.b.depth() < 4;
        let results = match self.random.random_range(0..24) {
            0 | 1 if nests => {
                let types = self.several();
                let initial: Vec<Value> = types.iter().map(|&ty| self.value(ty)).collect();
                let [begin, end] = [1, 3]
                    .map(|bits| if self.random.random_bool(0.5) { self.small(bits) } else { self.b.index(bits - 1) });
                let (index, carried) = self.b.begin_loop(begin, end, self.random.random_range(1..3), &initial);
                let visible: Vec<Value> =
                    self.random.random_bool(0.5).then_some(index).into_iter().chain(carried).collect();
                let yields = self.block(&visible, &types);
                self.b.end_loop(&yields).to_vec()
            }
            2 | 3 if nests => {
                let (types, compared) = (self.several(), Type::scalar(self.choose(&LANES)));
                let condition = self.mask(compared);
                self.b.begin_if(condition, self.random.random_bool(0.3));
                let yields = self.block(&[], &types);
                self.b.begin_else(&yields);
                let yields = self.block(&[], &types);
                self.b.end_if(&yields).to_vec()
            }
            4 if self.random.random_bool(0.3) => {
                use Type as T;
                let (address, types, result): (_, &[Type], _) = match self.random.random_bool(0.5) {
                    true => (mix_integers as *const (), &[T::I64, T::I32, T::I64, T::I64, T::I32, T::I64], T::I64),
                    false => (mix_floats as *const (), &[T::F32, T::I64, T::F64, T::F32], T::F64),
                };
                let arguments: Vec<Value> = types.iter().map(|&ty| self.value(ty)).collect();
                let callee = self.b.index(address as i64);
                vec![self.b.call(callee, &arguments, result)]
            }
            5 if self.random.random_bool(0.2) => {
                let (some, rare, status) = (self.small(63), self.b.index(37), self.value(Type::I32));
                let condition = self.b.equal(some, rare);
                self.b.return_if(condition, status);
                Vec::new()
            }
            6..9 => {
                let ty = self.kind();
                let value = self.value(ty);
                self.output(value);
                Vec::new()
            }
            _ => {
                let ty = self.kind();
                vec![self.expression(ty)]
            }
        };
        self.values.extend(results);
    }
}

pub fn generate(b: &mut Builder, seed: u64) {
    let mut random = SmallRng::seed_from_u64(seed);
    let all: Vec<Type> = LANES.into_iter().flat_map(|lane| [Type::scalar(lane), b.vector_type(lane)]).collect();
    let kinds = (0..random.random_range(1..6)).map(|_| *all.choose(&mut random).unwrap()).collect();
    let slot = b.slot(if random.random_ratio(1, 8) { 20_000 } else { 64 });
    let mut generator = Generator { b, random, values: Vec::new(), budget: 80, kinds, slot };
    while generator.budget > 0 {
        generator.statement();
    }
    for value in generator.values.clone() {
        if generator.random.random_bool(0.5) {
            generator.output(value);
        }
    }
}

/// The status and both outputs.
fn run(target: Target, seed: u64, input: &[u64]) -> (u32, Vec<u8>, Vec<u8>) {
    let compiled = Compiled::new(vec![build(&target, |b| generate(b, seed))]);
    let (mut status, mut vectors, mut scalars) = (0, vec![0u8; (ROWS * ROW_BYTES) as usize], Vec::new());
    for part in 0..ROW_BYTES as usize / target.vector_bytes {
        scalars = vec![0u8; vectors.len()];
        // SAFETY: the function stays within the rows of its three buffers.
        status = unsafe {
            compiled.call([input.as_ptr() as usize, vectors.as_mut_ptr() as usize, scalars.as_mut_ptr() as usize, part])
        };
    }
    (status, vectors, scalars)
}

#[test]
fn random_functions_agree_with_cranelift() {
    let mut random = SmallRng::seed_from_u64(0);
    let input: Vec<u64> = (0..INPUT_ROWS * ROW_BYTES / 8)
        .map(|word| match LANES[(word * 8 / ROW_BYTES / ROWS) as usize] {
            Lane::I32 | Lane::I64 => random.random(),
            Lane::F32 => {
                [0, 32].map(|shift| u64::from(random.random_range(-3f32..3.0).to_bits()) << shift).iter().sum()
            }
            Lane::F64 => random.random_range(-3f64..3.0).to_bits(),
        })
        .collect();
    let cases = std::env::var("TENLIFT_EMITTER_CASES").map_or(300, |text| text.parse().unwrap());
    for seed in 0..cases {
        let expected = run(Target::host(Tier::Portable), seed, &input);
        for target in emitter_targets() {
            // Few registers must do too: the emitter takes their number from the target.
            let target = if seed % 4 == 3 { Target { vector_registers: 8, ..target } } else { target };
            if run(target, seed, &input) != expected {
                panic!(
                    "seed {seed} gives other results on {}:\n{}",
                    target.tier,
                    build(&target, |b| generate(b, seed))
                );
            }
        }
        if seed % 8 == 0 {
            compile_elsewhere(|b| generate(b, seed));
        }
    }
}
