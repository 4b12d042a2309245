//! Small cases of the faults that random graphs have found.

use tenlift::{DType, Model, Options, Program, Tensor, View};

use super::case::{Built, Supply};
use crate::support::{assert_matches_interpreter, compile, model, random_inputs, tiers, views};

fn agrees(text: &str, sizes: &[(&str, usize)]) {
    let model = model(text);
    assert_matches_interpreter(&model, &views(&random_inputs(&model, sizes)));
}

#[test]
fn a_long_sum_between_two_contractions_keeps_a_total_for_each_row() {
    let text = "graph f(%q: f32[M, K], %k: f32[N, K], %v: f32[N, K]) { %y = attention(%q, %k, %v)\n return %y }";
    agrees(text, &[("M", 30), ("N", 31), ("K", 20)]);
}

#[test]
fn a_size_that_must_be_one_is_broadcast() {
    let text = "graph f(%x: f32[A, B], %y: f32[A, A], %z: f32[1, 10]) {
        %product = multiply(%x, %y)
        %joined = concat([%product, %z], axis=1)
        %stacked = concat([%product, %z], axis=0)
        return %joined, %stacked
    }";
    agrees(text, &[("A", 1), ("B", 10)]);
    let text = "graph f(%x: f32[2, 1], %keep: bool[2, A], %y: f32[A, B], %w: f32[3]) {
        %chosen = where(%keep, %x, %y)
        %z = matmul(%chosen, %w)
        return %z
    }";
    agrees(text, &[("A", 1), ("B", 3)]);
}

#[test]
fn squeezing_every_axis_refuses_a_symbolic_one() {
    let text = "graph f(%x: f32[N, 1]) { %y = squeeze(%x) return %y }";
    agrees(text, &[("N", 0)]);
    agrees(text, &[("N", 2)]);
    let error = compile(text).call(&[View::new(&[1, 1], &[0f32]).unwrap()]).unwrap_err();
    assert!(error.message().contains("`squeeze` needs its axes named"), "{error}");
}

#[test]
fn rows_that_no_constant_bounds_keep_their_own_totals() {
    let text = "graph f(%x: f32[B, 17, 9], %k: f32[1, N, 9], %v: f32[1, N, 8]) {
        %q = slice(%x, axis=0, stop=-2, step=-2)
        %y = attention(%q, %k, %v)
        return %y
    }";
    agrees(text, &[("B", 2), ("N", 15)]);
}

#[test]
fn an_axis_that_keeps_its_size_keeps_its_infinities() {
    let program = compile(r#"graph f(%x: f32[N]) { %y = resize(%x, [3], mode="linear") return %y }"#);
    let resized = |x: &[f32]| program.call(&[View::new(&[x.len()], x).unwrap()]).unwrap()[0].to_vec::<f32>();
    assert_eq!(resized(&[1.0, f32::INFINITY, 2.0]), [1.0, f32::INFINITY, 2.0]);
    assert_eq!(resized(&[1.0, 2.0]), [1.0, 1.5, 2.0]);
}

/// Asserts that the oracle accepts the compiled results of `text`, whose inputs are filled by `element`.
fn is_allowed(text: &str, element: impl Fn(usize, usize) -> f64) {
    let graph = tenlift::Graph::clone(&model(text).graph().unwrap());
    let inputs = graph.input_types().into_iter().enumerate().map(|(input, ty)| {
        let shape: Vec<usize> = ty.shape.iter().map(|size| size.as_constant().unwrap() as usize).collect();
        (Tensor::from_fn(ty.dtype, &shape, |at| element(input, at).into()).unwrap(), Supply::Dense)
    });
    let inputs = inputs.collect();
    super::check_built(&Built { reference: graph.clone(), graph, inputs }, None).unwrap();
}

#[test]
fn a_contracted_product_does_not_overflow_at_any_element() {
    let text = "graph f(%a: f32[60], %b: f32[60], %c: f32[60]) {
        %first = multiply(%a, %b)
        %second = multiply(%a, %c)
        %terms = subtract(%first, %second)
        %y = sum(%terms)
        return %y
    }";
    is_allowed(text, |_, _| 1e30);
}

#[test]
fn a_rounding_may_land_on_a_pole() {
    let text = "graph f(%x: f32[600]) { %e = erf(%x) %y = digamma(%e) return %y }";
    is_allowed(text, |_, at| -3.5 - at as f64 / 1000.0);
}

