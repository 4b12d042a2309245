//! Works out what each expression depends on and how each loop is to run, once, before any code is written.
//! ```text
//! vector(16) j in 0..100:    ->  j: 2 registers to a block, and 4 iterations left over
//!   sum += x[j] * scale[i]          `scale[i]` is loaded ahead of it, and `sum` is kept in vectors while it runs
//! ```

use std::collections::BTreeSet;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::{DType, Int, IntParts, Result, Symbol, Target, Var, ensure};
use tenlift_loops::indices::accesses;
use tenlift_loops::{BinaryOp, BufferId, Expr, ExprId, Indices, Kernel, Loop, LoopKind, ReduceOp, Stmt, UnaryOp};

use super::level_bits;

/// The lockstep loops that an instance's key has room for. Deeper ones run serially.
const MAX_LEVELS: usize = 8;
/// The most copies of a body in one block of a loop.
const MAX_COPIES: usize = 64;
/// Roughly the most instructions that a loop is unrolled or interleaved to.
const MAX_WEIGHT: usize = 20_000;
/// The instructions that a math function takes, roughly.
const MATH_WEIGHT: usize = 20;
/// A body of more instructions than this hides the cost of masks, so one masked loop serves as its whole tail.
const HEAVY_WEIGHT: usize = 120;

/// What is known of an expression.
#[derive(Clone, Default)]
pub(super) struct ExprFacts {
    /// The parts of an instance's key that its value can depend on.
    pub varies: u64,
    /// The [`buffer_bit`]s of what it reads that is also written.
    pub reads: u64,
    /// The length of its longest chain of instructions, roughly.
    pub height: u32,
    /// Whether a math function, a root or a division is part of it.
    pub costly: bool,
    /// Whether a branch is part of it.
    pub branches: bool,
    /// Whether one side of a branch uses it, and so does something else.
    pub contested: bool,
    /// Its operands, the tallest first, which is the order that needs the fewest registers.
    pub operands: SmallVec<[ExprId; 4]>,
}

/// How a loop runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LoopMode {
    InOrder,
    Parallel,
    Interleaved,
    /// With this many iterations in each instance.
    Vector(usize),
}

/// The reducing stores of a `Vector` loop to one element, which all of its lanes share.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reduction<'k> {
    pub vector: Var,
    pub buffer: BufferId,
    pub indices: &'k Indices,
    pub op: ReduceOp,
}

/// What is decided about a loop.
pub(super) struct LoopPlan<'k> {
    pub mode: LoopMode,
    /// The copies of the body in a full block.
    pub copies: usize,
    /// Whether its remainder is better served by little code than by fast code.
    pub heavy: bool,
    /// Whether a reducing store is anywhere in it.
    pub reduces: bool,
    /// Whether an iteration may run twice, so that a last block can overlap the one before and needs no mask.
    pub repeatable: bool,
    /// Whether it certainly runs.
    pub runs: bool,
    /// Whether it certainly has no more iterations than one block.
    pub short: bool,
    /// The numbers of iterations that full blocks can leave, if they are known.
    pub remainders: Option<BTreeSet<i64>>,
    pub writes: BTreeSet<BufferId>,
    /// What every iteration computes alike from memory, and so is computed ahead of the loop.
    pub invariants: Vec<ExprId>,
    /// The reductions whose partial results stay in registers for the length of this loop.
    pub reductions: Vec<Reduction<'k>>,
}

impl LoopPlan<'_> {
    /// The iterations in one copy of the body.
    pub fn lanes(&self) -> usize {
        if let LoopMode::Vector(lanes) = self.mode { lanes } else { 1 }
    }
}

/// A kernel with its analyses.
pub(super) struct Survey<'k> {
    pub kernel: &'k Kernel,
    pub target: &'k Target,
    pub sizes: Vec<Symbol>,
    pub ranges: Ranges,
    pub facts: SecondaryMap<ExprId, ExprFacts>,
    pub plans: FxHashMap<Var, LoopPlan<'k>>,
    pub written: BTreeSet<BufferId>,
    /// The loads of buffers that are also written.
    pub reloads: FxHashMap<(BufferId, &'k Indices), ExprId>,
    var_levels: FxHashMap<Var, u64>,
    /// The lockstep loops around the declaration of each local.
    local_levels: SecondaryMap<BufferId, u64>,
    /// The innermost loop around the declaration of each local.
    declared_in: FxHashMap<BufferId, Var>,
}

