//! Sizes that a program computes from data, and checks that count only where they stand.

use tenlift::transform::{self, Transforms};
use tenlift::{DType, Element, ErrorKind, Input, Int, Model, Ops, Options, Result, Stage, Tensor, Type, View, ViewMut};

use crate::support::{assert_matches_interpreter, compile, model, stage, views};

fn vector<T: Element>(elements: &[T]) -> Tensor {
    Tensor::from_slice(&[elements.len()], elements).unwrap()
}

fn scalar<T: Element>(element: T) -> Tensor {
    Tensor::from_slice(&[], &[element]).unwrap()
}

/// The outputs of `model` as floats. The interpreter must agree, and so must the model once it is printed and parsed, and
/// once it is exported and imported.
#[track_caller]
fn outputs(model: &Model, inputs: &[Tensor]) -> Result<Vec<Vec<f32>>> {
    let run = |model: &Model| {
        let outputs = model.compile(&Options::new().threads(2))?.call(&views(inputs))?;
        Ok::<Vec<_>, tenlift::Error>(outputs.iter().map(Tensor::to_vec::<f32>).collect())
    };
    let found = run(model)?;
    assert_matches_interpreter(model, &views(inputs));
    let text = model.graph()?.to_string();
    let parsed = Model::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(run(&parsed).unwrap(), found);
    assert_eq!(run(&Model::from_bytes(model.to_onnx(&Default::default()).unwrap()).unwrap()).unwrap(), found);
    Ok(found)
}

const POSITIVE: &str =
    "graph(%x: f32[N]) { %keep = greater(%x, 0) %y = compress(%keep, %x) %s = sum(%y) return %y, %s }";
const COUNTED: &str = "graph(%n: i64[]) {
    size K = %n
    %i = iota(K) %f = astype(%i, f32) %y = cumulative_sum(%f) return %y }";

#[test]
fn one_compilation_serves_every_count() {
    let program = compile(POSITIVE);
    assert!(program.outputs()[0].shape().unwrap()[0].is_computed());
    for length in [0, 5, 1, 3_000_000, 40, 700_000] {
        let x: Vec<f32> = (0..length).map(|at| (at % 3) as f32 - 1.0).collect();
        let found = program.call(&[vector(&x).view()]).unwrap();
        assert_eq!(found[0].to_vec::<f32>(), vec![1.0; length / 3]);
        assert_eq!(found[1].to_vec::<f32>(), [(length / 3) as f32]);
    }
    assert_eq!(program.specializations(), 1);
}

