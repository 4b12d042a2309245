//! Sums of products of `bf16`s, two terms at a time. The instruction for that takes subnormal factors and sums for zero,
//! so a guard first looks for the smallest factors. If they could matter, a twin of the kernel uses plain multiply-adds.
//!
//! ```text
//! y[i, j] = sum over k of a[i, k] * b[k, j]
//!   ->   a_pairs[i, p] = a[i, 2 * p] and a[i, 2 * p + 1] in one word, and likewise b_pairs
//!        normal = the least exponents in a_pairs and b_pairs are large enough
//!        if normal { y[i, j] = sum over p of dot_normal_halves(a_pairs[i, p], b_pairs[p, j]) }
//!        else      { y[i, j] = sum over p of dot_halves(a_pairs[i, p], b_pairs[p, j]) }
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{DType, Int};
use tenlift_loops::{Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Nest, ReduceOp, Step, Stmt, Tables};

use super::emit::Draft;
use super::network::{INIT, Network, count};
use super::pairs::Packer;
use super::product::Product;
use crate::estimate::never_exceeds;
use crate::tuning::{MAX_RECOMPUTED_TERMS, MIN_HALVES_REUSE, MIN_ROWS, MIN_WIDE_AXIS_PER_TERM};

const FRACTION_BITS: i32 = 7;
const EXPONENT_BIAS: i32 = 127;
/// If the stored exponents of two factors add up to at least this, their product is a multiple of the least normal `f32`.
/// A sum of such products is one too, and so is never subnormal.
const LEAST_EXPONENTS: i32 = 2 * (EXPONENT_BIAS + FRACTION_BITS) + (f32::MIN_EXP - 1);

pub(super) struct Halves {
    /// The buffers that hold `bf16`s, as such or widened. Weights that are decoded at each use are not among them.
    buffers: FxHashSet<BufferId>,
    /// The least exponent in each buffer of pairs.
    exponents: FxHashMap<BufferId, ExprId>,
}

impl Halves {
    pub fn new(network: &Network, nests: &[(usize, Nest)]) -> Option<Halves> {
        let tables = network.tables();
        let halves = tables.buffers.iter().filter(|(_, buffer)| buffer.dtype == DType::BF16);
        let mut buffers: FxHashSet<BufferId> = halves.map(|(id, _)| id).collect();
        (network.target.dots_halves && !buffers.is_empty()).then_some(())?;
        super::coded::decoders(network, nests).iter().for_each(|decoded| _ = buffers.remove(decoded));
        for (_, nest) in nests {
            // Control flow may store something else in a buffer that it uses.
            if let Definition::Compute { output, value } = nest.definition
                && !network.pinned.contains(&output)
                && is_half(tables, &buffers, value)
            {
                buffers.insert(output);
            }
        }
        Some(Halves { buffers, exponents: FxHashMap::default() })
    }

