//! Typed SSA nodes over tensors.
//!
//! Nodes stand in an order in which they can run. Constants are values without a node. A subgraph is closed: what it
//! uses from outside arrives as inputs, so that every transform treats it as it does a whole graph.

use std::fmt;
use std::sync::Arc;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenlift_core::{DType, Int, IntParts, Scalar, Symbol, Tensor};

use crate::internal::*;
use crate::{Arg, Call, Check, OpId, Registry, Relation, Sizes};

/// A tensor in a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);
entity_impl!(Value, "%");

/// The operands or results of a node.
pub type Values = SmallVec<[Value; 4]>;

/// A node of a graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

/// The size of each axis, in terms of symbols alone.
pub type Shape = Vec<Int>;

/// The dtype and shape of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
}

impl Type {
    /// A type of this dtype and shape.
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Int>>) -> Type {
        Type { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    /// A type with no axes.
    pub fn scalar(dtype: DType) -> Type {
        Type { dtype, shape: Vec::new() }
    }

    /// The type of `tensor`.
    pub fn of(tensor: &Tensor) -> Type {
        Type::new(tensor.dtype(), tensor.shape().iter().copied())
    }

    /// The type that this is stored as: if it is complex, a real one with a last axis for the two parts.
    #[must_use]
    pub fn as_pairs(&self) -> Type {
        Type::new(self.dtype.real(), self.shape.iter().cloned().chain(self.dtype.is_complex().then(|| 2.into())))
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn elements(&self) -> Int {
        self.shape.iter().product()
    }

    /// The shape, if no symbol occurs in it.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| size.as_constant()?.try_into().ok()).collect()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Where a value comes from.
#[derive(Clone, Debug)]
pub enum Definition {
    /// The caller supplies it.
    Input,
    /// A node computes it.
    Result(NodeId),
    /// A constant with no axes.
    Scalar(Scalar),
    /// A symbolic size, as an `i64` with no axes.
    Size(Int),
    /// A constant with at least one axis.
    Constant(Tensor),
    /// Only the type is known, and no node may use it: a value of a finished subgraph, or an operand in which a
    /// transposed op is linear.
    Placeholder,
}

impl Definition {
    /// Whether the value needs no node or input, and so belongs to no subgraph in particular.
    pub fn is_constant(&self) -> bool {
        matches!(self, Definition::Scalar(_) | Definition::Size(_) | Definition::Constant(_))
    }
}

/// What is known of a value.
#[derive(Clone, Debug)]
pub struct ValueData {
    pub ty: Type,
    pub definition: Definition,
    /// The name in text and dumps. It need not be unique.
    pub name: Option<Arc<str>>,
}

impl ValueData {
    /// The sizes of its axes, or the size that it is.
    pub fn sizes(&self) -> &[Int] {
        if let Definition::Size(size) = &self.definition { std::slice::from_ref(size) } else { &self.ty.shape }
    }
}

/// Which way a custom derivative runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// From tangents of the operands to tangents of the results.
    Forward,
    /// From cotangents of the results to cotangents of the operands.
    Reverse,
}

/// A counted loop. Its operands are the count, an `i64` with no axes, and then the inputs of the body: the first carried
/// values, the tensors that each round takes a slice of, and the captures. The body gives the next carried values and
/// slices of its own, and the results are the last of those values and the stacks of those slices.
#[derive(Clone, Debug)]
pub struct Scan {
    pub body: Arc<Graph>,
    pub carried: usize,
    pub scanned: usize,
    /// Whether the first round takes and gives the last slices.
    pub reverse: bool,
}

impl Scan {
    /// Items for the inputs of the body, parted into those that are carried, scanned and captured.
    pub fn split<'a, T>(&self, inputs: &'a [T]) -> (&'a [T], &'a [T], &'a [T]) {
        let (carried, rest) = inputs.split_at(self.carried);
        (carried, &rest[..self.scanned], &rest[self.scanned..])
    }

    /// Whether it takes or gives slices. The count is then a size. Otherwise it is any value, even a negative one.
    pub fn has_stacks(&self) -> bool {
        self.scanned > 0 || self.body.outputs.len() > self.carried
    }
}

/// What a node does. Decomposition leaves only the first five, and a scan or a map that is one small loop.
#[derive(Clone, Debug)]
pub enum Kind {
    /// An op of the registry. The node has one argument for each of its parameters.
    Op(OpId),
    /// The first operand is a `bool` with no axes. The others are the inputs of both branches. Each `varying`
    /// symbol is the size of an axis of a result, and takes the value that it has in the branch that ran.
    If { then: Arc<Graph>, otherwise: Arc<Graph>, varying: Vec<Symbol> },
    /// Both graphs take all the operands. The body's outputs replace the leading ones, whose last values are the
    /// results. The condition gives one `bool` with no axes. Each `varying` symbol is the size of an axis of a carried
    /// value, and changes with it.
    While { condition: Arc<Graph>, body: Arc<Graph>, varying: Vec<Symbol> },
    /// Gives each symbol the value of an element of its one operand, which holds integers. It has no results.
    Bind { symbols: Vec<Symbol> },
    /// Calls the function that the host registered under this name.
    Host { function: Arc<str> },
    /// A counted loop.
    Scan(Scan),
    /// `body`, mapped over the leading axis of the operands that are `batched`, and of every result. This is how
    /// `vmap` leaves a node that has a derivative of its own: the rule is mapped only when it is asked for, since
    /// it may well use the same op again. So it leaves a small `while` whose members stop at different times.
    Map { body: Arc<Graph>, batched: Vec<bool> },
    /// `body`, with a derivative of the user's. `rule` takes the operands, the results, and then a tangent for each
    /// of the `explicit` leading operands or a cotangent for each result. The other operands were captured.
    Custom { body: Arc<Graph>, rule: Arc<Graph>, mode: Mode, explicit: usize },
    /// The linear map whose transpose is `body`. That takes the leading operands and then a cotangent for each
    /// result, and gives a cotangent for each of the other operands.
    Adjoint { body: Arc<Graph> },
}

impl Kind {
    /// The computed symbols that this node gives values. They can be used from here to the end of its graph.
    pub fn binds(&self) -> &[Symbol] {
        match self {
            Kind::Bind { symbols } | Kind::If { varying: symbols, .. } | Kind::While { varying: symbols, .. } => {
                symbols
            }
            _ => &[],
        }
    }

    /// The graphs that this node holds.
    pub fn subgraphs(&self) -> SmallVec<[&Arc<Graph>; 2]> {
        match self {
            Kind::Op(_) | Kind::Bind { .. } | Kind::Host { .. } => SmallVec::new(),
            Kind::If { then: first, otherwise: second, .. }
            | Kind::While { condition: first, body: second, .. }
            | Kind::Custom { body: first, rule: second, .. } => [first, second].into(),
            Kind::Scan(Scan { body, .. }) | Kind::Map { body, .. } | Kind::Adjoint { body } => smallvec![body],
        }
    }

    /// The graphs that this node holds.
    pub fn subgraphs_mut(&mut self) -> SmallVec<[&mut Arc<Graph>; 2]> {
        match self {
            Kind::Op(_) | Kind::Bind { .. } | Kind::Host { .. } => SmallVec::new(),
            Kind::If { then: first, otherwise: second, .. }
            | Kind::While { condition: first, body: second, .. }
            | Kind::Custom { body: first, rule: second, .. } => [first, second].into(),
            Kind::Scan(Scan { body, .. }) | Kind::Map { body, .. } | Kind::Adjoint { body } => smallvec![body],
        }
    }
}

/// What the user wrote that led to a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// A line and column, or the name of an ONNX node.
    pub source: Option<Arc<str>>,
    /// The outermost op that this node is a part of.
    pub within: Option<Arc<str>>,
}

