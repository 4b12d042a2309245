//! Reading and replacing the indices in statements, which is how nests are put together from other nests. Nothing here
//! reorders iterations: only the primitives of a [`Schedule`](crate::Schedule) do that.

mod simplify;
mod substitute;

pub use simplify::{simplify, simplify_expr};
pub(crate) use substitute::duplicate;
pub use substitute::{accesses, redirect, substitute};
