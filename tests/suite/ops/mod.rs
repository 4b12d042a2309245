//! The op set. Each op has a case, `tests/ops/<name>.tl`, and the tests here run them all, so a new op needs no test
//! code. What the ops compute is checked against outside references in `tests/python`.

mod audit;
mod custom;
mod differential;
mod errors;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenlift_core::{DType, Result, error};
use tenlift_graph::{Graph, Registry, text};

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("ops")
}

fn parse(text: &str, registry: &Arc<Registry>) -> Result<Graph> {
    text::parse(text, registry, &mut |file, _| Err(error!(Io, "there is no file `{file}`")))
}

/// The verified `loops` stage of a graph, as text.
fn loops(graph: &Graph) -> Result<String> {
    let program = tenlift_transform::lower(&tenlift_transform::optimize(graph, graph.registry())?, &[])?;
    program.verify()?;
    Ok(program.to_string())
}

#[test]
fn the_printed_schedule_of_each_op_gives_its_loops() {
    Case::all().iter().for_each(|case| drop(crate::support::assert_steps_replay(&case.graph().into())));
}

/// The case of one op. Its inputs are all `f32` or all `i32`, and may have the size `N`.
struct Case {
    op: String,
    text: String,
}

impl Case {
    /// The case of each op that has one. `TENLIFT_OP=name` narrows a run to one op.
    fn all() -> Vec<Case> {
        let only = std::env::var("TENLIFT_OP").ok();
        let case = |op: &String| {
            let text = std::fs::read_to_string(directory().join(format!("{op}.tl"))).ok()?;
            only.as_ref().is_none_or(|only| only == op).then(|| Case { op: op.clone(), text })
        };
        tenlift_ops::registry().ops().filter_map(|op| case(&op.name)).collect()
    }

    fn graph(&self) -> Graph {
        parse(&self.text, &tenlift_ops::registry()).unwrap_or_else(|error| panic!("{}.tl: {error}", self.op))
    }

    /// The graph with inputs of another dtype, unless the op refuses that.
    fn graph_of(&self, dtype: DType) -> Result<Graph> {
        let written = self.graph().input_types()[0].dtype;
        parse(&self.text.replace(&format!(": {written}["), &format!(": {dtype}[")), &tenlift_ops::registry())
    }
}
