//! `If`, `Loop` and `Scan`.
//!
//! Sizes may differ between branches and between rounds, but ranks and the lengths of sequences may not. Where those do,
//! the branch is chosen or the loop unrolled during the import, which may mean specialising on an input.

use tenlift_core::{DType, Int, IntParts, Result, Symbol, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Type, Value, Values};
use tenlift_ops::Ops;

use super::{as_scalar, narrow};
use crate::import::Node;
use crate::import::known::Unknown;
use crate::import::namespace::Item;
use crate::import::node::{unknown_value, wrap_axis};
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("If", Items(branch)).but("If the data decides the branch, both must give the same ranks."),
    Entry::new("Loop", Items(repeat)).but("If the data ends the loop, it keeps its ranks and carries no sequence."),
    Entry::new("Scan", Many(scan_node)).but("In opset 8, `sequence_lens` must be absent."),
];

/// The most rounds of a loop that are unrolled.
const MAX_UNROLLED: i64 = 4096;
/// The rounds that the scan outputs of a loop have room for at first, if nothing says how many it will take.
const FIRST_ROOM: i64 = 4;

fn tensors(items: &[Item]) -> Result<Values> {
    let tensor = |item: &Item| match item {
        Item::Tensor(value) => Ok(*value),
        Item::Sequence(_) => bail!(Unsupported, "a sequence cannot pass through control flow that the data decides"),
        Item::Coded(..) => bail!(Unsupported, "a weight of 8 bits or fewer cannot be a result of control flow"),
    };
    items.iter().map(tensor).collect()
}

fn items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::Tensor).collect()
}

/// Whether the `bool` in `condition` holds, if that is known.
fn decided(n: &Node, condition: Value) -> Result<Result<bool, Unknown>> {
    Ok(n.peek(condition)?.map(|known| known.elements().iter().all(|element| !element.is(0))))
}

fn branch(n: &Node) -> Result<Vec<Item>> {
    let condition = as_scalar(n, n.convert(n.input(0)?, DType::Bool)?)?;
    n.graph("then_branch").and(n.graph("else_branch"))?;
    let unknown = match decided(n, condition)? {
        Ok(holds) => return n.inline(if holds { "then_branch" } else { "else_branch" }, &[]),
        Err(unknown) => unknown,
    };
    let run = |name| tensors(&n.inline(name, &[])?);
    match n.if_else_varying(condition, || run("then_branch"), || run("else_branch")) {
        Ok(results) => results.iter().try_for_each(|&result| n.sized_by(result, condition)).map(|()| items(&results)),
        Err(_) if matches!(unknown, Unknown::Needs(_)) && !n.is_demanding() => Err(n.demand(unknown)),
        Err(error) => Err(error),
    }
}

fn repeat(n: &Node) -> Result<Vec<Item>> {
    let scalar = |position| n.optional(position)?.map(|value| as_scalar(n, value)).transpose();
    let (limit, condition) = (scalar(0)?, scalar(1)?);
    ensure!(limit.is_some() || condition.is_some(), Graph, "the loop has neither a trip count nor a condition");
    let initial = (2..n.input_count())
        .map(|position| n.item(position).cloned().map_or_else(|| n.input(position).map(Item::Tensor), Ok));
    let initial: Vec<Item> = initial.collect::<Result<_>>()?;
    ensure!(n.graph("body")?.output.len() > initial.len(), Parse, "the body gives fewer values than the loop carries");
    match tensors(&initial).and_then(|initial| Loop::new(n, limit, condition, &initial)?.results(&initial)) {
        Ok(results) => Ok(items(&results)),
        Err(error) if n.is_demanding() => Err(error),
        Err(error) => unrolled(n, limit, condition, initial)?.ok_or(error),
    }
}

/// One round of a `Loop`: whether to go on, and the body's other outputs.
fn round(n: &Node, step: Value, carried: &[Item]) -> Result<(Value, Vec<Item>)> {
    let mut results = n.inline("body", &[&items(&[step, n.scalar(true)]), carried].concat())?;
    let rest = results.split_off(1);
    Ok((as_scalar(n, tensors(&results)?[0])?, rest))
}

/// A `Loop` whose values keep their ranks. Its state is the number of rounds so far, whether to go on, the values that
/// it carries, and a stack for each scan output.
struct Loop<'a> {
    n: &'a Node<'a>,
    limit: Option<Value>,
    condition: Option<Value>,
    carried: usize,
    /// The axes of carried values that change their sizes, each with its value's position in the state.
    varying: Vec<(usize, usize)>,
    /// The type of what a round adds to each stack.
    slices: Vec<Type>,
    /// The sizes in those types that only a round can tell.
    inner: Vec<Symbol>,
    /// Whether the body may end the loop.
    may_break: bool,
}

