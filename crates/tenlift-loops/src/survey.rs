//! Questions about statements that need no analysis of dependences.

use tenlift_core::Int;
use tenlift_core::int::{Atom, IntParts, Operation};

use crate::{BinaryOp, BufferId, Expr, ExprId, Indices, Loop, ReduceOp, Stmt, Tables};

/// `total += left * right`, in the loops that lead to it.
pub struct SumOfProducts<'a> {
    /// Outermost first.
    pub loops: Vec<&'a Loop>,
    /// An operation that [is a product](BinaryOp::is_product).
    pub multiply: BinaryOp,
    pub factors: [ExprId; 2],
}

impl Stmt {
    /// The loop, if this is one.
    pub fn as_loop(&self) -> Option<&Loop> {
        if let Stmt::For(each) = self { Some(each) } else { None }
    }

    /// The local, if this declares one.
    pub fn declared(&self) -> Option<BufferId> {
        if let Stmt::Declare(local) = self { Some(*local) } else { None }
    }

    /// The buffers that this statement itself writes.
    pub fn writes(&self) -> Vec<BufferId> {
        match self {
            Stmt::Store { buffer, .. } => vec![*buffer],
            Stmt::Call { outputs, .. } => outputs.clone(),
            _ => Vec::new(),
        }
    }

    /// Every loop of `block` at any depth, in the order in which they are written.
    pub fn loops(block: &[Stmt]) -> impl Iterator<Item = &Loop> {
        Stmt::walk(block).filter_map(Stmt::as_loop)
    }

    /// The loops of `block` that are in no other of its loops.
    pub fn outermost_loops(block: &[Stmt]) -> impl Iterator<Item = &Loop> {
        let mut stack: Vec<&Stmt> = block.iter().rev().collect();
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Stmt::For(each) => return Some(each),
                    other => stack.extend(other.children().rev()),
                }
            }
        })
    }

    /// The first statement of `block` that passes `test`, and then each statement around it, from the inside out.
    pub fn path_to<'a>(
        block: impl IntoIterator<Item = &'a Stmt>,
        test: &dyn Fn(&Stmt) -> bool,
    ) -> Option<Vec<&'a Stmt>> {
        block.into_iter().find_map(|stmt| {
            let mut path = if test(stmt) { Vec::new() } else { Stmt::path_to(stmt.children(), test)? };
            path.push(stmt);
            Some(path)
        })
    }

    /// The elements that `block` reduces into, of buffers that are declared outside it.
    pub fn totals(block: &[Stmt]) -> Vec<(BufferId, Indices, ReduceOp)> {
        let (mut declared, mut totals) = (Vec::new(), Vec::new());
        for stmt in Stmt::walk(block) {
            declared.extend(stmt.declared());
            if let Stmt::Store { buffer, indices, reduce: Some(op), .. } = stmt {
                let total = (*buffer, indices.clone(), *op);
                totals.extend((!declared.contains(buffer) && !totals.contains(&total)).then_some(total));
            }
        }
        totals
    }

    /// The one reducing store to `total` in the loop `outer`, if it adds a product and is under no condition.
    pub fn sum_of_products<'a>(tables: &Tables, outer: &'a Loop, total: BufferId) -> Option<SumOfProducts<'a>> {
        let reduces = |stmt: &Stmt| matches!(stmt, Stmt::Store { buffer, reduce: Some(_), .. } if *buffer == total);
        let path = Stmt::path_to(&outer.body, &reduces)
            .filter(|_| Stmt::walk(&outer.body).filter(|it| reduces(it)).count() == 1)?;
        let Stmt::Store { reduce: Some(ReduceOp::Add), value, .. } = path[0] else { return None };
        let Expr::Binary(multiply, left, right) = tables[*value] else { return None };
        if !multiply.is_product() {
            return None;
        }
        let loops = [Some(outer)]
            .into_iter()
            .chain(path[1..].iter().rev().map(|stmt| stmt.as_loop()))
            .collect::<Option<_>>()?;
        Some(SumOfProducts { loops, multiply, factors: [left, right] })
    }
}

impl Loop {
    /// Whether a bound is read from data.
    pub fn reads_data(&self) -> bool {
        self.begin.reads_data() || self.end.reads_data()
    }

    /// A bound on the iterations in terms of symbols alone, if one is evident, as it is after any split.
    pub fn most_iterations(&self) -> Option<Int> {
        upper_bound(&self.extent())
    }
}

fn upper_bound(value: &Int) -> Option<Int> {
    if let Some(Atom::Apply(Operation::Min, a, b)) = value.as_atom() {
        // A constant is preferred, since it gives a buffer of that size constant strides.
        return [a, b].into_iter().filter_map(upper_bound).min_by_key(|bound| (bound.terms().len(), bound.offset()));
    }
    if value.is_size() {
        return Some(value.clone());
    }
    let bounds = value.terms().iter().map(|term| {
        let bound = match (&term.factors[..], term.coefficient > 0) {
            ([Atom::Apply(Operation::Div, a, divisor)], true) => upper_bound(a)? / divisor.as_constant()?,
            ([atom @ Atom::Apply(Operation::Min, ..)], true) => upper_bound(&atom.clone().into())?,
            ([atom @ Atom::Apply(Operation::Max, ..)], false) => lower_bound(&atom.clone().into())?.into(),
            _ => return None,
        };
        Some(bound * term.coefficient)
    });
    Some(bounds.sum::<Option<Int>>()? + value.offset())
}

fn lower_bound(value: &Int) -> Option<i64> {
    match value.as_atom() {
        Some(Atom::Apply(Operation::Max, a, b)) => lower_bound(a).max(lower_bound(b)),
        _ => value.as_constant(),
    }
}