#[test]
fn a_size_that_is_negative_or_huge_names_its_node_and_allocates_nothing() {
    let mut context = compile(COUNTED).context();
    let mut refusal = |count: i64| context.call(&[scalar(count).view()]).unwrap_err();
    assert_eq!(refusal(-2).message(), "size at line 2, column 5: the data gives a size of -2, which is negative");
    for count in [i64::MAX, 1 << 46, 1 << 45] {
        let error = refusal(count);
        assert!(error.kind() == ErrorKind::Limit && error.message().starts_with("size at line 2"), "{error}");
    }
    assert!(context.scratch_bytes() < 1000);
    context.set_scratch_limit(Some(10_000));
    assert_eq!(context.call(&[scalar(10_000i64).view()]).unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(context.call(&[scalar(4i64).view()]).unwrap()[0].to_vec::<f32>(), [0.0, 1.0, 3.0, 6.0]);
}

#[test]
fn what_an_op_needs_of_a_computed_size_is_checked() {
    let model =
        model("graph(%x: f32[N], %s: i32[2]) { size R, C = %s %m = reshape(%x, [R, C]) %y = sum(%m, 0) return %y }");
    let x = vector(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_eq!(outputs(&model, &[x.clone(), vector(&[3, 2])]).unwrap(), [[9.0, 12.0]]);
    let error = outputs(&model, &[x, vector(&[1 << 20, 1 << 20])]).unwrap_err();
    assert!(error.message().contains("reshape: the size N = 6 must equal C * R = 1099511627776"), "{error}");
}

#[test]
fn a_declared_shape_that_a_computed_size_makes_negative_is_refused() {
    let model = model("graph(%n: i64[]) { size K = %n %y = host fill() -> f32[K - 2] return %y }");
    let program = model.compile(&Options::new().host_function("fill", |_, _| Ok(()))).unwrap();
    assert_eq!(program.call(&[scalar(5i64).view()]).unwrap()[0].shape(), [3]);
    assert!(program.call(&[scalar(1i64).view()]).unwrap_err().message().contains("would have -1 elements"));
}

#[test]
fn a_computed_size_of_one_broadcasts_and_so_does_its_gradient() {
    let model = model(
        "graph(%x: f32[N], %y: f32[M], %s: i64[2]) {
            size A, B = %s
            %a = slice(%x, axis=0, stop=A) %b = slice(%y, axis=0, stop=B)
            %p = multiply(%a, %b) %total = sum(%p) return %total, %p }",
    );
    let gradient = Model::from(transform::grad(&model.graph().unwrap(), &[]).unwrap());
    let inputs = |sizes: [i64; 2]| [vector(&[2f32, 3.0, 5.0]), vector(&[10f32, 20.0, 30.0]), vector(&sizes)];
    let products: [(_, &[f32]); 5] =
        [([2, 2], &[20.0, 60.0]), ([1, 3], &[20.0, 40.0, 60.0]), ([2, 1], &[20.0, 30.0]), ([1, 0], &[]), ([0, 1], &[])];
    for (sizes, expected) in products {
        assert_eq!(outputs(&model, &inputs(sizes)).unwrap()[1], expected);
    }
    assert_eq!(outputs(&gradient, &inputs([1, 3])).unwrap(), [[60.0, 0.0, 0.0], [2.0, 2.0, 2.0]]);
    assert_eq!(outputs(&gradient, &inputs([2, 2])).unwrap(), [[10.0, 20.0, 0.0], [2.0, 3.0, 0.0]]);
    assert!(outputs(&model, &inputs([2, 3])).unwrap_err().message().contains("does not broadcast"));
}

#[test]
fn a_check_in_a_branch_counts_only_if_the_branch_is_taken() {
    let model = model(
        "graph(%x: f32[N], %w: f32[M], %wanted: bool[]) {
            %y = if %wanted {
                %windows = strided_slice(%x, starts=[2], shape=[N - 4], steps=[1]) %e = exp(%windows)
                %top = cumulative_argmax(%e) %first = select(%top, axis=0, index=0)
                %product = multiply(%x, %w) %s = sum(%product) %t = add(%s, %first)
                return %t
            } else { return f32(-1) }
            return %y }",
    );
    let call =
        |n: usize, m: usize, wanted| outputs(&model, &[vector(&vec![1f32; n]), vector(&vec![2f32; m]), scalar(wanted)]);
    assert_eq!(call(2, 7, false).unwrap(), [[-1.0]]);
    assert_eq!([call(6, 6, true).unwrap(), call(6, 1, true).unwrap()], [[[12.0]], [[12.0]]]);
    assert!(call(2, 2, true).unwrap_err().message().contains("strided_slice"));
    assert!(call(6, 7, true).unwrap_err().message().contains("does not broadcast"));
}

#[test]
fn branches_may_differ_in_shape() {
    let model = model(
        "graph(%x: f32[N], %filter: bool[]) {
            %y: f32[K] = if %filter { %keep = greater(%x, 0) %some = compress(%keep, %x) return %some }
                else { %twice = concat(%x, %x) return %twice }
            %squares = multiply(%y, %y) %total = sum(%squares) %ones = full([K], 1.0) return %total, %y, %ones }",
    );
    let inputs = |filter| [vector(&[3f32, -1.0]), scalar(filter)];
    assert_eq!(outputs(&model, &inputs(true)).unwrap(), [[9.0], [3.0], [1.0]]);
    assert_eq!(outputs(&model, &inputs(false)).unwrap()[1..], [[3.0, -1.0, 3.0, -1.0], [1.0; 4]]);
    let gradient = Model::from(transform::grad(&model.graph().unwrap(), &[]).unwrap());
    assert_eq!([true, false].map(|it| outputs(&gradient, &inputs(it)).unwrap()), [[[6.0, 0.0]], [[12.0, -4.0]]]);
}

#[test]
fn a_loop_may_shrink_one_value_and_grow_another() {
    let sieve = model(
        "graph(%n: i64[]) {
            size N = %n
            %from_zero = iota(N) %numbers = add(%from_zero, 2) %none = full([0], 0)
            %rest, %primes = while (%left: i64[L] = %numbers, %found: i64[P] = %none) {
                %more = less(0, i64(L)) return %more
            } do {
                %prime = slice(%left, axis=0, stop=1) %first = select(%left, axis=0, index=0) %over = remainder(%left, %first)
                %others = compress(%over, %left) %longer = concat(%found, %prime)
                return %others, %longer
            }
            return %primes, count = i64(P) }",
    );
    assert_eq!(outputs(&sieve, &[scalar(12i64)]).unwrap(), [&[2.0, 3.0, 5.0, 7.0, 11.0, 13.0][..], &[6.0]]);
    assert_eq!(outputs(&sieve, &[scalar(0i64)]).unwrap(), [&[][..], &[0.0]]);
    let program = sieve.compile(&Options::new()).unwrap();
    assert_eq!(program.call(&[scalar(9_999i64).view()]).unwrap()[0].shape(), [1229]);
}

