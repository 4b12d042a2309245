//! Every operation of the loop IR on every dtype, as scalars and in vectors of both widths, on the hardest values.

use tenlift_core::{DType, Int, Scalar};
use tenlift_loops::BinaryOp::{DotHalves, DotNormalHalves, DotSmallQuads};
use tenlift_loops::{BinaryOp, Expr, LoopKind, ReduceOp, UnaryOp, Value};

use crate::differential::{Case, Nest, case, same};
use crate::harness::{foreign_targets, runnable_variants};

/// The values at which an operation on `dtype` is likeliest to go wrong.
fn edges(dtype: DType) -> Vec<Scalar> {
    let (lowest, highest) = (Scalar::lowest(dtype), Scalar::highest(dtype));
    if dtype.is_float() {
        let numbers =
            [0.0, -0.0, 1.0, -1.5, 2.5, 0.3, -7.0, 300.7, -40000.2, 2147483520.0, 2147483648.0, -2147483904.0];
        let extremes = [4294967296.0, 3e9, 1e19, -1e19, 2e19, 1e-40, 1e300, f64::NAN];
        return numbers.into_iter().chain(extremes).map(|x| Scalar::of(dtype, x)).chain([lowest, highest]).collect();
    }
    let bits = i64::from(dtype.bits());
    // The last is rounded differently to `f32` directly and by way of `f64`.
    let numbers = [0, 1, -1, 2, -2, 3, -7, 100, bits - 1, bits, 256, 65537, 0x1234_5679, (1 << 62) + (1 << 38) + 1];
    let neighbours = [lowest.bits() + 1, highest.bits() - 1].map(|bits| Scalar::from_bits(dtype, bits));
    numbers.into_iter().map(|x| Scalar::of(dtype, x)).chain([lowest, highest]).chain(neighbours).collect()
}

/// A kernel that stores `results` of each pair of edges, in each way in which they can be computed.
fn on_pairs(dtype: DType, results: impl for<'b> Fn(&'b Nest, Value<'b>, Value<'b>) -> Vec<Value<'b>>) -> Case {
    case(|nest| {
        let n = Int::symbol("N");
        let [x, y] = [(); 2].map(|()| nest.read(dtype, std::slice::from_ref(&n)));
        // With a 64-bit store beside them, 32-bit values fill half a register in the last two.
        for kind in [LoopKind::Serial, LoopKind::Vector(8), LoopKind::Vector(4), LoopKind::Vector(2)] {
            nest.over(kind, &n, |i| {
                for value in results(nest, x.at([i]), y.at([i])).into_iter().chain([nest.index(i), nest.constant(1u8)])
                {
                    nest.written(value.dtype(), std::slice::from_ref(&n)).store([i], value);
                }
            });
        }
    })
}

fn check_pairs(case: &Case, dtype: DType, agree: &dyn Fn(Scalar, Scalar) -> bool) {
    let edges = edges(dtype);
    let count = edges.len();
    let sizes = [("N", (count * count + 3) as i64)];
    let inputs = case.inputs(&sizes, |input, _, index| edges[if input == 0 { index } else { index / count } % count]);
    case.check_on(&[(&sizes, inputs)], agree);
    foreign_targets().for_each(|target| drop(case.compile(target)));
}

/// The same bits, or both NaN.
fn identical(a: Scalar, b: Scalar) -> bool {
    a == b || a.to::<f64>().is_nan() && b.to::<f64>().is_nan()
}

fn is_math(op: BinaryOp, dtype: DType) -> bool {
    dtype.is_float() && matches!(op, BinaryOp::Pow | BinaryOp::Atan2)
}

