//! Sums of products of small integers, two terms at a time. Where both factors of an `i32` sum provably fit 16 bits,
//! as those of a quantised model do, neighbours along a summed axis are packed into one `i32`. One instruction then
//! multiplies and adds both, where a product of whole `i32`s takes longer for one. Where they fit a byte, and the
//! processor has the instruction, `bytes` makes that four.
//!
//! ```text
//! y[i, j] = sum over k of a[i, k] * b[k, j]
//!   ->   a_pairs[i, p] = a[i, 2 * p] and a[i, 2 * p + 1] in one word, and likewise b_pairs
//!        y[i, j] = sum over p of dot_pairs(a_pairs[i, p], b_pairs[p, j])
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::{DType, IntParts};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Indices, Nest, OriginId, Tables};

use super::bounds::{Bounds, Span};
use super::bytes::Bytes;
use super::network::{INIT, Network};
use super::product::{Operand, Product};

#[derive(Default)]
pub(super) struct Packer {
    bounds: Bounds,
    /// The copy of a buffer in words, by the run that makes it.
    packed: FxHashMap<(BufferId, Words, usize), BufferId>,
}

/// How the elements of a buffer are packed into `i32`s.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Words {
    /// The axis along which neighbours share a word.
    pub position: usize,
    /// How many do.
    pub count: i64,
    /// What is taken from each first.
    pub offset: Option<ExprId>,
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
        self.bounds.survey(network, before);
        // Packing is worth its pass over an operand if that is done once, or if each element is used several times.
        let suits = |operand: &Operand| {
            (network.constant.contains(&operand.buffer) || !product.axes.iter().all(|axis| operand.uses(axis)))
                && operand.is_plain
                && self.bounds.of(network.tables(), operand.buffer).is_some_and(|own| own.fits(DType::I16))
        };
        if !product.operands.iter().all(suits) {
            return false;
        }
        let bytes = Bytes::of(network, &self.bounds, product, run);
        let Some(([a, b], bytes)) = self.pack_operands(network, product, bytes, (run, nest), before) else {
            return false;
        };
        let multiply = if bytes.is_some() { BinaryOp::DotQuads } else { BinaryOp::DotPairs };
        if let Definition::Reduce { value, .. } = &mut nest.definition {
            *value = network.program.tables.intern(Expr::Binary(multiply, a, b));
        }
        if let Some(bytes) = bytes {
            bytes.correct(network, product, [a, b], (run, nest), before);
        }
        true
    }

    /// Packs both operands into words along a summed axis, as `bytes` if it can and else as pairs, and has `nest` sum
    /// over words. Gives the loads of the words, and `bytes` if they were used. The caller then sets the term.
    pub fn pack_operands(
        &mut self,
        network: &mut Network,
        product: &Product,
        bytes: Option<Bytes>,
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> Option<([ExprId; 2], Option<Bytes>)> {
        let Definition::Reduce { over, .. } = &mut nest.definition else { return None };
        let longest = |count| {
            let choices = over.iter().enumerate().filter_map(|(at, axis)| {
                let [a, b] = product.operands.each_ref().map(|it| runs_along(network.tables(), it, axis, count));
                (network.likely(&axis.extent) > 1).then_some((at, [a?, b?], count))
            });
            choices.max_by_key(|(at, ..)| network.likely(&over[*at].extent))
        };
        let (at, positions, count) = bytes.and_then(|_| longest(4)).or_else(|| longest(2))?;
        let (axis, bytes) = (&mut over[at], bytes.filter(|_| count == 4));
        let Bytes { sides, offsets } = bytes.unwrap_or(Bytes { sides: [0, 1], offsets: [None; 2] });
        let word = network.axis(axis.var, axis.extent.ceil_div(count));
        let loads = [0, 1].map(|turn| {
            let (Operand { buffer, indices, .. }, position) = (&product.operands[sides[turn]], positions[sides[turn]]);
            let run = if network.constant.contains(buffer) { INIT } else { run };
            let words = Words { position, count, offset: offsets[turn] };
            let packed = *self.packed.entry((*buffer, words, run)).or_insert_with(|| {
                before.push((run, pack(network, *buffer, words, nest.origin)));
                before[before.len() - 1].1.outputs()[0]
            });
            network.constant.extend((run == INIT).then_some(packed));
            let mut indices = indices.clone();
            indices[position] = (&indices[position] - axis.var) / count + word.var;
            network.program.tables.load(packed, indices)
        });
        *axis = word;
        Some((loads, bytes))
    }

    /// The greatest magnitude that a term of `product` can have, if that is known.
    pub fn greatest_term(&mut self, network: &Network, product: &Product, before: &[(usize, Nest)]) -> Option<i64> {
        self.bounds.survey(network, before);
        let magnitude = |operand: &Operand| {
            let Span(least, greatest) =
                self.bounds.of(network.tables(), operand.buffer).filter(|_| operand.is_plain)?;
            i64::try_from(greatest.max(-least)).ok()
        };
        magnitude(&product.operands[0])?.checked_mul(magnitude(&product.operands[1])?)
    }
}

