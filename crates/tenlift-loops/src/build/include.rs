//! Copying the nests of one program into another, which is how a finished tensor expression lowers an op.

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol, Var, bail, ensure};

use super::{Array, Builder};
use crate::{Axis, BufferId, Definition, Expr, ExprId, Loop, Nest, Program, Step, Stmt};

impl Builder {
    /// Appends the nests of `program`, which is verified and has no control flow, with `inputs` for its inputs and
    /// `sizes` for those of its symbols that they name. Gives its outputs.
    pub fn include<'b>(
        &'b self,
        program: &Program,
        inputs: &[Array<'b>],
        sizes: &[(Symbol, Int)],
    ) -> Result<Vec<Array<'b>>> {
        ensure!(inputs.len() == program.inputs.len(), Graph, "{} operands are needed", program.inputs.len());
        let mut arrays: FxHashMap<_, _> = program.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        for (id, tensor) in &program.constants {
            arrays.insert(*id, self.tensor(&program.tables[*id].name, tensor.clone()));
        }
        let (vars, exprs) = Default::default();
        let mut copier = Copier { builder: self, program, sizes, arrays, vars, exprs };
        for step in &program.body {
            let Step::Run(nest) = step else { bail!(Unsupported, "control flow cannot be included") };
            copier.nest(nest);
        }
        Ok(program.outputs.iter().map(|&output| copier.array(output)).collect())
    }
}

struct Copier<'a, 'b> {
    builder: &'b Builder,
    program: &'a Program,
    sizes: &'a [(Symbol, Int)],
    arrays: FxHashMap<BufferId, Array<'b>>,
    vars: FxHashMap<Var, Var>,
    exprs: FxHashMap<ExprId, ExprId>,
}

impl<'b> Copier<'_, 'b> {
    fn nest(&mut self, nest: &Nest) {
        let axes = self.axes(&nest.axes);
        let definition = match &nest.definition {
            Definition::Compute { output, value } => {
                Definition::Compute { output: self.array(*output).id, value: self.expr(*value) }
            }
            Definition::Reduce { output, op, over, value } => {
                let over = self.axes(over);
                Definition::Reduce { output: self.array(*output).id, op: *op, over, value: self.expr(*value) }
            }
            Definition::Opaque { outputs, body } => Definition::Opaque {
                outputs: outputs.iter().map(|&id| self.array(id).id).collect(),
                body: self.block(body),
            },
        };
        self.builder.nest(axes, definition);
    }

    fn axes(&mut self, axes: &[Axis]) -> Vec<Axis> {
        let copy = |axis: &Axis| {
            let extent = self.int(&axis.extent);
            Axis { var: self.var(axis.var, &Int::ZERO, &extent), extent }
        };
        axes.iter().map(copy).collect()
    }

    fn var(&mut self, var: Var, begin: &Int, end: &Int) -> Var {
        let new = self.builder.variable(self.program.tables.var_name(var).into(), begin, end);
        self.vars.insert(var, new);
        new
    }

    fn array(&mut self, id: BufferId) -> Array<'b> {
        if let Some(&array) = self.arrays.get(&id) {
            return array;
        }
        let buffer = &self.program.tables[id];
        let shape: Vec<Int> = buffer.shape.iter().map(|size| self.int(size)).collect();
        *self.arrays.entry(id).or_insert(self.builder.buffer(&buffer.name, buffer.dtype, &shape))
    }

    fn block(&mut self, block: &[Stmt]) -> Vec<Stmt> {
        block.iter().map(|stmt| self.statement(stmt)).collect()
    }

    fn statement(&mut self, stmt: &Stmt) -> Stmt {
        stmt.exprs().into_iter().for_each(|root| _ = self.expr(root));
        let mut stmt = stmt.clone();
        stmt.map_own(|id| self.exprs[&id], |index| self.int(index));
        match &mut stmt {
            Stmt::For(Loop { var, begin, end, .. }) => *var = self.var(*var, begin, end),
            Stmt::Declare(buffer) | Stmt::Store { buffer, .. } | Stmt::Prefetch(buffer, _) => {
                *buffer = self.array(*buffer).id
            }
            Stmt::Call { function, inputs, outputs } => {
                *function = self.builder.host_function(&self.program.functions[*function as usize]);
                inputs.iter_mut().chain(outputs).for_each(|id| *id = self.builder.in_memory(self.array(*id)).id);
            }
            Stmt::If { .. } => {}
        }
        stmt.blocks_mut().for_each(|block| *block = self.block(block));
        stmt
    }

    fn expr(&mut self, root: ExprId) -> ExprId {
        let (builder, program) = (self.builder, self.program);
        for id in program.tables.reachable([root]) {
            let fault = |fault| builder.fault(&program.faults[fault].message);
            let value = match program.tables[id].map(|operand| self.exprs[&operand], |index| self.int(index)) {
                Expr::Load(buffer, indices) => self.array(buffer).at(indices),
                Expr::Checked(a, limit, old) => builder.intern(Expr::Checked(a, limit, fault(old))),
                Expr::NonZero(a, old) => builder.intern(Expr::NonZero(a, fault(old))),
                expr => builder.intern(expr),
            };
            self.exprs.insert(id, value.id);
        }
        self.exprs[&root]
    }

    fn int(&self, int: &Int) -> Int {
        int.substitute(&mut |atom| match atom {
            Atom::Var(var) => Some(self.vars[var].into()),
            Atom::Data(number) => Some(self.exprs[&ExprId::from_u32(*number)].as_index()),
            Atom::Symbol(symbol) => self.sizes.iter().find(|(own, _)| own == symbol).map(|(_, size)| size.clone()),
            Atom::Apply(..) => None,
        })
    }
}
