//! Lays a contraction out for its register tile. One axis, the columns, goes along the vector lanes. The operand that
//! uses it is read a vector at a time, and if it is constant it is packed before the first call. The other is broadcast.
//!
//! ```text
//! y[j, i] = sum over k of w[j, k] * x[i, k]
//!   ->   w_packed[panel, k, lane] = w[panel * 16 + lane, k], once
//!        for i, j: y[j, i] = sum over k of x[i, k] * w_packed[j // 16, k, j % 16]
//! ```

use tenlift_core::{DType, Int, IntParts};
use tenlift_loops::{Axis, BinaryOp, Expr, ExprId, ReduceOp};

use super::coded::{self, Cuts, Panels};
use super::copies::{Copies, earliest_run, is_whole_read};
use super::layout::follow;
use super::network::{INIT, Kind, Network, Node, count};
use super::product::{Operand, Product, is_quad};
use crate::estimate::Stride;
use crate::module::Packing;
use crate::tuning::{
    FREE_LAYOUT_SHARE, MAX_REDUCED_COLUMNS, MIN_BATCH_REGISTERS, MIN_COLUMNS, MIN_COPY_COLUMNS, MIN_FAR_BYTES,
    MIN_ROWS, MIN_TERM_BLOCK, MIN_TERM_BLOCKS, MIN_WINDOW_TERM_BLOCKS, PACK_CYCLES, SYMBOLIC_COLUMNS_WASTE,
    TRANSPOSE_CYCLES, blocks_tile, panel_width, resident_bytes,
};

/// The roles of the axes, with one operand broadcast and the other read a vector at a time.
struct Roles<'a> {
    broadcast: &'a Operand,
    vector: &'a Operand,
    batch: Vec<Axis>,
    rows: Vec<Axis>,
    column: Axis,
    /// Whether the vector operand can be packed ahead: before the first call, or before a loop.
    constant: bool,
    /// If it is decoded from smaller constants, how those are packed in its place.
    cuts: Option<Cuts>,
}

/// If `product`, which `node` computes, has reuse, orders its loops as [`Kind::Contraction`] says and packs its constant.
/// With `is_settled`, the result has to end up in the layout that it has.
pub(super) fn arrange(
    network: &mut Network,
    node: &mut Node,
    product: &Product,
    is_settled: bool,
    (copies, panels): (&mut Copies, &mut Panels),
) -> bool {
    let (tables, &Product { multiply, dtype, .. }) = (network.tables(), product);
    let choices = [1, 0].into_iter().flat_map(|side| product.own_axes(side).rev().map(move |column| (side, column)));
    let choices = choices
        .filter(|(side, _)| *side == 1 || !is_quad(multiply))
        .filter(|(_, column)| node.strip.is_none_or(|shares| node.axes[shares.axes..] == [(*column).clone()]))
        .map(|(side, column)| roles(network, node, &product.operands[1 - side], &product.operands[side], column));
    let costs = choices.filter_map(|roles| Some((cycles(network, node, &roles, dtype, is_settled)?, roles)));
    let Some((_, mut roles)) = costs.min_by(|a, b| a.0.total_cmp(&b.0)) else { return false };

    if node.strip.is_none() {
        follow(tables, &mut roles.rows, roles.broadcast.buffer, &roles.broadcast.indices);
    }
    follow(tables, &mut node.over, roles.broadcast.buffer, &roles.broadcast.indices);
    // Along a window, the rows of a tile would read each other's elements, and keeping those would spill the tile.
    if let ([row], Some(last)) = (&roles.rows[..], node.over.last())
        && roles.broadcast.indices.iter().any(|index| index.uses(row.var) && index.uses(last.var))
    {
        node.over.rotate_right(1);
    }
    let (mut vector, mut packing) = (roles.vector.value, Packing::None);
    if let Some(cuts) = &roles.cuts {
        (vector, packing) = (panels.decoded(network, node, (vector, cuts), copies), Packing::Coded);
    } else if roles.constant {
        let width = panel_width(&network.target, dtype, &count(&roles.rows), &roles.column.extent);
        let packed = pack(network, node, &roles, width, copies);
        let widened = Expr::Cast(network.tables().dtype(vector), packed);
        (vector, packing) = (network.program.tables.intern(widened), Packing::Panels(width));
    }
    let broadcast = along_terms(network, node, &roles, copies).unwrap_or(roles.broadcast.value);
    let product = network.program.tables.intern(Expr::Binary(multiply, broadcast, vector));
    node.set_store(node.store().0.clone(), Some(ReduceOp::Add), product);
    if packing == Packing::Coded {
        super::reindex::interleave_pieces(network, node);
    }
    node.kind = Kind::Contraction { batch: roles.batch.len(), packing };
    node.axes = roles.batch.into_iter().chain(roles.rows).chain([roles.column]).collect();
    true
}