#[test]
fn exact_operations_give_the_same_bits() {
    for dtype in DType::REAL {
        let case = on_pairs(dtype, |nest, x, y| {
            let unary = UnaryOp::ALL.iter().filter(|op| op.takes(dtype) && !op.is_transcendental());
            let ties = |op| dtype.is_float() && matches!(op, BinaryOp::Min | BinaryOp::Max);
            let open = |op| ties(op) || matches!(op, DotSmallQuads | DotHalves | DotNormalHalves);
            let binary = BinaryOp::ALL.iter().filter(|&&op| op.takes(dtype) && !is_math(op, dtype) && !open(op));
            let constant = nest.literal(dtype, 3);
            let binary = binary.flat_map(|&op| [y, constant].map(|y| Expr::Binary(op, x.id(), y.id())));
            let exprs = unary.map(|&op| Expr::Unary(op, x.id())).chain(binary);
            // A result that is used again shows whether it was wrapped to its width.
            let uses = |value: Value<'_>| [value.id(), value.cast(DType::F64).id()].map(|id| nest.value(id));
            exprs.flat_map(|expr| uses(nest.intern(expr))).chain([x.lt(y).select(x, y), x.lt(y).select(y, x)]).collect()
        });
        check_pairs(&case, dtype, &identical);
    }
}

#[test]
fn sums_of_half_products_are_exact() {
    let case = on_pairs(DType::I32, |nest, x, y| {
        let products = [DotHalves, DotNormalHalves].map(|op| x.binary(op, y));
        products.into_iter().flat_map(|product| [product, product + nest.constant(0.5f32)]).collect()
    });
    // No sum of these is rounded, so the order of its terms does not show.
    let halves = [0.0f32, -0.0, 1.0, -1.5, 7.25, f32::INFINITY, f32::NAN].map(|x| x.to_bits() >> 16);
    let word = |at: usize| (halves[at % 7] | halves[at / 7] << 16) as i32;
    let sizes = [("N", 49 * 49)];
    let inputs = case.inputs(&sizes, |input, _, at| word(if input == 0 { at % 49 } else { at / 49 }).into());
    case.check_targets(runnable_variants(), &[(&sizes, inputs)], &identical);
    foreign_targets().for_each(|target| drop(case.compile(target)));
}

#[test]
fn sums_of_byte_products_are_exact() {
    // Each mask keeps two neighbouring products within an `i16`: 7 bits by 8, 4 bits by 8, and 8 bits by 6 and a sign.
    let small = [(0x7f7f_7f7f, -1, 0), (0x0f0f_0f0f, -1, 0), (-1, 0x3f3f_3f3f, 0xc000_c0c0_u32 as i32)];
    let case = on_pairs(DType::I32, |nest, x, y| {
        let with = |value: Value<'_>, op, bits: i32| nest.value(value.binary(op, nest.constant(bits)).id());
        let small = small.map(|(left, right, signs)| {
            let y = with(with(y, BinaryOp::And, right), BinaryOp::Or, signs);
            with(x, BinaryOp::And, left).binary(BinaryOp::DotSmallQuads, y)
        });
        let products = small.into_iter().chain([x.binary(BinaryOp::DotQuads, y)]);
        products.flat_map(|product| [product, x + product]).chain([y + y.binary(BinaryOp::DotQuads, x)]).collect()
    });
    let bytes = [0u8, 1, 0x7f, 0x80, 0xff, 0x35, 0xc9];
    let word =
        |at: usize| i32::from_le_bytes([at, at + at / 7, at + at / 7 * 3, at + at / 7 * 5].map(|at| bytes[at % 7]));
    let sizes = [("N", 49 * 49)];
    let inputs = case.inputs(&sizes, |input, _, at| word(if input == 0 { at % 49 } else { at / 49 }).into());
    case.check_targets(runnable_variants(), &[(&sizes, inputs)], &identical);
    foreign_targets().for_each(|target| drop(case.compile(target)));
}

#[test]
fn casts_give_the_same_bits() {
    for from in DType::REAL {
        let case = on_pairs(from, |_, x, _| {
            let same_size = |to: &DType| to.size() == from.size() && ![from, *to].contains(&DType::Bool);
            let bitcasts = DType::REAL.into_iter().filter(same_size).map(|to| x.bitcast(to));
            let results = DType::REAL.into_iter().map(|to| x.cast(to)).chain(bitcasts);
            results.flat_map(|value| [value, value.cast(DType::I64)]).collect()
        });
        check_pairs(&case, from, &identical);
    }
}

