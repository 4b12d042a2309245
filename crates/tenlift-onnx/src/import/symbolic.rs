//! The ops of shape arithmetic, on small tensors of symbolic integers.
//!
//! A rule gives `None` for whatever it cannot do exactly, and the interpreter or a specialisation takes over.

use std::rc::Rc;

use smallvec::SmallVec;
use tenlift_core::int::Ranges;
use tenlift_core::{DType, Int, Scalar};
use tenlift_graph::Call;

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

/// The elements of the result of `call`, which has this dtype and shape.
pub fn apply(call: &Call, operands: &[Rc<Table>], dtype: DType, shape: &[usize]) -> Option<Vec<Int>> {
    let name = call.name();
    if name == "iota" {
        return tabulate(shape, |at| Some(at[0].into()));
    }
    let first = operands.first()?;
    let elements = match name {
        "reshape" | "expand_dims" | "squeeze" | "flatten" | "stop_gradient" => first.elements.clone(),
        "stack" if shape.len() == 1 => operands.iter().map(|operand| operand.elements[0].clone()).collect(),
        "broadcast_to" => tabulate(shape, |at| Some(first.at(&at).clone()))?,
        "permute_dims" => {
            let axes = call.axes("axes");
            tabulate(shape, |at| {
                let mut source = at.clone();
                axes.iter().zip(at).for_each(|(&axis, at)| source[axis] = at);
                Some(first.at(&source).clone())
            })?
        }
        "strided_slice" => {
            let (starts, steps) = (call.sizes("starts"), call.ints("steps"));
            tabulate(shape, |mut at| {
                for (axis, at) in at.iter_mut().enumerate() {
                    *at = index(&(&starts[axis] + *at as i64 * steps[axis]), first.shape[axis])?;
                }
                Some(first.at(&at).clone())
            })?
        }
        "concat" => {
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
        "gather" if call.int("batch_dims") == 0 => {
            let (axis, indices) = (call.axis("axis"), &operands[1]);
            tabulate(shape, |mut at| {
                let within: Coordinates = at.drain(axis..axis + indices.shape.len()).collect();
                at.insert(axis, index(indices.at(&within), first.shape[axis])?);
                Some(first.at(&at).clone())
            })?
        }
        "sum" | "prod" | "min" | "max" if shape.iter().all(|&size| size == 1) => {
            let (name, start) = match name {
                "sum" => ("add", Int::ZERO),
                "prod" => ("multiply", Int::ONE),
                "min" => ("minimum", first.elements.first()?.clone()),
                _ => ("maximum", first.elements.first()?.clone()),
            };
            vec![first.elements.iter().try_fold(start, |total, next| pointwise(name, &[&total, next], dtype))?]
        }
        _ if POINTWISE.contains(&name) => tabulate(shape, |at| {
            pointwise(name, &operands.iter().map(|operand| operand.at(&at)).collect::<SmallVec<[_; 3]>>(), dtype)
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

/// The ops that [`pointwise`] knows.
const POINTWISE: [&str; 20] = [
    "astype",
    "negative",
    "abs",
    "bitwise_invert",
    "add",
    "subtract",
    "multiply",
    "minimum",
    "maximum",
    "trunc_divide",
    "fmod",
    "floor_divide",
    "remainder",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "bitwise_and",
    "bitwise_or",
    "where",
];

/// Past this many factors an expression is not a size that anyone wrote, and squaring it again would take for ever.
const MAX_FACTORS: usize = 32;

fn pointwise(name: &str, operands: &[&Int], dtype: DType) -> Option<Int> {
    let truth = |holds: bool| Int::constant(holds.into());
    let natural = |value: &Int| less(value, &Int::ZERO) == Some(false);
    let divisible = |a: &Int, b: &Int| !b.is(0) && natural(b) && (natural(a) || a.exact_div(b).is_some());
    let value = match (name, operands) {
        ("astype", &[a]) if dtype == DType::Bool => truth(!equal(a, &Int::ZERO)?),
        ("astype", &[a]) => a.clone(),
        ("negative", &[a]) => -a,
        ("abs", &[a]) => a.maximum(-a),
        ("bitwise_invert", &[a]) if dtype == DType::Bool => Int::ONE - a,
        ("add", &[a, b]) if dtype != DType::Bool => a + b,
        ("subtract", &[a, b]) => a - b,
        ("multiply", &[a, b]) => a * b,
        ("minimum", &[a, b]) => a.minimum(b),
        ("maximum", &[a, b]) => a.maximum(b),
        ("trunc_divide", &[a, b]) if divisible(a, b) => a / b,
        ("fmod", &[a, b]) if divisible(a, b) => a % b,
        ("floor_divide", &[a, b]) if !b.is(0) && natural(b) => a / b,
        ("remainder", &[a, b]) if !b.is(0) && natural(b) => a % b,
        ("equal", &[a, b]) => truth(equal(a, b)?),
        ("not_equal", &[a, b]) => truth(!equal(a, b)?),
        ("less", &[a, b]) => truth(less(a, b)?),
        ("less_equal", &[a, b]) => truth(!less(b, a)?),
        ("bitwise_and", &[a, b]) => (a.as_constant()? & b.as_constant()?).into(),
        ("bitwise_or", &[a, b]) => (a.as_constant()? | b.as_constant()?).into(),
        ("where", &[condition, a, b]) => if condition.as_constant()? != 0 { a } else { b }.clone(),
        _ => return None,
    };
    match value.as_constant() {
        // The ends of `i64` are where `Int` saturates and the op would wrap.
        Some(i64::MIN | i64::MAX) if matches!(name, "add" | "subtract" | "multiply" | "negative" | "abs") => None,
        Some(number) if dtype == DType::U64 && number < 0 => None,
        Some(number) => Some(Scalar::of(dtype, number).to::<i64>().into()),
        None => {
            let mut atoms = 0;
            value.visit(|_| atoms += 1);
            (dtype.is_signed() && dtype.bits() >= 32 && atoms <= MAX_FACTORS).then_some(value)
        }
    }
}
