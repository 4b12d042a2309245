//! A finished tensor expression. It reaches the compiler as an op, whose shape rule binds its sizes and whose lowering
//! copies its nests; compiled on its own, it is a graph of that one op.

use std::fmt;
use std::sync::Arc;

use tenlift_core::{Int, Result, Symbol, Tensor, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{
    Arg, Builder, Call, Lowering, LoweringRule, OpDef, Param, ParamKind, Registry, Substitution, Type,
};
use tenlift_loops::print::Names;
use tenlift_loops::{Array, BufferId, Interpreter};

use super::Schedule;
use crate::{Model, Options, Program};

/// The name of the one op of a function that is compiled on its own.
const OWN_OP: &str = "loops";

/// Tensors defined from placeholders: what [`Scope::finish`](super::Scope::finish) gives. Its text is its loops.
#[derive(Clone)]
pub struct Function {
    pub(super) program: Arc<tenlift_loops::Program>,
}

/// An op whose loops `define` writes for each call, with a placeholder for each operand in order. It sees the types of
/// the operands and the attributes, and must give the same function whenever they are the same.
///
/// The op fuses with its neighbours. Set its other fields to give it promotion, a derivative or a batching rule.
pub fn op(
    name: &str,
    params: impl IntoIterator<Item = Param>,
    define: impl Fn(&Call<Type>) -> Result<Function> + Send + Sync + 'static,
) -> OpDef {
    let define = Arc::new(define);
    let for_shapes = Arc::clone(&define);
    let shape = move |builder: &Builder, call: &mut Call| {
        let types = builder.types_of(&call.operands())?;
        for_shapes(&call.with_operands(&types))?.result_types(builder, &types)
    };
    OpDef {
        shape: Some(Arc::new(shape)),
        lowering: Some(lowering(move |call| define(call))),
        ..OpDef::new(name, params)
    }
}

/// A lowering for [`Registry::set_lowering`], made as for [`op`]. Its placeholders must have the operands' types.
pub fn lowering(define: impl Fn(&Call<Type>) -> Result<Function> + Send + Sync + 'static) -> Lowering {
    let rule: LoweringRule = Arc::new(move |builder, call, _| {
        let operands = call.operands();
        let types: Vec<Type> = operands.iter().map(|array| Type::new(array.dtype(), array.shape())).collect();
        define(&call.with_operands(&types))?.lower(builder, &operands, &types)
    });
    // SAFETY: a function is verified, each of its loads is proved in range or checked, and `lower` fits the operands.
    unsafe { Lowering::guarded(rule) }
}

impl Function {
    /// Compiles the function on its own, with the automatic schedule.
    pub fn compile(&self, options: &Options) -> Result<Program> {
        self.model()?.compile(options)
    }

    /// The function's plain loops, to be transformed by hand.
    pub fn schedule(&self) -> Result<Schedule> {
        let checked = tenlift_loops::Schedule::new(&self.program)?;
        let operations = tenlift_schedule::operations(&checked.kernel().tables, &checked.kernel().body);
        Ok(Schedule { function: self.clone(), checked, operations })
    }

    /// The function as an op of this name, with an operand for each placeholder. Each call binds the symbolic sizes.
    pub fn op(&self, name: &str) -> Result<OpDef> {
        let inputs = self.program.inputs.iter().flat_map(|&input| &self.program.tables[input].shape);
        let bound: Vec<&Symbol> = inputs.filter_map(Int::as_symbol).collect();
        for symbol in self.schedule()?.checked.kernel().sizes() {
            ensure!(bound.contains(&&symbol), Graph, "the size {symbol} is not the size of an axis of a placeholder");
        }
        let params = self.names(&self.program.inputs).into_iter().map(|name| Param::new(&name, ParamKind::Tensor));
        let function = self.clone();
        Ok(op(name, params, move |_| Ok(function.clone())))
    }

    /// The function as a model of one op, whose inputs and outputs have the names of its tensors.
    pub fn model(&self) -> Result<Model> {
        let mut registry = Registry::clone(&crate::registry());
        registry.register(self.op(OWN_OP)?)?;
        let (program, builder) = (&self.program, Builder::new(&self.program.name, registry.into()));
        let inputs =
            program.inputs.iter().map(|&id| builder.input(&program.tables[id].name, self.type_of(id)).map(Arg::from));
        let results = builder.apply_named(OWN_OP, inputs.collect::<Result<_>>()?, Vec::new())?;
        for (name, result) in self.names(&program.outputs).iter().zip(results) {
            builder.output(name, result)?;
        }
        Ok(builder.finish()?.into())
    }

    /// The results by the interpreter, which is slow, and is what compiled code is tested against. It has no host
    /// functions: for those, use [`Program::check`].
    pub fn interpret(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(Interpreter::new().program(&self.program, inputs)?.outputs().to_vec())
    }

    /// A distinct name for each of `buffers`.
    fn names(&self, buffers: &[BufferId]) -> Vec<String> {
        let mut names = Names::default();
        buffers.iter().map(|&id| names.buffer(id, &self.program.tables[id].name)).collect()
    }

    fn type_of(&self, buffer: BufferId) -> Type {
        Type::new(self.program.tables[buffer].dtype, &self.program.tables[buffer].shape)
    }

    /// What each symbol that is the size of a placeholder's axis stands for, given operands of these types.
    fn bind(&self, operands: &[Type]) -> Result<Vec<(Symbol, Int)>> {
        let (inputs, given) = (&self.program.inputs, operands.len());
        ensure!(inputs.len() == given, Graph, "there are {} placeholders for {given} operands", inputs.len());
        let mut sizes = Vec::new();
        for (&input, operand) in inputs.iter().zip(operands) {
            let (name, ty) = (&self.program.tables[input].name, self.type_of(input));
            ensure!((ty.dtype, ty.rank()) == (operand.dtype, operand.rank()), Graph, "`{name}` is {ty}, not {operand}");
            let pairs = ty.shape.iter().zip(&operand.shape);
            sizes.extend(pairs.filter_map(|(own, given)| Some((own.as_symbol()?.clone(), given.clone()))));
        }
        Ok(sizes)
    }

    fn result_types(&self, builder: &Builder, operands: &[Type]) -> Result<Vec<Type>> {
        let (program, sizes) = (&self.program, Substitution::of(&self.bind(operands)?));
        let bound = |buffer: &BufferId| sizes.apply_to_type(&self.type_of(*buffer));
        for (input, operand) in program.inputs.iter().zip(operands) {
            let name = &program.tables[*input].name;
            builder.require_same_shape(&bound(input).shape, &operand.shape).map_err(|it| it.context(name))?;
        }
        for (id, buffer) in &program.tables.buffers {
            let context = |error: crate::Error| error.context(format_args!("a size of `{}`", buffer.name));
            bound(&id).shape.iter().try_for_each(|size| builder.require_at_most(&Int::ZERO, size)).map_err(context)?;
        }
        Ok(program.outputs.iter().map(bound).collect())
    }

    fn lower<'b>(
        &self,
        builder: &'b tenlift_loops::Builder,
        operands: &[Array<'b>],
        types: &[Type],
    ) -> Result<Vec<Array<'b>>> {
        let sizes = self.bind(types)?;
        // Indices were proved in range for the placeholders. An operand whose shape is spelt otherwise is read through
        // checks, so that nothing rests on a rule elsewhere having found the two equal.
        let fit = |(&input, &operand): (&BufferId, &Array<'b>)| {
            let (shape, actual) = (Substitution::of(&sizes).apply_to_type(&self.type_of(input)).shape, operand.shape());
            if shape == actual {
                return operand;
            }
            builder.compute(&operand.name(), &shape, |index| {
                let message = "an operand is smaller than its placeholder";
                operand.at(index
                    .iter()
                    .zip(&actual)
                    .map(|(index, size)| builder.index(index).checked_index(size, message)))
            })
        };
        let operands: Vec<_> = self.program.inputs.iter().zip(operands).map(fit).collect();
        builder.include(&self.program, &operands, &sizes)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(f)
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
