//! Weights that a few operations decode from far fewer bytes, as quantised ones are. They are never stored decoded: the
//! decoding is written out in whatever reads them, and `init` only reorders the codes and scales into panels.
//!
//! ```text
//! w[j, k] = f32(codes[j, k // 2] >> k % 2 * 4 & 15) * scales[j, k // 32]
//! y[i, j] = sum over k of x[i, k] * w[j, k]
//!   ->   codes_packed[panel, byte, lane] = codes[panel * 32 + lane, byte], once, and likewise the scales
//!        y[i, j] = sum over k of x[i, k] * (f32(codes_packed[j // 32, k // 2, j % 32] >> ...) * scales_packed[...])
//! ```
//!
//! No format is known here. `auto::tile` decodes in registers for a row or two, and a panel at a time for more.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::{Atom, Operation, Ranges, row_major_strides};
use tenlift_core::{Int, IntParts};
use tenlift_loops::indices::{redirect, simplify};
use tenlift_loops::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, Indices, Nest, ReduceOp, Tables, UnaryOp};

use super::copies::Copies;
use super::nest::is_view;
use super::network::{INIT, Network, Node};
use super::product::Product;
use crate::tuning::{MAX_DECODING_OPERATIONS, MIN_CODED_ELEMENTS, coded_panel_width};

/// The results of the nests that decode an operand of a product of floats, or a table that rows are gathered from.
pub(super) fn decoders(network: &Network, nests: &[(usize, Nest)]) -> FxHashSet<BufferId> {
    let tables = network.tables();
    let computed = |(_, nest): &(usize, Nest)| match nest.definition {
        Definition::Compute { output, value } if !network.pinned.contains(&output) => Some((output, value)),
        _ => None,
    };
    let values: FxHashMap<BufferId, ExprId> = nests.iter().filter_map(computed).collect();
    let mut found = FxHashSet::default();
    for (_, nest) in nests.iter().filter(|(run, _)| *run != INIT) {
        let weights = match (Product::of_nest(tables, nest), &nest.definition) {
            (Some(product), _) if product.dtype.is_float() => {
                // With no axis of its own, as in a depthwise convolution, a weight has no tile to be decoded for.
                let sides = (0..2).filter(|&side| product.own_axes(side).next().is_some());
                sides.map(|side| product.operands[side].buffer).collect()
            }
            (_, &Definition::Compute { value, .. }) if tables[value].ints().iter().any(Int::reads_data) => {
                Vec::from_iter(tables[value].loaded())
            }
            _ => continue,
        };
        found.extend(weights.into_iter().filter_map(|weight| decoding(network, &values, weight)).flatten());
    }
    found
}

/// The buffers on the way to `weight`, if a few operations make it from constants that are much smaller.
fn decoding(network: &Network, values: &FxHashMap<BufferId, ExprId>, weight: BufferId) -> Option<Vec<BufferId>> {
    let tables = network.tables();
    tables[weight].elements().as_constant().filter(|&elements| elements >= MIN_CODED_ELEMENTS)?;
    let (mut pending, mut steps, mut sources, mut operations) = (vec![weight], Vec::new(), Vec::new(), 0);
    while let Some(buffer) = pending.pop() {
        if steps.contains(&buffer) || sources.contains(&buffer) {
            continue;
        }
        let Some((value, cost)) = values.get(&buffer).and_then(|&value| Some((value, cost(tables, value)?))) else {
            sources.push(network.constant.contains(&buffer).then_some(buffer)?);
            continue;
        };
        operations += cost;
        steps.push(buffer);
        pending.extend(tables.reachable([value]).into_iter().filter_map(|id| tables[id].loaded()));
        if operations > MAX_DECODING_OPERATIONS || steps.len() > 4 * MAX_DECODING_OPERATIONS {
            return None;
        }
    }
    is_much_smaller(tables, &sources, tables[weight].elements().as_constant()?, tables[weight].dtype.size())
        .then_some(steps)
}

/// The operations in `value`, unless one is too slow to repeat, may fail, or narrows floats to integers.
fn cost(tables: &Tables, value: ExprId) -> Option<usize> {
    let is_fixed = |int: &Int| !int.any(&mut |atom| matches!(atom, Atom::Symbol(_)));
    let each = |id: ExprId| match tables[id] {
        _ if !tables[id].ints().iter().all(is_fixed) => None,
        Expr::Unary(op, _) if op.is_transcendental() || op == UnaryOp::Sqrt => None,
        Expr::Binary(BinaryOp::Pow | BinaryOp::Atan2, ..) | Expr::Checked(..) | Expr::NonZero(..) => None,
        Expr::Cast(dtype, source) if tables.dtype(source).is_float() && !dtype.is_float() => None,
        _ => Some(usize::from(!tables[id].operands().is_empty())),
    };
    tables.reachable([value]).into_iter().map(each).sum()
}

