//! Small codes packed into words. Both directions regroup a stream of bits, least significant first.

use tenlift_core::{DType, Int, Result, Tensor, ensure, error};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use super::narrow;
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
