//! Evaluates expressions, each value once. Several instances go through each step together, so that the processor
//! can overlap their chains. It keeps a stack of its own, as an expression may be too deep to recurse over.
//! ```text
//! (x[j] + 1) * 2   for two registers   ->  a = load;  b = load;  a += 1;  b += 1;  a *= 2;  b *= 2
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenlift_core::{DType, Result, Scalar, ensure};
use tenlift_loops::{BinaryOp, BufferId, Expr, ExprId, FaultId, UnaryOp};

use super::pack::{Pack, lane_for};
use super::survey::buffer_bit;
use super::{Instance, Lowerer};
use crate::ir::{Condition, Inst, Lane, Type, Value, Values};

/// Branches nested deeper than this become predicates, so that no walk over the IR recurses without bound.
const MAX_JUMPS: usize = 16;
/// A value that both sides of a branch need is computed on each, which nesting could make exponential.
const MAX_STEPS: usize = 5_000_000;

pub(super) type Group = SmallVec<[Instance; 4]>;
type Packs = SmallVec<[Pack; 4]>;

/// An expression, the part of an instance's key that it depends on, and whether it holds only under a predicate.
type MemoKey = (ExprId, u64, bool);

/// The values that have been computed and still hold.
pub(super) struct Memo {
    /// With the time at which each was computed.
    values: FxHashMap<MemoKey, (Pack, u32)>,
    /// The keys in the order in which they were added.
    log: Vec<MemoKey>,
    /// For each [`buffer_bit`], the time of the last store.
    stored: [u32; 64],
    time: u32,
}

impl Default for Memo {
    fn default() -> Memo {
        Memo { values: FxHashMap::default(), log: Vec::new(), stored: [0; 64], time: 0 }
    }
}

impl Memo {
    /// Opens a scope, which [`Memo::forget`] closes.
    pub fn mark(&self) -> usize {
        self.log.len()
    }

    pub fn forget(&mut self, mark: usize) {
        for key in self.log.drain(mark..) {
            self.values.remove(&key);
        }
    }

    /// Forgets what was read from `buffer`.
    pub fn invalidate(&mut self, buffer: BufferId) {
        self.time += 1;
        self.stored[buffer_bit(buffer).trailing_zeros() as usize] = self.time;
    }

    fn get(&self, key: &MemoKey, mut reads: u64) -> Option<Pack> {
        let &(pack, time) = self.values.get(key)?;
        while reads != 0 {
            if self.stored[reads.trailing_zeros() as usize] > time {
                return None;
            }
            reads &= reads - 1;
        }
        Some(pack)
    }
}

enum Pending {
    /// Evaluates a whole expression, or a whole side of a branch.
    Begin(ExprId),
    /// Evaluates an expression unless it is known.
    Visit(ExprId),
    /// Computes an expression whose operands are known.
    Compute(ExprId),
    /// Enters the first side of a branch whose condition is known.
    Then(ExprId, [ExprId; 3]),
    /// Leaves the first side for the second.
    Otherwise(Box<Fork>),
    /// Leaves the second side.
    Join(Box<Fork>),
    /// Gives a branch the value of the side that is always taken.
    Forward(ExprId, ExprId),
}

/// A [`Expr::Branch`] under evaluation.
struct Fork {
    id: ExprId,
    sides: [ExprId; 2],
    /// The group to go back to.
    outer: Group,
    /// The instances that need the value.
    instances: Group,
    conditions: Packs,
    /// Whether all of them go one way, so that the code can jump. Otherwise both sides run, under predicates.
    jumps: bool,
    mark: usize,
    first_side: Packs,
}

impl<'k> Lowerer<'k> {
    fn known(&self, id: ExprId, instance: Instance) -> Option<Pack> {
        let facts = &self.survey.facts[id];
        self.memo.get(&(id, instance.key & facts.varies, false), facts.reads).or_else(|| {
            instance.is_predicated().then(|| self.memo.get(&(id, instance.key, true), facts.reads)).flatten()
        })
    }

    fn key(&self, id: ExprId, instance: Instance) -> MemoKey {
        let varies = if instance.is_predicated() { u64::MAX } else { self.survey.facts[id].varies };
        (id, instance.key & varies, instance.is_predicated())
    }