#[test]
fn extremes_propagate_nan() {
    for dtype in [DType::F32, DType::F64] {
        let case = on_pairs(dtype, |nest, x, y| {
            let [one, nan] = [1.0, f64::NAN].map(|number| nest.literal(dtype, number));
            let pairs = [(x, y), (x, one), (one, x), (x, nan), (nan, x)].into_iter();
            pairs.flat_map(|(a, b)| [BinaryOp::Min, BinaryOp::Max].map(|op| a.binary(op, b))).collect()
        });
        check_pairs(&case, dtype, &same);
    }
}

#[test]
fn math_functions_reach_their_implementations() {
    for (dtype, ulp, least) in [(DType::F32, f32::EPSILON.into(), 1e-44), (DType::F64, f64::EPSILON, 1e-322)] {
        let case = on_pairs(dtype, |_, x, y| {
            let unary = UnaryOp::ALL.iter().filter(|op| op.is_transcendental()).map(|&op| x.unary(op));
            unary.chain(BinaryOp::ALL.iter().filter(|&&op| is_math(op, dtype)).map(|&op| x.binary(op, y))).collect()
        });
        let close =
            |a: Scalar, b: Scalar| (a.to::<f64>() - b.to::<f64>()).abs() <= 4.0 * ulp * b.to::<f64>().abs() + least;
        check_pairs(&case, dtype, &|a, b| same(a, b) || a.dtype().is_float() && close(a, b));
    }
}

#[test]
fn every_reduction_combines_its_lanes() {
    for dtype in DType::REAL {
        let ops = [ReduceOp::Add, ReduceOp::Mul, ReduceOp::Min, ReduceOp::Max, ReduceOp::And, ReduceOp::Or];
        let case = case(|nest| {
            let n = Int::symbol("N");
            let x = nest.read(dtype, &[3.into(), n.clone()]);
            for op in ops.into_iter().filter(|op| op.binary().takes(dtype)) {
                for lanes in [4, 24] {
                    let out = nest.written(dtype, &[3.into()]);
                    nest.over(LoopKind::Serial, 3, |row| {
                        out.store([row], op.identity(dtype));
                        nest.over(LoopKind::Vector(lanes), &n, |i| out.accumulate(op, [row], x.at([row, i])));
                    });
                }
            }
        });
        let choices = [0, 1, 7, 24, 37].map(|n| [("N", n)]);
        // Powers of two keep a product exact, and the last element is the one that a tail can lose.
        let runs = choices.each_ref().map(|sizes| {
            let element = |_, dtype: DType, index: usize| match index + 1 {
                position if position == 2 * sizes[0].1 as usize => Scalar::of(dtype, f32::NAN),
                position if dtype.is_float() => Scalar::of(dtype, [1, -2, 2, -1, 4][position * position % 7 % 5]),
                position => Scalar::of(dtype, (position as i64).wrapping_mul(0x1f3d_5b79_1357_9bdf) | 9),
            };
            (&sizes[..], case.inputs(sizes, element))
        });
        case.check_on(&runs, &same);
    }
}

#[test]
fn indices_divide_as_they_do_in_the_interpreter() {
    let case = case(|nest| {
        let (divisor, far) = (Int::symbol("D"), Int::symbol("F"));
        for kind in [LoopKind::Serial, LoopKind::Vector(8)] {
            nest.over(kind, 43, |i| {
                for dividend in [i.clone(), i - 20, i + &far, -i - &far] {
                    for divisor in [3.into(), 7.into(), 16.into(), Int::from(1_000_000_007), divisor.clone()] {
                        let results = [nest.index(&dividend / &divisor), nest.index(&dividend % &divisor)];
                        for value in results.into_iter().chain([nest.less(&dividend, &divisor)]) {
                            nest.written(value.dtype(), &[43.into()]).store([i], value);
                        }
                    }
                }
            });
        }
    });
    case.check(&[
        &[("D", 0), ("F", 0)],
        &[("D", 5), ("F", i64::MAX - 2_000_000_000)],
        &[("D", 1 << 32), ("F", 1 << 32)],
    ]);
}
