//! What a program stores and copies, and how its work and its sizes grow. Nothing here is timed.

use std::time::Duration;

use tenlift::{DType, Input, Int, Model, Ops, Options, Program, Stage, Tensor, Type, View, ViewMut};
use tenlift_graph::internal::Inline;

use crate::support::{compile, model, random, random_inputs, stage, views};

/// The bytes of scratch and the operations of one call.
fn cost(model: &Model, sizes: &[(&str, usize)]) -> (usize, u64) {
    let program = model.compile(&Options::new().threads(1)).unwrap();
    let sizes = if model.sizes().is_empty() { &[] } else { sizes };
    let profile = program.profile(&views(&random_inputs(model, sizes)), Duration::ZERO).unwrap();
    (profile.scratch_bytes, profile.kernels.iter().map(|kernel| kernel.operations).sum())
}

#[test]
fn a_loop_updates_its_state_where_it_lies() {
    let steps = [
        "%row = gather(%x, %i, 0) %new = add(%row, 1.0) %next = scatter(%x, %i, %new, 0)",
        "%next = scatter(%x, %i, %v, 0) %old = gather(%x, 0, 0) %unused = add(%old, 1.0)",
        "%first = slice(%x, 0, 0, 1) %new = add(%first, 1.0) %next = slice_scatter(%x, %new, 0, 1, 2)",
        "%next = multiply(%x, 0.5)",
    ];
    for step in steps {
        let b = tenlift::builder("loop");
        let (x, v) =
            (b.input("x", Type::new(DType::F32, [500, 16])).unwrap(), b.constant(random(DType::F32, &[16], 0)));
        let text = format!("graph(%x: f32[500, 16], %i: i64[], %v: f32[16]) {{ {step} return %next }}");
        let inner = model(&text).graph().unwrap();
        let body = |state: &[tenlift::Value]| {
            let apply = || b.inline(&inner, &[state[0], state[1], v]);
            let next = b.if_else(b.less(state[1], 7)?, apply, || Ok(state[..1].into()))?;
            Ok([next[0], b.add(state[1], 1)?].into_iter().collect())
        };
        let last = b.while_loop(&[x, b.scalar(0i64)], |state| b.less(state[1], 9), body).unwrap();
        b.output("y", last[0]).unwrap();
        let model = Model::from(b.finish().unwrap());
        let plan = stage(&model, Stage::Plan);
        // The output is the only buffer of that size besides the input.
        assert_eq!(plan.matches("f32[500, 16]").count(), 2, "{plan}");
        assert!(!plan.contains("y = copy"), "{plan}");
        crate::support::assert_matches_interpreter(&model, &views(&random_inputs(&model, &[])));
    }
}

#[test]
fn a_cache_that_is_input_and_output_is_not_copied() {
    let program = compile(
        "graph(%cache: f32[N, 64], %at: i64[], %row: f32[64]) {
           %new = scatter(%cache, %at, %row, 0)
           %old = gather(%cache, %at, 0)
           %change = subtract(%row, %old)
           return %change, %new
         }",
    );
    let (mut cache, mut change, mut context) = (vec![1.0f32; 4096 * 64], [0.0f32; 64], program.context());
    let inputs =
        [Input::Output(1), View::new(&[], &[5i64]).unwrap().into(), View::new(&[64], &[3.0f32; 64]).unwrap().into()];
    let mut outputs = [ViewMut::new(&[64], &mut change).unwrap(), ViewMut::new(&[4096, 64], &mut cache).unwrap()];
    context.call_in_place(&inputs, &mut outputs).unwrap();
    assert!(context.scratch_bytes() < 1024, "{}", context.scratch_bytes());
    assert_eq!(change, [2.0; 64]);
    assert!(cache.iter().enumerate().all(|(at, &value)| value == if at / 64 == 5 { 3.0 } else { 1.0 }));
}

#[test]
fn an_optimiser_step_needs_no_scratch_in_place() {
    let program = compile(
        "graph(%w: f32[1003], %m: f32[1003], %g: f32[1003]) {
           %kept = multiply(%m, 0.5) %m2 = add(%kept, %g) %w2 = subtract(%w, %m2)
           return %w2, %m2
         }",
    );
    let (mut w, mut m, mut context) = (vec![10.0f32; 1003], vec![4.0f32; 1003], program.context());
    let inputs = [Input::Output(0), Input::Output(1), View::new(&[1003], &[1.0f32; 1003]).unwrap().into()];
    context.call_in_place(&inputs, &mut [&mut w, &mut m].map(|it| ViewMut::new(&[1003], it).unwrap())).unwrap();
    assert_eq!((context.scratch_bytes(), w, m), (0, vec![7.0; 1003], vec![3.0; 1003]));
}