/// Stands for a buffer in a set. If two share a bit, a store to one makes the other be loaded again, which is harmless.
pub(super) fn buffer_bit(buffer: BufferId) -> u64 {
    1 << (buffer.as_u32() % 64)
}

/// The buffers that `block` stores to.
pub(super) fn writes<'s>(block: impl IntoIterator<Item = &'s Stmt>) -> BTreeSet<BufferId> {
    let all = block.into_iter().flat_map(|stmt| Stmt::walk(std::slice::from_ref(stmt)));
    all.flat_map(|stmt| stmt.writes().into_iter().chain(stmt.declared())).collect()
}

/// Whether there is a loop anywhere in `block`.
pub(super) fn holds_loops(block: &[Stmt]) -> bool {
    Stmt::walk(block).any(|stmt| matches!(stmt, Stmt::For(_)))
}

/// For each buffer that a block does nothing with but reduce into, the one way in which it does.
type Reduced = FxHashMap<BufferId, Option<ReduceOp>>;

/// A reducing store that is being moved outwards, to find the outermost loop that can keep its partial results.
struct Candidate<'k> {
    buffer: BufferId,
    indices: &'k Indices,
    op: ReduceOp,
    /// Whether every iteration of the loops passed so far makes the store.
    certain: bool,
    /// Its `Vector` loop and the loop that holds it so far, once it has passed the former.
    placed: Option<(Var, Var)>,
}

impl<'k> Survey<'k> {
    pub fn new(kernel: &'k Kernel, target: &'k Target) -> Result<Self> {
        let mut survey = Survey {
            kernel,
            target,
            sizes: kernel.sizes(),
            ranges: Ranges::default(),
            facts: SecondaryMap::new(),
            plans: FxHashMap::default(),
            written: writes(&kernel.body),
            reloads: FxHashMap::default(),
            var_levels: FxHashMap::default(),
            local_levels: SecondaryMap::new(),
            declared_in: FxHashMap::default(),
        };
        survey.assign_levels(&kernel.body, 0, None)?;
        let exprs = kernel.tables.reachable(Stmt::walk(&kernel.body).flat_map(Stmt::exprs));
        for &id in &exprs {
            survey.facts[id] = survey.find_facts(id);
            if let Expr::Load(buffer, indices) = &kernel.tables[id]
                && survey.written.contains(buffer)
            {
                survey.reloads.insert((*buffer, indices), id);
            }
        }
        survey.find_contested(&exprs);
        survey.plan_block(&kernel.body, &mut Vec::new());
        Ok(survey)
    }

    /// The parts of an instance's key that `index` can depend on.
    pub fn varies(&self, index: &Int) -> u64 {
        let mut varies = 0;
        index.visit(|atom| match atom {
            Atom::Var(var) => varies |= self.var_levels.get(var).copied().unwrap_or(0),
            Atom::Data(number) => varies |= self.facts[ExprId::from_u32(*number)].varies,
            Atom::Symbol(_) | Atom::Apply(..) => {}
        });
        varies
    }

    fn assign_levels(&mut self, block: &[Stmt], level: usize, around: Option<Var>) -> Result<()> {
        for stmt in block {
            match stmt {
                Stmt::For(each) => {
                    let lockstep = matches!(each.kind, LoopKind::Vector(_) | LoopKind::Interleaved(_));
                    let bits = if lockstep && level < MAX_LEVELS { level_bits(level) } else { 0 };
                    ensure!(self.var_levels.insert(each.var, bits).is_none(), Internal, "two loops have one variable");
                    // A bound that is read from data may change while the loop runs, and so proves nothing.
                    if stmt.exprs().is_empty() {
                        self.ranges.declare(each.var, &each.begin, &each.end);
                    }
                    self.assign_levels(&each.body, level + usize::from(bits != 0), Some(each.var))?;
                }
                Stmt::If { then, otherwise, .. } => {
                    self.assign_levels(then, level, around)?;
                    self.assign_levels(otherwise, level, around)?;
                }
                Stmt::Declare(buffer) => {
                    self.local_levels[*buffer] = (0..level).map(level_bits).sum();
                    self.declared_in.extend(around.map(|var| (*buffer, var)));
                }
                Stmt::Store { .. } | Stmt::Prefetch(..) | Stmt::Call { .. } => {}
            }
        }
        Ok(())
    }

