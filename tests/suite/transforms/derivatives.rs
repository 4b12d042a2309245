//! What the derivatives promise beyond being right: their form, their ties, their precision and their errors.

use std::sync::Arc;

use tenlift_graph::internal::*;
use tenlift_graph::{Arg, OpDef, Param, ParamKind, Values};
use tenlift_ops::Ops;
use tenlift_transform::{Transforms, optimize};

use super::*;

/// Matmuls of every pair of kinds of operand, with every setting of the flags.
fn matmuls() -> impl Iterator<Item = Graph> {
    let flags = [(false, false), (false, true), (true, false), (true, true)];
    flags.into_iter().flat_map(|(flip_a, flip_b)| {
        let a = if flip_a { "3, 2" } else { "2, 3" };
        let b = if flip_b { "4, 3" } else { "3, 4" };
        let left = ["3".into(), a.into(), format!("2, 1, {a}")];
        let right = ["3".into(), b.into(), format!("2, {b}")];
        let op = format!("matmul(%a, %b, transpose_a={flip_a}, transpose_b={flip_b})");
        (0..9).map(move |pair| single(&format!("%a: f64[{}], %b: f64[{}]", left[pair / 3], right[pair % 3]), &op))
    })
}

#[test]
fn matmul_holds_to_third_order_in_flagged_matmuls() {
    for graph in matmuls() {
        check_derivatives(&graph, 3);
        let third = (0..3).fold(graph, |graph, _| whole::vjp(&graph, &[], &[]).unwrap());
        let allowed = ["matmul", "add", "sum", "reshape", "broadcast_to"];
        assert!(op_names(&third).iter().all(|name| allowed.contains(name)), "{third}");
    }
}

#[test]
fn a_batched_matmul_is_one_matmul() {
    for graph in matmuls() {
        check_vmap(&graph);
        for axes in [[Some(0), None], [None, Some(0)], [Some(0), Some(0)]] {
            let mapped = whole::vmap(&graph, &axes, &[Some(0)], Int::symbol("B")).unwrap();
            assert_eq!(op_names(&mapped).into_iter().filter(|name| *name != "reshape").collect::<Vec<_>>(), ["matmul"]);
        }
    }
}

#[test]
fn the_double_gradient_of_matmul_drops_the_terms_of_a_missing_cotangent() {
    let graph = single("%a: f32[M, K], %b: f32[N, K]", "matmul(%a, %b, transpose_b=true)");
    let first = whole::vjp(&graph, &[], &[]).unwrap();
    insta::assert_snapshot!("matmul_double_gradient", whole::vjp(&first, &[], &[]).unwrap());
    let partial = whole::vjp(&first, &["b", "cotangent_y"], &["grad_a"]).unwrap();
    insta::assert_snapshot!("matmul_double_gradient_of_one_output", partial);
}

#[test]
fn a_batched_gather_is_one_gather() {
    let graph = single("%x: f32[4, 5, 6], %i: i64[4, 2]", "gather(%x, %i, batch_dims=1)");
    let mapped = whole::vmap(&graph, &[Some(0)], &[Some(0)], Int::symbol("B")).unwrap();
    assert_eq!(op_names(&mapped), ["gather"]);
    assert_eq!(mapped.call(&mapped.nodes()[0]).unwrap().int("batch_dims"), 2);
}

#[test]
fn ties_and_kinks_follow_pytorch() {
    let cases: [(&str, [f64; 3]); 9] = [
        ("relu(%x)", [0.0, 1.0, 1.0]),
        ("abs(%x)", [0.0, 1.0, 1.0]),
        ("max(%x)", [0.0, 0.5, 0.5]),
        ("maximum(%x, 2)", [0.0, 0.5, 0.5]),
        ("minimum(%x, 0)", [0.5, 0.0, 0.0]),
        ("clip(%x, 0, 2)", [1.0, 1.0, 1.0]),
        ("prod(%x)", [4.0, 0.0, 0.0]),
        ("cumulative_prod(%x)", [7.0, 0.0, 0.0]),
        ("stop_gradient(%x)", [0.0, 0.0, 0.0]),
    ];
    for (op, expected) in cases {
        let graph = parse(&format!("graph loss(%x: f64[3]) {{ %y = {op} %loss = sum(%y) return %loss }}"));
        assert_eq!(
            run(&whole::grad(&graph, &[], false).unwrap(), &[floats(&[3], &[0.0, 2.0, 2.0])]),
            [expected],
            "{op}"
        );
    }
}

