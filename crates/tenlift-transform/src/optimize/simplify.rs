//! What is done to each kept op as it is added: rewrites that change no result, folding, and CSE.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tenlift_core::{DType, Int, Result, Scalar};
use tenlift_graph::internal::*;
use tenlift_graph::{Arg, Builder, Call, Definition, OpId, Value, Values, args};
use tenlift_ops::op;

use super::fold::fold;

/// Constants of at most this many bytes are compared by content, and larger ones by address.
const MAX_COMPARED_BYTES: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
enum Constant {
    Scalar(Scalar),
    Size(Int),
    Small(DType, Vec<usize>, Vec<u8>),
    Large(DType, Vec<usize>, *const u8),
}

#[derive(Default)]
pub(super) struct Simplifier {
    constants: RefCell<FxHashMap<Constant, Value>>,
    nodes: RefCell<FxHashMap<(OpId, Vec<Arg>), Values>>,
}

impl Simplifier {
    /// The results of `call`, which is added to the builder unless there is a simpler way to have them.
    pub(super) fn apply(&self, b: &Builder, call: Call) -> Result<Values> {
        let operands: Values = call.operands().into_iter().map(|operand| self.intern(b, operand)).collect();
        let call = call.with_operands(&operands);
        let key = (call.op(), call.args().to_vec());
        // What was made in a subgraph that has ended is of no use.
        let usable = |results: &&Values| results.iter().all(|&result| b.check_usable(result).is_ok());
        if let Some(results) = self.nodes.borrow().get(&key).filter(usable) {
            return Ok(results.clone());
        }
        let results = match self.rewrite(b, &call)? {
            Some(result) => [result].into_iter().collect(),
            None => fold(b, &call).map_or_else(|| b.reapply(call), Ok)?,
        };
        self.nodes.borrow_mut().insert(key, results.clone());
        Ok(results)
    }

    /// The first value that was this constant.
    fn intern(&self, b: &Builder, value: Value) -> Value {
        let constant = match b.definition(value) {
            Definition::Scalar(scalar) => Constant::Scalar(scalar),
            Definition::Size(size) => Constant::Size(size),
            Definition::Constant(tensor) if tensor.bytes().len() <= MAX_COMPARED_BYTES => {
                Constant::Small(tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().to_vec())
            }
            Definition::Constant(tensor) => {
                Constant::Large(tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().as_ptr())
            }
            _ => return value,
        };
        *self.constants.borrow_mut().entry(constant).or_insert(value)
    }

    /// Applies a primitive. Every argument is given, and the operands have one dtype.
    fn op(&self, b: &Builder, op: OpId, args: Vec<Arg>) -> Result<Value> {
        Ok(self.apply(b, Call::new(b.registry(), op, args))?[0])
    }