/// The axis of an operand's buffer that `axis` steps along, if it covers whole words of `count` elements.
fn runs_along(tables: &Tables, operand: &Operand, axis: &Axis, count: i64) -> Option<usize> {
    let mut using = operand.indices.iter().enumerate().filter(|(_, index)| index.uses(axis.var));
    let ((position, index), None) = (using.next()?, using.next()) else { return None };
    let (step, start) = index.linear_in(axis.var)?;
    let whole = start.is(0) && axis.extent == tables[operand.buffer].shape[position];
    (step.is(1) && (whole || (&start % count).is(0) && (&axis.extent % count).is(0))).then_some(position)
}

/// A copy of `source` in `words`. Zeros fill the last.
pub(super) fn pack(network: &mut Network, source: BufferId, words: Words, origin: OriginId) -> Nest {
    let Words { position, count, offset } = words;
    let Buffer { name, mut shape, .. } = network.tables()[source].clone();
    let length = shape[position].clone();
    shape[position] = length.ceil_div(count);
    let like = network.program.tables.var("i");
    let axes: Vec<Axis> = shape.iter().map(|extent| network.axis(like, extent.clone())).collect();
    let (tables, bits) = (&mut network.program.tables, 32 / count as i32);
    let [zero, mask] = [0, (1 << bits) - 1].map(|number: i32| tables.constant(number));
    let mut value = zero;
    for part in 0..count {
        let mut indices: Indices = axes.iter().map(|axis| axis.var.into()).collect();
        indices[position] = &indices[position] * count + part;
        let exists = tables.intern(Expr::NonNegative(&length - &indices[position] - 1));
        let (mut element, shift) = (tables.load(source, indices), tables.constant(part as i32 * bits));
        if tables.dtype(element).is_float() {
            // It is a `bf16`, which is the high half of an `f32`.
            let (wide, half) = (tables.intern(Expr::Cast(DType::F32, element)), tables.constant(bits));
            let wide = tables.intern(Expr::Bitcast(DType::I32, wide));
            element = tables.intern(Expr::Binary(BinaryOp::Shr, wide, half));
        }
        let mut field = tables.intern(Expr::Cast(DType::I32, element));
        if let Some(offset) = offset {
            field = tables.intern(Expr::Binary(BinaryOp::Sub, field, offset));
        }
        if part > 0 && !(&length % count).is(0) {
            field = tables.intern(Expr::Branch(exists, field, zero));
        }
        if part + 1 < count {
            field = tables.intern(Expr::Binary(BinaryOp::And, field, mask));
        }
        if part > 0 {
            field = tables.intern(Expr::Binary(BinaryOp::Shl, field, shift));
            field = tables.intern(Expr::Binary(BinaryOp::Or, value, field));
        }
        value = field;
    }
    let name = format!("{name}_{}", if count == 2 { "pairs" } else { "quads" });
    let output = tables.buffers.push(Buffer::new(name, DType::I32, shape));
    Nest { origin, axes, definition: Definition::Compute { output, value }, base: None }
}
