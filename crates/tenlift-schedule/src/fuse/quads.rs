//! Short sums of products of bytes, four terms at a time. A model whose activations and weights are both quantised in
//! blocks takes such a sum for each block, scales it, and adds up the blocks. The short sum is written out, so that it
//! inlines into the long one, and that is then tiled as any contraction is.
//!
//! ```text
//! s[i, j, b] = sum over k < 8 of x[i, b, k] * w[j, b, k]         where each w is from 0 to 15
//!   ->   x_quads[i, b, q] = four neighbours of x in a word, and once, w_words[j, b] = eight of w
//!        s[i, j, b] = dot_quads(w_words[j, b] & 0x0f0f0f0f, x_quads[i, b, 0])
//!                   + dot_quads(w_words[j, b] >> 4 & 0x0f0f0f0f, x_quads[i, b, 1])
//! ```
//!
//! The weights take as few bits as their bounds allow, whatever format they came in.

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, IntParts};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Nest, ReduceOp, Tables};

use super::bounds::{Bounds, Span};
use super::nest::is_view;
use super::network::{INIT, Network};
use super::pairs::{Words, pack};
use super::product::{Operand, Product};
use crate::tuning::{MAX_WRITTEN_OUT_TERMS, MIN_CODED_ELEMENTS};

/// `nests` with each such sum written out.
pub(super) fn write_out(network: &mut Network, nests: Vec<(usize, Nest)>) -> Vec<(usize, Nest)> {
    let (mut quads, mut rewritten) = (Quads::default(), Vec::with_capacity(nests.len()));
    for (run, mut nest) in nests {
        if let Some(product) = Product::of_nest(network.tables(), &nest).filter(|it| it.dtype == DType::I32) {
            quads.rewrite(network, &product, (run, &mut nest), &mut rewritten);
        }
        rewritten.push((run, nest));
    }
    rewritten
}

#[derive(Default)]
struct Quads {
    bounds: Bounds,
    /// The copy in words of each buffer of weights, by the bits of a code.
    words: FxHashMap<(BufferId, i64), BufferId>,
    /// The copy of a buffer in quads along one of its axes, by the run that makes it.
    quads: FxHashMap<(BufferId, usize, usize), BufferId>,
}

