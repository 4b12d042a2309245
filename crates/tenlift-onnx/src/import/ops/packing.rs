//! Small codes packed into words. Both directions regroup a stream of bits, least significant first.

use tenlift_core::{DType, Int, Result, Tensor, ensure, error};
use tenlift_graph::{Builder, Value};
use tenlift_ops::Ops;

use super::narrow;
use crate::file::tensors::Coding;
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("DequantizePacked", One(super::gguf::dequantize_packed))
        .but("Only the formats whose blocks have 32 elements, and `q2_k`."),
    Entry::new("Pack", One(pack)),
    Entry::new("Unpack", One(unpack)),
];

/// The low and the high half of each byte.
pub fn nibbles(n: &Node, bytes: Value) -> Result<[Value; 2]> {
    Ok([n.bitwise_and(bytes, 15)?, n.bitwise_right_shift(bytes, 4)?])
}

/// The last axis of `bytes` with each replaced by its fields of so many `bits`, the lowest first.
pub fn fields(b: &Builder, bytes: Value, bits: i64) -> Result<Value> {
    if bits == 8 {
        return Ok(bytes);
    }
    let shifts = b.convert(b.multiply(b.iota(8 / bits)?, bits)?, DType::U8)?;
    b.flatten(b.bitwise_and(b.bitwise_right_shift(b.expand_dims(bytes, [-1])?, shifts)?, (1 << bits) - 1)?, -2, -1)
}

/// The tensor of this `shape` that `bytes` hold, as `u8`, `i8` or `f32`.
pub fn decode(b: &Builder, bytes: Value, coding: Coding, shape: &[usize]) -> Result<Value> {
    let mut codes = fields(b, bytes, coding.bits().into())?;
    if b.rank(codes) == 1 {
        codes = b.slice(codes, 0, 0, shape.iter().product::<usize>() as i64, 1)?;
    }
    let codes = b.reshape(codes, shape.iter().map(|&size| Int::from(size)).collect::<Vec<_>>())?;
    // A small float is an `f16` with other bits: the sign moves to the top, and the rest to the end of the exponent.
    let float = |mantissa: i64, bias: i32| {
        let (wide, top) = (b.convert(codes, DType::U16)?, i64::from(coding.bits()) - 1);
        let sign = b.bitwise_left_shift(b.bitwise_right_shift(wide, top)?, 15)?;
        let rest = b.bitwise_left_shift(b.bitwise_and(wide, (1 << top) - 1)?, 10 - mantissa)?;
        b.multiply(b.convert(b.bitcast(b.bitwise_or(sign, rest)?, DType::F16)?, DType::F32)?, 2f64.powi(15 - bias))
    };
    let nan_at = |codes, code: i64, x| b.where_(b.equal(codes, code)?, f64::NAN, x);
    match coding {
        Coding::Unsigned(_) => Ok(codes),
        Coding::Signed(bits) => {
            b.subtract(b.bitcast(b.bitwise_xor(codes, 1 << (bits - 1))?, DType::I8)?, 1 << (bits - 1))
        }
        Coding::Float4 => float(1, 1),
        Coding::E4M3 => nan_at(b.bitwise_and(codes, 0x7f)?, 0x7f, float(3, 7)?),
        Coding::E4M3WithoutNegativeZero => nan_at(codes, 0x80, float(3, 8)?),
        Coding::E5M2 => float(2, 15),
        Coding::E5M2WithoutNegativeZero => {
            // Its greatest exponent is an ordinary one, where that of an `f16` means an infinity.
            let is_top = b.equal(b.bitwise_and(codes, 0x7c)?, 0x7c)?;
            let lowered =
                b.bitwise_left_shift(b.convert(b.where_(is_top, b.subtract(codes, 4)?, codes)?, DType::U16)?, 8)?;
            let x = b.convert(b.bitcast(lowered, DType::F16)?, DType::F32)?;
            nan_at(codes, 0x80, b.where_(is_top, x, b.multiply(x, 0.5)?)?)
        }
        Coding::E8M0 => {
            // The least power is the one subnormal.
            let bits = b.maximum(b.bitwise_left_shift(b.convert(codes, DType::I32)?, 23)?, 1 << 22)?;
            nan_at(codes, 0xff, b.bitcast(bits, DType::F32)?)
        }
    }
}

/// Groups of `count` codes below `radix`, each of which takes `width` bits.
struct Layout {
    radix: i64,
    count: u32,
    width: u32,
}

fn layout(n: &Node) -> Result<Layout> {
    let (radix, count) = match n.has("bits") {
        true => (1 << n.positive("bits", None)?.min(9), 1),
        false => (n.int("radix", None)?, n.positive("group_size", None)?.min(64) as u32),
    };
    ensure!((2..=256).contains(&radix), Graph, "a code must take from 2 to 256 values");
    let values = i64::checked_pow(radix, count).ok_or_else(|| error!(Graph, "a group of codes must fit in 63 bits"))?;
    Ok(Layout { radix, count, width: (values - 1).ilog2() + 1 })
}

fn powers(n: &Node, radix: i64, count: u32) -> Result<Value> {
    Ok(n.constant(Tensor::from_fn(DType::I64, &[count as usize], |place| radix.pow(place as u32).into())?))
}

/// Each number on the last axis, replaced by its `count` digits.
fn digits(n: &Node, x: Value, radix: i64, count: u32) -> Result<Value> {
    n.flatten(n.fmod(n.trunc_divide(n.expand_dims(x, [-1])?, powers(n, radix, count)?)?, radix)?, -2, -1)
}

/// The number that each `count` digits on the last axis spell, with zeros for those that the last lacks.
fn numbers(n: &Node, x: Value, radix: i64, count: u32) -> Result<Value> {
    let mut shape = n.shape(x);
    let length = shape.pop().unwrap_or_default();
    let groups = length.ceil_div(count as usize);
    let padded = n.pad(x, None::<Value>, [0], [&groups * count as usize - length], "constant")?;
    shape.extend([groups, Int::from(count as usize)]);
    n.sum(n.multiply(n.reshape(padded, shape)?, powers(n, radix, count)?)?, [-1], false)
}

/// `body` on input 0 as `i64`, with the node's axis moved to the end and back.
fn on_rows(n: &Node, dtype: DType, body: impl Fn(Value, Layout) -> Result<Value>) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let axis = n.axis("axis", -1, shape.len())?;
    n.convert(n.moveaxis(body(n.convert(n.moveaxis(x, axis, -1)?, DType::I64)?, layout(n)?)?, -1, axis)?, dtype)
}

fn word_bits(word: DType) -> Result<u32> {
    ensure!(matches!(word, DType::U8 | DType::U32), Graph, "a word is u8 or u32, not {word}");
    Ok(word.bits())
}

fn pack(n: &Node) -> Result<Value> {
    let word = n.element_type("output_type", DType::U8)?;
    on_rows(n, word, |codes, Layout { radix, count, width }| {
        numbers(n, digits(n, numbers(n, codes, radix, count)?, 2, width)?, 2, word_bits(word)?)
    })
}

fn unpack(n: &Node) -> Result<Value> {
    let (word, wanted) = (n.dtype(n.input(0)?), n.size_of(n.input(1)?)?);
    on_rows(n, DType::U8, |words, Layout { radix, count, width }| {
        let groups = numbers(n, digits(n, words, 2, word_bits(word)?)?, 2, width)?;
        narrow(n, digits(n, groups, radix, count)?, n.rank(words) - 1, 0, &wanted)
    })
}
