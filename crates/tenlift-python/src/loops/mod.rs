//! Tensor expressions. Expressions and tensors cross as their ids, each in a tuple of one where a number could stand.

mod schedule;

use std::thread::{self, ThreadId};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tenlift::loops::{Array, Expr, Operand, Reducer};
use tenlift::{Arg, DType, Int};

pub(crate) use self::schedule::{Buffer, Loop, Schedule};
use crate::arrays::to_tensor;
use crate::builder::argument_from_python;
use crate::errors::{OrRaise, throw};
use crate::program::Program;
use crate::size::{PyType, shape_from_python, type_from_python, type_to_python};

type Shape<'py> = Vec<Bound<'py, PyAny>>;

/// Placeholders and the tensors defined from them. Only the thread that made it can use it.
#[pyclass(frozen, module = "tenlift._native")]
pub(crate) struct Scope {
    thread: ThreadId,
    scope: tenlift::loops::Scope,
}

// SAFETY: only `thread` reaches `scope`.
unsafe impl Sync for Scope {}

impl Scope {
    fn get(&self) -> PyResult<&tenlift::loops::Scope> {
        if thread::current().id() != self.thread {
            throw!(Graph, "a scope is used by another thread than the one that made it");
        }
        Ok(&self.scope)
    }

    fn expr(&self, id: u32) -> PyResult<Expr<'_>> {
        self.get()?.expr(id).or_raise()
    }

    fn arrays(&self, ids: &[u32]) -> PyResult<Vec<Array<'_>>> {
        ids.iter().map(|&id| self.get()?.array(id).or_raise()).collect()
    }

    fn operand(&self, operand: &Bound<'_, PyAny>) -> PyResult<Operand<'_>> {
        if operand.is_instance_of::<PyTuple>() {
            return Ok(self.expr(operand.extract::<(u32,)>()?.0)?.into());
        }
        match argument_from_python(operand, true)? {
            Arg::Scalar(number) => Ok(number.into()),
            Arg::Int(size) => Ok(size.as_constant().map_or_else(|| size.into(), Operand::from)),
            _ => throw!(Graph, "{} is not an expression or a number", operand.repr()?),
        }
    }

    /// What `callback` gives for these lists of expressions. An exception is kept in `failure`, and gives a zero.
    fn call(&self, callback: &Bound<'_, PyAny>, lists: &[&[Expr<'_>]], failure: &mut PyResult<()>) -> Vec<Expr<'_>> {
        let ids: Vec<Vec<u32>> = lists.iter().map(|list| list.iter().map(|expr| expr.id()).collect()).collect();
        let returned = callback.call1((ids,)).and_then(|ids| ids.extract::<Vec<u32>>());
        let exprs = returned.and_then(|ids| ids.into_iter().map(|id| self.expr(id)).collect::<PyResult<Vec<_>>>());
        let exprs = exprs.map_err(|exception| *failure = Err(exception));
        exprs.ok().filter(|exprs| !exprs.is_empty()).unwrap_or_else(|| vec![self.scope.size(0)])
    }
}

#[pymethods]
impl Scope {
    #[new]
    fn new(name: &str) -> Scope {
        crate::gil::survive_exit();
        Scope { thread: thread::current().id(), scope: tenlift::loops::Scope::new(name) }
    }

    fn placeholder(&self, name: &str, ty: PyType<'_>) -> PyResult<u32> {
        let ty = type_from_python(&ty)?;
        Ok(self.get()?.placeholder(name, ty.dtype, ty.shape).id())
    }

    fn constant(&self, name: &str, array: &Bound<'_, PyAny>) -> PyResult<u32> {
        Ok(self.get()?.constant(name, to_tensor(array)?).id())
    }

    fn compute(&self, name: &str, shape: Shape<'_>, element: &Bound<'_, PyAny>) -> PyResult<u32> {
        let mut failure = Ok(());
        let array =
            self.get()?.compute(name, shape_from_python(&shape)?, |i| self.call(element, &[i], &mut failure)[0]);
        failure.map(|()| array.id())
    }

    fn reduce(
        &self,
        name: &str,
        shape: Shape<'_>,
        reducer: &str,
        over: Shape<'_>,
        term: &Bound<'_, PyAny>,
    ) -> PyResult<u32> {
        let reducer = match reducer {
            "sum" => Reducer::Sum,
            "product" => Reducer::Product,
            "min" => Reducer::Min,
            "max" => Reducer::Max,
            "and" => Reducer::And,
            "or" => Reducer::Or,
            _ => throw!(Graph, "unknown reducer `{reducer}`: expected sum, product, min, max, and or or"),
        };
        let (shape, over, mut failure) = (shape_from_python(&shape)?, shape_from_python(&over)?, Ok(()));
        let array = self.get()?.reduce(name, shape, reducer, over, |i, k| self.call(term, &[i, k], &mut failure)[0]);
        failure.map(|()| array.id())
    }