#[test]
fn a_function_that_computes_a_size_can_be_used_twice_and_transformed() {
    let b = tenlift::builder("twice");
    let [x, y] = ["x", "y"].map(|name| b.input(name, Type::new(DType::F32, [Int::symbol("N")])).unwrap());
    let mean_of_positive = |x: &[_]| b.mean(b.compress(b.greater(x[0], 0)?, x[0], 0, None::<Int>)?, 0, false);
    b.output("x", b.grad(&[x], mean_of_positive).unwrap()[0]).unwrap();
    b.output("y", b.grad(&[y], mean_of_positive).unwrap()[0]).unwrap();
    let both = b.stack([x, y], 0).unwrap();
    let refusal = b.vmap(&[both], &[Some(0)], &[Some(0)], |x| Ok([mean_of_positive(x)?])).unwrap_err();
    assert!(refusal.message().contains("computed from the batch's data"), "{refusal}");
    let inputs = [vector(&[1f32, -1.0, 2.0]), vector(&[0f32, 4.0, 0.0])];
    assert_eq!(outputs(&b.finish().unwrap().into(), &inputs).unwrap(), [[0.5, 0.0, 0.5], [0.0, 1.0, 0.0]]);
}

#[test]
fn a_size_cannot_leave_the_subgraph_that_computes_it() {
    let b = tenlift::builder("leak");
    let (n, mut inner) = (b.input("n", Type::scalar(DType::I64)).unwrap(), Int::ZERO);
    let results = || Ok([n].into_iter().collect());
    b.if_else(b.less(n, 3).unwrap(), || b.size_from("K", n).map(|size| inner = size).and(results()), results).unwrap();
    b.output("y", b.iota(inner).unwrap()).unwrap();
    let error = Model::from(b.finish().unwrap()).compile(&Options::new()).unwrap_err();
    assert_eq!(error.message(), "the size K is used outside the graph or subgraph that computes it");
}

#[test]
fn the_callers_buffer_must_have_the_shape_that_the_data_gives() {
    let (mut context, x) = (compile(POSITIVE).context(), vector(&[4f32, -1.0, 5.0]));
    assert_eq!(context.output_shapes(&[x.view()]).unwrap(), [vec![2], vec![]]);
    let mut call = |y: &mut [f32]| {
        let (shape, total) = ([y.len()], &mut [0f32]);
        context.call_into(&[x.view()], &mut [ViewMut::new(&shape, y).unwrap(), ViewMut::new(&[], total).unwrap()])
    };
    let mut y = [0.0; 3];
    assert_eq!(call(&mut y[..1]).unwrap_err().message(), "output `y` is f32[2], but its buffer is f32[1]");
    call(&mut y[..2]).unwrap();
    assert_eq!(y, [4.0, 5.0, 0.0]);
}

#[test]
fn state_is_updated_beside_a_computed_size_and_through_one() {
    let program = compile(
        "graph(%table: f32[N], %list: f32[M], %hit: bool[N]) {
            %rows = nonzero(%hit) %old = gather(%table, %rows) %next = scatter(%table, %rows, %old, reduce=add)
            return %next, %old }",
    );
    let (mut table, mut list, hit) = ([1f32, 2.0, 3.0], [0f32; 2], [true, false, true]);
    let inputs = [Input::Output(0), Input::Output(1), View::new(&[3], &hit).unwrap().into()];
    let mut state = [ViewMut::new(&[3], &mut table).unwrap(), ViewMut::new(&[2], &mut list).unwrap()];
    program.call_in_place(&inputs, &mut state).unwrap();
    let mut context = program.context();
    context.update(&mut state, &[View::new(&[3], &hit).unwrap()], &mut []).unwrap();
    assert!(context.update(&mut state, &[View::new(&[3], &[true; 3]).unwrap()], &mut []).is_err());
    assert_eq!((table, list), ([4.0, 2.0, 12.0], [2.0, 6.0]));
}

#[test]
fn parts_that_are_never_alive_together_share_an_arena() {
    let layer = |at: usize| {
        format!(
            "%k{at} = greater(%x{at}, {at}) %c{at} = compress(%k{at}, %x{at}) %s{at} = sum(%c{at}) %x{} = add(%x{at}, %s{at})",
            at + 1
        )
    };
    let plan = stage(
        &model(&format!("graph(%x0: f32[N]) {{ {} return %x9 }}", Vec::from_iter((0..9).map(layer)).join(" "))),
        Stage::Plan,
    );
    assert!(
        plan.matches("size count").count() == 9 && plan.contains("arena 1 at") && !plan.contains("arena 2 at"),
        "{plan}"
    );
}
