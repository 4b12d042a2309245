//! `Slice` and `Reshape`, in which a number means something else if it is negative or zero.
//!
//! For a symbolic number that is known only at the call, so the sizes that are built here cover both meanings. For one
//! that depends on data, nodes work out which it means, and the outcome becomes a computed size.

use std::collections::BTreeSet;

use tenlift_core::int::{Atom, Operation, Ranges, Term};
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{DType, Int, IntParts, Result, Symbol, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::narrow;
use super::shape::{listed_axes, required};
use crate::import::Node;

/// No axis is this long.
pub const FAR: i64 = MAX_TENSOR_BYTES as i64;

/// The longest text of a size that stays symbolic. A size that covers two meanings repeats the one that it comes from,
/// so a chain of them grows exponentially.
const MAX_SIZE_TEXT: usize = 1000;

fn at_most(a: &Int, b: &Int) -> bool {
    Ranges::default().at_most(a, b)
}

/// `size`, or if that is very involved, a symbol for it.
fn manageable(n: &Node, size: Int) -> Result<Int> {
    if size.to_string().len() > MAX_SIZE_TEXT { n.abbreviated(&size) } else { Ok(size) }
}

/// How many of `start`, `start + step` and so on come before `end`. All are `i64`.
pub fn steps_between(n: &Node, start: Value, end: Value, step: Value) -> Result<Value> {
    let (start, end, step) = (n.convert(start, DType::I64)?, n.convert(end, DType::I64)?, n.convert(step, DType::I64)?);
    // Sizes are far from overflowing, and in this form the count stays a size too.
    if [start, end].into_iter().all(|bound| n.peek(bound).is_ok_and(|known| known.is_ok())) {
        let span = n.multiply(n.subtract(end, start)?, n.sign(step)?)?;
        return n.maximum(n.add(n.floor_divide(n.subtract(span, 1)?, n.abs(step)?)?, 1)?, 0);
    }
    let backwards = n.less(step, 0)?;
    let (low, high) = (n.where_(backwards, end, start)?, n.where_(backwards, start, end)?);
    // The distance between two `i64`s may need all 64 bits.
    let last = n.convert(n.subtract(n.subtract(high, low)?, 1)?, DType::U64)?;
    let later = n.convert(n.floor_divide(last, n.convert(n.abs(step)?, DType::U64)?)?, DType::I64)?;
    let count = n.add(n.where_(n.less(later, 0)?, i64::MAX - 1, n.minimum(later, i64::MAX - 1)?)?, 1)?;
    n.where_(n.less(low, high)?, count, 0)
}

/// The slice of `axis` by the entries at `position` of the node's inputs, of which some depend on data.
fn computed_slice(n: &Node, x: Value, axis: usize, position: usize, known_step: Option<i64>) -> Result<Value> {
    let entry = |input| n.select(n.convert(n.input(input)?, DType::I64)?, 0, position);
    let step = n.clip(known_step.map_or_else(|| entry(4), |step| Ok(n.scalar(step)))?, -FAR, FAR)?;
    let (size, backwards) = (n.size_value(&n.shape(x)[axis]), n.convert(n.less(step, 0)?, DType::I64)?);
    let bound = |input, least| {
        let given = entry(input)?;
        n.clip(n.where_(n.less(given, 0)?, n.add(given, size)?, given)?, least, n.subtract(size, backwards)?)
    };
    let first = bound(1, n.scalar(0i64))?;
    let count = steps_between(n, first, bound(2, n.negative(backwards)?)?, step)?;
    if known_step != Some(1) {
        return n.gather(x, n.arange(first, step, n.size_of(count)?)?, axis, 0);
    }
    let sizes = n.sizes_of(n.stack([first, count], 0)?)?;
    narrow(n, x, axis, &sizes[0], &sizes[1])
}

pub fn slice(n: &Node) -> Result<Value> {
    let (mut x, mut shape) = n.at_least(0, 0)?;
    let known = |position, name| n.listed(position, name, Node::known_in);
    let (starts, ends) = (required(known(1, "starts")?, "starts")?, required(known(2, "ends")?, "ends")?);
    let axes = listed_axes(n.ints_from(3, "axes")?.as_deref(), starts.len(), shape.len())?;
    let given_steps = known(4, "steps")?.unwrap_or_else(|| vec![Some(Int::ONE); axes.len()]);
    ensure!(
        ends.len() == axes.len() && given_steps.len() == axes.len(),
        Graph,
        "each start needs one end and one step"
    );
    let (mut firsts, mut steps) = (vec![Int::ZERO; shape.len()], vec![1; shape.len()]);
    for (position, axis) in axes.into_iter().enumerate() {
        let step = given_steps[position].as_ref().and_then(Int::as_constant);
        let (Some(given_start), Some(given_end), Some(step)) = (&starts[position], &ends[position], step) else {
            x = computed_slice(n, x, axis, position, step)?;
            shape[axis] = n.shape(x).swap_remove(axis);
            continue;
        };
        let (size, step) = (&shape[axis], step.clamp(-FAR, FAR));
        ensure!(step != 0, Graph, "a step is 0");
        let (start, end) = (from_the_front(given_start, size).maximum(0), from_the_front(given_end, size));
        let (first, span) = if step > 0 {
            // Exporters write "to the end" as the greatest integer of either width.
            let end = if given_end.is(i32::MAX.into()) { size.clone() } else { end };
            let first = start.minimum(size);
            (first.clone(), end.maximum(0).minimum(size) - first)
        } else {
            let first = start.minimum(size - 1);
            (first.clone(), first - end.maximum(-1))
        };
        shape[axis] = manageable(n, span.maximum(0).ceil_div(step.abs()))?;
        (firsts[axis], steps[axis]) = (if shape[axis].is(0) { Int::ZERO } else { first }, step);
    }
    n.strided_slice(x, firsts, shape, steps)
}

/// The position that `bound` stands for on an axis of `size`. One outside the axis may be given as any other on that
/// side, and on an empty axis any position will do.
fn from_the_front(bound: &Int, size: &Int) -> Int {
    match bound.as_constant() {
        Some(FAR..) => size.clone(),
        Some(far) if far <= -FAR => Int::from(-1),
        _ if at_most(&Int::ZERO, bound) => bound.clone(),
        // A bound of at most `-size`, or at least `size - 1`, has the other sign only if the axis is empty.
        _ if at_most(bound, &Int::from(-1)) || at_most(bound, &-size) => bound + size,
        _ if at_most(&(size - 1), bound) => bound.clone(),
        _ => bound + (-bound).maximum(0).minimum(1) * size,
    }
}

/// A size of -1 stands for what the others leave. Without `allowzero`, one of 0 stands for the operand's on that axis.
pub fn reshape(n: &Node) -> Result<Value> {
    let ((x, old), copies) = (n.at_least(0, 0)?, !n.flag("allowzero", false)?);
    let mut given = required(n.listed(1, "shape", Node::known_in)?, "shape")?;
    let infers = given.iter().flatten().any(|size| size.is(-1));
    let may_infer = |size: &Int| !infers && size.as_constant().is_none() && !n.is_extent(size) && !is_run(size, &old);
    given.iter_mut().for_each(|size| drop(size.take_if(|size| size.is_computed() && may_infer(size))));
    let open: Vec<i64> = (0..).zip(&given).filter(|(_, size)| size.is_none()).map(|(axis, _)| axis).collect();
    let mut computed = match open.is_empty() {
        true => Vec::new().into_iter(),
        false => n.sizes_of(n.picked(meant(n, &old, given.len(), copies, infers)?, &open)?)?.into_iter(),
    };
    let is_fixed = |size: &Int| size.as_constant().is_some_and(|size| size != 0);
    let varying = given.iter().filter(|size| !size.as_ref().is_some_and(is_fixed)).count();
    let mut shape = Vec::new();
    for (axis, size) in given.into_iter().enumerate() {
        let Some(size) = size else {
            shape.extend(computed.next());
            continue;
        };
        if may_infer(&size) {
            n.assume_at_most(Int::ZERO, size.clone(), format_args!("size {axis} is not inferred"))?;
        }
        ensure!(
            !copies || axis < old.len() || !size.is(0),
            Graph,
            "size {axis} is to be copied from {old:?}, which has none"
        );
        shape.push(match old.get(axis).filter(|_| copies) {
            Some(copied) if size.is(0) => copied.clone(),
            // Otherwise it is never 0, or only when the size that would be copied is too.
            Some(copied) if size.as_constant().is_none() && !at_most(&copied.minimum(1), &size) => {
                // No other program can take over from this one halfway through a call.
                let must_cover = (size.is_computed() || copied.is_computed()) && (infers || varying > 1);
                if must_cover || may_copy_elements(n, &size, &old, infers) {
                    n.require_at_most(&Int::ZERO, &size)?;
                    manageable(n, size.maximum(copied - &size * copied))?
                } else {
                    // Exporters split and merge axes so at every layer. Covering both meanings there would put divisions
                    // in every index, for the sake of calls that the standard nearly always makes errors.
                    n.assume_at_most(
                        copied.minimum(1),
                        size.clone(),
                        format_args!("a size of 0 is not copied from axis {axis}"),
                    )?;
                    size
                }
            }
            _ => size,
        });
    }
    n.reshape(x, shape)
}

/// The `rank` sizes that input 1 of a `Reshape` means. A -1 is left as it is if the node `infers` a size at every call.
fn meant(n: &Node, old: &[Int], rank: usize, copies: bool, infers: bool) -> Result<Value> {
    let mut sizes = n.reshape(n.convert(n.input(1)?, DType::I64)?, [rank])?;
    if copies {
        let copied: Values = (0..rank).map(|axis| n.size_value(old.get(axis).unwrap_or(&Int::ZERO))).collect();
        sizes = n.where_(n.equal(sizes, 0)?, n.stack(copied, 0)?, sizes)?;
    }
    if infers {
        return Ok(sizes);
    }
    let is_open = n.equal(sizes, -1)?;
    let others = n.maximum(n.prod(n.where_(is_open, 1, sizes)?, [0], false)?, 1)?;
    // A second -1 stays, and is refused.
    let is_first = n.logical_and(is_open, n.equal(n.cumulative_sum(is_open, 0, false, false)?, 1)?)?;
    n.where_(is_first, n.trunc_divide(old.iter().product::<Int>(), others)?, sizes)
}

/// Whether `size` is the product of some neighbours among the sizes `old`.
fn is_run(size: &Int, old: &[Int]) -> bool {
    let mut runs = (0..old.len()).flat_map(|first| (first..old.len()).map(move |last| &old[first..=last]));
    runs.any(|run| run.iter().product::<Int>() == *size)
}

/// Whether a reshape of the sizes `old` looks able to succeed on a tensor that has elements, though `size` is 0. This
/// only picks between a general form and a checked one, so neither answer makes a result wrong.
fn may_copy_elements(n: &Node, size: &Int, old: &[Int], infers: bool) -> bool {
    if input_symbols(n, std::slice::from_ref(size)).is_disjoint(&input_symbols(n, old)) {
        return true;
    }
    let empties_the_operand =
        is_sum_of_products(size) || is_run(size, old) || old.iter().product::<Int>().exact_div(size).is_some();
    // A quotient counts blocks of an axis, and the whole axis in its place is too much unless a size is inferred.
    let is_quotient = size.any(&mut |atom| matches!(atom, Atom::Apply(Operation::Div, ..)));
    !empties_the_operand && (infers || !is_quotient)
}

/// Whether `size` is a sum of products of symbols, and so is positive if they all are.
fn is_sum_of_products(size: &Int) -> bool {
    let positive =
        |term: &Term| term.coefficient > 0 && term.factors.iter().all(|atom| matches!(atom, Atom::Symbol(_)));
    size.offset() >= 0 && size.terms().iter().all(positive)
}

/// The symbols that `sizes` depend on, with those that went into a broadcast.
fn input_symbols(n: &Node, sizes: &[Int]) -> BTreeSet<Symbol> {
    let mut symbols: BTreeSet<Symbol> = sizes.iter().flat_map(Int::symbols).collect();
    n.inspect(|graph| {
        for (symbol, members) in graph.sizes().broadcasts.iter().rev() {
            if symbols.remove(symbol) {
                symbols.extend(members.iter().flat_map(Int::symbols));
            }
        }
    });
    symbols
}