    pub(super) fn remember(&mut self, id: ExprId, instance: Instance, pack: Pack) {
        let key = self.key(id, instance);
        self.memo.values.insert(key, (pack, self.memo.time));
        self.memo.log.push(key);
    }

    /// The value of an expression that has been evaluated.
    pub(super) fn value(&self, id: ExprId, instance: Instance) -> Pack {
        self.known(id, instance).expect("an expression is evaluated before its users")
    }

    fn values(&self, id: ExprId, group: &[Instance]) -> Packs {
        group.iter().map(|&instance| self.value(id, instance)).collect()
    }

    /// One instance of `group` for each value of `id` that is not known yet.
    fn lacking(&self, id: ExprId, group: &[Instance]) -> Group {
        let mut lacking = Group::new();
        for &instance in group {
            let key = self.key(id, instance);
            if self.known(id, instance).is_none() && lacking.iter().all(|&other| self.key(id, other) != key) {
                lacking.push(instance);
            }
        }
        lacking
    }

    /// Makes `roots` known in every instance of `group`, each step for all of them before the next.
    pub(super) fn evaluate(&mut self, roots: &[ExprId], group: &[Instance]) -> Result<()> {
        let (tables, survey) = (self.tables, self.survey);
        let mut group = Group::from_slice(group);
        let mut tasks: Vec<Pending> = roots.iter().rev().map(|&root| Pending::Begin(root)).collect();
        let mut jumps = 0;
        while let Some(task) = tasks.pop() {
            self.shared.steps += 1;
            ensure!(self.shared.steps < MAX_STEPS, Limit, "kernel `{}` is too large to compile", survey.kernel.name);
            match task {
                Pending::Begin(id) => {
                    tasks.push(Pending::Visit(id));
                    tasks.extend(self.needed_anyway(id, group[0]).into_iter().rev().map(Pending::Visit));
                }
                Pending::Visit(id) if group.iter().all(|&instance| self.known(id, instance).is_some()) => {}
                Pending::Visit(id) => match tables[id] {
                    Expr::Branch(condition, a, b) => {
                        tasks.extend([Pending::Then(id, [condition, a, b]), Pending::Visit(condition)])
                    }
                    _ => {
                        tasks.push(Pending::Compute(id));
                        tasks.extend(survey.facts[id].operands.iter().rev().map(|&operand| Pending::Visit(operand)));
                    }
                },
                Pending::Compute(id) => self.compute(id, &self.lacking(id, &group)),
                Pending::Forward(id, side) => {
                    self.divergence -= 1;
                    for instance in self.lacking(id, &group) {
                        self.remember(id, instance, self.value(side, instance));
                    }
                }
                Pending::Then(id, [condition, a, b]) => {
                    let instances = self.lacking(id, &group);
                    let conditions = self.values(condition, &instances);
                    let agreed = conditions.iter().all(|&each| each == conditions[0]);
                    if let Some(bits) = self.builder.function().constant(conditions[0].low)
                        && agreed
                        && conditions[0].parts().all(|part| part == conditions[0].low)
                    {
                        let side = if bits == 0 { b } else { a };
                        // Other instances may still take the other side.
                        self.divergence += 1;
                        tasks.extend([Pending::Forward(id, side), Pending::Begin(side)]);
                        continue;
                    }
                    let fork = Fork {
                        id,
                        sides: [a, b],
                        outer: std::mem::take(&mut group),
                        jumps: agreed && !self.is_vector(conditions[0]) && jumps < MAX_JUMPS,
                        instances,
                        conditions,
                        mark: self.memo.mark(),
                        first_side: Packs::new(),
                    };
                    if fork.jumps {
                        jumps += 1;
                        self.builder.begin_if(fork.conditions[0].low, false);
                    }
                    self.divergence += 1;
                    group = self.side(&fork, true);
                    tasks.extend([Pending::Otherwise(Box::new(fork)), Pending::Begin(a)]);
                }
                Pending::Otherwise(mut fork) => {
                    fork.first_side = self.leave_side(&fork, 0, &group);
                    if fork.jumps {
                        self.builder.begin_else(&registers(&fork.first_side));
                    }
                    group = self.side(&fork, false);
                    let side = fork.sides[1];
                    tasks.extend([Pending::Join(fork), Pending::Begin(side)]);
                }
                Pending::Join(fork) => {
                    self.join(&fork, &group);
                    self.divergence -= 1;
                    jumps -= usize::from(fork.jumps);
                    group = fork.outer;
                }
            }
        }
        Ok(())
    }

