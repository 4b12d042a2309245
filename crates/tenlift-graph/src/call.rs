//! An op with its arguments, as rules see it.

use std::sync::Arc;

use smallvec::SmallVec;
use tenlift_core::{DType, Int, Scalar};

use crate::internal::*;
use crate::{Arg, OpDef, OpId, Registry, Value};

/// An op with one argument for each parameter, each already checked against the parameter's kind.
///
/// The getters panic if the op has no such parameter, or it is of another kind: that is a fault in the rule, which no
/// input can provoke.
#[derive(Clone)]
pub struct Call<V = Value> {
    pub(crate) op: OpId,
    pub(crate) definition: Arc<OpDef>,
    pub(crate) args: Vec<Arg<V>>,
    pub(crate) results: SmallVec<[V; 4]>,
}

impl<V: Clone> Call<V> {
    fn position(&self, name: &str) -> usize {
        let position = self.definition.params.iter().position(|param| param.name == name);
        position.unwrap_or_else(|| panic!("`{}` has no parameter `{name}`", self.definition.name))
    }

    fn all<T>(&self, name: &str, get: impl Fn(&Arg<V>) -> Option<T>) -> Vec<T> {
        self.arg(name).items().iter().map(|item| get(item).unwrap_or_else(|| self.mistaken(name))).collect()
    }

    fn mistaken(&self, name: &str) -> ! {
        panic!("the parameter `{name}` of `{}` is read as the wrong kind", self.definition.name)
    }

    /// The op's name.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The argument for the parameter `name`.
    pub fn arg(&self, name: &str) -> &Arg<V> {
        &self.args[self.position(name)]
    }

    /// Whether an optional argument is present.
    pub fn has(&self, name: &str) -> bool {
        !matches!(self.arg(name), Arg::None)
    }

    /// The tensors among the arguments, in order, with lists flattened. Tangents and flags follow this order.
    pub fn operands(&self) -> SmallVec<[V; 4]> {
        Arg::operands(&self.args)
    }

    /// One of [`Call::operands`].
    pub fn operand(&self, position: usize) -> V {
        self.operands().swap_remove(position)
    }

    /// The first result.
    pub fn result(&self) -> V {
        self.results[0].clone()
    }

    /// A tensor.
    pub fn value(&self, name: &str) -> V {
        self.optional(name).unwrap_or_else(|| self.mistaken(name))
    }

    /// A tensor that may be absent.
    pub fn optional(&self, name: &str) -> Option<V> {
        if let Arg::Value(value) = self.arg(name) { Some(value.clone()) } else { None }
    }

    /// A list of tensors.
    pub fn values(&self, name: &str) -> Vec<V> {
        self.all(name, |item| if let Arg::Value(value) = item { Some(value.clone()) } else { None })
    }

    /// An integer that may be symbolic.
    pub fn size(&self, name: &str) -> Int {
        if let Arg::Int(size) = self.arg(name) { size.clone() } else { self.mistaken(name) }
    }

    /// A list of integers that may be symbolic. It is empty if absent.
    pub fn sizes(&self, name: &str) -> Vec<Int> {
        self.all(name, |item| if let Arg::Int(size) = item { Some(size.clone()) } else { None })
    }

    /// An integer.
    pub fn int(&self, name: &str) -> i64 {
        self.size(name).as_constant().unwrap_or_else(|| self.mistaken(name))
    }

    /// A list of integers. It is empty if absent.
    pub fn ints(&self, name: &str) -> Vec<i64> {
        self.all(name, |item| if let Arg::Int(size) = item { size.as_constant() } else { None })
    }

    /// An axis, counted from the front.
    pub fn axis(&self, name: &str) -> usize {
        self.int(name).try_into().unwrap_or_else(|_| self.mistaken(name))
    }

    /// A list of axes, counted from the front. It is empty if absent.
    pub fn axes(&self, name: &str) -> Vec<usize> {
        self.all(name, |item| if let Arg::Int(size) = item { size.as_constant()?.try_into().ok() } else { None })
    }

    /// A number or a `bool`.
    pub fn scalar(&self, name: &str) -> Scalar {
        match self.arg(name) {
            Arg::Scalar(scalar) => *scalar,
            _ => self.int(name).into(),
        }
    }

    /// A float.
    pub fn float(&self, name: &str) -> f64 {
        self.scalar(name).to()
    }

    /// A list of floats. It is empty if absent.
    pub fn floats(&self, name: &str) -> Vec<f64> {
        self.all(name, |item| if let Arg::Scalar(scalar) = item { Some(scalar.to()) } else { None })
    }

    /// A `bool`.
    pub fn flag(&self, name: &str) -> bool {
        self.scalar(name).to()
    }

    /// A string.
    pub fn string(&self, name: &str) -> &str {
        if let Arg::Str(text) = self.arg(name) { text } else { self.mistaken(name) }
    }

    /// A dtype.
    pub fn dtype(&self, name: &str) -> DType {
        if let Arg::DType(dtype) = self.arg(name) { *dtype } else { self.mistaken(name) }
    }
}

/// What transforms need of a call, beyond what rules read from it.
#[easy_ext::ext(CallParts)]
impl<V: Clone> Call<V> {
    /// A call of `op`, with an argument of the right kind for each of its parameters.
    pub fn new(registry: &Registry, op: OpId, args: Vec<Arg<V>>) -> Self {
        Call { op, definition: registry[op].clone(), args, results: SmallVec::new() }
    }

    /// Which op it is.
    pub fn op(&self) -> OpId {
        self.op
    }

    /// The op's parameters and rules.
    pub fn definition(&self) -> &OpDef {
        &self.definition
    }

    /// An argument for each parameter.
    pub fn args(&self) -> &[Arg<V>] {
        &self.args
    }

    /// The op's results, for derivative rules. Shape rules, decompositions and lowerings find it empty.
    pub fn results(&self) -> &[V] {
        &self.results
    }

    /// The same call, known to have these results.
    pub fn with_results(self, results: SmallVec<[V; 4]>) -> Call<V> {
        Call { results, ..self }
    }

    /// The same call with these operands, in the order of [`Call::operands`].
    pub fn with_operands<W: Clone>(&self, operands: &[W]) -> Call<W> {
        let mut operands = operands.iter().cloned();
        let mut next = |_: &V| operands.next().expect("there is a replacement for each operand");
        let args = self.args.iter().map(|arg| arg.map(&mut next, &mut Int::clone)).collect();
        Call { op: self.op, definition: self.definition.clone(), args, results: SmallVec::new() }
    }
}

impl Call {
    /// Replaces an argument. A shape rule does this to put an attribute in its normal form.
    pub fn set(&mut self, name: &str, arg: impl Into<Arg>) {
        let position = self.position(name);
        self.args[position] = arg.into();
    }

    /// The same call with one argument replaced.
    #[must_use]
    pub fn with(&self, name: &str, arg: impl Into<Arg>) -> Call {
        let mut call = self.clone();
        call.set(name, arg);
        call
    }
}
