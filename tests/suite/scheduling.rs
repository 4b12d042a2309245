//! Each scheduling primitive: what it does, as `docs/scheduling.md` shows, and what it refuses.

use std::fmt::Write;

use tenlift::loops::{Array, NO_AXES, Reducer, Schedule, Scope, Tail};
use tenlift::{DType, ErrorKind, Int, Options};

use crate::support::{random, repository, views};

#[expect(dead_code, reason = "its `main` only takes times")]
#[path = "../../docs/examples/matmul_by_hand.rs"]
mod matmul_by_hand;

/// The plain loops of `write`, given an input `x` whose axes have these names or sizes.
fn nest(shape: &[&str], write: impl for<'s> FnOnce(&'s Scope, Array<'s>) -> Array<'s>) -> Schedule {
    let scope = Scope::new("f");
    let shape = shape.iter().map(|size| size.parse::<i64>().map_or(Int::symbol(size), Int::from));
    let result = write(&scope, scope.placeholder("x", DType::F32, shape));
    scope.finish(&[result]).unwrap().schedule().unwrap()
}

fn double(shape: &[&str]) -> Schedule {
    nest(shape, |s, x| s.compute("y", x.shape(), |i| x.at(i) * 2.0))
}

fn sum(size: &str) -> Schedule {
    nest(&[size], |s, x| s.reduce("y", NO_AXES, Reducer::Sum, x.shape(), |_, k| x.at(k)))
}

fn row_sums() -> Schedule {
    nest(&["M", "N"], |s, x| s.reduce("y", &x.shape()[..1], Reducer::Sum, &x.shape()[1..], |i, k| x.at([i[0], k[0]])))
}

/// `x` times its own transpose.
fn gram() -> Schedule {
    nest(&["6", "N"], |s, x| {
        s.reduce("y", [6, 6], Reducer::Sum, &x.shape()[1..], |i, k| x.at([i[0], k[0]]) * x.at([i[1], k[0]]))
    })
}

/// Two stages over the first 6 of 8 elements.
fn first_six() -> Schedule {
    nest(&["8"], |s, x| {
        let t = s.compute("t", [6], |i| x.at(i).exp());
        s.compute("y", [6], |i| t.at(i) + 1.0)
    })
}

/// Two stages, of which the second reads the first at its own index and `offset` further on.
fn chain(offset: i64) -> Schedule {
    nest(&["N"], |s, x| {
        let t = s.compute("t", x.shape(), |i| x.at(i).exp());
        s.compute("y", [&x.shape()[0] - offset], |i| {
            if offset == 0 { t.at(i) + 1.0 } else { t.at(i) + t.at([i[0] + offset]) }
        })
    })
}

fn reversed() -> Schedule {
    nest(&["N"], |s, x| {
        let t = s.compute("t", x.shape(), |i| x.at(i).exp());
        s.compute("y", x.shape(), |i| t.at([s.size(&x.shape()[0] - 1) - i[0]]))
    })
}

/// A reduction whose order matters.
fn horner() -> Schedule {
    nest(&["M", "N"], |s, x| {
        s.fold("y", NO_AXES, x.shape(), &[s.scalar(0.0f32)], |y, _, k| vec![y[0] * 0.5 + x.at(k)])[0]
    })
}

/// Applies all the steps but the last, and gives that.
fn prepare<'a>(s: &mut Schedule, steps: &'a str) -> &'a str {
    let (earlier, last) = steps.rsplit_once("; ").unwrap_or(("", steps));
    earlier.split_terminator("; ").for_each(|step| s.apply(step).unwrap());
    last
}

/// The statements of the kernel.
fn body(s: &Schedule) -> String {
    s.to_string()
        .lines()
        .filter_map(|line| line.strip_prefix("  "))
        .fold(String::new(), |text, line| text + line + "\n")
}

