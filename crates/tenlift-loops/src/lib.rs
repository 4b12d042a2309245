//! The loop-nest IR, with its analyses, its scheduling primitives and its interpreter. It knows nothing of ops,
//! graphs or machine code, and holds no policy.

pub mod analysis;
mod build;
mod expr;
mod interpret;
mod kernel;
pub mod print;
mod program;
pub mod rewrite;
mod schedule;
mod stmt;
mod tables;
mod verify;

pub use build::{Array, Builder, Operand, Value};
pub use expr::{BinaryOp, Expr, ExprId, FaultId, Indices, UnaryOp};
pub use interpret::{Evaluation, Interpreter, interpret};
pub use kernel::Kernel;
pub use program::{Axis, Definition, Fault, Origin, OriginId, Program, Stage, Step};
pub use schedule::{Schedule, Tail};
pub use stmt::{Loop, LoopKind, ReduceOp, Stmt};
pub use tables::{Buffer, BufferId, Tables};
