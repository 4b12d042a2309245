//! Exported graphs import again to the same results, and the translation table decides what is kept whole.

use std::sync::Arc;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::{DType, IntParts, Result, Tensor, bail};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Graph, OpDef, Param, ParamKind, Registry, text};
use tenlift_onnx::{Given, Imported, Importers, Model, Translations, export};
use tenlift_ops::{Ops, registry};
use tenlift_transform::{evaluate, whole};

use super::{floats, graph, run};

/// ONNX has no factorisations, and no op that makes the complex results of the last three cases.
const NOT_IN_ONNX: &str = "cholesky cholesky_rows lu solve solve_triangular inv slogdet qr eigh svd complex conj dft";

fn parse(text: &str, registry: &Arc<Registry>) -> Result<Graph> {
    text::parse(text, registry, &mut |file, _| bail!(Io, "there is no file `{file}`"))
}

/// Inputs in which every symbol is 4.
fn random_inputs(graph: &Graph) -> Vec<Tensor> {
    let mut generator = SmallRng::seed_from_u64(7);
    let tensors = graph.input_types().into_iter().map(|ty| {
        let shape: Vec<usize> = ty.shape.iter().map(|size| size.evaluate(&mut |_| Some(4)).unwrap() as usize).collect();
        let scale = if ty.dtype.is_float() { 2.0 } else { 40.0 };
        Tensor::from_fn(ty.dtype, &shape, |_| generator.random_range(-scale..scale).into()).unwrap()
    });
    tensors.collect()
}

#[track_caller]
fn assert_round_trip(name: &str, original: &Graph) {
    let bytes = export(original, &Translations::default(), &Default::default())
        .unwrap_or_else(|error| panic!("{name}: {error}"));
    let (model, inputs) = (Model::from_bytes(bytes).unwrap(), random_inputs(original));
    let Ok(expected) = evaluate(original, &inputs) else { panic!("{name} does not run") };
    let import = |given| {
        model
            .import(tenlift::registry(), &Importers::default(), &given)
            .unwrap_or_else(|error| panic!("{name}: {error}"))
    };
    let Imported::Graph(imported) = import(Given::default()) else { panic!("{name} lost its symbolic sizes") };
    assert_eq!(imported.input_types(), original.input_types(), "{name}");
    let found = evaluate(&imported, &inputs).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{name}");
    for (found, expected) in found.iter().zip(&expected) {
        for (a, b) in found.to_vec::<f64>().into_iter().zip(expected.to_vec::<f64>()) {
            let close = found.dtype().is_float() && (a - b).abs() <= 2e-5 * (1.0 + b.abs());
            assert!(a == b || close || (a.is_nan() && b.is_nan()), "{name}: {a} is not {b}");
        }
    }
}

/// The gradient of a sum over the first output, if the op has one.
fn gradient_of(graph: &Graph) -> Result<Graph> {
    let b = Builder::new("loss", registry());
    let inputs = graph.inputs().iter().map(|input| b.input(&input.name, graph.type_of(input.value).clone()));
    let output = b.inline(graph, &inputs.collect::<Result<Vec<_>>>()?)?[0];
    b.output("loss", b.sum(b.atan(output)?, None::<i64>, false)?)?;
    whole::grad(&b.finish()?, &[], false)
}

#[test]
fn every_op_and_its_gradient_export_and_import_again() {
    let mut count = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/ops")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "tl") {
            let name = path.file_stem().unwrap().to_string_lossy();
            let graph = parse(&std::fs::read_to_string(&path).unwrap(), &registry()).unwrap();
            if NOT_IN_ONNX.split(' ').any(|op| op == name) {
                assert!(export(&graph, &Translations::default(), &Default::default()).is_err(), "{name} is exported");
                continue;
            }
            assert_round_trip(&name, &graph);
            // The gradient of a determinant is made of its factors.
            if let Some(gradient) = gradient_of(&graph).ok().filter(|_| name != "det") {
                assert_round_trip(&format!("the gradient of {name}"), &gradient);
                count += 1;
            }
        }
    }
    assert!(count > 100, "only {count} gradients were exported");
}

#[test]
fn a_complex_scalar_keeps_both_parts() {
    let cases =
        [("c64", [1f32, 2.0].map(f32::to_le_bytes).concat()), ("c128", [1f64, 2.0].map(f64::to_le_bytes).concat())];
    for (dtype, parts) in cases {
        let original = parse(&format!("graph g(%x: f32[2]) {{ return y = {dtype}(1.0, 2.0) }}"), &registry()).unwrap();
        let bytes = export(&original, &Translations::default(), &Default::default()).unwrap();
        assert!(bytes.windows(parts.len()).any(|window| window == parts), "{dtype}");
    }
}

