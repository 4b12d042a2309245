//! Applying an op: its arguments are checked, its operands promoted, and its results typed.

use std::ops::ControlFlow::{self, Break, Continue};

use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{DType, Error, Priority, Result, Scalar, bail, ensure, promote};

use super::{Builder, bind};
use crate::internal::*;
use crate::{Arg, Call, Kind, OnComplex, OpId, Promotion, ShapeRule, Type, Value, Values, args};

impl Builder {
    /// Applies the op of this name, which has one result: `b.op("add", args![x, 1])`.
    pub fn op(&self, name: &str, args: Vec<Arg>) -> Result<Value> {
        self.apply_one(self.registry.lookup(name)?, args)
    }

    /// Applies the op of this name. Former names of the op and of its parameters are accepted.
    pub fn apply_named(&self, name: &str, args: Vec<Arg>, keywords: Vec<(&str, Arg)>) -> Result<Values> {
        self.apply_with(self.registry.lookup(name).map_err(|error| self.locate(error))?, args, keywords)
    }

    /// Applies `call` afresh: `b.reapply(call.with("axis", 2))`.
    pub fn reapply(&self, call: Call) -> Result<Values> {
        self.apply(call.op, call.args)
    }

    /// Applies an op to positional and keyword arguments.
    pub(crate) fn apply_with(&self, op: OpId, args: Vec<Arg>, keywords: Vec<(&str, Arg)>) -> Result<Values> {
        let definition = self.registry[op].clone();
        let mut operands = Arg::operands(&args);
        operands.extend(keywords.iter().flat_map(|(_, arg)| Arg::operands(std::slice::from_ref(arg))));
        let usable = operands.iter().try_for_each(|&operand| self.check_usable(operand));
        usable.map_err(|error| self.locate(error.context(&definition.name)))?;
        let results = bind::arrange(&definition, args, keywords)
            .and_then(|args| self.within(op, || self.add(Call { op, definition, args, results: Values::new() })));
        results.map_err(|error| self.explain(error, op, &operands))
    }

    /// `value` as `dtype`. No node is added if it is that already, or is a constant with no axes.
    pub fn convert(&self, value: Value, dtype: DType) -> Result<Value> {
        match self.as_scalar(value) {
            _ if self.dtype(value) == dtype => Ok(value),
            Some(scalar) => Ok(self.scalar(scalar.cast(dtype))),
            None => self.op("astype", args![value, dtype]),
        }
    }

    fn explain(&self, error: Error, op: OpId, operands: &[Value]) -> Error {
        // Only the outermost op is named, since it is the one that the user wrote.
        if !self.state.borrow().active.is_empty() {
            return error;
        }
        let mut types: Vec<String> = operands.iter().take(8).map(|&value| self.type_of(value).to_string()).collect();
        types.extend((operands.len() > 8).then(|| "...".into()));
        self.locate(error.context(format_args!("{}({})", self.registry[op].name, types.join(", "))))
    }

    fn within<T>(&self, op: OpId, run: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.state.borrow().active.len() >= MAX_NESTING {
            return Err(self.registry.endless(&self.state.borrow().active));
        }
        self.state.borrow_mut().active.push(op);
        let result = run();
        self.state.borrow_mut().active.pop();
        result
    }

    fn add(&self, mut call: Call) -> Result<Values> {
        let rank = call.operands().first().map_or(0, |&first| self.rank(first));
        for (param, arg) in call.definition.params.iter().zip(&mut call.args) {
            bind::normalize(param, arg, rank)?;
        }
        let rounded = self.promote(&mut call)?;
        if let (OnComplex::Refuse, Some(dtype)) = (&call.definition.complex, self.complex_dtype(&call)) {
            bail!(Graph, "the op does not take {dtype}");
        }
        let types = match call.definition.shape.clone() {
            Some(rule) => self.types_by_rule(&rule, &mut call)?,
            None => match self.types_by_decomposition(&call)? {
                Continue(types) => types,
                Break(results) => return Ok(results),
            },
        };
        let results = self.push(Kind::Op(call.op), call.args, types)?;
        match rounded {
            Some(half) => results.into_iter().map(|result| self.convert(result, half)).collect(),
            None => Ok(results),
        }
    }

