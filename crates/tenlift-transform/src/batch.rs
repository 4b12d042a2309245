//! `vmap`. Inside it, a batched value has the batch as its first axis; moving an axis there is a view, and costs nothing.

use std::sync::Arc;

use cranelift_entity::EntitySet;
use tenlift_core::{Int, Result, bail, ensure, error};
use tenlift_graph::internal::*;
use tenlift_graph::{Batching, Builder, Call, Graph, Kind, Node, Replay, Scan, Type, Value, Values, args};
use tenlift_ops::{expanded, op, reshaped};

use crate::derive::REVERSE_ONLY;
use crate::expand::Nesting;
use crate::lower::carries_little;
use crate::scan::expand_scan;
use crate::tensors::move_axis;

/// Maps `graph` over one axis of each argument, or none, and puts the batch on the given axis of each output. An output
/// with no such axis must not depend on the batch.
pub fn vmap(
    b: &Builder,
    graph: &Graph,
    arguments: &[Value],
    in_axes: &[Option<i64>],
    out_axes: &[Option<i64>],
) -> Result<Values> {
    let outputs = graph.outputs().len();
    ensure!(out_axes.len() == outputs, Graph, "vmap: there are {outputs} outputs, but {} out_axes", out_axes.len());
    let (size, axes) = batch_axes(b, arguments, in_axes)?;
    let leading = |(&argument, axis): (&Value, &Option<usize>)| {
        let Some(axis) = *axis else { return Ok(argument) };
        let moved = move_axis(b, argument, axis, 0)?;
        expanded(b, moved, &[std::slice::from_ref(&size), &b.shape(moved)[1..]].concat())
    };
    let moved = arguments.iter().zip(&axes).map(leading).collect::<Result<Values>>()?;
    let flags: Vec<bool> = axes.iter().map(Option::is_some).collect();
    let mapper = Mapper { b, size: &size, keep_rules: true, nesting: Nesting::default() };
    let (results, batched) = mapper.graph(graph, &moved, &flags)?;
    let place = |(position, (result, batched))| match out_axes[position] {
        None if batched => {
            bail!(Graph, "vmap: output {position} depends on the batch, so it needs an axis in out_axes")
        }
        None => Ok(result),
        Some(axis) => {
            let result = mapper.lift(result, batched)?;
            let rank = b.rank(result);
            let error = || error!(Graph, "vmap: axis {axis} is out of range for output {position}, of rank {rank}");
            move_axis(b, result, 0, wrap(axis, rank).ok_or_else(error)?)
        }
    };
    results.into_iter().zip(batched).enumerate().map(place).collect()
}

/// One axis for each of `count` values, where a single one stands for all.
pub fn axes_for(axes: &[Option<i64>], count: usize) -> Vec<Option<i64>> {
    if let [axis] = *axes { vec![axis; count] } else { axes.to_vec() }
}

/// The types that a function mapped over these axes of `arguments` takes.
pub fn member_types(b: &Builder, arguments: &[Value], in_axes: &[Option<i64>]) -> Result<Vec<Type>> {
    let mut types = b.types_of(arguments)?;
    for (ty, axis) in types.iter_mut().zip(batch_axes(b, arguments, in_axes)?.1) {
        if let Some(axis) = axis {
            ty.shape.remove(axis);
        }
    }
    Ok(types)
}

/// The size of the batch, and its axis in each argument, counted from the front.
fn batch_axes(b: &Builder, arguments: &[Value], in_axes: &[Option<i64>]) -> Result<(Int, Vec<Option<usize>>)> {
    let count = arguments.len();
    ensure!(in_axes.len() == count, Graph, "vmap: there are {count} arguments, but {} in_axes", in_axes.len());
    let (mut size, mut axes) = (None::<(usize, Int)>, vec![None; count]);
    for (position, ty) in b.types_of(arguments)?.iter().enumerate() {
        let Some(axis) = in_axes[position] else { continue };
        let Some(axis) = wrap(axis, ty.rank()) else {
            bail!(Graph, "vmap: axis {axis} is out of range for argument {position}, which is {ty}");
        };
        let own = &ty.shape[axis];
        let (first, known) = size.get_or_insert_with(|| (position, own.clone()));
        let Ok(simpler) = b.require_equal(known, own) else {
            bail!(
                Graph,
                "vmap: the batch sizes differ: argument {first} has {known}, and argument {position} has {own}"
            );
        };
        (*known, axes[position]) = (simpler, Some(axis));
    }
    size.map(|(_, size)| (size, axes)).ok_or_else(|| error!(Graph, "vmap: no argument has an axis to map over"))
}

