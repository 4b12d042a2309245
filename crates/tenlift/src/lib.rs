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
//!
//! # Stability
//!
//! The API is what this crate exports. The other `tenlift-*` crates, and their traits on the types here, are how the
//! compiler's own layers reach each other: they are no part of it, and change in any release. Enums may gain variants
//! and structs may gain fields, so match with `_` and start from a constructor. [`Values`] is a `SmallVec` of
//! `smallvec` 1, and [`struct@f16`] and [`bf16`] are those of `half` 2. [`Complex`] is that of `num-complex` 0.4.

#![warn(missing_docs)]

#[cfg(feature = "ndarray")]
pub mod arrays;
mod check;
mod context;
mod dump;
mod files;
mod in_place;
pub mod loops;
mod model;
mod object;
mod onnx_source;
mod options;
mod pipeline;
mod profile;
mod program;
mod random;
mod specialization;
pub mod transform;

pub use check::{Check, Difference};
pub use context::Context;
pub use dump::Format;
pub use files::{Loader, read_safetensors, read_safetensors_if};
pub use model::{Model, Port};
pub use options::{Isa, Options};
pub use pipeline::Stage;
pub use profile::{KernelProfile, Profile};
pub use program::Program;
pub use tenlift_core::buffers::Input;
pub use tenlift_core::{
    Category, Complex, DType, Element, Error, ErrorKind, Int, Result, Scalar, Symbol, Tensor, View, ViewMut, bf16, f16,
};
pub use tenlift_graph::{Arg, Builder, Graph, Type, Value, Values, args};
pub use tenlift_graph::{
    Batching, Call, Derivative, Lowering, OnComplex, OpDef, Param, ParamKind, Promotion, Registry,
};
pub use tenlift_ops::Ops;
pub use tenlift_runtime::Executor;

/// What ONNX files say about themselves, and ops of your own in them: see [`Loader::importers`] and [`Model::to_onnx`].
pub mod onnx {
    pub use tenlift_onnx::{Attribute, Declared, Header, Importers, NewNode, Node, Translations, Wire, Writer};
}

/// Starts a graph over the built-in ops. To use ops of your own as well, pass a [`Registry`] to [`Builder::new`].
///
/// ```
/// use tenlift::{DType, Int, Ops, Type, args};
///
/// let (b, rows) = (tenlift::builder("layer"), Int::symbol("N"));
/// let x = b.input("x", Type::new(DType::F32, [rows, 4.into()]))?;
/// let weights = b.input("weights", Type::new(DType::F32, [4, 2]))?;
/// // An op is applied by its method, or by its name with defaults for what is left out.
/// b.output("y", b.relu(b.op("matmul", args![x, weights])?)?)?;
/// assert_eq!(b.finish()?.output_types()[0].to_string(), "f32[N, 2]");
/// # Ok::<(), tenlift::Error>(())
/// ```
pub fn builder(name: &str) -> Builder {
    Builder::new(name, registry())
}

/// The built-in ops. To add to them, or to replace a lowering, change a clone.
///
/// ```
/// use std::sync::Arc;
/// use tenlift::{Loader, OpDef, Ops, Options, Param, ParamKind, Registry, View};
///
/// let mut registry = Registry::clone(&tenlift::registry());
/// registry.register(OpDef {
///     decomposition: Some(Arc::new(|b, call| {
///         let x = call.value("x");
///         Ok([b.multiply(b.multiply(x, x)?, x)?].into_iter().collect())
///     })),
///     ..OpDef::new("acme.cube", [Param::new("x", ParamKind::Tensor)])
/// })?;
///
/// let loader = Loader::default().registry(registry.into());
/// let program = loader.parse("graph(%x: f32[N]) { %y = acme.cube(%x) return %y }")?.compile(&Options::new())?;
/// assert_eq!(program.call(&[View::new(&[2], &[2.0f32, -3.0])?])?[0].to_vec::<f32>(), [8.0, -27.0]);
/// # Ok::<(), tenlift::Error>(())
/// ```
pub fn registry() -> std::sync::Arc<Registry> {
    tenlift_ops::registry()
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
    let params = &b.registry().get(op)?.params;
    if params.first().is_some_and(|first| first.kind == ParamKind::Tensors) {
        inputs = vec![Arg::List(inputs)];
    }
    for (position, result) in b.apply_named(op, inputs, attributes.to_vec())?.into_iter().enumerate() {
        b.output(&format!("y{position}"), result)?;
    }
    let graph = b.finish()?;
    let optimized = tenlift_transform::optimize(&graph, graph.registry())?;
    tenlift_transform::lower(&optimized, &vec![None; operands.len()]).map(drop)
}

#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../../docs/embedding.md")]
    struct EmbeddingGuide;

    #[doc = include_str!("../../../docs/adding-an-op.md")]
    struct AddingAnOpGuide;

    #[doc = include_str!("../../../docs/ahead-of-time.md")]
    struct AheadOfTimeGuide;

    #[doc = include_str!("../../../docs/onnx.md")]
    struct OnnxGuide;

    #[doc = include_str!("../../../docs/language-models.md")]
    struct LanguageModelsGuide;

    #[doc = include_str!("../../../docs/scheduling.md")]
    struct SchedulingGuide;

    #[doc = include_str!("../../../docs/transforms.md")]
    struct TransformsGuide;
}
