//! The structural rules of programs and kernels: dtypes, ranks, scopes, single definitions and the nesting of loop
//! kinds. Bounds and dependences are not checked here.

use rustc_hash::FxHashSet;
use tenlift_core::int::{Atom, row_major_strides};
use tenlift_core::{DType, Int, IntParts, Result, Var, bail, ensure};

use crate::{
    Axis, BufferId, Definition, Expr, ExprId, Kernel, Loop, LoopKind, Nest, Program, ReduceOp, Step, Stmt, Tables,
};

impl Kernel {
    /// Checks the structural rules. A failure is a fault in whatever made the kernel.
    pub fn verify(&self) -> Result<()> {
        self.verify_body().map_err(|error| error.context(format_args!("kernel {}", self.name)))
    }

    pub(crate) fn verify_body(&self) -> Result<()> {
        let mut verifier = Verifier::new(&self.tables, usize::MAX);
        self.parameters.iter().try_for_each(|&parameter| verifier.define(parameter))?;
        verifier.writable.extend(&self.parameters);
        verifier.block(&self.body)
    }
}

impl Program {
    /// Checks the structural rules. A failure is a fault in whatever made the program.
    pub fn verify(&self) -> Result<()> {
        let tables = &self.tables;
        let mut verifier = Verifier::new(tables, self.faults.len());
        self.inputs.iter().try_for_each(|&input| verifier.define(input))?;
        for (id, tensor) in &self.constants {
            let shape: Vec<Int> = tensor.shape().iter().map(|&size| size.into()).collect();
            let fits = tables[*id].dtype == tensor.dtype() && tables[*id].shape == shape;
            ensure!(fits, Internal, "the constant `{}` is given {tensor:?}", tables[*id].name);
            verifier.define(*id)?;
        }
        let mut taken = verifier.visible.clone();
        verifier.steps(self, &self.body)?;
        for &output in &self.outputs {
            verifier.read(output)?;
            let name = &tables[output].name;
            ensure!(taken.insert(output), Internal, "the output `{name}` is an input, a constant or another output");
        }
        Ok(())
    }
}

struct Verifier<'a> {
    tables: &'a Tables,
    fault_count: usize,
    /// The buffers in scope, as a set and in the order in which they came.
    visible: FxHashSet<BufferId>,
    arrivals: Vec<BufferId>,
    defined: FxHashSet<BufferId>,
    copied: FxHashSet<BufferId>,
    writable: FxHashSet<BufferId>,
    used_vars: FxHashSet<Var>,
    /// The loops around the statement at hand, outermost first.
    loops: Vec<(Var, LoopKind)>,
}

impl<'a> Verifier<'a> {
    fn new(tables: &'a Tables, fault_count: usize) -> Self {
        let (visible, defined, copied, writable, used_vars, arrivals, loops) = Default::default();
        Verifier { tables, fault_count, visible, arrivals, defined, copied, writable, used_vars, loops }
    }

    fn define(&mut self, id: BufferId) -> Result<()> {
        ensure!(self.tables.buffers.is_valid(id), Internal, "{id} does not exist");
        let buffer = &self.tables[id];
        ensure!(self.defined.insert(id), Internal, "`{}` is defined twice", buffer.name);
        ensure!(buffer.shape.len() == buffer.strides.len(), Internal, "`{}` needs a stride an axis", buffer.name);
        let steady = buffer.shape.iter().chain(&buffer.strides).all(Int::is_size);
        ensure!(steady, Internal, "the shape of `{}` depends on a loop variable or on data", buffer.name);
        self.reveal(id);
        Ok(())
    }

    fn reveal(&mut self, id: BufferId) {
        if self.visible.insert(id) {
            self.arrivals.push(id);
        }
    }