    fn fold(
        &self,
        name: &str,
        shape: Shape<'_>,
        over: Shape<'_>,
        initial: Vec<u32>,
        step: &Bound<'_, PyAny>,
    ) -> PyResult<Vec<u32>> {
        let initial = initial.into_iter().map(|id| self.expr(id)).collect::<PyResult<Vec<_>>>()?;
        let (shape, over, mut failure) = (shape_from_python(&shape)?, shape_from_python(&over)?, Ok(()));
        let arrays = self
            .get()?
            .fold(name, shape, over, &initial, |totals, i, k| self.call(step, &[totals, i, k], &mut failure));
        failure.map(|()| arrays.into_iter().map(Array::id).collect())
    }

    fn host_call(&self, function: &str, operands: Vec<u32>, results: Vec<PyType<'_>>) -> PyResult<Vec<u32>> {
        let results = results.iter().map(type_from_python).collect::<PyResult<Vec<_>>>()?;
        Ok(self.get()?.host_call(function, &self.arrays(&operands)?, &results).into_iter().map(Array::id).collect())
    }

    fn finish(&self, outputs: Vec<u32>) -> PyResult<Function> {
        self.get()?.finish(&self.arrays(&outputs)?).map(Function).or_raise()
    }

    fn type_of<'py>(&self, py: Python<'py>, array: u32) -> PyResult<PyType<'py>> {
        let array = self.arrays(&[array])?[0];
        type_to_python(py, &tenlift::Type::new(array.dtype(), array.shape()))
    }

    fn buffer(&self, array: u32) -> PyResult<Buffer> {
        Ok(Buffer(self.arrays(&[array])?[0].into()))
    }

    fn dtype_of(&self, id: u32) -> PyResult<&'static str> {
        Ok(self.expr(id)?.dtype().name())
    }

    fn at(&self, array: u32, indices: Vec<Bound<'_, PyAny>>) -> PyResult<u32> {
        let indices = indices.iter().map(|index| self.operand(index)).collect::<PyResult<Vec<_>>>()?;
        Ok(self.arrays(&[array])?[0].at(indices).id())
    }

    /// `operand` as `dtype`, or with `bits`, its bits as that.
    fn cast(&self, operand: &Bound<'_, PyAny>, dtype: &str, bits: bool) -> PyResult<u32> {
        let dtype: DType = dtype.parse().or_raise()?;
        let is_float = operand.is_instance_of::<pyo3::types::PyFloat>();
        let expr =
            if is_float { self.get()?.scalar(0.0) } else { self.get()?.size(Int::ZERO) }.like(self.operand(operand)?);
        Ok(if bits { expr.bitcast(dtype) } else { expr.cast(dtype) }.id())
    }

    fn select(&self, condition: u32, then: &Bound<'_, PyAny>, otherwise: &Bound<'_, PyAny>) -> PyResult<u32> {
        Ok(self.expr(condition)?.select(self.operand(then)?, self.operand(otherwise)?).id())
    }

    fn unary(&self, name: &str, id: u32) -> PyResult<u32> {
        let a = self.expr(id)?;
        macro_rules! named {
            ($($method:ident)+) => {
                match name {
                    "neg" => -a,
                    "not" => !a,
                    $(stringify!($method) => a.$method(),)+
                    _ => throw!(Graph, "there is no function `{name}`"),
                }
            };
        }
        let result = named!(abs floor ceil trunc round sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos
            atan sinh cosh tanh asinh acosh atanh sigmoid erf erfc lgamma is_nan);
        Ok(result.id())
    }

    fn binary(&self, name: &str, id: u32, other: &Bound<'_, PyAny>, reflected: bool) -> PyResult<u32> {
        use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Rem, Shl, Shr, Sub};
        let own = self.expr(id)?;
        let other = own.like(self.operand(other)?);
        let (a, b) = if reflected { (other, own) } else { (own, other) };
        macro_rules! named {
            ($($method:ident)+) => {
                match name {
                    $(stringify!($method) => a.$method(b),)+
                    _ => throw!(Graph, "there is no function `{name}`"),
                }
            };
        }
        Ok(named!(add sub mul div rem bitand bitor bitxor shl shr min max pow atan2 eq ne lt le gt ge).id())
    }
}

/// A finished tensor expression.
#[pyclass(frozen, str = "{0}", module = "tenlift._native")]
pub(crate) struct Function(pub tenlift::loops::Function);

#[pymethods]
impl Function {
    fn compile(&self, keywords: Bound<'_, PyDict>) -> PyResult<Program> {
        Program::new(keywords, |options| self.0.compile(options)).map(Program::without_graph)
    }

    fn schedule(&self) -> PyResult<Schedule> {
        self.0.schedule().map(Schedule).or_raise()
    }
}
