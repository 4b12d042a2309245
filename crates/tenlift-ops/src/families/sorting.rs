//! Sorting. Only positions are sorted, and values are gathered by them, which gives the derivatives too.

use crate::prelude::*;

/// A bottom-up merge sort, which is stable and needs only counted loops. Each pass merges runs of `width` from one
/// half of the scratch into the other.
pub(crate) fn argsort_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let x = call.value("x");
    let less = |a: Element<'b>, b: Element<'b>| a.lt(b) | (b.is_nan() & !a.is_nan());
    let precedes = |a, b| if call.flag("descending") { less(b, a) } else { less(a, b) };
    each_line(loops, call, result, |output, length, at| {
        let halves = [2.into(), length.clone()];
        let keys = loops.local("keys", x.dtype().computed_as(), &halves);
        let order = loops.local("order", DType::I64, &halves);
        loops.for_range("k", 0, length, |k| {
            keys.store([&Int::ZERO, k], x.at(at(k)));
            order.store([&Int::ZERO, k], k);
        });
        let counter = |name, value: i64| loops.variable_holding(name, loops.index(value));
        let (width, half) = (counter("width", 1), counter("half", 0));
        let place = |position: Element<'b>| [half.get().unchecked_index(), position.unchecked_index()];
        let merge = || {
            let [left, middle, right, end] = ["left", "middle", "right", "end"].map(|name| counter(name, 0));
            loops.for_range("k", 0, length, |k| {
                loops.when(end.get().eq(k), || {
                    left.set(k);
                    middle.set((width.get() + k).min(length));
                    right.set(middle.get());
                    end.set((middle.get() + width.get()).min(length));
                });
                let key = |cursor: Array<'b>| keys.at(place(cursor.get().min(length - 1)));
                let wins = left.get().eq(middle.get()) | precedes(key(right), key(left));
                let from_right = loops.bind("from_right", right.get().lt(end.get()) & wins);
                let source = place(loops.bind("source", from_right.select(right.get(), left.get())));
                let target = [(half.get() ^ 1).unchecked_index(), k.clone()];
                keys.store(&target, keys.at(&source));
                order.store(&target, order.at(&source));
                right.set(right.get() + from_right.cast(DType::I64));
                left.set(left.get() + (!from_right).cast(DType::I64));
            });
            half.set(half.get() ^ 1);
            width.set(width.get() * 2);
        };
        let passes = (length.as_constant().unwrap_or(BEYOND_ANY_SIZE) as u64).next_power_of_two().ilog2();
        loops.for_range("pass", 0, i64::from(passes), |_| loops.when(width.get().lt(length), merge));
        loops.for_range("k", 0, length, |k| output.store(at(k), order.at(place(loops.index(k)))));
    })
}

pub(crate) fn sort(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axis) = (call.value("x"), call.axis("axis"));
    b.take_along_axis(x, b.argsort(x, axis, call.flag("descending"))?, axis)
}

pub(crate) fn top_k(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let (x, k, (axis, size)) = (call.value("x"), call.size("k"), axis_and_size(b, call)?);
    require_at_least(b, "k", &k, 0)?;
    ensure!(b.require_at_most(&k, &size).is_ok(), Graph, "`k` is {k}, but the axis has size {size}");
    let positions = match call.flag("largest") {
        true if k.is(1) => b.argmax(x, axis, true)?,
        largest => narrowed(b, b.argsort(x, axis, largest)?, axis, 0, &k)?,
    };
    Ok([b.take_along_axis(x, positions, axis)?, positions])
}
