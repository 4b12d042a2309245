//! How much work a block is, and how much less with one loop or another along the vector lanes.

use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{BinaryOp, BufferId, Expr, Indices, Loop, LoopKind, Stmt, Tables, UnaryOp};

use super::Scheduler;
use crate::estimate::Stride;
use crate::tuning::{DIVISION_COST, GATHERED_LANE_COST, MATH_COST, MAX_SHUFFLED_STRIDE, SHUFFLE_COST, TRANSPOSE_COST};

/// The arithmetic operations of a kernel that is not yet scheduled.
pub fn operations(tables: &Tables, block: &[Stmt]) -> Int {
    let weight = |expr: &Expr| match expr {
        Expr::Binary(BinaryOp::DotPairs | BinaryOp::DotHalves | BinaryOp::DotNormalHalves, ..) => 3,
        Expr::Binary(BinaryOp::DotQuads | BinaryOp::DotSmallQuads, ..) => 7,
        Expr::MulAdd(..) => 2,
        Expr::Unary(..) | Expr::Binary(..) => 1,
        _ => 0,
    };
    let of = |stmt: &Stmt| match stmt {
        Stmt::For(each) => {
            // Where the bounds of inner loops move with this one, its middle iteration stands for all.
            let inner = operations(tables, &each.body).with(each.var, &(&each.begin + each.extent() / 2));
            without_data(&(inner * each.extent()))
        }
        Stmt::If { then, .. } => operations(tables, then),
        Stmt::Store { value, reduce, .. } => {
            let own: i64 = tables.reachable([*value]).into_iter().map(|id| weight(&tables[id])).sum();
            (own + i64::from(reduce.is_some())).into()
        }
        _ => Int::ZERO,
    };
    block.iter().map(of).sum()
}

/// `count` with 0 for whatever is read from data.
fn without_data(count: &Int) -> Int {
    count.substitute(&mut |atom| matches!(atom, Atom::Data(_)).then_some(Int::ZERO))
}

/// The cost of a statement's own arithmetic, loads and store.
pub(super) fn own_cost(tables: &Tables, stmt: &Stmt) -> i64 {
    let weight = |expr: &Expr| match *expr {
        Expr::Constant(_) => 0,
        Expr::Load(_, ref indices) if indices.is_empty() => 0,
        Expr::Unary(op, _) if op.is_transcendental() => MATH_COST,
        Expr::Binary(BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Rem, ..) => 2 * MATH_COST,
        Expr::Unary(UnaryOp::Sqrt, _) | Expr::Binary(BinaryOp::Div, ..) => DIVISION_COST,
        _ => 1,
    };
    let stores = matches!(stmt, Stmt::Store { indices, reduce, .. } if !indices.is_empty() || reduce.is_some());
    i64::from(stores) + tables.reachable(stmt.exprs()).into_iter().map(|id| weight(&tables[id])).sum::<i64>()
}

/// The cost of `block` as it is written, each loop taken once.
pub(super) fn code_cost(tables: &Tables, block: &[Stmt]) -> i64 {
    Stmt::walk(block).map(|stmt| own_cost(tables, stmt)).sum()
}

impl Scheduler<'_> {
    /// The iterations of a loop in terms of symbols alone: a bound on them, or else their number in the first or the
    /// last iteration of the loops around it.
    pub(super) fn trips(&self, each: &Loop) -> Int {
        each.most_iterations().unwrap_or_else(|| {
            let [first, last] = [false, true].map(|is_last| self.at_end(&each.extent(), is_last));
            first.maximum(last)
        })
    }

    fn at_end(&self, value: &Int, is_last: bool) -> Int {
        without_data(value).substitute(&mut |atom| {
            let Atom::Var(var) = *atom else { return None };
            let end = self.ranges().of(var).map(|(first, last)| if is_last { last } else { first });
            Some(end.map_or(Int::ZERO, |end| self.at_end(end, is_last)))
        })
    }

    /// The iterations of a band.
    pub(super) fn iterations(&self, band: &[Var]) -> Int {
        band.iter().map(|&var| self.trips(self.get(var))).product()
    }

    /// The cost of running a scheduled loop.
    pub(super) fn loop_cost(&self, each: &Loop) -> Int {
        let lanes = if matches!(each.kind, LoopKind::Vector(_)) { self.lanes(&each.body) } else { 1 };
        self.trips(each).ceil_div(lanes) * self.run_cost(&each.body)
    }

    /// The cost of running a scheduled block.
    pub(super) fn run_cost(&self, block: &[Stmt]) -> Int {
        let of = |stmt: &Stmt| match stmt {
            Stmt::For(each) => self.loop_cost(each),
            Stmt::If { then, .. } => self.run_cost(then) + own_cost(self.tables(), stmt),
            _ => own_cost(self.tables(), stmt).into(),
        };
        block.iter().map(of).sum()
    }

    /// The lanes of a register for the widest values that `block` stores.
    pub(super) fn lanes(&self, block: &[Stmt]) -> i64 {
        let stored =
            Stmt::walk(block).filter_map(|s| if let Stmt::Store { buffer, .. } = s { Some(*buffer) } else { None });
        let widest = stored.map(|buffer| self.tables()[buffer].dtype).max_by_key(|dtype| dtype.size());
        self.target.lanes(widest.unwrap_or(DType::F32)) as i64
    }

    /// As [`Stride::of`], but an address that jumps at times, as a remainder does, counts as scattered.
    pub(super) fn stride(&self, buffer: BufferId, indices: &Indices, var: Var) -> Stride {
        let stride = Stride::of(self.tables(), buffer, indices, var);
        let plain = indices.iter().all(|index| index.linear_in(var).is_some());
        if plain || self.offset(buffer, indices).linear_in(var).is_some() { stride } else { Stride::Scattered }
    }

    /// The offset of an element, in which the digits of a flattened variable are together again.
    pub(super) fn offset(&self, buffer: BufferId, indices: &Indices) -> Int {
        let offset = self.tables()[buffer].offset(indices);
        if offset.any(&mut |atom| matches!(atom, Atom::Apply(..))) { self.ranges().simplify(&offset) } else { offset }
    }

    /// The cost of one register's worth of iterations of the loop over `var` around `block`. An access that is
    /// contiguous along one of `others` can be transposed in registers.
    pub(super) fn lockstep_cost(&self, block: &[Stmt], var: Var, others: &[Var]) -> f64 {
        let lanes = self.lanes(block) as f64;
        let of = |stmt: &Stmt| match stmt {
            Stmt::For(each) => self.hints.likely(&self.trips(each)) as f64 * self.lockstep_cost(&each.body, var, &[]),
            _ => {
                let shuffling = accesses(self.tables(), std::slice::from_ref(stmt)).map(|(buffer, indices, _)| {
                    match self.stride(buffer, indices, var) {
                        Stride::Invariant | Stride::Step(1) => 0.0,
                        Stride::Step(step @ ..=MAX_SHUFFLED_STRIDE) => SHUFFLE_COST * step as f64,
                        Stride::Step(_)
                            if others.iter().any(|&o| self.stride(buffer, indices, o) == Stride::Step(1)) =>
                        {
                            TRANSPOSE_COST
                        }
                        _ => GATHERED_LANE_COST * lanes,
                    }
                });
                own_cost(self.tables(), stmt) as f64 + shuffling.sum::<f64>()
            }
        };
        block.iter().map(of).sum()
    }
}