#[test]
fn scatter_multiplies_through_zeros() {
    // Places 0 and 1 take turns to receive the updates of a row. Between them they have from one to four zero factors.
    let graph = parse(
        "graph zeros(%x: f64[3, 2], %u: f64[3, 6]) {
          %x_at = constant f64[3, 2] [2, 0, 0, 3, 0, 2]
          %u_at = constant f64[3, 6] [0, 2, 3, 5, 0, 3,  0, 0, 2, 0, 0, 0,  0, 0, 0, 2, 0, 7]
          %x_start = stop_gradient(%x)
          %u_start = stop_gradient(%u)
          %x_moved = subtract(%x, %x_start)
          %u_moved = subtract(%u, %u_start)
          %old = add(%x_moved, %x_at)
          %new = add(%u_moved, %u_at)
          %i = constant i64[3, 2] [0, 1, 0, 1, 0, 1]
          %turns = reshape(%new, [3, 3, 2])
          %y = scatter(%old, %i, %turns, axis=1, reduce=multiply)
          %each = prod(%turns, axis=1)
          %z = multiply(%old, %each)
          return %y, %z
        }",
    );
    let [mut found, mut wanted] = ["y", "z"].map(|of| whole::vjp(&graph, &[], &[of]).unwrap());
    let optimized = optimize(&found, found.registry()).unwrap();
    assert!(!op_names(&optimized).contains(&"argsort"), "the first derivative sorts");
    for order in 1..=4 {
        let (_, inputs) = Inputs::within_domain(&found);
        assert_close(&run(&found, &inputs).concat(), &run(&wanted, &inputs).concat(), 1e-12, format!("order {order}"));
        [found, wanted] =
            [found, wanted].map(|graph| if order < 4 { whole::vjp(&graph, &[], &[]).unwrap() } else { graph });
    }
}

#[test]
fn a_symbolic_size_that_turns_out_to_be_one_is_summed_over() {
    let graph =
        parse("graph loss(%x: f64[A], %y: f64[B]) { %p = mul(%x, %y) %q = mul(%p, %x) %loss = sum(%q) return %loss }");
    let gradient = whole::grad(&graph, &[], false).unwrap();
    let (one, two) = (floats(&[1], &[3.0]), floats(&[2], &[1.0, 4.0]));
    assert_eq!(run(&gradient, &[one.clone(), two.clone()]), [vec![30.0], vec![9.0, 9.0]]);
    assert_eq!(run(&gradient, &[two.clone(), one]), [vec![6.0, 24.0], vec![17.0]]);
    assert_eq!(run(&gradient, &[two.clone(), two.clone()]), [[2.0, 32.0], [1.0, 16.0]]);
    let reverse = whole::vjp(&single("%x: f64[A], %z: f64[B]", "add(%x, %z)"), &[], &[]).unwrap();
    assert_eq!(run(&reverse, &[floats(&[1], &[0.0]), two.clone(), two]), [vec![5.0], vec![1.0, 4.0]]);
}

#[test]
fn transforms_nest_in_a_builder_and_tell_their_levels_apart() -> Result<()> {
    let b = builder();
    let x = b.input("x", Type::scalar(DType::F64))?;
    // d/dx (x * d/dy (x + y)) is 1, and would be 2 if the inner derivative saw the outer one's perturbation.
    let confusing = b.grad(&[x], |x| b.multiply(x[0], b.grad(x, |y| b.add(x[0], y[0]))?[0]))?;
    b.output("confusing", confusing[0])?;
    let first = |x: &[_]| Ok(b.grad(x, |x| b.sin(x[0]))?[0]);
    let (_, third) = b.jvp(&[x], &[b.scalar(1.0)], |x| b.grad(x, first))?;
    b.output("third", third[0])?;
    let (rows, columns) =
        (b.input("rows", Type::new(DType::F64, [2]))?, b.input("columns", Type::new(DType::F64, [3]))?);
    let table = b.vmap(&[rows], &[Some(0)], &[Some(-1)], |row| {
        b.vmap(&[columns], &[Some(0)], &[Some(0)], |column| b.grad(column, |column| b.pow(column[0], row[0])))
    })?;
    b.output("table", table[0])?;
    let (_, pullback) = b.vjp(&[rows], |rows| Ok([b.square(rows[0])?, b.exp(rows[0])?]))?;
    b.output("pulled", pullback.apply_or_zeros(&b, &[Some(rows), None])?[0])?;
    assert_eq!(pullback.apply(&b, &[None, None])?, [None]);

    let found = run(&b.finish()?, &[floats(&[], &[0.5]), floats(&[2], &[2.0, 3.0]), floats(&[3], &[1.0, 2.0, 3.0])]);
    assert_close(&found.concat(), &[1.0, -(0.5f64.cos()), 2.0, 3.0, 4.0, 12.0, 6.0, 27.0, 8.0, 18.0], 1e-14, "");
    Ok(())
}