/// One step of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    /// For an op, its arguments; for any other kind, values alone.
    pub args: Vec<Arg>,
    pub results: Values,
    pub origin: Origin,
}

impl Node {
    /// The values among the arguments, in order, with lists flattened.
    pub fn operands(&self) -> Values {
        Arg::operands(&self.args)
    }
}

/// An input of a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub name: String,
    pub value: Value,
    /// For an integer with no axes: the symbol that takes its value at each call.
    pub binds: Option<Symbol>,
}

/// An output of a graph. It may be any value: an input, a constant, or that of another output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    pub name: String,
    pub value: Value,
}

/// A function from tensors to tensors. A [`Builder`](crate::Builder) makes one, and it prints in the text format.
#[derive(Clone)]
pub struct Graph {
    pub(crate) name: String,
    pub(crate) registry: Arc<Registry>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) values: PrimaryMap<Value, ValueData>,
    pub(crate) sizes: Sizes,
}

impl Graph {
    pub(crate) fn empty(name: &str, registry: Arc<Registry>) -> Graph {
        Graph {
            name: name.into(),
            registry,
            inputs: Vec::new(),
            outputs: Vec::new(),
            nodes: Vec::new(),
            values: PrimaryMap::new(),
            sizes: Sizes::default(),
        }
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The ops that it may use.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    /// The types of the inputs.
    pub fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|input| self.type_of(input.value).clone()).collect()
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|output| self.type_of(output.value).clone()).collect()
    }
}

