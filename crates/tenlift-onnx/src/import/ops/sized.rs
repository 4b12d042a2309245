//! `Slice` and `Reshape`, in which a number means something else if it is negative or zero.
//!
//! For a symbolic number that is known only at the call, so the sizes that are built here cover both meanings.

use std::collections::BTreeSet;

use tenlift_core::int::{Atom, Operation, Ranges, Term};
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Int, IntParts, Result, Symbol, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Check, Relation, Value};
use tenlift_ops::Ops;

use super::shape::{listed_axes, required};
use crate::file::order;
use crate::import::Node;

/// No axis is this long.
pub const FAR: i64 = MAX_TENSOR_BYTES as i64;

/// The longest text of a size that stays symbolic. A size that covers two meanings repeats the one that it comes from,
/// so a chain of them grows exponentially.
const MAX_SIZE_TEXT: usize = 1000;

fn at_most(a: &Int, b: &Int) -> bool {
    Ranges::default().at_most(a, b)
}

/// `size`, unless it is so involved that the program had better be specialised on it.
fn manageable(n: &Node, size: Int) -> Result<Int> {
    if size.to_string().len() > MAX_SIZE_TEXT { n.fixed(&size).map(Int::from) } else { Ok(size) }
}

pub fn slice(n: &Node) -> Result<Value> {
    let (x, mut shape) = n.at_least(0, 0)?;
    let (starts, ends) = (required(n.sizes_from(1, "starts")?, "starts")?, required(n.sizes_from(2, "ends")?, "ends")?);
    let axes = listed_axes(n.ints_from(3, "axes")?.as_deref(), starts.len(), shape.len())?;
    let given_steps = n.ints_from(4, "steps")?.unwrap_or_else(|| vec![1; axes.len()]);
    ensure!(
        ends.len() == axes.len() && given_steps.len() == axes.len(),
        Graph,
        "each start needs one end and one step"
    );
    let (mut firsts, mut steps) = (vec![Int::ZERO; shape.len()], vec![1; shape.len()]);
    for (position, axis) in axes.into_iter().enumerate() {
        let (size, step) = (&shape[axis], given_steps[position].clamp(-FAR, FAR));
        ensure!(step != 0, Graph, "a step is 0");
        let (start, end) = (from_the_front(&starts[position], size).maximum(0), from_the_front(&ends[position], size));
        let (first, span) = if step > 0 {
            // Exporters write "to the end" as the greatest integer of either width.
            let end = if ends[position].is(i32::MAX.into()) { size.clone() } else { end };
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

/// Without `allowzero`, a size of 0 stands for the operand's size on that axis.
pub fn reshape(n: &Node) -> Result<Value> {
    let (x, old) = n.at_least(0, 0)?;
    let mut shape = required(n.sizes_from(1, "shape")?, "shape")?;
    if n.flag("allowzero", false)? {
        return n.reshape(x, shape);
    }
    let infers = shape.iter().any(|size| size.is(-1));
    for (axis, size) in shape.iter_mut().enumerate() {
        ensure!(axis < old.len() || !size.is(0), Graph, "size {axis} is to be copied from {old:?}, which has none");
        let Some(copied) = old.get(axis) else { continue };
        if size.is(0) {
            *size = copied.clone();
        } else if size.as_constant().is_some() || at_most(&copied.minimum(1), size) {
            // It is never 0, or only when the size that would be copied is too.
        } else if may_copy_elements(n, size, &old, infers) {
            n.require_at_most(&Int::ZERO, size)?;
            *size = manageable(n, size.maximum(copied - &*size * copied))?;
        } else {
            // Exporters split and merge axes so at every layer. Covering both meanings there would put divisions in
            // every index, for the sake of calls that the standard nearly always makes errors.
            let reason = format!("{}: a size of 0 is not copied from axis {axis}", order::label(n.message)).into();
            n.require(&Check { relation: Relation::AtMost, left: copied.minimum(1), right: size.clone(), reason })?;
        }
    }
    n.reshape(x, shape)
}

/// Whether a reshape of the sizes `old` looks able to succeed on a tensor that has elements, though `size` is 0. This
/// only picks between a general form and a checked one, so neither answer makes a result wrong.
fn may_copy_elements(n: &Node, size: &Int, old: &[Int], infers: bool) -> bool {
    if input_symbols(n, std::slice::from_ref(size)).is_disjoint(&input_symbols(n, old)) {
        return true;
    }
    let mut runs = (0..old.len()).flat_map(|first| (first..old.len()).map(move |last| &old[first..=last]));
    let empties_the_operand = is_sum_of_products(size)
        || runs.any(|run| run.iter().product::<Int>() == *size)
        || old.iter().product::<Int>().exact_div(size).is_some();
    // A quotient counts blocks of an axis, and the whole axis in its place is too much unless a size is inferred.
    let is_quotient = size.any(&mut |atom| matches!(atom, Atom::Apply(Operation::Div, ..)));
    !empties_the_operand && (infers || !is_quotient)
}

/// Whether `size` is a sum of products of symbols, and so is positive if they all are.
pub fn is_sum_of_products(size: &Int) -> bool {
    let positive =
        |term: &Term| term.coefficient > 0 && term.factors.iter().all(|atom| matches!(atom, Atom::Symbol(_)));
    size.offset() >= 0 && size.terms().iter().all(positive)
}

/// The symbols that `sizes` depend on, with those that went into a broadcast.
fn input_symbols(n: &Node, sizes: &[Int]) -> BTreeSet<Symbol> {
    let add = |symbols: &mut BTreeSet<Symbol>, sizes: &[Int]| {
        for size in sizes {
            size.visit(|atom| {
                symbols.extend(if let Atom::Symbol(symbol) = atom { Some(symbol.clone()) } else { None })
            });
        }
    };
    let mut symbols = BTreeSet::new();
    add(&mut symbols, sizes);
    n.inspect(|graph| {
        for (symbol, members) in graph.sizes().broadcasts.iter().rev() {
            if symbols.remove(symbol) {
                add(&mut symbols, members);
            }
        }
    });
    symbols
}
