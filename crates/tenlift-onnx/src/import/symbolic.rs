//! The ops of shape arithmetic, on small tensors of symbolic integers.
//!
//! A rule gives `None` for whatever it cannot do exactly, which is then left to the interpreter or to the call.

use std::rc::Rc;

use smallvec::SmallVec;
use tenlift_core::int::Ranges;
use tenlift_core::{DType, Int, IntParts, Scalar};
use tenlift_graph::internal::*;
use tenlift_graph::{Batching, Call, OpId};
use tenlift_ops::op;

use super::known::is_stand_in;

/// A tensor of integers, with `bool`s as 0 and 1.
pub struct Table {
    pub shape: Vec<usize>,
    pub elements: Vec<Int>,
}

type Coordinates = SmallVec<[usize; 4]>;

impl Table {
    /// The element at `coordinates`, broadcast if need be.
    fn at(&self, coordinates: &[usize]) -> &Int {
        let own = &coordinates[coordinates.len() - self.shape.len()..];
        let step = |position, (&size, &at): (&usize, &usize)| position * size + if size == 1 { 0 } else { at };
        &self.elements[self.shape.iter().zip(own).fold(0, step)]
    }
}

/// `element` at every coordinate of `shape`, in row-major order.
fn tabulate(shape: &[usize], mut element: impl FnMut(Coordinates) -> Option<Int>) -> Option<Vec<Int>> {
    let coordinates = |mut position: usize| {
        let mut coordinates = Coordinates::from_slice(shape);
        for size in coordinates.iter_mut().rev() {
            (position, *size) = (position / *size, position % *size);
        }
        coordinates
    };
    (0..shape.iter().product()).map(|position| element(coordinates(position))).collect()
}

/// The elements of the result of `call`, which has this dtype and shape. `unknown` may give a stand-in for one.
pub fn apply(
    call: &Call,
    operands: &[Rc<Table>],
    dtype: DType,
    shape: &[usize],
    unknown: &dyn Fn() -> Option<Int>,
) -> Option<Vec<Int>> {
    let id = call.op();
    if id == op::IOTA {
        return tabulate(shape, |at| Some(at[0].into()));
    }
    let first = operands.first()?;
    let is_pointwise = matches!(call.definition().batching, Some(Batching::Pointwise))
        || matches!(id, op::FLOOR_DIVIDE | op::REMAINDER);
    let elements = match id {
        op::RESHAPE | op::EXPAND_DIMS | op::SQUEEZE | op::FLATTEN | op::STOP_GRADIENT => first.elements.clone(),
        op::STACK if shape.len() == 1 => operands.iter().map(|operand| operand.elements[0].clone()).collect(),
        op::BROADCAST_TO => tabulate(shape, |at| Some(first.at(&at).clone()))?,
        op::PERMUTE_DIMS => {
            let axes = call.axes("axes");
            tabulate(shape, |at| {
                let mut source = at.clone();
                axes.iter().zip(at).for_each(|(&axis, at)| source[axis] = at);
                Some(first.at(&source).clone())
            })?
        }
        op::STRIDED_SLICE => {
            let (starts, steps) = (call.sizes("starts"), call.ints("steps"));
            tabulate(shape, |mut at| {
                for (axis, at) in at.iter_mut().enumerate() {
                    *at = index(&(&starts[axis] + *at as i64 * steps[axis]), first.shape[axis])?;
                }
                Some(first.at(&at).clone())
            })?
        }
        op::CONCAT => {
            let axis = call.axis("axis");
            let mut pieces = Vec::new();
            for operand in operands {
                pieces.extend((0..operand.shape[axis]).map(|within| (operand, within)));
            }
            tabulate(shape, |mut at| {
                let (operand, within) = pieces[at[axis]];
                at[axis] = within;
                Some(operand.at(&at).clone())
            })?
        }
        op::GATHER if call.int("batch_dims") == 0 => {
            let (axis, indices) = (call.axis("axis"), &operands[1]);
            tabulate(shape, |mut at| {
                let within: Coordinates = at.drain(axis..axis + indices.shape.len()).collect();
                at.insert(axis, index(indices.at(&within), first.shape[axis])?);
                Some(first.at(&at).clone())
            })?
        }
        op::SUM | op::PROD | op::MIN | op::MAX if shape.iter().all(|&size| size == 1) => {
            let (id, start) = match id {
                op::SUM => (op::ADD, Int::ZERO),
                op::PROD => (op::MULTIPLY, Int::ONE),
                op::MIN => (op::MINIMUM, first.elements.first()?.clone()),
                _ => (op::MAXIMUM, first.elements.first()?.clone()),
            };
            vec![first.elements.iter().try_fold(start, |total, next| pointwise(id, &[&total, next], dtype))?]
        }
        _ if is_pointwise => tabulate(shape, |at| {
            pointwise(id, &operands.iter().map(|operand| operand.at(&at)).collect::<SmallVec<[_; 3]>>(), dtype)
                .or_else(unknown)
        })?,
        _ => return None,
    };
    Some(elements)
}

