//! Decomposition, folding, CSE, DCE, and what is assumed of sizes.

use std::sync::Arc;

use tenlift_core::Symbol;
use tenlift_graph::internal::*;
use tenlift_graph::{OpDef, Param, ParamKind, Registry, args};
use tenlift_ops::Ops;
use tenlift_transform::{decompose, lower, optimize, specialize};

use super::*;

fn optimized(graph: &Graph) -> Graph {
    let optimized = optimize(graph, graph.registry()).unwrap();
    assert_sound(&optimized);
    lower(&optimized, &[]).unwrap().verify().unwrap();
    optimized
}

#[test]
fn simplifies_only_what_changes_no_result() {
    let graph = parse(
        "graph mixed(%x: f32[2, 3]) {
          %dead = softmax(%x)
          %two = sqrt(4.0)
          %a = pow(%x, %two)
          %b = mul(%x, %x)
          %difference = sub(%a, %b)
          %quarter = div(%difference, 4)
          %third = div(%quarter, 3)
          %same = mul(%third, 1)
          %zero = mul(%same, 0)
          %sum = add(%zero, 0)
          %flipped = matrix_transpose(%sum)
          %y = matrix_transpose(%flipped)
          %fault = floor_divide(1, 0)
          %safe = if false { return %fault } else { return 3 }
          return %y, %safe
        }",
    );
    insta::assert_snapshot!("optimized", optimized(&graph));
}

#[test]
fn large_constants_are_not_folded() -> Result<()> {
    for (size, nodes) in [(4, 0), (4096, 1)] {
        let b = builder();
        b.output("y", b.exp(b.constant(Tensor::from_fn(DType::F32, &[size], |_| 1.into())?))?)?;
        assert_eq!(optimized(&b.finish()?).nodes().len(), nodes);
    }
    Ok(())
}

#[test]
fn long_and_shared_graphs_take_linear_time() -> Result<()> {
    let b = builder();
    let x = b.input("x", Type::new(DType::F32, [2]))?;
    let y = (0..20_000).try_fold(x, |x, _| b.add(x, x))?;
    b.output("y", b.sum(y, 0, false)?)?;
    let gradient = whole::grad(&parse(&b.finish()?.to_string()), &[], true)?;
    let mapped = whole::vmap(&gradient, &[Some(0)], &[Some(0)], 3)?;
    assert!(lower(&optimize(&mapped, mapped.registry())?, &[])?.body.len() >= 40_000);
    Ok(())
}

#[test]
fn a_custom_lowering_is_kept_even_inside_another_op() -> Result<()> {
    let graph = single("%x: f64[2]", "mish(%x)");
    let mut registry = Registry::clone(graph.registry());
    let constant = tenlift::loops::lowering(|call| {
        let (scope, ty) = (tenlift::loops::Scope::new("constant"), call.value("x"));
        scope.placeholder("x", ty.dtype, &ty.shape);
        scope.finish(&[scope.compute("y", &ty.shape, |_| scope.scalar(100.0))])
    });
    registry.set_lowering("softplus", constant)?;
    let optimized = optimize(&graph, &Arc::new(registry))?;
    assert_eq!(op_names(&optimized), ["softplus", "tanh", "multiply"]);
    assert_eq!(run(&optimized, &[floats(&[2], &[-3.0, 2.0])]), [[-3.0, 2.0]]);

    let keep = |graph: &Graph, node: &_| !["mish", "tanh"].contains(&graph.op_name(node));
    assert!(
        message(decompose(&graph, &keep))
            .ends_with("`tanh`, which `mish` needs, is not supported here, and has no decomposition")
    );
    Ok(())
}

#[test]
fn a_cycle_of_decompositions_is_an_error() {
    let registry = |typed: bool| {
        let mut registry = Registry::clone(&tenlift::registry());
        for (name, other) in [("ping", "pong"), ("pong", "ping")] {
            let mut op = OpDef::new(name, [Param::new("x", ParamKind::Tensor)]);
            op.decomposition = Some(Arc::new(move |b, call| b.apply_named(other, args![call.value("x")], Vec::new())));
            if typed {
                op.shape = Some(Arc::new(|b, call| Ok(vec![b.type_of(call.value("x"))])));
            }
            registry.register(op).unwrap();
        }
        Arc::new(registry)
    };
    for registry in [registry(false), registry(true)] {
        let graph =
            tenlift_graph::text::parse("graph g(%x: f32[]) { %y = ping(%x) return %y }", &registry, &mut |_, _| {
                bail!(Io, "")
            });
        let error = message(graph.and_then(|graph| optimize(&graph, &registry)));
        assert!(error.ends_with("the decompositions form a cycle: ping -> pong -> ping"), "{error}");
    }
}

#[test]
fn sizes_that_cannot_be_proved_equal_are_checked_at_the_call() {
    let graph = parse(
        "graph sizes(%x: f64[A, K], %w: f64[L], %bias: f64[B]) {
          %p = matmul(%x, %w)
          %y = add(%p, %bias)
          return %y
        }",
    );
    insta::assert_snapshot!("sizes", format!("{graph}{}", optimized(&graph)));
    let test = |graph: &Graph, sizes: [i64; 4]| {
        optimized(graph).sizes().test(|symbol| "AKLB".find(symbol.name()).map(|position| sizes[position]))
    };
    assert_eq!(test(&graph, [3, 2, 2, 3]), Ok(vec![]));
    assert_eq!(message(test(&graph, [3, 2, 5, 3])), "line 2, column 16: matmul: the size K = 2 must equal L = 5");
    assert_eq!(
        message(test(&graph, [3, 2, 2, 4])),
        "line 3, column 16: add: the size A = 3 does not broadcast with B = 4"
    );
    assert_eq!(test(&graph, [1, 2, 2, 4]), Ok(vec![(Symbol::new("A"), 1)]));
    let special = specialize(&graph, &[(Symbol::new("A"), Int::ONE)]).unwrap();
    assert_eq!(special.output_types(), [Type::new(DType::F64, [Int::symbol("B")])]);
    assert_eq!(test(&special, [1, 2, 2, 4]), Ok(vec![]));
}
