//! What the importer makes of shapes, functions and ops that it does not know.

use tenlift_core::Tensor;
use tenlift_graph::internal::*;
use tenlift_onnx::{Given, Imported, Importers, Model, Need};
use tenlift_ops::Ops;

use super::message::*;
use super::{floats, graph, graph_with, run};

fn needs(model: &Model, given: &Given) -> Vec<Need> {
    match model.import(tenlift::registry(), &Importers::default(), given).unwrap() {
        Imported::Needs(needs, _) => needs,
        Imported::Graph(_) => Vec::new(),
    }
}

#[test]
fn shape_arithmetic_becomes_sizes_and_leaves_no_nodes() {
    let nodes = [
        node("s = Shape x"),
        node("outer = Slice s zero two"),
        node("rows = ReduceProd outer"),
        node("width = Gather s last"),
        node("half = Div width two"),
        node("t = Concat rows half last").bytes(5, int_attribute("axis", 0)),
        node("open = Equal t last"),
        node("u = Where open two t"),
        node("y = Reshape x u"),
    ];
    let constants = [ints("zero", &[0]), ints("two", &[2]), ints("last", &[-1])];
    let graph = graph(model(&[input("x", FLOAT, "B S 6")], &constants, &nodes)).unwrap();
    assert_eq!(graph.output_types()[0].to_string(), "f32[B * S, 3, 2]");
    assert_eq!(graph.nodes().len(), 1);
    // If only `S` is 0, the first size stands for `B`.
    let checks = graph.sizes().checks.iter().map(|check| format!("{} {} {}", check.left, check.relation, check.right));
    assert_eq!(checks.collect::<Vec<_>>(), ["min(B, 1) <= B * S"]);
}

#[test]
fn only_the_sizes_that_depend_on_data_are_computed() {
    let inputs = [input("x", FLOAT, "N 1 1"), input("count", INT64, "1")];
    let nodes = [
        node("s = Shape x"),
        node("n = Gather s zero"),
        node("t = Concat n count five").bytes(5, int_attribute("axis", 0)),
        node("a = ConstantOfShape t"),
        node("b = Expand x t"),
        node("y = Add a b"),
    ];
    let graph = graph(model(&inputs, &[ints("zero", &[0]), ints("five", &[5])], &nodes)).unwrap();
    assert_eq!(graph.output_types()[0].to_string(), "f32[N, computed, 5]");
}

#[test]
fn an_input_that_decides_an_axis_is_asked_for() {
    let inputs = [input("x", FLOAT, "N"), input("axes", INT64, "2")];
    let model = Model::from_bytes(model(&inputs, &[], &[node("s = Abs axes"), node("y = Unsqueeze x s")])).unwrap();
    assert_eq!(needs(&model, &Given::default()), [Need::Value("axes".into())]);
    let given =
        Given { values: [("axes".into(), Tensor::from_slice(&[2], &[-2i64, 0]).unwrap())].into(), ..Given::default() };
    let graph = graph_with(&model, &Importers::default(), &given).unwrap();
    assert_eq!((graph.inputs().len(), graph.output_types()[0].to_string()), (2, "f32[1, N, 1]".into()));
}

#[test]
fn a_size_that_passes_through_floats_is_computed_unless_it_decides_a_rank() {
    let cast = |text, to| node(text).bytes(5, int_attribute("to", to));
    let import = |last| {
        let root = [node("s = Shape x"), cast("f = Cast s", FLOAT), node("r = Sqrt f"), cast("i = Cast r", INT64)];
        let nodes = [&root[..], &[node("t = Tile x i"), node("c = ConstantOfShape i"), node(last)]].concat();
        Model::from_bytes(model(&[input("x", FLOAT, "N")], &[], &nodes)).unwrap()
    };
    let tiled = graph_with(&import("y = Neg t"), &Importers::default(), &Given::default()).unwrap();
    assert_eq!(run(&tiled, &[floats(&[1.0; 10])]), [-1.0; 30]);
    assert_eq!(needs(&import("y = Squeeze c"), &Given::default()), [Need::Shape("x".into())]);
}

#[test]
fn a_rank_that_depends_on_the_data_is_refused() {
    let error =
        graph(model(&[input("x", FLOAT, "B S")], &[], &[node("n = NonZero x"), node("y = Squeeze n")])).unwrap_err();
    assert_eq!(
        error.message(),
        "Squeeze `y`: a rank, an axis or a setting depends on the data, which is not supported"
    );
}

#[test]
fn unsupported_ops_are_listed_together() {
    let nodes = [node("a = StringSplit x"), node("b = acme:Warp a"), node("c = local:F b"), node("y = StringSplit c")];
    let file = model(&[input("x", FLOAT, "2")], &[], &nodes).bytes(25, function("F", &[node("b = Frobnicate a")]));
    assert_eq!(
        graph(file).unwrap_err().message(),
        "the model uses unsupported ops: Frobnicate, StringSplit (strings), acme.Warp"
    );
}