/// Whether `sources` take at most two thirds of the bytes of so many elements, and hold at least a bit of code for each.
/// What is made from less than that is a pattern, not weights. Floats of the full size are no codes: they only seem
/// small where the elements are padded or repeated.
fn is_much_smaller(tables: &Tables, sources: &[BufferId], elements: i64, size: usize) -> bool {
    let bytes = |&it: &BufferId| Some(tables[it].elements().as_constant()? * tables[it].dtype.size() as i64);
    let is_code = |it: &&BufferId| !tables[**it].dtype.is_float() || tables[**it].dtype.size() < size;
    let all: Option<i64> = sources.iter().map(bytes).sum();
    let codes: Option<i64> = sources.iter().filter(is_code).map(bytes).sum();
    all.zip(codes).is_some_and(|(all, codes)| codes >= elements / 8 && all <= elements / 3 * 2 * size as i64)
}

/// How a constant is cut into panels. Some neighbouring axes are seen as `[columns, each]`, and the columns of a panel
/// move last.
#[derive(Clone, PartialEq)]
pub(super) struct Cut {
    /// The first of those axes, and their sizes.
    axis: usize,
    sizes: Vec<Int>,
    each: i64,
    lanes: i64,
}

impl Cut {
    /// The cut that brings together what `width` neighbouring columns read at `indices`.
    fn find(network: &Network, buffer: BufferId, indices: &Indices, column: &Axis, width: i64) -> Option<Cut> {
        let uses = |index: &Int| index.uses(column.var);
        let (axis, last) = (indices.iter().position(uses)?, indices.iter().rposition(uses)?);
        let mut cut = Cut { axis, sizes: network.tables()[buffer].shape[axis..=last].to_vec(), each: 1, lanes: width };
        let index = network.ranges.simplify(&cut.position(indices));
        match (index.linear_in(column.var), index.as_atom()) {
            (Some((each, _)), _) => cut.each = each.as_constant()?.abs(),
            // Neighbouring columns share a byte, or a scale.
            (_, Some(Atom::Apply(Operation::Div, dividend, divisor))) if dividend.as_var() == Some(column.var) => {
                cut.lanes = (width / divisor.as_constant()?.max(1)).max(1);
            }
            _ => return None,
        }
        (cut.each > 0 && cut.sizes.iter().product::<Int>().as_constant()? % cut.each == 0).then_some(cut)
    }

    /// The position of an element along the axes that are cut.
    fn position(&self, indices: &[Int]) -> Int {
        self.sizes.iter().zip(&indices[self.axis..]).fold(Int::ZERO, |before, (size, index)| before * size + index)
    }

    /// Where the element at `indices` lies in the panels.
    fn place(&self, indices: &[Int], ranges: &Ranges) -> Indices {
        let (mut rest, position) = (indices.to_vec(), ranges.simplify(&self.position(indices)));
        rest.splice(self.axis..self.axis + self.sizes.len(), [&position % self.each]);
        let column = position / self.each;
        [&column / self.lanes].into_iter().chain(rest).chain([column % self.lanes]).collect()
    }
}

pub(super) type Cuts = Vec<(BufferId, Cut)>;

/// How to cut the constants that `value` reads along `column` into panels of this `width`.
pub(super) fn cuts(network: &Network, value: ExprId, column: &Axis, width: i64) -> Option<Cuts> {
    let (tables, mut cuts) = (network.tables(), Cuts::new());
    for id in tables.reachable([value]) {
        let Expr::Load(buffer, indices) = &tables[id] else { continue };
        let is_new = network.constant.contains(buffer) && cuts.iter().all(|cut| cut.0 != *buffer);
        if is_new && indices.iter().any(|index| index.uses(column.var)) {
            cuts.push((*buffer, Cut::find(network, *buffer, indices, column, width)?));
        }
    }
    Some(cuts)
}

/// As [`cuts`], if `value` decodes so many `elements` from constants that are much smaller.
pub(super) fn saving_cuts(network: &Network, value: ExprId, column: &Axis, elements: i64) -> Option<Cuts> {
    let (tables, dtype) = (network.tables(), network.tables().dtype(value));
    (dtype.is_float() && elements >= MIN_CODED_ELEMENTS && !is_view(tables, value)).then_some(())?;
    let cuts = cuts(network, value, column, coded_panel_width(&network.target, dtype))?;
    is_much_smaller(tables, &cuts.iter().map(|cut| cut.0).collect::<Vec<_>>(), elements, dtype.size()).then_some(cuts)
}

