//! The graph IR, its builder, verifier and text format, and what an op definition is. It knows no particular op but
//! `cast`, which promotion inserts.

mod argument;
mod builder;
mod call;
mod graph;
mod op;
mod registry;
mod sizes;

pub use argument::Arg;
pub use builder::{Builder, Closure};
pub use call::Call;
pub use graph::{
    Definition, Graph, Input, Kind, Mode, Node, NodeId, Origin, Output, Shape, Type, Value, ValueData, Values,
};
pub use op::{
    Batching, BatchingRule, Decomposition, Derivative, JvpRule, Lowering, OpDef, Param, ParamKind, Promotion,
    ShapeRule, Tangents, TransposeRule,
};
pub use registry::{OpId, Registry};
pub use sizes::{Check, Relation, Sizes};
