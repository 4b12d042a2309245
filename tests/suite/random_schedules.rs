//! Random primitives on random nests. Whatever is accepted must give what the untouched nest gives in the interpreter.
//!
//! `TENLIFT_TEST_SCALE=100` tries that many times more, and `TENLIFT_TEST_SEED` says where to start.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tenlift::loops::{Array, Expr, Function, Reducer, Schedule, Scope, Tail};
use tenlift::{DType, ErrorKind, Int, Options, Result, Scalar, Tensor};

use crate::support::{tiers, views};

fn pick<T: Clone>(rng: &mut SmallRng, items: &[T]) -> T {
    items.choose(rng).unwrap().clone()
}

fn shape(rng: &mut SmallRng, rank: usize) -> Vec<Int> {
    let sizes =
        [Int::symbol("M"), Int::symbol("N"), Int::symbol("N"), 1.into(), 4.into(), 6.into(), 9.into(), 16.into()];
    (0..rank).map(|_| pick(rng, &sizes)).collect()
}

/// Writes nests whose values are small whole numbers, so that even float sums are exact in any order.
struct Writer<'s> {
    rng: SmallRng,
    scope: &'s Scope,
    arrays: Vec<Array<'s>>,
}

impl<'s> Writer<'s> {
    /// An element of an earlier tensor, at indices made from `axes`.
    fn load(&mut self, axes: &[(Expr<'s>, Int)]) -> Expr<'s> {
        let rng = &mut self.rng;
        let array = if rng.random() { self.arrays[self.arrays.len() - 1] } else { pick(rng, &self.arrays) };
        let (mut inside, mut indices, mut unused) = (self.scope.scalar(true), Vec::new(), axes.to_vec());
        for size in array.shape() {
            let same = unused.iter().position(|(_, extent)| *extent == size).map(|at| unused.remove(at).0);
            let mut any = || axes.choose(rng).map_or(self.scope.size(0), |(index, _)| *index);
            let (i, j) = (same.unwrap_or_else(&mut any), any());
            let index = match rng.random_range(0..20) {
                0 | 1 => i + 1,
                2 => i - 1,
                3 => i + j,
                4 => i * 2,
                5 => i / 2,
                6 => i % 3,
                7 => self.scope.size(&size - 1) - i,
                8 => (i + 2).min(&size - 1),
                // This one cannot be proved in range, and so is checked.
                9 => (i * j) % self.scope.size(size.maximum(1)),
                _ => i,
            };
            inside = inside & index.ge(0) & index.lt(&size);
            indices.push(index);
        }
        inside.select(array.at(indices), 1)
    }

    fn value(&mut self, axes: &[(Expr<'s>, Int)]) -> Expr<'s> {
        let (a, b) = (self.load(axes), self.load(axes));
        let value = match self.rng.random_range(0..6) {
            0 => a * b,
            1 => a - b,
            2 => a.lt(b).select(a + 2, b),
            3 => axes.iter().fold(a, |sum, (index, _)| sum + index.cast(a.dtype())),
            _ => a + 1,
        };
        value.min(100).max(-100)
    }

    fn stage(&mut self, name: &str) {
        let (scope, rng) = (self.scope, &mut self.rng);
        let ranks = [pick(rng, &[0, 1, 1, 2, 2, 2, 3]), pick(rng, &[1, 1, 1, 2])];
        let own = if rng.random() { self.arrays[self.arrays.len() - 1].shape() } else { shape(rng, ranks[0]) };
        let (over, reducer) = (shape(rng, ranks[1]), pick(rng, &[Reducer::Sum, Reducer::Sum, Reducer::Max]));
        let axes = |i: &[Expr<'s>], k: &[Expr<'s>]| {
            i.iter().copied().zip(own.clone()).chain(k.iter().copied().zip(over.clone())).collect::<Vec<_>>()
        };
        let zero = scope.scalar(Scalar::of(self.arrays[0].dtype(), 0));
        let array = match self.rng.random_range(0..8) {
            // The maximum of nothing is infinite, so a maximum is over fixed sizes.
            0..3 if reducer == Reducer::Sum || over.iter().all(|size| size.as_constant().is_some()) => {
                scope.reduce(name, &own, reducer, &over, |i, k| self.value(&axes(i, k)))
            }
            4 => scope.reduce(name, &own, Reducer::Sum, &over, |i, k| {
                self.value(&axes(i, k)) * self.load(&axes(i, k)).min(9).max(-9)
            }),
            // The order of these steps matters.
            3 => scope.fold(name, &own, &over, &[zero], |total, i, k| vec![self.value(&axes(i, k)) - total[0]])[0],
            _ => scope.compute(name, &own, |i| self.value(&axes(i, &[]))),
        };
        self.arrays.push(array);
    }
}

/// A function of one to three stages, and the dtype and shapes of its inputs.
fn function(rng: &mut SmallRng) -> (Function, DType, Vec<Vec<Int>>) {
    let (scope, dtype) = (Scope::new("random"), pick(rng, &[DType::I32, DType::F32, DType::F32, DType::I64]));
    let shapes = vec![shape(rng, 1), vec![Int::symbol("M"), Int::symbol("N")]];
    let arrays = ["x", "y"].iter().zip(&shapes).map(|(name, shape)| scope.placeholder(name, dtype, shape)).collect();
    let mut writer = Writer { rng: SmallRng::from_rng(rng), scope: &scope, arrays };
    ["a", "b", "c"][..rng.random_range(1..=3)].iter().for_each(|name| writer.stage(name));
    let (last, earlier) = writer.arrays[2..].split_last().unwrap();
    let outputs: Vec<_> = earlier.iter().filter(|_| rng.random_ratio(1, 6)).chain([last]).copied().collect();
    (scope.finish(&outputs).unwrap(), dtype, shapes)
}

/// The names that follow `keyword` in the schedule's text.
fn names(text: &str, keyword: &str) -> Vec<String> {
    text.split(keyword).skip(1).map(|rest| rest.split([' ', ':']).next().unwrap().to_owned()).collect()
}

fn step(rng: &mut SmallRng, s: &mut Schedule) -> Result<()> {
    let text = s.to_string();
    let all: Vec<_> = names(&text, "for ").iter().map(|name| s.find_loop(name).unwrap()).collect();
    let locals: Vec<_> = names(&text, " local ").iter().filter_map(|name| s.find_buffer(name).ok()).collect();
    let others = ["x", "y", "a", "b", "c"].into_iter().filter_map(|name| s.find_buffer(name).ok());
    let buffers: Vec<_> = others.chain(locals.iter().copied()).collect();
    let Some(&any) = all.choose(rng) else { return Ok(()) };
    let (buffer, count) = (pick(rng, &buffers), pick(rng, &[1, 2, 2, 3, 4, 4, 5, 8]));
    let local = locals.choose(rng).copied().unwrap_or(buffer);
    let nest = s.loops(buffer).ok().filter(|nest| !nest.is_empty()).unwrap_or(all.clone());
    let start = rng.random_range(0..nest.len().max(2) - 1);
    let mut band = nest[start..nest.len().min(start + rng.random_range(2..4))].to_vec();
    let (loops, mut buffers) = (names(&text, "for "), names(&text, " local "));
    buffers.extend(["a", "b", "c"].map(String::from));
    let (name, total) = (pick(rng, &loops), pick(rng, &buffers));
    match rng.random_range(0..36) {
        35 => s.apply(&format!("specialize({name}, N, {count})")),
        27 => s.apply(&format!("slice({name}, {count}, {})", pick(rng, &["N - 2", "M", "5"]))),
        28 => s.apply(&format!("distribute({name}, {})", count % 3)),
        29 => s.apply(&format!("subtotal({name})")),
        30 => s.apply(&format!("prefetch({name}, x, {name} + 9)")),
        31 | 32 => s.apply(&format!("split({name}, {count}), widen({name}_inner)")),
        33 | 34 => {
            let axes: Vec<&str> = loops
                .iter()
                .skip_while(|it| **it != name)
                .take(4)
                .filter(|_| rng.random_ratio(3, 4))
                .map(|it| &**it)
                .collect();
            s.apply(&format!("pack({total}, {}, {name}, {})", pick(rng, &["left", "right"]), axes.join(", ")))
        }
        0..3 => s.split(any, count, pick(rng, &[Tail::Short, Tail::Mask, Tail::Peel])).map(drop),
        3 => s.slice_head(any, count).map(drop),
        4 => s.slice_tail(any, count).map(drop),
        5 => s.tile([band[0], band[band.len() - 1]], [count, 4]).map(drop),
        6 | 7 => {
            band.shuffle(rng);
            s.reorder(&band)
        }
        8 | 9 => all.iter().find_map(|&other| s.fuse(any, other).ok()).map_or_else(|| s.fuse(any, any), Ok).map(drop),
        10 | 11 => s.distribute(any).map(drop),
        12 => s.flatten(&band).map(drop),
        13 => s.unroll(any, pick(rng, &[2, 4, 4, 9])),
        14 => s.interleave(any, count.min(4)),
        15 | 16 => s.vectorize(any, pick(rng, &[2, 4, 8, 16])),
        17 => s.parallelize(any),
        18 => s.inline(local),
        19 => s.compute_at(local, any),
        20 => s.cache_read(buffer, any).map(drop),
        21 => s.cache_write(buffer, pick(rng, &nest)).map(drop),
        22 => s.shrink(local),
        23 => s.rfactor(any).map(drop),
        24 => s.keep_in_registers(local),
        25 => s.remove_dead_stores(local),
        _ => s.simplify(any),
    }
}

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

#[test]
fn accepted_schedules_keep_the_results() {
    let (first, count) = (variable("TENLIFT_TEST_SEED", 0), 250 * variable("TENLIFT_TEST_SCALE", 1));
    let (mut accepted, mut failures) = (BTreeMap::<String, usize>::new(), Vec::new());
    for seed in first..first + count {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (function, dtype, shapes) = function(rng);
        let mut schedule = function.schedule().unwrap();
        let goal = rng.random_range(1..10);
        for _ in 0..40 {
            let before = schedule.to_string();
            if let Err(refusal) = step(rng, &mut schedule) {
                assert_eq!((refusal.kind(), schedule.to_string()), (ErrorKind::Schedule, before), "{refusal}");
            }
            if schedule.steps().len() >= goal {
                break;
            }
        }
        for step in schedule.steps() {
            *accepted.entry(step.split('(').next().unwrap().into()).or_default() += 1;
        }
        if let Err(failure) = compare(rng, &function, &schedule, dtype, &shapes) {
            eprintln!("seed {seed}: {failure}\n{function}{:?}\n{schedule}", schedule.steps());
            failures.push(seed);
        }
    }
    println!("{accepted:?}");
    assert!(failures.is_empty(), "these seeds failed: {failures:?}");
    assert_eq!(accepted.len(), 27, "some primitive was never accepted: {accepted:?}");
}

fn compare(
    rng: &mut SmallRng,
    function: &Function,
    schedule: &Schedule,
    dtype: DType,
    shapes: &[Vec<Int>],
) -> Result<(), String> {
    let options = Options::new().threads(2).guard_pages(true).isa(pick(rng, &tiers()));
    let by_hand = schedule.compile(&options).map_err(|error| format!("compiling: {error}"))?;
    let automatic =
        rng.random_ratio(1, 4).then(|| function.compile(&options)).transpose().map_err(|error| error.to_string())?;
    for choices in [&[0, 1, 2, 3, 5][..], &[4, 7, 8, 11, 17]] {
        let [m, n] = [0, 1].map(|_| pick(rng, choices));
        let size =
            |size: &Int| size.as_constant().map_or(if *size == Int::symbol("M") { m } else { n }, |size| size as usize);
        let tensor = |shape: &Vec<Int>| {
            Tensor::from_fn(dtype, &shape.iter().map(size).collect::<Vec<_>>(), |_| rng.random_range(-5..6).into())
                .unwrap()
        };
        let inputs: Vec<_> = shapes.iter().map(tensor).collect();
        let values = |tensors: Vec<Tensor>| tensors.iter().map(Tensor::to_vec::<f64>).collect::<Vec<_>>();
        let expected = function.interpret(&inputs).map(values).map_err(|error| format!("untouched: {error}"))?;
        let agree = |how: &str, found: Result<Vec<Tensor>>| match found.map(values) {
            Ok(found) if found == expected => Ok(()),
            found => Err(format!("{how} at M = {m}, N = {n}: {:?}", found.map(|_| "other values"))),
        };
        agree("interpreted", schedule.interpret(&inputs))?;
        agree("compiled", by_hand.call(&views(&inputs)))?;
        automatic.iter().try_for_each(|program| agree("scheduled automatically", program.call(&views(&inputs))))?;
    }
    Ok(())
}
