//! The shapes of loop nest that schedules are made of, against the interpreter.

use tenlift_core::DType::{self, *};
use tenlift_core::{Int, Scalar};
use tenlift_loops::LoopKind::{Interleaved, Serial, Unrolled, Vector};
use tenlift_loops::{ReduceOp, Stmt};

use crate::differential::{Case, case, parallel, same};

fn symbols<const N: usize>(names: [&str; N]) -> [Int; N] {
    names.map(Int::symbol)
}

/// A matrix product in panels of `lanes` columns and tiles of six rows.
pub fn matmul(dtype: DType, lanes: u32, [m, n, k]: [Int; 3]) -> Case {
    case(|nest| {
        let width = Int::from(i64::from(lanes));
        let a = nest.read(dtype, &[m.clone(), k.clone()]);
        let b = nest.read(dtype, &[n.ceil_div(&width), k.clone(), width.clone()]);
        let (bias, out) = (nest.read(dtype, std::slice::from_ref(&n)), nest.written(dtype, &[m.clone(), n.clone()]));
        nest.over(parallel(1), n.ceil_div(&width), |panel| {
            nest.over(Serial, m.ceil_div(12), |block| {
                nest.between(Interleaved(6), block * 12, m.minimum(block * 12 + 12), |row| {
                    nest.over(Vector(lanes), width.minimum(&n - panel * &width), |lane| {
                        let (sum, column) =
                            (nest.variable_holding("sum", nest.literal(dtype, 0)), panel * &width + lane);
                        nest.over(Unrolled(4), &k, |step| {
                            sum.accumulate(ReduceOp::Add, [0; 0], a.at([row, step]) * b.at([panel, step, lane]));
                        });
                        out.store([row, &column], (sum.get() + bias.at([&column])).max(0));
                    });
                });
            });
        });
    })
}

#[test]
fn tiled_products_have_every_kind_of_tail() {
    for (dtype, lanes) in [(F32, 16), (F64, 8), (F64, 12), (I32, 24)] {
        let choices = [(13, 35, 9), (17, 16, 4), (3, 9, 1), (8, 47, 0), (0, 5, 3), (6, 0, 2)];
        let choices = choices.map(|(m, n, k)| [("M", m), ("N", n), ("K", k)]);
        matmul(dtype, lanes, symbols(["M", "N", "K"])).check(&choices.each_ref().map(|sizes| &sizes[..]));
        matmul(dtype, lanes, [20, 43, 7].map(Int::from)).check(&[&[]]);
    }
}

#[test]
fn rows_keep_locals_in_scratch_memory() {
    let case = case(|nest| {
        let [rows, n] = symbols(["R", "N"]);
        let shape = [rows.clone(), n.clone()];
        let (x, out) = (nest.read(F32, &shape), nest.written(F32, &shape));
        let scale = nest.local("scale", F32, std::slice::from_ref(&n));
        let offset = nest.variable_holding("offset", nest.index(&n).cast(F32));
        nest.over(Vector(8), &n, |i| scale.store([i], nest.index(i % 3).cast(F32)));
        nest.over(Serial, 2, |pass| {
            nest.between(parallel(2), pass, &rows, |row| {
                let shifted = nest.local("shifted", F32, std::slice::from_ref(&n));
                let most = nest.variable_holding("most", nest.constant(f32::NEG_INFINITY));
                nest.over(Vector(32), &n, |i| most.accumulate(ReduceOp::Max, [0; 0], x.at([row, i])));
                let sum = nest.variable_holding("sum", offset.get().cast(F64));
                nest.over(Vector(32), &n, |i| {
                    shifted.store([i], (x.at([row, i]) - most.get()) * scale.at([i]));
                    sum.accumulate(ReduceOp::Add, [0; 0], shifted.at([i]).cast(F64));
                });
                nest.over(Vector(32), &n, |i| out.store([row, i], shifted.at([i]) * sum.get().cast(F32) + pass));
            });
        });
    });
    case.check(&[&[("R", 5), ("N", 77)], &[("R", 1), ("N", 32)], &[("R", 2), ("N", 3)], &[("R", 2), ("N", 0)]]);
}