#[test]
fn a_call_in_place_checks_its_buffers() {
    let program = compile("graph(%x: f32[N]) { %y = concat([%x, %x], 0) return %y }");
    let call = |input| program.call_in_place(&[input], &mut [ViewMut::new(&[2], &mut [0.0f32; 2]).unwrap()]);
    assert!(call(Input::Output(0)).unwrap_err().message().contains("output `y` is f32[4]"));
    assert!(call(Input::Output(1)).unwrap_err().message().contains("input 0 is to be output 1"));
}

fn attention(length: &str, body: &str) -> Model {
    let inputs =
        format!("%q: f32[4, {length}, 8], %k: f32[2, {length}, 8], %v: f32[2, {length}, 8], %keep: bool[{length}]");
    model(&format!("graph({inputs}) {{ {body} %loss = sum(%y) return %loss }}"))
}

fn gradient(model: &Model) -> Model {
    tenlift::transform::grad(&model.graph().unwrap(), &["q", "k", "v"]).unwrap().into()
}

#[test]
fn attention_takes_linear_scratch_in_every_spelling_and_its_gradient() {
    let spellings = [
        "%y = attention(%q, %k, %v)",
        "%y = attention(%q, %k, %v, %keep, causal=true)",
        "%y, %unused = banded_attention(%q, %k, %v, first=-100, last=0)",
        "%keys = repeat(%k, 2, 0) %values = repeat(%v, 2, 0) %s = matmul(%q, %keys, transpose_b=true)
         %column = expand_dims(%keep, [1]) %square = logical_and(%column, %keep)
         %seen = tril(%square) %masked = where(%seen, %s, -1e30) %p = softmax(%masked) %y = matmul(%p, %values)",
    ];
    for (body, length) in spellings.into_iter().flat_map(|body| [(body, "2048"), (body, "S")]) {
        let forward = attention(length, body);
        for model in [gradient(&forward), forward] {
            let (scratch, _) = cost(&model, &[("S", 2048)]);
            // The scores of one head would take 16 MiB, and a mask of them 4.
            assert!(scratch < 3 << 20, "{scratch} bytes at the length {length} for {body}");
        }
    }
}

#[test]
fn attention_skips_what_positions_hide() {
    let operations = |body| cost(&gradient(&attention("S", body)), &[("S", 1920)]).1 as f64;
    let all = operations("%y = attention(%q, %k, %v)");
    assert!(operations("%y = attention(%q, %k, %v, causal=true)") < 0.7 * all);
    assert!(operations("%y, %unused = banded_attention(%q, %k, %v, first=-100, last=0)") < 0.15 * all);
}

#[test]
fn a_hidden_key_or_value_reaches_nothing() {
    let text = "graph(%q: f32[S, 16], %k: f32[T, 16], %v: f32[T, 16], %count: i64[]) {
        %y, %unused = banded_attention(%q, %k, %v, first=-120, last=0, count=%count) return %y }";
    let program = Program::new(&model(text), &Options::new()).unwrap();
    let clean = random(DType::F32, &[300, 16], 1).to_vec::<f32>();
    let attend = |spoilt: &[usize]| {
        let element = |at: usize| if spoilt.contains(&(at / 16)) { f32::NAN } else { clean[at] }.into();
        let (keys, count) = (Tensor::from_fn(DType::F32, &[300, 16], element).unwrap(), [280i64]);
        let inputs =
            [View::new(&[300, 16], &clean).unwrap(), keys.view(), keys.view(), View::new(&[], &count).unwrap()];
        program.call(&inputs).unwrap()[0].to_vec::<f32>()
    };
    for (at, (expected, found)) in attend(&[]).into_iter().zip(attend(&[130, 280, 299])).enumerate() {
        assert!(if (130..=250).contains(&(at / 16)) { found.is_nan() } else { found == expected }, "row {}", at / 16);
    }
}

