//! The handle of a buffer: loads, stores, and its definition.

use tenlift_core::{DType, Int, error};

use super::{Builder, Operand, Value};
use crate::{Buffer, BufferId, Definition, Expr, Indices, ReduceOp, Stmt};

/// A buffer of a [`Builder`].
#[derive(Clone, Copy)]
pub struct Array<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: BufferId,
}

impl<'b> Array<'b> {
    /// The buffer's id in the program.
    pub fn id(self) -> BufferId {
        self.id
    }

    /// The builder that this belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// The name in dumps.
    pub fn name(self) -> String {
        self.read(|buffer| buffer.name.clone())
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.read(|buffer| buffer.dtype)
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<Int> {
        self.read(|buffer| buffer.shape.clone())
    }

    /// The number of axes.
    pub fn rank(self) -> usize {
        self.read(|buffer| buffer.shape.len())
    }

    /// Whether this lies in memory that an update can take over: a loop's state, an input that is also an output, or
    /// the result of [`Builder::update`].
    pub fn is_replaceable(self) -> bool {
        self.builder.state.borrow().replaceable.contains(&self.id)
    }

    /// Says that this [`is_replaceable`](Array::is_replaceable).
    pub fn replaceable(self) -> Array<'b> {
        self.builder.state.borrow_mut().replaceable.insert(self.id);
        self
    }

    /// The element at `indices`. It is read wherever the value is used, and not now: see [`Builder::bind`].
    pub fn at(self, indices: impl IntoIterator<Item = impl Into<Int>>) -> Value<'b> {
        let indices = self.indices(indices);
        let uniform = self.builder.state.borrow().uniform.get(&self.id).copied();
        match uniform {
            Some(value) => self.builder.value(self.builder.with_program(|it| it.tables.with_checks(value, &indices))),
            None => self.builder.intern(Expr::Load(self.id, indices)),
        }
    }

    /// The one element of a buffer with no axes.
    pub fn get(self) -> Value<'b> {
        self.at([0; 0])
    }

    /// Appends the nest that defines this buffer, as [`Builder::compute`] does a new one.
    pub fn define(self, element: impl FnOnce(&[Int]) -> Value<'b>) -> Array<'b> {
        let (axes, indices) = self.builder.axes("i", &self.shape());
        let value = self.fit(element(&indices).into());
        self.builder.nest(axes, Definition::Compute { output: self.id, value: value.id });
        self
    }

    /// The statement `self[indices] = value`. An `f32` is rounded if the buffer holds halves.
    pub fn store(self, indices: impl IntoIterator<Item = impl Into<Int>>, value: impl Into<Operand<'b>>) {
        self.write(self.indices(indices), None, value.into());
    }

    /// The statement that stores the one element of a buffer with no axes.
    pub fn set(self, value: impl Into<Operand<'b>>) {
        self.store([0; 0], value);
    }

    /// The statement `self[indices] = op(self[indices], value)`. Such updates may be combined in any order.
    pub fn accumulate(
        self,
        op: ReduceOp,
        indices: impl IntoIterator<Item = impl Into<Int>>,
        value: impl Into<Operand<'b>>,
    ) {
        if self.dtype().is_half() {
            self.builder.fail(error!(Graph, "`{}` holds {}: accumulate in f32", self.name(), self.dtype()));
        }
        self.write(self.indices(indices), Some(self.builder.reduction(op, self.dtype())), value.into());
    }

    fn write(self, indices: Indices, reduce: Option<ReduceOp>, value: Operand<'b>) {
        self.builder.statement(Stmt::Store { buffer: self.id, indices, reduce, value: self.fit(value).id });
    }

    fn read<T>(self, read: impl FnOnce(&Buffer) -> T) -> T {
        read(&self.builder.state.borrow().program.tables[self.id])
    }

    fn fit(self, value: Operand<'b>) -> Value<'b> {
        let dtype = self.dtype();
        let value = value.resolve(self.builder, dtype);
        if value.dtype() != dtype && value.dtype() != dtype.computed_as() && value.dtype().computed_as() != dtype {
            self.builder.fail(error!(Graph, "`{}` holds {dtype}, but is given {}", self.name(), value.dtype()));
        }
        value.cast(dtype)
    }

    fn indices(self, indices: impl IntoIterator<Item = impl Into<Int>>) -> Indices {
        let mut indices: Indices = indices.into_iter().map(|index| self.builder.simplify(&index.into())).collect();
        let (rank, given) = (self.rank(), indices.len());
        if given != rank {
            self.builder.fail(error!(Graph, "`{}` has {rank} axes, but is given {given} indices", self.name()));
            indices.resize(rank, Int::ZERO);
        }
        indices
    }
}