    /// Casts the operands and makes constants of numbers. Returns the half that the result must be rounded to, if the
    /// op is to run in `f32` for the sake of a number.
    fn promote(&self, call: &mut Call) -> Result<Option<DType>> {
        let promotion = call.definition.promotion;
        let (mut promoted, mut others) = (Vec::new(), Vec::new());
        for (param, arg) in call.definition.params.iter().zip(&mut call.args).filter(|(param, _)| param.is_operand()) {
            let takes_part = param.promoted && promotion != Promotion::None;
            (if takes_part { &mut promoted } else { &mut others }).extend(arg.items_mut());
        }
        for arg in others.into_iter().filter(|arg| !matches!(arg, Arg::Value(_))) {
            *arg = self.operand(arg, promote([self.standing(arg)])?)?.into();
        }
        if promoted.is_empty() {
            return Ok(None);
        }
        let standings = promoted.iter().map(|arg| self.standing(arg));
        let common = if promotion == Promotion::Bool { DType::Bool } else { promote(standings)? };
        let common = match (promotion, common) {
            (Promotion::Float | Promotion::Divide, common) if !common.is_inexact() => DType::F32,
            (Promotion::Sum, common) if !common.is_inexact() => DType::I64,
            (_, common) => common,
        };
        ensure!(!call.definition.refuses.contains(&common.category()), Graph, "the op does not take {common}");
        let inexact = |arg: &Arg| {
            let number = match arg {
                Arg::Scalar(scalar) => Some(*scalar),
                Arg::Int(int) => int.as_constant().map(Scalar::from),
                _ => return false,
            };
            number.is_none_or(|number| number.cast(common).cast(DType::F32) != number.cast(DType::F32))
        };
        let scales = matches!(promotion, Promotion::Multiply | Promotion::Divide);
        let widened = scales && common.is_half() && promoted.iter().any(|arg| inexact(arg));
        for arg in promoted {
            *arg = self.operand(arg, if widened { DType::F32 } else { common })?.into();
        }
        Ok(widened.then_some(common))
    }

    /// The node that follows is trusted to have been typed by its own op's rule, so a user's rule is held to that.
    fn types_by_rule(&self, rule: &ShapeRule, call: &mut Call) -> Result<Vec<Type>> {
        let state = |call: &Call| (call.op, call.operands(), self.inspect(|graph| graph.nodes.len()));
        let before = state(call);
        let types = rule(self, call)?;
        ensure!(state(call) == before, Graph, "a shape rule cannot add nodes, or change the op or its operands");
        Ok(types)
    }

    /// A decomposition that computes a size stays in place of its op, since later nodes use that size. It then gives
    /// the results themselves.
    fn types_by_decomposition(&self, call: &Call) -> Result<ControlFlow<Values, Vec<Type>>> {
        let key = || (call.op, call.args.clone());
        let earlier =
            |known: &super::Known| if known.calls.is_empty() { None } else { known.calls.get(&key()).cloned() };
        if let Some(results) = self.state.borrow().known.iter().find_map(earlier) {
            return Ok(Break(results));
        }
        let (nodes, values) = self.inspect(|graph| (graph.nodes.len(), graph.values.len()));
        let results = self.expand(call);
        if self.inspect(|graph| graph.nodes[nodes..].iter().any(|node| !node.kind.binds().is_empty())) {
            let (results, state) = (results?, &mut *self.state.borrow_mut());
            let within: std::sync::Arc<str> = state.origin.within.clone().unwrap_or_else(|| call.name().into());
            state.graph.nodes[nodes..].iter_mut().for_each(|node| node.origin.within = Some(within.clone()));
            state.innermost().calls.insert(key(), results.clone());
            return Ok(Break(results));
        }
        let types = results.map(|results| Continue(results.into_iter().map(|result| self.type_of(result)).collect()));
        let graph = &mut self.state.borrow_mut().graph;
        graph.nodes.truncate(nodes);
        let mut kept: Vec<_> = std::mem::take(&mut graph.values).into();
        kept.truncate(values);
        graph.values = kept.into();
        types
    }