pub(crate) fn wrap(axis: i64, rank: usize) -> Option<usize> {
    (-(rank as i64)..rank as i64).contains(&axis).then(|| axis.rem_euclid(rank as i64) as usize)
}

/// Maps `graph` over the first axis of the operands that are batched, which every result then has. Without
/// `keep_rules`, the results are in terms of ordinary ops, and custom derivatives are lost.
pub(crate) fn map_leading(
    b: &Builder,
    graph: &Graph,
    operands: &[Value],
    batched: &[bool],
    keep_rules: bool,
) -> Result<Values> {
    let first = operands.iter().zip(batched).find(|(_, batched)| **batched);
    let Some(size) = first.and_then(|(&operand, _)| b.shape(operand).first().cloned()) else {
        bail!(Internal, "a map has no batched operand");
    };
    Mapper { b, size: &size, keep_rules, nesting: Nesting::default() }.all_batched(graph, operands, batched)
}

struct Mapper<'a> {
    b: &'a Builder,
    size: &'a Int,
    nesting: Nesting<'a>,
    /// Whether a node with a derivative of its own is kept whole inside a [`Kind::Map`].
    keep_rules: bool,
}

/// Values, and whether each is batched.
type Mapped = (Values, Vec<bool>);

impl Mapper<'_> {
    fn graph(&self, graph: &Graph, inputs: &[Value], flags: &[bool]) -> Result<Mapped> {
        let mut batched = EntitySet::new();
        batched.extend(graph.inputs().iter().zip(flags).filter(|(_, flag)| **flag).map(|(input, _)| input.value));
        let outputs = Replay::new(self.b, graph, inputs)?.run(|replay, node| {
            let flags: Vec<bool> = node.operands().into_iter().map(|operand| batched.contains(operand)).collect();
            if !flags.contains(&true) {
                return replay.copy(node);
            }
            let (results, flags) = self.node(replay, graph, node, &flags)?;
            batched.extend(node.results.iter().zip(flags).filter(|(_, flag)| *flag).map(|(&result, _)| result));
            Ok(results)
        })?;
        Ok((outputs, graph.outputs().iter().map(|output| batched.contains(output.value)).collect()))
    }

    fn all_batched(&self, graph: &Graph, inputs: &[Value], flags: &[bool]) -> Result<Values> {
        let (results, flags) = self.graph(graph, inputs, flags)?;
        results.into_iter().zip(flags).map(|(result, batched)| self.lift(result, batched)).collect()
    }

    fn lift(&self, value: Value, batched: bool) -> Result<Value> {
        let shape = [std::slice::from_ref(self.size), &self.b.shape(value)].concat();
        if batched { Ok(value) } else { expanded(self.b, value, &shape) }
    }

    /// A batched value with axes of size 1 after the batch, so that the rest has `rank` axes.
    fn align(&self, value: Value, rank: usize) -> Result<Value> {
        let mut shape = self.b.shape(value);
        shape.splice(1..1, vec![Int::ONE; (rank + 1).saturating_sub(shape.len())]);
        reshaped(self.b, value, &shape)
    }

    /// The type of one member of the batch.
    fn member(&self, value: Value, batched: bool) -> Type {
        Type::new(self.b.dtype(value), &self.b.shape(value)[usize::from(batched)..])
    }

    fn node(&self, replay: &mut Replay<'_>, graph: &Graph, node: &Node, flags: &[bool]) -> Result<Mapped> {
        let (b, operands) = (self.b, replay.operands(node));
        let members =
            || operands.iter().zip(flags).map(|(&operand, &flag)| self.member(operand, flag)).collect::<Vec<_>>();
        let keep = |add: &dyn Fn(&[Value]) -> Result<Values>| {
            let body = Arc::new(b.subgraph(&members(), add)?.graph);
            b.node(Kind::Map { body, batched: flags.to_vec() }, &operands, &[])
        };
        let results = match (&*replay.kind(node)?, replay.call(node)?) {
            (_, Some(call)) => match (&call.definition().batching, &call.definition().decomposition) {
                (Some(batching), _) => self.primitive(batching, &call, flags, &graph.result_types(node))?,
                (None, None) => bail!(Unsupported, "vmap: `{}` has no batching rule and no decomposition", call.name()),
                _ if self.keep_rules
                    && (call.definition().derivative.is_some() || call.definition().transpose.is_some()) =>
                {
                    keep(&|operands| b.reapply(call.with_operands(operands)))?
                }
                _ => {
                    let stand_ins: Vec<_> =
                        members().into_iter().zip(flags).map(|(ty, flag)| flag.then_some(ty)).collect();
                    let count = stand_ins.iter().flatten().count();
                    return self.nesting.expand(b, &call, &stand_ins, |nesting, graph, inputs| {
                        let flags: Vec<bool> = (0..inputs.len()).map(|input| input < count).collect();
                        Mapper { nesting, ..*self }.graph(graph, inputs, &flags)
                    });
                }
            },
            (Kind::If { then, otherwise, varying }, _) if !varying.is_empty() && !flags[0] => {
                let run = |graph: &Graph| self.all_batched(graph, &operands[1..], &flags[1..]);
                b.if_else_varying(operands[0], || run(then), || run(otherwise))?
            }
            (kind, _) if !kind.binds().is_empty() => {
                bail!(Unsupported, "vmap: a size is computed from the batch's data, and may differ between its members")
            }
            (Kind::If { then, otherwise, .. }, _) => self.branches([then, otherwise], &operands, flags)?,
            (kind @ Kind::While { condition, body, .. }, _) => {
                let (settled, diverges) = self.settled(condition, body, &operands, flags)?;
                if !(diverges && self.keep_rules && carries_little(&body.output_types())) {
                    return self.repeat([condition, body], settled, diverges);
                }
                keep(&|operands| b.node(kind.clone(), operands, &[]))?
            }
            (Kind::Scan(scan), _) if flags[0] => {
                let inner = b.subgraph(&members(), |operands| expand_scan(b, scan, operands))?;
                return self.graph(&inner.graph, &operands, flags);
            }
            (Kind::Scan(scan), _) => return self.scan(scan, &operands, flags),
            (Kind::Host { function }, _) => bail!(Unsupported, "vmap: the host function `{function}` cannot be mapped"),
            (kind, _) if self.keep_rules => keep(&|operands| b.node(kind.clone(), operands, &[]))?,
            (Kind::Custom { body, .. }, _) => return self.graph(body, &operands, flags),
            (Kind::Map { body, batched }, _) => {
                let inner = b.subgraph(&members(), |operands| map_leading(b, body, operands, batched, false))?;
                return self.graph(&inner.graph, &operands, flags);
            }
            _ => bail!(Unsupported, "{REVERSE_ONLY}"),
        };
        let flags = vec![true; results.len()];
        Ok((results, flags))
    }

    /// The batched results of an op that has a batching rule. `members` are the types of one member's results.
    fn primitive(&self, batching: &Batching, call: &Call, flags: &[bool], members: &[Type]) -> Result<Values> {
        let results = match batching {
            Batching::Rule(rule) => rule(self.b, call, flags, self.size)?,
            Batching::Pointwise => {
                let rank = members.first().map_or(0, Type::rank);
                let align = |(operand, &flag)| if flag { self.align(operand, rank) } else { Ok(operand) };
                let operands = call.operands().into_iter().zip(flags).map(align).collect::<Result<Values>>()?;
                self.b.reapply(call.with_operands(&operands))?
            }
            _ => bail!(Internal, "`{}` has an unknown kind of batching", call.name()),
        };
        for (found, member) in self.b.types_of(&results)?.iter().zip(members) {
            let fits = found.dtype == member.dtype && found.rank() == member.rank() + 1;
            ensure!(fits, Graph, "the batching rule of `{}` gave {found} for a batch of {member}", call.name());
        }
        Ok(results)
    }

    /// The results of a batch of choices, each of which is `then` or `otherwise`.
    fn select(&self, mask: Value, then: &[Value], otherwise: &[Value]) -> Result<Values> {
        let select = |(&a, &c): (&Value, &Value)| {
            self.b.apply_one(op::WHERE, args![self.align(mask, self.b.rank(a) - 1)?, a, c])
        };
        then.iter().zip(otherwise).map(select).collect()
    }

    /// The operands, in which each member that `mask` leaves out is replaced by the first that it keeps. Run on its
    /// own operands, such a member could raise an error or never end.
    fn masked(&self, mask: Value, operands: &[Value], flags: &[bool]) -> Result<Values> {
        let b = self.b;
        let first = b.apply_one(
            op::SUM,
            args![b.apply_one(op::EQUAL, args![b.apply_one(op::CUMULATIVE_SUM, args![mask])?, 0])?],
        )?;
        let replace = |(&operand, &flag): (&Value, &bool)| match flag {
            true => Ok(self.select(mask, &[operand], &[b.apply_one(op::GATHER, args![operand, first])?])?[0]),
            false => Ok(operand),
        };
        operands.iter().zip(flags).map(replace).collect()
    }

    fn branches(&self, graphs: [&Graph; 2], operands: &[Value], flags: &[bool]) -> Result<Values> {
        let (b, condition, inputs) = (self.b, operands[0], &operands[1..]);
        let run = |graph: &Graph, inputs: &[Value]| self.all_batched(graph, inputs, &flags[1..]);
        if !flags[0] {
            return b.if_else(condition, || run(graphs[0], inputs), || run(graphs[1], inputs));
        }
        let run_where = |graph: &Graph, mask: Value| {
            let unused = |ty: &Type| self.lift(crate::zeros(b, ty)?, false);
            b.if_else(
                b.apply_one(op::ANY, args![mask])?,
                || run(graph, &self.masked(mask, inputs, &flags[1..])?),
                || graph.output_types().iter().map(unused).collect(),
            )
        };
        let (then, otherwise) =
            (run_where(graphs[0], condition)?, run_where(graphs[1], b.apply_one(op::LOGICAL_NOT, args![condition])?)?);
        self.select(condition, &then, &otherwise)
    }

    fn scan(&self, scan: &Scan, operands: &[Value], given: &[bool]) -> Result<Mapped> {
        let (b, count, mut flags) = (self.b, scan.carried, given[1..].to_vec());
        let (initial, xs, captures) = scan.split(&operands[1..]);
        let swapped = |(&x, &batched): (&Value, &bool)| if batched { move_axis(b, x, 0, 1) } else { Ok(x) };
        let (mut initial, xs) =
            (initial.to_vec(), xs.iter().zip(&flags[count..]).map(swapped).collect::<Result<Values>>()?);
        // A carried value is batched if any round makes it so.
        loop {
            let mut found = Vec::new();
            let body = b.subgraph(&b.round_types(&initial, &xs)?, |given| {
                let mut next;
                (next, found) = self.graph(&scan.body, &[given, captures].concat(), &flags)?;
                for carried in (0..count).filter(|&carried| flags[carried]) {
                    (next[carried], found[carried]) = (self.lift(next[carried], found[carried])?, true);
                }
                Ok(next)
            })?;
            if found[..count] == flags[..count] {
                let results = b.scan_node(operands[0], &initial, &xs, body, scan.reverse)?;
                let stacks = results.iter().zip(&found).skip(count).map(swapped);
                return Ok((results[..count].iter().copied().map(Ok).chain(stacks).collect::<Result<_>>()?, found));
            }
            for carried in (0..count).filter(|&carried| found[carried]) {
                (initial[carried], flags[carried]) = (self.lift(initial[carried], flags[carried])?, true);
            }
        }
    }

    /// The operands of a `while` as every round has them, and whether its members may stop at different times.
    fn settled(&self, condition: &Graph, body: &Graph, operands: &[Value], given: &[bool]) -> Result<(Mapped, bool)> {
        let (b, count) = (self.b, body.outputs().len());
        let (mut operands, mut flags) = (Values::from(operands), given.to_vec());
        // A carried value is batched if it ever becomes so, and all are if the members may stop at different times.
        loop {
            let (mut next, mut diverges) = (Vec::new(), false);
            b.subgraph(&[], |_| {
                next = self.graph(body, &operands, &flags)?.1;
                diverges = self.graph(condition, &operands, &flags)?.1[0];
                Ok(Values::new())
            })?;
            let gained: Vec<usize> =
                (0..count).filter(|&carried| !flags[carried] && (next[carried] || diverges)).collect();
            if gained.is_empty() {
                return Ok(((operands, flags), diverges));
            }
            for carried in gained {
                (operands[carried], flags[carried]) = (self.lift(operands[carried], false)?, true);
            }
        }
    }

    fn repeat(&self, graphs: [&Graph; 2], settled: Mapped, diverges: bool) -> Result<Mapped> {
        let (b, [condition, body], (operands, mut flags)) = (self.b, graphs, settled);
        let count = body.outputs().len();
        let inputs = |carried: &[Value]| [carried, &operands[count..]].concat();
        let going = |carried: &[Value]| Ok(self.graph(condition, &inputs(carried), &flags)?.0[0]);
        let results = if diverges {
            let step = |carried: &[Value]| {
                let (carried, mask) = (&carried[..count], carried[count]);
                let next = self.all_batched(body, &self.masked(mask, &inputs(carried), &flags)?, &flags)?;
                let mut next = self.select(mask, &next, carried)?;
                next.push(going(&next)?);
                Ok(next)
            };
            let initial = [&operands[..count], &[going(&operands[..count])?]].concat();
            b.while_loop(&initial, |carried| b.apply_one(op::ANY, args![carried[count]]), step)?[..count].into()
        } else {
            b.while_loop(&operands[..count], going, |carried| {
                let (next, batched) = self.graph(body, &inputs(carried), &flags)?;
                (0..count).map(|carried| self.lift(next[carried], batched[carried] || !flags[carried])).collect()
            })?
        };
        flags.truncate(count);
        Ok((results, flags))
    }
}
