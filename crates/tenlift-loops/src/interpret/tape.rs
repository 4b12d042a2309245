//! A loop nest flattened for the interpreter: each statement is a list of operations on numbered slots.
//!
//! An operation that reads no memory and cannot fail is moved out to the innermost loop whose variable it uses, and
//! is computed once there. Nothing else is optimised.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Operation};
use tenlift_core::{DType, Int, IntParts, Result, Var, error};

use super::Sizes;
use crate::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, FaultId, Nest, ReduceOp, Stmt, Tables, UnaryOp};

/// A position in the machine's values, each of which holds the bits of one scalar.
pub(super) type Slot = usize;

/// An element: a position in [`Code::buffers`], and the span of [`Code::indices`] that holds its indices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Access {
    pub memory: usize,
    pub first: usize,
    pub rank: usize,
}

impl Access {
    pub(super) fn span(self) -> Range<usize> {
        self.first..self.first + self.rank
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Op {
    /// `a * b + c` on indices.
    Affine,
    Index(Operation),
    Unary(UnaryOp, DType),
    Binary(BinaryOp, DType),
    MulAdd(DType),
    Cast(DType, DType),
    Select,
    Branch,
    Load(Access),
    Checked(FaultId),
    NonZero(FaultId),
}

/// Operands that an operation does not take are slot 0, which holds zero.
pub(super) struct Instruction {
    pub op: Op,
    pub operands: [Slot; 3],
    pub result: Slot,
}

pub(super) struct Node {
    /// What the statement evaluates before it acts.
    pub tape: Vec<Instruction>,
    pub action: Action,
}

pub(super) enum Action {
    For {
        var: Slot,
        begin: Slot,
        end: Slot,
        independent: bool,
        hoisted: Vec<Instruction>,
        body: Vec<Node>,
    },
    If {
        condition: Slot,
        then: Vec<Node>,
        otherwise: Vec<Node>,
    },
    Declare(usize),
    Store {
        access: Access,
        reduce: Option<ReduceOp>,
        value: Slot,
    },
    Call {
        function: u32,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
    },
    /// Adds a float to the machine's one running sum.
    Add(DType, Slot),
    /// Stores the running sum, and starts another.
    StoreSum(DType, Access),
}

/// A nest, ready to run.
#[derive(Default)]
pub(super) struct Code {
    /// What the slots hold at the start.
    pub values: Vec<u64>,
    pub buffers: Vec<BufferId>,
    pub indices: Vec<Slot>,
    pub hoisted: Vec<Instruction>,
    pub body: Vec<Node>,
}

/// The level of a value that each statement computes afresh.
const STATEMENT: usize = usize::MAX;

pub(super) struct Flattener<'a> {
    tables: &'a Tables,
    sizes: &'a Sizes,
    code: Code,
    /// For each slot, how many of the open loops it changes with.
    levels: Vec<usize>,
    /// What is hoisted out of all the open loops, and then to the top of each.
    hoisted: Vec<Vec<Instruction>>,
    tape: Vec<Instruction>,
    shared: FxHashMap<(Op, [Slot; 3]), Slot>,
    constants: FxHashMap<u64, Slot>,
    memories: FxHashMap<BufferId, usize>,
    vars: FxHashMap<Var, Slot>,
    exprs: FxHashMap<ExprId, Slot>,
}

impl<'a> Flattener<'a> {
    pub(super) fn new(tables: &'a Tables, sizes: &'a Sizes) -> Self {
        let mut flattener = Flattener {
            tables,
            sizes,
            code: Code::default(),
            levels: Vec::new(),
            hoisted: vec![Vec::new()],
            tape: Vec::new(),
            shared: FxHashMap::default(),
            constants: FxHashMap::default(),
            memories: FxHashMap::default(),
            vars: FxHashMap::default(),
            exprs: FxHashMap::default(),
        };
        flattener.constant(0);
        flattener
    }

    pub(super) fn statements(mut self, outputs: &[BufferId], body: &[Stmt]) -> Result<Code> {
        outputs.iter().for_each(|&output| _ = self.memory(output));
        let body = self.block(body)?;
        Ok(self.finish(body))
    }

    pub(super) fn nest(mut self, nest: &Nest) -> Result<Code> {
        nest.outputs().iter().for_each(|&output| _ = self.memory(output));
        let indices: Vec<Int> = nest.axes.iter().map(|axis| axis.var.into()).collect();
        let body = self.around(&nest.axes, true, &mut |this| match &nest.definition {
            Definition::Compute { output, value } => this.block(&[Stmt::store(*output, indices.clone(), *value)]),
            Definition::Reduce { output, op, over, value } => this.reduction(*output, &indices, *op, over, *value),
            Definition::Opaque { body, .. } => this.block(body),
        })?;
        Ok(self.finish(body))
    }

