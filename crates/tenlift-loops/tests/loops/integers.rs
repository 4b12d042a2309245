//! Every simplification of a symbolic integer, and every proof about one, against brute force.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::{Int, IntParts, Var};

use crate::seeds;

const SYMBOLS: [&str; 2] = ["M", "N"];
const VARS: usize = 3;

/// An expression as it is written, before any normal form. Leaves number the symbols and then the variables.
#[derive(Clone, Debug)]
enum Tree {
    Constant(i64),
    Leaf(usize),
    Add(Box<[Tree; 2]>),
    Sub(Box<[Tree; 2]>),
    Mul(Box<[Tree; 2]>),
    Apply(Operation, Box<[Tree; 2]>),
}

fn leaf(number: usize) -> Int {
    SYMBOLS.get(number).map_or_else(|| Var((number - SYMBOLS.len()) as u32).into(), |name| Int::symbol(name))
}

impl Tree {
    fn random(rng: &mut SmallRng, leaves: usize, depth: u32) -> Tree {
        if depth == 0 || rng.random_ratio(1, 6) {
            return match rng.random_ratio(1, 4) {
                true => Tree::Constant(rng.random_range(-4..9)),
                false => Tree::Leaf(rng.random_range(0..leaves)),
            };
        }
        let (a, b, size) =
            (Tree::random(rng, leaves, depth - 1), Tree::random(rng, leaves, depth - 1), Tree::size(rng));
        match rng.random_range(0..12) {
            0 | 1 => Tree::Add([a, b].into()),
            2 => Tree::Sub([a, b].into()),
            3 => Tree::Add([Tree::Mul([a, size].into()), b].into()),
            4 => Tree::Mul([a, b].into()),
            5 | 6 => Tree::Apply(Operation::Div, [a, size].into()),
            7 | 8 => Tree::Apply(Operation::Mod, [a, size].into()),
            9 => Tree::Apply(Operation::Min, [a, b].into()),
            10 => Tree::Apply(Operation::Max, [a, b].into()),
            _ => {
                let [high, low] =
                    [Operation::Div, Operation::Mod].map(|op| Tree::Apply(op, [a.clone(), size.clone()].into()));
                let high =
                    if rng.random() { high } else { Tree::Apply(Operation::Mod, [high, Tree::size(rng)].into()) };
                Tree::Add([Tree::Mul([high, size].into()), low].into())
            }
        }
    }

    /// Something that is never negative, as divisors and extents are.
    fn size(rng: &mut SmallRng) -> Tree {
        let symbol = Tree::Leaf(rng.random_range(0..SYMBOLS.len()));
        let constant = Tree::Constant([1, 2, 2, 3, 4, 4, 6, 8][rng.random_range(0..8)]);
        match rng.random_range(0..12) {
            0 | 1 => symbol,
            2 => Tree::Mul([symbol, constant].into()),
            3 => Tree::Add([symbol, constant].into()),
            4 => Tree::Mul([symbol, Tree::size(rng)].into()),
            5 => Tree::Apply([Operation::Div, Operation::Min][rng.random_range(0..2)], [symbol, constant].into()),
            _ => constant,
        }
    }

    fn int(&self) -> Int {
        match self {
            Tree::Constant(value) => (*value).into(),
            Tree::Leaf(number) => leaf(*number),
            Tree::Add(pair) => pair[0].int() + pair[1].int(),
            Tree::Sub(pair) => pair[0].int() - pair[1].int(),
            Tree::Mul(pair) => pair[0].int() * pair[1].int(),
            Tree::Apply(operation, pair) => Int::apply(*operation, &pair[0].int(), &pair[1].int()),
        }
    }

    /// `None` where it divides by zero, which no index of an element that exists does.
    fn value(&self, point: &[i64]) -> Option<i64> {
        let both = |pair: &[Tree; 2]| pair[0].value(point).zip(pair[1].value(point));
        match self {
            Tree::Constant(value) => Some(*value),
            Tree::Leaf(number) => Some(point[*number]),
            Tree::Add(pair) => both(pair).map(|(a, b)| a + b),
            Tree::Sub(pair) => both(pair).map(|(a, b)| a - b),
            Tree::Mul(pair) => both(pair).map(|(a, b)| a * b),
            Tree::Apply(Operation::Div, pair) => both(pair).and_then(|(a, b)| a.checked_div_euclid(b)),
            Tree::Apply(Operation::Mod, pair) => both(pair).and_then(|(a, b)| a.checked_rem_euclid(b)),
            Tree::Apply(Operation::Min, pair) => both(pair).map(|(a, b)| a.min(b)),
            Tree::Apply(Operation::Max, pair) => both(pair).map(|(a, b)| a.max(b)),
        }
    }
}

fn evaluate(int: &Int, point: &[i64]) -> i64 {
    let value = int.evaluate(&mut |atom| match atom {
        Atom::Symbol(symbol) => SYMBOLS.iter().position(|name| *name == symbol.name()).map(|number| point[number]),
        Atom::Var(var) => Some(point[SYMBOLS.len() + var.0 as usize]),
        _ => None,
    });
    value.expect("a value")
}

