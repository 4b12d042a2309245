//! Where tensor expressions are written. Only whole tensors can be defined, so no element is ever left unwritten.

use std::fmt;

use tenlift_core::limits::{MAX_RANK, MAX_TENSOR_BYTES};
use tenlift_core::{DType, Error, ErrorKind, Int, Result, Scalar, Tensor, ensure, error};
use tenlift_graph::Type;
use tenlift_loops::analysis::guard_loads;
use tenlift_loops::{BufferId, Builder, ExprId, Program, ReduceOp, Step};

use super::{Expr, Function, Operand};

/// The shape of a tensor that is one number.
pub const NO_AXES: [Int; 0] = [];

/// A built-in way to combine values, which may be applied in any order. For one of your own, see [`Scope::fold`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reducer {
    /// The sum. Of `bool`, whether any is true.
    Sum,
    /// The product. Of `bool`, whether all are true.
    Product,
    /// The least value, or NaN if there is one.
    Min,
    /// The greatest value, or NaN if there is one.
    Max,
    /// The bitwise and.
    And,
    /// The bitwise or.
    Or,
}

/// Placeholders, and tensors that are defined from them.
///
/// Nothing here fails on the spot, so that expressions can be written with operators. The first mistake is kept, and
/// is the error of [`Scope::finish`].
pub struct Scope {
    builder: Builder,
}

/// A tensor of a [`Scope`].
#[derive(Clone, Copy)]
pub struct Array<'s>(pub(super) tenlift_loops::Array<'s>);

impl Scope {
    /// An empty scope, for a function of this name.
    pub fn new(name: &str) -> Scope {
        Scope { builder: Builder::new(Program { name: name.into(), ..Program::default() }) }
    }

