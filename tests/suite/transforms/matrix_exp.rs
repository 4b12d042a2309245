//! `matrix_exp` against closed forms. The Python tests compare it with SciPy.

use super::*;

fn exponential(dtype: DType, shape: &[usize], elements: &[f64]) -> Vec<f64> {
    let input = Tensor::from_fn(dtype, shape, |at| elements[at].into()).unwrap();
    run(&single(&format!("%a: {dtype}{shape:?}"), "matrix_exp(%a)"), &[input]).concat()
}

#[test]
fn each_matrix_of_a_batch_has_its_own_scale() {
    let angles = [0.0, 1e-8, 1e-3, 0.5, 1.375, 3.0, 17.0, 100.0];
    let generators = angles.map(|angle: f64| [0.0, -angle, angle, 0.0]).concat();
    let rotations = angles.map(|angle| [angle.cos(), -angle.sin(), angle.sin(), angle.cos()]).concat();
    assert_close(&exponential(DType::F64, &[8, 2, 2], &generators), &rotations, 5e-14, "f64");
    assert_close(&exponential(DType::F32, &[8, 2, 2], &generators), &rotations, 2e-5, "f32");
}

#[test]
fn extreme_matrices_stay_in_their_place() {
    let batch =
        [[f64::NAN, 1.0, 1.0, 1.0], [-1e30, 0.0, 0.0, -1e30], [1.0, 1e8, 0.0, -1.0], [f64::INFINITY, 0.0, 0.0, 0.0]];
    let found = exponential(DType::F32, &[4, 2, 2], &batch.concat());
    assert!(found[..4].iter().all(|number| number.is_nan()) && !found[12].is_finite(), "{found:?}");
    assert_eq!(found[4..8], [0.0; 4]);
    assert_close(
        &exponential(DType::F64, &[2, 2], &[1.0, 1e8, 0.0, -1.0]),
        &[1f64.exp(), 1e8 * 1f64.sinh(), 0.0, (-1f64).exp()],
        1e-12,
        "",
    );
    assert_close(
        &found[8..12],
        &[1f64.exp(), 1e8 * 1f64.sinh(), 0.0, (-1f64).exp()],
        1e-3,
        "a large element off the diagonal",
    );
}

#[test]
fn small_shapes() {
    assert_close(&exponential(DType::F64, &[2, 1, 1], &[0.0, 1.0]), &[1.0, 1f64.exp()], f64::EPSILON, "size 1");
    assert_eq!(exponential(DType::F32, &[3, 0, 0], &[]), [0.0; 0]);
    assert_eq!(exponential(DType::F16, &[0, 2, 2], &[]), [0.0; 0]);
    assert!(message(try_parse("graph g(%a: f32[2, 3]) { %y = matrix_exp(%a) return %y }")).ends_with("must be square"));
}

#[test]
fn derivatives_hold_to_third_order_in_any_order_with_vmap() {
    let graph = single("%a: f64[2, 2]", "matrix_exp(%a)");
    check_derivatives(&graph, 3);
    check_vmap(&whole::vjp(&graph, &[], &[]).unwrap());
    let map = |graph: &Graph| whole::vmap(graph, &[Some(-1)], &[Some(1)], 2).unwrap();
    check_derivatives(&map(&map(&graph)), 2);
}

#[test]
fn the_gradient_is_linear_in_a_cotangent_of_any_size() {
    let reverse = whole::vjp(&single("%a: f32[2, 2]", "matrix_exp(%a)"), &[], &[]).unwrap();
    let at = |scale: f32| {
        let inputs = [[0.5, -3.0, 2.0, 1.0], [1.0, 2.0, -1.0, 0.5].map(|element| element * scale)];
        let gradient = numbers(&reverse, &inputs.map(|input| Tensor::from_slice(&[2, 2], &input).unwrap())).concat();
        gradient.into_iter().map(|element| element / f64::from(scale)).collect::<Vec<_>>()
    };
    assert_close(&at(1e30), &at(1.0), 2e-6, "large");
    assert_close(&at(1e-30), &at(1.0), 2e-6, "tiny");
}
