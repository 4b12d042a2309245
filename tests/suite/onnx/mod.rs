//! ONNX in and out, through the interpreter. The standard's own tests, and comparisons of compiled code with ONNX
//! Runtime, are in `tests/python`.

mod export;
mod files;
mod import;
mod message;

use tenlift_core::{Result, Tensor};
use tenlift_graph::Graph;
use tenlift_graph::internal::*;
use tenlift_onnx::{Given, Imported, Importers, Model};

fn graph_with(model: &Model, importers: &Importers, given: &Given) -> Result<Graph> {
    match model.import(tenlift::registry(), importers, given)? {
        Imported::Graph(graph) => graph.verify().map(|()| graph),
        Imported::Needs(needs, _) => panic!("the import needs {needs:?}"),
    }
}

/// The graph of a model that needs to know nothing of its inputs.
fn graph(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Graph> {
    graph_with(&Model::from_bytes(bytes)?, &Importers::default(), &Given::default())
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

fn run(graph: &Graph, inputs: &[Tensor]) -> Vec<f32> {
    tenlift_transform::evaluate(graph, inputs).unwrap()[0].to_vec()
}

#[test]
fn the_coverage_table_is_current() {
    const START: &str = "<!-- Generated from here on: TENLIFT_BLESS=1 cargo test coverage_table -->\n\n";
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/onnx.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let current = [page.split_once(START).unwrap().0, START, &tenlift_onnx::coverage_table()].concat();
    if std::env::var_os("TENLIFT_BLESS").is_some() {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == current, "docs/onnx.md is out of date: set TENLIFT_BLESS=1");
}
