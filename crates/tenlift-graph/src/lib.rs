//! The graph IR, its builder, verifier and text format, and what an op definition is. It knows no particular op but
//! `astype`, which promotion inserts.

#[warn(missing_docs)]
mod argument;
#[warn(missing_docs)]
mod builder;
#[warn(missing_docs)]
mod call;
mod graph;
mod names;
#[warn(missing_docs)]
mod op;
mod prune;
#[warn(missing_docs)]
mod registry;
mod replay;
mod sizes;
pub mod text;
mod verify;

/// The methods that the compiler's own crates use on the types that `tenlift` exports. They are in traits, which it
/// does not export, so users cannot come to depend on them.
pub mod internal {
    pub use crate::builder::{Apply, Assume, BuilderState, ComputedSizes, Scans, Subgraphs};
    pub use crate::{argument::ArgParts, call::CallParts, op::LoweringParts, registry::OpIds, replay::Inline};
    pub use crate::{graph::GraphParts, names::Naming, prune::Prune, verify::Verify};
}

pub use argument::Arg;
pub use builder::{Builder, Closure, varying_sizes};
pub use call::Call;
pub use graph::{
    Definition, Graph, Input, Kind, Mode, Node, NodeId, Origin, Output, Scan, Shape, Type, Value, ValueData, Values,
};
pub use op::{
    Batching, BatchingRule, Decomposition, Derivative, JvpRule, Lowering, LoweringRule, OnComplex, OpDef, Param,
    ParamKind, Promotion, ShapeRule, Tangents, TransposeRule,
};
pub use registry::{OpId, Registry};
pub use replay::Replay;
pub use sizes::{Check, Relation, Sizes, Substitution};
