//! Writing loop programs: tensor expressions as closures over indices, which become [`Nest`]s.
//!
//! ```text
//! let product = builder.reduce("c", &[m, n], ReduceOp::Add, &[k], |i, r| a.at([&i[0], &r[0]]) * b.at([&r[0], &i[1]]));
//! let result = builder.compute("y", &product.shape(), |i| (product.at(i) * 0.5).tanh());
//! ```
//!
//! Handles are `Copy` and borrow the builder, so operators need no context. Nothing panics and nothing returns a
//! `Result`: the first mistake is kept, and comes out of [`Builder::check`] or [`Builder::finish`].

mod array;
mod include;
mod statements;
mod unrolled;
mod value;

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::Ranges;
use tenlift_core::{DType, Error, Int, Result, Scalar, Tensor, error};

pub use array::Array;
pub use unrolled::Unrolled;
pub use value::{Operand, Value};

use crate::{
    Axis, Buffer, BufferId, Definition, Expr, ExprId, Fault, FaultId, Nest, Origin, OriginId, Program, ReduceOp, Step,
    Stmt,
};

/// Appends nests to a [`Program`].
#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    program: Program,
    /// Of every variable and checked index so far. No two loops share a variable, so none need be forgotten.
    ranges: Ranges,
    /// The open blocks of the opaque nest being written, outermost first.
    blocks: Vec<Vec<Stmt>>,
    origin: Option<OriginId>,
    faults: FxHashMap<(OriginId, String), FaultId>,
    /// The value of each array that [`Builder::uniform`] made.
    uniform: FxHashMap<BufferId, ExprId>,
    /// See [`Array::is_replaceable`].
    replaceable: FxHashSet<BufferId>,
    mistake: Option<Error>,
}

impl State {
    fn origin(&mut self) -> OriginId {
        *self.origin.get_or_insert_with(|| self.program.origins.push(Origin::default()))
    }
}

impl Builder {
    /// A builder that appends to `program`.
    pub fn new(program: Program) -> Builder {
        Builder { state: RefCell::new(State { program, ..State::default() }) }
    }

    /// The program, or the first mistake made in writing it.
    pub fn finish(self) -> Result<Program> {
        self.check()?;
        Ok(self.state.into_inner().program)
    }

    /// The first mistake so far, if there is one.
    pub fn check(&self) -> Result<()> {
        self.state.borrow().mistake.clone().map_or(Ok(()), Err)
    }

    /// Records a mistake, unless there is one already.
    pub fn fail(&self, mistake: Error) {
        self.state.borrow_mut().mistake.get_or_insert(mistake);
    }

    /// Reads or changes the program so far. `access` must not use the builder or its handles.
    pub fn with_program<T>(&self, access: impl FnOnce(&mut Program) -> T) -> T {
        access(&mut self.state.borrow_mut().program)
    }

    /// Says where the nests and faults that follow come from.
    pub fn set_origin(&self, origin: Origin) -> OriginId {
        let state = &mut *self.state.borrow_mut();
        *state.origin.insert(state.program.origins.push(origin))
    }

    /// Where the nests and faults that follow come from.
    pub fn origin(&self) -> Origin {
        let state = self.state.borrow();
        state.origin.map(|id| state.program.origins[id].clone()).unwrap_or_default()
    }

    /// Appends a step.
    pub fn push(&self, step: Step<Nest>) {
        self.with_program(|program| program.body.push(step));
    }

    /// The steps that `write` appends, kept out of the program: the body of a branch or a loop.
    pub fn capture<T>(&self, write: impl FnOnce() -> T) -> (Vec<Step<Nest>>, T) {
        let outer = self.with_program(|program| std::mem::take(&mut program.body));
        let result = write();
        (self.with_program(|program| std::mem::replace(&mut program.body, outer)), result)
    }

