//! Mistakes that safe code can make in rules, graphs and inputs give an error or the right answer.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenlift::loops::{NO_AXES, Reducer, Scope, lowering};
use tenlift::{
    Builder, Call, DType, ErrorKind, Executor, Int, Loader, Lowering, Model, OpDef, Ops, Options, Param, ParamKind,
    Registry, Result, Symbol, Tensor, Type, View, ViewMut, args, registry,
};
use tenlift_graph::internal::*;

use crate::support::{compile, model, tiers};

fn unary(
    shape: impl Fn(&Builder, &mut Call) -> Result<Vec<Type>> + Send + Sync + 'static,
    lowering: Lowering,
) -> OpDef {
    let op = OpDef::new("acme.op", [Param::new("x", ParamKind::Tensor)]);
    OpDef { shape: Some(Arc::new(shape)), lowering: Some(lowering), ..op }
}

fn copy() -> Lowering {
    lowering(|call| {
        let (scope, ty) = (Scope::new("copy"), call.value("x"));
        let x = scope.placeholder("x", ty.dtype, &ty.shape);
        scope.finish(&[scope.compute("y", &ty.shape, |i| x.at(i))])
    })
}

/// The sum of what `op` gives for `x`, so that its result need not be stored.
fn total(op: OpDef, x: &[f32]) -> Result<f32> {
    let mut registry = Registry::clone(&registry());
    registry.register(op)?;
    let text = "graph(%x: f32[N]) { %y = acme.op(%x) %total = sum(%y) return %total }";
    let program = Loader::default().registry(registry.into()).parse(text)?.compile(&Options::new().threads(1))?;
    Ok(program.call(&[View::new(&[x.len()], x)?])?[0].to_vec()[0])
}

#[test]
fn a_built_in_lowering_cannot_be_parted_from_its_shape_rule() {
    let mut registry = Registry::clone(&registry());
    let built_in = registry.get("negative").unwrap().lowering.clone().unwrap();
    let longer = unary(|_, _| Ok(vec![Type::new(DType::F32, [1 << 20])]), built_in.clone());
    for error in [registry.register(longer).unwrap_err(), registry.set_lowering("reshape", built_in).unwrap_err()] {
        assert!(error.message().contains("cannot take the lowering of a built-in op"), "{error}");
    }
}

#[test]
fn a_shape_rule_that_overstates_a_symbolic_size_is_caught_at_the_call() {
    let squared =
        || unary(|b, call| Ok(vec![Type::new(DType::F32, [&b.shape(call.operand(0))[0] * Int::symbol("N")])]), copy());
    assert_eq!(total(squared(), &[3.0]).unwrap(), 3.0);
    let error = total(squared(), &[1.0; 4096]).unwrap_err();
    assert!(error.message().contains("smaller than the shape rule says"), "{error}");
}

#[test]
fn a_negative_size_in_a_lowering_is_caught_at_the_call() {
    let square = || {
        let loops = lowering(|call| {
            let (scope, ty) = (Scope::new("square"), call.value("x"));
            let (x, side) = (scope.placeholder("x", ty.dtype, &ty.shape), &ty.shape[0] - 1000);
            scope.finish(&[scope.reduce("y", NO_AXES, Reducer::Sum, [&side, &side], |_, k| x.at([k[1]]))])
        });
        unary(|_, _| Ok(vec![Type::scalar(DType::F32)]), loops)
    };
    assert_eq!(total(square(), &[1.0; 1003]).unwrap(), 9.0);
    let error = total(square(), &[1.0; 2]).unwrap_err();
    assert!(error.message().contains("would have -998 elements"), "{error}");
}

#[test]
fn a_shape_rule_cannot_type_the_node_of_another_op() {
    let as_negative = |b: &Builder, call: &mut Call| {
        *call = Call::new(b.registry(), b.registry().lookup("negative")?, call.args().to_vec());
        Ok(vec![Type::new(DType::F32, [1 << 20])])
    };
    let adds_a_node = |b: &Builder, call: &mut Call| Ok(vec![b.type_of(b.exp(call.operand(0))?)]);
    for op in [unary(as_negative, copy()), unary(adds_a_node, copy())] {
        let error = total(op, &[1.0]).unwrap_err();
        assert!(error.message().contains("a shape rule cannot add nodes, or change the op"), "{error}");
    }
}