#[test]
fn a_rounding_may_break_a_tie_between_integers() {
    let text = r#"graph f(%x: i8[300, 17]) {
        %r = resize(%x, [22], mode="linear", coordinates="pytorch_half_pixel", exclude_outside=true, antialias=true)
        %y = cumulative_sum(%r, axis=0)
        return %y
    }"#;
    let bytes = crate::support::random(DType::F32, &[300 * 17], 0).to_vec::<f64>();
    is_allowed(text, |_, at| bytes[at] * 127.0);
}

#[test]
fn a_rounding_may_make_an_exponent_whole() {
    let text = "graph f(%a: f32[400, 9], %b: f32[9]) { %e = matmul(%a, %b) %y = general_pow(-1.5, %e) return %y }";
    // Each row adds up to within a rounding of 9.
    is_allowed(
        text,
        |input, at| if input == 0 { 10.0 + (at / 9) as f64 * 0.37 * ((at % 9) as f64 - 4.0) } else { 0.1 },
    );
}

#[test]
fn the_order_of_a_sum_decides_whether_it_overflows() {
    let text = "graph f(%a: f32[8, 3], %b: f32[3, 8]) { %y = matmul(%a, %b) return %y }";
    is_allowed(text, |input, at| if input == 0 { [f64::INFINITY, -1e30, 2.0][at % 3] } else { 3e9 });
}

#[test]
fn an_index_is_checked_though_the_element_does_not_depend_on_it() {
    let tables = ["constant f32[1] [7.0]", "full([4], 7.0)", "broadcast_to(%x, [4])", "exp(%x)", "sum(%row, axis=1)"];
    for table in tables {
        let program = compile(&format!(
            "graph f(%x: f32[1], %row: f32[1, 3], %i: i64[9]) {{ %t = {table} %y = gather(%t, %i, axis=0) return %y }}"
        ));
        let call = |last: i64| {
            let indices = [0, 0, 0, 0, 0, 0, 0, 0, last];
            program.call(&[View::new(&[1], &[1f32])?, View::new(&[1, 3], &[1f32; 3])?, View::new(&[9], &indices)?])
        };
        assert!(call(0).is_ok(), "{table}");
        assert!(call(4).is_err_and(|error| error.message().contains("out of range")), "{table}");
    }
}

#[test]
fn attention_in_a_loop_packs_its_inputs_before_the_loop() {
    let text = "graph f(%q: f32[9, 17], %k: f32[33, 17], %v: f32[33, 17], %mask: f32[9, 1]) {
        %y: f32[9, 17], %rounds: i64[] = while (%x = %q, %i = i64(0)) {
          %more = less(%i, 2)
          return %more
        } do {
          %next = attention(%x, %k, %v, %mask, causal=true)
          %j = add(%i, 1)
          return %next, %j
        }
        return %y
    }";
    agrees(text, &[]);
}

#[test]
fn a_score_that_rounds_up_when_it_is_made_again_has_a_weight_of_one() {
    let program = compile(
        "graph f(%one: f32[1, 1], %query: f32[1, 1], %logsumexp: f32[1]) {
          %q: f32[1, 1], %k: f32[1, 1], %v: f32[1, 1] = attention_gradient(%one, %query, %one, %one, %one, %logsumexp)
          return %v
        }",
    );
    let (score, saved) = ([3e9f32], [3e9f32.next_down()]);
    let inputs = [View::new(&[1, 1], &[1f32]), View::new(&[1, 1], &score), View::new(&[1], &saved)];
    assert_eq!(program.call(&inputs.map(Result::unwrap)).unwrap()[0].to_vec::<f32>(), [1.0]);
}

#[test]
fn a_score_that_is_made_twice_has_the_same_bits() {
    let forward = model(
        "graph f(%q: f32[N, 16], %k: f32[3, 16], %v: f32[3, 9]) {
          %y = attention(%q, %k, %v, causal=true)
          %total = sum(%y)
          return %total
        }",
    );
    let gradient = Model::from(tenlift::transform::grad(&forward.graph().unwrap(), &["v", "q"]).unwrap());
    let mut inputs = random_inputs(&forward, &[("N", 200)]);
    let small = inputs[0].to_vec::<f64>();
    inputs[0] = Tensor::from_fn(DType::F32, &[200, 16], |at| (small[at] * 1e11).into()).unwrap();
    for isa in tiers() {
        let found = gradient.compile(&Options::new().isa(isa)).unwrap().call(&views(&inputs)).unwrap();
        // Each query gives all its weight to one key.
        assert_eq!(found[0].to_vec::<f32>().iter().sum::<f32>(), 200.0 * 9.0, "{isa:?}");
    }
}

