//! Making a nest that a user wrote safe to run: each index of a load is proved in range, or checked as it runs.

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::Int;
use tenlift_core::int::{Atom, IntParts, Operation};
use tenlift_core::limits::MAX_TENSOR_BYTES;

use super::Surroundings;
use crate::{Definition, Expr, ExprId, Fault, FaultId, Nest, OriginId, Stmt, Tables};

/// Checks at run time each index of a load in `nest` that cannot be proved in range. The nest has been verified,
/// its stores are in range, and the bounds of its loops read no data.
pub fn guard_loads(tables: &mut Tables, faults: &mut PrimaryMap<FaultId, Fault>, nest: &mut Nest) {
    let mut guard = Guard { tables, faults, origin: nest.origin };
    let around = nest.axes.iter().fold(Surroundings::default(), |around, axis| around.counting(axis.var, &axis.extent));
    match &mut nest.definition {
        Definition::Compute { value, .. } => guard.expression(value, &around),
        Definition::Reduce { over, value, .. } => {
            guard.expression(value, &over.iter().fold(around, |around, axis| around.counting(axis.var, &axis.extent)))
        }
        Definition::Opaque { body, .. } => guard.block(body, &around),
    }
}

struct Guard<'a> {
    tables: &'a mut Tables,
    faults: &'a mut PrimaryMap<FaultId, Fault>,
    origin: OriginId,
}

impl Guard<'_> {
    fn block(&mut self, block: &mut [Stmt], around: &Surroundings) {
        for stmt in block {
            if let Stmt::Store { value, .. } | Stmt::If { condition: value, .. } = stmt {
                self.expression(value, around);
            }
            let inner = if let Stmt::For(each) = stmt { around.inside(each) } else { around.clone() };
            stmt.blocks_mut().for_each(|block| self.block(block, &inner));
        }
    }

    fn expression(&mut self, root: &mut ExprId, around: &Surroundings) {
        let mut done: FxHashMap<ExprId, ExprId> = FxHashMap::default();
        for (id, mut known) in around.of_expressions(self.tables, &[*root]) {
            let tables = &*self.tables;
            let mut expr = tables[id].map(|operand| done[&operand], |index| tables.with_data(index, |id| done[&id]));
            if let Expr::Load(buffer, indices) = &mut expr {
                known.conditions.retain(|(_, condition)| magnitude(condition, around) < LARGEST);
                let (name, shape) = (tables[*buffer].name.clone(), tables[*buffer].shape.clone());
                for (axis, (index, size)) in indices.iter_mut().zip(shape).enumerate() {
                    if !(is_exact(index, around) && known.proves(index) && known.proves(&(&size - &*index - 1))) {
                        let message = format!("index out of range for axis {axis} of `{name}`, of size {size}");
                        *index = self.checked(index, size, message);
                    }
                }
            }
            done.insert(id, self.tables.intern(expr));
        }
        *root = done[root];
    }

    fn checked(&mut self, index: &Int, size: Int, message: String) -> Int {
        let value = match index.as_atom() {
            Some(&Atom::Data(number)) => ExprId::from_u32(number),
            _ => self.tables.intern(Expr::Index(index.clone())),
        };
        let fault = self.faults.push(Fault { origin: self.origin, message });
        self.tables.intern(Expr::Checked(value, size, fault)).as_index()
    }
}

/// Values below this leave room for a few more sums in an `i64`.
const LARGEST: f64 = (1u64 << 60) as f64;

/// Whether machine arithmetic gives `index` the value that a proof assumes. Sums and products may wrap on the way to
/// a result that is in range; the operands of anything else may not.
fn is_exact(index: &Int, around: &Surroundings) -> bool {
    let modest = |number: i64| number.unsigned_abs() <= MAX_TENSOR_BYTES;
    modest(index.offset())
        && index.terms().iter().all(|term| {
            modest(term.coefficient) && term.factors.iter().all(|atom| atom_magnitude(atom, around) < LARGEST)
        })
}

/// A bound on the absolute value of `int` and of every part of it. It is infinite where a divisor may be zero.
fn magnitude(int: &Int, around: &Surroundings) -> f64 {
    let terms = int.terms().iter().map(|term| {
        term.factors.iter().map(|atom| atom_magnitude(atom, around)).product::<f64>() * (term.coefficient as f64).abs()
    });
    terms.sum::<f64>() + (int.offset() as f64).abs()
}

fn atom_magnitude(atom: &Atom, around: &Surroundings) -> f64 {
    let larger = |a, b| magnitude(a, around).max(magnitude(b, around)).max(1.0);
    match atom {
        Atom::Symbol(_) => MAX_TENSOR_BYTES as f64,
        Atom::Var(var) => around
            .loops
            .iter()
            .find(|each| each.var == *var)
            .map_or(f64::INFINITY, |each| larger(&each.begin, &each.end)),
        Atom::Apply(Operation::Div | Operation::Mod, _, divisor) if divisor.as_constant() < Some(1) => f64::INFINITY,
        Atom::Apply(_, a, b) => larger(a, b),
        Atom::Data(_) => f64::INFINITY,
    }
}