#[test]
fn a_tensor_past_the_limit_is_refused_even_if_it_is_never_stored() -> Result<()> {
    let (b, n) = (tenlift::builder("last"), Int::symbol("n"));
    let x = b.input("x", Type::new(DType::F32, [3]))?;
    b.size_input("n", Symbol::new("n"))?;
    let tiled = b.broadcast_to(x, [&n + 1, &n + 1, 3.into()])?;
    let flat = b.op("reshape", args![tiled, [(&n + 1) * (&n + 1) * 3]])?;
    b.output("y", b.op("take", args![flat, b.input("at", Type::new(DType::I64, [1]))?])?)?;
    let program = Model::from(b.finish()?).compile(&Options::new().threads(1))?;
    let call = |n: i64| {
        program.call(&[View::new(&[3], &[1f32, 2.0, 3.0])?, View::new(&[], &[n])?, View::new(&[1], &[-1i64])?])
    };
    assert_eq!(call(1 << 16)?[0].to_vec::<f32>(), [3.0]);
    for n in [1 << 30, 1 << 31, 1 << 32, i64::MAX] {
        assert_eq!(call(n).unwrap_err().kind(), ErrorKind::Limit, "{n}");
    }
    Ok(())
}

#[test]
fn bytes_other_than_zero_and_one_never_reach_a_bool() -> Result<()> {
    let bytes: Vec<u8> = (0..=255).chain(0..3).collect();
    let expected: Vec<u8> = bytes.iter().map(|&byte| u8::from(byte != 0)).collect();
    let shape = [bytes.len()];
    for body in ["reshape(%x, [N])", "logical_and(%x, %x)", "where(%x, %x, %x)", "maximum(%x, %x)"] {
        for isa in tiers() {
            let model = model(&format!("graph(%x: bool[N]) {{ %y = {body} return %y }}"));
            let mut written = vec![7; bytes.len()];
            model.compile(&Options::new().threads(1).isa(isa))?.call_into(
                &[View::from_bytes(DType::Bool, &shape, &bytes)?],
                &mut [ViewMut::from_bytes(DType::Bool, &shape, &mut written)?],
            )?;
            assert_eq!(written, expected, "{body} on {isa:?}");
        }
    }
    Ok(())
}

#[test]
fn the_stride_of_an_axis_of_one_element_may_be_anything() -> Result<()> {
    let program = compile("graph(%x: f32[A, B]) { %y = negative(%x) return %y }");
    for stride in [isize::MIN, -1, 0, isize::MAX] {
        let outputs = program.call(&[View::strided(&[1, 2], &[stride, 2], &[1f32, 0.0, 2.0], 0)?])?;
        assert_eq!(outputs[0].to_vec::<f32>(), [-1.0, -2.0]);
    }
    Ok(())
}

#[test]
fn an_executor_runs_in_the_floating_point_mode_of_the_host() -> Result<()> {
    /// Counts the runs in which subnormals were kept, and those in which they were flushed.
    #[derive(Default)]
    struct Watcher([AtomicUsize; 2]);

    impl Executor for Watcher {
        fn threads(&self) -> usize {
            2
        }

        fn run(&self, _: usize, work: &(dyn Fn() + Sync)) {
            let flushed = black_box(black_box(f32::MIN_POSITIVE) / 2.0).to_bits() == 0;
            self.0[usize::from(flushed)].fetch_add(1, Relaxed);
            work();
        }
    }

    let watcher = Arc::new(Watcher::default());
    let options = Options::new().executor(watcher.clone()).flush_subnormals(true);
    let program = model("graph(%x: f32[N]) { %y = multiply(%x, 0.5) return %y }").compile(&options)?;
    watcher.0[0].store(0, Relaxed);
    let x = Tensor::from_fn(DType::F32, &[1 << 19], |_| f32::MIN_POSITIVE.into())?;
    assert!(program.call(&[x.view()])?[0].bytes().iter().all(|&byte| byte == 0));
    assert_eq!(watcher.0.each_ref().map(|count| count.load(Relaxed)), [1, 0]);
    Ok(())
}
