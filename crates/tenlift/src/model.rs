//! A program before it is compiled.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tenlift_core::{DType, Int, IntParts, Result, Symbol, View, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Substitution};
use tenlift_onnx::{Given, Header};

use crate::onnx_source::OnnxSource;
use crate::{Options, Program};

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<Int>>,
}

impl Port {
    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the elements. It is known for every input, and for the outputs of any model that has a
    /// [`Model::graph`].
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The size of each axis, which may be symbolic. It is known for any model that has a [`Model::graph`].
    pub fn shape(&self) -> Option<&[Int]> {
        self.shape.as_deref()
    }

    /// The shape, if it is known and no symbol occurs in it.
    pub(crate) fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape()?.iter().map(|size| size.as_constant()?.try_into().ok()).collect()
    }
}

/// `name: dtype[shape]`, as far as that is known.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name.escape_debug())?;
        match (self.dtype, &self.shape) {
            (Some(dtype), Some(shape)) => write!(f, ": {dtype}{shape:?}"),
            (Some(dtype), None) => write!(f, ": {dtype}[...]"),
            (None, _) => Ok(()),
        }
    }
}

/// A graph with its constants, built in memory or loaded from a `.tl` or `.onnx` file. Clones share them.
///
/// ```
/// let model = tenlift::Model::parse("graph double(%x: f32[N]) { %y = add(%x, %x) return %y }")?;
/// assert_eq!(model.inputs()[0].to_string(), "x: f32[N]");
/// assert_eq!(model.with_sizes(&[("N", 4)])?.outputs()[0].to_string(), "y: f32[4]");
/// # Ok::<(), tenlift::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    /// It is absent if the graph of an ONNX model depends on the shapes or values of some inputs.
    pub(crate) graph: Option<Arc<Graph>>,
    pub(crate) onnx: Option<Arc<OnnxSource>>,
    inputs: Arc<[Port]>,
    outputs: Arc<[Port]>,
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Model {
        let port = |name: &String, value| {
            let ty = graph.type_of(value);
            Port { name: name.clone(), dtype: Some(ty.dtype), shape: Some(ty.shape.clone()) }
        };
        let inputs = graph.inputs().iter().map(|input| port(&input.name, input.value)).collect();
        let outputs = graph.outputs().iter().map(|output| port(&output.name, output.value)).collect();
        Model { graph: Some(graph.into()), onnx: None, inputs, outputs }
    }
}

impl Model {
    /// The inputs, in the order in which calls take them.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in the order in which calls give them.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The graph. An ONNX model in which inputs decide a rank or an axis has none until it is called.
    pub fn graph(&self) -> Result<Arc<Graph>> {
        Ok(self.graph_for(None)?.0)
    }

    /// What an ONNX file says about its model.
    pub fn onnx_header(&self) -> Option<&Header> {
        self.onnx.as_ref().map(|source| source.onnx.header())
    }