    fn finish(mut self, body: Vec<Node>) -> Code {
        Code { hoisted: self.hoisted.swap_remove(0), body, ..self.code }
    }

    fn reduction(
        &mut self,
        output: BufferId,
        indices: &[Int],
        op: ReduceOp,
        over: &[Axis],
        value: ExprId,
    ) -> Result<Vec<Node>> {
        let dtype = self.tables.dtype(value);
        let access = self.access(output, indices)?;
        let is_sum = op == ReduceOp::Add && dtype.is_float();
        let mut nodes = self.around(over, false, &mut |this| {
            this.evaluate([value])?;
            let value = this.exprs[&value];
            let action =
                if is_sum { Action::Add(dtype, value) } else { Action::Store { access, reduce: Some(op), value } };
            Ok(vec![this.node(action)])
        })?;
        if is_sum {
            nodes.push(self.node(Action::StoreSum(dtype, access)));
        } else {
            let value = self.constant(op.identity(dtype).bits());
            nodes.insert(0, self.node(Action::Store { access, reduce: None, value }));
        }
        Ok(nodes)
    }

    fn around(
        &mut self,
        axes: &[Axis],
        independent: bool,
        body: &mut dyn FnMut(&mut Self) -> Result<Vec<Node>>,
    ) -> Result<Vec<Node>> {
        let Some((axis, inner)) = axes.split_first() else { return body(self) };
        let inside = |this: &mut Self| this.around(inner, independent, body);
        Ok(vec![self.repeat(axis.var, &Int::ZERO, &axis.extent, independent, inside)?])
    }

    fn repeat(
        &mut self,
        variable: Var,
        begin: &Int,
        end: &Int,
        independent: bool,
        body: impl FnOnce(&mut Self) -> Result<Vec<Node>>,
    ) -> Result<Node> {
        let (begin, end) = (self.int(begin)?, self.int(end)?);
        let tape = self.take_tape();
        let var = self.slot(self.hoisted.len(), 0);
        self.vars.insert(variable, var);
        self.hoisted.push(Vec::new());
        let body = body(self)?;
        self.vars.remove(&variable);
        let hoisted = self.hoisted.pop().unwrap_or_default();
        Ok(Node { tape, action: Action::For { var, begin, end, independent, hoisted, body } })
    }

    fn block(&mut self, block: &[Stmt]) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for stmt in block.iter().filter(|stmt| !matches!(stmt, Stmt::Prefetch(..))) {
            self.evaluate(stmt.exprs())?;
            nodes.push(match stmt {
                Stmt::For(each) => {
                    let independent = !each.kind.is_in_order();
                    self.repeat(each.var, &each.begin, &each.end, independent, |this| this.block(&each.body))?
                }
                Stmt::If { condition, then, otherwise } => {
                    let (condition, tape) = (self.exprs[condition], self.take_tape());
                    let (then, otherwise) = (self.block(then)?, self.block(otherwise)?);
                    Node { tape, action: Action::If { condition, then, otherwise } }
                }
                Stmt::Declare(buffer) => Node { tape: Vec::new(), action: Action::Declare(self.memory(*buffer)) },
                Stmt::Store { buffer, indices, reduce, value } => {
                    let access = self.access(*buffer, indices)?;
                    self.node(Action::Store { access, reduce: *reduce, value: self.exprs[value] })
                }
                Stmt::Call { function, inputs, outputs } => {
                    let [inputs, outputs] =
                        [inputs, outputs].map(|ids| ids.iter().map(|&id| self.memory(id)).collect());
                    self.node(Action::Call { function: *function, inputs, outputs })
                }
                Stmt::Prefetch(..) => continue,
            });
        }
        Ok(nodes)
    }

    fn node(&mut self, action: Action) -> Node {
        Node { tape: self.take_tape(), action }
    }

    fn take_tape(&mut self) -> Vec<Instruction> {
        self.exprs = FxHashMap::default();
        std::mem::take(&mut self.tape)
    }

