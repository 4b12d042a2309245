//! Sorting. Only positions are sorted, and values are gathered by them, which gives the derivatives too. Every dtype is
//! first mapped to an integer key. Short lines are then ranked, and long ones sorted by digits. Where only the first
//! positions are wanted, those are inserted one by one, or selected by a threshold.

mod radix;

use crate::prelude::*;

/// The most positions that are found by insertion. Each insertion visits them all, but once the list is full few
/// elements get in, unless they come in the worst order.
const MOST_INSERTED: i64 = 8;
/// The line from which selecting a few positions is quicker than inserting them.
const LEAST_SELECTED_FROM: i64 = 4096;
/// The most elements that selection passes over together if the best of them, which vector code finds, is too far back.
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
    let method = Method::choose(&length, result.shape.get(axis).unwrap_or(&length));
    if method == Method::Whole && has_few_long_lines(&x.shape(), axis) {
        let lines = removed(&x.shape(), axis);
        let keys = loops.compute("keys", &inserted(&lines, lines.len(), length), |index| {
            key(&inserted(&index[..lines.len()], axis, index[lines.len()].clone()))
        });
        let output = loops.buffer(call.name(), result.dtype, &result.shape);
        return radix::in_buckets(keys, output, axis);
    }
    let block = if let Method::Select { block } = method { Some(block) } else { None };
    let best = block.map(|block| {
        let shape = replaced(&x.shape(), axis, &length / block);
        let term = |index: &[Int], k: &[Int]| key(&replaced(index, axis, &index[axis] * block + &k[0]));
        loops.reduce("best", &shape, ReduceOp::Min, &[block.into()], term)
    });
    each_line(loops, call, result, |output, count, at| {
        let line = Line { loops, key: &|k| key(&at(k)), length: &length, count };
        let emit = |k: &Int, position: Element<'b>| output.store(at(k), position);
        match (block.zip(best), length.as_constant()) {
            (Some((block, best)), _) => line.select(block, |block| best.at(at(block)), emit),
            _ if method == Method::Insert => line.insert_leaders(emit),
            (_, Some(..=MOST_RANKED)) => line.rank(emit),
            (_, Some(_)) => line.by_digits(emit),
            _ => loops.either(loops.at_most(&length, MOST_RANKED), || line.rank(emit), || line.by_digits(emit)),
        }
    })
}

/// How the first positions of a line are found.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    Whole,
    Insert,
    Select { block: i64 },
}

impl Method {
    fn choose(length: &Int, count: &Int) -> Method {
        match (length.as_constant(), count.as_constant()) {
            _ if count == length => Method::Whole,
            (Some(length), _) if length <= MOST_RANKED / 2 => Method::Whole,
            (Some(..LEAST_SELECTED_FROM) | None, Some(..=MOST_INSERTED)) => Method::Insert,
            // With four blocks for each position, most blocks are passed over. Short blocks would save nothing.
            (Some(length), Some(count)) => match length / count.max(1) / 4 {
                ..4 => Method::Whole,
                most => Method::Select { block: SKIPPED_BLOCK.min(1 << most.ilog2()) },
            },
            _ => Method::Select { block: SKIPPED_BLOCK },
        }
    }
}

/// One line of the operand along the sorted axis. Each way to sort it gives `emit` the first `count` positions.
#[derive(Clone, Copy)]
struct Line<'a, 'b> {
    loops: &'b Loops,
    key: &'a dyn Fn(&Int) -> Element<'b>,
    length: &'a Int,
    count: &'a Int,
}

