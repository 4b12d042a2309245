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

use tenlift_core::Result;
use tenlift_graph::Graph;
use tenlift_transform::whole;
pub use tenlift_transform::whole::{jvp, vjp, vmap};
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
