//! Ops that rearrange axes. Each lowers to a load at another index, which fusion inlines.

use tenlift_graph::{Check, Relation};

use crate::prelude::*;

pub(crate) fn reshape_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, mut shape) = (b.type_of(call.value("x")), call.sizes("shape"));
    let (given, elements) = (shape.clone(), x.elements());
    let inferred = shape.iter().position(|size| size.is(-1));
    let known = inferred.map_or(shape.clone(), |axis| removed(&shape, axis));
    ensure!(!known.iter().any(|size| size.is(-1)), Graph, "only one size can be inferred, in {given:?}");
    known.iter().try_for_each(|size| require_at_least(b, "shape", size, 0))?;
    let known: Int = known.iter().product();
    if let Some(axis) = inferred {
        ensure!(!known.is(0), Graph, "no size can be inferred beside a size of 0, in {given:?}");
        shape[axis] = elements.exact_div(&known).unwrap_or_else(|| &elements / &known);
    }
    let fits = b.require_equal(&elements, &shape.iter().product()).is_ok();
    ensure!(fits, Graph, "{elements} elements do not fit the shape {given:?}");
    call.set("shape", &shape);
    Ok(Type { shape, ..x })
}

pub(crate) fn reshape_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    reshape_nest(loops, call.name(), call.value("x"), &result.shape)
}

/// The nest that reads `x` in another shape. The axes are cut into runs with as many elements on both sides, and only
/// an index within a run is divided, so axes that are kept or split stay affine.
pub(crate) fn reshape_nest<'b>(loops: &'b Loops, name: &str, x: Array<'b>, shape: &[Int]) -> Array<'b> {
    let from = x.shape();
    let product = |sizes: &[Int]| sizes.iter().product::<Int>();
    loops.compute(name, shape, |index| {
        let (mut source, mut start) = (Vec::new(), 0);
        for end in 0..=shape.len() {
            let rest = &from[source.len()..];
            let elements = product(&shape[start..end]);
            let matching = (0..=rest.len()).find(|&count| product(&rest[..count]) == elements);
            let Some(count) = (if end == shape.len() { Some(rest.len()) } else { matching }) else { continue };
            let run = (start..end).filter(|&axis| !shape[axis].is(1));
            let flat = run.fold(Int::ZERO, |flat, axis| flat * &shape[axis] + &index[axis]);
            source.extend((0..count).map(|axis| {
                let quotient = &flat / product(&rest[axis + 1..count]);
                if product(&rest[..axis]).is(1) && !rest[axis].is(1) { quotient } else { quotient % &rest[axis] }
            }));
            start = end;
        }
        x.at(source)
    })
}

pub(crate) fn reshape_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(reshaped(b, cotangent, &b.shape(call.value("x")))?)])
}

pub(crate) fn reshape_batch(b: &Builder, call: &Call, _: &[bool], size: &Int) -> Result<Values> {
    b.reapply(call.with("shape", inserted(&call.sizes("shape"), 0, size.clone())))
}

pub(crate) fn permute_dims_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, axes) = (b.type_of(call.value("x")), call.axes("axes"));
    ensure!(axes.len() == x.rank(), Graph, "`axes` must list all {} axes, but is {axes:?}", x.rank());
    Ok(Type::new(x.dtype, axes.iter().map(|&axis| &x.shape[axis])))
}

pub(crate) fn permute_dims_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let source = inverse_permutation(&call.axes("axes"));
    loops.compute(call.name(), &result.shape, |index| call.value("x").at(source.iter().map(|&axis| &index[axis])))
}

pub(crate) fn permute_dims_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(permuted(b, cotangent, &inverse_permutation(&call.axes("axes")))?)])
}

pub(crate) fn permute_dims_batch(b: &Builder, call: &Call, _: &[bool], _: &Int) -> Result<Values> {
    b.reapply(call.with("axes", [0].into_iter().chain(call.axes("axes").iter().map(|axis| axis + 1)).collect::<Arg>()))
}

pub(crate) fn inverse_permutation(axes: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..axes.len()).collect();
    inverse.sort_by_key(|&position| axes[position]);
    inverse
}

pub(crate) fn broadcast_to_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, shape) = (b.type_of(call.value("x")), sizes_at_least(b, call, "shape", 0)?);
    b.require_broadcast_to(&x.shape, &shape)?;
    Ok(Type { shape, ..x })
}

/// It is not split where it only gives a complex input the sizes that stand for its own.
pub(crate) fn broadcast_to_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, &result.as_pairs(), |x| x[0])
}

/// The cotangent is summed to the operand's shape by whoever applies the rule.
pub(crate) fn broadcast_to_transpose(_: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(cotangent)])
}

pub(crate) fn broadcast_to_batch(b: &Builder, call: &Call, _: &[bool], size: &Int) -> Result<Values> {
    let shape = inserted(&call.sizes("shape"), 0, size.clone());
    only(b.broadcast_to(aligned(b, call.value("x"), shape.len())?, shape))
}