/// Reading the parts of a graph. Only this crate can change them.
#[easy_ext::ext(GraphParts)]
impl Graph {
    /// The inputs, in order.
    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// What is known of each value.
    pub fn values(&self) -> &PrimaryMap<Value, ValueData> {
        &self.values
    }

    /// What is assumed of the symbols. That of the outermost graph holds in its subgraphs too.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// The type of `value`.
    pub fn type_of(&self, value: Value) -> &Type {
        &self.values[value].ty
    }

    /// The types of the results of `node`.
    pub fn result_types(&self, node: &Node) -> Vec<Type> {
        node.results.iter().map(|&result| self.type_of(result).clone()).collect()
    }

    /// The node that computes `value`, if one does.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        match self.values[value].definition {
            Definition::Result(node) => Some(&self.nodes[node.0 as usize]),
            _ => None,
        }
    }

    /// The op that `node` applies, with its arguments and results, if it is an op's node.
    pub fn call(&self, node: &Node) -> Option<Call> {
        let Kind::Op(op) = node.kind else { return None };
        Some(Call { op, definition: self.registry[op].clone(), args: node.args.clone(), results: node.results.clone() })
    }

    /// The name of the op that `node` applies, or the keyword of its kind.
    pub fn op_name(&self, node: &Node) -> &str {
        match node.kind {
            Kind::Op(op) => &self.registry[op].name,
            Kind::If { .. } => "if",
            Kind::While { .. } => "while",
            Kind::Bind { .. } => "size",
            Kind::Host { .. } => "host",
            Kind::Scan(Scan { reverse: false, .. }) => "scan",
            Kind::Scan(Scan { reverse: true, .. }) => "reverse_scan",
            Kind::Map { .. } => "map",
            Kind::Custom { mode: Mode::Forward, .. } => "custom_jvp",
            Kind::Custom { mode: Mode::Reverse, .. } => "custom_vjp",
            Kind::Adjoint { .. } => "adjoint",
        }
    }

    /// This graph and its subgraphs at any depth, outer ones first.
    pub fn walk(&self) -> impl Iterator<Item = &Graph> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            let graph = stack.pop()?;
            stack.extend(graph.nodes.iter().flat_map(|node| node.kind.subgraphs()).map(|inner| &**inner).rev());
            Some(graph)
        })
    }

    /// The local checks that can be tested before each node, and last those that can be only after all.
    pub fn checks_by_node(&self) -> Vec<Vec<&Check>> {
        let ends = self.nodes.iter().zip(1..).flat_map(|(node, end)| node.kind.binds().iter().map(move |it| (it, end)));
        let (known_from, mut checks): (FxHashMap<_, usize>, _) =
            (ends.collect(), vec![Vec::new(); self.nodes.len() + 1]);
        for check in &self.sizes.local_checks {
            let symbols = [&check.left, &check.right].into_iter().flat_map(Int::symbols);
            checks[symbols.filter_map(|symbol| known_from.get(&symbol).copied()).max().unwrap_or(0)].push(check);
        }
        checks
    }

    /// Adds a check of computed sizes, which is tested as soon as they are known.
    pub fn add_local_check(&mut self, check: Check) {
        self.sizes.local_checks.push(check);
    }

    /// Whether sizes that the inputs give are broadcast together, here or in a subgraph, so that a call may need the
    /// graph specialised.
    pub fn broadcasts_inputs(&self) -> bool {
        let mut checks = self.sizes.checks.iter().chain(self.walk().flat_map(|graph| &graph.sizes.local_checks));
        checks.any(|check| check.relation == Relation::Broadcast && !check.is_computed())
    }

    /// The sizes that occur in the arguments and results of `node`, but not those inside its subgraphs.
    pub fn sizes_in<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Int> {
        let values = node.operands().into_iter().chain(node.results.iter().copied());
        let attributes = node.args.iter().flat_map(Arg::items);
        let attributes = attributes.filter_map(|arg| if let Arg::Int(size) = arg { Some(size) } else { None });
        values.flat_map(|value| self.values[value].sizes()).chain(attributes)
    }

    /// The names of the host functions that are called, sorted. Lowering numbers them by their place here.
    pub fn host_functions(&self) -> Vec<Arc<str>> {
        let nodes = self.walk().flat_map(|graph| &graph.nodes);
        let mut names: Vec<_> = nodes
            .filter_map(|node| if let Kind::Host { function } = &node.kind { Some(function.clone()) } else { None })
            .collect();
        names.sort();
        names.dedup();
        names
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
