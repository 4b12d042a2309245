//! Takes scales out of a sum of products. If both operands are small integers times a constant that is the same for
//! every term, as dequantised tensors are, the sum is taken exactly in integers and scaled once.
//!
//! ```text
//! a[i, k] = f32(p[i, k]) * s                   sums[i, j] = sum over k of p[i, k] * q[k, j]
//! b[k, j] = f32(q[k, j]) * t[j]         ->     y[i, j] = f32(sums[i, j]) * s * t[j]
//! y[i, j] = sum over k of a[i, k] * b[k, j]
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, Var};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Nest, ReduceOp};

use super::network::{INIT, Network, count};
use super::pairs::Packer;
use super::product::Product;

/// The most nests that are looked through for an integer: views, padding, a cast and the scaling itself.
const MAX_DEPTH: usize = 16;

/// Scales with which nothing overflows or becomes subnormal, inside the sum or outside it.
const MODERATE_SCALES: std::ops::RangeInclusive<f64> = 1e-14..=1e14;

/// A float as an `i32` times a scale.
#[derive(Clone, Copy)]
struct Scaled {
    integer: ExprId,
    scale: Option<ExprId>,
}

#[derive(Default)]
pub(super) struct Factoring {
    /// The position of the nest that computes each buffer, for the first `seen` nests.
    producers: FxHashMap<BufferId, usize>,
    seen: usize,
    /// For a buffer of scaled integers, one of the integers alone, and the scale in terms of its producer's axes.
    integers: FxHashMap<BufferId, (BufferId, Option<ExprId>)>,
}