    /// Takes the sum of `nest` over pairs if that pays, and adds the nests that pack and guard them to those `before` it.
    pub fn rewrite(
        &mut self,
        network: &mut Network,
        product: &Product,
        packer: &mut Packer,
        (run, nest): (usize, &mut Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> Option<()> {
        (product.dtype == DType::F32 && (0..2).all(|side| self.suits(network, product, side))).then_some(())?;
        let words = packer.pack_operands(network, product, None, (run, nest), before)?.0;
        let [left, right] = words.map(|word| self.least_exponent(network, word, (run, nest), before));
        let tables = &mut network.program.tables;
        let sum = tables.intern(Expr::Binary(BinaryOp::Add, left, right));
        let [first, second, both] = [(1, left), (1, right), (LEAST_EXPONENTS, sum)].map(|(least, exponent)| {
            let least = tables.constant(least);
            tables.intern(Expr::Binary(BinaryOp::Le, least, exponent))
        });
        let each = tables.intern(Expr::Binary(BinaryOp::And, first, second));
        let normal = tables.intern(Expr::Binary(BinaryOp::And, each, both));
        let guard = tables.buffers.push(Buffer::new("normal", DType::Bool, Vec::new()));
        let definition = Definition::Compute { output: guard, value: normal };
        before.push((run, Nest { origin: nest.origin, axes: Vec::new(), definition, base: None }));

        let Definition::Reduce { output, value, .. } = &mut nest.definition else { return None };
        *value = tables.intern(Expr::Binary(BinaryOp::DotHalves, words[0], words[1]));
        network.guards.insert(*output, guard);
        network.pin(guard, "it chooses between two kernels");
        Some(())
    }

    /// Whether the operand on this side is `bf16`s in memory that are used often enough to pay for packing. It must not be
    /// far larger than the result, as attention's weights are: fusion would otherwise never store those.
    fn suits(&self, network: &Network, product: &Product, side: usize) -> bool {
        let (operand, terms) = (&product.operands[side], count(&product.terms));
        let (buffer, results) = (&network.tables()[operand.buffer], count(&product.axes));
        let is_reused = if network.constant.contains(&operand.buffer) {
            count(product.own_axes(1 - side)).as_constant().is_none_or(|rows| rows >= MIN_ROWS)
        } else {
            never_exceeds(&(buffer.elements() * MIN_HALVES_REUSE), &(&results * &terms))
                && never_exceeds(&buffer.elements(), &(results * MIN_WIDE_AXIS_PER_TERM))
        };
        self.buffers.contains(&operand.buffer)
            && operand.is_plain
            && terms.as_constant().is_some_and(|terms| terms > MAX_RECOMPUTED_TERMS)
            && is_reused
    }

    /// At most the least stored exponent of any number but zero in the buffer that `word` loads from.
    fn least_exponent(
        &mut self,
        network: &mut Network,
        word: ExprId,
        (run, like): (usize, &Nest),
        before: &mut Vec<(usize, Nest)>,
    ) -> ExprId {
        let words = network.tables()[word].loaded().expect("a word is loaded");
        *self.exponents.entry(words).or_insert_with(|| {
            let (var, shape) = (network.program.tables.var("i"), network.tables()[words].shape.clone());
            let over: Vec<Axis> = shape.into_iter().map(|extent| network.axis(var, extent)).collect();
            let tables = &mut network.program.tables;
            let low = tables.load(words, over.iter().map(|axis| Int::from(axis.var)));
            let high = with(tables, BinaryOp::Shr, low, 16);
            // Taking 1 from the bits makes zero the greatest magnitude.
            let [low, high] = [low, high].map(|half| {
                let below = with(tables, BinaryOp::Sub, half, 1);
                with(tables, BinaryOp::And, below, 0x7fff)
            });
            let value = tables.intern(Expr::Binary(BinaryOp::Min, low, high));
            let output = tables.buffers.push(Buffer::new("least", DType::I32, Vec::new()));
            let definition = Definition::Reduce { output, op: ReduceOp::Min, over, value };
            let run = if network.constant.contains(&words) { INIT } else { run };
            network.constant.extend((run == INIT).then_some(output));
            before.push((run, Nest { origin: like.origin, axes: Vec::new(), definition, base: None }));
            let least = tables.load(output, []);
            with(tables, BinaryOp::Shr, least, FRACTION_BITS)
        })
    }
}

/// Whether `value` only moves elements of `buffers`, widens them to `f32`, or pads them with zeros.
fn is_half(tables: &Tables, buffers: &FxHashSet<BufferId>, value: ExprId) -> bool {
    match tables[value] {
        Expr::Load(buffer, _) => buffers.contains(&buffer),
        Expr::Cast(DType::F32, half) => is_half(tables, buffers, half),
        Expr::Constant(value) => value.bits() == 0,
        Expr::Branch(_, inside, padding) => is_half(tables, buffers, inside) && is_half(tables, buffers, padding),
        _ => false,
    }
}

fn with(tables: &mut Tables, op: BinaryOp, value: ExprId, number: i32) -> ExprId {
    let number = tables.constant(number);
    tables.intern(Expr::Binary(op, value, number))
}

/// A step that runs `draft`, with the instruction if all `guards` hold. There is one for each of its sums of halves.
pub(super) fn guarded(tables: &mut Tables, draft: Draft, guards: &[BufferId]) -> Step<Draft> {
    if guards.is_empty() {
        return Step::Run(draft);
    }
    let mut quick = draft.clone();
    Stmt::walk_mut(&mut quick.body, &mut |stmt| {
        if let Stmt::Store { value, .. } = stmt
            && let Expr::Binary(BinaryOp::DotHalves, a, b) = tables[*value]
        {
            *value = tables.intern(Expr::Binary(BinaryOp::DotNormalHalves, a, b));
        }
    });
    guards.iter().fold(Step::Run(quick), |then, &condition| Step::If {
        condition,
        then: vec![then],
        otherwise: vec![Step::Run(draft.clone())],
    })
}