    fn rewrite(&self, b: &Builder, call: &Call) -> Result<Option<Value>> {
        let operands = call.operands();
        // A guarded lowering is the user's own, so nothing is known of what the op does.
        let overridden = call.definition().lowering.as_ref().is_some_and(|lowering| lowering.is_guarded());
        let Some(&x) = operands.first().filter(|_| !overridden) else { return Ok(None) };
        let (id, dtype) = (call.op(), b.dtype(x));
        let inner = || {
            let inner = b.inspect(|graph| graph.call(graph.producer(x)?));
            inner.filter(|inner| inner.op() == call.op())
        };
        // The number in an operand, if the other operand alone decides the result's shape.
        let number = |position: usize| match b.definition(operands[position]) {
            Definition::Scalar(scalar) => Some(scalar.to::<f64>()),
            Definition::Constant(tensor)
                if tensor.len() == 1 && tensor.shape().len() <= b.rank(operands[1 - position]) =>
            {
                tensor.scalars().next().map(Scalar::to)
            }
            _ => None,
        };
        Ok(Some(match id {
            op::STOP_GRADIENT => x,
            op::ASTYPE | op::BITCAST if call.dtype("dtype") == dtype => x,
            op::RESHAPE | op::BROADCAST_TO if call.sizes("shape") == b.shape(x) => x,
            op::PERMUTE_DIMS if call.axes("axes").into_iter().eq(0..b.rank(x)) => x,
            op::CONCAT if operands.len() == 1 => x,
            op::STRIDED_SLICE
                if call.sizes("shape") == b.shape(x)
                    && call.sizes("starts").iter().all(|start| start.is(0))
                    && call.ints("steps").iter().all(|&step| step == 1) =>
            {
                x
            }
            op::RESHAPE | op::BROADCAST_TO if let Some(inner) = inner() => {
                self.op(b, id, args![inner.operand(0), call.sizes("shape")])?
            }
            op::PERMUTE_DIMS if let Some(inner) = inner() => {
                let first = inner.axes("axes");
                let axes: Vec<usize> = call.axes("axes").into_iter().map(|axis| first[axis]).collect();
                self.op(b, id, args![inner.operand(0), axes])?
            }
            op::ASTYPE if let Some(inner) = inner().filter(|inner| widens(b.dtype(inner.operand(0)), dtype)) => {
                self.op(b, id, args![inner.operand(0), call.dtype("dtype")])?
            }
            op::NEGATIVE if let Some(inner) = inner() => inner.operand(0),
            op::MULTIPLY | op::DIVIDE if number(1) == Some(1.0) => x,
            op::MULTIPLY if number(0) == Some(1.0) => operands[1],
            op::DIVIDE if let Some(inverse) = number(1).and_then(|divisor| exact_inverse(divisor, dtype)) => {
                self.op(b, op::MULTIPLY, args![x, b.scalar(inverse)])?
            }
            op::MATMUL | op::CONTRACT => return self.product_with_uniform(b, call),
            _ => return Ok(None),
        }))
    }

    /// A sum of products in which one operand is a single number throughout, as the imaginary part of a real matrix is.
    /// All rows of that operand give the same sums, so one is computed and then broadcast.
    fn product_with_uniform(&self, b: &Builder, call: &Call) -> Result<Option<Value>> {
        for side in 0..2 {
            let (operand, shape) = (call.operand(side), b.shape(call.operand(side)));
            let spread = b.inspect(|graph| graph.call(graph.producer(operand)?));
            let number = spread.filter(|it| it.op() == op::BROADCAST_TO).map(|it| it.operand(0));
            let Some(number) = number.filter(|&it| b.rank(it) == 0) else { continue };
            // Whether the axis has to keep its size, to match one of the other operand.
            let is_paired = |axis: usize| match call.op() {
                op::MATMUL => {
                    let is_summed_last = (side == 0) != call.flag(["transpose_a", "transpose_b"][side]);
                    shape.len() == 1 || shape.len() - axis == if is_summed_last { 1 } else { 2 }
                }
                _ => {
                    let labels = [call.ints("a_labels"), call.ints("b_labels")];
                    labels[1 - side].contains(&labels[side][axis])
                }
            };
            let size = |axis: usize| if is_paired(axis) { shape[axis].clone() } else { Int::ONE };
            let row: Vec<Int> = (0..shape.len()).map(size).collect();
            if row[..] != shape[..] {
                // The whole product is added only for its shape, and is dropped as dead.
                let (whole, mut operands) = (b.shape(b.reapply(call.clone())?[0]), call.operands());
                operands[side] = self.op(b, op::BROADCAST_TO, args![number, row])?;
                let sums = self.apply(b, call.with_operands(&operands))?[0];
                return self.op(b, op::BROADCAST_TO, args![sums, whole]).map(Some);
            }
        }
        Ok(None)
    }
}

/// Whether `to` is a float that holds every value of the float `from`.
fn widens(from: DType, to: DType) -> bool {
    from.is_float() && to.is_float() && from.size() < to.size()
}

/// The inverse of a power of two, if that is a value of `dtype`.
fn exact_inverse(divisor: f64, dtype: DType) -> Option<Scalar> {
    let inverse = Scalar::of(dtype, 1.0 / divisor);
    (divisor.is_normal() && divisor.to_bits() << 12 == 0 && inverse.to::<f64>() * divisor == 1.0).then_some(inverse)
}
