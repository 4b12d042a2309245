//! Sorting. Only positions are sorted, and values are gathered by them, which gives the derivatives too. Every dtype is
//! first mapped to an integer key. Short lines are then ranked, long ones sorted by digits, and a few leaders inserted.

mod radix;

use crate::prelude::*;

/// The most positions that are found by insertion. Each insertion visits them all, but once the list is full few
/// elements get in, unless they come in the worst order.
const MOST_INSERTED: i64 = 64;
/// Elements that insertion passes over together if the best of them, which vector code finds, does not get in.
const SKIPPED_BLOCK: i64 = 64;
/// The longest line for which comparing all pairs in vectors is quicker than sorting by digits.
const MOST_RANKED: i64 = 128;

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

/// An integer that is less than that of another element exactly if `x` comes before it.
fn key_of(x: Element<'_>, descending: bool) -> Element<'_> {
    let x = x.widen();
    let (dtype, signed) = (x.dtype(), if x.dtype().size() == 8 { DType::I64 } else { DType::I32 });
    let [lowest, highest] = [Scalar::lowest(signed), Scalar::highest(signed)].map(|it| x.builder().constant(it));
    let key = if dtype.is_float() {
        // A float is a sign and a magnitude. The two zeros get one key, and so do all NaNs.
        let magnitude = x.bitcast(signed) & highest;
        x.is_nan().select(highest, x.bitcast(signed).lt(0).select(-magnitude, magnitude))
    } else if dtype.size() == signed.size() && !dtype.is_signed() {
        x.bitcast(signed) ^ lowest
    } else {
        x.cast(signed)
    };
    if descending { !key } else { key }
}

pub(crate) fn argsort_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, axis) = (call.value("x"), call.axis("axis"));
    let length = x.shape().get(axis).cloned().unwrap_or(Int::ONE);
    let key = |index: &[Int]| key_of(x.at(index), call.flag("descending"));
    let count = result.shape.get(axis).filter(|&count| *count != length).and_then(Int::as_constant);
    let is_short = length.as_constant().is_some_and(|length| length <= MOST_INSERTED);
    let few = count.filter(|&count| count <= MOST_INSERTED && !is_short);
    if few.is_none() && has_few_long_lines(&x.shape(), axis) {
        let lines = removed(&x.shape(), axis);
        let keys = loops.compute("keys", &inserted(&lines, lines.len(), length), |index| {
            key(&inserted(&index[..lines.len()], axis, index[lines.len()].clone()))
        });
        let output = loops.buffer(call.name(), result.dtype, &result.shape);
        return radix::in_buckets(keys, output, axis);
    }
    let blocks = length.as_constant().map(|length| length / SKIPPED_BLOCK);
    let best = blocks.filter(|&blocks| few.is_some_and(|count| blocks > 2 * count)).map(|blocks| {
        let shape = replaced(&x.shape(), axis, blocks.into());
        loops.reduce("best", &shape, ReduceOp::Min, &[SKIPPED_BLOCK.into()], |index, k| {
            key(&replaced(index, axis, &index[axis] * SKIPPED_BLOCK + &k[0]))
        })
    });
    each_line(loops, call, result, |output, count, at| {
        let line = Line { loops, key: &|k| key(&at(k)), length: &length, count };
        let emit = |k: &Int, position: Element<'b>| output.store(at(k), position);
        match (few, length.as_constant()) {
            (Some(_), _) => line.insert_leaders(best.map(|best| move |block: &Int| best.at(at(block))), emit),
            (_, Some(..=MOST_RANKED)) => line.rank(emit),
            (_, Some(_)) => line.by_digits(emit),
            _ => loops.either(loops.at_most(&length, MOST_RANKED), || line.rank(emit), || line.by_digits(emit)),
        }
    })
}

/// One line of the operand along the sorted axis. Each way to sort it gives `emit` the first `count` positions.
struct Line<'a, 'b> {
    loops: &'b Loops,
    key: &'a dyn Fn(&Int) -> Element<'b>,
    length: &'a Int,
    count: &'a Int,
}