#[test]
fn control_flow_and_mapped_graphs_export() {
    let b = Builder::new("halve", registry());
    let x = b.input("x", tenlift_graph::Type::new(DType::F32, [tenlift_core::Int::symbol("N")])).unwrap();
    let norm = |x| b.sum(b.abs(x)?, None::<i64>, false);
    let halved = b.while_loop(
        &[x],
        |state| b.less(0.1, norm(state[0])?),
        |state| {
            let scaled = |factor: f64| Ok([b.multiply(state[0], factor)?].into_iter().collect());
            b.if_else(b.less(b.size_value(&b.shape(x)[0]), norm(state[0])?)?, || scaled(0.25), || scaled(-0.5))
        },
    );
    b.output("x", halved.unwrap()[0]).unwrap();
    b.output("same", x).unwrap();
    let graph = b.finish().unwrap();
    assert_round_trip("the loop", &graph);
    let mapped = whole::vmap(&graph, &[Some(0)], &[Some(0), Some(0)], tenlift_core::Int::symbol("B")).unwrap();
    assert_round_trip("the mapped loop", &mapped);
}

/// A graph that applies the composite `acme.swish` and then `softmax`.
fn with_composite() -> Graph {
    let mut extended = Registry::clone(&registry());
    let body = |b: &Builder, call: &Call| {
        Ok([b.multiply(call.operand(0), b.sigmoid(call.operand(0))?)?].into_iter().collect())
    };
    let swish = OpDef::new("acme.swish", [Param::new("x", ParamKind::Tensor)]);
    extended.register(OpDef { decomposition: Some(Arc::new(body)), ..swish }).unwrap();
    parse("graph(%x: f32[N]) { %s = acme.swish(%x) %y = softmax(%s) return %y }", &Arc::new(extended)).unwrap()
}

/// The ops that the exported file imports as.
fn exported_ops(original: &Graph, translations: &Translations) -> Vec<String> {
    let imported = graph(export(original, translations, &Default::default()).unwrap()).unwrap();
    imported.nodes().iter().map(|node| imported.op_name(node).to_owned()).collect()
}

#[test]
fn a_composite_is_kept_whole_just_when_it_has_a_translation() {
    let (original, mut translations) = (with_composite(), Translations::default());
    translations.register("acme.swish", |w, call, _| {
        Ok(vec![w.node("Swish", call.operands()).domain("acme", 2).attribute("order", 3).output()])
    });
    let model = Model::from_bytes(export(&original, &translations, &Default::default()).unwrap()).unwrap();
    let refusal = model.import(tenlift::registry(), &Importers::default(), &Given::default()).unwrap_err();
    assert_eq!(refusal.message(), "the model uses unsupported ops: acme.Swish");

    let mut importers = Importers::default();
    importers.register("acme", "Swish", |n| {
        assert_eq!((n.opset(), n.int("order", None)?), (2, 3));
        Ok([n.silu(n.input(0)?)?].into_iter().collect())
    });
    let (imported, x) = (super::graph_with(&model, &importers, &Given::default()).unwrap(), [floats(&[0.0, 1.0])]);
    assert_eq!(run(&imported, &x), run(&original, &x));

    assert_eq!(exported_ops(&original, &Translations::default()), ["sigmoid", "multiply", "softmax"]);
}

#[test]
fn a_custom_translation_wins_unless_it_turns_the_call_down() {
    let (original, mut translations) = (with_composite(), Translations::default());
    translations.register("softmax", |w, call, _| Ok(vec![w.op("Exp", [w.op("LogSoftmax", call.operands())])]));
    translations.register("sigmoid", |w, call, _| Ok(vec![w.op("HardSigmoid", call.operands())]));
    translations.register("acme.swish", |_, _, _| bail!(Unsupported, "not this one"));
    assert_eq!(exported_ops(&original, &translations), ["hardsigmoid", "multiply", "log_softmax", "exp"]);

    translations.register("sofmax", |_, _, _| Ok(Vec::new()));
    assert!(
        export(&original, &translations, &Default::default()).unwrap_err().message().contains("did you mean `softmax`")
    );
}

#[test]
fn what_onnx_cannot_express_is_named() {
    let b = Builder::new("calls", registry());
    b.output("y", b.host_call("clock", &[], &[tenlift_graph::Type::scalar(DType::F64)]).unwrap()[0]).unwrap();
    let error = export(&b.finish().unwrap(), &Translations::default(), &Default::default()).unwrap_err();
    assert_eq!(error.message(), "cannot export `host`: ONNX has no form for it");
}
