//! Long sums of products of bytes, four terms at a time. The instruction for that multiplies unsigned bytes by signed
//! ones, so each operand is moved into that range by an offset, and the sum is put right afterwards:
//!
//! ```text
//! y[i, j] = sum over k of a[i, k] * w[k, j]              where a = x - z, and x is an unsigned byte
//!   ->   totals[j] = sum over k of w[k, j], once
//!        y[i, j] = (sum over q of dot_quads(x_quads[i, q], w_quads[q, j])) - z * totals[j]
//! ```
//!
//! All of it wraps as the sum itself would, so the result is the same to the last bit.

use tenlift_core::{DType, DotProduct, Int};
use tenlift_loops::{Axis, BinaryOp, Buffer, Definition, Expr, ExprId, Nest, ReduceOp};

use super::bounds::{Bounds, Span};
use super::network::{INIT, Network, count};
use super::product::Product;

/// How the operands of a product become bytes.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    /// The side of the data, which becomes unsigned, and that of the constant weights, which become signed.
    pub sides: [usize; 2],
    /// What is taken from each, in that order.
    pub offsets: [Option<ExprId>; 2],
}

impl Bytes {
    /// If the processor is fast at bytes, each operand has at most 256 values, and the weights fill a register.
    pub fn of(network: &mut Network, bounds: &Bounds, product: &Product, run: usize) -> Option<Bytes> {
        let weights = product.operands.iter().rposition(|it| network.constant.contains(&it.buffer))?;
        let lanes = network.target.lanes(DType::I32) as i64;
        let fills = product.own_axes(weights).any(|axis| network.likely(&axis.extent) >= lanes);
        (network.target.dot_product == DotProduct::Quads && fills).then_some(())?;
        let mut offset = |side: usize, first: i128, run| {
            let (Span(least, greatest), less) =
                bounds.as_bytes(network.tables(), product.operands[side].buffer, run)?;
            let tables = &mut network.program.tables;
            let fixed = if least >= first && greatest < first + 256 { 0 } else { i32::try_from(least - first).ok()? };
            let constant = tables.constant(fixed);
            let Some(less) = less else { return Some((fixed != 0).then_some(constant)) };
            let less = tables.intern(Expr::Cast(DType::I32, less));
            Some(Some(tables.intern(Expr::Binary(BinaryOp::Sub, constant, less))))
        };
        Some(Bytes {
            sides: [1 - weights, weights],
            offsets: [offset(1 - weights, 0, run)?, offset(weights, -128, INIT)?],
        })
    }

    /// `nest` sums the dot products of `quads`, which stand for the terms of `product`. If those have offsets, this
    /// adds it and the sums of each operand to the nests `before`, and has `nest` combine them.
    pub fn correct(
        &self,
        network: &mut Network,
        product: &Product,
        quads: [ExprId; 2],
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) {
        let Definition::Reduce { output, value, .. } = nest.definition else { return };
        if self.offsets == [None; 2] {
            return;
        }
        let mut total = sum(network, (run, nest), value, before);
        for (side, offset) in self.offsets.into_iter().enumerate() {
            let Some(offset) = offset else { continue };
            let tables = &mut network.program.tables;
            let mut factors = quads;
            factors[side] = tables.constant(i32::from_le_bytes([1; 4]));
            let others = tables.intern(Expr::Binary(BinaryOp::DotQuads, factors[0], factors[1]));
            let mut others = sum(network, (run, nest), others, before);
            let tables = &mut network.program.tables;
            // The product of the two offsets is in each term too.
            if let (0, Some(second)) = (side, self.offsets[1]) {
                let terms = tables.intern(Expr::Index(count(&product.terms)));
                let terms = tables.intern(Expr::Cast(DType::I32, terms));
                let all = tables.intern(Expr::Binary(BinaryOp::Mul, terms, second));
                others = tables.intern(Expr::Binary(BinaryOp::Add, others, all));
            }
            let missing = tables.intern(Expr::Binary(BinaryOp::Mul, offset, others));
            total = tables.intern(Expr::Binary(BinaryOp::Add, total, missing));
        }
        nest.definition = Definition::Compute { output, value: total };
    }
}

/// Adds a nest that sums `term` over the terms of `like`, to those `before` it, and gives a load of that sum.
fn sum(network: &mut Network, (run, like): (usize, &Nest), term: ExprId, before: &mut Vec<(usize, Nest)>) -> ExprId {
    let Definition::Reduce { output, over, .. } = &like.definition else { unreachable!("a product is a reduction") };
    let used: Vec<Axis> = like.axes.iter().filter(|axis| network.tables().uses(term, axis.var)).cloned().collect();
    let mut renamed = Vec::new();
    let [axes, over] = [&used, over].map(|old| {
        let new: Vec<Axis> = old.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
        renamed.extend(old.iter().zip(&new).map(|(old, new)| (old.var, Int::from(new.var))));
        new
    });
    let value = network.instance(term, &renamed);
    let tables = &mut network.program.tables;
    let mut loads = tables.reachable([value]).into_iter().filter_map(|id| tables[id].loaded());
    let is_constant = loads.all(|buffer| network.constant.contains(&buffer))
        && count(axes.iter().chain(&over)).as_constant().is_some();
    let shape = axes.iter().map(|axis| axis.extent.clone()).collect();
    let output = tables.buffers.push(Buffer::new(format!("{}_bytes", tables[*output].name), DType::I32, shape));
    network.constant.extend(is_constant.then_some(output));
    let definition = Definition::Reduce { output, op: ReduceOp::Add, over, value };
    before.push((if is_constant { INIT } else { run }, Nest { origin: like.origin, axes, definition, base: None }));
    tables.load(output, used.iter().map(|axis| axis.var.into()))
}
