//! From graph to graph (decomposition, folding, `grad`, `vmap`), and from graph to loops.
//!
//! Each transform is one walk that replays a graph into a builder, keeping the ops that it can handle and decomposing
//! the rest. Those at the top of this crate add to a builder, so that they nest while a function is being traced;
//! those in [`whole`] map one finished graph to another.

mod batch;
mod complex;
mod derive;
mod evaluate;
mod expand;
mod lower;
mod optimize;
mod scan;
mod tensors;
mod trace;
pub mod whole;

pub use batch::{axes_for, member_types, vmap};
pub use derive::{Pullback, jvp, value_and_grad, vjp};
pub use evaluate::evaluate;
pub use lower::{lower, lower_in_place};
pub use optimize::{decompose, optimize, optimize_in_place, specialize};
pub use tensors::zeros;
pub use trace::Transforms;