/// Random nested ranges, and a sample of the points in them that favours their ends.
fn domain(rng: &mut SmallRng) -> (Ranges, Vec<Vec<i64>>) {
    let mut ranges = Ranges::default();
    let size = |rng: &mut SmallRng| [0, 1, 1, 2, 3, 4, 5, 7, 12][rng.random_range(0..9)];
    let mut points: Vec<Vec<i64>> = (0..60).map(|_| vec![size(rng), size(rng)]).collect();
    for var in 0..VARS {
        let outer = Tree::random(rng, SYMBOLS.len() + var, 1);
        let (begin, end) = match rng.random_range(0..6) {
            0 => (outer.clone(), Tree::Add([outer, Tree::size(rng)].into())),
            1 => (Tree::Constant(0), outer),
            _ => (Tree::Constant(0), Tree::size(rng)),
        };
        ranges.declare(Var(var as u32), &begin.int(), &end.int());
        points.retain_mut(|point| match begin.value(point).zip(end.value(point)) {
            Some((begin, end)) if begin < end => {
                point.push([begin, end - 1, rng.random_range(begin..end)][rng.random_range(0..3)]);
                true
            }
            _ => false,
        });
    }
    (ranges, points)
}

#[test]
fn forms_and_proofs_agree_with_brute_force() {
    let (mut proofs, mut simplified) = (0, 0);
    for seed in seeds(3000) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let (ranges, points) = domain(rng);
        let tree = Tree::random(rng, SYMBOLS.len() + VARS, 1 + seed as u32 % 3);
        let bound = Tree::random(rng, SYMBOLS.len() + VARS, 1);
        let int = tree.int();
        let simple = ranges.simplify(&int);
        simplified += usize::from(simple != int);
        let values = points.iter().filter_map(|point| Some((point, tree.value(point)?, bound.value(point)?)));
        let values: Vec<_> = values.collect();
        for &(point, value, _) in &values {
            assert_eq!(evaluate(&int, point), value, "seed {seed}: {tree:?} as {int} at {point:?}");
            assert_eq!(evaluate(&simple, point), value, "seed {seed}: {int} as {simple} at {point:?} in {ranges:?}");
        }
        // The claims that are false by the least are the ones that a faulty proof would let through.
        for (sign, weight) in [(1, 0), (-1, 0), (1, -1), (-1, 1)] {
            let claim = &int * sign + bound.int() * weight;
            let Some(least) = values.iter().map(|(_, value, bound)| value * sign + bound * weight).min() else {
                continue;
            };
            let wrong = &claim - least - 1;
            assert!(!ranges.non_negative(&wrong), "seed {seed}: proved {wrong} >= 0 in {ranges:?}");
            proofs += usize::from(ranges.non_negative(&(claim - least)));
        }
    }
    assert!(proofs > 2000 && simplified > 300, "only {proofs} tight proofs and {simplified} simplifications");
}

#[test]
fn substitution_and_division_agree_with_brute_force() {
    for seed in seeds(1500) {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let [tree, replacement] = [2, 1].map(|depth| Tree::random(rng, SYMBOLS.len() + VARS, depth));
        let (int, divisor) = (tree.int(), Tree::size(rng).int());
        let (quotient, rest) = int.split_multiples(&divisor);
        assert_eq!(quotient * &divisor + rest, int, "seed {seed}");
        if let Some((stride, rest)) = int.linear_in(Var(0)) {
            assert_eq!(stride * Var(0) + rest, int, "seed {seed}");
        }
        let substituted = int.with(Var(0), &replacement.int());
        for _ in 0..20 {
            let point: Vec<i64> = (0..5).map(|leaf| rng.random_range(if leaf < 2 { 0 } else { -9 }..9)).collect();
            let moved = replacement.value(&point).map(|value| [point[0], point[1], value, point[3], point[4]]);
            if let Some(value) = moved.and_then(|moved| tree.value(&moved)) {
                assert_eq!(evaluate(&substituted, &point), value, "seed {seed}: {int} as {substituted} at {point:?}");
            }
        }
    }
}

#[test]
fn reshapes_and_tiles_simplify_away() {
    let [m, n, i, j, k] = [0, 1, 2, 3, 4].map(leaf);
    let mut ranges = Ranges::default();
    ranges.declare(Var(0), &Int::ZERO, &m);
    ranges.declare(Var(1), &Int::ZERO, &n);
    ranges.declare(Var(2), &Int::ZERO, &Int::from(32));
    let flat = (&i * &n + &j) * 32 + &k;
    assert_eq!(ranges.simplify(&(&flat % 32)), k);
    assert_eq!(ranges.simplify(&(&flat / 32 % &n)), j);
    assert_eq!(ranges.simplify(&(&flat / (&n * 32))), i);
    assert_eq!(ranges.simplify(&(&i / 12 * 12 + &i % 12)), i);
    assert!(ranges.within(&flat, &(&m * &n * 32)));

    ranges.declare(Var(0), &Int::ZERO, &m.ceil_div(8));
    ranges.declare(Var(1), &Int::ZERO, &(&m - &i * 8).minimum(8));
    assert!(ranges.within(&(&i * 8 + &j), &m) && ranges.within(&(&i * 8), &m));
    assert!(!ranges.within(&(&i * 8 + 1), &m));
}

#[test]
fn text_reads_as_it_evaluates() {
    let [m, n] = [0, 1].map(leaf);
    assert_eq!((&m * &n * 2 - &m / 3 + 1).to_string(), "M * N * 2 + 1 - M // 3");
    assert_eq!((-((&m + 1) % &n)).to_string(), "-((M + 1) % N)");
    assert_eq!(Int::symbol("a b").minimum(4).to_string(), "min(\"a b\", 4)");
}
