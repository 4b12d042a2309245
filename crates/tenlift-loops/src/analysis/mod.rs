//! Bounds and dependence analysis. Every answer errs on the safe side: what cannot be proved is taken to be false.

mod dependence;
mod footprint;
mod guard;
mod sites;
mod solver;
mod surroundings;
mod window;

pub(crate) use dependence::Pair;
pub(crate) use footprint::Footprint;
pub use guard::guard_loads;
pub(crate) use sites::{Site, Sites, Touch};
pub use solver::System;
pub(crate) use surroundings::Surroundings;
pub(crate) use window::{Window, size_bound};
