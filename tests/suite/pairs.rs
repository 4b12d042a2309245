//! Sums of products of small integers, which are taken two or four terms at a time.

use tenlift::{DType, Format, Isa, Program, Scalar, Stage, Tensor};

use crate::support::{assert_matches_interpreter, model, random_inputs, stage, typical, views};

/// Checks `text` on integers of every size and sign, the extremes among them, and returns whether it uses pairs.
fn check(text: &str, sizes: &[(&str, usize)]) -> bool {
    let model = model(text);
    let spread = |(tensor, seed): (&Tensor, u64)| {
        let dtype: DType = tensor.dtype();
        let element = |position: usize| match (position as u64 + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24 {
            bits if bits % 5 == 0 => Scalar::lowest(dtype),
            bits if bits % 5 == 1 => Scalar::highest(dtype),
            bits => Scalar::from_bits(dtype, bits),
        };
        Tensor::from_fn(dtype, tensor.shape(), element).unwrap()
    };
    let inputs: Vec<Tensor> = random_inputs(&model, sizes).iter().zip(1..).map(spread).collect();
    assert_matches_interpreter(&model, &views(&inputs));
    stage(&model, Stage::Asm).contains("vpmaddwd")
}

/// The product of two matrices of `dtype`, less their zero points in `offset_dtype`.
fn product(dtype: &str, offset_dtype: &str) -> String {
    format!(
        "graph product(%a: {dtype}[M, K], %b: {dtype}[K, 19], %zero: u8[]) {{
          %wide = astype(%a, dtype={offset_dtype})
          %offset = astype(%zero, dtype={offset_dtype})
          %centred = subtract(%wide, %offset)
          %x = astype(%centred, dtype=i32)
          %y = astype(%b, dtype=i32)
          %z = matmul(%x, %y)
          return %z
        }}"
    )
}

#[test]
fn factors_that_fit_sixteen_bits_are_paired() {
    for (dtype, offset_dtype, depth) in [("u8", "i32", 37), ("i8", "i16", 1), ("i16", "i16", 24), ("i8", "i32", 0)] {
        assert!(check(&product(dtype, offset_dtype), &[("M", 7), ("K", depth)]), "{dtype}");
    }
}

#[test]
fn factors_that_may_not_fit_are_left_alone() {
    for (dtype, offset_dtype) in [("i16", "i32"), ("u16", "i16"), ("i32", "i16")] {
        assert!(!check(&product(dtype, offset_dtype), &[("M", 7), ("K", 12)]), "{dtype}");
    }
}

#[test]
fn convolutions_pair_their_channels() {
    for (channels, groups) in [(5, 1), (4, 2), (3, 2)] {
        let weights: Vec<String> = (0..8 * channels * 4).map(|at| (at * 37 % 256 - 128).to_string()).collect();
        let text = format!(
            "graph convolve(%image: u8[1, {}, 7, 9]) {{
              %weights = constant i8[8, {channels}, 2, 2] [{}]
              %x = astype(%image, dtype=i32)
              %w = astype(%weights, dtype=i32)
              %y = convolution(%x, %w, padding=1, groups={groups})
              return %y
            }}",
            channels * groups,
            weights.join(", ")
        );
        // The odd groups start at odd channels, and the window at odd columns.
        assert_eq!(check(&text, &[]), (channels, groups) != (3, 2));
    }
}

/// Checks an integer product of data with constant weights. Each is given as a dtype and what is taken from it, which may
/// be the input `%zero`. Returns whether the product takes four terms at a time where the processor can.
fn takes_bytes((dtype, less): (&str, &str), (weight_dtype, weight_less): (&str, &str), shapes: [&[i64]; 2]) -> bool {
    let least = if weight_dtype == "i8" { -128 } else { 0 };
    let weights: Vec<i64> = (0..shapes[1].iter().product()).map(|at: i64| at * 37 % 256 + least).collect();
    let op = if shapes[1].len() == 2 { "matmul(%x, %w)" } else { "convolution(%x, %w, padding=1, stride=2)" };
    let text = format!(
        "graph bytes(%data: {dtype}[N, {}, %byte: {dtype}[]) {{
          %weights = constant {weight_dtype}{:?} {weights:?}
          %zero = astype(%byte, dtype=i32)
          %wide = astype(%data, dtype=i32)
          %x = subtract(%wide, {less})
          %wide_weights = astype(%weights, dtype=i32)
          %w = subtract(%wide_weights, {weight_less})
          %y = {op}
          return %y
        }}",
        &format!("{:?}", shapes[0])[1..],
        shapes[1],
    );
    for rows in [1, 13] {
        check(&text, &[("N", rows)]);
    }
    let program = Program::new(&model(&text), &typical().isa(Isa::Avx512)).unwrap();
    program.dump(&[Stage::Fused], Format::Text, None).unwrap().contains("dot_quads")
}

