//! Small cases of the faults that random graphs have found.

use crate::support::{assert_matches_interpreter, model, random_inputs, views};

fn agrees(text: &str, sizes: &[(&str, usize)]) {
    let model = model(text);
    assert_matches_interpreter(&model, &views(&random_inputs(&model, sizes)));
}

#[test]
fn a_long_sum_between_two_contractions_keeps_a_total_for_each_row() {
    let text = "graph f(%q: f32[M, K], %k: f32[N, K], %v: f32[N, K]) { %y = attention(%q, %k, %v)\n return %y }";
    agrees(text, &[("M", 30), ("N", 31), ("K", 20)]);
}
