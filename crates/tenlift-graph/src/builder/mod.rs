//! The one way to make a graph: every node is checked, promoted and typed as it is added.
//!
//! Methods take `&self`, so that calls nest: `b.mul(b.exp(x)?, 0.5)?`. No borrow of the state is held while a rule runs.

mod apply;
mod bind;
mod computed;
mod constraints;
mod control;
mod scan;
mod typing;

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::limits::{MAX_NODES, MAX_RANK};
use tenlift_core::{DType, Int, IntParts, Result, Scalar, Symbol, Tensor, ensure};

pub use apply::Apply;
pub use computed::ComputedSizes;
pub use constraints::Assume;
pub use control::{Closure, Subgraphs};
pub use scan::Scans;
pub use typing::varying_sizes;

use crate::internal::*;
use crate::{
    Arg, Definition, Graph, Input, Kind, Node, NodeId, OpId, Origin, Output, Registry, Relation, Shape, Type, Value,
    ValueData, Values,
};

/// A graph under construction.
pub struct Builder {
    registry: Arc<Registry>,
    state: RefCell<State>,
}

struct State {
    graph: Graph,
    /// The subgraphs that are open, outermost first.
    open: Vec<control::OpenSubgraph>,
    origin: Origin,
    /// The ops whose rules are running, outermost first.
    active: Vec<OpId>,
    /// What holds in the outermost graph, and then in each open subgraph.
    known: Vec<Known>,
    /// The reason of a check from another graph, while it is being added.
    reason: Option<Arc<str>>,
    /// The name of each symbol so far, with the next suffix to try for another of that name.
    symbol_names: FxHashMap<String, usize>,
    /// For a size that computed sizes were broadcast to: those that went into it.
    stretched: FxHashMap<Int, Vec<Int>>,
    /// The place of each symbol in the graph's broadcasts.
    broadcasts: FxHashMap<Symbol, usize>,
    input_names: FxHashSet<String>,
    output_names: FxHashSet<String>,
}

impl State {
    fn innermost(&mut self) -> &mut Known {
        self.known.last_mut().expect("the outermost graph is never closed")
    }
}

/// What holds until the end of a graph or a subgraph.
#[derive(Default)]
struct Known {
    checked: FxHashSet<(Relation, Int, Int)>,
    /// The sizes that were read from each value.
    sizes: FxHashMap<Value, Vec<Int>>,
    /// The results of the calls that computed a size. The same call again must give the same size.
    calls: FxHashMap<(OpId, Vec<Arg>), Values>,
}

impl Builder {
    /// Starts a graph that may use the ops of `registry`.
    pub fn new(name: &str, registry: Arc<Registry>) -> Builder {
        let state = State {
            graph: Graph::empty(name, registry.clone()),
            open: Vec::new(),
            origin: Origin::default(),
            active: Vec::new(),
            known: vec![Known::default()],
            reason: None,
            symbol_names: FxHashMap::default(),
            stretched: FxHashMap::default(),
            broadcasts: FxHashMap::default(),
            input_names: FxHashSet::default(),
            output_names: FxHashSet::default(),
        };
        Builder { registry, state: RefCell::new(state) }
    }

    /// The ops that may be applied.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// Adds an input. A symbol that is the whole size of one of its axes is bound by it at each call.
    pub fn input(&self, name: &str, ty: Type) -> Result<Value> {
        self.bound_input(name, ty, None)
    }

    /// Adds an `i64` input with no axes, whose value at each call is that of `symbol`.
    pub fn size_input(&self, name: &str, symbol: Symbol) -> Result<Value> {
        self.bound_input(name, Type::scalar(DType::I64), Some(symbol))
    }

    /// Adds an output.
    pub fn output(&self, name: &str, value: Value) -> Result<()> {
        self.check_usable(value)?;
        let mut state = self.state.borrow_mut();
        ensure!(state.open.is_empty(), Graph, "output `{name}` is added inside a subgraph");
        ensure!(state.output_names.insert(name.into()), Graph, "two outputs are named `{name}`");
        state.graph.outputs.push(Output { name: name.into(), value });
        Ok(())
    }

    /// The finished graph.
    pub fn finish(self) -> Result<Graph> {
        let state = self.state.into_inner();
        ensure!(state.open.is_empty(), Graph, "a subgraph was begun and never ended");
        Ok(state.graph)
    }

    /// A constant. Its elements are shared, not copied.
    pub fn constant(&self, tensor: Tensor) -> Value {
        let only = tensor.scalars().next().filter(|_| tensor.shape().is_empty());
        self.define(Type::of(&tensor), only.map_or(Definition::Constant(tensor), Definition::Scalar))
    }

    /// A constant with no axes. Unlike a bare number, it has a dtype of its own.
    pub fn scalar(&self, scalar: impl Into<Scalar>) -> Value {
        let scalar = scalar.into();
        self.define(Type::scalar(scalar.dtype()), Definition::Scalar(scalar))
    }

    /// A size, as an `i64` with no axes.
    pub fn size_value(&self, size: impl Into<Int>) -> Value {
        let size = size.into();
        match size.as_constant() {
            Some(constant) => self.scalar(constant),
            None => self.define(Type::scalar(DType::I64), Definition::Size(size)),
        }
    }

    /// The type of `value`.
    pub fn type_of(&self, value: Value) -> Type {
        self.inspect(|graph| graph.type_of(value).clone())
    }

    /// The dtype of `value`.
    pub fn dtype(&self, value: Value) -> DType {
        self.inspect(|graph| graph.type_of(value).dtype)
    }