    /// The function's next input. Its sizes may be symbolic.
    pub fn placeholder(&self, name: &str, dtype: DType, shape: impl IntoIterator<Item = impl Into<Int>>) -> Array<'_> {
        Array(self.builder.input(name, dtype, &self.shape(name, shape)))
    }

    /// A tensor whose contents are known.
    pub fn constant(&self, name: &str, tensor: Tensor) -> Array<'_> {
        Array(self.builder.tensor(name, tensor))
    }

    /// A number, with the dtype of its Rust type.
    pub fn scalar(&self, number: impl Into<Scalar>) -> Expr<'_> {
        Expr(self.builder.constant(number))
    }

    /// A size or a fixed index, as an `i64`.
    pub fn size(&self, size: impl Into<Int>) -> Expr<'_> {
        Expr(self.builder.index(size))
    }

    /// The tensor whose element at each index is `element(index)`.
    pub fn compute<'s>(
        &'s self,
        name: &str,
        shape: impl IntoIterator<Item = impl Into<Int>>,
        element: impl FnOnce(&[Expr<'s>]) -> Expr<'s>,
    ) -> Array<'s> {
        Array(self.builder.compute(name, &self.shape(name, shape), |index| element(&self.indices(index)).0))
    }

    /// The tensor whose element at each index is `term(index, position)`, combined over every position in `over`.
    /// Halves are combined in `f32`, and the result stays so.
    pub fn reduce<'s>(
        &'s self,
        name: &str,
        shape: impl IntoIterator<Item = impl Into<Int>>,
        reducer: Reducer,
        over: impl IntoIterator<Item = impl Into<Int>>,
        term: impl FnOnce(&[Expr<'s>], &[Expr<'s>]) -> Expr<'s>,
    ) -> Array<'s> {
        let op = match reducer {
            Reducer::Sum => ReduceOp::Add,
            Reducer::Product => ReduceOp::Mul,
            Reducer::Min => ReduceOp::Min,
            Reducer::Max => ReduceOp::Max,
            Reducer::And => ReduceOp::And,
            Reducer::Or => ReduceOp::Or,
        };
        let (shape, over) = (self.shape(name, shape), self.shape(name, over));
        Array(self.builder.reduce(name, &shape, op, &over, |i, k| term(&self.indices(i), &self.indices(k)).0))
    }

    /// A reduction with a reducer of your own, which gives a tensor for each accumulator. At each index they start as
    /// `initial`, and become `step(accumulators, index, position)` at each position in `over`, in row-major order.
    pub fn fold<'s>(
        &'s self,
        name: &str,
        shape: impl IntoIterator<Item = impl Into<Int>>,
        over: impl IntoIterator<Item = impl Into<Int>>,
        initial: &[Expr<'s>],
        step: impl FnOnce(&[Expr<'s>], &[Expr<'s>], &[Expr<'s>]) -> Vec<Expr<'s>>,
    ) -> Vec<Array<'s>> {
        let (shape, over) = (self.shape(name, shape), self.shape(name, over));
        let initial: Vec<_> = initial.iter().map(|value| value.0).collect();
        let results = self.builder.fold(name, &shape, &over, &initial, |totals, i, k| {
            let totals: Vec<_> = totals.iter().copied().map(Expr).collect();
            step(&totals, &self.indices(i), &self.indices(k)).into_iter().map(|value| value.0).collect()
        });
        results.into_iter().map(Array).collect()
    }

    /// The results of the function that [`Options::host_function`](crate::Options::host_function) registers under
    /// this name.
    pub fn host_call<'s>(&'s self, function: &str, operands: &[Array<'s>], results: &[Type]) -> Vec<Array<'s>> {
        let builder = &self.builder;
        let results: Vec<_> =
            results.iter().map(|ty| builder.buffer(function, ty.dtype, &self.shape(function, &ty.shape))).collect();
        match self.own(operands) {
            Ok(operands) => {
                builder.opaque(&results, &[], |_| builder.call(builder.host_function(function), &operands, &results))
            }
            Err(mistake) => builder.fail(mistake),
        }
        results.into_iter().map(Array).collect()
    }

    /// The function from the placeholders to `outputs`, or the first mistake that was made in the scope.
    pub fn finish(&self, outputs: &[Array<'_>]) -> Result<Function> {
        self.builder.check()?;
        let outputs: Vec<_> = self.own(outputs)?.iter().map(|output| output.id()).collect();
        let builder = Builder::new(self.builder.with_program(|program| program.clone()));
        for id in outputs {
            let is_taken = builder.with_program(|program| {
                program.inputs.contains(&id)
                    || program.outputs.contains(&id)
                    || program.constants.iter().any(|it| it.0 == id)
            });
            let array = builder.array(id);
            builder.output(if is_taken {
                builder.compute(&array.name(), &array.shape(), |i| array.at(i))
            } else {
                array
            });
        }
        let mut program = builder.finish()?;
        program.verify().map_err(|mistake| Error::new(ErrorKind::Graph, mistake))?;
        for step in &mut program.body {
            if let Step::Run(nest) = step {
                guard_loads(&mut program.tables, &mut program.faults, nest);
            }
        }
        Ok(Function { program: program.into() })
    }

    /// The expression of this scope that has this [`Expr::id`].
    pub fn expr(&self, id: u32) -> Result<Expr<'_>> {
        let count = self.builder.with_program(|program| program.tables.expr_count());
        ensure!((id as usize) < count, Graph, "the scope has no expression {id}");
        Ok(Expr(self.builder.value(ExprId::from_u32(id))))
    }

    /// The tensor of this scope that has this [`Array::id`].
    pub fn array(&self, id: u32) -> Result<Array<'_>> {
        let count = self.builder.with_program(|program| program.tables.buffers.len());
        ensure!((id as usize) < count, Graph, "the scope has no tensor {id}");
        Ok(Array(self.builder.array(BufferId::from_u32(id))))
    }

    fn indices(&self, indices: &[Int]) -> Vec<Expr<'_>> {
        indices.iter().map(|index| self.size(index)).collect()
    }

    fn own<'a>(&self, arrays: &[Array<'a>]) -> Result<Vec<tenlift_loops::Array<'a>>> {
        let foreign = arrays.iter().find(|array| !std::ptr::eq(array.0.builder(), &self.builder));
        foreign.map_or_else(
            || Ok(arrays.iter().map(|array| array.0).collect()),
            |array| Err(error!(Graph, "`{}` belongs to another scope", array.0.name())),
        )
    }

    fn shape(&self, name: &str, sizes: impl IntoIterator<Item = impl Into<Int>>) -> Vec<Int> {
        let shape: Vec<Int> = sizes.into_iter().take(MAX_RANK + 1).map(Into::into).collect();
        let known = || shape.iter().filter_map(Int::as_constant);
        if shape.len() > MAX_RANK {
            self.builder.fail(error!(Limit, "`{name}` has more than {MAX_RANK} axes"));
        } else if known().any(|size| size < 0) {
            self.builder.fail(error!(Graph, "`{name}` has a negative size in {shape:?}"));
        } else if known().fold(1, |product: u64, size| product.saturating_mul(size.max(1) as u64)) > MAX_TENSOR_BYTES {
            self.builder.fail(error!(Limit, "the shape {shape:?} of `{name}` passes the limit of {MAX_TENSOR_BYTES}"));
        }
        shape
    }
}

impl<'s> Array<'s> {
    /// The element at `indices`, which are integers. One that cannot be proved in range is checked at run time.
    pub fn at(self, indices: impl IntoIterator<Item = impl Into<Operand<'s>>>) -> Expr<'s> {
        let index = |index: Operand<'s>| index.0.resolve(self.0.builder(), DType::I64).unchecked_index();
        Expr(self.0.at(indices.into_iter().map(Into::into).map(index)))
    }

    /// The element of a tensor with no axes.
    pub fn get(self) -> Expr<'s> {
        Expr(self.0.get())
    }

    /// The type of the elements.
    pub fn dtype(self) -> DType {
        self.0.dtype()
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<Int> {
        self.0.shape()
    }

    /// A number from which [`Scope::array`] gives this back, for bindings that cannot hold a borrow.
    pub fn id(self) -> u32 {
        self.0.id().as_u32()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{:?}", self.0.name(), self.dtype(), self.shape())
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.builder.with_program(|program| program.to_string()))
    }
}
