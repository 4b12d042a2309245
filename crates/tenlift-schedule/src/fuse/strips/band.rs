//! Writes a strip out as nodes, without the part of each row that a mask of positions hides.
//!
//! A register tile needs the same bounds in all its rows. So rows are taken in blocks, and a block makes as much of the
//! matrix as any of its rows sees. A masked product then sums what they all see as a plain product, and the few terms at
//! the edge row by row. A hidden term is thus never multiplied, not even by zero.
//!
//! ```text
//! for i                                            for block, i in 0..96
//!   for j: s[j] = q[i] . k[j]                ->      for j in 0..block * 96 + 96: s[j] = q[block * 96 + i] . k[j]
//!   y = sum over j <= i of s[j] * v[j]               y = (sum over j in 0..block * 96 + 1 of s[j] * v[j])
//!                                                      + (sum over the next i terms)
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Expr, ExprId, ReduceOp, Stmt, Tables};

use super::strip::{Member, Strip};
use crate::fuse::network::{Kind, Network, Node, Shares};
use crate::tuning::band_rows;

/// A sum of the products `masked * other`, over the positions at which no condition is negative.
pub(super) struct MaskedProduct {
    pub conditions: Vec<Int>,
    pub masked: ExprId,
    product: ExprId,
}

pub(super) fn masked_product(tables: &Tables, node: &Node) -> Option<MaskedProduct> {
    let (_, reduce, value) = node.store();
    as_masked_product(tables, reduce.filter(|_| node.over.len() == 1)?, value)
}

fn as_masked_product(tables: &Tables, op: ReduceOp, value: ExprId) -> Option<MaskedProduct> {
    let (conditions, product) = mask_of(tables, op, value)?;
    let (ReduceOp::Add, &Expr::Binary(BinaryOp::Mul, masked, _)) = (op, &tables[product]) else { return None };
    Some(MaskedProduct { conditions, masked, product })
}

/// If `value` is the identity of `op` wherever one of some indices is negative: those, and its value elsewhere.
fn mask_of(tables: &Tables, op: ReduceOp, value: ExprId) -> Option<(Vec<Int>, ExprId)> {
    let Expr::Select(mask, shown, hidden) = tables[value] else { return None };
    let (mut conditions, mut pending) = (Vec::new(), vec![mask]);
    while let Some(id) = pending.pop() {
        match &tables[id] {
            Expr::Binary(BinaryOp::And, a, b) => pending.extend([*a, *b]),
            Expr::NonNegative(index) => conditions.push(index.clone()),
            _ => return None,
        }
    }
    (tables.as_constant(hidden)? == op.identity(tables.dtype(value))).then_some((conditions, shown))
}

/// The positions along a row at which some conditions hold. Neither end ever moves back from one row to the next.
#[derive(Clone)]
struct Range {
    begin: Int,
    end: Int,
}

struct Writer<'a> {
    network: &'a mut Network,
    strip: &'a Strip,
    shares: Shares,
    /// The loops that the nodes share.
    shared: Vec<Axis>,
    /// See [`row_axis`].
    row: Option<Var>,
    /// Its value in the shared loops, if it is cut into blocks.
    blocked: Vec<(Var, Int)>,
    /// The first and the last row of a block.
    ends: [Int; 2],
    /// The positions that are made for a block. A local's position 0 is the first of them.
    made: Range,
    /// For the buffer of each member so far, the local that holds a row of it, and the member's axes.
    locals: FxHashMap<BufferId, (BufferId, &'a [Axis])>,
    nodes: Vec<Node>,
}

