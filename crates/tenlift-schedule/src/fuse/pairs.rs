//! Sums of products of small integers, two terms at a time. Where both factors of an `i32` sum provably fit 16 bits,
//! as those of a quantised model do, neighbours along a summed axis are packed into one `i32`. One instruction then
//! multiplies and adds both, where a product of whole `i32`s takes longer for one.
//!
//! ```text
//! y[i, j] = sum over k of a[i, k] * b[k, j]
//!   ->   a_pairs[i, p] = a[i, 2 * p] and a[i, 2 * p + 1] in one word, and likewise b_pairs
//!        y[i, j] = sum over p of dot_pairs(a_pairs[i, p], b_pairs[p, j])
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, IntParts, Scalar};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Indices, Nest, OriginId, Tables};

use super::network::{INIT, Network};
use super::product::{Operand, Product};

/// The least and the greatest value that something can have.
type Range = (i64, i64);

fn union(a: Range, b: Range) -> Range {
    (a.0.min(b.0), a.1.max(b.1))
}

fn contains(outer: Range, inner: Range) -> bool {
    union(outer, inner) == outer
}

/// Every value of `dtype`, if it is an integer of at most 32 bits or `bool`.
fn whole_range(dtype: DType) -> Option<Range> {
    (!dtype.is_float() && dtype.size() <= 4).then(|| (Scalar::lowest(dtype).to(), Scalar::highest(dtype).to()))
}

#[derive(Default)]
pub(super) struct Packer {
    ranges: FxHashMap<BufferId, Range>,
    /// How many nests `ranges` covers, once a product has called for them.
    surveyed: Option<usize>,
    /// The copy of a buffer in pairs along one of its axes, by the run that makes it.
    packed: FxHashMap<(BufferId, usize, usize), BufferId>,
}

