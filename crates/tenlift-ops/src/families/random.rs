//! Random numbers as a pure function of a key and a counter. Being integer arithmetic, they fuse, vectorise and batch
//! like any other, and do not depend on the order in which they are computed.

use crate::prelude::*;

/// The rotations of four rounds, and then of the next four.
const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
/// What the two words of a key are combined with to make a third.
const PARITY: i64 = 0x1BD1_1BDA;

/// The high and the low half of a `u64`.
fn words(b: &Builder, x: Value) -> Result<[Value; 2]> {
    Ok([b.convert(b.bitwise_right_shift(x, 32)?, DType::U32)?, b.convert(x, DType::U32)?])
}

pub(crate) fn threefry(b: &Builder, call: &Call) -> Result<Value> {
    let operand = |name| {
        let dtype = b.dtype(call.value(name));
        ensure!(dtype.is_integer(), Graph, "`{name}` must be integers, not {dtype}");
        words(b, b.convert(call.value(name), DType::U64)?)
    };
    let (key, counter) = (operand("key")?, operand("counter")?);
    let keys = [key[0], key[1], b.bitwise_xor(b.bitwise_xor(key[0], key[1])?, PARITY)?];
    let (mut first, mut second) = (b.add(counter[0], keys[0])?, b.add(counter[1], keys[1])?);
    for group in 1..=5usize {
        for rotation in ROTATIONS[(group - 1) % 2] {
            first = b.add(first, second)?;
            let (high, low) = (b.bitwise_left_shift(second, rotation)?, b.bitwise_right_shift(second, 32 - rotation)?);
            second = b.bitwise_xor(b.bitwise_or(high, low)?, first)?;
        }
        first = b.add(first, keys[group % 3])?;
        second = b.add(second, b.add(keys[(group + 1) % 3], group)?)?;
    }
    b.bitwise_or(b.bitwise_left_shift(b.convert(first, DType::U64)?, 32)?, b.convert(second, DType::U64)?)
}

/// As many random bits as the dtype has after its point, so that every result is exact and none rounds up to 1.
pub(crate) fn random_uniform(b: &Builder, call: &Call) -> Result<Value> {
    let (shape, dtype) = (sizes_at_least(b, call, "shape", 0)?, call.dtype("dtype"));
    let fraction: i64 = match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        DType::F64 => 52,
        _ => bail!(Graph, "`dtype` must be a float, not {dtype}"),
    };
    let counters = reshaped(b, b.iota(shape.iter().product::<Int>())?, &shape)?;
    let mut bits = b.threefry(with_trailing_axes(b, call.value("key"), shape.len())?, counters)?;
    if dtype != DType::F64 {
        let [high, low] = words(b, bits)?;
        bits = b.bitwise_xor(high, low)?;
    }
    let kept =
        b.bitwise_and(b.bitwise_right_shift(bits, i64::from(dtype.bits()) - fraction)?, (1i64 << fraction) - 1)?;
    let signed = b.convert(kept, if dtype == DType::F64 { DType::I64 } else { DType::I32 })?;
    b.convert(b.divide(b.convert(signed, dtype.computed_as())?, 1i64 << fraction)?, dtype)
}
