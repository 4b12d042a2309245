//! Derivatives and `vmap`. Each makes ordinary ops, which fuse and compile like any others, so they compose freely.
//!
//! The functions here map one finished [`Graph`] to another. The methods of [`Transforms`] do the same to a closure
//! while a graph is being built, so that a whole training step can be one graph:
//!
//! ```
//! use tenlift::transform::Transforms;
//! use tenlift::{DType, Model, Ops, Options, Type, View};
//!
//! let b = tenlift::builder("descend");
//! let x = b.input("x", Type::new(DType::F32, [2]))?;
//! let gradients = b.grad(&[x], |x| b.vecdot(x[0], x[0], 0))?;
//! b.output("next", b.subtract(x, b.multiply(gradients[0], 0.25)?)?)?;
//!
//! let program = Model::from(b.finish()?).compile(&Options::new())?;
//! assert_eq!(program.call(&[View::new(&[2], &[4.0f32, -2.0])?])?[0].to_vec::<f32>(), [2.0, -1.0]);
//! # Ok::<(), tenlift::Error>(())
//! ```

use tenlift_core::{Int, Result};
use tenlift_graph::Graph;
use tenlift_transform::whole;
pub use tenlift_transform::{Pullback, Transforms};

/// The gradient of the first output, which is a float with no axes. The outputs are `grad_x` for each input `x` that
/// is named in `with_respect_to`; if none is, for each that is a float.
pub fn grad(graph: &Graph, with_respect_to: &[&str]) -> Result<Graph> {
    whole::grad(graph, with_respect_to, false)
}

/// As [`grad`], with the outputs of `graph` before the gradients.
pub fn value_and_grad(graph: &Graph, with_respect_to: &[&str]) -> Result<Graph> {
    whole::grad(graph, with_respect_to, true)
}

/// As [`grad`], for outputs of any shape. After the inputs of `graph` it takes `cotangent_y` for each output `y` that
/// is named in `of`; if none is, for each that is a float. The terms of the other outputs are never built.
pub fn vjp(graph: &Graph, with_respect_to: &[&str], of: &[&str]) -> Result<Graph> {
    whole::vjp(graph, with_respect_to, of)
}

/// Forward mode. After the inputs of `graph` it takes `tangent_x` for each input `x` in `with_respect_to` (if that is
/// empty, each float), and after its outputs it gives `tangent_y` for each float output `y`.
pub fn jvp(graph: &Graph, with_respect_to: &[&str]) -> Result<Graph> {
    whole::jvp(graph, with_respect_to)
}

/// `graph` for a whole batch of `size`, which may be a symbol. Each input and output gains an axis at the position
/// that `in_axes` or `out_axes` gives, or with `None` is shared by the batch. A single entry stands for all.
pub fn vmap(graph: &Graph, in_axes: &[Option<i64>], out_axes: &[Option<i64>], size: impl Into<Int>) -> Result<Graph> {
    whole::vmap(graph, in_axes, out_axes, &size.into())
}