impl<'a> Loop<'a> {
    /// Tries the body until no more axes turn out to change their sizes.
    fn new(n: &'a Node<'a>, limit: Option<Value>, condition: Option<Value>, initial: &[Value]) -> Result<Loop<'a>> {
        let (mut types, carried) = ([vec![Type::scalar(DType::I64)], n.types_of(initial)?].concat(), initial.len());
        let (mut varying, mut inner, mut may_break) = (Vec::new(), Vec::new(), false);
        loop {
            let trial = n.subgraph(&types, |given| {
                let (again, results) = round(n, given[0], &items(&given[1..]))?;
                may_break = condition.is_some() && !matches!(decided(n, again)?, Ok(true));
                tensors(&results)
            })?;
            let (mut next, known) = (trial.graph.output_types(), varying.len());
            let slices = next.split_off(carried);
            for ((position, ty), next) in (2..).zip(&mut types[1..]).zip(next) {
                ensure!(ty.rank() == next.rank(), Unsupported, "a carried value changes its rank, from {ty} to {next}");
                for (axis, (size, next)) in ty.shape.iter_mut().zip(next.shape).enumerate() {
                    if *size != next && !varying.contains(&(position, axis)) {
                        varying.push((position, axis));
                        inner.push(n.new_symbol("trial"));
                        *size = inner[inner.len() - 1].clone().into();
                    }
                }
            }
            if varying.len() == known {
                inner.extend(trial.graph.nodes().iter().flat_map(|node| node.kind.binds()).cloned());
                return Ok(Loop { n, limit, condition, carried, varying, slices, inner, may_break });
            }
        }
    }

    fn is_inner(&self, size: &Int) -> bool {
        size.symbols().iter().any(|symbol| self.inner.contains(symbol))
    }

    /// The last carried values, and the scan outputs.
    fn results(&self, initial: &[Value]) -> Result<Vec<Value>> {
        let n = self.n;
        let starts = self.condition.unwrap_or_else(|| n.scalar(true));
        let mut state = [&[n.scalar(0i64), starts], initial].concat();
        if self.slices.is_empty() {
            return Ok(self.rounds(&state, None)?[2..].to_vec());
        }
        let is_sized = !self.slices.iter().flat_map(|ty| &ty.shape).any(|size| self.is_inner(size));
        let length = match self.limit.filter(|_| is_sized && !self.may_break) {
            Some(limit) => Some(n.size_of(n.where_(starts, n.maximum(limit, 0)?, 0)?)?),
            None => None,
        };
        let mut axes = self.varying.clone();
        for slice in &self.slices {
            let mut shape = [&[length.clone().unwrap_or_default()], &slice.shape[..]].concat();
            for (axis, size) in shape.iter_mut().enumerate().filter(|(axis, size)| *axis == 0 || self.is_inner(size)) {
                axes.push((state.len(), axis));
                *size = if axis == 0 { size.clone() } else { Int::ZERO };
            }
            state.push(n.full(shape, 0, slice.dtype)?);
        }
        if length.is_some() {
            return Ok(self.rounds(&state, None)?[2..].to_vec());
        }
        // An outer loop doubles the stacks, and an inner one fills them, so each slice is copied only a few times.
        let last = n.while_loop_varying(
            &state,
            &axes,
            |state| self.goes_on(state),
            |state| {
                let state = self.with_more_room(state)?;
                self.rounds(&state, Some(&n.shape(state[2 + self.carried])[0]))
            },
        )?;
        let (length, (carried, stacks)) = (n.size_of(last[0])?, last[2..].split_at(self.carried));
        carried.iter().copied().map(Ok).chain(stacks.iter().map(|&stack| narrow(n, stack, 0, 0, &length))).collect()
    }

    fn goes_on(&self, state: &[Value]) -> Result<Value> {
        self.limit.map_or(Ok(state[1]), |limit| self.n.logical_and(state[1], self.n.less(state[0], limit)?))
    }

    /// Whether the body would go on, and its other results.
    fn body(&self, state: &[Value]) -> Result<(Value, Values)> {
        let (again, results) = round(self.n, state[0], &items(&state[2..][..self.carried]))?;
        Ok((if self.may_break { again } else { state[1] }, tensors(&results)?))
    }

    /// The state once the loop has ended, or has taken as many rounds in all as there is `room` for.
    fn rounds(&self, state: &[Value], room: Option<&Int>) -> Result<Values> {
        let n = self.n;
        let goes_on = |state: &[Value]| {
            let wanted = self.goes_on(state)?;
            room.map_or(Ok(wanted), |room| n.logical_and(wanted, n.less(state[0], room)?))
        };
        n.while_loop_varying(state, &self.varying, goes_on, |state| {
            let (again, mut results) = self.body(state)?;
            for (result, stack) in results.iter_mut().zip(&state[2..]).skip(self.carried) {
                *result = n.scatter(stack, state[0], *result, 0, 0, "replace")?;
            }
            Ok([n.add(state[0], 1)?, again].into_iter().chain(results).collect())
        })
    }

    /// The state with longer stacks. Of the next round, only what decides the shapes of its slices is computed here.
    fn with_more_room(&self, state: &[Value]) -> Result<Vec<Value>> {
        let (n, mut longer) = (self.n, state.to_vec());
        for (stack, slice) in longer[2..].iter_mut().zip(self.body(state)?.1).skip(self.carried) {
            let (old, slice) = (n.shape(*stack), n.shape(slice));
            old[1..]
                .iter()
                .zip(&slice)
                .try_for_each(|(a, b)| n.require_equal(&(a * &old[0]), &(b * &old[0])).map(drop))?;
            let (before, mut after) = (vec![Int::ZERO; old.len()], vec![Int::ZERO; old.len()]);
            after[0] = &old[0] + FIRST_ROOM;
            *stack =
                n.pad(n.reshape(*stack, [&old[..1], &slice].concat())?, None::<Value>, before, after, "constant")?;
        }
        Ok(longer)
    }
}