impl<'b> Line<'_, 'b> {
    /// Keeps the first `count` elements so far in order.
    fn insert_leaders(&self, emit: impl Fn(&Int, Element<'b>)) {
        let Line { loops, key, length, count } = *self;
        let keys = loops.local("keys", key(&Int::ZERO).dtype(), std::slice::from_ref(count));
        let order = loops.local("order", DType::I64, std::slice::from_ref(count));
        loops.for_range("k", 0, count, |k| keys.store([k], 0));
        loops.for_range("k", 0, length, |k| {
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
        });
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

    /// The keys and positions that [`radix::sort`] works in.
    fn workspace(&self) -> [Array<'b>; 2] {
        let dtypes =
            [("keys", (self.key)(&Int::ZERO).dtype()), ("order", index_dtype(std::slice::from_ref(self.length)))];
        [0, 1].map(|at| self.loops.local(dtypes[at].0, dtypes[at].1, &[radix::ROWS[at].into(), self.length.clone()]))
    }

    fn by_digits(&self, emit: impl Fn(&Int, Element<'b>)) {
        let (Line { loops, key, length, count }, start) = (*self, Int::ZERO);
        let sorted = radix::sort(self.workspace(), &[], (&start, length), |k| [key(k), loops.index(k)]);
        loops.for_range("k", 0, count, |k| emit(k, sorted(k)));
    }

    /// `best` gives the least key of each whole block. If `count` of those are within some threshold, so is every key
    /// that is wanted. Only the keys within it are sorted.
    fn select(&self, size: i64, best: impl Fn(&Int) -> Element<'b>, emit: impl Fn(&Int, Element<'b>)) {
        let Line { loops, key, length, count } = *self;
        let (work, start, blocks) = (self.workspace(), Int::ZERO, length / size);
        let threshold = loops.variable_holding("threshold", loops.constant(Scalar::highest(work[0].dtype())));
        loops.when(loops.within(count - 1, &blocks), || {
            let sorted = radix::sort(work, &[], (&start, &blocks), |block| [best(block), loops.index(block)]);
            threshold.set(best(&sorted(&(count - 1)).unchecked_index()));
        });
        let found = loops.variable_holding("found", loops.index(0));
        let candidates = found.get().unchecked_index();
        let keep = |k: &Int| {
            let key = loops.bind("key", key(k));
            loops.when(key.le(threshold.get()), || {
                work[0].store([&Int::ONE, &candidates], key);
                work[1].store([&Int::ONE, &candidates], loops.index(k).cast(work[1].dtype()));
                found.set(found.get() + 1);
            });
        };
        loops.for_range("block", 0, &blocks, |block| {
            loops
                .when(best(block).le(threshold.get()), || loops.for_range("k", 0, size, |k| keep(&(block * size + k))));
        });
        loops.for_range("k", &blocks * size, length, keep);
        let sorted = radix::sort(work, &[], (&start, &candidates), |k| work.map(|it| it.at([&Int::ONE, k])));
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

/// A binary search for all values at once.
pub(crate) fn searchsorted(b: &Builder, call: &Call) -> Result<Value> {
    let mut shape = shape_of_rank(b, call, "sequence", 1)?;
    let (size, batch) = (shape.remove(shape.len() - 1), shape.len());
    b.require_same_shape(&shape, &shape_of_rank(b, call, "values", batch)?[..batch])?;
    let (sequence, values) = (b.stop_gradient(call.value("sequence"))?, b.stop_gradient(call.value("values"))?);
    let halve = |bounds: &[Value]| {
        let (low, high) = (bounds[0], bounds[1]);
        let (middle, is_open) = (b.bitwise_right_shift(b.add(low, high)?, 1)?, b.less(low, high)?);
        let probe = b.gather(sequence, b.where_(is_open, middle, 0)?, batch, batch)?;
        let mut is_before = if call.flag("right") { b.less(values, probe)? } else { b.less_equal(values, probe)? };
        if call.flag("ordered_nan") && b.dtype(values).is_float() {
            let is_past = if call.flag("right") { b.equal(values, values)? } else { b.scalar(true) };
            is_before = b.logical_or(is_before, b.logical_and(b.isnan(probe)?, is_past)?)?;
        }
        let is_before = b.logical_or(is_before, b.logical_not(is_open)?)?;
        Ok(Values::from_slice(&[b.where_(is_before, low, b.add(middle, 1)?)?, b.where_(is_before, middle, high)?]))
    };
    let ends = [b.scalar(0i64), b.size_value(&size)].map(|end| expanded(b, end, &b.shape(values)));
    let bounds = ends.into_iter().collect::<Result<Values>>()?;
    Ok(match size.as_constant() {
        Some(size) => (0..i64::BITS - size.leading_zeros()).try_fold(bounds, |bounds, _| halve(&bounds))?[0],
        None => b.while_loop(&bounds, |bounds| b.any(b.less(bounds[0], bounds[1])?, NONE, false), halve)?[0],
    })
}
