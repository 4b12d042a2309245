//! Tensor expressions, and schedules written by hand.
//!
//! Say what each element of a tensor is, in a [`Scope`]. The finished [`Function`] compiles on its own with the
//! automatic schedule, becomes an op that fuses with its neighbours, or gives a [`Schedule`] whose loops you transform
//! yourself. No sequence of these calls can make code that reads or writes out of bounds.
//!
//! ```
//! use tenlift::loops::{Scope, Tail};
//! use tenlift::{DType, Int, Options, View};
//!
//! let (scope, n) = (Scope::new("smooth"), Int::symbol("N"));
//! let x = scope.placeholder("x", DType::F32, [&n]);
//! let y = scope.compute("y", [&n - 1], |i| (x.at([i[0]]) + x.at([i[0] + 1])) * 0.5);
//!
//! let mut schedule = scope.finish(&[y])?.schedule()?;
//! let [blocks, elements] = schedule.split(schedule.find_loop("i")?, 4096, Tail::Short)?;
//! schedule.parallelize(blocks)?;
//! schedule.vectorize(elements, 8)?;
//!
//! let outputs = schedule.compile(&Options::new())?.call(&[View::new(&[3], &[1.0f32, 2.0, 4.0])?])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), [1.5, 3.0]);
//! # Ok::<(), tenlift::Error>(())
//! ```

mod expr;
mod function;
mod launch;
mod operators;
mod schedule;
mod scope;

pub use expr::{Expr, Operand};
pub use function::{Function, lowering, op};
pub(crate) use launch::HandScheduled;
pub(crate) use schedule::apply;
pub use schedule::{Buffer, Loop, Schedule};
pub use scope::{Array, NO_AXES, Reducer, Scope};
pub use tenlift_loops::Tail;
