//! The model under construction, as a translation sees it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{DType, Int, Scalar, Symbol, Tensor};
use tenlift_graph::{Registry, Type};

use super::Translations;
use super::sizes::Binding;
use crate::file::{proto, tensors};

/// The version of the default domain that is written, unless a node asks for a later one.
const OPSET: i64 = 21;

/// A tensor in the model that is being written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wire(usize);

/// The value of an attribute.
#[derive(Clone, Debug)]
pub struct Attribute(proto::Attribute);

macro_rules! attributes {
    ($($from:ty, $kind:ident, $field:ident, $convert:expr;)+) => {$(
        impl From<$from> for Attribute {
            fn from(value: $from) -> Attribute {
                let convert: fn($from) -> _ = $convert;
                Attribute(proto::Attribute { kind: proto::kind::$kind, $field: convert(value), ..Default::default() })
            }
        }
    )+};
}

attributes! {
    i64, INT, i, Some;
    i32, INT, i, |value| Some(value.into());
    usize, INT, i, |value| Some(value as i64);
    bool, INT, i, |value| Some(value.into());
    DType, INT, i, |dtype| Some(tensors::dtype_code(dtype).into());
    f64, FLOAT, f, |value| Some(value as f32);
    &str, STRING, s, |text| Some(Bytes::copy_from_slice(text.as_bytes()));
    &Tensor, TENSOR, t, |tensor| Some(Box::new(tensors::encode("", tensor)));
    Vec<i64>, INTS, ints, |values| values;
    Vec<f64>, FLOATS, floats, |values| values.into_iter().map(|value| value as f32).collect();
    Vec<String>, STRINGS, strings, |texts| texts.into_iter().map(Bytes::from).collect();
}

impl Attribute {
    pub(super) fn graph(graph: proto::Graph) -> Attribute {
        Attribute(proto::Attribute { kind: proto::kind::GRAPH, g: Some(Box::new(graph)), ..Default::default() })
    }
}

/// Adds nodes and constants to a model.
pub struct Writer {
    pub(super) translations: Translations,
    pub(super) registry: Arc<Registry>,
    pub(super) state: RefCell<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The name of each wire, and its type if it stands for a value of the graph.
    pub wires: Vec<(String, Option<Type>)>,
    /// The names of inputs and outputs, which no other wire may take.
    pub reserved: FxHashSet<String>,
    /// The nodes of each open graph, outermost first.
    pub open: Vec<Vec<proto::Node>>,
    pub initializers: Vec<proto::Tensor>,
    /// Small constants by their type and bytes, so that each is written once.
    small: FxHashMap<(DType, Vec<usize>, Vec<u8>), Wire>,
    pub opsets: BTreeMap<String, i64>,
    pub bindings: FxHashMap<Symbol, Binding>,
    pub sizes: FxHashMap<Int, Wire>,
}

impl State {
    pub fn innermost(&mut self) -> &mut Vec<proto::Node> {
        self.open.last_mut().expect("the outermost graph is closed last")
    }
}

impl Writer {
    pub(super) fn new(translations: Translations, registry: Arc<Registry>) -> Writer {
        let state = State { opsets: [(String::new(), OPSET)].into(), open: vec![Vec::new()], ..State::default() };
        Writer { translations, registry, state: RefCell::new(state) }
    }

    pub(super) fn named(&self, name: String) -> Wire {
        let wires = &mut self.state.borrow_mut().wires;
        wires.push((name, None));
        Wire(wires.len() - 1)
    }

    pub(super) fn fresh(&self, stem: &str) -> Wire {
        let mut name = format!("{stem}_{}", self.state.borrow().wires.len());
        while self.state.borrow().reserved.contains(&name) {
            name.push('_');
        }
        self.named(name)
    }

    pub(super) fn name(&self, wire: Wire) -> String {
        self.state.borrow().wires[wire.0].0.clone()
    }