/// The nodes of the strip with this number. Results that are `read_outside` go to their own buffers.
pub(super) fn nodes(
    network: &mut Network,
    mut strip: Strip,
    number: usize,
    read_outside: &FxHashSet<BufferId>,
) -> Vec<Node> {
    let row = row_axis(network.tables(), &strip);
    let named = name_data(network, &mut strip, row.as_ref());
    let masks: Vec<Vec<Int>> = sums(&strip).map(|sum| conditions_of(network.tables(), &strip, sum)).collect();
    let common: Vec<Int> = masks[0].iter().filter(|it| masks.iter().all(|mask| mask.contains(it))).cloned().collect();

    let mut shared: Vec<Axis> = strip.rows.iter().filter(|&axis| Some(axis) != row.as_ref()).cloned().collect();
    let (mut blocked, mut ends, mut last) = (Vec::new(), [Int::ZERO, Int::ZERO], row.clone());
    if let Some(row) = &row {
        ends[1] = &row.extent - 1;
        let is_slanted = masks.iter().flatten().any(|it| it.uses(row.var) && it.uses(strip.along.var));
        let size = band_rows(network.likely(&row.extent));
        if (is_slanted || !named.is_empty()) && row.extent.as_constant().is_none_or(|rows| rows > size) {
            let block = network.axis(row.var, row.extent.ceil_div(size));
            let first = Int::from(block.var) * size;
            let is_whole = (&row.extent % size).is(0);
            let within =
                network.axis(row.var, if is_whole { size.into() } else { (&row.extent - &first).minimum(size) });
            (blocked, ends) = (vec![(row.var, &first + within.var)], [first.clone(), first + (size - 1)]);
            shared.push(block);
            last = Some(within);
        }
    }
    shared.extend(named.into_iter().chain(last));
    let row = row.map(|row| row.var);
    let Range { begin, end } = range(&strip, row, &common).0;
    let made = Range { begin: in_row(row, &begin, &ends[0]), end: in_row(row, &end, &ends[1]) };
    let (shares, locals) = (Shares { strip: number, axes: shared.len() }, FxHashMap::default());
    let mut writer =
        Writer { network, strip: &strip, shares, shared, row, blocked, ends, made, locals, nodes: Vec::new() };
    strip.members.iter().for_each(|member| writer.member(member, read_outside.contains(&member.buffer)));
    writer.nodes
}

fn sums(strip: &Strip) -> impl Iterator<Item = &Member> {
    strip.members.iter().filter(|member| member.over == [strip.along.clone()])
}

/// The last of the strip's shared axes, if a tile can take several of its iterations at once.
fn row_axis(tables: &Tables, strip: &Strip) -> Option<Axis> {
    let products = strip.members.iter().filter_map(|member| as_masked_product(tables, member.reduce?, member.value));
    let mut others = products.flat_map(|sum| tables[sum.product].operands().pop());
    strip.rows.last().filter(|row| others.all(|other| !tables.uses(other, row.var))).cloned()
}

/// Gives a variable to each piece of data in the masks that holds for a whole block, so that it can bound loops as any
/// variable does. Each is an axis with one iteration, which starts at that value.
fn name_data(network: &mut Network, strip: &mut Strip, row: Option<&Axis>) -> Vec<Axis> {
    let tables = network.tables();
    let masks = sums(strip).filter_map(|sum| mask_of_sum(tables, strip, sum));
    let mut data: Vec<ExprId> = masks.flatten().flat_map(|condition| ExprId::all_in(&condition)).collect();
    data.sort_unstable();
    data.dedup();
    let own_axes = || strip.members.iter().flat_map(|member| &member.axes).chain(row).chain([&strip.along]);
    let reads = |data| tables.reachable([data]).into_iter().filter_map(|id| tables[id].loaded());
    data.retain(|&data| {
        own_axes().all(|axis| !tables.uses(data, axis.var))
            && reads(data).all(|read| strip.buffers().all(|own| own != read))
    });
    // Layout changes the loads in the statements of nodes alone, so these buffers have to stay as they are.
    for buffer in data.iter().flat_map(|&data| reads(data)).collect::<Vec<_>>() {
        network.pin(buffer, "it bounds a loop");
    }
    let named: Vec<(Int, Var)> =
        data.iter().map(|data| (data.as_index(), network.program.tables.var("bound"))).collect();
    let mut name = |atom: &Atom| named.iter().find(|it| it.0.as_atom() == Some(atom)).map(|it| it.1.into());
    for member in strip.members.iter_mut().filter(|_| !named.is_empty()) {
        member.value =
            network.program.tables.rewrite(member.value, &mut |index| index.substitute(&mut name), &mut |_, _| None);
    }
    network.starts.extend(named.iter().map(|(data, var)| (*var, data.clone())));
    named.into_iter().map(|(_, var)| Axis { var, extent: Int::ONE }).collect()
}