impl Quads {
    /// Writes out the sum of `nest` if it is of this kind, and adds the nests that pack words to those `before` it.
    fn rewrite(
        &mut self,
        network: &mut Network,
        product: &Product,
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> Option<()> {
        let ([term], Definition::Reduce { output, over, .. }) = (&product.terms[..], &nest.definition) else {
            return None;
        };
        let length = term.extent.as_constant().filter(|&it| it <= MAX_WRITTEN_OUT_TERMS && run != INIT)?;
        let side = product.operands.iter().position(|it| network.constant.contains(&it.buffer))?;
        let (weights, data) = (&product.operands[side], &product.operands[1 - side]);
        let has_blocks = product.axes.iter().any(|axis| weights.uses(axis) && data.uses(axis));
        (has_blocks && weights.is_plain && data.is_plain && product.own_axes(side).next().is_some()).then_some(())?;

        self.bounds.survey(network, before);
        product.axes.iter().chain([term]).for_each(|axis| network.ranges.declare(axis.var, &Int::ZERO, &axis.extent));
        let (codes, position) = origin(network, before, weights)?;
        let Span(least, greatest) = self.bounds.of(network.tables(), codes)?;
        let bits = [2, 4, 8].into_iter().find(|bits| least >= 0 && greatest < 1 << bits)?;
        let (fields, start) = (32 / bits, position.with(term.var, &Int::ZERO));
        let elements = network.tables()[codes].elements().as_constant()?;
        let along = data.indices.iter().position(|index| index.uses(term.var))?;
        let suits = position == &start + term.var
            && [&start, &length.into(), &elements.into()].into_iter().all(|it| (it % fields).is(0))
            && elements >= MIN_CODED_ELEMENTS
            && self.bounds.of(network.tables(), data.buffer)?.fits(DType::I8)
            && data.indices[along].as_var() == Some(term.var)
            && data.indices[along + 1..].iter().all(|index| !index.uses(term.var));
        suits.then_some(())?;

        let words = *self.words.entry((codes, bits)).or_insert_with(|| in_words(network, before, codes, bits, nest));
        let quads = *self.quads.entry((data.buffer, along, run)).or_insert_with(|| {
            let words = Words { position: along, count: 4, offset: None };
            before.push((run, pack(network, data.buffer, words, nest.origin)));
            before[before.len() - 1].1.outputs()[0]
        });
        let tables = &mut network.program.tables;
        let multiply = if bits < 8 { BinaryOp::DotSmallQuads } else { BinaryOp::DotQuads };
        let mut sum = None;
        for quad in 0..length / 4 {
            let word = tables.load(words, [&start / fields + quad * 4 / fields]);
            let shift = tables.constant((quad % (fields / 4) * bits) as i32);
            let four = field(tables, word, shift, i32::from_le_bytes([((1 << bits) - 1) as u8; 4]));
            let other = tables.load(quads, data.indices.iter().map(|index| index.with(term.var, &quad.into())));
            let dot = tables.intern(Expr::Binary(multiply, four, other));
            sum = Some(sum.map_or(dot, |sum| tables.intern(Expr::Binary(BinaryOp::Add, sum, dot))));
        }
        let value = network.instance(sum?, &over.iter().map(|axis| (axis.var, Int::ZERO)).collect::<Vec<_>>());
        nest.definition = Definition::Compute { output: *output, value };
        Some(())
    }
}

/// The constant that `weights` is a view of, and the position of its element there.
fn origin(network: &mut Network, nests: &[(usize, Nest)], weights: &Operand) -> Option<(BufferId, Int)> {
    let (mut buffer, mut indices) = (weights.buffer, weights.indices.clone());
    for (_, nest) in nests.iter().rev() {
        let Definition::Compute { output, value } = nest.definition else { continue };
        if output == buffer {
            if !is_view(network.tables(), value) {
                break;
            }
            let values: Vec<_> = nest.axes.iter().map(|axis| axis.var).zip(indices).collect();
            let value = network.instance(value, &values);
            let load = if let Expr::Cast(_, source) = network.tables()[value] { source } else { value };
            let Expr::Load(source, at) = network.tables()[load].clone() else { return None };
            (buffer, indices) = (source, at);
        }
    }
    Some((buffer, network.ranges.simplify(&network.tables()[buffer].offset(&indices))))
}

fn field(tables: &mut Tables, word: ExprId, shift: ExprId, mask: i32) -> ExprId {
    let (shifted, mask) = (tables.intern(Expr::Binary(BinaryOp::Shr, word, shift)), tables.constant(mask));
    tables.intern(Expr::Binary(BinaryOp::And, shifted, mask))
}

/// A copy of `codes` with so many `bits` for each, in which four neighbours lie a byte apart. If a nest computes the
/// codes, its other readers now take them from that copy.
fn in_words(
    network: &mut Network,
    nests: &mut Vec<(usize, Nest)>,
    codes: BufferId,
    bits: i64,
    like: &Nest,
) -> BufferId {
    let (Buffer { name, dtype, shape, strides, .. }, fields) = (network.tables()[codes].clone(), 32 / bits);
    let length = shape.iter().product::<Int>() / fields;
    let axes = [length.clone(), fields.into()].map(|extent| network.axis(like.axes[0].var, extent));
    let words = network.program.tables.buffers.push(Buffer::new(format!("{name}_words"), DType::I32, vec![length]));
    network.constant.insert(words);
    let shift_of = |tables: &mut Tables, field: Int| {
        let shift = tables.intern(Expr::Index(&field % 4 * 8 + field / 4 * bits));
        tables.intern(Expr::Cast(DType::I32, shift))
    };
    let [word, place]: [Int; 2] = axes.each_ref().map(|axis| axis.var.into());
    let position = word * fields + &place;
    let indices =
        strides.iter().zip(&shape).map(|(stride, size)| network.ranges.simplify(&(&position / stride % size)));
    let indices: Vec<Int> = indices.collect();

    let producer =
        nests.iter().position(|it| matches!(it.1.definition, Definition::Compute { output, .. } if output == codes));
    let mut code = network.program.tables.load(codes, indices.clone());
    if let Some((_, Nest { axes, definition: Definition::Compute { value, .. }, .. })) =
        producer.map(|at| &mut nests[at])
    {
        code = network.instance(*value, &axes.iter().map(|axis| axis.var).zip(indices).collect::<Vec<_>>());
        let tables = &mut network.program.tables;
        let position = tables[codes].offset(&axes.iter().map(|axis: &Axis| axis.var.into()).collect::<Vec<_>>());
        let (word, shift) = (tables.load(words, [&position / fields]), shift_of(tables, position % fields));
        let code = field(tables, word, shift, (1 << bits) - 1);
        *value = tables.intern(Expr::Cast(dtype, code));
    }
    let tables = &mut network.program.tables;
    let (code, shift) = (tables.intern(Expr::Cast(DType::I32, code)), shift_of(tables, place));
    let value = tables.intern(Expr::Binary(BinaryOp::Shl, code, shift));
    let [word, place] = axes;
    let definition = Definition::Reduce { output: words, op: ReduceOp::Add, over: vec![place], value };
    let nest = Nest { origin: like.origin, axes: vec![word], definition, base: None };
    nests.insert(producer.unwrap_or(nests.len()), (INIT, nest));
    words
}