#[test]
fn squares_are_transposed() {
    for dtype in [F32, F64, U8, BF16, Bool] {
        for [m, n] in [symbols(["M", "N"]), [19, 29].map(Int::from)] {
            let case = case(|nest| {
                let x = nest.read(dtype, &[m.clone(), n.clone()]);
                let [loaded, stored] = [(); 2].map(|()| nest.written(dtype, &[n.clone(), m.clone()]));
                nest.over(Interleaved(8), &n, |j| nest.over(Vector(16), &m, |i| loaded.store([j, i], x.at([i, j]))));
                nest.over(Vector(8), &n, |j| nest.over(Interleaved(16), &m, |i| stored.store([j, i], x.at([i, j]))));
            });
            case.check(&[&[("M", 19), ("N", 29)], &[("M", 32), ("N", 8)]]);
        }
    }
}

#[test]
fn channels_are_woven_together_and_apart() {
    for dtype in [F32, F64, U8] {
        for channels in 2..=5 {
            let case = case(|nest| {
                let (n, count) = (Int::symbol("N"), Int::from(i64::from(channels)));
                let (planar, packed) = ([count.clone(), n.clone()], [n.clone(), count.clone()]);
                let (planes, pixels) = (nest.read(dtype, &planar), nest.read(dtype, &packed));
                let (woven, apart) = (nest.written(dtype, &packed), nest.written(dtype, &planar));
                nest.over(Vector(16), &n, |i| {
                    nest.over(Interleaved(channels), &count, |channel| {
                        woven.store([i, channel], planes.at([channel, i]));
                        apart.store([channel, i], pixels.at([i, channel]));
                    });
                });
            });
            case.check(&[&[("N", 27)], &[("N", 16)]]);
        }
    }
}

#[test]
fn a_transpose_loads_no_padding() {
    let case = case(|nest| {
        let (n, shape) = (Int::symbol("N"), [8, 8].map(Int::from));
        let (x, shifted) = (nest.read(F32, &shape), nest.written(F32, &shape));
        nest.over(Interleaved(8), 8, |j| {
            nest.over(Vector(8), 8, |i| shifted.store([j, i], -nest.less(0, j).branch(x.at([i, &(j - 1)]), 1)));
        });
        let (rows, padded) = (nest.read(F32, &[n.clone(), 16.into()]), nest.written(F32, &[16.into(), 24.into()]));
        nest.over(Interleaved(8), 16, |j| {
            nest.over(Vector(8), 24, |i| padded.store([j, i], nest.less(i, &n).branch(rows.at([i, j]), 0)));
        });
    });
    case.check(&[&[("N", 11)], &[("N", 24)], &[("N", 0)]]);
}

#[test]
fn strided_accesses_touch_nothing_beyond_their_ends() {
    for dtype in [F32, I64, I16, U8, I8] {
        for n in [Int::symbol("N"), 21.into()] {
            let case = case(|nest| {
                for stride in [-3, -1, 2, 3, 4, 5, 100].map(Int::from).into_iter().chain([Int::symbol("S")]) {
                    let shape = std::slice::from_ref(&n);
                    let (x, dense, strided) =
                        (nest.read(dtype, shape), nest.written(dtype, shape), nest.written(dtype, shape));
                    [x, strided]
                        .into_iter()
                        .for_each(|array| nest.change(array, |buffer| buffer.strides = vec![stride.clone()]));
                    nest.over(Vector(16), &n, |i| [dense, strided].iter().for_each(|out| out.store([i], x.at([i]))));
                }
            });
            case.check(&[&[("N", 21), ("S", 7)], &[("N", 16), ("S", -2)], &[("N", 1), ("S", 1)]]);
        }
    }
}

#[test]
fn arrays_stay_in_registers_or_fall_back_to_memory() {
    for (dtype, columns) in [(F32, 16), (F64, 13), (I8, 5)] {
        for rows in [Unrolled(3), Interleaved(3), Serial] {
            let case = case(|nest| {
                let (k, shape) = (Int::symbol("K"), [3, columns].map(Int::from));
                let (x, out) = (nest.read(dtype, &[k.clone(), columns.into()]), nest.written(dtype, &shape));
                let tile = nest.local("tile", dtype, &shape);
                nest.change(tile, |buffer| buffer.in_registers = true);
                nest.over(Unrolled(3), 3, |i| nest.over(Unrolled(16), columns, |j| tile.store([i, j], i + j)));
                nest.over(Serial, &k, |step| {
                    nest.over(rows.clone(), 3, |i| {
                        nest.over(Vector(16), columns, |j| tile.accumulate(ReduceOp::Add, [i, j], x.at([step, j]) * i));
                    });
                });
                nest.over(Unrolled(3), 3, |i| nest.over(Unrolled(16), columns, |j| out.store([i, j], tile.at([i, j]))));
            });
            case.check(&[&[("K", 5)], &[("K", 0)]]);
            let in_registers = case.compile(&crate::harness::runnable_targets()[0].1).shared_scratch.is(0);
            assert_eq!(in_registers, columns == 16 && rows != Serial);
        }
    }
}