    fn find_facts(&self, id: ExprId) -> ExprFacts {
        let expr = &self.kernel.tables[id];
        let mut facts = ExprFacts { operands: expr.operands(), ..ExprFacts::default() };
        facts.operands.sort_by_key(|&operand| std::cmp::Reverse(self.facts[operand].height));
        for operand in facts.operands.iter().map(|&operand| &self.facts[operand]) {
            facts.varies |= operand.varies;
            facts.reads |= operand.reads;
            facts.height = facts.height.max(operand.height);
            facts.costly |= operand.costly;
            facts.branches |= operand.branches;
        }
        facts.height = facts.height.saturating_add(weight(expr) as u32);
        facts.costly |= weight(expr) > 1;
        facts.branches |= matches!(expr, Expr::Branch(..));
        facts.varies |= expr.ints().iter().fold(0, |varies, index| varies | self.varies(index));
        if let Expr::Load(buffer, _) = *expr {
            facts.varies |= self.local_levels[buffer];
            facts.reads |= if self.written.contains(&buffer) { buffer_bit(buffer) } else { 0 };
        }
        facts
    }

    /// `exprs` have operands before their users.
    fn find_contested(&mut self, exprs: &[ExprId]) {
        let tables = &self.kernel.tables;
        let mut uses: SecondaryMap<ExprId, (u32, bool)> = SecondaryMap::new();
        for &id in exprs.iter().rev() {
            let (count, guarded) = uses[id];
            self.facts[id].contested = guarded && count > 1 && !matches!(tables[id], Expr::Constant(_));
            for &operand in &self.facts[id].operands {
                let side = matches!(tables[id], Expr::Branch(_, a, b) if operand == a || operand == b);
                uses[operand] = (uses[operand].0 + 1, uses[operand].1 || guarded || side);
            }
        }
    }

    /// Plans the loops of `block`, and returns roughly how many instructions it comes to.
    fn plan_block(&mut self, block: &'k [Stmt], candidates: &mut Vec<Candidate<'k>>) -> usize {
        let tables = &self.kernel.tables;
        let exprs = tables.reachable(block.iter().flat_map(Stmt::exprs));
        let mut total = block.len() + exprs.into_iter().map(|id| weight(&tables[id])).sum::<usize>();
        for stmt in block {
            let first = candidates.len();
            match stmt {
                Stmt::For(each) => {
                    let mut inner = Vec::new();
                    let body = self.plan_block(&each.body, &mut inner);
                    total = total.saturating_add(self.plan_loop(each, body));
                    if !inner.is_empty() {
                        let reduced = self.only_reduced(&each.body);
                        candidates.extend(inner.into_iter().filter_map(|inner| self.carry_out(inner, each, &reduced)));
                    }
                }
                Stmt::If { then, otherwise, .. } => {
                    total = total.saturating_add(self.plan_block(then, candidates));
                    total = total.saturating_add(self.plan_block(otherwise, candidates));
                    candidates[first..].iter_mut().for_each(|candidate| candidate.certain = false);
                }
                &Stmt::Store { buffer, ref indices, reduce: Some(op), .. } if !indices.iter().any(Int::reads_data) => {
                    candidates.push(Candidate { buffer, indices, op, certain: true, placed: None });
                }
                _ => {}
            }
        }
        total
    }

