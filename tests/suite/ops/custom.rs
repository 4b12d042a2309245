//! The registry is open: new ops, and new lowerings of built-in ones. The order is a custom lowering, the built-in
//! one, a decomposition, an error.

use std::sync::Arc;

use tenlift::loops::{NO_AXES, Scope, lowering};
use tenlift::{Builder, Model, OpDef, Ops, Options, Param, ParamKind, Registry, Result, Tensor, Value, args, registry};
use tenlift_graph::Lowering;

use super::{loops, parse};

fn extended(change: impl FnOnce(&mut Registry)) -> Arc<Registry> {
    let mut registry = Registry::clone(&registry());
    change(&mut registry);
    Arc::new(registry)
}

fn unary(name: &str) -> OpDef {
    OpDef::new(name, [Param::new("x", ParamKind::Tensor)])
}

fn same_type(op: OpDef) -> OpDef {
    OpDef { shape: Some(Arc::new(|b, call| Ok(vec![b.type_of(call.operand(0))]))), ..op }
}

fn composite(name: &str, body: fn(&Builder, Value) -> Result<Value>) -> OpDef {
    let rule = move |b: &Builder, call: &tenlift_graph::Call| Ok([body(b, call.operand(0))?].into_iter().collect());
    OpDef { decomposition: Some(Arc::new(rule)), ..unary(name) }
}

/// A lowering that multiplies by `factor`, so that its use shows in the result.
fn times(factor: f64) -> Lowering {
    lowering(move |call| {
        let (scope, ty) = (Scope::new("times"), call.value("x"));
        let x = scope.placeholder("x", ty.dtype, &ty.shape);
        scope.finish(&[scope.compute("y", &ty.shape, |i| x.at(i) * factor)])
    })
}

fn text(op: &str) -> String {
    format!("graph(%x: f32[N]) {{ %y = {op}(%x) return %y }}")
}

fn run(registry: &Arc<Registry>, op: &str) -> Result<Vec<f32>> {
    let program = Model::from(parse(&text(op), registry)?).compile(&Options::new().threads(1))?;
    Ok(program.call(&[Tensor::from_slice(&[2], &[-1.0f32, 2.0])?.view()])?[0].to_vec())
}

#[test]
fn a_new_op_has_a_lowering_or_a_decomposition() {
    let registry = extended(|registry| {
        registry.register(OpDef { lowering: Some(times(3.0)), ..same_type(unary("acme.triple")) }).unwrap();
        registry.register(composite("acme.ramp", |b, x| b.relu(b.op("acme.triple", args![x])?))).unwrap();
    });
    assert_eq!(run(&registry, "acme.triple").unwrap(), [-3.0, 6.0]);
    assert_eq!(run(&registry, "acme.ramp").unwrap(), [0.0, 6.0]);
    assert!(run(&tenlift::registry(), "acme.triple").unwrap_err().message().contains("unknown op `acme.triple`"));
}

#[test]
fn a_custom_lowering_replaces_the_built_in_one_in_its_own_registry_alone() {
    let overridden = extended(|registry| registry.set_lowering("negative", times(5.0)).unwrap());
    assert_eq!(run(&overridden, "negative").unwrap(), [-5.0, 10.0]);
    assert_eq!(run(&registry(), "negative").unwrap(), [1.0, -2.0]);
}

#[test]
fn an_op_with_a_custom_lowering_survives_inside_other_decompositions() {
    let registry = extended(|registry| {
        registry.set_lowering("softplus", times(0.0)).unwrap();
        registry.register(composite("acme.inner", |b, x| b.add(x, 100))).unwrap();
        registry.register(composite("acme.outer", |b, x| b.abs(b.op("acme.inner", args![x])?))).unwrap();
        registry.set_lowering("acme.inner", times(7.0)).unwrap();
    });
    assert_eq!(run(&registry, "acme.outer").unwrap(), [7.0, 14.0]);
    // `mish` is `x * tanh(softplus(x))`.
    assert_eq!(run(&registry, "mish").unwrap(), [0.0, 0.0]);
    assert!(!loops(&parse(&text("mish"), &registry).unwrap()).unwrap().contains("log1p"));
}

#[test]
fn mistakes_in_custom_ops() {
    let registry = extended(|registry| {
        registry.register(composite("acme.ping", |b, x| b.op("acme.pong", args![x]))).unwrap();
        registry.register(composite("acme.pong", |b, x| b.op("acme.ping", args![x]))).unwrap();
        // With a shape rule, the cycle is not met until the graph is compiled.
        registry.register(same_type(composite("acme.again", |b, x| b.op("acme.again", args![x])))).unwrap();
        registry.register(same_type(unary("acme.bare"))).unwrap();
        let scalar = lowering(|call| {
            let (scope, ty) = (Scope::new("first"), call.value("x"));
            let x = scope.placeholder("x", ty.dtype, &ty.shape);
            scope.finish(&[scope.compute("y", NO_AXES, |_| x.at([0]))])
        });
        registry.register(OpDef { lowering: Some(scalar), ..same_type(unary("acme.misshapen")) }).unwrap();
    });
    let mut errors: Vec<_> =
        ["acme.ping", "acme.again", "acme.bare", "acme.misshapen"].map(|op| run(&registry, op).unwrap_err()).into();
    let mut registry = Registry::clone(&registry);
    errors.push(registry.register(same_type(unary("matmul_v2"))).unwrap_err());
    errors.push(registry.register(unary("acme.empty")).unwrap_err());
    errors.push(registry.set_lowering("sofmax", times(1.0)).unwrap_err());
    insta::assert_snapshot!(errors.iter().map(|error| format!("{error}\n")).collect::<String>());
}
