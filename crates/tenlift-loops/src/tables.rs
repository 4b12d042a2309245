//! The flat tables that statements refer into, and the walks over expressions. No walk recurses.

use std::ops::Index;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tenlift_core::int::{Atom, ToText, row_major_strides};
use tenlift_core::{DType, Int, IntParts, Scalar, Var};

use crate::{BinaryOp, Expr, ExprId};

/// A buffer in [`Tables`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u32);
entity_impl!(BufferId, "buffer");

/// An array in memory, or a local variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// The name in dumps. It need not be unique.
    pub name: String,
    pub dtype: DType,
    /// The sizes, in terms of symbols alone.
    pub shape: Vec<Int>,
    /// The distance in elements between neighbours on each axis. Those of an input may be zero or negative; any
    /// other buffer is dense, with its axes in some order.
    pub strides: Vec<Int>,
    /// For a local: that it is kept in registers. Its indices must be constant once loops are unrolled. A local
    /// with no axes is always kept so.
    pub in_registers: bool,
}

impl Buffer {
    /// A row-major buffer.
    pub fn new(name: impl Into<String>, dtype: DType, shape: Vec<Int>) -> Buffer {
        Buffer { name: name.into(), dtype, strides: row_major_strides(&shape), shape, in_registers: false }
    }

    /// The number of elements.
    pub fn elements(&self) -> Int {
        self.shape.iter().product()
    }

    /// The distance in elements from element zero to the one at `indices`.
    pub fn offset(&self, indices: &[Int]) -> Int {
        indices.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum()
    }
}

/// The expressions, buffers and loop variables of a program or a kernel.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub buffers: PrimaryMap<BufferId, Buffer>,
    exprs: PrimaryMap<ExprId, (Expr, DType)>,
    interned: FxHashMap<Expr, ExprId>,
    var_names: Vec<String>,
}

impl Index<ExprId> for Tables {
    type Output = Expr;
    fn index(&self, id: ExprId) -> &Expr {
        &self.exprs[id].0
    }
}

impl Index<BufferId> for Tables {
    type Output = Buffer;
    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id]
    }
}

impl Tables {
    /// A new loop variable. Its name need not be unique.
    pub fn var(&mut self, name: impl Into<String>) -> Var {
        self.var_names.push(name.into());
        Var(self.var_names.len() as u32 - 1)
    }

    /// The name that `var` was given.
    pub fn var_name(&self, var: Var) -> &str {
        &self.var_names[var.0 as usize]
    }

    /// Gives `var` another name.
    pub fn rename(&mut self, var: Var, name: String) {
        self.var_names[var.0 as usize] = name;
    }

    /// The text of an index for a message, with variables by their names.
    pub fn text(&self, index: &Int) -> String {
        index.to_text(&|atom| match atom {
            Atom::Var(var) => self.var_names.get(var.0 as usize).cloned().unwrap_or_else(|| "?".into()),
            Atom::Data(_) => "(data)".into(),
            _ => Int::from(atom.clone()).to_string(),
        })
    }

    /// The number of loop variables made so far.
    pub fn var_count(&self) -> usize {
        self.var_names.len()
    }

    /// The number of expressions made so far.
    pub fn expr_count(&self) -> usize {
        self.exprs.len()
    }

