//! tenlift compiles tensor programs to native CPU code inside your process, in milliseconds.
//!
//! Build a [`Graph`] or load a [`Model`], compile it to a [`Program`], and call that from any number of threads.
//!
//! ```
//! use tenlift::{DType, Int, Model, Ops, Options, Type, View};
//!
//! let b = tenlift::builder("scale");
//! let x = b.input("x", Type::new(DType::F32, [Int::symbol("N")]))?;
//! b.output("y", b.add(b.multiply(x, 2.0)?, 1.0)?)?;
//!
//! let program = Model::from(b.finish()?).compile(&Options::new())?;
//! let outputs = program.call(&[View::new(&[3], &[1.0f32, 2.0, 3.0])?])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), [3.0, 5.0, 7.0]);
//! # Ok::<(), tenlift::Error>(())
//! ```
//!
//! A [`Context`] makes calls that never compile, allocate or lock. [`Program::dump`], [`Program::profile`] and
//! [`Program::check`] show what the compiler did.

#![warn(missing_docs)]

#[cfg(feature = "ndarray")]
pub mod arrays;
mod check;
mod context;
mod dump;
mod files;
pub mod loops;
mod model;
mod options;
mod pipeline;
mod profile;
mod program;
mod specialization;
pub mod transform;

pub use check::{Check, Difference};
pub use context::Context;
pub use dump::Format;
pub use files::{Loader, read_safetensors};
pub use model::{Model, Port};
pub use options::{Isa, Options};
pub use pipeline::Stage;
pub use profile::{KernelProfile, Profile};
pub use program::Program;
pub use tenlift_core::{
    Category, DType, Element, Error, ErrorKind, Int, Result, Scalar, Symbol, Tensor, View, ViewMut, bf16, f16,
};
pub use tenlift_graph::{
    Arg, Builder, Call, Graph, Lowering, OpDef, Param, ParamKind, Registry, Type, Value, Values, args,
};
pub use tenlift_ops::{Ops, registry};
pub use tenlift_runtime::Executor;

/// Ops of your own in ONNX files: see [`Loader::importers`] and [`Model::to_onnx`].
pub mod onnx {
    pub use tenlift_onnx::{Attribute, Importers, NewNode, Node, Translations, Wire, Writer};
}

/// Starts a graph over the built-in ops. To use ops of your own as well, pass a [`Registry`] to [`Builder::new`].
pub fn builder(name: &str) -> Builder {
    Builder::new(name, registry())
}

/// Whether the built-in op of this name can be compiled for these operands and attributes. A host asks this of each
/// of its nodes to find the parts of its graph to hand over. The error says why not.
///
/// ```
/// use tenlift::{DType, Type, supports};
///
/// let matrix = Type::new(DType::F32, [8, 8]);
/// assert!(supports("matmul", &[matrix.clone(), matrix.clone()], &[("transpose_b", true.into())]).is_ok());
/// assert!(supports("fourier", &[matrix], &[]).is_err());
/// ```
pub fn supports(op: &str, operands: &[Type], attributes: &[(&str, Arg)]) -> Result<()> {
    let b = builder("query");
    let inputs = operands.iter().enumerate().map(|(position, ty)| b.input(&format!("x{position}"), ty.clone()));
    let mut inputs: Vec<Arg> = inputs.map(|input| input.map(Arg::from)).collect::<Result<_>>()?;
    let params = &b.registry()[b.registry().lookup(op)?].params;
    if params.first().is_some_and(|first| first.kind == ParamKind::Tensors) {
        inputs = vec![Arg::List(inputs)];
    }
    for (position, result) in b.apply_named(op, inputs, attributes.to_vec())?.into_iter().enumerate() {
        b.output(&format!("y{position}"), result)?;
    }
    let graph = b.finish()?;
    let optimized = tenlift_transform::optimize(&graph, &graph.registry)?;
    tenlift_transform::lower(&optimized, &vec![None; operands.len()]).map(drop)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/embedding.md")]
struct EmbeddingGuide;
