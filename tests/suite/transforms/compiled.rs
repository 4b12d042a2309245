//! Transformed graphs as machine code, and the examples of the docs.

#[path = "../../../docs/examples/per_sample_gradients.rs"]
mod per_sample_gradients;
#[path = "../../../docs/examples/train_classifier.rs"]
mod train_classifier;

use tenlift::{Model, Options, transform};

use super::*;
use crate::support;

#[test]
fn the_examples_run() -> Result<()> {
    train_classifier::main()?;
    per_sample_gradients::main()
}

#[test]
fn the_gradient_of_gather_adds_thousands_of_halves_within_one_ulp() -> Result<()> {
    const REPEATS: usize = 5000;
    for dtype in [DType::F16, DType::BF16] {
        let graph = single(&format!("%x: {dtype}[2, 3], %i: i64[2, {REPEATS}]"), "gather(%x, %i, batch_dims=1)");
        let indices = Tensor::from_fn(DType::I64, &[2, REPEATS], |at| ((at / REPEATS + 1) as i64).into())?;
        let cotangent = Tensor::from_fn(dtype, &[2, REPEATS], |at| (1.0 / 6.0 + (at % 7) as f64 / 50.0).into())?;
        let sums: Vec<f64> = cotangent.to_vec::<f64>().chunks(REPEATS).map(|row| row.iter().sum()).collect();
        let inputs = [support::random(dtype, &[2, 3], 0), indices, cotangent];
        for isa in support::tiers() {
            let program = Model::from(transform::vjp(&graph, &[], &[])?).compile(&Options::new().isa(isa))?;
            let found = program.call(&support::views(&inputs))?.remove(0);
            for (found, exact) in found.scalars().zip([0.0, sums[0], 0.0, 0.0, 0.0, sums[1]]) {
                let ulp = Scalar::from_bits(dtype, found.bits() + 1).to::<f64>() - found.to::<f64>();
                assert!((found.to::<f64>() - exact).abs() <= ulp, "{dtype}: {found} for {exact}");
            }
        }
    }
    Ok(())
}

#[test]
fn transformed_graphs_compile() -> Result<()> {
    let exponential = single("%a: f32[4, 4]", "matrix_exp(%a)");
    let network = parse(
        "graph network(%x: f32[1, 2, 9, 9], %w: f32[4, 2, 3, 3], %v: f32[3, 16]) {
          %c = convolution(%x, %w, stride=2, padding=1)
          %r = relu(%c)
          %p = max_pool(%r, window=[2, 2])
          %f = reshape(%p, shape=[16])
          %n = layer_norm(%f)
          %l = linear(%n, %v)
          %y = logsumexp(%l)
          return %y
        }",
    );
    let graphs = [
        transform::vmap(&exponential, &[Some(0)], &[Some(0)], Int::symbol("B"))?,
        transform::vmap(&transform::vjp(&exponential, &[], &[])?, &[Some(0)], &[Some(0)], Int::symbol("B"))?,
        transform::vmap(
            &transform::value_and_grad(&network, &[])?,
            &[Some(0), None, None],
            &[Some(0)],
            Int::symbol("B"),
        )?,
        transform::vmap(&parse(super::control::LOOPING), &[Some(0)], &[Some(0)], Int::symbol("B"))?,
    ];
    for model in graphs.map(Model::from) {
        support::assert_matches_interpreter(&model, &support::views(&support::random_inputs(&model, &[("B", 11)])));
    }
    Ok(())
}
