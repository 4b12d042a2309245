//! The mechanics of the scheduling primitives. They take loops by value and check no dependence: the automatic
//! schedule calls them on loops that it knows to be independent, and the checked primitives after an analysis.

mod band;
mod cache;
mod distribute;
mod flatten;
mod rfactor;
mod simplify;
mod slice;
mod split;
mod substitute;

pub use band::Band;
pub use cache::cache;
pub use distribute::distribute;
pub use flatten::flatten;
pub use rfactor::rfactor;
pub use simplify::{simplify, simplify_expr};
pub use slice::slice;
pub use split::split;
pub use substitute::{accesses, duplicate, extent_bound, redirect, substitute};
