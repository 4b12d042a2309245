//! The interpreter: the meaning of a loop program, against which compiled code is tested.
//!
//! It shares no code with the back end. It checks each index against its own axis, and that each element is written
//! before it is read. It works on logical indices, so tensors go in and out row-major, whatever a buffer's strides.
//! The float sums of [`Definition::Reduce`](crate::Definition::Reduce) are compensated and rounded once.

mod arithmetic;
mod machine;
mod tape;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::{DType, Error, Int, Result, Symbol, Tensor, ensure, error};

pub use self::machine::unravel;
use self::machine::{Machine, Memory};
use self::tape::{Code, Flattener};
use crate::{Binding, Buffer, BufferId, FaultId, Kernel, Nest, Program, Step, Tables};

/// Takes the number of a host function, its arguments, and the dtype and shape of each result.
type HostFunction<'h> = dyn FnMut(u32, &[Tensor], &[(DType, Vec<usize>)]) -> Result<Vec<Tensor>> + 'h;

/// The outputs of `program`, whose symbols are all sizes of its inputs.
pub fn interpret(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(Interpreter::new().program(program, inputs)?.outputs)
}

/// Runs one program or kernel.
pub struct Interpreter<'h> {
    sizes: Sizes,
    host: Box<HostFunction<'h>>,
    should_stop: Box<dyn Fn() -> bool + 'h>,
    backwards: bool,
    /// The error for each fault of a kernel.
    faults: Vec<Error>,
    tensors: SecondaryMap<BufferId, Option<Tensor>>,
}

/// What a program or a kernel computed.
#[derive(Clone, Debug)]
pub struct Evaluation {
    outputs: Vec<Tensor>,
    tensors: SecondaryMap<BufferId, Option<Tensor>>,
}

impl Evaluation {
    /// The outputs of a program, or the parameters of a kernel for which no tensor was given.
    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// What `buffer` held last. `None` for a local, and for a buffer of a nest that never ran.
    pub fn tensor(&self, buffer: BufferId) -> Option<&Tensor> {
        self.tensors[buffer].as_ref()
    }
}

#[derive(Default)]
struct Sizes(FxHashMap<Symbol, i64>);

impl Sizes {
    fn of(&self, symbol: &Symbol) -> Result<i64> {
        self.0.get(symbol).copied().ok_or_else(|| error!(Input, "the size {symbol} is not known"))
    }

    fn shape(&self, buffer: &Buffer) -> Result<Vec<usize>> {
        let size = |size: &Int| {
            let value = size.evaluate_sizes(|symbol| self.of(symbol).ok());
            let value = value.ok_or_else(|| error!(Input, "the size {size} of `{}` is not known", buffer.name))?;
            usize::try_from(value).map_err(|_| error!(Input, "the size {size} of `{}` is {value}", buffer.name))
        };
        buffer.shape.iter().map(size).collect()
    }
}

impl Default for Interpreter<'_> {
    fn default() -> Self {
        Interpreter {
            sizes: Sizes::default(),
            host: Box::new(|function, _, _| Err(error!(Host, "host function {function} is not registered"))),
            should_stop: Box::new(|| false),
            backwards: false,
            faults: Vec::new(),
            tensors: SecondaryMap::new(),
        }
    }
}

impl<'h> Interpreter<'h> {
    /// An interpreter that knows no sizes and no host functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Binds a symbol. One that stands alone in the shape of an input needs no binding.
    #[must_use]
    pub fn size(mut self, symbol: Symbol, value: i64) -> Self {
        self.sizes.0.insert(symbol, value);
        self
    }

    /// Serves host calls: `host` takes the function's number, its arguments, and the dtype and shape of each result.
    #[must_use]
    pub fn host(
        mut self,
        host: impl FnMut(u32, &[Tensor], &[(DType, Vec<usize>)]) -> Result<Vec<Tensor>> + 'h,
    ) -> Self {
        self.host = Box::new(host);
        self
    }

    /// Asks `should_stop` before each step of a program, and ends with an error of kind `Cancelled` if it says so.
    #[must_use]
    pub fn interrupt(mut self, should_stop: impl Fn() -> bool + 'h) -> Self {
        self.should_stop = Box::new(should_stop);
        self
    }

    /// Runs from last to first each loop that claims to have independent iterations, which shows up a false claim.
    #[must_use]
    pub fn backwards(mut self) -> Self {
        self.backwards = true;
        self
    }

    /// Has a kernel raise the errors of `program`, whose faults it shares.
    #[must_use]
    pub fn faults(mut self, program: &Program) -> Self {
        self.faults = program.faults.keys().map(|fault| program.error(fault)).collect();
        self
    }

    /// Runs `program`, keeping every buffer.
    pub fn program(mut self, program: &Program, inputs: &[Tensor]) -> Result<Evaluation> {
        let (needed, given) = (program.inputs.len(), inputs.len());
        ensure!(needed == given, Input, "the program takes {needed} inputs, but {given} were given");
        self.bind(&program.tables, &program.inputs, inputs)?;
        for (buffer, tensor) in &program.constants {
            self.tensors[*buffer] = Some(tensor.clone());
        }
        self.steps(program, &program.body)?;
        self.finish(&program.tables, &program.outputs)
    }