/// The loop written out, unless the data decides its length or that is too great.
fn unrolled(
    n: &Node,
    limit: Option<Value>,
    condition: Option<Value>,
    mut carried: Vec<Item>,
) -> Result<Option<Vec<Item>>> {
    let mut stacks = vec![Vec::new(); n.graph("body")?.output.len() - 1 - carried.len()];
    let mut again = condition.unwrap_or_else(|| n.scalar(true));
    for step in 0..=MAX_UNROLLED {
        let step = n.scalar(step);
        let goes_on = limit.map_or(Ok(again), |limit| n.logical_and(again, n.less(step, limit)?))?;
        match decided(n, goes_on)? {
            Ok(true) => {}
            Ok(false) if stacks.iter().any(Vec::is_empty) => break,
            Ok(false) => {
                let stacks: Values = stacks.into_iter().map(|slices| n.stack(slices, 0)).collect::<Result<_>>()?;
                return Ok(Some([carried, items(&stacks)].concat()));
            }
            Err(Unknown::Data) => break,
            Err(needs) => return Err(n.demand(needs)),
        }
        let (next, mut results) = round(n, step, &carried)?;
        let slices = tensors(&results.split_off(carried.len()))?;
        stacks.iter_mut().zip(slices).for_each(|(stack, slice)| stack.push(slice));
        (again, carried) = (if condition.is_some() { next } else { again }, results);
    }
    Ok(None)
}

fn scan_node(n: &Node) -> Result<Values> {
    let batched = n.opset() < 9;
    ensure!(!batched || n.item(0).is_none(), Unsupported, "`sequence_lens` is not supported");
    let inputs: Vec<Value> = (usize::from(batched)..n.input_count()).map(|at| n.input(at)).collect::<Result<_>>()?;
    let scanned = n.positive("num_scan_inputs", None)? as usize;
    ensure!(scanned <= inputs.len(), Graph, "`num_scan_inputs` is {scanned}, but there are {} inputs", inputs.len());
    if !batched {
        return scan_once(n, &inputs, scanned, "scan_input_directions");
    }
    let each = |_: &[Value], own: &[Value]| Ok(([], scan_once(n, own, scanned, "directions")?));
    Ok(n.scan(&n.at_least(1, 1)?.1[0], &[], &inputs, false, each)?.1)
}

fn scan_once(n: &Node, inputs: &[Value], scanned: usize, directions: &str) -> Result<Values> {
    let setting = |name, position: usize| {
        Ok::<_, tenlift_core::Error>(n.ints(name)?.and_then(|all| all.get(position).copied()).unwrap_or(0))
    };
    let turned = |x, name, position| match setting(name, position)? {
        0 => Ok(x),
        1 => n.flip(x, [0]),
        other => Err(unknown_value(name, other)),
    };
    let (initial, sources) = inputs.split_at(inputs.len() - scanned);
    let sources = sources.iter().enumerate().map(|(position, &source)| {
        let axis = wrap_axis(setting("scan_input_axes", position)?, n.rank(source))?;
        turned(n.moveaxis(source, axis, 0)?, directions, position)
    });
    let sources: Vec<Value> = sources.collect::<Result<_>>()?;
    let length = sources
        .iter()
        .try_fold(n.shape(sources[0]).remove(0), |length, &source| n.require_equal(&length, &n.shape(source)[0]))?;
    let (mut results, stacks) = n.scan(length, initial, &sources, false, |carried, slices| {
        let mut next = tensors(&n.inline("body", &items(&[carried, slices].concat()))?)?.into_vec();
        let slices = next.split_off(initial.len().min(next.len()));
        // The standard has a state keep its shape, under whatever names.
        for (next, &state) in next.iter_mut().zip(carried) {
            n.require_same_shape(&n.shape(*next), &n.shape(state))?;
            *next = n.reshape(*next, n.shape(state))?;
        }
        Ok((next, slices))
    })?;
    // With no scan outputs, these lists say nothing.
    n.ints("scan_output_directions").and(n.ints("scan_output_axes"))?;
    for (position, stack) in stacks.into_iter().enumerate() {
        let stack = turned(stack, "scan_output_directions", position)?;
        results.push(n.moveaxis(stack, 0, setting("scan_output_axes", position)?)?);
    }
    Ok(results)
}