#[test]
fn only_lanes_that_run_raise_faults() {
    for kind in [Serial, Vector(16), Interleaved(3)] {
        let case = case(|nest| {
            let [n, limit] = symbols(["N", "L"]);
            let shape = std::slice::from_ref(&n);
            let (keep, ids, divisors) = (nest.read(Bool, shape), nest.read(I32, shape), nest.read(I32, shape));
            let (table, out) = (nest.read(I32, std::slice::from_ref(&limit)), nest.written(I32, shape));
            nest.over(kind.clone(), &n, |i| {
                let element = table.at([ids.at([i]).checked_index(&limit, "id")]);
                let first = table.at([ids.at([0]).checked_index(&limit, "first id")]);
                let value = keep.at([i]).branch(element / divisors.at([i]).non_zero("divisor"), -1);
                out.store([i], nest.less(i, 30).branch(value, first));
            });
        });
        let sizes = [("N", 19), ("L", 4)];
        // Which input is spoilt and with what, where, and whether that element is kept.
        let spoilt = [(1, 4, 18, true), (1, -1, 2, true), (2, 0, 17, true), (1, 1 << 30, 0, false), (2, 0, 9, false)];
        let runs = spoilt.map(|(input, value, position, kept)| {
            let element = |which, dtype, index| match which {
                0 => Scalar::from(index != position || kept),
                _ if (which, index) == (input, position) => Scalar::of(dtype, value),
                _ => Scalar::of(dtype, index as i32 % 3 + 1),
            };
            (&sizes[..], case.inputs(&sizes, element))
        });
        case.check_on(&runs, &same);
    }
}

#[test]
fn an_empty_loop_loads_nothing_ahead_of_itself() {
    let case = case(|nest| {
        let n = Int::symbol("N");
        let shape = std::slice::from_ref(&n);
        let (x, out) = (nest.read(F32, shape), nest.written(F32, shape));
        nest.over(Vector(8), &n, |i| {
            nest.statement(Stmt::Prefetch(x.id(), [i + 4096].into_iter().collect()));
            out.store([i], x.at([i]) * x.at([0]));
        });
        nest.between(Vector(8), 1, &n, |i| out.accumulate(ReduceOp::Add, [0], x.at([i])));
    });
    case.check(&[&[("N", 0)], &[("N", 1)], &[("N", 11)]]);
}

#[test]
fn a_bound_from_data_is_read_once() {
    let case = case(|nest| {
        let shape = [Int::from(6)];
        let (x, out) = (nest.read(I64, &shape), nest.written(I64, &shape));
        let limit = nest.variable_holding("limit", nest.constant(6i64));
        let bound = limit.get().unchecked_index();
        nest.over(Unrolled(4), &bound, |i| {
            limit.set(limit.get() - 2);
            out.store([i], nest.index((&bound - i) / 3));
            // Once this is empty, its load is out of range.
            nest.between(Vector(8), i, &bound, |_| out.accumulate(ReduceOp::Add, [i], x.at([&bound])));
        });
    });
    case.check(&[&[]]);
}

#[test]
fn host_calls_see_locals_and_parameters() {
    let case = case(|nest| {
        let shape = [Int::from(5)];
        let (x, out) = (nest.read(I16, &shape), nest.written(I16, &shape));
        let local = nest.local("local", I16, &shape);
        nest.change(local, |buffer| buffer.in_registers = true);
        nest.call(7, &[x], &[local]);
        nest.over(Unrolled(2), 3, |_| {
            nest.over(Vector(8), 5, |i| local.store([i], local.at([i]) * 3));
            nest.call(7, &[local], &[out]);
        });
    });
    case.check(&[&[]]);
}

#[test]
fn long_and_deep_expressions_compile() {
    let case = case(|nest| {
        let (x, out) = (nest.read(I32, &[9.into()]), nest.written(I32, &[9.into()]));
        nest.over(Vector(8), 9, |i| {
            let chain = (0..5_000).fold(x.at([i]), |value, step| value + (value ^ step));
            let branches = (0..300).fold(chain, |rest, step| x.at([step % 9]).gt(step / 9 + 3).branch(x.at([i]), rest));
            // Each step uses the one before both on a side of a branch and after it.
            let doubled = (0..60).fold(branches, |value, step| nest.less(i, step % 8).branch(value, 1) + value * 2);
            out.store([i], doubled);
        });
    });
    case.check(&[&[]]);
}
