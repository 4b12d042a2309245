//! Small steps that several transforms take. None adds a node where it would change nothing.

use tenlift_core::{Int, Result, Scalar};
use tenlift_graph::{Builder, Type, Value, Values};
use tenlift_ops::{Ops, expanded, reshaped};

/// A tensor of zeros.
pub fn zeros(b: &Builder, ty: &Type) -> Result<Value> {
    expanded(b, b.scalar(Scalar::of(ty.dtype, 0)), &ty.shape)
}

pub(crate) fn or_zeros(b: &Builder, value: Option<Value>, ty: &Type) -> Result<Value> {
    value.map_or_else(|| zeros(b, ty), Ok)
}

/// `values`, with zeros for each that is absent. Those have the type of the value at the same place in `like`.
pub(crate) fn zero_filled(b: &Builder, values: &[Option<Value>], like: &[Value]) -> Result<Values> {
    values.iter().zip(like).map(|(&value, &like)| or_zeros(b, value, &b.type_of(like))).collect()
}

pub(crate) fn move_axis(b: &Builder, value: Value, from: usize, to: usize) -> Result<Value> {
    if from == to {
        return Ok(value);
    }
    let mut axes: Vec<usize> = (0..b.rank(value)).filter(|&axis| axis != from).collect();
    axes.insert(to, from);
    b.permute_dims(value, axes)
}

/// Undoes a broadcast from `shape`.
pub(crate) fn sum_to(b: &Builder, value: Value, shape: &[Int]) -> Result<Value> {
    let own = b.shape(value);
    let Some(extra) = own.len().checked_sub(shape.len()) else { return reshaped(b, value, shape) };
    // A size that differs and is not 1 may yet turn out to be, so the choice of axes has to wait.
    if own[extra..].iter().zip(shape).any(|(own, size)| own != size && !size.is(1)) {
        return b.sum_to(value, shape);
    }
    let summed = |&axis: &usize| !own[axis].is(1) && (axis < extra || shape[axis - extra].is(1));
    let axes: Vec<usize> = (0..own.len()).filter(summed).collect();
    if axes.is_empty() {
        return reshaped(b, value, shape);
    }
    reshaped(b, b.sum(value, axes, extra == 0)?, shape)
}