    pub(super) fn typed(&self, wire: Wire, ty: &Type) -> Wire {
        self.state.borrow_mut().wires[wire.0].1 = Some(ty.clone());
        wire
    }

    /// The type of an operand of the call that is being translated.
    ///
    /// # Panics
    /// If `operand` is the output of a node that the translation itself added, whose type nothing infers.
    pub fn type_of(&self, operand: Wire) -> Type {
        self.state.borrow().wires[operand.0].1.clone().expect("only an operand has a known type")
    }

    /// Starts a node of the default domain.
    pub fn node(&self, op_type: &str, inputs: impl IntoIterator<Item = Wire>) -> NewNode<'_> {
        let input = inputs.into_iter().map(|wire| self.name(wire)).collect();
        NewNode { writer: self, message: proto::Node { op_type: op_type.into(), input, ..Default::default() } }
    }

    /// Adds a node with no attributes and one output.
    pub fn op(&self, op_type: &str, inputs: impl IntoIterator<Item = Wire>) -> Wire {
        self.node(op_type, inputs).output()
    }

    /// Stands for an optional input that is left out.
    pub fn absent(&self) -> Wire {
        self.named(String::new())
    }

    /// A constant.
    pub fn constant(&self, tensor: &Tensor) -> Wire {
        const SMALL_BYTES: usize = 256;
        let key = (tensor.bytes().len() <= SMALL_BYTES)
            .then(|| (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().to_vec()));
        if let Some(known) = key.as_ref().and_then(|key| self.state.borrow().small.get(key).copied()) {
            return known;
        }
        let wire = self.typed(self.fresh("constant"), &Type::of(tensor));
        let (message, mut state) = (tensors::encode(&self.name(wire), tensor), self.state.borrow_mut());
        state.initializers.push(message);
        state.small.extend(key.map(|key| (key, wire)));
        wire
    }

    /// A constant with no axes.
    pub fn scalar(&self, scalar: impl Into<Scalar>) -> Wire {
        let scalar = scalar.into();
        self.constant(&Tensor::from_fn(scalar.dtype(), &[], |_| scalar).expect("there is room for one element"))
    }

    /// A constant vector of `i64`.
    pub fn ints(&self, values: &[i64]) -> Wire {
        self.constant(&Tensor::from_slice(&[values.len()], values).expect("there is room for a copy of the values"))
    }

    pub(super) fn cast(&self, wire: Wire, from: DType, to: DType) -> Wire {
        if from == to { wire } else { self.node("Cast", [wire]).attribute("to", to).output() }
    }
}

/// A node that is added when its outputs are asked for.
#[must_use]
pub struct NewNode<'a> {
    writer: &'a Writer,
    message: proto::Node,
}

impl NewNode<'_> {
    /// Puts the node in `domain`, of which the model then needs at least `version`.
    pub fn domain(mut self, domain: &str, version: i64) -> Self {
        self.message.domain = domain.into();
        let mut state = self.writer.state.borrow_mut();
        state.opsets.entry(domain.into()).and_modify(|known| *known = version.max(*known)).or_insert(version);
        self
    }

    /// Sets an attribute.
    pub fn attribute(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.message.attribute.push(proto::Attribute { name: name.into(), ..value.into().0 });
        self
    }

    /// Adds the node, with one output.
    pub fn output(self) -> Wire {
        self.outputs(1)[0]
    }

    /// Adds the node, with `count` outputs.
    pub fn outputs(self, count: usize) -> Vec<Wire> {
        let stem = self.message.op_type.to_lowercase();
        let wires: Vec<Wire> = (0..count).map(|_| self.writer.fresh(&stem)).collect();
        self.define(&wires);
        wires
    }

    pub(super) fn define(mut self, wires: &[Wire]) {
        self.message.output = wires.iter().map(|&wire| self.writer.name(wire)).collect();
        self.writer.state.borrow_mut().innermost().push(self.message);
    }
}