#[test]
fn the_manual_shows_what_each_primitive_does() {
    let unused = nest(&["N"], |s, x| {
        s.compute("t", x.shape(), |i| x.at(i).exp());
        s.compute("y", x.shape(), |i| x.at(i) * 2.0)
    });
    let transposed = nest(&["N", "8"], |s, x| s.compute("y", x.shape().into_iter().rev(), |i| x.at([i[1], i[0]])));
    let cases = [
        (double(&["N"]), "split(i, 8)"),
        (double(&["N"]), "split(i, 8, mask)"),
        (double(&["N"]), "split(i, 8, peel)"),
        (double(&["100"]), "slice_head(i, 4)"),
        (double(&["100"]), "slice_tail(i, 4)"),
        (double(&["100"]), "slice(i, 4, 96)"),
        (double(&["N"]), "specialize(i, N, 2)"),
        (gram(), "pack(y, right, i, k, j)"),
        (first_six(), "split(i, 4); widen(i_inner)"),
        (double(&["N"]), "prefetch(i, x, i + 64)"),
        (sum("4096"), "split(k, 1024); subtotal(k_inner)"),
        (double(&["64", "64"]), "tile(i, j, 4, 16)"),
        (double(&["M", "N"]), "reorder(j, i)"),
        (chain(0), "fuse(i, i_2)"),
        (row_sums(), "distribute(i)"),
        (double(&["M", "8"]), "flatten(i, j)"),
        (double(&["N"]), "unroll(i, 4)"),
        (row_sums(), "interleave(i, 4)"),
        (row_sums(), "vectorize(k, 8)"),
        (row_sums(), "parallelize(i)"),
        (chain(1), "inline(t)"),
        (chain(1), "compute_at(t, i_2)"),
        (transposed, "cache_read(x, i)"),
        (row_sums(), "cache_write(y, i)"),
        (chain(0), "fuse(i, i_2); shrink(t)"),
        (sum("4096"), "split(k, 1024); rfactor(k_outer)"),
        (chain(1), "compute_at(t, i_2); unroll(i, 2); keep_in_registers(t)"),
        (unused, "remove_dead_stores(t)"),
        (double(&["M", "8"]), "flatten(i, j); split(i_j, 8); simplify(i_j_outer)"),
    ];
    let manual = std::fs::read_to_string(repository("docs/scheduling.md")).unwrap();
    let mut missing = String::new();
    for (mut schedule, steps) in cases {
        let step = prepare(&mut schedule, steps);
        let before = body(&schedule);
        schedule.apply(step).unwrap();
        assert_eq!(schedule.steps().last().unwrap(), step);
        let shown = format!("```text\n{before}\n# {step}\n{}```\n", body(&schedule));
        missing += if manual.contains(&shown) { "" } else { &shown };
    }
    assert!(missing.is_empty(), "docs/scheduling.md lacks:\n{missing}");
}

