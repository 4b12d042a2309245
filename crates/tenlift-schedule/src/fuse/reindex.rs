//! Changes a node's axes to undo a reshape, so that it can share loops with its producer and needs no division.
//!
//! ```text
//! for i in 0..12: y[i] = t[i // 4, i % 4]     ->     for a in 0..3, b in 0..4: y[a, b] = t[a, b]
//! for a, b: y[a, b] = t[a * 4 + b]            ->     for i in 0..12: y[i] = t[i]
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Operation};
use tenlift_core::{DType, Int, IntParts, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{Axis, BufferId, Expr, Indices};

use super::network::{Network, Node, count};
use crate::tuning::{MAX_SHORT_RUN, MAX_UNROLL, MIN_SHORT_RUNS};

/// Merges or splits axes of `node` so that one more index of a load is a plain variable, and tells whether it could.
/// `values` holds the value of each axis in terms of those that the node had at first.
pub(super) fn adopt_axis(
    network: &mut Network,
    node: &mut Node,
    buffer: BufferId,
    indices: &[Int],
    values: &mut FxHashMap<Var, Int>,
) -> bool {
    let shape = network.tables()[buffer].shape.clone();
    for (axis, (index, size)) in indices.iter().zip(&shape).enumerate() {
        let elsewhere = |var| indices.iter().enumerate().any(|(other, index)| other != axis && index.uses(var));
        if let Some(digits) =
            digits(&node.axes, index, size).filter(|all| !all.iter().any(|digit| elsewhere(digit.var)))
        {
            let merged = network.axis(digits[0].var, size.clone());
            let (mut rest, mut old) = (Int::from(merged.var), Vec::new());
            for digit in &digits[..digits.len() - 1] {
                old.push((digit.var, &rest % &digit.extent));
                rest = rest / &digit.extent;
            }
            old.push((digits[digits.len() - 1].var, rest));
            let value =
                index.substitute(&mut |atom| if let Atom::Var(var) = atom { values.get(var).cloned() } else { None });
            values.insert(merged.var, value);
            node.axes.retain(|axis| !digits[1..].contains(axis));
            node.axes.iter_mut().filter(|axis| **axis == digits[0]).for_each(|axis| *axis = merged.clone());
            network.substitute(node, &old);
            return true;
        }
        if let Some(Atom::Apply(Operation::Mod, dividend, divisor)) = index.as_atom()
            && let Some(position) = node.axes.iter().position(|axis| dividend.as_var() == Some(axis.var))
            && divisor == size
            && elsewhere(node.axes[position].var)
            && let Some(([high, low], value)) = split(network, &node.axes[position], divisor)
        {
            let old = node.axes[position].var;
            values.extend([(high.var, &values[&old] / divisor), (low.var, &values[&old] % divisor)]);
            node.axes.splice(position..=position, [high, low]);
            network.substitute(node, &[(old, value)]);
            return true;
        }
    }
    false
}

/// Makes one axis of the last two of `node` for as long as each access runs straight on from the end of the last.
/// The rows of an image can then fill whole tiles together.
pub(super) fn merge_last_axes(network: &mut Network, node: &mut Node, values: &mut FxHashMap<Var, Int>) {
    while let [_, .., high, low] = &node.axes.clone()[..] {
        let tables = network.tables();
        if low.extent.is(0)
            || !accesses(tables, &node.body).all(|it| step_through(network, [high, low], (it.0, it.1)).is_some())
        {
            return;
        }
        merge_last_two(network, node, values);
    }
}

/// Makes one axis of the last two of `node` if the last is a short run of its `main` operand, and what does not run on
/// from it is small enough to be copied so that it does.
pub(super) fn merge_short_runs(
    network: &mut Network,
    node: &mut Node,
    main: (BufferId, &Indices),
    values: &mut FxHashMap<Var, Int>,
) {
    let [outer @ .., high, low] = &node.axes[..] else { return };
    let is_free = |buffer| node.outputs[0] == buffer && !network.pinned.contains(&buffer);
    let mut jumping = accesses(network.tables(), &node.body)
        .filter(|&(buffer, indices, _)| {
            !is_free(buffer) && step_through(network, [high, low], (buffer, indices)).is_none()
        })
        .peekable();
    let is_small = |(_, indices, _): (_, &Indices, _)| {
        let repeats = outer.iter().filter(|axis| !indices.iter().any(|index| index.uses(axis.var)));
        !indices.iter().any(Int::reads_data) && network.likely(&count(repeats)) >= MIN_SHORT_RUNS
    };
    if node.over.is_empty()
        && is_short_run(network, [high, low], main)
        && jumping.peek().is_some()
        && jumping.all(is_small)
    {
        drop(jumping);
        merge_last_two(network, node, values);
    }
}

/// Whether an access is contiguous along the second of two axes, which leaves many lanes empty, and on along the first.
pub(super) fn is_short_run(network: &Network, axes: [&Axis; 2], access: (BufferId, &Indices)) -> bool {
    let lanes = network.target.lanes(DType::F32) as i64;
    axes[1].extent.as_constant().is_some_and(|run| run < MAX_SHORT_RUN && run % lanes != 0)
        && step_through(network, axes, access) == Some(1)
}

/// The step of an access along two axes taken as one, if that is 0 or 1.
fn step_through(network: &Network, [high, low]: [&Axis; 2], (buffer, indices): (BufferId, &Indices)) -> Option<i64> {
    let offset = network.ranges.simplify(&network.tables()[buffer].offset(indices));
    let step = offset.linear_in(low.var)?.0.as_constant().filter(|step| matches!(step, 0 | 1))?;
    (offset.linear_in(high.var)?.0 == &low.extent * step).then_some(step)
}

fn merge_last_two(network: &mut Network, node: &mut Node, values: &mut FxHashMap<Var, Int>) {
    let [.., high, low] = &node.axes.clone()[..] else { return };
    let merged = network.axis(high.var, &high.extent * &low.extent);
    values.insert(merged.var, &values[&high.var] * &low.extent + &values[&low.var]);
    let position = Int::from(merged.var);
    network.substitute(node, &[(high.var, &position / &low.extent), (low.var, &position % &low.extent)]);
    node.axes.splice(node.axes.len() - 2.., [merged]);
}

/// The axes of which `index` is the row-major position, innermost first, if they are several and span `size`.
fn digits(axes: &[Axis], index: &Int, size: &Int) -> Option<Vec<Axis>> {
    let (mut digits, mut weight, mut rest) = (Vec::new(), Int::ONE, index.clone());
    while !rest.is(0) {
        let digit = axes.iter().find(|axis| rest.linear_in(axis.var).is_some_and(|(stride, _)| stride == weight))?;
        rest = rest - &weight * digit.var;
        weight = Some(weight * &digit.extent).filter(|weight| !weight.is(0))?;
        digits.push(digit.clone());
    }
    (digits.len() > 1 && weight == *size).then_some(digits)
}

/// Two axes in place of one, and its value in terms of them, if `divisor` is a proper factor of its extent.
fn split(network: &mut Network, axis: &Axis, divisor: &Int) -> Option<([Axis; 2], Int)> {
    let blocks = axis.extent.exact_div(divisor).filter(|blocks| !blocks.is(1) && !blocks.is(0))?;
    let (high, low) = (network.axis(axis.var, blocks), network.axis(axis.var, divisor.clone()));
    let value = divisor * high.var + low.var;
    Some(([high, low], value))
}

/// Where the last terms of `node` are a few equal pieces joined end to end, as the low and the high halves of some bytes
/// may be, takes one term from each in turn. Unrolling then settles which piece it is, and the pieces share their loads.
pub(super) fn interleave_pieces(network: &mut Network, node: &mut Node) -> Option<()> {
    let (axis, (indices, reduce, value)) = (node.over.last()?.clone(), node.store());
    let seam = |expr: &Expr| {
        let Expr::NonNegative(index) = expr else { return None };
        let (slope, rest) = index.linear_in(axis.var)?;
        Some(rest.as_constant()? + 1).filter(|&seam| slope.is(-1) && seam > 1)
    };
    let length = network.tables().reachable([value]).into_iter().filter_map(|id| seam(&network.tables()[id])).min()?;
    let ([piece, within], position) = split(network, &axis, &length.into())?;
    piece.extent.as_constant().filter(|&pieces| pieces <= MAX_UNROLL)?;
    let value = network.program.tables.rewrite(value, &mut Int::clone, &mut |tables, expr| {
        let before = seam(expr).filter(|seam| seam % length == 0)? / length;
        Some(tables.intern(Expr::NonNegative(-Int::from(piece.var) + (before - 1))))
    });
    node.set_store(indices.clone(), reduce, value);
    node.over.splice(node.over.len() - 1.., [within, piece]);
    network.substitute(node, &[(axis.var, position)]);
    Some(())
}

/// Splits each axis of a reduction that an address divides.
pub(super) fn split_reduction_axes(network: &mut Network, node: &mut Node) {
    let mut position = 0;
    while let Some(axis) = node.over.get(position).cloned() {
        let mut divisors = Vec::new();
        for (buffer, indices) in node.loads(network.tables()) {
            if indices.iter().any(|index| index.linear_in(axis.var).is_none()) {
                network.ranges.simplify(&network.tables()[buffer].offset(&indices)).visit(|atom| match atom {
                    Atom::Apply(Operation::Div | Operation::Mod, dividend, divisor) if dividend.uses(axis.var) => {
                        divisors.push(divisor.clone());
                    }
                    _ => {}
                });
            }
        }
        match divisors.iter().find_map(|divisor| split(network, &axis, divisor)) {
            Some((axes, value)) => {
                node.over.splice(position..=position, axes);
                network.substitute(node, &[(axis.var, value)]);
            }
            None => position += 1,
        }
    }
}
