//! Measures the worst error of each math function against `libm` in `f64`, on every target that runs here.
//!
//! `TENLIFT_ULP_SAMPLES` is the number of random arguments, or `all` for every `f32`. `TENLIFT_ULP_FUNCTIONS` is a list
//! of names with commas between. `--nocapture` shows the table.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_codegen::ir::{Address, Builder, Extent, Lane, Storage, Type, Value, Values};
use tenlift_codegen::math;
use tenlift_core::{Element, Scalar};
use tenlift_loops::{BinaryOp, UnaryOp};

use crate::harness::{Compiled, build, compile_elsewhere, runnable_targets};

const LIMIT: f64 = 4.0;
const BATCH: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
enum Function {
    Unary(UnaryOp),
    Binary(BinaryOp),
}

impl Function {
    fn all() -> impl Iterator<Item = Function> {
        let unary = UnaryOp::ALL.iter().filter(|op| op.is_transcendental()).map(|&op| Function::Unary(op));
        unary.chain([BinaryOp::Pow, BinaryOp::Atan2, BinaryOp::Rem].map(Function::Binary))
    }

    fn name(self) -> &'static str {
        match self {
            Function::Unary(op) => op.name(),
            Function::Binary(op) => op.name(),
        }
    }

    fn reference(self, x: f64, y: f64) -> f64 {
        match self {
            Function::Unary(UnaryOp::Sigmoid) if x < 0.0 => libm::exp(x) / (1.0 + libm::exp(x)),
            // `libm` gives some finite values below 1, where there is no answer.
            Function::Unary(UnaryOp::Acosh) if x < 1.0 => f64::NAN,
            // `libm` loses digits when the exponent passes 2^31.
            Function::Binary(BinaryOp::Pow) if !(x + y).is_nan() => x.powf(y),
            Function::Unary(op) => op.evaluate(x.into()).to(),
            Function::Binary(op) => op.evaluate(x.into(), y.into()).to(),
        }
    }

    /// What no result may leave, however small the error.
    fn range(self) -> (f64, f64) {
        use UnaryOp::*;
        match self {
            Function::Unary(Sin | Cos | Tanh | Erf) => (-1.0, 1.0),
            Function::Unary(Sigmoid) => (0.0, 1.0),
            Function::Unary(Erfc) => (0.0, 2.0),
            Function::Unary(Exp | Exp2 | Acos | Acosh) => (0.0, f64::INFINITY),
            Function::Unary(Expm1) => (-1.0, f64::INFINITY),
            Function::Unary(Cosh) => (1.0, f64::INFINITY),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    fn emit(self, b: &mut Builder, x: &[Value], y: &[Value]) -> Values {
        match self {
            Function::Unary(op) => math::unary(b, op, x),
            Function::Binary(op) => math::binary(b, op, x, y),
        }
    }
}

/// A loop that applies `emit` to two registers at a time.
fn map(b: &mut Builder, lane: Lane, vector: bool, emit: impl Fn(&mut Builder, &[Value], &[Value]) -> Values) {
    let ty = if vector { b.vector_type(lane) } else { Type::scalar(lane) };
    let (zero, end) = (b.index(0), b.parameter(3));
    let (at, _) = b.begin_loop(zero, end, 2 * i32::from(ty.lanes), &[]);
    let places = [0, 1, 2].map(|column| {
        [0, ty.bytes() as i32].map(|offset| Address::indexed(b.parameter(column), at, lane.bytes() as u8, offset))
    });
    let [x, y] = [0, 1].map(|column| places[column].map(|place| b.load(ty, place, Storage::Lane, Extent::All)));
    for (result, place) in emit(b, &x, &y).into_iter().zip(places[2]) {
        b.store(result, place, Storage::Lane, Extent::All);
    }
    b.end_loop(&[]);
}

fn apply<T: Element>(compiled: &Compiled, x: &[T], y: &[T]) -> Vec<T> {
    assert!(x.len().is_multiple_of(32) && x.len() == y.len());
    let mut output = x.to_vec();
    // SAFETY: the three arrays have this length, which is a whole number of steps.
    unsafe { compiled.call([x.as_ptr() as usize, y.as_ptr() as usize, output.as_mut_ptr() as usize, x.len()]) };
    output
}

trait Float: Element + Into<f64> {
    const LANE: Lane;
    /// The exponents of the last place of 1, and of the least subnormal.
    const PLACES: (i32, i32);
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    const LANE: Lane = Lane::F32;
    const PLACES: (i32, i32) = (-23, -149);
    fn nearest(value: f64) -> f32 {
        value as f32
    }
}

impl Float for f64 {
    const LANE: Lane = Lane::F64;
    const PLACES: (i32, i32) = (-52, -1074);
    fn nearest(value: f64) -> f64 {
        value
    }
}

/// The error in units in the last place. It is infinite for a wrong NaN, infinity, zero or sign.
fn error<T: Float>(got: f64, wanted: f64) -> f64 {
    let rounded: f64 = T::nearest(wanted).into();
    if got.is_nan() || wanted.is_nan() {
        return if got.is_nan() == wanted.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if got.is_infinite()
        || rounded.is_infinite()
        || wanted == 0.0
        || got.is_sign_negative() != wanted.is_sign_negative()
    {
        // A reference that underflowed to zero may have been just short of the least subnormal.
        let underflow = T::LANE == Lane::F64 && wanted == 0.0 && got.to_bits() == wanted.to_bits() + 1;
        return if got.to_bits() == rounded.to_bits() {
            0.0
        } else if underflow {
            1.0
        } else {
            f64::INFINITY
        };
    }
    let exponent = (wanted.to_bits() >> 52 & 0x7ff) as i32 - 1023;
    libm::scalbn((got - wanted).abs(), -(exponent + T::PLACES.0).max(T::PLACES.1))
}

/// Every pair of special values and of the bounds between ranges.
fn edges<T: Float>() -> [Vec<T>; 2] {
    let small =
        [0.0, 5e-324, 1e-310, 1.4e-45, 1e-40, 1.2e-38, 1e-20, 1e-8, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 3.92, 10.0, 27.0];
    let large =
        [87.0, 88.7, 88.73, 89.4, 103.0, 128.0, 149.0, 709.7, 710.4, 745.0, 1024.0, 1e5, 16777215.0, 1e18, 1e30];
    let extreme = [f32::MAX.into(), 9007199254740991.0, f64::MAX, f64::INFINITY, f64::NAN];
    let values: Vec<T> = small.iter().chain(&large).chain(&extreme).flat_map(|&x| [x, -x].map(T::nearest)).collect();
    let count = values.len().pow(2).next_multiple_of(32);
    [1, values.len()].map(|period| (0..count).map(|at| values[at / period % values.len()]).collect())
}

/// Any bits, ordinary magnitudes, whole numbers, and the neighbours of 1 and of the multiples of half of pi.
fn sample<T: Float>(random: &mut SmallRng) -> T {
    let unit = random.random_range(-1.0..1.0);
    T::nearest(match random.random_range(0..8) {
        0 => return T::from_raw([random.random(), 0]),
        1 => unit * 2f64.powi(random.random_range(-30..34)),
        2 => 1.0 + unit * 2f64.powi(random.random_range(-24..0)),
        3 => (unit * 2f64.powi(random.random_range(2..30))).round() * std::f64::consts::FRAC_PI_2,
        4 => (unit * 40.0).round(),
        _ => unit * 2f64.powi(random.random_range(-1..11)),
    })
}

fn same<T: Float>(a: &[T], b: &[T]) -> bool {
    a.iter().zip(b).all(|(&a, &b)| a.to_raw() == b.to_raw() || a.into().is_nan() && b.into().is_nan())
}

fn measure<T: Float>() {
    let samples = std::env::var("TENLIFT_ULP_SAMPLES").unwrap_or("60000".into());
    let chosen = std::env::var("TENLIFT_ULP_FUNCTIONS").ok();
    let mut failures = Vec::new();
    for function in Function::all()
        .filter(|each| chosen.as_ref().is_none_or(|list| list.split(',').any(|name| name == each.name())))
    {
        let body = |vector| move |b: &mut Builder| map(b, T::LANE, vector, |b, x, y| function.emit(b, x, y));
        [false, true].into_iter().for_each(|vector| compile_elsewhere(body(vector)));

        let targets = runnable_targets();
        let compile = |vector| targets.iter().map(move |(_, target)| Compiled::new(vec![build(target, body(vector))]));
        let (scalars, vectors): (Vec<_>, Vec<_>) = compile(false).zip(compile(true)).unzip();
        let exhaustive = samples == "all" && T::LANE == Lane::F32 && matches!(function, Function::Unary(_));
        let count: u64 = if exhaustive {
            1 << 32
        } else if samples == "all" {
            1 << 26
        } else {
            samples.parse().unwrap()
        };

        let mut random = SmallRng::seed_from_u64(7);
        let batches = (0..count).step_by(BATCH).map(|first| match exhaustive {
            true => {
                [(); 2].map(|()| (first..first + BATCH as u64).map(|bits| T::from_raw([bits, 0])).collect::<Vec<T>>())
            }
            false => [(); 2].map(|()| (0..BATCH).map(|_| sample(&mut random)).collect()),
        });
        let mut worst = vec![(0.0, 0.0, 0.0); targets.len()];
        let (low, high) = function.range();
        for (batch, [x, y]) in [edges()].into_iter().chain(batches).enumerate() {
            let wanted: Vec<f64> = x.iter().zip(&y).map(|(&x, &y)| function.reference(x.into(), y.into())).collect();
            let results: Vec<Vec<T>> = vectors.iter().map(|compiled| apply(compiled, &x, &y)).collect();
            for (at, (name, target)) in targets.iter().enumerate() {
                // The bits depend on whether multiply-adds are fused, and on nothing else.
                let alike = targets.iter().position(|(_, other)| other.fma == target.fma).unwrap();
                let is_same = alike == at || same(&results[at], &results[alike]);
                assert!(is_same, "{} differs on {name}", function.name());
                assert!(
                    batch > 1 || same(&results[at], &apply(&scalars[at], &x, &y)),
                    "scalar {} differs",
                    function.name()
                );
                if alike != at {
                    worst[at] = worst[alike];
                    continue;
                }
                for (place, (&got, &wanted)) in results[at].iter().zip(&wanted).enumerate() {
                    let got: f64 = got.into();
                    let error = if got < low || got > high { f64::INFINITY } else { error::<T>(got, wanted) };
                    if error > worst[at].0 {
                        worst[at] = (error, x[place].into(), y[place].into());
                    }
                }
            }
        }
        let mut line = format!("{:8}{}", function.name(), T::DTYPE);
        for ((name, _), (error, x, y)) in targets.iter().zip(worst) {
            line += &format!("  {name} {error:.2}");
            if error > if function == Function::Binary(BinaryOp::Rem) { 0.0 } else { LIMIT } {
                failures.push(format!("{}({x:e}, {y:e}) on {name} is {error:.2} ULP off", function.name()));
            }
        }
        println!("{line}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn single_precision() {
    measure::<f32>();
}

#[test]
fn double_precision() {
    measure::<f64>();
}

fn exact_cases<T: Float>() {
    use {BinaryOp::Pow, UnaryOp::*};
    let whole = |range: std::ops::Range<i32>| range.map(f64::from);
    let mut cases: Vec<(Function, Vec<[f64; 3]>)> = vec![
        (Function::Unary(Exp2), whole(-149..128).map(|n| [n, 0.0, n.exp2()]).collect()),
        (Function::Unary(Log2), whole(-149..128).map(|n| [n.exp2(), 0.0, n]).collect()),
        (Function::Unary(Log10), (0..11).map(|n| [10f64.powi(n), 0.0, n.into()]).collect()),
        (Function::Unary(Sigmoid), vec![[0.0, 0.0, 0.5], [50.0, 0.0, 1.0], [f64::INFINITY, 0.0, 1.0]]),
        (Function::Unary(Expm1), vec![[f64::NEG_INFINITY, 0.0, -1.0]]),
        (Function::Binary(Pow), whole(-60..60).flat_map(|x| (0..5).map(move |n| [x, n.into(), x.powi(n)])).collect()),
        (Function::Binary(Pow), whole(0..500).map(|x| [x * x, 0.5, x]).collect()),
    ];
    cases.extend([Exp, Cos, Cosh, Erfc].map(|op| (Function::Unary(op), vec![[0.0, 0.0, 1.0]])));
    cases.extend([Tanh, Erf].map(|op| (Function::Unary(op), vec![[20.0, 0.0, 1.0], [f64::NEG_INFINITY, 0.0, -1.0]])));
    for (name, target) in runnable_targets() {
        for (function, rows) in &cases {
            let compiled =
                Compiled::new(vec![build(&target, |b| map(b, T::LANE, true, |b, x, y| function.emit(b, x, y)))]);
            let padded = || rows.iter().cycle().take(rows.len().next_multiple_of(32));
            let [x, y] = [0, 1].map(|column| padded().map(|row| T::nearest(row[column])).collect::<Vec<T>>());
            for (got, row) in apply(&compiled, &x, &y).into_iter().zip(rows) {
                assert_eq!(got.into(), row[2], "{}{:?} in {} on {name}", function.name(), &row[..2], T::DTYPE);
            }
        }
    }
}

#[test]
fn results_that_people_expect_to_be_exact_are() {
    exact_cases::<f32>();
    exact_cases::<f64>();
}

fn integer_powers<T: Element>(lane: Lane) {
    let values = [0, 1, -1, 2, -2, 3, 5, 31, 63, 64, 65, 1001, -7, i32::MIN.into(), i64::MAX, i64::MIN]
        .map(|x: i64| T::from_raw([x as u64, 0]));
    let [x, y] = [1, 16].map(|period| (0..256).map(|at| values[at / period % 16]).collect::<Vec<T>>());
    for (name, target) in runnable_targets() {
        for (vector, constant) in [(false, None), (true, None), (true, Some(5)), (true, Some(-7))] {
            let emit = |b: &mut Builder, x: &[Value], y: &[Value]| {
                let constant = constant.map(|exponent| b.integer(b.ty(x[0]), exponent));
                x.iter()
                    .zip(y)
                    .map(|(&x, &y)| math::integer_power(b, x, constant.unwrap_or(y), T::DTYPE.is_signed()))
                    .collect()
            };
            let compiled = Compiled::new(vec![build(&target, |b| map(b, lane, vector, emit))]);
            for ((got, &x), &y) in apply(&compiled, &x, &y).into_iter().zip(&x).zip(&y) {
                let (x, y) =
                    (Scalar::from(x), Scalar::from(constant.map_or(y, |exponent| T::from_raw([exponent as u64, 0]))));
                assert_eq!(Scalar::from(got), BinaryOp::Pow.evaluate(x, y), "{x:?} to {y:?} on {name}");
            }
        }
    }
}

#[test]
fn integer_powers_wrap() {
    integer_powers::<i32>(Lane::I32);
    integer_powers::<u32>(Lane::I32);
    integer_powers::<i64>(Lane::I64);
    integer_powers::<u64>(Lane::I64);
}
