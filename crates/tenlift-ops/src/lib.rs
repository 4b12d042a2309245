//! The built-in ops. Each is declared once, in `spec/`, and its rules are in the module of [`families`] that has the
//! name of its spec file. The build script joins the two.

mod definitions;
mod families;
mod matrices;
mod number;
mod pointwise;
mod support;
mod window;

use tenlift_core::{DType, Int, Result};
use tenlift_graph::internal::Apply;
use tenlift_graph::{Arg, Builder, OpId, Value, Values};

pub use definitions::registry;
pub use families::sampling;
pub use support::{expanded, reshaped, with_trailing_axes};

/// The op reference, as Markdown.
pub const REFERENCE: &str = include_str!(concat!(env!("OUT_DIR"), "/ops.md"));

include!(concat!(env!("OUT_DIR"), "/methods.rs"));

/// What the rules of every family are written with.
mod prelude {
    pub(crate) use tenlift_core::{DType, Int, Result, Scalar, bail, ensure};
    pub(crate) use tenlift_graph::internal::*;
    pub(crate) use tenlift_graph::{Arg, Builder, Call, Shape, Tangents, Type, Value, Values};
    pub(crate) use tenlift_loops::{Array, Builder as Loops, ReduceOp, Value as Element};

    pub(crate) use crate::Ops;
    pub(crate) use crate::pointwise::{self, Partial};
    pub(crate) use crate::support::*;
}
