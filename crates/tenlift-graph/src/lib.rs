//! The graph IR, its builder, verifier and text format, and what an op definition is. It knows no particular op but
//! `cast`, which promotion inserts.

mod argument;
mod builder;
mod call;
mod graph;
mod names;
mod op;
mod prune;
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
    Batching, BatchingRule, Decomposition, Derivative, JvpRule, Lowering, OpDef, Param, ParamKind, Promotion,
    ShapeRule, Tangents, TransposeRule, unchecked_lowering,
};
pub use registry::{OpId, Registry};
pub use replay::Replay;
pub use sizes::{Check, Relation, Sizes, Substitution};
