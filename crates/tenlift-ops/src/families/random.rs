//! Random numbers as a pure function of a key and a counter. Being integer arithmetic, they fuse, vectorise and batch
//! like any other, and do not depend on the order in which they are computed.

use crate::prelude::*;

/// The rotations of four rounds, and then of the next four.
const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
/// What the two words of a key are combined with to make a third.
const PARITY: i64 = 0x1BD1_1BDA;

/// The high and the low half of the operand `name` as a `u64`.
fn words(b: &Builder, x: Value, name: &str) -> Result<[Value; 2]> {
    ensure!(b.dtype(x).is_integer(), Graph, "`{name}` must be integers, not {}", b.dtype(x));
    let x = b.convert(x, DType::U64)?;
    Ok([b.convert(b.bitwise_right_shift(x, 32)?, DType::U32)?, b.convert(x, DType::U32)?])
}

/// The `u64` that has these halves.
fn joined(b: &Builder, [high, low]: [Value; 2]) -> Result<Value> {
    b.bitwise_or(b.bitwise_left_shift(b.convert(high, DType::U64)?, 32)?, b.convert(low, DType::U64)?)
}

pub(crate) fn threefry(b: &Builder, call: &Call) -> Result<Value> {
    joined(b, rounds(b, words(b, call.value("key"), "key")?, words(b, call.value("counter"), "counter")?)?)
}

fn rounds(b: &Builder, key: [Value; 2], counter: [Value; 2]) -> Result<[Value; 2]> {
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
    Ok([first, second])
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
    // Vectors hold twice as many counters if the high halves are known to be zero.
    let counters = match index_dtype(&shape) {
        DType::I32 => [b.scalar(0u32), b.convert(counters, DType::U32)?],
        _ => words(b, counters, "shape")?,
    };
    let halves = rounds(b, words(b, with_trailing_axes(b, call.value("key"), shape.len())?, "key")?, counters)?;
    let bits = if dtype == DType::F64 { joined(b, halves)? } else { b.bitwise_xor(halves[0], halves[1])? };
    let kept =
        b.bitwise_and(b.bitwise_right_shift(bits, i64::from(dtype.bits()) - fraction)?, (1i64 << fraction) - 1)?;
    let signed = b.convert(kept, if dtype == DType::F64 { DType::I64 } else { DType::I32 })?;
    b.convert(b.divide(b.convert(signed, dtype.computed_as())?, 1i64 << fraction)?, dtype)
}

/// The inverse of the distribution function, at uniform numbers that reach neither -1 nor 1.
pub(crate) fn random_normal(b: &Builder, call: &Call) -> Result<Value> {
    let (dtype, wide) = (call.dtype("dtype"), call.dtype("dtype").computed_as());
    let unit = b.random_uniform(call.value("key"), call.arg("shape"), wide)?;
    let least = if wide == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() } / 2.0 - 1.0;
    b.convert(b.multiply(b.erfinv(b.add(b.multiply(unit, 2)?, least)?)?, std::f64::consts::SQRT_2)?, dtype)
}
