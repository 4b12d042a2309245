//! Malformed files, and external data.

use std::fs;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift_core::ErrorKind;
use tenlift_graph::internal::*;
use tenlift_onnx::{Given, Importers, Model};

use super::message::*;
use super::{floats, graph, graph_with, run};

fn add_weight(weight: Message) -> Message {
    model(&[input("x", FLOAT, "2")], &[weight], &[node("y = Add x w")])
}

fn of_nodes(nodes: &[&str]) -> Message {
    model(&[input("x", FLOAT, "2")], &[], &nodes.iter().map(|text| node(text)).collect::<Vec<_>>())
}

fn two_floats() -> Vec<u8> {
    [10f32, 20.0].iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn a_malformed_model_gets_an_error_that_names_the_cause() {
    let looping = of_nodes(&["y = local:F x"]).bytes(25, function("F", &[node("b = local:F a")]));
    let expanded = model(&[input("x", FLOAT, "1")], &[ints("s", &[1 << 40, 1 << 40])], &[node("y = Expand x s")]);
    let cases = [
        (of_nodes(&["a = Relu y", "y = Add a x"]), "the graph has a cycle through node `a`"),
        (of_nodes(&["y = Add x w"]), "`w` is used, but no input, initialiser or node defines it"),
        (of_nodes(&["z = Relu x"]), "`y` is used, but no input"),
        (of_nodes(&["y = Relu x", "y = Neg x"]), "`y` is defined twice"),
        (of_nodes(&["y = Add x"]), "Add `y`: input 1 is missing"),
        (of_nodes(&["y = Cast x"]), "Cast `y`: the attribute `to` is missing"),
        (of_nodes(&["z y = Relu x"]), "the output `y` is not one that tenlift computes"),
        (add_weight(tensor("w", FLOAT, &[2])), "initialiser `w`: f32[2] takes 2 elements, but the file holds 0"),
        (add_weight(tensor("w", FLOAT, &[2]).bytes(9, [0; 7])), "f32[2] takes 8 bytes, but the file holds 7"),
        (add_weight(tensor("w", FLOAT, &[1 << 38])), "takes 274877906944 elements, but the file holds 0"),
        (add_weight(tensor("w", FLOAT, &[1 << 40, 1 << 40])), "passes the limit"),
        (add_weight(tensor("w", FLOAT, &[-2])), "the shape [-2] has a negative size"),
        (add_weight(tensor("w", 8, &[2])), "tensors of strings are not supported"),
        (add_weight(tensor("w", FLOAT, &[3]).bytes(9, [0; 12])), "Add `y`: add(f32[2], f32[3])"),
        (expanded, "passes the limit"),
        (looping, "nested more than 32 deep"),
        (of_nodes(&["y = Relu x"]).bytes(8, Message::default().int(2, 99)), "the model uses opset 99"),
    ];
    for (file, cause) in cases {
        let error = graph(file).unwrap_err();
        assert!(error.message().contains(cause), "`{error}` does not say `{cause}`");
    }
}

#[test]
fn every_truncation_is_refused() {
    let whole = add_weight(tensor("w", FLOAT, &[2]).bytes(9, two_floats())).0;
    assert_eq!(run(&graph(whole.clone()).unwrap(), &[floats(&[1.0, 2.0])]), [11.0, 22.0]);
    for length in 0..whole.len() {
        let error = graph(whole[..length].to_vec()).unwrap_err();
        assert!(error.message().contains("truncated"), "at {length}: {error}");
    }
}

#[test]
fn damaged_bytes_never_panic() {
    let nodes = [
        node("s = Shape x"),
        node("r = Slice x a b"),
        node("t = Tile r b2"),
        node("u v = Split t").bytes(5, int_attribute("axis", 1)),
        node("c = Concat u v").bytes(5, int_attribute("axis", -1)),
        node("y = Reshape c s"),
    ];
    let whole = model(&[input("x", FLOAT, "N 4")], &[ints("a", &[0]), ints("b", &[2]), ints("b2", &[1, 1])], &nodes).0;
    graph(whole.clone()).unwrap();
    let (mut generator, mut refused) = (SmallRng::seed_from_u64(1), 0);
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        bytes[generator.random_range(0..whole.len())] = generator.random_range(0..128);
        let outcome = Model::from_bytes(bytes)
            .and_then(|model| model.import(tenlift::registry(), &Importers::default(), &Given::default()));
        assert!(outcome.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Internal), "{outcome:?}");
        refused += usize::from(outcome.is_err());
    }
    assert!(refused > 1000);
}

