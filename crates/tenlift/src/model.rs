//! A program before it is compiled.

use std::fmt;
use std::sync::Arc;

use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Result, Symbol, View, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Graph, Registry};
use tenlift_onnx::{Given, Imported, Importers, Need};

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
    pub(crate) source: Source,
    inputs: Arc<[Port]>,
    outputs: Arc<[Port]>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Graph(Arc<Graph>),
    Deferred(Arc<Deferred>),
}

/// An ONNX model whose graph depends on the shapes or values of some inputs, and so is imported at each new call.
#[derive(Clone)]
pub(crate) struct Deferred {
    pub onnx: tenlift_onnx::Model,
    pub registry: Arc<Registry>,
    pub importers: Importers,
    /// The file's contents.
    pub bytes: Arc<dyn AsRef<[u8]> + Send + Sync>,
    pub sizes: Vec<(Symbol, Int)>,
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Model {
        let port = |name: &String, value| {
            let ty = graph.type_of(value);
            Port { name: name.clone(), dtype: Some(ty.dtype), shape: Some(ty.shape.clone()) }
        };
        let inputs = graph.inputs().iter().map(|input| port(&input.name, input.value)).collect();
        let outputs = graph.outputs().iter().map(|output| port(&output.name, output.value)).collect();
        Model { source: Source::Graph(graph.into()), inputs, outputs }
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

    /// The graph. An ONNX model in which the values of inputs decide shapes has none until it is called.
    pub fn graph(&self) -> Result<Arc<Graph>> {
        Ok(self.graph_for(None)?.0)
    }

    /// The names of the symbolic sizes that the inputs bind.
    pub fn sizes(&self) -> Vec<String> {
        let mut symbols = std::collections::BTreeSet::new();
        for size in self.inputs.iter().flat_map(|input| input.shape().unwrap_or_default()) {
            size.visit(|atom| {
                symbols.extend(if let Atom::Symbol(symbol) = atom { Some(symbol.clone()) } else { None })
            });
        }
        if let Source::Graph(graph) = &self.source {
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
        match &self.source {
            _ if sizes.is_empty() => Ok(self.clone()),
            Source::Graph(graph) => Ok(tenlift_transform::specialize(graph, &sizes)?.into()),
            Source::Deferred(deferred) => Model::from_onnx(Deferred {
                sizes: [&deferred.sizes[..], &sizes].concat(),
                ..Deferred::clone(deferred)
            }),
        }
    }

    /// Compiles the model now, for row-major inputs of any symbolic sizes. A model that has no [`Model::graph`] is
    /// compiled at its first call.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        let program = Program::new(self, options)?;
        if let Source::Graph(graph) = &self.source
            && let Err(error) = program.shared.compile(None, &[])
            && !crate::pipeline::may_need_inputs(graph, &error)
        {
            return Err(error);
        }
        Ok(program)
    }

    pub(crate) fn from_onnx(deferred: Deferred) -> Result<Model> {
        let fixed = |size: &Int| {
            size.substitute(&mut |atom| {
                let given =
                    deferred.sizes.iter().find(|(symbol, _)| matches!(atom, Atom::Symbol(own) if own == symbol));
                given.map(|(_, value)| value.clone())
            })
        };
        let inputs = deferred.onnx.inputs().iter().map(|input| Port {
            name: input.name.clone(),
            dtype: Some(input.dtype),
            shape: input.shape.as_ref().map(|shape| shape.iter().map(fixed).collect()),
        });
        let inputs: Arc<[Port]> = inputs.collect();
        if let Ok((graph, _)) = deferred.import(&inputs, None)? {
            return Ok(graph.into());
        }
        let outputs = deferred.onnx.output_names();
        let outputs = outputs.map(|name| Port { name: name.to_string(), dtype: None, shape: None }).collect();
        Ok(Model { source: Source::Deferred(deferred.into()), inputs, outputs })
    }

    /// The graph for a call, and what it takes for granted about the inputs.
    pub(crate) fn graph_for(&self, inputs: Option<&[View<'_>]>) -> Result<(Arc<Graph>, Given)> {
        let deferred = match &self.source {
            Source::Graph(graph) => return Ok((Arc::clone(graph), Given::default())),
            Source::Deferred(deferred) => deferred,
        };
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
        match deferred.import(&self.inputs, inputs)? {
            Ok((graph, given)) => Ok((graph.into(), given)),
            Err(Need::Shape(name)) => bail!(Input, "the graph depends on the shape of input `{name}`"),
            Err(Need::Value(name)) => bail!(Input, "the graph depends on the values of input `{name}`"),
        }
    }
}

impl Deferred {
    /// Imports the model, giving the importer what it asks for. The inner error is a request that cannot be met.
    fn import(&self, ports: &[Port], views: Option<&[View<'_>]>) -> Result<Result<(Graph, Given), Need>> {
        let mut given = Given::default();
        loop {
            let needs = match self.onnx.import_with(Arc::clone(&self.registry), &self.importers, &given)? {
                Imported::Graph(graph) if self.sizes.is_empty() => return Ok(Ok((graph, given))),
                Imported::Graph(graph) => return Ok(Ok((tenlift_transform::specialize(&graph, &self.sizes)?, given))),
                Imported::Needs(needs) => needs,
            };
            let known = given.shapes.len() + given.values.len();
            for need in needs {
                let (Need::Shape(name) | Need::Value(name)) = &need;
                let position = ports.iter().position(|port| port.name == *name);
                let view = views.zip(position).map(|(views, position)| views[position]);
                let declared = position.and_then(|position| {
                    ports[position].shape()?.iter().map(|size| size.as_constant()?.try_into().ok()).collect()
                });
                match (&need, view, declared) {
                    (Need::Shape(_), Some(view), _) => drop(given.shapes.insert(name.clone(), view.shape().to_vec())),
                    (Need::Shape(_), None, Some(shape)) => drop(given.shapes.insert(name.clone(), shape)),
                    (Need::Value(_), Some(view), _) => drop(given.values.insert(name.clone(), view.to_tensor()?)),
                    _ => return Ok(Err(need)),
                }
            }
            ensure!(given.shapes.len() + given.values.len() > known, Internal, "the importer asks for what it has");
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.inputs).field("outputs", &self.outputs).finish()
    }
}
