//! Products that leave out what a mask hides. Unlike a weight of zero, that keeps a hidden NaN out of the result, and
//! lets fusion skip the work if the mask is a band.

use crate::prelude::*;
use tenlift_core::IntParts;

const BOUNDS: [&str; 3] = ["first", "last", "count"];

pub(crate) fn band_mask_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let mut shape = Shape::new();
    for (name, bound) in BOUNDS.into_iter().filter_map(|name| Some((name, call.optional(name)?))) {
        let dtype = b.dtype(bound);
        ensure!(
            dtype.is_integer() && dtype != DType::U64,
            Graph,
            "`{name}` must be integers that fit i64, not {dtype}"
        );
        shape = b.broadcast_shapes(&shape, &b.shape(bound))?;
    }
    for name in ["rows", "columns"] {
        require_at_least(b, name, &call.size(name), 0)?;
        shape.push(call.size(name));
    }
    Ok(Type { dtype: DType::Bool, shape })
}

pub(crate) fn band_mask_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    // Past the matrix's own diagonals a bound changes nothing, and arithmetic on it could overflow. Data is clamped in a
    // nest of its own, since fusion takes a mask to cost nothing and writes it out wherever it is read.
    let (least, most) = (-call.size("rows"), call.size("columns"));
    let clamped = |array: Array<'b>| match array.at(vec![Int::ZERO; array.shape().len()]).unchecked_index().is_size() {
        true => array,
        false => loops.compute("bound", &array.shape(), |index| {
            array.at(index).cast(DType::I64).min(loops.index(&most)).max(loops.index(&least))
        }),
    };
    let [first, last, count] = BOUNDS.map(|name| call.optional(name).map(clamped));
    loops.compute(call.name(), &result.shape, |index| {
        let [batch @ .., row, column] = index else { unreachable!("the shape rule gives two axes") };
        let bound = |array: Array<'b>| {
            let index = array.at(broadcast_index(&array.shape(), &result.shape, batch)).unchecked_index();
            match index.as_constant() {
                Some(bound) => bound.clamp(-BEYOND_ANY_SIZE, BEYOND_ANY_SIZE).into(),
                None if index.is_size() => index.minimum(&most).maximum(&least),
                None => index,
            }
        };
        let conditions = [
            first.map(bound).map(|first| loops.at_most(row + first, column)),
            last.map(bound).map(|last| loops.at_most(column, row + last)),
            count.map(bound).map(|count| loops.less(column, count)),
        ];
        conditions.into_iter().flatten().fold(loops.constant(true), |all, holds| all & holds)
    })
}

/// The batching rule of an op whose operands broadcast, apart from as many last axes of each.
pub(crate) fn broadcasting_batch(b: &Builder, call: &Call, batched: &[bool], _: &Int) -> Result<Values> {
    let operands = call.operands();
    let rank = operands.iter().zip(batched).map(|(&x, &batched)| b.rank(x) + usize::from(!batched)).max().unwrap_or(0);
    let operands = operands.iter().zip(batched).map(|(&x, &batched)| if batched { aligned(b, x, rank) } else { Ok(x) });
    b.reapply(call.with_operands(&operands.collect::<Result<Values>>()?))
}

pub(crate) fn masked_matmul_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let [left, right, mask] = ["a", "b", "mask"].map(|name| shape_of_rank(b, call, name, 2));
    let (mut left, mut right, mut mask) = (left?, right?, mask?);
    let dtype = b.dtype(call.value("mask"));
    ensure!(dtype == DType::Bool, Graph, "`mask` must be bool, not {dtype}");
    let [own, other, hidden] = [&mut left, &mut right, &mut mask].map(|shape| shape.split_off(shape.len() - 2));
    let masks_terms = call.string("masks") == "terms";
    let depth = &other[usize::from(!masks_terms)];
    ensure!(b.require_equal(&own[1], depth).is_ok(), Graph, "the summed axes have sizes {} and {depth}", own[1]);
    b.require_same_shape(&hidden, &[own[0].clone(), other[0].clone()])?;
    let mut shape = b.broadcast_shapes(&b.broadcast_shapes(&left, &right)?, &mask)?;
    shape.extend([own[0].clone(), other[usize::from(masks_terms)].clone()]);
    Ok(Type { dtype: b.dtype(call.value("a")), shape })
}

pub(crate) fn masked_matmul_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (left, last) = (call.value("a"), result.rank() - 1);
    let at = |name, index: &[Int], row: &Int, column: &Int| {
        let x: Array<'b> = call.value(name);
        x.at([
            broadcast_index(&x.shape()[..x.rank() - 2], &result.shape, &index[..last - 1]),
            vec![row.clone(), column.clone()],
        ]
        .concat())
    };
    let masks_terms = call.string("masks") == "terms";
    let total =
        loops.reduce(call.name(), &result.shape, ReduceOp::Add, &left.shape()[left.rank() - 1..], |index, summed| {
            let (row, column, term) = (&index[last - 1], &index[last], &summed[0]);
            if masks_terms {
                at("mask", index, row, term).select(at("a", index, row, term) * at("b", index, term, column), 0)
            } else {
                at("a", index, row, term) * at("b", index, column, term)
            }
        });
    let shown = |index: &[Int]| at("mask", index, &index[last - 1], &index[last]).select(total.at(index), 0);
    rounded(if masks_terms { total } else { loops.compute(call.name(), &result.shape, shown) }, result.dtype)
}

pub(crate) fn masked_matmul_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (mask, masks_terms) = (call.value("mask"), call.string("masks") == "terms");
    let gradient = if linear[0] {
        b.masked_matmul(cotangent, call.value("b"), mask, if masks_terms { "result" } else { "terms" })?
    } else {
        let (matrix, rows) = if masks_terms { (call.value("a"), cotangent) } else { (cotangent, call.value("a")) };
        b.masked_matmul(b.matrix_transpose(matrix)?, rows, b.matrix_transpose(mask)?, "terms")?
    };
    Ok(vec![Some(gradient), Some(gradient), None])
}

pub(crate) fn zero_unused(b: &Builder, call: &Call) -> Result<Value> {
    let (x, used) = (call.value("x"), call.value("used"));
    b.require_broadcast_to(&b.shape(used), &b.shape(x))?;
    b.where_(used, x, like(b, x, 0))
}
