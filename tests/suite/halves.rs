//! Sums of products of `bf16`s, which some processors take two terms at a time. Elsewhere these are ordinary products.

use tenlift::{DType, Format, Model, Options, Program, Stage, Tensor};
use tenlift_core::Target;

use crate::support::{assert_matches_interpreter, model, random_inputs, views, with_weights};

/// The number of guards that this processor's code for `model` tests, which is `expected` if it has the instruction.
#[track_caller]
fn assert_guards(model: &Model, expected: usize) {
    let dump = Program::new(model, &Options::new()).unwrap().dump(&[Stage::Fused], Format::Text, None).unwrap();
    let dots_halves = Target::host(tenlift_core::Tier::Avx512).dots_halves && std::env::var("TENLIFT_ISA").is_err();
    assert_eq!(dump.matches("dot_normal_halves").count(), if dots_halves { expected } else { 0 }, "{dump}");
}

#[test]
fn products_take_two_terms_at_a_time() {
    let cases = [
        ("%a: bf16[130, 259], %b: bf16[259, 141]", "%y = matmul(%a, %b)", 1),
        ("%a: bf16[2, 130, 258], %b: bf16[2, 258, 128]", "%y = matmul(%a, %b)", 1),
        ("%a: bf16[N, 261]", "%v = weight f32[261, 140]\n%w = astype(%v, dtype=bf16)\n%y = matmul(%a, %w)", 1),
        (
            "%a: bf16[1, 31, 13, 14]",
            "%v = weight f32[130, 31, 3, 3]\n%w = astype(%v, dtype=bf16)\n%y = convolution(%a, %w, padding=1)",
            1,
        ),
        (
            "%a: bf16[130, 260], %b: bf16[260, 129], %c: bf16[260, 129]",
            "%p = matmul(%a, %b)\n%q = matmul(%a, %c)\n%y = multiply(%p, %q)",
            2,
        ),
        // These have too few terms, too few uses of each element, and an operand that is not all `bf16`s.
        ("%a: bf16[130, 200], %b: bf16[200, 141]", "%y = matmul(%a, %b)", 0),
        ("%a: bf16[5, 300], %b: bf16[300, 141]", "%y = matmul(%a, %b)", 0),
        ("%a: f32[130, 300], %b: bf16[300, 141]", "%y = matmul(%a, %b)", 0),
    ];
    for (inputs, body, guards) in cases {
        let model = model(&with_weights(&format!("graph g({inputs}) {{\n{body}\nreturn %y\n}}")));
        let sizes: &[_] = if inputs.contains('N') { &[("N", 11)] } else { &[] };
        assert_matches_interpreter(&model, &views(&random_inputs(&model, sizes)));
        assert_guards(&model, guards);
    }
}

#[test]
fn tiny_factors_and_sums_are_not_taken_for_zero() {
    let model = model("graph g(%a: bf16[128, 258], %b: bf16[258, 128]) {\n%y = matmul(%a, %b)\nreturn %y\n}");
    assert_guards(&model, 1);
    let program = model.compile(&Options::new()).unwrap();
    let power = |exponent| 2f64.powi(exponent);
    // Each pair is the only terms of the last result: a subnormal factor on either side, a subnormal product, and
    // normal products that cancel to a subnormal sum. The last is far from all that.
    let cases = [
        [(power(-130), power(100)), (0.0, 0.0)],
        [(0.0, 0.0), (power(100), -power(-133))],
        [(power(-65), power(-65)), (0.0, 0.0)],
        [(power(-62) + power(-69), power(-62)), (power(-62), -power(-62))],
        [(3.0, 5.0), (-7.0, 2.0)],
    ];
    for terms in cases {
        for first in [0, 255] {
            let term = |at: usize| terms.get(at.wrapping_sub(first)).copied().unwrap_or_default();
            let a = |at: usize| if at / 258 == 127 { term(at % 258).0 } else { 0.0 }.into();
            let b = |at: usize| if at % 128 == 127 { term(at / 128).1 } else { 0.0 }.into();
            let a = Tensor::from_fn(DType::BF16, &[128, 258], a).unwrap();
            let b = Tensor::from_fn(DType::BF16, &[258, 128], b).unwrap();
            let results = program.call(&[a.view(), b.view()]).unwrap()[0].to_vec::<f64>();
            assert_eq!(results.last(), Some(&terms.iter().map(|(a, b)| a * b).sum()), "{terms:?}");
        }
    }
}