#[test]
fn equal_terms_do_not_pile_up_their_roundings() {
    let terms: Vec<f32> = (0..32).map(|at| 0.1 + 0.0031 * at as f32).collect();
    for count in [257, 500, 1024, 2000, 4000] {
        let (ones, columns) = (vec![1f32; 8 * count], terms.repeat(count));
        let shapes = [[8, count], [count, 32]];
        let inputs = [View::new(&shapes[0], &ones).unwrap(), View::new(&shapes[1], &columns).unwrap()];
        for size in [count.to_string(), "K".into()] {
            let program = compile(&format!(
                "graph f(%a: f32[8, {size}], %b: f32[{size}, 32]) {{
                  %product = matmul(%a, %b)
                  %sum = sum(%b, axis=0)
                  return %product, %sum
                }}"
            ));
            for found in program.call(&inputs).unwrap() {
                for (total, &term) in found.to_vec::<f64>().into_iter().zip(terms.iter().cycle()) {
                    // One running total of 1,024 terms would be out by up to 190 of these units.
                    let units = (total / (f64::from(term) * count as f64) - 1.0) / f64::from(f32::EPSILON);
                    assert!(units.abs() < 48.0, "{count} of {term} are out by {units} units, for a size of {size}");
                }
            }
        }
    }
}

#[test]
fn small_terms_are_not_lost_after_a_large_one() {
    let small = 0.49 * f32::EPSILON;
    let cases = [([2605, 4], 0), ([250, 512], 0), ([1000, 128], 0), ([777, 130], 0), ([3, 2605], 1), ([3, 9000], 1)];
    for (shape, axis) in cases {
        let is_first = |at: usize| [at / shape[1], at % shape[1]][axis] == 0;
        let x = Tensor::from_fn(DType::F32, &shape, |at| if is_first(at) { 1.0 } else { small }.into()).unwrap();
        let exact = 1.0 + f64::from(small) * (shape[axis] - 1) as f64;
        for sizes in [format!("{shape:?}"), "[M, N]".into()] {
            let model = model(&format!("graph f(%x: f32{sizes}) {{ %y = sum(%x, axis={axis}) return %y }}"));
            for isa in tiers() {
                let program = tenlift::Program::new(&model, &Options::new().isa(isa)).unwrap();
                for total in program.call(&[x.view()]).unwrap()[0].to_vec::<f64>() {
                    // A running total loses every one of these terms, and so a block of 256 is out by 125 units.
                    let units = (total - exact) / f64::from(f32::EPSILON);
                    assert!(units.abs() < 64.0, "{shape:?} as {sizes} on {isa:?} is out by {units} units");
                }
            }
        }
    }
}

#[test]
fn a_small_mask_is_not_made_again_at_each_lookup() {
    let graph = model(
        "graph f(%shift: i64[], %before: i64[1], %after: i32[1], %places: i32[N]) {
          %mask = band_mask(%shift, %before, %after, rows=N, columns=17)
          %y = gather(%mask, %places, axis=2)
          return %y
        }",
    );
    let graph = tenlift::Graph::clone(&graph.graph().unwrap());
    let inputs = [(DType::I64, &[][..]), (DType::I64, &[1]), (DType::I32, &[1]), (DType::I32, &[2])]
        .map(|(dtype, shape)| (Tensor::from_fn(dtype, shape, |_| 3.into()).unwrap(), Supply::Dense));
    super::check_built(&Built { reference: graph.clone(), graph, inputs: inputs.into() }, None).unwrap();
}

