//! Random loop nests with random loop kinds, against the interpreter. `TENLIFT_NESTS=FIRST..END` chooses the seeds.

use std::cell::RefCell;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::{DType, Int};
use tenlift_loops::{Array, BinaryOp, LoopKind, ReduceOp, Value};

use crate::differential::{Nest, case, parallel};

/// The sizes that nests are run at. `L` is the one long axis that a nest may have.
const SIZES: [[(&str, i64); 2]; 4] =
    [[("L", 37), ("S", 3)], [("L", 16), ("S", 7)], [("L", 5), ("S", 0)], [("L", 0), ("S", 1)]];

/// What a statement may use, and what stands around it.
#[derive(Clone, Default)]
struct Scope<'b> {
    /// Each variable with its extent.
    axes: Vec<(Int, Int)>,
    locals: Vec<Array<'b>>,
    in_vector: bool,
    out_of_order: bool,
    /// The most iterations that the loops around make together.
    iterations: i64,
}

struct Generator<'b> {
    nest: &'b Nest,
    random: RefCell<SmallRng>,
}

impl<'b> Generator<'b> {
    fn below(&self, count: usize) -> usize {
        self.random.borrow_mut().random_range(0..count)
    }

    fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn dtype(&self) -> DType {
        use DType::*;
        self.pick(&[F32, F32, F32, F64, F64, I32, I64, U8, I8, I16, U16, U32, U64])
    }

    /// An extent, and the most that it can be.
    fn extent(&self, scope: &Scope) -> (Int, i64) {
        match self.below(if scope.iterations > 40 { 2 } else { 5 }) {
            _ if scope.iterations > 400 => (2.into(), 2),
            0 => (Int::symbol("S"), 7),
            1 => (self.pick(&[1, 2, 3, 4]).into(), 4),
            2 => (Int::symbol("L"), 37),
            _ => (self.pick(&[8, 9, 13, 16, 21, 35]).into(), 35),
        }
    }