/// As [`arrange`], for a node whose terms each scale a short sum, of which `product` is a part.
pub(super) fn arrange_blocks(
    network: &mut Network,
    node: &mut Node,
    product: &Product,
    (copies, panels): (&mut Copies, &mut Panels),
) -> Option<()> {
    let (indices, reduce, value) = node.store();
    let (indices, column) = (indices.clone(), product.own_axes(0).next_back()?);
    let width = blocks_tile(&network.target, network.tables().dtype(value)).1;
    let cuts = coded::cuts(network, value, column, width)?;
    let value = panels.decoded(network, node, (value, &cuts), copies);
    let others = node.axes.iter().filter(|axis| *axis != column).cloned();
    let (batch, rows): (Vec<Axis>, Vec<Axis>) = others.partition(|axis| product.operands[0].uses(axis));
    node.set_store(indices, reduce, value);
    node.kind = Kind::Contraction { batch: batch.len(), packing: Packing::Blocks };
    node.axes = batch.into_iter().chain(rows).chain([column.clone()]).collect();
    Some(())
}

/// If `product` has far more terms than results, as the gradient of a weight has, the terms to sum at a time. The blocks
/// are then a batch, whose operands stay in cache and whose results are smaller than those.
pub(super) fn term_block(network: &Network, product: &Product) -> Option<i64> {
    let own = |side: usize| {
        let is_constant = network.constant.contains(&product.operands[side].buffer);
        Some(network.likely(&count(product.own_axes(side)))).filter(|&size| size >= MIN_ROWS && !is_constant)
    };
    let terms = own(0)?.min(own(1)?).max(MIN_TERM_BLOCK);
    // Overlapping windows cannot be copied to bring their terms together, so only blocks keep those in cache.
    let is_far = |operand: &Operand| {
        let along = |axis: &Axis| Stride::of(network.tables(), operand.buffer, &operand.indices, axis.var).distance();
        let loops: Vec<Axis> =
            product.axes.iter().chain(&product.terms).filter(|it| operand.uses(it)).cloned().collect();
        product.terms.iter().all(|axis| along(axis) > Some(1)) && !is_whole_read(network, operand.value, &loops)
    };
    let blocks = if product.operands.iter().any(is_far) { MIN_WINDOW_TERM_BLOCKS } else { MIN_TERM_BLOCKS };
    (product.multiply == BinaryOp::Mul && network.likely(&count(&product.terms)) / blocks >= terms).then_some(terms)
}

fn roles<'a>(network: &Network, node: &Node, broadcast: &'a Operand, vector: &'a Operand, column: &Axis) -> Roles<'a> {
    let mut others: Vec<Axis> = node.axes.iter().filter(|axis| *axis != column).cloned().collect();
    let (batch, rows) = if node.strip.is_some() {
        // A strip keeps the order of its axes, so only the last of them can be rows.
        let bounds = |axis: &Axis| node.loops().any(|it| network.tables().index_uses(&it.extent, axis.var));
        let rows = others.split_off(others.iter().rposition(|it| vector.uses(it) || bounds(it)).map_or(0, |at| at + 1));
        (others, rows)
    } else {
        others.into_iter().partition(|axis| vector.uses(axis))
    };
    let read: Vec<Axis> = node.loops().filter(|axis| vector.uses(axis) || node.over.contains(axis)).cloned().collect();
    let run = earliest_run(network, node.run, vector.value, &read);
    let is_fixed = run == INIT && node.run != INIT;
    let cuts =
        is_fixed.then(|| coded::saving_cuts(network, vector.value, column, network.likely(&count(&read)))).flatten();
    let constant = cuts.is_some() || (run != node.run && is_whole_read(network, vector.value, &read));
    Roles { broadcast, vector, batch, rows, column: column.clone(), constant, cuts }
}

