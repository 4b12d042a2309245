//! Where a schedule starts: a kernel that fusion made, or a program's nests one after another.

use tenlift_core::{Int, Result, Tensor, bail, ensure};

use super::{Care, Schedule, axis_name};
use crate::{Axis, Definition, Indices, Interpreter, Kernel, Nest, Program, Step, Stmt, Tables};

impl Schedule {
    /// The untouched loops of `program`, which has no control flow.
    pub fn new(program: &Program) -> Result<Schedule> {
        program.verify()?;
        let constants = program.constants.iter().map(|(buffer, _)| buffer);
        let parameters: Vec<_> = program.inputs.iter().chain(constants).chain(&program.outputs).copied().collect();
        let (mut tables, mut body) = (program.tables.clone(), Vec::new());
        let mut complete = parameters.clone();
        for step in &program.body {
            let Step::Run(nest) = step else { bail!(Unsupported, "control flow cannot be scheduled by hand") };
            ensure!(nest.base.is_none(), Unsupported, "an update in place cannot be scheduled by hand");
            let locals = nest.outputs().iter().filter(|output| !program.outputs.contains(output));
            body.extend(locals.map(|&local| Stmt::Declare(local)));
            body.extend(statements(&mut tables, nest));
            complete.extend(nest.outputs());
        }
        let mut kernel = Kernel { name: program.name.clone(), tables, parameters, body };
        kernel.settle_names(&Tables::default());
        Ok(Schedule { complete: complete.into_iter().collect(), ..Schedule::of(kernel, Care::Proved) })
    }

    /// A schedule that starts from `kernel`, in which each loop and buffer has a name of its own.
    pub fn of(kernel: Kernel, care: Care) -> Schedule {
        let complete = kernel.parameters.iter().copied().collect();
        Schedule { kernel, complete, padded: Default::default(), care, steps: Vec::new() }
    }

    /// The outputs of the kernel as it stands, which was made from `program`.
    pub fn interpret(&self, interpreter: Interpreter<'_>, program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (needed, given) = (program.inputs.len(), inputs.len());
        ensure!(needed == given, Input, "the program takes {needed} inputs, but {given} were given");
        let all: Vec<Tensor> = inputs.iter().chain(program.constants.iter().map(|it| &it.1)).cloned().collect();
        Ok(interpreter.faults(program).kernel(&self.kernel, &all)?.outputs().to_vec())
    }
}

fn statements(tables: &mut Tables, nest: &Nest) -> Vec<Stmt> {
    for (position, axis) in nest.axes.iter().enumerate() {
        tables.rename(axis.var, axis_name(position, nest.axes.len()));
    }
    let indices: Indices = nest.axes.iter().map(|axis| Int::from(axis.var)).collect();
    let body = match &nest.definition {
        Definition::Compute { output, value } => vec![Stmt::store(*output, indices, *value)],
        Definition::Reduce { output, op, over, value } => {
            let start = Stmt::store(*output, indices.clone(), tables.constant(op.identity(tables.dtype(*value))));
            let update = Stmt::Store { buffer: *output, indices, reduce: Some(*op), value: *value };
            [vec![start], wrapped(over, vec![update])].concat()
        }
        Definition::Opaque { body, .. } => body.clone(),
    };
    wrapped(&nest.axes, body)
}

fn wrapped(axes: &[Axis], body: Vec<Stmt>) -> Vec<Stmt> {
    axes.iter().rev().fold(body, |body, axis| vec![Stmt::serial(axis.var, axis.extent.clone(), body)])
}
