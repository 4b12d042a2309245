//! Every op of the registry: that it has the rules that it should, and that they are right.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenlift_core::Symbol;
use tenlift_graph::Derivative;
use tenlift_graph::internal::*;
use tenlift_transform::specialize;

use super::*;

#[test]
fn primitives_have_rules_and_composites_have_no_batching_rule() {
    for op in tenlift_ops::registry().ops() {
        let name = &op.name;
        if op.decomposition.is_some() {
            assert!(
                op.batching.is_none(),
                "`{name}` is a composite, so it is mapped through its decomposition: drop `batch`"
            );
        } else if op.params.iter().any(|param| param.is_operand()) {
            assert!(op.batching.is_some(), "`{name}` is a primitive, so its spec needs `batch`");
            assert!(
                op.derivative.is_some(),
                "`{name}` is a primitive, so its spec needs `derivative`, if only \"zero\""
            );
        }
        let linear = matches!(op.derivative, Some(Derivative::Linear | Derivative::Multilinear));
        assert!(!linear || op.transpose.is_some(), "`{name}` is linear, so its spec needs `transpose`");
    }
}

/// Arguments that the one case of each op does not reach.
const VARIANTS: &[(&str, &[&str])] = &[
    (
        "%x: f64[2, 3, 2]",
        &[
            "sum(%x, axis=[0, 2], keepdims=true)",
            "prod(%x, axis=[0, 2])",
            "prod(%x, axis=[])",
            "max(%x, axis=[0, 1], keepdims=true)",
            "min(%x)",
            "cumulative_sum(%x, axis=1, exclusive=true, reverse=true)",
            "cumulative_prod(%x, axis=1, exclusive=true)",
            "cumulative_prod(%x, axis=1, exclusive=true, reverse=true)",
            "slice(%x, axis=1, step=-2)",
            "pad(%x, before=[2, 1], after=[-1, 1], mode=reflect)",
            "sum_to(%x, shape=[3, 1])",
        ],
    ),
    ("%x: f64[]", &["cumulative_sum(%x)", "cumulative_prod(%x, exclusive=true)", "prod(%x)", "max(%x)", "sort(%x)"]),
    ("%x: f64[2, 0]", &["prod(%x, axis=1)", "cumulative_prod(%x, exclusive=true)", "sum(%x, axis=1)"]),
    (
        "%x: f64[3, 2], %z: f64[3, 2]",
        &["linear_recurrence(%x, %z, axis=0, reverse=true)", "concat(%x, %z, %x, axis=1)"],
    ),
    ("%x: f64[2, 1, 3], %z: f64[2, 1]", &["multiply(%x, %z)", "atan2(%z, %x)"]),
    (
        "%x: f64[2, 3, 2, 2], %i: i64[2, 3]",
        &[
            "gather(%x, %i)",
            "gather(%x, %i, axis=2)",
            "gather(%x, %i, batch_dims=1)",
            "gather(%x, %i, axis=2, batch_dims=1)",
            "gather(%x, %i, axis=3, batch_dims=2)",
        ],
    ),
    (
        "%x: f64[2, 2, 3, 2], %i: i32[2, 4], %u: f64[2, 2, 4, 2]",
        &[
            "scatter(%x, %i, %u, axis=2, batch_dims=1, reduce=replace)",
            "scatter(%x, %i, %u, axis=2, batch_dims=1, reduce=add)",
            "scatter(%x, %i, %u, axis=2, batch_dims=1, reduce=multiply)",
            "scatter(%x, %i, %u, axis=2, batch_dims=1, reduce=min)",
            "scatter(%x, %i, %u, axis=2, batch_dims=1, reduce=max)",
        ],
    ),
    (
        "%x: f64[1, 4, 6, 3], %w: f64[6, 2, 2, 2]",
        &["convolution(%x, %w, stride=[3, 1], dilation=[1, 2], padding=[0, 1], groups=2)"],
    ),
    ("%x: f64[2, 2, 8], %w: f64[3, 2, 2]", &["convolution(%x, %w, stride=2, dilation=2)"]),
    ("%x: f64[2, 3, 2], %z: f64[2, 3]", &["einsum(%x, %z, equation=\"ijk,kj->ji\")"]),
];

/// The case of each op in `f64`, and the variants.
fn cases() -> Vec<(String, Graph)> {
    let registry = tenlift_ops::registry();
    let own = registry.ops().filter(|op| op.params.iter().any(|param| param.is_operand())).map(|op| {
        let path = format!("{}/ops/{}.tl", env!("CARGO_MANIFEST_DIR"), op.name);
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
        (op.name.clone(), text)
    });
    // The cases of these change the precision, which finite differences would measure instead.
    let own = own.filter(|(name, _)| !["astype", "bitcast"].contains(&name.as_str()));
    let own: Vec<_> = own.collect();
    let complex = own.iter().map(|(name, text)| (format!("complex {name}"), text.replace(": f32[", ": c128[")));
    let is_taken = |text: &str| text.contains("c128") && !text.contains("reduce=max") && try_parse(text).is_ok();
    let complex: Vec<_> = complex.filter(|(_, text)| is_taken(text)).collect();
    let variants =
        VARIANTS.iter().flat_map(|(inputs, ops)| ops.iter().map(|op| ((*op).to_owned(), single(inputs, op))));
    let sized =
        |text: String| specialize(&parse(&text.replace("f32", "f64")), &[(Symbol::new("N"), 5.into())]).unwrap();
    own.into_iter().chain(complex).map(|(name, text)| (name, sized(text))).chain(variants).collect()
}

/// Runs `check` on every case, and names all that fail.
fn check_all(check: impl Fn(&str, &Graph) -> bool) {
    let (mut checked, mut failed) = (0, Vec::new());
    for (name, graph) in cases() {
        match catch_unwind(AssertUnwindSafe(|| check(&name, &graph))) {
            Ok(applies) => checked += usize::from(applies),
            Err(_) => failed.push(name),
        }
    }
    assert!(failed.is_empty(), "these fail: {failed:?}");
    assert!(checked > 150, "only {checked} cases were checked");
}

fn is_differentiable(name: &str, graph: &Graph) -> bool {
    !name.ends_with("stop_gradient")
        && graph.input_types().iter().any(is_float)
        && graph.output_types().iter().any(is_float)
}

#[test]
fn first_and_second_derivatives_match_finite_differences() {
    check_all(|name, graph| is_differentiable(name, graph).then(|| check_derivatives(graph, 2)).is_some());
}

#[test]
fn vmap_equals_a_loop() {
    check_all(|_, graph| {
        check_vmap(graph);
        !graph.inputs().is_empty()
    });
}

#[test]
fn mapped_ops_differentiate() {
    check_all(|name, graph| {
        let mapped = || whole::vmap(graph, &[Some(-1)], &[Some(0)], 2).unwrap();
        is_differentiable(name, graph).then(|| check_derivatives(&mapped(), 1)).is_some()
    });
}

#[test]
fn casts_carry_derivatives_and_map() {
    let graph =
        parse("graph casts(%x: f64[2]) { %a = astype(%x, f32) %b = bitcast(%a, u32) %y = mul(%a, %a) return %y, %b }");
    let inputs = [floats(&[2], &[1.5, -2.0]), Tensor::from_slice(&[2], &[1f32, 3.0]).unwrap()];
    let reverse = whole::vjp(&graph, &[], &[]).unwrap();
    assert_eq!(reverse.output_types(), graph.input_types());
    assert_eq!(run(&reverse, &inputs), [[3.0, -12.0]]);
    check_vmap(&graph);
}
