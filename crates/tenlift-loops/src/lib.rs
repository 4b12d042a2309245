//! The loop-nest IR, with its analyses, its scheduling primitives and its interpreter. It knows nothing of ops,
//! graphs or machine code, and holds no policy.

pub mod analysis;
mod band;
mod binding;
mod build;
mod expr;
pub mod indices;
mod interpret;
mod kernel;
pub mod print;
mod program;
mod schedule;
mod stmt;
mod survey;
mod tables;
mod verify;

pub use binding::{Binding, Check, Relation};
pub use build::{Array, Builder, Operand, Unrolled, Value};
pub use expr::{BinaryOp, Expr, ExprId, FaultId, Indices, UnaryOp};
pub use interpret::{Evaluation, Interpreter, interpret, unravel};
pub use kernel::Kernel;
pub use program::{Axis, Definition, Fault, Nest, Origin, OriginId, Program, Step};
pub use schedule::{Care, Factor, Schedule, Tail};
pub use stmt::{Freedom, Loop, LoopKind, ReduceOp, Stmt};
pub use survey::SumOfProducts;
pub use tables::{Buffer, BufferId, Tables};