    /// Runs `inside`, and gives the buffers that it brought into scope, which leave it again.
    fn scoped(&mut self, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<BufferId>> {
        let mark = self.arrivals.len();
        inside(self)?;
        let departed = self.arrivals.split_off(mark);
        departed.iter().for_each(|id| _ = self.visible.remove(id));
        Ok(departed)
    }

    fn read(&self, id: BufferId) -> Result<()> {
        ensure!(self.tables.buffers.is_valid(id), Internal, "{id} does not exist");
        ensure!(self.visible.contains(&id), Internal, "`{}` is used where it is not defined", self.tables[id].name);
        Ok(())
    }

    fn write(&self, id: BufferId) -> Result<()> {
        self.read(id)?;
        ensure!(self.writable.contains(&id), Internal, "`{}` is written outside its nest", self.tables[id].name);
        Ok(())
    }

    fn steps(&mut self, program: &Program, steps: &[Step<Nest>]) -> Result<()> {
        let tables = self.tables;
        for step in steps {
            if let Step::If { condition, .. } | Step::While { condition, .. } = step {
                self.read(*condition)?;
                let fits = tables[*condition].dtype == DType::Bool && tables[*condition].shape.is_empty();
                ensure!(fits, Internal, "the condition `{}` is not one bool", tables[*condition].name);
            }
            match step {
                Step::Run(nest) => {
                    ensure!(program.origins.is_valid(nest.origin), Internal, "{} does not exist", nest.origin);
                    let origin = &program.origins[nest.origin];
                    self.nest(nest).map_err(|error| match origin.op.as_str() {
                        "" => error,
                        op => error.context(format!("the lowering of `{}` ({op})", origin.value)),
                    })?;
                }
                Step::Copy { from, to } => {
                    self.read(*from)?;
                    if self.copied.insert(*to) {
                        self.define(*to)?;
                    }
                    self.reveal(*to);
                    let (from, to) = (&tables[*from], &tables[*to]);
                    let dense = row_major_strides(&to.shape);
                    let fits =
                        (from.dtype, &from.shape, &from.strides, &to.strides) == (to.dtype, &to.shape, &dense, &dense);
                    ensure!(fits, Internal, "`{}` is copied to `{}`, which is laid out otherwise", from.name, to.name);
                }
                Step::If { then, otherwise, .. } => {
                    let first: FxHashSet<_> = self.scoped(|this| this.steps(program, then))?.into_iter().collect();
                    let second = self.scoped(|this| this.steps(program, otherwise))?;
                    second.into_iter().filter(|id| first.contains(id)).for_each(|id| self.reveal(id));
                }
                Step::While { body, .. } => _ = self.scoped(|this| this.steps(program, body))?,
                Step::Bind(binding) => {
                    binding.from.into_iter().try_for_each(|from| self.read(from))?;
                    let wanted = (DType::I64, &[binding.symbols.len().into()][..], &[Int::ONE][..]);
                    let found =
                        binding.from.map(|from| (tables[from].dtype, &*tables[from].shape, &*tables[from].strides));
                    let fits = found.map_or(binding.symbols.is_empty(), |found| found == wanted);
                    ensure!(fits, Internal, "the sizes {:?} are not bound by an i64 for each", binding.symbols);
                }
            }
        }
        Ok(())
    }

    fn nest(&mut self, nest: &Nest) -> Result<()> {
        let tables = self.tables;
        self.axes(&nest.axes)?;
        match &nest.definition {
            Definition::Compute { output, value } | Definition::Reduce { output, value, .. } => {
                let mut reduce = None;
                if let Definition::Reduce { op, over, .. } = &nest.definition {
                    self.axes(over)?;
                    reduce = Some(*op);
                }
                self.expressions([*value])?;
                self.define(*output)?;
                let buffer = &tables[*output];
                let fits = nest.axes.iter().map(|axis| &axis.extent).eq(&buffer.shape);
                ensure!(fits, Internal, "the axes of the nest are not the shape of `{}`", buffer.name);
                self.stored(*output, reduce, *value)?;
            }
            Definition::Opaque { outputs, body } => {
                nest.base.into_iter().try_for_each(|base| self.read(base))?;
                outputs.iter().try_for_each(|&output| self.define(output))?;
                self.writable = outputs.iter().copied().collect();
                self.block(body)?;
            }
        }
        self.loops.clear();
        Ok(())
    }

    fn axes(&mut self, axes: &[Axis]) -> Result<()> {
        for axis in axes {
            ensure!(axis.extent.is_size(), Internal, "the extent of an axis depends on a loop variable or on data");
            self.enter(axis.var, LoopKind::Serial)?;
        }
        Ok(())
    }

    fn enter(&mut self, var: Var, kind: LoopKind) -> Result<()> {
        ensure!((var.0 as usize) < self.tables.var_count(), Internal, "a loop's variable does not exist");
        ensure!(self.used_vars.insert(var), Internal, "two loops share the variable `{}`", self.tables.var_name(var));
        self.loops.push((var, kind));
        Ok(())
    }

    fn block(&mut self, block: &[Stmt]) -> Result<()> {
        self.scoped(|this| block.iter().try_for_each(|stmt| this.statement(stmt))).map(drop)
    }

    fn statement(&mut self, stmt: &Stmt) -> Result<()> {
        let tables = self.tables;
        self.expressions(stmt.exprs())?;
        stmt.ints().into_iter().try_for_each(|int| self.int(int))?;
        match stmt {
            Stmt::For(each) => {
                self.nesting(each)?;
                self.enter(each.var, each.kind.clone())?;
                self.block(&each.body)?;
                self.loops.pop();
            }
            Stmt::If { condition, then, otherwise } => {
                ensure!(tables.dtype(*condition) == DType::Bool, Internal, "a condition is not bool");
                self.block(then)?;
                self.block(otherwise)?;
            }
            Stmt::Declare(local) => {
                self.define(*local)?;
                self.writable.insert(*local);
            }
            Stmt::Store { buffer, indices, reduce, value } => {
                self.write(*buffer)?;
                self.element(*buffer, indices)?;
                self.stored(*buffer, *reduce, *value)?;
            }
            Stmt::Prefetch(buffer, indices) => self.element(*buffer, indices)?,
            Stmt::Call { inputs, outputs, .. } => {
                ensure!(self.loops.iter().all(|(_, kind)| kind.is_in_order()), Internal, "a host call is not in order");
                inputs.iter().try_for_each(|&input| self.read(input))?;
                outputs.iter().try_for_each(|&output| self.write(output))?;
            }
        }
        Ok(())
    }

    fn stored(&self, buffer: BufferId, reduce: Option<ReduceOp>, value: ExprId) -> Result<()> {
        let (name, held, dtype) = (&self.tables[buffer].name, self.tables[buffer].dtype, self.tables.dtype(value));
        ensure!(held == dtype, Internal, "`{name}` holds {held}, but is given {dtype}");
        ensure!(reduce.is_none_or(|op| op.binary().takes(dtype)), Internal, "`{name}` cannot reduce {dtype}");
        Ok(())
    }

    fn nesting(&self, each: &Loop) -> Result<()> {
        let tables = self.tables;
        let name = tables.var_name(each.var);
        let empty = matches!(each.kind, LoopKind::Unrolled(0) | LoopKind::Vector(0) | LoopKind::Interleaved(0));
        ensure!(!empty, Internal, "`{name}` takes no iterations at a time");
        for (var, kind) in self.loops.iter().filter(|(_, kind)| !kind.is_in_order()) {
            let outer = tables.var_name(*var);
            match (kind, &each.kind) {
                (_, LoopKind::Parallel { .. }) => {
                    bail!(Internal, "the parallel loop `{name}` would be inside `{outer}`, which is not run in order")
                }
                (LoopKind::Vector(_), LoopKind::Vector(_)) => {
                    bail!(Internal, "the vector loop `{name}` would be inside the vector loop `{outer}`")
                }
                (LoopKind::Parallel { .. }, _) => {}
                _ => {
                    let varies = each.is_bounded_by(tables, *var);
                    ensure!(!varies, Internal, "the bounds of `{name}` vary with `{outer}`, which runs in lockstep");
                }
            }
        }
        Ok(())
    }

    fn element(&self, id: BufferId, indices: &[Int]) -> Result<()> {
        self.read(id)?;
        let (name, rank) = (&self.tables[id].name, self.tables[id].shape.len());
        ensure!(rank == indices.len(), Internal, "`{name}` has {rank} axes, but is given {} indices", indices.len());
        Ok(())
    }

    fn int(&self, int: &Int) -> Result<()> {
        let (mut stray, mut mistyped) = (false, false);
        int.visit(|atom| match *atom {
            Atom::Var(var) => stray |= self.loops.iter().all(|(open, _)| *open != var),
            Atom::Data(number) => mistyped |= self.tables.dtype(ExprId::from_u32(number)) != DType::I64,
            Atom::Symbol(_) | Atom::Apply(..) => {}
        });
        ensure!(!mistyped, Internal, "an index reads data that is not i64");
        ensure!(!stray, Internal, "the index `{}` uses a variable outside its loop", self.tables.text(int));
        Ok(())
    }

    fn expressions(&self, roots: impl IntoIterator<Item = ExprId>) -> Result<()> {
        let tables = self.tables;
        let dtype = |id| tables.dtype(id);
        for id in tables.reachable(roots) {
            tables[id].ints().iter().try_for_each(|int| self.int(int))?;
            let known = |fault: crate::FaultId| (fault.as_u32() as usize) < self.fault_count;
            let (name, fits) = match tables[id] {
                Expr::Constant(_) | Expr::Index(_) | Expr::NonNegative(_) | Expr::Cast(..) => continue,
                Expr::Load(buffer, ref indices) => ("load", self.element(buffer, indices).map(|()| true)?),
                Expr::Unary(op, a) => (op.name(), op.takes(dtype(a))),
                Expr::Binary(op, a, b) => (op.name(), op.takes(dtype(a)) && dtype(a) == dtype(b)),
                Expr::MulAdd(a, b, c) => {
                    ("mul_add", matches!(dtype(a), DType::F32 | DType::F64) && [b, c].map(dtype) == [dtype(a); 2])
                }
                Expr::Bitcast(to, a) => {
                    ("bitcast", to.size() == dtype(a).size() && ![to, dtype(a)].contains(&DType::Bool))
                }
                Expr::Select(a, b, c) | Expr::Branch(a, b, c) => {
                    ("select", dtype(a) == DType::Bool && dtype(b) == dtype(c))
                }
                Expr::Checked(a, _, fault) => ("checked", dtype(a) == DType::I64 && known(fault)),
                Expr::NonZero(a, fault) => ("non_zero", !dtype(a).is_float() && known(fault)),
            };
            if !fits {
                let operands: Vec<_> = tables[id].operands().into_iter().map(|id| dtype(id).name()).collect();
                bail!(Internal, "`{name}` does not take {}", operands.join(", "));
            }
        }
        Ok(())
    }
}
