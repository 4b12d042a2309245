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
            let mut source = broadcast_index(parts(&x.shape(), summed_last).0, &result.shape, batch);
            let free = free.filter(|_| x.rank() > 1);
            let matrix = if summed_last { [free, summed.first()] } else { [summed.first(), free] };
            source.extend(matrix.into_iter().flatten().cloned());
            x.at(source)
        };
        element(left, free.first(), !call.flag("transpose_a")) * element(right, free.last(), call.flag("transpose_b"))
    });
    rounded(total, result.dtype)
}

/// Again one flagged matmul, so that no transpose is ever copied.
pub(crate) fn matmul_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (left, right) = (b.shape(call.value("a")), b.shape(call.value("b")));
    let (flip_left, flip_right) = (call.flag("transpose_a"), call.flag("transpose_b"));
    let (own, other) = if linear[0] { (&left, call.value("b")) } else { (&right, call.value("a")) };
    // A vector is taken as one row on the left, and as one column on the right.
    let (mut shape, mut own_matrix, mut other_matrix) = (b.shape(cotangent), own.clone(), b.shape(other));
    let (left_matrix, right_matrix) =
        if linear[0] { (&mut own_matrix, &mut other_matrix) } else { (&mut other_matrix, &mut own_matrix) };
    if right.len() == 1 {
        right_matrix.push(Int::ONE);
        shape.push(Int::ONE);
    }
    if left.len() == 1 {
        left_matrix.insert(0, Int::ONE);
        shape.insert(shape.len() - 1, Int::ONE);
    }
    let (other, cotangent) = (reshaped(b, other, &other_matrix)?, reshaped(b, cotangent, &shape)?);
    let (mut factors, flags) = match (linear[0], if linear[0] { flip_left } else { flip_right }) {
        (true, false) => ([cotangent, other], [false, !flip_right]),
        (true, true) => ([other, cotangent], [flip_right, true]),
        (false, false) => ([other, cotangent], [!flip_left, false]),
        (false, true) => ([cotangent, other], [true, flip_left]),
    };
    // The gradient of a weight that a whole batch shares is one product over all its rows, and not one for each member.
    if own_matrix.len() == 2 && shape.len() > 2 && flags == [true, false] {
        let rows: Int = shape[..shape.len() - 1].iter().product();
        for factor in &mut factors {
            *factor = b.reshape(*factor, [&rows, &b.shape(*factor)[shape.len() - 1]])?;
        }
    }
    let mut gradient = b.matmul(factors[0], factors[1], flags[0], flags[1])?;
    if own.len() == 1 {
        let shape = b.shape(gradient);
        gradient = b.reshape(gradient, removed(&shape, shape.len() - 1 - usize::from(linear[0])))?;
    }
    Ok(vec![Some(gradient), Some(gradient)])
}

/// Always one matmul. A batch of vectors that meets a shared matrix is itself a matrix.
pub(crate) fn matmul_batch(b: &Builder, call: &Call, batched: &[bool], _: &Int) -> Result<Values> {
    let (left, right) = (call.value("a"), call.value("b"));
    let (flip_left, flip_right) = (call.flag("transpose_a"), call.flag("transpose_b"));
    let ranks = [b.rank(left) - usize::from(batched[0]), b.rank(right) - usize::from(batched[1])];
    only(match (batched, ranks) {
        ([_, false], [1, ..=2]) => b.matmul(left, right, false, flip_right),
        ([false, _], [..=2, 1]) => b.matmul(right, left, false, !flip_left),
        _ => {
            let rank = 1 + ranks[0].max(ranks[1]).max(2);
            let matrices = |x, side: usize| {
                let shape = b.shape(x);
                let x =
                    if ranks[side] > 1 { x } else { b.reshape(x, inserted(&shape, shape.len() - 1 + side, Int::ONE))? };
                if batched[side] { aligned(b, x, rank) } else { Ok(x) }
            };
            let product = b.matmul(matrices(left, 0)?, matrices(right, 1)?, flip_left, flip_right)?;
            let sizes = b.shape(product).into_iter().enumerate();
            let real = sizes.filter(|(axis, _)| axis + 2 < rank || ranks[axis + 2 - rank] > 1);
            reshaped(b, product, &real.map(|(_, size)| size).collect::<Shape>())
        }
    })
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

pub(crate) fn contract_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (own, other, other_labels) =
        if linear[0] { ("a_labels", "b", "b_labels") } else { ("b_labels", "a", "a_labels") };
    let gradient =
        b.contract(cotangent, call.value(other), call.arg("labels"), call.arg(other_labels), call.arg(own))?;
    Ok(vec![Some(gradient), Some(gradient)])
}

pub(crate) fn contract_batch(b: &Builder, call: &Call, batched: &[bool], _: &Int) -> Result<Values> {
    let (mut call, used) = (call.clone(), [call.ints("a_labels"), call.ints("b_labels")].concat());
    let label = (0..=used.len() as i64).find(|label| !used.contains(label)).unwrap_or_default();
    for (name, batched) in [("a_labels", batched[0]), ("b_labels", batched[1]), ("labels", true)] {
        if batched {
            call.set(name, inserted(&call.ints(name), 0, label));
        }
    }
    b.reapply(call)
}

pub(crate) fn linear(b: &Builder, call: &Call) -> Result<Value> {
    let product = b.matmul(call.value("x"), call.value("weight"), false, true)?;
    let Some(bias) = call.optional("bias") else { return Ok(product) };
    b.require_broadcast_to(&b.shape(bias), &b.shape(product))?;
    b.add(product, bias)
}

pub(crate) fn vecdot(b: &Builder, call: &Call) -> Result<Value> {
    let (x1, x2) = (call.operand(0), call.operand(1));
    let x1 = if b.dtype(x1).is_complex() { b.conj(x1)? } else { x1 };
    b.convert(b.sum(b.multiply(widened(b, x1)?, widened(b, x2)?)?, call.int("axis"), false)?, b.dtype(x1))
}
