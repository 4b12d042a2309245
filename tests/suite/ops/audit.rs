//! What every op must have, and what is pinned for each: its lowering, its dtypes and its line in the reference.

use std::collections::BTreeMap;

use tenlift_core::{DType, ErrorKind};
use tenlift_graph::internal::*;
use tenlift_ops::{REFERENCE, registry};

use super::{Case, directory, loops, parse};

const UPDATE: &str = "run `INSTA_UPDATE=always cargo test -p tenlift-tests ops::audit`, and read what changes";

fn updating() -> bool {
    std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always")
}

#[test]
fn every_op_is_primitive_or_composite_and_has_a_case() {
    let mut missing = Vec::new();
    for op in registry().ops() {
        let name = &op.name;
        let mut require = |holds: bool, remedy: String| missing.extend((!holds).then(|| format!("`{name}`: {remedy}")));
        require(
            op.lowering.is_some() != op.decomposition.is_some(),
            "in the spec, give it either `decompose`, or `shape` and `lower`".into(),
        );
        require(op.doc.ends_with('.'), "in the spec, give it a sentence as `doc`".into());
        let text = std::fs::read_to_string(directory().join(format!("{name}.tl"))).unwrap_or_default();
        let applies = parse(&text, &registry()).is_ok_and(|graph| {
            !graph.inputs().is_empty() && graph.nodes().iter().any(|node| graph.op_name(node) == name)
        });
        require(applies, format!("add tests/ops/{name}.tl, a small graph with an input that applies it"));
    }
    assert!(missing.is_empty(), "\n{}", missing.join("\n"));
}

#[test]
fn lowerings() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(directory().join("lowerings"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for case in Case::all() {
        let pinned = directory().join(format!("lowerings/{}.snap", case.op)).exists();
        assert!(pinned || updating(), "`{}` has no lowering snapshot: {UPDATE}", case.op);
        let text = loops(&case.graph()).unwrap_or_else(|error| panic!("{}: {error}", case.op));
        settings.bind(|| insta::assert_snapshot!(case.op.as_str(), text));
    }
}

/// Ops are grouped by the dtype of their first result for each dtype of their operands. `-` is a refusal.
#[test]
fn dtypes() {
    let row = |cells: [&str; 15]| cells.map(|cell| format!("{cell:5}")).concat().trim_end().to_owned();
    let mut groups: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for case in Case::all() {
        let result = |dtype| match case.graph_of(dtype) {
            Ok(graph) => graph.output_types()[0].dtype.name(),
            Err(error) => {
                assert!(
                    error.kind() == ErrorKind::Graph && (error.message().contains(&case.op) || dtype.is_complex()),
                    "{error}"
                );
                "-"
            }
        };
        groups.entry(row(DType::ALL.map(result))).or_default().push(case.op);
    }
    let mut table = row(DType::ALL.map(DType::name));
    for (results, ops) in groups {
        table += &format!("\n\n{results}");
        table.extend(ops.chunks(8).map(|line| format!("\n    {}", line.join(" "))));
    }
    insta::assert_snapshot!(table);
}

#[test]
fn the_reference_is_current() {
    let path = directory().join("../../docs/ops.md");
    if updating() {
        std::fs::write(&path, REFERENCE).unwrap();
    }
    assert!(std::fs::read_to_string(path).is_ok_and(|page| page == REFERENCE), "docs/ops.md is stale: {UPDATE}");
}

#[test]
fn former_names_parse_to_the_present_ones() {
    let printed = |call: &str| {
        let text = format!("graph(%a: f32[3, 2], %b: f32[4, 3]) {{ %y = {call} return %y }}");
        parse(&text, &registry()).unwrap().to_string()
    };
    let present = printed("matmul(%a, %b, transpose_a=true, transpose_b=true)");
    assert_eq!(printed("matmul_v2(%a, %b, trans_x=true, trans_y=true)"), present);
    assert!(present.contains("matmul(%a, %b, transpose_a=true, transpose_b=true)"), "{present}");
}