impl Packer {
    /// Takes the sum of `nest` over pairs if it can be, and adds the nests that pack them to those `before` it.
    /// Tells whether it did.
    pub fn rewrite(
        &mut self,
        network: &mut Network,
        product: &Product,
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> bool {
        self.survey(network, before);
        let Definition::Reduce { over, value, .. } = &mut nest.definition else { return false };
        // Packing is worth its pass over an operand if that is done once, or if each element is used several times.
        let suits = |operand: &Operand| {
            let range = self.range(network.tables(), operand.buffer).zip(whole_range(DType::I16));
            (network.constant.contains(&operand.buffer) || !product.axes.iter().all(|axis| operand.uses(axis)))
                && operand.is_plain
                && range.is_some_and(|(own, most)| contains(most, own))
        };
        let choices = over.iter_mut().filter_map(|axis| {
            let [a, b] = product.operands.each_ref().map(|operand| runs_along(network.tables(), operand, axis));
            (network.likely(&axis.extent) > 1).then_some((axis, [a?, b?]))
        });
        let best = choices.max_by_key(|(axis, _)| network.likely(&axis.extent));
        let Some((axis, positions)) = best.filter(|_| product.operands.iter().all(suits)) else { return false };
        let pair = network.axis(axis.var, axis.extent.ceil_div(2));
        let [a, b] = [0, 1].map(|side| {
            let (Operand { buffer, indices, .. }, position) = (&product.operands[side], positions[side]);
            let run = if network.constant.contains(buffer) { INIT } else { run };
            let packed = *self.packed.entry((*buffer, position, run)).or_insert_with(|| {
                before.push((run, pack(network, *buffer, position, nest.origin)));
                before[before.len() - 1].1.outputs()[0]
            });
            network.constant.extend((run == INIT).then_some(packed));
            let mut indices = indices.clone();
            indices[position] = (&indices[position] - axis.var) / 2 + pair.var;
            network.program.tables.load(packed, indices)
        });
        (*axis, *value) = (pair, network.program.tables.intern(Expr::Binary(BinaryOp::DotPairs, a, b)));
        true
    }

    /// The greatest magnitude that a term of `product` can have, if that is known.
    pub fn greatest_term(&mut self, network: &Network, product: &Product, before: &[(usize, Nest)]) -> Option<i64> {
        self.survey(network, before);
        let magnitude = |operand: &Operand| {
            let (least, greatest) = self.range(network.tables(), operand.buffer).filter(|_| operand.is_plain)?;
            Some(greatest.max(-least))
        };
        magnitude(&product.operands[0])?.checked_mul(magnitude(&product.operands[1])?)
    }

    /// Finds the ranges of the constants, and of what `nests` compute.
    fn survey(&mut self, network: &Network, nests: &[(usize, Nest)]) {
        let constants =
            network.program.constants.iter().filter(|(_, it)| self.surveyed.is_none() && it.dtype() == DType::I32);
        for (buffer, tensor) in constants {
            self.ranges
                .extend(tensor.scalars().map(|value| (value.to(), value.to())).reduce(union).map(|all| (*buffer, all)));
        }
        for (_, nest) in &nests[self.surveyed.replace(nests.len()).unwrap_or(0)..] {
            if let Definition::Compute { output, value } = nest.definition {
                self.note_range(network.tables(), output, value);
            }
        }
    }

    fn range(&self, tables: &Tables, buffer: BufferId) -> Option<Range> {
        self.ranges.get(&buffer).copied().or_else(|| whole_range(tables[buffer].dtype))
    }

    /// Follows ranges through what lies between quantised data and its product: casts, zero points and padding.
    fn note_range(&mut self, tables: &Tables, output: BufferId, value: ExprId) {
        let mut known: FxHashMap<ExprId, Range> = FxHashMap::default();
        for id in tables.reachable(whole_range(tables.dtype(value)).map(|_| value)) {
            let Some(whole) = whole_range(tables.dtype(id)) else { continue };
            let both = |a, b| known.get(&a).copied().zip(known.get(&b).copied());
            let range = match tables[id] {
                Expr::Constant(value) => Some((value.to(), value.to())),
                Expr::Load(buffer, _) => self.range(tables, buffer),
                Expr::Cast(_, source) => known.get(&source).copied(),
                Expr::Binary(BinaryOp::Add, a, b) => both(a, b).map(|(a, b)| (a.0 + b.0, a.1 + b.1)),
                Expr::Binary(BinaryOp::Sub, a, b) => both(a, b).map(|(a, b)| (a.0 - b.1, a.1 - b.0)),
                Expr::Select(_, a, b) | Expr::Branch(_, a, b) => both(a, b).map(|(a, b)| union(a, b)),
                _ => None,
            };
            known.insert(id, range.filter(|&range| contains(whole, range)).unwrap_or(whole));
        }
        self.ranges.extend(known.get(&value).map(|&range| (output, range)));
    }
}

/// The axis of an operand's buffer that `axis` steps along, if it covers whole pairs of that.
fn runs_along(tables: &Tables, operand: &Operand, axis: &Axis) -> Option<usize> {
    let mut using = operand.indices.iter().enumerate().filter(|(_, index)| index.uses(axis.var));
    let ((position, index), None) = (using.next()?, using.next()) else { return None };
    let (step, start) = index.linear_in(axis.var)?;
    let whole = start.is(0) && axis.extent == tables[operand.buffer].shape[position];
    (step.is(1) && (whole || (&start % 2).is(0) && (&axis.extent % 2).is(0))).then_some(position)
}

/// A copy of `source` with two neighbours along one axis in each element. An odd one out is paired with zero.
fn pack(network: &mut Network, source: BufferId, position: usize, origin: OriginId) -> Nest {
    let Buffer { name, mut shape, .. } = network.tables()[source].clone();
    let length = shape[position].clone();
    shape[position] = length.ceil_div(2);
    let like = network.program.tables.var("i");
    let axes: Vec<Axis> = shape.iter().map(|extent| network.axis(like, extent.clone())).collect();
    let tables = &mut network.program.tables;
    let first = Int::from(axes[position].var) * 2;
    let [low, mut high] = [0, 1].map(|half| {
        let mut indices: Indices = axes.iter().map(|axis| axis.var.into()).collect();
        indices[position] = &first + half;
        let element = tables.load(source, indices);
        tables.intern(Expr::Cast(DType::I32, element))
    });
    let [zero, width, mask] = [0, 16, 0xffff].map(|number: i32| tables.constant(number));
    if !(&length % 2).is(0) {
        let exists = tables.intern(Expr::NonNegative(length - first - 2));
        high = tables.intern(Expr::Branch(exists, high, zero));
    }
    let low = tables.intern(Expr::Binary(BinaryOp::And, low, mask));
    let high = tables.intern(Expr::Binary(BinaryOp::Shl, high, width));
    let value = tables.intern(Expr::Binary(BinaryOp::Or, low, high));
    let output = tables.buffers.push(Buffer::new(format!("{name}_pairs"), DType::I32, shape));
    Nest { origin, axes, definition: Definition::Compute { output, value }, base: None }
}
