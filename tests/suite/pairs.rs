//! Sums of products of small integers, which are taken two terms at a time.

use tenlift::{DType, Scalar, Stage, Tensor};

use crate::support::{assert_matches_interpreter, model, random_inputs, stage, views};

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