    /// The handle of an expression of this builder's program.
    pub fn value(&self, id: ExprId) -> Value<'_> {
        Value { builder: self, id }
    }

    /// The handle of a buffer of this builder's program.
    pub fn array(&self, id: BufferId) -> Array<'_> {
        Array { builder: self, id }
    }

    /// A new row-major buffer, which a nest or a copy is yet to define.
    pub fn buffer(&self, name: &str, dtype: DType, shape: &[Int]) -> Array<'_> {
        self.require_real(dtype);
        self.array(self.with_program(|program| program.tables.buffers.push(Buffer::new(name, dtype, shape.to_vec()))))
    }

    /// A new row-major input of the program.
    pub fn input(&self, name: &str, dtype: DType, shape: &[Int]) -> Array<'_> {
        let array = self.buffer(name, dtype, shape);
        self.with_program(|program| program.inputs.push(array.id));
        array
    }

    /// Makes `array` the program's next output.
    pub fn output(&self, array: Array<'_>) {
        self.with_program(|program| program.outputs.push(array.id));
    }

    /// A buffer that holds `tensor`.
    pub fn tensor(&self, name: &str, tensor: Tensor) -> Array<'_> {
        let shape: Vec<Int> = tensor.shape().iter().map(|&size| size.into()).collect();
        let array = self.buffer(name, tensor.dtype(), &shape);
        self.with_program(|program| program.constants.push((array.id, tensor)));
        array
    }

    /// An array with no memory, whose every element is `value`. It can only be read with [`Array::at`].
    pub fn uniform<'b>(&'b self, name: &str, shape: &[Int], value: Value<'b>) -> Array<'b> {
        let array = self.buffer(name, value.dtype(), shape);
        self.state.borrow_mut().uniform.insert(array.id, value.id);
        array
    }

    /// `array`, or a copy of it if it has no memory.
    pub fn in_memory<'b>(&'b self, array: Array<'b>) -> Array<'b> {
        let is_uniform = self.state.borrow().uniform.contains_key(&array.id);
        if is_uniform { self.compute(&array.name(), &array.shape(), |index| array.at(index)) } else { array }
    }

    /// The number by which statements call the host function of this name.
    pub fn host_function(&self, name: &str) -> u32 {
        self.with_program(|Program { functions, .. }| {
            let known = functions.iter().position(|known| **known == *name);
            known.unwrap_or_else(|| {
                functions.push(name.into());
                functions.len() - 1
            }) as u32
        })
    }

    /// A constant of its own dtype.
    pub fn constant(&self, value: impl Into<Scalar>) -> Value<'_> {
        self.intern(Expr::Constant(value.into()))
    }

    /// A constant, cast to `dtype`.
    pub fn literal(&self, dtype: DType, value: impl Into<Scalar>) -> Value<'_> {
        self.constant(value.into().cast(dtype))
    }

    /// An index or a size, as an `i64`.
    pub fn index(&self, index: impl Into<Int>) -> Value<'_> {
        self.intern(Expr::Index(self.simplify(&index.into())))
    }

    /// Whether `a < b`, for indices. Analyses understand this, where they would not a comparison of values.
    pub fn less(&self, a: impl Into<Int>, b: impl Into<Int>) -> Value<'_> {
        let slack = self.simplify(&(b.into() - a.into() - 1));
        if self.proves(&slack) {
            self.constant(true)
        } else if self.proves(&(-&slack - 1)) {
            self.constant(false)
        } else {
            self.intern(Expr::NonNegative(slack))
        }
    }

    /// Whether `a <= b`, for indices.
    pub fn at_most(&self, a: impl Into<Int>, b: impl Into<Int>) -> Value<'_> {
        self.less(a, b.into() + 1)
    }

    /// Whether `a == b`, for indices.
    pub fn equal(&self, a: impl Into<Int>, b: impl Into<Int>) -> Value<'_> {
        self.within(a.into() - b.into(), 1)
    }

    /// Whether `0 <= index < limit`.
    pub fn within(&self, index: impl Into<Int>, limit: impl Into<Int>) -> Value<'_> {
        let index = index.into();
        self.at_most(0, &index) & self.less(index, limit)
    }

    /// `index` in the simplest form that the ranges of its variables allow.
    pub fn simplify(&self, index: &Int) -> Int {
        self.state.borrow().ranges.simplify(index)
    }

    /// Whether `value >= 0` follows from the ranges of its variables.
    pub fn proves(&self, value: &Int) -> bool {
        self.state.borrow().ranges.non_negative(value)
    }

    /// The handle of `expr`, which is taken as it is.
    pub fn intern(&self, expr: Expr) -> Value<'_> {
        let value = self.value(self.with_program(|program| program.tables.intern(expr)));
        self.require_real(value.dtype());
        value
    }

    fn require_real(&self, dtype: DType) {
        if dtype.is_complex() {
            self.fail(error!(Graph, "loops do not take {dtype}: work on the real and imaginary parts"));
        }
    }

    /// A new buffer whose element at each index is `element(index)`.
    pub fn compute<'b>(&'b self, name: &str, shape: &[Int], element: impl FnOnce(&[Int]) -> Value<'b>) -> Array<'b> {
        let (axes, indices) = self.axes("i", shape);
        let value = self.own(element(&indices));
        let output = self.buffer(name, value.dtype(), shape);
        self.nest(axes, Definition::Compute { output: output.id, value: value.id });
        output
    }

    /// A new buffer whose element at each index is `term(index, position)` combined over every position in `over`.
    /// Halves are combined in `f32`, which is then the dtype of the result. On `bool`, a sum or a maximum is or, and a
    /// product or a minimum is and.
    pub fn reduce<'b>(
        &'b self,
        name: &str,
        shape: &[Int],
        op: ReduceOp,
        over: &[Int],
        term: impl FnOnce(&[Int], &[Int]) -> Value<'b>,
    ) -> Array<'b> {
        let (axes, indices) = self.axes("i", shape);
        let (over, positions) = self.axes("k", over);
        let value = self.own(term(&indices, &positions)).widen();
        let op = self.reduction(op, value.dtype());
        let output = self.buffer(name, value.dtype(), shape);
        self.nest(axes, Definition::Reduce { output: output.id, op, over, value: value.id });
        output
    }

    fn reduction(&self, op: ReduceOp, dtype: DType) -> ReduceOp {
        match op {
            ReduceOp::Add | ReduceOp::Max if dtype == DType::Bool => ReduceOp::Or,
            ReduceOp::Mul | ReduceOp::Min if dtype == DType::Bool => ReduceOp::And,
            ReduceOp::And | ReduceOp::Or if dtype.is_float() => {
                self.fail(error!(Graph, "`{}` does not take {dtype}", op.binary().name()));
                op
            }
            _ => op,
        }
    }

    /// `value`, if it is of this builder.
    fn own<'b>(&'b self, value: Value<'b>) -> Value<'b> {
        if std::ptr::eq(value.builder, self) {
            return value;
        }
        self.fail(error!(Graph, "a value of one program is used in another"));
        self.literal(value.dtype(), 0)
    }

    fn variable(&self, name: String, begin: &Int, end: &Int) -> tenlift_core::Var {
        let state = &mut *self.state.borrow_mut();
        let var = state.program.tables.var(name);
        state.ranges.declare(var, begin, end);
        var
    }

    fn axes(&self, prefix: &str, shape: &[Int]) -> (Vec<Axis>, Vec<Int>) {
        let axis = |(position, extent): (usize, &Int)| {
            let name = if shape.len() == 1 { prefix.into() } else { format!("{prefix}{position}") };
            let var = self.variable(name, &Int::ZERO, extent);
            (Axis { var, extent: extent.clone() }, Int::from(var))
        };
        shape.iter().enumerate().map(axis).unzip()
    }

    fn nest(&self, axes: Vec<Axis>, definition: Definition) {
        self.nest_over(None, axes, definition);
    }

    fn nest_over(&self, base: Option<BufferId>, axes: Vec<Axis>, definition: Definition) {
        let origin = self.state.borrow_mut().origin();
        self.push(Step::Run(Nest { origin, axes, definition, base }));
    }

    fn fault(&self, message: &str) -> FaultId {
        let state = &mut *self.state.borrow_mut();
        let origin = state.origin();
        let new = || state.program.faults.push(Fault { origin, message: message.into() });
        *state.faults.entry((origin, message.into())).or_insert_with(new)
    }
}