    fn expand(&self, call: &Call) -> Result<Values> {
        let decomposition = match (&call.definition.complex, &call.definition.decomposition) {
            (OnComplex::Split(split), _) if self.complex_dtype(call).is_some() => split,
            (_, Some(decomposition)) => decomposition,
            _ => bail!(Unsupported, "`{}` has no decomposition", call.name()),
        };
        let operands = call.operands();
        let floats = || operands.iter().map(|&operand| self.dtype(operand)).filter(|dtype| dtype.is_float());
        let half = floats().next().filter(|dtype| dtype.is_half() && call.definition.widen);
        let results = match half {
            None => decomposition(self, call)?,
            Some(half) => {
                let widen = |&operand: &Value| self.convert(operand, self.dtype(operand).computed_as());
                let wide = call.with_operands(&operands.iter().map(widen).collect::<Result<Values>>()?);
                let round =
                    |result| if self.dtype(result) == DType::F32 { self.convert(result, half) } else { Ok(result) };
                decomposition(self, &wide)?.into_iter().map(round).collect::<Result<_>>()?
            }
        };
        results.iter().try_for_each(|&result| self.check_usable(result))?;
        ensure!(!results.is_empty(), Graph, "the decomposition of `{}` gave no results", call.name());
        Ok(results)
    }
}

/// Applying and decomposing an op that is known by its id.
#[easy_ext::ext(Apply)]
impl Builder {
    /// Applies an op. Arguments that are left out at the end, or are `Arg::None`, take their defaults.
    pub fn apply(&self, op: OpId, args: Vec<Arg>) -> Result<Values> {
        self.apply_with(op, args, Vec::new())
    }

    /// Applies an op that has one result.
    pub fn apply_one(&self, op: OpId, args: Vec<Arg>) -> Result<Value> {
        match self.apply(op, args)?[..] {
            [result] => Ok(result),
            ref results => bail!(Graph, "`{}` has {} results, not one", self.registry[op].name, results.len()),
        }
    }

    /// The first complex dtype that an argument of `call` has or names.
    pub fn complex_dtype(&self, call: &Call) -> Option<DType> {
        let mut dtypes = call.args.iter().flat_map(Arg::items).filter_map(|arg| match *arg {
            Arg::Value(value) => Some(self.dtype(value)),
            Arg::Scalar(scalar) => Some(scalar.dtype()),
            Arg::DType(dtype) => Some(dtype),
            _ => None,
        });
        dtypes.find(|dtype| dtype.is_complex())
    }

    /// Adds the nodes of `call`'s decomposition, and returns its results.
    pub fn decompose(&self, call: &Call) -> Result<Values> {
        self.within(call.op, || self.expand(call)).map_err(|error| self.explain(error, call.op, &call.operands()))
    }

    /// `error`, with the present source position in front unless it arose inside another op's rule.
    pub fn locate(&self, error: Error) -> Error {
        let state = self.state.borrow();
        match &state.origin.source {
            Some(source) if state.active.is_empty() && !error.message().starts_with(&**source) => error.context(source),
            _ => error,
        }
    }

    /// The dtype of an operand, and how much say it has in promotion.
    pub fn standing(&self, arg: &Arg) -> (DType, Priority) {
        match *arg {
            Arg::Value(value) if self.rank(value) == 0 => (self.dtype(value), Priority::ZeroDim),
            Arg::Value(value) => (self.dtype(value), Priority::Tensor),
            Arg::Scalar(scalar) => (scalar.dtype(), Priority::Scalar),
            _ => (DType::I64, Priority::Scalar),
        }
    }

    /// A tensor or a number as a value of `dtype`.
    pub fn operand(&self, arg: &Arg, dtype: DType) -> Result<Value> {
        match arg {
            Arg::Value(value) => self.convert(*value, dtype),
            Arg::Scalar(scalar) => Ok(self.scalar(scalar.cast(dtype))),
            Arg::Int(size) => self.convert(self.size_value(size), dtype),
            _ => bail!(Graph, "an operand must be a tensor or a number"),
        }
    }
}