    /// In `f(x) + (if c { f(x) } else { 0 })`, the `f(x)`: what `root` always needs and a side of a branch needs too.
    /// A value from inside a branch cannot be used after it, so these are computed first.
    fn needed_anyway(&self, root: ExprId, instance: Instance) -> Vec<ExprId> {
        let facts = &self.survey.facts;
        let (mut needed, mut seen) = (Vec::new(), FxHashSet::default());
        let mut stack = Vec::from_iter(facts[root].branches.then_some(root));
        while let Some(id) = stack.pop() {
            if seen.insert(id) && self.known(id, instance).is_none() {
                needed.extend(facts[id].contested.then_some(id));
                match self.tables[id] {
                    Expr::Branch(condition, ..) => stack.push(condition),
                    _ => stack.extend(&facts[id].operands),
                }
            }
        }
        needed.sort_unstable();
        needed
    }

    /// The instances as they run on one side of a branch.
    fn side(&mut self, fork: &Fork, holds: bool) -> Group {
        if fork.jumps {
            return fork.instances.clone();
        }
        let pairs = fork.instances.iter().zip(&fork.conditions);
        pairs.map(|(&instance, &condition)| self.restrict_to(instance, condition, holds)).collect()
    }

    /// `instance`, running only where `condition` is as `holds` says.
    pub(super) fn restrict_to(&mut self, instance: Instance, condition: Pack, holds: bool) -> Instance {
        let condition = if holds { condition } else { self.unary(UnaryOp::Not, DType::Bool, &[condition])[0] };
        self.restrict(instance, condition)
    }

    /// The values of one side, of the same types as the other's if the code jumps.
    fn leave_side(&mut self, fork: &Fork, side: usize, group: &[Instance]) -> Packs {
        let mut values = self.values(fork.sides[side], group);
        self.memo.forget(fork.mark);
        for value in values.iter_mut().filter(|_| fork.jumps) {
            *value = self.resize(*value, lane_for(self.tables.dtype(fork.id)));
            if self.in_lanes(self.survey.facts[fork.id].varies) {
                *value = self.spread(*value);
            }
        }
        values
    }

    fn join(&mut self, fork: &Fork, group: &[Instance]) {
        let second_side = self.leave_side(fork, 1, group);
        let mut results = fork.jumps.then(|| self.builder.end_if(&registers(&second_side)).into_iter());
        for (position, &instance) in fork.instances.iter().enumerate() {
            let (first, second) = (fork.first_side[position], second_side[position]);
            let value = match &mut results {
                Some(results) => first.refill(results),
                None if self.is_zero_outside(first, fork.sides[0], instance) && self.is_zero(second) => first,
                None => self.select(fork.conditions[position], first, second),
            };
            self.remember(fork.id, instance, value);
        }
    }

    fn is_zero(&self, pack: Pack) -> bool {
        pack.parts().all(|part| self.builder.function().constant(part) == Some(0))
    }

    /// Whether `pack` is a masked load on this side, and so already zero on the other, as in `if inside { x } else 0`.
    fn is_zero_outside(&self, pack: Pack, side: ExprId, instance: Instance) -> bool {
        use crate::ir::Extent::Masked;
        matches!(self.tables[side], Expr::Load(buffer, _) if self.is_in_memory(buffer))
            && self.known(side, instance).is_none()
            && pack.parts().all(|part| {
                matches!(
                    self.builder.function()[part],
                    Inst::Load { extent: Masked(_), .. } | Inst::Gather { mask: Some(_), .. }
                )
            })
    }