/// The conditions outside which the terms of `sum` change nothing: its own mask, or that of the member that it sums.
fn mask_of_sum(tables: &Tables, strip: &Strip, sum: &Member) -> Option<Vec<Int>> {
    let summed = strip.members.iter().find(|it| it.reduce.is_none() && Some(it.buffer) == tables[sum.value].loaded());
    Some(mask_of(tables, sum.reduce?, summed.unwrap_or(sum).value)?.0)
}

/// Those of the conditions that can bound a loop around the sum's own axes.
fn conditions_of(tables: &Tables, strip: &Strip, sum: &Member) -> Vec<Int> {
    let is_usable = |it: &Int| !it.reads_data() && sum.axes.iter().all(|axis| !it.uses(axis.var));
    mask_of_sum(tables, strip, sum).into_iter().flatten().filter(is_usable).collect()
}

/// The range that `conditions` leave, and those of them that it does not express.
fn range(strip: &Strip, row: Option<Var>, conditions: &[Int]) -> (Range, Vec<Int>) {
    let (mut range, mut others) = (Range { begin: Int::ZERO, end: strip.along.extent.clone() }, Vec::new());
    let is_steady =
        |bound: &Int| row.is_none_or(|row| bound.linear_in(row).is_some_and(|(slope, _)| slope.is(0) || slope.is(1)));
    for condition in conditions {
        match condition.linear_in(strip.along.var) {
            Some((slope, rest)) if slope.is(1) && is_steady(&-&rest) => range.begin = range.begin.maximum(-rest),
            Some((slope, rest)) if slope.is(-1) && is_steady(&rest) => range.end = range.end.minimum(rest + 1),
            _ => others.push(condition.clone()),
        }
    }
    (range, others)
}

fn in_row(row: Option<Var>, bound: &Int, value: &Int) -> Int {
    row.map_or_else(|| bound.clone(), |row| bound.with(row, value))
}

impl<'a> Writer<'a> {
    fn member(&mut self, member: &'a Member, is_read_outside: bool) {
        let local = self.in_parts(member).unwrap_or_else(|| self.define(member, &self.made.clone()));
        self.locals.insert(member.buffer, (local, &member.axes));
        if is_read_outside {
            let value = self.network.program.tables.load(member.buffer, member.at.clone());
            let copy = Member { value, reduce: None, over: Vec::new(), origins: Vec::new(), ..member.clone() };
            self.store(&copy, &self.made.clone(), None);
        }
    }