#[test]
fn the_bounds_of_a_mask_are_not_clamped_again_at_each_reading() {
    let graph = model(
        "graph f(%first: i32[9], %last: i64[9], %count: i64[9]) {
          %mask = band_mask(%first, %last, %count, rows=8, columns=12)
          %y = broadcast_to(%mask, shape=[100, 9, 8, 12])
          return %y
        }",
    );
    let graph = tenlift::Graph::clone(&graph.graph().unwrap());
    let inputs = [(DType::I32, -2), (DType::I64, i64::MAX), (DType::I64, 10)]
        .map(|(dtype, bound)| (Tensor::from_fn(dtype, &[9], |_| bound.into()).unwrap(), Supply::Dense));
    super::check_built(&Built { reference: graph.clone(), graph, inputs: inputs.into() }, None).unwrap();
}

#[test]
fn work_is_counted_only_at_sizes_that_a_program_serves() {
    let graph = model(
        "graph f(%x: f32[A, 8, H, W], %y: f32[A, A, H, A], %w: f32[3, 8, 3, 3]) {
          %product = multiply(%x, %y)
          %z = convolution(%product, %w, stride=[2, 2], padding=[0, 0], dilation=[2, 2])
          return %z
        }",
    );
    let inputs = [[1, 8, 9, 7], [1, 1, 9, 1], [3, 8, 3, 3]].map(|shape| crate::support::random(DType::F32, &shape, 0));
    let (graph, inputs) = (tenlift::Graph::clone(&graph.graph().unwrap()), inputs.map(|it| (it, Supply::Dense)));
    super::check_built(&Built { reference: graph.clone(), graph, inputs: inputs.into() }, None).unwrap();
}

#[test]
fn a_fourier_transform_takes_its_length_from_either_part() {
    let program = compile(
        "graph f(%keep: bool[4], %x: f32[4], %imag: f32[2]) {
          %flags = astype(%keep, dtype=i64)
          %total = sum(%flags)
          size count = %total
          %places = nonzero(%keep, size=count)
          %real = gather(%x, %places, axis=0)
          %y = dft_parts(%real, %imag)
          return %y
        }",
    );
    let (keep, x, imag) = ([false, true, true, false], [9f32, 1.0, 2.0, 9.0], [10f32, 30.0]);
    let inputs = [View::new(&[4], &keep), View::new(&[4], &x), View::new(&[2], &imag)];
    assert_eq!(program.call(&inputs.map(Result::unwrap)).unwrap()[0].to_vec::<f32>(), [3.0, -1.0, 40.0, -20.0]);
}

#[test]
fn a_tile_is_proved_inside_loops_with_many_minima_and_maxima() {
    let forward = model(
        "graph f(%keep: bool[3], %q: f32[B, 3, M, D], %k: f32[B, 3, N, D], %first: i32[3, 3]) {
          %flags = astype(%keep, dtype=i64)
          %total = sum(%flags)
          size count = %total
          %places = nonzero(%keep, size=count)
          %queries = gather(%q, %places, axis=1)
          %keys = gather(%k, %places, axis=1)
          %rows = gather(%first, %places, axis=0)
          %firsts = gather(%rows, %places, axis=1)
          %y, %logsumexp = banded_attention(%queries, %keys, %keys, first=%firsts, last=i64(N - M))
          %loss = sum(%logsumexp)
          return %loss
        }",
    );
    let gradient = Model::from(tenlift::transform::grad(&forward.graph().unwrap(), &["q", "k"]).unwrap());
    let mut inputs = random_inputs(&forward, &[("B", 3), ("M", 5), ("N", 9), ("D", 20)]);
    inputs[0] = Tensor::from_slice(&[3], &[true; 3]).unwrap();
    assert_matches_interpreter(&gradient, &views(&inputs));
}

#[test]
fn convolutions_and_their_gradients_take_a_symbolic_length_that_is_zero() {
    for call in [
        "convolution(%x, %w, padding=[2])",
        "convolution(%x, %w, stride=[2], padding=[2])",
        "conv_transpose(%x, %w)",
        "conv_transpose(%x, %w, stride=[2], output_padding=[1])",
    ] {
        // Each length gives what it gives as a constant.
        for length in [0, 1, 5] {
            let with = |size: &str| {
                let text = format!("graph f(%x: f32[3, 2, {size}], %w: f32[2, 2, 3]) {{ %y = {call}\n return %y }}");
                let forward = model(&text);
                let backward = tenlift::transform::vjp(&forward.graph().unwrap(), &["x", "w"], &["y"]).unwrap();
                [forward, Model::from(backward)]
            };
            for (symbolic, fixed) in with("N").iter().zip(&with(&length.to_string())) {
                let inputs = random_inputs(fixed, &[]);
                let run = |model| Program::new(model, &Options::new()).unwrap().call(&views(&inputs)).unwrap();
                for (found, expected) in run(symbolic).iter().zip(&run(fixed)) {
                    assert_eq!(found.shape(), expected.shape(), "{call} at {length}");
                    let mut pairs = found.scalars().zip(expected.scalars());
                    assert!(pairs.all(|(a, b)| (a.to::<f64>() - b.to::<f64>()).abs() < 1e-5), "{call} at {length}");
                }
            }
        }
    }
}