    fn compute(&mut self, id: ExprId, group: &[Instance]) {
        let tables = self.tables;
        let results = match tables[id] {
            Expr::Unary(op, a) => self.unary(op, tables.dtype(a), &self.values(a, group)),
            Expr::Binary(BinaryOp::Div, a, b) if let Some(parts) = self.exact_reciprocal(a, b) => {
                self.values(a, group).into_iter().map(|x| self.times_parts(x, parts)).collect()
            }
            Expr::Binary(op, a, b) => self.binary(op, tables.dtype(a), &self.values(a, group), &self.values(b, group)),
            _ => {
                for &instance in group {
                    // A transposing load serves several instances at once.
                    if self.known(id, instance).is_none() {
                        let result = self.compute_one(id, instance);
                        self.remember(id, instance, result);
                    }
                }
                return;
            }
        };
        group.iter().zip(results).for_each(|(&instance, result)| self.remember(id, instance, result));
    }

    fn compute_one(&mut self, id: ExprId, instance: Instance) -> Pack {
        let tables = self.tables;
        match tables[id] {
            Expr::Constant(value) => self.constant(value),
            Expr::Index(ref index) => self.index_pack(index, instance, Lane::I64),
            Expr::NonNegative(ref index) => self.non_negative(index, instance),
            Expr::Load(buffer, ref indices) => self
                .load_transposed(id, buffer, indices, instance)
                .unwrap_or_else(|| self.read(buffer, indices, instance)),
            Expr::MulAdd(a, b, c) => {
                let operands = [a, b, c].map(|operand| self.value(operand, instance));
                self.zip(operands, |builder, [a, b, c]| builder.mul_add(a, b, c))
            }
            Expr::Cast(dtype, a) => match tables[a] {
                Expr::Index(ref index) if self.in_lanes(self.survey.facts[a].varies) && self.fits_i32(index) => {
                    let small = self.index_pack(index, instance, Lane::I32);
                    self.cast(DType::I32, dtype, small)
                }
                _ => self.cast(tables.dtype(a), dtype, self.value(a, instance)),
            },
            Expr::Bitcast(dtype, a) => self.bitcast(tables.dtype(a), dtype, self.value(a, instance)),
            Expr::Select(condition, a, b) => {
                self.select(self.value(condition, instance), self.value(a, instance), self.value(b, instance))
            }
            Expr::Checked(a, ref limit, fault) => {
                let limit = if self.is_non_negative(limit) { limit.clone() } else { limit.maximum(0) };
                let value = self.value(a, instance);
                // An index that has only just been widened is tested as it was, in half as many registers.
                let narrow = match tables[a] {
                    Expr::Cast(_, source) if tables.dtype(source) == DType::I32 && self.fits_i32(&limit) => {
                        self.known(source, instance)
                    }
                    _ => None,
                };
                let tested = narrow.unwrap_or(value);
                let limit = self.index_pack(&limit, instance, self.lane(tested));
                let outside = self.zip([limit, tested], |builder, [a, b]| builder.compare(Condition::LeUnsigned, a, b));
                self.raise(fault, outside, instance);
                value
            }
            Expr::NonZero(a, fault) => {
                let (value, zero) = (self.value(a, instance), self.constant(Scalar::of(tables.dtype(a), 0)));
                let is_zero = self.combine(BinaryOp::Eq, tables.dtype(a), value, zero);
                self.raise(fault, is_zero, instance);
                value
            }
            Expr::Unary(..) | Expr::Binary(..) | Expr::Branch(..) => unreachable!("these are computed by the group"),
        }
    }

    /// Ends the function if `condition` holds in any iteration that runs.
    fn raise(&mut self, fault: FaultId, condition: Pack, instance: Instance) {
        let failing = self.restrict(instance, condition);
        if let Some(failed) = self.any_running(failing) {
            let status = self.builder.integer(Type::I32, i64::from(fault.as_u32()) + 1);
            self.builder.return_if(failed, status);
        }
    }
}

/// The registers of `packs`, in order.
pub(super) fn registers<'p>(packs: impl IntoIterator<Item = &'p Pack>) -> Values {
    packs.into_iter().flat_map(|pack| pack.parts()).collect::<SmallVec<[Value; 4]>>()
}
