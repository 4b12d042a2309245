//! Calling a program: sizes, strides, specialisation, host functions, and what a wrong call is told.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenlift::{
    Complex, DType, Error, ErrorKind, Int, Model, Ops, Options, Program, Tensor, Type, View, ViewMut, arrays,
};

use crate::support::{assert_matches_interpreter, compile, model, random, random_inputs, repository, views};

const AFFINE: &str = "graph affine(%x: f32[N, M], %b: f32[M]) { %t = mul(%x, 2.0) %y = add(%t, %b) return %y }";

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::from_slice(shape, elements).unwrap()
}

#[track_caller]
fn refusal(program: &Program, inputs: &[Tensor]) -> String {
    let error = program.call(&views(inputs)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    error.to_string()
}

#[test]
fn one_specialisation_serves_every_size() {
    let program = compile(AFFINE);
    for (rows, columns) in [(3, 5), (1, 1), (0, 4), (4, 0), (300, 257), (3, 5)] {
        let inputs = random_inputs(program.model(), &[("N", rows), ("M", columns)]);
        let (x, b) = (inputs[0].to_vec::<f32>(), inputs[1].to_vec::<f32>());
        let expected: Vec<f32> = (0..x.len()).map(|at| 2.0 * x[at] + b[at % columns]).collect();
        let outputs = program.call(&views(&inputs)).unwrap();
        assert_eq!((outputs[0].shape(), outputs[0].to_vec::<f32>()), (&[rows, columns][..], expected));
    }
    assert_eq!(program.specializations(), 1);
}

#[test]
fn the_bundled_example_agrees_with_the_interpreter() {
    let model = Model::load(repository("docs/examples/attention.tl")).unwrap();
    assert_matches_interpreter(&model, &views(&random_inputs(&model, &[("B", 2), ("S", 7)])));
}

#[test]
fn complex_tensors_go_in_and_come_out() {
    let program = compile("graph(%z: c64[N]) { %y = mul(%z, c64(0.0, 1.0)) %size = abs(%z) return %y, %size }");
    let z = Tensor::from_slice(&[2], &[Complex::new(3f32, 4.0), Complex::new(0.0, -2.0)]).unwrap();
    let outputs = program.call(&[z.view()]).unwrap();
    assert_eq!(Type::of(&outputs[0]), Type::new(DType::C64, [2]));
    assert_eq!(outputs[0].to_vec::<Complex<f32>>(), [Complex::new(-4.0, 3.0), Complex::new(2.0, 0.0)]);
    assert_eq!(outputs[1].to_vec::<f32>(), [5.0, 2.0]);

    let sum = compile("graph(%a: c64[N], %b: c64[M]) { %y = add(%a, %b) return %y }");
    let twice = sum.call(&[z.view(), z.view()]).unwrap()[0].to_vec::<Complex<f32>>();
    assert_eq!(twice, [Complex::new(6.0, 8.0), Complex::new(0.0, -4.0)]);
}

#[test]
fn wrong_inputs_are_named() {
    let program = compile(AFFINE);
    let (x, b) = (random(DType::F32, &[2, 3], 0), random(DType::F32, &[3], 1));
    let messages = [
        refusal(&program, std::slice::from_ref(&x)),
        refusal(&program, &[x.clone(), b.clone(), b.clone()]),
        refusal(&program, &[random(DType::F64, &[2, 3], 0), b.clone()]),
        refusal(&program, &[b.clone(), b.clone()]),
        refusal(&program, &[x.clone(), random(DType::F32, &[4], 1)]),
        program.arrange([("x", 0)]).unwrap_err().to_string(),
        program.arrange([("x", 0), ("c", 1)]).unwrap_err().to_string(),
        program.arrange([("x", 0), ("x", 1)]).unwrap_err().to_string(),
        program.model().with_sizes(&[("K", 1)]).unwrap_err().to_string(),
    ];
    insta::assert_snapshot!(messages.join("\n"));
    assert_eq!(program.arrange([("b", 1), ("x", 0)]).unwrap(), [0, 1]);
    assert!(program.call(&views(&[x, b])).is_ok(), "a refusal leaves the program usable");
}

#[test]
fn wrong_output_buffers_are_refused() {
    let program = compile(AFFINE);
    let inputs = random_inputs(program.model(), &[("N", 2), ("M", 3)]);
    let call = |outputs: &mut [ViewMut<'_>]| program.call_into(&views(&inputs), outputs).unwrap_err().to_string();
    assert_eq!(call(&mut []), "the program has 1 outputs, but 0 buffers were given");
    let short = call(&mut [ViewMut::new(&[2, 2], &mut [0f32; 4]).unwrap()]);
    assert_eq!(short, "output `y` is f32[2, 3], but its buffer is f32[2, 2]");
    assert!(call(&mut [ViewMut::new(&[2, 3], &mut [0i32; 6]).unwrap()]).ends_with("i32[2, 3]"));
}

#[test]
fn views_cannot_reach_outside_their_memory() {
    let elements = [0f32; 12];
    assert!(View::new(&[13], &elements).is_err());
    assert!(View::new(&[1 << 62, 4, 3], &elements).is_err());
    assert!(View::strided(&[3, 4], &[4, 1], &elements, 1).is_err());
    assert!(View::strided(&[3, 4], &[-4, 1], &elements, 7).is_err());
    assert!(View::strided(&[3, 4], &[isize::MAX, isize::MIN], &elements, 0).is_err());
    assert!(View::strided(&[3, 4], &[1], &elements, 0).is_err());
    assert!(View::strided(&[3, 4], &[-4, 1], &elements, 8).is_ok());
    assert!(View::from_bytes(DType::Bool, &[1], &[2]).unwrap().as_slice::<bool>().is_err());
}

#[test]
fn inputs_may_have_any_strides() {
    let program = compile("graph f(%x: f32[A, B, C]) { %y = mul(%x, 3.0) %s = sum(%x, axis=1) return %y, %s }");
    let elements: Vec<f32> = (0..4000).map(|value| value as f32).collect();
    let patterns: [([isize; 3], usize); 7] = [
        ([1, 3, 15], 0),
        ([95, 1, 5], 0),
        ([400, 40, 1], 3),
        ([400, 40, 2], 0),
        ([0, 0, 1], 9),
        ([-95, 19, -1], 2000),
        ([1, 1, 1], 0),
    ];
    for (strides, offset) in &patterns {
        for shape in [[3, 5, 19], [3, 1, 19], [2, 4, 3]] {
            let view = View::strided(&shape, strides, &elements, *offset).unwrap();
            let found = program.call(&[view]).unwrap();
            let expected = program.call(&[view.to_tensor().unwrap().view()]).unwrap();
            let corner = (0..3).fold(*offset as isize, |at, axis| at + (shape[axis] as isize - 1) * strides[axis]);
            assert_eq!(found[0].to_vec::<f32>().last(), Some(&(3.0 * corner as f32)));
            assert!(found.iter().zip(&expected).all(|(a, b)| a.bytes() == b.bytes()), "{shape:?} at {strides:?}");
        }
    }
    let before = program.specializations();
    program.call(&[View::strided(&[2, 7, 11], &[333, 29, 1], &elements, 0).unwrap()]).unwrap();
    assert_eq!(program.specializations(), before, "code depends on the pattern of strides, not their values");
}

#[test]
fn misaligned_memory_gives_the_right_answer() {
    let program = compile("graph f(%x: f64[N]) { %y = add(%x, 1.0) return %y }");
    let x = random(DType::F64, &[37], 0);
    let (input, mut output) = ([&[0][..], x.bytes()].concat(), vec![0; 37 * 8 + 3]);
    let outputs = &mut [ViewMut::from_bytes(DType::F64, &[37], &mut output[3..]).unwrap()];
    program.call_into(&[View::from_bytes(DType::F64, &[37], &input[1..]).unwrap()], outputs).unwrap();
    assert_eq!(&output[3..], program.call(&[x.view()]).unwrap()[0].bytes());
}

#[test]
fn ndarray_arrays_go_in_and_come_out() {
    let program = compile(AFFINE);
    let (x, b) = (ndarray::array![[1f32, 2.0], [3.0, 4.0], [5.0, 6.0]], ndarray::array![10f32, 20.0, 30.0]);
    let expected = &x.t() * 2.0 + &b;
    let transposed = x.t();
    let inputs = [arrays::view(&transposed), arrays::view(&b)];
    assert_eq!(arrays::array_view::<f32>(&program.call(&inputs).unwrap()[0]).unwrap(), expected.view().into_dyn());
    let mut output = ndarray::Array2::<f32>::zeros((2, 3));
    program.call_into(&inputs, &mut [arrays::view_mut(&mut output).unwrap()]).unwrap();
    assert_eq!(output, expected);
    assert!(arrays::view_mut(&mut output.reversed_axes()).is_err());
}

#[test]
fn a_size_that_turns_out_to_be_broadcast_specialises() {
    let program = compile("graph f(%a: f32[A], %b: f32[B]) { %y = sub(%a, %b) return %y }");
    let call = |a: &[f32], b: &[f32]| {
        program.call(&views(&[floats(&[a.len()], a), floats(&[b.len()], b)])).unwrap()[0].to_vec::<f32>()
    };
    for _ in 0..2 {
        assert_eq!(call(&[5.0, 7.0], &[1.0, 2.0]), [4.0, 5.0]);
        assert_eq!(call(&[5.0], &[1.0, 2.0]), [4.0, 3.0]);
        assert_eq!(call(&[5.0, 7.0, 9.0], &[1.0]), [4.0, 6.0, 8.0]);
        assert_eq!(call(&[5.0], &[1.0, 2.0, 3.0]), [4.0, 3.0, 2.0]);
        assert_eq!(program.specializations(), 3);
    }
    let message = refusal(&program, &[floats(&[2], &[0.0; 2]), floats(&[3], &[0.0; 3])]);
    assert!(message.contains("does not broadcast"), "{message}");
}

#[test]
fn the_cache_is_bounded() {
    let program = model(AFFINE).compile(&Options::new().threads(1).cache_capacity(2)).unwrap();
    let (elements, b) = ([1f32; 64], floats(&[3], &[0.5; 3]));
    for strides in [[1, 2], [9, 1], [9, 2], [0, 1], [1, 2]] {
        let outputs = program.call(&[View::strided(&[2, 3], &strides, &elements, 0).unwrap(), b.view()]).unwrap();
        assert_eq!((outputs[0].to_vec::<f32>(), program.specializations()), (vec![2.5; 6], 2));
    }
}

#[test]
fn sizes_come_from_values_and_from_expressions() {
    let program = compile("graph f(%n: i64[] = N, %x: f32[2 * K + 1]) { %y = full([N, K], 1.5) return %y }");
    let inputs = |n: i64, length| [Tensor::from_slice(&[], &[n]).unwrap(), random(DType::F32, &[length], 0)];
    assert_eq!(program.call(&views(&inputs(4, 7))).unwrap()[0].shape(), [4, 3]);
    assert_eq!(program.call(&views(&inputs(2, 7))).unwrap()[0].shape(), [2, 3]);
    assert_eq!(refusal(&program, &inputs(-1, 7)), "input `n` is a size, and cannot be -1");
    assert_eq!(refusal(&program, &inputs(1, 6)), "input `x` must be f32[K * 2 + 1], not f32[6]");
    for absurd in [1 << 50, i64::MAX] {
        assert_eq!(program.call(&views(&inputs(absurd, 7))).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_fault_names_its_op() {
    let program = compile("graph f(%x: f32[5], %i: i64[N]) {\n  %y = gather(%x, %i)\n  return %y\n}");
    let mut indices = vec![4i64; 100_000];
    let x = random(DType::F32, &[5], 0);
    assert!(program.call(&[x.view(), View::new(&[100_000], &indices).unwrap()]).is_ok());
    indices[99_000] = 5;
    let error = program.call(&[x.view(), View::new(&[100_000], &indices).unwrap()]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Runtime);
    assert!(error.message().contains("gather") && error.message().contains("out of range"), "{error}");
}

#[test]
fn outputs_never_alias() {
    let program = compile("graph f(%x: f32[4]) { return a = %x, b = %x }");
    let x = random(DType::F32, &[4], 0);
    let outputs = program.call(&[x.view()]).unwrap();
    let mut addresses = vec![x.bytes().as_ptr(), outputs[0].bytes().as_ptr(), outputs[1].bytes().as_ptr()];
    addresses.sort();
    addresses.dedup();
    assert_eq!((addresses.len(), outputs[0].bytes(), outputs[1].bytes()), (3, x.bytes(), x.bytes()));
}

#[test]
fn the_memory_of_dropped_outputs_is_used_again() {
    let program = compile("graph f(%x: f32[N]) { %y = neg(%x) return %y }");
    let x = random(DType::F32, &[50_000], 0);
    let call = || program.call(&[x.view()]).unwrap().remove(0);
    let (first, second) = (call(), call());
    let address = first.bytes().as_ptr();
    drop(first);
    let decoy = Tensor::from_slice(&[50_000], &[0f32; 50_000]).unwrap();
    assert_eq!(call().bytes().as_ptr(), address);
    drop((program, decoy));
    assert_eq!(second.to_vec::<f32>()[7], -x.to_vec::<f32>()[7], "an output outlives its program");
}

fn with_host_call() -> Model {
    let b = tenlift::builder("f");
    let ty = Type::new(DType::F32, [Int::symbol("N")]);
    let doubled = b.multiply(b.input("x", ty.clone()).unwrap(), 2.0).unwrap();
    let sorted = b.host_call("reverse", &[doubled], &[ty]).unwrap()[0];
    b.output("y", b.add(sorted, 1.0).unwrap()).unwrap();
    b.finish().unwrap().into()
}

#[test]
fn host_functions_run_and_their_failures_reach_the_caller() {
    let options = Options::new().host_function("reverse", |inputs, outputs| {
        let (input, output) = (inputs[0].as_slice::<f32>()?, outputs[0].as_mut_slice::<f32>()?);
        match input.len() {
            1 => return Err(Error::new(ErrorKind::Input, "too short")),
            2 => panic!("on purpose"),
            _ => output.iter_mut().zip(input.iter().rev()).for_each(|(to, from)| *to = *from),
        }
        Ok(())
    });
    let program = with_host_call().compile(&options).unwrap();
    let call = |length: usize| program.call(&[View::new(&[length], &[1f32, 2.0, 3.0][..length]).unwrap()]);
    assert_eq!(call(1).unwrap_err(), Error::new(ErrorKind::Host, "host function `reverse` failed: too short"));
    assert_eq!(call(2).unwrap_err().message(), "host function `reverse` failed: panicked: on purpose");
    assert_eq!(call(3).unwrap()[0].to_vec::<f32>(), [7.0, 5.0, 3.0]);
    assert!(program.check(&[random(DType::F32, &[9], 0).view()]).unwrap().difference.is_none());
    let unregistered = with_host_call().compile(&Options::new()).unwrap_err();
    assert_eq!(unregistered.message(), "the graph calls the host function `reverse`, which is not registered");
}

#[test]
fn check_names_the_first_value_that_differs() {
    // A function that answers differently each time stands in for a wrong kernel.
    let calls = AtomicUsize::new(0);
    let options = Options::new().host_function("reverse", move |_, outputs| {
        outputs[0].as_mut_slice::<f32>()?[2] = calls.fetch_add(1, Ordering::Relaxed) as f32;
        Ok(())
    });
    let check = with_host_call().compile(&options).unwrap().check(&[random(DType::F32, &[4], 0).view()]).unwrap();
    let difference = check.difference.unwrap();
    assert_eq!((&*difference.index, difference.found.to(), difference.expected.to()), (&[2][..], 0.0, 1.0));
    assert!(difference.kernel.contains("host"), "{difference}");
}

#[test]
fn control_flow_keeps_its_values_and_can_be_cancelled() {
    let text = "graph f(%x: f32[N], %limit: i64[]) {
        %step = exp(%x)
        %count, %y = while (%i = i64(0), %t = %x) {
            %more = not_equal(%i, %limit)
            return %more
        } do {
            %next = add(%i, 1)
            %early = less(%i, 2)
            %u = if %early { %a = softmax(%t, axis=0) return %a } else { %b = flip(%t, axis=0) return %b }
            %v = add(%u, %step)
            return %next, %v
        }
        return %y, %count
    }";
    let inputs = |limit: i64| [random(DType::F32, &[33], 0), Tensor::from_slice(&[], &[limit]).unwrap()];
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let options = Options::new().interrupt(move || counter.fetch_add(1, Ordering::Relaxed) == 1000);
    let program = model(text).compile(&options).unwrap();
    assert_eq!(program.call(&views(&inputs(-1))).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(asked.load(Ordering::Relaxed), 1001);
    for limit in [0, 1, 5] {
        let expected = tenlift_transform::evaluate(&program.model().graph().unwrap(), &inputs(limit)).unwrap();
        let found = program.call(&views(&inputs(limit))).unwrap();
        let pairs = found[0].to_vec::<f32>().into_iter().zip(expected[0].to_vec::<f32>());
        assert!(pairs.into_iter().all(|(a, b)| (a - b).abs() < 1e-4));
        assert_eq!(found[1].to_vec::<i64>(), [limit]);
    }
}

#[test]
fn support_can_be_queried() {
    let (matrix, flags) = (Type::new(DType::F32, [4, 8]), Type::new(DType::Bool, [4, 8]));
    assert_eq!(tenlift::supports("softmax", std::slice::from_ref(&matrix), &[("axis", 0.into())]), Ok(()));
    assert_eq!(tenlift::supports("concat", &[matrix.clone(), matrix.clone()], &[]), Ok(()));
    assert!(tenlift::supports("matmul", &[matrix.clone(), matrix], &[]).is_err());
    assert!(tenlift::supports("mean", &[flags], &[]).is_err());
}

/// A protocol buffers field of up to 127 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    [&[number << 3 | 2, contents.len().try_into().unwrap()], &contents[..]].concat()
}

#[test]
fn onnx_inputs_that_decide_axes_specialise() {
    let port = |number, name: &[u8], dtype: u8, size: u8| {
        let shape = field(2, &[&field(1, &[&[8, size]])]);
        field(number, &[&field(1, &[name]), &field(2, &[&field(1, &[&[8, dtype], &shape])])])
    };
    let node = field(1, &[&field(1, &[b"x"]), &field(1, &[b"to"]), &field(2, &[b"y"]), &field(4, &[b"Unsqueeze"])]);
    let graph = field(7, &[&node, &port(11, b"x", 1, 6), &port(11, b"to", 7, 2), &field(12, &[&field(1, &[b"y"])])]);
    let model = Model::from_bytes([&[8, 8], &graph[..], &field(8, &[&[16, 17]])].concat()).unwrap();
    assert!(model.graph().unwrap_err().message().starts_with("the graph depends on the values of input `to`: "));

    let program = Model::from_bytes(model.to_bytes().unwrap()).unwrap().compile(&Options::new()).unwrap();
    let x = random(DType::F32, &[6], 0);
    let call =
        |to: [i64; 2]| program.call(&[x.view(), View::new(&[2], &to)?]).map(|outputs| outputs[0].shape().to_vec());
    for _ in 0..2 {
        assert_eq!((call([0, 1]), call([-1, 0])), (Ok(vec![1, 1, 6]), Ok(vec![1, 6, 1])));
        assert!(call([4, 4]).is_err());
    }
    assert_eq!(program.specializations(), 2);
    assert_eq!(refusal(&program, &[x.clone(), x.clone()]), "input `to: i64[2]` cannot be f32[6]");
}
