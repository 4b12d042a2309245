//! The text of expressions. One that is used twice or is long gets a `let`, so text is linear in the size of the DAG.
//! A `let` only names its expression: one that is used inside an `if` expression is evaluated there.

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, ToText};
use tenlift_core::{DType, Int, IntParts};

use super::Printer;
use crate::{BinaryOp, BufferId, Expr, ExprId, Tables, UnaryOp};

/// An operand with more characters than this gets a line of its own.
const LONGEST_OPERAND: usize = 72;

/// How tightly the outermost operator of a text binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Loose,
    Bitwise,
    Sum,
    Product,
    Prefix,
    Atom,
}

/// The texts of the expressions of one statement.
#[derive(Default)]
pub(super) struct Texts(FxHashMap<ExprId, (String, Binding)>);

impl Texts {
    pub(super) fn of(&self, id: ExprId) -> &str {
        self.0.get(&id).map_or("?", |(text, _)| text)
    }

    fn operand(&self, id: ExprId, least: Binding) -> String {
        match self.0.get(&id) {
            Some((text, binding)) if *binding < least => format!("({text})"),
            _ => self.of(id).into(),
        }
    }
}

impl Printer {
    /// The texts of `roots`, once the `let` lines that they need are written.
    pub(super) fn expressions(&mut self, tables: &Tables, roots: &[ExprId]) -> Texts {
        let order = tables.reachable(roots.iter().copied());
        // How often each is used, and whether by another expression.
        let mut uses: FxHashMap<ExprId, (usize, bool)> = FxHashMap::default();
        let operands = order.iter().flat_map(|&id| tables[id].operands()).map(|id| (id, true));
        for (id, is_operand) in roots.iter().map(|&id| (id, false)).chain(operands) {
            let entry = uses.entry(id).or_default();
            *entry = (entry.0 + 1, is_operand);
        }
        let mut texts = Texts::default();
        for id in order {
            let (mut text, mut binding) = self.expression(tables, &texts, id);
            let is_leaf = tables[id].operands().is_empty() && text.len() <= LONGEST_OPERAND / 6;
            let (count, is_operand) = uses[&id];
            if (count > 1 && !is_leaf) || (is_operand && text.len() > LONGEST_OPERAND) {
                self.temporaries += 1;
                let name = self.names.temporary(&format!("t{}", self.temporaries));
                self.line(format!("let {name} = {text}"));
                (text, binding) = (name, Binding::Atom);
            }
            texts.0.insert(id, (text, binding));
        }
        texts
    }

    fn expression(&mut self, tables: &Tables, texts: &Texts, id: ExprId) -> (String, Binding) {
        let call = |name: &str, operands: &[ExprId]| {
            let operands: Vec<_> = operands.iter().map(|&operand| texts.of(operand)).collect();
            (format!("{name}({})", operands.join(", ")), Binding::Atom)
        };
        match tables[id] {
            Expr::Constant(value) => {
                let text = value.to_string();
                let binding = if text.starts_with('-') { Binding::Prefix } else { Binding::Atom };
                (text, binding)
            }
            Expr::Index(ref index) => {
                let is_name = index.as_var().is_some() || index.as_symbol().is_some();
                (self.index(tables, texts, index), if is_name { Binding::Atom } else { Binding::Loose })
            }
            Expr::NonNegative(ref index) => (self.inequality(tables, texts, index), Binding::Loose),
            Expr::Load(buffer, ref indices) => (self.element(tables, texts, buffer, indices), Binding::Atom),
            Expr::Unary(UnaryOp::Neg, a) => (format!("-{}", texts.operand(a, Binding::Atom)), Binding::Prefix),
            Expr::Unary(UnaryOp::Not, a) => (format!("!{}", texts.operand(a, Binding::Atom)), Binding::Prefix),
            Expr::Unary(op, a) => call(op.name(), &[a]),
            Expr::Binary(op, a, b) => {
                use Binding::*;
                let (sign, own, left, right) = match op {
                    BinaryOp::Add => ("+", Sum, Sum, Product),
                    BinaryOp::Sub => ("-", Sum, Sum, Product),
                    BinaryOp::Mul => ("*", Product, Product, Prefix),
                    BinaryOp::Div => ("/", Product, Product, Prefix),
                    BinaryOp::And => ("&", Bitwise, Prefix, Prefix),
                    BinaryOp::Or => ("|", Bitwise, Prefix, Prefix),
                    BinaryOp::Xor => ("^", Bitwise, Prefix, Prefix),
                    BinaryOp::Shl => ("<<", Bitwise, Prefix, Prefix),
                    BinaryOp::Shr => (">>", Bitwise, Prefix, Prefix),
                    BinaryOp::Eq => ("==", Loose, Sum, Sum),
                    BinaryOp::Ne => ("!=", Loose, Sum, Sum),
                    BinaryOp::Lt => ("<", Loose, Sum, Sum),
                    BinaryOp::Le => ("<=", Loose, Sum, Sum),
                    _ => return call(op.name(), &[a, b]),
                };
                let chained = op == BinaryOp::And
                    && tables.dtype(a) == DType::Bool
                    && matches!(tables[a], Expr::Binary(BinaryOp::And, ..));
                let left = if chained { Bitwise } else { left };
                (format!("{} {sign} {}", texts.operand(a, left), texts.operand(b, right)), own)
            }
            Expr::MulAdd(a, b, c) => call("mul_add", &[a, b, c]),
            Expr::Cast(dtype, a) => call(dtype.name(), &[a]),
            Expr::Bitcast(dtype, a) => call(&format!("bitcast_{dtype}"), &[a]),
            Expr::Select(a, b, c) => call("select", &[a, b, c]),
            Expr::Branch(a, b, c) => {
                (format!("if {} {{ {} }} else {{ {} }}", texts.of(a), texts.of(b), texts.of(c)), Binding::Loose)
            }
            Expr::Checked(a, ref limit, _) => {
                (format!("checked({}, {})", texts.of(a), self.index(tables, texts, limit)), Binding::Atom)
            }
            Expr::NonZero(a, _) => call("non_zero", &[a]),
        }
    }

    /// `index >= 0`, with what is subtracted moved to the other side.
    fn inequality(&mut self, tables: &Tables, texts: &Texts, index: &Int) -> String {
        let added = Int::from_terms(index.terms().iter().filter(|term| term.coefficient > 0).cloned(), 0);
        let subtracted = &added + index.offset() - index;
        let (left, sign, right) = if subtracted.is(0) {
            (added, ">=", Int::ZERO - index.offset())
        } else {
            (subtracted, "<", added + index.offset() + 1)
        };
        format!("{} {sign} {}", self.index(tables, texts, &left), self.index(tables, texts, &right))
    }

    pub(super) fn index(&mut self, tables: &Tables, texts: &Texts, index: &Int) -> String {
        let names = std::cell::RefCell::new(&mut self.names);
        index.to_text(&|atom| match atom {
            Atom::Var(var) => names.borrow_mut().var(*var, tables.var_name(*var)),
            Atom::Data(number) => texts.operand(ExprId::from_u32(*number), Binding::Atom),
            _ => Int::from(atom.clone()).to_string(),
        })
    }

    pub(super) fn element(&mut self, tables: &Tables, texts: &Texts, buffer: BufferId, indices: &[Int]) -> String {
        let name = self.names.buffer(buffer, &tables[buffer].name);
        let indices: Vec<_> = indices.iter().map(|index| self.index(tables, texts, index)).collect();
        if indices.is_empty() { name } else { format!("{name}[{}]", indices.join(", ")) }
    }
}