    fn plan_loop(&mut self, each: &'k Loop, body: usize) -> usize {
        let extent = self.ranges.simplify(&each.extent());
        let lockstep = self.var_levels[&each.var] != 0;
        let (mode, count) = match each.kind {
            LoopKind::Parallel { ref grain } if !self.ranges.at_most(&extent, &grain.maximum(1)) => {
                (LoopMode::Parallel, 1)
            }
            LoopKind::Unrolled(count) => (LoopMode::InOrder, count as usize),
            LoopKind::Interleaved(count) if lockstep => (LoopMode::Interleaved, count as usize),
            LoopKind::Vector(count) if lockstep => (LoopMode::Vector(self.lanes(each, count as usize)), count as usize),
            _ => (LoopMode::InOrder, 1),
        };
        let lanes = if let LoopMode::Vector(lanes) = mode { lanes } else { 1 };
        let count = extent.as_constant().map_or(count, |extent| count.min(extent.max(0) as usize));
        let copies = count.div_ceil(lanes).min(MAX_COPIES).min(MAX_WEIGHT / body.max(1) / 2).max(1);
        let block = (copies * lanes) as i64;
        let remainders = remainders(&extent, block, 4);
        let tail = match remainders.as_ref().map(|all| all.last().copied().unwrap_or(0) as usize) {
            _ if extent.as_constant().is_some_and(|extent| extent <= block) => 0,
            Some(most) => most.div_ceil(lanes),
            None if mode == LoopMode::Interleaved => copies,
            None => 1,
        };
        let (writes, holds_loops) = (writes(&each.body), holds_loops(&each.body));
        let reduces = Stmt::walk(&each.body).any(|stmt| matches!(stmt, Stmt::Store { reduce: Some(_), .. }));
        let plan = LoopPlan {
            mode,
            copies,
            heavy: holds_loops || body > HEAVY_WEIGHT,
            reduces,
            repeatable: lockstep && !reduces && self.is_repeatable(each, &writes),
            runs: self.ranges.at_most(&Int::ONE, &extent),
            short: block > 1 && self.ranges.at_most(&extent, &block.into()),
            remainders,
            invariants: self.invariants(each, &writes, holds_loops),
            writes,
            reductions: Vec::new(),
        };
        self.plans.insert(each.var, plan);
        body.saturating_mul(copies + tail)
    }

    /// The iterations in one instance of a `Vector` loop. With 32-bit lanes, a 64-bit value takes two registers; with
    /// 64-bit lanes, a 32-bit value takes half of one.
    fn lanes(&self, each: &Loop, count: usize) -> usize {
        let tables = &self.kernel.tables;
        let (narrow, level) = (self.target.lanes(DType::F32), self.var_levels[&each.var]);
        let loaded = tables.reachable(Stmt::walk(&each.body).flat_map(Stmt::exprs)).into_iter();
        let loaded = loaded.filter(|&id| matches!(tables[id], Expr::Load(..)) && self.facts[id].varies & level != 0);
        let stored = Stmt::walk(&each.body).flat_map(Stmt::writes).map(|buffer| tables[buffer].dtype);
        let dtypes: Vec<DType> = loaded.map(|id| tables.dtype(id)).chain(stored).collect();
        let has = |wide: bool| dtypes.iter().any(|dtype| (dtype.size() == 8) == wide);
        if has(true) && (!has(false) || !count.is_multiple_of(narrow)) { narrow / 2 } else { narrow }
    }

    /// Whether an iteration may run twice, and a block may start anywhere. It must read nothing that the loop writes.
    /// An index such as `j / 2`, or an outer array in registers, needs blocks to start at whole registers.
    fn is_repeatable(&self, each: &Loop, writes: &BTreeSet<BufferId>) -> bool {
        let tables = &self.kernel.tables;
        let is_own = |buffer| self.local_levels[buffer] & self.var_levels[&each.var] != 0;
        let divided =
            |atom: &Atom| matches!(atom, Atom::Apply(Operation::Div | Operation::Mod, a, _) if a.uses(each.var));
        accesses(tables, &each.body).all(|(buffer, indices, stores)| {
            (is_own(buffer) || !tables[buffer].in_registers && (stores || !writes.contains(&buffer)))
                && !indices.iter().any(|index| index.any(&mut |atom| divided(atom)))
        })
    }

    /// The largest expressions that the statements directly in a loop always evaluate, and always to one value.
    /// The builder moves arithmetic by itself, but cannot know that a load or a check is safe to move.
    fn invariants(&self, each: &Loop, writes: &BTreeSet<BufferId>, holds_loops: bool) -> Vec<ExprId> {
        let tables = &self.kernel.tables;
        let mut stack: Vec<ExprId> = each.body.iter().flat_map(Stmt::exprs).collect();
        let (mut changing, mut reading) = (FxHashSet::default(), FxHashSet::default());
        for id in tables.reachable(stack.iter().copied()) {
            let (expr, operands) = (&tables[id], &self.facts[id].operands);
            if matches!(expr, Expr::Load(buffer, _) if writes.contains(buffer))
                || expr.ints().iter().any(|index| index.uses(each.var))
                || operands.iter().any(|operand| changing.contains(operand))
            {
                changing.insert(id);
            } else if matches!(expr, Expr::Load(..) | Expr::Checked(..) | Expr::NonZero(..))
                || operands.iter().any(|operand| reading.contains(operand))
            {
                reading.insert(id);
            }
        }
        let (mut seen, mut invariants) = (FxHashSet::default(), Vec::new());
        while let Some(id) = stack.pop() {
            match tables[id] {
                _ if !seen.insert(id) => {}
                // Moving a plain load out is not worth the register that it would take from an inner loop.
                _ if !changing.contains(&id) => {
                    invariants.extend((reading.contains(&id) && (!holds_loops || self.facts[id].costly)).then_some(id))
                }
                Expr::Branch(condition, ..) => stack.push(condition),
                _ => stack.extend(&self.facts[id].operands),
            }
        }
        invariants
    }