    /// The dtype of an expression's value.
    pub fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id].1
    }

    /// The id of a constant.
    pub fn constant(&mut self, value: impl Into<Scalar>) -> ExprId {
        self.intern(Expr::Constant(value.into()))
    }

    /// The id of a load.
    pub fn load(&mut self, buffer: BufferId, indices: impl IntoIterator<Item = Int>) -> ExprId {
        self.intern(Expr::Load(buffer, indices.into_iter().collect()))
    }

    /// The id of `expr`. Casts of constants and conditions that are constant are folded; arithmetic never is.
    pub fn intern(&mut self, expr: Expr) -> ExprId {
        if let Some(folded) = self.fold(&expr) {
            return folded;
        }
        if let Some(&id) = self.interned.get(&expr) {
            return id;
        }
        let dtype = match expr {
            Expr::Constant(value) => value.dtype(),
            Expr::Index(_) | Expr::Checked(..) => DType::I64,
            Expr::NonNegative(_) => DType::Bool,
            Expr::Binary(op, a, _) => op.gives(self.dtype(a)),
            Expr::Load(buffer, _) => self[buffer].dtype,
            Expr::Cast(dtype, _) | Expr::Bitcast(dtype, _) => dtype,
            Expr::Unary(_, a) | Expr::MulAdd(a, ..) | Expr::NonZero(a, _) => self.dtype(a),
            Expr::Select(_, a, _) | Expr::Branch(_, a, _) => self.dtype(a),
        };
        let id = self.exprs.push((expr.clone(), dtype));
        self.interned.insert(expr, id);
        id
    }

    /// The value of an expression that is a constant.
    pub fn as_constant(&self, id: ExprId) -> Option<Scalar> {
        if let Expr::Constant(value) = self[id] { Some(value) } else { None }
    }

    fn fold(&mut self, expr: &Expr) -> Option<ExprId> {
        let truth = |id| self.as_constant(id).filter(|value| value.dtype() == DType::Bool).map(Scalar::to::<bool>);
        match *expr {
            Expr::Index(ref index) => index.as_constant().map(|value| self.constant(value)),
            Expr::NonNegative(ref index) => index.as_constant().map(|value| self.constant(value >= 0)),
            Expr::Cast(dtype, a) | Expr::Bitcast(dtype, a) if self.dtype(a) == dtype => Some(a),
            Expr::Cast(dtype, a) => self.as_constant(a).map(|value| self.constant(value.cast(dtype))),
            Expr::Select(condition, a, b) | Expr::Branch(condition, a, b) => {
                truth(condition).map(|holds| if holds { a } else { b })
            }
            Expr::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                let (holds, constant, other) =
                    truth(a).map(|holds| (holds, a, b)).or(truth(b).map(|holds| (holds, b, a)))?;
                Some(if holds == (op == BinaryOp::And) { other } else { constant })
            }
            Expr::NonZero(a, _) => self.as_constant(a).filter(|value| value.bits() != 0).map(|_| a),
            _ => None,
        }
    }

    /// Every expression that `roots` use, once each, with operands before their users.
    pub fn reachable(&self, roots: impl IntoIterator<Item = ExprId>) -> Vec<ExprId> {
        let mut seen = FxHashSet::with_capacity_and_hasher(14, FxBuildHasher);
        let (mut order, mut stack) = (Vec::with_capacity(16), SmallVec::<[_; 16]>::new());
        for root in roots {
            stack.push((root, false));
            while let Some((id, expanded)) = stack.pop() {
                if expanded {
                    order.push(id);
                } else if seen.insert(id) {
                    stack.push((id, true));
                    stack.extend(self[id].operands().into_iter().rev().map(|operand| (operand, false)));
                }
            }
        }
        order
    }

    /// Whether the value of `id` can depend on `var`, other than through what is stored in a buffer.
    pub fn uses(&self, id: ExprId, var: Var) -> bool {
        self.reachable([id]).into_iter().any(|id| self[id].ints().iter().any(|int| int.uses(var)))
    }

    /// Whether `index` can depend on `var`, directly or through data.
    pub fn index_uses(&self, index: &Int, var: Var) -> bool {
        index.uses(var) || ExprId::all_in(index).into_iter().any(|id| self.uses(id, var))
    }

    /// `value`, which stands for an element at `indices`, such that it still raises the faults of those indices. It
    /// may not use them all, as when it is the same for every element.
    pub fn with_checks(&mut self, value: ExprId, indices: &[Int]) -> ExprId {
        indices.iter().flat_map(ExprId::all_in).fold(value, |value, index| {
            if self.reachable([value]).contains(&index) {
                return value;
            }
            let evaluated = self.intern(Expr::Binary(BinaryOp::Eq, index, index));
            self.intern(Expr::Select(evaluated, value, value))
        })
    }

    /// Rebuilds `root` from the leaves up. `int` rewrites each index, and `replace` may give a substitute for each
    /// expression once its operands and indices are rewritten.
    pub fn rewrite(
        &mut self,
        root: ExprId,
        int: &mut dyn FnMut(&Int) -> Int,
        replace: &mut dyn FnMut(&mut Tables, &Expr) -> Option<ExprId>,
    ) -> ExprId {
        let order = self.reachable([root]);
        let mut done: FxHashMap<ExprId, ExprId> = FxHashMap::with_capacity_and_hasher(order.len(), FxBuildHasher);
        for id in order {
            // Data is renamed first: what `int` brings in is not part of this expression, and must stay as it is.
            let expr = self[id].map(|operand| done[&operand], |index| int(&self.with_data(index, |id| done[&id])));
            let new = replace(self, &expr).unwrap_or_else(|| if expr == self[id] { id } else { self.intern(expr) });
            done.insert(id, new);
        }
        done[&root]
    }

    /// As [`Tables::rewrite`], for an index and the data in it.
    pub fn rewrite_index(
        &mut self,
        index: &Int,
        int: &mut dyn FnMut(&Int) -> Int,
        replace: &mut dyn FnMut(&mut Tables, &Expr) -> Option<ExprId>,
    ) -> Int {
        let done: FxHashMap<_, _> =
            ExprId::all_in(index).into_iter().map(|id| (id, self.rewrite(id, int, replace))).collect();
        int(&self.with_data(index, |id| done[&id]))
    }

    /// `index` with each piece of data replaced by `new`'s, which is written out where it is an index itself.
    pub fn with_data(&self, index: &Int, new: impl Fn(ExprId) -> ExprId) -> Int {
        if !index.any(&mut |atom| matches!(atom, Atom::Data(_))) {
            return index.clone();
        }
        index.substitute(&mut |atom| {
            let Atom::Data(number) = *atom else { return None };
            let id = new(ExprId::from_u32(number));
            Some(match &self[id] {
                Expr::Index(index) => index.clone(),
                Expr::Constant(value) => value.to::<i64>().into(),
                _ => id.as_index(),
            })
        })
    }
}