#[test]
fn a_padded_tile_may_look_its_rows_up() {
    let text = "graph f(%x: f32[2, 32, 9, 6], %w: f32[8, 32, 1, 1], %b: f32[8]) {
        %wider = resize(%x, shape=[9, 8])
        %y = convolution(%wider, %w, %b, stride=[3, 3])
        return %y
    }";
    agrees(text, &[]);
}

#[test]
fn the_exponential_of_a_matrix_whose_symbolic_size_is_one_is_that_of_its_element() {
    let program = compile("graph f(%a: f32[B, N, N]) { %y = matrix_exp(%a) return %y }");
    let call = |shape: &[usize], elements: &[f32]| -> Vec<f32> {
        program.call(&[View::new(shape, elements).unwrap()]).unwrap()[0].to_vec()
    };
    assert_eq!(call(&[3, 1, 1], &[f32::NEG_INFINITY, 0.0, f32::INFINITY]), [0.0, 1.0, f32::INFINITY]);
    assert!((call(&[1, 1, 1], &[80.0])[0] / 80f32.exp() - 1.0).abs() < 4.0 * f32::EPSILON);
    assert_eq!(call(&[1, 2, 2], &[0.0, 3.0, 0.0, 0.0]), [1.0, 3.0, 0.0, 1.0]);
}

#[test]
fn a_table_in_registers_takes_one_index_that_is_broadcast() {
    for entries in [8, 16, 32] {
        let text =
            format!("graph f(%x: f32[{entries}], %i: u8[32]) {{ %y = take_along_axis(%x, %i, axis=0) return %y }}");
        let (shape, table) = ([entries], Vec::from_iter((0..entries).map(|at| at as f32)));
        for isa in tiers() {
            let program = model(&text).compile(&Options::new().isa(isa)).unwrap();
            for index in [4, entries as u8 - 1] {
                let indices = [index];
                let inputs = [View::new(&shape, &table), View::strided(&[32], &[0], &indices, 0)];
                let found = program.call(&inputs.map(Result::unwrap)).unwrap();
                assert_eq!(found[0].to_vec::<f32>(), [f32::from(index); 32], "{isa:?}, {entries} entries");
            }
        }
    }
}

#[test]
fn a_product_with_one_number_throughout_is_computed_for_one_row() {
    for (shape, product, row) in [
        ("[M, 5]", "matmul(%same, %x)", "[1, 5]"),
        ("[5, M]", "matmul(%same, %x, transpose_a=true)", "[5, 1]"),
        ("[2, 7, M]", "matmul(%x, %same)", "[1, 7, 1]"),
        ("[M, 7]", "matmul(%x, %same, transpose_b=true)", "[1, 7]"),
        ("[7, M, 5]", "contract(%same, %x, a_labels=[1, 2, 0], b_labels=[0, 1], labels=[2, 1])", "[7, 1, 5]"),
    ] {
        let text = format!(
            "graph f(%x: f32[5, 7], %n: f32[], %m: f32[M]) {{
                %same = broadcast_to(%n, shape={shape})
                %y = {product}
                return %y
            }}"
        );
        [0, 1, 3].into_iter().for_each(|rows| agrees(&text, &[("M", rows)]));
        let optimized = crate::support::stage(&model(&text), tenlift::Stage::Optimized);
        assert!(optimized.contains(&format!("broadcast_to(%n, shape={row})")), "{optimized}");
        // The oracle replays the graph without the optimiser.
        let (model, options) = (model(&text), Options::new());
        let inputs = random_inputs(&model, &[("M", 3)]);
        let found = model.compile(&options).unwrap().call(&views(&inputs));
        super::oracle::Oracle::new(&model.graph().unwrap(), inputs).unwrap().judge(&found, &options).unwrap();
    }
}