    /// Takes a reduction out through one more loop, and returns it if it may go further.
    fn carry_out(&mut self, mut candidate: Candidate<'k>, each: &'k Loop, reduced: &Reduced) -> Option<Candidate<'k>> {
        let Candidate { buffer, indices, op, .. } = candidate;
        if self.declared_in.get(&buffer) == Some(&each.var) || indices.iter().any(|index| index.uses(each.var)) {
            return None;
        }
        // The result is stored after the loop even if no store ran. That is safe for a variable, but not for an array.
        let variable = indices.is_empty() && !self.kernel.parameters.contains(&buffer);
        let plan = &self.plans[&each.var];
        let vector = match (candidate.placed, plan.mode) {
            (None, LoopMode::Vector(_)) if candidate.certain || variable => each.var,
            (None, LoopMode::Vector(_)) => return None,
            (None, _) => return Some(Candidate { certain: candidate.certain && plan.runs, ..candidate }),
            (Some((vector, _)), LoopMode::InOrder) if variable && reduced.get(&buffer) == Some(&Some(op)) => vector,
            (Some(_), _) => return None,
        };
        let reduction = Reduction { vector, buffer, indices, op };
        if let Some((_, inner)) = candidate.placed.replace((vector, each.var)) {
            self.plans.get_mut(&inner)?.reductions.retain(|other| *other != reduction);
        }
        let reductions = &mut self.plans.get_mut(&each.var)?.reductions;
        if !reductions.contains(&reduction) {
            reductions.push(reduction);
        }
        Some(candidate)
    }

    fn only_reduced(&self, block: &[Stmt]) -> Reduced {
        let (tables, mut reduced) = (&self.kernel.tables, Reduced::default());
        for stmt in Stmt::walk(block) {
            match *stmt {
                Stmt::Store { buffer, reduce, .. } => {
                    let op = reduced.entry(buffer).or_insert(reduce);
                    *op = op.filter(|_| *op == reduce);
                }
                Stmt::For(Loop { kind: LoopKind::Parallel { .. }, .. }) | Stmt::Call { .. } => {
                    return Reduced::default();
                }
                _ => {}
            }
        }
        for (buffer, ..) in accesses(tables, block).filter(|&(.., stores)| !stores) {
            reduced.remove(&buffer);
        }
        reduced
    }
}

/// Roughly the instructions that `expr` itself takes.
fn weight(expr: &Expr) -> usize {
    match expr {
        Expr::Constant(_) => 0,
        Expr::Unary(op, _) if op.is_transcendental() => MATH_WEIGHT,
        Expr::Binary(BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Rem, ..) => MATH_WEIGHT,
        Expr::Unary(UnaryOp::Sqrt, _) | Expr::Binary(BinaryOp::Div, ..) => 3,
        _ => 1,
    }
}

/// The values other than zero that `extent % block` can take, trying both operands of up to `depth` minima or maxima.
fn remainders(extent: &Int, block: i64, depth: usize) -> Option<BTreeSet<i64>> {
    let Some(term) = extent.terms().iter().find(|term| term.coefficient % block != 0) else {
        return Some([extent.offset().rem_euclid(block)].into_iter().filter(|&rest| rest != 0).collect());
    };
    let [Atom::Apply(Operation::Min | Operation::Max, a, b)] = &term.factors[..] else { return None };
    let rest = extent - term.clone();
    let mut all = remainders(&(&rest + a * term.coefficient), block, depth.checked_sub(1)?)?;
    all.extend(remainders(&(&rest + b * term.coefficient), block, depth - 1)?);
    Some(all)
}