fn index(value: &Int, size: usize) -> Option<usize> {
    value.as_constant()?.try_into().ok().filter(|&index| index < size)
}

/// Whether `a < b`, if that is the same for all sizes.
fn less(a: &Int, b: &Int) -> Option<bool> {
    if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant()) {
        return Some(a < b);
    }
    let ranges = Ranges::default();
    if ranges.at_most(b, a) { Some(false) } else { ranges.at_most(&(a + 1), b).then_some(true) }
}

fn equal(a: &Int, b: &Int) -> Option<bool> {
    if a == b { Some(true) } else { (less(a, b) == Some(true) || less(b, a) == Some(true)).then_some(false) }
}

/// Past this many factors an expression is not a size that anyone wrote, and squaring it again would take for ever.
const MAX_FACTORS: usize = 32;

fn pointwise(id: OpId, operands: &[&Int], dtype: DType) -> Option<Int> {
    let truth = |holds: bool| Int::constant(holds.into());
    let natural = |value: &Int| less(value, &Int::ZERO) == Some(false);
    let divisible = |a: &Int, b: &Int| !b.is(0) && natural(b) && (natural(a) || a.exact_div(b).is_some());
    let value = match (id, operands) {
        (op::WHERE, &[condition, a, b]) => return Some(if condition.as_constant()? != 0 { a } else { b }.clone()),
        (op::ASTYPE, &[a]) if dtype == DType::I64 && is_stand_in(a) => return Some(a.clone()),
        _ if operands.iter().copied().any(is_stand_in) => return None,
        (op::ASTYPE, &[a]) if dtype == DType::Bool => truth(!equal(a, &Int::ZERO)?),
        (op::ASTYPE, &[a]) => a.clone(),
        (op::NEGATIVE, &[a]) => -a,
        (op::ABS, &[a]) => a.maximum(-a),
        (op::BITWISE_INVERT, &[a]) if dtype == DType::Bool => Int::ONE - a,
        (op::ADD, &[a, b]) if dtype != DType::Bool => a + b,
        (op::SUBTRACT, &[a, b]) => a - b,
        (op::MULTIPLY, &[a, b]) => a * b,
        (op::MINIMUM, &[a, b]) => a.minimum(b),
        (op::MAXIMUM, &[a, b]) => a.maximum(b),
        (op::TRUNC_DIVIDE, &[a, b]) if divisible(a, b) => a / b,
        (op::FMOD, &[a, b]) if divisible(a, b) => a % b,
        (op::FLOOR_DIVIDE, &[a, b]) if !b.is(0) && natural(b) => a / b,
        (op::REMAINDER, &[a, b]) if !b.is(0) && natural(b) => a % b,
        (op::EQUAL, &[a, b]) => truth(equal(a, b)?),
        (op::NOT_EQUAL, &[a, b]) => truth(!equal(a, b)?),
        (op::LESS, &[a, b]) => truth(less(a, b)?),
        (op::LESS_EQUAL, &[a, b]) => truth(!less(b, a)?),
        (op::BITWISE_AND, &[a, b]) => (a.as_constant()? & b.as_constant()?).into(),
        (op::BITWISE_OR, &[a, b]) => (a.as_constant()? | b.as_constant()?).into(),
        _ => return None,
    };
    match value.as_constant() {
        // The ends of `i64` are where `Int` saturates and the op would wrap.
        Some(i64::MIN | i64::MAX) if matches!(id, op::ADD | op::SUBTRACT | op::MULTIPLY | op::NEGATIVE | op::ABS) => {
            None
        }
        Some(number) if dtype == DType::U64 && number < 0 => None,
        Some(number) => Some(Scalar::of(dtype, number).to::<i64>().into()),
        None => (dtype.is_signed() && dtype.bits() >= 32 && value.atom_count() <= MAX_FACTORS).then_some(value),
    }
}