/// The constants that have been cut into panels so far.
#[derive(Default)]
pub(super) struct Panels(FxHashMap<BufferId, (Cut, BufferId)>);

impl Panels {
    /// `value`, an operand of `node`, as it is decoded from panels with these `cuts`.
    pub fn decoded(
        &mut self,
        network: &mut Network,
        node: &Node,
        (value, cuts): (ExprId, &Cuts),
        copies: &mut Copies,
    ) -> ExprId {
        for (source, cut) in cuts {
            self.0.insert(*source, (cut.clone(), in_panels(network, node, *source, cut, copies)));
        }
        let value = network.program.tables.rewrite(value, &mut Clone::clone, &mut |tables, expr| {
            let Expr::Load(buffer, indices) = expr else { return None };
            let (cut, packed) = self.0.get(buffer).filter(|_| cuts.iter().any(|cut| cut.0 == *buffer))?;
            Some(tables.load(*packed, cut.place(indices, &network.ranges)))
        });
        let value = network.instance(value, &[]);
        // Where lanes go different ways, a branch would load each by itself. One that guards no load is a selection.
        let ranges = &network.ranges;
        network.program.tables.rewrite(value, &mut Clone::clone, &mut |tables, expr| {
            let &Expr::Branch(condition, a, b) = expr else { return None };
            let is_safe = |id: ExprId| match &tables[id] {
                Expr::Load(buffer, at) => {
                    at.iter().zip(&tables[*buffer].shape).all(|(at, size)| ranges.within(at, size))
                }
                other => !matches!(other, Expr::Checked(..) | Expr::NonZero(..)),
            };
            let is_safe = tables.reachable([a, b]).into_iter().all(is_safe);
            is_safe.then(|| tables.intern(Expr::Select(condition, a, b)))
        })
    }

    /// Has the nodes that gather rows of a weight take them from its panels, so that a call reads one copy.
    pub fn serve_gathers(&self, network: &mut Network, nodes: &mut [Node]) {
        for node in nodes.iter_mut().filter(|node| !self.0.is_empty() && node.run != INIT && !node.is_opaque()) {
            let gathers = |indices: &Indices| indices.iter().any(Int::reads_data);
            if node.loads(network.tables()).iter().any(|(buffer, at)| self.0.contains_key(buffer) && gathers(at)) {
                redirect(&mut network.program.tables, &mut node.body, &|buffer, indices| {
                    self.0.get(&buffer).map(|(cut, packed)| (*packed, cut.place(indices, &network.ranges)))
                });
                simplify(&mut network.program.tables, &mut node.body, &mut network.ranges);
            }
        }
    }
}

/// A copy of `source` that is cut so. The last panel is padded with zeros.
fn in_panels(network: &mut Network, reader: &Node, source: BufferId, cut: &Cut, copies: &mut Copies) -> BufferId {
    let (mut shape, dtype) = (network.tables()[source].shape.clone(), network.tables()[source].dtype);
    let columns = shape.splice(cut.axis..cut.axis + cut.sizes.len(), [cut.each.into()]).product::<Int>() / cut.each;
    let extents = [columns.ceil_div(cut.lanes)].into_iter().chain(shape).chain([cut.lanes.into()]);
    let axes: Vec<Axis> = extents.map(|extent| network.axis(reader.axes[0].var, extent)).collect();
    let at = |axis: &Axis| if axis.extent.is(1) { Int::ZERO } else { axis.var.into() };
    let column = at(&axes[0]) * cut.lanes + at(&axes[axes.len() - 1]);
    let mut indices: Vec<Int> = axes[1..axes.len() - 1].iter().map(at).collect();
    let position = &column * cut.each + &indices[cut.axis];
    let mut digits: Vec<Int> = row_major_strides(&cut.sizes).iter().map(|stride| &position / stride).collect();
    digits.iter_mut().zip(&cut.sizes).skip(1).for_each(|(digit, size)| *digit = &*digit % size);
    indices.splice(cut.axis..=cut.axis, digits);
    let tables = &mut network.program.tables;
    let (element, zero) = (tables.load(source, indices), tables.constant(ReduceOp::Add.identity(dtype)));
    let inside = tables.intern(Expr::NonNegative(columns - column - 1));
    let value = tables.intern(Expr::Branch(inside, element, zero));
    copies.get(network, reader, source, &axes, value)
}