#[test]
fn a_registered_importer_serves_its_own_table_alone() {
    let nodes = [node("a = acme:Scale x").bytes(5, int_attribute("by", 3)), node("y = Relu a")];
    let model = Model::from_bytes(model(&[input("x", FLOAT, "2")], &[], &nodes)).unwrap();
    let mut importers = Importers::default();
    importers.register("acme", "Scale", |n| Ok([n.multiply(n.input(0)?, n.int("by", None)?)?].into_iter().collect()));
    let outputs = |importers: &Importers| {
        run(&graph_with(&model, importers, &Given::default()).unwrap(), &[floats(&[-1.0, 2.0])])
    };
    assert_eq!(outputs(&importers), [0.0, 6.0]);
    importers.register("", "Relu", |n| Ok([n.negative(n.input(0)?)?].into_iter().collect()));
    assert_eq!(outputs(&importers), [3.0, -6.0]);
    assert!(model.import(tenlift::registry(), &Importers::default(), &Given::default()).is_err());
}

#[test]
fn a_registered_importer_chooses_whether_to_refuse_what_it_does_not_read() {
    let nodes = [node("y = acme:Pass x x").bytes(5, int_attribute("note", 1))];
    let model = Model::from_bytes(model(&[input("x", FLOAT, "2")], &[], &nodes)).unwrap();
    let refusal = |ignored: Option<&'static [&'static str]>| {
        let mut importers = Importers::default();
        importers.register("acme", "Pass", move |n| {
            let x = n.input(0)?;
            ignored.map_or(Ok(()), |ignored| n.refuse_unread(ignored))?;
            Ok([x].into_iter().collect())
        });
        graph_with(&model, &importers, &Given::default()).err().map(|error| error.message().to_owned())
    };
    assert_eq!(refusal(None), None);
    assert_eq!(refusal(Some(&[])).unwrap(), "Pass `y`: the attribute `note` is not supported");
    assert_eq!(refusal(Some(&["note"])).unwrap(), "Pass `y`: input 1, `x`, is not supported");
}

#[test]
fn a_call_may_give_only_the_attributes_that_its_function_declares() {
    let import = |name| {
        let file = model(&[input("x", FLOAT, "1")], &[], &[node("y = local:F x").bytes(5, int_attribute(name, 1))]);
        graph(file.bytes(25, function("F", &[node("b = Neg a")]).bytes(6, "spare")))
    };
    import("spare").unwrap();
    assert_eq!(import("other").unwrap_err().message(), "F `y`: the attribute `other` is not supported");
}

#[test]
fn the_pieces_of_an_axis_add_up_to_it_wherever_it_is_cut() {
    let nodes = [
        node("s = Shape x"),
        node("cut = Sub s nine"),
        node("head = Slice x zero cut"),
        node("tail = Slice x cut end"),
        node("y = Concat tail head").bytes(5, int_attribute("axis", 0)),
    ];
    let constants = [ints("zero", &[0]), ints("nine", &[9]), ints("end", &[i64::MAX])];
    let graph = graph(model(&[input("x", FLOAT, "N")], &constants, &nodes)).unwrap();
    assert_eq!(graph.output_types()[0].to_string(), "f32[N]");
}

#[test]
fn a_size_that_would_grow_without_bound_is_computed() {
    let mut nodes = vec![node("y = Neg x40")];
    for step in 0..40 {
        nodes.push(node(&format!("s{step} = Shape x{step}")));
        nodes.push(node(&format!("cut{step} = Sub s{step} three")));
        nodes.push(node(&format!("x{} = Slice x{step} three cut{step}", step + 1)));
    }
    let graph = graph(model(&[input("x0", FLOAT, "N")], &[ints("three", &[3])], &nodes)).unwrap();
    assert_eq!(run(&graph, &[floats(&Vec::from_iter((0..242).map(|at| at as f32)))]), [-120.0, -121.0]);
}

#[test]
fn a_function_takes_attributes_from_its_call_or_its_defaults() {
    let reference = Message::default().bytes(1, "value_int").int(20, 2).bytes(21, "by");
    let body = [node("k = Constant").bytes(5, reference), node("f = CastLike k a"), node("b = Mul a f")];
    let nodes = [node("a = local:Scale x").bytes(5, int_attribute("by", 3)), node("y = local:Scale a")];
    let file = model(&[input("x", FLOAT, "1")], &[], &nodes)
        .bytes(25, function("Scale", &body).bytes(11, int_attribute("by", 5)));
    assert_eq!(run(&graph(file).unwrap(), &[floats(&[2.0])]), [30.0]);
}

#[test]
fn a_long_chain_in_reverse_order_is_sorted_and_folded_without_recursion() {
    const LENGTH: usize = 20_000;
    let mut nodes = vec![node(&format!("y = Reshape x s{LENGTH}"))];
    nodes.extend((0..LENGTH).rev().map(|step| node(&format!("s{} = Neg s{step}", step + 1))));
    nodes.push(node("s0 = Shape x"));
    assert_eq!(graph(model(&[input("x", FLOAT, "N")], &[], &nodes)).unwrap().output_types()[0].to_string(), "f32[N]");
}
