//! An ONNX node, as an importer sees it.

use std::cell::Cell;
use std::ops::Deref;

use smallvec::{SmallVec, smallvec};
use tenlift_core::{DType, Error, Int, Result, Tensor, bail, ensure, error};
use tenlift_graph::{Builder, Value, Values};
use tenlift_ops::Ops;

use super::namespace::{Item, Namespace};
use crate::file::{external::External, order, proto, tensors};

/// A node that is being imported. It dereferences to the builder of the graph.
///
/// [`Node::sizes_of`] makes sizes of any integers. The methods that give plain numbers fail if those depend on an input.
/// An importer passes that error on, and runs again once the input is known.
pub struct Node<'a> {
    pub(super) namespace: &'a Namespace<'a>,
    pub(super) message: &'a proto::Node,
    /// Whether each attribute and each input has been asked for, by position.
    attributes_read: SmallVec<[Cell<bool>; 16]>,
    inputs_read: SmallVec<[Cell<bool>; 16]>,
}

impl Deref for Node<'_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        self.namespace.import.builder
    }
}

impl<'a> Node<'a> {
    pub(super) fn new(namespace: &'a Namespace<'a>, message: &'a proto::Node) -> Self {
        let unread = |count| smallvec![Cell::new(false); count];
        let (attributes_read, inputs_read) = (unread(message.attribute.len()), unread(message.input.len()));
        Self { namespace, message, attributes_read, inputs_read }
    }

    /// Refuses the node if it has an input that has not been asked for, or such an attribute other than those in
    /// `ignored`. Either may change what the node means. This follows every built-in importer.
    pub fn refuse_unread(&self, ignored: &[&str]) -> Result<()> {
        for (attribute, read) in self.message.attribute.iter().zip(&self.attributes_read) {
            let name = attribute.name.as_str();
            // The standard leaves names that start with `__` to tools, and `consumed_inputs` was a hint about memory.
            let inert = ignored.contains(&name) || name.starts_with("__") || name == "consumed_inputs";
            let known = read.get() || inert || self.resolve(attribute).is_none();
            ensure!(known, Unsupported, "the attribute `{name}` is not supported");
        }
        for (position, (name, read)) in self.message.input.iter().zip(&self.inputs_read).enumerate() {
            ensure!(
                read.get() || self.item(position).is_none(),
                Unsupported,
                "input {position}, `{name}`, is not supported"
            );
        }
        Ok(())
    }

    pub(super) fn set_as_source(&self) {
        self.set_source(order::label(self.message));
    }

    /// The name of the op.
    pub fn op_type(&self) -> &str {
        &self.message.op_type
    }

    /// The version of the node's domain that the model is written for.
    pub fn opset(&self) -> i64 {
        self.namespace.opset(&self.message.domain).unwrap_or(1)
    }

    /// The number of inputs, counting those that are left empty.
    pub fn input_count(&self) -> usize {
        self.message.input.len()
    }

    /// The number of outputs, counting those that are left empty.
    pub fn output_count(&self) -> usize {
        self.message.output.len()
    }

    /// Whether anything in the model uses this output.
    pub fn wants(&self, position: usize) -> bool {
        self.message.output.get(position).is_some_and(|name| order::is_used(name))
    }