    /// A loop over `0..extent`, perhaps in tiles. Unless `independent`, its iterations reduce into one element.
    fn each(&self, scope: &Scope<'b>, (extent, most): (Int, i64), independent: bool, body: &dyn Fn(&Scope<'b>, &Int)) {
        let kind = match self.below(8) {
            0..4 if !scope.in_vector => LoopKind::Vector(self.pick(&[2, 4, 8, 8, 12, 16, 32])),
            0 | 4 | 5 if independent => LoopKind::Interleaved(self.pick(&[2, 3, 4, 6, 8])),
            1 | 6 if independent && !scope.out_of_order => parallel(self.pick(&[1, 3])),
            2 | 4 => LoopKind::Unrolled(self.pick(&[2, 3, 4])),
            _ => LoopKind::Serial,
        };
        let mut inner = scope.clone();
        inner.in_vector |= matches!(kind, LoopKind::Vector(_));
        inner.out_of_order |= !kind.is_in_order();
        inner.iterations *= most;
        let body = |index: &Int| {
            inner.axes.push((index.clone(), extent.clone()));
            body(&inner, index);
        };
        let (nest, tile, mut body) = (self.nest, self.pick(&[6, 8, 16]), body);
        match self.below(6) {
            0 => nest.over(LoopKind::Serial, extent.ceil_div(tile), |outer| {
                nest.between(kind, outer * tile, extent.minimum(outer * tile + tile), body);
            }),
            1 => nest.over(LoopKind::Serial, extent.ceil_div(tile), |outer| {
                nest.over(kind, (&extent - outer * tile).minimum(tile), |index| body(&(outer * tile + index)));
            }),
            2 => nest.between(kind, -3, &extent - 3, |index| body(&(index + 3))),
            _ => nest.over(kind, &extent, body),
        }
    }

    /// An index with the size that it needs, which may be out of range only if `padded`.
    fn index(&self, scope: &Scope<'b>, padded: bool) -> (Int, Int) {
        if scope.axes.is_empty() {
            return (Int::ZERO, Int::ONE);
        }
        let ((i, n), (j, m)) = (self.pick(&scope.axes), self.pick(&scope.axes));
        let step = self.pick(&[2, 2, 3, 4]);
        match self.below(14) {
            0..5 if padded => (i * self.pick(&[1, 1, 2]) - self.pick(&[1, 2]), n),
            0 => (&n - i - 1, n),
            1 => (i * step, ((n - 1) * step + 1).maximum(0)),
            2 => (i / step, n.ceil_div(step)),
            3 => (i % self.pick(&[3, 4, 16]), 16.into()),
            4 => (i + j, (n + m - 1).maximum(0)),
            5 => ((i + 1).minimum(&n - 1), n),
            6 => ((self.integer(scope, 0) & 3).checked_index(4, "index"), 4.into()),
            _ => (i, n),
        }
    }

    fn load(&self, scope: &Scope<'b>, dtype: DType) -> Value<'b> {
        let padded = self.below(5) == 0;
        let (indices, shape): (Vec<Int>, Vec<Int>) = (0..1 + self.below(2)).map(|_| self.index(scope, padded)).unzip();
        let element = self.nest.read(dtype, &shape).at(&indices);
        let inside = indices.iter().zip(&shape).map(|(index, size)| self.nest.within(index, size)).reduce(|a, b| a & b);
        inside.filter(|_| padded).map_or(element, |inside| inside.branch(element, self.pick(&[0, 1])))
    }

    fn integer(&self, scope: &Scope<'b>, depth: usize) -> Value<'b> {
        let dtype = self.pick(&[DType::I32, DType::I64, DType::U8]);
        self.value(scope, dtype, depth)
    }

    fn condition(&self, scope: &Scope<'b>) -> Value<'b> {
        match self.below(5) {
            0 => self.load(scope, DType::Bool),
            1 | 2 => self.nest.less(self.index(scope, false).0, self.pick(&[1, 2, 5, 11])),
            3 => self.condition(scope) ^ self.load(scope, DType::Bool),
            _ => self.value(scope, self.dtype(), 0).gt(1),
        }
    }

    /// A whole number that is small enough for floats to add and multiply exactly.
    fn value(&self, scope: &Scope<'b>, dtype: DType, depth: usize) -> Value<'b> {
        let operand = || self.value(scope, dtype, depth - 1);
        let shrink = |value: Value<'b>| (value.cast(DType::I32) & 7).cast(dtype);
        match self.below(if depth == 0 { 6 } else { 14 }) {
            0..3 if !scope.locals.is_empty() => {
                let local = self.pick(&scope.locals);
                let index = |size: &Int| {
                    let matching: Vec<_> = scope.axes.iter().filter(|(_, extent)| extent == size).collect();
                    let any = || self.index(scope, false).0 % size;
                    if matching.is_empty() { any() } else { self.pick(&matching).0.clone() }
                };
                shrink(local.at(local.shape().iter().map(index)))
            }
            3 => shrink(self.nest.index(self.index(scope, false).0)),
            4 => shrink(self.load(scope, self.pick(&DType::REAL))),
            0..6 => self.load(scope, dtype),
            6 | 7 => operand() * self.load(scope, dtype),
            8 => self.condition(scope).select(operand(), operand()),
            9 => self.condition(scope).branch(operand(), operand()),
            _ => operand().binary(self.pick(&[BinaryOp::Add, BinaryOp::Sub, BinaryOp::Max, BinaryOp::Min]), operand()),
        }
    }

    fn perhaps(&self, scope: &Scope<'b>, body: &dyn Fn()) {
        if self.below(4) == 0 { self.nest.when(self.condition(scope), body) } else { body() }
    }

    fn reduce(&self, scope: &Scope<'b>, target: Array<'b>, indices: &[Int], op: ReduceOp, loops: usize) {
        if loops == 0 {
            return self.perhaps(scope, &|| target.accumulate(op, indices, self.value(scope, target.dtype(), 1)));
        }
        let inner = |inner: &Scope<'b>, _: &Int| self.reduce(inner, target, indices, op, loops - 1);
        self.perhaps(scope, &|| self.each(scope, self.extent(scope), false, &inner));
    }

    /// Gives an element its value.
    fn define(&self, scope: &Scope<'b>, target: Array<'b>, indices: &[Int]) {
        let store = || target.store(indices, self.value(scope, target.dtype(), 2));
        match self.below(5) {
            0 => self.nest.either(self.condition(scope), store, store),
            1 | 2 => {
                store();
                let op = self.pick(&[ReduceOp::Add, ReduceOp::Add, ReduceOp::Max]);
                self.reduce(scope, target, indices, op, 1 + self.below(2));
            }
            _ => store(),
        }
    }

    fn declare(&self, scope: &Scope<'b>) -> Array<'b> {
        let dtype = self.dtype();
        if self.below(3) > 0 {
            let local = self.nest.local("variable", dtype, &[]);
            self.define(scope, local, &[]);
            return local;
        }
        let (extent, most) = self.extent(scope);
        let extent = extent.maximum(1);
        let local = self.nest.local("array", dtype, std::slice::from_ref(&extent));
        self.nest.change(local, |buffer| buffer.in_registers = extent.as_constant().is_some() && self.below(2) == 0);
        self.each(scope, (extent, most), true, &|inner, index| self.define(inner, local, std::slice::from_ref(index)));
        local
    }

    fn output(&self, scope: &Scope<'b>, loops: usize) {
        let mut scope = scope.clone();
        if self.below(3) == 0 {
            scope.locals.push(self.declare(&scope));
        }
        if loops > 0 {
            return self.each(&scope, self.extent(&scope), true, &|inner, _| self.output(inner, loops - 1));
        }
        let mut axes = scope.axes.clone();
        axes.rotate_left(self.below(scope.axes.len()));
        let flip = |(index, extent): (Int, Int)| (if self.below(6) == 0 { &extent - index - 1 } else { index }, extent);
        let (indices, shape): (Vec<Int>, Vec<Int>) = axes.into_iter().map(flip).unzip();
        self.define(&scope, self.nest.written(self.dtype(), &shape), &indices);
    }
}

#[test]
fn random_nests_match_the_interpreter() {
    let seeds = std::env::var("TENLIFT_NESTS").unwrap_or_else(|_| "0..150".into());
    let (first, end) = seeds.split_once("..").expect("TENLIFT_NESTS is FIRST..END");
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        println!("seed {seed}");
        let case = case(|nest| {
            let generator = Generator { nest, random: SmallRng::seed_from_u64(seed).into() };
            generator.output(&Scope { iterations: 1, ..Scope::default() }, 1 + generator.below(3));
        });
        case.check(&SIZES.each_ref().map(|sizes| &sizes[..]));
    }
}