    /// Defines a masked product as the sum of its middle and its edges.
    fn in_parts(&mut self, member: &'a Member) -> Option<BufferId> {
        let (tables, strip) = (self.network.tables(), self.strip);
        let sum = as_masked_product(tables, member.reduce?, member.value)?;
        let (seen, others) = range(strip, self.row, &sum.conditions);
        let is_plain = sum.conditions == conditions_of(tables, strip, member);
        if !is_plain || member.over != [strip.along.clone()] || others.iter().any(|it| it.uses(strip.along.var)) {
            return None;
        }
        let begin = in_row(self.row, &seen.begin, &self.ends[1]);
        let end = in_row(self.row, &seen.end, &self.ends[0]);
        let before = (begin != seen.begin).then(|| Range { begin: seen.begin.clone(), end: seen.end.minimum(&begin) });
        let is_slanted = self.row.is_some_and(|row| seen.end.uses(row));
        let after = is_slanted.then(|| Range { begin: end.maximum(&begin), end: seen.end.clone() });

        let (part, mut total) = (Member { value: sum.product, ..member.clone() }, None);
        for range in [Some(Range { begin, end }), before, after].into_iter().flatten() {
            let local = self.define(&part, &range);
            self.locals.insert(local, (local, &member.axes));
            let tables = &mut self.network.program.tables;
            let value = tables.load(local, self.shared.iter().chain(&member.axes).map(|axis| axis.var.into()));
            total = Some(total.map_or(value, |total| tables.intern(Expr::Binary(BinaryOp::Add, total, value))));
        }
        let (tables, mut value) = (&mut self.network.program.tables, total?);
        for condition in others {
            let zero = tables.constant(ReduceOp::Add.identity(tables.dtype(value)));
            let holds = tables.intern(Expr::NonNegative(condition));
            value = tables.intern(Expr::Select(holds, value, zero));
        }
        Some(self.define(&Member { value, reduce: None, over: Vec::new(), ..member.clone() }, &self.made.clone()))
    }

    /// A new local that holds `member` for one row, with the axis along the row taken over `range`.
    fn define(&mut self, member: &Member, range: &Range) -> BufferId {
        let Buffer { name, dtype, .. } = self.network.tables()[member.buffer].clone();
        let shape = self.shared.iter().map(|_| Int::ONE).chain(member.axes.iter().map(|axis| axis.extent.clone()));
        let local = self.network.program.tables.buffers.push(Buffer::new(name, dtype, shape.collect()));
        if self.network.in_order.contains(&member.buffer) {
            self.network.in_order.insert(local);
        }
        self.store(member, range, Some(local));
        local
    }

    /// Adds the node that stores `member` to `local`, or else to its own buffer.
    fn store(&mut self, member: &Member, range: &Range, local: Option<BufferId>) {
        let (along, mut values) = (self.strip.along.var, self.blocked.clone());
        let in_block = |bound: &Int| self.blocked.iter().fold(bound.clone(), |bound, (var, row)| bound.with(*var, row));
        let (begin, end) = (in_block(&range.begin), in_block(&range.end));
        // A band can miss the matrix altogether.
        let length = Some(&end - &begin).filter(|it| it.as_constant().is_none_or(|it| it > 0)).unwrap_or(Int::ZERO);
        let mut fresh = |axis: &Axis| {
            let new = self.network.axis(axis.var, if axis.var == along { &length } else { &axis.extent }.clone());
            values.push((axis.var, if axis.var == along { &begin + new.var } else { new.var.into() }));
            new
        };
        let axes: Vec<Axis> = self.shared.iter().cloned().chain(member.axes.iter().map(&mut fresh)).collect();
        let over: Vec<Axis> = member.over.iter().map(&mut fresh).collect();

        let (shared, locals, first) = (&self.shared, &self.locals, &self.made.begin);
        let value = self.network.program.tables.rewrite(member.value, &mut Int::clone, &mut |tables, expr| {
            let &(local, own) = locals.get(&expr.loaded()?)?;
            let own = own.iter().map(|axis| if axis.var == along { Int::from(along) - first } else { axis.var.into() });
            Some(tables.load(local, shared.iter().map(|axis| axis.var.into()).chain(own)))
        });
        let (buffer, indices) = match local {
            Some(local) => (local, axes.iter().map(|axis| axis.var.into()).collect()),
            None => (member.buffer, member.at.clone()),
        };
        let body = vec![Stmt::Store { buffer, indices, reduce: member.reduce, value }];
        let (origins, run, strip) = (member.origins.clone(), self.strip.run, Some(self.shares));
        let mut node = Node { origins, run, axes, over, outputs: vec![buffer], body, kind: Kind::Plain, strip };
        self.network.substitute(&mut node, &values);
        self.nodes.push(node);
    }
}
