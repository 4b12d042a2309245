//! Sorting. Only positions are sorted, and values are gathered by them, which gives the derivatives too.

use crate::prelude::*;

/// The most positions that are found by insertion. Each insertion visits them all, but once the list is full few
/// elements get in, unless they come in the worst order.
const MOST_INSERTED: i64 = 64;
/// Elements that insertion passes over together if the best of them, which vector code finds, does not get in.
const SKIPPED_BLOCK: i64 = 64;

fn require_within(b: &Builder, name: &str, count: &Int, size: &Int) -> Result<()> {
    require_at_least(b, name, count, 0)?;
    ensure!(b.require_at_most(count, size).is_ok(), Graph, "`{name}` is {count}, but the axis has size {size}");
    Ok(())
}

pub(crate) fn argsort_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let mut result = positions_shape(b, call)?;
    if call.has("count") {
        let (axis, size) = axis_and_size(b, call)?;
        require_within(b, "count", &call.size("count"), &size)?;
        result.shape[axis] = call.size("count");
    }
    Ok(result)
}

/// One line of the operand along the sorted axis.
struct Line<'a, 'b> {
    x: Array<'b>,
    at: &'a dyn Fn(&Int) -> Vec<Int>,
    length: Int,
    descending: bool,
}

impl<'b> Line<'_, 'b> {
    fn key(&self, position: &Int) -> Element<'b> {
        self.x.at((self.at)(position)).widen()
    }

    fn precedes(&self, first: Element<'b>, second: Element<'b>) -> Element<'b> {
        let (low, high) = if self.descending { (second, first) } else { (first, second) };
        low.lt(high) | (high.is_nan() & !low.is_nan())
    }
}

pub(crate) fn argsort_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let x = call.value("x");
    let length = x.shape().get(call.axis("axis")).cloned().unwrap_or(Int::ONE);
    let (axis, descending) = (call.axis("axis"), call.flag("descending"));
    let count = result.shape.get(axis).filter(|&count| *count != length).and_then(Int::as_constant);
    let few = count.filter(|&count| count <= MOST_INSERTED);
    let blocks = length.as_constant().map(|length| length / SKIPPED_BLOCK);
    let best = blocks.filter(|&blocks| few.is_some_and(|count| blocks > 2 * count)).map(|blocks| {
        let op = if descending { ReduceOp::Max } else { ReduceOp::Min };
        loops.reduce("best", &replaced(&x.shape(), axis, blocks.into()), op, &[SKIPPED_BLOCK.into()], |index, k| {
            x.at(replaced(index, axis, &index[axis] * SKIPPED_BLOCK + &k[0])).widen()
        })
    });
    each_line(loops, call, result, |output, count, at| {
        let line = Line { x, at, length, descending };
        let (order, row) = match few {
            Some(_) => insert_leaders(loops, &line, count, best),
            None => merge_sort(loops, &line),
        };
        loops.for_range("k", 0, count, |k| output.store(at(k), order.at([&row, k])));
    })
}

/// Keeps the first `count` elements so far in order. Returns a buffer, and the row of it that holds their positions.
/// `best` has the first in order of each whole block, or NaN if the block has one.
fn insert_leaders<'b>(loops: &'b Loops, line: &Line<'_, 'b>, count: &Int, best: Option<Array<'b>>) -> (Array<'b>, Int) {
    let keys = loops.local("keys", line.x.dtype().computed_as(), std::slice::from_ref(count));
    let order = loops.local("order", DType::I64, &[Int::ONE, count.clone()]);
    loops.for_range("k", 0, count, |k| keys.store([k], 0));
    let insert = |k: &Int| {
        let key = loops.bind("key", line.key(k));
        loops.when(loops.less(k, count) | line.precedes(key, keys.at([count - 1])), || {
            let free = loops.variable_holding("free", loops.index(k.minimum(count - 1)));
            loops.for_range("j", 1, count, |back| {
                let (slot, above) = (count - back, count - back - 1);
                loops.when(free.get().eq(&slot) & line.precedes(key, keys.at([&above])), || {
                    keys.store([&slot], keys.at([&above]));
                    order.store([&Int::ZERO, &slot], order.at([&Int::ZERO, &above]));
                    free.set(&above);
                });
            });
            keys.store([free.get().unchecked_index()], key);
            order.store([Int::ZERO, free.get().unchecked_index()], k);
        });
    };
    let mut rest = Int::ZERO;
    if let Some(best) = best {
        let blocks = &line.length / SKIPPED_BLOCK;
        loops.for_range("block", 0, &blocks, |block| {
            let (first, key) = (block * SKIPPED_BLOCK, best.at((line.at)(block)));
            loops.when(loops.less(&first, count) | key.is_nan() | line.precedes(key, keys.at([count - 1])), || {
                loops.for_range("k", 0, SKIPPED_BLOCK, |k| insert(&(&first + k)));
            });
        });
        rest = blocks * SKIPPED_BLOCK;
    }
    loops.for_range("k", rest, &line.length, insert);
    (order, Int::ZERO)
}

/// A bottom-up merge sort, which is stable and needs only counted loops. Each pass merges runs of `width` from one
/// half of the scratch into the other. Returns the buffer of positions, and the half that is sorted.
fn merge_sort<'b>(loops: &'b Loops, line: &Line<'_, 'b>) -> (Array<'b>, Int) {
    let length = &line.length;
    let halves = [2.into(), length.clone()];
    let keys = loops.local("keys", line.x.dtype().computed_as(), &halves);
    let order = loops.local("order", DType::I64, &halves);
    loops.for_range("k", 0, length, |k| {
        keys.store([&Int::ZERO, k], line.key(k));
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
            let wins = left.get().eq(middle.get()) | line.precedes(key(right), key(left));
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
    (order, half.get().unchecked_index())
}

pub(crate) fn sort(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axis) = (call.value("x"), call.axis("axis"));
    b.take_along_axis(x, b.argsort(x, axis, call.flag("descending"), NONE)?, axis)
}

pub(crate) fn top_k(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let (x, k, (axis, size)) = (call.value("x"), call.size("k"), axis_and_size(b, call)?);
    require_within(b, "k", &k, &size)?;
    let positions = b.argsort(x, axis, call.flag("largest"), k)?;
    Ok([b.take_along_axis(x, positions, axis)?, positions])
}
