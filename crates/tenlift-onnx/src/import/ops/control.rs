//! `If`, `Loop` and `Scan`.
//!
//! Our control flow keeps shapes fixed. Where a model's does not, the branch is chosen or the loop unrolled during the
//! import, which may mean specialising on an input.

use tenlift_core::{DType, Int, Result, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Definition, Type, Value, Values};
use tenlift_ops::Ops;

use super::as_scalar;
use super::sized::is_sum_of_products;
use crate::import::Node;
use crate::import::known::Unknown;
use crate::import::namespace::Item;
use crate::import::node::{unknown_value, wrap_axis};
use crate::import::registry::{Entry, Rule::*};
use crate::scan::{self, scan};

pub const OPS: &[Entry] = &[
    Entry::new("If", Items(branch)).but("If the data decides the branch, both must give the same shapes."),
    Entry::new("Loop", Items(repeat)).but("If the data ends the loop, it has no scan outputs and keeps its shapes."),
    Entry::new("Scan", Many(scan_node)).but("In opset 8, `sequence_lens` must be absent."),
];

/// The most rounds of a loop that are unrolled.
const MAX_UNROLLED: i64 = 4096;

fn tensors(items: &[Item]) -> Result<Values> {
    let tensor = |item: &Item| match item {
        Item::Tensor(value) => Ok(*value),
        Item::Sequence(_) => bail!(Unsupported, "a sequence cannot pass through control flow that the data decides"),
    };
    items.iter().map(tensor).collect()
}

fn items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::Tensor).collect()
}

/// Whether `a` and `b` differ whenever no symbol is 0, as a size does from what it grows to.
fn plainly_differ((a, b): (&Int, &Int)) -> bool {
    is_sum_of_products(&(a - b)) || is_sum_of_products(&(b - a))
}

/// Refuses types that differ. Where their sizes may be equal at a call, it asks for the sizes instead.
fn same_types(n: &Node, found: &[Type], wanted: &[Type], what: &str) -> Result<()> {
    let sizes = |types| <[Type]>::iter(types).flat_map(|ty| &ty.shape);
    let differing = sizes(found).zip(sizes(wanted)).filter(|(found, wanted)| found != wanted);
    if found.iter().map(Type::rank).eq(wanted.iter().map(Type::rank)) && !differing.clone().any(plainly_differ) {
        differing.flat_map(|(a, b)| [a, b]).try_for_each(|size| n.fixed(size).map(drop))?;
    }
    scan::same_types(found, wanted, what)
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
    let can_specialise = matches!(unknown, Unknown::Needs(_));
    // A flag among the inputs picks one of two programs, such as a decoder with or without its cache.
    if can_specialise && matches!(n.definition(n.input(0)?), Definition::Input) {
        return Err(n.demand(unknown));
    }
    let checks = || n.inspect(|graph| graph.sizes().checks.len());
    let checks_before = checks();
    let closure = |name| n.subgraph(&[], |_| tensors(&n.inline(name, &[])?));
    let results = closure("then_branch").and_then(|then| {
        let otherwise = closure("else_branch")?;
        same_types(n, &otherwise.graph.output_types(), &then.graph.output_types(), "the results of the branches")?;
        n.if_node(condition, then, otherwise)
    });
    // What a branch requires of sizes would be required of calls that take the other one too.
    if can_specialise && !n.is_demanding() && (results.is_err() || checks() > checks_before) {
        return Err(n.demand(unknown));
    }
    Ok(items(&results?))
}

fn repeat(n: &Node) -> Result<Vec<Item>> {
    let scalar = |position| n.optional(position)?.map(|value| as_scalar(n, value)).transpose();
    let (limit, condition) = (scalar(0)?, scalar(1)?);
    ensure!(limit.is_some() || condition.is_some(), Graph, "the loop has neither a trip count nor a condition");
    let initial = (2..n.input_count())
        .map(|position| n.item(position).cloned().map_or_else(|| n.input(position).map(Item::Tensor), Ok));
    let initial: Vec<Item> = initial.collect::<Result<_>>()?;
    ensure!(n.graph("body")?.output.len() > initial.len(), Parse, "the body gives fewer values than the loop carries");
    let looped = tensors(&initial).and_then(|initial| match n.graph("body")?.output.len() - 1 - initial.len() {
        0 => conditional_loop(n, limit, condition, &initial),
        _ => counted_loop(n, limit, condition, &initial),
    });
    match looped {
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

fn conditional_loop(n: &Node, limit: Option<Value>, condition: Option<Value>, initial: &[Value]) -> Result<Vec<Value>> {
    let state = [&[n.scalar(0i64), condition.unwrap_or_else(|| n.scalar(true))], initial].concat();
    let goes_on =
        |state: &[Value]| limit.map_or(Ok(state[1]), |limit| n.logical_and(state[1], n.less(state[0], limit)?));
    let last = n.while_loop(&state, goes_on, |state| {
        let (again, next) = round(n, state[0], &items(&state[2..]))?;
        let next = tensors(&next)?;
        same_types(n, &n.types_of(&next)?, &n.types_of(initial)?, "the values that a loop carries")?;
        Ok([n.add(state[0], 1)?, if condition.is_some() { again } else { state[1] }].into_iter().chain(next).collect())
    })?;
    Ok(last[2..].to_vec())
}

/// A loop with scan outputs, whose length must be known before it starts.
fn counted_loop(n: &Node, limit: Option<Value>, condition: Option<Value>, initial: &[Value]) -> Result<Vec<Value>> {
    const OPEN_ENDED: &str = "the length of a scan output depends on the data, which is not supported";
    let Some(limit) = limit else { bail!(Unsupported, "{OPEN_ENDED}") };
    let starts = condition.map_or(Ok(1), |condition| n.int_of(condition))? != 0;
    let length = if starts { n.size_of(limit)?.maximum(0) } else { Int::ZERO };
    let (carried, stacks) = scan(n, &length, initial, false, |step, carried| {
        let (again, results) = round(n, step, &items(carried))?;
        ensure!(condition.is_none() || matches!(decided(n, again)?, Ok(true)), Unsupported, "{OPEN_ENDED}");
        let mut next = tensors(&results)?.into_vec();
        let slices = next.split_off(initial.len());
        same_types(n, &n.types_of(&next)?, &n.types_of(initial)?, "the values that a loop carries")?;
        Ok((next, slices))
    })?;
    Ok([carried, stacks].concat())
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
        return scan_once(n, &inputs, scanned, "scan_input_directions").map(Into::into);
    }
    let (_, results) = scan(n, &n.at_least(1, 1)?.1[0], &[], false, |item, _| {
        let own: Vec<Value> = inputs.iter().map(|input| n.gather(input, item, 0, 0)).collect::<Result<_>>()?;
        Ok((Vec::new(), scan_once(n, &own, scanned, "directions")?))
    })?;
    Ok(results.into())
}

fn scan_once(n: &Node, inputs: &[Value], scanned: usize, directions: &str) -> Result<Vec<Value>> {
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
    let (mut results, stacks) = scan(n, &length, initial, false, |step, carried| {
        let slices: Values = sources.iter().map(|source| n.gather(source, step, 0, 0)).collect::<Result<_>>()?;
        let mut next = tensors(&n.inline("body", &items(&[carried, &slices].concat()))?)?.into_vec();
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