/// Roughly the time that the contraction takes with these roles. `None` if it has too little reuse to be tiled.
fn cycles(network: &Network, node: &Node, roles: &Roles, dtype: DType, is_settled: bool) -> Option<f64> {
    let size = |axes: &[Axis]| network.likely(&count(axes)) as f64;
    let (rows, depth, columns) = (size(&roles.rows), size(&node.over), network.likely(&roles.column.extent));
    let few_rows = count(&roles.rows).as_constant().is_some_and(|rows| rows < MIN_ROWS);
    if roles.column.extent.as_constant().is_some_and(|columns| columns < MIN_COLUMNS) || (few_rows && !roles.constant) {
        return None;
    }
    let lanes = network.target.lanes(dtype) as f64;
    let copying = |buffer, indices: &[Int]| match Stride::of(network.tables(), buffer, indices, roles.column.var) {
        Stride::Step(1) => 0.0,
        _ => TRANSPOSE_CYCLES,
    };
    let transposing = copying(roles.vector.buffer, &roles.vector.indices);
    // Narrow matrices do better as plain loops if they would be transposed into registers that they do not fill, or if
    // each is also reduced to one number, such as its norm. Plain loops can take that sum in, or take a matrix to a lane.
    let is_reduced = columns <= MAX_REDUCED_COLUMNS && network.reduced_to.contains(&count(&roles.batch));
    if (is_reduced || (transposing > 0.0 && columns <= MIN_COLUMNS))
        && (columns as f64) < lanes
        && rows.max(depth) <= lanes
        && !roles.constant
        && size(&roles.batch) >= MIN_BATCH_REGISTERS * lanes
    {
        return None;
    }
    let waste = if roles.column.extent.as_constant().is_some() { 1.0 } else { SYMBOLIC_COLUMNS_WASTE };
    let products = rows * depth * (columns as f64 / lanes).ceil() / 2.0 * waste;
    let packing = if roles.constant { 0.0 } else { PACK_CYCLES + transposing };
    let storing = copying(node.outputs[0], node.store().0) * if is_settled { 1.0 } else { FREE_LAYOUT_SHARE };
    // A large broadcast operand that is strided along all its terms misses the cache at each of them.
    let along = |axis: &Axis| Stride::of(network.tables(), roles.broadcast.buffer, &roles.broadcast.indices, axis.var);
    let strided = !roles.constant && node.over.iter().all(|axis| along(axis) != Stride::Step(1));
    let reading = if strided { rows * depth * TRANSPOSE_CYCLES } else { 0.0 };
    Some(size(&roles.batch) * (products + reading + columns as f64 * (depth * packing + rows * storing)))
}

/// A load of the broadcast operand from a copy in which its terms are contiguous, if a tile would otherwise miss the
/// cache at each of them, and would do so again for each of many panels.
fn along_terms(network: &mut Network, node: &Node, roles: &Roles, copies: &mut Copies) -> Option<ExprId> {
    let Operand { buffer, indices, value, .. } = roles.broadcast;
    let tables = network.tables();
    let distance = |axis: &Axis| Stride::of(tables, *buffer, indices, axis.var).distance();
    let step = node.over.iter().map(distance).min()??.saturating_mul(tables[*buffer].dtype.size() as i64);
    let span = network.likely(&count(&node.over)).saturating_mul(step);
    let axes = roles.batch.iter().chain(&roles.rows).chain(&node.over);
    let axes: Vec<Axis> = axes.filter(|axis| roles.broadcast.uses(axis)).cloned().collect();
    let pays = node.strip.is_none()
        && step >= MIN_FAR_BYTES
        && span > resident_bytes(&network.target)
        && network.likely(&roles.column.extent) >= MIN_COPY_COLUMNS
        && is_whole_read(network, *value, &axes);
    let copy = pays.then(|| copies.get(network, node, *buffer, &axes, *value))?;
    Some(network.program.tables.load(copy, axes.iter().map(|axis| axis.var.into())))
}

/// A load of the vector operand from panels as wide as a register tile, the last one padded with zeros.
fn pack(network: &mut Network, node: &Node, roles: &Roles, width: i64, copies: &mut Copies) -> ExprId {
    let column = &roles.column;
    let (panel, lane) =
        (network.axis(column.var, column.extent.ceil_div(width)), network.axis(column.var, width.into()));
    let position = Int::from(panel.var) * width + lane.var;
    let mut value = network.instance(roles.vector.narrow, &[(column.var, position.clone())]);
    let tables = &mut network.program.tables;
    if !(&column.extent % width).is(0) {
        let inside = tables.intern(Expr::NonNegative(&column.extent - position - 1));
        let zero = tables.constant(ReduceOp::Add.identity(tables.dtype(roles.vector.narrow)));
        value = tables.intern(Expr::Branch(inside, value, zero));
    }
    // The batch of a strip may have axes that this operand lacks, and those need not even be constant.
    let batch = roles.batch.iter().filter(|axis| roles.vector.uses(axis));
    let axes: Vec<Axis> = batch.chain([&panel]).chain(&node.over).chain([&lane]).cloned().collect();
    let packed = copies.get(network, node, roles.vector.buffer, &axes, value);
    let index = |axis: &Axis| match axis {
        _ if *axis == panel => Int::from(column.var) / width,
        _ if *axis == lane => Int::from(column.var) % width,
        _ => axis.var.into(),
    };
    network.program.tables.load(packed, axes.iter().map(index))
}