#[test]
fn custom_rules_survive_vmap() -> Result<()> {
    let b = builder();
    let (x, limit) = (b.input("x", Type::new(DType::F64, [3]))?, b.input("limit", Type::scalar(DType::F64))?);
    let straight_through = |x: &[_]| b.custom_jvp(x, |x| Ok([b.round(x[0])?]), |_, _, tangents| Ok([tangents[0]]));
    let clipped = |x: &[_]| b.custom_vjp(x, |x| Ok([x[0]]), |_, _, cotangents| Ok([b.minimum(cotangents[0], limit)?]));
    let mapped = |x: &[_]| b.vmap(x, &[Some(0)], &[Some(0)], |x| clipped(&straight_through(x)?));
    let (loss, gradient) = b.value_and_grad(&[x], |x| Ok([b.sum(b.square(mapped(x)?[0])?, Arg::None, false)?]))?;
    b.output("loss", loss[0])?;
    b.output("gradient", gradient[0])?;
    b.output("tangent", b.jvp(&[x], &[x], straight_through)?.1[0])?;
    assert_eq!(message(b.jvp(&[x], &[x], clipped)), "a function with a reverse-mode rule has no forward derivative");
    let found = run(&b.finish()?, &[floats(&[3], &[0.75, 2.25, 3.0]), floats(&[], &[5.0])]);
    assert_eq!(found, [vec![14.0], vec![2.0, 4.0, 5.0], vec![0.75, 2.25, 3.0]]);
    Ok(())
}

#[test]
fn a_registered_composite_gets_its_rules_from_its_decomposition() -> Result<()> {
    let mut registry = (*tenlift_ops::registry()).clone();
    let mut swish =
        OpDef::new("acme.swish", [Param::new("x", ParamKind::Tensor), Param::new("beta", ParamKind::Float).or(1.0)]);
    swish.decomposition = Some(Arc::new(|b, call| {
        let gate = b.sigmoid(b.multiply(call.value("x"), call.float("beta"))?)?;
        Ok(Values::from_slice(&[b.multiply(call.value("x"), gate)?]))
    }));
    registry.register(swish)?;
    let text = "graph own(%x: f64[2, 3]) { %y = acme.swish(%x, beta=1.5) return %y }";
    let graph = tenlift_graph::text::parse(text, &Arc::new(registry), &mut |_, _| bail!(Io, "no files"))?;
    check_derivatives(&graph, 2);
    check_vmap(&graph);
    Ok(())
}

#[test]
fn what_no_cotangent_reaches_costs_nothing() {
    let graph =
        parse("graph loss(%x: f32[3], %z: f32[3]) { %a = sin(%x) %b = exp(%z) %loss = sum(%a) return %loss, %b }");
    let gradient = optimize(&whole::grad(&graph, &["x"], false).unwrap(), graph.registry()).unwrap();
    assert!(!op_names(&gradient).contains(&"exp") && !op_names(&gradient).contains(&"add"), "{gradient}");
}

#[test]
fn mistakes_get_clear_errors() -> Result<()> {
    let b = builder();
    let (x, y) = (b.input("x", Type::new(DType::F32, [2, 3]))?, b.input("y", Type::new(DType::F32, [4]))?);
    let n = b.input("n", Type::scalar(DType::I32))?;
    let first = |arguments: &[_]| Ok([arguments[0]]);
    let graph = single("%x: f32[2], %n: i64[]", "mul(%x, %n)");
    let errors = [
        message(b.vmap(&[x, y], &[Some(0)], &[Some(0)], first)),
        message(b.vmap(&[x], &[Some(2)], &[Some(0)], first)),
        message(b.vmap(&[x], &[Some(0)], &[Some(-3)], first)),
        message(b.vmap(&[x], &[None], &[Some(0)], first)),
        message(b.vmap(&[x], &[Some(0)], &[None], first)),
        message(b.vmap(&[x], &[Some(0), None], &[Some(0)], first)),
        message(b.vmap(&[x], &[Some(0)], &[Some(0)], |x| b.host_call("print", x, &[Type::scalar(DType::F32)]))),
        message(b.grad(&[x], |x| b.exp(x[0]))),
        message(b.grad(&[n], |n| b.exp(n[0]))),
        message(b.grad(&[x], |x| Ok(b.host_call("solve", x, &[Type::scalar(DType::F32)])?[0]))),
        message(b.grad(&[y], |y| b.max(b.custom_jvp(y, first, |_, _, t| Ok([b.exp(t[0])?]))?[0], 0, false, false))),
        message(b.custom_vjp(&[x], first, |_, _, _| Ok([y]))),
        message(b.jvp(&[x], &[y], first)),
        message(whole::grad(&graph, &[], false)),
        message(whole::vjp(&graph, &["n"], &[])),
        message(whole::vjp(&graph, &["z"], &[])),
        message(whole::vmap(&graph, &[Some(1)], &[Some(0)], 4)),
    ];
    insta::assert_snapshot!("transform_errors", errors.join("\n"));
    Ok(())
}