    /// The `metadata_props` of an ONNX model. Any other model has none.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.onnx_header().map_or(&NONE, |header| &header.metadata)
    }

    /// The same model, with these of [its optional inputs](Header::optional_inputs) after the others. Until then their
    /// initialisers are constants.
    pub fn with_inputs(&self, names: &[&str]) -> Result<Model> {
        let Some(source) = self.onnx.as_deref().filter(|_| !names.is_empty()) else {
            ensure!(names.is_empty(), Input, "only an ONNX model has optional inputs");
            return Ok(self.clone());
        };
        let fed = source.fed.iter().cloned().chain(names.iter().map(|&name| name.to_owned())).collect();
        Model::from_onnx(OnnxSource { fed, ..source.clone() })
    }

    /// The names of the symbolic sizes that the inputs bind.
    pub fn sizes(&self) -> Vec<String> {
        let sizes = self.inputs.iter().flat_map(|input| input.shape().unwrap_or_default());
        let mut symbols: std::collections::BTreeSet<Symbol> = sizes.flat_map(Int::symbols).collect();
        if let Some(graph) = &self.graph {
            symbols.extend(graph.inputs().iter().filter_map(|input| input.binds.clone()));
        }
        symbols.iter().map(|symbol| symbol.name().to_owned()).collect()
    }

    /// The same model with these symbolic sizes fixed.
    pub fn with_sizes(&self, sizes: &[(&str, usize)]) -> Result<Model> {
        let known = self.sizes();
        if let Some((name, _)) = sizes.iter().find(|(name, _)| !known.iter().any(|known| known == name)) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            bail!(Input, "the model has no symbolic size `{name}`; it has {known}");
        }
        let sizes: Vec<_> = sizes.iter().map(|&(name, value)| (Symbol::new(name), Int::from(value))).collect();
        match &self.onnx {
            _ if sizes.is_empty() => Ok(self.clone()),
            Some(source) => Model::from_onnx(OnnxSource {
                sizes: [&source.sizes[..], &sizes].concat(),
                ..OnnxSource::clone(source)
            }),
            None => Ok(tenlift_transform::specialize(&*self.graph()?, &sizes)?.into()),
        }
    }

    /// Compiles the model now, for row-major inputs of any symbolic sizes. A model that has no [`Model::graph`] is
    /// compiled at its first call.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        let program = Program::new(self, options)?;
        if let Some(graph) = &self.graph
            && let Err(error) = program.shared.compile(None, &[])
            && !crate::pipeline::may_need_inputs(graph, &error)
        {
            return Err(error);
        }
        Ok(program)
    }

    pub(crate) fn from_onnx(source: OnnxSource) -> Result<Model> {
        let fixed = Substitution::of(&source.sizes);
        let inputs = source.onnx.inputs(&source.fed)?.into_iter().map(|input| Port {
            name: input.name.clone(),
            dtype: Some(input.dtype),
            shape: input.shape.as_ref().map(|shape| shape.iter().map(|size| fixed.apply(size)).collect()),
        });
        let inputs: Arc<[Port]> = inputs.collect();
        // With its sizes fixed, the graph need not cover any others, or compute those that follow from them.
        let fixed = inputs.iter().filter(|_| !source.sizes.is_empty());
        let fixed = fixed.filter_map(|input| Some((input.name.clone(), input.static_shape()?)));
        if let Ok((graph, _)) = source.import(&inputs, None, Given { shapes: fixed.collect(), ..Given::default() })? {
            return Ok(Model { onnx: Some(source.into()), ..graph.into() });
        }
        let outputs = source.onnx.header().outputs.iter();
        let outputs = outputs.map(|output| Port { name: output.name.clone(), dtype: None, shape: None }).collect();
        Ok(Model { graph: None, onnx: Some(source.into()), inputs, outputs })
    }

    /// The graph for a call, and what it takes for granted about the inputs.
    pub(crate) fn graph_for(&self, inputs: Option<&[View<'_>]>) -> Result<(Arc<Graph>, Given)> {
        match &self.graph {
            Some(graph) => Ok((Arc::clone(graph), Given::default())),
            None => self.import(inputs, Given::default()),
        }
    }

    /// As [`Model::graph_for`], for just the shapes of `inputs`, if this is an ONNX model.
    pub(crate) fn graph_for_shapes(&self, inputs: &[View<'_>]) -> Result<(Arc<Graph>, Given)> {
        let shapes = self.inputs.iter().zip(inputs).map(|(port, input)| (port.name.clone(), input.shape().to_vec()));
        self.import(Some(inputs), Given { shapes: shapes.collect(), ..Given::default() })
    }

    fn import(&self, inputs: Option<&[View<'_>]>, given: Given) -> Result<(Arc<Graph>, Given)> {
        let Some(source) = &self.onnx else { bail!(Internal, "the model has no file to import") };
        if let Some(views) = inputs {
            let (expected, given) = (self.inputs.len(), views.len());
            ensure!(expected == given, Input, "the program takes {expected} inputs, but {given} were given");
            for (port, view) in self.inputs.iter().zip(views) {
                let fits = |shape: &[Int]| {
                    let agrees =
                        |(size, &actual): (&Int, &usize)| size.as_constant().is_none_or(|n| n == actual as i64);
                    shape.len() == view.shape().len() && shape.iter().zip(view.shape()).all(agrees)
                };
                let fits = port.dtype == Some(view.dtype()) && port.shape().is_none_or(fits);
                ensure!(fits, Input, "input `{port}` cannot be {view:?}");
            }
        }
        let (graph, given) = source.import(&self.inputs, inputs, given)??;
        Ok((graph.into(), given))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).field("outputs", &self.outputs).finish()
    }
}
