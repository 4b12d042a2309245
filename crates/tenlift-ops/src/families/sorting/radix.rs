//! Stable sorts of integer keys that compare nothing, and so take linear time on any input.

use crate::prelude::*;

/// The bits that one pass sorts by. Their counts stay in the first-level cache.
const DIGIT_BITS: i64 = 8;
/// The elements that a bucket should get: enough for the fixed cost of a pass, and few enough for the same cache.
const BUCKET_SIZE: i64 = 1024;
/// Buckets that can be filled at once with the end of each in cache.
const MOST_BUCKETS: i64 = 2048;

/// The rows of the keys and of the positions that [`sort`] works in.
pub(super) const ROWS: [i64; 2] = [2, 3];

/// Adds one to `counts` at `index`, and gives what was there before.
fn take_next<'b>(counts: Array<'b>, index: &[Int]) -> Element<'b> {
    let before = counts.builder().bind("slot", counts.at(index));
    counts.store(index, before + 1);
    before
}

/// Sorts `length` elements, for each of which `element` gives a key and a position. The passes go back and forth between
/// two rows of `keys` and of `order`, which lie at `line` and are used from `start` on. Gives the positions in order.
pub(super) fn sort<'b>(
    [keys, order]: [Array<'b>; 2],
    line: &[Int],
    (start, length): (&Int, &Int),
    element: impl Fn(&Int) -> [Element<'b>; 2],
) -> impl Fn(&Int) -> Element<'b> {
    let (loops, dtype) = (keys.builder(), keys.dtype());
    let at = move |row: &Int, k: &Int| [line, &[row.clone(), start + k]].concat();
    let least = loops.variable_holding("least", loops.constant(Scalar::highest(dtype)));
    let greatest = loops.variable_holding("greatest", loops.constant(Scalar::lowest(dtype)));
    loops.for_range("k", 0, length, |k| {
        let [key, position] = element(k);
        let key = loops.bind("key", key);
        keys.store(at(&Int::ZERO, k), key);
        order.store(at(&Int::ZERO, k), position.cast(order.dtype()));
        least.set(least.get().min(key));
        greatest.set(greatest.get().max(key));
    });
    // Only the distance from the least key is sorted by, so close keys take few passes.
    let span = loops.bind("span", greatest.get() - least.get());
    let row = loops.variable_holding("row", loops.index(0));
    let (source, target, digits) = (row.get().unchecked_index(), (row.get() ^ 1).unchecked_index(), 1 << DIGIT_BITS);
    loops.for_range("pass", 0, i64::from(dtype.bits()) / DIGIT_BITS, |pass| {
        let shifted = |value: Element<'b>| value >> loops.index(pass * DIGIT_BITS).cast(dtype);
        let digit = |key: Element<'b>| [(shifted(key - least.get()) & (digits - 1)).unchecked_index()];
        loops.when(shifted(span).ne(0), || {
            let counts = loops.local("counts", order.dtype(), &[digits.into()]);
            loops.for_range("digit", 0, digits, |digit| counts.store([digit], 0));
            // Counting also ranks each key among those with its digit. The loop that moves them then only reads the
            // counts, and so never has to wait for its own stores.
            let rank = |k: &Int| at(&2.into(), k);
            loops.for_range("k", 0, length, |k| {
                order.store(rank(k), take_next(counts, &digit(keys.at(at(&source, k)))))
            });
            let total = loops.variable_holding("total", loops.index(0).cast(order.dtype()));
            loops.for_range("digit", 0, digits, |digit| {
                let count = loops.bind("count", counts.at([digit]));
                counts.store([digit], total.get());
                total.set(total.get() + count);
            });
            loops.for_range("k", 0, length, |k| {
                let key = loops.bind("key", keys.at(at(&source, k)));
                let slot =
                    at(&target, &loops.bind("slot", counts.at(digit(key)) + order.at(rank(k))).unchecked_index());
                keys.store(&slot, key);
                order.store(&slot, order.at(at(&source, k)));
            });
            row.set(row.get() ^ 1);
        });
    });
    move |k| order.at(at(&source, k)).cast(DType::I64)
}

