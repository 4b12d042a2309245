//! Sums of products. Each primitive is one reduction over the product of two loads, which is the form that the
//! scheduler blocks, packs and tiles.

mod einsum;

pub(crate) use einsum::einsum;

use crate::prelude::*;

/// A matmul operand's shape or index, taken apart: the batch, the free axis unless it is a vector, and the summed axis.
fn parts(axes: &[Int], summed_last: bool) -> (&[Int], Option<&Int>, &Int) {
    match axes {
        [batch @ .., free, summed] if summed_last => (batch, Some(free), summed),
        [batch @ .., summed, free] => (batch, Some(free), summed),
        _ => (&[], None, &axes[0]),
    }
}

pub(crate) fn matmul_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (left, right) = (shape_of_rank(b, call, "a", 1)?, shape_of_rank(b, call, "b", 1)?);
    call.set("transpose_a", call.flag("transpose_a") && left.len() > 1);
    call.set("transpose_b", call.flag("transpose_b") && right.len() > 1);
    let (left_batch, rows, left_depth) = parts(&left, !call.flag("transpose_a"));
    let (right_batch, columns, right_depth) = parts(&right, call.flag("transpose_b"));
    let fits = b.require_equal(left_depth, right_depth).is_ok();
    ensure!(fits, Graph, "the summed axes have sizes {left_depth} and {right_depth}");
    let mut shape = b.broadcast_shapes(left_batch, right_batch)?;
    shape.extend(rows.into_iter().chain(columns).cloned());
    Ok(Type { dtype: b.dtype(call.value("a")), shape })
}

pub(crate) fn matmul_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (left, right) = (call.value("a"), call.value("b"));
    let depth = parts(&left.shape(), !call.flag("transpose_a")).2.clone();
    let total = loops.reduce(call.name(), &result.shape, ReduceOp::Add, &[depth], |index, summed| {
        let (batch, free) = index.split_at(left.rank().max(right.rank()).saturating_sub(2));
        let element = |x: Array<'b>, free: Option<&Int>, summed_last: bool| {
            let mut source = broadcast_index(parts(&x.shape(), summed_last).0, batch);
            let free = free.filter(|_| x.rank() > 1);
            let matrix = if summed_last { [free, summed.first()] } else { [summed.first(), free] };
            source.extend(matrix.into_iter().flatten().cloned());
            x.at(source)
        };
        element(left, free.first(), !call.flag("transpose_a")) * element(right, free.last(), call.flag("transpose_b"))
    });
    rounded(total, result.dtype)
}

/// The one of `items` that has `label`, if any has.
fn labelled<'a>(labels: &[i64], items: &'a [Int], label: i64) -> Option<&'a Int> {
    labels.iter().position(|&each| each == label).map(|axis| &items[axis])
}

pub(crate) fn contract_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (left, right) = (b.type_of(call.value("a")), b.shape(call.value("b")));
    let lists = ["a_labels", "b_labels", "labels"].map(|name| call.ints(name));
    let complete = lists[0].len() == left.rank() && lists[1].len() == right.len();
    ensure!(complete && lists[2].len() <= left.rank() + right.len(), Graph, "each axis must have one label");
    for label in lists.iter().flatten() {
        let counts = lists.each_ref().map(|list| list.iter().filter(|each| *each == label).count());
        let proper = counts.iter().all(|&count| count <= 1) && counts.iter().sum::<usize>() >= 2;
        ensure!(proper, Graph, "the label {label} must be in at least two lists, and once in each");
    }
    let size = |label| match (labelled(&lists[0], &left.shape, label), labelled(&lists[1], &right, label)) {
        (Some(first), Some(second)) => b.require_equal(first, second),
        (first, second) => Ok(first.or(second).cloned().unwrap_or_default()),
    };
    lists[0].iter().try_for_each(|&label| size(label).map(drop))?;
    Ok(Type { dtype: left.dtype, shape: lists[2].iter().map(|&label| size(label)).collect::<Result<_>>()? })
}

pub(crate) fn contract_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let free = call.ints("labels");
    let axes = call.ints("a_labels").into_iter().zip(call.value("a").shape());
    let (summed, over): (Vec<i64>, Shape) = axes.filter(|(label, _)| !free.contains(label)).unzip();
    let product = |index: &[Int], position: &[Int]| {
        let find = |label| labelled(&free, index, label).or(labelled(&summed, position, label));
        let element = |name, labels| call.value(name).at(call.ints(labels).into_iter().filter_map(find));
        element("a", "a_labels") * element("b", "b_labels")
    };
    if over.is_empty() {
        return loops.compute(call.name(), &result.shape, |index| product(index, &[]).cast(result.dtype));
    }
    rounded(loops.reduce(call.name(), &result.shape, ReduceOp::Add, &over, product), result.dtype)
}

pub(crate) fn linear(b: &Builder, call: &Call) -> Result<Value> {
    let product = b.matmul(call.value("x"), call.value("weight"), false, true)?;
    let Some(bias) = call.optional("bias") else { return Ok(product) };
    b.require_broadcast_to(&b.shape(bias), &b.shape(product))?;
    b.add(product, bias)
}

pub(crate) fn vecdot(b: &Builder, call: &Call) -> Result<Value> {
    let (x1, x2) = (call.operand(0), call.operand(1));
    b.convert(b.sum(b.multiply(widened(b, x1)?, widened(b, x2)?)?, call.int("axis"), false)?, b.dtype(x1))
}
