//! The graph IR, its builder, verifier and text format, and what an op definition is. It knows no particular op but
//! `cast`, which promotion inserts.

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

pub use argument::Arg;
pub use builder::{Builder, Closure};
pub use call::Call;
pub use graph::{
    Definition, Graph, Input, Kind, Mode, Node, NodeId, Origin, Output, Shape, Type, Value, ValueData, Values,
};
pub use op::{
    Batching, BatchingRule, Decomposition, Derivative, JvpRule, Lowering, LoweringRule, OpDef, Param, ParamKind,
    Promotion, ShapeRule, Tangents, TransposeRule,
};
pub use registry::{OpId, Registry};
pub use replay::Replay;
pub use sizes::{Check, Relation, Sizes, Substitution};