impl Factoring {
    /// Has `nest` scale a sum of integers, which is added to the nests `before` it, if `pairs` can speed that sum up.
    pub fn rewrite(
        &mut self,
        network: &mut Network,
        product: &Product,
        pairs: &mut Packer,
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> Option<()> {
        for (position, (_, each)) in before.iter().enumerate().skip(std::mem::replace(&mut self.seen, before.len())) {
            self.producers.extend(each.outputs().iter().map(|&output| (output, position)));
        }
        let Definition::Reduce { output, over, .. } = nest.definition.clone() else { return None };
        let mut factor = |side: usize| {
            let scaled = self.factor(network, (run, before), product.operands[side].value, MAX_DEPTH)?;
            let is_steady = |scale| product.terms.iter().all(|axis| !network.tables().uses(scale, axis.var));
            let is_moderate = |number: f64| number == 0.0 || MODERATE_SCALES.contains(&number.abs());
            let suits = |scale| is_steady(scale) && self.is_always(network, before, scale, &is_moderate);
            scaled.scale.is_none_or(suits).then_some(scaled)
        };
        let (a, b) = (factor(0)?, factor(1)?);
        let tables = &mut network.program.tables;
        let sums = Buffer::new(format!("{}_sums", tables[output].name), DType::I32, tables[output].shape.clone());
        let (sums, value) =
            (tables.buffers.push(sums), tables.intern(Expr::Binary(BinaryOp::Mul, a.integer, b.integer)));
        let definition = Definition::Reduce { output: sums, op: ReduceOp::Add, over, value };
        let mut exact = Nest { definition, ..nest.clone() };
        let integers = Product::of_nest(tables, &exact)?;
        let greatest =
            pairs.greatest_term(network, &integers, before)?.checked_mul(count(&integers.terms).as_constant()?)?;
        if greatest > i32::MAX.into() || !pairs.rewrite(network, &integers, (run, &mut exact), before) {
            return None;
        }
        before.push((run, exact));

        let tables = &mut network.program.tables;
        let total = tables.load(sums, nest.axes.iter().map(|axis| axis.var.into()));
        let total = tables.intern(Expr::Cast(product.dtype, total));
        let scales = [a.scale, b.scale].into_iter().flatten();
        let value = scales.fold(total, |value, scale| tables.intern(Expr::Binary(BinaryOp::Mul, value, scale)));
        // A sum starts from +0, so it is never -0.
        let zero = tables.constant(0f32);
        let value = tables.intern(Expr::Binary(BinaryOp::Add, value, zero));
        // A term axis with one element may still stand in the indices of a scale.
        let Definition::Reduce { over, .. } = &nest.definition else { return None };
        let value = network.instance(value, &over.iter().map(|axis| (axis.var, Int::ZERO)).collect::<Vec<_>>());
        *nest = redefined(network, nest, output, value);
        Some(())
    }

    fn factor(
        &mut self,
        network: &mut Network,
        (run, nests): (usize, &mut Vec<(usize, Nest)>),
        value: ExprId,
        depth: usize,
    ) -> Option<Scaled> {
        match network.tables()[value].clone() {
            Expr::Cast(_, source) if network.tables().dtype(source).is_integer() => {
                let dtype = network.tables().dtype(source);
                let integer = network.program.tables.intern(Expr::Cast(DType::I32, source));
                (dtype.size() < 4 || dtype == DType::I32).then_some(Scaled { integer, scale: None })
            }
            Expr::Binary(BinaryOp::Mul, a, b) => [(a, b), (b, a)].into_iter().find_map(|(whole, scale)| {
                let inner = self.factor(network, (run, nests), whole, depth / 4)?;
                inner.scale.is_none().then_some(Scaled { scale: Some(scale), ..inner })
            }),
            Expr::Branch(inside, element, fill) => {
                let is_zero = |id| self.is_always(network, nests, id, &|number| number == 0.0);
                let inner = is_zero(fill).then(|| self.factor(network, (run, nests), element, depth))??;
                let tables = &mut network.program.tables;
                // In the padding, the indices of a scale would be out of range.
                let is_fixed = |id: ExprId| tables[id].ints().iter().all(|index: &Int| index.as_constant().is_some());
                tables.reachable(inner.scale).into_iter().all(is_fixed).then_some(())?;
                let zero = tables.constant(0i32);
                Some(Scaled { integer: tables.intern(Expr::Branch(inside, inner.integer, zero)), ..inner })
            }
            Expr::Load(buffer, indices) => {
                let (own_run, producer) = nests[*self.producers.get(&buffer).filter(|_| depth > 0)?].clone();
                let Definition::Compute { value, .. } = producer.definition else { return None };
                (own_run == run || own_run == INIT).then_some(())?;
                if !self.integers.contains_key(&buffer) {
                    let Scaled { integer, scale } = self.factor(network, (own_run, nests), value, depth - 1)?;
                    let Buffer { name, shape, .. } = network.tables()[buffer].clone();
                    let whole = network.program.tables.buffers.push(Buffer::new(name + "_steps", DType::I32, shape));
                    nests.push((own_run, redefined(network, &producer, whole, integer)));
                    network.constant.extend((own_run == INIT).then_some(whole));
                    self.integers.insert(buffer, (whole, scale));
                }
                let (whole, scale) = self.integers[&buffer];
                let values: Vec<_> = producer.axes.iter().map(|axis| axis.var).zip(indices.iter().cloned()).collect();
                let scale = scale.map(|scale| network.instance(scale, &values));
                Some(Scaled { integer: network.program.tables.load(whole, indices), scale })
            }
            _ => None,
        }
    }

    /// Whether `value`, seen through views, is a constant whose every element passes `test`.
    fn is_always(
        &self,
        network: &Network,
        nests: &[(usize, Nest)],
        mut value: ExprId,
        test: &dyn Fn(f64) -> bool,
    ) -> bool {
        let tables = network.tables();
        loop {
            value = match tables[value] {
                Expr::Constant(number) => return test(number.to()),
                Expr::Cast(DType::F32, source) => source,
                Expr::Load(buffer, _) => match self.producers.get(&buffer).map(|&at| &nests[at].1.definition) {
                    Some(Definition::Compute { value, .. }) => *value,
                    _ => {
                        let constant = network.program.constants.iter().find(|it| it.0 == buffer);
                        return constant.is_some_and(|(_, tensor)| tensor.scalars().all(|number| test(number.to())));
                    }
                },
                _ => return false,
            };
        }
    }
}

/// A nest with axes like those of `like`, and variables of its own, that stores `value` to `output`.
fn redefined(network: &mut Network, like: &Nest, output: BufferId, value: ExprId) -> Nest {
    let axes: Vec<Axis> = like.axes.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
    let renamed: Vec<(Var, Int)> = like.axes.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into())).collect();
    let value = network.instance(value, &renamed);
    Nest { origin: like.origin, axes, definition: Definition::Compute { output, value }, base: None }
}
