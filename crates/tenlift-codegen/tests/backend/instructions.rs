//! Every instruction of the vector IR against the same operation in Rust, on each target that runs here. Each case is
//! also compiled for the others.

use half::f16;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_codegen::ir::{
    Address, BinaryOp, Builder, Condition, Conversion, Extent, Lane, Storage, Type, UnaryOp, Value,
};
use tenlift_core::{Target, Tier};

use crate::harness::{Compiled, build, compile_elsewhere, runnable_targets};

const LANES: [Lane; 4] = [Lane::I32, Lane::I64, Lane::F32, Lane::F64];

fn float(lane: Lane, bits: u64) -> f64 {
    if lane == Lane::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

fn bits(lane: Lane, value: f64) -> u64 {
    if lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

/// Two columns that hold every pair of edge cases, and then random values.
fn operands(lane: Lane) -> [Vec<u64>; 2] {
    let edges: Vec<u64> = if lane.is_float() {
        let small = [0.0, 1e-320, 1e-42, 2.98e-8, 3e-8, 6.1e-5, 0.3, 0.5, 1.0, 1.5, 2.5, 65519.0, 65520.0, 8388607.5];
        let large = [2147483648.0, 3e9, 4294967296.0, 4503599627370495.5, 1e19, 2e19, 3e38, f64::INFINITY, f64::NAN];
        small.iter().chain(&large).flat_map(|&x| [bits(lane, x), bits(lane, -x)]).collect()
    } else {
        let edges = [0, 1, 2, 7, 31, 128, 0x8000, i32::MAX.into(), 1 << 31, 1 << 32, (1 << 53) + 1, i64::MAX, i64::MIN];
        edges.iter().flat_map(|&x| [x, x.wrapping_neg()]).map(|x| x as u64 & lane.ones()).collect()
    };
    let mut random = SmallRng::seed_from_u64(1);
    let count = (edges.len().pow(2) + 500).next_multiple_of(16);
    [1, edges.len()].map(|period| {
        let pairs = (0..edges.len().pow(2)).map(|at| edges[at / period % edges.len()]);
        pairs.chain(std::iter::repeat_with(|| random.random::<u64>() & lane.ones())).take(count).collect()
    })
}

fn pack(lane: Lane, values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(lane.bytes())).collect()
}

fn unpack(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Compiles `body` for `target` to run it, and once for the targets that do not run here.
fn compile(target: &Target, body: impl Fn(&mut Builder)) -> Compiled {
    if target.is_host && target.tier == Tier::Portable {
        compile_elsewhere(&body);
    }
    Compiled::new(vec![build(target, body)])
}

/// Runs `emit` on registers of `from`, and compares what it gives, in lanes of `to`, with `expect` of the same lanes.
fn check(
    what: impl std::fmt::Debug,
    (from, to, vector): (Lane, Lane, bool),
    emit: impl Fn(&mut Builder, Value, Value) -> Value,
    expect: impl Fn(&[u64], &[u64]) -> Vec<u64>,
) {
    let [x, y] = operands(from);
    for (name, target) in runnable_targets() {
        let compiled = compile(&target, |b| {
            let ty = if vector { b.vector_type(from) } else { Type::scalar(from) };
            let (zero, end) = (b.index(0), b.parameter(3));
            let (at, carried) = b.begin_loop(zero, end, ty.lanes.into(), &[b.parameter(2)]);
            let [x, y] = [0, 1].map(|column| {
                b.load(ty, Address::indexed(b.parameter(column), at, from.bytes() as u8, 0), Storage::Lane, Extent::All)
            });
            let result = emit(b, x, y);
            b.store(result, Address::at(carried[0], 0), Storage::Lane, Extent::All);
            let next = b.binary_with(BinaryOp::Add, carried[0], b.ty(result).bytes() as i64);
            b.end_loop(&[next]);
        });
        let (left, right, mut output) = (pack(from, &x), pack(from, &y), vec![0u8; 8 * x.len()]);
        // SAFETY: the output has room for the widest result of each element.
        unsafe {
            compiled.call([left.as_ptr() as usize, right.as_ptr() as usize, output.as_mut_ptr() as usize, x.len()])
        };
        let lanes = if vector { target.vector_bytes / from.bytes() } else { 1 };
        let mut results = output.chunks(to.bytes()).map(unpack);
        for (x, y) in x.chunks(lanes).zip(y.chunks(lanes)) {
            for (wanted, got) in expect(x, y).into_iter().zip(results.by_ref()) {
                let both_nan = to.is_float() && float(to, wanted).is_nan() && float(to, got).is_nan();
                let same = wanted & to.ones() == got || both_nan;
                assert!(same, "{what:?} on {name}, {from:?} to {to:?}: {x:x?} and {y:x?} gave {got:x}, not {wanted:x}");
            }
        }
    }
}

/// [`check`] for what works lane by lane, on scalars and on vectors if the widths allow.
fn check_each(
    what: impl std::fmt::Debug,
    (from, to): (Lane, Lane),
    emit: impl Fn(&mut Builder, Value, Value) -> Value,
    expect: impl Fn(u64, u64) -> u64,
) {
    for vector in [false, true].into_iter().filter(|&vector| !vector || from.bytes() == to.bytes()) {
        check(&what, (from, to, vector), &emit, |x, y| x.iter().zip(y).map(|(&x, &y)| expect(x, y)).collect());
    }
}

fn binary(op: BinaryOp, lane: Lane, x: u64, y: u64) -> u64 {
    use BinaryOp::*;
    let ((a, b), (i, j)) = ((float(lane, x), float(lane, y)), (lane.signed(x), lane.signed(y)));
    let result = match (op, lane.is_float()) {
        (And, _) => x & y,
        (Or, _) => x | y,
        (Xor, _) => x ^ y,
        (AndNot, _) => x & !y,
        (Add, true) => bits(lane, a + b),
        (Sub, true) => bits(lane, a - b),
        (Mul, true) => bits(lane, a * b),
        (Div, true) => bits(lane, a / b),
        (Min, true) => [y, x][usize::from(a < b)],
        (Max, true) => [y, x][usize::from(a > b)],
        (Add, _) => x.wrapping_add(y),
        (Sub, _) => x.wrapping_sub(y),
        (Mul, _) => x.wrapping_mul(y),
        (Div | Rem | DivUnsigned | RemUnsigned, _) if y == 0 => 0,
        (Div, _) => i.wrapping_div(j) as u64,
        (Rem, _) => i.wrapping_rem(j) as u64,
        (DivUnsigned, _) => x / y,
        (RemUnsigned, _) => x % y,
        (MulHighUnsigned, _) => ((u128::from(x) * u128::from(y)) >> lane.bits()) as u64,
        (Min, _) => i.min(j) as u64,
        (Max, _) => i.max(j) as u64,
        (MinUnsigned, _) => x.min(y),
        (MaxUnsigned, _) => x.max(y),
        (Shl, _) => x << y,
        (Shr, _) => (i >> y) as u64,
        (ShrUnsigned, _) => x >> y,
        (DotPairs, _) => {
            [0, 16].map(|at| i64::from((x >> at) as i16) * i64::from((y >> at) as i16)).iter().sum::<i64>() as u64
        }
        (MinOrNan | MaxOrNan | Lookup | DotQuads | DotSmallQuads | DotSignedQuads | DotHalves, _) => {
            unreachable!("not every target has it, so it is tested from the loop IR")
        }
    };
    result & lane.ones()
}

#[test]
fn unary_operations() {
    use UnaryOp::*;
    type Reference = fn(f64) -> f64;
    let rounding: [(UnaryOp, Reference); 5] = [
        (Sqrt, f64::sqrt),
        (Floor, f64::floor),
        (Ceil, f64::ceil),
        (Trunc, f64::trunc),
        (Nearest, f64::round_ties_even),
    ];
    for lane in LANES {
        let case =
            |op, expect: &dyn Fn(u64) -> u64| check_each(op, (lane, lane), |b, x, _| b.unary(op, x), |x, _| expect(x));
        case(Not, &|x| !x);
        if lane.is_float() {
            for (op, function) in [(Neg, (|x| -x) as Reference), (Abs, f64::abs)].into_iter().chain(rounding) {
                case(op, &|x| bits(lane, function(float(lane, x))));
            }
        } else {
            case(Neg, &u64::wrapping_neg);
            case(Abs, &|x| lane.signed(x).unsigned_abs());
        }
    }
}

#[test]
fn binary_operations() {
    use BinaryOp::*;
    for lane in LANES {
        let ordinary = [Add, Sub, Mul, Min, Max, MinUnsigned, MaxUnsigned, And, Or, Xor, AndNot];
        for op in ordinary.into_iter().filter(|op| op.takes(Type::scalar(lane))) {
            check_each(op, (lane, lane), |b, x, y| b.binary(op, x, y), |x, y| binary(op, lane, x, y));
        }
        if lane.is_float() {
            check_each(Div, (lane, lane), |b, x, y| b.binary(Div, x, y), |x, y| binary(Div, lane, x, y));
            for (op, limit) in [Min, Max].into_iter().flat_map(|op| [0.0, -0.0, 1.5].map(|limit| (op, limit))) {
                let clamp = |b: &mut Builder, x, _| {
                    let limit = b.float(b.ty(x), limit);
                    b.binary(op, limit, x)
                };
                check_each((op, limit), (lane, lane), clamp, |x, _| binary(op, lane, bits(lane, limit), x));
            }
            continue;
        }
        for op in [Div, Rem, DivUnsigned, RemUnsigned] {
            check_each(op, (lane, lane), |b, x, y| b.divide(op, x, y), |x, y| binary(op, lane, x, y));
            for divisor in [7, 8] {
                let expect = |x: &[u64], _: &[u64]| vec![binary(op, lane, x[0], divisor as u64)];
                check((op, divisor), (lane, lane, false), |b, x, _| b.binary_with(op, x, divisor), expect);
            }
        }
        let most = u64::from(lane.bits() - 1);
        for op in [Shl, Shr, ShrUnsigned] {
            let by_lane = |b: &mut Builder, x, y| {
                let count = b.binary_with(And, y, most as i64);
                b.binary(op, x, count)
            };
            check_each(op, (lane, lane), by_lane, |x, y| binary(op, lane, x, y & most));
            for count in [3, most] {
                check_each(
                    op,
                    (lane, lane),
                    |b, x, _| b.binary_with(op, x, count as i64),
                    |x, _| binary(op, lane, x, count),
                );
            }
        }
    }
    let (op, lane) = (MulHighUnsigned, Lane::I64);
    check(op, (lane, lane, false), |b, x, y| b.binary(op, x, y), |x, y| vec![binary(op, lane, x[0], y[0])]);
    let pairs = |x: &[u64], y: &[u64]| x.iter().zip(y).map(|(&x, &y)| binary(DotPairs, Lane::I32, x, y)).collect();
    check(DotPairs, (Lane::I32, Lane::I32, true), |b, x, y| b.binary(DotPairs, x, y), pairs);
}

#[test]
fn comparisons_and_selection() {
    use Condition::*;
    for lane in LANES {
        let conditions: &[_] =
            if lane.is_float() { &[Eq, Ne, Lt, Le, Unordered] } else { &[Eq, Ne, Lt, Le, LtUnsigned, LeUnsigned] };
        for &condition in conditions {
            let holds = |x, y| {
                let order = match condition {
                    LtUnsigned | LeUnsigned => u64::partial_cmp(&x, &y),
                    _ if lane.is_float() => float(lane, x).partial_cmp(&float(lane, y)),
                    _ => lane.signed(x).partial_cmp(&lane.signed(y)),
                };
                order.map_or(matches!(condition, Ne | Unordered), |order| match condition {
                    Eq => order.is_eq(),
                    Ne => order.is_ne(),
                    Lt | LtUnsigned => order.is_lt(),
                    Le | LeUnsigned => order.is_le(),
                    Unordered => false,
                })
            };
            let mask = Type::scalar(lane).integer().lane;
            check_each(
                condition,
                (lane, mask),
                |b, x, y| b.compare(condition, x, y),
                |x, y| u64::from(holds(x, y)).wrapping_neg(),
            );
            let select = |b: &mut Builder, x, y| {
                let mask = b.compare(condition, x, y);
                b.select(mask, y, x)
            };
            check_each(("select", condition), (lane, lane), select, |x, y| if holds(x, y) { y } else { x });
        }
    }
}

/// With AVX-512 these stay in mask registers, or are made in both kinds of register.
#[test]
fn masks_combine_and_change_their_width() {
    use BinaryOp::*;
    let below = |lane: Lane, x: u64, y: u64| u64::from(lane.signed(x) < lane.signed(y)).wrapping_neg();
    for (lane, op) in [Lane::I32, Lane::I64].into_iter().flat_map(|lane| [And, Or, Xor, AndNot].map(|op| (lane, op))) {
        let emit = |b: &mut Builder, x, y| {
            let zero = b.integer(b.ty(x), 0);
            let (less, negative) = (b.less(x, y), b.less(x, zero));
            let positive = b.unary(UnaryOp::Not, negative);
            let mask = b.binary(op, positive, less);
            let (chosen, masked) = (b.select(mask, x, y), b.binary(op, y, less));
            let sum = b.add(chosen, masked);
            b.add(sum, mask)
        };
        check_each(("masks", op), (lane, lane), emit, |x, y| {
            let mask = binary(op, lane, !below(lane, x, 0), below(lane, x, y));
            (if mask != 0 { x } else { y }).wrapping_add(binary(op, lane, y, below(lane, x, y))).wrapping_add(mask)
        });
        for swapped in [false, true] {
            let order = |a, b| if swapped { (b, a) } else { (a, b) };
            let emit = |b: &mut Builder, x, y| {
                let sum = b.add(x, y);
                let inner = b.and_not(x, y);
                if swapped { b.binary(op, inner, sum) } else { b.binary(op, sum, inner) }
            };
            check_each(("three inputs", op), (lane, lane), emit, |x, y| {
                let (a, b) = order(x.wrapping_add(y), x & !y);
                binary(op, lane, a, b)
            });
        }
    }
    let there_and_back = |b: &mut Builder, x, y| {
        let mask = b.less(x, y);
        let [low, high] = [false, true].map(|high| b.widen(Conversion::SignExtend, mask, high));
        let swapped = b.narrow(Conversion::Wrap, high, low);
        b.select(swapped, x, y)
    };
    check("halves of a mask", (Lane::I32, Lane::I32, true), there_and_back, |x, y| {
        let is_set = |at: usize| below(Lane::I32, x[at ^ (x.len() / 2)], y[at ^ (x.len() / 2)]) != 0;
        (0..x.len()).map(|at| if is_set(at) { x[at] } else { y[at] }).collect()
    });
}

fn convert(conversion: Conversion, from: Lane, to: Lane, x: u64) -> u64 {
    use {Conversion::*, Lane::*};
    match (conversion, to) {
        (Bitcast | ZeroExtend | Wrap, _) => x,
        (SignExtend, _) => from.signed(x) as u64,
        (IntToFloat, F32) => (from.signed(x) as f32).to_bits().into(),
        (IntToFloat, _) => (from.signed(x) as f64).to_bits(),
        (UnsignedToFloat, F32) => (x as f32).to_bits().into(),
        (UnsignedToFloat, _) => (x as f64).to_bits(),
        (FloatToInt | FloatToIntInRange, I32) => float(from, x) as i32 as u64,
        (FloatToInt | FloatToIntInRange, _) => float(from, x) as i64 as u64,
        (FloatToUnsigned, I32) => (float(from, x) as u32).into(),
        (FloatToUnsigned, _) => float(from, x) as u64,
        (Promote | Demote, _) => bits(to, float(from, x)),
        (HalfToFloat, _) => f16::from_bits(x as u16).to_f32().to_bits().into(),
        (FloatToHalf, _) => f16::from_f32(f32::from_bits(x as u32)).to_bits().into(),
    }
}

#[test]
fn conversions() {
    use {Conversion::*, Lane::*};
    let all = [
        Bitcast,
        IntToFloat,
        UnsignedToFloat,
        FloatToInt,
        FloatToUnsigned,
        SignExtend,
        ZeroExtend,
        Wrap,
        Promote,
        Demote,
    ];
    for (from, to) in LANES.into_iter().flat_map(|from| LANES.map(|to| (from, to))) {
        for conversion in all.into_iter().filter(|conversion| conversion.takes(from, to)) {
            check_each(
                conversion,
                (from, to),
                |b, x, _| b.convert(conversion, to, x),
                |x, _| convert(conversion, from, to, x),
            );
        }
        if FloatToIntInRange.takes(from, to) {
            let emit = |b: &mut Builder, x| {
                let (low, high) = (b.float(b.ty(x), -1e9), b.float(b.ty(x), 1e9));
                let x = b.max(x, low);
                let x = b.min(x, high);
                b.convert(FloatToIntInRange, to, x)
            };
            let bounded = |x| if float(from, x).is_nan() { -1e9 } else { float(from, x).clamp(-1e9, 1e9) };
            check_each(FloatToIntInRange, (from, to), |b, x, _| emit(b, x), |x, _| bounded(x) as i64 as u64);
        }
    }
    let from_half = |b: &mut Builder, x| {
        let half = b.binary_with(BinaryOp::And, x, 0xffff);
        b.convert(HalfToFloat, F32, half)
    };
    check_each(HalfToFloat, (I32, F32), |b, x, _| from_half(b, x), |x, _| convert(HalfToFloat, I32, F32, x));
    let round_trip = |b: &mut Builder, x, _| {
        let half = b.convert(FloatToHalf, I32, x);
        b.convert(HalfToFloat, F32, half)
    };
    check_each(FloatToHalf, (F32, F32), round_trip, |x, _| {
        convert(HalfToFloat, I32, F32, convert(FloatToHalf, F32, I32, x))
    });

    for (conversion, from, to) in
        [(SignExtend, I32, I64), (ZeroExtend, I32, I64), (IntToFloat, I32, F64), (Promote, F32, F64)]
    {
        for high in [false, true] {
            check(
                (conversion, high),
                (from, to, true),
                |b, x, _| b.widen(conversion, x, high),
                |x, _| {
                    x[usize::from(high) * x.len() / 2..][..x.len() / 2]
                        .iter()
                        .map(|&x| convert(conversion, from, to, x))
                        .collect()
                },
            );
        }
    }
    for (conversion, from, to) in [(Wrap, I64, I32), (Demote, F64, F32)] {
        check(
            conversion,
            (from, to, true),
            |b, x, y| b.narrow(conversion, x, y),
            |x, y| x.iter().chain(y).map(|&x| convert(conversion, from, to, x)).collect(),
        );
    }
}

#[test]
fn moves_between_lanes() {
    use BinaryOp::*;
    for lane in LANES {
        let shape = (lane, lane, true);
        for seed in 0..24 {
            let sources = |lanes: usize| -> Vec<u8> {
                let mut random = SmallRng::seed_from_u64(seed);
                (0..lanes).map(|_| random.random_range(0..lanes << (seed % 4).min(1)) as u8).collect()
            };
            check(
                ("shuffle", seed),
                shape,
                |b, x, y| b.shuffle(x, y, &sources(b.ty(x).lanes.into())),
                |x, y| sources(x.len()).iter().map(|&source| [x, y].concat()[usize::from(source)]).collect(),
            );
        }
        let reverse = |b: &mut Builder, x, _| {
            let elements: Vec<Value> = (0..b.ty(x).lanes).rev().map(|lane| b.extract(x, lane)).collect();
            b.assemble(&elements)
        };
        check("extract and insert", shape, reverse, |x, _| x.iter().rev().copied().collect());
        for op in [Add, Mul, Min, Max, MinUnsigned, MaxUnsigned, And, Or, Xor]
            .into_iter()
            .filter(|op| op.takes(Type::scalar(lane)))
        {
            // The bits of a NaN are open, so bit operations on them are too.
            if lane.is_float() && matches!(op, And | Or | Xor) {
                continue;
            }
            check(
                ("reduce", op),
                shape,
                |b, x, _| b.reduce(op, x),
                |x, _| {
                    let mut rest = x.to_vec();
                    while rest.len() > 1 {
                        let (low, high) = rest.split_at(rest.len() / 2);
                        rest = low.iter().zip(high).map(|(&x, &y)| binary(op, lane, x, y)).collect();
                    }
                    rest
                },
            );
        }
    }
    for lane in [Lane::I32, Lane::I64] {
        let emit = |b: &mut Builder, x, y| {
            let mask = b.less(x, y);
            b.any(mask)
        };
        check("mask bits", (lane, Lane::I32, true), emit, |x, y| {
            vec![(0..x.len()).map(|at| u64::from(lane.signed(x[at]) < lane.signed(y[at])) << at).sum()]
        });
    }
}

#[test]
fn memory_accesses_touch_only_their_lanes() {
    use Storage::*;
    let narrow = [I8, U8, I16, U16].map(|storage| (LANES[0], storage));
    let source: Vec<u8> = (0..64u8).map(|at| at.wrapping_mul(77) | 1).collect();
    for (name, target) in runnable_targets() {
        for (lane, storage) in LANES.map(|lane| (lane, Storage::Lane)).into_iter().chain(narrow) {
            let (lanes, size) = (target.vector_bytes / lane.bytes(), storage.bytes(lane));
            for kind in ["first", "masked", "gather", "broadcast"] {
                if storage != Storage::Lane && matches!(kind, "gather" | "broadcast") {
                    continue;
                }
                // Loads the lanes below a count, and stores them both as they were and as whole lanes.
                let compiled = compile(&target, |b| {
                    let (ty, count, from) = (b.vector_type(lane), b.parameter(3), b.parameter(0));
                    let mask = b.first_lanes(ty, count);
                    let extent = if kind == "first" { Extent::First(count) } else { Extent::Masked(mask) };
                    let value = match kind {
                        "gather" => {
                            let backwards = b.lanes(ty.integer(), |at| (at as u64).wrapping_neg());
                            let last = (i32::from(ty.lanes) - 1) * size as i32;
                            b.gather(ty, Address::indexed(from, backwards, size as u8, last), Some(mask))
                        }
                        "broadcast" => b.load(ty, Address::at(from, 0), storage, Extent::Broadcast),
                        _ => b.load(ty, Address::at(from, 0), storage, extent),
                    };
                    b.store(value, Address::at(b.parameter(1), 0), storage, extent);
                    b.store(value, Address::at(b.parameter(2), 0), Storage::Lane, Extent::All);
                });
                for count in -1..=lanes as isize + 1 {
                    let (mut stored, mut loaded) = ([0u8; 64], [0xffu8; 64]);
                    // With no lane to read, a null pointer shows that none is read.
                    let from = if count <= 0 && kind != "broadcast" { 0 } else { source.as_ptr() as usize };
                    // SAFETY: each buffer holds a vector.
                    unsafe {
                        compiled.call([
                            from,
                            stored.as_mut_ptr() as usize,
                            loaded.as_mut_ptr() as usize,
                            count as usize,
                        ])
                    };
                    for at in 0..lanes {
                        let position = match kind {
                            "gather" => lanes - 1 - at,
                            "broadcast" => 0,
                            _ => at,
                        };
                        let element = unpack(&source[position * size..][..size]);
                        let extended = match storage {
                            I8 => element as i8 as u32 as u64,
                            I16 => element as i16 as u32 as u64,
                            _ => element,
                        };
                        let active = (at as isize) < count;
                        let wanted = (
                            if active { element } else { 0 },
                            if active || kind == "broadcast" { extended } else { 0 },
                        );
                        let got = (
                            unpack(&stored[at * size..][..size]),
                            unpack(&loaded[at * lane.bytes()..][..lane.bytes()]),
                        );
                        assert_eq!(got, wanted, "{kind} of {count} {lane:?} as {storage:?} on {name}, lane {at}");
                    }
                    assert!(stored[lanes * size..].iter().all(|&byte| byte == 0));
                }
            }
        }
    }
}