#[test]
fn bytes_are_taken_four_at_a_time_whatever_their_zero_points() {
    let shapes: [[&[i64]; 2]; 3] = [[&[37], &[37, 230]], [&[2, 8], &[8, 16]], [&[5, 6, 7], &[19, 5, 3, 3]]];
    for shapes in shapes {
        for data in [("u8", "0"), ("u8", "77"), ("i8", "0"), ("i8", "-128"), ("u8", "%zero"), ("i8", "%zero")] {
            for weights in [("i8", "0"), ("u8", "3")] {
                assert!(takes_bytes(data, weights, shapes), "{data:?} {weights:?} {shapes:?}");
            }
        }
    }
}

#[test]
fn more_than_256_values_are_not_bytes() {
    let (rows, image): ([&[i64]; 2], [&[i64]; 2]) = ([&[12], &[12, 20]], [&[4, 5, 5], &[16, 4, 3, 3]]);
    assert!(!takes_bytes(("i16", "0"), ("i8", "0"), rows));
    assert!(!takes_bytes(("u8", "%wide"), ("i8", "0"), rows));
    // The zeros of the padding lie outside the data's own span.
    assert!(takes_bytes(("u8", "-1"), ("i8", "0"), rows) && !takes_bytes(("u8", "-1"), ("i8", "0"), image));
}

/// A padded convolution of a dequantised image with dequantised weights, whose scales have the shape `scales`.
fn dequantised(channels: usize, scales: &str) -> String {
    let weights: Vec<String> = (0..8 * channels as i64 * 4).map(|at| (at * 37 % 256 - 128).to_string()).collect();
    format!(
        "graph dequantised(%image: u8[N, {channels}, 3, 4]) {{
          %weights = constant i8[8, {channels}, 2, 2] [{}]
          %scales = constant f32[{scales}] [0.5, 0.25, 2.0, 1.0, -4.0, 0.125, 8.0, 0.0]
          %wide = astype(%image, dtype=i16)
          %centred = subtract(%wide, 3)
          %steps = astype(%centred, dtype=f32)
          %x = multiply(%steps, 0.0625)
          %weight_steps = astype(%weights, dtype=f32)
          %w = multiply(%scales, %weight_steps)
          %y = convolution(%x, %w, padding=1)
          return %y
        }}",
        weights.join(", ")
    )
}

#[test]
fn scales_leave_a_sum_if_they_are_the_same_for_all_its_terms() {
    assert!(check(&dequantised(6, "8, 1, 1, 1"), &[("N", 2)]));
    assert!(!check(&dequantised(8, "1, 8, 1, 1"), &[("N", 2)]));
    // So many terms could overflow an `i32`.
    assert!(!check(&dequantised(17_000, "8, 1, 1, 1"), &[("N", 1)]));
}

#[test]
fn scales_leave_a_sum_only_where_its_value_stays() {
    for (left, right, leaves) in [("1e35", "1e-35", false), ("inf", "1.0", false), ("-0.5", "2.0", true)] {
        let text = format!(
            "graph(%p: i8[40, 2], %q: i8[2, 40]) {{
              %p_steps = astype(%p, dtype=f32)
              %q_steps = astype(%q, dtype=f32)
              %a = multiply(%p_steps, {left})
              %b = multiply(%q_steps, {right})
              %y = matmul(%a, %b)
              %inverse = divide(1.0, %y)
              return %y, %inverse
            }}"
        );
        let model = model(&text);
        assert_matches_interpreter(&model, &views(&random_inputs(&model, &[])));
        assert_eq!(stage(&model, Stage::Fused).contains("dot_pairs"), leaves, "{left}");
    }
}