fn with_external_data(location: &str, offset: usize) -> Message {
    let entry = |key, value: &str| Message::default().bytes(1, key).bytes(2, value);
    add_weight(
        tensor("w", FLOAT, &[2])
            .each(13, [entry("location", location), entry("offset", &offset.to_string())])
            .int(14, 1),
    )
}

fn from_path(path: &std::path::Path) -> tenlift::Result<Model> {
    Model::from_file(fs::read(path).unwrap(), path)
}

fn sums(model: Model) -> Vec<f32> {
    run(&graph_with(&model, &Importers::default(), &Given::default()).unwrap(), &[floats(&[1.0, 2.0])])
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside.bin"));
    fs::create_dir_all(folder.join("data")).unwrap();
    let contents = [vec![0; 3], two_floats()].concat();
    fs::write(folder.join("data/w.bin"), &contents).unwrap();
    fs::write(&outside, &contents).unwrap();
    let load = |location: &str, offset| {
        fs::write(folder.join("model.onnx"), with_external_data(location, offset)).unwrap();
        from_path(&folder.join("model.onnx"))
    };
    assert_eq!(sums(load("data/w.bin", 3).unwrap()), [11.0, 22.0]);

    let refusal = |location, offset| load(location, offset).unwrap_err().to_string();
    assert!(refusal("data/w.bin", 4).contains("`data/w.bin` has 11 bytes, but the tensor is at 4..12"));
    assert!(refusal("absent.bin", 0).contains("cannot read"));
    assert!(refusal("data", 0).contains("not a regular file"));
    assert!(refusal("../outside.bin", 3).contains("outside the model's folder"));
    assert!(refusal(outside.to_str().unwrap(), 3).contains("outside the model's folder"));
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link.bin")).unwrap();
        assert!(refusal("link.bin", 3).contains("outside the model's folder"));

        // A download cache links both the model and its data into one store.
        fs::write(root.path().join("stored"), with_external_data("link.bin", 3)).unwrap();
        std::os::unix::fs::symlink(root.path().join("stored"), folder.join("cached.onnx")).unwrap();
        assert_eq!(sums(from_path(&folder.join("cached.onnx")).unwrap()), [11.0, 22.0]);
    }
}

#[test]
fn external_data_that_only_a_node_names_is_read_at_the_load() {
    let folder = tempfile::tempdir().unwrap();
    let location = Message::default().bytes(1, "location").bytes(2, "w.bin");
    let value = Message::default().bytes(1, "value").bytes(5, tensor("", FLOAT, &[2]).bytes(13, location).int(14, 1));
    let nodes = [node("w = Constant").bytes(5, value.int(20, 4)), node("y = Add x w")];
    fs::write(folder.path().join("model.onnx"), model(&[input("x", FLOAT, "2")], &[], &nodes)).unwrap();
    fs::write(folder.path().join("w.bin"), two_floats()).unwrap();
    let loaded = from_path(&folder.path().join("model.onnx")).unwrap();
    drop(folder);
    assert_eq!(sums(loaded), [11.0, 22.0]);
}

#[test]
fn external_data_can_be_handed_over_in_memory() {
    let file = with_external_data("w.bin", 0);
    assert_eq!(sums(Model::from_parts(file.clone(), [("w.bin".to_owned(), two_floats())]).unwrap()), [11.0, 22.0]);
    assert!(Model::from_bytes(file).unwrap_err().message().contains("the weights are in `w.bin`"));
}

#[test]
fn weights_are_not_copied() {
    let file: std::sync::Arc<[u8]> = add_weight(tensor("w", FLOAT, &[2]).bytes(9, two_floats())).0.into();
    let graph = graph(file.clone()).unwrap();
    assert!(graph.values().values().any(|data| {
        matches!(&data.definition, tenlift_graph::Definition::Constant(weight) if file.as_ptr_range().contains(&weight.bytes().as_ptr()))
    }));
}
