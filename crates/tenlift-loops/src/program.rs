//! A whole program as lowering leaves it: nests, each of which defines buffers that nothing else writes.

use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use tenlift_core::{Error, ErrorKind, Int, Symbol, Tensor, Var};

use crate::{Binding, BufferId, ExprId, FaultId, ReduceOp, Stmt, Tables};

/// An entry of [`Program::origins`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OriginId(u32);
entity_impl!(OriginId, "origin");

/// The graph node that a nest came from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The name of the node's first result in the `optimized` graph.
    pub value: String,
    /// The op that the user wrote: for a node out of a decomposition, the outermost composite.
    pub op: String,
    /// Where the user wrote it: a line and column, or an ONNX node's name. It may be empty.
    pub source: String,
}

impl Origin {
    /// `error`, with the op and its place in front.
    pub fn locate(&self, error: Error) -> Error {
        match (self.op.as_str(), self.source.as_str()) {
            ("", _) => error,
            (op, "") => error.context(op),
            (op, source) => error.context(format_args!("{op} at {source}")),
        }
    }
}

/// An error that running code can raise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub origin: OriginId,
    /// What went wrong, such as `index out of range for an axis of size 30522`.
    pub message: String,
}

impl Fault {
    /// The error that the caller gets, which names the op and its place.
    pub fn error(&self, origin: &Origin) -> Error {
        origin.locate(Error::new(ErrorKind::Runtime, &self.message))
    }
}

/// A variable that runs over `0..extent`, where the extent is in terms of symbols alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub var: Var,
    pub extent: Int,
}

/// One loop nest of a lowering. No two nests share a variable.
#[derive(Clone, Debug)]
pub struct Nest {
    pub origin: OriginId,
    /// The outer loops, whose iterations are independent. Unless the nest is opaque, they index its output.
    pub axes: Vec<Axis>,
    pub definition: Definition,
    /// For an opaque nest that changes only some elements of its one output, the buffer that holds the others. Nothing
    /// else reads that, so the two can be the same memory.
    pub base: Option<BufferId>,
}

/// What a nest does at each point of its axes.
#[derive(Clone, Debug)]
pub enum Definition {
    /// `output[axes] = value`.
    Compute { output: BufferId, value: ExprId },
    /// `output[axes]` is `value` combined over all of `over`, in any order. The output has the value's dtype.
    Reduce { output: BufferId, op: ReduceOp, over: Vec<Axis>, value: ExprId },
    /// Serial statements that write `outputs` (scatter, scan, sort, a host call). Producers may be
    /// inlined into them, and consumers wait for the whole nest.
    Opaque { outputs: Vec<BufferId>, body: Vec<Stmt> },
}

impl Nest {
    /// The buffers that this nest defines.
    pub fn outputs(&self) -> &[BufferId] {
        match &self.definition {
            Definition::Compute { output, .. } | Definition::Reduce { output, .. } => std::slice::from_ref(output),
            Definition::Opaque { outputs, .. } => outputs,
        }
    }

    /// The expressions that this nest evaluates.
    pub fn exprs(&self) -> Vec<ExprId> {
        match &self.definition {
            Definition::Compute { value, .. } | Definition::Reduce { value, .. } => vec![*value],
            Definition::Opaque { body, .. } => Stmt::walk(body).flat_map(Stmt::exprs).collect(),
        }
    }
}

/// Work in order, with structured control flow. The work is nests at first, and kernel launches after fusion.
///
/// Values pass out of a branch, and from one iteration to the next, in buffers that only `Copy` writes.
#[derive(Clone, Debug)]
pub enum Step<Work> {
    Run(Work),
    /// Copies between two row-major buffers of one dtype and shape.
    Copy {
        from: BufferId,
        to: BufferId,
    },
    /// Takes one branch, by a `bool` buffer with no axes.
    If {
        condition: BufferId,
        then: Vec<Step<Work>>,
        otherwise: Vec<Step<Work>>,
    },
    /// Repeats `body` for as long as a `bool` buffer with no axes holds true before it.
    While {
        condition: BufferId,
        body: Vec<Step<Work>>,
    },
    /// Learns sizes from data, or tests what the steps after it need of sizes.
    Bind(Binding),
}

impl<Work> Step<Work> {
    /// Every step of `steps` at any depth, in the order in which they are written.
    pub fn walk(steps: &[Step<Work>]) -> impl Iterator<Item = &Step<Work>> {
        let mut stack: Vec<&Step<Work>> = steps.iter().rev().collect();
        std::iter::from_fn(move || {
            stack.pop().inspect(|step| match step {
                Step::If { then, otherwise, .. } => stack.extend(then.iter().chain(otherwise).rev()),
                Step::While { body, .. } => stack.extend(body.iter().rev()),
                Step::Run(_) | Step::Copy { .. } | Step::Bind(_) => {}
            })
        })
    }

    /// The buffer that this step itself reads, unless it is work.
    pub fn operand(&self) -> Option<&BufferId> {
        match self {
            Step::Run(_) => None,
            Step::Copy { from: read, .. } | Step::If { condition: read, .. } | Step::While { condition: read, .. } => {
                Some(read)
            }
            Step::Bind(binding) => binding.from.as_ref(),
        }
    }

    /// All the bindings in `steps` at any depth.
    pub fn bindings(steps: &[Step<Work>]) -> impl Iterator<Item = &Binding> {
        Step::walk(steps).filter_map(|step| if let Step::Bind(binding) = step { Some(binding) } else { None })
    }

    /// All the work in `steps` at any depth.
    pub fn work(steps: &[Step<Work>]) -> impl Iterator<Item = &Work> {
        Step::walk(steps).filter_map(|step| if let Step::Run(work) = step { Some(work) } else { None })
    }
}

/// The `loops` stage of the pipeline.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub name: String,
    pub tables: Tables,
    /// Buffers that the caller supplies, with the strides that the program is specialised on.
    pub inputs: Vec<BufferId>,
    /// Distinct buffers, each written by a nest or a copy, and none an input or a constant.
    pub outputs: Vec<BufferId>,
    /// Each input whose memory the caller also gives for an output, with that output. Only the copies that end the
    /// program write such outputs.
    pub in_place: Vec<(BufferId, BufferId)>,
    /// Row-major buffers whose contents are known.
    pub constants: Vec<(BufferId, Tensor)>,
    pub body: Vec<Step<Nest>>,
    pub origins: PrimaryMap<OriginId, Origin>,
    pub faults: PrimaryMap<FaultId, Fault>,
    /// The names of the host functions, by their numbers.
    pub functions: Vec<Arc<str>>,
    /// Likely values of symbols. They steer tuning, and never results.
    pub hints: FxHashMap<Symbol, i64>,
}

impl Program {
    /// The error that the caller gets when `fault` is raised.
    pub fn error(&self, fault: FaultId) -> Error {
        self.faults[fault].error(&self.origins[self.faults[fault].origin])
    }
}
