//! Sorting and running sums take other routes as a line grows. Each is held to the standard library's answer.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tenlift::{DType, Options, Scalar, Tensor};

use crate::support::{assert_matches_interpreter, model, tiers};

/// `body` on `x`, compiled for its own length and for a symbolic one.
fn results(body: &str, x: &Tensor) -> Vec<Tensor> {
    let ([lines, length], dtype) = (x.shape().try_into().unwrap(), x.dtype());
    let cases = [length.to_string(), "N".into()].into_iter().zip(tiers().into_iter().cycle().skip(length % 2));
    let result = |(length, isa)| {
        let model = model(&format!("graph(%x: {dtype}[{lines}, {length}]) {{ %y = {body} return %y }}"));
        model.compile(&Options::new().threads(2).isa(isa)).unwrap().call(&[x.view()]).unwrap().remove(0)
    };
    cases.map(result).collect()
}

/// Any bits at all, or with `ties`, a few small numbers and now and then an extreme one.
fn keys(dtype: DType, shape: &[usize], ties: bool) -> Tensor {
    let mut random = SmallRng::seed_from_u64(shape[1] as u64);
    let extremes =
        [Scalar::lowest(dtype), Scalar::highest(dtype), Scalar::of(dtype, f64::NAN), Scalar::of(dtype, -0.0)];
    let element = |_| match random.random_range(0..1000) {
        _ if !ties && dtype != DType::Bool => Scalar::from_bits(dtype, random.random::<u64>() >> (64 - dtype.bits())),
        choice @ 0..4 => extremes[choice],
        _ => Scalar::of(dtype, random.random_range(-3..4)),
    };
    Tensor::from_fn(dtype, shape, element).unwrap()
}

fn compare(a: Scalar, b: Scalar) -> std::cmp::Ordering {
    let [x, y] = [a, b].map(Scalar::to::<f64>);
    match a.dtype() {
        DType::U64 => a.to::<u64>().cmp(&b.to()),
        dtype if dtype.is_float() => x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan())),
        _ => a.to::<i64>().cmp(&b.to()),
    }
}

#[test]
fn sorts_are_stable_at_every_length() {
    use DType::*;
    let cases = [[9, 0], [9, 1], [20, 37], [3, 128], [9, 129], [9, 3000], [1, 33_000], [2, 70_001]];
    for (number, dtype) in [F32, I64, F64, U32, BF16, U64, I8, Bool].into_iter().enumerate() {
        for (case, shape) in cases.iter().enumerate().filter(|(case, _)| number < 2 || (case + number) % 3 == 0) {
            let (x, descending) = (keys(dtype, shape, (number + case) % 2 == 0), (number / 2 + case) % 3 == 0);
            let count = [shape[1], shape[1] / 50, shape[1].min(5), shape[1] / 2][(number + case) / 2 % 4];
            let (values, mut expected): (Vec<Scalar>, _) = (x.scalars().collect(), Vec::new());
            for line in values.chunks(shape[1].max(1)) {
                let mut order: Vec<usize> = (0..line.len()).collect();
                order.sort_by(|&a, &b| if descending { compare(line[b], line[a]) } else { compare(line[a], line[b]) });
                expected.extend(order[..count].iter().map(|&position| position as i64));
            }
            let limit = if count == shape[1] { String::new() } else { format!(", count={count}") };
            for found in results(&format!("argsort(%x, descending={descending}{limit})"), &x) {
                assert!(found.to_vec::<i64>() == expected, "{dtype}{shape:?}, descending={descending}{limit}");
            }
        }
    }
}

#[test]
fn running_sums_carry_across_blocks() {
    let cases =
        [([2, 49_152], DType::F32), ([1, 40_003], DType::I64), ([1, 16_383], DType::I64), ([19, 50], DType::F32)];
    for (number, (shape, dtype)) in cases.into_iter().enumerate() {
        let x = Tensor::from_fn(dtype, &shape, |at| ((at * 7 % 11) as i64 - 4).into()).unwrap();
        for (exclusive, reverse) in [(false, number % 2 == 0), (true, number % 2 == 1)] {
            let mut expected = x.to_vec::<i64>();
            for line in expected.chunks_mut(shape[1]) {
                let mut total = 0;
                for step in 0..line.len() {
                    let element = &mut line[if reverse { shape[1] - 1 - step } else { step }];
                    total += *element;
                    *element = if exclusive { total - *element } else { total };
                }
            }
            for found in results(&format!("cumulative_sum(%x, axis=1, exclusive={exclusive}, reverse={reverse})"), &x) {
                assert!(found.to_vec::<i64>() == expected, "{dtype}{shape:?}, {exclusive}, {reverse}");
            }
        }
    }
}

#[test]
fn the_interpreter_follows_every_route_of_a_sort() {
    let x = keys(DType::F32, &[1, 5000], true);
    for (length, limit) in [("N", ""), ("N", ", count=100"), ("5000", ", count=100"), ("5000", ", count=2")] {
        let model = model(&format!("graph(%x: f32[1, {length}]) {{ %y = argsort(%x{limit}) return %y }}"));
        assert_matches_interpreter(&model, &[x.view()]);
    }
}
