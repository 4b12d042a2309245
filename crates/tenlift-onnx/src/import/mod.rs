//! From a model to a graph.
//!
//! Every node becomes graph nodes, shape arithmetic included. Only when an op needs a number in order to be built
//! does `known` work it out from those nodes. A size that it cannot work out is left for the program to compute. If a
//! rank or an axis depends on an input, the import stops and says which, and the caller imports again once it has that
//! input.

mod known;
mod namespace;
mod node;
mod numbers;
mod ops;
mod registry;
mod symbolic;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{Error, Int, Result, Tensor, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Graph, Registry, Type, Value};

pub use node::Node;
pub(crate) use numbers::ASSUMED;
pub use numbers::breaks_assumption;
pub use ops::DRAW;
pub use registry::{Importer, Importers, NEWEST_OPSET, coverage_table};

use crate::Model;
use crate::file::{Contents, Port, proto};
use known::Evaluator;
use namespace::{Item, Namespace};

/// What is known of the inputs beyond what the model declares, by input name.
#[derive(Clone, Debug, Default)]
pub struct Given {
    /// The shapes of inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The values of inputs. The graph still takes these inputs, and ignores them.
    pub values: BTreeMap<String, Tensor>,
    /// The inputs that have initialisers, and are to be fed all the same.
    pub fed: Vec<String>,
}

/// Something about the named input without which the graph cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Need {
    /// Its shape.
    Shape(String),
    /// Its elements, which decide a rank, an axis or a setting.
    Value(String),
}

/// The outcome of an import.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one for each import")]
pub enum Imported {
    /// The graph. It has the model's inputs and outputs, in order.
    Graph(Graph),
    /// Import again with these added to [`Given`]. That import may ask for more. The error names the node that asked.
    Needs(Vec<Need>, Option<Error>),
}

/// The state of one import.
struct Import<'a> {
    model: &'a Contents,
    importers: &'a Importers,
    functions: Functions<'a>,
    builder: &'a Builder,
    evaluator: Evaluator<'a>,
    /// What the error that is on its way up is really about, if anything.
    needs: RefCell<Vec<Need>>,
    /// The nodes met so far, counting those of a body each time that it is expanded.
    visited: Cell<usize>,
    /// For each stand-in that has been made a size: the value that the size was read from, and the size.
    bound: RefCell<FxHashMap<Int, (Value, Int)>>,
    /// The sizes that `Shape` nodes have given.
    extents: RefCell<FxHashSet<Int>>,
}

/// The model-local functions by domain, name and overload.
type Functions<'a> = FxHashMap<(&'a str, &'a str, &'a str), &'a proto::Function>;

impl Model {
    /// The model as a graph of the ops of `registry`, or what must be known of its inputs first.
    pub fn import(&self, registry: Arc<Registry>, importers: &Importers, given: &Given) -> Result<Imported> {
        let model = &*self.0;
        let functions = model.functions.iter().map(|f| ((f.domain.as_str(), f.name.as_str(), f.overload.as_str()), f));
        let functions: Functions = functions.collect();
        importers.check_support(model, &functions)?;

        let ports = self.inputs(&given.fed)?;
        let types = input_types(&ports, given)?;
        let unranked = ports.iter().zip(&types).filter(|(_, ty)| ty.is_none());
        let needs: Vec<Need> = unranked.map(|(port, _)| Need::Shape(port.name.clone())).collect();
        if !needs.is_empty() {
            return Ok(Imported::Needs(needs, None));
        }

        let builder = Builder::new(if model.graph.name.is_empty() { "main" } else { &model.graph.name }, registry);
        let evaluator = Evaluator::new(&builder);
        let (needs, visited, bound, extents) = Default::default();
        let import =
            Import { model, importers, functions, builder: &builder, evaluator, needs, visited, bound, extents };
        let outcome = import.main(&ports, types.into_iter().flatten(), given);
        let needs = import.needs.take();
        drop(import);
        match outcome {
            Ok(()) => {
                let mut graph = builder.finish()?;
                graph.prune();
                Ok(Imported::Graph(graph))
            }
            Err(cause) if !needs.is_empty() => Ok(Imported::Needs(needs, Some(cause))),
            Err(error) => Err(error),
        }
    }
}

impl Import<'_> {
    fn main(&self, ports: &[Port], types: impl Iterator<Item = Type>, given: &Given) -> Result<()> {
        let (model, builder) = (self.model, self.builder);
        let mut namespace = Namespace::outermost(self, &model.opsets);
        for (name, weight) in model.weights.iter().filter(|(name, _)| !given.fed.contains(name)) {
            namespace.define_weight(name, weight)?;
        }
        for (port, ty) in ports.iter().zip(types) {
            let input = builder.input(&port.name, ty)?;
            let value = given.values.get(&port.name).map_or(input, |value| builder.constant(value.clone()));
            namespace.define(&port.name, Item::Tensor(value));
        }
        namespace.run(&model.graph.node)?;
        for output in &model.graph.output {
            let Some(Item::Tensor(value)) = namespace.find(&output.name) else {
                bail!(Unsupported, "the output `{}` is not a tensor", output.name);
            };
            builder.output(&output.name, *value)?;
        }
        Ok(())
    }
}

/// The type of each input, if its rank is known. A symbol that a given shape fixes is fixed in every input.
fn input_types(ports: &[Port], given: &Given) -> Result<Vec<Option<Type>>> {
    let given_shape = |port: &Port| {
        let of_value = given.values.get(&port.name).map(Tensor::shape);
        of_value.or(given.shapes.get(&port.name).map(Vec::as_slice))
    };
    let mut fixed = FxHashMap::default();
    for port in ports {
        let Port { name, dtype, .. } = port;
        if let Some(found) = given.values.get(name).map(Tensor::dtype) {
            ensure!(found == *dtype, Input, "input `{name}` must be {dtype}, not {found}");
        }
        let (Some(declared), Some(found)) = (&port.shape, given_shape(port)) else { continue };
        let agrees = declared.len() == found.len()
            && declared.iter().zip(found).all(|(size, &found)| {
                *fixed.entry(size).or_insert_with(|| size.as_constant().unwrap_or(found as i64)) == found as i64
            });
        ensure!(agrees, Input, "input `{name}` must have the shape {declared:?}, not {found:?}");
    }
    let size = |size: &Int| fixed.get(size).map_or_else(|| size.clone(), |&value| value.into());
    let ty = |port: &Port| match given_shape(port) {
        Some(shape) => Some(Type::new(port.dtype, shape.iter().copied())),
        None => port.shape.as_ref().map(|shape| Type::new(port.dtype, shape.iter().map(size))),
    };
    Ok(ports.iter().map(ty).collect())
}