    /// Gives a slot to each of `roots`, and to all that they use.
    fn evaluate(&mut self, roots: impl IntoIterator<Item = ExprId>) -> Result<()> {
        let tables = self.tables;
        for id in tables.reachable(roots) {
            let of = |operand: ExprId| self.exprs[&operand];
            let slot = match tables[id] {
                Expr::Constant(value) => self.constant(value.bits()),
                Expr::Index(ref index) => self.int(index)?,
                Expr::NonNegative(ref index) => {
                    let index = self.int(index)?;
                    self.emit(Op::Binary(BinaryOp::Le, DType::I64), [0, index, 0])
                }
                Expr::Load(buffer, ref indices) => {
                    let access = self.access(buffer, indices)?;
                    self.emit(Op::Load(access), [0; 3])
                }
                Expr::Unary(op, a) => self.emit(Op::Unary(op, tables.dtype(a)), [of(a), 0, 0]),
                Expr::Binary(op, a, b) => self.emit(Op::Binary(op, tables.dtype(a)), [of(a), of(b), 0]),
                Expr::MulAdd(a, b, c) => self.emit(Op::MulAdd(tables.dtype(a)), [a, b, c].map(of)),
                Expr::Cast(dtype, a) => self.emit(Op::Cast(tables.dtype(a), dtype), [of(a), 0, 0]),
                Expr::Bitcast(_, a) => of(a),
                Expr::Select(a, b, c) => self.emit(Op::Select, [a, b, c].map(of)),
                Expr::Branch(a, b, c) => self.emit(Op::Branch, [a, b, c].map(of)),
                Expr::Checked(a, ref limit, fault) => {
                    let operands = [of(a), self.int(limit)?, 0];
                    self.emit(Op::Checked(fault), operands)
                }
                Expr::NonZero(a, fault) => self.emit(Op::NonZero(fault), [of(a), 0, 0]),
            };
            self.exprs.insert(id, slot);
        }
        Ok(())
    }

    fn int(&mut self, int: &Int) -> Result<Slot> {
        let mut terms = Vec::new();
        for term in int.terms() {
            let mut product = self.atom(&term.factors[0])?;
            for atom in &term.factors[1..] {
                let factor = self.atom(atom)?;
                product = self.emit(Op::Affine, [product, factor, 0]);
            }
            terms.push((product, term.coefficient));
        }
        // Outer terms come first, so that their partial sum is hoisted.
        terms.sort_by_key(|&(product, _)| self.levels[product]);
        let offset = self.constant(int.offset() as u64);
        Ok(terms.into_iter().fold(offset, |sum, (product, coefficient)| {
            if sum == 0 && coefficient == 1 {
                return product;
            }
            let coefficient = self.constant(coefficient as u64);
            self.emit(Op::Affine, [product, coefficient, sum])
        }))
    }

    fn atom(&mut self, atom: &Atom) -> Result<Slot> {
        match atom {
            Atom::Var(var) => (self.vars.get(var).copied())
                .ok_or_else(|| error!(Internal, "`{}` is used outside its loop", self.tables.var_name(*var))),
            Atom::Symbol(symbol) => Ok(self.constant(self.sizes.of(symbol)? as u64)),
            Atom::Data(number) => (self.exprs.get(&ExprId::from_u32(*number)).copied())
                .ok_or_else(|| error!(Internal, "the extent of an axis depends on data")),
            Atom::Apply(operation, a, b) => {
                let operands = [self.int(a)?, self.int(b)?, 0];
                Ok(self.emit(Op::Index(*operation), operands))
            }
        }
    }

    fn access(&mut self, buffer: BufferId, indices: &[Int]) -> Result<Access> {
        let (rank, name) = (self.tables[buffer].shape.len(), &self.tables[buffer].name);
        tenlift_core::ensure!(rank == indices.len(), Internal, "`{name}` is given {} indices", indices.len());
        let first = self.code.indices.len();
        for index in indices {
            let slot = self.int(index)?;
            self.code.indices.push(slot);
        }
        Ok(Access { memory: self.memory(buffer), first, rank })
    }

    fn memory(&mut self, buffer: BufferId) -> usize {
        *self.memories.entry(buffer).or_insert_with(|| {
            self.code.buffers.push(buffer);
            self.code.buffers.len() - 1
        })
    }

    fn slot(&mut self, level: usize, bits: u64) -> Slot {
        self.levels.push(level);
        self.code.values.push(bits);
        self.levels.len() - 1
    }

    fn constant(&mut self, bits: u64) -> Slot {
        let slot = self.constants.get(&bits).copied().unwrap_or_else(|| self.slot(0, bits));
        self.constants.insert(bits, slot);
        slot
    }

    fn emit(&mut self, op: Op, operands: [Slot; 3]) -> Slot {
        let level = operands.iter().map(|&slot| self.levels[slot]).fold(0, usize::max);
        if level == STATEMENT || matches!(op, Op::Load(_) | Op::Checked(_) | Op::NonZero(_)) {
            let result = self.slot(STATEMENT, 0);
            self.tape.push(Instruction { op, operands, result });
            return result;
        }
        if let Some(&slot) = self.shared.get(&(op, operands)) {
            return slot;
        }
        let result = self.slot(level, 0);
        self.hoisted[level].push(Instruction { op, operands, result });
        self.shared.insert((op, operands), result);
        result
    }
}
