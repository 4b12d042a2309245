//! A counted loop that stacks what each round gives, built from `while`.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Type, Value};
use tenlift_ops::Ops;

/// Refuses shapes that are not evidently the same, where the builder would leave a check for the call.
fn same_types(found: &[Type], wanted: &[Type], what: &str) -> Result<()> {
    let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
    ensure!(
        found == wanted,
        Unsupported,
        "{what} must have the same shapes, not ({}) and ({})",
        list(wanted),
        list(found)
    );
    Ok(())
}

/// The next carried values, and this round's slice of each stacked result.
type Round = (Vec<Value>, Vec<Value>);

/// Runs `body` on each step below `length` and the carried values. Returns the last of those, and the slices that the
/// rounds gave, stacked by step on a new first axis.
pub fn scan(
    b: &Builder,
    length: &Int,
    initial: &[Value],
    backwards: bool,
    body: impl Fn(Value, &[Value]) -> Result<Round>,
) -> Result<Round> {
    // The stacks are carried too, so their types must be known before the loop is built: a trial round gives them.
    let mut types = vec![Type::scalar(DType::I64)];
    types.extend(b.types_of(initial)?);
    let trial = b.subgraph(&types, |given| {
        let (next, slices) = body(given[0], &given[1..])?;
        same_types(&b.types_of(&next)?, &types[1..], "the values that a loop carries")?;
        Ok(slices.into())
    })?;
    let mut state = [&[b.scalar(0i64)], initial].concat();
    for slice in trial.graph.output_types() {
        state.push(b.full([std::slice::from_ref(length), &slice.shape].concat(), 0, slice.dtype)?);
    }
    let round = |state: &[Value]| {
        let (carried, stacks) = state[1..].split_at(initial.len());
        let step = if backwards { b.subtract(length - 1, state[0])? } else { state[0] };
        let (next, slices) = body(step, carried)?;
        let stacks = stacks.iter().zip(slices).map(|(stack, slice)| b.scatter(stack, step, slice, 0, 0, "replace"));
        [b.add(state[0], 1)].into_iter().chain(next.into_iter().map(Ok)).chain(stacks).collect()
    };
    let last = b.while_loop(&state, |state| b.less(state[0], length), round)?;
    let (carried, stacks) = last[1..].split_at(initial.len());
    Ok((carried.to_vec(), stacks.to_vec()))
}