    /// The shape of `value`.
    pub fn shape(&self, value: Value) -> Shape {
        self.inspect(|graph| graph.type_of(value).shape.clone())
    }

    /// The number of axes of `value`.
    pub fn rank(&self, value: Value) -> usize {
        self.inspect(|graph| graph.type_of(value).rank())
    }

    /// Names `value` for text and dumps, unless it has a name.
    pub fn set_name(&self, value: Value, name: impl Into<Arc<str>>) {
        self.state.borrow_mut().graph.values[value].name.get_or_insert_with(|| name.into());
    }

    /// Says where the nodes that follow were written. Errors in applying an op begin with it.
    pub fn set_source(&self, source: impl Into<Arc<str>>) {
        self.set_origin(Origin { source: Some(source.into()), within: None });
    }

    /// Gives a likely value of `symbol`. It steers tuning, and never results.
    pub fn hint(&self, symbol: Symbol, value: i64) {
        self.state.borrow_mut().graph.sizes.hints.insert(symbol, value);
    }

    /// Refuses a value that is not this builder's, or whose subgraph has ended.
    pub fn check_usable(&self, value: Value) -> Result<()> {
        self.inspect(|graph| {
            let usable =
                graph.values.get(value).is_some_and(|data| !matches!(data.definition, Definition::Placeholder));
            ensure!(usable, Graph, "a value is used outside the graph or subgraph that made it");
            Ok(())
        })
    }

    fn define(&self, ty: Type, definition: Definition) -> Value {
        self.state.borrow_mut().graph.values.push(ValueData { ty, definition, name: None })
    }

    fn push(&self, kind: Kind, args: Vec<Arg>, types: Vec<Type>) -> Result<Values> {
        types.iter().try_for_each(check_type)?;
        let count = self.inspect(|graph| graph.nodes.len());
        ensure!(count < MAX_NODES, Limit, "the graph passes the limit of {MAX_NODES} nodes");
        let id = NodeId::from_u32(count as u32);
        let results: Values = types.into_iter().map(|ty| self.define(ty, Definition::Result(id))).collect();
        let mut state = self.state.borrow_mut();
        let origin = state.origin.clone();
        state.graph.nodes.push(Node { kind, args, results: results.clone(), origin });
        Ok(results)
    }
}

/// What transforms and importers see of a graph under construction.
#[easy_ext::ext(BuilderState)]
impl Builder {
    /// Adds an input, which if it is an integer with no axes may give `binds` its value.
    pub fn bound_input(&self, name: &str, ty: Type, binds: Option<Symbol>) -> Result<Value> {
        check_type(&ty).map_err(|error| error.context(format_args!("input `{name}`")))?;
        let integer = ty.rank() == 0 && ty.dtype.is_integer();
        ensure!(binds.is_none() || integer, Graph, "input `{name}` is {ty}, but a size is an integer with no axes");
        ensure!(self.state.borrow().open.is_empty(), Graph, "input `{name}` is added inside a subgraph");
        ensure!(self.state.borrow_mut().input_names.insert(name.into()), Graph, "two inputs are named `{name}`");
        ty.shape.iter().flat_map(Int::symbols).chain(binds.clone()).try_for_each(|symbol| self.reserve(&symbol))?;
        let value = self.define(ty, Definition::Input);
        self.set_name(value, name);
        self.state.borrow_mut().graph.inputs.push(Input { name: name.into(), value, binds });
        Ok(value)
    }

    /// A value that has a type and nothing else, and that no node may use.
    pub fn placeholder(&self, ty: Type) -> Value {
        self.define(ty, Definition::Placeholder)
    }

    /// Looks at the graph so far. `read` must not use the builder.
    pub fn inspect<T>(&self, read: impl FnOnce(&Graph) -> T) -> T {
        read(&self.state.borrow().graph)
    }

    /// Where `value` comes from.
    pub fn definition(&self, value: Value) -> Definition {
        self.inspect(|graph| graph.values[value].definition.clone())
    }

    /// The value of a constant with no axes.
    pub fn as_scalar(&self, value: Value) -> Option<Scalar> {
        if let Definition::Scalar(scalar) = self.definition(value) { Some(scalar) } else { None }
    }

    /// The size that `value` is, if it is an `i64` that needs no node.
    pub fn as_size(&self, value: Value) -> Option<Int> {
        match self.definition(value) {
            Definition::Scalar(scalar) if scalar.dtype() == DType::I64 => Some(scalar.to::<i64>().into()),
            Definition::Size(size) => Some(size),
            _ => None,
        }
    }

    /// Sets the origin of the nodes that follow, and returns the previous one.
    pub fn set_origin(&self, origin: Origin) -> Origin {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    /// The origin of the nodes that follow.
    pub fn origin(&self) -> Origin {
        self.state.borrow().origin.clone()
    }
}

fn check_type(ty: &Type) -> Result<()> {
    // The parts of a complex number take an axis.
    let most = MAX_RANK - usize::from(ty.dtype.is_complex());
    ensure!(ty.rank() <= most, Limit, "a tensor of rank {} passes the limit of {most}", ty.rank());
    let mut least = [1; MAX_RANK];
    for (size, least) in ty.shape.iter().zip(&mut least) {
        let is_size = size.is_size() && size.as_constant().is_none_or(|size| size >= 0);
        ensure!(is_size, Graph, "{size} cannot be a size, in {ty}");
        *least = size.as_constant().map_or(1, |size| size as usize);
    }
    Tensor::byte_size(ty.dtype, &least[..ty.rank()]).map(drop)
}