impl<'b> Line<'_, 'b> {
    /// Keeps the first `count` elements so far in order. `best` gives the least key of each whole block.
    fn insert_leaders(&self, best: Option<impl Fn(&Int) -> Element<'b>>, emit: impl Fn(&Int, Element<'b>)) {
        let Line { loops, key, length, count } = *self;
        let keys = loops.local("keys", key(&Int::ZERO).dtype(), std::slice::from_ref(count));
        let order = loops.local("order", DType::I64, std::slice::from_ref(count));
        loops.for_range("k", 0, count, |k| keys.store([k], 0));
        let insert = |k: &Int| {
            let key = loops.bind("key", key(k));
            loops.when(loops.less(k, count) | key.lt(keys.at([count - 1])), || {
                let free = loops.variable_holding("free", loops.index(k.minimum(count - 1)));
                loops.for_range("j", 1, count, |back| {
                    let (slot, above) = (count - back, count - back - 1);
                    loops.when(free.get().eq(&slot) & key.lt(keys.at([&above])), || {
                        keys.store([&slot], keys.at([&above]));
                        order.store([&slot], order.at([&above]));
                        free.set(&above);
                    });
                });
                keys.store([free.get().unchecked_index()], key);
                order.store([free.get().unchecked_index()], k);
            });
        };
        let mut rest = Int::ZERO;
        if let Some(best) = best {
            let blocks = length / SKIPPED_BLOCK;
            loops.for_range("block", 0, &blocks, |block| {
                let first = block * SKIPPED_BLOCK;
                loops.when(loops.less(&first, count) | best(block).lt(keys.at([count - 1])), || {
                    loops.for_range("k", 0, SKIPPED_BLOCK, |k| insert(&(&first + k)));
                });
            });
            rest = blocks * SKIPPED_BLOCK;
        }
        loops.for_range("k", rest, length, insert);
        loops.for_range("k", 0, count, |k| emit(k, order.at([k])));
    }

    /// The place of an element is the number of those that come before it. Counting them needs no branch.
    fn rank(&self, emit: impl Fn(&Int, Element<'b>)) {
        let Line { loops, key, length, count } = *self;
        let local = |name, dtype| loops.local(name, dtype, std::slice::from_ref(length));
        let (keys, ranks) = (local("keys", key(&Int::ZERO).dtype()), local("ranks", DType::I32));
        let order = local("order", DType::I32);
        loops.for_range("k", 0, length, |k| keys.store([k], key(k)));
        loops.for_range("k", 0, length, |k| {
            let own = loops.bind("own", keys.at([k]));
            let place = loops.bind("place", loops.index(k).cast(DType::I32));
            let rank = loops.variable_holding("rank", place.like(0));
            loops.for_range("j", 0, length, |j| {
                let is_earlier = loops.index(j).cast(DType::I32).lt(place);
                let precedes = keys.at([j]).lt(own) | (keys.at([j]).eq(own) & is_earlier);
                rank.set(rank.get() + precedes.cast(DType::I32));
            });
            ranks.store([k], rank.get());
        });
        loops.for_range("k", 0, length, |k| {
            order.store([ranks.at([k]).unchecked_index()], loops.index(k).cast(DType::I32));
        });
        loops.for_range("k", 0, count, |k| emit(k, order.at([k]).cast(DType::I64)));
    }

    fn by_digits(&self, emit: impl Fn(&Int, Element<'b>)) {
        let Line { loops, key, length, count } = *self;
        let dtypes = [("keys", key(&Int::ZERO).dtype()), ("order", index_dtype(std::slice::from_ref(length)))];
        let work = dtypes.map(|(name, dtype)| loops.local(name, dtype, &[radix::ROWS.into(), length.clone()]));
        let start = Int::ZERO;
        let sorted = radix::sort(work, &[], (&start, length), |k| [key(k), loops.index(k)]);
        loops.for_range("k", 0, count, |k| emit(k, sorted(k)));
    }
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