#[test]
fn each_primitive_refuses_with_a_reason_and_changes_nothing() {
    let mut refusals = String::new();
    for (mut schedule, steps) in [
        (double(&["N"]), "split(i, 0)"),
        (double(&["N"]), "parallelize(i); split(i, 64)"),
        (double(&["N"]), "slice_head(i, 0)"),
        (double(&["N"]), "slice_tail(i, 1000000000)"),
        (horner(), "tile(k0, k1, 4, 4)"),
        (horner(), "reorder(k1, k0)"),
        (row_sums(), "reorder(k, i)"),
        (double(&["N"]), "split(i, 8); reorder(i_inner, i_outer)"),
        (reversed(), "fuse(i, i_2)"),
        (chain(1), "fuse(i, i_2)"),
        (double(&["N"]), "distribute(i)"),
        (horner(), "slice_head(k1, 4); distribute(k0)"),
        (double(&["N"]), "split(i, 8); flatten(i_outer, i_inner)"),
        (double(&["M", "N"]), "unroll(i, 64); unroll(j, 64)"),
        (sum("N"), "interleave(k, 4)"),
        (horner(), "vectorize(k1, 8)"),
        (double(&["M", "N"]), "vectorize(i, 8); vectorize(j, 8)"),
        (double(&["N"]), "vectorize(i, 600)"),
        (sum("N"), "parallelize(k)"),
        (double(&["M", "N"]), "parallelize(i); parallelize(j)"),
        (chain(0), "inline(y)"),
        (chain(0), "split(i, 4); inline(t)"),
        (chain(0), "slice_head(i_2, 4); compute_at(t, i_2)"),
        (row_sums(), "cache_read(y, i)"),
        (row_sums(), "cache_write(x, i)"),
        (reversed(), "shrink(t)"),
        (horner(), "shrink(total)"),
        (horner(), "rfactor(k0)"),
        (row_sums(), "distribute(i); rfactor(i_2)"),
        (chain(0), "keep_in_registers(t)"),
        (chain(1), "compute_at(t, i_2); keep_in_registers(t)"),
        (chain(0), "remove_dead_stores(t)"),
        (double(&["M", "N"]), "slice(j, i)"),
        (double(&["N"]), "split(i, N + 1)"),
        (row_sums(), "pack(y, left, i, k)"),
        (gram(), "pack(y, right, i, k)"),
        (first_six(), "split(i_2, 4); widen(i_2_inner)"),
        (double(&["N"]), "split(i, 8); widen(i_inner)"),
        (horner(), "subtotal(k1)"),
        (double(&["M", "N"]), "specialize(j, 7, 2)"),
        (double(&["M", "N"]), "prefetch(i, x, i, j)"),
    ] {
        let step = prepare(&mut schedule, steps);
        let before = (schedule.to_string(), schedule.steps().len());
        let refusal = schedule.apply(step).expect_err(step);
        assert_eq!((refusal.kind(), (schedule.to_string(), schedule.steps().len())), (ErrorKind::Schedule, before));
        writeln!(refusals, "{refusal}").unwrap();
    }
    let mut schedule = double(&["N"]);
    let stale = schedule.find_loop("i").unwrap();
    schedule.split(stale, 8, Tail::Short).unwrap();
    writeln!(refusals, "{}", schedule.simplify(stale).unwrap_err()).unwrap();
    insta::assert_snapshot!(refusals);
}

#[test]
fn the_example_s_schedule_is_right_and_is_the_one_in_the_manual() {
    for size in [7, 50] {
        let schedule = matmul_by_hand::by_hand(&matmul_by_hand::matmul(size).unwrap()).unwrap();
        let inputs = [1, 2].map(|seed| random(DType::F32, &[size, size], seed));
        let check = schedule.compile(&Options::new().threads(2)).unwrap().check(&views(&inputs)).unwrap();
        assert!(check.difference.is_none(), "{check:?}");
    }
    let text = matmul_by_hand::by_hand(&matmul_by_hand::matmul(1024).unwrap()).unwrap().to_string();
    assert!(std::fs::read_to_string(repository("docs/scheduling.md")).unwrap().contains(&text), "{text}");
}

/// A last block that overlapped the one before would start at an odd iteration, where the pattern of `i // 2` is another.
#[test]
fn a_vector_loop_that_divides_its_variable_in_a_local_keeps_its_blocks_aligned() {
    let mut schedule = nest(&["N"], |s, x| {
        let t = s.compute("t", [x.shape()[0].clone(), 2.into()], |i| x.at([i[0]]) + i[1].cast(DType::F32));
        s.compute("y", x.shape(), |i| t.at([i[0], i[0] % 2]))
    });
    schedule.apply("compute_at(t, i_2), vectorize(i_2, 8)").unwrap();
    let program = schedule.compile(&Options::new()).unwrap();
    for size in 9..20 {
        let check = program.check(&[random(DType::F32, &[size], 0).view()]).unwrap();
        assert!(check.difference.is_none(), "{check:?}");
    }
}