/// Sorts lines that are too few to keep threads busy. Each is dealt into buckets of consecutive keys, a block at a time,
/// and each bucket is then sorted by itself. The lines are the last axis of `keys`, and `axis` of `output`.
pub(super) fn in_buckets<'b>(keys: Array<'b>, output: Array<'b>, axis: usize) -> Array<'b> {
    let (loops, mut lines) = (keys.builder(), keys.shape());
    let (length, rank) = (lines.pop().expect("a line has an axis"), lines.len());
    let (blocks, buckets) = (length.ceil_div(LINE_BLOCK), (&length / BUCKET_SIZE + 1).minimum(MOST_BUCKETS));
    let shape = |last: &[&Int]| lines.iter().chain(last.iter().copied()).cloned().collect::<Vec<_>>();
    let at =
        |index: &[Int], last: &[&Int]| index[..rank].iter().chain(last.iter().copied()).cloned().collect::<Shape>();
    let positions = index_dtype(std::slice::from_ref(&length));

    let [least, greatest] = [ReduceOp::Min, ReduceOp::Max].map(|op| {
        loops.reduce("extreme", &lines, op, std::slice::from_ref(&length), |line, k| keys.at(at(line, &[&k[0]])))
    });
    // Rounding can make keys look equal, but never swaps two.
    let bucket_of = loops.compute("bucket", &keys.shape(), |index| {
        let distance = |key: Element<'b>| key.cast(DType::F64) - least.at(&index[..rank]).cast(DType::F64);
        let scale = loops.index(&buckets).cast(DType::F64) / (distance(greatest.at(&index[..rank])) + 1);
        (distance(keys.at(index)) * scale).cast(DType::I32).min(loops.index(&buckets - 1).cast(DType::I32))
    });
    let each_in_block = |index: &[Int], body: &dyn Fn(&Int, Int)| {
        let first = &index[rank] * LINE_BLOCK;
        loops.for_range("k", 0, (&length - &first).minimum(LINE_BLOCK), |k| {
            let position = &first + k;
            body(&position, bucket_of.at(at(index, &[&position])).unchecked_index());
        });
    };

    let counts = loops.buffer("counts", positions, &shape(&[&blocks, &buckets]));
    loops.opaque(&[counts], &shape(&[&blocks]), |index| {
        loops.for_range("bucket", 0, &buckets, |bucket| counts.store(at(index, &[&index[rank], bucket]), 0));
        each_in_block(index, &|_, bucket| _ = take_next(counts, &at(index, &[&index[rank], &bucket])));
    });
    let offsets = loops.buffer("offsets", positions, &counts.shape());
    let starts = loops.buffer("starts", DType::I64, &shape(&[&(&buckets + 1)]));
    loops.opaque(&[offsets, starts], &lines, |line| {
        let total = loops.variable_holding("total", loops.index(0).cast(positions));
        loops.for_range("bucket", 0, &buckets, |bucket| {
            starts.store(at(line, &[bucket]), total.get().cast(DType::I64));
            loops.for_range("block", 0, &blocks, |block| {
                offsets.store(at(line, &[block, bucket]), total.get());
                total.set(total.get() + counts.at(at(line, &[block, bucket])));
            });
        });
        starts.store(at(line, &[&buckets]), &length);
    });
    let pair = |shape: Shape| [("keys", keys.dtype()), ("order", positions)].map(|it| loops.buffer(it.0, it.1, &shape));
    let dealt = pair(keys.shape());
    loops.opaque(&dealt, &shape(&[&blocks]), |index| {
        let next = loops.local("next", positions, std::slice::from_ref(&buckets));
        loops.for_range("bucket", 0, &buckets, |it| next.store([it], offsets.at(at(index, &[&index[rank], it]))));
        each_in_block(index, &|position, bucket| {
            let slot = at(index, &[&take_next(next, &[bucket]).unchecked_index()]);
            dealt[0].store(&slot, keys.at(at(index, &[position])));
            dealt[1].store(&slot, loops.index(position).cast(positions));
        });
    });

    let work =
        [0, 1].map(|at| loops.buffer(&dealt[at].name(), dealt[at].dtype(), &shape(&[&ROWS[at].into(), &length])));
    loops.opaque(&[output, work[0], work[1]], &shape(&[&buckets]), |index| {
        let [start, end] = [0, 1].map(|next| loops.bind("edge", starts.at(at(index, &[&(&index[rank] + next)]))));
        let wanted = end.min(&output.shape()[axis]) - start;
        let [first, length, wanted] = [start, end - start, wanted].map(Element::unchecked_index);
        // A nest has to fill its outputs, and the rows are then in cache before they are written out of order.
        loops.for_range("k", 0, &length, |k| {
            let spare = (0..2).flat_map(|side| (1..ROWS[side]).map(move |row| (work[side], Int::from(row))));
            spare.for_each(|(array, row)| array.store(at(index, &[&row, &(&first + k)]), 0));
        });
        let sorted =
            sort(work, &index[..rank], (&first, &length), |k| dealt.map(|it| it.at(at(index, &[&(&first + k)]))));
        loops.for_range("k", 0, wanted, |k| output.store(inserted(&index[..rank], axis, &first + k), sorted(k)));
    });
    output
}