#[test]
fn a_symbolic_length_adds_no_work() {
    let operations = |length: Int| {
        let b = tenlift::builder("frames");
        let x = b.input("x", Type::new(DType::F32, [length, 8.into()])).unwrap();
        // At any small length there are no frames at all.
        let mut y = b.slice(x, 0, 1000, tenlift::Arg::None, 100).unwrap();
        for seed in 0..5 {
            y = b.tanh(b.matmul(y, b.constant(random(DType::F32, &[8, 8], seed)), false, false).unwrap()).unwrap();
        }
        b.output("y", y).unwrap();
        cost(&b.finish().unwrap().into(), &[("T", 9000)]).1
    };
    assert_eq!(operations(Int::symbol("T")), operations(9000.into()));
}

#[test]
fn sizes_stay_short_through_slices_of_slices() {
    let none = tenlift::Arg::None;
    for (start, stop, step) in [
        (Some(1), None, 1),
        (Some(2), Some(-1), 1),
        (Some(1), Some(500), 2),
        (None, Some(0), -1),
        (Some(-400), Some(-3), 1),
    ] {
        let b = tenlift::builder("slices");
        let mut x = b.input("x", Type::new(DType::F32, [Int::symbol("N")])).unwrap();
        for _ in 0..12 {
            x = b.slice(x, 0, start, stop, step).unwrap();
            x = b
                .subtract(b.slice(x, 0, 1, none.clone(), 1).unwrap(), b.slice(x, 0, none.clone(), -1, 1).unwrap())
                .unwrap();
        }
        let size = b.shape(x)[0].to_string();
        assert!(size.len() < 600, "[{start:?}:{stop:?}:{step}] gives {size}");
        b.output("y", x).unwrap();
        let model = Model::from(b.finish().unwrap());
        let loops = stage(&model, Stage::Loops);
        assert!(loops.len() < 200_000, "[{start:?}:{stop:?}:{step}] gives {} bytes of loops", loops.len());
    }
}

#[test]
fn a_band_may_miss_the_matrix() {
    for band in ["first=i64(-2)", "first=i64(-30), last=i64(-29)", "first=i64(20)"] {
        let model = crate::support::model(&format!(
            "graph(%q: f32[2, 16, 5], %k: f32[2, 11, 5], %v: f32[2, 11, 4]) {{
              %y, %sums = banded_attention(%q, %k, %v, {band})
              return %y
            }}"
        ));
        let inputs = crate::support::random_inputs(&model, &[]);
        crate::support::assert_matches_interpreter(&model, &crate::support::views(&inputs));
    }
}

#[test]
fn a_band_may_have_two_symbolic_lengths() {
    for band in ["first=1, last=5", "first=-16, last=0"] {
        let model = crate::support::model(&format!(
            "graph(%q: f32[S, 8], %k: f32[T, 8], %v: f32[T, 8]) {{
              %y, %sums = banded_attention(%q, %k, %v, {band})
              %total = sum(%y)
              return %total
            }}"
        ));
        let inputs = random_inputs(&model, &[("S", 100), ("T", 37)]);
        let gradient = tenlift::transform::grad(&model.graph().unwrap(), &["q", "k", "v"]).unwrap();
        crate::support::assert_matches_interpreter(&model, &views(&inputs));
        crate::support::assert_matches_interpreter(&gradient.into(), &views(&inputs));
    }
}

#[test]
fn a_symbolic_batch_may_share_constant_values() {
    let values: Vec<String> = (0..2 * 24 * 4).map(|at| format!("{}.0", at % 7)).collect();
    let model = crate::support::model(&format!(
        "graph(%q: f32[B, 2, 1, 8], %k: f32[B, 2, 24, 8]) {{
          %v = constant f32[2, 24, 4] [{}]
          %y = attention(%q, %k, %v, causal=true)
          return %y
        }}",
        values.join(", ")
    ));
    crate::support::assert_matches_interpreter(&model, &views(&random_inputs(&model, &[("B", 300)])));
}

#[test]
fn blocks_of_terms_may_be_uneven() {
    let text = "graph(%a: f32[5000, 400], %b: f32[5000, 400]) { %y = matmul(%a, %b, transpose_a=true) return %y }";
    let model = crate::support::model(text);
    assert!(stage(&model, Stage::Fused).contains("_blocks"));
    let x = Tensor::from_fn(DType::F32, &[5000, 400], |at| ((at / 400 + at % 400) % 2 == 0).into()).unwrap();
    let y = model.compile(&Options::new()).unwrap().call(&[x.view(), x.view()]).unwrap().remove(0);
    assert!(y.to_vec::<i64>().into_iter().eq((0..160_000).map(|at| if (at / 400 + at) % 2 == 0 { 2500 } else { 0 })));
}