pub(crate) fn matrix_transpose(b: &Builder, call: &Call) -> Result<Value> {
    shape_of_rank(b, call, "x", 2)?;
    b.moveaxis(call.value("x"), -1, -2)
}

pub(crate) fn moveaxis(b: &Builder, call: &Call) -> Result<Value> {
    let (x, source) = (call.value("x"), call.axis("source"));
    let others: Vec<usize> = (0..b.rank(x)).filter(|&axis| axis != source).collect();
    permuted(b, x, &inserted(&others, call.axis("destination"), source))
}

pub(crate) fn expand_dims(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes) = (call.value("x"), call.ints("axis"));
    let rank = b.rank(x) + axes.len();
    let mut shape = vec![None; rank];
    for axis in axes {
        ensure!(shape[wrap_axis(axis, rank)?].replace(Int::ONE).is_none(), Graph, "`axis` names an axis twice");
    }
    let mut sizes = b.shape(x).into_iter();
    reshaped(b, x, &shape.into_iter().filter_map(|size| size.or_else(|| sizes.next())).collect::<Shape>())
}

pub(crate) fn squeeze(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes) = (call.value("x"), call.axes("axis"));
    let mut kept = Shape::new();
    for (axis, size) in b.shape(x).into_iter().enumerate() {
        if axes.contains(&axis) {
            ensure!(b.require_equal(&size, &Int::ONE).is_ok(), Graph, "axis {axis} has size {size}, not 1");
        } else if call.has("axis") {
            kept.push(size);
        } else if !size.is(1) {
            // The rank cannot wait for the call, so a symbolic size that is kept must not turn out to be 1.
            let reason = format!("`squeeze` needs its axes named, since {size} is symbolic and is 1").into();
            let right = (&size - 1).maximum(Int::ONE - &size);
            b.require(&Check { relation: Relation::AtMost, left: Int::ONE, right, reason })?;
            kept.push(size);
        }
    }
    reshaped(b, x, &kept)
}

pub(crate) fn flatten(b: &Builder, call: &Call) -> Result<Value> {
    let (x, start, end) = (call.value("x"), call.axis("start_axis"), call.axis("end_axis"));
    ensure!(start <= end, Graph, "`start_axis` is {start}, which is after `end_axis`, {end}");
    let shape = b.shape(x);
    let end = shape.len().min(end + 1);
    reshaped(b, x, &[&shape[..start], &[shape[start..end].iter().product()], &shape[end..]].concat())
}

/// `x` with `axis` made `count` times as long, by a broadcast along a new axis at `position`: before it or after it.
fn repeated(b: &Builder, x: Value, axis: usize, position: usize, count: &Int) -> Result<Value> {
    if count.is(1) {
        return Ok(x);
    }
    let shape = b.shape(x);
    let copies = b.broadcast_to(b.expand_dims(x, position)?, inserted(&shape, position, count.clone()))?;
    b.reshape(copies, replaced(&shape, axis, &shape[axis] * count))
}

pub(crate) fn tile(b: &Builder, call: &Call) -> Result<Value> {
    let (x, counts) = (call.value("x"), sizes_at_least(b, call, "repetitions", 0)?);
    let x = reshaped(b, x, &[vec![Int::ONE; counts.len().saturating_sub(b.rank(x))], b.shape(x)].concat())?;
    (b.rank(x) - counts.len()..).zip(&counts).try_fold(x, |x, (axis, count)| repeated(b, x, axis, axis, count))
}

pub(crate) fn repeat(b: &Builder, call: &Call) -> Result<Value> {
    let (x, count) = (call.value("x"), call.size("repeats"));
    require_at_least(b, "repeats", &count, 0)?;
    let (x, axis) = axis_or_flattened(b, call, x)?;
    repeated(b, x, axis, axis + 1, &count)
}

/// `x` and the attribute `axis`; or if that is absent or `x` has no axes, `x` as a vector and 0.
pub(crate) fn axis_or_flattened(b: &Builder, call: &Call, x: Value) -> Result<(Value, usize)> {
    Ok(if call.has("axis") && b.rank(x) > 0 { (x, call.axis("axis")) } else { (flattened(b, x)?, 0) })
}

pub(crate) fn diagonal(b: &Builder, call: &Call) -> Result<Value> {
    let shape = shape_of_rank(b, call, "x", 2)?;
    let (rows, columns) = (call.axis("axis1"), call.axis("axis2"));
    ensure!(rows != columns, Graph, "`axis1` and `axis2` are both {rows}");
    let offset = call.int("offset").clamp(-BEYOND_ANY_SIZE, BEYOND_ANY_SIZE);
    let (row, column) = ((-offset).max(0), offset.max(0));
    let length = (&shape[rows] - row).minimum(&shape[columns] - column).maximum(0);
    let others = (0..shape.len()).filter(|&axis| axis != rows && axis != columns);
    let matrices = permuted(b, call.value("x"), &others.chain([rows, columns]).collect::<Vec<_>>())?;
    let positions = b.arange(&shape[columns] * row + column, &shape[columns] + 1, length)?;
    b.gather(b.flatten(matrices, -2, -1)?, positions, -1, 0)
}