    /// Runs `kernel` with `inputs` for its first parameters. It must write every element of the others.
    pub fn kernel(mut self, kernel: &Kernel, inputs: &[Tensor]) -> Result<Evaluation> {
        let (most, given) = (kernel.parameters.len(), inputs.len());
        ensure!(given <= most, Input, "the kernel has {most} parameters, but {given} inputs were given");
        self.bind(&kernel.tables, &kernel.parameters, inputs)?;
        let code = Flattener::new(&kernel.tables, &self.sizes).statements(&kernel.parameters, &kernel.body)?;
        let errors = std::mem::take(&mut self.faults);
        let raise = |fault: FaultId| errors.get(fault.as_u32() as usize).cloned().unwrap_or(error!(Runtime, "{fault}"));
        self.run(&kernel.tables, &code, &kernel.parameters, &raise)?;
        self.finish(&kernel.tables, &kernel.parameters[given..])
    }

    fn bind(&mut self, tables: &Tables, buffers: &[BufferId], inputs: &[Tensor]) -> Result<()> {
        for (&buffer, tensor) in buffers.iter().zip(inputs) {
            for (size, &value) in tables[buffer].shape.iter().zip(tensor.shape()) {
                if let Some(symbol) = size.as_symbol() {
                    self.sizes.0.entry(symbol.clone()).or_insert(value as i64);
                }
            }
        }
        for (&buffer, tensor) in buffers.iter().zip(inputs) {
            let (Buffer { name, dtype, .. }, shape) = (&tables[buffer], self.sizes.shape(&tables[buffer])?);
            let fits = *dtype == tensor.dtype() && shape == tensor.shape();
            ensure!(fits, Input, "`{name}` must be {dtype}{shape:?}, but is {tensor:?}");
            self.tensors[buffer] = Some(tensor.clone());
        }
        Ok(())
    }

    fn finish(self, tables: &Tables, outputs: &[BufferId]) -> Result<Evaluation> {
        let outputs = outputs.iter().map(|&output| self.tensor(tables, output).cloned()).collect::<Result<_>>()?;
        Ok(Evaluation { outputs, tensors: self.tensors })
    }

    fn tensor(&self, tables: &Tables, buffer: BufferId) -> Result<&Tensor> {
        self.tensors[buffer].as_ref().ok_or_else(|| error!(Internal, "`{}` is never written", tables[buffer].name))
    }

    fn holds(&self, tables: &Tables, condition: BufferId) -> Result<bool> {
        Ok(self.tensor(tables, condition)?.scalars().any(|value| value.to()))
    }

    fn steps(&mut self, program: &Program, steps: &[Step<Nest>]) -> Result<()> {
        let tables = &program.tables;
        for step in steps {
            ensure!(!(self.should_stop)(), Cancelled, "the call was cancelled");
            match step {
                Step::Run(nest) => {
                    let code = Flattener::new(tables, &self.sizes).nest(nest)?;
                    let base = nest.base.map(|base| self.tensor(tables, base).cloned()).transpose()?;
                    nest.outputs().iter().for_each(|&output| self.tensors[output] = base.clone());
                    self.run(tables, &code, nest.outputs(), &|fault| program.error(fault))?;
                }
                Step::Copy { from, to } => self.tensors[*to] = Some(self.tensor(tables, *from)?.clone()),
                Step::If { condition, then, otherwise } => {
                    self.steps(program, if self.holds(tables, *condition)? { then } else { otherwise })?
                }
                Step::While { condition, body } => {
                    while self.holds(tables, *condition)? {
                        self.steps(program, body)?;
                    }
                }
                Step::Bind(Binding { symbols, from, checks, origin }) => {
                    let values = from.map(|from| self.tensor(tables, from).map(Tensor::to_vec::<i64>)).transpose()?;
                    for (symbol, value) in symbols.iter().zip(values.unwrap_or_default()) {
                        Binding::admit(value).map_err(|error| program.origins[*origin].locate(error))?;
                        self.sizes.0.insert(symbol.clone(), value);
                    }
                    checks.iter().try_for_each(|check| check.test(|symbol| self.sizes.of(symbol).ok()))?;
                }
            }
        }
        Ok(())
    }

    /// Runs `code`, whose first buffers are `kept`.
    fn run(&mut self, tables: &Tables, code: &Code, kept: &[BufferId], fault: &dyn Fn(FaultId) -> Error) -> Result<()> {
        let memory = |&id: &BufferId| match &self.tensors[id] {
            Some(tensor) => Ok(Memory::holding(&tables[id].name, tensor)),
            None => Memory::unwritten(&tables[id].name, tables[id].dtype, self.sizes.shape(&tables[id])?),
        };
        let mut machine = Machine {
            code,
            memories: code.buffers.iter().map(memory).collect::<Result<_>>()?,
            host: &mut *self.host,
            fault,
            backwards: self.backwards,
            values: code.values.clone(),
            causes: vec![None; code.values.len()],
            sum: Default::default(),
        };
        machine.run()?;
        let results = machine.memories.into_iter().take(kept.len()).map(Memory::into_tensor);
        for (&buffer, tensor) in code.buffers.iter().zip(results.collect::<Result<Vec<_>>>()?) {
            self.tensors[buffer] = Some(tensor);
        }
        Ok(())
    }
}
