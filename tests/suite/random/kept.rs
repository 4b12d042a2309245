//! Small cases of the faults that random graphs have found.

use tenlift::View;

use crate::support::{assert_matches_interpreter, compile, model, random_inputs, views};

fn agrees(text: &str, sizes: &[(&str, usize)]) {
    let model = model(text);
    assert_matches_interpreter(&model, &views(&random_inputs(&model, sizes)));
}

#[test]
fn a_long_sum_between_two_contractions_keeps_a_total_for_each_row() {
    let text = "graph f(%q: f32[M, K], %k: f32[N, K], %v: f32[N, K]) { %y = attention(%q, %k, %v)\n return %y }";
    agrees(text, &[("M", 30), ("N", 31), ("K", 20)]);
}

#[test]
fn a_size_that_must_be_one_is_broadcast() {
    let text = "graph f(%x: f32[A, B], %y: f32[A, A], %z: f32[1, 10]) {
        %product = multiply(%x, %y)
        %joined = concat([%product, %z], axis=1)
        %stacked = concat([%product, %z], axis=0)
        return %joined, %stacked
    }";
    agrees(text, &[("A", 1), ("B", 10)]);
    let text = "graph f(%x: f32[2, 1], %keep: bool[2, A], %y: f32[A, B], %w: f32[3]) {
        %chosen = where(%keep, %x, %y)
        %z = matmul(%chosen, %w)
        return %z
    }";
    agrees(text, &[("A", 1), ("B", 3)]);
}

#[test]
fn squeezing_every_axis_refuses_a_symbolic_one() {
    let text = "graph f(%x: f32[N, 1]) { %y = squeeze(%x) return %y }";
    agrees(text, &[("N", 0)]);
    agrees(text, &[("N", 2)]);
    let error = compile(text).call(&[View::new(&[1, 1], &[0f32]).unwrap()]).unwrap_err();
    assert!(error.message().contains("`squeeze` needs its axes named"), "{error}");
}

#[test]
fn rows_that_no_constant_bounds_keep_their_own_totals() {
    let text = "graph f(%x: f32[B, 17, 9], %k: f32[1, N, 9], %v: f32[1, N, 8]) {
        %q = slice(%x, axis=0, stop=-2, step=-2)
        %y = attention(%q, %k, %v)
        return %y
    }";
    agrees(text, &[("B", 2), ("N", 15)]);
}

#[test]
fn an_axis_that_keeps_its_size_keeps_its_infinities() {
    let program = compile(r#"graph f(%x: f32[N]) { %y = resize(%x, [3], mode="linear") return %y }"#);
    let resized = |x: &[f32]| program.call(&[View::new(&[x.len()], x).unwrap()]).unwrap()[0].to_vec::<f32>();
    assert_eq!(resized(&[1.0, f32::INFINITY, 2.0]), [1.0, f32::INFINITY, 2.0]);
    assert_eq!(resized(&[1.0, 2.0]), [1.0, 1.5, 2.0]);
}
