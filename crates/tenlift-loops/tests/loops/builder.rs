//! The builder's mistakes, the printer, and the verifier.

use tenlift_core::{DType, Int};
use tenlift_loops::{Array, Builder, ReduceOp, Value};

#[test]
fn a_program_reads_like_source_code() {
    let b = Builder::default();
    let [n, eight] = [Int::symbol("N"), 8.into()];
    let x = b.input("/layer.0/x", DType::F16, &[n.clone(), eight.clone()]);
    let ids = b.input("N", DType::I32, std::slice::from_ref(&n));
    let peak = b.reduce("x", std::slice::from_ref(&n), ReduceOp::Max, &[eight], |i, k| x.at([&i[0], &k[0]]));
    let y = b.compute("x", &x.shape(), |i| {
        let row = ids.at([&i[0]]).checked_index(&n, "no such row");
        let shifted = x.at([row, &i[1] - 1]) - peak.at([&i[0]]);
        b.less(0, &i[1]).branch((1.0 - shifted) * -shifted.exp(), 0.5)
    });
    let initial = [b.constant(f32::NEG_INFINITY), b.constant(0i64)];
    let best = b.fold("best", &[n], &[8.into()], &initial, |best, i, k| {
        let value = y.at([&i[0], &k[0]]);
        vec![value.max(best[0]), value.gt(best[0]).select(&k[0], best[1])]
    });
    b.output(best[1]);
    let program = b.finish().unwrap();
    program.verify().unwrap();
    insta::assert_snapshot!(program);
}

#[test]
fn text_is_linear_in_the_size_of_an_expression() {
    let b = Builder::default();
    let x = b.input("x", DType::F32, &[]);
    b.compute("doubled", &[], |_| (0..60).fold(x.get(), |x, _| x + x));
    b.compute("long", &[], |_| (0..20_000).fold(x.get(), |x, _| x.sin()));
    let text = b.finish().unwrap().to_string();
    assert!(text.len() < 200_000 && text.lines().all(|line| line.len() < 120));
}

#[test]
fn a_mistake_is_an_error_that_names_it() {
    let message = |element: for<'b> fn(Array<'b>, &[Int]) -> Value<'b>| {
        let b = Builder::default();
        let x = b.input("x", DType::I32, &[4.into()]);
        b.compute("y", &[4.into()], |i| element(x, i));
        b.finish().unwrap_err().to_string()
    };
    assert_eq!(message(|x, _| x.at([0, 0])), "`x` has 1 axes, but is given 2 indices");
    assert_eq!(message(|x, i| x.at(i) * 0.5), "0.5 is combined with i32: cast that to a float first");
    assert_eq!(message(|x, i| x.at(i).exp()), "`exp` does not take i32");
    assert_eq!(message(|x, i| x.at(i) + x.at(i).cast(DType::U8)), "`add` is given i32 and u8: cast one of them first");
    assert_eq!(message(|x, i| x.at(i).select(1, 2)), "a condition must be bool, but this is i32");
}

#[test]
fn the_verifier_refuses_what_breaks_a_rule() {
    let message = |write: for<'b> fn(&'b Builder, Array<'b>)| {
        let b = Builder::default();
        write(&b, b.input("x", DType::F32, &[4.into()]));
        b.finish().unwrap().verify().unwrap_err().to_string()
    };
    assert_eq!(message(|b, x| b.opaque(&[], &[], |_| x.store([0], 1.0))), "`x` is written outside its nest");
    assert_eq!(message(|_, x| _ = x.define(|i| x.at(i))), "`x` is defined twice");
    assert_eq!(message(|b, x| b.output(x)), "the output `x` is an input, a constant or another output");
    let undefined = message(|b, _| _ = b.compute("y", &[], |_| b.buffer("z", DType::F32, &[]).get()));
    assert_eq!(undefined, "`z` is used where it is not defined");
    let escaped = message(|b, x| {
        let mut kept = Vec::new();
        b.opaque(&[], &[4.into()], |i| kept = i.to_vec());
        b.compute("y", &[], |_| x.at(kept));
    });
    assert!(escaped.starts_with("the index `i` uses a variable outside its loop"), "{escaped}");
}