    pub(super) fn item(&self, position: usize) -> Option<&'a Item> {
        self.inputs_read.get(position)?.set(true);
        self.namespace.find(self.message.input.get(position).filter(|name| !name.is_empty())?)
    }

    /// An input that must be present.
    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position)?.ok_or_else(|| error!(Parse, "input {position} is missing"))
    }

    /// An input that may be absent.
    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        match self.item(position) {
            Some(Item::Sequence(_)) => bail!(Unsupported, "input {position} is a sequence, where a tensor is needed"),
            Some(Item::Coded(_, coding)) => {
                bail!(Unsupported, "input {position} has {}-bit elements, which this op does not take", coding.bits())
            }
            Some(Item::Tensor(value)) => Ok(Some(*value)),
            None => Ok(None),
        }
    }

    /// An input that may be absent, or be a weight of small integers or floats, which comes as a wider type.
    pub(super) fn decoded(&self, position: usize) -> Result<Option<Value>> {
        if let Some(Item::Coded(value, _)) = self.item(position) { Ok(Some(*value)) } else { self.optional(position) }
    }

    /// As [`Node::decoded`], for an input that must be present.
    pub(super) fn weight(&self, position: usize) -> Result<Value> {
        self.decoded(position)?.map_or_else(|| self.input(position), Ok)
    }

    /// All the inputs, which must be present.
    pub fn inputs(&self) -> Result<Values> {
        (0..self.input_count().max(1)).map(|position| self.input(position)).collect()
    }

    /// An input and its sizes, of which there must be `RANK`.
    pub(super) fn ranked<const RANK: usize>(&self, position: usize) -> Result<(Value, [Int; RANK])> {
        let value = self.input(position)?;
        let wrong = |_| error!(Graph, "input {position} is {}, but must have {RANK} axes", self.type_of(value));
        Ok((value, self.shape(value).try_into().map_err(wrong)?))
    }

    /// An input and its sizes, of which there must be at least `least`.
    pub(super) fn at_least(&self, position: usize, least: usize) -> Result<(Value, Vec<Int>)> {
        let value = self.input(position)?;
        let ty = self.type_of(value);
        ensure!(ty.rank() >= least, Graph, "input {position} is {ty}, but must have at least {least} axes");
        Ok((value, ty.shape))
    }

    /// The two inputs of an op that broadcasts. Before opset 7, an attribute could say where the second lines up.
    pub(super) fn broadcast_pair(&self) -> Result<(Value, Value)> {
        let (a, b) = (self.input(0)?, self.input(1)?);
        if self.opset() >= 7 || !self.flag("broadcast", false)? || !self.has("axis") {
            return Ok((a, b));
        }
        let (mut shape, axis) = (self.shape(b), self.axis("axis", 0, self.rank(a))?);
        shape.resize(shape.len().max(self.rank(a) - axis), Int::ONE);
        Ok((a, self.reshape(b, shape)?))
    }

    pub(super) fn external(&self) -> &External {
        &self.namespace.import.model.external
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&'a proto::Attribute> {
        let position = self.message.attribute.iter().position(|attribute| attribute.name == name)?;
        self.attributes_read[position].set(true);
        self.resolve(&self.message.attribute[position])
    }

    /// In the body of a function, an attribute may stand for one of the call, which may be absent.
    fn resolve(&self, attribute: &'a proto::Attribute) -> Option<&'a proto::Attribute> {
        match (attribute.ref_attr_name.as_str(), self.namespace.call) {
            ("", _) | (_, None) => Some(attribute),
            (name, Some((caller, function))) => {
                caller.attribute(name).or_else(|| function.attribute_proto.iter().find(|default| default.name == name))
            }
        }
    }

    /// Whether the attribute is present. This does not count as asking for it.
    pub fn has(&self, name: &str) -> bool {
        self.message.attribute.iter().any(|attribute| attribute.name == name && self.resolve(attribute).is_some())
    }

    /// The attribute, if present. Files written by proto3 leave out a zero and give only the kind; old ones give none.
    fn typed(&self, name: &str, kind: i32, what: &str) -> Result<Option<&'a proto::Attribute>> {
        let attribute = self.attribute(name);
        ensure!(
            attribute.is_none_or(|it| it.kind == kind || it.kind == 0),
            Parse,
            "the attribute `{name}` must be {what}"
        );
        Ok(attribute)
    }

    /// An integer attribute. With `None` for a default, it must be present.
    pub fn int(&self, name: &str, default: impl Into<Option<i64>>) -> Result<i64> {
        let found = self.typed(name, proto::kind::INT, "an integer")?.map(|attribute| attribute.i.unwrap_or(0));
        found.or(default.into()).ok_or_else(|| missing(name))
    }

    /// An integer attribute that must be above zero.
    pub(super) fn positive(&self, name: &str, default: impl Into<Option<i64>>) -> Result<i64> {
        let value = self.int(name, default)?;
        ensure!(value > 0, Graph, "the attribute `{name}` must be positive, not {value}");
        Ok(value)
    }

    /// An integer attribute that is true unless it is zero.
    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, i64::from(default))? != 0)
    }

    /// An integer attribute that picks one of `count` options, and by default the first.
    pub(super) fn option(&self, name: &str, count: usize) -> Result<usize> {
        let found = self.int(name, 0)?;
        let known = usize::try_from(found).ok().filter(|&option| option < count);
        known.ok_or_else(|| unknown_value(name, found))
    }

    /// An integer attribute that is 0 or 1. Runtimes disagree on whether other values are true.
    pub(super) fn switch(&self, name: &str, default: bool) -> Result<bool> {
        Ok(if self.has(name) { self.option(name, 2)? == 1 } else { default })
    }

    /// Refuses an integer attribute unless it is absent or `value`.
    pub(super) fn only(&self, name: &str, value: i64) -> Result<()> {
        let found = self.int(name, value)?;
        if found == value { Ok(()) } else { Err(unknown_value(name, found)) }
    }

    /// An attribute that names one of `rank` axes, counted from the front.
    pub fn axis(&self, name: &str, default: impl Into<Option<i64>>, rank: usize) -> Result<usize> {
        wrap_axis(self.int(name, default)?, rank)
    }

    /// A float attribute.
    pub fn float(&self, name: &str, default: impl Into<Option<f64>>) -> Result<f64> {
        let found = self.typed(name, proto::kind::FLOAT, "a float")?.map(|attribute| attribute.f.unwrap_or(0.0).into());
        found.or(default.into()).ok_or_else(|| missing(name))
    }

    /// A string attribute.
    pub fn string<'s>(&'s self, name: &str, default: impl Into<Option<&'s str>>) -> Result<&'s str> {
        match self.typed(name, proto::kind::STRING, "a string")? {
            Some(attribute) => text(name, attribute.s.as_deref().unwrap_or_default()),
            None => default.into().ok_or_else(|| missing(name)),
        }
    }

    /// A string attribute that is one of `choices`, and by default the first.
    pub(super) fn choice(&self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let found = self.string(name, choices.first().copied())?;
        let choice = choices.iter().find(|choice| **choice == found).copied();
        choice.ok_or_else(|| unknown_value(name, found))
    }

    /// An attribute that names an element type. Zero counts as absent.
    pub fn element_type(&self, name: &str, default: impl Into<Option<DType>>) -> Result<DType> {
        match self.int(name, 0)? {
            0 => default.into().ok_or_else(|| missing(name)),
            code => tensors::dtype_of(code),
        }
    }

    /// An attribute that lists integers.
    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.typed(name, proto::kind::INTS, "a list of integers")?.map(|attribute| &attribute.ints[..]))
    }

    /// An attribute that lists floats.
    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.typed(name, proto::kind::FLOATS, "a list of floats")?.map(|attribute| &attribute.floats[..]))
    }

    /// An attribute that lists strings.
    pub fn strings(&self, name: &str) -> Result<Option<Vec<&'a str>>> {
        let attribute = self.typed(name, proto::kind::STRINGS, "a list of strings")?;
        attribute.map(|attribute| attribute.strings.iter().map(|bytes| text(name, bytes)).collect()).transpose()
    }

    /// A tensor attribute.
    pub fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let message = self.typed(name, proto::kind::TENSOR, "a tensor")?.and_then(|attribute| attribute.t.as_deref());
        message.map(|message| tensors::decode(message, self.external())).transpose()
    }

    pub(super) fn graph(&self, name: &str) -> Result<&'a proto::Graph> {
        let attribute = self.typed(name, proto::kind::GRAPH, "a graph")?;
        attribute.and_then(|attribute| attribute.g.as_deref()).ok_or_else(|| missing(name))
    }

    /// Imports the subgraph in the attribute `name`, on these inputs.
    pub(super) fn inline(&self, name: &str, inputs: &[Item]) -> Result<Vec<Item>> {
        let results = self.namespace.inline(self.graph(name)?, inputs);
        self.set_as_source();
        results
    }
}

/// The error for an attribute whose value picks something that no importer computes.
pub fn unknown_value(name: &str, value: impl std::fmt::Display) -> Error {
    error!(Unsupported, "the value `{value}` of the attribute `{name}` is not supported")
}

fn missing(name: &str) -> Error {
    error!(Parse, "the attribute `{name}` is missing")
}

fn text<'t>(name: &str, bytes: &'t [u8]) -> Result<&'t str> {
    std::str::from_utf8(bytes).map_err(|_| error!(Parse, "the attribute `{name}` is not UTF-8"))
}

/// `axis`, which may count from the end, as one of `rank` axes.
pub fn wrap_axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), Graph, "axis {axis} is out of range for {rank} axes");
    Ok(axis.rem_euclid(rank) as usize)
}
